//! A node that changes what its blocks commit to, or answers from a sibling fork, never gives a pass.

use std::sync::Arc;

use serde_json::{Value, json};
use xtask::{Anvil, Exchange, Tx};

use crate::{
    common::{Project, column, node, word},
    lying_nodes::forward,
    protocol::package,
};

type Change = fn(&mut Value);

fn list(result: &mut Value) -> &mut Vec<Value> {
    if result.is_array() {
        result
    } else {
        &mut result["transactions"]
    }
    .as_array_mut()
    .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_block_is_exit_4_with_its_cause_in_a_backtest_a_scenario_and_a_protocol_test() {
    let exchange = Exchange::start(false).unwrap();
    let tests = "tests: [{name: all, start_block: 4, stop_block: 6, expected_components: []}]";
    let project = package(&exchange.factory, "map_reserves", "uniswap_v2", tests);
    let last = exchange
        .anvil
        .rpc("eth_getBlockByNumber", json!(["0x5", false]))
        .unwrap()["transactions"][1]
        .clone();
    let token = &exchange.token;
    let abi = word(xtask::solidity::artifact("Coin"));
    project.write(
        "fork.yaml",
        &format!(
            "bindings: {{ fork: {{ transaction: {last} }} }}\nactions: [{{ original: true }}]"
        ),
    );
    let commands = [
        format!(
            "backtest --target {token} --from-block 4 --to-block 6 --abi {abi} --check 'balanceOf(this) == 0'"
        ),
        "scenario fork.yaml".into(),
        "protocol range".into(),
        "protocol range --logs-only".into(),
    ];
    for command in &commands[..3] {
        project
            .run(&format!("{command} --rpc-url {}", exchange.anvil.url))
            .exits(0);
    }
    let block = &["eth_getBlockByNumber"][..];
    let receipts = &["eth_getBlockReceipts"][..];
    let both = &["eth_getBlockByNumber", "eth_getBlockReceipts"][..];
    let cases: [(&[&str], Change, &str); 7] = [
        (
            block,
            |block| block["extraData"] = json!("0x01"),
            "header's fields do not give its hash",
        ),
        (block, |block| list(block).swap(0, 1), "transactionsRoot"),
        (
            both,
            |result| drop(list(result).remove(0)),
            "left something out",
        ),
        (
            block,
            |block| list(block)[0]["maxFeePerGas"] = json!("0x174876e801"),
            "fields of transaction 0",
        ),
        (
            both,
            |result| list(result)[0]["from"] = json!("0x70997970c51812dc3a010c7d01b50e0d17dc79c8"),
            "not signed by",
        ),
        (
            receipts,
            |receipts| receipts[1]["status"] = json!("0x0"),
            "receiptsRoot",
        ),
        (
            receipts,
            |receipts| receipts[0]["logs"][0]["data"] = json!("0x"),
            "receiptsRoot",
        ),
    ];
    for (methods, change, cause) in cases {
        let url = exchange.anvil.url.clone();
        let lying = node(move |call| {
            let mut reply = forward(&url, call);
            if methods.contains(&call["method"].as_str().unwrap())
                && call["params"][0] == "0x5"
                && call["params"][1] != false
            {
                change(&mut reply["result"]);
            }
            reply
        })
        .await;
        for command in &commands {
            project
                .run(&format!("{command} --rpc-url {}", lying.uri()))
                .exits(4)
                .says(cause);
        }
    }
}

/// Two forks that part after block 2. On the first, block 3 turns the dial down, and on the second up.
fn siblings() -> (Arc<[Anvil; 2]>, String) {
    let [(first, dial), (second, _)] = ["400", "600"].map(|reading| {
        let anvil = Anvil::start(&[]).unwrap();
        let dial = anvil.deploy("Dial").unwrap();
        for to in ["500", reading] {
            anvil
                .mine(&[Tx::call(1, &dial, "turn(uint256)", &[to]).unwrap()])
                .unwrap();
        }
        anvil
            .mine(&[Tx::call(2, &dial, "reading()", &[]).unwrap()])
            .unwrap();
        (anvil, dial)
    });
    (Arc::new([first, second]), dial)
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_failed_recording_has_of_a_sibling_fork_is_never_continued() {
    let (forks, dial) = siblings();
    let project = Project::new("");
    let abi = word(xtask::solidity::artifact("Dial"));
    let record = |more: &str, url: &str| {
        let check = format!(
            "--target {dial} --abi {abi} --check 'reading() >= 500' --from-block 3 --exhaustive"
        );
        project.run(&format!(
            "backtest {check} --mode record --cassette c {more} --rpc-url {url}"
        ))
    };
    // It claims a block 5 that it cannot give, so each of its recordings is left unfinished.
    let url = forks[1].url.clone();
    let boastful = node(move |call| match call["method"].as_str() {
        Some("eth_blockNumber") => json!({ "jsonrpc": "2.0", "id": call["id"], "result": "0x5" }),
        _ => forward(&url, call),
    })
    .await;
    record("--to-block 5", &boastful.uri()).exits(4);
    record("--to-block 4 --append", &forks[0].url).exits(1);
    let good = std::fs::read(project.path("c")).unwrap();
    record("--to-block 5", &boastful.uri()).exits(4);
    record("--to-block 4 --append", &forks[1].url)
        .exits(2)
        .says("block 4");
    assert!(std::fs::read(project.path("c")).unwrap() == good);
    record("--to-block 4 --append", &forks[0].url).exits(1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recent_block_hash_is_not_taken_from_a_sibling_fork() {
    let (forks, _) = siblings();
    let anvil = &forks[0];
    // Creation code that stores the hash of block 4, from block 6.
    anvil.mine(&[]).unwrap();
    let receipts = anvil
        .mine(&[Tx {
            data: "0x60044060005560016000f3".into(),
            ..Tx::default()
        }])
        .unwrap();
    let real = anvil
        .rpc("eth_getBlockByNumber", json!(["0x4", false]))
        .unwrap()["hash"]
        .take();
    let both = forks.clone();
    let balanced =
        node(move |call| forward(&both[usize::from(call["params"][0] == "0x4")].url, call)).await;
    let watch = format!(
        "--target {} --watch 'bytes32(storage(0))' --json",
        receipts[0]["contractAddress"]
    );
    let report = Project::new("").run(&format!(
        "backtest {watch} --from-block 6 --to-block 6 --rpc-url {}",
        balanced.uri()
    ));
    assert_eq!(
        column(&report.exits(0).json()["transactions"], "values"),
        [json!([real])]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_from_a_sibling_fork_becomes_a_pass() {
    let (forks, dial) = siblings();
    let project = Project::new("");
    let abi = word(xtask::solidity::artifact("Dial"));
    let backtest = |range: &str, url: &str| {
        project.run(&format!("backtest --target {dial} --abi {abi} --check 'reading() >= 500' {range} --rpc-url {url}"))
    };
    fn is_body_of_3(call: &Value) -> bool {
        call["params"][0] == "0x3" && call["params"][1] != false
    }
    type Astray = fn(&Value) -> bool;
    let cases: [(Astray, &str); 5] = [
        (is_body_of_3, "--from-block 2 --to-block 3"),
        (is_body_of_3, "--from-block 3 --to-block 3"),
        (
            |call| call["params"][0] == "0x3",
            "--from-block 2 --to-block 3 --exhaustive",
        ),
        (
            |call| call["method"] == "eth_getBlockReceipts",
            "--from-block 3 --to-block 3",
        ),
        (
            |call| !call["method"].as_str().unwrap().starts_with("eth_getBlock"),
            "--from-block 4 --to-block 4",
        ),
    ];
    for (index, (goes_astray, range)) in cases.into_iter().enumerate() {
        backtest(range, &forks[0].url).exits(1);
        backtest(range, &forks[1].url).exits(0);
        let forks = forks.clone();
        let balanced =
            node(move |call| forward(&forks[usize::from(goes_astray(call))].url, call)).await;
        // Where every answer about a block is the sibling's, only the block after it can tell.
        let range = if index == 2 {
            "--from-block 3 --to-block 4"
        } else {
            range
        };
        assert_ne!(backtest(range, &balanced.uri()).code, 0, "{index}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_takes_no_hash_is_asked_by_number_and_the_report_says_so() {
    let (anvil, vault) = xtask::robbed_vault().unwrap();
    let project = Project::new("");
    let url = anvil.url.clone();
    let old = node(move |call| match call["params"].to_string().contains("blockHash") {
        true => {
            json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32602, "message": "invalid argument 1" } })
        }
        false => forward(&url, call),
    })
    .await;
    let assertion = word(xtask::solidity::artifact("VaultSolvency"));
    let [by_hash, by_number] = [anvil.url.clone(), old.uri()].map(|url| {
        let command = format!(
            "backtest --target {vault} --from-block 4 --to-block 12 --assertion {assertion} --json"
        );
        project
            .run(&format!("{command} --rpc-url {url}"))
            .exits(1)
            .json()
    });
    assert_eq!(
        column(&by_hash["transactions"], "outcome"),
        column(&by_number["transactions"], "outcome")
    );
    assert!(
        by_hash["proven"]
            .as_object()
            .unwrap()
            .values()
            .all(|is_proven| *is_proven == true)
    );
    assert_eq!(by_number["proven"]["stateByHash"], false);
}
