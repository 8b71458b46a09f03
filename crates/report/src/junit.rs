//! JUnit XML for a run of tests.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use chaintape_core::text::printable_lines;
use chaintape_runner::{Outcome, RunReport, TestResult};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use crate::describe_runs;

/// Writes JUnit XML, with one suite for each file of tests.
pub fn write_junit(report: &RunReport, out: &mut dyn Write) -> io::Result<()> {
    let mut suites = BTreeMap::new();
    for test in &report.tests {
        suites
            .entry(&test.file)
            .or_insert_with(|| TestSuite::new(&test.file))
            .add_test_case(case(test));
    }
    let mut junit = Report::new("chaintape");
    junit
        .set_time(Duration::from_millis(report.milliseconds))
        .add_test_suites(suites.into_values());
    let mut run = TestSuite::new("chaintape");
    for (name, kind, reason) in [
        (
            "the run is complete",
            NonSuccessKind::Error,
            report.interruption.clone(),
        ),
        (
            "every snapshot has a test",
            NonSuccessKind::Failure,
            report.objection(),
        ),
    ] {
        let Some(reason) = reason else { continue };
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(xml_text(&reason));
        run.add_test_case(TestCase::new(name, status));
    }
    junit.add_test_suites((run.tests > 0).then_some(run));
    junit.serialize(out).map_err(io::Error::other)
}

/// Makes text safe for XML, which cannot hold U+FFFE and U+FFFF even when escaped.
fn xml_text(text: &str) -> String {
    printable_lines(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn case(test: &TestResult) -> TestCase {
    let reason = xml_text(test.reason.as_deref().unwrap_or_default());
    let mut status = match test.outcome {
        Outcome::Passed | Outcome::Flaky => TestCaseStatus::success(),
        Outcome::Skipped => TestCaseStatus::skipped(),
        Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status
        .set_message(reason.lines().next().unwrap_or_default())
        .set_description(&reason);
    if test.outcome == Outcome::Flaky {
        let mut failure = TestRerun::new(NonSuccessKind::Failure);
        failure.set_description(&reason);
        status.add_rerun(failure);
    }
    let mut case = TestCase::new(xml_text(&test.name), status);
    case.set_classname(&test.file)
        .set_time(Duration::from_millis(test.milliseconds));
    let checks = describe_runs(&test.checks, &str::to_owned);
    let properties = [
        ("owner", &test.owners[..]),
        ("tag", &test.tags[..]),
        ("note", test.note.as_slice()),
        ("check", &checks),
    ];
    for (name, values) in properties {
        case.add_properties(
            values
                .iter()
                .map(|value| (name.to_owned(), xml_text(value))),
        );
    }
    if !test.output.is_empty() {
        case.set_system_out(xml_text(&test.output));
    }
    case
}
