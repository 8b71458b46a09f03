//! Tests of artifacts and revert data.

use alloy_primitives::hex;
use chaintape_contracts::{Artifact, describe_revert};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

#[test]
fn each_compilers_output_gives_the_same_code() {
    for text in [
        json!({ "abi": [], "bytecode": { "object": "0x60AB" } }).to_string(),
        json!({ "_format": "hh-sol-artifact-1", "abi": [], "bytecode": "0x60ab" }).to_string(),
        json!({ "evm": { "bytecode": { "object": "60ab" } } }).to_string(),
        "0x60ab\r\n".into(),
        " 60\nAB".into(),
    ] {
        assert_eq!(Artifact::parse(&text).unwrap().bytecode, [0x60, 0xab][..], "{text}");
    }
}

#[test]
fn what_is_not_creation_code_is_named() {
    for (text, expected) in [
        (r#"{"abi":[],"bytecode":{"object":"0x"}}"#, "interface"),
        (r#"{"bytecode":"0x73__$1234$__"}"#, "libraries"),
        ("pragma solidity ^0.8;", "compiler's output"),
        ("{\n\"abi\": 5}", "line 2"),
    ] {
        let message = Artifact::parse(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn arguments_are_typed_by_the_abi() {
    let inputs = json!([{ "name": "cap", "type": "uint64" }, { "name": "signs", "type": "int8[]" }]);
    let abi = json!([{ "type": "constructor", "stateMutability": "nonpayable", "inputs": inputs }]);
    let artifact = Artifact::parse(&json!({ "abi": abi, "bytecode": "0xfe" }).to_string()).unwrap();
    let encode =
        |arguments: &[&str]| artifact.creation_code(&arguments.iter().map(ToString::to_string).collect::<Vec<_>>());

    let expected = format!("fe{:064x}{:064x}{:064x}{}", 1_500_000_000_000_000_000u64, 64, 1, "f".repeat(64));
    for amount in ["1.5 ether", "1500000000000000000", "1.5e18"] {
        assert_eq!(hex::encode(encode(&[amount, "[-1]"]).unwrap()), expected);
    }
    for bad in ["1.5", "-1", "19 ether", "", "ten"] {
        assert!(encode(&[bad, "[]"]).unwrap_err().to_string().contains("argument 1 (uint64 cap)"), "{bad}");
    }
    assert_eq!(
        encode(&[]).unwrap_err().to_string(),
        "constructor(uint64 cap, int8[] signs) takes 2 arguments, but got 0"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_code_survives_any_spelling(code in prop::collection::vec(any::<u8>(), 1..64), upper: bool, prefix in "(0x|0X)?", end in "[ \r\n]{0,3}") {
        let digits = if upper { hex::encode_upper(&code) } else { hex::encode(&code) };
        prop_assert_eq!(Artifact::parse(&format!("{prefix}{digits}{end}")).unwrap().bytecode, code);
    }

    #[test]
    fn any_revert_data_has_a_description(selector in prop_oneof![Just(hex!("08c379a0")), Just(hex!("4e487b71"))], rest: Vec<u8>) {
        prop_assert!(!describe_revert(&[&selector[..], &rest].concat(), None).is_empty());
    }
}
