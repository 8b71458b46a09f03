//! Overrides, on contracts that Anvil constructed.

use serde_json::json;
use xtask::{
    Anvil, Tx,
    solidity::{artifact, creation_code},
};

use crate::common::{Project, chaintape, word};

#[test]
fn a_constructor_fills_in_immutables_as_a_real_deployment_did() {
    let anvil = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let token = anvil.deploy("Token").unwrap();
    anvil
        .mine(&[Tx::call(
            0,
            &token,
            "mint(address,uint256)",
            &[&format!("{:#042x}", 1), "77"],
        )
        .unwrap()])
        .unwrap();
    let data = format!(
        "{}{:064x}{:0>64}",
        creation_code("Toll").unwrap(),
        5,
        &token[2..]
    );
    let toll = anvil
        .mine(&[Tx {
            data,
            ..Tx::default()
        }])
        .unwrap()[0]["contractAddress"]
        .as_str()
        .unwrap()
        .to_owned();
    anvil
        .mine(&[Tx::call(1, &toll, "pay()", &[]).unwrap()])
        .unwrap();

    let node = format!("--rpc-url {}", anvil.url);
    let cassette = format!("--cassette {}", word(folder.path().join("c.json")));
    let run = |code: &str, source: &str| {
        chaintape(&format!(
            "backtest --artifacts fixtures/artifacts --from-block 3 --to-block 4 --override '{toll}={code}' {source}"
        ))
    };
    run(
        &format!("Toll(5, {token})"),
        &format!("{node} {cassette} --mode record"),
    )
    .exits(0);
    run(&format!("Toll(6,{token})"), &cassette)
        .exits(1)
        .says("logs[0].data");
    run(&format!("Toll(0, {token})"), &node)
        .exits(4)
        .says("the constructor for")
        .says("free");
    run("Toll", &node)
        .exits(2)
        .says("Name(uint256 price_, address token)");
    run("Toll(5)", &node)
        .exits(2)
        .says("Name(uint256 price_, address token)");
    run("OwnedToll", &node)
        .exits(4)
        .says("depends on who deploys it");
    run("DatedToll()", &node)
        .exits(4)
        .says("depends on who deploys it");
    run("MintingToll", &node)
        .exits(4)
        .says("deploys a contract");
    run("Dial(1)", &node).exits(2).says("it has no immutables");

    // A real deployment would have kept the reserve of 77.
    anvil
        .mine(&[Tx::call(
            0,
            &token,
            "mint(address,uint256)",
            &[&format!("{:#042x}", 1), "1"],
        )
        .unwrap()])
        .unwrap();
    anvil
        .mine(&[Tx::call(1, &toll, "pay()", &[]).unwrap()])
        .unwrap();
    chaintape(&format!(
        "backtest --artifacts fixtures/artifacts --from-block 4 --to-block 6 --override '{toll}=Toll(5,{token})' --isolated {node}"
    ))
    .exits(4)
    .says("state that has changed");
}

#[test]
fn new_code_counts_only_where_it_runs_and_checks_only_where_the_target_is_called() {
    let anvil = Anvil::start(&[]).unwrap();
    let [dial, other] = ["Dial", "Dial"].map(|name| anvil.deploy(name).unwrap());
    let wallet = format!("{:#042x}", 0xa11ce);
    anvil
        .rpc(
            "anvil_setCode",
            json!([wallet, format!("0xef0100{}", &dial[2..])]),
        )
        .unwrap();
    anvil
        .mine(&[Tx::call(1, &dial, "build()", &[]).unwrap()])
        .unwrap();
    anvil
        .mine(&[Tx::call(1, &wallet, "turn(uint256)", &["1"]).unwrap()])
        .unwrap();
    let run = |code: &str, block: u64, more: &str| {
        let range = format!(
            "--from-block {block} --to-block {block} --rpc-url {}",
            anvil.url
        );
        chaintape(&format!(
            "backtest --artifacts fixtures/artifacts --override {dial}={code} {range} {more}"
        ))
    };
    run("StuckDial", 1, "").exits(3).says("Never ran");
    run("StuckDial", 3, "").exits(0);
    run("OtherPartsDial", 3, "").exits(1).says("code hash of");
    run("StuckDial", 4, "")
        .exits(1)
        .says("failure (stuck) with the new code");
    run(
        "Dial",
        4,
        &format!("--exhaustive --target {dial} --check false"),
    )
    .exits(2)
    .says(&wallet);
    run("Dial", 3, &format!("--target {other} --check false")).exits(3);
}

#[test]
fn new_code_that_other_new_code_stops_calling_was_not_tried() {
    let anvil = Anvil::start(&[]).unwrap();
    let project = Project::new("");
    let [first, second] = ["Dial", "Dial"].map(|name| anvil.deploy(name).unwrap());
    anvil
        .rpc(
            "anvil_setStorageAt",
            json!([first, "0x1", format!("0x{:0>64}", &second[2..])]),
        )
        .unwrap();
    anvil.mine(&[]).unwrap();
    // The reading is 7 already, so nothing shows that the call is gone.
    anvil
        .mine(&[Tx::call(1, &first, "pass(uint256)", &["7"]).unwrap()])
        .unwrap();
    project.write("stop.hex", "0x00");
    let run = |code: &str| {
        let overrides = format!(
            "--override {first}={code} --override {second}={}",
            word(artifact("StuckDial"))
        );
        project.run(&format!(
            "backtest {overrides} --from-block 4 --to-block 4 --rpc-url {}",
            anvil.url
        ))
    };
    run(&word(artifact("Dial"))).exits(1).says("stuck");
    run("stop.hex").exits(3).says("Never ran");
}
