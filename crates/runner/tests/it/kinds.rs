//! When a backtest, a scenario or a recorded command counts as passed.

use chaintape_backtest::Conclusion::{Failed, Holds, NothingChecked};
use chaintape_runner::{Expression, Mode, Outcome, Selection};

use crate::project::{Expect, FIXTURES, Project, fixture, job, script_test, titled};

#[test]
fn a_backtest_must_catch_what_it_is_expected_to_and_nothing_else() {
    let backtest = |name: &str, last: u64, more: &str| {
        let target = "target = '0x5FbDB2315678afecb367f032d93F642f64180aa3'\nassertion = '{fixtures}/artifacts/VaultSolvency.json'";
        format!(
            "[[tests]]\nname = '{name}'\ncassette = '{{fixtures}}/vault.vcr.json'\n[tests.backtest]\n{target}\nfrom_block = 4\nto_block = {last}\n{more}\n"
        )
    };
    let tests = [
        backtest("caught", 12, "expect_failures = 1"),
        backtest("unexpected", 12, ""),
        backtest("missed", 8, "expect_failures = 1"),
        backtest("caught but incomplete", 13, "expect_failures = 1"),
    ];

    let selection = Selection {
        expressions: vec![Expression::parse("backtest && ethereum").unwrap()],
        ..Selection::default()
    };
    let report = Project::new(&tests.concat())
        .run_only(selection, |_| {})
        .concludes(Failed);
    assert_eq!(
        report.outcomes(),
        [
            Outcome::Passed,
            Outcome::Failed,
            Outcome::Failed,
            Outcome::Error
        ]
    );
}

#[test]
fn a_patch_that_changes_nothing_or_never_runs_is_not_what_a_test_expects() {
    let vault = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
    let project = |address: &str, code: &str, more: &str| {
        Project::new(&format!(
            "[[tests]]\nname = 't'\ncassette = '{{fixtures}}/vault.vcr.json'\n[tests.backtest]\ntarget = '{vault}'\nfrom_block = 4\nto_block = 9\n\
             artifacts = '{{fixtures}}/artifacts'\nassertion = 'VaultSolvency'\noverride = ['{address}={code}']\n{more}"
        ))
    };
    project(vault, "PatchedVault", "expect_failures = 1")
        .run()
        .concludes(Holds);
    project(vault, "Vault", "expect_failures = 1")
        .run()
        .concludes(Failed)
        .says("does not change a transaction that fails");
    project(
        &vault.to_lowercase().replace("aa3", "aa4"),
        "PatchedVault",
        "expect_failures = 1",
    )
    .run()
    .concludes(Failed);
    project(vault, "PatchedVault", "expect_failures = 2\nsplit = true")
        .run_only(job("1/1"), |_| {})
        .concludes(Failed);
}

#[test]
fn an_assertion_that_no_scenario_of_a_run_triggers_is_no_pass() {
    let project = Project::new(
        "[[tests]]\nname = 'idle'\nscenario = 'idle.yaml'\n[[tests]]\nname = 'busy'\nscenario = 'busy.yaml'\n",
    );
    project.write(
        "bindings.yaml",
        "actors: { alice: { ether: 1 ether } }\n\
         contracts: { vault: { artifact: '{fixtures}/artifacts/Vault.json' } }\n\
         assertions: [{ artifact: '{fixtures}/artifacts/VaultSolvency.json', adopter: vault }]",
    );
    project.write("idle.yaml", "expectedFinalState: { vault.balance: 0 }");
    project.write(
        "busy.yaml",
        "actions: [{ caller: alice, call: vault.deposit(alice), value: 5 }]",
    );
    project
        .run_only(titled("idle: idle"), |_| {})
        .concludes(NothingChecked)
        .says("Never ran: the assertion bindings.yaml:3");
    project
        .run_only(titled("idle: idle"), |options| {
            options.allow_unexercised = true
        })
        .concludes(Holds);
    project.run().concludes(Holds);
}

#[test]
fn a_finding_is_written_beside_its_scenario_and_joins_the_suite() {
    let project = Project::new("[[tests]]\nname = 'l'\nscenario = 's/*.yaml'");
    for name in ["bindings.yaml", "random.yaml"] {
        let text = fixture(&format!("scenarios/lending/{name}"))
            .replace("../..", FIXTURES)
            .replace("/Lending.json", "/FlawedLending.json");
        project.write(&format!("s/{name}"), &text);
    }
    let search = project
        .run()
        .concludes(Failed)
        .says("As a scenario, s/random.found-");
    assert_eq!(search.tests.len(), 1);
    let selection = Selection {
        matches: vec!["(?i)finding".parse().unwrap()],
        ..Selection::default()
    };
    let finding = project
        .run_only(selection, |_| {})
        .concludes(Failed)
        .says("is broken (s/bindings.yaml:");
    assert_eq!(finding.tests.len(), 1);
}

#[test]
fn a_recording_that_the_client_goes_around_is_an_error_and_keeps_the_cassette() {
    let node = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let more = format!(
        "cassette = 'c.json'\nrpc_url = 'http://{}'",
        node.local_addr().unwrap()
    );
    let project = Project::new(&script_test("idle", "true", &more));
    let good = fixture("vault.vcr.json");
    project.write("fixtures/c.json", &good);
    project
        .run_with(|options| options.mode = Mode::Record)
        .concludes(NothingChecked)
        .says("no request reached the proxy");
    assert_eq!(project.read("fixtures/c.json"), good);
}
