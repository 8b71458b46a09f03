//! Mistakes in scenarios and bindings, and the messages that name them.

use chaintape_scenario::{Library, Outcome, SCHEMA};
use serde_json::json;

use crate::{Folder, says};

#[test]
fn a_mistake_is_found_before_anything_runs_with_its_line_and_a_suggestion() {
    let folder = Folder::with(|bindings| {
        bindings.replace(
            "\nstate:\n",
            "\nstate:\n  growth: old (usd.totalSupply())\n",
        )
    });
    folder.write("parts/back.yaml", "expectedFinalState: {growth: 0}");
    folder.write("parts/own.yaml", "bindings: {invariants: [false]}");
    for (text, message) in [
        (
            "actions:\n- action: depsit",
            "s.yaml:2:11: unknown action `depsit`; did you mean `deposit`?",
        ),
        (
            "actions:\n- action: repay\n  caller: usr1",
            "s.yaml:3:11: unknown name `usr1`; did you mean `user1`?",
        ),
        (
            "actions:\n- {action: repay, caller: user1, params: {amout: 1}}",
            "has no parameter `amout`; did you mean `amount`?",
        ),
        (
            "actions:\n- {action: deposit, caller: user1}",
            "needs the parameter `amount`",
        ),
        ("actions:\n- {action: repay}", "Add a `caller`"),
        (
            "actions:\n- {wait: 1, expectRevert: true}",
            "nothing can revert here",
        ),
        ("actions:\n- expect:", "this has no value"),
        ("actions:\n- expcet: {cash: 1}", "did you mean `expect`?"),
        (
            "actions:\n- expectEvents: [lending.Deposit]",
            "did you mean `Deposited`?",
        ),
        (
            "actions:\n- expectEvents: [{Repaid: {amont: 1}}]",
            "did you mean `amount`?",
        ),
        ("actions:\n- capture: {cash: 1}", "pick another name"),
        (
            "actions:\n- check: !user1.unsafe",
            "put the value in quotes",
        ),
        ("actions:\n- include: s.yaml", "being included already"),
        ("actions:\n- original: true", "needs a `fork`"),
        (
            "expectedFinalState:\n  totalDeposit: 1",
            "s.yaml:2:3: unknown name `totalDeposit`; did you mean `totalDeposits`?",
        ),
        (
            "expectedFinalState:\n  user3: {deposits: 1}",
            "unknown name `user3`",
        ),
        (
            "expectedFinalState:\n  user1: {deposit: 1}",
            "s.yaml:2:11: an actor has no `deposit`; did you mean `deposits`?",
        ),
        ("expectedFinalState:\n  deposits: 1", "say whose"),
        (
            "expectedFinalState:\n  cash: 1\n  cash: 2",
            "`cash` is given twice",
        ),
        ("expectedFinalState:\n  cash: 1.5", "write `1.5 USD`"),
        (
            "expectedFinalState:\n  cash: 1,000 USD",
            "a number has no comma",
        ),
        ("expectedFinalState:\n  cash: 5 usd", "did you mean `USD`?"),
        (
            "expectedFinalState:\n  cash: 1e-19 USD",
            "more decimals than its unit",
        ),
        ("matrix: [{a: 1}, {b: 1}]", "the same names"),
        ("actions:\n- expect: {}", "this has no value"),
        (
            "actions:\n- {caller: user1}",
            "does nothing and expects nothing",
        ),
        ("actions:\n- wait: 5 USD", "an amount of money"),
        ("actions:\n- wait: 2030-12-31", "a date is for `time`"),
        ("actions:\n- time: 2030-13-31", "a date is for `time`"),
        ("expectedFinalState:\n  user1: {}", "expects nothing"),
        (
            "expectedFinalState:\n  cash: 010 USD",
            "starts with no zero",
        ),
        (
            "matrix: {fails: [true]}\nactions:\n- {action: repay, caller: user1, expectRevert: fails}",
            "not a variable",
        ),
        (
            "random: {}\nexpectedFinalState: {cash: 0}",
            "no one final state",
        ),
        (
            "actions:\n- {wait: 1, expect: {caller.debt: 0}}",
            "Add a `caller`",
        ),
        ("actions:\n- {give: {caller: {ether: 1}}}", "Add a `caller`"),
        (
            "expectedFinalState: {block.timestamp: '>= 2030-12-31'}",
            "a date is for `time`",
        ),
        ("actions:\n- time: 12/31/2030", "a date is for `time`"),
        (
            "expectedFinalState: {usd.symbol(): '!= gem.symbl()'}",
            "did you mean `symbol`?",
        ),
        (
            "actions:\n- include: parts/back.yaml",
            "no start to look back to",
        ),
        (
            "actions:\n- include: parts/own.yaml",
            "runs under the bindings of its scenario",
        ),
        ("version: 2", "upgrade"),
    ] {
        says(folder.play("s.yaml", text).unwrap_err(), &[message]);
    }
}

