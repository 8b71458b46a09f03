//! The parts of a report that `replay` and `backtest` share.

use std::io::{self, Write};

use chaintape_backtest::{Conclusion, Coverage};
use chaintape_core::{
    Outcome,
    text::{count, printable},
};
use chaintape_evm::ForkChoice;
use chaintape_report::describe_proof;
use chaintape_runner::Recording;
use console::{StyledObject, style};
use serde::Serialize;

use crate::{args::HOW_TO_RECORD, common::Common, terminal::note};

/// A report as `--json` prints it.
#[derive(Serialize)]
pub(super) struct Document<'a, R> {
    pub(super) version: u32,
    pub(super) conclusion: Conclusion,
    #[serde(flatten)]
    pub(super) report: &'a R,
}

impl<'a, R> Document<'a, R> {
    pub(super) fn new(conclusion: Conclusion, report: &'a R) -> Self {
        Self {
            version: 1,
            conclusion,
            report,
        }
    }
}

pub(super) fn write_gaps(out: &mut dyn Write, coverage: &Coverage) -> io::Result<()> {
    coverage.gaps.iter().try_for_each(|gap| {
        writeln!(
            out,
            "{} {}",
            style("INCOMPLETE").yellow().bold(),
            printable(&gap.to_string())
        )
    })
}

/// Says on stderr what was assumed and proven, what became of the recording, and what to do next.
pub(super) fn advise(
    coverage: &Coverage,
    has_missed: bool,
    recording: Option<&Recording>,
    common: &Common,
) {
    if common.json {
        coverage
            .gaps
            .iter()
            .for_each(|gap| note(format_args!("incomplete: {}", printable(&gap.to_string()))));
    }
    for fork in coverage
        .hardforks
        .iter()
        .filter(|fork| fork.choice == ForkChoice::Inferred && !common.quiet)
    {
        note(format_args!(
            "note: no schedule gives this chain's fork, so it ran as {}, the newest that its headers allow; --hardfork NAME or --genesis FILE overrides that",
            fork.name
        ));
    }
    describe_proof(coverage)
        .filter(|_| !common.quiet && !common.json)
        .into_iter()
        .for_each(note);
    note_miss(has_missed);
    note_recording(recording, common);
}

pub(super) fn note_miss(has_missed: bool) {
    if has_missed {
        note(format_args!(
            "help: the cassette lacks something; {HOW_TO_RECORD}"
        ));
    }
}

pub(super) fn note_recording(recording: Option<&Recording>, common: &Common) {
    match recording {
        Some(Recording::Written {
            cassette,
            blocks,
            requests,
        }) if !common.quiet => {
            let contents = match (*blocks, *requests) {
                (0, requests) => count(requests, "request"),
                (blocks, 0) => count(blocks, "block"),
                (blocks, requests) => format!(
                    "{} and {}",
                    count(blocks, "block"),
                    count(requests, "request")
                ),
            };
            note(format_args!(
                "recorded {contents} to {}",
                cassette.display()
            ));
        }
        Some(Recording::Abandoned { cassette }) => {
            note(format_args!(
                "{} was not written, as the run is incomplete or checked nothing; --append continues from what was fetched",
                cassette.display()
            ));
        }
        _ => {}
    }
}

/// Returns the coloured label of a scenario's or a protocol test's outcome.
pub(super) fn label(outcome: Outcome) -> StyledObject<&'static str> {
    match outcome {
        Outcome::Passed => style("passed").green(),
        Outcome::Failed => style("FAILED").red().bold(),
        Outcome::NothingChecked => style("NOTHING CHECKED").yellow().bold(),
        _ => style("ERROR").yellow().bold(),
    }
}
