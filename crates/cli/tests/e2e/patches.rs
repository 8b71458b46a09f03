//! Patched histories, against what Anvil makes of the same transactions on the patched code.

use alloy_primitives::{B256, U256, keccak256};
use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{bank::Bank, common::column};

/// Twelve blocks of deposits, withdrawals of which some are too large, and a sweep now and then.
fn history(bank: &Bank) -> Vec<Vec<Tx>> {
    let tx = |number: u8| {
        let [who, kind, wei, ..] = keccak256([number]).0;
        let who = 1 + usize::from(who % 5);
        let wei = 100 + u128::from(wei);
        match kind % 12 {
            0..6 => bank.deposit(who, wei),
            6..11 => bank.withdraw(who, wei),
            _ => bank.sweep(who),
        }
    };
    // The last always succeeds, so that its watches show the final state.
    let blocks = (0..12).map(|block| (0..6).map(|place| tx(6 * block + place)).collect());
    blocks.chain([vec![bank.withdraw(1, 0)]]).collect()
}

fn mine(anvil: &Anvil, blocks: &[Vec<Tx>]) -> Value {
    blocks
        .iter()
        .flat_map(|block| anvil.mine(block).unwrap())
        .collect()
}

#[test]
fn statuses_and_storage_are_those_of_anvil_on_the_patched_code() {
    let bank = Bank::new();
    let blocks = history(&bank);
    let real = mine(&bank.anvil, &history(&bank));
    let entry = |slot: u8, who: &String| {
        keccak256(
            [
                who.parse::<alloy_primitives::Address>()
                    .unwrap()
                    .into_word(),
                B256::with_last_byte(slot),
            ]
            .concat(),
        )
    };
    let entries = bank.anvil.accounts[1..6]
        .iter()
        .flat_map(|who| [1, 3].map(|slot| entry(slot, who)));
    let slots = Vec::from_iter((0..4).map(B256::with_last_byte).chain(entries));
    let watches = String::from_iter(
        slots
            .iter()
            .map(|slot| format!(" --watch 'storage({})'", U256::from_be_bytes(slot.0))),
    );
    for (patch, migration) in [
        ("GuardedBank", None),
        ("OnceBank", None),
        ("CappedBank", Some("4000")),
        ("CountingBank", None),
    ] {
        let twin = Anvil::start(&[]).unwrap();
        bank.deploy_on(&twin);
        twin.rpc(
            "anvil_setCode",
            json!([bank.address, bank.code(patch, "deployedBytecode")]),
        )
        .unwrap();
        if let Some(most) = migration {
            twin.mine(&[Tx::call(0, &bank.address, "initializeV2(uint256)", &[most]).unwrap()])
                .unwrap();
        }
        let patched = mine(&twin, &blocks);
        assert_eq!(
            column(&patched, "transactionHash"),
            column(&real, "transactionHash")
        );

        let initializer = migration
            .map(|most| format!("--initializer 'initializeV2({most})'"))
            .unwrap_or_default();
        let report = bank
            .backtest(&format!(
                "--target BANK --override BANK={patch} {initializer} {watches} --watch this.balance --json"
            ))
            .json();
        let rows = report["transactions"].as_array().unwrap();
        let flips = rows
            .iter()
            .map(|row| row["differences"][0]["field"] == "status");
        let statuses = Vec::from_iter(
            column(&real, "status")
                .into_iter()
                .zip(column(&patched, "status")),
        );
        assert_eq!(
            Vec::from_iter(flips),
            Vec::from_iter(statuses.iter().map(|(was, is)| was != is)),
            "{patch}"
        );
        let broken = statuses
            .iter()
            .filter(|(was, is)| was == "0x1" && is == "0x0")
            .count();
        assert_eq!(report["brokenTransactions"], broken, "{patch}");
        assert_eq!(
            column(&report["transactions"], "outcome")
                .iter()
                .filter(|own| *own == "broken")
                .count(),
            broken
        );
        assert_eq!(
            (broken == 0, report["conclusion"] == "holds"),
            (patch == "CountingBank", patch == "CountingBank")
        );

        let number = |word: Value| json!(serde_json::from_value::<U256>(word).unwrap().to_string());
        let stored = slots.iter().map(|slot| {
            twin.rpc("eth_getStorageAt", json!([bank.address, slot, "latest"]))
                .unwrap()
        });
        let balance = twin
            .rpc("eth_getBalance", json!([bank.address, "latest"]))
            .unwrap();
        assert_eq!(
            rows[rows.len() - 1]["values"],
            Value::from_iter(stored.chain([balance]).map(number)),
            "{patch}"
        );
    }
}

