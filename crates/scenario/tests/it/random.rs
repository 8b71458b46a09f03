use chaintape_scenario::Outcome;

use crate::{Folder, lending, says};

#[test]
fn the_planted_flaw_is_found_and_shrunk_to_a_scenario_that_fails_only_with_it() {
    let flawed = Folder::with(|bindings| bindings.replace("/Lending.json", "/FlawedLending.json"));
    for seed in 1..=8 {
        let text =
            lending("random.yaml").replace("seed: 1", &format!("seed: {seed}")).replace("runs: 50", "runs: 1000");
        let report = flawed.ends(Outcome::Failed, "random.yaml", &text);
        assert_eq!(report, flawed.ends(Outcome::Failed, "random.yaml", &text));
        let found = report.found.unwrap();
        assert!(found.steps <= 5 && found.text.matches("\n  - ").count() == found.steps, "{}", found.text);
        says(
            flawed.ends(Outcome::Failed, "found.yaml", &found.text),
            &["owes nothing without collateral", "does release"],
        );
        says(Folder::new().ends(Outcome::Failed, "found.yaml", &found.text), &["it reverted: OverLimit"]);
    }
}

#[test]
fn a_finding_keeps_the_scenarios_own_steps_and_its_row() {
    let flawed = Folder::with(|bindings| bindings.replace("/Lending.json", "/FlawedLending.json"));
    let text = "matrix: {pause: [1 day]}\nactions: [{include: parts/two-loans.yaml}, {wait: pause}]\nrandom: {actions: [release]}";
    let found = flawed.ends(Outcome::Failed, "s.yaml", text).found.unwrap();
    assert_eq!(found.steps, 1);
    says(flawed.ends(Outcome::Failed, "found.yaml", &found.text), &["Step 5 of 5"]);
}

#[test]
fn sequences_in_which_everything_reverts_have_checked_nothing() {
    says(
        Folder::new().ends(Outcome::NothingChecked, "s.yaml", "random: {actions: [liquidate], runs: 2}"),
        &["never succeeded: liquidate"],
    );
}
