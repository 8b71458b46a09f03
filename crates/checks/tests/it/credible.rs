//! Tests of loading and running Credible Layer assertions.

use alloy_primitives::{B256, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::{AssertionConfig, CheckKind, Failure, LoadError, Verdict};

use crate::world::{Call, World, config, load};

sol! {
    function story(address probe, address second);
    function attempt(address target, bytes data);
    function set(uint256 to);
    function setOther(uint256 to);
    function setAndRevert(uint256 to);
    function setTransient();
    function bounce();
    function value();
    function delegate(address code, bytes data);
}

const LEGACY: &str = "0";
const RESHIRAM: &str = "1";
const EXPERIMENTAL: &str = "2";

fn on_story(config: &AssertionConfig) -> Verdict {
    let world = World::new();
    world.judge(
        config,
        Call {
            to: world.driver,
            input: storyCall {
                probe: world.probe,
                second: world.second,
            }
            .abi_encode(),
            value: 5,
        },
    )
}

fn failure(verdict: Verdict) -> Failure {
    match verdict {
        Verdict::Failed {
            mut failures,
            errors,
        } if failures.len() == 1 && errors.is_empty() => failures.remove(0),
        other => panic!("{other:?}"),
    }
}

fn error(verdict: Verdict) -> String {
    if let Verdict::Error(reason) = verdict {
        reason
    } else {
        panic!("{verdict:?}")
    }
}

#[test]
fn the_interface_shows_the_transaction_as_it_happened() {
    for function in [
        "environment",
        "views",
        "senderPaidForAllItsGas",
        "writesStayInTheirView",
        "revertsUndoWritesInEveryView",
        "helperSwitches",
        "logs",
        "calls",
        "stateChanges",
        "txObject",
        "snapshots",
        "staticCalls",
        "writesCostAsReads",
    ] {
        assert_eq!(
            on_story(&config("StoryChecks", &[EXPERIMENTAL, function])),
            Verdict::Passed,
            "{function}"
        );
    }
}

#[test]
fn each_trigger_fires_on_what_survived_and_on_nothing_else() {
    let world = World::new();
    let probe = world.probe;
    let number = U256::from;
    let direct = |input: Vec<u8>, value| Call {
        to: probe,
        input,
        value,
    };
    let driven = |data: Vec<u8>, value| Call {
        to: world.driver,
        input: attemptCall {
            target: probe,
            data: data.into(),
        }
        .abi_encode(),
        value,
    };
    let set = |to: u64| setCall { to: number(to) }.abi_encode();
    let triggers = [
        ("registerCallTrigger(bytes4)", B256::ZERO),
        (
            "registerCallTrigger(bytes4,bytes4)",
            B256::right_padding_from(&setCall::SELECTOR),
        ),
        ("registerStorageChangeTrigger(bytes4)", B256::ZERO),
        (
            "registerStorageChangeTrigger(bytes4,bytes32)",
            B256::with_last_byte(1),
        ),
        ("registerBalanceChangeTrigger(bytes4)", B256::ZERO),
    ];
    let as_code = || Call {
        to: world.second,
        input: delegateCall {
            code: probe,
            data: set(1).into(),
        }
        .abi_encode(),
        value: 0,
    };
    type Case<'a> = (&'a str, &'a dyn Fn() -> Call, [u8; 5]);
    let cases: [Case<'_>; 9] = [
        (
            "a write from inside",
            &|| driven(set(1), 0),
            [1, 1, 1, 0, 0],
        ),
        ("the same value", &|| direct(set(7), 0), [1, 1, 0, 0, 0]),
        (
            "another slot",
            &|| direct(setOtherCall { to: number(1) }.abi_encode(), 0),
            [1, 0, 1, 1, 0],
        ),
        (
            "a read",
            &|| direct(valueCall {}.abi_encode(), 0),
            [1, 0, 0, 0, 0],
        ),
        (
            "transient storage",
            &|| direct(setTransientCall {}.abi_encode(), 0),
            [1, 0, 0, 0, 0],
        ),
        ("a payment", &|| direct(Vec::new(), 1), [1, 0, 0, 0, 1]),
        (
            "in and out again",
            &|| direct(bounceCall {}.abi_encode(), 1),
            [1, 0, 0, 0, 1],
        ),
        (
            "a reverted call",
            &|| driven(setAndRevertCall { to: number(1) }.abi_encode(), 1),
            [0; 5],
        ),
        ("only its code", &as_code, [0; 5]),
    ];
    for (name, call, expected) in cases {
        let fired = triggers.map(|(signature, argument)| {
            match world.judge(
                &config("Tripwire", &[signature, &argument.to_string()]),
                call(),
            ) {
                Verdict::NotTriggered => 0,
                verdict => u8::from(failure(verdict).reason == "tripped"),
            }
        });
        assert_eq!(fired, expected, "{name}");
    }
}

#[test]
fn a_failure_has_its_function_and_decoded_reason() {
    let ending = |function| failure(on_story(&config("Endings", &[LEGACY, function])));
    let expected = Failure {
        kind: CheckKind::Assertion,
        check: format!("message() of bytecode on {:#x}", World::new().probe),
        description: None,
        parts: Vec::new(),
        function: "message()".into(),
        reason: "a \x1b[31mred\x1b[0m\nline".into(),
        call: None,
        console: vec!["about to fail".into()],
    };
    assert_eq!(ending("message"), expected);
    assert_eq!(
        ending("customError").reason,
        format!("TooBig(-5, [0x{:040}], \"x\")", 0)
    );
    assert!(
        ending("panic")
            .reason
            .contains("division or modulo by zero")
    );
    assert!(ending("neverEnds").reason.starts_with("ran out of gas"));
}

#[test]
fn the_gas_limit_is_applied_after_the_run_and_exactly() {
    let with_limit = |gas_limit| {
        on_story(&AssertionConfig {
            gas_limit,
            ..config("Endings", &[LEGACY, "usesHalfAMillion"])
        })
    };
    let reason = failure(with_limit(300_000)).reason;
    let used: u64 = reason.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(
        (500_000..500_200).contains(&used)
            && reason.ends_with("gas, more than the gas limit of 300000"),
        "{reason}"
    );
    assert_eq!(with_limit(used), Verdict::Passed);
    assert!(matches!(with_limit(used - 1), Verdict::Failed { .. }));
}

#[test]
fn what_cannot_be_run_is_no_verdict_even_if_the_assertion_catches_it() {
    let ending = |function| error(on_story(&config("Endings", &[EXPERIMENTAL, function])));
    assert!(
        ending("catchesUnsupported").contains("0x136651e8, which is not part of the interface")
    );
    assert!(ending("catchesMissingState").contains("cannot load"));
    assert!(ending("catchesMissingStateInASnapshot").contains("cannot load"));
    assert!(error(on_story(&config("UsesItsChild", &[]))).contains("its constructor deployed"));
}

#[test]
fn a_spec_refuses_the_other_generations_functions() {
    assert!(
        error(on_story(&config("StoryChecks", &[LEGACY, "txObject"])))
            .contains("getTxObject is not allowed under the Legacy")
    );
    assert!(
        error(on_story(&config("StoryChecks", &[RESHIRAM, "views"])))
            .contains("forkPreTx is not allowed under the Reshiram")
    );
    assert_eq!(
        on_story(&config("StoryChecks", &[LEGACY, "views"])),
        Verdict::Passed
    );
    assert_eq!(
        on_story(&config("StoryChecks", &[RESHIRAM, "staticCalls"])),
        Verdict::Passed
    );
}

#[test]
fn each_function_runs_once_and_one_can_be_chosen() {
    let chosen = |selector: &str| AssertionConfig {
        selector: Some(selector.into()),
        ..config("TwoFunctions", &[])
    };
    assert_eq!(
        failure(on_story(&config("TwoFunctions", &[]))).function,
        "breaks()"
    );
    let selector = format!(
        "0x{}",
        &format!("{:x}", alloy_primitives::keccak256("holds()"))[..8]
    );
    for name in ["holds", "holds()", &selector] {
        assert_eq!(on_story(&chosen(name)), Verdict::Passed);
    }
    assert!(
        matches!(load(&chosen("hold")), Err(LoadError::NoSuchFunction { registered, .. }) if registered.len() == 2)
    );
}

#[test]
fn bytecode_that_is_no_assertion_is_refused() {
    let refusal =
        |name, arguments: &[&str]| load(&config(name, arguments)).unwrap_err().to_string();
    assert!(refusal("Probe", &[]).contains("triggers() failed"));
    assert!(refusal("Endings", &[LEGACY, "nothing"]).contains("which it does not have"));
    assert!(refusal("RegistersTwoSpecs", &[]).contains("registered already"));
    assert!(refusal("Endings", &["3", "message"]).contains("no such assertion spec"));
    assert!(
        refusal(
            "Tripwire",
            &["watchAnomaly(address,bytes4)", &B256::ZERO.to_string()]
        )
        .contains("registers watchAnomaly")
    );
}

#[test]
fn a_failure_keeps_an_error_that_came_before_or_after_it() {
    let failure: Failure =
        serde_json::from_str(r#"{ "function": "f()", "reason": "no" }"#).unwrap();
    let error = |reason: &str| Verdict::Error(reason.into());
    let verdict = error("first")
        .and(failure.clone().into())
        .and(Verdict::Passed)
        .and(error("last"))
        .and(error("last"));
    assert_eq!(
        verdict,
        Verdict::Failed {
            failures: vec![failure],
            errors: vec!["first".into(), "last".into()]
        }
    );
}

#[test]
fn a_function_that_deploys_what_its_constructor_did_still_gets_its_verdict() {
    let verdict = on_story(&AssertionConfig {
        gas_limit: 3_000_000,
        ..config("DeploysAgain", &[])
    });
    assert!(
        matches!(&verdict, Verdict::Failed { failures, .. } if failures[0].reason == "a real violation"),
        "{verdict:?}"
    );
}

#[test]
fn strings_in_an_argument_list_stay_whole() {
    let strings = ["f(address,uint256)", "", "a]", "plain words"];
    let literal = chaintape_checks::literals(&[serde_json::json!(strings)]).remove(0);
    let value = "string[]"
        .parse::<alloy_dyn_abi::DynSolType>()
        .unwrap()
        .coerce_str(&literal)
        .unwrap();
    assert!(
        value
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item.as_str().unwrap())
            .eq(strings)
    );
}

#[test]
fn a_cold_write_is_priced_as_a_read_and_calldata_is_shown_for_every_adopter() {
    assert_eq!(
        on_story(&config("Particulars", &["aColdWriteCostsAColdRead"])),
        Verdict::Passed
    );
    let alone = config("Particulars", &["anotherAdoptersCalldata"]);
    assert!(matches!(on_story(&alone), Verdict::Failed { .. }));
    assert_eq!(
        on_story(&AssertionConfig {
            adopters: vec![World::new().driver],
            ..alone
        }),
        Verdict::Passed
    );
}
