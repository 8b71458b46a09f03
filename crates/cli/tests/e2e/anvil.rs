//! The project's own contracts on Anvil.

use xtask::{Anvil, Tx};

use crate::{
    common::{chaintape, word},
    shared,
};

#[test]
fn a_local_chain_is_verified_under_each_fork_and_again_from_its_cassette() {
    for (fork, inferred) in [
        ("cancun", "Cancun"),
        ("prague", "Osaka"),
        ("osaka", "Osaka"),
    ] {
        let anvil = Anvil::start(&["--hardfork", fork]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let [probe, second, driver] =
            ["Probe", "Probe", "Driver"].map(|name| anvil.deploy(name).unwrap());
        let story = Tx::call(1, &driver, "story(address,address)", &[&probe, &second])
            .unwrap()
            .paying(5);
        anvil
            .mine(&[story, Tx::call(2, &probe, "announce()", &[]).unwrap()])
            .unwrap();

        let replay = format!(
            "replay --from-block 0 --to-block 4 --trace --cassette {}",
            word(folder.path().join("c.json.zst"))
        );
        let live = chaintape(&format!("{replay} --mode record --rpc-url {}", anvil.url))
            .exits(0)
            .says(inferred)
            .says("5 verified");
        drop(anvil);
        assert_eq!(chaintape(&replay).exits(0).stdout, live.stdout);
        chaintape(&format!("{replay} --hardfork {fork}")).exits(0);
        chaintape(&format!("{replay} --hardfork london"))
            .exits(4)
            .says("DIVERGED");
    }
}

#[test]
fn a_long_chain_of_reads_is_cut_short_by_a_trace_where_the_node_has_one() {
    let anvil = Anvil::start(&[]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "link(uint256)", &["120"]).unwrap()])
        .unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "follow()", &[]).unwrap()])
        .unwrap();
    let requests = |arguments: &[&str]| {
        let provider = shared().provider(&anvil.url, arguments).unwrap();
        chaintape(&format!(
            "replay --from-block 3 --to-block 3 --rpc-url {}",
            provider.url
        ))
        .exits(0);
        provider.stats().unwrap()["http_requests"].as_u64().unwrap()
    };
    assert!(requests(&[]) < 50 && requests(&["--deny", "debug_"]) > 120);
}

#[test]
fn blocks_that_traces_rule_out_are_not_fetched_and_replay_from_the_cassette() {
    let anvil = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [vault, other] = ["Vault", "Vault"].map(|name| anvil.deploy(name).unwrap());
    for block in 3..=60 {
        let to = if block % 25 == 0 { &vault } else { &other };
        anvil
            .mine(&[Tx::call(1, to, "deposit(address)", &[&anvil.accounts[1]])
                .unwrap()
                .paying(1)])
            .unwrap();
    }
    let backtest = format!(
        "backtest --target {vault} --assertion fixtures/artifacts/VaultSolvency.json --json"
    );
    let cassette = format!("--cassette {}", word(folder.path().join("c.json")));
    let provider = shared()
        .provider(
            &anvil.url,
            &["--max-trace-range", "7", "--max-log-range", "5"],
        )
        .unwrap();
    let traced = chaintape(&format!(
        "{backtest} --from-block 1 --to-block 60 {cassette} --mode record --rpc-url {}",
        provider.url
    ));
    assert_eq!(traced.json()["successfulValidations"], 2);
    let traced = traced.says("creates the target");
    // Three blocks name the target, and the newest eight are never ruled out.
    assert_eq!(
        provider.stats().unwrap()["methods"]["eth_getBlockReceipts"],
        11
    );

    let exhaustive = chaintape(&format!(
        "{backtest} --from-block 1 --to-block 60 --exhaustive --rpc-url {}",
        provider.url
    ));
    assert_eq!(exhaustive.stdout, traced.stdout);
    assert_eq!(
        provider.stats().unwrap()["methods"]["eth_getBlockReceipts"],
        11 + 60
    );
    assert_eq!(
        chaintape(&format!(
            "{backtest} --from-block 13 --to-block 57 {cassette}"
        ))
        .exits(0)
        .json()["totalTransactions"],
        2
    );
}

#[test]
fn a_good_cassette_is_neither_joined_to_another_history_nor_replaced_by_an_empty_run() {
    let anvil = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let vault = anvil.deploy("Vault").unwrap();
    let deposit = |amount| {
        anvil
            .mine(&[Tx::call(1, &vault, "deposit(address)", &[&vault])
                .unwrap()
                .paying(amount)])
            .unwrap()
    };
    let snapshot = anvil.rpc("evm_snapshot", serde_json::json!([])).unwrap();
    deposit(1);
    let cassette = folder.path().join("c.json");
    let record = format!(
        "backtest --assertion fixtures/artifacts/VaultSolvency.json --mode record --rpc-url {} --cassette {} --from-block 2",
        anvil.url,
        word(&cassette)
    );
    chaintape(&format!("{record} --to-block 2 --target {vault}")).exits(0);
    let good = std::fs::read(&cassette).unwrap();
    chaintape(&format!(
        "{record} --to-block 2 --target {}",
        anvil.accounts[5]
    ))
    .exits(3);

    anvil
        .rpc("evm_revert", serde_json::json!([snapshot]))
        .unwrap();
    deposit(2);
    deposit(3);
    chaintape(&format!("{record} --to-block 3 --target {vault} --append"))
        .exits(2)
        .says("is not the node's");
    assert!(std::fs::read(&cassette).unwrap() == good);
}

#[test]
fn a_local_chain_with_the_id_of_base_is_verified() {
    let anvil = Anvil::start(&["--chain-id", "8453"]).unwrap();
    anvil.deploy("Token").unwrap();
    chaintape(&format!(
        "replay --from-block 1 --to-block 1 --rpc-url {}",
        anvil.url
    ))
    .exits(0)
    .says("1 verified");
}
