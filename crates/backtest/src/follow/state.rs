//! What a follower has checked and told.

use std::collections::{BTreeSet, HashMap, VecDeque};

use alloy_primitives::B256;
use chaintape_core::Outcome;
use chaintape_history::{Header, HistorySource};
use serde::{Deserialize, Serialize};

use super::{FindingKind, FollowError, FollowEvent, UnconfirmedFinding};
use crate::{BacktestConfig, BacktestReport, Coverage, Episode, PartialReport, Row};

/// After a deeper reorg, the whole range starts again.
pub(super) const DEEPEST_REORG: u64 = 128;
const MAX_CLOSED_EPISODES: usize = 100;
const MAX_GAPS: usize = 20;

/// All that a follower needs to go on after a kill. Its size does not grow with the blocks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowState {
    pub(super) from_block: u64,
    /// Whether that block was only the newest one, or lay some way back from it.
    starts_by_the_head: bool,
    /// The hash of the block before it, if so.
    parent: Option<B256>,
    /// Older blocks have been told of before.
    news_from: u64,
    /// The last block of the range, until that is finished.
    pub(super) range_end: Option<u64>,
    pub(super) checkpoints: VecDeque<Checkpoint>,
    /// The findings of the latest blocks, and those that a reorg has put in doubt.
    told: Vec<UnconfirmedFinding>,
    doubted: Vec<UnconfirmedFinding>,
    /// The latest episodes that are over.
    closed: VecDeque<Episode>,
    /// The checks that are broken according to the last word on each.
    said_broken: BTreeSet<String>,
    /// What has kept the latest transaction from a verdict.
    troubles: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) block: u64,
    pub(super) hash: B256,
    /// With no rows, and only the episodes that are open.
    pub(super) totals: PartialReport,
}

impl FollowState {
    /// That of a follower which is to start with these blocks. If that start depends on the head, a reorg may move it back.
    pub fn new(from_block: u64, to_block: u64, starts_by_the_head: bool) -> Self {
        Self {
            from_block,
            starts_by_the_head,
            range_end: Some(to_block),
            ..Self::default()
        }
    }

    /// That of a follower with other checks, to which all is news that this one has not come to.
    pub fn successor(&self) -> Self {
        Self {
            from_block: self.next_block(),
            starts_by_the_head: true,
            ..Self::default()
        }
    }

    /// The first block that is not checked yet.
    pub fn next_block(&self) -> u64 {
        self.checkpoints
            .back()
            .map_or(self.from_block, |last| last.block.saturating_add(1))
    }

    /// Whether the range that it began with is finished.
    pub fn is_live(&self) -> bool {
        self.range_end.is_none()
    }

    /// The totals so far, with the latest episodes and no rows.
    pub fn report(&self, config: &BacktestConfig) -> BacktestReport {
        let last = self.checkpoints.back().map(|last| last.totals.clone());
        let mut report = last
            .unwrap_or_else(|| PartialReport::empty(config, Coverage::default()))
            .report;
        report.episodes.splice(..0, self.closed.iter().cloned());
        report.episodes.sort_by_key(|episode| episode.first_block);
        report
    }

    /// Drops the checkpoints that the node's chain does not have.
    pub(super) async fn find_common_block(
        &mut self,
        source: &dyn HistorySource,
        head: &Header,
    ) -> Result<(), FollowError> {
        let mut has_differed = false;
        let next = self.next_block();
        for place in (0..self.checkpoints.len()).rev() {
            let Checkpoint { block, hash, .. } = self.checkpoints[place];
            let real = match head.number.checked_sub(block) {
                None => continue,
                Some(0) => head.hash,
                Some(1) if !head.parent_hash.is_zero() => head.parent_hash,
                Some(_) => source.header(block).await?.hash,
            };
            if real == hash && (has_differed || block + 1 == next) {
                self.checkpoints.truncate(place + 1);
                return Ok(());
            } else if real == hash {
                break;
            }
            has_differed = true;
        }
        if !has_differed && !self.checkpoints.is_empty() {
            // It may only lag behind, which is no reason to take anything back.
            return Err(FollowError::Stalled(format!(
                "the node's newest block is {}, but it has had block {}",
                head.number,
                next - 1
            )));
        }
        self.checkpoints.clear();
        self.news_from = self.news_from.max(next.saturating_sub(2 * DEEPEST_REORG));
        while let Some(before) = self
            .from_block
            .checked_sub(1)
            .filter(|_| self.starts_by_the_head)
        {
            let parent = source.header(before).await?.hash;
            if self
                .parent
                .replace(parent)
                .is_none_or(|known| known == parent)
            {
                break;
            }
            // How far down the chain has changed cannot be told, as those hashes are not known.
            (self.from_block, self.parent) = (self.from_block.saturating_sub(DEEPEST_REORG), None);
        }
        Ok(())
    }

