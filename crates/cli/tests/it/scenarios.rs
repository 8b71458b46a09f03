use crate::common::{Project, chaintape, column, word};

#[test]
fn files_run_directly_and_a_fork_needs_its_cassette() {
    let report =
        chaintape("scenario fixtures/scenarios/lending/price-sweep.yaml fixtures/scenarios/lending/ledger.csv --json")
            .exits(0)
            .json();
    assert_eq!(column(&report["tests"], "outcome"), ["passed"; 5]);
    chaintape("scenario fixtures/scenarios/vault/theft.yaml")
        .exits(2)
        .says("no node to ask");
    chaintape("scenario fixtures/scenarios/vault/theft.yaml --cassette fixtures/vault.vcr.json")
        .exits(0);
}

#[test]
fn state_that_a_cassette_lacks_is_no_verdict() {
    let project = Project::new("");
    let cassette = word(xtask::root().join("fixtures/vault.vcr.json"));
    project.write(
        "s.yaml",
        "bindings: {fork: {block: 8}, actors: [nobody]}\nexpectedFinalState: {nobody.balance: 0}",
    );
    project
        .run(&format!("scenario s.yaml --cassette {cassette}"))
        .exits(4)
        .says("cannot load account")
        .says("--mode record");
}

#[test]
fn a_transaction_becomes_a_scenario_that_passes_and_can_fail() {
    let project = Project::new("");
    let source = format!(
        "--cassette {}",
        word(xtask::root().join("fixtures/vault.vcr.json"))
    );
    let theft = "0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091";
    let abi = word(xtask::solidity::artifact("Thief"));
    let write = format!("scenario --from-tx {theft} --abi {abi} --out bug.yaml {source}");
    project.run(&write).exits(0);
    project.run(&write).exits(2).says("exists");
    assert!(
        project
            .read("bug.yaml")
            .contains("target.steal(0x5fbdb2315678afecb367f032d93f642f64180aa3)")
    );
    project.run(&format!("scenario bug.yaml {source}")).exits(0);
    project.write(
        "bug.yaml",
        &(project.read("bug.yaml") + "    expectRevert: only the owner\n"),
    );
    project
        .run(&format!("scenario bug.yaml {source}"))
        .exits(1)
        .says("it should have reverted");
}

#[test]
fn an_exploit_keeps_the_check_that_it_broke_until_a_patch_stops_it() {
    let fixtures = xtask::root().join("fixtures");
    let vault = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
    let source = word(fixtures.join("vault.tape"));
    let artifact = |name| word(xtask::solidity::artifact(name));
    let theft = format!(
        "--from-tx 0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091 --cassette {source}"
    );
    for (name, kept) in [
        (
            "target",
            format!(
                "--target {vault} --abi {} --check 'this.balance >= totalDeposits()'",
                artifact("Vault")
            ),
        ),
        (
            "vault",
            format!("--checks {}", word(fixtures.join("checks/vault.yaml"))),
        ),
        (
            "target",
            format!("--target {vault} --assertion {}", artifact("VaultSolvency")),
        ),
    ] {
        let project = Project::new("");
        project
            .run(&format!("scenario {theft} {kept} --out bug.yaml"))
            .exits(0);
        assert!(!project.read("bug.yaml").contains("gas"));
        let run =
            |more: &str| project.run(&format!("scenario bug.yaml --cassette {source} {more}"));
        run("").exits(1).says("fails");
        run(&format!("--override {name}={}", artifact("Vault"))).exits(1);
        run(&format!("--override {name}={}", artifact("PatchedVault")))
            .exits(0)
            .says("has reverted");
        run(&format!("--override {name}={}", artifact("Token")))
            .exits(1)
            .says("no message or error");
    }
    Project::new("")
        .run(&format!(
            "scenario {theft} --target {vault} --check 'this.balance >= 0'"
        ))
        .exits(3)
        .says("none of these");
}
