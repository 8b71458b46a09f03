//! A backtest's report for a terminal.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicUsize, Ordering},
};

use chaintape_backtest::{BacktestConfig, Conclusion, Outcome, Row, Trace};
use chaintape_checks::trace_lines;
use chaintape_contracts::Decoder;
use chaintape_core::text::printable;
use chaintape_evm::CallTree;
use chaintape_report::{Backtest, describe_runs, explain_row};
use console::style;

use crate::common::Common;

/// Without `-v`, only this many transactions without a verdict are listed: they tend to have one cause.
const MOST_ERRORS_SHOWN: usize = 10;

pub(super) struct Display<'a> {
    pub(super) config: &'a BacktestConfig,
    pub(super) common: &'a Common,
    pub(super) shows_values: bool,
    /// The transactions without a verdict so far.
    pub(super) errors: AtomicUsize,
}

impl Display<'_> {
    /// Whether to write a row. Ask once for each.
    pub(super) fn shows(&self, row: &Row) -> bool {
        let has_details = row.trace.is_some() || row.is_changed() || (self.shows_values && !row.values.is_empty());
        self.common.verbose > 0
            || match row.outcome {
                Outcome::Failed => true,
                Outcome::Passed | Outcome::Skipped => has_details,
                _ => self.errors.fetch_add(1, Ordering::Relaxed) < MOST_ERRORS_SHOWN,
            }
    }

    pub(super) fn write_row(&self, out: &mut dyn Write, row: &Row, decoder: &Decoder, rerun: &str) -> io::Result<()> {
        let label = match row.outcome {
            Outcome::Failed => style("FAILED").red().bold(),
            Outcome::Passed | Outcome::Skipped if row.is_changed() => style("CHANGED").red().bold(),
            Outcome::Passed => style("passed").green(),
            Outcome::Skipped => style("skipped").dim(),
            Outcome::ReplayFailed => style("REPLAY FAILED").yellow().bold(),
            _ => style("ERROR").yellow().bold(),
        };
        writeln!(out, "{label} block {}, transaction {}: {}", row.block, row.index, row.hash)?;
        self.details(row, decoder).iter().try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        if row.is_finding() {
            writeln!(out, "    {} {}\n", style("rerun:").dim(), printable(rerun))?;
        }
        Ok(())
    }

    pub(super) fn write_summary(&self, out: &mut dyn Write, backtest: &Backtest<'_>) -> io::Result<()> {
        if let hidden @ 1.. = self.errors.load(Ordering::Relaxed).saturating_sub(MOST_ERRORS_SHOWN) {
            writeln!(out, "... and {hidden} more without a verdict; -v lists them")?;
        }
        for (label, text) in backtest.caveats() {
            writeln!(out, "{} {}", style(label).yellow().bold(), printable(&text))?;
        }
        writeln!(out, "{}", backtest.title())?;
        backtest.counters().iter().try_for_each(|(name, value)| writeln!(out, "  {name:<20}{value:>7}"))?;
        let runs = describe_runs(&backtest.report.checks, &|name| format!("`{}`", printable(name)));
        runs.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        let verdict = style(backtest.verdict()).bold();
        let verdict = match backtest.report.conclusion() {
            Conclusion::Holds => verdict.green(),
            Conclusion::Failed => verdict.red(),
            _ => verdict.yellow(),
        };
        writeln!(out, "{verdict}")
    }

    fn details(&self, row: &Row, decoder: &Decoder) -> Vec<String> {
        let mut lines = explain_row(row);
        let values =
            self.config.watches.iter().map(|watch| watch.text()).zip(&row.values).filter(|_| self.shows_values);
        lines.extend(values.map(|(watch, value)| format!("{watch} = {}", value.as_deref().unwrap_or("(none)"))));
        lines.extend(row.trace.iter().filter(|_| self.config.trace).flat_map(|trace| self.trace(trace, decoder)));
        lines
    }

    fn trace(&self, trace: &Trace, decoder: &Decoder) -> Vec<String> {
        let tree = |calls: &CallTree| {
            trace_lines(calls, decoder, self.common.verbose > 0).into_iter().map(|line| format!("  {line}"))
        };
        let mut lines = Vec::from_iter(["Calls:".into()].into_iter().chain(tree(&trace.calls)));
        lines.push(if trace.storage.is_empty() { "Storage: no change" } else { "Storage:" }.into());
        lines.extend(trace.storage.iter().map(|change| format!("  {change}")));
        for run in &trace.assertions {
            lines.extend([format!("Calls of {}:", run.function)].into_iter().chain(tree(&run.calls)));
        }
        lines
    }
}
