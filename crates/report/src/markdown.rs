//! Markdown summaries for a pull request. Text from users or from a chain goes into code spans and
//! blocks, where it cannot act as markup.

use std::io::{self, Write};

use chaintape_backtest::Row;
use chaintape_core::text::{printable, printable_lines, shorten};
use chaintape_runner::{Outcome, RunReport};

use crate::{
    Backtest, describe_runs, explain_row,
    suite_text::{by_owner, count_outcomes, heading, summary},
};

// Together these keep a summary under the 65,536 characters of a comment on GitHub.
const MAX_ITEMS: usize = 15;
const MAX_EPISODES_OF_A_CHECK: usize = 5;
const MAX_SPAN_CHARACTERS: usize = 200;
const MAX_BLOCK_CHARACTERS: usize = 2000;

/// A fence of at least `least` backticks, which is longer than any run of them in `text`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .max()
            .unwrap_or(0)
            .max(least),
    )
}

fn span(text: &str) -> String {
    let text = printable(text);
    let text = shorten(&text, MAX_SPAN_CHARACTERS);
    let fence = fence(&text, 1);
    let pad = if text.contains('`') || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn block(text: &str) -> String {
    let text = printable_lines(text);
    let text = shorten(&text, MAX_BLOCK_CHARACTERS);
    let fence = fence(&text, 3);
    format!(
        "{fence}{}\n{text}\n{fence}\n",
        if text.contains("\n--- snapshot\n") {
            "diff"
        } else {
            "text"
        }
    )
}

/// Writes the first [`MAX_ITEMS`] items, and says how many are left out.
fn write_some(out: &mut dyn Write, mut items: impl Iterator<Item = String>) -> io::Result<()> {
    let first: Vec<_> = items.by_ref().take(MAX_ITEMS).collect();
    if !first.is_empty() {
        writeln!(out, "\n{}", first.join("\n").trim_end())?;
    }
    match items.count() {
        0 => Ok(()),
        more => writeln!(out, "\nAnd {more} more."),
    }
}

/// Writes a backtest's verdict, counters, episodes, and the first failure of each.
pub fn write_backtest_markdown(backtest: &Backtest<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (heading, _) = backtest.heading();
    writeln!(
        out,
        "## chaintape: {heading}\n\n**{}** {}.",
        backtest.verdict_with(&span),
        backtest.title()
    )?;
    let labelled = |(label, text): (&str, String)| format!("- {label} {}", span(&text));
    write_some(
        out,
        backtest.effects_of_the_patch().into_iter().map(labelled),
    )?;
    let item = |line: String| {
        line.strip_prefix("  ")
            .map_or_else(|| format!("- {line}"), |function| format!("  - {function}"))
    };
    write_some(
        out,
        describe_runs(&backtest.report.checks, &span)
            .into_iter()
            .map(item),
    )?;
    write_some(out, backtest.caveats().into_iter().map(labelled))?;
    let (names, values): (Vec<_>, Vec<_>) = backtest
        .counters()
        .into_iter()
        .map(|(name, value)| (name, value.to_string()))
        .unzip();
    writeln!(
        out,
        "\n| {} |\n{}|\n| {} |",
        names.join(" | "),
        "|--:".repeat(names.len()),
        values.join(" | ")
    )?;
    write_some(
        out,
        backtest
            .episodes(MAX_EPISODES_OF_A_CHECK, &span)
            .into_iter()
            .map(|line| format!("- {line}")),
    )?;
    let rows = &backtest.report.transactions;
    let failed = backtest.rows_to_show().into_iter();
    let undecided = rows.iter().filter(|row| {
        matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed) && !row.is_finding()
    });
    let item = |row: &Row| {
        let mut label = String::from("No verdict");
        let mut lines = explain_row(row).join("\n");
        if row.is_finding() {
            label = backtest.label_of(row).to_owned();
            label[..1].make_ascii_uppercase();
            lines = format!(
                "{}\nrepro: {}",
                shorten(&lines, MAX_BLOCK_CHARACTERS * 3 / 4),
                (backtest.commands)(row).repro
            );
        }
        let details = block(&lines);
        format!(
            "**{label}** in block {}, transaction {}: `{}`\n\n{details}",
            row.block, row.index, row.hash
        )
    };
    write_some(out, failed.chain(undecided).map(item))
}

/// Writes a run's verdict, its results by owner, its regressions and its first failures.
pub fn write_suite_markdown(report: &RunReport, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "## chaintape: {}\n\n{}",
        heading(report.conclusion()).0,
        summary(report)
    )?;
    write_some(
        out,
        report
            .interruption
            .iter()
            .map(|reason| format!("**Cut short:**\n\n{}", block(reason))),
    )?;
    write_some(out, report.objection().iter().map(|reason| block(reason)))?;
    let owners = by_owner(report)
        .into_iter()
        .filter(|_| report.tests.iter().any(|test| !test.owners.is_empty()));
    write_some(
        out,
        owners.map(|(owner, tests)| {
            format!(
                "- {}: {}",
                span(owner),
                count_outcomes(tests.iter().copied())
            )
        }),
    )?;
    let measures = report
        .tests
        .iter()
        .flat_map(|test| test.measures.iter().map(move |measure| (test, measure)));
    let regressions = measures.filter(|(_, measure)| measure.is_regression);
    write_some(
        out,
        regressions.map(|(test, measure)| {
            format!(
                "- **Regression** in {}: {}",
                span(&test.name),
                span(&measure.to_string())
            )
        }),
    )?;
    let worst_first = [
        Outcome::Failed,
        Outcome::Error,
        Outcome::NothingChecked,
        Outcome::Flaky,
    ]
    .into_iter();
    let tests = worst_first.flat_map(|outcome| {
        report
            .tests
            .iter()
            .filter(move |test| test.outcome == outcome)
    });
    write_some(
        out,
        tests.map(|test| {
            format!(
                "**{}** {}\n\n{}",
                test.outcome,
                span(&test.name),
                block(test.reason.as_deref().unwrap_or_default())
            )
        }),
    )
}
