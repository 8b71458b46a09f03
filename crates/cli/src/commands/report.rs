//! `chaintape report`, which merges the jobs of a test run or a backtest.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use chaintape_core::{fs::FileError, text::printable};
use chaintape_report::{BacktestPart, grafana_dashboard};
use chaintape_runner::{RunReport, Suite, merge, stored_reports};

use super::{
    backtest::parts::{self, part_in, stored_parts},
    outputs::{DASHBOARD, OutputArgs, publish},
    test::{display::write_report, exit_of, select::RunId},
};
use crate::{
    common::Common,
    exit::{Exit, Problem},
    project::{has_configuration, load_suite, open_store},
    terminal::{note, output, output_json},
};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// Merge the jobs of a run into one report, from their `test --json` or `backtest --json`, or from the store
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  chaintape report job-*.json --junit junit.xml\n  chaintape report --db-url \"$DATABASE\" --html report.html"
)]
pub(crate) struct Args {
    /// What each job printed with --json [default: the latest run in the store]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// From the store, merge the run's `backtest --job` and not its tests
    #[arg(long, conflicts_with = "files")]
    backtest: bool,
    /// Push its measures and send its alerts, as a run does
    #[arg(long)]
    push: bool,
    /// Write a Grafana dashboard of its measures to this file
    #[arg(long, value_name = "FILE", value_parser = DASHBOARD.parser(), help_heading = "Reports")]
    grafana: Option<PathBuf>,
    #[command(flatten)]
    run_id: RunId,
    #[command(flatten)]
    outputs: OutputArgs,
}

enum Printed {
    Tests(Box<RunReport>),
    Backtest(Box<BacktestPart>),
}

/// Reads a job's output. Returns `None` if the job ended before it had written a result.
fn read(path: &Path) -> Result<Option<Printed>, Problem> {
    let file =
        File::open(path).map_err(|error| Problem::usage(FileError::on("read", path)(error)))?;
    let refuse = |cause: &dyn std::fmt::Display| {
        Problem::usage(format!("{}: {cause}", path.display())).with_help(
            "give what `chaintape test --json` or `chaintape backtest --job I/N --json` printed",
        )
    };
    if file
        .metadata()
        .is_ok_and(|file| file.len() > MAX_FILE_BYTES)
    {
        return Err(refuse(&"it is larger than 1 GiB"));
    }
    let text = io::read_to_string(file).map_err(|error| refuse(&error))?;
    let text = text.trim_start_matches('\u{feff}');
    if let Some(part) = part_in(text) {
        return part
            .map(|part| Some(Printed::Backtest(Box::new(part))))
            .map_err(|cause| refuse(&cause));
    }
    match serde_json::from_str::<RunReport>(text) {
        Ok(report) if report.version != 1 => Err(refuse(&format_args!(
            "upgrade chaintape to read version {}",
            report.version
        ))),
        Ok(report) if report.started_at.parse::<jiff::Timestamp>().is_err() => {
            Err(refuse(&"its `startedAt` is no time"))
        }
        Ok(RunReport { job: Some(job), .. }) if !(1..=job.count).contains(&job.index) => {
            Err(refuse(&format_args!("there is no job {job}")))
        }
        Err(error) if error.is_eof() => {
            note(format_args!(
                "warning: {} is empty or cut short",
                printable(&path.to_string_lossy())
            ));
            Ok(None)
        }
        Err(_) if let Some(cause) = early_end(text) => {
            note(format_args!(
                "warning: the job of {} ended early: {}",
                printable(&path.to_string_lossy()),
                printable(&cause)
            ));
            Ok(None)
        }
        Err(_) if text.contains("\"successfulValidations\"") => {
            Err(refuse(&"it is of a backtest that ran without --job"))
        }
        read => read
            .map(|report| Some(Printed::Tests(Box::new(report))))
            .map_err(|error| refuse(&error)),
    }
}

