//! Dev nodes as they are really run. Their blocks must pass their proofs too.

use std::process::Command;

use serde_json::json;
use xtask::{Server, solidity, tools};

use crate::common::{Project, word};

/// Has an impersonated sender turn a dial before and after blocks that are mined in bulk, and backtests all of it.
fn impersonate_and_mine_in_bulk(node: &Server, prefix: &str) -> serde_json::Value {
    let sender = format!("0x{}", "12".repeat(20));
    let project = Project::new("");
    let rpc = |method: &str, params| node.rpc(method, params).unwrap();
    rpc(&format!("{prefix}_impersonateAccount"), json!([sender]));
    rpc(
        &format!("{prefix}_setBalance"),
        json!([sender, "0x56bc75e2d63100000"]),
    );
    let send = |mut tx: serde_json::Value| {
        tx["from"] = json!(sender);
        let hash = rpc("eth_sendTransaction", json!([tx]));
        std::iter::repeat_with(|| rpc("eth_getTransactionReceipt", json!([hash])))
            .find(|receipt| !receipt.is_null())
            .unwrap()
    };
    let deployed = send(json!({ "data": solidity::creation_code("Dial").unwrap() }));
    let dial = deployed["contractAddress"].as_str().unwrap();
    let turn = |to| {
        alloy_primitives::hex::encode_prefixed(xtask::calldata("turn(uint256)", &[to]).unwrap())
    };
    send(json!({ "to": dial, "data": turn("1"), "gasPrice": "0x2540be400" }));
    rpc(&format!("{prefix}_mine"), json!(["0x50"]));
    let last = send(json!({ "to": dial, "data": turn("2") }));

    let first = &deployed["blockNumber"];
    let last = &last["blockNumber"];
    let abi = word(solidity::artifact("Dial"));
    let backtest = format!(
        "backtest --target {dial} --from-block {first} --to-block {last} --abi {abi} --watch reading() --json"
    );
    let live = project
        .run(&format!(
            "{backtest} --exhaustive --rpc-url {} --mode record --cassette c",
            node.url
        ))
        .exits(0);
    assert_eq!(
        project
            .run(&format!("{backtest} --cassette c"))
            .exits(0)
            .stdout,
        live.stdout
    );
    let report = live.json();
    assert_eq!(
        crate::common::column(&report["transactions"], "values"),
        [["7"], ["1"], ["2"]].map(|values| json!(values))
    );
    report["proven"].clone()
}

#[test]
fn anvil_and_its_fork_prove_everything() {
    let anvil = |more: &[&str]| {
        Server::start(
            Command::new(tools::foundry("anvil"))
                .args(["--port", "0"])
                .args(more),
        )
        .unwrap()
    };
    let upstream = anvil(&[]);
    let is_all_proven = |node| {
        impersonate_and_mine_in_bulk(node, "anvil")
            .as_object()
            .unwrap()
            .values()
            .all(|it| *it == true)
    };
    assert!(is_all_proven(&upstream));
    let fork = anvil(&["--fork-url", &upstream.url, "--no-storage-caching"]);
    assert!(is_all_proven(&fork));
}

#[test]
fn hardhat_proves_all_but_the_parents_of_blocks_that_it_mines_in_bulk() {
    let folder = tempfile::tempdir_in(tools::folder()).unwrap();
    std::fs::write(
        folder.path().join("hardhat.config.cjs"),
        "module.exports = {};",
    )
    .unwrap();
    let mut command = Command::new(tools::npm_bin("hardhat"));
    let node = Server::start(
        command
            .args(["node", "--hostname", "127.0.0.1", "--port", "0"])
            .env("CI", "true")
            .current_dir(&folder),
    );
    let proven = impersonate_and_mine_in_bulk(&node.unwrap(), "hardhat");
    let expected = json!({ "headerHash": true, "parentHash": false, "transactionsRoot": true, "receiptsRoot": true, "stateByHash": true });
    assert_eq!(proven, expected);
}
