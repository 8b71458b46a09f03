//! Where a run's results go besides the terminal: files, InfluxDB and Slack.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use chaintape_core::{
    fs::{FileError, write_atomically},
    text::{count, printable},
};
use chaintape_report::{
    Backtest, Trends, push_measures, send_alerts, write_backtest_html, write_backtest_markdown,
    write_junit, write_suite_html, write_suite_markdown,
};
use chaintape_runner::{RunReport, Suite};
use chaintape_store::Store;

use crate::{
    args::file,
    common::Common,
    exit::{Exit, Problem},
    terminal::note,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct PageArgs {
    /// Write one self-contained page to this file
    #[arg(long, value_name = "FILE", value_parser = HTML.parser())]
    pub(super) html: Option<PathBuf>,
    /// Write a summary for a pull request to this file
    #[arg(long, value_name = "FILE", value_parser = MARKDOWN.parser())]
    markdown: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct OutputArgs {
    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE", value_parser = JUNIT.parser())]
    junit: Option<PathBuf>,
    #[command(flatten)]
    pages: PageArgs,
}

/// A kind of output file, recognised by one of these strings near its start.
#[derive(Clone, Copy)]
pub(super) struct FileKind(pub(super) &'static [&'static str]);

const HTML: FileKind = FileKind(&[r#"name="generator" content="chaintape""#]);
const MARKDOWN: FileKind = FileKind(&["## chaintape:"]);
const JUNIT: FileKind = FileKind(&["<testsuites"]);
pub(super) const DASHBOARD: FileKind = FileKind(&[r#""panels":"#, r#""uid": "chaintape"#]);

impl FileKind {
    /// Refuses a file that holds something else, so that a typo cannot overwrite a cassette or a
    /// README.
    pub(super) fn check(self, path: &Path) -> Result<(), String> {
        let mut start = Vec::new();
        if path.is_file() {
            File::open(path)
                .and_then(|file| file.take(200).read_to_end(&mut start))
                .map_err(|error| FileError::on("read", path)(error).to_string())?;
        }
        let start = String::from_utf8_lossy(&start);
        match start.trim().is_empty() || self.0.iter().any(|words| start.contains(words)) {
            true => Ok(()),
            false => Err(format!(
                "{} is a file of another kind; give a new name",
                path.display()
            )),
        }
    }

    /// Returns a value parser for clap, so that the refusal comes before a long run.
    pub(super) fn parser(self) -> impl Fn(&str) -> Result<PathBuf, String> + Clone {
        move |text| file(text).and_then(|path| self.check(&path).map(|()| path))
    }

    /// Writes the file, if there is a path. A failure is reported, and its exit code is returned.
    pub(super) fn write(
        self,
        path: Option<&Path>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Option<Exit> {
        let path = path?;
        let written = self
            .check(path)
            .and_then(|()| write_atomically(path, write).map_err(|error| error.to_string()));
        written
            .err()
            .map(|error| Problem::incomplete(error).report())
    }
}

impl PageArgs {
    /// Writes each file that it can. Returns an exit code if one could not be written.
    pub(super) fn write(&self, backtest: &Backtest<'_>) -> Option<Exit> {
        let html = HTML.write(self.html.as_deref(), |out| {
            write_backtest_html(backtest, out)
        });
        html.or(MARKDOWN.write(self.markdown.as_deref(), |out| {
            write_backtest_markdown(backtest, out)
        }))
    }
}

impl OutputArgs {
    /// Returns the flags for pages, unless `--junit` is given, which only tests support.
    pub(super) fn only_pages(&self) -> Option<&PageArgs> {
        self.junit.is_none().then_some(&self.pages)
    }

    /// Writes each file that it can. Returns an exit code if one could not be written.
    pub(super) async fn write(
        &self,
        report: &RunReport,
        project: &str,
        store: Option<&Store>,
    ) -> Option<Exit> {
        let trends = match store.filter(|_| self.pages.html.is_some()) {
            Some(store) => Trends::load(report, store, project).await,
            None => Ok(Trends::default()),
        };
        let trends = trends
            .inspect_err(|error| tracing::warn!("the page shows no history: {error}"))
            .unwrap_or_default();
        JUNIT
            .write(self.junit.as_deref(), |out| write_junit(report, out))
            .or(HTML.write(self.pages.html.as_deref(), |out| {
                write_suite_html(report, &trends, out)
            }))
            .or(MARKDOWN.write(self.pages.markdown.as_deref(), |out| {
                write_suite_markdown(report, out)
            }))
    }
}

/// Pushes measures and sends alerts, as the configuration says. Returns whether all arrived.
pub(super) async fn publish(
    report: &RunReport,
    suite: &Suite,
    store: Option<&Store>,
    common: &Common,
) -> bool {
    let mut alerted = send_alerts(report, suite, store).await;
    if let Some(influx) = &suite.influxdb
        && let Err(cause) = push_measures(report, &suite.project, influx).await
    {
        alerted
            .problems
            .push(format!("the measures were not pushed: {cause}"));
    }
    if alerted.sent + alerted.held_back > 0 && !common.quiet {
        note(format_args!(
            "sent {}, and held back {}",
            count(alerted.sent, "alert"),
            alerted.held_back
        ));
    }
    alerted.problems.iter().for_each(|problem| {
        note(format_args!(
            "warning: {}; `chaintape report --push` tries again",
            printable(problem)
        ))
    });
    alerted.problems.is_empty()
}