/// Why a job ended before it had a result, if that is what its file says.
fn early_end(text: &str) -> Option<String> {
    let document: serde_json::Value = serde_json::from_str(text).ok()?;
    document["error"]
        .as_str()
        .filter(|_| document["conclusion"] == "incomplete")
        .map(String::from)
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let is_needed =
        args.push || args.grafana.is_some() || (args.files.is_empty() && common.db_url().is_none());
    let suite = if is_needed || has_configuration(common) {
        load_suite(common)?
    } else {
        Suite::new("")
    };
    let store = if args.files.is_empty() || args.push || common.db_url().is_some() {
        Some(open_store(&suite, common).await?)
    } else {
        None
    };
    let mut reports = Vec::new();
    let mut backtest = Vec::new();
    if let Some(store) = store.as_ref().filter(|_| args.files.is_empty()) {
        let run_id = args.run_id.get();
        backtest = stored_parts(store, &suite, run_id.as_deref()).await?;
        if !args.backtest {
            reports = stored_reports(store, &suite.project, run_id.as_deref())
                .await
                .map_err(Problem::incomplete)?;
        }
        if !reports.is_empty() && !std::mem::take(&mut backtest).is_empty() {
            note("note: the store also has the jobs of a backtest, which --backtest merges");
        }
    }
    for path in &args.files {
        match read(path)? {
            Some(Printed::Tests(report)) => reports.push(*report),
            Some(Printed::Backtest(part)) => backtest.push(*part),
            None => {}
        }
    }
    if !backtest.is_empty() {
        let pages = args
            .outputs
            .only_pages()
            .filter(|_| reports.is_empty() && !args.push && args.grafana.is_none());
        let mixed =
            "a backtest's jobs are merged by themselves, and have no --junit, --push or --grafana";
        return parts::report(
            backtest,
            pages.ok_or_else(|| Problem::usage(mixed))?,
            common,
        );
    }
    let other_run = |wanted| {
        reports
            .iter()
            .find(|report| report.run_id.as_deref() != Some(wanted))
            .map(|report| (report, wanted))
    };
    if let Some((report, wanted)) = args.run_id.given().and_then(other_run) {
        let own = report.run_id.as_deref().unwrap_or("(none)");
        return Err(
            Problem::incomplete(format!("a result is of run {own}, not {wanted}"))
                .with_help("leave out its file, or run that job again"),
        );
    }
    for (job, report) in reports
        .iter()
        .filter(|report| report.run_id.is_none())
        .filter_map(|report| Some((report.job?, report)))
    {
        note(format_args!(
            "note: job {job} has no --run-id, and ran at {}",
            printable(&report.started_at)
        ));
    }
    let is_short = reports.len() < args.files.len();
    let mut report = merge(reports).ok_or_else(|| {
        Problem::incomplete("no job has left a result")
            .with_help("check --run-id and --db-url, or run `chaintape test`")
    })?;
    report.interruption = report
        .interruption
        .or(is_short.then(|| "a job's file has no result".into()));
    let stale = || report.why_stale(&suite, args.files.is_empty() && common.db_url().is_none());
    if let Some(cause) = has_configuration(common).then(stale).flatten() {
        report
            .interruption
            .get_or_insert(format!("its result is stale, as {cause}"));
    }
    let rerun = [
        "chaintape".into(),
        "test".into(),
        "--mode".into(),
        report.mode.to_string(),
    ];
    let printed = if common.json {
        output_json(&report)
    } else {
        output(|out| write_report(out, &report, &rerun))
    };
    let mut unwritten = args
        .outputs
        .write(&report, &suite.project, store.as_ref())
        .await;
    if let Some(path) = &args.grafana {
        let influx = suite.influxdb.as_ref().ok_or_else(|| {
            Problem::usage("a dashboard needs InfluxDB")
                .with_help("add [influxdb] to the configuration")
        })?;
        let dashboard = grafana_dashboard(&report, &suite.project, influx);
        unwritten = unwritten.or(DASHBOARD.write(Some(path), |out| writeln!(out, "{dashboard:#}")));
    }
    if args.push && !publish(&report, &suite, store.as_ref(), common).await {
        unwritten = Some(Exit::Incomplete);
    }
    Ok(exit_of(&report).after(unwritten).after_all([printed]))
}
