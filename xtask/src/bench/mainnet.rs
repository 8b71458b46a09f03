//! Real mainnet blocks, each from a node of its own that has no tracing.

use std::{
    fs::{self, File},
    io::Seek,
    path::PathBuf,
    process::Command,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use xtask::{Server, Shared, run, target_dir, tools};

use super::{
    LATENCY, chaintape,
    measure::{Cost, measure, median},
};

const FIRST_BUSY_BLOCK: u64 = 11_743_952;
/// `cast run` mostly waits, and one block after another would take a quarter of an hour.
const CASTS_AT_ONCE: usize = 7;

struct Block {
    number: u64,
    node: Server,
    last_receipt: Value,
    live: Cost,
}

pub(super) fn bench(shared: &Shared, with_rivals: bool) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let numbered = |path: PathBuf| {
        Some((path.file_name()?.to_str()?.strip_prefix("mainnet-")?.split('.').next()?.parse().ok()?, path))
    };
    let mut files: Vec<(u64, PathBuf)> =
        fs::read_dir(shared.path("data/ethereum/blocks"))?.filter_map(|entry| numbered(entry.ok()?.path())).collect();
    files.sort();
    let (mut blocks, mut offline, mut bare) = (Vec::new(), 0.0, 0.0);
    for (number, file) in files {
        let (node, cassette) = (shared.archive_node(&file, &LATENCY)?, folder.path().join(format!("{number}.tape")));
        let replay = || {
            chaintape(&format!("replay --from-block {number} --to-block {number} --rpc-url {} --no-cache", node.url))
        };
        measure(replay().args(["--mode", "record", "--cassette"]).arg(&cassette), &node, 0)?;
        offline += median(|| Ok(measure(replay().arg("--cassette").arg(&cassette), &node, 0)?.0))?.seconds;

        let mut json = tempfile::tempfile()?;
        run(Command::new("gzip").arg("-d").stdin(File::open(file)?).stdout(json.try_clone()?))?;
        json.rewind()?;
        let (_, seconds) =
            measure(Command::new(target_dir().join("release/bare-revm")).stdin(json.try_clone()?), &node, 0)?;
        bare += seconds.trim().parse::<f64>()?;
        if number >= FIRST_BUSY_BLOCK {
            json.rewind()?;
            let data: Value = serde_json::from_str(&std::io::read_to_string(json)?)?;
            let last_receipt =
                data["receipts"].as_array().and_then(|receipts| receipts.last()).context("no receipts")?.clone();
            blocks.push(Block { live: measure(&mut replay(), &node, 0)?.0, number, node, last_receipt });
        }
    }
    println!("mainnet, from cassettes: {offline:.2} s; bare revm: {bare:.2} s; {:.1} times its time", offline / bare);
    println!("mainnet, cold");
    blocks.iter().for_each(|block| println!("  {:<22}{}", block.number, block.live));
    let mean = |values: Vec<f64>| (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp();
    let means = |costs: &[Cost]| {
        [|cost: &Cost| cost.seconds, |cost: &Cost| cost.calls].map(|of| mean(costs.iter().map(of).collect()))
    };
    let [seconds, calls] = means(&blocks.iter().map(|block| block.live).collect::<Vec<_>>());
    println!("  geometric mean: {seconds:.2} s, {calls:.0} calls");
    if with_rivals {
        let mut casts = Vec::new();
        for blocks in blocks.chunks(CASTS_AT_ONCE) {
            let ended: Vec<_> = thread::scope(|scope| {
                let running: Vec<_> = blocks.iter().map(|block| scope.spawn(|| cast(block))).collect();
                running.into_iter().map(|thread| thread.join()).collect()
            });
            for cost in ended {
                casts.push(cost.map_err(|_| anyhow!("a thread panicked"))??);
            }
        }
        let [cast_seconds, cast_calls] = means(&casts);
        println!("  cast run: {cast_seconds:.1} s, {cast_calls:.0} calls");
        println!("  {:.1} times as fast, with {:.2} times the calls", cast_seconds / seconds, calls / cast_calls);
    }
    Ok(())
}

fn cast(Block { node, last_receipt, .. }: &Block) -> Result<Cost> {
    let field = |name: &str| last_receipt[name].as_str().context("an incomplete receipt");
    let (mut command, home) = (Command::new(tools::foundry("cast")), tempfile::tempdir()?);
    command.args(["run", field("transactionHash")?, "--rpc-url", &node.url, "--no-rate-limit", "--disable-labels"]);
    let (cost, output) =
        measure(command.env("HOME", home.path()).env("FOUNDRY_OFFLINE", "true").current_dir(&home), node, 0)?;
    let gas = u64::from_str_radix(field("gasUsed")?.trim_start_matches("0x"), 16)?;
    ensure!(
        output.contains(&format!("Gas used: {gas}")),
        "cast differs from the receipt of {}",
        field("transactionHash")?
    );
    Ok(cost)
}
