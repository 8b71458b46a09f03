//! Tests of artifacts and revert data.

use alloy_primitives::hex;
use chaintape_contracts::{Artifact, describe_revert, parse_abi};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

#[test]
fn each_compilers_output_gives_the_same_code() {
    for text in [
        json!({ "abi": [], "bytecode": { "object": "0x60AB" } }).to_string(),
        json!({ "_format": "hh-sol-artifact-1", "abi": [], "bytecode": "0x60ab" }).to_string(),
        json!({ "evm": { "bytecode": { "object": "60ab" } } }).to_string(),
        json!({ "contracts": { "A.sol:A": { "abi": "[]", "bin": "60ab" }, "A.sol:I": { "abi": [], "bin": "" } } })
            .to_string(),
        json!({ "contracts": { "A.sol": { "A": { "evm": { "bytecode": { "object": "60ab" } } } } } }).to_string(),
        json!({ "a.vy": { "abi": [], "bytecode": "0x60ab" }, "version": "0.4.3" }).to_string(),
        json!({ "abi": [], "deploymentBytecode": { "bytecode": "0x60ab" } }).to_string(),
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
        ("{\n\"abi\": ]}", "line 2"),
    ] {
        let message = Artifact::parse(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn arguments_are_typed_by_the_abi() {
    let inputs =
        json!([{ "name": "cap", "type": "uint64" }, { "name": "signs", "type": "int8[]" }]);
    let abi = json!([{ "type": "constructor", "stateMutability": "nonpayable", "inputs": inputs }]);
    let artifact = Artifact::parse(&json!({ "abi": abi, "bytecode": "0xfe" }).to_string()).unwrap();
    let encode = |arguments: &[&str]| {
        artifact.creation_code(
            &arguments
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>(),
        )
    };

    let expected = format!(
        "fe{:064x}{:064x}{:064x}{}",
        1_500_000_000_000_000_000u64,
        64,
        1,
        "f".repeat(64)
    );
    for amount in ["1.5 ether", "1500000000000000000", "1.5e18"] {
        assert_eq!(hex::encode(encode(&[amount, "[-1]"]).unwrap()), expected);
    }
    for bad in ["1.5", "-1", "19 ether", "", "ten"] {
        assert!(
            encode(&[bad, "[]"])
                .unwrap_err()
                .to_string()
                .contains("argument 1 (uint64 cap)"),
            "{bad}"
        );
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

#[test]
fn an_abi_reads_the_same_however_it_is_written() {
    let function = json!({ "type": "function", "name": "f", "stateMutability": "view",
        "inputs": [{ "name": "a", "type": "uint256" }], "outputs": [{ "name": "", "type": "bool" }] });
    let old = json!({ "name": "f", "constant": true, "gas": 5, "inputs": [{ "name": "a", "type": "uint" }], "outputs": [{ "type": "bool" }] });
    let on_storage = json!({ "type": "function", "name": "g", "inputs": [{ "name": "s", "type": "Set.Data storage" }] });
    let constructor = json!({ "type": "constructor" });
    let signature = "function f(uint256 a) external view returns (bool)";
    let expected = serde_json::from_value::<alloy_json_abi::JsonAbi>(json!([function]))
        .unwrap()
        .functions;
    for text in [
        json!([constructor, function, constructor, function, { "type": "fallback" }, { "type": "fallback" }])
            .to_string(),
        json!([old, on_storage]).to_string(),
        json!([signature]).to_string(),
        format!("// A comment\n{signature};\n\n"),
        json!({ "status": "1", "result": json!([function]).to_string() }).to_string(),
        json!({ "compiler": {}, "output": { "abi": [function] } }).to_string(),
        json!(json!([function]).to_string()).to_string(),
    ] {
        assert_eq!(parse_abi(&text).unwrap().functions, expected, "{text}");
    }
    assert!(
        parse_abi(r#"["function f()", "f(("]"#)
            .unwrap_err()
            .to_string()
            .starts_with("item 2 of its ABI")
    );
    let two = json!({ "contracts": { "A.sol:A": { "abi": [] }, "A.sol:B": { "abi": [] } } });
    assert!(
        parse_abi(&two.to_string())
            .unwrap_err()
            .to_string()
            .contains("several contracts (A.sol:A, A.sol:B)")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_abi_causes_a_panic(kind in "(function|event|error|constructor|x)", parameter in "[a-z0-9\\[\\](), .é]{0,12}", shape in 0..4) {
        let inputs = [json!([{ "type": parameter }]), json!([parameter]), json!(parameter), json!([[parameter]])][shape as usize].clone();
        for text in [json!([{ "type": kind, "name": "f", "inputs": inputs }]).to_string(), format!("{kind} f({parameter})")] {
            prop_assert!(parse_abi(&text).map_or(1, |abi| abi.len()) <= 1);
        }
    }
}
