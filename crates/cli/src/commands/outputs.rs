//! Where a run's results go besides the terminal: files, InfluxDB and Slack.

use std::path::PathBuf;

use chaintape_core::{
    fs::write_atomically,
    text::{count, printable},
};
use chaintape_report::{push_measures, send_alerts, write_junit};
use chaintape_runner::{RunReport, Suite};
use chaintape_store::Store;

use crate::{
    args::Common,
    exit::{Exit, Problem},
    terminal::note,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct OutputArgs {
    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl OutputArgs {
    /// Writes each file that it can. The exit is that of one that it could not.
    pub(super) async fn write(&self, report: &RunReport, _project: &str, _store: Option<&Store>) -> Option<Exit> {
        let junit = self.junit.as_ref().map(|path| write_atomically(path, |out| write_junit(report, out))).transpose();
        junit.err().map(|error| Problem::incomplete(error).report())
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
