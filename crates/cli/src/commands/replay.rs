//! `chaintape replay`, which re-executes transactions and verifies them against their receipts.

use std::{
    io::{self, Write},
    path::Path,
};

use chaintape_backtest::{Conclusion, Job, ReplayOptions, ReplayOutcome, ReplayReport, replay};
use chaintape_contracts::{Decoder, load_abis};
use chaintape_core::text::{count, printable};
use chaintape_runner::{Completeness, ReplaySettings};
use console::style;

use super::{
    cost::{announce, note_calls, only_estimate, source_for},
    coverage::{Document, advise, write_gaps},
    trace::{ExplorerArgs, trace_text_lines},
};
use crate::{
    args::SourceArgs,
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, output, output_json},
};

/// Re-execute transactions and verify each against its receipt
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape replay --from-block 19932148 --to-block 19932150 --rpc-url \"$RPC_URL\""
)]
pub(crate) struct Args {
    /// Print each transaction's calls, events, payments and storage changes; with -v, its data in full
    #[arg(long)]
    trace: bool,
    /// Say about how many blocks, calls and seconds the run would take, from a small sample, and stop
    #[arg(long, help_heading = "Provider")]
    estimate: bool,
    #[command(flatten)]
    settings: ReplaySettings,
    #[command(flatten)]
    explorer: ExplorerArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) async fn run(
    Args {
        trace,
        estimate,
        settings,
        explorer,
        source,
    }: Args,
    common: &Common,
) -> Result<Exit, Problem> {
    let range = settings.range().map_err(Problem::usage)?;
    let abis = load_abis(&settings.abi, Path::new(""), settings.artifacts.as_deref())
        .map_err(Problem::usage)?;
    let options = ReplayOptions {
        threads: common.jobs,
        ..settings.options()
    };
    let connection = source
        .open(&source_for(estimate, explorer.source(&source, common)?)?)
        .await?;
    let history = connection.history();
    let span = range.resolve(&history, &[], options.chain_id).await?.span;
    if estimate {
        return only_estimate(&history, Job::Replay(&span, &options), common).await;
    }
    announce(&history, Job::Replay(&span, &options), common).await;
    let report = {
        let bar = BlockBar::new(common);
        replay(history.clone(), &span, &options, trace, &|progress| {
            bar.show(progress)
        })
        .await
        .unwrap_or_else(|incomplete| *incomplete.0)
    };
    let traces = report
        .transactions
        .iter()
        .filter_map(|row| Some(&row.trace.as_ref()?.calls));
    let decoder = explorer
        .decoder(
            (&abis, settings.artifacts.as_deref()),
            &Default::default(),
            &connection,
            report.coverage.chain_id,
            traces,
        )
        .await?;
    let has_missed = connection.miss().is_some();
    let recording = connection.close(Completeness::of_replay(
        &report.coverage,
        report.coverage.gaps.is_empty(),
        report.conclusion(),
    ));
    if common.json {
        output_json(&Document::new(report.conclusion(), &report))?;
    } else {
        output(|out| write_report(out, &report, &decoder, common))?;
    }
    note_calls(&history, common);
    advise(
        &report.coverage,
        has_missed,
        recording.map_err(Problem::incomplete)?.as_ref(),
        common,
    );
    Ok(report.conclusion().into())
}

fn write_report(
    out: &mut dyn Write,
    report: &ReplayReport,
    decoder: &Decoder,
    common: &Common,
) -> io::Result<()> {
    for row in &report.transactions {
        let label = match row.outcome {
            ReplayOutcome::Diverged => style("DIVERGED").red().bold(),
            // The reason is printed once, with the gap of its block.
            _ if common.verbose == 0 && row.trace.is_none() => continue,
            ReplayOutcome::Verified => style("verified").green(),
            ReplayOutcome::Error => style("ERROR").yellow().bold(),
        };
        writeln!(
            out,
            "{label} block {}, transaction {}: {} ({} gas)",
            row.block, row.index, row.hash, row.gas_used
        )?;
        if let Some(reason) = &row.reason {
            writeln!(out, "    {}", printable(reason))?;
        }
        if let Some(trace) = &row.trace {
            trace_text_lines(trace.to_text(decoder, common.verbose > 0))
                .iter()
                .try_for_each(|line| writeln!(out, "    {line}"))?;
        }
    }
    write_gaps(out, &report.coverage)?;
    let [verified, diverged, errors] = [
        ReplayOutcome::Verified,
        ReplayOutcome::Diverged,
        ReplayOutcome::Error,
    ]
    .map(|outcome| report.count(outcome));
    let ending = match report.conclusion() {
        Conclusion::Holds => style("All match their receipts.").green(),
        Conclusion::NothingChecked => style("Nothing was checked.").yellow(),
        Conclusion::Failed | Conclusion::Incomplete => style("The replay is incomplete.").yellow(),
    };
    writeln!(
        out,
        "{} in {}: {verified} verified, {diverged} diverged, {errors} not replayed. {ending}",
        count(report.transactions.len(), "transaction"),
        chaintape_report::describe_coverage(&report.coverage)
    )
}
