//! Linking libraries into the contracts of the bindings.

use std::fs;

use chaintape_scenario::Outcome;
use serde_json::{Value, json};

use crate::{Folder, fixtures, says};

/// Expects the linked contract's result: 3, doubled, squared, and doubled again.
const SCENARIO: &str = "actions:\n  - expect: { answer: 72 }";
const BOTH: &str = "{ Squaring: squaring, Doubling: doubling }";

fn project(artifact: &Value, libraries: &str) -> Folder {
    let folder = Folder::with(|_| {
        format!(
            "contracts:
  doubling: {{ artifact: ../../artifacts/Doubling.json }}
  squaring: {{ artifact: ../../artifacts/Squaring.json }}
  linked: {{ artifact: Linked.json, args: [3], libraries: {libraries} }}
state:
  answer: linked.result()"
        )
    });
    folder.write("Linked.json", &artifact.to_string());
    folder
}

fn as_foundry_writes_it() -> Value {
    serde_json::from_slice(&fs::read(fixtures().join("artifacts/Linked.json")).unwrap()).unwrap()
}

#[test]
fn libraries_are_linked_in_each_kind_of_artifact() {
    let foundry = as_foundry_writes_it();
    let abi = &foundry["abi"];
    let code = &foundry["bytecode"];
    let hardhat =
        json!({ "abi": abi, "bytecode": code["object"], "linkReferences": code["linkReferences"] });
    for artifact in [
        &foundry,
        &hardhat,
        &json!({ "abi": abi, "evm": { "bytecode": code } }),
    ] {
        project(artifact, BOTH).ends(Outcome::Passed, "a.yaml", SCENARIO);
    }
}

#[test]
fn a_library_that_is_missing_misspelt_or_misplaced_is_named() {
    let error = |artifact: &Value, libraries| {
        project(artifact, libraries)
            .play("a.yaml", SCENARIO)
            .unwrap_err()
    };
    let mut artifact = as_foundry_writes_it();
    says(
        error(&artifact, "{ Doubling: doubling }"),
        &["bindings.yaml:4", "it calls the library Squaring"],
    );
    says(
        error(&artifact, "{ Doubling: doubling, Squarng: squaring }"),
        &["did you mean `Squaring`"],
    );
    for start in [0, u64::MAX] {
        artifact["bytecode"]["linkReferences"]["test/Linked.sol"]["Squaring"][0]["start"] =
            start.into();
        says(error(&artifact, BOTH), &["placeholders for libraries"]);
    }
}
