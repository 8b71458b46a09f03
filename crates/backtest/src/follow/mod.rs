//! Follows the head of a chain, and runs the checks on each new block.
//!
//! # Following
//!
//! Each step backtests the blocks since the last *checkpoint*, and joins the result to the totals
//! (see `partial`). A checkpoint is a block's number and hash, with the totals up to it. A step
//! works on a copy of the state, which replaces the original only if the step succeeds. So blocks
//! that the node cannot give are tried again, and never skipped.
//!
//! # Reorgs
//!
//! Checkpoints are kept for the last [`MAX_REORG_DEPTH`] blocks. Each step first compares their
//! hashes with the node's, newest first.
//!
//! 1. If the newest matches, there was no reorg. If the node is only behind it, the step stalls.
//! 2. Otherwise the follower goes back to the newest checkpoint that matches, or with none to the
//!    start of its range. The findings after that point are set aside.
//! 3. A finding that turns up again on the new chain is *confirmed*. Once the head is reached, the
//!    others are *withdrawn*.
//! 4. If a check's status then differs from the last one reported, a correction follows.

mod events;
mod state;

use std::time::Instant;

use chaintape_core::{Outcome, Span};
use chaintape_evm::GapCause;
use chaintape_history::{BlockId, History, HistoryError};

use self::state::MAX_REORG_DEPTH;
pub use self::{
    events::{FindingKind, FollowEvent, UnconfirmedFinding},
    state::FollowState,
};
use crate::{BacktestConfig, BacktestError, OnProgress, backtest::run, holders::HolderCount};

/// The most blocks between two checkpoints. This bounds the memory, and the work that is lost if
/// the process is killed.
const MAX_STEP_BLOCKS: u64 = 2000;

/// The reason why a follower's step has failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FollowError {
    /// The node has not given what is needed. Trying again may help.
    #[error("{0}")]
    Stalled(String),
    /// The backtest cannot run, as when a check names a function that is not there.
    #[error(transparent)]
    Backtest(#[from] BacktestError),
}

impl From<HistoryError> for FollowError {
    fn from(error: HistoryError) -> Self {
        Self::Stalled(error.to_string())
    }
}

/// The result of one step of a follower.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FollowStep {
    /// The events to report, in order. It is empty if there is no new block.
    pub events: Vec<FollowEvent>,
    /// The node's newest block.
    pub head: u64,
    /// The time at which the node was asked for its newest block.
    pub began: Instant,
}

/// Checks the blocks of a live node as they come. Waiting, printing and saving its state are left
/// to the caller.
pub struct Follower {
    history: History,
    config: BacktestConfig,
    state: FollowState,
    holder_count: Option<HolderCount>,
}

impl Follower {
    /// A follower that continues from `state`. The span of `config` is not used.
    pub fn new(history: History, config: BacktestConfig, state: FollowState) -> Self {
        Self {
            history,
            config,
            state,
            holder_count: None,
        }
    }

    /// The follower's state, which can be saved to continue later.
    pub fn state(&self) -> &FollowState {
        &self.state
    }

    /// Checks some or all of the blocks that are new. If it fails or is dropped, the state stays as
    /// it was.
    pub async fn step(&mut self, on_progress: OnProgress<'_>) -> Result<FollowStep, FollowError> {
        if self.config.is_ordered() {
            return Err(BacktestError::CannotFollow.into());
        }
        let source = self
            .history
            .source()
            .ok_or_else(|| FollowError::Stalled("a cassette has no new blocks".into()))?;
        let began = Instant::now();
        let head = source.latest().await?;
        if self
            .state
            .checkpoints
            .back()
            .map_or(head.number < self.state.from_block, |last| {
                last.hash == head.hash
            })
        {
            return Ok(FollowStep {
                events: Vec::new(),
                head: head.number,
                began,
            });
        }
        let mut state = self.state.clone();
        state.find_common_block(source, &head).await?;
        let first = state.next_block();
        let mut events = Vec::from_iter(
            (first < self.state.next_block()).then_some(FollowEvent::Reorg { from_block: first }),
        );
        state.rewind();
        let end = state
            .range_end
            .map_or(head.number, |end| end.min(head.number))
            .max(first);
        // Stop short of the blocks that a reorg can reach, so that there is a checkpoint before
        // them.
        let end = if end - first > MAX_REORG_DEPTH {
            end - MAX_REORG_DEPTH
        } else {
            end
        };
        let last = end.min(first.saturating_add(MAX_STEP_BLOCKS - 1));
        let hash = if last == head.number {
            head.hash
        } else {
            source.header(last).await?.hash
        };

        self.config.span = Span::Blocks(first..=last);
        let failed_reads = self.history.failed_reads();
        let (partial, last_hash) = run(
            self.history.clone(),
            &self.config,
            &mut self.holder_count,
            None,
            on_progress,
            &|_| {},
        )
        .await?;
        let is_transient = |cause| !matches!(cause, GapCause::Diverged | GapCause::Unsupported);
        let report = &partial.report;
        if let Some(gap) = report
            .coverage
            .gaps
            .iter()
            .find(|gap| is_transient(gap.cause) || last_hash.is_none())
        {
            return Err(FollowError::Stalled(gap.to_string()));
        } else if last_hash != Some(hash) {
            return Err(HistoryError::Replaced(last).into());
        } else if let Some(row) = report
            .transactions
            .iter()
            .find(|row| row.outcome == Outcome::Error || !row.errors.is_empty())
            && self.history.failed_reads() > failed_reads
        {
            return Err(FollowError::Stalled(format!(
                "block {}: {}",
                row.block,
                row.reason.as_deref().unwrap_or_default()
            )));
        }
        // The checkpoint was compared with the chain of the head. If this step ends before the
        // head, a reorg may have come in between, so it is confirmed again.
        if let Some(before) = state.checkpoints.back().filter(|_| last < head.number) {
            self.history
                .confirm(BlockId {
                    number: before.block,
                    hash: before.hash,
                })
                .await?;
        }
        let was_live = state.is_live();
        events.extend(state.advance(partial, (last, hash), head.number));
        if let Some(last) = state
            .checkpoints
            .back()
            .filter(|_| state.is_live() && !was_live)
        {
            last.totals.mistake().map_or(Ok(()), Err)?;
        }
        self.state = state;
        Ok(FollowStep {
            events,
            head: head.number,
            began,
        })
    }
}

impl std::fmt::Debug for Follower {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Follower")
            .field("next_block", &self.state.next_block())
            .finish_non_exhaustive()
    }
}
