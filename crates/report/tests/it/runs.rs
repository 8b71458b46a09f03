//! The runs that the tests report on.

use std::{fs, io, path::Path, sync::Arc};

use chaintape_backtest::{BacktestReport, PartialReport, backtest_part};
use chaintape_history::History;
use chaintape_report::{Backtest, Commands};
use chaintape_runner::{
    BacktestSettings, Lookup, Mode, Records, RunOptions, RunReport, Selection, Source, Suite, run,
};
use chaintape_store::Store;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const FIXTURES: &str = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures");
pub(crate) const VAULT: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
/// The second transaction of block 9, which takes half of the vault's 24 ether.
pub(crate) const THEFT: &str = "0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091";

/// A test that runs a shell script, with these further lines.
pub(crate) fn script_test(name: &str, script: &str, more: &str) -> String {
    format!("[[tests]]\nname = {name:?}\ncommand = ['sh', '-c', '''{script}''']\n{more}\n")
}

/// A project in a temporary folder, with its store.
pub(crate) struct Project {
    pub(crate) suite: Arc<Suite>,
    pub(crate) store: Store,
    folder: TempDir,
}

impl Project {
    /// The product `lending` owns the tests with that tag.
    pub(crate) async fn new(configuration: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("chaintape.toml");
        fs::write(&path, configuration).unwrap();
        let owners = r#"{ "lending": { "tags": ["lending"] } }"#;
        fs::write(folder.path().join("TESTOWNERS.json"), owners).unwrap();
        let suite = Arc::new(Suite::load(&path).unwrap());
        let store = suite.open_store(None).await.unwrap();
        Self {
            suite,
            store,
            folder,
        }
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub(crate) async fn run(&self) -> RunReport {
        let selected = Selection::default().apply(&self.suite, &Records::default());
        let mut options = RunOptions::new(Mode::Fixture);
        options.store = Some(self.store.clone());
        run(self.suite.clone(), &selected, options, |_| {})
            .await
            .unwrap()
    }
}

pub(crate) async fn vault_history() -> History {
    let cassette = Path::new(FIXTURES).join("vault.vcr.json");
    Source::Fixture { cassette }.open().await.unwrap().history()
}

/// The settings of the assertion that the theft breaks.
pub(crate) fn solvency() -> Value {
    json!({ "assertion": "VaultSolvency" })
}

/// What a backtest of the vault finds in these blocks. The settings are keys of a test's `backtest`.
pub(crate) async fn vault_part(first: u64, last: u64, mut settings: Value) -> PartialReport {
    settings["target"] = json!(VAULT);
    settings["artifacts"] = json!("artifacts");
    settings["from_block"] = json!(first);
    settings["to_block"] = json!(last);
    let settings: BacktestSettings = serde_json::from_value(settings).unwrap();
    let history = vault_history().await;
    let lookup = Lookup {
        history: history.clone(),
        explorer: None,
    };
    let draft = settings.draft(Path::new(FIXTURES)).unwrap();
    let loaded = draft.complete(&lookup).await.unwrap();
    let config = loaded.resolve(&history, false).await.unwrap();
    backtest_part(history, &config, &|_| {}, &|_| {})
        .await
        .unwrap()
}

pub(crate) async fn vault_backtest(first: u64, last: u64, settings: Value) -> BacktestReport {
    vault_part(first, last, settings).await.conclude().unwrap()
}

pub(crate) fn written(write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// What `write` makes of a report, with no traces and with commands that name only a transaction.
pub(crate) fn written_backtest(
    report: &BacktestReport,
    write: fn(&Backtest<'_>, &mut dyn io::Write) -> io::Result<()>,
) -> String {
    let backtest = Backtest {
        report,
        evidence: &|_| None,
        commands: &|row| Commands {
            rerun: format!("rerun {}", row.hash),
            repro: format!("keep {}", row.hash),
        },
    };
    written(|out| write(&backtest, out))
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}
