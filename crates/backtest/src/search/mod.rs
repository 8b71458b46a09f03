//! Finds every transaction that a backtest must see, with as few replays as possible.
//!
//! # Which blocks are ruled out
//!
//! A block is ruled out, or *idle*, if the node's traces show no call to any of the contracts (see
//! `plan`). Chains with very short blocks are searched by logs and by samples of state instead.
//! Nothing is ruled out among the newest blocks, in an exhaustive run, or where any transaction may
//! matter, as with a carried patch. The first pass replays all other blocks.
//!
//! # Repeating until nothing is new
//!
//! A check may read other contracts, such as an oracle, and then an idle block can break it.
//!
//! 1. Each replay records the keys that the checks read (see `read_sets`).
//! 2. For each range of idle blocks, the node is asked in which blocks those keys change.
//! 3. These blocks are replayed, which splits the range. The checks may read new keys in them.
//! 4. Steps 2 and 3 repeat on what is left, for the keys that are new to it.
//!
//! A range is settled when no key changes in it, and the checks read the same keys at both of its
//! ends. If they do not, its middle block is replayed. Each round settles or shrinks every open
//! range, so the loop ends.
//!
//! # When the traces are wrong
//!
//! A replay may show a call that the traces left out, or the state may change with no replay to
//! explain it (see `audit`). Then everything that was ruled out is replayed after all. A run that
//! must go in order cannot go back, and reports a gap instead.

mod audit;
mod plan;
mod prefix;
mod read_sets;

use std::{collections::BTreeSet, sync::atomic::Ordering};

use chaintape_evm::{Gap, GapCause};
use chaintape_history::{ChangeSearch, History, StateKey};
use futures::{StreamExt, stream};

pub(crate) use self::{
    audit::{ObservedWord, TraceAudit, observed_words},
    plan::{BlockPlan, TraceFilter, note_idle, plan_blocks, sampling_interval},
    prefix::PrefixInspector,
    read_sets::ReadSets,
};
use crate::{driver::BlockDriver, row_collector::RowCollector};

const RANGES_IN_FLIGHT: usize = 16;
/// Up to this many idle blocks are so cheap to read that even the contracts' own state is checked
/// in them, instead of trusting the traces.
const FEW_BLOCKS: u64 = 64;
/// The most blocks that are replayed at each end of the range to find a transaction there.
const MAX_BLOCKS_AT_AN_END: usize = 8;

/// Consecutive blocks that are not replayed, and the keys that are known not to change in them.
#[derive(Clone)]
struct SkippedRange {
    first: u64,
    last: u64,
    unchanged: BTreeSet<StateKey>,
}

impl SkippedRange {
    /// The ranges that remain when `blocks`, which must be sorted, are taken out.
    fn without(&self, blocks: &[u64]) -> Vec<Self> {
        let blocks: Vec<_> = blocks
            .iter()
            .filter(|number| (self.first..=self.last).contains(number))
            .collect();
        let starts = [Some(self.first)]
            .into_iter()
            .chain(blocks.iter().map(|number| number.checked_add(1)));
        let ends = blocks
            .iter()
            .map(|number| number.checked_sub(1))
            .chain([Some(self.last)]);
        let part = |(first, last): (Option<u64>, Option<u64>)| {
            Some(Self {
                first: first?,
                last: last?,
                ..self.clone()
            })
        };
        starts
            .zip(ends)
            .filter_map(part)
            .filter(|part| part.first <= part.last)
            .collect()
    }
}

impl BlockDriver<'_, RowCollector<'_>> {
    /// Runs the whole search. Returns whether the result relies on blocks having been ruled out.
    pub(crate) async fn search(&mut self, history: &History, filter: Option<TraceFilter>) -> bool {
        let traces_are_wrong = self.traces_are_wrong.clone();
        let ruled_out = self
            .replay_blocks(plan_blocks(
                history,
                filter.as_ref(),
                self.replayer,
                &traces_are_wrong,
            ))
            .await;
        let has_left_out = !ruled_out.is_empty() || !self.cut_short.is_empty();
        if let Some(audit) = self
            .collector
            .audit
            .take()
            .filter(|_| has_left_out && self.coverage.gaps.is_empty())
            && !audit.passes(history, &self.replayer.blocks).await
        {
            traces_are_wrong.store(true, Ordering::Relaxed);
        }
        let range = |&(first, last)| SkippedRange {
            first,
            last,
            unchanged: BTreeSet::new(),
        };
        let mut idle: Vec<_> = ruled_out.iter().map(range).collect();
        let gaps = self.coverage.gaps.clone();
        if self.collector.read_sets.is_some() {
            idle = self.follow_readings(history, idle).await;
        }
        if traces_are_wrong.load(Ordering::Relaxed) && has_left_out && self.is_ordered() {
            let reason = "the node's traces have left out a call, and it is too late for its block; give --exhaustive";
            self.coverage.note_gap(Gap::new(
                self.replayer.blocks.clone(),
                GapCause::Unsupported,
                reason,
            ));
        } else if traces_are_wrong.load(Ordering::Relaxed) && has_left_out {
            tracing::warn!(
                "the node's traces left out a call or a change, so all that they ruled out is replayed too"
            );
            let ends = std::mem::take(&mut self.cut_short)
                .into_iter()
                .map(|(number, ran)| BlockPlan::rest_of(number, ran));
            self.replay_blocks(stream::iter(ends)).await;
            let whole = idle.into_iter().flat_map(|range| range.first..=range.last);
            self.replay_blocks(stream::iter(
                whole.map(|number| BlockPlan::rest_of(number, 0)),
            ))
            .await;
        } else if self
            .coverage
            .gaps
            .iter()
            .all(|gap| gap.cause != GapCause::Unavailable)
        {
            for &contract in filter.iter().flat_map(|filter| &filter.contracts) {
                history.keep_idle(contract, &ruled_out);
            }
        }
        for gap in self
            .collector
            .read_sets
            .iter()
            .flat_map(|read_sets| read_sets.gaps())
        {
            self.coverage.note_gap(gap);
        }
        // If a cassette has nothing about the target, the address is most likely wrong. The later
        // gaps would suggest `--append`, which cannot help.
        let is_unknown = self.collector.rows.is_empty()
            && self
                .collector
                .read_sets
                .as_ref()
                .is_some_and(ReadSets::is_empty);
        if is_unknown && history.source().is_none() {
            self.coverage.gaps = gaps;
        }
        !ruled_out.is_empty() && !traces_are_wrong.load(Ordering::Relaxed)
    }

