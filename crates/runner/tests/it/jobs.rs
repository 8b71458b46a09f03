//! Jobs, merged from their reports and from the store.

use chaintape_backtest::Conclusion::{Failed, Holds, Incomplete};
use chaintape_runner::{Attempt, Outcome, RunReport, Selection, TestResult};

use crate::project::{Expect, Project, argument, job, merged, script_test, titled};

fn project() -> Project {
    let backtest = "[[tests]]\nname = 'theft'\ncassette = '{fixtures}/vault.vcr.json'\n[tests.backtest]\nsplit = true\nexpect_failures = 1\n\
        target = '0x5FbDB2315678afecb367f032d93F642f64180aa3'\nfrom_block = 4\nto_block = 12\nassertion = '{fixtures}/artifacts/VaultSolvency.json'\n";
    Project::new(
        &[
            script_test("a", "true", ""),
            backtest.into(),
            script_test("b", "! test -f broken", ""),
        ]
        .concat(),
    )
}

/// A run's tests, without what they took.
fn verdicts(report: RunReport) -> Vec<TestResult> {
    let mut tests = report.concludes(Holds).tests;
    for test in &mut tests {
        test.milliseconds = 0;
        test.peak_memory = 0;
    }
    tests
}

#[test]
fn any_number_of_jobs_gives_the_report_of_one() {
    let project = project();
    let alone = verdicts(project.run());
    for count in [1, 2, 3, 11] {
        let run = |index| {
            project
                .run_only(job(&format!("{index}/{count}")), |options| {
                    options.run_id = Some(count.to_string())
                })
                .concludes(Holds)
        };
        let jobs: Vec<_> = (1..=count).map(run).collect();
        assert_eq!(verdicts(merged(&jobs)), alone, "{count}");
        assert_eq!(verdicts(project.stored(None)), alone, "{count}");
    }
}

#[test]
fn a_job_that_is_missing_or_saw_something_else_is_no_pass_and_a_rerun_replaces_its_part() {
    let project = project();
    project.write("broken", "");
    let first = project.run_only(job("1/2"), |_| {});
    let failed = project.run_only(job("2/2"), |_| {});
    std::fs::remove_file(project.path("broken")).unwrap();
    let other_leg = project.run_only(job("2/2"), |_| {});
    let rerun = project.run_only(job("2/2"), |options| options.attempt.number = 2);
    let without_a = Selection {
        not_titles: vec!["a".into()],
        ..job("2/2")
    };
    let narrow = project.run_only(without_a, |_| {});
    let elsewhere = project.run_only(job("2/2"), |options| options.run_id = Some("7".into()));

    merged([&first])
        .concludes(Incomplete)
        .says("job 2/2 is missing")
        .says("some of its blocks have no result");
    merged([&first, &narrow])
        .concludes(Incomplete)
        .says("saw selection");
    merged([&first, &elsewhere])
        .concludes(Incomplete)
        .says("of run 7");
    merged([&first, &failed]).concludes(Failed);
    merged([&first, &failed, &other_leg]).concludes(Failed);
    assert_eq!(
        merged([&first, &failed, &rerun])
            .concludes(Holds)
            .outcomes(),
        [Outcome::Passed; 3]
    );
    merged([&first, &rerun, &narrow])
        .concludes(Incomplete)
        .says("saw selection");
    merged([&rerun, &first, &failed]).concludes(Holds);
}

#[test]
fn a_later_group_of_jobs_under_the_same_id_hides_no_earlier_one() {
    let project = project();
    project.write("broken", "");
    for titles in [Vec::new(), vec!["a".to_owned()]] {
        for share in ["1/2", "2/2"] {
            let selection = Selection {
                titles: titles.clone(),
                ..job(share)
            };
            project.run_only(selection, |options| options.run_id = Some("7".into()));
        }
    }
    project
        .stored(Some("7"))
        .concludes(Failed)
        .says("a --run-id of their own");
}

#[test]
fn runs_with_other_test_arguments_or_tests_hide_no_failure() {
    let project =
        Project::new(&(script_test("a", "test $NET = op", "") + &script_test("b", "true", "")));
    let run = |selection, id: &str, net: Option<&str>, attempt| {
        project.run_only(selection, |options| {
            options.run_id = Some(id.into());
            options.test_arguments = net.map_or(Vec::new(), |net| argument("NET", net));
            options.attempt.number = attempt;
        })
    };
    let jobs = [
        ("base", "1/2"),
        ("base", "2/2"),
        ("op", "1/2"),
        ("op", "2/2"),
    ]
    .map(|(net, share)| run(job(share), "7", Some(net), 0));
    for whole in [merged(&jobs), project.stored(Some("7"))] {
        whole.concludes(Failed).says("test arguments");
    }

    run(titled("a"), "8", None, 0).concludes(Failed);
    run(titled("b"), "8", None, 0).concludes(Holds);
    project.stored(Some("8")).concludes(Failed);
    run(titled("a"), "8", Some("op"), 0).concludes(Holds);
    project.stored(Some("8")).concludes(Failed);

    run(titled("a"), "9", None, 0).concludes(Failed);
    run(Selection::default(), "9", Some("op"), 2).concludes(Holds);
    project.stored(Some("9")).concludes(Holds);
}

#[test]
fn only_a_later_try_of_the_same_leg_replaces_a_failure() {
    for selection in [job("1/1"), Selection::default()] {
        let project = Project::new(&script_test("a", "test $(cat result.log) = good", ""));
        let leg = |name: &str, result, number| {
            project.write("result.log", result);
            project.run_only(selection.clone(), |options| {
                options.run_id = Some("7".into());
                options.attempt = Attempt {
                    leg: name.into(),
                    number,
                };
            })
        };
        let mut reports = vec![leg("x", "bad", 1), leg("y", "good", 1), leg("y", "good", 2)];
        merged(&reports).concludes(Failed);
        project.stored(None).concludes(Failed);
        reports.push(leg("x", "good", 2));
        merged(&reports).concludes(Holds);
        project.stored(None).concludes(Holds);
    }
}
