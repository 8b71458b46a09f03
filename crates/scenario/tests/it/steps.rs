//! What steps do, and how their expectations pass and fail.

use chaintape_scenario::{Handler, Library, Outcome};

use crate::{Folder, lending, says};

#[test]
fn changing_any_one_expected_value_fails_and_says_where() {
    let folder = Folder::new();
    for (file, old, new, message) in [
        (
            "two-depositors.json",
            "\"totalDeposits\": \"8",
            "\"totalDeposits\": \"9",
            "100 USD too low",
        ),
        (
            "two-depositors.json",
            "\"deposits\": \"500000000000000000000",
            "\"deposits\": \"499999999999999999999",
            "0.000000000000000001 USD too high",
        ),
        (
            "two-depositors.json",
            "\"deposits\": \"3",
            "\"deposits\": \"4",
            "user2.deposits is not as expected",
        ),
        (
            "cascade.yaml",
            "{ unsafe: false }",
            "{ unsafe: true }",
            "Step 4 of 7: The price falls",
        ),
        (
            "cascade.yaml",
            "seized: 900",
            "seized: 901",
            "emitted: lending.Liquidated(borrower: user1, liquidator: keeper",
        ),
        (
            "cascade.yaml",
            "borrower: user1, debt",
            "borrower: user2, debt",
            "actual      user1",
        ),
        (
            "cascade.yaml",
            "gemPrice: 0.7",
            "gemPrice: 0.71",
            "cascade.yaml:22",
        ),
        (
            "cascade.yaml",
            "-600",
            "600",
            "the change of keeper.dollars",
        ),
        (
            "cascade.yaml",
            "totalDebt: 0",
            "totalDebt: '> 0'",
            "expected    more than 0 USD",
        ),
        (
            "price-sweep.yaml",
            "0.8e18, inDanger: true",
            "0.8e18, inDanger: false",
            "user1.unsafe",
        ),
        (
            "refusals.yaml",
            "751 USD",
            "752 USD",
            "it reverted for another reason",
        ),
        (
            "refusals.yaml",
            "expectRevert: Healthy",
            "expectRevert: OverLimit",
            "actual      Healthy(user2)",
        ),
        (
            "refusals.yaml",
            "only the owner",
            "only the",
            "actual      only the owner",
        ),
        (
            "refusals.yaml",
            "31 USD",
            "30 USD",
            "it should have reverted",
        ),
        (
            "bank-run.yaml",
            ", expectRevert: not enough liquidity",
            "",
            "CALL bank → lending withdraw(10000000000000000000000)",
        ),
        (
            "interest.yaml",
            "604.93 USD",
            "604.92 USD",
            "604.92 USD, give or take 0.01 USD",
        ),
        ("interest.yaml", "+ 1000", "+ 999", "block.number: 1001"),
        (
            "interest.yaml",
            "lending.Repaid",
            "lending.Borrowed",
            "is missing",
        ),
        ("ledger.csv", "450.55", "450.5", "ledger.csv:6"),
    ] {
        let text = lending(file);
        assert!(text.contains(old), "{old}");
        let reports = folder.play(file, &text.replacen(old, new, 1)).unwrap();
        let failed: Vec<_> = reports
            .iter()
            .filter(|report| report.outcome == Outcome::Failed)
            .collect();
        assert_eq!(failed.len(), 1, "{new}");
        says(failed[0], &[message]);
    }
}

#[test]
fn a_step_shows_all_that_is_wrong_with_it() {
    let folder =
        Folder::with(|bindings| bindings + "  little is deposited: totalDeposits < 5 USD\n");
    let step = "actions: [{action: deposit, caller: user1, params: {amount: 5 USD}, expect: {cash: 1 wei, user1.dollars: 0}, check: 'false'}]";
    let report = folder.ends(Outcome::Failed, "s.yaml", step);
    assert_eq!(report.failure.as_ref().unwrap().mismatches.len(), 4);
    says(
        report,
        &[
            "the invariant \"little is deposited\" is broken",
            "totalDeposits: 0 before, 5000000000000000000 after",
        ],
    );
}

