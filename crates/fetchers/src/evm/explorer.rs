//! Transactions and ABIs from Etherscan V2 and Blockscout.
//!
//! Both have the same list API. Etherscan takes a node's methods as query parameters, and
//! Blockscout as JSON-RPC. An address's transactions are the union of two lists: those sent from or
//! to it, and those in which it emitted a log.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_core::{FetchError, FetchedTransaction, Fetcher, HttpRequest, Status, Transport};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::transaction::{
    TxLocation, is_chain_specific, parse_address, parse_hash, proven, status_of,
};
use crate::request::{self, number, quantity};

/// The most rows that a free key gets in one call.
const PAGE: usize = 1000;
const MAX_PAGES: usize = 10;

/// The transactions found so far, each with the time and status from the explorer's row.
type Locations = BTreeMap<TxLocation, (Option<u64>, Status)>;

/// An EVM chain's transactions and ABIs from a block explorer. Each transaction is proven by its hash.
#[derive(Debug)]
pub struct Explorer {
    transport: Arc<dyn Transport>,
    chain_id: u64,
    is_blockscout: bool,
    /// Whether the host has turned out to be one chain's Blockscout, and not the hosted multichain
    /// API.
    is_instance: AtomicBool,
}

/// A request to an explorer.
#[derive(Clone, Copy)]
enum Query<'a> {
    /// One of the explorer's own lists, by its query string.
    List(&'a str),
    /// A node's method, with its parameters as Etherscan spells them and as JSON-RPC does.
    Call(&'a str, &'a str, &'a Value),
}

impl Explorer {
    /// Creates a client of Etherscan for this chain, over a transport to its API.
    pub fn new(transport: Arc<dyn Transport>, chain_id: u64) -> Self {
        Self {
            transport,
            chain_id,
            is_blockscout: false,
            is_instance: AtomicBool::new(false),
        }
    }

    /// Creates a client of Blockscout, over a transport to the hosted API or to one chain's
    /// explorer.
    pub fn blockscout(transport: Arc<dyn Transport>, chain_id: u64) -> Self {
        Self {
            is_blockscout: true,
            ..Self::new(transport, chain_id)
        }
    }

    fn request(&self, query: Query<'_>, is_instance: bool) -> HttpRequest {
        let chain = self.chain_id;
        match (query, self.is_blockscout) {
            (Query::List(query), false) => HttpRequest::get(format!("?chainid={chain}&{query}")),
            (Query::Call(method, query, _), false) => HttpRequest::get(format!(
                "?chainid={chain}&module=proxy&action={method}{query}"
            )),
            (Query::List(query), true) if is_instance => HttpRequest::get(format!("/api?{query}")),
            (Query::List(query), true) => {
                HttpRequest::get(format!("/v2/api?chain_id={chain}&{query}"))
            }
            (Query::Call(method, _, params), true) => {
                let path = if is_instance {
                    "/api/eth-rpc".into()
                } else {
                    format!("/{chain}/json-rpc")
                };
                HttpRequest::post_json(
                    path,
                    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
                        .to_string(),
                )
            }
        }
    }

    async fn reply(&self, query: Query<'_>) -> Result<Value, FetchError> {
        let is_instance = self.is_instance.load(Ordering::Relaxed);
        let response = self
            .transport
            .http(&self.request(query, is_instance))
            .await?;
        let is_page = response.status < 300 && response.body.trim_ascii_start().starts_with(b"<");
        if self.is_blockscout
            && !is_instance
            && (is_page || matches!(response.status, 300..400 | 404 | 405))
        {
            self.is_instance.store(true, Ordering::Relaxed);
            return request::json(&*self.transport, &self.request(query, true)).await;
        }
        request::json_in(&response)
    }

    async fn by_hash(&self, method: &str, hash: B256) -> Result<Value, FetchError> {
        self.send(Query::Call(
            method,
            &format!("&txhash={hash}"),
            &json!([hash]),
        ))
        .await
    }

    /// Fetches a contract's ABI as JSON, or `None` if the contract is not verified.
    pub async fn abi(&self, address: Address) -> Result<Option<String>, FetchError> {
        match self
            .send(Query::List(&format!(
                "module=contract&action=getabi&address={address:#x}"
            )))
            .await
        {
            Ok(result) => Ok(result.as_str().map(String::from)),
            Err(FetchError::Refused(message)) if message.contains("not verified") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sends a query and returns its `result`, which is null or empty if the explorer has nothing.
    async fn send(&self, query: Query<'_>) -> Result<Value, FetchError> {
        let reply = self.reply(query).await?;
        let words = [
            &reply["message"],
            &reply["result"],
            &reply["error"],
            &reply["error"]["message"],
        ]
        .into_iter()
        .filter_map(Value::as_str);
        let is_nothing = reply["message"]
            .as_str()
            .is_some_and(|message| message.starts_with("No ") && message.ends_with(" found"));
        // Blockscout's status "2" means that indexing is incomplete, so the rows cannot be trusted.
        if (reply["status"] == "0" && !is_nothing)
            || reply["status"] == "2"
            || !reply["error"].is_null()
        {
            return Err(FetchError::Refused(
                words
                    .filter(|words| *words != "NOTOK")
                    .collect::<Vec<_>>()
                    .join(": "),
            ));
        }
        reply
            .get("result")
            .filter(|result| !result.is_null() || reply["status"] != "1")
            .cloned()
            .ok_or_else(|| FetchError::malformed("it has no `result`"))
    }

    async fn rows(&self, query: &str) -> Result<Vec<Value>, FetchError> {
        let rows: Option<_> = serde_json::from_value(self.send(Query::List(query)).await?)
            .map_err(FetchError::malformed)?;
        Ok(rows.unwrap_or_default())
    }

    async fn json_of(&self, hash: B256) -> Result<Value, FetchError> {
        let json = self.by_hash("eth_getTransactionByHash", hash).await?;
        let foreign = || {
            FetchError::Refused(format!(
                "{hash} is of the chain's own type {}, whose bytes only a node has; use the provider `rpc`",
                json["type"]
            ))
        };
        if is_chain_specific(&json) {
            Err(foreign())
        } else {
            Ok(json)
        }
    }

    /// Lists the newest transactions that were sent from or to the address.
    async fn sent(&self, address: Address, limit: usize) -> Result<Locations, FetchError> {
        let mut locations = Locations::new();
        let mut bound = String::new();
        let mut page = 1;
        let size = limit.min(PAGE);
        while locations.len() < limit {
            let rows = self
                .rows(&format!(
                    "module=account&action=txlist&address={address:#x}&sort=desc&page={page}&offset={size}{bound}"
                ))
                .await?;
            let had = locations.len();
            for row in &rows {
                let status = row["isError"]
                    .as_str()
                    .map(|is_error| is_error == "0" && row["txreceipt_status"] != "0");
                locations.extend(
                    TxLocation::of(row)
                        .map(|location| (location, (number(&row["timeStamp"]), status.into()))),
                );
            }
            let Some(oldest) = locations.keys().next().filter(|_| rows.len() >= size) else {
                break;
            };
            // Paging stops at 10,000 rows, so `endblock` is lowered instead, unless one block fills
            // the page.
            let next_bound = format!("&endblock={}", oldest.block);
            if page > 1 && locations.len() == had {
                break;
            }
            page = if next_bound == bound { page + 1 } else { 1 };
            bound = next_bound;
        }
        Ok(locations)
    }

    async fn log_page(
        &self,
        address: Address,
        first: u64,
        last: &str,
        page: usize,
    ) -> Result<Vec<Value>, FetchError> {
        let query = format!(
            "module=logs&action=getLogs&address={address:#x}&fromBlock={first}&toBlock={last}&page={page}&offset={PAGE}"
        );
        self.rows(&query).await
    }

    /// Lists the transactions in which the address emitted a log in these blocks. Returns `None` if
    /// they are too many for one answer.
    async fn logged_in(
        &self,
        address: Address,
        first: u64,
        last: &str,
    ) -> Result<Option<Locations>, FetchError> {
        match self.log_page(address, first, last, 1).await {
            Err(FetchError::Refused(message)) if message.contains("Query Timeout") => Ok(None),
            rows => rows.map(|rows| (rows.len() < PAGE).then(|| locations_of_logs(&rows))),
        }
    }

    /// Lists the transactions in which the address emitted a log in one block. A block cannot be
    /// split, so its logs are paged.
    async fn logged_at(&self, address: Address, block: u64) -> Result<Locations, FetchError> {
        let mut locations = Locations::new();
        for page in 1..=MAX_PAGES {
            let rows = self
                .log_page(address, block, &block.to_string(), page)
                .await?;
            locations.extend(locations_of_logs(&rows));
            if rows.len() < PAGE {
                return Ok(locations);
            }
        }
        Err(FetchError::Refused(format!(
            "block {block} has more logs than an explorer lists; ask a node"
        )))
    }

    /// Lists the newest transactions from block `floor` on in which the address emitted a log,
    /// which finds calls through other contracts.
    ///
    /// Logs come oldest first, so those of a busy contract are read in windows back from the head.
    async fn logged(
        &self,
        address: Address,
        floor: u64,
        limit: usize,
    ) -> Result<Locations, FetchError> {
        if let Some(locations) = self.logged_in(address, floor, "latest").await? {
            return Ok(locations);
        }
        let head = number(
            &self
                .send(Query::Call("eth_blockNumber", "", &json!([])))
                .await?,
        )
        .ok_or_else(|| FetchError::malformed("it has no block number"))?;
        let mut locations = Locations::new();
        let mut next = Some(head);
        let mut width = 64u64;
        while let Some(last) = next.filter(|&last| last >= floor && locations.len() < limit) {
            let first = last.saturating_sub(width - 1).max(floor);
            let found = if first == last {
                Some(self.logged_at(address, last).await?)
            } else {
                self.logged_in(address, first, &last.to_string()).await?
            };
            if let Some(found) = found {
                locations.extend(found);
                next = first.checked_sub(1);
                width = width.saturating_mul(4);
            } else {
                width = (last - first).div_ceil(4);
            }
        }
        Ok(locations)
    }
}

fn locations_of_logs(rows: &[Value]) -> Locations {
    rows.iter()
        .filter_map(|row| {
            Some((
                TxLocation::of(row)?,
                (number(&row["timeStamp"]), Status::Success),
            ))
        })
        .collect()
}

#[async_trait]
impl Fetcher for Explorer {
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError> {
        let hash = parse_hash(id)?;
        let json = self.json_of(hash).await?;
        let mut tx = proven(hash, &json, None, None, Status::Unknown)?;
        if let Some(block) = tx.block {
            let receipt = self.by_hash("eth_getTransactionReceipt", hash).await?;
            let query = format!("&boolean=false&tag={}", quantity(block));
            let params = json!([quantity(block), false]);
            let header = self
                .send(Query::Call("eth_getBlockByNumber", &query, &params))
                .await?;
            tx.status = status_of(&receipt);
            tx.time = number(&header["timestamp"]).map(u64::cast_signed);
        }
        Ok(tx)
    }

    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let address = parse_address(address)?;
        let sent = self.sent(address, limit).await?;
        let floor = sent
            .keys()
            .rev()
            .nth(limit.saturating_sub(1))
            .map_or(0, |location| location.block);
        let mut locations = self.logged(address, floor, limit).await?;
        locations.extend(sent);
        let fetch = async |(location, (time, status)): (TxLocation, _)| {
            proven(
                location.hash,
                &self.json_of(location.hash).await?,
                None,
                time,
                status,
            )
        };
        stream::iter(locations.into_iter().rev().take(limit))
            .map(fetch)
            .buffered(3)
            .try_collect()
            .await
    }
}
