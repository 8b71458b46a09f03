//! Checks, watches, overrides and projects, on the recorded vault.

use serde_json::json;

use crate::common::{Project, chaintape, column, word};

const VAULT: &str = "0x5fbdb2315678afecb367f032d93f642f64180aa3";
const SOURCE: &str = "--cassette fixtures/vault.vcr.json --abi fixtures/artifacts/Vault.json";

fn on_the_vault(more: &str) -> crate::common::Run {
    chaintape(&format!(
        "backtest --target {VAULT} --from-block 4 --to-block 12 {SOURCE} {more}"
    ))
}

#[test]
fn a_check_catches_the_theft_and_its_rerun_is_traced() {
    let check = "--check 'this.balance - totalDeposits() >= old(this.balance - totalDeposits())'";
    let run = on_the_vault(check)
        .exits(1)
        .says("FAILED block 9, transaction 1")
        .says("The check failed on 1 transaction.");
    let run = run.says("this.balance: 24000000000000000000 before, 12000000000000000000 after");
    let rerun = run
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    let traced = chaintape(&format!(
        "{rerun} --trace --assertion fixtures/artifacts/VaultSolvency.json"
    ))
    .exits(1);
    traced
        .says("rescue(0x")
        .says("[7249 gas] ◀ the check fails here")
        .says("Vault[0x5fbd] loses 12000000000000000000 (12 ether)")
        .says("Calls of staysSolvent():")
        .says("assertion → ph forkPreTx()");
    on_the_vault("--check 'totalDeposit() > 0'")
        .exits(2)
        .says("did you mean `totalDeposits`?")
        .says("^^^^^^^^^^^^");
    on_the_vault("")
        .exits(3)
        .says("nothing to check")
        .says("chaintape suggest");
}

#[test]
fn a_failure_does_not_hide_that_a_watch_had_no_value() {
    let both = "--check 'totalDeposits() == 0' --watch '1 / (totalDeposits() - totalDeposits())'";
    on_the_vault(both)
        .exits(1)
        .says("no result: ")
        .says("by zero");
    let report = on_the_vault(&format!("{both} --json")).json();
    assert!(
        report["transactions"][0]["errors"][0]
            .as_str()
            .unwrap()
            .contains("by zero")
    );
}

#[test]
fn watched_values_go_to_csv_and_json() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str| {
        let path = folder.path().join(name);
        on_the_vault(&format!(
            "--watch 'totalDeposits() / 1 ether' --watch '\"=A1,\"' --watch-out {}",
            word(&path)
        ))
        .exits(0);
        std::fs::read_to_string(path).unwrap()
    };
    let csv = write("values.CSV");
    let deposits: Vec<_> = csv
        .lines()
        .skip(1)
        .map(|line| line.split(',').nth(3).unwrap())
        .collect();
    assert_eq!(
        deposits,
        ["10", "15", "23", "20", "20", "24", "24", "22", "23", "22"]
    );
    assert!(csv.lines().nth(1).unwrap().ends_with(",\"'=A1,\""), "{csv}");
    assert_eq!(
        [write("values.CSV"), write("values.json")],
        [csv, write("values.json")]
    );
    let other = folder.path().join("cassette.json");
    std::fs::copy(xtask::root().join("fixtures/vault.vcr.json"), &other).unwrap();
    on_the_vault(&format!("--watch 1 --watch-out {}", word(&other)))
        .exits(2)
        .says("a file of another kind");
    let json: serde_json::Value = serde_json::from_str(&write("values.json")).unwrap();
    assert_eq!(
        json["transactions"][1]["values"]["totalDeposits() / 1 ether"],
        "15"
    );
}