    /// Replays blocks that had been ruled out.
    async fn replay_after_all(&mut self, blocks: Vec<u64>) {
        let by_traces = self.replayer.profile().sampling_interval().is_none();
        self.replay_blocks(stream::iter(
            blocks
                .into_iter()
                .map(move |number| BlockPlan::ruled_out(number, by_traces)),
        ))
        .await;
    }

    /// Replays blocks at both ends of the range until the checks' reads are known there, since what
    /// they read may depend on the time. Returns the ranges that are left.
    async fn replay_the_ends(&mut self, mut open: Vec<SkippedRange>) -> Vec<SkippedRange> {
        for _ in 0..MAX_BLOCKS_AT_AN_END {
            let read_sets = self
                .collector
                .read_sets
                .as_ref()
                .filter(|read_sets| read_sets.reads_elsewhere());
            let Some((read_sets, (first, last))) = read_sets.zip(open.first().zip(open.last()))
            else {
                break;
            };
            let due = Vec::from_iter(read_sets.unknown_ends(first.first, last.last));
            open = open.iter().flat_map(|range| range.without(&due)).collect();
            self.replay_after_all(due).await;
        }
        open
    }

    /// Replays the blocks in `open` that change what the checks read, until nothing is new. Returns
    /// the ranges that are left.
    async fn follow_readings(
        &mut self,
        history: &History,
        mut open: Vec<SkippedRange>,
    ) -> Vec<SkippedRange> {
        let search = ChangeSearch::new(history.clone(), sampling_interval(self.replayer));
        let mut settled = Vec::new();
        let mut width = 1_u64;
        let is_cut_off =
            |gap: &Gap| matches!(gap.cause, GapCause::Unavailable | GapCause::NotAttempted);
        if history.source().is_some() {
            open = self.replay_the_ends(open).await;
        }
        let is_cheap = history
            .source()
            .is_some_and(|source| source.reads_in_bulk())
            && open
                .iter()
                .map(|range| range.last - range.first + 1)
                .sum::<u64>()
                <= FEW_BLOCKS;
        while let Some(read_sets) = self
            .collector
            .read_sets
            .as_ref()
            .filter(|read_sets| (is_cheap || !read_sets.is_local()) && !open.is_empty())
            && !self.traces_are_wrong.load(Ordering::Relaxed)
            && !self.coverage.gaps.iter().any(is_cut_off)
        {
            let mut due = Vec::new();
            let mut gaps = Vec::new();
            if read_sets.is_empty() {
                // Only a transaction shows what the checks read, so ever more blocks are replayed
                // until one has a transaction.
                let first = open.remove(0);
                due.extend((first.first..=first.last).take(width as usize));
                open.splice(..0, first.without(&due));
                width = width.saturating_mul(2).min(1024);
            } else {
                let search = &search;
                let changes = |mut range: SkippedRange| async move {
                    let [start, end] = read_sets.around(range.first, range.last);
                    let keys: Vec<_> = start
                        .union(end)
                        .copied()
                        .filter(|&key| range.unchanged.insert(key))
                        .collect();
                    let mut changes = search.changes(&keys, range.first..=range.last).await;
                    // The two ends read different keys, so the reads depend on the time, and the
                    // middle may read what neither end does.
                    if let Some(none) = changes
                        .as_mut()
                        .ok()
                        .filter(|changes| changes.is_empty() && start != end)
                    {
                        none.push(range.first.midpoint(range.last));
                    }
                    (range, changes)
                };
                let mut searched = stream::iter(std::mem::take(&mut open))
                    .map(changes)
                    .buffered(RANGES_IN_FLIGHT);
                while let Some((range, changes)) = searched.next().await {
                    self.show_progress(range.last);
                    match changes {
                        Ok(changes) if changes.is_empty() => settled.push(range),
                        Ok(changes) => {
                            open.extend(range.without(&changes));
                            due.extend(changes);
                        }
                        Err(error) => {
                            gaps.push(Gap::new(range.first..=range.last, (&error).into(), error))
                        }
                    }
                }
            }
            gaps.into_iter().for_each(|gap| self.coverage.note_gap(gap));
            if !due.is_empty() {
                self.replay_after_all(due).await;
            }
        }
        search.keep();
        settled.extend(open);
        settled.sort_by_key(|range| range.first);
        settled
    }
}
