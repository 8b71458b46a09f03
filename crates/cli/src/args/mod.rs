//! The flags that several commands share, so that each means the same everywhere.

mod source;

use std::path::PathBuf;

pub(crate) use chaintape_history::parse_number as number;
pub(crate) use source::{HOW_TO_RECORD, SourceArgs, UpstreamArgs};

/// The size limit of the history cache, unless `--cache-size` gives another.
pub(crate) const DEFAULT_CACHE_MB: u32 = 4000;

/// Parses a path. A URL is refused, since every message about the file would print its API key.
pub(crate) fn file(text: &str) -> Result<PathBuf, String> {
    if text.contains("://") {
        Err("expected a file, not a URL".into())
    } else {
        Ok(text.into())
    }
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|value| (0.001..=1e9).contains(value))
        .ok_or_else(|| "expected a number from 0.001 to 1000000000".into())
}
