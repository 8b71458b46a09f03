//! Ways in which the runner could pass what it should not, or show a key.

use std::{fs, process::Command};

use serde_json::json;

use crate::common::{Project, chaintape, column, run, script_test, word};

const VAULT: &str = "--target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --artifacts fixtures/artifacts --abi Vault";

fn artifact(name: &str) -> String {
    fs::read_to_string(xtask::solidity::artifact(name)).unwrap()
}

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
        .current_dir(&project.0)
        .output();
    assert!(output.unwrap().status.success());
}

#[test]
fn keys_of_a_projects_files_and_of_a_command_reach_no_report() {
    let keys = [
        "Zx9QmT4vLp8RwK2nB7cYh3Jd",
        "Hh2WkQ8sLd4PzR7vNb1XcM5t",
        "Tt6YbV3nQw9KsE2hJm8LdF4r",
        "sausage",
    ];
    let words = "legal winner thank year wave sausage worth useful legal winner thank yellow";
    let script = format!(
        "cat .env foundry.toml; echo cast --rpc-url https://node.example/v2/{}; exit $CODE",
        keys[2]
    );
    let project = Project::new(&script_test("a", &script, "snapshot = true"));
    project.write(
        ".env",
        &format!(
            "\u{feff}export NODE='{}' # main\r\nMNEMONIC={words}\r\n",
            keys[0]
        ),
    );
    project.write(
        "foundry.toml",
        &format!(
            "[rpc_endpoints]\nmain = {{ endpoint = \"https://node.example/{}\" }}\n",
            keys[1]
        ),
    );
    project.run("test -a CODE=0 --update-snapshots").exits(0);
    let printed = project
        .run("test -a CODE=1 --html t.html --junit t.xml")
        .exits(1)
        .says("[redacted]");
    let files = [
        "t.html",
        "t.xml",
        "snapshots/a.snap",
        ".chaintape/chaintape.db",
    ]
    .map(|name| fs::read(project.path(name)).unwrap());
    for bytes in files.into_iter().chain([printed.stdout.into_bytes()]) {
        assert!(
            keys.iter()
                .all(|key| !String::from_utf8_lossy(&bytes).contains(key))
        );
    }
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
    project.write("V.json", &artifact("PatchedVault"));
    let is_left_out =
        || project.run("test --resume --json").json()["tests"][0]["passedEarlier"] == true;
    project.run("test").exits(0);
    for name in ["V.json", "bindings.yaml", "part.yaml"] {
        assert!(is_left_out());
        project.run("report").exits(0);
        project.write(name, &format!("{}\n", project.read(name)));
        project
            .run("report")
            .exits(4)
            .says(&format!("{name} has changed"));
        assert!(!is_left_out());
    }
    let git = |words| git(&project, words);
    git("init");
    git("commit --allow-empty -m one");
    project.run("test").exits(0);
    git("commit --allow-empty -m two");
    project.run("report").exits(4).says("it ran on commit");
    assert!(!is_left_out());
    project.write("V.json", &artifact("Vault"));
    project.run("test --resume").exits(1);
}

#[test]
fn a_new_source_file_makes_a_commands_result_stale_and_a_log_does_not() {
    for has_git in [false, true] {
        let project = Project::new(&script_test("a", "cat t/*.sh | sh", ""));
        project.write("t/a.sh", "true\n");
        for words in ["init", "commit --allow-empty -m one"]
            .iter()
            .filter(|_| has_git)
        {
            git(&project, words);
        }
        project.run("test").exits(0);
        project.write("run.log", "");
        project
            .run("test --resume")
            .exits(0)
            .says("1 passed earlier");
        project.write("t/b.sh", "false\n");
        project.run("report").exits(4).says("stale");
        project.run("test --resume").exits(1);
    }
}

#[test]
fn only_a_later_try_of_the_same_leg_replaces_a_failure() {
    for job in ["--job 1/1", ""] {
        let project = Project::new(&script_test("a", "test $LEG = good", ""));
        let leg = |name: &str, result: &str, attempt: &str| {
            let mut command = project.line(&format!("test {job} --run-id 7 --json"));
            command.envs([
                ("LEG", result),
                ("CHAINTAPE_LEG", name),
                ("GITHUB_RUN_ATTEMPT", attempt),
            ]);
            project.write(&format!("{name}{attempt}.json"), &run(&mut command).stdout);
        };
        leg("x", "bad", "1");
        leg("y", "good", "1");
        leg("y", "good", "2");
        project.run("report x1.json y1.json y2.json").exits(1);
        project.run("report").exits(1);
        leg("x", "good", "2");
        project
            .run("report x1.json y1.json y2.json x2.json")
            .exits(0);
        project.run("report").exits(0);
    }
}

