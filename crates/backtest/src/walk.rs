//! Putting the stream of verified blocks to a collector, without the blocks that are known to be of no interest.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_evm::{BlockReplay, Coverage, Examiner, Gap, GapCause, Replayer};
use chaintape_history::{History, HistoryError};
use futures::{Stream, StreamExt, stream};

use crate::{
    part::Narrowed,
    survey::{Interest, Step, surveyed},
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
    type Examiner: Examiner;

    /// Takes one block, and returns each contract of interest with each transaction that calls it.
    fn collect(&mut self, replay: BlockReplay<<Self::Examiner as Examiner>::Finding>) -> Vec<(Address, B256)>;
}

struct Walk<'a, C: Collector> {
    replayer: &'a Replayer,
    examiner: Arc<C::Examiner>,
    collector: &'a mut C,
    on_progress: OnProgress<'a>,
    /// A replay has found a call that the node's traces left out.
    distrust: &'a AtomicBool,
    /// The blocks whose end was left out, each with the number of its transactions that ran.
    cut_short: Vec<(u64, usize)>,
    coverage: Coverage,
}

/// Replays the blocks into `collector`, and returns what was covered.
pub(crate) async fn walk<C: Collector>(
    history: &History,
    replayer: &Replayer,
    interest: Option<Interest>,
    examiner: Arc<C::Examiner>,
    collector: &mut C,
    on_progress: OnProgress<'_>,
) -> Coverage {
    let distrust = &AtomicBool::new(false);
    let mut walk = Walk {
        replayer,
        examiner,
        collector,
        on_progress,
        distrust,
        cut_short: Vec::new(),
        coverage: replayer.coverage.clone(),
    };
    let idle = walk.pass(surveyed(history, interest.as_ref(), replayer, distrust)).await;
    if distrust.load(Ordering::Relaxed) {
        tracing::warn!("the node's traces left out a call to the target, so all that they ruled out is replayed too");
        let ends = std::mem::take(&mut walk.cut_short).into_iter().map(|(number, ran)| Step::rest_of(number, ran));
        walk.pass(stream::iter(ends)).await;
        let whole = idle.into_iter().flat_map(|(first, last)| first..=last).map(|number| Step::rest_of(number, 0));
        walk.pass(stream::iter(whole)).await;
    } else if walk.coverage.gaps.iter().all(|gap| gap.cause != GapCause::Unavailable) {
        for &contract in interest.iter().flat_map(|interest| &interest.contracts) {
            history.keep_idle(contract, &idle);
        }
    }
    walk.coverage
}

impl<C: Collector> Walk<'_, C> {
    /// Replays the steps that are not idle, and returns the ranges of the others.
    async fn pass(&mut self, steps: impl Stream<Item = Step> + Send) -> Vec<(u64, u64)> {
        let mut idle = Vec::<(u64, u64)>::new();
        let examiner = Arc::new(Narrowed { examiner: self.examiner.clone(), steps: Default::default() });
        let busy = steps.filter_map(|step| {
            let (number, is_idle) = (step.number, step.is_idle);
            match idle.last_mut() {
                _ if !is_idle => _ = examiner.steps.lock().insert(number, step),
                Some((_, last)) if *last + 1 == number => *last = number,
                _ => idle.push((number, number)),
            }
            ready((!is_idle).then_some(number))
        });
        let mut results = self.replayer.stream_of(busy, examiner.clone());
        while let Some(result) = results.next().await {
            self.coverage.note(&result);
            let (number, replay) = match result {
                Ok(verified) => {
                    let replay = verified.into_replay();
                    if replay.transactions.len() < replay.block.transactions.len() {
                        self.cut_short.push((replay.block.header.number, replay.transactions.len()));
                    }
                    (None, Some(replay))
                }
                Err(unverified) => (unverified.gap.to_block, unverified.replay),
            };
            let Some(number) = replay.as_ref().map(|replay| replay.block.header.number).or(number) else { continue };
            let step = examiner.steps.lock().remove(&number).unwrap_or_default();
            if let Some(replay) = replay {
                self.collect(replay, &step);
            }
            let (first, last) = self.replayer.blocks.clone().into_inner();
            (self.on_progress)(Progress {
                blocks_done: (number - first).saturating_add(1),
                blocks: (last - first).saturating_add(1),
            });
        }
        drop(results);
        idle
    }

    fn collect(&mut self, replay: BlockReplay<<C::Examiner as Examiner>::Finding>, step: &Step) {
        let number = replay.block.header.number;
        if step.is_of_another_block(replay.block.header.hash) {
            self.coverage.note_gap(Gap::new(number..=number, GapCause::Unavailable, HistoryError::Replaced(number)));
        } else if self.collector.collect(replay).iter().any(|call| step.denies(call)) {
            self.distrust.store(true, Ordering::Relaxed);
        }
    }
}
