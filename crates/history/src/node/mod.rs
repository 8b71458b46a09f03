//! History from a node's JSON-RPC.

mod balances;
mod capability;
mod client;
mod confirm;
mod holders;
mod keys;
mod pinning;
mod proofs;
mod reader;
mod round;
mod singles;
mod state;
mod storage_values;
mod trace_search;
mod transfers;

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::{Address, B256, U256, map::AddressSet};
use async_trait::async_trait;
use chaintape_core::{Intent, RpcCall, Transport};
use futures::lock::Mutex;
use serde_json::json;

use self::{client::Client, keys::KeyFinder, state::StateReader, trace_search::TraceSearcher};
use crate::{
    Block, BlockId, Claim, Header, HistoryError, HistorySource, KnownCode, LoggedHolders, Read,
    StateKey, StateValue, TraceSearch, TransferList,
};

/// Parts of the `web3_clientVersion` of dev nodes.
const DEV_NODES: [&str; 6] = ["anvil", "hardhat", "edr/", "ganache", "testrpc", "tenderly"];

/// An archive node as a source of history.
///
/// It needs only the standard `eth_` methods. It detects which cheaper ways of reading state the
/// node supports, and whether it has traces. Retries, rate limits and API keys are left to the
/// transport.
#[derive(Debug)]
pub struct Node {
    client: Client,
    state: StateReader,
    keys: KeyFinder,
    trace_searcher: TraceSearcher,
    is_dev_node: Mutex<Option<bool>>,
}

impl Node {
    /// The node that `transport` leads to.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            client: Client::new(transport),
            state: Default::default(),
            keys: Default::default(),
            trace_searcher: Default::default(),
            is_dev_node: Default::default(),
        }
    }
}

#[async_trait]
impl HistorySource for Node {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        self.client.number("eth_chainId").await
    }

    async fn head(&self) -> Result<u64, HistoryError> {
        self.client.number("eth_blockNumber").await
    }

    async fn header(&self, number: u64) -> Result<Header, HistoryError> {
        self.client.header(number).await
    }

    async fn tagged(&self, tag: &str) -> Result<Option<Header>, HistoryError> {
        match self
            .client
            .ask(RpcCall::new("eth_getBlockByNumber", json!([tag, false])))
            .await
        {
            Err(error @ HistoryError::Refused { .. }) if tag != "latest" && !error.is_fatal() => {
                Ok(None)
            }
            answer => answer,
        }
    }

    async fn holders(
        &self,
        token: Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<LoggedHolders, HistoryError> {
        holders::fetch(&self.client, token, blocks).await
    }

    async fn audit_holder(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        known: &AddressSet,
    ) -> Result<(), HistoryError> {
        holders::audit(self.state.rpc(&self.client), (token, holder), blocks, known).await
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        self.client.block(number).await
    }

    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        self.client.locate(transaction).await
    }

    async fn read(
        &self,
        reads: &[Read],
        known: &KnownCode,
    ) -> Vec<Result<StateValue, HistoryError>> {
        self.state.read(&self.client, reads, known).await
    }

    async fn confirm(&self, claims: &[Claim], known: &KnownCode) -> Result<(), HistoryError> {
        self.state.confirm(&self.client, claims, known).await
    }

    async fn is_dev_node(&self) -> bool {
        let mut known = self.is_dev_node.lock().await;
        if known.is_none() {
            let call = RpcCall::new("web3_clientVersion", json!([])).with_intent(Intent::Guess);
            *known = match self.client.ask::<String>(call).await {
                Ok(version) => Some(
                    DEV_NODES
                        .iter()
                        .any(|name| version.to_lowercase().contains(name)),
                ),
                Err(HistoryError::Transport(_)) => None,
                Err(_) => Some(false),
            };
        }
        known.unwrap_or(true)
    }

    fn reads_by_number(&self) -> bool {
        self.state.reads_by_number()
    }

    async fn spot_balances(
        &self,
        after: BlockId,
        accounts: &[Address],
    ) -> Result<Vec<U256>, HistoryError> {
        let rpc = self.state.rpc(&self.client);
        match self.state.reader.balances(rpc, after, accounts).await {
            Some(balances) => balances,
            None => singles::read_balances(rpc, after, accounts).await,
        }
    }

    fn reads_in_bulk(&self) -> bool {
        self.state.reads_in_bulk()
    }

    fn calls_made(&self) -> u64 {
        self.client.transport.calls_made()
    }

    async fn likely_reads(&self, block: &Block, count: usize) -> Vec<StateKey> {
        self.keys
            .keys(
                &self.client,
                block.header.number,
                count,
                count == block.transactions.len(),
            )
            .await
    }

    async fn search_traces(
        &self,
        target: Address,
        blocks: RangeInclusive<u64>,
        interval: Option<u64>,
    ) -> TraceSearch {
        self.trace_searcher
            .search_traces(&self.client, target, blocks, interval)
            .await
    }

    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
        seconds_before: u64,
    ) -> Result<TransferList, HistoryError> {
        transfers::fetch(
            self.state.rpc(&self.client),
            token,
            holder,
            blocks,
            last_hash,
            seconds_before,
        )
        .await
    }
}
