//! `backtest --watch-out`, which writes the watched values to a file.

use std::{
    io,
    path::{Path, absolute},
};

use chaintape_backtest::BacktestReport;
use chaintape_core::fs::{FileError, write_atomically};
use chaintape_runner::Source;
use serde_json::{Map, Value, json};

use crate::{commands::outputs::FileKind, exit::Problem};

/// Escapes a cell that a spreadsheet would run as a formula. A token's name can look like one.
fn escape_formula(cell: &str) -> String {
    let is_number = cell
        .strip_prefix('-')
        .is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()));
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number {
        format!("'{cell}")
    } else {
        cell.into()
    }
}

/// Refuses to overwrite the cassette, or any file that `--watch-out` did not write.
pub(super) fn check_path(path: &Path, source: &Source) -> Result<(), Problem> {
    if matches!(source, Source::Record { cassette, .. } if absolute(cassette).ok() == absolute(path).ok())
    {
        return Err(Problem::usage(
            "--watch-out names the cassette, a file of another kind; give a new name",
        ));
    }
    FileKind(&["block,index,hash", r#""chaintape-watch""#])
        .check(path)
        .map_err(Problem::usage)
}

/// Writes CSV if the name ends in `.csv`, and JSON otherwise.
pub(super) fn write(path: &Path, report: &BacktestReport) -> Result<(), FileError> {
    let rows = report
        .transactions
        .iter()
        .filter(|row| !row.values.is_empty());
    write_atomically(path, |out| {
        if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
        {
            let mut csv = csv::Writer::from_writer(out);
            csv.write_record(
                ["block", "index", "hash"]
                    .into_iter()
                    .chain(report.watches.iter().map(String::as_str))
                    .map(escape_formula),
            )?;
            for row in rows {
                let values = row
                    .values
                    .iter()
                    .map(|value| escape_formula(value.as_deref().unwrap_or_default()));
                csv.write_record(
                    [
                        row.block.to_string(),
                        row.index.to_string(),
                        row.hash.to_string(),
                    ]
                    .into_iter()
                    .chain(values),
                )?;
            }
            return csv.flush();
        }
        let rows = rows.map(|row| {
            let values: Map<_, _> = report
                .watches
                .iter()
                .cloned()
                .zip(row.values.iter().map(|value| json!(value)))
                .collect();
            json!({ "block": row.block, "index": row.index, "hash": row.hash, "values": values })
        });
        serde_json::to_writer_pretty(
            &mut *out,
            &json!({ "format": "chaintape-watch", "version": 1, "transactions": rows.collect::<Value>() }),
        )
        .map_err(io::Error::from)?;
        writeln!(out)
    })
}
