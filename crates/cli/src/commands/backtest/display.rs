//! A backtest's report for a terminal.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicUsize, Ordering},
};

use chaintape_backtest::{BacktestConfig, BacktestReport, Conclusion, Outcome, Row, Trace};
use chaintape_checks::Part;
use chaintape_core::text::{count, printable};
use chaintape_evm::{CallTree, Decoder, Difference, StorageChange};
use console::{StyledObject, style};

use crate::{
    args::Common,
    commands::coverage::{describe, write_gaps},
};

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
                Outcome::ReplayFailed | Outcome::Error => {
                    self.errors.fetch_add(1, Ordering::Relaxed) < MOST_ERRORS_SHOWN
                }
            }
    }

    pub(super) fn write_row(&self, out: &mut dyn Write, row: &Row, decoder: &Decoder, rerun: &str) -> io::Result<()> {
        let label = match row.outcome {
            Outcome::Failed => style("FAILED").red().bold(),
            Outcome::Passed | Outcome::Skipped if row.is_changed() => style("CHANGED").red().bold(),
            Outcome::Passed => style("passed").green(),
            Outcome::Skipped => style("skipped").dim(),
            Outcome::ReplayFailed => style("REPLAY FAILED").yellow().bold(),
            Outcome::Error => style("ERROR").yellow().bold(),
        };
        writeln!(out, "{label} block {}, transaction {}: {}", row.block, row.index, row.hash)?;
        self.details(row, decoder).iter().try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        if row.outcome == Outcome::Failed || row.is_changed() {
            writeln!(out, "    {} {}\n", style("rerun:").dim(), printable(rerun))?;
        }
        Ok(())
    }

    pub(super) fn write_summary(&self, out: &mut dyn Write, report: &BacktestReport) -> io::Result<()> {
        if let hidden @ 1.. = self.errors.load(Ordering::Relaxed).saturating_sub(MOST_ERRORS_SHOWN) {
            writeln!(out, "... and {hidden} more without a verdict; -v lists them")?;
        }
        write_gaps(out, &report.coverage)?;
        for contract in report.never_called.iter().filter(|_| !report.other_targets.is_empty() && report.is_complete())
        {
            writeln!(out, "{} no transaction here calls {contract:#x}", style("NEVER CALLED").yellow().bold())?;
        }
        write_counters(out, report)?;
        writeln!(out, "{}", self.ending(report).bold())
    }

    fn details(&self, row: &Row, decoder: &Decoder) -> Vec<String> {
        let mut lines = Vec::from_iter(row.reason.clone().filter(|_| row.failures.is_empty()));
        for failure in &row.failures {
            lines.push(format!("{}: {}", failure.function, failure.reason));
            lines.extend(failure.console.iter().map(|line| format!("log: {line}")));
            lines.extend(failure.parts.iter().map(|Part { expression, before, after }| match before {
                Some(before) if before != after => format!("  {expression}: {before} before, {after} after"),
                Some(_) => format!("  {expression}: {after}, before and after"),
                None => format!("  {expression}: {after}"),
            }));
        }
        lines.extend(row.differences.iter().map(|Difference { field, original, changed }| {
            format!("{field}: {original} on chain, {changed} with the new code")
        }));
        let values =
            self.config.watches.iter().map(|watch| watch.text()).zip(&row.values).filter(|_| self.shows_values);
        lines.extend(values.map(|(watch, value)| format!("{watch} = {}", value.as_deref().unwrap_or("(none)"))));
        lines.extend(row.trace.iter().flat_map(|trace| self.trace(trace, decoder)));
        lines
    }

    fn trace(&self, trace: &Trace, decoder: &Decoder) -> Vec<String> {
        let tree = |calls: &CallTree| {
            calls.lines(decoder, self.common.verbose > 0).into_iter().map(|line| format!("  {line}"))
        };
        let mut lines = Vec::from_iter(["Calls:".into()].into_iter().chain(tree(&trace.calls)));
        lines.push(if trace.storage.is_empty() { "Storage: no change" } else { "Storage:" }.into());
        lines.extend(trace.storage.iter().map(|StorageChange { address, slot, before, after }| {
            format!("  {address:#x} slot {slot:#x}: {before:#x} → {after:#x}")
        }));
        for run in &trace.assertions {
            lines.extend([format!("Calls of {}:", run.function)].into_iter().chain(tree(&run.calls)));
        }
        lines
    }

    fn ending(&self, report: &BacktestReport) -> StyledObject<String> {
        let (counters, transactions) = (report.counters, |number| count(number, "transaction"));
        let subject = match (self.config.assertions.len(), self.config.checks.len()) {
            (0, 0) => None,
            (1, 0) => Some("The assertion"),
            (0, 1) => Some("The check"),
            _ => Some("The checks"),
        };
        let mut sentences = Vec::from_iter(report.changed_transactions.map(|changed| {
            format!("The new code changes {changed} of {} in more than gas.", transactions(counters.total_transactions))
        }));
        let conclusion = report.conclusion();
        sentences.extend(match (conclusion, subject) {
            (Conclusion::Incomplete, _) => Some("The run is incomplete, so it does not show that anything holds.".into()),
            (Conclusion::NothingChecked, _) if report.has_untried_code => Some("Some of the new code never ran. Check its address and the range.".into()),
            (Conclusion::NothingChecked, _) if counters.total_transactions == 0 => {
                Some("Nothing was checked: no transaction here calls the target. Check the address, the range and the chain.".into())
            }
            (Conclusion::NothingChecked, _) => Some("Nothing was checked: every transaction was skipped; -v says why.".into()),
            (_, Some(subject)) if counters.assertion_failures > 0 => Some(format!("{subject} failed on {}.", transactions(counters.assertion_failures))),
            (_, Some(subject)) => Some(format!("{subject} held on {}.", transactions(counters.successful_validations))),
            (_, None) => (!report.watches.is_empty()).then(|| format!("Watched {}.", transactions(counters.successful_validations))),
        });
        sentences.extend(
            (conclusion == Conclusion::Failed && !report.is_complete()).then(|| "The run is also incomplete.".into()),
        );
        match conclusion {
            Conclusion::Holds => style(sentences.join(" ")).green(),
            Conclusion::Failed => style(sentences.join(" ")).red(),
            _ => style(sentences.join(" ")).yellow(),
        }
    }
}

fn write_counters(out: &mut dyn Write, report: &BacktestReport) -> io::Result<()> {
    let counters = report.counters;
    let others = Some(report.other_targets.len())
        .filter(|&others| others > 0)
        .map(|others| format!(" and {}", count(others, "other contract")));
    writeln!(out, "Backtest of {:#x}{} in {}", report.target, others.unwrap_or_default(), describe(&report.coverage))?;
    for (name, value) in [
        ("transactions found", counters.total_transactions),
        ("processed", counters.processed_transactions),
        ("passed", counters.successful_validations),
        ("skipped", counters.skipped_transactions),
        ("assertion failures", counters.assertion_failures),
        ("replay failures", counters.replay_failures),
        ("unknown errors", counters.unknown_errors),
    ] {
        writeln!(out, "  {name:<20}{value:>7}")?;
    }
    Ok(())
}
