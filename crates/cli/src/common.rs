//! The flags that every command takes.

use std::{num::NonZeroUsize, path::PathBuf};

use chaintape_runner::CacheSettings;
use clap::{ArgAction, Args};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The configuration [default: the nearest chaintape.toml or config/tests.toml]
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub(crate) config: Option<PathBuf>,
    /// The store: a postgres:// URL or an SQLite file [default: .chaintape/ in the project; for cached history, the user's cache folder]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "CHAINTAPE_DB_URL",
        hide_env_values = true,
        hide_short_help = true
    )]
    db_url: Option<String>,
    /// How much to run at once [default: one for each core]
    #[arg(short, long, global = true, value_name = "N", hide_short_help = true)]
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

    /// Returns the settings of a cache of this size, in the store that these flags name.
    pub(crate) fn cache(&self, megabytes: u32) -> CacheSettings {
        CacheSettings {
            db_url: self.db_url().map(String::from),
            max_bytes: i64::from(megabytes) * 1_000_000,
        }
    }
}
