//! A configuration's tests under `cargo test` or nextest.

use std::{path::Path, process::ExitCode, sync::Arc};

use chaintape_core::text::printable_lines;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::{Mode, Outcome, Records, RunOptions, Selected, Selection, Suite, Test, Upstreams, run};

/// The `main` of a test target with `harness = false`. Each test of the configuration becomes a test of cargo's.
///
/// Those that the `default_filter` holds back are ignored tests. `CHAINTAPE_MODE` sets the mode.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     chaintape_runner::harness(concat!(env!("CARGO_MANIFEST_DIR"), "/chaintape.toml"))
/// }
/// ```
pub fn harness(configuration: impl AsRef<Path>) -> ExitCode {
    let trials =
        trials(configuration.as_ref()).unwrap_or_else(|error| vec![Trial::test("configuration", move || Err(error))]);
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trials(configuration: &Path) -> Result<Vec<Trial>, Failed> {
    let suite = Arc::new(Suite::load(configuration)?);
    let mode = Mode::from_env()?.unwrap_or(suite.default_mode);
    let records = if suite.records.exists() { Records::load(&suite.records)? } else { Records::default() };
    let due: std::collections::HashSet<_> =
        Selection::default().apply(&suite, &records).tests.iter().map(|test| &test.name).collect();
    // One runtime, since the tests share connections.
    let (runtime, upstreams) = (Arc::new(tokio::runtime::Runtime::new()?), Upstreams::default());
    let trial = |test: &Test| {
        let (suite, own, runtime, upstreams) = (suite.clone(), test.clone(), runtime.clone(), upstreams.clone());
        let trial = Trial::ignorable_test(&test.name, move || {
            let selected = Selected { tests: vec![&own], ..Selected::default() };
            let report =
                runtime.block_on(run(suite, &selected, RunOptions { upstreams, ..RunOptions::new(mode) }, |_| {}))?;
            let result = report.tests.into_iter().next().ok_or("it did not run")?;
            let reason = result.reason.unwrap_or_default();
            match result.outcome {
                Outcome::Passed | Outcome::Flaky => Ok(Completion::Completed),
                Outcome::Skipped => Ok(Completion::ignored_with(reason)),
                Outcome::Error | Outcome::Failed => {
                    Err(printable_lines(&format!("{reason}\n{}", result.output)).into())
                }
            }
        });
        trial.with_ignored_flag(!due.contains(&test.name) || test.skip.is_some())
    };
    Ok(suite.tests.iter().map(trial).collect())
}