#[test]
fn tolerances_end_exactly_at_their_bounds() {
    let folder = Folder::with(|bindings| {
        bindings.replace(
            "state:\n",
            "state:\n  rough: { value: 1000, tolerance: 1% }\n",
        )
    });
    for (key, holds, fails) in [
        ("'1010'", "1000 +/- 1%", "999 +/- 1%"),
        ("'995'", "1000 ± 50 bps", "1000 ± 49.9 bps"),
        ("'7'", "9 +/- 2", "10 +/- 2"),
        ("rough", "1010", "1010 +/- 0"),
    ] {
        folder.ends(
            Outcome::Passed,
            "s.yaml",
            &format!("expectedFinalState: {{ {key}: {holds} }}"),
        );
        folder.ends(
            Outcome::Failed,
            "s.yaml",
            &format!("expectedFinalState: {{ {key}: {fails} }}"),
        );
    }
}

#[test]
fn each_call_is_a_whole_transaction_and_checks_leave_no_trace() {
    // 21,000 for the transaction, and the same cold slots each time, whatever was read or sent before.
    let steps = "actions:
      - { caller: user1, send: { to: user2 }, expect: { tx.gasUsed: 21000 } }
      - { caller: user1, call: lending.worth(user1), capture: { first: tx.gasUsed }, check: lending.worth(user1) == 0 }
      - { caller: user1, call: lending.worth(user1), expect: { tx.gasUsed: first, user1.nonce: 3 } }";
    Folder::new().ends(Outcome::Passed, "s.yaml", steps);
}

#[test]
fn nothing_passes_unchecked() {
    let shadow = "actions:\n  lie:\n    params: [cash]\n    steps: [{ expect: { cash: cash } }]\n";
    let folder = Folder::with(|bindings| bindings.replace("actions:\n", shadow));
    folder.ends(
        Outcome::NothingChecked,
        "s.json",
        "{\"actions\": [\n// Steps\n], \"expectedFinalState\": {\n// State\n}}",
    );
    folder.ends(
        Outcome::Failed,
        "s.yaml",
        "actions: [{action: lie, params: {cash: 5}}]",
    );
    for (step, message) in [
        (
            "{caller: user1, call: 'user2.transfer(bank, 1)'}",
            "user2 is no contract",
        ),
        (
            "{caller: user1, call: 'user2.transfer(bank, 1)', expectRevert: true}",
            "user2 is no contract",
        ),
        (
            "{caller: user1, send: {to: bank}, value: 1, expectRevert: true}",
            "user1 has 0 wei",
        ),
        ("{check: 1 / cash == 0}", "division by zero"),
        (
            "{action: deposit, caller: user1, params: {amount: -1}}",
            "-1 is not a uint256",
        ),
        ("{time: 5}", "cannot become 5"),
        (
            "{give: {user1: {market: 5}}}",
            "market does not answer balanceOf",
        ),
    ] {
        says(
            folder.ends(Outcome::Failed, "s.yaml", &format!("actions: [{step}]")),
            &[message],
        );
    }
}

#[test]
fn an_assertion_sees_every_transaction() {
    let text =
        std::fs::read_to_string(crate::fixtures().join("scenarios/vault/payment.yaml")).unwrap();
    let theft = text.replace(
        "vault.withdraw(0.5 ether)",
        "vault.rescue(alice, 0.5 ether)",
    );
    says(
        Folder::new().ends(Outcome::Failed, "s.yaml", &theft),
        &[
            "staysSolvent() fails",
            "ShortfallGrew(0, 500000000000000000)",
        ],
    );
}

#[test]
fn a_flow_watcher_adds_up_the_steps_within_its_window() {
    let scenario = |wait: u32| {
        let take = format!("{{caller: thief, call: 'token.move(pool, thief, 40)', wait: {wait}}}");
        format!(
            "bindings:
               actors: [thief]
               contracts: {{token: {{artifact: ../../artifacts/Token.json}}, pool: {{artifact: ../../artifacts/Probe.json}}}}
               setup: [{{call: 'token.mint(pool, 1000)'}}]
               assertions: [{{artifact: ../../artifacts/Breaker.json, args: [token], adopter: pool}}]\nactions: [{take}, {take}, {take}]"
        )
    };
    says(
        Folder::new().ends(Outcome::Failed, "s.yaml", &scenario(20)),
        &["Step 3 of 3"],
    );
    Folder::new().ends(Outcome::Passed, "s.yaml", &scenario(200));
}

