//! Transactions from any EVM node.
//!
//! A node has no index by address, so the search goes back from the head in growing windows. Each
//! is searched with `eth_getLogs` and `trace_filter`. If the node does not trace, the newest blocks
//! are read whole instead.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use alloy_primitives::{Address, B256, U64};
use async_trait::async_trait;
use chaintape_core::{
    FetchError, FetchedTransaction, Fetcher, RangeError, RangeQuery, RpcCall, Transport,
};
use serde_json::{Value, json};

use super::transaction::{
    TxLocation, is_chain_specific, parse_address, parse_hash, proven, status_of,
};
use crate::request::{self, number, quantity};

/// A node has no index by address, so the search goes back this far at most.
const SEARCHED_BLOCKS: u64 = 100_000;
/// Without traces, blocks this recent are read whole, for transactions that leave no log.
const READ_BLOCKS: u64 = 341;
const MAX_WINDOW: u64 = 4096;

/// An EVM chain's transactions from standard JSON-RPC. Each is proven by its hash.
#[derive(Debug)]
pub struct EvmFetcher {
    transport: Arc<dyn Transport>,
    chain_id: Option<u64>,
}

fn fetch_error(error: RangeError) -> FetchError {
    match error {
        RangeError::Transport(error) => error.into(),
        RangeError::Refused { error, .. } => FetchError::Refused(error.to_string()),
        other => FetchError::malformed(other),
    }
}

