//! The kinds of test. The scheduler knows only [`TestKind`].

mod backtest;
mod command;
mod protocol;
mod scenario;
mod simulation;
mod tally;
mod transactions;

use std::fmt;

use async_trait::async_trait;

pub use self::tally::Tally;
pub(crate) use self::{
    backtest::BacktestTest,
    command::{Background, CommandTest},
    protocol::ProtocolTest,
    scenario::ScenarioTest,
    transactions::{Encoding, TransactionsTest},
};
use crate::{Outcome, TestContext};

/// What a test does. Its `Debug` form stands for its definition: `--resume` runs it again if that changes.
#[async_trait]
pub trait TestKind: fmt::Debug + Send + Sync {
    /// The tag that all tests of this kind have.
    fn name(&self) -> &'static str;

    /// Whether every job runs a part of it, in place of one job running it all.
    fn splits(&self) -> bool {
        false
    }

    /// Makes one attempt. It may be dropped at any point; what it started through `context` is then cleaned up.
    async fn run(&self, context: &TestContext) -> Result<Pass, TestError>;
}

/// An attempt that passed, but for its snapshot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pass {
    /// What the snapshot holds, if the test has one. With none, there is nothing to compare this time.
    pub output: Option<String>,
    /// Something to tell, although it passed.
    pub note: Option<String>,
    /// The output comes from a fresh recording, so a snapshot that does not exist yet is written.
    pub is_new_recording: bool,
}

/// Why an attempt did not pass.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TestError {
    /// What it checks does not hold.
    #[error("{0}")]
    Failed(String),
    /// Its definition, or a file that it names, is wrong.
    #[error("{0}")]
    Input(String),
    /// It could not be completed.
    #[error("{0}")]
    Incomplete(String),
    /// It does not apply here.
    #[error("{0}")]
    Skipped(String),
}

impl TestError {
    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Skipped(_) => Outcome::Skipped,
            Self::Failed(_) => Outcome::Failed,
            Self::Input(_) | Self::Incomplete(_) => Outcome::Error,
        }
    }

    /// An [`Incomplete`](Self::Incomplete) error, which says how to record what a cassette lacked.
    pub(crate) fn unanswered(reason: &str) -> Self {
        let hint = if reason.contains("the cassette") { "; record it with `--mode record`" } else { "" };
        Self::Incomplete(format!("{}{hint}", reason.trim_end()))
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