#[test]
fn the_patch_changes_exactly_the_theft_and_the_assertion_then_holds() {
    let patch = format!("--override {VAULT}=fixtures/artifacts/PatchedVault.json");
    let run = on_the_vault(&format!(
        "{patch} --assertion fixtures/artifacts/VaultSolvency.json"
    ))
    .exits(1);
    let run = run
        .says("BROKEN block 9, transaction 1")
        .says("status: success on chain, failure (only the owner) with the new code");
    run.says("The new code ran in 11 transactions: it breaks 1, and changes 0 others in more than gas. The assertion held on 8 transactions.");

    on_the_vault(&patch.replace("aa3=", "aa4="))
        .exits(3)
        .says("NEVER CALLED")
        .says("Never ran");
    let same = on_the_vault(&format!(
        "--override {VAULT}=fixtures/artifacts/Vault.json --json"
    ))
    .exits(0)
    .json();
    assert!(
        column(&same["transactions"], "differences")
            .iter()
            .all(serde_json::Value::is_null)
    );
    on_the_vault(&format!(
        "--override {VAULT}=fixtures/artifacts/Breaker.json"
    ))
    .exits(2)
    .says("fill in its immutables");
}

#[test]
fn a_project_runs_every_adopter_in_one_pass() {
    let project = Project::new("");
    let root = xtask::root();
    for (name, source) in [
        ("VaultSolvency", "VaultSolvency.a.sol"),
        ("Tripwire", "Wires.sol"),
    ] {
        project.write(
            &format!("out/{source}/{name}.json"),
            &std::fs::read_to_string(xtask::solidity::artifact(name)).unwrap(),
        );
    }
    let text = format!(
        "\u{feff}environment = 'staging'\r\n[contracts.vault]\naddress = '{VAULT}'\nname = 'Vault'\n\
        [[contracts.vault.assertions]]\nfile = 'assertions/src/VaultSolvency.a.sol'\n\
        [contracts.router]\naddress = '0xe7f1725E7734CE288F8367e1Bb143E90bb3F0512'\nname = 'Router'\n\
        [[contracts.router.assertions]]\nfile = 'src/Wires.sol:Tripwire'\nargs = ['registerTxEndTrigger(bytes4)', '0x{:064}']\n",
        0
    );
    let run = |text: &str| {
        project.write("assertions/credible.toml", text);
        let cassette = word(root.join("fixtures/vault.vcr.json"));
        project.run(&format!(
            "backtest --credible assertions/credible.toml --from-block 4 --to-block 12 --cassette {cassette} --json"
        ))
    };
    let report = run(&text).exits(1).json();
    let failed = report["transactions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["outcome"] == "failed");
    assert_eq!(
        json!(
            failed
                .map(|row| json!([row["block"], row["failures"][0]["function"]]))
                .collect::<Vec<_>>()
        ),
        json!([
            [5, "Router: Tripwire.tripped()"],
            [8, "Router: Tripwire.tripped()"],
            [9, "Vault: VaultSolvency.staysSolvent()"]
        ])
    );
    // Foundry puts a second source of the same name one folder down.
    let compiled = |name: &str, source: &str| {
        let metadata = format!(
            r#"{{"metadata": {{"settings": {{"compilationTarget": {{"{source}": "VaultSolvency"}}}}}},"#
        );
        std::fs::read_to_string(xtask::solidity::artifact(name))
            .unwrap()
            .replacen('{', &metadata, 1)
    };
    project.write(
        "out/VaultSolvency.a.sol/VaultSolvency.json",
        &compiled("TwoFunctions", "assertions/old/VaultSolvency.a.sol"),
    );
    project.write(
        "out/src/VaultSolvency.a.sol/VaultSolvency.json",
        &compiled("VaultSolvency", "assertions/src/VaultSolvency.a.sol"),
    );
    assert_eq!(run(&text).exits(1).json(), report);
    run(&text.replace("Wires", "Absent"))
        .exits(2)
        .says("credible.toml:11:8")
        .says("run `forge build`");
    run(&text.replace("args", "Args"))
        .exits(2)
        .says("did you mean `args`?");
}
