//! What a stored result rests on, and when it stops counting.

use std::process::Command;

use chaintape_backtest::Conclusion::{Failed, Holds};

use crate::project::{Expect, Project, argument, fixture, script_test};

fn git(project: &Project, words: &str) {
    let identity = [
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "-c",
        "commit.gpgsign=false",
    ];
    let output = Command::new("git")
        .args(identity)
        .args(words.split(' '))
        .current_dir(project.path(""))
        .output();
    assert!(output.unwrap().status.success());
}

/// Why the latest run in the store says nothing of the project as it is.
fn why_stale(project: &Project) -> Option<String> {
    project
        .stored(None)
        .concludes(Holds)
        .why_stale(&project.load().unwrap(), true)
}

#[test]
fn a_result_whose_inputs_have_changed_passes_neither_a_resumed_run_nor_a_report() {
    let project = Project::new("[[tests]]\nname = 's'\nscenario = 's.yaml'\n");
    project.write(
        "bindings.yaml",
        "actors: [alice]\ncontracts: { vault: { artifact: V.json } }\n",
    );
    project.write("s.yaml", "actions: [{ include: part.yaml }]");
    project.write(
        "part.yaml",
        "- { caller: alice, call: 'vault.rescue(alice, 0)', expectRevert: only the owner }",
    );

    project.write("V.json", &fixture("artifacts/PatchedVault.json"));
    let is_left_out = || project.resume().tests[0].passed_earlier;
    project.run().concludes(Holds);
    for name in ["V.json", "bindings.yaml", "part.yaml"] {
        assert!(is_left_out());
        assert_eq!(why_stale(&project), None);
        project.write(name, &format!("{}\n", project.read(name)));
        assert!(
            why_stale(&project)
                .unwrap()
                .contains(&format!("{name} has changed"))
        );
        assert!(!is_left_out());
    }
    git(&project, "init");
    git(&project, "commit --allow-empty -m one");
    project.run().concludes(Holds);
    git(&project, "commit --allow-empty -m two");
    assert!(why_stale(&project).unwrap().contains("it ran on commit"));
    assert!(!is_left_out());
    project.write("V.json", &fixture("artifacts/Vault.json"));
    project.resume().concludes(Failed);
}

#[test]
fn a_new_source_file_makes_a_commands_result_stale_and_a_log_does_not() {
    for has_git in [false, true] {
        let project = Project::new(&script_test("a", "cat t/*.sh | sh", ""));
        project.write("t/a.sh", "true\n");
        if has_git {
            git(&project, "init");
            git(&project, "commit --allow-empty -m one");
        }
        project.run().concludes(Holds);
        project.write("run.log", "");
        assert_eq!(project.resume().concludes(Holds).passed_earlier(), 1);
        project.write("t/b.sh", "false\n");
        assert!(why_stale(&project).unwrap().contains("has changed"));
        project.resume().concludes(Failed);
    }
}

#[test]
fn another_test_argument_or_scenario_text_is_run_again_on_resume() {
    let project = Project::new(
        &(script_test("net", "test $NET = op", "") + "[[tests]]\nname = 's'\nscenario = 's.yaml'"),
    );
    let scenario = |number: u8| {
        project.write(
            "s.yaml",
            &format!("bindings: {{}}\nexpectedFinalState: {{block.number: {number}}}"),
        )
    };

    let run = |net, resume| {
        project.run_with(|options| {
            options.test_arguments = argument("NET", net);
            options.resume = resume;
        })
    };
    scenario(1);
    run("op", false).concludes(Holds);
    assert_eq!(run("op", true).concludes(Holds).passed_earlier(), 2);
    scenario(2);
    assert_eq!(run("op", true).concludes(Failed).passed_earlier(), 1);
    scenario(1);
    assert_eq!(run("base", true).concludes(Failed).passed_earlier(), 0);
}
