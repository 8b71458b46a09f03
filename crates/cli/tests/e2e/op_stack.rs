//! Real blocks of the OP stack.

use std::fs::File;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    common::{Run, chaintape, column},
    shared,
};

fn replay(file: &std::path::Path, network: &str, number: u64) -> Run {
    let node = shared().archive_node(file, &["--network", network]).unwrap();
    chaintape(&format!("replay --from-block {number} --to-block {number} --rpc-url {} --json", node.url))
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
        verified += column(&report["transactions"], "outcome").iter().filter(|outcome| *outcome == "verified").count();

        let mut data: Value =
            serde_json::from_str(&std::io::read_to_string(GzDecoder::new(File::open(&file).unwrap())).unwrap())
                .unwrap();
        data["receipts"][5]["l1Fee"] = json!("0x1");
        let altered = tempfile::Builder::new().suffix(".json.gz").tempfile().unwrap();
        let mut encoder = GzEncoder::new(&altered, Compression::fast());
        serde_json::to_writer(&mut encoder, &data).unwrap();
        encoder.finish().unwrap();
        replay(altered.path(), network, number).exits(4).says("l1Fee: the receipt has 1, the replay has");
    }
    assert_eq!(verified, 103);
}
