//! `chaintape cache`, which shows or clears the history cache.

use chaintape_core::text::count;
use serde_json::json;

use crate::{
    common::Common,
    exit::{Exit, Problem},
    terminal::{output, output_json},
};

/// Show or clear the history that live backtests and replays have cached
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chaintape cache --clear")]
pub(crate) struct Args {
    /// Empty it, and delete the indexes of `protocol full` that the same store holds
    #[arg(long)]
    clear: bool,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let store = common.cache(0).open().await.map_err(Problem::incomplete)?;
    if args.clear {
        store.clear_cache().await.map_err(Problem::incomplete)?;
    }
    let size = store.cache_size().await.map_err(Problem::incomplete)?;
    if common.json {
        output_json(
            &json!({ "version": 1, "store": store.name(), "blocks": size.blocks, "bytes": size.bytes }),
        )?;
    } else {
        output(|out| {
            writeln!(
                out,
                "{} in {:.1} MB, at {}",
                count(size.blocks as u64, "block"),
                size.bytes as f64 / 1e6,
                store.name()
            )
        })?;
    }
    Ok(Exit::Success)
}
