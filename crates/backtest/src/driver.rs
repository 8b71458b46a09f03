//! Replays the planned blocks and feeds them to a collector, while tracking progress and gaps.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_evm::{BlockReplay, Coverage, Gap, GapCause, Replayed, Replayer, TxInspector};
use chaintape_history::HistoryError;
use futures::{Stream, StreamExt};

use crate::search::{BlockPlan, PrefixInspector, note_idle};

/// The progress of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The number of blocks that are finished.
    pub blocks_done: u64,
    /// The number of blocks in the range.
    pub blocks: u64,
}

/// A callback that is given the progress after each block.
pub type OnProgress<'a> = &'a (dyn Fn(Progress) + Sync);

/// Turns replayed blocks into the rows of a report.
pub(crate) trait Collector: Send {
    type TxInspector: TxInspector;

    /// Takes one block. Returns each call to a contract that the replay showed, as the contract and
    /// the transaction's hash, to be compared with the node's traces.
    fn collect(
        &mut self,
        replay: BlockReplay<<Self::TxInspector as TxInspector>::Finding>,
    ) -> Vec<(Address, B256)>;

    /// The reason why no further block can be inspected, if there is one.
    fn stop_reason(&self) -> Option<String> {
        None
    }
}

/// Drives one or more passes over the blocks of a range.
pub(crate) struct BlockDriver<'a, C: Collector> {
    pub(crate) replayer: &'a Replayer,
    inspector: Arc<C::TxInspector>,
    pub(crate) collector: &'a mut C,
    on_progress: OnProgress<'a>,
    /// Set once the node's traces are found to leave something out.
    pub(crate) traces_are_wrong: Arc<AtomicBool>,
    /// The blocks that were replayed only in part, each with the number of transactions that ran.
    pub(crate) cut_short: Vec<(u64, usize)>,
    pub(crate) coverage: Coverage,
}

impl<'a, C: Collector> BlockDriver<'a, C> {
    pub(crate) fn new(
        replayer: &'a Replayer,
        inspector: Arc<C::TxInspector>,
        collector: &'a mut C,
        on_progress: OnProgress<'a>,
    ) -> Self {
        Self {
            replayer,
            inspector,
            collector,
            on_progress,
            traces_are_wrong: Arc::default(),
            cut_short: Vec::new(),
            coverage: replayer.coverage.clone(),
        }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.inspector.is_ordered()
    }

    /// Reports that the run has reached this block.
    pub(crate) fn show_progress(&self, number: u64) {
        let (first, last) = self.replayer.blocks.clone().into_inner();
        (self.on_progress)(Progress {
            blocks_done: (number - first).saturating_add(1),
            blocks: (last - first).saturating_add(1),
        });
    }

    /// Replays the planned blocks that are not idle, and returns the ranges of those that are.
    pub(crate) async fn replay_blocks(
        &mut self,
        plans: impl Stream<Item = BlockPlan> + Send,
    ) -> Vec<(u64, u64)> {
        let mut idle = Vec::<(u64, u64)>::new();
        let inspector = Arc::new(PrefixInspector {
            inspector: self.inspector.clone(),
            plans: Default::default(),
        });
        let busy = plans.filter_map(|plan| {
            let number = note_idle(&mut idle, &plan).then_some(plan.number);
            inspector
                .plans
                .lock()
                .extend(number.map(|number| (number, plan)));
            ready(number)
        });
        let mut results = self.replayer.stream_of(busy, inspector.clone());
        while let Some(result) = results.next().await {
            self.coverage.note(&result);
            let (number, replay) = match result {
                Ok(verified) => {
                    let replay = verified.into_replay();
                    if replay.transactions.len() < replay.block.transactions.len() {
                        self.cut_short
                            .push((replay.block.header.number, replay.transactions.len()));
                    }
                    (None, Some(replay))
                }
                Err(unverified) => (unverified.gap.to_block, unverified.replay),
            };
            let Some(number) = replay
                .as_ref()
                .map(|replay| replay.block.header.number)
                .or(number)
            else {
                continue;
            };
            let plan = inspector.plans.lock().remove(&number).unwrap_or_default();
            if let Some(replay) = replay {
                self.collect(replay, &plan);
            }
            self.show_progress(number);
            let has_a_gap = self.is_ordered()
                && self
                    .coverage
                    .gaps
                    .iter()
                    .any(|gap| gap.from_block <= Some(number));
            let unknown =
                || "not tried, as they would start from what an earlier block has left".into();
            if let Some((first, reason)) = self
                .collector
                .stop_reason()
                .map(|reason| (number, reason))
                .or(has_a_gap.then(|| (number + 1, unknown())))
            {
                let rest = first..=*self.replayer.blocks.end();
                let cause = if has_a_gap {
                    GapCause::NotAttempted
                } else {
                    GapCause::Unsupported
                };
                if !rest.is_empty() {
                    self.coverage.note_gap(Gap::new(rest, cause, &reason));
                }
                break;
            }
        }
        drop(results);
        idle
    }

    /// Hands a block to the collector, and compares what it showed with the traces.
    fn collect(
        &mut self,
        replay: BlockReplay<<C::TxInspector as TxInspector>::Finding>,
        plan: &BlockPlan,
    ) {
        let number = replay.block.header.number;
        if plan.is_of_another_block(replay.block.header.hash) {
            self.coverage.note_gap(Gap::new(
                number..=number,
                GapCause::Unavailable,
                HistoryError::Replaced(number),
            ));
        } else if self
            .collector
            .collect(replay)
            .iter()
            .any(|call| plan.denies(call))
        {
            self.traces_are_wrong.store(true, Ordering::Relaxed);
        }
    }
}

/// The explanation for the transactions that a block's replay did not reach.
pub(crate) struct Unreached {
    pub(crate) is_divergence: bool,
    pub(crate) reason: String,
}

/// Explains what stopped the replay of a block, for the transactions after that point.
pub(crate) fn why_unreached<F>(transactions: &[Replayed<F>]) -> Unreached {
    let index = transactions
        .iter()
        .take_while(|replayed| matches!(replayed, Replayed::Verified(_)))
        .count();
    let is_divergence = matches!(transactions.get(index), Some(Replayed::Diverged { .. }));
    let fate = if is_divergence {
        "diverged"
    } else {
        "could not be replayed"
    };
    Unreached {
        is_divergence,
        reason: format!(
            "no verdict: transaction {index} of its block {fate}, so the state before it is unknown"
        ),
    }
}
