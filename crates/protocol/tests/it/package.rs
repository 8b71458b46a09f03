//! Edited copies of the demo package, and their runs on the recorded exchange.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use chaintape_history::{Cassette, History, Version1};
use chaintape_protocol::{
    Checkpoint, ComponentStore, ComponentStoreError, IndexChanges, IndexValues, Options, Outcome,
    Report, Stage, Test, TestFile, run,
};
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures");

/// The test file whose package reads logs, and is quoted by a model.
pub(crate) const LOGS: &str = "integration_test.tycho.yaml";
/// The test file whose package reads whole contracts, and is quoted by its adapter.
pub(crate) const ADAPTER: &str = "integration_test_adapter.tycho.yaml";
pub(crate) const FACTORY: &str = "0x9fe46736679d2d9a65f0992f2272de9f3c7fa6e0";

/// The cassette's history, whichever version it was last recorded in.
fn recorded_exchange() -> History {
    let path = PathBuf::from(FIXTURES).join("exchange.vcr.json");
    let cassette = Cassette::open(&path)
        .unwrap()
        .unwrap_or_else(|| history_in_calls(&path));
    History::offline(Arc::new(cassette))
}

fn history_in_calls(path: &Path) -> Cassette {
    let traffic = chaintape_vcr::Cassette::load(path).unwrap();
    let mut reader = Version1::new(path);
    for call in traffic.calls().unwrap() {
        reader
            .add(&call.unwrap(), &|call| traffic.result_of(call))
            .unwrap();
    }
    reader.finish().unwrap()
}

#[derive(Debug, Default)]
struct InMemory(Mutex<HashMap<String, (Checkpoint, IndexValues)>>);

#[async_trait]
impl ComponentStore for InMemory {
    async fn load(
        &self,
        index: &str,
    ) -> Result<Option<(Checkpoint, IndexValues)>, ComponentStoreError> {
        Ok(self.0.lock().unwrap().get(index).cloned())
    }

    async fn commit(
        &self,
        index: &str,
        from: Option<Checkpoint>,
        to: Checkpoint,
        changes: IndexChanges,
    ) -> Result<(), ComponentStoreError> {
        let mut indexes = self.0.lock().unwrap();
        let (at, values) = indexes.remove(index).unzip();
        assert_eq!(at, from);
        let mut values = values.unwrap_or_default();
        for (key, value) in changes {
            match value {
                Some(value) => values.insert(key, value),
                None => values.remove(&key),
            };
        }
        indexes.insert(index.into(), (to, values));
        Ok(())
    }

    async fn clear(&self, index: &str) -> Result<(), ComponentStoreError> {
        self.0.lock().unwrap().remove(index);
        Ok(())
    }
}

/// A repository with the package in `substreams/demo`, and its adapter in `evm/out`.
pub(crate) struct Package {
    pub(crate) root: TempDir,
    pub(crate) last_stage: Stage,
    pub(crate) fuel: Option<u64>,
}

impl Package {
    /// A copy of the demo package, with each old text replaced wherever it is.
    pub(crate) fn edited(edits: &[(&str, &str)]) -> Self {
        let package = Self {
            root: tempfile::tempdir().unwrap(),
            last_stage: Stage::Execute,
            fuel: None,
        };
        let out = package.root.path().join("evm/out/PairAdapter.sol");
        fs::create_dir_all(&out).unwrap();
        fs::create_dir_all(package.path("")).unwrap();
        for name in [LOGS, ADAPTER, "substreams.yaml"] {
            let text = fs::read_to_string(format!("{FIXTURES}/protocol/{name}")).unwrap();
            let text = edits
                .iter()
                .fold(text, |text, (old, new)| text.replace(old, new));
            fs::write(package.path(name), text).unwrap();
        }
        fs::copy(
            format!("{FIXTURES}/protocol/pools.wasm"),
            package.path("pools.wasm"),
        )
        .unwrap();
        fs::copy(
            format!("{FIXTURES}/artifacts/PairAdapter.json"),
            out.join("PairAdapter.json"),
        )
        .unwrap();
        package
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("substreams/demo").join(name)
    }

    pub(crate) fn up_to(self, last_stage: Stage) -> Self {
        Self { last_stage, ..self }
    }

    /// Runs a file's only test.
    pub(crate) fn run(&self, name: &str) -> Report {
        self.run_chosen(name, |file| file.tests[0].clone())
    }

    pub(crate) fn run_chosen(&self, name: &str, choose: impl FnOnce(&TestFile) -> Test) -> Report {
        let file = TestFile::load(&self.path(name)).unwrap();
        let mut indexer = file.indexer().unwrap();
        indexer.fuel = self.fuel.unwrap_or(indexer.fuel);
        let mut options = Options::new(recorded_exchange(), Arc::new(InMemory::default()));
        options.last_stage = self.last_stage;
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(run(&file, &choose(&file), Box::new(indexer), &options))
    }

    /// Asserts that the file, its package or its adapter is refused as a mistake, in these words.
    #[track_caller]
    pub(crate) fn assert_is_refused(&self, name: &str, message: &str) {
        let said = match TestFile::load(&self.path(name)).and_then(|file| file.indexer()) {
            Ok(_) => self.run(name).ends(Outcome::Invalid).to_string(),
            Err(mistake) => mistake.to_string(),
        };
        assert!(said.contains(message), "no {message:?} in {said}");
    }
}

pub(crate) trait Expect {
    fn ends(self, outcome: Outcome) -> Self;

    fn says(self, text: &str) -> Self;
}

impl Expect for Report {
    #[track_caller]
    fn ends(self, outcome: Outcome) -> Self {
        assert_eq!(self.outcome, outcome, "{self}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.to_string().contains(text), "no {text:?} in {self}");
        self
    }
}
