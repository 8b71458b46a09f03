//! The saved state of a follower: the blocks that it has checked, and the findings that it has
//! reported.

use std::collections::{BTreeSet, HashMap, VecDeque};

use alloy_primitives::B256;
use chaintape_core::Outcome;
use chaintape_history::{Header, HistorySource};
use serde::{Deserialize, Serialize};

use super::{FindingKind, FollowError, FollowEvent, UnconfirmedFinding};
use crate::{BacktestConfig, BacktestReport, Coverage, Episode, PartialReport, Row};

/// After a reorg that is deeper than this, the whole range is checked again.
pub(super) const MAX_REORG_DEPTH: u64 = 128;
const MAX_CLOSED_EPISODES: usize = 100;
const MAX_GAPS: usize = 20;

/// All that a follower needs to continue after a restart. Its size does not grow with the number of
/// blocks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowState {
    pub(super) from_block: u64,
    /// Whether `from_block` was chosen relative to the head, so that a reorg may move it back.
    starts_by_the_head: bool,
    /// The hash of the block before `from_block`, if the start is relative to the head.
    parent: Option<B256>,
    /// The first block whose findings are new. Those of older blocks were reported before a deep
    /// reorg.
    #[serde(rename = "newsFrom")]
    live_from: u64,
    /// The last block of the initial range, until that is checked.
    pub(super) range_end: Option<u64>,
    pub(super) checkpoints: VecDeque<Checkpoint>,
    /// The reported findings of the latest blocks.
    #[serde(rename = "told")]
    reported: Vec<UnconfirmedFinding>,
    /// The reported findings whose blocks a reorg has replaced, until each is confirmed or
    /// withdrawn.
    #[serde(rename = "doubted")]
    reorged: Vec<UnconfirmedFinding>,
    /// The latest episodes that have ended.
    closed: VecDeque<Episode>,
    /// The checks whose last reported status is broken.
    #[serde(rename = "saidBroken")]
    reported_broken: BTreeSet<String>,
    /// The causes for which the latest transaction or block had no verdict.
    #[serde(rename = "troubles")]
    error_causes: BTreeSet<String>,
}

/// A checked block that the follower can go back to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) block: u64,
    pub(super) hash: B256,
    /// The totals up to this block, with no rows and only the open episodes.
    pub(super) totals: PartialReport,
}

impl FollowState {
    /// The state of a follower that starts with this range. With `starts_by_the_head`, the start
    /// was chosen relative to the head, and a reorg may move it back.
    pub fn new(from_block: u64, to_block: u64, starts_by_the_head: bool) -> Self {
        Self {
            from_block,
            starts_by_the_head,
            range_end: Some(to_block),
            ..Self::default()
        }
    }

    /// The state for a follower with other checks that takes over from this one. It reports
    /// everything from this one's next block on as live.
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

