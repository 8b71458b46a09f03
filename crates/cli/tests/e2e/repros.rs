//! The tests that `repro` writes, under Forge with no node.

use crate::{
    bank::{Bank, forge, foundry_project},
    mainnet::{archive_node, data_of},
};

const STILL_SUCCEEDS: &str = "[FAIL: the transaction still succeeds]";

#[test]
fn a_thefts_test_fails_until_the_projects_build_stops_it() {
    let bank = Bank::new();
    let [_, theft, refused] = bank.mine([bank.deposit(1, 800), bank.sweep(2), bank.withdraw(2, 1)]);
    let Bank {
        project,
        anvil,
        address,
    } = &bank;
    let repro = |more: &str| {
        project.run(&format!(
            "repro --out test/repro --rpc-url {} {more}",
            anvil.url
        ))
    };
    let with = |patch: &str| repro(&format!("--tx {theft} --override {address}={patch}")).exits(0);
    repro(&format!("--tx {refused}"))
        .exits(2)
        .says("has reverted on chain");
    repro(&format!("--tx {theft}"))
        .exits(0)
        .says("forge test --match-contract");
    let test = || forge(project, "test --match-path 'test/repro/*'");
    test().exits(1).says(STILL_SUCCEEDS);
    with(&format!("'ListedBank({})'", anvil.accounts[0]));
    test().exits(0).says("[PASS]");
    with("SlowBank");
    test().exits(1).says(STILL_SUCCEEDS);
    with("Bank");
    test().exits(1).says(STILL_SUCCEEDS);

    let source = project.read("src/Bank.sol");
    let start = "function sweep() public virtual {";
    project.write(
        "src/Bank.sol",
        &source.replacen(
            start,
            &format!("{start} require(balances[msg.sender] > 0);"),
            1,
        ),
    );
    test().exits(1).says("outside the saved state");
    project.write(
        "src/Bank.sol",
        &source.replacen(start, &format!("{start} require(msg.sender == owner);"), 1),
    );
    let name = format!("test/repro/Tx{}.t.sol", &theft[2..10]);
    let edited = project
        .read(&name)
        .replace("It was sent", "Ours. It was sent");
    project.write(&name, &edited);
    repro(&format!("--tx {theft}"))
        .exits(0)
        .says("has been edited");
    assert_eq!(project.read(&name), edited);
    drop(bank.anvil);
    forge(&bank.project, "test --match-path 'test/repro/*'")
        .exits(0)
        .says("[PASS]");
}

#[test]
fn real_transactions_succeed_on_their_saved_state() {
    let node = archive_node();
    let project = foundry_project(&[]);
    let mut written = 0;
    for block in [4_370_000, 18_426_253, 25_229_957] {
        let data = data_of(block);
        let busy = data["receipts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|receipt| receipt["logs"].as_array().unwrap().len() > 1);
        for receipt in busy.take(2) {
            project
                .run(&format!(
                    "repro --tx {} --out test --rpc-url {}",
                    receipt["transactionHash"], node.url
                ))
                .exits(0);
            written += 1;
        }
    }
    drop(node);
    let run = forge(&project, "test").exits(1);
    // Forge lists each failure twice.
    assert_eq!(
        (written, run.stdout.matches(STILL_SUCCEEDS).count()),
        (6, 12),
        "{}",
        run.stdout
    );
}
