//! The settings that a test of any kind has.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use chaintape_core::Chain;

use crate::{Mode, Redaction, Rule, Stub, Upstream};

/// How long a test may take, unless something says otherwise.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings of a test, apart from those of its kind.
#[derive(Debug, Clone)]
pub struct TestSpec {
    /// The name, which is unique in the suite.
    pub name: String,
    /// The file that declares the test, relative to the root.
    pub file: Arc<str>,
    /// The test's own tags, and the names of its kind and its chain.
    pub tags: BTreeSet<String>,
    /// The chain that the test talks to.
    pub chain: Option<Chain>,
    /// The reason to skip the test, if it never runs.
    pub skip: Option<String>,
    /// The mode that overrides the run's for this test.
    pub mode: Option<Mode>,
    /// The cassette to replay or record.
    pub cassette: Option<PathBuf>,
    /// The service to ask in record and live mode.
    pub upstream: Upstream,
    /// The genesis file of the chain.
    pub genesis: Option<PathBuf>,
    /// The answers in mock mode.
    pub stubs: Vec<Stub>,
    /// The time limit of each attempt.
    pub timeout: Duration,
    /// The number of retries after a failure.
    pub retry: u32,
    /// Whether the output is compared with a snapshot.
    pub snapshot: bool,
    /// What to replace in that output first.
    pub redactions: Vec<Redaction>,
    /// The measures that the test must emit, with their rules. The runner itself emits `duration`.
    pub measures: BTreeMap<String, Rule>,
}

impl TestSpec {
    pub(crate) fn new(name: String, kind: &str) -> Self {
        Self {
            name,
            file: "".into(),
            tags: BTreeSet::from([kind.to_owned()]),
            chain: None,
            skip: None,
            mode: None,
            cassette: None,
            upstream: Upstream::default(),
            genesis: None,
            stubs: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            retry: 0,
            snapshot: false,
            redactions: Vec::new(),
            measures: BTreeMap::new(),
        }
    }
}
