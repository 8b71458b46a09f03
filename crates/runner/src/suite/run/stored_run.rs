//! Stores a run and its results, and finds the tests that `--resume` may skip.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    path::PathBuf,
};

use chaintape_store::{ResultRow, RunRow, Store, StoreError};
use jiff::Timestamp;
use serde_json::json;

use super::{Outcome, RunReport, TestResult};
use crate::{
    Checkout, RunOptions, Suite, Test,
    suite::inputs::{Files, definition, digest},
    variables::substitute,
};

const MAX_RERUN_TESTS: usize = 100;

pub(super) struct StoredRun {
    store: Store,
    run_id: String,
    /// The run's test arguments, which are part of each test's definition.
    arguments: String,
    root: PathBuf,
    checkout: Checkout,
    /// For each test: its stored fingerprint, its number of consecutive passes, and its last
    /// result.
    passes: HashMap<String, (String, u64, Option<TestResult>)>,
}

/// Mixes the run's test arguments into the digest `own`.
pub(super) fn with_arguments(own: &str, options: &RunOptions) -> String {
    let arguments: BTreeMap<_, _> = options.test_arguments.iter().cloned().collect();
    if arguments.is_empty() {
        own.into()
    } else {
        digest(format!("{own} {arguments:?}"))
    }
}

impl StoredRun {
    fn fingerprint(&self, test: &Test) -> String {
        let definition = substitute(&definition(test, &self.root), |name| env::var(name).ok());
        let changes = test
            .kind
            .outside_inputs()
            .and(self.checkout.changes.as_ref());
        digest(format!(
            "{definition} {} {:?} {changes:?}",
            self.arguments, self.checkout.commit
        ))
    }

    pub(super) async fn begin(
        store: Store,
        suite: &Suite,
        tests: &[&Test],
        options: &RunOptions,
        report: &RunReport,
    ) -> Result<Self, StoreError> {
        let started_at = Timestamp::now().as_microsecond();
        let run_id = format!(
            "{started_at:x}-{:016x}",
            fastrand::u64(..) ^ u64::from(std::process::id())
        );
        let origin = digest(format!(
            "{} {} {:?}",
            suite.root.display(),
            options.mode,
            report.job
        ));
        let earlier = if options.resume || tests.len() <= MAX_RERUN_TESTS {
            store.latest_series(&origin).await?
        } else {
            None
        };
        // A rerun of a few tests continues the last series, so that the results of the others are
        // not forgotten.
        let has_others = |results: &[ResultRow]| {
            results
                .iter()
                .any(|row| tests.iter().all(|test| test.name != row.test))
        };
        let earlier = earlier.filter(|(_, results)| options.resume || has_others(results));
        let is_rerun = earlier.is_some() && !options.resume;
        let (series, results) = earlier.unwrap_or_else(|| (run_id.clone(), Vec::new()));

        let mut passes = HashMap::<String, (String, u64, Option<TestResult>)>::new();
        for row in results.into_iter().filter(|_| options.resume) {
            let has_passed = [Outcome::Passed, Outcome::Flaky]
                .iter()
                .any(|outcome| outcome.to_string() == row.outcome);
            let result = serde_json::from_str::<TestResult>(&row.detail).ok();
            let inputs = |result: &Option<TestResult>| result.as_ref()?.inputs.clone();
            let is_alike = |(then, _, earlier): &&(String, u64, _)| {
                *then == row.fingerprint && inputs(earlier) == inputs(&result)
            };
            let so_far = passes
                .get(&row.test)
                .filter(is_alike)
                .map_or(0, |(_, count, _)| *count);
            passes.insert(
                row.test,
                (
                    row.fingerprint,
                    if has_passed { so_far + 1 } else { 0 },
                    result,
                ),
            );
        }
        let summary = json!(report).to_string();
        store
            .begin_run(RunRow {
                id: run_id.clone(),
                project: suite.project.clone(),
                origin,
                series,
                started_at,
                finished_at: None,
                summary,
                batch: report.run_id.clone().unwrap_or_default(),
                job: report.job.map(|job| job.to_string()).unwrap_or_default(),
            })
            .await?;
        let stored_run = Self {
            store,
            run_id,
            arguments: format!(
                "{} {}",
                with_arguments("", options),
                options.allow_unexercised
            ),
            root: suite.root.clone(),
            checkout: report.checkout.clone(),
            passes,
        };
        for test in tests.iter().filter(|_| is_rerun) {
            stored_run
                .add(
                    test,
                    0,
                    &TestResult::skipped(suite, test, "it is being run again"),
                )
                .await?;
        }
        Ok(stored_run)
    }

    /// Returns the earlier result by which this iteration has passed, if none of its inputs has
    /// changed.
    pub(super) fn pass_of(
        &self,
        test: &Test,
        iteration: u64,
        files: &Files,
    ) -> Option<&TestResult> {
        let (then, count, result) = self.passes.get(&test.name)?;
        let inputs = result.as_ref()?.inputs.as_ref()?;
        let holds = *count >= iteration
            && *then == self.fingerprint(test)
            && files.changed(inputs, true).is_none();
        result.as_ref().filter(|_| holds)
    }

    pub(super) async fn add(
        &self,
        test: &Test,
        iteration: u64,
        result: &TestResult,
    ) -> Result<(), StoreError> {
        self.store
            .add_result(ResultRow {
                run_id: self.run_id.clone(),
                test: test.name.clone(),
                iteration: iteration.cast_signed(),
                fingerprint: self.fingerprint(test),
                outcome: result.outcome.to_string(),
                milliseconds: result.milliseconds.cast_signed(),
                peak_memory: result.peak_memory.cast_signed(),
                finished_at: Timestamp::now().as_microsecond(),
                detail: json!(result).to_string(),
            })
            .await
    }

    pub(super) async fn finish(&self, report: &RunReport) -> Result<(), StoreError> {
        self.store
            .finish_run(
                &self.run_id,
                Timestamp::now().as_microsecond(),
                json!(report).to_string(),
            )
            .await
    }
}
