//! What a page shows of one transaction beside its verdict.

use chaintape_backtest::Row;
use chaintape_checks::describe_frame;
use chaintape_contracts::Decoder;
use chaintape_core::text::shorten;
use serde::{Deserialize, Serialize};

pub(crate) const MOST_LINE_CHARACTERS: usize = 4000;

/// A transaction's trace in words.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// Each call, after its depth.
    pub calls: Vec<(usize, String)>,
    /// Each change to the storage of the targets.
    pub storage: Vec<String>,
}

impl Evidence {
    /// That of a row whose trace was kept.
    pub fn of(row: &Row, decoder: &Decoder) -> Option<Self> {
        let trace = row.trace.as_ref()?;
        let describe = |frame| shorten(&describe_frame(frame, decoder, false), MOST_LINE_CHARACTERS).into_owned();
        Some(Self {
            calls: trace.calls.frames().iter().map(|frame| (frame.depth, describe(frame))).collect(),
            storage: trace.storage.iter().map(ToString::to_string).collect(),
        })
    }
}
