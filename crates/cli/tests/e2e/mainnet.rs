//! Real mainnet blocks, from a node that refuses all state that a correct replay does not read.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};
use xtask::Server;

use crate::{
    common::{chaintape, column, word},
    shared,
};

const WETH: &str = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2";

fn file_of(number: u64) -> PathBuf {
    shared().path(&format!("data/ethereum/blocks/mainnet-{number}.json.gz"))
}

pub(crate) fn data_of(number: u64) -> Value {
    serde_json::from_str(
        &std::io::read_to_string(GzDecoder::new(File::open(file_of(number)).unwrap())).unwrap(),
    )
    .unwrap()
}

pub(crate) fn numbers() -> Vec<u64> {
    let files = fs::read_dir(shared().path("data/ethereum/blocks"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    files
        .filter_map(|name| {
            name.to_str()?
                .strip_prefix("mainnet-")?
                .split('.')
                .next()?
                .parse()
                .ok()
        })
        .collect()
}

pub(crate) fn archive_node() -> Server {
    shared()
        .archive_node(&shared().path("data/ethereum/blocks"), &[])
        .unwrap()
}

fn block(number: impl std::fmt::Display) -> String {
    format!("--from-block {number} --to-block {number}")
}

#[test]
fn every_transaction_of_every_block_is_verified_and_encodes_to_its_hash() {
    let node = archive_node();
    let numbers = numbers();
    let mut verified = 0;
    for &number in &numbers {
        let rows = &chaintape(&format!(
            "replay {} --rpc-url {} --json",
            block(number),
            node.url
        ))
        .exits(0)
        .json()["transactions"];
        assert_eq!(
            column(rows, "hash"),
            column(&data_of(number)["receipts"], "transactionHash")
        );
        for tx in data_of(number)["block"]["transactions"].as_array().unwrap() {
            assert_eq!(
                json!(alloy_primitives::keccak256(
                    chaintape_fetchers::raw_transaction(tx).unwrap()
                )),
                tx["hash"]
            );
        }
        verified += column(rows, "outcome")
            .iter()
            .filter(|outcome| *outcome == "verified")
            .count();
    }
    assert_eq!((numbers.len(), verified), (17, 4303));
}

#[test]
fn an_altered_slot_is_exit_4_and_nothing_after_it_is_judged() {
    let number = 19_932_148;
    let folder = tempfile::tempdir().unwrap();
    let mut data = data_of(number);
    data["preState"][WETH]["storage"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|value| *value = json!(format!("0x{:064x}", 0)));
    let altered = folder.path().join("altered.json.gz");
    let mut encoder = GzEncoder::new(File::create(&altered).unwrap(), Compression::fast());
    serde_json::to_writer(&mut encoder, &data).unwrap();
    encoder.finish().unwrap();
    let node = shared()
        .archive_node(&altered, &["--unknown-state", "zero"])
        .unwrap();
    let source = format!("{} --rpc-url {} --json", block(number), node.url);

    let rows = chaintape(&format!("replay {source}")).exits(4).json()["transactions"].take();
    let outcomes = column(&rows, "outcome");
    let first = outcomes
        .iter()
        .position(|outcome| outcome != "verified")
        .unwrap();
    assert_eq!(outcomes[first], "diverged");
    assert_ne!(
        rows[first]["divergence"]["expected"],
        rows[first]["divergence"]["actual"]
    );
    assert!(
        outcomes[first + 1..]
            .iter()
            .all(|outcome| outcome == "error")
    );

    let assertion = word(shared().path("data/assertions/WethBacking.json"));
    let report = chaintape(&format!(
        "backtest --target {WETH} --assertion {assertion} {source}"
    ))
    .exits(4)
    .json();
    assert!(report["replayFailures"].as_u64() > Some(0) && report["assertionFailures"] == 0);

    let strict = shared().archive_node(&altered, &[]).unwrap();
    chaintape(&format!(
        "replay {} --rpc-url {}",
        block(number),
        strict.url
    ))
    .exits(4);
}

/// The fields that every tracer agrees on. Nodes leave out what is empty.
fn comparable(frame: &Value) -> Value {
    let or = |name: &str, empty: &str| {
        frame
            .get(name)
            .filter(|value| !value.is_null())
            .cloned()
            .unwrap_or(json!(empty))
    };
    let calls: Vec<_> = frame["calls"]
        .as_array()
        .into_iter()
        .flatten()
        .map(comparable)
        .collect();
    json!({
        "type": frame["type"], "from": frame["from"], "to": frame["to"], "value": or("value", "0x0"), "input": frame["input"],
        "output": or("output", "0x"), "success": frame["error"].is_null(), "calls": calls,
    })
}

#[test]
fn call_trees_agree_with_the_nodes() {
    let node = shared().archive_node(&file_of(22_244_135), &[]).unwrap();
    let report = chaintape(&format!(
        "replay {} --rpc-url {} --trace --json",
        block(22_244_135),
        node.url
    ))
    .exits(0)
    .json();
    let ours = column(&report["transactions"], "trace");
    let theirs = column(&data_of(22_244_135)["callTraces"], "result");
    assert_eq!((ours.len(), theirs.len()), (125, 125));
    for (index, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        assert_eq!(comparable(ours), comparable(theirs), "transaction {index}");
    }
}

#[test]
fn the_weth_assertions_give_the_expected_verdicts_live_and_from_a_cassette() {
    let expected: Value =
        serde_json::from_slice(&fs::read(shared().path("data/assertions/expected.json")).unwrap())
            .unwrap();
    let node = archive_node();
    let folder = tempfile::tempdir().unwrap();
    let mut recorded = Vec::new();
    for (number, verdicts) in expected.as_object().unwrap() {
        for (name, arguments) in [
            ("WethBacking", ""),
            ("WethWithdrawalCap", "--args 1000000000000000000"),
        ] {
            let assertion = word(shared().path(&format!("data/assertions/{name}.json")));
            let cassette = word(folder.path().join(format!("{number}-{name}.json")));
            let command = format!(
                "backtest --target {WETH} --assertion {assertion} {arguments} --gas-limit 3000000 --json --cassette {cassette}"
            );
            let live = chaintape(&format!(
                "{command} {} --mode record --rpc-url {} -j 4",
                block(number),
                node.url
            ));

            let report = live.json();
            let verdicts = &verdicts[name];
            let rows = report["transactions"].as_array().unwrap().iter();
            let failed: Vec<_> = rows.filter(|row| row["outcome"] == "failed").collect();
            assert!(
                failed
                    .iter()
                    .all(|row| row["reason"].as_str().unwrap().contains("OverCap("))
            );
            let failed: Vec<_> = failed.iter().map(|row| &row["hash"]).collect();
            assert_eq!(
                json!({ "passed": report["successfulValidations"], "failed": failed }),
                *verdicts,
                "{name} in {number}"
            );
            assert_eq!(
                (&report["unknownErrors"], &report["gaps"]),
                (&json!(0), &json!([]))
            );
            recorded.push((command, number, live));
        }
    }
    drop(node);

    for (command, number, live) in recorded {
        assert_eq!(
            chaintape(&format!("{command} {} -j 1", block(number)))
                .exits(live.code)
                .stdout,
            live.stdout
        );
        let report = live.json();
        if let Some(row) = report["transactions"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|row| row["outcome"] != "skipped")
        {
            assert_eq!(
                chaintape(&format!("{command} --tx {}", row["hash"])).json()["transactions"],
                json!([row])
            );
        }
    }
}

#[test]
fn a_busy_block_takes_under_150_requests() {
    let node = shared().archive_node(&file_of(19_932_148), &[]).unwrap();
    chaintape(&format!(
        "replay {} --rpc-url {} --no-cache",
        block(19_932_148),
        node.url
    ))
    .exits(0)
    .says("227 verified");
    let requests = node.stats().unwrap()["httpRequests"].as_u64().unwrap();
    assert!(requests < 150, "{requests}");
}
