//! Going through a span in chain order, with several blocks in flight.

use std::{
    num::NonZeroUsize,
    ops::RangeInclusive,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::available_parallelism,
};

use alloy_primitives::{Address, B256};
use chaintape_core::{EvmHistory, HistoryError, Span};
use chaintape_evm::{BlockReplay, ChainProfile, Examiner, Hardfork, Replayer, profile_of};
use futures::{FutureExt, Stream, StreamExt, stream};

use crate::{
    Coverage, Gap, GapCause,
    problem::{Problem, problem_of},
    survey::{Interest, Step, stretches, surveyed},
};

const BLOCKS_IN_FLIGHT_PER_THREAD: usize = 8;
const MOST_BLOCKS_IN_FLIGHT: usize = 64;
/// The most blocks that state is carried through.
const STRETCH: u64 = 64;
const MOST_STRETCHES_IN_FLIGHT: usize = 4;
/// After this many failed blocks in a row the rest would fail too, only slowly.
const MOST_FAILURES_IN_A_ROW: u32 = 8;

/// How blocks are executed. None of it changes a verdict on the right rules.
#[derive(Debug, Clone, Default)]
pub struct ReplayOptions {
    /// The fork for every block, in place of the chain's schedule.
    pub hardfork: Option<Hardfork>,
    /// The chain's way of executing blocks, in place of the one for its id.
    pub profile: Option<Arc<dyn ChainProfile>>,
    /// The threads that execute. With none, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// The chain that the history must be of.
    pub chain_id: Option<u64>,
}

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

pub(crate) struct Walk {
    history: Arc<dyn EvmHistory>,
    replayer: Replayer,
    threads: usize,
    pub(crate) blocks: RangeInclusive<u64>,
    only: Option<B256>,
    pub(crate) chain_id: u64,
    coverage: Coverage,
}

