//! Checks over everyone who has held a token.

use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{
    common::{Project, Run, node, word},
    lying_nodes::forward,
};

const ADDS_UP: &str = "sum(holders, balanceOf(holder)) == totalSupply()";

fn holder(number: u64) -> String {
    format!("0x{:040x}", 0x1000 + number)
}

/// Holders 0 to 19 get 1,000 each in block 2, and 1 pays 100 in block 3. The range begins with block 8.
fn airdrop() -> (Anvil, String) {
    let anvil = Anvil::start(&[]).unwrap();
    let token = anvil.deploy("Airdrop").unwrap();
    anvil
        .mine(&[Tx::call(0, &token, "drop(uint160,uint160)", &[&holder(0), "20"]).unwrap()])
        .unwrap();
    pay(&anvil, &token, 1, 100, "5");
    anvil.rpc("anvil_mine", json!(["0x4"])).unwrap();
    (anvil, token)
}

fn pay(anvil: &Anvil, token: &str, from: u64, to: u64, amount: &str) -> Value {
    let tx = Tx::call(
        0,
        token,
        "move(address,address,uint256)",
        &[&holder(from), &holder(to), amount],
    )
    .unwrap();
    anvil.mine(&[tx]).unwrap()[0]["transactionHash"].clone()
}

fn failed(run: Run) -> Vec<Value> {
    let report = run.json();
    assert_eq!(
        json!([report["unknownErrors"], report["gaps"]]),
        json!([0, []])
    );
    report["transactions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["outcome"] == "failed")
        .map(|row| row["hash"].clone())
        .collect()
}

#[test]
fn every_kind_of_term_gives_what_the_balances_say() {
    let (anvil, token) = airdrop();
    let project = Project::new("");
    let other = anvil.deploy("Airdrop").unwrap();
    let small = pay(&anvil, &token, 2, 3, "1");
    let emptying = pay(&anvil, &token, 4, 200, "1000");
    let elsewhere = anvil
        .mine(&[Tx::call(0, &other, "conjure(address)", &[&holder(19)]).unwrap()])
        .unwrap()[0]["transactionHash"]
        .clone();
    anvil.rpc("anvil_mine", json!(["0x3"])).unwrap();
    let conjuring = anvil
        .mine(&[Tx::call(0, &token, "conjure(address)", &[&holder(100)]).unwrap()])
        .unwrap()[0]["transactionHash"]
        .clone();
    anvil.rpc("anvil_mine", json!(["0x10"])).unwrap();
    let by_logs = "balanceOf(holder) - old(balanceOf(holder)) == sum(Transfer.value, to == holder) - sum(Transfer.value, from == holder)";
    for (check, expected) in [
        (ADDS_UP.into(), vec![&conjuring]),
        (format!("all(holders, {by_logs})"), vec![&conjuring]),
        (
            "all(holders, holder == tx.from || balanceOf(holder) >= old(balanceOf(holder)))".into(),
            vec![&small, &emptying],
        ),
        ("count(holders) == 21".into(), vec![&emptying, &conjuring]),
        ("count(holders) == old(count(holders))".into(), vec![&emptying]),
        ("!any(holders, balanceOf(holder) == 0)".into(), vec![&emptying, &conjuring]),
        ("all(holders, balanceOf(holder) + tx.value > 0)".into(), vec![&emptying, &conjuring]),
        (format!("all(holders, {other}.balanceOf(holder) == 0)"), vec![&elsewhere, &conjuring]),
        (
            "on conjure(address who): sum(holders, balanceOf(holder)) == old(sum(holders, balanceOf(holder)))".into(),
            vec![&conjuring],
        ),
        (format!("during: {ADDS_UP}"), vec![]),
    ] {
        let backtest = format!("backtest --target {token} --from-block 9 --check '{check}' --json");
        for source in [format!("--rpc-url {} --mode record --cassette c.json", anvil.url), "--cassette c.json".into()] {
            assert_eq!(
                Vec::from_iter(&failed(project.run(&format!("{backtest} {source}")))),
                expected,
                "{check} {source}"
            );
        }
    }
    let whale = format!(
        "backtest --target {token} --from-block deployment --rpc-url {} --check 'all(holders, balanceOf(holder) < 1001)'",
        anvil.url
    );
    project
        .run(&whale)
        .exits(1)
        .says(&format!("holder: {}", holder(3)))
        .says("balanceOf(holder): 1000 before, 1001 after");

    let abi = word(xtask::solidity::artifact("Airdrop"));
    let scenario = format!(
        "bindings:\n  fork: {{ block: 9 }}\n  contracts:\n    token: {{ address: {token}, abi: {abi} }}\n  checks:\n    - {{ target: token, check: '{ADDS_UP}' }}\n\
         actions:\n  - {{ caller: deployer, call: 'token.drop(1, 2)', check: count(token.holders) == 23 }}\n"
    );
    project.write("honest.yaml", &scenario);
    project.write(
        "flawed.yaml",
        &format!(
            "{scenario}  - {{ caller: deployer, call: 'token.conjure({})' }}\n",
            holder(100)
        ),
    );
    project
        .run(&format!("scenario honest.yaml --rpc-url {}", anvil.url))
        .exits(0);
    project
        .run(&format!("scenario flawed.yaml --rpc-url {}", anvil.url))
        .exits(1)
        .says("Step 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_leaves_out_an_early_holder_gives_no_verdict() {
    let (anvil, token) = airdrop();
    let project = Project::new("");
    pay(&anvil, &token, 2, 3, "1");
    let backtest = format!(
        "backtest --target {token} --from-block 8 --check 'all(holders, balanceOf(holder) > 5)'"
    );
    project
        .run(&format!("{backtest} --rpc-url {}", anvil.url))
        .exits(1)
        .says(&holder(100));
    for dropped in [&["0x3"][..], &["0x2", "0x3"]] {
        let url = anvil.url.clone();
        let forgetful = node(move |call| {
            let mut reply = forward(&url, call);
            if let Some(logs) = reply["result"]
                .as_array_mut()
                .filter(|_| call["method"] == "eth_getLogs")
            {
                logs.retain(|log| dropped.iter().all(|block| log["blockNumber"] != *block));
            }
            reply
        })
        .await;
        project
            .run(&format!("{backtest} --rpc-url {}", forgetful.uri()))
            .exits(4)
            .says("eth_getLogs leaves out");
    }
}

#[test]
fn a_balance_that_is_set_by_hand_gives_no_verdict() {
    let (anvil, token) = airdrop();
    let project = Project::new("");
    (0..3).for_each(|_| drop(pay(&anvil, &token, 2, 3, "1")));
    let slot = alloy_primitives::keccak256(
        alloy_primitives::hex::decode(format!("{:064x}{:064x}", 0x1000 + 9, 1)).unwrap(),
    );
    anvil
        .rpc(
            "anvil_setStorageAt",
            json!([token, slot, format!("0x{:064x}", 7)]),
        )
        .unwrap();
    pay(&anvil, &token, 2, 3, "1");
    let backtest = format!(
        "backtest --target {token} --from-block 8 --check '{ADDS_UP}' --rpc-url {}",
        anvil.url
    );
    project
        .run(&backtest)
        .exits(4)
        .says("no replay explains that");
}
