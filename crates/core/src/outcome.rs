use std::fmt;

use serde::{Deserialize, Serialize};

/// What came of a transaction, a scenario or a test, from best to worst. Each kind of result uses some of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It did not run, or no check concerns it.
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
    /// The transaction's replay differs from its receipt, or follows one that does.
    ReplayFailed,
    /// A file that it names is wrong or missing.
    Invalid,
    /// The transaction has succeeded on chain, and does not with a patch.
    Broken,
    /// What it checks does not hold.
    Failed,
}

impl Outcome {
    /// Whether it passed in the end.
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }

    /// Whether it ran and did not pass.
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
