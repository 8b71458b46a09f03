//! Tests of the check language, on the honest `Scene`.

use chaintape_checks::{Expression, Scope, Verdict};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::world::{SENDER, Stage, artifact};

fn scope(stage: &Stage) -> Scope {
    let abi = |name| artifact(name).abi.unwrap().into();
    Scope {
        target: Some(stage.world.probe),
        abis: vec![(None, abi("Probe")), (Some(stage.token), abi("Token"))],
        ..Scope::default()
    }
}

fn judge(stage: &Stage, text: &str) -> Verdict {
    let text = text
        .replace("TOKEN", &stage.token.to_string())
        .replace("SENDER", &SENDER.to_string());
    let check = Expression::parse_check(&text, "check", &scope(stage))
        .unwrap_or_else(|error| panic!("{error}"));
    stage
        .world
        .inspect(stage.scene(false), |tx| check.judge(tx))
}

#[test]
fn what_is_true_of_the_scene_passes_and_its_opposite_fails() {
    let stage = Stage::new();
    for text in [
        "value() == 10 && old(value()) == 7 && this.value() - old(value()) == 3",
        "storage(0) == 10 && old(storage(this, 0)) == 7 && storage(TOKEN, mapping(0, this)) == 1000",
        "TOKEN.balanceOf(this) == 1000 && TOKEN.name() == '=1+1' && address(uint256(TOKEN)).totalSupply() == 1000",
        "call(TOKEN, \"balanceOf(address)(uint256)\", this) == 1e3 && call(TOKEN, 'totalAssets() returns (uint)') == 1010",
        "who()[0] == address(0) && this.balance == 0 && this.nonce == 1 && this.codehash != bytes32(0)",
        "SENDER.balance == old(SENDER.balance) - tx.gasUsed * 9 && tx.from == SENDER && tx.value == 0",
        "tx.data.length == 132 && tx.selector != 0x00000000 && block.number == 100 && block.timestamp == 1005",
        "uint256(bytes32(tx.selector)) == uint256(tx.selector) << 224 && tx.data != tx.selector && 0x != tx.data",
        "mapping(3, tx.selector) == mapping(3, uint256(tx.selector) << 224) && 7 / 2 == 3 && value() * 3 / 2 == 15",
        "tx.selector != 0x && 1e18 / 3 * 2 == 666666666666666666 && 2048/16/2 == 64",
        "count(Set) == 3 && sum(Set.value) == 27 && count(Set, value > 8) == 2",
        "sum(TOKEN.Transfer.value, from == this) == 10 && count(TOKEN.Transfer, to == this && value == 10) == 1",
        "all(Set, value > 7) && !all(Set, value > 8) && any(Set, value == 9) && !any(Set, value == 11) && sum(Set, value * 2) == 54",
        "all(TOKEN.Transfer, from == this ? any(Set, value >= 10) : value == 10) && 1 year == 365 days",
        "inflow(TOKEN) == 10 && outflow(TOKEN) == 10 && inflow(TOKEN, tx.to) == 10 && inflow(ether) + outflow(ether) == 0",
        // The hashes are from `cast keccak`, and the slot from ERC-7201 itself.
        "keccak256('') == 0xc5d2460186f7233c927e7db2dcc703c0e500b653ca82273b7bfad8045d85a470 && keccak256(0x61) == keccak256(bytes('a'))",
        "erc7201('example.main') == 0x183a6125c38840424c4a85fa12bab2ab606c4b6d0e7cc73c0c06ba5300eab500",
        "uint256(keccak256(abi.encode(this, 0))) == mapping(0, this) && abi.encodePacked(uint8(1), 'a', int16(-1)) == 0x0161ffff",
        r#"bytes('\x19\x01\'') == 0x190127 && bytes4(keccak256("transfer(address,uint256)")) == 0xa9059cbb"#,
        "value() in [3, 10] && !(1 in [2]) && count(calls) == count(set) && any(set, msg.sig == set.selector)",
        "reverts(call(TOKEN, 'nothing()(uint256)')) && !reverts(value()) && earlier(inflow(TOKEN)) == 0 && final(value()) == 10",
        "abi.encode('a', [1, -1]).length == 160 && abi.encode(-1) == abi.encode(type(uint256).max)",
        "2**256 * 2**256 / 2**511 == 2 && 2**3**2 == 512 && -7 / 2 == -3 && -7 % 2 == -1 && 1 - 2 - 3 == -4",
        "1.5 ether == 15e17 && 2 gwei == 2_000_000_000 && 1 days == 86400 && 0xff == 255 && 1 << 4 | 1 == 17",
        "1e-3 ether == 1e+15 && 1 day == 24 hours && type(uint8).max == 255 && type(int8).min == -128 && [1, 2][1] == 2",
        "approx(1010, 1000, 1%) && !approx(1011, 1000, 1%) && approx(995, 1000, 50 bps) && approx(7, 9, 2) && !approx(6, 9, 2)",
        "(value() > 9 ? abs(-2) : 1 / 0) == min(2, max(1, 5)) && (true || 1 / 0 == 0) && uint256(-1) == 2**256 - 1",
    ] {
        assert_eq!(judge(&stage, text), Verdict::Passed, "{text}");
        assert!(
            matches!(judge(&stage, &format!("!({text})")), Verdict::Failed { .. }),
            "{text}"
        );
    }
}

