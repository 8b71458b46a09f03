//! The results of tests, and the report of a run.

use chaintape_backtest::Conclusion;
use chaintape_checks::Runs;
use chaintape_core::Outcome;
use serde::{Deserialize, Serialize};

use crate::{Attempt, Checkout, Inputs, Job, Measure, Mode, PartResult, Suite, Test};

/// The most measures that are kept of a test that runs in a loop.
const MAX_MEASURES: usize = 10_000;

/// One test's result. Its texts are scrubbed of secrets, but are otherwise untrusted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TestResult {
    /// The test's name.
    pub name: String,
    /// The file that declares the test.
    pub file: String,
    /// The test's tags.
    pub tags: Vec<String>,
    /// The products that own the test.
    pub owners: Vec<String>,
    /// The worst outcome of its executions.
    pub outcome: Outcome,
    /// Why the test did not pass. For a flaky test, why its last failed attempt did not.
    pub reason: Option<String>,
    /// A remark to show although the test passed.
    pub note: Option<String>,
    /// The tail of what that attempt printed.
    pub output: String,
    /// Whether the outcome is an error because the test's definition or a file is wrong.
    pub is_input_error: bool,
    /// Whether the test was skipped because it had passed before `--resume`.
    pub passed_earlier: bool,
    /// Whether the test's snapshot was replaced.
    pub snapshot_updated: bool,
    /// The number of attempts, over all retries and loops.
    pub attempts: u32,
    /// The total duration of the attempts.
    pub milliseconds: u64,
    /// The peak memory in bytes, or 0 if it is unknown.
    pub peak_memory: u64,
    /// The test's index in the suite.
    pub position: usize,
    /// The measures that the test emitted.
    pub measures: Vec<Measure>,
    /// What this job found, if the test is split.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<PartResult>,
    /// How often each of the test's checks and assertions ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Runs>,
    /// The digests of the test's inputs, if it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
}

impl TestResult {
    /// Whether the test has no result because the run was stopped before it ended.
    pub fn was_stopped(&self) -> bool {
        self.reason.as_deref() == Some(super::STOPPED)
    }

    pub(super) fn skipped(suite: &Suite, test: &Test, reason: &str) -> Self {
        Self {
            name: test.name.clone(),
            file: test.file.to_string(),
            tags: test.tags.iter().cloned().collect(),
            owners: suite.owners.of(test),
            outcome: Outcome::Skipped,
            reason: Some(reason.into()),
            note: None,
            output: String::new(),
            is_input_error: false,
            passed_earlier: false,
            snapshot_updated: false,
            attempts: 0,
            milliseconds: 0,
            peak_memory: 0,
            position: 0,
            measures: Vec::new(),
            part: None,
            checks: Vec::new(),
            inputs: None,
        }
    }

    /// Adds another execution of the same test.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        if other.outcome > self.outcome || self.outcome == Outcome::Skipped {
            std::mem::swap(self, &mut other);
        }
        self.attempts = self.attempts.saturating_add(other.attempts);
        self.milliseconds = self.milliseconds.saturating_add(other.milliseconds);
        self.measures.extend(
            other
                .measures
                .into_iter()
                .take(MAX_MEASURES.saturating_sub(self.measures.len())),
        );
        Runs::add_all(&mut self.checks, &other.checks);
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        self.snapshot_updated |= other.snapshot_updated;
    }
}

/// The result of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunReport {
    /// The version of this document's format.
    pub version: u32,
    /// The run's mode.
    pub mode: Mode,
    /// The job that the run was, if the suite was split.
    pub job: Option<Job>,
    /// The id that the run's jobs share, if it is known.
    pub run_id: Option<String>,
    /// A digest that is equal for all jobs that split the same tests by the same records, with the
    /// same test arguments.
    pub selection: String,
    /// The start of the run, in RFC 3339.
    pub started_at: String,
    /// The duration of the run.
    pub milliseconds: u64,
    /// Why the run did not reach its end, if it was cut short from outside.
    pub interruption: Option<String>,
    /// The state of the checkout that was tested.
    #[serde(default)]
    pub checkout: Checkout,
    /// The leg and try of the CI pipeline that the run was.
    #[serde(default)]
    pub attempt: Attempt,
    /// Whether the run resumed the one before it.
    #[serde(default)]
    pub is_resumed: bool,
    /// Whether an assertion may have run on nothing.
    #[serde(default)]
    pub allows_unexercised: bool,
    /// Whether a selection of no tests counts as a pass.
    #[serde(default)]
    pub allows_empty: bool,
    /// Whether a flaky test fails the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fails_on_flaky: bool,
    /// The snapshots that no test owns, if that fails the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unowned_snapshots: Vec<String>,
    /// Each selected test, in the order that they are declared.
    pub tests: Vec<TestResult>,
}

impl RunReport {
    /// Returns the verdict on the run. It does not hold if no test passed, or if some test checked
    /// nothing.
    pub fn conclusion(&self) -> Conclusion {
        if self.count(Outcome::Failed) > 0 || self.objection().is_some() {
            Conclusion::Failed
        } else if self.count(Outcome::Error) > 0 || self.interruption.is_some() {
            Conclusion::Incomplete
        } else if self.count(Outcome::NothingChecked) == 0
            && (self
                .tests
                .iter()
                .any(|test| test.outcome.is_pass() || test.passed_earlier)
                || (self.allows_empty && self.tests.is_empty()))
        {
            Conclusion::Holds
        } else {
            Conclusion::NothingChecked
        }
    }

    /// Returns why the run fails apart from its tests' outcomes: a flaky test, or an unowned
    /// snapshot.
    pub fn objection(&self) -> Option<String> {
        let flaky = self
            .tests
            .iter()
            .filter(|test| self.fails_on_flaky && test.outcome == Outcome::Flaky);
        let unowned = (!self.unowned_snapshots.is_empty())
            .then(|| format!("no test owns {}", self.unowned_snapshots.join(", ")));
        flaky
            .map(|test| format!("{} is flaky", test.name))
            .chain(unowned)
            .reduce(|first, next| format!("{first}; {next}"))
    }

    /// Marks the scenarios with an assertion that never ran. Scenarios share assertions, so only
    /// the whole run can show that.
    pub(crate) fn judge_shared_assertions(&mut self) {
        let is_scenario = |test: &TestResult| test.tags.iter().any(|tag| tag == "scenario");
        let mut all = Vec::new();
        self.tests
            .iter()
            .filter(|test| is_scenario(test))
            .for_each(|test| Runs::add_all(&mut all, &test.checks));
        for test in self
            .tests
            .iter_mut()
            .filter(|test| is_scenario(test) && (test.outcome.is_pass() || test.passed_earlier))
        {
            let own = Runs::among(&all, &test.checks);
            let never_ran = Runs::never_ran(&own, &str::to_owned);
            if Runs::any_unexercised(&own) && !self.allows_unexercised {
                test.outcome = Outcome::NothingChecked;
                test.reason = never_ran;
                test.passed_earlier = false;
            } else {
                test.note = test
                    .note
                    .take()
                    .into_iter()
                    .chain(never_ran)
                    .reduce(|first, next| format!("{first}. {next}"));
            }
        }
    }

    /// How many tests had this outcome.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.tests
            .iter()
            .filter(|test| test.outcome == outcome)
            .count()
    }
}
