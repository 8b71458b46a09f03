//! Prints a backtest's report to a terminal.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use alloy_primitives::B256;
use chaintape_backtest::{Conclusion, Outcome, Row, Trace};
use chaintape_checks::trace_lines;
use chaintape_contracts::Decoder;
use chaintape_core::text::printable;
use chaintape_evm::CallTree;
use chaintape_report::{Backtest, Commands, describe_runs, explain_row};
use console::style;

use crate::{commands::trace::trace_text_lines, common::Common};

/// The most transactions without a verdict that are listed without `-v`. They tend to have one
/// cause.
const MAX_ERRORS_SHOWN: usize = 10;
/// The most episodes of one check that are listed without `-v`.
const MAX_EPISODES_SHOWN: usize = 10;
/// The most transactions changed by a patch that are listed without `-v`.
const MAX_CHANGES_SHOWN: usize = 10;

pub(super) struct Display<'a> {
    common: &'a Common,
    /// The names of the watches whose values are shown.
    watches: Vec<String>,
    /// The decoder of traces, if they are shown.
    pub(super) decoder: Option<&'a Decoder>,
    /// The number of transactions without a verdict so far.
    errors: usize,
    /// The number of episodes of each check so far.
    episodes: HashMap<String, usize>,
    shown: HashSet<B256>,
}

impl<'a> Display<'a> {
    pub(super) fn new(common: &'a Common, watches: Vec<String>) -> Self {
        Self {
            common,
            watches,
            decoder: None,
            errors: 0,
            episodes: HashMap::new(),
            shown: HashSet::new(),
        }
    }

    /// Whether to write a row. Only a failure may be asked about twice, as it may turn out to start an episode.
    pub(super) fn shows(&mut self, row: &Row) -> bool {
        let has_details = (self.decoder.is_some() && row.trace.is_some() && !row.is_finding())
            || (!self.watches.is_empty() && !row.values.is_empty());
        let is_wanted = self.common.verbose > 0 || has_details;
        match row.outcome {
            _ if self.shown.contains(&row.hash) => false,
            Outcome::Failed => {
                (is_wanted || (row.starts_episode && self.has_room_for(row)))
                    && self.shown.insert(row.hash)
            }
            Outcome::Passed | Outcome::Skipped | Outcome::Broken => is_wanted,
            _ if self.common.verbose > 0 => true,
            _ => {
                self.errors += 1;
                self.errors <= MAX_ERRORS_SHOWN
            }
        }
    }

    fn has_room_for(&mut self, row: &Row) -> bool {
        let count = |check: &String| {
            *self
                .episodes
                .entry(check.clone())
                .and_modify(|seen| *seen += 1)
                .or_insert(1)
        };
        row.failures
            .iter()
            .map(|failure| &failure.check)
            .map(count)
            .min()
            .is_some_and(|seen| seen <= MAX_EPISODES_SHOWN)
    }

    /// Writes the rows that were not streamed, and the summary.
    pub(super) fn write_report(
        &mut self,
        out: &mut dyn Write,
        backtest: &Backtest<'_>,
        has_streamed: bool,
    ) -> io::Result<()> {
        for (label, text) in backtest.effects_of_the_patch() {
            let label = if label == "STOPPED" {
                style(label).green()
            } else {
                style(label).red()
            };
            writeln!(out, "{} {}", label.bold(), printable(&text))?;
        }
        let mut changes = backtest.rows_to_show();
        let most = if self.common.verbose > 0 {
            usize::MAX
        } else {
            MAX_CHANGES_SHOWN
        };
        changes.retain(|row| row.is_changed());
        changes.first().map_or(Ok(()), |_| writeln!(out))?;
        for row in changes.iter().take(most) {
            self.shown.insert(row.hash);
            self.write_row(out, row, backtest.label_of(row), &(backtest.commands)(row))?;
        }
        if let hidden @ 1.. = changes.len().saturating_sub(most) {
            writeln!(
                out,
                "... and {hidden} more that the new code changes; -v lists them"
            )?;
        }
        for row in backtest
            .report
            .transactions
            .iter()
            .filter(|row| !has_streamed || row.starts_episode)
        {
            if self.shows(row) {
                self.write_row(out, row, backtest.label_of(row), &(backtest.commands)(row))?;
            }
        }
        self.write_summary(out, backtest)
    }