#[test]
fn a_failure_shows_each_part_before_and_after() {
    let Verdict::Failed { failures, .. } = judge(
        &Stage::new(),
        "value() * 2 <= old(value() * 2) + count(Set)",
    ) else {
        panic!()
    };
    let parts: Vec<_> = failures[0]
        .parts
        .iter()
        .map(|part| (&*part.expression, part.before.as_deref(), &*part.after))
        .collect();
    let sum = ("old(value() * 2) + count(Set)", None, "17");
    assert_eq!(
        parts,
        [
            ("value() * 2", Some("14"), "20"),
            ("value()", Some("7"), "10"),
            sum,
            ("count(Set)", None, "3")
        ]
    );
}

#[test]
fn what_has_no_value_is_an_error_and_never_a_pass() {
    let stage = Stage::new();
    for (text, cause) in [
        ("1 / other() == 0", "`1 / other()`: division by zero"),
        ("SENDER.totalSupply() == 0", "has no code"),
        ("call(this, 'absent()(bool)')", "the call failed"),
        (
            "call(this, 'value()(uint256,uint256)')[1] == 0",
            "does not fit",
        ),
        ("call(TOKEN, 'totalSupply()(uint8)') > 0", "does not fit"),
        ("next(-value()) == 0", "-10 is not a uint256"),
        ("value() ** 9999 > 0", "more than 8192 bits"),
        ("address(0xdead).balance == 0", "cannot load"),
    ] {
        assert!(
            matches!(judge(&stage, text), Verdict::Error(reason) if reason.contains(cause)),
            "{text}"
        );
    }
}

