use std::{env, path::PathBuf};

use chaintape_core::text::count;
use chaintape_store::Store;
use serde_json::json;

use crate::{
    args::Common,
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

/// The store of `--db-url`, or else one for all of the user's projects.
pub(crate) async fn open(common: &Common) -> Result<Store, String> {
    let folder = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let file =
        folder.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|folder| folder.join("chaintape/history.db"));
    let location = common.db_url().map(String::from).or(file.map(|file| file.to_string_lossy().into()));
    Store::open(&location.ok_or("there is no home folder for the cache; give --db-url")?)
        .await
        .map_err(|error| error.to_string())
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let store = open(common).await.map_err(Problem::incomplete)?;
    if args.clear {
        store.clear_cache().await.map_err(Problem::incomplete)?;
    }
    let size = store.cache_size().await.map_err(Problem::incomplete)?;
    if common.json {
        output_json(&json!({ "version": 1, "store": store.name(), "blocks": size.blocks, "bytes": size.bytes }))?;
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