#[test]
fn first_causes_come_before_their_knock_on_effects() {
    let bank = Bank::new();
    bank.mine([
        bank.deposit(1, 100),
        bank.deposit(1, 100),
        bank.withdraw(1, 150),
        bank.deposit(2, 100),
    ]);
    let run = bank
        .backtest("--override BANK=OnceBank --markdown r.md")
        .exits(1);
    let lines = Vec::from_iter(run.stdout.lines());
    assert!(
        lines[0].starts_with("BROKEN 1 transaction in deposit: Again()")
            && lines[0].contains(&bank.anvil.accounts[1]),
        "{}",
        run.stdout
    );
    assert!(
        lines[1].starts_with("KNOCK-ON 1 transaction in withdraw: too much"),
        "{}",
        run.stdout
    );
    assert!(
        bank.project
            .read("r.md")
            .contains("repro: chaintape repro --tx")
    );
    let rerun = lines
        .iter()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    bank.project
        .run(rerun)
        .exits(1)
        .says("✗ Again()")
        .says("at src/Bank.sol:49: if (hasDeposited[msg.sender]) revert Again();");
    bank.backtest("--override BANK=OnceBank --isolated")
        .exits(0);
    bank.backtest("--override BANK=CappedBank --initializer 'initializeV2(300)'")
        .exits(0);
    bank.backtest(&format!(
        "--override BANK=CappedBank --initializer 'initializeV2(300)' --initializer-from {}",
        bank.anvil.accounts[1]
    ))
    .exits(2)
    .says("not the owner");
    bank.backtest("--override BANK=CappedBank --initializer 'initialize(300)'")
        .exits(2)
        .says("initializeV2");
}

#[test]
fn a_patch_passes_if_it_stops_what_it_must_and_breaks_nothing_else() {
    let bank = Bank::new();
    let [honest, theft, ..] = bank.mine([
        bank.deposit(1, 800),
        bank.sweep(2),
        bank.withdraw(1, 100),
        bank.sweep(0),
    ]);
    let run = |patch: &str, hash: &str| {
        bank.backtest(&format!("--override BANK={patch} --must-stop {hash}"))
    };
    run("GuardedBank", &theft)
        .exits(0)
        .says(&format!("STOPPED {theft}: NotOwner("))
        .never_says("BROKEN")
        .says("a knock-on effect on 1 later transaction");
    run("CountingBank", &theft).exits(1).says("NOT STOPPED");
    run("GuardedBank", &format!("{theft},{honest}"))
        .exits(1)
        .says(&format!("NOT STOPPED {honest}"));
    run("GuardedBank", &format!("{theft},{}", B256::ZERO))
        .exits(1)
        .says("not among the transactions");
    run(&format!("'ListedBank({})'", bank.anvil.accounts[9]), &theft)
        .exits(1)
        .says("BROKEN 1 transaction in sweep: not listed");
    run("SlowBank", &format!("{theft} --to-block 4"))
        .exits(1)
        .says("only needs more gas");
    run("HungryBank", &format!("{theft} --to-block 4"))
        .exits(1)
        .says("only needs more gas");
    run("DemandingBank", &theft)
        .exits(1)
        .says("pays out less than it did");

    let test = |patch: &str| {
        let keys = format!(
            "from_block = 2, override = ['{}={patch}'], must_stop = '{theft}'",
            bank.address
        );
        let chain = format!("[ethereum]\nrpc_url = '{}'", bank.anvil.url);
        bank.project.write(
            "chaintape.toml",
            &format!(
                "{chain}\n[[tests]]\nname = 'patch'\nchain = 'ethereum'\nsnapshot = false\nbacktest = {{ {keys} }}"
            ),
        );
        bank.project.run("test --mode live")
    };
    test("GuardedBank").exits(0);
    test("CountingBank").exits(1).says("must revert");
}

#[test]
fn a_storage_collision_fails_though_no_transaction_shows_it() {
    let bank = Bank::new();
    bank.mine([bank.sweep(1)]);
    bank.backtest("--override BANK=ShiftedBank")
        .exits(1)
        .says("COLLISION")
        .says("`owner` moves from slot 0x0 to slot 0x1");
    bank.backtest("--override BANK=CountingBank").exits(0);
}

#[test]
fn a_second_thief_who_had_come_too_late_is_no_knock_on_effect() {
    let bank = Bank::new();
    let take = |who| Tx::call(who, &bank.address, "take(uint256)", &["800"]).unwrap();
    let [_, theft, ..] = bank.mine([bank.deposit(1, 800), take(2), bank.withdraw(1, 100)]);
    bank.backtest(&format!("--override BANK=PickyBank --must-stop {theft}"))
        .exits(0)
        .says("KNOCK-ON block 4");
    let bank = Bank::new();
    bank.mine([bank.deposit(1, 800), take(2), take(3)]);
    bank.backtest(&format!("--override BANK=PickyBank --must-stop {theft}"))
        .exits(1)
        .says("changes none of its storage");
}

#[test]
fn a_write_to_an_empty_entry_of_an_old_mapping_is_a_change() {
    let bank = Bank::new();
    bank.mine([bank.deposit(1, 800)]);
    bank.backtest("--override BANK=GenerousBank")
        .exits(1)
        .says("unchanged on chain, 0xde0b6b3a7640000 with the new code");
}

#[test]
fn a_history_that_differs_too_much_stops_and_says_where() {
    let bank = Bank::new();
    (0..7).for_each(|_| {
        drop(
            bank.anvil
                .mine(&Vec::from_iter((0..100).map(|_| bank.deposit(1, 1))))
                .unwrap(),
        )
    });
    // The 589th deposit, in block 7, passes the limit.
    let report = bank
        .backtest("--override BANK=SprawlingBank --json")
        .exits(4)
        .json();
    assert_eq!(
        (
            &report["gaps"][0]["fromBlock"],
            &report["gaps"][0]["toBlock"]
        ),
        (&json!(7), &json!(8))
    );
    assert!(
        report["gaps"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("more than 100000 values differ")
    );
}