impl EvmFetcher {
    /// Creates a fetcher over a transport to a node.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            chain_id: None,
        }
    }

    /// Makes the fetcher refuse a node whose chain id is another.
    pub fn on_chain(self, chain_id: Option<u64>) -> Self {
        Self { chain_id, ..self }
    }

    async fn check_chain(&self) -> Result<(), FetchError> {
        let Some(wanted) = self.chain_id else {
            return Ok(());
        };
        match request::call::<U64>(&*self.transport, RpcCall::new("eth_chainId", json!([])))
            .await?
            .to::<u64>()
        {
            own if own == wanted => Ok(()),
            own => Err(FetchError::Refused(format!(
                "it is a node of chain {own}, not {wanted}; check the URL or the cassette"
            ))),
        }
    }

    async fn fetch_all(
        &self,
        hashes: &[B256],
        must_exist: bool,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let transport = &*self.transport;
        let by_hash = |method: &str, hash: &B256, must_exist| RpcCall {
            must_exist,
            ..RpcCall::new(method, json!([hash]))
        };
        let jsons: Vec<Value> = request::batch(
            transport,
            hashes
                .iter()
                .map(|hash| by_hash("eth_getTransactionByHash", hash, must_exist)),
        )
        .await?;
        let mined: Vec<_> = hashes
            .iter()
            .zip(&jsons)
            .filter_map(|(hash, json)| Some((hash, number(&json["blockNumber"])?)))
            .collect();
        let context = mined.iter().flat_map(|&(hash, block)| {
            [
                by_hash("eth_getTransactionReceipt", hash, true),
                RpcCall::new("eth_getBlockByNumber", json!([quantity(block), false])).must_exist(),
            ]
        });
        let mut context = request::batch::<Value>(transport, context.collect::<Vec<_>>())
            .await?
            .into_iter();
        let mut fetched = Vec::new();
        for (hash, json) in hashes.iter().zip(&jsons) {
            let mut next = || {
                number(&json["blockNumber"])
                    .and_then(|_| context.next())
                    .unwrap_or_default()
            };
            let receipt = next();
            let header = next();
            let raw = if is_chain_specific(json) {
                Some(
                    request::call(
                        transport,
                        by_hash("eth_getRawTransactionByHash", hash, true),
                    )
                    .await?,
                )
            } else {
                None
            };
            fetched.push(proven(
                *hash,
                json,
                raw,
                number(&header["timestamp"]),
                status_of(&receipt),
            )?);
        }
        Ok(fetched)
    }

    async fn rows(
        &self,
        query: &RangeQuery,
        method: &str,
        filter: Value,
        blocks: RangeInclusive<u64>,
    ) -> Result<Vec<Value>, FetchError> {
        let call = |first, last| {
            let mut filter = filter.clone();
            filter["fromBlock"] = json!(quantity(first));
            filter["toBlock"] = json!(quantity(last));
            RpcCall::new(method, json!([filter]))
        };
        // Some nodes silently truncate a long list of logs, and it is the newest that are lost.
        let block_of = (method == "eth_getLogs")
            .then_some::<fn(&Value) -> u64>(|row| number(&row["blockNumber"]).unwrap_or_default());
        query
            .confirmed_rows(&*self.transport, blocks, call, block_of)
            .await
            .map_err(fetch_error)
    }

    /// Returns the traces of calls from or to the address, or `None` if the node will not trace.
    async fn traced(
        &self,
        query: &RangeQuery,
        address: Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<Option<Vec<Value>>, FetchError> {
        let mut rows = Vec::new();
        for side in ["toAddress", "fromAddress"] {
            match self
                .rows(
                    query,
                    "trace_filter",
                    json!({ side: [address] }),
                    blocks.clone(),
                )
                .await
            {
                Ok(found) => rows.extend(found),
                Err(FetchError::Refused(_)) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(rows))
    }

    async fn sent_directly(
        &self,
        address: Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<Vec<Value>, FetchError> {
        let is_party = |tx: &&Value| {
            ["from", "to"]
                .iter()
                .any(|side| tx[side].as_str().and_then(|text| text.parse().ok()) == Some(address))
        };
        let mut rows = Vec::new();
        for numbers in blocks.collect::<Vec<_>>().chunks(16) {
            let calls = numbers.iter().map(|&number| {
                RpcCall::new("eth_getBlockByNumber", json!([quantity(number), true])).must_exist()
            });
            for block in
                request::batch::<Value>(&*self.transport, calls.collect::<Vec<_>>()).await?
            {
                rows.extend(
                    block["transactions"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter(is_party)
                        .cloned(),
                );
            }
        }
        Ok(rows)
    }
}

#[async_trait]
impl Fetcher for EvmFetcher {
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError> {
        self.check_chain().await?;
        self.fetch_all(&[parse_hash(id)?], false)
            .await?
            .pop()
            .ok_or_else(|| FetchError::UnknownId(id.into()))
    }

    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let address = parse_address(address)?;
        self.check_chain().await?;
        let head: u64 =
            request::call::<U64>(&*self.transport, RpcCall::new("eth_blockNumber", json!([])))
                .await?
                .to();
        let logs = RangeQuery::default();
        let traces = RangeQuery::default();
        let mut locations = BTreeSet::new();
        let mut next = Some(head);
        let mut width = 1;
        let mut has_traces = true;
        let mut has_warned = false;
        while let Some(last) = next.filter(|_| locations.len() < limit) {
            if head - last >= SEARCHED_BLOCKS {
                tracing::warn!(
                    "only the newest {SEARCHED_BLOCKS} blocks were searched; an explorer's index reaches further"
                );
                break;
            }
            let blocks = last.saturating_sub(width - 1)..=last;
            let mut rows = self
                .rows(
                    &logs,
                    "eth_getLogs",
                    json!({ "address": address }),
                    blocks.clone(),
                )
                .await?;
            let traced = if has_traces {
                self.traced(&traces, address, blocks.clone()).await?
            } else {
                None
            };
            has_traces = traced.is_some();
            rows.extend(match traced {
                Some(rows) => rows,
                None if head - last < READ_BLOCKS => self.sent_directly(address, blocks.clone()).await?,
                None => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("the node does not trace block {last} and older ones, so only transactions with logs of the address are found there; an explorer has all");
                    }
                    Vec::new()
                }
            });
            locations.extend(rows.iter().filter_map(TxLocation::of));
            next = blocks.start().checked_sub(1);
            width = (width * 4).min(MAX_WINDOW);
        }
        let newest: Vec<_> = locations
            .iter()
            .rev()
            .take(limit)
            .map(|location| location.hash)
            .collect();
        self.fetch_all(&newest, true).await
    }
}
