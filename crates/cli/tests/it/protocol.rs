//! The flags, exit codes and output of `protocol`, on the recorded demo exchange.

use std::fs;

use crate::common::{Project, Run, word};

const LOGS: &str = "integration_test.tycho.yaml";
const ADAPTER: &str = "integration_test_adapter.tycho.yaml";
const FACTORY: &str = "0x9fe46736679d2d9a65f0992f2272de9f3c7fa6e0";

/// A copy of the demo package, with each old text replaced wherever it is.
fn package(edits: &[(&str, &str)]) -> Project {
    let project = Project::new("");
    let fixtures = xtask::root().join("fixtures");
    for name in [LOGS, ADAPTER, "substreams.yaml"] {
        let text = fs::read_to_string(fixtures.join("protocol").join(name)).unwrap();
        project.write(
            &format!("substreams/demo/{name}"),
            &edits
                .iter()
                .fold(text, |text, (old, new)| text.replace(old, new)),
        );
    }
    fs::copy(
        fixtures.join("protocol/pools.wasm"),
        project.path("substreams/demo/pools.wasm"),
    )
    .unwrap();
    project.write(
        "evm/out/PairAdapter.sol/PairAdapter.json",
        &fs::read_to_string(xtask::solidity::artifact("PairAdapter")).unwrap(),
    );
    project
}

fn offline(project: &Project, words: &str) -> Run {
    project.run(&format!(
        "protocol {words} --cassette {}",
        word(xtask::root().join("fixtures/exchange.vcr.json"))
    ))
}

#[test]
fn a_package_is_found_by_name_and_an_empty_selection_is_no_pass() {
    let project = package(&[]);
    offline(&project, "range --package demo --match-test pair")
        .exits(0)
        .says("1 compared, 2 balances, 6 quotes, 6 executed");
    offline(&project, "range --package adapter --vm-simulation-traces")
        .exits(0)
        .says("CALL trader → adapter swap(");
    offline(
        &project,
        "full --package demo --stop-block 6 --execution-traces",
    )
    .exits(0)
    .says("executing 0x");
    offline(&project, "full --package demo")
        .exits(2)
        .says("give --stop-block");
    offline(&project, "range --package demo --match-test Pair").exits(3);
    offline(&project, "range --package absent").exits(2);
}

#[test]
fn flags_set_the_stages_the_fuel_and_the_tolerance() {
    let demo = package(&[]);
    let range = "range --package demo";
    offline(&demo, &format!("{range} --stages index,compare"))
        .exits(0)
        .says("quote was not asked for");
    offline(&demo, &format!("{range} --stages qoute"))
        .exits(2)
        .says("did you mean `quote`?");
    let starved = offline(&demo, &format!("{range} --fuel 10 --json"))
        .exits(1)
        .says("10 units of fuel");
    assert_eq!(starved.json()["tests"][0]["stage"], "index");

    let biased = package(&[(&format!("{FACTORY},0"), &format!("{FACTORY},2"))]);
    offline(&biased, "range --package adapter --tolerance-wei 1").exits(1);
    offline(&biased, "range --package adapter --tolerance-wei 2").exits(0);
}

#[test]
fn each_outcome_has_its_exit_code() {
    for (edit, code, message) in [
        (("stop_block: 6", "stop_block: 3"), 2, "tycho.yaml:"),
        (("file: pools.wasm", "file: absent.wasm"), 2, "absent.wasm"),
        (("PairAdapter", "Absent"), 2, "1 with an error"),
        (("stop_block: 6", "stop_block: 7"), 4, "--mode record"),
    ] {
        offline(&package(&[edit]), "range --package adapter")
            .exits(code)
            .says(message);
    }
    let range = "range --package demo";
    offline(&package(&[("uniswap_v2", "my_dex")]), range)
        .exits(3)
        .says("1 not checked in full");
    offline(&package(&[("stop_block: 6", "stop_block: 7")]), range)
        .exits(4)
        .says("0 passed, 0 failed, 1 with an error");
}

#[test]
fn a_list_has_every_package_below_a_folder() {
    let project = package(&[]);
    project
        .run("protocol list")
        .exits(0)
        .says("uniswap_v2, quoted by a model")
        .says("vm:exchange, quoted by its adapter");
    assert_eq!(
        project
            .run("protocol list substreams --json")
            .exits(0)
            .json()["packages"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    project.write("other/integration_test.tycho.yaml", "tests: []");
    project
        .run("protocol list")
        .exits(2)
        .says("other/integration_test.tycho.yaml")
        .says("pair_creation");
    project.run("protocol list evm").exits(2);
}