#[test]
fn the_bindings_are_checked_whole_even_where_no_scenario_uses_them() {
    for (old, new, message) in [
        (
            "market.sell(amount)",
            "market.sel(amount)",
            "did you mean `sell`?",
        ),
        (
            "args: [usd, gem]",
            "args: [usd]",
            "constructor(address usd_, address gem_) takes 2 arguments",
        ),
        ("Market.json", "Markt.json", "bindings.yaml:14:"),
        (
            "unsafe: lending",
            "balance: lending",
            "every account has its own `balance`",
        ),
    ] {
        says(
            Folder::with(|bindings| bindings.replace(old, new))
                .play("s.yaml", "")
                .unwrap_err(),
            &[message],
        );
    }
    let absent = Folder::with(|bindings| bindings.replace("args: [market]", "args: [user1]"));
    says(
        absent.ends(Outcome::Invalid, "s.yaml", ""),
        &["bindings.yaml:15:3: its constructor failed"],
    );
}

#[test]
fn what_would_grow_without_bound_is_refused() {
    let folder = Folder::new();
    let levels = |line: &dyn Fn(u32) -> String| (1..40).map(line).collect::<String>();
    let aliases = format!(
        "a0: &a0 [1, 1, 1]\n{}",
        levels(&|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
    );
    let matrix = format!("matrix:\n{}", levels(&|n| format!("  a{n}: [1, 2]\n")));
    (0..14).for_each(|n| {
        drop(folder.write(
            &format!("{n}.yaml"),
            &format!("- include: {}.yaml\n", n + 1).repeat(9),
        ))
    });
    folder.write("14.yaml", "[]");
    for (name, text, message) in [
        ("s.yaml", aliases, "more than 1000000 values"),
        ("s.yaml", "- ".repeat(100_000), "nested more than 32 deep"),
        ("s.json", "[".repeat(100_000), "nest"),
        ("s.yaml", matrix, "a matrix has 1 to 10000 rows"),
        ("s.yaml", "actions: 0.yaml".into(), "at most 10000 files"),
        ("s.yaml", " ".repeat(9 << 20), "larger than 8 MiB"),
        ("s.json", "{\"actions\": [{\"wait\": 1}".into(), "s.json:1:"),
    ] {
        says(folder.play(name, &text).unwrap_err(), &[message]);
    }
    let keys = format!(
        "bindings:\n state:\n  a0: 1\n{}",
        levels(&|n| format!("  a{n}: a{0} + a{0}\n", n - 1))
    );
    says(
        folder.play("s.yaml", &keys).unwrap_err(),
        &["more than 100000 operations"],
    );
    let actions = format!(
        "bindings:\n actions:\n  a0: {{steps: [{{wait: 1}}]}}\n{}",
        levels(&|n| format!(
            "  a{n}: {{steps: [{{action: a{0}}}, {{action: a{0}}}]}}\n",
            n - 1
        ))
    );
    says(
        folder.play("s.yaml", &actions).unwrap_err(),
        &["1 to 10000 steps in all"],
    );
}

#[test]
fn the_schema_has_the_keys_that_are_read() {
    let schema = serde_json::from_str::<serde_json::Value>(SCHEMA).unwrap();
    let folder = Folder::new();
    for (pointer, text) in [
        ("", "zzzz: 1"),
        ("/definitions/step", "actions: [{zzzz: 1}]"),
        ("/definitions/bindings", "bindings: {zzzz: 1}"),
    ] {
        let error = folder.play("s.yaml", text).unwrap_err();
        let mut read: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        read.sort_unstable();
        let mut declared: Vec<_> = schema.pointer(pointer).unwrap()["properties"]
            .as_object()
            .unwrap()
            .keys()
            .collect();
        declared.sort_unstable();
        assert_eq!(declared, read);
    }
}

#[test]
fn a_number_that_a_table_leaves_in_doubt_is_refused() {
    for (text, message) in [
        (
            "caller;call\nuser1;usd.transfer(user2, 1.500 USD)",
            "`1.500` is ambiguous",
        ),
        (
            "action,caller,amount,cash,description\ndeposit,user1,5 USD,>= 1,500 USD,",
            "more cells than the header",
        ),
    ] {
        says(Folder::new().play("s.csv", text).unwrap_err(), &[message]);
    }
    Folder::new().ends(
        Outcome::Passed,
        "s.csv",
        "action;caller;amount;cash\ndeposit;user1;5,5 USD;5,4 USD +/- 0,2 USD",
    );
}

#[test]
fn an_amount_without_its_unit_or_in_another_and_an_empty_ending_are_refused() {
    let folder = Folder::new();
    let play = |text: &str| folder.play_with(Default::default(), "s.yaml", text);
    for (text, message) in [
        ("expectedFinalState: {cash: 100}", "write `100 USD`"),
        (
            "expectedFinalState: {cash: '>= 1_000'}",
            "write `1_000 USD`",
        ),
        ("expectedFinalState: {cash: '>= 1e3'}", "write `1e3 USD`"),
        (
            "expectedFinalState: {cash: 900 USD +/- (1e-9 ether) / 2}",
            "is in ether, but the value is in USD",
        ),
        (
            "expectedFinalState: {cash: 1 ether}",
            "is in ether, but the value is in USD",
        ),
        (
            "expectedFinalState: {cash: 900 USD +/- 1 gwei}",
            "is in gwei, but the value is in USD",
        ),
        (
            "actions: [{wait: 1}]\nexpectedFinalState:",
            "expects nothing",
        ),
        (
            "actions: [{wait: 1}]\nexpectedFinalState: {}",
            "expects nothing",
        ),
    ] {
        let error = play(text).unwrap_err();
        assert!(error.contains(message), "{text}: {error}");
    }
    assert_eq!(
        play("expectedFinalState: {cash: '>= 0'}").unwrap()[0].outcome,
        Outcome::Passed
    );
}

#[test]
fn running_out_of_gas_is_expected_only_by_name() {
    let folder = Folder::new();
    for (expected, outcome) in [("true", Outcome::Failed), ("out of gas", Outcome::Passed)] {
        let step = format!(
            "actions:\n- {{caller: user1, call: 'usd.approve(user2, 1)', gas: 23000, expectRevert: {expected}}}"
        );
        assert_eq!(
            folder
                .play_with(Default::default(), "s.yaml", &step)
                .unwrap()[0]
                .outcome,
            outcome
        );
    }
}

#[test]
fn a_struct_with_its_fields_in_another_order_is_refused_with_that_cause() {
    let terms = |[first, second]: [&str; 2]| {
        let field = |name| json!({ "name": name, "type": "uint256" });
        json!([{ "name": "terms", "type": "tuple", "components": [field(first), field(second)] }])
    };
    let function = |name, inputs, outputs| {
        json!({
            "type": "function", "name": name, "inputs": inputs, "outputs": outputs, "stateMutability": "view"
        })
    };
    let abi = json!([
        function("offer", json!([]), terms(["cap", "fee"])),
        function("accepted", json!([]), terms(["fee", "cap"])),
        function("accept", terms(["fee", "cap"]), json!([])),
        function("extend", terms(["fee", "days"]), json!([])),
    ]);
    let folder = Folder::with(|_| {
        "contracts: {desk: {artifact: ../../artifacts/Probe.json, abi: desk.json}}".into()
    });
    folder.write("desk.json", &abi.to_string());
    let load = |step: &str| {
        let text = format!("actions:\n- capture: {{terms: desk.offer()}}\n- {step}");
        Library::default().load(folder.write("s.yaml", &text))
    };
    let by_name = "{cap: terms.cap, fee: terms.fee}";
    for step in [
        "{caller: deployer, call: desk.accept(terms)}",
        "expect: {desk.accepted(): terms}",
    ] {
        says(
            load(step).unwrap_err(),
            &[
                "s.yaml:3:",
                "`terms` has the fields that are expected here, but in another order;",
                by_name,
            ],
        );
    }
    load(&format!(
        "{{caller: deployer, call: 'desk.accept({by_name})'}}"
    ))
    .unwrap();
    let other_fields = load("{caller: deployer, call: desk.extend(terms)}").unwrap_err();
    assert!(!other_fields.to_string().contains("another order"));
}
