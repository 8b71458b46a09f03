//! `test --job` and `report`: their files, the variables of a CI, and their exit codes.

use serde_json::json;

use crate::common::{Project, run, script_test, verdicts};

fn project() -> Project {
    Project::new(&(script_test("a", "true", "") + &script_test("b", "true", "")))
}

#[test]
fn gitlabs_jobs_are_merged_from_their_files_and_from_the_store() {
    let project = project();
    let alone = verdicts(&project.run("test --json").exits(0).json());
    for index in ["1", "2"] {
        let variables = [
            ("CI_NODE_INDEX", index),
            ("CI_NODE_TOTAL", "2"),
            ("CI_PIPELINE_ID", "7"),
        ];
        let job = run(project.line("test --job gitlab --json").envs(variables));
        project.write(&format!("{index}.json"), &job.exits(0).stdout);
    }
    for source in ["1.json 2.json", "", "--run-id 7"] {
        let report = project.run(&format!("report {source} --json")).exits(0);
        assert_eq!(verdicts(&report.json()), alone);
    }
    project
        .run("test --job gitlab")
        .exits(2)
        .says("CI_NODE_INDEX");
}

#[test]
fn a_file_with_no_result_of_this_run_is_no_pass() {
    let project = project();
    for job in ["1", "2"] {
        project.write(
            job,
            &project.run(&format!("test --json --job {job}/2")).stdout,
        );
    }
    project.write("killed", "");
    project.write(
        "early",
        r#"{"version": 1, "conclusion": "incomplete", "error": "no database"}"#,
    );
    project.run("report 1 2").exits(0).says("2 passed");
    project
        .run("report 1 killed")
        .exits(4)
        .says("job 2/2 is missing");
    project
        .run("report 1 early")
        .exits(4)
        .says("no database")
        .says("job 2/2 is missing");
    project
        .run("report chaintape.toml")
        .exits(2)
        .says("test --json");
    project.run("report --run-id 8").exits(4);
    project.run("report --run-id 7 1 2").exits(4).says("not 7");
    project.run("report 1 --junit j.xml").exits(4);
    assert!(project.read("j.xml").contains("job 2/2 is missing"));
    project
        .run("report 1 2 --grafana 1")
        .exits(2)
        .says("another kind");
}

#[test]
fn the_leg_and_the_try_come_from_variables() {
    let project = project();
    for name in ["CHAINTAPE_RUN_ATTEMPT", "GITHUB_RUN_ATTEMPT"] {
        let variables = [("CHAINTAPE_LEG", "x"), (name, "2")];
        let report = run(project.line("test --run-id 7 --json").envs(variables))
            .exits(0)
            .json();
        assert_eq!(report["attempt"], json!({ "leg": "x", "number": 2 }));
        assert_eq!(report["runId"], "7");
    }
}

#[test]
fn a_stale_result_is_exit_4() {
    let project = project();
    project.run("test").exits(0);
    project.run("report").exits(0);
    project.write("source.sh", "");
    project.run("report").exits(4).says("its result is stale");
}
