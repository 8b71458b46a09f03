//! Where a run's results go besides the terminal: files, InfluxDB and Slack.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use chaintape_core::{
    fs::write_atomically,
    text::{count, printable},
};
use chaintape_report::{
    Backtest, Trends, push_measures, send_alerts, write_backtest_html, write_backtest_markdown, write_junit,
    write_suite_html, write_suite_markdown,
};
use chaintape_runner::{RunReport, Suite};
use chaintape_store::Store;

use crate::{
    args::{Common, file},
    exit::{Exit, Problem},
    terminal::note,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct PageArgs {
    /// Write one self-contained page to this file
    #[arg(long, value_name = "FILE", value_parser = report_file(&["html", "htm"]))]
    pub(super) html: Option<PathBuf>,
    /// Write a summary for a pull request to this file
    #[arg(long, value_name = "FILE", value_parser = report_file(&["md", "markdown"]))]
    markdown: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct OutputArgs {
    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE", value_parser = report_file(&["xml"]))]
    junit: Option<PathBuf>,
    #[command(flatten)]
    pages: PageArgs,
}

/// Refuses to replace what, by its ending, is a file of another kind: a slip would cost a cassette.
fn report_file(endings: &'static [&str]) -> impl Fn(&str) -> Result<PathBuf, String> + Clone {
    move |text| {
        let path = file(text)?;
        let is_foreign =
            path.extension().is_some_and(|ending| !endings.iter().any(|own| ending.eq_ignore_ascii_case(own)));
        if is_foreign && path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(format!("that is a file of another kind; give a name that ends in .{}", endings[0]));
        }
        Ok(path)
    }
}

/// The exit is that of a file that could not be written.
fn write_file(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Option<Exit> {
    write_atomically(path?, write).err().map(|error| Problem::incomplete(error).report())
}

impl PageArgs {
    /// Writes each file that it can. The exit is that of one that it could not.
    pub(super) fn write(&self, backtest: &Backtest<'_>) -> Option<Exit> {
        let html = write_file(self.html.as_deref(), |out| write_backtest_html(backtest, out));
        html.or(write_file(self.markdown.as_deref(), |out| write_backtest_markdown(backtest, out)))
    }
}

impl OutputArgs {
    /// Writes each file that it can. The exit is that of one that it could not.
    pub(super) async fn write(&self, report: &RunReport, project: &str, store: Option<&Store>) -> Option<Exit> {
        let trends = match store.filter(|_| self.pages.html.is_some()) {
            Some(store) => Trends::load(report, store, project).await,
            None => Ok(Trends::default()),
        };
        let trends =
            trends.inspect_err(|error| tracing::warn!("the page shows no history: {error}")).unwrap_or_default();
        write_file(self.junit.as_deref(), |out| write_junit(report, out))
            .or(write_file(self.pages.html.as_deref(), |out| write_suite_html(report, &trends, out)))
            .or(write_file(self.pages.markdown.as_deref(), |out| write_suite_markdown(report, out)))
    }
}

/// Pushes measures and sends alerts, as the configuration says. Returns whether all arrived.
pub(super) async fn tell(report: &RunReport, suite: &Suite, store: Option<&Store>, common: &Common) -> bool {
    let mut alerted = send_alerts(report, suite, store).await;
    if let Some(influx) = &suite.influxdb
        && let Err(cause) = push_measures(report, &suite.project, influx).await
    {
        alerted.problems.push(format!("the measures were not pushed: {cause}"));
    }
    if alerted.sent + alerted.held_back > 0 && !common.quiet {
        note(format_args!("sent {}, and held back {}", count(alerted.sent, "alert"), alerted.held_back));
    }
    alerted.problems.iter().for_each(|problem| {
        note(format_args!("warning: {}; `chaintape report --push` tries again", printable(problem)))
    });
    alerted.problems.is_empty()
}
