//! Suites of Solidity properties on real history.

use serde_json::Value;
use xtask::Tx;

use crate::{bank::Bank, common::column};

fn failures(report: &Value) -> Vec<Value> {
    column(&report["episodes"], "firstHash")
}

#[test]
fn suites_catch_their_planted_bugs_and_are_refused_unbound() {
    let bank = Bank::new();
    let [.., theft, _, _, slip] = bank.mine([
        bank.deposit(1, 800),
        bank.deposit(2, 80),
        bank.withdraw(1, 80),
        bank.sweep(3),
        bank.deposit(2, 8),
        bank.withdraw(2, 80),
        bank.withdraw(1, 13),
    ]);
    for suite in [
        "BankInvariants --bind bank=BANK",
        "EchidnaBank --args BANK",
        "'EchidnaBank(BANK)' --target BANK",
    ] {
        assert_eq!(
            failures(
                &bank
                    .backtest(&format!("--properties {suite} --json"))
                    .exits(1)
                    .json()
            ),
            [&*theft]
        );
        bank.backtest(&format!("--properties {suite} --to-block 4"))
            .exits(0)
            .says("The properties held on 3 transactions");
    }
    bank.backtest("--properties BankInvariants --bind bank=BANK")
        .says("invariant_solvent(): insolvent: 700 < 800")
        .says("repro: chaintape repro");
    let actors = format!("--bind 'actors=[{}]'", bank.anvil.accounts[1]);
    bank.backtest(&format!(
        "--properties BankInvariants --bind bank=BANK {actors}"
    ))
    .exits(1);
    assert_eq!(
        failures(
            &bank
                .backtest("--properties GhostInvariants --bind bank=BANK --json")
                .exits(1)
                .json()
        ),
        [&*slip]
    );
    bank.backtest(&format!(
        "--properties BankInvariants --bind bank=BANK --override BANK=GuardedBank --must-stop {theft} --to-block 7"
    ))
    .exits(0);

    bank.backtest("--properties BankInvariants")
        .exits(2)
        .says("--bind");
    bank.backtest("--properties BankInvariants --target BANK")
        .exits(2)
        .says("reads its own deployment of Bank");
    bank.backtest(&format!(
        "--properties EchidnaBank --target BANK --args {:#042x}",
        0
    ))
    .exits(2)
    .says("reads its own deployment of Bank");
    bank.backtest("--properties BankInvariants --bind bnak=BANK")
        .exits(2)
        .says("did you mean");
    bank.backtest("--properties ShellInvariants --bind bank=BANK --to-block 4")
        .exits(4)
        .says("vm.ffi is not supported");
    bank.backtest("--properties BankInvariants --bind bank=BANK --job 1/2")
        .exits(2)
        .says("cannot be split");
}

#[test]
fn a_suite_is_bound_whole_and_starts_from_the_chain() {
    let bank = Bank::new();
    let gift = Tx {
        from: 5,
        to: Some(bank.anvil.accounts[6].clone()),
        value: 10_u128.pow(21),
        ..Tx::default()
    };
    let [_, withdrawal, gift, _] = bank.mine([
        bank.deposit(1, 800),
        bank.withdraw(1, 80),
        gift,
        bank.deposit(1, 8),
    ]);
    let from = |block: u64, flags: String| {
        bank.project.run(&format!(
            "backtest --from-block {block} --rpc-url {} {flags} --json",
            bank.anvil.url
        ))
    };
    let address = &bank.address;
    let rich = &bank.anvil.accounts[5];
    bank.backtest("--properties TwoBanks --bind first=BANK")
        .exits(2)
        .says("reads its own deployment of Bank");
    let both = format!("--properties TwoBanks --bind first={address} --bind second={address}");
    assert_eq!(failures(&from(3, both).exits(1).json()), [&*withdrawal]);
    let watchful = format!(
        "--properties Watchful --bind bank={address} --bind rich={rich} --bind 'floor=9500 ether'"
    );
    assert_eq!(failures(&from(4, watchful).exits(1).json()), [&*gift]);
    bank.backtest(&format!(
        "--properties Watchful --target BANK --bind rich={rich}"
    ))
    .exits(1)
    .never_says("held");
}
