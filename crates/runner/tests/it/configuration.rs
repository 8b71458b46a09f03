//! Reading `chaintape.toml`, the files that it includes, owners and records.

use std::path::Path;

use chaintape_backtest::Conclusion::{Failed, Holds};
use chaintape_runner::{Expression, Records, Selection};

use crate::project::{Expect, FIXTURES, Project, script_test};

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
        let error = Project::new(text).load().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(!error.contains("CANARY"), "{error}");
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

        let selection = Selection {
            expressions: vec![Expression::parse("prêt").unwrap()],
            ..Selection::default()
        };
        let test = &project.run_only(selection, |_| {}).concludes(Holds).tests[0];
        assert_eq!(test.name, "dépôt à vue");
        assert_eq!(test.tags, ["command", "prêt"]);
        assert_eq!(test.owners, ["équipe"]);
    }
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

    let suite = project.load().unwrap();
    let selected = Selection::default().apply(&suite, &Records::default());
    assert_eq!(selected.tests.len(), 1);
    assert!(selected.warnings[0].contains("did you mean `manual`?"));
    project.write(
        "TESTOWNERS.json",
        r#"{"lending": {"tags": ["manual"]}, "lending": {}}"#,
    );
    assert!(
        project
            .load()
            .unwrap_err()
            .to_string()
            .contains("duplicate key")
    );
}

#[test]
fn only_a_test_that_has_passed_gets_a_record() {
    let project =
        Project::new(&(script_test("good", "sleep 0.1", "") + &script_test("bad", "false", "")));
    project.run().concludes(Failed);
    let suite = project.load().unwrap();
    let store = project.store();
    let records = project
        .runtime
        .block_on(Records::from_store(&store, &suite))
        .unwrap();
    assert_eq!(Vec::from_iter(records.tests.keys()), ["good"]);
    assert!(records.of("good").milliseconds >= 100);
    records.save(&suite.records).unwrap();
    assert_eq!(Records::load(&suite.records).unwrap(), records);
}

#[test]
fn the_records_of_the_first_release_open_and_those_of_a_later_one_are_refused() {
    let released = Records::load(&Path::new(FIXTURES).join("released/records.json")).unwrap();
    assert_eq!(released.tests.len(), 5);
    let project = Project::new("");
    project.write("records.json", r#"{ "version": 2, "tests": {} }"#);
    let error = Records::load(&project.path("records.json")).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("upgrade chaintape to read version 2")
    );
}
