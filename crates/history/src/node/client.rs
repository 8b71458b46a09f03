//! Asking a node for blocks, their receipts, and where a transaction is.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use alloy_primitives::{B256, U64};
use chaintape_core::{ErrorClass, RawJson, RpcCall, RpcResult, Transport};
use futures::{future::OptionFuture, lock::Mutex};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    Block, Header, HistoryError, Transaction,
    replies::{FullBlock, decode},
};

/// The number of calls that the transport sends in one request.
const CALLS_IN_A_BATCH: usize = 100;

pub(super) fn quantity(number: u64) -> String {
    format!("{number:#x}")
}

pub(super) fn header_call(number: u64) -> RpcCall {
    RpcCall::new("eth_getBlockByNumber", json!([quantity(number), false]))
}

fn result_of(call: &RpcCall, outcome: RpcResult) -> Result<RawJson, HistoryError> {
    outcome?
        .into_result()
        .map_err(|error| HistoryError::Refused {
            method: call.method.clone(),
            error,
        })
}

#[derive(Debug)]
pub(super) struct Client {
    pub(super) transport: Arc<dyn Transport>,
    lacks_block_receipts: AtomicBool,
    /// A lock that limits the node to one request at a time. It is set once a block shows that the
    /// node is an Anvil fork, which concurrent reads of past state can deadlock.
    one_at_a_time: OnceLock<Mutex<()>>,
}

impl Client {
    pub(super) fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            lacks_block_receipts: AtomicBool::new(false),
            one_at_a_time: OnceLock::new(),
        }
    }

    /// The result of each call, or why it has none.
    pub(super) async fn batch(&self, calls: &[RpcCall]) -> Vec<Result<RawJson, HistoryError>> {
        let permit = OptionFuture::from(self.one_at_a_time.get().map(Mutex::lock)).await;
        let mut outcomes = Vec::new();
        for calls in calls.chunks(if permit.is_some() {
            CALLS_IN_A_BATCH
        } else {
            usize::MAX
        }) {
            outcomes.extend(self.transport.batch(calls).await);
        }
        calls
            .iter()
            .zip(outcomes)
            .map(|(call, outcome)| result_of(call, outcome))
            .collect()
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, call: RpcCall) -> Result<T, HistoryError> {
        let _permit = OptionFuture::from(self.one_at_a_time.get().map(Mutex::lock)).await;
        decode(
            &call.method,
            &result_of(&call, self.transport.call(call.clone()).await)?,
        )
    }

    fn learn_from(&self, header: &Header) {
        if header.state_root == Some(B256::ZERO) {
            self.one_at_a_time.get_or_init(Mutex::default);
        }
    }

    pub(super) async fn number(&self, method: &str) -> Result<u64, HistoryError> {
        Ok(self.ask::<U64>(RpcCall::new(method, json!([]))).await?.to())
    }

    pub(super) async fn header(&self, number: u64) -> Result<Header, HistoryError> {
        match self
            .ask::<Option<Header>>(header_call(number))
            .await?
            .ok_or(HistoryError::NoSuchBlock(number))?
        {
            header if header.number == number => {
                Ok(header).inspect(|header| self.learn_from(header))
            }
            other => Err(HistoryError::Inconsistent {
                block: number,
                cause: format!("it sent block {} instead", other.number),
            }),
        }
    }

    pub(super) async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        let mut calls = vec![RpcCall::new(
            "eth_getBlockByNumber",
            json!([quantity(number), true]),
        )];
        if !self.lacks_block_receipts.load(Ordering::Relaxed) {
            calls.push(RpcCall::new(
                "eth_getBlockReceipts",
                json!([quantity(number)]),
            ));
        }
        let mut results = self.batch(&calls).await.into_iter();
        let block = results.next().transpose()?.filter(|block| !block.is_null());
        let block: FullBlock = decode(
            "eth_getBlockByNumber",
            &block.ok_or(HistoryError::NoSuchBlock(number))?,
        )?;
        let receipts = match results.next() {
            Some(Ok(receipts)) if !receipts.is_null() => receipts,
            Some(Err(error)) if error.is_fatal() => return Err(error),
            other => {
                if let Some(Err(HistoryError::Refused { error, .. })) = other
                    && error.class() == ErrorClass::MethodMissing
                {
                    self.lacks_block_receipts.store(true, Ordering::Relaxed);
                }
                self.receipts_singly(&block.transactions).await?
            }
        };
        block
            .with_receipts(number, &receipts)
            .inspect(|block| self.learn_from(&block.header))
    }

    async fn receipts_singly(&self, transactions: &[Transaction]) -> Result<RawJson, HistoryError> {
        const METHOD: &str = "eth_getTransactionReceipt";
        let calls: Vec<_> = transactions
            .iter()
            .map(|tx| RpcCall::new(METHOD, json!([tx.hash])).must_exist())
            .collect();
        let receipts = self
            .batch(&calls)
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        RawJson::encode(&receipts).map_err(|error| HistoryError::Malformed {
            method: METHOD.into(),
            cause: error.to_string(),
        })
    }

    pub(super) async fn locate(&self, hash: B256) -> Result<u64, HistoryError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct MinedTransaction {
            block_number: Option<U64>,
        }
        let placed: Option<MinedTransaction> = self
            .ask(RpcCall::new("eth_getTransactionByHash", json!([hash])))
            .await?;
        placed
            .and_then(|tx| Some(tx.block_number?.to()))
            .ok_or(HistoryError::NoSuchTransaction(hash))
    }
}
