//! Token triggers on Anvil, whose logs and traces are real.

use serde_json::json;
use xtask::{Anvil, Tx};

use crate::common::{Project, chaintape, column, word};

/// A node on which a pool is drained, with the token and the pool.
pub(crate) fn drain() -> (Anvil, String, String) {
    let anvil = Anvil::start(&[]).unwrap();
    let token = anvil.deploy("Token").unwrap();
    let pool = anvil.deploy("Probe").unwrap();
    anvil
        .mine(&[Tx::call(0, &token, "mint(address,uint256)", &[&pool, "1000"]).unwrap()])
        .unwrap();
    // Blocks 4 to 9 each take 4% without calling the pool. Only 6 and 7 end 100 seconds that lost over 10%.
    let start = 4_000_000_000_u64;
    for seconds in [0, 20, 40, 60, 300, 320] {
        anvil
            .rpc("evm_setNextBlockTimestamp", json!([start + seconds]))
            .unwrap();
        anvil
            .mine(&[Tx::call(
                1,
                &token,
                "move(address,address,uint256)",
                &[&pool, &anvil.accounts[1], "40"],
            )
            .unwrap()])
            .unwrap();
    }
    (anvil, token, pool)
}

#[test]
fn a_drain_over_several_blocks_is_caught_however_the_range_is_split() {
    let (anvil, token, pool) = drain();
    let folder = tempfile::tempdir().unwrap();
    let cassette = format!("--cassette {}", word(folder.path().join("drain.json")));
    let node = format!("--rpc-url {}", anvil.url);
    let run = |first: u64, source: &str| {
        let assertion = format!("--assertion fixtures/artifacts/Breaker.json --args {token}");
        chaintape(&format!(
            "backtest --target {pool} {assertion} --from-block {first} --to-block 9 {source} --json"
        ))
        .exits(1)
        .json()
    };
    let whole = run(4, &format!("{node} {cassette} --mode record -j 1"));
    assert_eq!(
        column(&whole["transactions"], "outcome"),
        ["passed", "passed", "failed", "failed", "passed", "passed"]
    );
    assert!(
        whole["transactions"][2]["reason"]
            .as_str()
            .unwrap()
            .contains(", 120, 120, 1200, 1000, ")
    );
    assert_eq!(
        [run(4, &format!("{node} -j 8")), run(4, &cassette)],
        [whole.clone(), whole.clone()]
    );
    for source in [&node, &cassette] {
        assert_eq!(
            run(7, source)["transactions"].as_array().unwrap()[..],
            whole["transactions"].as_array().unwrap()[3..]
        );
    }
}

#[test]
fn a_chain_with_other_rules_is_refused_by_name() {
    let anvil = Anvil::start(&["--chain-id", "42161"]).unwrap();
    anvil.deploy("Token").unwrap();
    let replay = format!("replay --from-block 1 --to-block 1 --rpc-url {}", anvil.url);
    chaintape(&replay)
        .exits(4)
        .says("the rules of Arbitrum One before Nitro are not modelled");
    chaintape(&format!("{replay} --hardfork prague")).exits(0);
}

#[test]
fn a_scenario_on_a_fork_goes_on_with_the_chains_own_window() {
    let (anvil, token, pool) = drain();
    let project = Project::new("");
    let breaker = xtask::solidity::artifact("Breaker");
    // With its own 4%, the step ends a loss of 8% after block 4, and of 12% after block 5.
    for (block, code) in [(4, 0), (5, 1)] {
        let scenario = json!({
            "bindings": {
                "fork": { "block": block },
                "contracts": { "token": { "address": token, "abi": "function move(address, address, uint256)" } },
                "assertions": [{ "artifact": breaker, "args": ["token"], "adopter": pool }],
            },
            "actions": [{ "caller": "deployer", "call": format!("token.move({pool}, caller, 40)") }],
        });
        project.write("s.json", &scenario.to_string());
        project
            .run(&format!(
                "scenario s.json --mode record --cassette {block}.json --rpc-url {}",
                anvil.url
            ))
            .exits(code);
        project
            .run(&format!("scenario s.json --cassette {block}.json"))
            .exits(code);
    }
}

#[test]
fn a_range_past_the_newest_block_and_a_token_with_no_code_are_refused() {
    let (anvil, token, pool) = drain();
    let assertion = format!("--assertion fixtures/artifacts/Breaker.json --args {token}");
    chaintape(&format!(
        "backtest --target {pool} {assertion} --from-block 4 --to-block 999999999 --rpc-url {}",
        anvil.url
    ))
    .exits(2)
    .says("the node's newest block, which is 9");
    let mistyped = assertion.replace(&token, &format!("{:#042x}", 0x70ce));
    chaintape(&format!(
        "backtest --target {pool} {mistyped} --from-block 4 --to-block 9 --rpc-url {}",
        anvil.url
    ))
    .says("has no code at block 9");
}
