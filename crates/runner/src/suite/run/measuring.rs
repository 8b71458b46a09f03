//! Judges a test's measures, once its attempts are over.

use std::collections::BTreeMap;

use super::{Event, Outcome, Run, TestResult};
use crate::{Rule, Test, suite::measure::BaselineUse};

/// Stores the measures, and fails the test on a regression if the rule says so.
pub(super) async fn judge(
    run: &Run,
    test: &Test,
    points: BTreeMap<String, Vec<f64>>,
    result: &mut TestResult,
) {
    let mode = test.mode.unwrap_or(run.shared.options.mode);
    let usual = Rule::default();
    let series = run
        .shared
        .job
        .filter(|_| test.kind.splits())
        .map_or(mode.to_string(), |job| format!("{mode} {job}"));
    let baseline_use = match (
        result.outcome.is_pass(),
        run.shared.options.accepts_measures,
    ) {
        (false, _) => BaselineUse::Excluded,
        (true, true) => BaselineUse::Accepted,
        (true, false) => BaselineUse::Compared,
    };
    let mut failures = Vec::new();
    let mut notes = Vec::from_iter(result.note.take());
    for (name, points) in points {
        let rule = test.measures.get(&name).unwrap_or(&usual);
        let measure = result
            .measures
            .push_mut(rule.measure(name, series.clone(), points));
        match &run.shared.options.store {
            Some(store)
                if let Err(error) = measure
                    .keep(rule, baseline_use, store, &run.suite.project, &test.name)
                    .await =>
            {
                (run.on_event)(Event::StoreFailed(&error));
                if rule.fails() && result.outcome.is_pass() {
                    result.outcome = Outcome::Error;
                    result.reason = Some(format!("{} cannot be compared: {error}", measure.name));
                }
            }
            None if rule.fails() => notes.push(format!(
                "{} is not compared, as the run has no store",
                measure.name
            )),
            _ => {}
        }
        if measure.is_regression {
            if rule.fails() {
                &mut failures
            } else {
                &mut notes
            }
            .push(format!("regression: {measure}"));
        }
    }
    result.note = (!notes.is_empty()).then(|| notes.join("; "));
    if !failures.is_empty() {
        let reason = format!(
            "{}\nif that is as intended, run it with --accept-measures",
            failures.join("\n")
        );
        result.outcome = Outcome::Failed;
        result.reason = Some(reason);
    }
}
