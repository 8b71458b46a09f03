//! The tests of a project.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chaintape_core::Chain;
use chaintape_store::{Store, StoreError};

use crate::{
    AlertSettings, Expression, ForkSettings, Host, InfluxSettings, Mode, Owners, Redaction, Rule, Stub, TestKind,
    Upstream,
};

/// How long a test may take, unless something says otherwise.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// A project's tests, and the settings that they share.
#[derive(Debug, Clone)]
pub struct Suite {
    /// The folder that paths are relative to.
    pub root: PathBuf,
    /// Tells apart the projects that share a database.
    pub project: String,
    /// The mode of a run that names none.
    pub default_mode: Mode,
    /// What a test must match to run without being asked for.
    pub default_filter: Option<Expression>,
    /// The folder of snapshots.
    pub snapshots: PathBuf,
    /// The file of recorded durations, which need not exist.
    pub records: PathBuf,
    /// Who owns which tests.
    pub owners: Owners,
    /// For each chain that has a section, how to fork it and what.
    pub forks: HashMap<Chain, (ForkSettings, Upstream)>,
    /// The other machines that processes may run on, by name.
    pub hosts: BTreeMap<String, Host>,
    /// Who is told of regressions.
    pub alerts: AlertSettings,
    /// Where measures are pushed.
    pub influxdb: Option<InfluxSettings>,
    /// The tests, in the order that they are declared.
    pub tests: Vec<Test>,
}

/// One test of any kind.
#[derive(Debug, Clone)]
pub struct Test {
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
    /// What it does.
    pub kind: Arc<dyn TestKind>,
}

impl Test {
    /// A test with the default settings, tagged with its kind.
    pub fn new(name: impl Into<String>, kind: Arc<dyn TestKind>) -> Self {
        Self {
            name: name.into(),
            file: "".into(),
            tags: BTreeSet::from([kind.name().to_owned()]),
            chain: None,
            skip: None,
            mode: None,
            cassette: None,
            upstream: Upstream::default(),
            stubs: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            retry: 0,
            snapshot: false,
            redactions: Vec::new(),
            measures: BTreeMap::new(),
            kind,
        }
    }
}

impl Suite {
    /// A suite with no tests and the default settings.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            project: String::new(),
            default_mode: Mode::Fixture,
            default_filter: None,
            snapshots: root.join("snapshots"),
            records: root.join("test-records.json"),
            owners: Owners::default(),
            forks: HashMap::new(),
            hosts: BTreeMap::new(),
            alerts: AlertSettings::default(),
            influxdb: None,
            tests: Vec::new(),
            root,
        }
    }

    /// Opens the database at `location`, or else the project's own, in a folder that git ignores.
    pub async fn open_store(&self, location: Option<&str>) -> Result<Store, StoreError> {
        if let Some(location) = location {
            return Store::open(location).await;
        }
        let folder = self.root.join(".chaintape");
        let store = Store::open(&folder.join("chaintape.db").to_string_lossy()).await?;
        let _ = fs::write(folder.join(".gitignore"), "*\n");
        Ok(store)
    }

    /// `path` as it is written in the configuration.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }
}