#[test]
fn a_run_has_one_exit_code_from_the_terminal_its_json_and_the_store() {
    let tests = [
        script_test("quick", "true", ""),
        script_test("slow", "sleep 60", ""),
        script_test("late", "true", ""),
    ];
    let project = Project::new(&tests.concat());
    project.write("snapshots/orphan.snap", "");
    for (words, code) in [
        ("--title quick --unowned-snapshots fail", 1),
        ("false --allow-empty", 0),
        ("false", 3),
        (
            "-j 1 --not-title quick --global-timeout 0.3 --junit t.xml",
            4,
        ),
    ] {
        fs::remove_dir_all(project.path(".chaintape")).ok();
        project.write(
            "run.json",
            &project
                .run(&format!("test {words} --json"))
                .exits(code)
                .stdout,
        );
        project.run("report run.json").exits(code);
        project.run("report").exits(code);
    }
    assert_eq!(
        column(&project.run("report --json").json()["tests"], "outcome"),
        ["error", "error"]
    );
    assert!(!project.read("t.xml").contains("<skipped"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_failure_outranks_a_full_disk() {
    let project = Project::new(&script_test("a", "false", ""));
    let backtest = format!(
        "backtest {VAULT} --assertion VaultSolvency --cassette fixtures/vault.tape --from-block 4"
    );
    for (mut command, code) in [
        (project.line("test"), 1),
        (project.line("report --json"), 1),
        (
            crate::common::line(&format!("{backtest} --to-block 12 --json")),
            1,
        ),
        (crate::common::line(&format!("{backtest} --to-block 8")), 4),
    ] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        run(command.stdout(full))
            .exits(code)
            .says("cannot write the result");
    }
}

#[test]
fn each_function_is_counted_and_a_selector_that_the_target_lacks_is_refused() {
    let backtest = |signature: &str, more: &str| {
        let selector = &alloy_primitives::keccak256(signature).to_string()[..10];
        let range = "--cassette fixtures/vault.tape --from-block 4 --to-block 7";
        chaintape(&format!(
            "backtest {VAULT} {range} --assertion Selective --args {selector} {more}"
        ))
    };
    // Three deposits, and two withdrawals of which one reverts.
    let functions = &backtest("withdraw(uint256)", "--json").exits(0).json()["checks"];
    let ran = |name: &str| {
        functions
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["function"] == name)
            .map(|own| &own["ran"])
    };
    assert_eq!(
        [ran("always()"), ran("seldom()")],
        [Some(&json!(4)), Some(&json!(1))]
    );
    backtest("rescue(address,uint256)", "")
        .exits(0)
        .says("Never ran: `seldom()` of the assertion");
    backtest("rescue(address,uint)", "")
        .exits(2)
        .says("the trigger of seldom() waits for the selector");
    let named = "--selector seldom --check 'this.balance > 0'";
    backtest("rescue(address,uint256)", named)
        .exits(3)
        .says("Never ran: the assertion `Selective on 0x5fbd");
    backtest(
        "rescue(address,uint256)",
        &format!("{named} --allow-unexercised"),
    )
    .exits(0)
    .says("Never ran");
    chaintape(
        "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa4 --check true --tx 0x00",
    )
    .exits(2)
    .says("checksum");
}

#[test]
fn an_assertion_that_no_scenario_of_a_run_triggers_is_no_pass() {
    let project = Project::new(
        "[[tests]]\nname = 'idle'\nscenario = 'idle.yaml'\n[[tests]]\nname = 'busy'\nscenario = 'busy.yaml'\n",
    );
    let [vault, assertion] =
        ["Vault", "VaultSolvency"].map(|name| word(xtask::solidity::artifact(name)));
    let assertions = format!("assertions: [{{ artifact: {assertion}, adopter: vault }}]");
    project.write(
        "bindings.yaml",
        &format!(
            "actors: {{ alice: {{ ether: 1 ether }} }}\ncontracts: {{ vault: {{ artifact: {vault} }} }}\n{assertions}"
        ),
    );
    project.write("idle.yaml", "expectedFinalState: { vault.balance: 0 }");
    project.write(
        "busy.yaml",
        "actions: [{ caller: alice, call: vault.deposit(alice), value: 5 }]",
    );
    for (alone, both) in [
        ("scenario idle.yaml", "scenario idle.yaml busy.yaml"),
        ("test --title 'idle: idle'", "test"),
    ] {
        project
            .run(alone)
            .exits(3)
            .says("Never ran: the assertion bindings.yaml:3");
        project
            .run(&format!("{alone} --allow-unexercised"))
            .exits(0);
        project.run(both).exits(0);
    }
}
