//! Estimates the RPC calls and the time of a live run, and reports the calls that it made.

use std::time::Duration;

use chaintape_backtest::{Estimate, EstimateError, Job, estimate};
use chaintape_core::{Span, text::count};
use chaintape_history::History;
use chaintape_runner::Source;
use indicatif::HumanDuration;

use crate::{
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, output, output_versioned},
};

/// The length of range from which a run is estimated first, since the sample then costs little.
const LONG_RUN_BLOCKS: u64 = 1000;

fn describe(
    Estimate {
        calls,
        blocks,
        seconds,
    }: Estimate,
) -> String {
    let time = HumanDuration(
        Duration::try_from_secs_f64(seconds.max(1.0))
            .unwrap_or(Duration::from_secs(u32::MAX.into())),
    );
    let blocks = count(blocks as usize, "block");
    let calls = count(calls as usize, "call");
    format!("About {blocks} to replay, {calls} and {time}, if nothing of it is cached.")
}

/// Returns the source to use. An estimate asks the same node, with no cassette and no cache.
pub(super) fn source_for(is_estimate: bool, source: Source) -> Result<Source, Problem> {
    match source {
        _ if !is_estimate => Ok(source),
        Source::Live {
            upstream, explorer, ..
        }
        | Source::Record {
            upstream, explorer, ..
        } => Ok(Source::Live {
            upstream,
            explorer,
            cache: None,
        }),
        Source::Fixture { .. } => Err(Problem::usage(EstimateError::Offline)),
    }
}

/// Prints an estimate in place of the run.
pub(super) async fn only_estimate(
    history: &History,
    job: Job<'_>,
    common: &Common,
) -> Result<Exit, Problem> {
    let estimate = estimate(history, job).await.map_err(|error| match error {
        EstimateError::Incomplete(_) => Problem::incomplete(error),
        _ => Problem::usage(error),
    })?;
    if common.json {
        output_versioned(&estimate)?
    } else {
        output(|out| writeln!(out, "{}", describe(estimate)))?
    }
    note_calls(history, common);
    Ok(Exit::Success)
}

/// Says what a long live run will take. If its sample fails, the run itself will say why.
pub(super) async fn announce(history: &History, job: Job<'_>, common: &Common) {
    let is_long = matches!(job.span(), Span::Blocks(blocks) if blocks.end() - blocks.start() >= LONG_RUN_BLOCKS - 1);
    if is_long
        && !common.quiet
        && let Ok(estimate) = estimate(history, job).await
    {
        note(describe(estimate));
    }
}

/// Prints the number of RPC calls to stderr, since stdout must not depend on where history came
/// from.
pub(super) fn note_calls(history: &History, common: &Common) {
    if let Some(source) = history.source().filter(|_| !common.quiet) {
        note(format_args!(
            "Made {} to the node.",
            count(source.calls_made() as usize, "call")
        ));
    }
}
