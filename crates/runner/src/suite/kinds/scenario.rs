//! The `scenario` kind of test: one scenario of a file.

use std::path::PathBuf;

use alloy_primitives::B256;
use async_trait::async_trait;
use chaintape_scenario::{Library, RunOptions, run_part};

use crate::{Pass, TestContext, TestError, TestKind};

#[derive(Debug)]
pub(crate) struct ScenarioTest {
    pub(crate) file: PathBuf,
    pub(crate) bindings: Option<PathBuf>,
    pub(crate) overrides: Vec<String>,
    /// The hash of the file's text, which is part of the test's definition.
    #[expect(dead_code, reason = "it is read through `Debug`")]
    pub(crate) digest: B256,
    /// The index of the scenario among the rows of the file's matrix.
    pub(crate) case: usize,
}

#[async_trait]
impl TestKind for ScenarioTest {
    fn name(&self) -> &'static str {
        "scenario"
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        // Paths are shown relative to the root, as those of the configuration are.
        let short = |text: String| text.replace(&format!("{}/", context.root().display()), "");
        let library = Library::default().with_bindings(self.bindings.clone());
        let library = self.overrides.iter().try_fold(library, |library, text| {
            library.with_override(text, context.root())
        });
        let scenarios = library.and_then(|mut library| library.load(&self.file));
        let scenarios = scenarios.map_err(|error| TestError::Input(short(error.to_string())))?;
        let changed = || TestError::input("the file has changed during the run");
        let scenario = scenarios.get(self.case..=self.case).ok_or_else(changed)?;
        let history = if scenario[0].is_forked() {
            Some(context.environment().await?.history())
        } else {
            None
        };
        let options = RunOptions {
            history,
            transcripts: context.test().snapshot,
            allow_unexercised: context.allows_unexercised(),
            ..RunOptions::default()
        };
        let mut report = run_part(scenario, &options)
            .await
            .pop()
            .ok_or_else(changed)?;
        report
            .checks
            .iter_mut()
            .for_each(|runs| runs.count.name = short(runs.count.name.clone()));
        context.count_runs(&report.checks);
        if let Some(Err(error)) = report.found.as_ref().map(|found| found.save()) {
            context.log(error);
        }
        if context.test().measures.contains_key("gas") {
            context.measure("gas", report.gas_used as f64)?;
        }
        TestError::unless_passed(report.outcome, short(report.to_string()))?;
        Ok(Pass {
            output: report.transcript,
            note: report.reason,
            ..Pass::default()
        })
    }
}