    /// Forgets all after the newest checkpoint.
    pub(super) fn rewind(&mut self) {
        let next = self.next_block();
        self.doubted
            .extend(self.told.extract_if(.., |told| told.block >= next));
        self.closed.retain(|episode| {
            episode
                .restored
                .is_some_and(|restored| restored.block < next)
        });
    }

    /// Adds the blocks up to the one with this hash, and returns what there is to tell of them.
    pub(super) fn advance(
        &mut self,
        later: PartialReport,
        (block, hash): (u64, B256),
        head: u64,
    ) -> Vec<FollowEvent> {
        let from_block = self.next_block();
        let gaps = later.report.coverage.gaps.clone();
        let mut totals = match self.checkpoints.back() {
            Some(last) => last.totals.clone().and(later),
            None => later,
        };
        totals.report.mark_episodes();
        totals.report.coverage.gaps.truncate(MAX_GAPS);
        let rows = std::mem::take(&mut totals.report.transactions);
        let mut undecided = Vec::new();
        for gap in gaps.into_iter().take(MAX_GAPS) {
            let blocks = (
                gap.from_block.unwrap_or(from_block),
                gap.to_block.unwrap_or(block),
            );
            undecided.extend(self.note_troubles(blocks, "", std::slice::from_ref(&gap.reason)));
        }
        let has_gaps = !undecided.is_empty();
        for row in rows
            .iter()
            .filter(|row| row.outcome != Outcome::Skipped && !has_gaps)
        {
            let event = self.note_troubles(
                (row.block, row.block),
                &format!("transaction {}: ", row.hash),
                troubles_of(row),
            );
            let is_news = |event: &_| matches!(event, FollowEvent::NoVerdict { is_new: true, .. });
            undecided.extend(event.filter(|event| {
                undecided.is_empty() || (is_news(event) && undecided.len() < MAX_GAPS)
            }));
        }

        let mut starts = HashMap::<_, Vec<_>>::new();
        let mut ends = HashMap::<_, Vec<_>>::new();
        for episode in &totals.report.episodes {
            starts.entry(episode.first_hash).or_default().push(episode);
            episode
                .restored
                .iter()
                .for_each(|restored| ends.entry(restored.hash).or_default().push(episode));
        }
        let mut events = Vec::new();
        for row in rows {
            let is_live = self.is_live() && row.block >= self.news_from;
            let started = starts
                .remove(&row.hash)
                .into_iter()
                .flatten()
                .map(|episode| {
                    let failure = row
                        .failures
                        .iter()
                        .find(|failure| failure.check == episode.check);
                    FollowEvent::EpisodeStarted {
                        episode: episode.clone(),
                        reason: failure
                            .map(|failure| failure.lines().join("\n"))
                            .unwrap_or_default(),
                        is_live,
                    }
                });
            let ended = ends.remove(&row.hash).into_iter().flatten();
            let ended = ended.map(|episode| FollowEvent::EpisodeEnded {
                episode: episode.clone(),
                is_live,
            });
            let episodes: Vec<_> = ended.chain(started).collect();
            events.extend(
                [FollowEvent::Transaction(Box::new(row))]
                    .into_iter()
                    .chain(episodes),
            );
        }
        let mut events = self.settle_doubts(events, block == head);
        events.extend(undecided);
        events.push(FollowEvent::Checked {
            from_block,
            to_block: block,
            hash,
        });

        self.closed.extend(
            totals
                .report
                .episodes
                .extract_if(.., |episode| episode.restored.is_some()),
        );
        self.closed
            .drain(..self.closed.len().saturating_sub(MAX_CLOSED_EPISODES));
        if self
            .range_end
            .take_if(|end| block >= (*end).min(head))
            .is_some()
        {
            events.push(FollowEvent::RangeFinished {
                to_block: block,
                open: totals.report.episodes.clone(),
            });
        }
        self.note_last_words(&events);
        if block == head && self.is_live() {
            events.extend(self.corrections(&totals.report.episodes));
        }
        self.checkpoints.push_back(Checkpoint {
            block,
            hash,
            totals,
        });
        while self
            .checkpoints
            .get(1)
            .is_some_and(|second| second.block + DEEPEST_REORG <= block)
        {
            self.checkpoints.pop_front();
        }
        self.told
            .retain(|told| told.block + 2 * DEEPEST_REORG > head);
        events
    }