#[test]
fn a_handler_is_an_action_like_any_other() {
    let halve = Handler::new("payHalf", &[("to", "address")], |session, arguments| {
        let half = session
            .evaluate(&format!("usd.balanceOf({}) / 2", session.caller))?
            .word()?;
        let data = [
            [0xa9, 0x05, 0x9c, 0xbb].to_vec(),
            arguments[0].word()?.to_be_bytes_vec(),
            half.to_be_bytes_vec(),
        ]
        .concat();
        session
            .send(session.address("usd")?, data, Default::default())
            .map(drop)
    });
    let text = "actions: [{action: payHalf, caller: user1, params: {to: user2}, expect: {user2.dollars: 1500 USD}}]";
    let reports = Folder::new()
        .play_with(Library::default().with_handler(halve), "s.yaml", text)
        .unwrap();
    assert_eq!(reports[0].outcome, Outcome::Passed, "{}", reports[0]);
}

#[test]
fn a_matrix_combines_its_lists_into_named_tests() {
    let text = "description: d\nmatrix: {who: [user1, bank], sum: [1 USD, 5000 USD]}\nactions: [{action: deposit, caller: who, params: {amount: sum}}]";
    let reports = Folder::new().play("s.yaml", text).unwrap();
    let results: Vec<_> = reports
        .iter()
        .map(|report| (&*report.name, report.outcome == Outcome::Passed))
        .collect();
    let names = [
        "d [who=user1, sum=1 USD]",
        "d [who=user1, sum=5000 USD]",
        "d [who=bank, sum=1 USD]",
        "d [who=bank, sum=5000 USD]",
    ];
    assert_eq!(
        results,
        names
            .into_iter()
            .zip([true, false, true, true])
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_date_sets_the_clock_and_a_text_can_be_expected_to_differ() {
    // `date -ud 2030-12-31 +%s`
    let dates = "actions:\n- {time: 2030-12-31, expect: {block.timestamp: 1924905600}}\n\
                 - {time: '2030-12-31T03:00+02:00', expect: {block.timestamp: 1924909200}}";
    let folder = Folder::new();
    folder.ends(Outcome::Passed, "s.yaml", dates);
    folder.ends(
        Outcome::Passed,
        "s.yaml",
        r#"expectedFinalState: {'"a"': '!= b'}"#,
    );
    folder.ends(
        Outcome::Failed,
        "s.yaml",
        r#"expectedFinalState: {'"a"': '!= a'}"#,
    );
}

#[test]
fn a_name_that_two_things_share_means_the_right_one() {
    let scenario = |rest: &str| {
        format!(
            "bindings:
  actors: {{alice: {{ether: 10 ether}}}}
  contracts:
    other: {{artifact: ../../artifacts/Vault.json, abi: ['event Deposited(uint256 amount)']}}
    vault: {{artifact: ../../artifacts/Vault.json}}
  state: {{balance: {{value: vault.balance, tolerance: 1 ether}}}}\n{rest}"
        )
    };
    let deposit = "actions: [{caller: alice, call: vault.deposit(alice), value: 1, expectEvents: [Deposited]}]";
    Folder::new().ends(Outcome::Passed, "s.yaml", &scenario(deposit));
    Folder::new().ends(
        Outcome::Passed,
        "s.yaml",
        &scenario("expectedFinalState: {balance: 1 ether}"),
    );
    Folder::new().ends(
        Outcome::Failed,
        "s.yaml",
        &scenario("expectedFinalState: {alice.balance: 9 ether}"),
    );
    let broken = scenario("  invariants: [vault.balance > 0]\nexpectedFinalState: {balance: 0}");
    says(
        Folder::new().ends(Outcome::Failed, "s.yaml", &broken),
        &["is broken"],
    );
}

#[test]
fn an_assertion_may_run_a_steps_transaction_again() {
    let text = "bindings:
  contracts: {probe: {artifact: ../../artifacts/Probe.json}}
  assertions: [{artifact: ../../artifacts/Particulars.json, args: [noMappingChanges], adopter: probe}]
actions: [{caller: deployer, call: probe.set(1)}]";
    Folder::new().ends(Outcome::Passed, "s.yaml", text);
}
