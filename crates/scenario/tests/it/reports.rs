//! Reports as JSON, which is how runs are stored and merged.

use std::fs;

use chaintape_scenario::{Outcome, Report};

use crate::{Folder, fixtures, lending};

#[track_caller]
fn assert_survives_json(report: &Report) {
    let json = serde_json::to_string(report).unwrap();
    assert_eq!(&serde_json::from_str::<Report>(&json).unwrap(), report);
}

#[test]
fn a_passing_report_survives_a_json_round_trip() {
    let text = fs::read_to_string(fixtures().join("scenarios/vault/payment.yaml")).unwrap();
    let report = Folder::new().ends(Outcome::Passed, "s.yaml", &text);
    assert!(report.transcript.is_some() && !report.checks.is_empty());
    assert_survives_json(&report);
    // Both of these fields are left out of the JSON when they are empty.
    assert_survives_json(&Report {
        transcript: None,
        checks: Vec::new(),
        ..report
    });
}

#[test]
fn a_failing_report_survives_a_json_round_trip() {
    let step = "actions: [{action: deposit, caller: user1, params: {amount: 5 USD}, expect: {cash: 6 USD}}]";
    let report = Folder::new().ends(Outcome::Failed, "s.yaml", step);
    let failure = report.failure.as_ref().unwrap();
    assert!(failure.mismatches[0].difference.is_some() && !failure.trace.is_empty());
    assert_survives_json(&report);
}

#[test]
fn a_counterexample_survives_a_json_round_trip() {
    let flawed = Folder::with(|bindings| bindings.replace("/Lending.json", "/FlawedLending.json"));
    let text = lending("random.yaml").replace("runs: 50", "runs: 1000");
    let report = flawed.ends(Outcome::Failed, "random.yaml", &text);
    assert!(report.found.is_some());
    assert_survives_json(&report);
}
