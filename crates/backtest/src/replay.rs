//! Replays blocks and verifies them against their receipts, with no checks.

use std::sync::Arc;

use alloy_primitives::{Address, B256};
use chaintape_core::{Span, text::printable};
use chaintape_evm::{
    BlockReplay, Coverage, Divergence, Executed, ReplayOptions, Replayed, Replayer, TxInspector,
};
use chaintape_history::History;
use futures::stream;
use serde::{Deserialize, Serialize};

use crate::{
    Conclusion, OnProgress, Trace,
    driver::{BlockDriver, Collector, why_unreached},
    search::BlockPlan,
};

/// The result of a [`replay`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayReport {
    /// The chain and blocks, and what could not be replayed.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Each transaction of the span, in chain order.
    pub transactions: Vec<ReplayRow>,
}

/// One replayed transaction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayRow {
    /// The transaction's hash.
    pub hash: B256,
    /// The number of its block.
    pub block: u64,
    /// Its index in the block.
    pub index: usize,
    /// The gas used, according to its receipt.
    pub gas_used: u64,
    /// The outcome of its replay.
    pub outcome: ReplayOutcome,
    /// The reason for any outcome but [`ReplayOutcome::Verified`].
    pub reason: Option<String>,
    /// The first difference between the replay and the receipt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    /// The transaction's trace, if that was asked for and it ran. Only its calls are serialised,
    /// and they are not read back.
    #[serde(
        skip_deserializing,
        skip_serializing_if = "Option::is_none",
        serialize_with = "only_calls"
    )]
    pub trace: Option<Box<Trace>>,
}

fn only_calls<S: serde::Serializer>(
    trace: &Option<Box<Trace>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    trace
        .as_ref()
        .map(|trace| &trace.calls)
        .serialize(serializer)
}

/// The outcome of replaying one transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplayOutcome {
    /// Status, gas and logs match the receipt.
    Verified,
    /// The status, the gas or the logs differ from the receipt.
    Diverged,
    /// The transaction could not be run, or the state before it is unknown.
    Error,
}

impl ReplayReport {
    /// The number of transactions with this outcome.
    pub fn count(&self, outcome: ReplayOutcome) -> usize {
        self.transactions
            .iter()
            .filter(|row| row.outcome == outcome)
            .count()
    }

    /// The overall result. A divergence leaves a gap, and so makes the replay incomplete.
    pub fn conclusion(&self) -> Conclusion {
        match (self.coverage.gaps.is_empty(), self.transactions.is_empty()) {
            (false, _) => Conclusion::Incomplete,
            (true, true) => Conclusion::NothingChecked,
            (true, false) => Conclusion::Holds,
        }
    }
}

/// The error of a replay with gaps: blocks that could not be fetched or verified. It holds the
/// report, with the gaps and all other rows.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the replay is incomplete: {}", .0.coverage.gaps.first().map(|gap| printable(&gap.reason)).unwrap_or_default())]
pub struct IncompleteReplay(pub Box<ReplayReport>);

/// Re-executes every transaction of the span and compares it with its receipt.
pub async fn replay(
    history: History,
    span: &Span,
    options: &ReplayOptions,
    with_traces: bool,
    on_progress: OnProgress<'_>,
) -> Result<ReplayReport, IncompleteReplay> {
    let only = if let Span::Transaction(hash) = span {
        Some(*hash)
    } else {
        None
    };
    let mut rows = ReplayCollector {
        only,
        with_traces,
        rows: Vec::new(),
    };
    let coverage = match Replayer::plan(history, span, options).await {
        Ok(replayer) => {
            let mut driver = BlockDriver::new(
                &replayer,
                Arc::new(Tracer { with_traces }),
                &mut rows,
                on_progress,
            );
            driver
                .replay_blocks(stream::iter(
                    replayer
                        .blocks
                        .clone()
                        .map(|number| BlockPlan::rest_of(number, 0)),
                ))
                .await;
            driver.coverage
        }
        Err(coverage) => *coverage,
    };
    let report = ReplayReport {
        coverage,
        transactions: rows.rows,
    };
    match report.conclusion() {
        Conclusion::Incomplete => Err(IncompleteReplay(Box::new(report))),
        _ => Ok(report),
    }
}

/// An inspector that keeps each transaction's trace, if that is asked for.
struct Tracer {
    with_traces: bool,
}

impl TxInspector for Tracer {
    type Finding = Option<Box<Trace>>;

    fn depends_on_state(trace: &Option<Box<Trace>>) -> bool {
        trace.is_some()
    }

    fn inspect(&self, tx: &Executed<'_>) -> Option<Box<Trace>> {
        self.with_traces.then(|| Box::new(Trace::of(tx, &[], &[])))
    }
}

struct ReplayCollector {
    only: Option<B256>,
    with_traces: bool,
    rows: Vec<ReplayRow>,
}

impl Collector for ReplayCollector {
    type TxInspector = Tracer;

    fn collect(&mut self, replay: BlockReplay<Option<Box<Trace>>>) -> Vec<(Address, B256)> {
        let unreached = why_unreached(&replay.transactions);
        for (index, ((tx, receipt), replayed)) in replay
            .block
            .transactions
            .iter()
            .zip(replay.transactions)
            .enumerate()
        {
            if self.only.is_some_and(|only| only != tx.hash) {
                continue;
            }
            let (outcome, reason, divergence, trace) = match replayed {
                Replayed::Verified(trace) => (ReplayOutcome::Verified, None, None, trace.flatten()),
                Replayed::Diverged {
                    divergence, calls, ..
                } => {
                    let trace = (self.with_traces && !calls.frames().is_empty()).then(|| {
                        Box::new(Trace {
                            calls,
                            ..Trace::default()
                        })
                    });
                    (
                        ReplayOutcome::Diverged,
                        Some(divergence.to_string()),
                        Some(divergence),
                        trace,
                    )
                }
                Replayed::Failed(error) => {
                    (ReplayOutcome::Error, Some(error.to_string()), None, None)
                }
                Replayed::Unreached => (
                    ReplayOutcome::Error,
                    Some(unreached.reason.clone()),
                    None,
                    None,
                ),
            };
            let block = replay.block.header.number;
            let gas_used = receipt.gas_used;
            self.rows.push(ReplayRow {
                hash: tx.hash,
                block,
                index,
                gas_used,
                outcome,
                reason,
                divergence,
                trace,
            });
        }
        Vec::new()
    }
}