#[test]
fn a_mistake_is_found_before_the_run_and_pointed_at() {
    let scope = scope(&Stage::new());
    let deep = "(".repeat(500);
    let long = "1 + ".repeat(200) + "1 > 0";
    for (text, message) in [
        (
            "1 < valeu()",
            "1:5: unknown function `valeu`; did you mean `value`?",
        ),
        (
            "value > 0",
            "1:1: unknown name `value`; did you mean `value()`?",
        ),
        ("value() = 1", "1:9: `=` assigns"),
        ("value()", "1:1: a check is true or false"),
        (
            "who() > 1",
            "1:1: expected a number, but this is several values",
        ),
        ("who()[2] == this", "1:7: pick with a plain number below 2"),
        ("next() > 0", "1:1: next(uint256) takes 1 argument"),
        ("value() > 0.5", "1:11: numbers are whole"),
        (
            "this.codehash != 0x00",
            "1:18: expected a bytes32, but this has 1 byte",
        ),
        (
            "0x60fe47b100 != tx.selector",
            "1:1: expected a bytes4, but this has 5 bytes",
        ),
        (
            "tx.selector != tx.hash",
            "1:16: expected a bytes4, but this is a bytes32",
        ),
        ("mapping(0, tx.data) > 0", "1:12: a key of any length"),
        (
            "value() >= 1/2 ether",
            "1:12: numbers are whole, so this is 0",
        ),
        (
            "value() >= 3 / 2 * old(value())",
            "1:12: numbers are whole, so this is 1",
        ),
        ("block.timestamp > 2030-12-31", "1:19: a date is for"),
        ("block.timestamp > 31/12/2030", "1:19: a date is for"),
        ("1 < 2 < 3", "1:1: expected a number"),
        ("old(count(Set)) == 0", "1:5: `count` has no meaning before"),
        (
            "sum(Set.amount) == 0",
            "1:9: the event has no number `amount`",
        ),
        ("msg.sender == this", "1:1: `msg.sender` is of one call"),
        (
            "on sett: true",
            "1:4: unknown function `sett`; did you mean `set`?",
        ),
        ("on set: result", "1:9: unknown name `result`"),
        ("during: value()", "1:9: a check is true or false"),
        ("feeBps <= 1000", "--extra-output storageLayout"),
        ("all(Set)", "1:8: expected `,` and what must hold for each"),
        (
            "all(holders, count(holders) > 0)",
            "1:5: `holders` cannot be within",
        ),
        (
            "abi.encodePacked(1) == 0x01",
            "1:18: a packed number needs its size",
        ),
        ("(true", "1:6: expected `)`, but found the end"),
        (&deep, "nested more than 32 deep"),
        (&long, "more than 100 operations"),
    ] {
        let error = Expression::parse_check(text, "check", &scope)
            .unwrap_err()
            .to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn any_words_give_a_value_or_a_message_and_arithmetic_is_rusts() {
    let stage = Stage::new();
    let scope = scope(&stage);
    let words = "( ) ( ) [ ] . , , ? : + - ** % << == && ! 1 0.5 0x 1e300 'é' \" old value who next count sum Set this tx ether approx call storage balance all any holders holder inflow abi encode keccak256 on during set msg";
    let soup = prop::collection::vec(
        prop::sample::select(words.split(' ').collect::<Vec<_>>()),
        0..9,
    );
    let config = ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(6),
        ..ProptestConfig::default()
    };
    stage.world.inspect(stage.scene(false), |tx| {
        proptest!(config, |(soup in soup, a: i32, b: i32, c in 1..i32::MAX)| {
            match Expression::parse(&soup.join(" "), "watch", &scope) {
                Ok(expression) => drop(expression.value(tx)),
                Err(error) => prop_assert!(error.place.is_some()),
            }
            for start in ["on set:", "during:", "on "] {
                let check = Expression::parse_check(&format!("{start} {}", soup.join(" ")), "check", &scope);
                prop_assert!(check.map_or_else(|error| error.place.is_some(), |check| check.judge(tx) != Verdict::Error(String::new())));
            }
 let a = i128::from(a);
 let b = i128::from(b);
 let c = i128::from(c);
            let sum = Expression::parse(&format!("{a} - {b} * {a} / {c} + {b} % {c}"), "watch", &scope).unwrap();
            prop_assert_eq!(sum.value(tx), Ok(Some((a - b * a / c + b % c).to_string())));
        });
    });
}

#[test]
fn a_trigger_puts_a_check_to_each_call_with_the_state_of_that_moment() {
    let stage = Stage::new();
    for text in [
        // The scene sets 8, then 9 by a DELEGATECALL, and then 10 by a CALLCODE.
        "on set(uint256 next): value() == next && old(value()) == next - 1 && args[0] == next && count(Set) == 1",
        "on value: result == 8 && msg.sender == tx.to && msg.value == 0 && msg.sig == 0x3fa4f245",
        "on TOKEN.move(address from, address to, uint256 amount): outflow(this, from) == amount && inflow(this, to) == amount",
        "during: value() >= old(value()) && old(value()) == 7 && count(Set) == value() - 7",
    ] {
        assert_eq!(judge(&stage, text), Verdict::Passed, "{text}");
        let (trigger, body) = text.split_once(": ").unwrap();
        assert!(
            matches!(
                judge(&stage, &format!("{trigger}: !({body})")),
                Verdict::Failed { .. }
            ),
            "{text}"
        );
    }
    assert!(matches!(
        judge(&stage, "on set: args[0] < 10"),
        Verdict::Failed { .. }
    ));
    assert!(matches!(
        judge(&stage, "during: value() != 9"),
        Verdict::Failed { .. }
    ));
    assert_eq!(judge(&stage, "on setOther: false"), Verdict::NotTriggered);
}
