//! Tests that state variables read by name equal the getters that solc generated for them.

use std::path::Path;

use chaintape_checks::{Expression, Scope, Verdict};
use chaintape_contracts::Interface;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::world::{Call, World};

fn interface(name: &str) -> Interface {
    Interface::load(
        Path::new(env!("CHAINTAPE_CHECKOUT")).join(format!("fixtures/artifacts/{name}.json")),
    )
    .unwrap()
}

fn judge(text: &str, interfaces: Vec<Interface>) -> Result<Verdict, String> {
    let mut world = World::new();
    let shapes = world.deploy("Shapes");
    let scope = Scope {
        target: Some(shapes),
        abis: interfaces.into_iter().map(|own| (None, own)).collect(),
        ..Scope::default()
    };
    let check =
        Expression::parse_check(text, "check", &scope).map_err(|error| error.to_string())?;
    let input = alloy_primitives::keccak256("fill()")[..4].into();
    Ok(world.inspect(
        Call {
            to: shapes,
            input,
            value: 0,
        },
        |tx| check.judge(tx),
    ))
}

#[test]
fn each_variable_equals_its_getter() {
    for text in [
        "flag == flag() && small == small() && small == -5 && selector == selector() && token == token()",
        "packed[9] == packed(9) && packed[10] == 1010 && packed.length == 11 && old(packed[10]) == 0",
        "list[0] == list(0) && list[5] == 2 && list.length == 6 && list == [-3, -2, -1, 0, 1, 2]",
        "abi.encodePacked(list) == abi.encode(-3, -2, -1, 0, 1, 2)",
        "short == short() && long == long() && long.length == 69 && grid[2][1] == grid(2, 1) && grid[2][1] == 21",
        "orders[1].price == orders(1).price && orders[1].tag == orders(1).tag && orders[1].note == 'second'",
        "book['a key'][-2].price == book('a key', -2).price && book['a key'][-2] == orders[1] && orders[1].sizes[2] == 3",
    ] {
        assert_eq!(
            judge(text, vec![interface("Shapes")]),
            Ok(Verdict::Passed),
            "{text}"
        );
    }
    let past_the_end = judge("list[6] == 0", vec![interface("Shapes")]);
    assert!(
        matches!(past_the_end, Ok(Verdict::Error(reason)) if reason.contains("the length is 6"))
    );
}

#[test]
fn what_the_layout_cannot_tell_is_refused() {
    for (text, message) in [
        ("smal == 1", "did you mean `small"),
        ("on fill(uint8): true", "did you mean `fill()`"),
        (
            "on packed(uint256 small): small == old(small)",
            "was no other before",
        ),
        ("book == 1", "give it a key"),
        ("tick < 0", "this is a bytes3"),
        (
            "byTag[0x12345678][-1] == 42",
            "only the syntax tree explains",
        ),
        ("delay == 77", "forge build --ast"),
        ("token().balanceOf == 1", "by its name or address"),
    ] {
        assert!(
            judge(text, vec![interface("Shapes")])
                .unwrap_err()
                .contains(message),
            "{text}"
        );
    }
    let doubtful = judge(
        "feeBps == 0",
        vec![interface("Shapes"), interface("AuditedVault")],
    );
    assert!(doubtful.unwrap_err().contains("may be another contract's"));
}

#[test]
fn a_damaged_layout_gives_a_verdict_or_a_message() {
    let artifact = std::fs::read_to_string(
        Path::new(env!("CHAINTAPE_CHECKOUT")).join("fixtures/artifacts/Shapes.json"),
    )
    .unwrap();
    let layout =
        serde_json::from_str::<serde_json::Value>(&artifact).unwrap()["storageLayout"].to_string();
    let pieces: Vec<_> = layout.split('"').collect();
    let words = prop::sample::select(vec![
        "0",
        "33",
        "31",
        "",
        "t_bool",
        "mapping",
        "dynamic_array",
        "uint8[0]",
        "1e99",
        "string",
    ]);
    let config = ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(17),
        ..ProptestConfig::default()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    proptest!(config, |(edits in prop::collection::vec((0..pieces.len() / 2, words), 1..12))| {
        let mut pieces = pieces.clone();
        edits.into_iter().for_each(|(place, word)| pieces[2 * place + 1] = word);
        std::fs::write(&file, pieces.join("\"")).unwrap();
        if let Ok(interface) = Interface::load(file.path()) {
            let outcome = judge("orders[1] == book['a key'][-2] && list[1] + packed[10] + grid[2][1] > small", vec![interface]);
            prop_assert_ne!(outcome, Ok(Verdict::NotTriggered));
        }
    });
}

#[test]
fn a_name_means_one_thing() {
    let target = Some(Default::default());
    let scope = Scope {
        target,
        abis: vec![(None, interface("Shapes"))],
        constants: vec![("token".into(), [1; 20].into())],
        ..Scope::default()
    };
    let parse = |text, scope: &Scope| {
        Expression::parse_check(text, "check", scope).map_err(|error| error.to_string())
    };
    assert!(
        parse("token == old(token)", &scope)
            .unwrap_err()
            .contains("a state variable too")
    );
    assert!(
        parse(
            "this.token == address(token) && token.totalSupply() > 0",
            &scope
        )
        .is_ok()
    );
    assert!(
        parse(
            "small == 0",
            &Scope {
                is_other_target: true,
                ..scope
            }
        )
        .unwrap_err()
        .contains("unknown name")
    );
}
