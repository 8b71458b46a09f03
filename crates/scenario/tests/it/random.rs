//! Random sequences, and the shrinking of those that fail.

use chaintape_scenario::Outcome;

use crate::{Folder, lending, says};

#[test]
fn the_planted_flaw_is_found_and_shrunk_to_a_scenario_that_fails_only_with_it() {
    let flawed = Folder::with(|bindings| bindings.replace("/Lending.json", "/FlawedLending.json"));
    for seed in 1..=8 {
        let text = lending("random.yaml")
            .replace("seed: 1", &format!("seed: {seed}"))
            .replace("runs: 50", "runs: 1000");
        let report = flawed.ends(Outcome::Failed, "random.yaml", &text);
        assert_eq!(report, flawed.ends(Outcome::Failed, "random.yaml", &text));
        let found = report.found.unwrap();
        assert!(
            found.steps <= 5 && found.text.matches("\n  - ").count() == found.steps,
            "{}",
            found.text
        );
        says(
            flawed.ends(Outcome::Failed, "found.yaml", &found.text),
            &["owes nothing without collateral", "does release"],
        );
        says(
            Folder::new().ends(Outcome::Failed, "found.yaml", &found.text),
            &["it reverted: OverLimit"],
        );
    }
}

#[test]
fn a_finding_keeps_the_scenarios_own_steps_and_its_row() {
    let flawed = Folder::with(|bindings| bindings.replace("/Lending.json", "/FlawedLending.json"));
    let text = "matrix: {pause: [1 day]}\nactions: [{include: parts/two-loans.yaml}, {wait: pause}]\nrandom: {actions: [release]}";
    let found = flawed.ends(Outcome::Failed, "s.yaml", text).found.unwrap();
    assert_eq!(found.steps, 1);
    says(
        flawed.ends(Outcome::Failed, "found.yaml", &found.text),
        &["Step 5 of 5"],
    );
}

#[test]
fn sequences_in_which_everything_reverts_have_checked_nothing() {
    says(
        Folder::new().ends(
            Outcome::NothingChecked,
            "s.yaml",
            "random: {actions: [liquidate], runs: 2}",
        ),
        &["never succeeded: liquidate"],
    );
}

fn on_the_vault(rest: &str) -> String {
    format!(
        "random: {{runs: 5}}
bindings:
  actors: {{deployer: {{ether: 2 ether}}, alice: {{ether: 1 gwei}}}}
  contracts: {{vault: {{artifact: ../../artifacts/Vault.json}}}}
  setup: [{{call: vault.deposit(deployer), value: 2 ether}}]
  {rest}"
    )
}

#[test]
fn an_assertion_counts_although_the_action_then_reverts_and_one_that_never_runs_checks_nothing() {
    let scenario = |then: &str, adopter: &str| {
        on_the_vault(&format!(
            "actions: {{steal: {{steps: [{{call: 'vault.rescue(caller, 1 gwei)'}}, {then}]}}}}
  assertions: [{{artifact: ../../artifacts/VaultSolvency.json, adopter: {adopter}}}]"
        ))
    };
    says(
        Folder::new().ends(
            Outcome::Failed,
            "s.yaml",
            &scenario("{call: vault.withdraw(1)}", "vault"),
        ),
        &["ShortfallGrew"],
    );
    says(
        Folder::new().ends(
            Outcome::NothingChecked,
            "s.yaml",
            &scenario("{wait: 1}", "deployer"),
        ),
        &["no assertion was triggered"],
    );
}

#[test]
fn a_step_that_its_caller_cannot_afford_is_no_finding() {
    let deposit = "actions: {deposit: {params: [amount], steps: [{call: vault.deposit(caller), value: amount, expectChange: {vault.balance: amount}}]}}";
    Folder::new().ends(Outcome::Passed, "s.yaml", &on_the_vault(deposit));
}
