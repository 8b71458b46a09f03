//! Ways in which a command could exit with 0 when it should not.

use std::fs;

use serde_json::json;

use crate::common::{Project, chaintape, column, run, script_test, word};

const VAULT: &str = "--target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --artifacts fixtures/artifacts --abi Vault";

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
    let project = Project::new("[[tests]]\nname = 'idle'\nscenario = 'idle.yaml'");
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
    project
        .run("scenario idle.yaml")
        .exits(3)
        .says("Never ran: the assertion bindings.yaml:3");
    project.run("scenario idle.yaml busy.yaml").exits(0);
    for command in ["scenario idle.yaml", "test"] {
        project
            .run(&format!("{command} --allow-unexercised"))
            .exits(0);
    }
}
