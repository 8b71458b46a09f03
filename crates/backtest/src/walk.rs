//! Putting the stream of verified blocks to a collector, without the blocks that are known to be of no interest.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_evm::{BlockReplay, Coverage, Gap, GapCause, Replayer, TxInspector};
use chaintape_history::HistoryError;
use futures::{Stream, StreamExt};

use crate::{
    part::Narrowed,
    survey::{Step, note_idle},
};

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The blocks that are finished.
    pub blocks_done: u64,
    /// The blocks in all.
    pub blocks: u64,
}

/// Called after each block.
pub type OnProgress<'a> = &'a (dyn Fn(Progress) + Sync);

/// Takes the replayed blocks of a walk.
pub(crate) trait Collector: Send {
    type TxInspector: TxInspector;

    /// Takes one block, and returns each contract of interest with each transaction that calls it.
    fn collect(
        &mut self,
        replay: BlockReplay<<Self::TxInspector as TxInspector>::Finding>,
    ) -> Vec<(Address, B256)>;

    /// Why no block after those so far can be examined, if that is so.
    fn obstacle(&self) -> Option<String> {
        None
    }
}

pub(crate) struct Walk<'a, C: Collector> {
    pub(crate) replayer: &'a Replayer,
    inspector: Arc<C::TxInspector>,
    pub(crate) collector: &'a mut C,
    on_progress: OnProgress<'a>,
    /// The node's traces have turned out to leave something out.
    pub(crate) distrust: Arc<AtomicBool>,
    /// The blocks whose end was left out, each with the number of its transactions that ran.
    pub(crate) cut_short: Vec<(u64, usize)>,
    pub(crate) coverage: Coverage,
}

impl<'a, C: Collector> Walk<'a, C> {
    pub(crate) fn new(
        replayer: &'a Replayer,
        inspector: Arc<C::TxInspector>,
        collector: &'a mut C,
        on_progress: OnProgress<'a>,
    ) -> Self {
        let (distrust, cut_short) = Default::default();
        Self {
            replayer,
            inspector,
            collector,
            on_progress,
            distrust,
            cut_short,
            coverage: replayer.coverage.clone(),
        }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.inspector.is_ordered()
    }

    /// Says that the run has come to this block.
    pub(crate) fn show_progress(&self, number: u64) {
        let (first, last) = self.replayer.blocks.clone().into_inner();
        (self.on_progress)(Progress {
            blocks_done: (number - first).saturating_add(1),
            blocks: (last - first).saturating_add(1),
        });
    }

    /// Replays the steps that are not idle, and returns the ranges of the others.
    pub(crate) async fn pass(&mut self, steps: impl Stream<Item = Step> + Send) -> Vec<(u64, u64)> {
        let mut idle = Vec::<(u64, u64)>::new();
        let inspector = Arc::new(Narrowed {
            inspector: self.inspector.clone(),
            steps: Default::default(),
        });
        let busy = steps.filter_map(|step| {
            let number = note_idle(&mut idle, &step).then_some(step.number);
            inspector
                .steps
                .lock()
                .extend(number.map(|number| (number, step)));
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
            let step = inspector.steps.lock().remove(&number).unwrap_or_default();
            if let Some(replay) = replay {
                self.collect(replay, &step);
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
                .obstacle()
                .map(|reason| (number, reason))
                .or(has_a_gap.then(|| (number + 1, unknown())))
            {
                let rest = first..=*self.replayer.blocks.end();
                let cause = if has_a_gap {
                    GapCause::NotAttempted
                } else {
                    GapCause::Unsupported
                };
                Some(rest)
                    .filter(|rest| !rest.is_empty())
                    .into_iter()
                    .for_each(|rest| self.coverage.note_gap(Gap::new(rest, cause, &reason)));
                break;
            }
        }
        drop(results);
        idle
    }

    fn collect(
        &mut self,
        replay: BlockReplay<<C::TxInspector as TxInspector>::Finding>,
        step: &Step,
    ) {
        let number = replay.block.header.number;
        if step.is_of_another_block(replay.block.header.hash) {
            self.coverage.note_gap(Gap::new(
                number..=number,
                GapCause::Unavailable,
                HistoryError::Replaced(number),
            ));
        } else if self
            .collector
            .collect(replay)
            .iter()
            .any(|call| step.denies(call))
        {
            self.distrust.store(true, Ordering::Relaxed);
        }
    }
}
