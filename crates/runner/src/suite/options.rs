//! The options of a run.

use std::{num::NonZeroUsize, path::PathBuf, thread::available_parallelism, time::Duration};

use chaintape_store::Store;
use tokio_util::sync::CancellationToken;

use crate::{Attempt, Mode, Upstreams};

/// What a run does about an output that differs from its snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMode {
    /// Fail, and write nothing.
    Compare,
    /// Fail, and write the output beside the snapshot as `.snap.new`.
    Propose,
    /// Replace the snapshot, and pass.
    Update,
}

impl SnapshotMode {
    /// Returns `Compare` in CI, and `Propose` elsewhere.
    pub fn from_env() -> Self {
        let is_ci = std::env::var("CI")
            .is_ok_and(|value| !["", "0", "false"].contains(&value.to_lowercase().as_str()));
        if is_ci { Self::Compare } else { Self::Propose }
    }
}

/// How to run tests.
#[derive(Debug, Clone)]
pub struct RunOptions {
    /// The mode of every test that names none.
    pub mode: Mode,
    /// How many tests run at once.
    pub jobs: NonZeroUsize,
    /// Start no more tests after one has not passed.
    pub fail_fast: bool,
    /// The number of retries, which overrides each test's own.
    pub retry: Option<u32>,
    /// The time limit of an attempt, which overrides each test's own.
    pub timeout: Option<Duration>,
    /// The time limit of the whole run.
    pub global_timeout: Option<Duration>,
    /// How often the selection is run.
    pub loop_count: u64,
    /// Leave out what passed in the last run, and in the runs that it resumed.
    pub resume: bool,
    /// The id that all jobs of one run share.
    pub run_id: Option<String>,
    /// The leg and try of the CI pipeline that this run is.
    pub attempt: Attempt,
    /// Accept a check or an assertion that ran on nothing.
    pub allow_unexercised: bool,
    /// Accept a selection of no tests.
    pub allow_empty: bool,
    /// Fail the run if a test passes only on a retry.
    pub fail_on_flaky: bool,
    /// Fail the run if there are snapshots that no test owns.
    pub fail_on_unowned_snapshots: bool,
    /// Start each measure's baseline afresh, from this run.
    pub accepts_measures: bool,
    /// In record mode, add to cassettes.
    pub append: bool,
    /// In fork mode, record what forks ask their upstreams.
    pub record_forks: bool,
    /// Fail a test whose fork's program is missing, instead of skipping it.
    pub require_forks: bool,
    /// What to do about changed snapshots.
    pub snapshots: SnapshotMode,
    /// Variables for every test's processes.
    pub test_arguments: Vec<(String, String)>,
    /// A folder to search for programs before `PATH`.
    pub path_prefix: Option<PathBuf>,
    /// Leave each attempt's temporary folder.
    pub keep_temp: bool,
    /// Keep the output of tests that pass, too.
    pub keep_output: bool,
    /// The pool of live transports.
    pub upstreams: Upstreams,
    /// Where results are kept.
    pub store: Option<Store>,
    /// A token that stops the run cleanly when it is cancelled.
    pub interrupt: CancellationToken,
}

impl RunOptions {
    /// Creates options that run every test once, one on each core, with no store.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            jobs: available_parallelism().unwrap_or(NonZeroUsize::MIN),
            fail_fast: false,
            retry: None,
            timeout: None,
            global_timeout: None,
            loop_count: 1,
            resume: false,
            run_id: None,
            attempt: Attempt::from_env(),
            allow_unexercised: false,
            allow_empty: false,
            fail_on_flaky: false,
            fail_on_unowned_snapshots: false,
            accepts_measures: false,
            append: false,
            record_forks: false,
            require_forks: false,
            snapshots: SnapshotMode::from_env(),
            test_arguments: Vec::new(),
            path_prefix: None,
            keep_temp: false,
            keep_output: false,
            upstreams: Upstreams::default(),
            store: None,
            interrupt: CancellationToken::new(),
        }
    }
}
