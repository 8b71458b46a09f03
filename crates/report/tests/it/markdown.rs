//! Summaries for a pull request.

use chaintape_report::{write_backtest_markdown, write_suite_markdown};
use serde_json::{Value, json};

use crate::runs::{
    Project, THEFT, VAULT, assert_has, script_test, solvency, vault_backtest, written,
    written_backtest,
};

async fn vault_summary(first: u64, last: u64, settings: Value) -> String {
    written_backtest(
        &vault_backtest(first, last, settings).await,
        write_backtest_markdown,
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_backtest_has_its_counters_and_its_finding() {
    assert_has(
        &vault_summary(4, 12, solvency()).await,
        &[
            "## chaintape: Failed",
            "| 11 | 11 | 8 | 2 | 1 | 0 | 0 |",
            "block 9, transaction 1",
            "ShortfallGrew(0, 12",
            &format!("repro: keep {THEFT}"),
        ],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_whole_run_that_checked_something_is_headed_passed() {
    let watch = json!({ "watch": ["this.balance"] });
    for (first, last, settings, heading, verdict) in [
        (
            4,
            8,
            solvency(),
            "Passed",
            "The assertion held on 4 transactions.",
        ),
        (
            6,
            6,
            solvency(),
            "Nothing checked",
            "no transaction here calls the target",
        ),
        (
            11,
            13,
            solvency(),
            "Incomplete",
            "does not show that anything holds",
        ),
        (9, 13, solvency(), "Failed", "The run is also incomplete."),
        (4, 4, watch, "Only watched", "Watched 2 transactions."),
    ] {
        let summary = vault_summary(first, last, settings).await;
        assert_has(&summary, &[&format!("## chaintape: {heading}\n"), verdict]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_is_summarised_by_what_it_breaks() {
    let patch = json!({ "override": [format!("{VAULT}=PatchedVault")] });
    assert_has(
        &vault_summary(4, 12, patch).await,
        &[
            "it breaks 1, and changes 0 others",
            "**Broken** in block 9, transaction 1",
            "failure (only the owner) with the new code",
        ],
    );
}

#[tokio::test]
async fn a_summary_keeps_markup_in_code_and_fits_in_a_comment() {
    let hostile = script_test(
        "`x` <b>@all",
        r"printf '```\n# forged \033[2J'",
        "snapshot = true",
    );
    let many: String = (0..40)
        .map(|n| script_test(&format!("t{n}"), "seq 9000 | paste -s", "snapshot = true"))
        .collect();
    let report = Project::new(&(hostile + &many)).await.run().await;
    let summary = written(|out| write_suite_markdown(&report, out));
    assert_has(
        &summary,
        &[
            "41 failed",
            "**failed** `` `x` <b>@all ``\n\n````diff\n",
            "+# forged \\u{1b}[2J\n````\n",
            "And 26 more.",
        ],
    );
    assert!(summary.chars().count() < 65_536);
}

#[tokio::test]
async fn a_suite_is_tallied_by_owner_and_says_when_it_was_cut_short() {
    let tests = script_test("a", "true", "tags = ['lending']") + &script_test("b", "true", "");
    let mut report = Project::new(&tests).await.run().await;
    report.interruption = Some("it was interrupted".into());
    assert_has(
        &written(|out| write_suite_markdown(&report, out)),
        &[
            "## chaintape: Incomplete",
            "it was interrupted",
            "- `lending`: 1 passed",
            "- `no owner`: 1 passed",
        ],
    );
}
