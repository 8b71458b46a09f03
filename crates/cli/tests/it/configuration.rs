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
fn a_mistake_has_its_file_line_and_a_suggestion_but_no_key() {
    for (text, expected) in [
        (
            "[general]\n\ndefualt_mode = 'live'",
            "chaintape.toml:3:1: unknown key `defualt_mode`; did you mean `default_mode`?",
        ),
        (
            "[general]\ndefault_mode = 'fixtures'",
            "did you mean `fixture`?",
        ),
        (
            "[general]\ndefault_filter = 'a &&'",
            "chaintape.toml:2:18: in default_filter: expected a tag",
        ),
        ("[general]\ninclude = ['none/*.toml']", "no file matches"),
        ("[etherium]", "did you mean `ethereum`?"),
        (
            "[ethereum]\nrpc_ulr = 'https://node.example/CANARY'",
            "did you mean `rpc_url`?",
        ),
        (
            "[ethereum]\nrps = 'https://node.example/CANARY'",
            "chaintape.toml:2:7",
        ),
        ("[[tests]]\nname = 'a'", "needs exactly one of"),
        (
            "[[tests]]\nname = 'a'\ncommand = 'true'",
            "chaintape.toml:3:11",
        ),
        (
            "[[tests]]\nname = 'a'\ncommand = ['true']\ntags = ['two words']",
            "one word",
        ),
        (
            &script_test("a", "true", "").repeat(2),
            "has a test named `a` already",
        ),
        (
            &(script_test("a b", "true", "snapshot = true")
                + &script_test("A:B", "true", "snapshot = true")),
            "would share the snapshot",
        ),
    ] {
        Project::new(text)
            .run("test --list")
            .exits(2)
            .says(expected)
            .never_says("CANARY");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let configuration = script_test(
        "dépôt à vue",
        "echo one\necho two",
        "tags = ['prêt']\nstdout_matches = '^one\\ntwo'",
    );
    let owners = "{\n  \"équipe\": { \"tags\": [\"prêt\"] }\n}\n";
    for save in [str::to_owned, |text: &str| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    }] {
        let project = Project::new(&save(&configuration));
        project.write("TESTOWNERS.json", &save(owners));
        let test = &project.run("test prêt --json").exits(0).json()["tests"][0];
        assert_eq!(
            json!([test["name"], test["tags"], test["owners"]]),
            json!(["dépôt à vue", ["command", "prêt"], ["équipe"]])
        );
    }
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

#[test]
fn a_file_may_be_included_twice_but_an_owner_not_named_twice() {
    let project = Project::new(
        "[general]\ninclude = ['suites/*.toml', 'suites/a.toml']\ndefault_filter = '/manaul'",
    );
    project.write(
        "suites/a.toml",
        "[[tests]]\nname = 'a'\ntags = ['manual']\ncommand = ['true']",
    );
    project
        .run("test --list")
        .exits(0)
        .says("did you mean `manual`?");
    project.write(
        "TESTOWNERS.json",
        r#"{"lending": {"tags": ["manual"]}, "lending": {}}"#,
    );
    project.run("test --list").exits(2).says("duplicate key");
}
