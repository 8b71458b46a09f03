//! A node's replies as typed values.

use std::collections::{BTreeMap, HashMap};

use alloy_primitives::{Address, B256, Bytes, Log, U64, U256};
use chaintape_core::RawJson;
use serde::Deserialize;

use crate::{Block, Header, HistoryError, PastTransfer, Receipt, Transaction, Transfer};

pub(crate) fn decode<'a, T: Deserialize<'a>>(
    method: &str,
    result: &'a RawJson,
) -> Result<T, HistoryError> {
    result.decode().map_err(|error| HistoryError::Malformed {
        method: method.into(),
        cause: error.to_string(),
    })
}

/// Decodes a hex quantity. An empty one is an error and not zero, since it comes from a node that
/// failed silently.
pub(crate) fn hex_number(method: &str, result: &RawJson) -> Result<U256, HistoryError> {
    let digits = decode::<&str>(method, result)?.strip_prefix("0x");
    // Some nodes write an empty slot as `0x`.
    let digits = digits.filter(|digits| !digits.is_empty() || method == "eth_getStorageAt");
    digits
        .and_then(|digits| U256::from_str_radix(digits, 16).ok())
        .ok_or_else(|| HistoryError::Malformed {
            method: method.into(),
            cause: "it is not a hex number".into(),
        })
}

/// The reply to `eth_getBlockByNumber` with full transactions.
#[derive(Deserialize)]
pub(crate) struct FullBlock {
    pub(crate) transactions: Vec<Transaction>,
    #[serde(flatten)]
    header: Header,
}

/// The transaction, block and sender that a receipt names.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReceiptOrigin {
    transaction_hash: B256,
    block_hash: B256,
    from: Option<Address>,
}

pub(crate) fn parse_block(
    number: u64,
    block: &RawJson,
    receipts: &RawJson,
) -> Result<Block, HistoryError> {
    decode::<FullBlock>("eth_getBlockByNumber", block)?.with_receipts(number, receipts)
}

impl FullBlock {
    /// Pairs transactions and receipts by hash, and checks that nothing is missing from either.
    pub(crate) fn with_receipts(
        self,
        number: u64,
        receipts: &RawJson,
    ) -> Result<Block, HistoryError> {
        let Self {
            header,
            transactions,
        } = self;
        let inconsistent = |cause: String| HistoryError::Inconsistent {
            block: number,
            cause,
        };
        if header.number != number {
            return Err(inconsistent(format!(
                "it sent block {} instead",
                header.number
            )));
        }
        let origins: Vec<ReceiptOrigin> = decode("eth_getBlockReceipts", receipts)?;
        let receipts = origins
            .into_iter()
            .zip(decode::<Vec<Receipt>>("eth_getBlockReceipts", receipts)?);
        let mut receipts: HashMap<_, _> = receipts
            .map(|receipt| (receipt.0.transaction_hash, receipt))
            .collect();
        let pair = |mut tx: Transaction| match receipts.remove(&tx.hash) {
            None => Err(inconsistent(format!(
                "transaction {} has no receipt",
                tx.hash
            ))),
            Some((place, _)) if place.block_hash != header.hash => Err(inconsistent(format!(
                "the receipt of {} is from another block, as after a reorg",
                tx.hash
            ))),
            Some((place, _)) if place.from.is_some_and(|from| from != tx.from) => {
                Err(inconsistent(format!(
                    "transaction {} and its receipt name different senders",
                    tx.hash
                )))
            }
            Some((_, receipt)) => {
                // Ethereum's types have no other field, so whatever a node adds to them is noise.
                if tx.type_id() <= 4 {
                    tx.other = Default::default();
                }
                Ok((tx, receipt))
            }
        };
        let transactions = transactions
            .into_iter()
            .map(pair)
            .collect::<Result<Vec<_>, _>>()?;
        if let Some(hash) = receipts.into_keys().min() {
            return Err(inconsistent(format!(
                "there is a receipt for {hash}, which is not in the block"
            )));
        }
        Ok(Block {
            header,
            transactions,
        })
    }
}

/// One row of the reply to `eth_getLogs`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogRow {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    pub(crate) block_number: U64,
    pub(crate) block_timestamp: Option<U64>,
    transaction_index: U64,
    log_index: U64,
}

/// The logs in chain order, each with its block number and transaction index. Duplicate rows count
/// once.
pub(crate) fn in_order(rows: Vec<LogRow>) -> impl Iterator<Item = ((u64, usize), Log)> {
    let rows: BTreeMap<_, _> = rows
        .into_iter()
        .map(|row| {
            (
                (row.block_number, row.transaction_index, row.log_index),
                row,
            )
        })
        .collect();
    let place = |row: &LogRow| (row.block_number.to(), row.transaction_index.to());
    rows.into_values()
        .filter_map(move |row| Some((place(&row), Log::new(row.address, row.topics, row.data)?)))
}

/// The transfers among rows that have their block's time, in chain order.
pub(crate) fn transfers_of(rows: Vec<LogRow>) -> Vec<PastTransfer> {
    let times: HashMap<u64, u64> = rows
        .iter()
        .filter_map(|row| Some((row.block_number.to(), row.block_timestamp?.to())))
        .collect();
    let dated = in_order(rows)
        .filter_map(|((block, index), log)| Some(((block, index, *times.get(&block)?), log)));
    let logs: Vec<_> = dated.collect();
    let of_transaction = |logs: &[((u64, usize, u64), Log)]| {
        let (block, transaction, timestamp) = logs[0].0;
        let moves = Transfer::moves(logs.iter().map(|(_, log)| log));
        moves.into_iter().map(move |transfer| PastTransfer {
            block,
            transaction,
            timestamp,
            transfer,
        })
    };
    logs.chunk_by(|a, b| a.0 == b.0)
        .flat_map(of_transaction)
        .collect()
}
