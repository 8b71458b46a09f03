//! Real blocks of Arbitrum One, and the search of a chain with four blocks a second.

use alloy_primitives::{Address, B256, U64, U256};
use chaintape_evm::{State, profile_of};
use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{
    block_files::{BlockFile, typed},
    common::{Project, chaintape, column},
    shared,
};

const ARBOS: &str = "0xa4b05fffffffffffffffffffffffffffffffffff";
const VERSION_SLOT: &str = "0x15fed0451499512d95f3ec5a41c878b9de55f21878b5b4e190d4667ec709b400";
const WITH_STYLUS: [u64; 3] = [249_795_377, 484_139_815, 485_279_792];

/// The files have only a part of each header, and their own names for some fields. This gives each the form of a node's
/// reply, with roots and a hash that are computed here.
fn completed(mut file: BlockFile) -> BlockFile {
    let storage = file.0["expectedState"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["address"] == ARBOS);
    let upgraded = storage
        .flat_map(|own| own["storage"].as_array())
        .flatten()
        .find(|own| own["slot"] == VERSION_SLOT);
    let version: U256 = typed(
        upgraded.map_or(&file.0["preState"][ARBOS]["storage"][VERSION_SLOT], |own| {
            &own["value"]
        }),
    );
    let gas_used: U64 = column(&file.0["receipts"], "gasUsed")
        .iter()
        .map(typed::<U64>)
        .sum();
    let block = &mut file.0["block"];
    block["mixHash"] = json!(B256::from(
        (typed::<U256>(&block["l1BlockNumber"]) << 128) | (version << 64)
    ));
    block["gasUsed"] = json!(gas_used);
    for tx in block["transactions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .flat_map(Value::as_object_mut)
    {
        for (theirs, name) in [
            ("gasFeeCap", "maxFeePerGas"),
            ("gasLimit", "gas"),
            ("feeRefundAddress", "refundTo"),
        ] {
            let value = tx.remove(theirs);
            tx.extend(value.map(|value| (name.into(), value)));
        }
        ["gas", "value"]
            .into_iter()
            .for_each(|name| _ = tx.entry(name).or_insert(json!("0x0")));
    }
    let profile = profile_of(42_161, None, None).unwrap();
    let mut block = file.block();
    let encoding = profile.encoding().unwrap();
    block.header.transactions_root = Some(block.transactions_root(encoding).unwrap());
    block.header.receipts_root = Some(block.receipts_root(encoding).unwrap());
    block.header.hash = encoding.header_hash(&block.header);
    for (name, value) in json!(block.header).as_object().unwrap() {
        file.0["block"][name] = value.clone();
    }
    for (receipt, (tx, _)) in file.0["receipts"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .zip(&block.transactions)
    {
        (receipt["blockHash"], receipt["from"]) = (json!(block.header.hash), json!(tx.from));
    }
    file
}

fn files() -> impl Iterator<Item = BlockFile> {
    BlockFile::all_in("data/ethereum/arbitrum")
        .into_iter()
        .map(completed)
}

#[test]
fn every_block_without_stylus_matches_its_receipts_and_leaves_the_expected_state() {
    let profile = profile_of(42_161, None, None).unwrap();
    let mut wrong = Vec::new();
    for file in files() {
        let number = file.block().header.number;
        let (changes, errors) = file.execute(&*profile);
        if WITH_STYLUS.contains(&number) {
            assert!(
                matches!(&errors[..], [only] if only.to_string().contains("Stylus")),
                "{number}: {errors:?}"
            );
            continue;
        }
        assert_eq!(errors, [], "{number}");
        let left = changes.over(&file);
        for expected in file.0["expectedState"].as_array().unwrap() {
            let address: Address = typed(&expected["address"]);
            let account = left.account(address).unwrap().unwrap_or_default();
            let mut pairs = vec![
                (
                    json!("balance"),
                    expected["balance"].clone(),
                    account.balance,
                ),
                (
                    json!("nonce"),
                    expected["nonce"].clone(),
                    U256::from(account.nonce),
                ),
                (
                    json!("code"),
                    expected["code_hash"].clone(),
                    account.code_hash.into(),
                ),
            ];
            let slots = expected["storage"].as_array().into_iter().flatten();
            pairs.extend(slots.map(|own| {
                (
                    own["slot"].clone(),
                    own["value"].clone(),
                    left.storage(address, typed(&own["slot"])).unwrap(),
                )
            }));
            pairs.retain(|(_, expected, own)| {
                !expected.is_null() && typed::<U256>(expected) != *own
            });
            wrong.extend(pairs.iter().map(|(what, expected, own)| {
                format!("{number} {address} {what}: {expected}, not {own:#x}")
            }));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_binary_verifies_them_and_names_stylus_as_a_gap() {
    let mut verified = 0;
    for file in files() {
        let number = file.block().header.number;
        let saved = file.save();
        let node = shared()
            .archive_node(
                saved.path(),
                &["--network", "arbitrum", "--unknown-state", "zero"],
            )
            .unwrap();
        let run = chaintape(&format!(
            "replay --from-block {number} --to-block {number} --rpc-url {} --json",
            node.url
        ));
        let run = if WITH_STYLUS.contains(&number) {
            run.exits(4).says("Stylus")
        } else {
            run.exits(0)
        };
        verified += column(&run.json()["transactions"], "outcome")
            .iter()
            .filter(|own| *own == "verified")
            .count();
    }
    assert_eq!(verified, 147);
}

#[test]
fn a_long_range_is_searched_without_traces_and_without_a_call_for_each_block() {
    let anvil = Anvil::start(&["--chain-id", "42161", "--hardfork", "prague"]).unwrap();
    let [oracle, pool] = ["Oracle", "LendingPool"].map(|name| anvil.deploy(name).unwrap());
    let publish = |price| Tx::call(1, &oracle, "publish(uint256)", &[price]).unwrap();
    let follow = || Tx::call(1, &pool, "follow(address)", &[&oracle]).unwrap();
    let mut hashes = Vec::new();
    // The pool logs nothing, and the crash never calls it.
    for tx in [publish("1000"), follow(), publish("100")] {
        hashes.push(anvil.mine(&[tx]).unwrap()[0]["transactionHash"].clone());
        anvil.rpc("anvil_mine", json!([400])).unwrap();
    }
    let node = shared()
        .provider(&anvil.url, &["--deny=trace_", "--deny=debug_"])
        .unwrap();
    let project = Project::new("");
    let abi = xtask::solidity::artifact("LendingPool");
    let backtest = format!(
        "backtest --target {pool} --abi {} --from-block 300 --to-block 1500 --hardfork prague --cassette a --json \
         --check 'storage({oracle}, 0) == 1'",
        crate::common::word(abi)
    );
    anvil.rpc("anvil_mine", json!([320])).unwrap();
    let live = project
        .run(&format!("{backtest} --rpc-url {} --mode record", node.url))
        .exits(1);
    assert_eq!(column(&live.json()["transactions"], "hash"), hashes[1..]);
    assert_eq!(live.json()["sampledEvery"], 256);
    let calls = live
        .stderr
        .split("Made ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    assert!(calls.parse::<u32>().unwrap() < 250, "{calls}");
    assert_eq!(project.run(&backtest).exits(1).stdout, live.stdout);
}