    /// Whether the initial range is checked, so that the follower is at the head.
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
            // The node may only be lagging, which is no reason to withdraw anything.
            return Err(FollowError::Stalled(format!(
                "the node's newest block is {}, but it has had block {}",
                head.number,
                next - 1
            )));
        }
        self.checkpoints.clear();
        self.live_from = self.live_from.max(next.saturating_sub(2 * MAX_REORG_DEPTH));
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
            // No older hashes are known, so the depth of the reorg cannot be found. Go back as far
            // as one may reach.
            self.from_block = self.from_block.saturating_sub(MAX_REORG_DEPTH);
            self.parent = None;
        }
        Ok(())
    }

    /// Sets aside the findings after the newest checkpoint, and forgets the episodes that ended
    /// there.
    pub(super) fn rewind(&mut self) {
        let next = self.next_block();
        self.reorged.extend(
            self.reported
                .extract_if(.., |reported| reported.block >= next),
        );
        self.closed.retain(|episode| {
            episode
                .restored
                .is_some_and(|restored| restored.block < next)
        });
    }

    /// Adds the result of the blocks up to `block`, makes a checkpoint there, and returns the
    /// events to report.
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
            undecided.extend(self.note_errors(blocks, "", std::slice::from_ref(&gap.reason)));
        }
        let has_gaps = !undecided.is_empty();
        for row in rows
            .iter()
            .filter(|row| row.outcome != Outcome::Skipped && !has_gaps)
        {
            let event = self.note_errors(
                (row.block, row.block),
                &format!("transaction {}: ", row.hash),
                errors_of(row),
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
            let is_live = self.is_live() && row.block >= self.live_from;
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
        let mut events = self.reconcile_reorged(events, block == head);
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
        self.note_reported_status(&events);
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
            .is_some_and(|second| second.block + MAX_REORG_DEPTH <= block)
        {
            self.checkpoints.pop_front();
        }
        self.reported
            .retain(|reported| reported.block + 2 * MAX_REORG_DEPTH > head);
        events
    }

    /// Records why the next transaction or block has no verdict, and returns the event for that.
    /// Causes are compared without their numbers, so that one lasting fault is new only once.
    fn note_errors(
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
        let before = std::mem::replace(&mut self.error_causes, causes);
        let reason = format!("{start}{}", reasons.join("; "));
        let is_new = !self.error_causes.is_subset(&before);
        (!reasons.is_empty()).then_some(FollowEvent::NoVerdict {
            from_block,
            to_block,
            reason,
            is_new,
        })
    }

    /// Keeps track of the status that these events report for each check.
    fn note_reported_status(&mut self, events: &[FollowEvent]) {
        for event in events {
            match event {
                FollowEvent::EpisodeStarted {
                    episode,
                    is_live: true,
                    ..
                } => _ = self.reported_broken.insert(episode.check.clone()),
                FollowEvent::EpisodeEnded {
                    episode: Episode { check, .. },
                    is_live: true,
                }
                | FollowEvent::Withdrawn(UnconfirmedFinding {
                    finding: FindingKind::EpisodeStarted,
                    check: Some(check),
                    ..
                }) => {
                    self.reported_broken.remove(check);
                }
                FollowEvent::RangeFinished { open, .. } => self
                    .reported_broken
                    .extend(open.iter().map(|own| own.check.clone())),
                _ => {}
            }
        }
    }

    /// An event for each check whose last reported status a reorg has made untrue.
    fn corrections(&mut self, open: &[Episode]) -> Vec<FollowEvent> {
        let said = std::mem::replace(
            &mut self.reported_broken,
            open.iter().map(|episode| episode.check.clone()).collect(),
        );
        let standing = |check: &String| FollowEvent::Standing {
            check: check.clone(),
            open: open.iter().find(|episode| episode.check == *check).cloned(),
        };
        said.symmetric_difference(&self.reported_broken)
            .map(standing)
            .collect()
    }

    /// Confirms the reorged findings that are `found` again. Once the new chain is checked
    /// `to_its_head`, the rest are withdrawn.
    fn reconcile_reorged(
        &mut self,
        found: Vec<FollowEvent>,
        to_its_head: bool,
    ) -> Vec<FollowEvent> {
        let mut events = Vec::new();
        for event in found {
            let reported = event.finding();
            let place = reported.as_ref().and_then(|reported| {
                self.reorged
                    .iter()
                    .position(|reorged| reorged.is_like(reported))
            });
            let confirmed = place
                .map(|place| self.reorged.remove(place))
                .and(reported.clone());
            self.reported.extend(reported);
            events.extend(
                (confirmed.is_none() || matches!(event, FollowEvent::Transaction(_)))
                    .then_some(event),
            );
            events.extend(confirmed.map(FollowEvent::Confirmed));
        }
        let withdrawn = self
            .reorged
            .extract_if(.., |_| to_its_head)
            .map(FollowEvent::Withdrawn)
            .collect::<Vec<_>>();
        withdrawn.into_iter().rev().chain(events).collect()
    }
}

/// The reasons why a row, or some of its checks, has no verdict.
fn errors_of(row: &Row) -> &[String] {
    if matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed) {
        row.reason.as_slice()
    } else {
        &row.errors
    }
}
