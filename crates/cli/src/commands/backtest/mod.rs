mod display;
mod watched;

use std::{
    path::{Path, PathBuf},
    sync::atomic::AtomicUsize,
};

use chaintape_backtest::{Job, Row, backtest_streaming};
use chaintape_contracts::{Decoder, load_abis};
use chaintape_report::Backtest;
use chaintape_runner::{BacktestSettings, Completeness, Recording, Source};

use self::display::Display;
use super::{
    cost::{announce, note_calls, only_estimate},
    coverage::{Document, advise},
    outputs::PageArgs,
    trace::ExplorerArgs,
};
use crate::{
    args::{SourceArgs, open, source_flags},
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, output, output_json, shell_line},
};

/// Check an invariant, or try new code, on every past transaction that called a contract
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  chaintape backtest --target 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 \\\n    \
    --end-block 19932148 --block-range 100 --assertion out/Cap.sol/Cap.json --args '1 ether'\n  \
    chaintape backtest --target $VAULT --abi Vault.json --from-block 4 --to-block 12 \\\n    \
    --check 'this.balance >= totalDeposits()'")]
pub(crate) struct Args {
    #[command(flatten)]
    settings: BacktestSettings,
    /// Write the watched values to this file: CSV if it ends in .csv, else JSON
    #[arg(long, value_name = "FILE", requires = "watch")]
    watch_out: Option<PathBuf>,
    /// Show the transaction's calls, the target's storage changes, and the assertions' calls
    #[arg(long, requires = "tx")]
    trace: bool,
    /// Say about how many blocks, calls and seconds the run would take, from a small sample, and stop
    #[arg(long)]
    estimate: bool,
    #[command(flatten)]
    explorer: ExplorerArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    pages: PageArgs,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let settings = &args.settings;
    let mut config = settings.config(Path::new("")).map_err(Problem::usage)?;
    config.trace = args.trace;
    config.trace_findings = args.pages.html.is_some();
    config.options.threads = common.jobs;
    let source = args.explorer.source(&args.source, common)?;
    args.watch_out.as_deref().map_or(Ok(()), |path| watched::check_place(path, &source))?;
    if args.estimate {
        return only_estimate(&source, Job::Backtest(&config), common).await;
    }
    let connection = open(&source).await?;
    let history = connection.history();
    announce(&history, Job::Backtest(&config), common).await;
    let display =
        Display { config: &config, common, shows_values: args.watch_out.is_none(), errors: AtomicUsize::new(0) };
    let rerun = |row: &Row, was_recorded| {
        format!(
            "chaintape backtest {} {}",
            shell_line(&settings.flags_for(row.hash)),
            source_flags(&source, was_recorded)
        )
    };
    // A trace waits for its ABIs, and a command to run again for its cassette.
    let streams = !common.json && !args.trace && !matches!(source, Source::Record { .. });
    let mut report = {
        let bar = BlockBar::new(common);
        let show = |row: &Row| {
            if streams && display.shows(row) {
                // The summary goes the same way, and reports a failure to write.
                bar.suspend(|| {
                    drop(output(|out| display.write_row(out, row, &Decoder::default(), &rerun(row, false))))
                });
            }
        };
        backtest_streaming(history.clone(), &config, &|progress| bar.show(progress), &show)
            .await
            .map_err(Problem::usage)?
    };
    let traces = report.transactions.iter().filter_map(|row| Some(&row.trace.as_ref()?.calls));
    let abis = load_abis(&settings.abi, Path::new(""), settings.artifacts.as_deref()).map_err(Problem::usage)?;
    let mut decoder = match args.explorer.decoder(&abis, &connection, report.coverage.chain_id, traces).await {
        Ok(decoder) => decoder,
        Err(problem) => return Ok(Exit::from(report.conclusion()).after_all([Err(problem)])),
    };
    config.assertions.iter().for_each(|(_, assertion)| assertion.teach(&mut decoder));
    let has_missed = connection.miss().is_some() && !report.is_complete();
    let recording =
        connection.close(Completeness::of_replay(&report.coverage, report.is_complete(), report.conclusion()));
    let was_recorded = matches!(recording, Ok(Some(Recording::Written { .. })));
    let backtest =
        Backtest { config: &config, report: &report, decoder: &decoder, rerun: &|row| rerun(row, was_recorded) };
    let unwritten = args.pages.write(&backtest);
    let printed = if common.json {
        // The document is the same with and without a page.
        report.transactions.iter_mut().filter(|_| !args.trace).for_each(|row| row.trace = None);
        output_json(&Document::new(report.conclusion(), &report))
    } else {
        output(|out| {
            for row in report.transactions.iter().filter(|row| !streams && display.shows(row)) {
                display.write_row(out, row, &decoder, &rerun(row, was_recorded))?;
            }
            display.write_summary(out, &backtest)
        })
    };
    let watched = args.watch_out.as_ref().map_or(Ok(()), |path| {
        if !report.is_complete() {
            tracing::warn!("{} is not written, since the run is incomplete", path.display());
            return Ok(());
        }
        watched::write(path, &report).map_err(Problem::incomplete)
    });
    note_calls(&history, common);
    advise(&report.coverage, has_missed, recording.as_ref().ok().and_then(Option::as_ref), common);
    let recorded = recording.map(drop).map_err(Problem::incomplete);
    Ok(Exit::from(report.conclusion()).after(unwritten).after_all([printed, watched, recorded]))
}
