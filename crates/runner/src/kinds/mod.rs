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

    /// Whether every job runs a part of it, in place of one job running it all.
    fn splits(&self) -> bool {
        false
    }

    /// The files that it may depend on without reading them itself, relative to the root. With `None` it reads all its
    /// inputs through [`read_text`](chaintape_core::fs::read_text); otherwise any file of the checkout may matter too.
    fn outside_inputs(&self) -> Option<Vec<PathBuf>> {
        None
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
