use serde_json::json;

use crate::common::{Project, chaintape, column, run, script_test};

#[test]
fn the_projects_own_suite_passes_offline() {
    let store = tempfile::tempdir().unwrap();
    let store = crate::common::word(store.path().join("db"));
    let report = chaintape(&format!(
        "test --json --db-url {store} --unowned-snapshots fail"
    ))
    .exits(0)
    .json();
    assert!(
        column(&report["tests"], "outcome")
            .iter()
            .all(|outcome| outcome == "passed")
    );
}

#[test]
fn a_mistake_is_exit_2_and_a_doubt_is_a_warning() {
    Project::new("[general]\n\ndefualt_mode = 'live'")
        .run("test --list")
        .exits(2)
        .says("chaintape.toml:3:1: unknown key");
    Project::new(&script_test("a", "true", "tags = ['prêt']"))
        .run("test --list prêt /pret")
        .exits(0)
        .says("warning: ")
        .says("`pret`");
}

#[test]
fn the_nearest_configuration_is_found_and_paths_start_at_its_root() {
    let project = Project::new("");
    project.write(
        "sub/config/tests.toml",
        &script_test("here", "test -f config/tests.toml", ""),
    );
    project.write("sub/deep/file", "");
    run(project.line("test").current_dir(project.path("sub/deep")))
        .exits(0)
        .says("1 passed");
    project.run("test --config sub/config/tests.toml").exits(0);
    assert_eq!(
        project.run("test --json").exits(3).json()["tests"],
        json!([])
    );
}

#[test]
fn owners_go_by_tag_or_file_and_are_named_on_failure() {
    let project = Project::new(&format!(
        "[general]\ninclude = ['suites/*.toml']\n{}{}",
        script_test("a", "false", "tags = ['x']"),
        script_test("b", "true", "")
    ));
    project.write(
        "suites/lending.toml",
        &script_test("c", "true", "tags = ['x']"),
    );
    project.write(
        "TESTOWNERS.json",
        r#"{ "core": { "tags": ["x"] }, "lending": { "path_patterns": ["^suites/lend"] } }"#,
    );
    assert_eq!(
        project.run("owners lending").exits(0).stdout,
        "lending\tsuites/lending.toml\tc\tcommand x\n"
    );
    let owners: Vec<_> = project
        .run("owners --reverse 'title <> a'")
        .stdout
        .lines()
        .map(|line| line.split('\t').next().unwrap().to_owned())
        .collect();
    assert_eq!(owners, ["default", "core", "lending"]);
    project
        .run("owners lendign")
        .exits(2)
        .says("did you mean `lending`?");
    project
        .run("test --not-file lending.toml --match ^A$")
        .exits(1)
        .says("owner: core")
        .says("1 test in");
}

#[test]
fn jobs_split_by_the_exported_records_and_never_by_the_store() {
    let tests = [
        ("a", "true"),
        ("b", "true"),
        ("c", "true"),
        ("d", "sleep 1"),
    ]
    .map(|(name, script)| script_test(name, script, ""));
    let project = Project::new(&tests.concat());
    let share = |job: &str| {
        column(
            &project
                .run(&format!("test --list --json --job {job}"))
                .json()["tests"],
            "name",
        )
    };
    project.run("records --export").exits(3);
    project.run("test").exits(0);
    assert_eq!([share("1/2"), share("2/2")], [["a", "c"], ["b", "d"]]);

    project.run("records --export").exits(0);
    assert!(serde_json::from_str::<serde_json::Value>(&project.read("test-records.json")).unwrap()["tests"]["d"]["milliseconds"].as_u64() >= Some(1000));
    let records = json!({ "version": 1, "tests": { "d": { "milliseconds": 5000 } } });
    project.write("test-records.json", &records.to_string());
    assert_eq!((share("1/2"), share("2/2").len()), (vec![json!("d")], 3));
    project.run("test --job 5/5").exits(3);
    project.run("test --job 5/5 --allow-empty").exits(0);
    project.run("test --job 0/5").exits(2);
}
