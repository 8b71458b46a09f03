//! The kinds of test. The scheduler knows only [`TestKind`].

mod backtest;
mod command;
#[cfg(feature = "protocol")]
mod protocol;
mod scenario;
mod simulation;
mod transactions;

use std::{fmt, path::PathBuf};

use async_trait::async_trait;

use crate::{TestContext, TestError};

#[cfg(feature = "protocol")]
pub(crate) use self::protocol::ProtocolTest;
pub(crate) use self::{
    command::{Background, CommandTest},
    scenario::ScenarioTest,
    transactions::{Encoding, TransactionsTest},
};

/// What a test does. Its `Debug` form stands for its definition: `--resume` runs it again if that changes.
#[async_trait]
pub trait TestKind: fmt::Debug + Send + Sync {
    /// The tag that all tests of this kind have.
    fn name(&self) -> &'static str;

    /// Whether every job runs a part of the test, rather than one job running all of it.
    fn splits(&self) -> bool {
        false
    }

    /// Returns the files that the test may depend on without reading them itself, relative to the
    /// root.
    ///
    /// `None` means that it reads all its inputs through
    /// [`read_text`](chaintape_core::fs::read_text). Otherwise any file of the checkout may matter
    /// too.
    fn outside_inputs(&self) -> Option<Vec<PathBuf>> {
        None
    }

    /// Makes one attempt. It may be dropped at any point; what it started through `context` is then cleaned up.
    async fn run(&self, context: &TestContext) -> Result<Pass, TestError>;
}

/// The result of an attempt that passed, before its snapshot is compared.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pass {
    /// The text to compare with the snapshot, if the test has one. `None` skips the comparison.
    pub output: Option<String>,
    /// A remark to show although the test passed.
    pub note: Option<String>,
    /// Whether the output comes from a fresh recording, so that a missing snapshot is written.
    pub is_new_recording: bool,
}
