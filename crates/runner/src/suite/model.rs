//! The tests of a project.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_core::Chain;
use chaintape_store::{Store, StoreError};

use crate::{
    AlertSettings, Expression, ForkSettings, Host, InfluxSettings, Mode, Owners, Record, Records,
    TestKind, TestSpec, Upstream,
};

/// A project's tests, and the settings that they share.
#[derive(Debug, Clone)]
pub struct Suite {
    /// The folder that paths are relative to.
    pub root: PathBuf,
    /// The project's name, which tells apart the projects that share a database.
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
    /// The fork settings and the upstream of each chain that has a section.
    pub forks: HashMap<Chain, (ForkSettings, Upstream)>,
    /// The other machines that processes may run on, by name.
    pub hosts: BTreeMap<String, Host>,
    /// Where alerts about regressions are sent.
    pub alerts: AlertSettings,
    /// Where measures are pushed.
    pub influxdb: Option<InfluxSettings>,
    /// The tests, in the order that they are declared.
    pub tests: Vec<Test>,
}

/// One test of any kind. It dereferences to its settings.
#[derive(Debug, Clone)]
pub struct Test {
    /// The settings that every test has.
    pub spec: TestSpec,
    /// What the test does.
    pub kind: Arc<dyn TestKind>,
}

impl Test {
    /// A test with the default settings, tagged with its kind.
    pub fn new(name: impl Into<String>, kind: Arc<dyn TestKind>) -> Self {
        Self {
            spec: TestSpec::new(name.into(), kind.name()),
            kind,
        }
    }
}

impl Deref for Test {
    type Target = TestSpec;

    fn deref(&self) -> &TestSpec {
        &self.spec
    }
}

impl DerefMut for Test {
    fn deref_mut(&mut self) -> &mut TestSpec {
        &mut self.spec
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

impl Records {
    /// The records of the suite's tests that have passed lately.
    pub async fn from_store(store: &Store, suite: &Suite) -> Result<Self, StoreError> {
        let timings = store.timings(&suite.project).await?;
        let tests = suite.tests.iter().filter_map(|test| {
            let timing = timings.get(&test.name)?;
            Some((
                test.name.clone(),
                Record {
                    milliseconds: timing.milliseconds.unsigned_abs(),
                    peak_memory: timing.peak_memory.unsigned_abs(),
                },
            ))
        });
        let mut records = Self::default();
        records.tests.extend(tests);
        Ok(records)
    }
}