    /// Takes why the next transaction or block has no verdict. That is new unless the one before had the same causes.
    fn note_troubles(
        &mut self,
        (from_block, to_block): (u64, u64),
        start: &str,
        reasons: &[String],
    ) -> Option<FollowEvent> {
        let without_numbers = |cause: &str| {
            cause
                .split(' ')
                .filter(|word| !word.starts_with(|first: char| first.is_ascii_digit()))
                .collect()
        };
        let causes = reasons
            .iter()
            .flat_map(|reason| reason.split("; "))
            .map(without_numbers)
            .collect();
        let before = std::mem::replace(&mut self.troubles, causes);
        let reason = format!("{start}{}", reasons.join("; "));
        let is_new = !self.troubles.is_subset(&before);
        (!reasons.is_empty()).then_some(FollowEvent::NoVerdict {
            from_block,
            to_block,
            reason,
            is_new,
        })
    }

    fn note_last_words(&mut self, events: &[FollowEvent]) {
        for event in events {
            match event {
                FollowEvent::EpisodeStarted {
                    episode,
                    is_live: true,
                    ..
                } => _ = self.said_broken.insert(episode.check.clone()),
                FollowEvent::EpisodeEnded {
                    episode: Episode { check, .. },
                    is_live: true,
                }
                | FollowEvent::Withdrawn(UnconfirmedFinding {
                    finding: FindingKind::EpisodeStarted,
                    check: Some(check),
                    ..
                }) => {
                    self.said_broken.remove(check);
                }
                FollowEvent::RangeFinished { open, .. } => self
                    .said_broken
                    .extend(open.iter().map(|own| own.check.clone())),
                _ => {}
            }
        }
    }

    /// Says how each check stands whose last word a reorg has made untrue.
    fn corrections(&mut self, open: &[Episode]) -> Vec<FollowEvent> {
        let said = std::mem::replace(
            &mut self.said_broken,
            open.iter().map(|episode| episode.check.clone()).collect(),
        );
        let standing = |check: &String| FollowEvent::Standing {
            check: check.clone(),
            open: open.iter().find(|episode| episode.check == *check).cloned(),
        };
        said.symmetric_difference(&self.said_broken)
            .map(standing)
            .collect()
    }

    /// Confirms what is found again. Once the new chain is checked `to_its_head`, the rest is withdrawn.
    fn settle_doubts(&mut self, found: Vec<FollowEvent>, to_its_head: bool) -> Vec<FollowEvent> {
        let mut events = Vec::new();
        for event in found {
            let told = event.told();
            let place = told.as_ref().and_then(|told| {
                self.doubted
                    .iter()
                    .position(|doubted| doubted.is_like(told))
            });
            let confirmed = place
                .map(|place| self.doubted.remove(place))
                .and(told.clone());
            self.told.extend(told);
            events.extend(
                (confirmed.is_none() || matches!(event, FollowEvent::Transaction(_)))
                    .then_some(event),
            );
            events.extend(confirmed.map(FollowEvent::Confirmed));
        }
        let withdrawn = self
            .doubted
            .extract_if(.., |_| to_its_head)
            .map(FollowEvent::Withdrawn)
            .collect::<Vec<_>>();
        withdrawn.into_iter().rev().chain(events).collect()
    }
}

fn troubles_of(row: &Row) -> &[String] {
    if matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed) {
        row.reason.as_slice()
    } else {
        &row.errors
    }
}
