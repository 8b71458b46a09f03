use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, atomic::AtomicBool},
};

use alloy_primitives::{Address, B256, U64};
use async_trait::async_trait;
use chaintape_core::{
    Block, EvmHistory, HistoryError, Need, PastTransfer, RawJson, RpcCall, StateAfter, StateKey, StateValue, Survey,
    Transport,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{blocks::Hashed, decode, facts, result_of, survey::Surveyor};

/// An EVM chain's history from standard JSON-RPC, live or recorded.
///
/// It needs only the `eth_` methods of an archive node. `trace_filter` and `debug_traceBlockByNumber` serve as
/// hints where the node has them.
#[derive(Debug)]
pub struct RpcHistory {
    pub(super) transport: Arc<dyn Transport>,
    pub(super) lacks_block_receipts: AtomicBool,
    pub(super) lacks_prestate: AtomicBool,
    pub(super) surveyor: Surveyor,
    /// While recording: the headers that were read for their hash, until a result relies on them.
    pub(super) headers: Mutex<HashMap<u64, RawJson>>,
}

impl RpcHistory {
    /// The history that `transport` leads to.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            lacks_block_receipts: AtomicBool::new(false),
            lacks_prestate: AtomicBool::new(false),
            surveyor: Surveyor::default(),
            headers: Mutex::default(),
        }
    }

    fn is_local(&self) -> bool {
        self.transport.fact_source().is_some()
    }

    pub(super) async fn ask(&self, call: &RpcCall) -> Result<RawJson, HistoryError> {
        result_of(call, self.transport.call(call.clone()).await)
    }

    pub(super) fn keep(&self, call: &RpcCall, result: &RawJson) {
        if let Some(sink) = self.transport.fact_sink() {
            sink.keep(call, result);
        }
    }
}

#[async_trait]
impl EvmHistory for RpcHistory {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        let call = facts::chain_id();
        let result = self.ask(&call).await?;
        let id = decode::<U64>(&call, &result)?;
        self.keep(&call, &result);
        Ok(id.to())
    }

    async fn head(&self) -> Result<Option<u64>, HistoryError> {
        if self.is_local() {
            return Ok(None);
        }
        let call = facts::call("eth_blockNumber", json!([]));
        Ok(Some(decode::<U64>(&call, &self.ask(&call).await?)?.to()))
    }

    async fn current_hash(&self, number: u64) -> Result<Option<B256>, HistoryError> {
        if self.is_local() {
            return Ok(None);
        }
        let call = facts::header(number);
        let header = self.ask(&call).await?;
        let hash = decode::<Option<Hashed>>(&call, &header)?.ok_or(HistoryError::NoSuchBlock(number))?.hash;
        // It ties a recording to one history, so that another is not appended to it.
        self.keep(&call, &header);
        Ok(Some(hash))
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        self.fetch_block(number).await
    }

    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        self.find_block_of(transaction).await
    }

    async fn read(&self, keys: &[(StateAfter, StateKey, Need)]) -> Vec<Result<StateValue, HistoryError>> {
        self.fetch_state(keys).await
    }

    fn read_now(&self, at: StateAfter, key: StateKey) -> Option<Result<StateValue, HistoryError>> {
        self.recall_state(at, key)
    }

    fn has_state_of(&self, _: u64) -> bool {
        self.is_local()
    }

    fn allows_carrying(&self) -> bool {
        !self.is_local() && self.transport.fact_sink().is_none()
    }

    async fn likely_reads(&self, block: u64) -> Vec<StateKey> {
        self.prestate_keys(block).await
    }

    async fn survey(&self, target: Address, blocks: RangeInclusive<u64>) -> Survey {
        self.survey_blocks(target, blocks).await
    }

    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<Vec<PastTransfer>, HistoryError> {
        self.fetch_transfers(token, holder, blocks, seconds_before).await
    }

    fn relied_on(&self, at: StateAfter, key: StateKey, value: &StateValue) {
        self.keep_state(at, key, value);
    }

    fn relied_on_idle(&self, target: Address, block: u64) {
        self.keep(&facts::calls_to(target, block, block), &json!([]).into());
    }
}
