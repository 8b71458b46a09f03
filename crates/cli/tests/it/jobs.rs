//! Jobs, merged from their files.

use crate::common::{Project, run, script_test, verdicts};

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

#[test]
fn any_number_of_jobs_gives_the_report_of_one() {
    let project = project();
    let alone = verdicts(&project.run("test --json").exits(0).json());
    for count in [1, 2, 3, 11] {
        let job = |index: u32| {
            let mut line = project.line("test --job gitlab --json");
            let run = run(line
                .env("CI_NODE_INDEX", index.to_string())
                .env("CI_NODE_TOTAL", count.to_string())
                .env("CI_PIPELINE_ID", count.to_string()));
            project.write(&format!("{index}.json"), &run.exits(0).stdout);
            format!("{index}.json ")
        };
        let files: String = (1..=count).map(job).collect();
        for source in [files.as_str(), ""] {
            assert_eq!(
                verdicts(
                    &project
                        .run(&format!("report {source} --json"))
                        .exits(0)
                        .json()
                ),
                alone,
                "{count}"
            );
        }
    }
    project
        .run("test --job gitlab")
        .exits(2)
        .says("CI_NODE_INDEX");
}

#[test]
fn a_job_that_is_missing_or_saw_something_else_is_no_pass_and_a_rerun_replaces_its_part() {
    let project = project();
    let job = |file: &str, words: &str| {
        project.write(
            file,
            &project.run(&format!("test --json --job {words}")).stdout,
        )
    };
    project.write("broken", "");
    job("1", "1/2");
    job("2-failed", "2/2");
    std::fs::remove_file(project.path("broken")).unwrap();
    job("2-other-leg", "2/2");
    project.write(
        "2",
        &run(project
            .line("test --json --job 2/2")
            .env("CHAINTAPE_RUN_ATTEMPT", "2"))
        .stdout,
    );
    job("narrow", "2/2 --not-title a");
    job("elsewhere", "2/2 --run-id 7");
    project.write("killed", "");
    project
        .run("report 1")
        .exits(4)
        .says("job 2/2 is missing")
        .says("some of its blocks have no result");
    project
        .run("report 1 killed")
        .exits(4)
        .says("job 2/2 is missing");
    project
        .run("report 1 narrow")
        .exits(4)
        .says("saw selection");
    project.run("report 1 elsewhere").exits(4).says("of run 7");
    project.run("report 1 2-failed").exits(1);
    project.run("report 1 2-failed 2-other-leg").exits(1);
    project.run("report 1 2-failed 2").exits(0).says("3 passed");
    project
        .run("report chaintape.toml")
        .exits(2)
        .says("test --json");
    project.run("report --run-id 8").exits(4);
    project.run("report --run-id 7 1 2").exits(4).says("not 7");
    project
        .run("report 1 2 narrow")
        .exits(4)
        .says("saw selection");
    project.run("report 2 1 2-failed").exits(0);
    project.run("report 1 --junit j.xml").exits(4);
    assert!(project.read("j.xml").contains("job 2/2 is missing"));
    project
        .run("report 1 2 --grafana 1")
        .exits(2)
        .says("another kind");
}

#[test]
fn a_later_group_of_jobs_under_the_same_id_hides_no_earlier_one() {
    let project = project();
    project.write("broken", "");
    for words in ["1/2", "2/2", "1/2 --title a", "2/2 --title a"] {
        project.run(&format!("test --run-id 7 --job {words}"));
    }
    project
        .run("report --run-id 7")
        .exits(1)
        .says("a --run-id of their own");
}

#[test]
fn runs_with_other_test_arguments_or_tests_hide_no_failure() {
    let project = Project::new(
        &[
            script_test("a", "test $NET = op", ""),
            script_test("b", "true", ""),
        ]
        .concat(),
    );
    for (net, job) in [("base", 1), ("base", 2), ("op", 1), ("op", 2)] {
        let run = project.run(&format!(
            "test --run-id 7 -a NET={net} --job {job}/2 --json"
        ));
        project.write(&format!("{net}{job}"), &run.stdout);
    }
    for source in ["base1 base2 op1 op2", "--run-id 7"] {
        project
            .run(&format!("report {source}"))
            .exits(1)
            .says("test arguments");
    }
    project.run("test --run-id 8 --title a").exits(1);
    project.run("test --run-id 8 --title b").exits(0);
    project.run("report --run-id 8").exits(1);
    project.run("test --run-id 8 --title a -a NET=op").exits(0);
    project.run("report --run-id 8").exits(1);
    project.run("test --run-id 9 --title a").exits(1);
    run(project
        .line("test --run-id 9 -a NET=op")
        .env("CHAINTAPE_RUN_ATTEMPT", "2"))
    .exits(0);
    project.run("report --run-id 9").exits(0);
    project.write(
        "early",
        r#"{"version": 1, "conclusion": "incomplete", "error": "no database"}"#,
    );
    project
        .run("report op1 early")
        .exits(4)
        .says("no database")
        .says("job 2/2 is missing");
}
