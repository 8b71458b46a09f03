//! Etherscan V2, and Blockscout, which has the same lists but takes a node's calls as JSON-RPC.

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

use super::transaction::{Lead, is_foreign, parse_address, parse_hash, proven, status_of};
use crate::ask::{self, number, quantity};

/// The most rows that a free key gets in one call.
const PAGE: usize = 1000;
const MAX_PAGES: usize = 10;

/// The time and status that a row gives its transaction.
type Leads = BTreeMap<Lead, (Option<u64>, Status)>;

/// An EVM chain's transactions and ABIs from a block explorer. Each transaction is proven by its hash.
#[derive(Debug)]
pub struct Explorer {
    transport: Arc<dyn Transport>,
    chain_id: u64,
    is_blockscout: bool,
    /// It has turned out to be a Blockscout of one chain, and not the hosted one of many.
    is_instance: AtomicBool,
}

/// What an explorer is asked.
#[derive(Clone, Copy)]
enum Question<'a> {
    /// One of its own lists, by the query.
    List(&'a str),
    /// A node's method, with its parameters as Etherscan spells them and as JSON-RPC does.
    Call(&'a str, &'a str, &'a Value),
}

impl Explorer {
    /// Etherscan, for this chain, over a transport to its API.
    pub fn new(transport: Arc<dyn Transport>, chain_id: u64) -> Self {
        Self {
            transport,
            chain_id,
            is_blockscout: false,
            is_instance: AtomicBool::new(false),
        }
    }

    /// Blockscout, over a transport to its host: the hosted API, or the explorer of one chain.
    pub fn blockscout(transport: Arc<dyn Transport>, chain_id: u64) -> Self {
        Self {
            is_blockscout: true,
            ..Self::new(transport, chain_id)
        }
    }

    fn request(&self, question: Question<'_>, is_instance: bool) -> HttpRequest {
        let chain = self.chain_id;
        match (question, self.is_blockscout) {
            (Question::List(query), false) => HttpRequest::get(format!("?chainid={chain}&{query}")),
            (Question::Call(method, query, _), false) => HttpRequest::get(format!(
                "?chainid={chain}&module=proxy&action={method}{query}"
            )),
            (Question::List(query), true) if is_instance => {
                HttpRequest::get(format!("/api?{query}"))
            }
            (Question::List(query), true) => {
                HttpRequest::get(format!("/v2/api?chain_id={chain}&{query}"))
            }
            (Question::Call(method, _, params), true) => {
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

    async fn reply(&self, question: Question<'_>) -> Result<Value, FetchError> {
        let is_instance = self.is_instance.load(Ordering::Relaxed);
        let response = self
            .transport
            .http(&self.request(question, is_instance))
            .await?;
        let is_page = response.status < 300 && response.body.trim_ascii_start().starts_with(b"<");
        if self.is_blockscout
            && !is_instance
            && (is_page || matches!(response.status, 300..400 | 404 | 405))
        {
            self.is_instance.store(true, Ordering::Relaxed);
            return ask::json(&*self.transport, &self.request(question, true)).await;
        }
        ask::json_in(&response)
    }

    async fn by_hash(&self, method: &str, hash: B256) -> Result<Value, FetchError> {
        self.ask(Question::Call(
            method,
            &format!("&txhash={hash}"),
            &json!([hash]),
        ))
        .await
    }

    /// A contract's ABI as JSON, or `None` if it is not verified.
    pub async fn abi(&self, address: Address) -> Result<Option<String>, FetchError> {
        match self
            .ask(Question::List(&format!(
                "module=contract&action=getabi&address={address:#x}"
            )))
            .await
        {
            Ok(result) => Ok(result.as_str().map(String::from)),
            Err(FetchError::Refused(message)) if message.contains("not verified") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The `result`, which is null or empty if the explorer has nothing.
    async fn ask(&self, question: Question<'_>) -> Result<Value, FetchError> {
        let reply = self.reply(question).await?;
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
        // Blockscout's "2" comes with rows that are not all indexed yet.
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
        let rows: Option<_> = serde_json::from_value(self.ask(Question::List(query)).await?)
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
        if is_foreign(&json) {
            Err(foreign())
        } else {
            Ok(json)
        }
    }

    /// The newest transactions that were sent from or to the address.
    async fn sent(&self, address: Address, limit: usize) -> Result<Leads, FetchError> {
        let mut leads = Leads::new();
        let mut bound = String::new();
        let mut page = 1;
        let size = limit.min(PAGE);
        while leads.len() < limit {
            let rows = self
                .rows(&format!(
                    "module=account&action=txlist&address={address:#x}&sort=desc&page={page}&offset={size}{bound}"
                ))
                .await?;
            let had = leads.len();
            for row in &rows {
                let status = row["isError"]
                    .as_str()
                    .map(|is_error| is_error == "0" && row["txreceipt_status"] != "0");
                leads.extend(
                    Lead::of(row).map(|lead| (lead, (number(&row["timeStamp"]), status.into()))),
                );
            }
            let Some(oldest) = leads.keys().next().filter(|_| rows.len() >= size) else {
                break;
            };
            // Page numbers stop at 10,000 rows, so the bound moves instead, unless one block fills the page.
            let next_bound = format!("&endblock={}", oldest.block);
            if page > 1 && leads.len() == had {
                break;
            }
            (page, bound) = (if next_bound == bound { page + 1 } else { 1 }, next_bound);
        }
        Ok(leads)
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

    /// The transactions with logs of the address in these blocks, unless they are too many for one answer.
    async fn logged_in(
        &self,
        address: Address,
        first: u64,
        last: &str,
    ) -> Result<Option<Leads>, FetchError> {
        match self.log_page(address, first, last, 1).await {
            Err(FetchError::Refused(message)) if message.contains("Query Timeout") => Ok(None),
            rows => rows.map(|rows| (rows.len() < PAGE).then(|| leads_of_logs(&rows))),
        }
    }

    /// The same for one block, which cannot be split, and so is paged.
    async fn logged_at(&self, address: Address, block: u64) -> Result<Leads, FetchError> {
        let mut leads = Leads::new();
        for page in 1..=MAX_PAGES {
            let rows = self
                .log_page(address, block, &block.to_string(), page)
                .await?;
            leads.extend(leads_of_logs(&rows));
            if rows.len() < PAGE {
                return Ok(leads);
            }
        }
        Err(FetchError::Refused(format!(
            "block {block} has more logs than an explorer lists; ask a node"
        )))
    }

    /// The newest transactions from `floor` on that reach the address through another contract, as its logs show.
    /// Logs come oldest first, so a busy contract's are read in windows back from the head.
    async fn logged(
        &self,
        address: Address,
        floor: u64,
        limit: usize,
    ) -> Result<Leads, FetchError> {
        if let Some(leads) = self.logged_in(address, floor, "latest").await? {
            return Ok(leads);
        }
        let head = number(
            &self
                .ask(Question::Call("eth_blockNumber", "", &json!([])))
                .await?,
        )
        .ok_or_else(|| FetchError::malformed("it has no block number"))?;
        let mut leads = Leads::new();
        let mut next = Some(head);
        let mut width = 64u64;
        while let Some(last) = next.filter(|&last| last >= floor && leads.len() < limit) {
            let first = last.saturating_sub(width - 1).max(floor);
            let found = if first == last {
                Some(self.logged_at(address, last).await?)
            } else {
                self.logged_in(address, first, &last.to_string()).await?
            };
            if let Some(found) = found {
                leads.extend(found);
                (next, width) = (first.checked_sub(1), width.saturating_mul(4));
            } else {
                width = (last - first).div_ceil(4);
            }
        }
        Ok(leads)
    }
}

fn leads_of_logs(rows: &[Value]) -> Leads {
    rows.iter()
        .filter_map(|row| Some((Lead::of(row)?, (number(&row["timeStamp"]), Status::Success))))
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
                .ask(Question::Call("eth_getBlockByNumber", &query, &params))
                .await?;
            (tx.status, tx.time) = (
                status_of(&receipt),
                number(&header["timestamp"]).map(u64::cast_signed),
            );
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
            .map_or(0, |lead| lead.block);
        let mut leads = self.logged(address, floor, limit).await?;
        leads.extend(sent);
        let fetch = async |(lead, (time, status)): (Lead, _)| {
            proven(
                lead.hash,
                &self.json_of(lead.hash).await?,
                None,
                time,
                status,
            )
        };
        stream::iter(leads.into_iter().rev().take(limit))
            .map(fetch)
            .buffered(3)
            .try_collect()
            .await
    }
}
