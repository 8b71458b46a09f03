//! A configuration's tests under `cargo test` or nextest.

use std::{collections::HashSet, path::Path, process::ExitCode, sync::Arc};

use chaintape_core::text::printable_lines;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::{Mode, Outcome, Records, RunOptions, Selected, Selection, Suite, Test, run};

/// The `main` of a test target with `harness = false`. Each test of the configuration becomes a test of cargo's.
///
/// Those that the `default_filter` holds back are ignored tests. `CHAINTAPE_MODE` sets the mode.
///
/// Cargo runs a test in its package's folder, so a relative path starts there.
///
/// ```standalone_crate
/// fn main() -> std::process::ExitCode {
/// #   let package = tempfile::tempdir().unwrap();
/// #   std::env::set_current_dir(&package).unwrap();
/// #   std::fs::write("chaintape.toml", "[[tests]]\nname = 'it runs'\ncommand = ['true']").unwrap();
///     chaintape_runner::harness("chaintape.toml")
/// }
/// ```
pub fn harness(configuration: impl AsRef<Path>) -> ExitCode {
    harness_with(configuration, |_| {})
}

/// Does what [`harness`] does, and lets `adjust` change the run's options first.
pub fn harness_with(
    configuration: impl AsRef<Path>,
    adjust: impl FnOnce(&mut RunOptions),
) -> ExitCode {
    let trials = trials(configuration.as_ref(), adjust)
        .unwrap_or_else(|error| vec![Trial::test("configuration", move || Err(error))]);
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trials(
    configuration: &Path,
    adjust: impl FnOnce(&mut RunOptions),
) -> Result<Vec<Trial>, Failed> {
    let suite = Arc::new(Suite::load(configuration)?);
    let mut options = RunOptions::new(Mode::from_env()?.unwrap_or(suite.default_mode));
    adjust(&mut options);
    let records = if suite.records.exists() {
        Records::load(&suite.records)?
    } else {
        Records::default()
    };
    let due: HashSet<_> = Selection::default()
        .apply(&suite, &records)
        .tests
        .iter()
        .map(|test| &test.name)
        .collect();
    // One runtime, since the tests share connections.
    let runtime = Arc::new(tokio::runtime::Runtime::new()?);
    let trial = |test: &Test| {
        let suite = suite.clone();
        let own = test.clone();
        let runtime = runtime.clone();
        let options = options.clone();
        let trial = Trial::ignorable_test(&test.name, move || {
            let selected = Selected {
                tests: vec![&own],
                ..Selected::default()
            };
            let report = runtime.block_on(run(suite, &selected, options, |_| {}))?;
            let result = report.tests.into_iter().next().ok_or("it did not run")?;
            let reason = result.reason.unwrap_or_default();
            match result.outcome {
                Outcome::Passed | Outcome::Flaky => Ok(Completion::Completed),
                Outcome::Skipped => Ok(Completion::ignored_with(reason)),
                _ => Err(printable_lines(&format!("{reason}\n{}", result.output)).into()),
            }
        });
        trial.with_ignored_flag(!due.contains(&test.name) || test.skip.is_some())
    };
    Ok(suite.tests.iter().map(trial).collect())
}
