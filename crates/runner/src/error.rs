//! The ways in which an attempt of a test can end without passing.

use std::fmt;

use chaintape_core::Outcome;

/// Why an attempt did not pass.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TestError {
    /// What the test checks does not hold.
    #[error("{0}")]
    Failed(String),
    /// The test's definition, or a file that it names, is wrong.
    #[error("{0}")]
    Input(String),
    /// The test could not be completed.
    #[error("{0}")]
    Incomplete(String),
    /// The test ran to its end, but checked nothing.
    #[error("{0}")]
    NothingChecked(String),
    /// The test does not apply in this mode or on this machine.
    #[error("{0}")]
    Skipped(String),
}

impl TestError {
    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Skipped(_) => Outcome::Skipped,
            Self::NothingChecked(_) => Outcome::NothingChecked,
            Self::Failed(_) => Outcome::Failed,
            Self::Input(_) | Self::Incomplete(_) => Outcome::Error,
        }
    }

    /// The error of a scenario or protocol test with this outcome and text, unless it passed.
    pub(crate) fn unless_passed(outcome: Outcome, text: String) -> Result<(), Self> {
        Err(match outcome {
            Outcome::Passed | Outcome::Flaky => return Ok(()),
            Outcome::Skipped => Self::Skipped(text),
            Outcome::NothingChecked => Self::NothingChecked(text),
            Outcome::Error | Outcome::ReplayFailed => Self::Incomplete(text),
            Outcome::Invalid => Self::Input(text),
            Outcome::Failed | Outcome::Broken => Self::Failed(text),
        })
    }

    /// An [`Input`](Self::Input) error, for `map_err`.
    pub fn input(error: impl fmt::Display) -> Self {
        Self::Input(error.to_string())
    }

    /// An [`Incomplete`](Self::Incomplete) error, for `map_err`.
    pub fn incomplete(error: impl fmt::Display) -> Self {
        Self::Incomplete(error.to_string())
    }
}
