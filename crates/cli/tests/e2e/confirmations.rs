//! No verdict rests on one word of a node, nor on state that has since been set by hand.

use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{
    common::{Project, node, word},
    lying_nodes::forward,
};

const CACHED: &str = "--cache-size 10 --db-url cache.db";

fn missing(call: &Value) -> Value {
    json!({ "id": call["id"], "error": { "code": -32601, "message": "Method not found" } })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_value_that_only_a_check_reads_is_no_pass_and_is_not_cached() {
    let anvil = Anvil::start(&[]).unwrap();
    let vault = anvil.deploy("Vault").unwrap();
    anvil
        .mine(&[Tx::call(0, &vault, "deposit(address)", &[&vault])
            .unwrap()
            .paying(10)])
        .unwrap();
    anvil
        .mine(&[Tx::call(
            1,
            &vault,
            "rescue(address,uint256)",
            &[&anvil.accounts[1], "5"],
        )
        .unwrap()])
        .unwrap();
    let assertion = word(xtask::solidity::artifact("VaultSolvency"));
    let backtest = format!(
        "backtest --target {vault} --assertion {assertion} --from-block 3 --to-block 3 {CACHED} --rpc-url"
    );
    // The methods that the node lacks, the one that gives zero for the deposits, and how it spells that.
    let cases: [(&[&str], &str, String); 4] = [
        (
            &["eth_call", "eth_getStorageValues"],
            "eth_getStorageAt",
            format!("0x{:064}", 0),
        ),
        (
            &["eth_call", "eth_getStorageValues", "eth_getProof"],
            "eth_getStorageAt",
            "0x".into(),
        ),
        (
            &["eth_call", "eth_getProof"],
            "eth_getStorageValues",
            format!("0x{:064}", 0),
        ),
        (
            &["eth_getStorageValues", "eth_getProof"],
            "eth_call",
            format!("{:064}", 0),
        ),
    ];
    for (lacking, lying, zero) in cases {
        let url = anvil.url.clone();
        let project = Project::new("");
        let liar = node(move |call| {
            let method = call["method"].as_str().unwrap();
            let reply = forward(&url, call);
            let ten = format!(
                "{}{:064x}",
                if zero.starts_with("0x") { "0x" } else { "" },
                10
            );
            match reply.to_string() {
                _ if lacking.contains(&method) => missing(call),
                text if method == lying => {
                    serde_json::from_str(&text.replace(&ten, &zero)).unwrap()
                }
                _ => reply,
            }
        })
        .await;
        let run = project.run(&format!("{backtest} {}", liar.uri())).exits(4);
        assert!(
            lying == "eth_call" || run.stdout.contains("is not confirmed"),
            "{}",
            run.stdout
        );
        project.run(&format!("{backtest} {}", anvil.url)).exits(1);
    }
}

#[test]
fn state_that_was_set_by_hand_gives_one_verdict_live_cached_and_recorded() {
    let project = Project::new("");
    // Under mainnet's id too, where only the node's name tells that it is a dev node.
    for chain in ["31337", "1"] {
        for (edit, code) in [(1, 0), (100, 1)] {
            let anvil = Anvil::start(&["--chain-id", chain]).unwrap();
            let probe = anvil.deploy("Probe").unwrap();
            let set = |value| {
                anvil
                    .mine(&[Tx::call(0, &probe, "setOther(uint256)", &[value]).unwrap()])
                    .unwrap()
            };
            set("2");
            anvil
                .rpc(
                    "anvil_setStorageAt",
                    json!([probe, "0x1", format!("0x{edit:064x}")]),
                )
                .unwrap();
            set("50");
            set("51");
            let backtest = format!(
                "backtest --target {probe} --from-block 2 --to-block 4 --check 'storage(1) >= old(storage(1))'"
            );
            let live = format!("--rpc-url {}", anvil.url);
            for source in [
                &live,
                &format!("{live} {CACHED}"),
                &format!("{live} --mode record --cassette c"),
                "--cassette c",
            ] {
                project.run(&format!("{backtest} {source}")).exits(code);
            }
        }
    }
}

#[test]
fn a_balance_that_was_set_by_hand_and_that_only_a_transaction_reads_is_not_carried() {
    let anvil = Anvil::start(&[]).unwrap();
    let project = Project::new("");
    let [vault, thief] = ["Vault", "Thief"].map(|name| anvil.deploy(name).unwrap());
    for (who, wei) in [(1, "0x10"), (2, "0x3635c9adc5dea00000"), (3, "0x10")] {
        anvil.rpc("anvil_setBalance", json!([vault, wei])).unwrap();
        anvil
            .mine(&[Tx::call(who, &thief, "steal(address)", &[&vault]).unwrap()])
            .unwrap();
    }
    let check = "--check 'tx.from.balance - old(tx.from.balance) < 10 ether'";
    project
        .run(&format!(
            "backtest --target {thief} {check} --from-block 3 --to-block 5 --rpc-url {}",
            anvil.url
        ))
        .exits(1);
}
