//! `backtest --job`: one job's part of a range, and the merging of the parts into one report.

use std::{collections::BTreeMap, ops::RangeInclusive};

use alloy_primitives::B256;
use chaintape_backtest::{BacktestConfig, BacktestReport, Conclusion, PartialReport, Row};
use chaintape_core::Span;
use chaintape_history::History;
use chaintape_report::{Backtest, BacktestPart, Commands, MergeError, MergedBacktest, Partition};
use chaintape_runner::{Job, LoadedBacktest, Suite};
use chaintape_store::{RunRow, Store};

use super::{Args, display::Display};
use crate::{
    commands::{coverage::Document, outputs::PageArgs, test::select::RunId},
    common::Common,
    exit::{Exit, Problem},
    project::{open_store, suite_if_any},
    terminal::{note, output, output_json},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Many machines")]
pub(super) struct JobArgs {
    /// Take only this part of the range, for `chaintape report` to merge: I/N, gitlab or kubernetes/N
    #[arg(long, value_name = "I/N", value_parser = Job::resolve)]
    job: Option<Job>,
    #[command(flatten)]
    run_id: RunId,
}

/// Returns the project name under which backtest parts are stored, apart from the project's tests.
fn project_of(suite: &Suite) -> String {
    format!("backtests of {}", suite.project)
}

impl JobArgs {
    /// Returns the job that `--job` names. It fails if the backtest cannot be split.
    pub(super) fn job(&self, args: &Args) -> Result<Option<Job>, Problem> {
        let obstacles = [
            (
                args.settings.tx.is_some(),
                "--tx cannot be split, as it is one transaction",
            ),
            (
                args.follow.is_on(),
                "--follow cannot be split, as its range has no end",
            ),
            (
                !args.settings.overrides.is_empty(),
                "--override cannot be split, as its code and the upgrades that replace it are followed through the whole range",
            ),
            (
                !args.settings.properties.is_empty(),
                "--properties cannot be split, as a suite remembers earlier transactions",
            ),
            (
                args.watch_out.is_some(),
                "--watch-out cannot be split; the merged JSON has the values",
            ),
        ];
        let obstacle = obstacles
            .into_iter()
            .find(|(is_there, _)| *is_there && self.job.is_some());
        obstacle.map_or(Ok(self.job), |(_, reason)| {
            Err(Problem::usage(reason).with_help("run it without --job"))
        })
    }

    /// Prints a part with `--json`, and keeps it in the store that `--db-url` names.
    pub(super) async fn submit(
        &self,
        part: Partition,
        partial: PartialReport,
        common: &Common,
    ) -> Result<(), Problem> {
        let job = part.job;
        let part = BacktestPart { part, partial };
        let document = Document::new(part.partial.report.conclusion(), &part);
        let printed = if common.json {
            output_json(&document)
        } else {
            Ok(())
        };
        if common.db_url().is_some() {
            let suite = suite_if_any(common)?;
            let now = jiff::Timestamp::now();
            let id = format!("{}-{job}-{}", now.as_nanosecond(), part.part.checks);
            let row = RunRow {
                project: project_of(&suite),
                origin: id.clone(),
                series: id.clone(),
                started_at: now.as_microsecond(),
                finished_at: Some(now.as_microsecond()),
                summary: serde_json::to_string(&document).map_err(Problem::incomplete)?,
                batch: self.run_id.get().unwrap_or_default(),
                job: job.to_string(),
                id,
            };
            open_store(&suite, common)
                .await?
                .begin_run(row)
                .await
                .map_err(Problem::incomplete)?;
        }
        let help = if common.json || common.db_url().is_some() {
            ""
        } else {
            ", from their --json or their --db-url"
        };
        note(format_args!(
            "This is job {job}. Only `chaintape report` judges the whole{help}."
        ));
        printed
    }
}

/// A job, and the range that it has a part of.
pub(super) struct JobRange {
    job: Job,
    whole: RangeInclusive<u64>,
    last_hash: Option<B256>,
}

impl JobRange {
    /// Narrows `config` to the job's own blocks.
    pub(super) async fn of(
        job: Option<Job>,
        config: &mut BacktestConfig,
        history: &History,
    ) -> Option<Self> {
        let (Some(job), Span::Blocks(whole)) = (job, config.span.clone()) else {
            return None;
        };
        config.span = Span::Blocks(job.blocks(&whole).unwrap_or(whole.clone()));
        Some(Self {
            job,
            last_hash: history.anchor(*whole.end()).await.ok().flatten(),
            whole,
        })
    }

    /// Whether the range has too few blocks for this job to get one.
    pub(super) fn is_empty(&self) -> bool {
        self.job.blocks(&self.whole).is_none()
    }

    pub(super) fn partition(
        self,
        loaded: &LoadedBacktest,
        backtest: &Backtest<'_>,
        Commands { rerun, repro }: Commands,
    ) -> Partition {
        let evidence = |row: &Row| Some((row.hash, (backtest.evidence)(row)?));
        Partition {
            job: self.job,
            checks: loaded.digest(),
            range: self.whole.into_inner(),
            last_hash: self.last_hash,
            rerun,
            repro,
            evidence: backtest
                .report
                .transactions
                .iter()
                .filter_map(evidence)
                .collect(),
        }
    }
}

/// Returns the conclusion of one part. A part that checked nothing holds, since only the whole
/// range can be judged on that.
pub(super) fn conclusion_of(part: &BacktestReport) -> Conclusion {
    Some(part.conclusion())
        .filter(|own| *own != Conclusion::NothingChecked)
        .unwrap_or(Conclusion::Holds)
}

/// Parses a job's JSON output, or returns `None` if it is not a part of a backtest.
pub(crate) fn part_in(json: &str) -> Option<Result<BacktestPart, String>> {
    #[derive(serde::Deserialize)]
    struct Heading {
        version: u32,
        #[serde(rename = "part")]
        _part: serde::de::IgnoredAny,
    }
    Some(match serde_json::from_str::<Heading>(json).ok()?.version {
        1 => serde_json::from_str(json).map_err(|error| error.to_string()),
        version => Err(format!("upgrade chaintape to read version {version}")),
    })
}

/// The latest part of each job of a run, or of the latest backtest that was split.
pub(crate) async fn stored_parts(
    store: &Store,
    suite: &Suite,
    run_id: Option<&str>,
) -> Result<Vec<BacktestPart>, Problem> {
    let project = project_of(suite);
    let mut rows = store
        .latest_jobs(&project, run_id)
        .await
        .map_err(Problem::incomplete)?;
    // Another backtest under the same id must not hide this one.
    if let Some(batch) = rows
        .first()
        .map(|row| row.batch.clone())
        .filter(|batch| !batch.is_empty())
    {
        rows = store
            .runs_of_batch(&project, &batch)
            .await
            .map_err(Problem::incomplete)?;
    }
    let mut latest = BTreeMap::new();
    for row in rows {
        let part = part_in(&row.summary).and_then(Result::ok);
        let part = part.ok_or_else(|| {
            Problem::incomplete(
                "a stored part cannot be read; upgrade chaintape, or use a new --run-id",
            )
        })?;
        latest.insert((row.job, part.part.checks.clone(), part.part.range), part);
    }
    Ok(latest.into_values().collect())
}

/// Merges the parts, and prints and writes what one run of the whole range would.
pub(crate) fn report(
    parts: Vec<BacktestPart>,
    pages: &PageArgs,
    common: &Common,
) -> Result<Exit, Problem> {
    let merged = MergedBacktest::of(parts).map_err(|error| match error {
        MergeError::Incomplete(_) => Problem::incomplete(error)
            .with_help("give each job's part once; each backtest needs a --run-id of its own"),
        MergeError::Backtest(_) => Problem::usage(error),
    })?;
    let report = &merged.report;
    let backtest = Backtest {
        report,
        evidence: &|row| merged.evidence(row),
        commands: &|row| merged.commands(row),
    };
    let printed = match common.json {
        true => output_json(&Document::new(report.conclusion(), report)),
        false => output(|out| {
            Display::new(common, report.watches.clone()).write_report(out, &backtest, false)
        }),
    };
    Ok(Exit::from(report.conclusion())
        .after(pages.write(&backtest))
        .after_all([printed]))
}
