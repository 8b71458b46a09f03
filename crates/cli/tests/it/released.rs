//! What the first release wrote opens whole. `fixtures/released/README.md` says what each file is.

use std::fs;

use chaintape_core::RpcCall;
use chaintape_vcr::Cassette;
use serde_json::{Value, json};

use crate::common::{Project, column, node, word};

fn released(name: &str) -> std::path::PathBuf {
    xtask::root().join("fixtures/released").join(name)
}

fn project_with(names: &[&str]) -> Project {
    let project = Project::new("");
    names
        .iter()
        .for_each(|name| fs::write(project.path(name), fs::read(released(name)).unwrap()).unwrap());
    project
}

fn backtest() -> String {
    let assertion = word(xtask::solidity::artifact("VaultSolvency"));
    format!(
        "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --from-block 4 --to-block 12 --assertion {assertion} --json"
    )
}

#[track_caller]
fn assert_is_the_released_report(report: &Value) {
    let released: Value =
        serde_json::from_slice(&fs::read(released("backtest.json")).unwrap()).unwrap();
    assert_contains(report, &released);
}

/// Keys may have been added, at any depth.
#[track_caller]
fn assert_contains(found: &Value, released: &Value) {
    match (found, released) {
        (_, Value::Object(keys)) => keys
            .iter()
            .for_each(|(key, value)| assert_contains(&found[key], value)),
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            found
                .iter()
                .zip(items)
                .for_each(|(found, item)| assert_contains(found, item));
        }
        _ => assert_eq!(found, released),
    }
}

/// The Anvil that those files are of, with its blocks and only the state that they read.
async fn recorded_node(has_bodies: bool) -> wiremock::MockServer {
    let cassette = Cassette::load(released("exhaustive.vcr.json.zst")).unwrap();
    node(move |call| {
        let recorded = |method: &str, params: Value| cassette.result_of(&RpcCall::new(method, params))?.decode().ok();
        let result = match call["method"].as_str().unwrap() {
            "eth_blockNumber" => Some(json!("0xc")),
            "eth_chainId" => recorded("eth_chainId", json!([])),
            method @ "eth_getBlockByNumber" if has_bodies || call["params"][1] == false => {
                recorded(method, json!([call["params"][0], true]))
            }
            method @ "eth_getBlockReceipts" if has_bodies => recorded(method, call["params"].clone()),
            method @ ("eth_getBalance" | "eth_getCode" | "eth_getTransactionCount" | "eth_getStorageAt") => {
                let mut params = call["params"].as_array().unwrap().clone();
                let hash = params.pop().unwrap()["blockHash"].clone();
                let headers = (4..=12)
                    .filter_map(|number| recorded("eth_getBlockByNumber", json!([format!("{number:#x}"), true])));
                let child = headers.into_iter().position(|header: Value| header["parentHash"] == hash);
                params.extend(child.map(|place| json!(format!("{:#x}", place + 3))));
                recorded(method, json!(params))
            }
            _ => None,
        };
        match result {
            Some(result) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
            None => {
                json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32601, "message": "no such method" } })
            }
        }
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cassette_of_version_1_replays_and_is_appended_to_without_losing_a_request() {
    let project = project_with(&["traced.vcr.json.zst"]);
    let node = recorded_node(true).await;
    let cassette = "--cassette traced.vcr.json.zst";
    let requests = project.run(&format!("vcr show {cassette} --json")).json()["requests"].clone();
    assert_is_the_released_report(
        &project
            .run(&format!("{} {cassette}", backtest()))
            .exits(1)
            .json(),
    );
    let empty_block = format!("replay --from-block 10 --to-block 10 {cassette}");
    project.run(&empty_block).exits(4).says("lacks block 10");

    project
        .run(&format!(
            "{empty_block} --mode record --append --rpc-url {}",
            node.uri()
        ))
        .exits(3);
    project.run(&empty_block).exits(3);
    assert_is_the_released_report(
        &project
            .run(&format!("{} {cassette}", backtest()))
            .exits(1)
            .json(),
    );
    let shown = project.run(&format!("vcr show {cassette} --json")).json();
    assert_eq!(
        (&shown["requests"], &shown["history"]["records"]["block"]),
        (&requests, &json!(8))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_serves_every_block_and_the_node_confirms_its_values() {
    let project = project_with(&["store.db"]);
    let node = recorded_node(false).await;
    project.run("cache --db-url store.db").says("9 blocks");
    for _ in 0..2 {
        let cached = format!("--cache-size 10 --db-url store.db --rpc-url {}", node.uri());
        assert_is_the_released_report(
            &project
                .run(&format!("{} --exhaustive {cached}", backtest()))
                .exits(1)
                .json(),
        );
    }
}

#[test]
fn a_run_is_reported_from_its_json_and_from_the_store() {
    let project = project_with(&["store.db", "run.json"]);
    let names = column(
        &serde_json::from_str::<Value>(&project.read("run.json")).unwrap()["tests"],
        "name",
    );
    assert_eq!(names.len(), 6);
    for source in ["run.json", "--db-url store.db --run-id released"] {
        assert_eq!(
            column(
                &project
                    .run(&format!("report {source} --json"))
                    .exits(4)
                    .json()["tests"],
                "name"
            ),
            names
        );
    }
}
