//! A project in a temporary folder, and what is expected of its runs.

use std::{fs, path::PathBuf, sync::Arc};

use chaintape_backtest::Conclusion;
use chaintape_document::Diagnostic;
use chaintape_runner::{
    Attempt, Mode, Outcome, Records, RunOptions, RunReport, Selection, SnapshotMode, Suite, merge,
    run, stored_reports,
};
use chaintape_store::Store;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub(crate) const FIXTURES: &str = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures");

pub(crate) fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURES}/{name}")).unwrap()
}

/// A test that runs a shell script, with these further lines.
pub(crate) fn script_test(name: &str, script: &str, more: &str) -> String {
    format!("[[tests]]\nname = {name:?}\ncommand = ['sh', '-c', '''{script}''']\n{more}\n")
}

pub(crate) fn titled(title: &str) -> Selection {
    Selection {
        titles: vec![title.into()],
        ..Selection::default()
    }
}

/// The share that is written `I/N`.
pub(crate) fn job(share: &str) -> Selection {
    Selection {
        job: Some(share.parse().unwrap()),
        ..Selection::default()
    }
}

pub(crate) fn argument(name: &str, value: &str) -> Vec<(String, String)> {
    vec![(name.into(), value.into())]
}

pub(crate) struct Project {
    folder: TempDir,
    pub(crate) runtime: Runtime,
}

impl Project {
    pub(crate) fn new(configuration: &str) -> Self {
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            runtime: Runtime::new().unwrap(),
        };
        project.write("chaintape.toml", configuration);
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `{fixtures}` in the text stands for the checkout's folder of that name.
    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text.replace("{fixtures}", FIXTURES)).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn load(&self) -> Result<Suite, Diagnostic> {
        Suite::load(&self.path("chaintape.toml"))
    }

    pub(crate) fn store(&self) -> Store {
        let suite = self.load().unwrap();
        self.runtime.block_on(suite.open_store(None)).unwrap()
    }

    /// Runs every test with the default options.
    pub(crate) fn run(&self) -> RunReport {
        self.run_with(|_| {})
    }

    pub(crate) fn run_with(&self, adjust: impl FnOnce(&mut RunOptions)) -> RunReport {
        self.run_only(Selection::default(), adjust)
    }

    pub(crate) fn resume(&self) -> RunReport {
        self.run_with(|options| options.resume = true)
    }

    /// The run is kept in the project's store, and takes no option from the variables of a CI.
    pub(crate) fn run_only(
        &self,
        selection: Selection,
        adjust: impl FnOnce(&mut RunOptions),
    ) -> RunReport {
        let suite = Arc::new(self.load().unwrap());
        let selected = selection.apply(&suite, &Records::default());
        let mut options = RunOptions::new(Mode::Fixture);
        options.attempt = Attempt::default();
        options.snapshots = SnapshotMode::Propose;
        options.store = Some(self.store());
        adjust(&mut options);
        let running = run(suite.clone(), &selected, options, |_| {});
        self.runtime.block_on(running).unwrap()
    }

    /// The stored jobs of this run, or else of the latest, as one report.
    pub(crate) fn stored(&self, run_id: Option<&str>) -> RunReport {
        let project = self.load().unwrap().project;
        let store = self.store();
        let reports = stored_reports(&store, &project, run_id);
        merge(self.runtime.block_on(reports).unwrap()).unwrap()
    }
}

/// The reports as one, each by way of its JSON.
pub(crate) fn merged<'a>(reports: impl IntoIterator<Item = &'a RunReport>) -> RunReport {
    let reread = |report| serde_json::from_str(&serde_json::to_string(report).unwrap()).unwrap();
    merge(reports.into_iter().map(reread).collect()).unwrap()
}

pub(crate) trait Expect: Sized {
    /// It has this conclusion, and not for a mistake in its input.
    fn concludes(self, conclusion: Conclusion) -> Self;

    /// The text is in a reason, a note or an output.
    fn says(self, text: &str) -> Self;

    /// The text is nowhere in it.
    fn never_says(self, text: &str) -> Self;

    fn outcomes(&self) -> Vec<Outcome>;

    fn passed_earlier(&self) -> usize;
}

impl Expect for RunReport {
    #[track_caller]
    fn concludes(self, conclusion: Conclusion) -> Self {
        assert_eq!(self.conclusion(), conclusion, "{self:#?}");
        let has_mistake = self.tests.iter().any(|test| test.is_input_error);
        assert!(!has_mistake, "{self:#?}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        let mut texts = vec![self.interruption.clone(), self.objection()];
        for test in &self.tests {
            texts.extend([test.reason.clone(), test.note.clone()]);
            texts.push(Some(test.output.clone()));
        }
        let is_said = texts.iter().flatten().any(|own| own.contains(text));
        assert!(is_said, "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Self {
        let json = serde_json::to_string(&self).unwrap();
        assert!(!json.contains(text), "{text:?} in {json}");
        self
    }

    fn outcomes(&self) -> Vec<Outcome> {
        self.tests.iter().map(|test| test.outcome).collect()
    }

    fn passed_earlier(&self) -> usize {
        self.tests.iter().filter(|test| test.passed_earlier).count()
    }
}
