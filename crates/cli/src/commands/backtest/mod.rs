//! `chaintape backtest`, which runs checks or a patch over a range of history.

mod display;
mod follow;
pub(super) mod parts;
mod start;
mod watched;

use std::path::{Path, PathBuf};

use alloy_primitives::B256;
use chaintape_backtest::{BacktestConfig, Job, PartialReport, Row, backtest_part};
use chaintape_core::Span;
use chaintape_report::{Backtest, Commands};
use chaintape_runner::{BacktestSettings, Completeness, Recording, Source, repro_command};
use parking_lot::Mutex;

use self::{display::Display, follow::FollowArgs, parts::JobArgs};
use super::{
    cost::{announce, note_calls, only_estimate, source_for},
    coverage::{Document, advise},
    outputs::PageArgs,
    trace::ExplorerArgs,
};
use crate::{
    args::SourceArgs,
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, output, output_json, shell_line},
};

/// Check an invariant, or try new code, on every past transaction that called a contract
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  chaintape backtest --target 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 --last 100\n  \
    chaintape backtest --target $VAULT --last 7d --check 'this.balance >= totalDeposits()'"
)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: BacktestSettings,
    /// Write the watched values to this file: CSV if it ends in .csv, else JSON
    #[arg(
        long,
        value_name = "FILE",
        requires = "watch",
        help_heading = "Reports"
    )]
    watch_out: Option<PathBuf>,
    /// Show the calls, events, payments and storage changes of each failure; with --tx, also if it passes, and the
    /// assertions' calls
    #[arg(long, conflicts_with = "follow", help_heading = "Reports")]
    trace: bool,
    /// Say about how many blocks, calls and seconds the run would take, from a small sample, and stop
    #[arg(long, help_heading = "Provider")]
    estimate: bool,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    follow: FollowArgs,
    #[command(flatten)]
    explorer: ExplorerArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    pages: PageArgs,
}

impl Args {
    /// Returns the commands that rerun `span` and that reproduce the transaction `hash`. The latter
    /// includes the patch if the transaction `is_changed` by it.
    fn commands(
        &self,
        span: &Span,
        (hash, is_changed): (B256, bool),
        source: &Source,
        was_recorded: bool,
    ) -> Commands {
        let settings = &self.settings;
        let from = self.source.flags(source, was_recorded);
        let explorer = self
            .explorer
            .flags(!was_recorded && !matches!(source, Source::Fixture { .. }));
        let trace = if matches!(span, Span::Blocks(_)) {
            " --trace"
        } else {
            ""
        };
        let of_the_patch = ["--override", "--artifacts", "--libraries"]
            .iter()
            .filter(|_| is_changed);
        let flags = settings.flags_for(span);
        let shared = Vec::from_iter(of_the_patch.chain(&["--hardfork"]).copied());
        let shared = flags
            .array_windows()
            .filter(|[flag, _]| shared.contains(&&**flag))
            .map(|pair| format!(" {}", shell_line(pair)));
        Commands {
            rerun: format!(
                "chaintape backtest {}{trace}{explorer} {from}",
                shell_line(&flags)
            ),
            repro: format!(
                "{}{} {from}",
                repro_command(hash),
                String::from_iter(shared)
            ),
        }
    }

    /// Returns the commands for one row. If its verdict depends on earlier transactions, the rerun
    /// includes them.
    fn commands_for(
        &self,
        row: &Row,
        config: &BacktestConfig,
        source: &Source,
        was_recorded: bool,
    ) -> Commands {
        let span = match &config.span {
            Span::Blocks(blocks) if config.is_ordered() => {
                Span::Blocks(*blocks.start()..=row.block)
            }
            _ => Span::Transaction(row.hash),
        };
        self.commands(
            &span,
            (row.hash, row.is_changed() && !row.is_knock_on),
            source,
            was_recorded,
        )
    }

