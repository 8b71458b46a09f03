//! Tests of storage collisions between two layouts, and of source maps.

use alloy_primitives::keccak256;
use chaintape_contracts::Interface;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

/// Builds a solc `storageLayout` from variables written as `name:type@slot+offset`.
fn layout(variables: &str) -> Interface {
    let variable = |text: &str| {
        let [label, kind, slot, offset] = Vec::from_iter(text.split([':', '@', '+']))[..] else {
            panic!("{text}")
        };
        json!({ "label": label, "type": kind, "slot": slot, "offset": offset.parse::<u8>().unwrap() })
    };
    let word = |label: &str, bytes: &str| json!({ "encoding": "inplace", "label": label, "numberOfBytes": bytes });
    let mapping = |key: &str| json!({ "encoding": "mapping", "label": "mapping", "key": key, "value": "u256", "numberOfBytes": "32" });
    let types = json!({
        "u256": word("uint256", "32"), "u64": word("uint64", "8"), "address": word("address", "20"),
        "byAddress": mapping("address"), "byNumber": mapping("u256"),
        "gap": { "encoding": "inplace", "label": "uint256[9]", "base": "u256", "numberOfBytes": "288" },
    });
    Interface::parse(
        &json!({ "storage": Value::from_iter(variables.split(' ').map(variable)), "types": types })
            .to_string(),
    )
    .unwrap()
}

#[test]
fn a_variable_collides_if_it_moves_or_would_be_misread() {
    let old = layout("owner:address@0+0 held:byAddress@1+0 __gap:gap@2+0");
    for (new, expected) in [
        (
            "owner:address@0+0 fee:u64@0+20 held:byAddress@1+0 cap:u256@2+0",
            None,
        ),
        ("admin:address@0+0 held:byAddress@1+0", None),
        (
            "fee:u64@0+0 owner:address@0+8 held:byAddress@1+0",
            Some("`owner` moves from slot 0x0 to slot 0x0 at byte 8"),
        ),
        (
            "owner:address@0+0 held:byNumber@1+0",
            Some("`held` in slot 0x1 gets a type that reads its value otherwise"),
        ),
        (
            "cap:u256@0+0 held:byAddress@1+0",
            Some("`cap` takes the place of `owner` in slot 0x0"),
        ),
    ] {
        let new = layout(new);
        let [old, new] = [&old, &new].map(|own| own.layouts().next().unwrap().unwrap());
        assert_eq!(old.collisions_with(new), Vec::from_iter(expected));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    /// The map's first entry points at the second line, and the other entries are arbitrary.
    #[test]
    fn a_source_map_gives_a_line_of_the_file_or_none(rest in "[0-9:;io-]{0,40}") {
 let folder = tempfile::tempdir().unwrap();
 let source = "// é\nrevert();\n";
        let metadata = json!({ "settings": { "compilationTarget": { "A.sol": "A" } }, "sources": { "A.sol": { "keccak256": keccak256(source).to_string() } } });
        let code = json!({ "object": "0x6000600060006000fd", "sourceMap": format!("6:8:0;{rest}") });
        let path = folder.path().join("out/A.sol/A.json");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(folder.path().join("A.sol"), source).unwrap();
        std::fs::write(&path, json!({ "abi": [], "id": 0, "metadata": metadata, "bytecode": code, "deployedBytecode": code }).to_string()).unwrap();
        let interface = Interface::load(&path).unwrap();
        let map = interface.source_map().unwrap();
        prop_assert_eq!(map.line_at(0), Some(("A.sol", 2, "revert();")));
        prop_assert!((0..12).filter_map(|offset| map.line_at(offset)).all(|(_, number, line)| source.lines().nth(number - 1) == Some(line)));
    }
}
