//! The HTML page of a backtest. Its rows are embedded as JSON, and `backtest.js` draws those that
//! are in view.

use std::io::{self, Write};

use chaintape_backtest::{Outcome, Row};
use chaintape_checks::{Token, TraceText};
use chaintape_core::text::{printable, shorten};
use maud::{PreEscaped, html};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Page, filters, tile};
use crate::{Backtest, Commands, describe_proof, describe_runs, explain_row};

const MAX_EPISODES_OF_A_CHECK: usize = 20;
const MAX_LINE_CHARACTERS: usize = 4000;

/// A column of the table of transactions.
struct Column {
    /// The name of its value in the page's data, which no field of [`Entry`] may have.
    key: &'static str,
    heading: &'static str,
    value: fn(&Row) -> Value,
}

/// The columns before the outcome, from left to right. A new column needs only an entry here.
/// The script also reads `block`, `index` and `hash` for its charts and its filter.
const COLUMNS: &[Column] = &[
    Column {
        key: "block",
        heading: "Block",
        value: |row| row.block.into(),
    },
    Column {
        key: "index",
        heading: "Index",
        value: |row| row.index.into(),
    },
    Column {
        key: "hash",
        heading: "Hash",
        value: |row| row.hash.to_string().into(),
    },
];

/// The JSON that the page's script reads.
#[derive(Serialize)]
struct Data {
    first: u64,
    last: u64,
    gaps: Vec<(u64, u64)>,
    watches: Vec<String>,
    /// The token that each watch is an amount of, where that is known.
    units: Vec<Option<Token>>,
    /// The hashes of the findings that are listed individually.
    listed: Vec<String>,
    /// The keys of the [`COLUMNS`].
    columns: Vec<&'static str>,
    rows: Vec<Entry>,
}

/// One transaction in the page's data.
#[derive(Serialize)]
struct Entry {
    /// The value of each of the [`COLUMNS`].
    #[serde(flatten)]
    cells: Map<String, Value>,
    time: u64,
    outcome: &'static str,
    why: Vec<String>,
    values: Vec<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<Box<Details>>,
}

/// The trace and the commands that an opened row shows.
#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    trace: TraceText,
    #[serde(flatten)]
    commands: Commands,
}

/// Shortens untrusted text, and escapes its control characters.
fn line(text: impl AsRef<str>) -> String {
    printable(&shorten(text.as_ref(), MAX_LINE_CHARACTERS)).into_owned()
}

fn entry(backtest: &Backtest<'_>, row: &Row) -> Entry {
    let outcome = match row.outcome {
        _ if row.is_finding() => backtest.label_of(row),
        Outcome::Passed => "passed",
        Outcome::Skipped => "skipped",
        Outcome::ReplayFailed => "diverged",
        _ => "error",
    };
    let evidence = (row.is_finding() || row.trace.is_some()).then(|| {
        let mut trace = (backtest.evidence)(row).unwrap_or_default();
        let Commands { rerun, repro } = (backtest.commands)(row);
        trace
            .calls
            .iter_mut()
            .for_each(|(_, text)| *text = line(&text));
        Box::new(Details {
            trace,
            commands: Commands {
                rerun: printable(&rerun).into_owned(),
                repro: printable(&repro).into_owned(),
            },
        })
    });
    let why = explain_row(row).iter().map(line).collect();
    let values = row
        .values
        .iter()
        .map(|value| value.as_ref().map(line))
        .collect();
    Entry {
        cells: COLUMNS
            .iter()
            .map(|column| (column.key.to_owned(), (column.value)(row)))
            .collect(),
        outcome,
        why,
        values,
        evidence,
        time: row.timestamp,
    }
}

/// Writes the verdict, the counters, charts over the blocks, each failure with its calls, and every
/// transaction.
pub fn write_backtest_html(backtest: &Backtest<'_>, out: &mut dyn Write) -> io::Result<()> {
    let report = backtest.report;
    let data = Data {
        first: report.coverage.from_block.unwrap_or_default(),
        last: report.coverage.to_block.unwrap_or_default(),
        gaps: report
            .coverage
            .gaps
            .iter()
            .filter_map(|gap| gap.from_block.zip(gap.to_block))
            .collect(),
        watches: report.watches.iter().map(line).collect(),
        units: report.watch_units.clone(),
        listed: backtest
            .rows_to_show()
            .iter()
            .map(|row| row.hash.to_string())
            .collect(),
        columns: COLUMNS.iter().map(|column| column.key).collect(),
        rows: report
            .transactions
            .iter()
            .map(|row| entry(backtest, row))
            .collect(),
    };
    let colours = [
        "", "", "passed", "", "failed", "error", "error", "broken", "changed",
    ];
    let outcomes = [
        "failed", "broken", "stopped", "changed", "knock-on", "diverged", "error", "passed",
        "skipped",
    ]
    .map(String::from);
    let body = html! {
        @for (label, text) in backtest.effects_of_the_patch() {
            p.caveat.(if label == "STOPPED" { "stopped" } else { "broken" }) { b { (label) } " " (line(text)) }
        }
        @if let Some(proof) = describe_proof(&backtest.report.coverage) { p { (proof) } }
        @for (label, text) in backtest.caveats() { p.caveat { b { (label) } " " (line(text)) } }
        ul.questions { @for text in describe_runs(&report.checks, &str::to_owned) { li { code { (line(text)) } } } }
        dl.tiles { @for ((name, amount), colour) in backtest.counters().into_iter().zip(colours) { (tile(name, amount, colour)) } }
        noscript { p.caveat { "The charts and the transactions need JavaScript." } }
        section #charts {}
        @if !report.episodes.is_empty() {
            section #episodes {
                h2 { "Episodes" }
                ul.questions { @for text in backtest.episodes(MAX_EPISODES_OF_A_CHECK, &|name| format!("“{name}”")) { li { (line(text)) } } }
            }
        }
        section #findings {}
        section {
            h2 { "Transactions" }
            div.filters {
                (filters("hash, block or reason", &outcomes))
                button #earlier { "Earlier" }
                button #later { "Later" }
            }
            div.scroll {
                table {
                    thead {
                        tr {
                            @for column in COLUMNS { th { (column.heading) } }
                            th { "Outcome" }
                            @for watch in &data.watches { th { code { (watch) } } }
                            th { "Reason" }
                        }
                    }
                    tbody #rows {}
                }
            }
        }
        // With every `<` escaped, no text in the data can close the script element.
        script #data type="application/json" { (PreEscaped(serde_json::to_string(&data)?.replace('<', "\\u003c"))) }
    };
    let title = &backtest.title();
    let verdict = &backtest.verdict();
    Page {
        title,
        heading: backtest.heading(),
        verdict,
        body,
        script: include_str!("backtest.js"),
    }
    .write(out)
}
