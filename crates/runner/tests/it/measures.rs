//! Measures against their history.

use chaintape_backtest::Conclusion::{Failed, Holds};

use crate::{
    project::{Expect, Project, script_test},
    snapshots::update,
};

#[test]
fn a_regression_may_fail_until_it_is_accepted_and_a_measure_must_be_emitted() {
    let project = Project::new(&script_test(
        "a",
        "cat said",
        "measures.gas = { on_regression = 'fail', minimum_previous_count = 1, margin = 0 }",
    ));

    for (said, accepts, conclusion, message) in [
        ("chaintape-measure gas=100", false, Holds, ""),
        (
            "chaintape-measure gas=101",
            false,
            Failed,
            "--accept-measures",
        ),
        ("chaintape-measure gas=101", true, Holds, ""),
        ("chaintape-measure gas=101", false, Holds, ""),
        (
            "chaintape-measure gas=102",
            false,
            Failed,
            "against 101 over the last 2 points",
        ),
        ("chaintape-measure gas=1,5", false, Failed, "a plain number"),
        ("", false, Failed, "did not emit the measure `gas`"),
    ] {
        project.write("said", said);
        project
            .run_with(|options| options.accepts_measures = accepts)
            .concludes(conclusion)
            .says(message);
    }
}

#[test]
fn a_run_of_many_points_is_compared_with_whole_runs_and_a_regression_updates_no_snapshot() {
    let rule = "snapshot = true\nmeasures.gas = { pattern = '(\\d+)', margin = 0.05, on_regression = 'fail' }";
    let project = Project::new(&script_test("t", "cat points", rule));
    let points =
        |first: &str, then: &str| project.write("points", &(first.repeat(10) + &then.repeat(10)));
    points("200\n", "21\n");
    (0..3).for_each(|_| drop(project.run_with(update).concludes(Holds)));
    points("21\n", "200\n");
    project.run_with(update).concludes(Holds);
    points("38\n", "360\n");

    let snapshot = project.read("snapshots/t.snap");
    let report = project.run_with(update).concludes(Failed).says("+80.1%");
    assert!(!report.tests[0].snapshot_updated);
    assert_eq!(project.read("snapshots/t.snap"), snapshot);
}
