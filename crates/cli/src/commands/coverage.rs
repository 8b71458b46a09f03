//! The parts of a report that `replay` and `backtest` share.

use std::io::{self, Write};

use chaintape_backtest::{Conclusion, Coverage, GapCause};
use chaintape_core::text::{count, printable};
use chaintape_evm::ForkChoice;
use chaintape_runner::Recording;
use console::style;
use serde::Serialize;

use crate::{
    args::{Common, HOW_TO_RECORD},
    terminal::note,
};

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
        Self { version: 1, conclusion, report }
    }
}

pub(super) fn write_gaps(out: &mut dyn Write, coverage: &Coverage) -> io::Result<()> {
    coverage
        .gaps
        .iter()
        .try_for_each(|gap| writeln!(out, "{} {}", style("INCOMPLETE").yellow().bold(), printable(&gap.to_string())))
}

/// Says on stderr what was assumed, what became of the recording, and what to do next.
pub(super) fn advise(coverage: &Coverage, has_other_misses: bool, recording: Option<&Recording>, common: &Common) {
    if common.json {
        coverage.gaps.iter().for_each(|gap| note(format_args!("incomplete: {}", printable(&gap.to_string()))));
    }
    for fork in coverage.hardforks.iter().filter(|fork| fork.choice == ForkChoice::Inferred && !common.quiet) {
        note(format_args!(
            "note: no schedule gives this chain's fork, so it ran as {}, the newest that its headers allow; --hardfork NAME overrides that",
            fork.name
        ));
    }
    if has_other_misses || coverage.gaps.iter().any(|gap| gap.cause == GapCause::CassetteMiss) {
        note(format_args!("help: the cassette lacks something; {HOW_TO_RECORD}"));
    }
    note_recording(recording, common);
}

pub(super) fn note_recording(recording: Option<&Recording>, common: &Common) {
    match recording {
        Some(Recording::Written { cassette, requests }) if !common.quiet => {
            note(format_args!("recorded {} to {}", count(*requests, "request"), cassette.display()));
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
