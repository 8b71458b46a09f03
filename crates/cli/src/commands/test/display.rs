//! Prints a run's progress and its report to a terminal.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicUsize, Ordering},
};

use chaintape_core::text::{count, printable, printable_lines};
use chaintape_runner::{Event, Outcome, RunReport, TestResult};
use console::{StyledObject, style};

use crate::terminal::{note, shell_line};

/// Prints one line to stderr for each event of a run.
pub(super) struct Ticker {
    pub(super) total: Option<usize>,
    pub(super) quiet: bool,
    pub(super) finished: AtomicUsize,
}

fn label(outcome: Outcome) -> StyledObject<&'static str> {
    match outcome {
        Outcome::Passed => style(" PASS").green(),
        Outcome::Flaky => style("FLAKY").magenta(),
        Outcome::Skipped => style(" SKIP").yellow(),
        Outcome::NothingChecked => style("EMPTY").yellow().bold(),
        Outcome::Error | Outcome::ReplayFailed | Outcome::Invalid => style("ERROR").yellow().bold(),
        Outcome::Failed | Outcome::Broken => style(" FAIL").red().bold(),
    }
}

fn first_line(result: &TestResult) -> String {
    printable(
        result
            .reason
            .as_deref()
            .and_then(|reason| reason.lines().next())
            .unwrap_or_default(),
    )
    .into_owned()
}

impl Ticker {
    pub(super) fn show(&self, event: Event<'_>) {
        match event {
            Event::StoreFailed(error) => {
                note(format_args!("warning: {error}; the run goes on without it"))
            }
            _ if self.quiet => {}
            Event::Slow(test) => note(format_args!(" SLOW {}", printable(&test.name))),
            Event::Retrying(result) => note(format_args!(
                "RETRY {}: {}",
                printable(&result.name),
                first_line(result)
            )),
            Event::Finished(result) => {
                let number = self.finished.fetch_add(1, Ordering::Relaxed) + 1;
                let place = self
                    .total
                    .map_or(number.to_string(), |total| format!("{number}/{total}"));
                let updated = if result.snapshot_updated {
                    " (snapshot updated)"
                } else {
                    ""
                };
                let seconds = result.milliseconds as f64 / 1000.0;
                note(format_args!(
                    "{} [{seconds:>7.2}s] ({place}) {}{updated}",
                    label(result.outcome).for_stderr(),
                    printable(&result.name)
                ));
            }
            _ => {}
        }
    }
}

/// Writes the report. `rerun` is the command that runs the same suite in the same way, without a
/// selection.
pub(crate) fn write_report(
    out: &mut dyn Write,
    report: &RunReport,
    rerun: &[String],
) -> io::Result<()> {
    let indented = |out: &mut dyn Write, text: &str| {
        printable_lines(text)
            .lines()
            .try_for_each(|line| writeln!(out, "    {line}"))
    };
    for test in &report.tests {
        match test.outcome {
            Outcome::Passed if test.output.is_empty() => {
                test.note.iter().try_for_each(|note| {
                    writeln!(
                        out,
                        "{} {}: {}",
                        label(test.outcome),
                        printable(&test.name),
                        printable(note)
                    )
                })?;
            }
            // Those that never began have nothing to say.
            Outcome::Skipped if test.passed_earlier || test.was_stopped() => {}
            Outcome::Skipped | Outcome::Flaky => writeln!(
                out,
                "{} {}: {}",
                label(test.outcome),
                printable(&test.name),
                first_line(test)
            )?,
            _ => {
                writeln!(
                    out,
                    "\n{} {}",
                    label(test.outcome),
                    style(printable(&test.name)).bold()
                )?;
                indented(
                    out,
                    test.reason
                        .as_deref()
                        .or(test.note.as_deref())
                        .unwrap_or_default(),
                )?;
                indented(out, &test.output)?;
                if test.outcome != Outcome::Passed {
                    if !test.owners.is_empty() {
                        indented(out, &format!("owner: {}", test.owners.join(", ")))?;
                    }
                    indented(
                        out,
                        &format!(
                            "rerun: {}",
                            shell_line(&[rerun, &["--title".into(), test.name.clone()]].concat())
                        ),
                    )?;
                }
            }
        }
    }
    let earlier = report
        .tests
        .iter()
        .filter(|test| test.passed_earlier)
        .count();
    let counts = [
        (report.count(Outcome::Flaky), "flaky"),
        (report.count(Outcome::Error), "with an error"),
        (report.count(Outcome::NothingChecked), "checked nothing"),
        (report.count(Outcome::Skipped) - earlier, "skipped"),
        (earlier, "passed earlier"),
    ];
    let others: String = counts
        .iter()
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, name)| format!(", {amount} {name}"))
        .collect();
    let job = report
        .job
        .map(|job| format!(" (job {job} of selection {})", report.selection))
        .unwrap_or_default();
    let passed = report.count(Outcome::Passed);
    let failed = report.count(Outcome::Failed);
    let seconds = report.milliseconds as f64 / 1000.0;
    writeln!(
        out,
        "\n{} in {seconds:.2}s{job}: {passed} passed, {failed} failed{others}",
        count(report.tests.len(), "test")
    )?;
    report
        .objection()
        .iter()
        .try_for_each(|cause| writeln!(out, "The run fails: {}.", printable(cause)))?;
    report
        .interruption
        .iter()
        .try_for_each(|cause| writeln!(out, "The run is incomplete: {}.", printable(cause)))
}