    fn display<'a>(&self, config: &BacktestConfig, common: &'a Common) -> Display<'a> {
        let shown = config.watches.iter().filter(|_| self.watch_out.is_none());
        Display::new(common, shown.map(|watch| watch.name().into()).collect())
    }
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let job = args.job.job(&args)?;
    if args.follow.is_on() {
        return follow::run(args, common).await;
    }
    let draft = args.settings.draft(Path::new(""))?;
    let opened = async {
        let source = source_for(args.estimate, args.explorer.source(&args.source, common)?)?;
        args.watch_out
            .as_deref()
            .map_or(Ok(()), |path| watched::check_path(path, &source))?;
        args.source
            .open(&source)
            .await
            .map(|connection| (connection, source))
    };
    let (connection, source) = match opened.await {
        Ok(opened) => opened,
        Err(problem) => return Err(draft.into_error().map_or(problem, Problem::from)),
    };
    let loaded = draft.complete(&args.explorer.lookup(&connection)).await?;
    let history = connection.history();
    let mut config = loaded.resolve(&history, job.is_some()).await?;
    let is_recording = matches!(source, Source::Record { .. });
    let shows_traces = args.trace || args.settings.tx.is_some();
    config.trace = args.trace && args.settings.tx.is_some();
    // A recording traces its findings, so that the cassette has the token names that a later
    // `--trace` needs.
    config.trace_findings =
        shows_traces || is_recording || args.pages.html.is_some() || job.is_some();
    config.options.threads = common.jobs;
    let job_range = parts::JobRange::of(job, &mut config, &history).await;
    if args.estimate {
        return only_estimate(&history, Job::Backtest(&config), common).await;
    }
    // Rows cannot be printed early if a trace needs its ABIs, a rerun command its cassette, or a
    // patch's changes their order.
    let streams = !common.json && !shows_traces && !is_recording && config.overrides.is_empty();
    let display = Mutex::new(args.display(&config, common));
    let mut partial = if job_range.as_ref().is_some_and(parts::JobRange::is_empty) {
        PartialReport::empty(&config, Default::default())
    } else {
        announce(&history, Job::Backtest(&config), common).await;
        let bar = BlockBar::new(common);
        let show = |row: &Row| {
            let mut display = display.lock();
            if streams && display.shows(row) {
                // A write error is dropped here, since writing the summary will meet and report it.
                bar.suspend(|| {
                    drop(output(|out| {
                        display.write_row(
                            out,
                            row,
                            "failed",
                            &args.commands_for(row, &config, &source, false),
                        )
                    }))
                });
            }
        };
        backtest_part(
            history.clone(),
            &config,
            &|progress| bar.show(progress),
            &show,
        )
        .await
        .map_err(Problem::usage)?
    };
    if let Some(mistake) = partial.mistake().filter(|_| job_range.is_none()) {
        return Err(Problem::usage(mistake));
    }
    let report = &partial.report;
    let conclusion = job_range
        .as_ref()
        .map_or(report.conclusion(), |_| parts::conclusion_of(report));
    let traces = report
        .transactions
        .iter()
        .filter_map(|row| Some(&row.trace.as_ref()?.calls));
    let traces = traces.filter(|_| {
        shows_traces || args.pages.html.is_some() || job.is_some() || args.explorer.is_named()
    });
    let mut decoder = match args
        .explorer
        .decoder(
            (&loaded.abis, args.settings.artifacts.as_deref()),
            &config.overrides,
            &connection,
            report.coverage.chain_id,
            traces,
        )
        .await
    {
        Ok(decoder) => decoder,
        Err(problem) => return Ok(Exit::from(conclusion).after_all([Err(problem)])),
    };
    config
        .assertions
        .iter()
        .for_each(|(_, assertion)| assertion.add_abi_to(&mut decoder));
    let has_missed = connection.miss().is_some() && !report.is_complete();
    let recording = connection.close(Completeness::of_replay(
        &report.coverage,
        report.is_complete(),
        conclusion,
    ));
    let was_recorded = matches!(recording, Ok(Some(Recording::Written { .. })));
    let evidence = &|row: &Row| Some(row.trace.as_ref()?.to_text(&decoder, false));
    let backtest = Backtest {
        report,
        evidence,
        commands: &|row| args.commands_for(row, &config, &source, was_recorded),
    };
    let unwritten = args.pages.write(&backtest);
    let mut display = display.into_inner();
    display.decoder = shows_traces.then_some(&decoder);
    let mut printed = if common.json {
        Ok(())
    } else {
        output(|out| display.write_report(out, &backtest, streams))
    };
    let watched = args.watch_out.as_ref().map_or(Ok(()), |path| {
        if !report.is_complete() {
            tracing::warn!(
                "{} is not written, since the run is incomplete",
                path.display()
            );
            return Ok(());
        }
        watched::write(path, report).map_err(Problem::incomplete)
    });
    note_calls(&history, common);
    advise(
        &report.coverage,
        has_missed,
        recording.as_ref().ok().and_then(Option::as_ref),
        common,
    );
    let partition = job_range.map(|range| {
        range.partition(
            &loaded,
            &backtest,
            args.commands(
                &Span::Transaction(B256::ZERO),
                (B256::ZERO, false),
                &source,
                was_recorded,
            ),
        )
    });
    // Traces that were taken only for a page must not change the JSON document.
    partial
        .report
        .transactions
        .iter_mut()
        .filter(|_| !args.trace)
        .for_each(|row| row.trace = None);
    if let Some(partition) = partition {
        printed = printed.and(args.job.submit(partition, partial, common).await);
    } else if common.json {
        printed = output_json(&Document::new(conclusion, &partial.report));
    }
    let recorded = recording.map(drop).map_err(Problem::incomplete);
    Ok(Exit::from(conclusion)
        .after(unwritten)
        .after_all([printed, watched, recorded]))
}
