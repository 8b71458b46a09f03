//! Carried and cached state never change a report.

use std::{process::Stdio, thread::sleep, time::Duration};

use serde_json::json;
use xtask::{Anvil, Tx};

use crate::{
    common::{Project, chaintape, column, word},
    dex_chain::{assert_finds_the_planted, backtest_of},
    shared,
};

const CACHED: &str = "--cache-size 100 --db-url cache.db";

#[test]
fn a_report_is_the_same_cold_cached_resumed_and_recorded_at_any_number_of_threads() {
    let chain = shared().dex_chain(100).unwrap();
    let project = Project::new("");
    let node = shared().provider(&chain.node.url, &["--cache"]).unwrap();
    let backtest =
        |url: &str, more: &str| format!("{} --rpc-url {url} {more}", backtest_of(&chain));
    let run = |more: &str| {
        let calls = || node.stats().unwrap()["calls"].as_u64().unwrap();
        let before = calls();
        let run = project.run(&backtest(&node.url, more)).exits(1);
        (run, calls() - before)
    };
    let (cold, cold_calls) = run(&format!("{CACHED} -j 1"));
    assert_finds_the_planted(&chain, &cold.json());
    let (second, second_calls) = run(&format!("{CACHED} -j 8"));
    // On a dev node, what the assertion reads is asked for again: the accounts and the slots of each block.
    assert!(
        second_calls < 2 * 100 + 20,
        "{second_calls} calls after {cold_calls}"
    );
    assert!(second.stdout == cold.stdout);
    for more in [
        "-j 8",
        "-j 8 --cassette dex.json --mode record",
        "-j 1 --cassette dex.json",
    ] {
        assert!(run(more).0.stdout == cold.stdout, "{more}");
    }

    let blocks = || {
        project.run("cache --db-url cache.db --json").json()["blocks"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(blocks(), 100);
    project
        .run("cache --db-url cache.db --clear")
        .says("0 blocks");
    let slow = shared()
        .provider(&node.url, &["--latency-ms", "100"])
        .unwrap();
    let mut child = project
        .line(&backtest(&slow.url, CACHED))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while blocks() == 0 && child.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let (resumed, resumed_calls) = run(CACHED);
    assert!(resumed.stdout == cold.stdout && resumed_calls < cold_calls);
}

/// A probe whose slot 1 is set to `other` behind the chain's back, for the second of its four calls only.
pub(crate) fn chain_with(value: &str, other: u8) -> (Anvil, String) {
    let anvil = Anvil::start(&[]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    for block in 0..4 {
        anvil
            .mine(&[Tx::call(0, &probe, "set(uint256)", &[value]).unwrap()])
            .unwrap();
        if block < 2 {
            let other = if block == 0 { other } else { 0 };
            anvil
                .rpc(
                    "anvil_setStorageAt",
                    json!([probe, "0x1", format!("0x{other:064x}")]),
                )
                .unwrap();
        }
    }
    (anvil, probe)
}

#[test]
fn neither_another_history_nor_a_change_between_blocks_is_taken_from_earlier_state() {
    let folder = tempfile::tempdir().unwrap();
    for (value, other) in [("1", 5), ("2", 6)] {
        let (anvil, probe) = chain_with(value, other);
        let source = format!(
            "--rpc-url {} --cache-size 1 --db-url {}",
            anvil.url,
            word(folder.path().join("cache.db"))
        );
        let watches = "--abi fixtures/artifacts/Probe.json --watch value() --watch other()";
        for _ in 0..2 {
            let report = chaintape(&format!(
                "backtest --target {probe} --from-block 2 --to-block 5 {watches} {source} --json"
            ));
            let expected = [0, other, 0, 0].map(|other| json!([value, other.to_string()]));
            assert_eq!(
                column(&report.exits(0).json()["transactions"], "values"),
                expected
            );
        }
    }
}

#[test]
fn two_forks_whose_blocks_share_a_hash_share_no_cache() {
    let upstream = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let probe = upstream.deploy("Probe").unwrap();
    let hashes = [5, 6].map(|other| {
        let fork = Anvil::start(&["--fork-url", &upstream.url, "--no-storage-caching"]).unwrap();
        fork.rpc(
            "anvil_setStorageAt",
            json!([probe, "0x1", format!("0x{other:064x}")]),
        )
        .unwrap();
        fork.rpc("evm_setNextBlockTimestamp", json!([2_000_000_000]))
            .unwrap();
        let receipts = fork
            .mine(&[Tx::call(0, &probe, "set(uint256)", &["1"]).unwrap()])
            .unwrap();
        let source = format!(
            "--rpc-url {} --cache-size 1 --db-url {}",
            fork.url,
            word(folder.path().join("cache.db"))
        );
        let check = format!("--abi fixtures/artifacts/Probe.json --check 'other() == {other}'");
        chaintape(&format!(
            "backtest --target {probe} --from-block 2 --to-block 2 {check} {source}"
        ))
        .exits(0);
        receipts[0]["blockHash"].clone()
    });
    assert_eq!(hashes[0], hashes[1]);
}

#[test]
fn a_call_that_was_redirected_to_the_target_between_blocks_is_found() {
    let anvil = Anvil::start(&[]).unwrap();
    let [target, twin, router] = ["Dial"; 3].map(|name| anvil.deploy(name).unwrap());
    for next in [&twin, &target] {
        anvil
            .rpc(
                "anvil_setStorageAt",
                json!([router, "0x1", format!("0x{:0>64}", &next[2..])]),
            )
            .unwrap();
        anvil
            .mine(&[Tx::call(
                0,
                &router,
                "pass(uint256)",
                &[if next == &twin { "8" } else { "1" }],
            )
            .unwrap()])
            .unwrap();
    }
    let check =
        "--abi fixtures/artifacts/Dial.json --check 'reading() >= old(reading())' --exhaustive";
    chaintape(&format!(
        "backtest --target {target} --from-block 4 --to-block 5 {check} --rpc-url {}",
        anvil.url
    ))
    .exits(1);
}
