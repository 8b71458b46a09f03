//! Anvil's real answers, of which one kind is spoilt on the way.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{
    cache::chain_with,
    common::{Project, chaintape, column, node, word},
    flows::drain,
};

pub(crate) fn forward(url: &str, call: &Value) -> Value {
    let mut reply = ureq::post(url)
        .content_type("application/json")
        .send(call.to_string())
        .unwrap();
    serde_json::from_str(&reply.body_mut().read_to_string().unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_that_a_node_always_leaves_out_of_a_flow_window_give_no_verdict() {
    let (anvil, token, pool) = drain();
    let backtest = format!(
        "backtest --target {pool} --assertion fixtures/artifacts/Breaker.json --args {token} --from-block 7 --to-block 7"
    );
    // Block 7 fails only with the outflows of blocks 4 to 6, which are never replayed.
    for (dropped, code, text) in [
        (&[][..], 1, "1600 bps"),
        (
            &["0x4", "0x5"],
            4,
            "eth_getLogs disagrees with the receipts",
        ),
        (
            &["0x3", "0x4", "0x5", "0x6", "0x7"],
            4,
            "eth_getLogs disagrees with the receipts",
        ),
    ] {
        let url = anvil.url.clone();
        let careless = node(move |call| {
            let mut reply = forward(&url, call);
            if call["method"] == "eth_getLogs" {
                let logs = reply["result"].as_array_mut().unwrap();
                logs.retain(|log| !dropped.contains(&log["blockNumber"].as_str().unwrap()));
            }
            reply
        })
        .await;
        chaintape(&format!("{backtest} --rpc-url {}", careless.uri()))
            .exits(code)
            .says(text);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prestate_that_omits_slots_and_gives_wrong_values_changes_nothing() {
    static WAS_ASKED: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "link(uint256)", &["120"]).unwrap()])
        .unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "follow()", &[]).unwrap()])
        .unwrap();
    let url = anvil.url.clone();
    let address = probe.to_lowercase();
    let wrong = node(move |call| {
        let mut reply = forward(&url, call);
        if call.to_string().contains("prestateTracer") {
            WAS_ASKED.store(true, Ordering::SeqCst);
            let account = &mut reply["result"][0]["result"][&address];
            let kept = account["storage"].as_object().unwrap().keys().skip(5);
            account["storage"] = kept
                .map(|slot| (slot.clone(), json!(format!("0x{:064}", 0))))
                .collect();
            account["code"] = "0x00".into();
        }
        reply
    })
    .await;
    chaintape(&format!(
        "replay --from-block 3 --to-block 3 --rpc-url {}",
        wrong.uri()
    ))
    .exits(0)
    .says("1 verified");
    assert!(WAS_ASKED.load(Ordering::SeqCst));
}

#[tokio::test(flavor = "multi_thread")]
async fn state_that_was_read_after_a_reorg_is_not_cached_for_the_blocks_before_it() {
    let (first, probe) = chain_with("1", 5);
    let (second, _) = chain_with("1", 6);
    let project = Project::new("");
    let urls = [first.url.clone(), second.url.clone()];
    let has_reorged = AtomicBool::new(false);
    let reorging = node(move |call| {
        has_reorged.fetch_or(call["method"] == "eth_call", Ordering::SeqCst);
        forward(&urls[usize::from(has_reorged.load(Ordering::SeqCst))], call)
    })
    .await;
    let abi = word(xtask::solidity::artifact("Probe"));
    let backtest = |url: &str| {
        let watch = format!("--from-block 3 --to-block 3 --abi {abi} --watch other() --json");
        project.run(&format!(
            "backtest --target {probe} {watch} --cache-size 1 --db-url cache.db --rpc-url {url}"
        ))
    };
    backtest(&reorging.uri()).exits(4).says("reorg");
    assert_eq!(
        column(
            &backtest(&first.url).exits(0).json()["transactions"],
            "values"
        ),
        [json!(["5"])]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_that_lacks_a_transaction_gives_no_verdict_on_the_next_one_and_is_not_cached() {
    let anvil = Anvil::start(&[]).unwrap();
    let project = Project::new("");
    let dial = anvil.deploy("Dial").unwrap();
    let turns = [(1, "900"), (2, "500")]
        .map(|(from, to)| Tx::call(from, &dial, "turn(uint256)", &[to]).unwrap());
    let hash = anvil.mine(&turns).unwrap()[1]["transactionHash"].clone();
    let url = anvil.url.clone();
    let careless = node(move |call| {
        let mut reply = forward(&url, call);
        let list = if call["method"] == "eth_getBlockReceipts" {
            "/result"
        } else {
            "/result/transactions"
        };
        reply
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .map(|list| list.remove(0));
        reply
    })
    .await;
    let check = format!(
        "--abi {} --check 'reading() >= old(reading())'",
        word(xtask::solidity::artifact("Dial"))
    );
    let backtest = format!(
        "backtest --target {dial} --tx {hash} {check} --cache-size 1 --db-url cache.db --rpc-url"
    );
    project
        .run(&format!("{backtest} {}", careless.uri()))
        .exits(4)
        .says("the node left something out");
    project.run(&format!("{backtest} {}", anvil.url)).exits(1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_gets_the_newest_logs_that_a_node_cuts_off_and_refuses_another_chain() {
    static WAS_CUT: AtomicBool = AtomicBool::new(false);
    let anvil = Anvil::start(&[]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    anvil.rpc("anvil_mine", json!(["0x2"])).unwrap();
    // Each has seven logs, so that eight blocks have more than the node gives.
    let announce = || [0, 1, 2].map(|from| Tx::call(from, &probe, "announce()", &[]).unwrap());
    let receipts = (0..15).flat_map(|_| anvil.mine(&announce()).unwrap());
    let mut sent: Vec<_> = receipts
        .map(|receipt| receipt["transactionHash"].clone())
        .collect();
    sent.reverse();
    let url = anvil.url.clone();
    let cutting = node(move |call| {
        if call["method"] == "trace_filter" {
            return json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32601, "message": "Method not found" } });
        }
        let mut reply = forward(&url, call);
        if call["method"] == "eth_getLogs" {
            let logs = reply["result"].as_array_mut().unwrap();
            WAS_CUT.fetch_or(logs.len() > 100, Ordering::SeqCst);
            logs.truncate(100);
        }
        reply
    })
    .await;
    let fetch = format!(
        "fetch ethereum --address {probe} --limit 45 --json --rpc-url {} --chain-id",
        cutting.uri()
    );
    assert_eq!(
        column(
            &chaintape(&format!("{fetch} 31337")).exits(0).json()["transactions"],
            "id"
        ),
        sent
    );
    assert!(WAS_CUT.load(Ordering::SeqCst));
    chaintape(&format!("{fetch} 1"))
        .exits(4)
        .says("a node of chain 31337, not 1");
}
