//! History from a node's JSON-RPC.

mod balances;
mod client;
mod state;
mod survey;
mod transfers;

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_core::Transport;

use self::{client::Client, state::StateReader, survey::Surveyor};
use crate::{Block, Header, HistoryError, HistorySource, Read, StateKey, StateValue, Survey, TransferList};

/// An archive node as a source of history.
///
/// It needs only the `eth_` methods. `trace_filter` and `debug_traceBlockByNumber` serve as hints where the node has
/// them. Retries, rate limits and keys are the transport's business.
#[derive(Debug)]
pub struct Node {
    client: Client,
    state: StateReader,
    surveyor: Surveyor,
}

impl Node {
    /// The node that `transport` leads to.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { client: Client::new(transport), state: StateReader::default(), surveyor: Surveyor::default() }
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

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        self.client.block(number).await
    }

    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        self.client.locate(transaction).await
    }

    async fn read(&self, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>> {
        self.state.read(&self.client, reads).await
    }

    fn reads_by_number(&self) -> bool {
        self.state.reads_by_number()
    }

    async fn likely_reads(&self, block: u64) -> Vec<StateKey> {
        self.state.prestate_keys(&self.client, block).await
    }

    async fn survey(&self, target: Address, blocks: RangeInclusive<u64>) -> Survey {
        self.surveyor.survey(&self.client, target, blocks).await
    }

    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<TransferList, HistoryError> {
        transfers::fetch(&self.client, token, holder, blocks, seconds_before).await
    }
}
