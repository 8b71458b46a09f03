//! The outcome of replaying one block, and [`conclude`], which alone decides whether it is
//! verified.

use std::sync::Arc;

use chaintape_history::{Block, HistoryError, Witness};

use super::{
    balances::{BalanceError, Balances},
    coverage::{Coverage, Gap, GapCause, Proven},
    inspector::Replayed,
};
use crate::{ExecError, Overlay, Rules, RulesError, StateError};

/// A block as far as it was replayed.
#[derive(Debug)]
pub struct BlockReplay<F> {
    /// The block with its receipts.
    pub block: Arc<Block>,
    /// The block's rules, or `None` if it was proven but not executed.
    pub rules: Option<Rules>,
    /// The proofs that the block has passed.
    pub proven: Proven,
    /// The outcome of each transaction, up to the last that was asked for.
    pub transactions: Vec<Replayed<F>>,
    /// The state that the block read, until it is handed to the history's store.
    pub(super) witness: Witness,
    /// The block's changes so far, if it was replayed only in part.
    pub(super) changes: Overlay,
    pub(super) balances: Balances,
}

/// A block whose header, transactions and receipts are proven against its hash, whose hash is that
/// of the node's history, and of which every transaction that was replayed matches its receipt.
#[derive(Debug)]
pub struct VerifiedBlock<F>(pub(super) BlockReplay<F>);

/// Blocks that are not verified.
#[derive(Debug)]
pub struct UnverifiedBlock<F> {
    /// The blocks concerned, and the reason.
    pub gap: Gap,
    /// The replay up to the transaction that stopped it, if it began. Earlier transactions match
    /// their receipts.
    pub replay: Option<BlockReplay<F>>,
    /// Whether every later block would fail in the same way.
    pub(super) is_fatal: bool,
}

/// One item of a [`Replayer`](crate::Replayer)'s stream.
pub type BlockResult<F> = Result<VerifiedBlock<F>, Box<UnverifiedBlock<F>>>;

/// Why a block could not be replayed at all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum ReplayError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Rules(#[from] RulesError),
    #[error("before the first transaction: {0}")]
    PreBlock(ExecError),
    #[error(transparent)]
    Balance(#[from] BalanceError),
}

impl<F> VerifiedBlock<F> {
    /// The block with its replay.
    pub fn into_replay(self) -> BlockReplay<F> {
        self.0
    }

    /// The block, and the finding of each transaction that was inspected.
    pub fn into_findings(self) -> (Arc<Block>, Vec<F>) {
        let finding = |replayed| {
            if let Replayed::Verified(finding) = replayed {
                finding
            } else {
                None
            }
        };
        (
            self.0.block,
            self.0
                .transactions
                .into_iter()
                .filter_map(finding)
                .collect(),
        )
    }
}

impl<F> UnverifiedBlock<F> {
    pub(super) fn of(gap: Gap) -> Box<Self> {
        Box::new(Self {
            gap,
            replay: None,
            is_fatal: false,
        })
    }

    fn from_error(number: u64, cause: Option<&HistoryError>, reason: String) -> Self {
        let gap = Gap::new(
            number..=number,
            cause.map_or(GapCause::Unsupported, GapCause::from),
            reason,
        );
        Self {
            gap,
            replay: None,
            is_fatal: cause.is_some_and(HistoryError::is_fatal),
        }
    }
}

impl Coverage {
    /// Adds one item of a [`Replayer`](crate::Replayer)'s stream to the coverage.
    pub fn note<F>(&mut self, result: &BlockResult<F>) {
        let replay = match result {
            Ok(verified) => Some(&verified.0),
            Err(unverified) => {
                self.note_gap(unverified.gap.clone());
                unverified.replay.as_ref()
            }
        };
        if let Some(replay) = replay {
            self.note_block(replay.rules.as_ref(), replay.proven);
        }
    }
}

fn history_error(error: &ExecError) -> Option<&HistoryError> {
    match error {
        ExecError::State(StateError::Unavailable { cause, .. }) => Some(cause),
        _ => None,
    }
}

impl<F> BlockReplay<F> {
    /// The first transaction that does not match its receipt, with its index.
    fn stop(&self) -> Option<(usize, &Replayed<F>)> {
        self.transactions
            .iter()
            .enumerate()
            .find(|(_, replayed)| !matches!(replayed, Replayed::Verified(_)))
    }

    pub(super) fn matches_receipts(&self) -> bool {
        self.stop().is_none()
    }
}

/// Turns the replay of a proven and confirmed block into a [`VerifiedBlock`], or into the reason
/// why it is not one.
pub(super) fn conclude<F>(
    number: u64,
    outcome: Result<BlockReplay<F>, ReplayError>,
) -> BlockResult<F> {
    let replay = outcome.map_err(|error| {
        let cause = match &error {
            ReplayError::History(cause) => Some(cause),
            ReplayError::PreBlock(cause) => history_error(cause),
            ReplayError::Rules(_) | ReplayError::Balance(_) => None,
        };
        let unverified = UnverifiedBlock::from_error(number, cause, error.to_string());
        let is_fatal = unverified.is_fatal
            || matches!(error, ReplayError::Balance(BalanceError::Differs { .. }));
        UnverifiedBlock {
            is_fatal,
            ..unverified
        }
    })?;
    let Some((index, stop)) = replay.stop() else {
        return Ok(VerifiedBlock(replay));
    };
    let subject = format!(
        "transaction {index} ({})",
        replay.block.transactions[index].0.hash
    );
    let unverified = match stop {
        Replayed::Diverged {
            divergence, cause, ..
        } => {
            let reason = format!("{subject} diverged. {divergence}. {cause}");
            *UnverifiedBlock::of(Gap::new(number..=number, GapCause::Diverged, reason))
        }
        Replayed::Failed(error) => {
            UnverifiedBlock::from_error(number, history_error(error), format!("{subject}: {error}"))
        }
        Replayed::Verified(_) | Replayed::Unreached => {
            UnverifiedBlock::from_error(number, None, format!("{subject} was not replayed"))
        }
    };
    Err(Box::new(UnverifiedBlock {
        replay: Some(replay),
        ..unverified
    }))
}
