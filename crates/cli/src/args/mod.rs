//! The flags that several commands share, so that each means the same everywhere.

mod source;

use std::{num::NonZeroUsize, path::PathBuf};

use alloy_primitives::B256;
use chaintape_backtest::ReplayOptions;
use chaintape_core::Span;
use chaintape_evm::Hardfork;
use clap::{ArgAction, ArgGroup, Args};
pub(crate) use source::{HOW_TO_RECORD, SourceArgs, UpstreamArgs, open, source_flags};

use crate::exit::Problem;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The configuration [default: the nearest chaintape.toml or config/tests.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The store: a postgres:// URL or an SQLite file [default: .chaintape/ in the project; for cached history, the user's cache folder]
    #[arg(long, global = true, value_name = "URL", env = "CHAINTAPE_DB_URL", hide_env_values = true)]
    db_url: Option<String>,
    /// How much to run at once [default: one for each core]
    #[arg(short, long, global = true, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    /// Show only failures and the summary
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Show more; repeat for diagnostics
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub(crate) verbose: u8,
}

impl Common {
    pub(crate) fn db_url(&self) -> Option<&str> {
        self.db_url.as_deref().filter(|url| !url.is_empty())
    }
}

/// A decimal or `0x` number, with `_` wherever it helps.
pub(crate) fn number(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "");
    let parsed = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| "expected a whole number below 2^64".into())
}

/// A file. A URL in its place would be printed, key and all, by every message about the file.
pub(crate) fn file(text: &str) -> Result<PathBuf, String> {
    if text.contains("://") { Err("expected a file, not a URL".into()) } else { Ok(text.into()) }
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|value| (0.001..=1e9).contains(value))
        .ok_or_else(|| "expected a number from 0.001 to 1000000000".into())
}

#[derive(Args)]
#[command(next_help_heading = "Range", group = ArgGroup::new("range").required(true))]
pub(crate) struct RangeArgs {
    /// The first block
    #[arg(long, value_name = "N", value_parser = number, group = "range", requires = "to_block")]
    from_block: Option<u64>,
    /// The last block
    #[arg(long, value_name = "N", value_parser = number, requires = "from_block", conflicts_with_all = ["end_block", "tx"])]
    to_block: Option<u64>,
    /// The last block, with --block-range
    #[arg(long, value_name = "N", value_parser = number, group = "range", requires = "block_range")]
    end_block: Option<u64>,
    /// How many blocks, ending with --end-block
    #[arg(long, value_name = "K", value_parser = number, requires = "end_block", conflicts_with_all = ["from_block", "tx"])]
    block_range: Option<u64>,
    /// One transaction
    #[arg(long, value_name = "HASH", group = "range")]
    tx: Option<B256>,
}

impl RangeArgs {
    pub(crate) fn span(&self) -> Result<Span, Problem> {
        match (self.from_block.zip(self.to_block), self.end_block.zip(self.block_range), self.tx) {
            (Some((first, last)), ..) => Span::between(first, last).map_err(Problem::usage),
            (_, Some((last, count)), _) => Span::ending_at(last, count).map_err(Problem::usage),
            (.., hash) => hash.map(Span::Transaction).ok_or_else(|| Problem::usage("give a range or --tx")),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Chain")]
pub(crate) struct ChainArgs {
    /// Run every block under this hard fork, in place of the chain's schedule
    #[arg(long, value_name = "NAME")]
    hardfork: Option<Hardfork>,
    /// Stop unless the node or cassette is of this chain
    #[arg(long, value_name = "ID", value_parser = number)]
    chain_id: Option<u64>,
}

impl ChainArgs {
    pub(crate) fn options(&self, common: &Common) -> ReplayOptions {
        ReplayOptions {
            hardfork: self.hardfork,
            threads: common.jobs,
            chain_id: self.chain_id,
            ..ReplayOptions::default()
        }
    }

    pub(crate) fn words(&self) -> Vec<String> {
        self.hardfork.iter().flat_map(|fork| ["--hardfork".into(), fork.to_string().to_lowercase()]).collect()
    }
}
