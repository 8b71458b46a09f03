//! Blocks, their receipts, and where a transaction is.

use std::{collections::HashMap, sync::atomic::Ordering};

use alloy_primitives::{B256, U64};
use chaintape_core::{Block, ErrorClass, Header, HistoryError, RawJson, Receipt, RpcCall, Transaction};
use serde::Deserialize;
use serde_json::json;

use super::{RpcHistory, decode, facts, result_of};

#[derive(Deserialize)]
pub(super) struct Hashed {
    pub(super) hash: B256,
}

#[derive(Deserialize)]
struct Body<T> {
    number: U64,
    transactions: Vec<T>,
}

impl RpcHistory {
    pub(super) async fn fetch_block(&self, number: u64) -> Result<Block, HistoryError> {
        let (block, facts) = self.ask_for_block(number).await?;
        facts.iter().for_each(|(call, result)| self.keep(call, result));
        Ok(block)
    }

    /// A block, and the facts that a cassette would hold of it.
    pub(super) async fn ask_for_block(&self, number: u64) -> Result<(Block, [(RpcCall, RawJson); 2]), HistoryError> {
        let (block_call, receipts_call) = (facts::block(number), facts::receipts(number));
        let mut calls = vec![block_call.clone()];
        if !self.lacks_block_receipts.load(Ordering::Relaxed) {
            calls.push(receipts_call.clone());
        }
        let outcomes = self.transport.batch(&calls).await;
        let mut results = calls.iter().zip(outcomes).map(|(call, outcome)| result_of(call, outcome));
        let block = results.next().transpose()?.filter(|block| !block.is_null());
        let block = block.ok_or(HistoryError::NoSuchBlock(number))?;
        let header: Header = decode(&block_call, &block)?;
        let transactions = decode::<Body<Transaction>>(&block_call, &block)?.transactions;

        let receipts = match results.next() {
            Some(Ok(receipts)) if !receipts.is_null() => receipts,
            Some(Err(error)) if error.is_fatal() => return Err(error),
            other => {
                if let Some(Err(HistoryError::Refused { error, .. })) = other
                    && error.class() == ErrorClass::MethodMissing
                {
                    self.lacks_block_receipts.store(true, Ordering::Relaxed);
                }
                self.fetch_receipts_singly(&transactions).await?
            }
        };
        let joined = join(number, header, transactions, decode(&receipts_call, &receipts)?)?;
        Ok((joined, [(block_call, block), (receipts_call, receipts)]))
    }

    async fn fetch_receipts_singly(&self, transactions: &[Transaction]) -> Result<RawJson, HistoryError> {
        let call = |tx: &Transaction| facts::call("eth_getTransactionReceipt", json!([tx.hash])).must_exist();
        let calls: Vec<RpcCall> = transactions.iter().map(call).collect();
        let outcomes = self.transport.batch(&calls).await;
        let receipts = calls.iter().zip(outcomes).map(|(call, outcome)| result_of(call, outcome));
        RawJson::encode(&receipts.collect::<Result<Vec<_>, _>>()?).map_err(|error| HistoryError::Malformed {
            method: "eth_getTransactionReceipt".into(),
            cause: error.to_string(),
        })
    }

    pub(super) async fn find_block_of(&self, hash: B256) -> Result<u64, HistoryError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Placed {
            block_number: Option<U64>,
        }
        if let Some(number) = self.recall_block_of(hash) {
            return Ok(number);
        }
        let call = facts::call("eth_getTransactionByHash", json!([hash]));
        let placed = decode::<Option<Placed>>(&call, &self.ask(&call).await?)?;
        placed.and_then(|tx| Some(tx.block_number?.to())).ok_or(HistoryError::NoSuchTransaction(hash))
    }

    /// Looks through the recorded blocks, so that any transaction of a recorded range can be replayed alone.
    fn recall_block_of(&self, hash: B256) -> Option<u64> {
        let source = self.transport.fact_source()?;
        let digits = format!("{hash:x}");
        source.calls_of("eth_getBlockByNumber").iter().find_map(|call| {
            let block =
                source.recall(call).ok()?.into_result().ok().filter(|block| block.as_str().contains(&digits))?;
            let body = block.decode::<Body<Hashed>>().ok()?;
            body.transactions.iter().any(|tx| tx.hash == hash).then(|| body.number.to())
        })
    }
}

/// Pairs transactions and receipts by hash, and checks that nothing is missing from either.
fn join(
    number: u64,
    header: Header,
    transactions: Vec<Transaction>,
    receipts: Vec<Receipt>,
) -> Result<Block, HistoryError> {
    let inconsistent = |cause: String| HistoryError::Inconsistent { block: number, cause };
    if header.number != number {
        return Err(inconsistent(format!("it sent block {} instead", header.number)));
    }
    let mut receipts: HashMap<_, _> = receipts.into_iter().map(|receipt| (receipt.transaction_hash, receipt)).collect();
    let pair = |tx: Transaction| match receipts.remove(&tx.hash) {
        Some(receipt) if receipt.block_hash == header.hash => Ok((tx, receipt)),
        Some(_) => Err(inconsistent(format!("the receipt of {} is from another block, as after a reorg", tx.hash))),
        None => Err(inconsistent(format!("transaction {} has no receipt", tx.hash))),
    };
    let transactions = transactions.into_iter().map(pair).collect::<Result<Vec<_>, _>>()?;
    if let Some(hash) = receipts.into_keys().min() {
        return Err(inconsistent(format!("there is a receipt for {hash}, which is not in the block")));
    }
    Ok(Block { header, transactions })
}
