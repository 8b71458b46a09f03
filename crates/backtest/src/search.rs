//! Finding every transaction that a backtest must see, with as few replays as will do.
//!
//! First the blocks are replayed that the node's traces do not rule out. Those replays show what the checks read. If that
//! includes other contracts' state, it is read for each block that was ruled out, and the blocks that change it are
//! replayed too. They may show further values that are read, so this goes on until nothing is new. If the traces turn out
//! to have hidden something, everything is replayed.

use std::{collections::BTreeSet, sync::atomic::Ordering};

use chaintape_evm::{Gap, GapCause};
use chaintape_history::{ChangeSearch, History, StateKey};
use futures::{StreamExt, stream};

use crate::{
    rows::Rows,
    survey::{Interest, Step, sampling_interval, surveyed},
    trail::Trail,
    walk::Walk,
};

const STRETCHES_IN_FLIGHT: usize = 16;
/// So few blocks cost next to nothing to read, so the traces are not believed even about the contracts' own state.
const FEW_BLOCKS: u64 = 64;
/// So many blocks at each end of the range are replayed in search of a transaction.
const MAX_BLOCKS_AT_AN_END: usize = 8;

/// Blocks that are not replayed, and the values that are known not to change in them.
#[derive(Clone)]
struct Stretch {
    first: u64,
    last: u64,
    steady: BTreeSet<StateKey>,
}

impl Stretch {
    /// What is left without these blocks, which are in order.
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

impl Walk<'_, Rows<'_>> {
    /// Returns whether it has left blocks out.
    pub(crate) async fn search(&mut self, history: &History, interest: Option<Interest>) -> bool {
        let distrust = self.distrust.clone();
        let ruled_out = self
            .pass(surveyed(
                history,
                interest.as_ref(),
                self.replayer,
                &distrust,
            ))
            .await;
        let has_left_out = !ruled_out.is_empty() || !self.cut_short.is_empty();
        if let Some(ledger) = self
            .collector
            .ledger
            .take()
            .filter(|_| has_left_out && self.coverage.gaps.is_empty())
            && !ledger.adds_up(history, &self.replayer.blocks).await
        {
            distrust.store(true, Ordering::Relaxed);
        }
        let stretch = |&(first, last)| Stretch {
            first,
            last,
            steady: BTreeSet::new(),
        };
        let mut idle: Vec<_> = ruled_out.iter().map(stretch).collect();
        let gaps = self.coverage.gaps.clone();
        if self.collector.trail.is_some() {
            idle = self.follow_readings(history, idle).await;
        }
        if distrust.load(Ordering::Relaxed) && has_left_out && self.is_ordered() {
            let reason = "the node's traces have left out a call, and it is too late for its block; give --exhaustive";
            self.coverage.note_gap(Gap::new(
                self.replayer.blocks.clone(),
                GapCause::Unsupported,
                reason,
            ));
        } else if distrust.load(Ordering::Relaxed) && has_left_out {
            tracing::warn!(
                "the node's traces left out a call or a change, so all that they ruled out is replayed too"
            );
            let ends = std::mem::take(&mut self.cut_short)
                .into_iter()
                .map(|(number, ran)| Step::rest_of(number, ran));
            self.pass(stream::iter(ends)).await;
            let whole = idle
                .into_iter()
                .flat_map(|stretch| stretch.first..=stretch.last);
            self.pass(stream::iter(whole.map(|number| Step::rest_of(number, 0))))
                .await;
        } else if self
            .coverage
            .gaps
            .iter()
            .all(|gap| gap.cause != GapCause::Unavailable)
        {
            for &contract in interest.iter().flat_map(|interest| &interest.contracts) {
                history.keep_idle(contract, &ruled_out);
            }
        }
        for gap in self.collector.trail.iter().flat_map(|trail| trail.gaps()) {
            self.coverage.note_gap(gap);
        }
        // A cassette that has nothing of the target most likely means a wrong address, which no `--append` would mend.
        let is_unknown = self.collector.rows.is_empty()
            && self.collector.trail.as_ref().is_some_and(Trail::is_empty);
        if is_unknown && history.source().is_none() {
            self.coverage.gaps = gaps;
        }
        !ruled_out.is_empty() && !distrust.load(Ordering::Relaxed)
    }

    async fn replay_after_all(&mut self, blocks: Vec<u64>) {
        let by_traces = self.replayer.profile().sampling_interval().is_none();
        self.pass(stream::iter(
            blocks
                .into_iter()
                .map(move |number| Step::ruled_out(number, by_traces)),
        ))
        .await;
    }

    /// What is read may depend on the time, so it is learnt at the ends of the range too. Returns the blocks that are left.
    async fn replay_the_ends(&mut self, mut open: Vec<Stretch>) -> Vec<Stretch> {
        for _ in 0..MAX_BLOCKS_AT_AN_END {
            let trail = self
                .collector
                .trail
                .as_ref()
                .filter(|trail| trail.reads_elsewhere());
            let Some((trail, (first, last))) = trail.zip(open.first().zip(open.last())) else {
                break;
            };
            let due = Vec::from_iter(trail.unknown_ends(first.first, last.last));
            open = open
                .iter()
                .flat_map(|stretch| stretch.without(&due))
                .collect();
            self.replay_after_all(due).await;
        }
        open
    }

    /// Replays those of the blocks that change what the checks read, and returns the others.
    async fn follow_readings(&mut self, history: &History, mut open: Vec<Stretch>) -> Vec<Stretch> {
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
                .map(|stretch| stretch.last - stretch.first + 1)
                .sum::<u64>()
                <= FEW_BLOCKS;
        while let Some(trail) = self
            .collector
            .trail
            .as_ref()
            .filter(|trail| (is_cheap || !trail.is_local()) && !open.is_empty())
            && !self.distrust.load(Ordering::Relaxed)
            && !self.coverage.gaps.iter().any(is_cut_off)
        {
            let mut due = Vec::new();
            let mut gaps = Vec::new();
            if trail.is_empty() {
                // Only a transaction shows what the checks read.
                let first = open.remove(0);
                due.extend((first.first..=first.last).take(width as usize));
                open.splice(..0, first.without(&due));
                width = width.saturating_mul(2).min(1024);
            } else {
                let search = &search;
                let changes = |mut stretch: Stretch| async move {
                    let [start, end] = trail.around(stretch.first, stretch.last);
                    let keys: Vec<_> = start
                        .union(end)
                        .copied()
                        .filter(|&key| stretch.steady.insert(key))
                        .collect();
                    let mut changes = search.changes(&keys, stretch.first..=stretch.last).await;
                    // What is read depends on the time, so the middle may read what neither end does.
                    if let Some(none) = changes
                        .as_mut()
                        .ok()
                        .filter(|changes| changes.is_empty() && start != end)
                    {
                        none.push(stretch.first.midpoint(stretch.last));
                    }
                    (stretch, changes)
                };
                let mut searched = stream::iter(std::mem::take(&mut open))
                    .map(changes)
                    .buffered(STRETCHES_IN_FLIGHT);
                while let Some((stretch, changes)) = searched.next().await {
                    self.show_progress(stretch.last);
                    match changes {
                        Ok(changes) if changes.is_empty() => settled.push(stretch),
                        Ok(changes) => {
                            open.extend(stretch.without(&changes));
                            due.extend(changes);
                        }
                        Err(error) => gaps.push(Gap::new(
                            stretch.first..=stretch.last,
                            (&error).into(),
                            error,
                        )),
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
        settled.sort_by_key(|stretch| stretch.first);
        settled
    }
}
