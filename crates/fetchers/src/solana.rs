//! Solana, over its standard JSON-RPC.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chaintape_core::{Chain, FetchError, FetchedTransaction, Fetcher, RpcCall, Transport};
use serde::Deserialize;
use serde_json::{Value, json};
use solana_transaction::versioned::{TransactionVersion, VersionedTransaction};

use crate::request::{self, base58, prove};

const PAGE: usize = 1000;

/// Solana's transactions: legacy, v0 and v1. Each is proven by verifying its signatures.
#[derive(Debug)]
pub struct SolanaFetcher {
    transport: Arc<dyn Transport>,
}

#[derive(Deserialize)]
struct Listed {
    signature: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Confirmed {
    slot: u64,
    block_time: Option<i64>,
    transaction_index: Option<u64>,
    transaction: (String, String),
    meta: Option<Meta>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    err: Option<Value>,
    loaded_addresses: Option<Value>,
}

impl SolanaFetcher {
    /// Creates a fetcher over a transport to a Solana node, or to Helius.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport }
    }
}

fn get_transaction(signature: &str) -> RpcCall {
    let options = json!({ "encoding": "base64", "commitment": "confirmed", "maxSupportedTransactionVersion": 1 });
    RpcCall::new("getTransaction", json!([signature, options]))
}

fn proven(id: &str, confirmed: Option<Confirmed>) -> Result<FetchedTransaction, FetchError> {
    let Confirmed {
        slot,
        block_time,
        transaction_index,
        transaction: (encoded, _),
        meta,
    } = confirmed.ok_or_else(|| FetchError::UnknownId(id.into()))?;
    let unproven = |cause: &dyn std::fmt::Display| FetchError::Unproven {
        id: id.into(),
        cause: cause.to_string(),
    };
    let raw = BASE64.decode(encoded).map_err(FetchError::malformed)?;
    let tx: VersionedTransaction = wincode::deserialize(&raw).map_err(|error| unproven(&error))?;
    if wincode::serialize(&tx).ok().as_ref() != Some(&raw) {
        return Err(unproven(&"there are more bytes than the signatures cover"));
    }
    prove(
        id,
        &tx.signatures
            .first()
            .map(ToString::to_string)
            .unwrap_or_default(),
    )?;
    tx.sanitize().map_err(|error| unproven(&error))?;
    tx.verify_and_hash_message()
        .map_err(|error| unproven(&error))?;

    let keys = tx.message.static_account_keys();
    let programs = tx
        .message
        .instructions()
        .iter()
        .filter_map(|instruction| keys.get(usize::from(instruction.program_id_index)));
    let mut details = [(
        "feePayer".to_owned(),
        json!(keys.first().map(ToString::to_string)),
    )]
    .into_iter()
    .collect::<std::collections::BTreeMap<_, _>>();
    if let Some(Meta {
        err,
        loaded_addresses,
    }) = &meta
    {
        // A lookup table can be closed later, so this may be the only record of the loaded
        // addresses.
        let has_lookups = tx
            .message
            .address_table_lookups()
            .is_some_and(|lookups| !lookups.is_empty());
        details.extend(
            loaded_addresses
                .clone()
                .filter(|_| has_lookups)
                .map(|addresses| ("loadedAddresses".into(), addresses)),
        );
        details.extend(err.clone().map(|error| ("error".into(), error)));
    }
    Ok(FetchedTransaction {
        chain: Chain::Solana,
        id: id.into(),
        block: Some(slot),
        index: transaction_index,
        time: block_time,
        status: meta.map(|meta| meta.err.is_none()).into(),
        version: match tx.version() {
            TransactionVersion::Legacy(_) => "legacy".into(),
            TransactionVersion::Number(number) => format!("v{number}"),
        },
        calls: programs.map(ToString::to_string).collect(),
        details,
        raw: raw.into(),
    })
}

#[async_trait]
impl Fetcher for SolanaFetcher {
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError> {
        let id = base58(id, 64, "a Solana signature")?;
        proven(
            id,
            request::call(&*self.transport, get_transaction(id)).await?,
        )
    }

    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let address = base58(address, 32, "a Solana address")?;
        let mut ids = Vec::<String>::new();
        let mut seen = HashSet::new();
        while ids.len() < limit {
            let had = ids.len();
            let wanted = (limit - ids.len()).min(PAGE);
            let mut options = json!({ "limit": wanted, "commitment": "confirmed" });
            if let Some(last) = ids.last() {
                options["before"] = json!(last);
            }
            let page: Vec<Listed> = request::call(
                &*self.transport,
                RpcCall::new("getSignaturesForAddress", json!([address, options])),
            )
            .await?;
            ids.extend(
                page.into_iter()
                    .map(|row| row.signature)
                    .filter(|id| seen.insert(id.clone()))
                    .take(wanted),
            );
            // Only a page with nothing new ends the list, because some providers cap pages below
            // the limit.
            if ids.len() == had {
                break;
            }
        }
        let confirmed = request::batch(
            &*self.transport,
            ids.iter().map(|id| get_transaction(id).must_exist()),
        )
        .await?;
        ids.iter()
            .zip(confirmed)
            .map(|(id, confirmed)| proven(id, confirmed))
            .collect()
    }
}