    /// Writes one transaction. `finding` is its label if it is a finding.
    pub(super) fn write_row(
        &self,
        out: &mut dyn Write,
        row: &Row,
        finding: &str,
        commands: &Commands,
    ) -> io::Result<()> {
        let finding = finding.to_uppercase();
        let label = match row.outcome {
            Outcome::Broken if finding == "STOPPED" => style(&*finding).green().bold(),
            _ if finding == "KNOCK-ON" && row.is_finding() => style(&*finding).yellow().bold(),
            _ if row.is_finding() => style(&*finding).red().bold(),
            Outcome::Passed => style("passed").green(),
            Outcome::Skipped => style("skipped").dim(),
            Outcome::ReplayFailed => style("REPLAY FAILED").yellow().bold(),
            _ => style("ERROR").yellow().bold(),
        };
        writeln!(
            out,
            "{label} block {}, transaction {}: {}",
            row.block, row.index, row.hash
        )?;
        self.details(row)
            .iter()
            .try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        if row.is_finding() {
            writeln!(
                out,
                "    {} {}",
                style("rerun:").dim(),
                printable(&commands.rerun)
            )?;
            writeln!(
                out,
                "    {} {}\n",
                style("repro:").dim(),
                printable(&commands.repro)
            )?;
        }
        Ok(())
    }

    pub(super) fn write_summary(
        &self,
        out: &mut dyn Write,
        backtest: &Backtest<'_>,
    ) -> io::Result<()> {
        if let hidden @ 1.. = self.errors.saturating_sub(MAX_ERRORS_SHOWN) {
            writeln!(
                out,
                "... and {hidden} more without a verdict; -v lists them"
            )?;
        }
        let quote = |name: &str| format!("`{}`", printable(name));
        let most = if self.common.verbose > 0 {
            usize::MAX
        } else {
            MAX_EPISODES_SHOWN
        };
        backtest
            .episodes(most, &quote)
            .iter()
            .try_for_each(|line| writeln!(out, "{} {line}", style("EPISODE").red().bold()))?;
        for (label, text) in backtest.caveats() {
            writeln!(out, "{} {}", style(label).yellow().bold(), printable(&text))?;
        }
        writeln!(out, "{}", backtest.title())?;
        backtest
            .counters()
            .iter()
            .try_for_each(|(name, value)| writeln!(out, "  {name:<20}{value:>7}"))?;
        let runs = describe_runs(&backtest.report.checks, &quote);
        runs.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        let verdict = style(backtest.verdict()).bold();
        let verdict = match backtest.report.conclusion() {
            Conclusion::Holds => verdict.green(),
            Conclusion::Failed => verdict.red(),
            _ => verdict.yellow(),
        };
        writeln!(out, "{verdict}")
    }

    fn details(&self, row: &Row) -> Vec<String> {
        let mut lines = explain_row(row);
        let values = self.watches.iter().zip(&row.values);
        lines.extend(
            values.map(|(watch, value)| {
                format!("{watch} = {}", value.as_deref().unwrap_or("(none)"))
            }),
        );
        lines.extend(
            row.trace
                .iter()
                .zip(self.decoder)
                .flat_map(|(trace, decoder)| self.trace(trace, decoder)),
        );
        lines
    }

    fn trace(&self, trace: &Trace, decoder: &Decoder) -> Vec<String> {
        let tree = |calls: &CallTree| {
            trace_lines(calls, decoder, self.common.verbose > 0)
                .into_iter()
                .map(|line| format!("  {line}"))
        };
        let mut lines = trace_text_lines(trace.to_text(decoder, self.common.verbose > 0));
        for run in &trace.assertions {
            lines.extend(
                [format!("Calls of {}:", run.function)]
                    .into_iter()
                    .chain(tree(&run.calls)),
            );
        }
        lines
    }
}
