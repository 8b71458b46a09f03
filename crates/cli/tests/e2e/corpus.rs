//! Standard and suggested checks on protocols with planted flaws, from nothing but an address.
//!
//! `cargo xtask e2e -- corpus --nocapture` prints the table of `docs/standards.md`.

#![allow(clippy::print_stdout, reason = "the figures are a result too")]

use serde_json::Value;
use xtask::Corpus;

use crate::common::{Project, column};

/// The miner was made with these in view.
const KNOWN: [&str; 8] = [
    "AccessControlFlaw",
    "Reentrancy",
    "ReadOnlyReentrancy",
    "Donation",
    "PriceManipulation",
    "Rounding",
    "UncheckedMint",
    "UpgradeTakeover",
];
/// These were written after its rules were fixed.
const LATER: [&str; 4] = [
    "SignatureReplay",
    "ArbitraryCall",
    "RewardAccounting",
    "SelfTransfer",
];
const TRANSACTIONS: usize = 1100;

#[derive(Default)]
struct Score {
    flagged: usize,
    false_alarms: usize,
    honest: usize,
}

fn failed_checks(rows: &[&Value]) -> Vec<String> {
    let failures = rows
        .iter()
        .flat_map(|row| row["failures"].as_array().into_iter().flatten());
    failures
        .map(|failure| failure["check"].as_str().unwrap().into())
        .collect()
}

fn score(corpus: &Corpus, names: &[&str]) -> Score {
    let mut total = Score::default();
    for name in names {
        let seed = name.bytes().map(u64::from).sum();
        let mut story = corpus.start(name, seed).unwrap();
        let project = Project::new("");
        let source = format!(
            "--target {} --rpc-url {} --json",
            story.target, story.anvil.url
        );
        let learnt = story.live(TRANSACTIONS, 8).unwrap();
        let suggest = "suggest --from-block deployment --out checks.yaml";
        let tape = format!("--target {} --cassette c.tape", story.target);
        let found = project
            .run(&format!(
                "{suggest} {source} --mode record --cassette c.tape"
            ))
            .exits(0);
        assert!(
            found.json()["transactions"].as_u64() >= Some(1000)
                && project.read("checks.yaml").lines().count() < 100
        );
        assert_eq!(
            project
                .run(&format!("{suggest} {tape} --json"))
                .exits(0)
                .stdout,
            found.stdout
        );
        // The checker, which shares no template with the miner, must agree on what they were learnt from.
        let is_all_recorded = !project.read("checks.yaml").contains("when it is called");
        let history = if is_all_recorded { &tape } else { &source };
        project
            .run(&format!(
                "backtest {history} --from-block deployment --checks checks.yaml"
            ))
            .exits(0);
        project.write(
            "checks.yaml",
            &project.read("checks.yaml").replace("hypothesis", "guess"),
        );
        project
            .run(&format!("{suggest} {tape}"))
            .exits(2)
            .says("has been edited");

        story.live(TRANSACTIONS, 8).unwrap();
        let attack = story.rob().unwrap();
        let report = project
            .run(&format!(
                "backtest {source} --from-block {} --standard --checks checks.yaml",
                learnt + 1
            ))
            .json();
        assert_eq!(
            (&report["unknownErrors"], column(&report["gaps"], "reason")),
            (&0.into(), Vec::new()),
            "{name}"
        );
        let rows = report["transactions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["outcome"] != "skipped");
        let (hostile, honest): (Vec<_>, Vec<_>) =
            rows.partition(|row| attack.contains(&row["hash"]));
        let caught = failed_checks(&hostile);
        let alarms = honest
            .iter()
            .filter(|row| row["outcome"] == "failed")
            .count();
        println!(
            "{name}: flagged by {caught:?}\n  {alarms} false alarms in {}: {:?}",
            honest.len(),
            failed_checks(&honest)
        );
        total.flagged += usize::from(!caught.is_empty());
        (total.false_alarms, total.honest) =
            (total.false_alarms + alarms, total.honest + honest.len());
    }
    total
}

#[test]
fn planted_flaws_are_flagged_with_few_false_alarms() {
    let corpus = Corpus::compile().unwrap();
    let (known, later) = std::thread::scope(|scope| {
        let later = scope.spawn(|| score(&corpus, &LATER));
        (score(&corpus, &KNOWN), later.join().unwrap())
    });
    for (
        name,
        Score {
            flagged,
            false_alarms,
            honest,
        },
    ) in [("known", &known), ("later", &later)]
    {
        println!("{name}: {flagged} flagged, {false_alarms} false alarms in {honest}");
        assert!(1000 * false_alarms < 3 * honest);
    }
    assert!(known.flagged + later.flagged >= 11 && later.flagged >= 3);
}
