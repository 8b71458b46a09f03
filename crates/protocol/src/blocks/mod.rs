//! Blocks in the form that Firehose gives a package, built from a verified replay or from receipts
//! alone.
//!
//! Firehose numbers everything that happens in a block with one increasing *ordinal*. Each
//! transaction is traced with ordinals of its own, which are shifted here to their place in the
//! block.

mod trace;

use alloy_primitives::{Log, U256};
use chaintape_evm::BlockResult;
use chaintape_history::{Block, Header};

pub(crate) use self::trace::Tracer;
use self::trace::TxTrace;
use crate::pb::ethereum as pb;

/// Converts one item of the replay stream into a Firehose block. The error says why the block is
/// not verified.
pub(crate) fn build(
    result: BlockResult<Result<TxTrace, String>>,
    has_calls: bool,
) -> Result<(Header, pb::Block), String> {
    let (block, traces) = result
        .map_err(|unverified| unverified.gap.to_string())?
        .into_findings();
    let traces = traces
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|cause| format!("block {}: {cause}", block.header.number))?;
    Ok((
        block.header.clone(),
        assemble(&block, has_calls.then_some(traces)),
    ))
}

fn big(number: U256) -> Option<pb::BigInt> {
    (!number.is_zero()).then(|| pb::BigInt {
        bytes: number.to_be_bytes_trimmed_vec(),
    })
}

fn log_of(log: &Log, index: usize, ordinal: u64) -> pb::Log {
    let topics = log.topics().iter().map(|topic| topic.to_vec()).collect();
    pb::Log {
        address: log.address.to_vec(),
        topics,
        data: log.data.data.to_vec(),
        index: index as u32,
        block_index: 0,
        ordinal,
    }
}

fn assemble(
    Block {
        header,
        transactions,
    }: &Block,
    traces: Option<Vec<TxTrace>>,
) -> pb::Block {
    // A block without calls is marked as such, or a package that reads storage would silently see
    // no changes.
    let detail_level = if traces.is_some() { 0 } else { pb::BASE };
    let mut traces = traces.into_iter().flatten();
    let mut ordinal = 0;
    let mut earlier_logs = 0;
    let mut cumulative_gas_used = 0_u64;
    let transaction_traces = transactions.iter().zip(0..).map(|((tx, receipt), index)| {
        let begin_ordinal = ordinal + 1;
        let plain = || TxTrace {
            calls: Vec::new(),
            log_ordinals: (1..=receipt.logs.len() as u64).collect(),
            ordinals: receipt.logs.len() as u64,
        };
        let TxTrace {
            mut calls,
            log_ordinals,
            ordinals,
        } = traces.next().unwrap_or_else(plain);
        calls
            .iter_mut()
            .for_each(|call| offset_in_block(call, begin_ordinal, earlier_logs));
        let logs = receipt.logs.iter().zip(log_ordinals).enumerate();
        let logs = logs.map(|(index, (log, own))| pb::Log {
            block_index: earlier_logs + index as u32,
            ..log_of(log, index, begin_ordinal + own)
        });
        let logs = logs.collect::<Vec<_>>();
        let root = calls.first();
        ordinal = begin_ordinal + ordinals + 1;
        earlier_logs += logs.len() as u32;
        cumulative_gas_used = cumulative_gas_used.saturating_add(receipt.gas_used);
        let nonce = tx.nonce.unwrap_or_default().to();
        let has_failed = receipt
            .status
            .map_or(root.is_some_and(|call| call.status_failed), |status| {
                status.is_zero()
            });
        pb::TransactionTrace {
            to: tx.to.unwrap_or_else(|| tx.from.create(nonce)).to_vec(),
            nonce,
            gas_price: tx.gas_price.and_then(|price| big(U256::from(price))),
            gas_limit: tx.gas,
            value: big(tx.value),
            input: tx.input.to_vec(),
            gas_used: receipt.gas_used,
            r#type: tx.type_id().into(),
            index,
            hash: tx.hash.to_vec(),
            from: tx.from.to_vec(),
            return_data: root
                .map(|call| call.return_data.clone())
                .unwrap_or_default(),
            begin_ordinal,
            end_ordinal: ordinal,
            status: if has_failed {
                2 + i32::from(root.is_some_and(|call| call.status_reverted))
            } else {
                1
            },
            receipt: Some(pb::TransactionReceipt {
                cumulative_gas_used,
                logs,
            }),
            calls,
        }
    });
    let transaction_traces = transaction_traces.collect();
    let hash = header.hash.to_vec();
    let number = header.number;
    let own = pb::BlockHeader {
        parent_hash: header.parent_hash.to_vec(),
        coinbase: header.miner.to_vec(),
        number,
        gas_limit: header.gas_limit,
        gas_used: header.gas_used,
        timestamp: Some(pb::Timestamp {
            seconds: header.timestamp.cast_signed(),
        }),
        hash: hash.clone(),
        base_fee_per_gas: header.base_fee_per_gas.and_then(|fee| big(U256::from(fee))),
    };
    pb::Block {
        ver: 4,
        hash,
        number,
        header: Some(own),
        transaction_traces,
        detail_level,
    }
}

/// Shifts a call's ordinals and log indices from their places in the transaction to those in the
/// block.
fn offset_in_block(call: &mut pb::Call, earlier_ordinals: u64, earlier_logs: u32) {
    call.logs
        .iter_mut()
        .for_each(|log| log.block_index = earlier_logs + log.index);
    [&mut call.begin_ordinal, &mut call.end_ordinal]
        .into_iter()
        .chain(call.logs.iter_mut().map(|log| &mut log.ordinal))
        .chain(
            call.storage_changes
                .iter_mut()
                .map(|change| &mut change.ordinal),
        )
        .chain(
            call.balance_changes
                .iter_mut()
                .map(|change| &mut change.ordinal),
        )
        .chain(
            call.code_changes
                .iter_mut()
                .map(|change| &mut change.ordinal),
        )
        .chain(
            call.account_creations
                .iter_mut()
                .map(|creation| &mut creation.ordinal),
        )
        .for_each(|ordinal| *ordinal += earlier_ordinals);
}
