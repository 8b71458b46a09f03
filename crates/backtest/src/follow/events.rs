//! What a follower tells.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};

use crate::{Episode, Row};

/// One step of a follower's story.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(
    tag = "event",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum FollowEvent {
    /// A transaction has had its outcome.
    Transaction(Box<Row>),
    /// A check has begun to fail, for this reason. It `is_live` unless it was already over when following began.
    EpisodeStarted {
        #[serde(flatten)]
        episode: Episode,
        reason: String,
        #[serde(rename = "live")]
        is_live: bool,
    },
    /// A check holds again.
    EpisodeEnded {
        #[serde(flatten)]
        episode: Episode,
        #[serde(rename = "live")]
        is_live: bool,
    },
    /// Something in these blocks has no verdict. It `is_new` unless the blocks before had the same trouble.
    NoVerdict {
        from_block: u64,
        to_block: u64,
        reason: String,
        #[serde(rename = "new")]
        is_new: bool,
    },
    /// These blocks are done. The last has this hash.
    Checked {
        from_block: u64,
        to_block: u64,
        hash: B256,
    },
    /// The range is done, with these episodes still open.
    RangeFinished { to_block: u64, open: Vec<Episode> },
    /// The chain has changed, so all from this block on is checked again.
    Reorg { from_block: u64 },
    /// What was told is still so after a reorg, in the block that it now names.
    Confirmed(UnconfirmedFinding),
    /// What was told is no longer so.
    Withdrawn(UnconfirmedFinding),
    /// After a reorg, a check stands otherwise than the last word on it says: broken by this episode, or else holding.
    Standing {
        check: String,
        open: Option<Episode>,
    },
}

/// A finding that a reorg may undo.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnconfirmedFinding {
    /// What it is.
    pub finding: FindingKind,
    /// The check, if it is about an episode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The transaction.
    pub hash: B256,
    /// Its block.
    pub block: u64,
}

/// What a follower tells of a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    /// A check has failed on it.
    Failure,
    /// It has broken a check.
    EpisodeStarted,
    /// It has restored one.
    EpisodeEnded,
}

impl FollowEvent {
    pub(super) fn told(&self) -> Option<UnconfirmedFinding> {
        let (finding, check, hash, block) = match self {
            Self::Transaction(row) if row.is_finding() => {
                (FindingKind::Failure, None, row.hash, row.block)
            }
            Self::EpisodeStarted { episode, .. } => (
                FindingKind::EpisodeStarted,
                Some(&episode.check),
                episode.first_hash,
                episode.first_block,
            ),
            Self::EpisodeEnded {
                episode:
                    Episode {
                        check,
                        restored: Some(restored),
                        ..
                    },
                ..
            } => (
                FindingKind::EpisodeEnded,
                Some(check),
                restored.hash,
                restored.block,
            ),
            _ => return None,
        };
        Some(UnconfirmedFinding {
            finding,
            check: check.cloned(),
            hash,
            block,
        })
    }
}

impl UnconfirmedFinding {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.finding, &self.check, self.hash) == (other.finding, &other.check, other.hash)
    }
}
