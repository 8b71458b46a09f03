//! The binary against real nodes and real chain data. Run it with `cargo xtask e2e`.

mod anvil;
mod arbitrum;
mod audits;
mod bank;
mod block_files;
mod bulk_reads;
mod cache;
mod chains;
#[path = "../common/mod.rs"]
mod common;
mod confirmations;
mod corpus;
mod dev_nodes;
mod dex_chain;
mod extended_blocks;
mod fetchers;
mod flows;
mod following;
mod forks;
mod holders;
mod layouts;
mod limits;
mod lying_nodes;
mod mainnet;
mod manual;
mod many_machines;
mod models;
mod op_stack;
mod ordinary_inputs;
mod pages;
mod patches;
mod projects;
mod proofs;
mod properties;
mod protocol;
mod ranges;
mod readings;
mod repros;
mod runner;
mod runs;
mod sayings;
mod scenarios;
mod standards;
#[path = "../../../store/tests/it/cases.rs"]
mod store_cases;
mod traces;
mod upgrades;
mod vcr;
mod writes;

use xtask::Shared;

fn shared() -> Shared {
    Shared::from_env().unwrap()
}

#[test]
fn the_committed_artifacts_are_those_of_the_committed_sources() {
    for (name, text) in xtask::solidity::compile().unwrap() {
        let committed = std::fs::read_to_string(xtask::solidity::artifact(&name)).unwrap();
        assert!(
            committed == text,
            "{name} is out of date: run `cargo xtask fixtures`"
        );
    }
}
