//! Putting the checks to each new block.
//!
//! A follower backtests the blocks since its last checkpoint, and adds the result to its totals. A checkpoint is a block's
//! hash with the totals up to it. If the node no longer has that hash, the follower goes back to the newest checkpoint that
//! it still has, checks the new blocks, and holds their findings against what it had told. Blocks that the node cannot give
//! are tried again, and never skipped.

mod events;
mod state;

use std::time::Instant;

use chaintape_core::{Outcome, Span};
use chaintape_evm::GapCause;
use chaintape_history::{BlockId, History, HistoryError};

use self::state::DEEPEST_REORG;
pub use self::{
    events::{FindingKind, FollowEvent, UnconfirmedFinding},
    state::FollowState,
};
use crate::{BacktestConfig, BacktestError, OnProgress, backtest::run, headcount::Headcount};

/// The most blocks between two checkpoints. It bounds the memory, and what a kill loses.
const BLOCKS_AT_ONCE: u64 = 2000;

/// Why a follower has not got any further.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FollowError {
    /// The node has not given what is needed. Trying again may help.
    #[error("{0}")]
    Stalled(String),
    /// A check is a mistake.
    #[error(transparent)]
    Backtest(#[from] BacktestError),
}

impl From<HistoryError> for FollowError {
    fn from(error: HistoryError) -> Self {
        Self::Stalled(error.to_string())
    }
}

/// What one step has come to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FollowStep {
    /// What there is to tell, in order. Nothing if there is no new block.
    pub events: Vec<FollowEvent>,
    /// The node's newest block.
    pub head: u64,
    /// When it was asked for that.
    pub began: Instant,
}

/// Checks the blocks of a live node as they come. Waiting, printing and saving its state are left to the caller.
pub struct Follower {
    history: History,
    config: BacktestConfig,
    state: FollowState,
    headcount: Option<Headcount>,
}

impl Follower {
    /// A follower that goes on from `state`. The span of `config` is not used.
    pub fn new(history: History, config: BacktestConfig, state: FollowState) -> Self {
        Self {
            history,
            config,
            state,
            headcount: None,
        }
    }

    /// How far it has come.
    pub fn state(&self) -> &FollowState {
        &self.state
    }

    /// Checks some or all of the blocks that are new. If it fails or is dropped, the state stays as it was.
    pub async fn step(&mut self, on_progress: OnProgress<'_>) -> Result<FollowStep, FollowError> {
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
        // The blocks that a reorg can reach get a checkpoint before them.
        let end = if end - first > DEEPEST_REORG {
            end - DEEPEST_REORG
        } else {
            end
        };
        let last = end.min(first.saturating_add(BLOCKS_AT_ONCE - 1));
        let hash = if last == head.number {
            head.hash
        } else {
            source.header(last).await?.hash
        };

        self.config.span = Span::Blocks(first..=last);
        let failed_reads = self.history.failed_reads();
        let (partial, anchor) = run(
            self.history.clone(),
            &self.config,
            &mut self.headcount,
            None,
            on_progress,
            &|_| {},
        )
        .await?;
        let is_passing = |cause| !matches!(cause, GapCause::Diverged | GapCause::Unsupported);
        let report = &partial.report;
        if let Some(gap) = report
            .coverage
            .gaps
            .iter()
            .find(|gap| is_passing(gap.cause) || anchor.is_none())
        {
            return Err(FollowError::Stalled(gap.to_string()));
        } else if anchor != Some(hash) {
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
        // Only the head's hash vouches for the checkpoint, so that is asked for again if other blocks were taken.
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
