//! The outcomes that all kinds of result share.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The outcome of a transaction, a scenario or a test, ordered from best to worst. Each kind of
/// result uses a subset of the variants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It did not run, or no check applies to it.
    Skipped,
    /// Everything that was checked holds.
    #[default]
    Passed,
    /// It passed on a retry.
    Flaky,
    /// It ran to its end, but checked nothing.
    NothingChecked,
    /// It could not be completed.
    Error,
    /// The transaction's replay differs from its receipt, or it follows such a transaction.
    ReplayFailed,
    /// A file that the test refers to is invalid or missing.
    Invalid,
    /// The transaction succeeded on chain, but fails with a patch.
    Broken,
    /// A check does not hold.
    Failed,
}

impl Outcome {
    /// Whether the outcome is a pass, possibly after retries.
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    /// Whether the outcome is neither a pass nor a skip.
    pub fn is_problem(self) -> bool {
        self > Self::Flaky
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::Flaky => "flaky",
            Self::NothingChecked => "nothingChecked",
            Self::Error => "error",
            Self::ReplayFailed => "replayFailed",
            Self::Invalid => "invalid",
            Self::Broken => "broken",
            Self::Failed => "failed",
        })
    }
}
