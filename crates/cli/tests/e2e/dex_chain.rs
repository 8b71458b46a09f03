//! Real Uniswap bytecode on Anvil, with three planted violations.

use std::fs;

use serde_json::{Value, json};
use xtask::DexChain;

use crate::{
    common::{chaintape, column, word},
    shared,
};

pub(crate) fn backtest_of(chain: &DexChain) -> String {
    let manifest = &chain.manifest;
    let assertion = word(shared().path("data/assertions/ConstantProduct.json"));
    let target = &manifest["target"];
    let first = &manifest["fromBlock"];
    let last = &manifest["toBlock"];
    format!(
        "backtest --target {target} --from-block {first} --to-block {last} --assertion {assertion} --json"
    )
}

pub(crate) fn assert_finds_the_planted(chain: &DexChain, report: &Value) {
    let rows = &report["transactions"];
    let touching = &chain.manifest["touching"];
    for name in ["hash", "block", "index"] {
        assert_eq!(column(rows, name), column(touching, name));
    }
    let rows = rows.as_array().unwrap();
    let failed: Vec<_> = rows
        .iter()
        .filter(|row| row["outcome"] == "failed")
        .map(|row| &row["hash"])
        .collect();
    assert_eq!(
        (failed.len(), json!(failed)),
        (3, chain.manifest["planted"].clone())
    );
    let reverted: Vec<_> = rows
        .iter()
        .map(|row| row["reason"] == "reverted on chain")
        .collect();
    assert_eq!(column(touching, "reverted"), reverted);
    assert_eq!(
        json!([
            report["replayFailures"],
            report["unknownErrors"],
            report["gaps"]
        ]),
        json!([0, 0, []])
    );
}

#[test]
fn exactly_the_planted_transactions_fail_whatever_tracing_the_node_has() {
    let chain = shared().dex_chain(10).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let plain = chaintape(&format!(
        "{} --rpc-url {}",
        backtest_of(&chain),
        chain.node.url
    ))
    .exits(1)
    .says("ran as Osaka");
    assert_finds_the_planted(&chain, &plain.json());

    let cassette = folder.path().join("dex.json");
    for denied in [
        &["--deny", "debug_"][..],
        &["--deny", "trace_"],
        &["--deny", "debug_", "--deny", "trace_"],
    ] {
        let provider = shared()
            .provider(
                &chain.node.url,
                &[denied, &["--key", "CANARY-key"]].concat(),
            )
            .unwrap();
        let earlier = fs::read_to_string(&cassette).ok();
        let record = format!(
            "{} --rpc-url {} --mode record --cassette {} -vvv",
            backtest_of(&chain),
            provider.url,
            word(&cassette)
        );
        assert_eq!(
            chaintape(&record).exits(1).never_says("CANARY").stdout,
            plain.stdout,
            "{denied:?}"
        );
        let recorded = fs::read_to_string(&cassette).unwrap();
        assert!(!recorded.contains("CANARY"));
        assert!(
            earlier.is_none_or(|earlier| earlier == recorded),
            "recording again changed the cassette"
        );
    }
    assert_eq!(
        chaintape(&format!(
            "{} --cassette {}",
            backtest_of(&chain),
            word(&cassette)
        ))
        .stdout,
        plain.stdout
    );
}

#[test]
fn a_one_line_check_finds_exactly_the_planted_transactions() {
    let chain = shared().dex_chain(10).unwrap();
    let project = crate::common::Project::new("");
    let view = |name: &str, types: &[&str]| {
        let outputs: Vec<_> = types
            .iter()
            .map(|kind| json!({ "name": "", "type": kind }))
            .collect();
        json!({ "type": "function", "name": name, "inputs": [], "outputs": outputs, "stateMutability": "view" })
    };
    project.write(
        "Pair.json",
        &json!([
            view("totalSupply", &["uint256"]),
            view("getReserves", &["uint112", "uint112", "uint32"])
        ])
        .to_string(),
    );
    let check = "totalSupply() < old(totalSupply()) || getReserves()[0] * getReserves()[1] >= old(getReserves()[0] * getReserves()[1])";
    let target = &chain.manifest["target"];
    let first = &chain.manifest["fromBlock"];
    let last = &chain.manifest["toBlock"];
    let range = format!(
        "--from-block {first} --to-block {last} --rpc-url {}",
        chain.node.url
    );
    let run = project.run(&format!(
        "backtest --target {target} {range} --abi Pair.json --check '{check}' --json"
    ));
    assert_finds_the_planted(&chain, &run.exits(1).json());
}
