//! Tron, over TronGrid.

use std::{collections::HashSet, sync::Arc};

use alloy_primitives::{B256, hex};
use async_trait::async_trait;
use chaintape_core::{Chain, FetchError, FetchedTransaction, Fetcher, HttpRequest, Transport};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::form_urlencoded::byte_serialize;

use crate::request::{self, invalid, number, prove};

const PAGE: usize = 200;
const ADDRESS_PREFIX: u8 = 0x41;
/// After this many pages in a row with nothing new, the paging is taken to be in a loop.
const MAX_EMPTY_PAGES: usize = 5;

/// Tron's transactions, as their `raw_data`. Each is proven by its hash. An address is base58 or hex.
#[derive(Debug)]
pub struct TronFetcher {
    transport: Arc<dyn Transport>,
}

fn in_base58(address: &str) -> Option<String> {
    let bytes = hex::decode(address).ok().or_else(|| {
        bs58::decode(address.get(..34).filter(|_| address.len() == 34)?)
            .with_check(None)
            .into_vec()
            .ok()
    })?;
    let account = bytes
        .strip_prefix(&[ADDRESS_PREFIX])
        .filter(|account| account.len() == 20)
        .unwrap_or(&bytes);
    (account.len() == 20).then(|| {
        bs58::encode(account)
            .with_check_version(ADDRESS_PREFIX)
            .into_string()
    })
}

impl TronFetcher {
    /// Creates a fetcher over a transport to TronGrid. Fetching by id also works on any full node.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport }
    }

    async fn send(&self, request: HttpRequest) -> Result<Value, FetchError> {
        let reply = request::json(&*self.transport, &request).await?;
        match reply["Error"].as_str().or(reply["error"].as_str()) {
            Some(message) => Err(FetchError::Refused(message.into())),
            None => Ok(reply),
        }
    }

    async fn list(
        &self,
        collection: &str,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        // The paging cursor, `fingerprint`, is valid only with the same parameters on every page.
        let first_page = format!(
            "/v1/{collection}/{address}/transactions?limit={}&order_by=block_timestamp,desc&only_confirmed=true&search_internal=false",
            limit.min(PAGE)
        );
        let mut path = first_page.clone();
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut empty_pages = 0;
        while found.len() < limit {
            let is_first = path == first_page;
            let had = found.len();
            let page = match self.send(HttpRequest::get(path)).await {
                // TronGrid refuses this list for an address that is not a contract.
                Err(FetchError::Refused(_)) if is_first && collection == "contracts" => break,
                page => page?,
            };
            let rows = page["data"]
                .as_array()
                .ok_or_else(|| FetchError::malformed("it has no `data`"))?;
            // Rows of internal transactions have no bytes.
            for row in rows
                .iter()
                .filter(|row| {
                    row["raw_data_hex"].is_string() && seen.insert(row["txID"].to_string())
                })
                .take(limit - had)
            {
                found.push(proven(
                    row["txID"].as_str().unwrap_or_default(),
                    row,
                    &row["blockNumber"],
                    &row["block_timestamp"],
                )?);
            }
            empty_pages = if found.len() == had {
                empty_pages + 1
            } else {
                0
            };
            // `links.next` is not used, because it names TronGrid's own host and would bypass the
            // transport.
            let Some(fingerprint) = page["meta"]["fingerprint"].as_str() else {
                break;
            };
            if empty_pages >= MAX_EMPTY_PAGES {
                return Err(FetchError::malformed("its pages go in a circle"));
            }
            path = format!(
                "{first_page}&fingerprint={}",
                byte_serialize(fingerprint.as_bytes()).collect::<String>()
            );
        }
        Ok(found)
    }
}

fn proven(
    id: &str,
    tx: &Value,
    block: &Value,
    milliseconds: &Value,
) -> Result<FetchedTransaction, FetchError> {
    let raw = hex::decode(tx["raw_data_hex"].as_str().unwrap_or_default())
        .map_err(FetchError::malformed)?;
    prove(id, &hex::encode(Sha256::digest(&raw)))?;
    let contract = &tx["raw_data"]["contract"][0];
    let fields = &contract["parameter"]["value"];
    let address = |name: &str| json!(fields[name].as_str().and_then(in_base58));
    let to = if fields["contract_address"].is_string() {
        "contract_address"
    } else {
        "to_address"
    };
    Ok(FetchedTransaction {
        chain: Chain::Tron,
        id: id.into(),
        raw: raw.into(),
        block: number(block),
        index: None,
        time: number(milliseconds).map(|time| (time / 1000).cast_signed()),
        status: tx["ret"][0]["contractRet"]
            .as_str()
            .map(|result| result == "SUCCESS")
            .into(),
        version: contract["type"].as_str().unwrap_or("unknown").into(),
        calls: fields["data"]
            .as_str()
            .and_then(|data| data.get(..8))
            .map(|selector| format!("0x{selector}"))
            .into_iter()
            .collect(),
        details: [
            ("from".into(), address("owner_address")),
            ("to".into(), address(to)),
            ("signatures".into(), tx["signature"].clone()),
        ]
        .into(),
    })
}

#[async_trait]
impl Fetcher for TronFetcher {
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError> {
        let id = hex::encode(
            id.trim()
                .parse::<B256>()
                .map_err(|_| invalid(id, "a Tron transaction id"))?,
        );
        let by_id = |path| {
            self.send(HttpRequest::post_json(
                path,
                json!({ "value": id }).to_string(),
            ))
        };
        let tx = by_id("/wallet/gettransactionbyid").await?;
        if tx == json!({}) {
            return Err(FetchError::UnknownId(id));
        }
        let info = by_id("/wallet/gettransactioninfobyid").await?;
        proven(&id, &tx, &info["blockNumber"], &info["blockTimeStamp"])
    }

    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let address =
            in_base58(address.trim()).ok_or_else(|| invalid(address, "a Tron address"))?;
        match self.list("accounts", &address, limit).await? {
            none if none.is_empty() => self.list("contracts", &address, limit).await,
            found => Ok(found),
        }
    }
}
