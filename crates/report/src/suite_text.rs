//! The text of a test run's verdict, which the HTML page and the Markdown summary share.

use std::{cmp::Reverse, collections::BTreeMap};

use chaintape_backtest::Conclusion;
use chaintape_core::text::count;
use chaintape_runner::{Outcome, RunReport, TestResult};

/// The outcomes of a test, from worst to best.
pub(crate) const OUTCOMES: [Outcome; 6] = [
    Outcome::Failed,
    Outcome::Error,
    Outcome::NothingChecked,
    Outcome::Flaky,
    Outcome::Passed,
    Outcome::Skipped,
];

/// The heading for a conclusion, and the CSS class that gives it its colour.
pub(crate) fn heading(conclusion: Conclusion) -> (&'static str, &'static str) {
    match conclusion {
        Conclusion::Holds => ("Passed", "passed"),
        Conclusion::Failed => ("Failed", "failed"),
        Conclusion::Incomplete => ("Incomplete", "error"),
        Conclusion::NothingChecked => ("Nothing checked", "error"),
    }
}

/// Sums up a run, as in `3 tests in fixture mode: 1 failed, 2 passed.`
pub(crate) fn summary(report: &RunReport) -> String {
    let job = report
        .job
        .map(|job| format!(" (job {job})"))
        .unwrap_or_default();
    format!(
        "{} in {} mode{job}: {}.",
        count(report.tests.len(), "test"),
        report.mode,
        count_outcomes(&report.tests)
    )
}

/// Counts the outcomes of these tests, as in `1 failed, 2 passed`.
pub(crate) fn count_outcomes<'a>(
    tests: impl IntoIterator<Item = &'a TestResult, IntoIter: Clone>,
) -> String {
    let tests = tests.into_iter();
    let counts = OUTCOMES.map(|outcome| {
        (
            tests.clone().filter(|test| test.outcome == outcome).count(),
            outcome,
        )
    });
    let words = counts
        .iter()
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, outcome)| match outcome {
            Outcome::Error => count(*amount, "error"),
            Outcome::NothingChecked => format!("{amount} checked nothing"),
            _ => format!("{amount} {outcome}"),
        });
    Some(words.collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "none ran".into())
}

/// Groups the tests by owner. The worst outcomes come first, among owners and among tests.
pub(crate) fn by_owner(report: &RunReport) -> Vec<(&str, Vec<&TestResult>)> {
    let mut tests: Vec<_> = report.tests.iter().collect();
    tests.sort_by_key(|test| Reverse(test.outcome));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for test in tests {
        for owner in test
            .owners
            .iter()
            .map(String::as_str)
            .chain(test.owners.is_empty().then_some("no owner"))
        {
            groups.entry(owner).or_default().push(test);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, tests)| Reverse(tests.first().map(|test| test.outcome)));
    groups
}
