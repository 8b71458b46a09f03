//! Real blocks of the OP stack.

use serde_json::json;

use crate::{
    block_files::BlockFile,
    common::{Run, chaintape, column},
    shared,
};

fn replay(file: &std::path::Path, network: &str, number: u64) -> Run {
    let node = shared()
        .archive_node(file, &["--network", network])
        .unwrap();
    chaintape(&format!(
        "replay --from-block {number} --to-block {number} --rpc-url {} --json",
        node.url
    ))
}

#[test]
fn every_transaction_is_verified_with_its_l1_fee() {
    let mut verified = 0;
    for (network, number, fork) in [
        ("optimism", 109_194_691, "Regolith"),
        ("optimism", 132_797_000, "Holocene"),
        ("base-sepolia", 37_312_300, "Jovian"),
    ] {
        let file = shared().path(&format!("data/ethereum/blocks/{network}-{number}.json.gz"));
        let report = replay(&file, network, number).exits(0).json();
        assert_eq!(report["hardforks"][0]["name"], fork);
        verified += column(&report["transactions"], "outcome")
            .iter()
            .filter(|outcome| *outcome == "verified")
            .count();

        let mut data = BlockFile::read(&file);
        data.0["receipts"][5]["l1Fee"] = json!("0x1");
        let altered = data.save();
        replay(altered.path(), network, number)
            .exits(4)
            .says("l1Fee: the receipt has 1, the replay has");
    }
    assert_eq!(verified, 103);
}
