//! Tests of cases that could be mistaken for a pass.

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::{AssertionConfig, Expression, Scope, Verdict};

use crate::world::{Call, Stage, World, artifact, config};

sol! {
    function set(uint256 to);
    function setOther(uint256 to);
    function value();
}

fn verdict_of(function: &str, input: Vec<u8>) -> String {
    let world = World::new();
    let config = AssertionConfig {
        selector: Some(function.into()),
        ..config("Doubtful", &[])
    };
    match world.judge(
        &config,
        Call {
            to: world.probe,
            input,
            value: 0,
        },
    ) {
        Verdict::Failed { failures, .. } => format!("failed: {}", failures[0].reason),
        Verdict::Error(reason) => format!("error: {reason}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn false_fails_and_what_is_not_modelled_has_no_verdict() {
    for (function, expected) in [
        ("saysYes", "Passed"),
        ("saysNo", "failed: returned false"),
        (
            "cheats",
            "error: cheats(): it calls the Foundry cheatcode 0xe5d6bf02",
        ),
        (
            "asksForAScore",
            "error: asksForAScore(): it calls anomalyContext",
        ),
    ] {
        let verdict = verdict_of(function, valueCall {}.abi_encode());
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[test]
fn a_write_of_the_value_that_a_slot_holds_is_a_write() {
    assert_eq!(
        verdict_of("forbidsAWrite", setCall { to: U256::from(7) }.abi_encode()),
        "failed: written"
    );
    assert_eq!(
        verdict_of("forbidsAWrite", valueCall {}.abi_encode()),
        "Passed"
    );
    assert_eq!(
        verdict_of("forbidsAWrite", setOtherCall { to: U256::ONE }.abi_encode()),
        "Passed"
    );
}

#[test]
fn a_typo_is_rejected_or_has_no_value() {
    let mut stage = Stage::new();
    let overloaded = stage.world.deploy("Overloaded");
    let scope = Scope {
        target: Some(overloaded),
        abis: vec![(None, artifact("Overloaded").abi.unwrap().into())],
        ..Scope::default()
    };
    let value_of = |text: &str| {
        let expression =
            Expression::parse(text, "watch", &scope).map_err(|error| error.to_string())?;
        stage
            .world
            .inspect(stage.scene(false), |tx| expression.value(tx))
            .map(Option::unwrap)
    };
    for (text, expected) in [
        ("rate(uint8(1))", "8"),
        ("rate(uint256(1))", "256"),
        ("rate(small())", "8"),
        ("rate(block.number)", "256"),
        ("rate(300)", "256"),
        ("0x06 ^ 0x03", "5"),
        ("storage(5)", "0"),
        // The example of EIP-55, and the same in one case.
        (
            "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed == 0x5aaeb6053f3e94c9b9a09f33669435e7ef1beaed",
            "true",
        ),
    ] {
        assert_eq!(value_of(text).as_deref(), Ok(expected), "{text}");
    }
    for (text, expected) in [
        ("rate(1)", "may be rate("),
        ("uint8(block.number * 3)", "300 is not a uint8"),
        ("10^19", "write `**`"),
        ("2 * 10 ^ small()", "write `**`"),
        (
            "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAec.balance",
            "wrong checksum",
        ),
        (
            "storage(0x5aaeb6053f3e94c9b9a09f33669435e7ef1beaed, 0)",
            "has no code",
        ),
        (
            "count(0x5aaeb6053f3e94c9b9a09f33669435e7ef1beaed.Transfer)",
            "has no code",
        ),
    ] {
        let error = value_of(text).unwrap_err();
        assert!(error.to_string().contains(expected), "{text}: {error}");
    }
}
