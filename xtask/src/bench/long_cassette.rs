//! One transaction from a cassette of a gigabyte.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::{Shared, run, target_dir};

use super::{
    chaintape,
    measure::{measure, median},
};

const BLOCK: u64 = 24628608;

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let node = shared.archive_node(
        &shared.path(&format!("data/ethereum/blocks/mainnet-{BLOCK}.json.gz")),
        &[],
    )?;
    let folder = tempfile::tempdir()?;
    let cassette = folder.path().join("long.tape");
    let mut record = chaintape(&format!(
        "replay --from-block {BLOCK} --to-block {BLOCK} --rpc-url {}",
        node.url
    ));
    let report: Value = serde_json::from_str(
        &measure(
            record.args(["--mode=record", "--cassette"]).arg(&cassette),
            &node,
            0,
        )?
        .1,
    )?;
    let last = report["transactions"]
        .as_array()
        .and_then(|rows| rows.last()?["hash"].as_str())
        .context("no transaction")?;
    run(Command::new(target_dir().join("release/pad-cassette"))
        .arg(&cassette)
        .arg(BLOCK.to_string()))?;
    let cost = median(|| {
        Ok(measure(
            chaintape(&format!("replay --tx {last}"))
                .arg("--cassette")
                .arg(&cassette),
            &node,
            0,
        )?
        .0)
    })?;
    println!(
        "the last transaction of block {BLOCK}, from a cassette of {} MB\n  {cost}",
        fs::metadata(&cassette)?.len() / 1_000_000
    );
    Ok(())
}
