//! Scenarios on the demo lending protocol. Every expected figure follows from its stated terms.

mod checks;
mod formats;
mod libraries;
mod mistakes;
mod random;
mod reports;
mod steps;

use std::{
    fs,
    path::{Path, PathBuf},
};

use chaintape_scenario::{Library, Outcome, Report, RunOptions, run};

fn fixtures() -> PathBuf {
    Path::new(env!("CHAINTAPE_CHECKOUT")).join("fixtures")
}

fn lending(name: &str) -> String {
    fs::read_to_string(fixtures().join("scenarios/lending").join(name)).unwrap()
}

/// A folder with the lending protocol's bindings.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self::with(|bindings| bindings)
    }

    fn with(edit: impl FnOnce(String) -> String) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("bindings.yaml", &edit(lending("bindings.yaml")));
        folder.write("parts/two-loans.yaml", &lending("parts/two-loans.yaml"));
        folder
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(
            &path,
            text.replace(
                "../../artifacts",
                fixtures().join("artifacts").to_str().unwrap(),
            ),
        )
        .unwrap();
        path
    }

    fn play_with(
        &self,
        mut library: Library,
        name: &str,
        text: &str,
    ) -> Result<Vec<Report>, String> {
        let scenarios = library
            .load(self.write(name, text))
            .map_err(|error| error.to_string())?;
        let options = RunOptions {
            transcripts: true,
            ..RunOptions::default()
        };
        Ok(tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(run(&scenarios, &options)))
    }

    fn play(&self, name: &str, text: &str) -> Result<Vec<Report>, String> {
        self.play_with(Library::default(), name, text)
    }

    #[track_caller]
    fn ends(&self, outcome: Outcome, name: &str, text: &str) -> Report {
        let report = self
            .play(name, text)
            .unwrap_or_else(|error| panic!("{error}"))
            .remove(0);
        assert_eq!(report.outcome, outcome, "{report}\n{text}");
        report
    }
}

#[track_caller]
fn says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}
