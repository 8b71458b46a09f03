//! `chaintape vcr check`, which finds the stale answers in a cassette.

use std::{path::PathBuf, sync::Arc};

use chaintape_core::text::{count, printable};
use chaintape_runner::CassetteFile;
use chaintape_vcr::{CheckReport, Unanswered};
use console::style;

use crate::{
    args::{UpstreamArgs, file},
    common::Common,
    exit::{Exit, Problem},
    terminal::{output, output_versioned},
};

/// Ask a live service again, and report what in a cassette went stale
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape vcr check --upstream \"$RPC_URL\" --cassette fork.vcr.json"
)]
pub(crate) struct Args {
    /// The cassette
    #[arg(long, value_name = "FILE", value_parser = file)]
    cassette: PathBuf,
    #[command(flatten)]
    upstream: UpstreamArgs,
}

pub(super) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let cassette = CassetteFile::open_checked(&args.cassette)?;
    let (_, nodes) = args.upstream.connect(&[], &[])?;
    let report = cassette
        .check(Arc::new(nodes))
        .await
        .unwrap_or_else(|error| CheckReport {
            unanswered: vec![Unanswered {
                request: "all".into(),
                reason: error.to_string(),
            }],
            ..CheckReport::default()
        });
    if common.json {
        output_versioned(&report)?;
    } else {
        output(|out| {
            for stale in &report.stale {
                writeln!(
                    out,
                    "{} {}\n    {}",
                    style("STALE").red().bold(),
                    printable(&stale.request),
                    printable(&stale.difference.to_string())
                )?;
            }
            // Unanswered requests tend to share one cause, so only the first is shown.
            for Unanswered { request, reason } in report
                .unanswered
                .iter()
                .take(if common.verbose > 0 { usize::MAX } else { 1 })
            {
                writeln!(
                    out,
                    "{} {}\n    {}",
                    style("UNANSWERED").yellow().bold(),
                    printable(request),
                    printable(reason)
                )?;
            }
            let stale = report.stale.len();
            let unanswered = report.unanswered.len();
            writeln!(
                out,
                "{}: {} fresh, {stale} stale, {unanswered} unanswered, {} ignored",
                count(
                    report.fresh + stale + unanswered + report.ignored,
                    "request"
                ),
                report.fresh,
                report.ignored
            )
        })?;
    }
    Ok(
        match (report.stale.len(), report.unanswered.len(), report.fresh) {
            (1.., ..) => Exit::Failed,
            (_, 1.., _) => Exit::Incomplete,
            (.., 0) => Exit::NothingChecked,
            _ => Exit::Success,
        },
    )
}
