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

/// All of a test but what it does.
#[derive(Debug, Clone)]
pub struct TestSpec {
    /// Unique in its suite.
    pub name: String,
    /// The file that declares it, relative to the root.
    pub file: Arc<str>,
    /// Its own tags, its kind and its chain.
    pub tags: BTreeSet<String>,
    /// The chain that it talks to.
    pub chain: Option<Chain>,
    /// Why it never runs, if it does not.
    pub skip: Option<String>,
    /// The mode that it always runs in, whatever the run's.
    pub mode: Option<Mode>,
    /// Its cassette.
    pub cassette: Option<PathBuf>,
    /// What it is recorded from.
    pub upstream: Upstream,
    /// The genesis file of its chain.
    pub genesis: Option<PathBuf>,
    /// Its answers in mock mode.
    pub stubs: Vec<Stub>,
    /// The limit of each attempt.
    pub timeout: Duration,
    /// How often it is tried again after a failure.
    pub retry: u32,
    /// Whether its output is compared with a snapshot.
    pub snapshot: bool,
    /// What to replace in that output first.
    pub redactions: Vec<Redaction>,
    /// The measures that it must emit, with their rules. `duration` is its own.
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