impl Walk {
    /// Finds out which chain and blocks are meant. The error is the coverage of a run that cannot start.
    pub(crate) async fn plan(
        history: Arc<dyn EvmHistory>,
        span: &Span,
        options: &ReplayOptions,
    ) -> Result<Self, Box<Coverage>> {
        let mut coverage = Coverage::default();
        if let Span::Blocks(blocks) = span {
            (coverage.from_block, coverage.to_block) = (Some(*blocks.start()), Some(*blocks.end()));
        }
        let fail = |coverage: &Coverage, cause, reason| {
            let gap = Gap { from_block: coverage.from_block, to_block: coverage.to_block, cause, reason };
            Box::new(Coverage { gaps: vec![gap], ..coverage.clone() })
        };
        let chain_id = history.chain_id().await.map_err(|error| fail(&coverage, (&error).into(), error.to_string()))?;
        coverage.chain_id = Some(chain_id);
        if let Some(expected) = options.chain_id.filter(|&expected| expected != chain_id) {
            let reason = format!("the history is of chain {chain_id}, not {expected}; check the URL or the cassette");
            return Err(fail(&coverage, GapCause::Unavailable, reason));
        }
        let profile =
            options.profile.clone().map_or_else(|| profile_of(chain_id, options.hardfork), Ok).map_err(|error| {
                fail(
                    &coverage,
                    GapCause::Unsupported,
                    format!("{error}; naming a hard fork runs them under Ethereum's rules"),
                )
            })?;
        let (blocks, only) = match span {
            Span::Blocks(blocks) => (blocks.clone(), None),
            Span::Transaction(hash) => match history.locate(*hash).await {
                Ok(number) => (number..=number, Some(*hash)),
                Err(error) => return Err(fail(&coverage, (&error).into(), error.to_string())),
            },
        };
        (coverage.from_block, coverage.to_block) = (Some(*blocks.start()), Some(*blocks.end()));

        let head = history.head().await.map_err(|error| fail(&coverage, (&error).into(), error.to_string()))?;
        let (first, wanted_last) = blocks.into_inner();
        let last = head.map_or(wanted_last, |head| head.min(wanted_last));
        if last < wanted_last {
            let reason = format!("the node's newest block is {last}; check the range and the chain");
            coverage.note_gap(first.max(last + 1), wanted_last, GapCause::Unavailable, reason);
        }
        if last < first {
            return Err(Box::new(coverage));
        }

        let threads = options.threads.or_else(|| available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        Ok(Self {
            replayer: Replayer::new(history.clone(), profile, threads),
            threads: threads.min(MOST_BLOCKS_IN_FLIGHT),
            history,
            blocks: first..=last,
            only,
            chain_id,
            coverage,
        })
    }

    /// The coverage of a run that lacks what it needs for any block.
    pub(crate) fn give_up(mut self, error: &HistoryError) -> Coverage {
        self.coverage.note_gap(*self.blocks.start(), *self.blocks.end(), error.into(), error.to_string());
        self.coverage.gaps.sort_by_key(|gap| gap.from_block);
        self.coverage
    }

    /// Replays the blocks into `collector`, leaving out those that are known to be of no interest.
    pub(crate) async fn run<C: Collector>(
        mut self,
        interest: Option<Interest>,
        examiner: Arc<C::Examiner>,
        collector: &mut C,
        on_progress: OnProgress<'_>,
    ) -> Coverage {
        // State is read by height, so a reorg could mix two histories.
        let tip = self.history.current_hash(*self.blocks.end()).await;
        self.search(interest.as_ref().filter(|_| self.only.is_none()), &examiner, collector, on_progress).await;
        if let Some(before) = tip.transpose() {
            self.confirm_tip(before).await;
        }
        self.coverage.gaps.sort_by_key(|gap| gap.from_block);
        self.coverage
    }

    async fn confirm_tip(&mut self, before: Result<B256, HistoryError>) {
        let (first, last) = self.blocks.clone().into_inner();
        let is_same = async { Ok::<_, HistoryError>(Some(before?) == self.history.current_hash(last).await?) };
        let reason = match is_same.await {
            Ok(true) => return,
            Ok(false) => format!("block {last} was replaced during the run (a reorg); run again"),
            Err(_) if !self.coverage.gaps.is_empty() => return,
            Err(error) => format!("cannot confirm that block {last} is still on the chain: {error}"),
        };
        self.coverage.gaps.push(Gap {
            from_block: Some(first),
            to_block: Some(last),
            cause: GapCause::Unavailable,
            reason,
        });
    }

    async fn search<C: Collector>(
        &mut self,
        interest: Option<&Interest>,
        examiner: &Arc<C::Examiner>,
        collector: &mut C,
        on_progress: OnProgress<'_>,
    ) {
        let (history, first, last) = (self.history.clone(), *self.blocks.start(), *self.blocks.end());
        let blocks = (last - first).saturating_add(1);
        let report = |number: u64| on_progress(Progress { blocks_done: (number - first).saturating_add(1), blocks });
        let distrust = AtomicBool::new(false);
        let steps = surveyed(&*history, interest, first..=last, &distrust);
        let idle = self.pass(steps, examiner, collector, &distrust, &report).await;
        if distrust.load(Ordering::Relaxed) {
            tracing::warn!(
                "the node's traces left out a call to the target, so the blocks that they ruled out are replayed too"
            );
            let steps = stream::iter(idle).map(Step::busy);
            self.pass(steps, examiner, collector, &distrust, &report).await;
        } else {
            for &contract in interest.iter().flat_map(|interest| &interest.contracts) {
                idle.iter().for_each(|&number| history.relied_on_idle(contract, number));
            }
        }
    }

    /// Replays the steps that are not idle, and returns the others.
    async fn pass<C: Collector>(
        &mut self,
        steps: impl Stream<Item = Step> + Unpin,
        examiner: &Arc<C::Examiner>,
        collector: &mut C,
        distrust: &AtomicBool,
        report: &(dyn Fn(u64) + Sync),
    ) -> Vec<u64> {
        let (replayer, only, last) = (self.replayer.clone(), self.only, *self.blocks.end());
        let mut idle = Vec::new();
        let busy = steps.filter(|step| {
            if step.is_idle {
                idle.push(step.number);
            }
            std::future::ready(!step.is_idle)
        });
        let (length, in_flight) = match self.history.allows_carrying() {
            true => (STRETCH, (self.threads + 1).min(MOST_STRETCHES_IN_FLIGHT)),
            false => (1, (self.threads * BLOCKS_IN_FLIGHT_PER_THREAD).min(MOST_BLOCKS_IN_FLIGHT)),
        };
        let spawn = |steps: Vec<Step>| {
            let (replayer, examiner) = (replayer.clone(), examiner.clone());
            let replay = async move {
                let results = match &steps[..] {
                    [step] => vec![replayer.block(step.number, only, examiner).await],
                    _ => replayer.blocks(steps.iter().map(|step| step.number).collect(), examiner).await,
                };
                stream::iter(results.into_iter().zip(steps))
            };
            // Dropping the handle cancels the task.
            let (task, handle) = replay.remote_handle();
            tokio::spawn(task);
            handle
        };
        {
            let mut replays = pin!(stretches(busy, length).map(spawn).buffered(in_flight).flatten());
            let (mut failures_in_a_row, mut previous) = (0, None::<(u64, B256)>);
            while let Some((result, step @ Step { number, .. })) = replays.next().await {
                let mut problem = problem_of(&result);
                let header = result.as_ref().ok().map(|replay| &replay.block.header);
                if header
                    .zip(previous)
                    .is_some_and(|(header, (before, hash))| before + 1 == number && header.parent_hash != hash)
                {
                    let reason = "it does not follow the block before it, so they are of two histories".into();
                    problem = Some(Problem { cause: GapCause::Unavailable, reason, is_fatal: false });
                }
                previous = header.map(|header| (number, header.hash));
                if let Ok(replay) = result {
                    self.coverage.note_rules(&replay.rules);
                    if collector.collect(replay).iter().any(|call| step.denies(call)) {
                        distrust.store(true, Ordering::Relaxed);
                    }
                }
                report(number);
                let Some(Problem { cause, reason, is_fatal }) = problem else {
                    failures_in_a_row = 0;
                    continue;
                };
                self.coverage.note_gap(number, number, cause, reason);
                failures_in_a_row = if cause == GapCause::Diverged { 0 } else { failures_in_a_row + 1 };
                if (is_fatal || failures_in_a_row >= MOST_FAILURES_IN_A_ROW) && number < last {
                    let cause = if is_fatal { cause } else { GapCause::NotAttempted };
                    let reason = format!("not tried, after {MOST_FAILURES_IN_A_ROW} blocks in a row had failed");
                    self.coverage.note_gap(number + 1, last, cause, reason);
                    break;
                }
            }
        }
        idle
    }
}
