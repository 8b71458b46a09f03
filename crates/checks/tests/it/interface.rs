//! Tests of each PhEvm function and trigger, on a transaction that passes and one that fails.
//! Expected numbers are derived from the inputs.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::{Failure, Flows, Verdict};
use chaintape_history::{PastTransfer, Transfer};

use crate::world::{Call, Stage, artifact, config, load};

sol! {
    function move(address from, address to, uint256 value);
    function attempt(address target, bytes data);
    function setAndRevert(uint256 to);
}

const OTHER: Address = Address::repeat_byte(0xbb);

fn failures(verdict: Verdict) -> Vec<Failure> {
    if let Verdict::Failed { failures, .. } = verdict {
        failures
    } else {
        panic!("{verdict:?}")
    }
}

fn moving(stage: &Stage, from: Address, to: Address, value: u64) -> Call {
    Call {
        to: stage.token,
        input: moveCall {
            from,
            to,
            value: U256::from(value),
        }
        .abi_encode(),
        value: 0,
    }
}

#[test]
fn each_function_passes_the_honest_scene_and_catches_the_hostile_one() {
    let stage = Stage::new();
    let abi = artifact("Guards").abi.unwrap();
    let names: Vec<_> = abi
        .functions
        .keys()
        .filter(|name| *name != "triggers")
        .collect();
    assert_eq!(names.len(), 40);
    let anomaly = stage.world.judge(
        &config("Guards", &["anomalyContext", &stage.token.to_string()]),
        stage.scene(false),
    );
    assert!(matches!(anomaly, Verdict::Error(_)), "{anomaly:?}");
    for name in names.into_iter().filter(|name| *name != "anomalyContext") {
        let guard = config("Guards", &[name, &stage.token.to_string()]);
        assert_eq!(
            stage.world.judge(&guard, stage.scene(false)),
            Verdict::Passed,
            "{name}"
        );
        assert_eq!(
            failures(stage.world.judge(&guard, stage.scene(true)))[0].reason,
            "caught",
            "{name}"
        );
    }
}

#[test]
fn a_per_call_trigger_runs_for_each_call_and_shows_its_console() {
    let stage = Stage::new();
    let small = config("SmallSets", &[]);
    assert_eq!(
        stage.world.judge(&small, stage.scene(false)),
        Verdict::Passed
    );
    let caught = failures(stage.world.judge(&small, stage.scene(true)));
    let caught: Vec<_> = caught
        .iter()
        .map(|failure| format!("{}: {}", failure.function, failure.console[0]))
        .collect();
    assert_eq!(
        caught,
        [
            "isSmall() on call 1: set to 1008 true",
            "isSmall() on call 4: set to 1009 true",
            "isSmall() on call 6: set to 1010 true"
        ]
    );
}

#[test]
fn the_end_and_token_triggers_fire_only_on_what_concerns_the_adopter() {
    let stage = Stage::new();
    let probe = stage.world.probe;
    let token = stage.token.into_word().to_string();
    let at_end = config("Tripwire", &["registerTxEndTrigger(bytes4)", &token]);
    let on_token = config(
        "Tripwire",
        &["registerErc20ChangeTrigger(bytes4,address)", &token],
    );
    let fires = |config, call| stage.world.judge(config, call) != Verdict::NotTriggered;
    let reverted = attemptCall {
        target: probe,
        data: setAndRevertCall { to: U256::ONE }.abi_encode().into(),
    };
    assert!(fires(&at_end, stage.scene(false)));
    assert!(!fires(
        &at_end,
        Call {
            to: stage.world.driver,
            input: reverted.abi_encode(),
            value: 0
        }
    ));
    assert!(!fires(&at_end, moving(&stage, probe, OTHER, 1)));
    assert!(fires(&on_token, moving(&stage, probe, OTHER, 1)));
    assert!(!fires(&on_token, moving(&stage, OTHER, stage.token, 0)));
    assert!(!fires(&on_token, moving(&stage, probe, probe, 1)));
}

/// Runs the `Breaker` at time 1005, after `earlier` transfers, each a timestamp and the probe's
/// gain.
fn watched(stage: &Stage, earlier: &[(u64, i64)], call: Call) -> Verdict {
    let probe = stage.world.probe;
    let token = stage.token;
    let mut flows = Flows::default();
    let past = |&(timestamp, gain): &(u64, i64)| {
        let (from, to) = if gain < 0 {
            (probe, OTHER)
        } else {
            (OTHER, probe)
        };
        let transfer = Transfer {
            token,
            from,
            to,
            value: U256::from(gain.unsigned_abs()),
        };
        PastTransfer {
            block: timestamp / 20,
            transaction: 0,
            timestamp,
            transfer,
        }
    };
    flows.extend(token, probe, &earlier.iter().map(past).collect::<Vec<_>>());
    let breaker = load(&config("Breaker", &[&token.to_string()])).unwrap();
    stage.world.inspect(call, |tx| {
        breaker.judge(probe, tx, &mut chaintape_checks::CheckContext::new(&flows))
    })
}

#[test]
fn a_watcher_fires_strictly_above_its_threshold_within_its_window() {
    let mut stage = Stage::new();
    let probe = stage.world.probe;
    let token = stage.token;
    let out = |earlier, value| watched(&stage, earlier, moving(&stage, probe, OTHER, value));
    assert_eq!(out(&[], 100), Verdict::Passed);
    assert_eq!(failures(out(&[], 101)).len(), 1);
    assert_eq!(out(&[(899, -900)], 100), Verdict::Passed);
    // The balance started at 1,250, and 400 went out and 50 came in. The first bucket lost 300, and
    // the span is 110 seconds.
    assert_eq!(
        failures(out(&[(900, -300), (950, 50)], 100))[0].reason,
        format!(
            "Outflow(({token:#x}, 350, 400, 2800, 1250, 900, 1005), ({token:#x}, 240, 80, 25, 1250, 900, 1005))"
        )
    );

    stage
        .world
        .keep(Some(token), moving(&stage, probe, OTHER, 500).input);
    let back = |earlier, value| watched(&stage, earlier, moving(&stage, OTHER, probe, value));
    assert_eq!(
        back(&[(990, -500)], 10),
        Verdict::Passed,
        "easing a breach is none"
    );
    assert_eq!(
        back(&[(990, 500)], 10),
        Verdict::Passed,
        "an empty contract has no base"
    );
    assert_eq!(
        failures(back(&[], 100))[0].reason,
        format!(
            "Inflow(({token:#x}, 100, 100, 2000, 500, 900, 1005), ({token:#x}, 200, 200, 200, 500, 900, 1005))"
        )
    );
}
