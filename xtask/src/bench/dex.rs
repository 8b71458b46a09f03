//! A backtest of Uniswap history.

use std::{env, ffi::OsStr, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{DexChain, Server, Shared, target_dir, tools};

use super::{
    LATENCY, chaintape,
    measure::{Cost, measure, median, number},
};

/// Backtests the first `blocks` of the history, and holds the verdicts against its manifest.
fn backtest(
    shared: &Shared,
    chain: &DexChain,
    node: &Server,
    blocks: u64,
    more: &[&OsStr],
) -> Result<Cost> {
    let first = chain.manifest["fromBlock"]
        .as_u64()
        .context("the manifest has no range")?;
    let last = first + blocks - 1;
    let target = chain.manifest["target"].as_str().context("no target")?;
    let mut command = chaintape(&format!(
        "backtest --target {target} --from-block {first} --to-block {last} --rpc-url {}",
        node.url
    ));
    command
        .arg("--assertion")
        .arg(shared.path("data/assertions/ConstantProduct.json"));
    let expected: Vec<_> = rows(&chain.manifest["touching"])
        .filter(|tx| tx["block"].as_u64() <= Some(last))
        .collect();
    let is_planted =
        |tx: &&&Value| rows(&chain.manifest["planted"]).any(|hash| *hash == tx["hash"]);
    let planted: Vec<_> = expected
        .iter()
        .filter(is_planted)
        .map(|tx| &tx["hash"])
        .collect();
    let (cost, report) = measure(command.args(more), node, i32::from(!planted.is_empty()))?;
    let report: Value = serde_json::from_str(&report)?;
    let failed = rows(&report["transactions"])
        .filter(|row| row["outcome"] == "failed")
        .map(|row| &row["hash"]);
    ensure!(
        failed.eq(planted)
            && report["totalTransactions"] == json!(expected.len())
            && report["gaps"] == json!([]),
        "a wrong verdict"
    );
    Ok(cost)
}

/// Time and memory for 100 blocks and for 1,000, live and from a cassette.
pub(super) fn bench_growth(shared: &Shared) -> Result<()> {
    let chain = shared.long_dex_chain(1000)?;
    let folder = tempfile::tempdir()?;
    let node = shared.provider(&chain.node.url, &[&LATENCY[..], &["--cache"]].concat())?;
    let cassette = folder.path().join("dex.tape");
    backtest(
        shared,
        &chain,
        &node,
        1000,
        &[
            "--cassette".as_ref(),
            cassette.as_ref(),
            "--mode=record".as_ref(),
        ],
    )?;
    for (name, more) in [
        ("live", &["--no-cache".as_ref()][..]),
        ("cassette", &["--cassette".as_ref(), cassette.as_ref()]),
    ] {
        let of = |blocks| median(|| backtest(shared, &chain, &node, blocks, more));
        let tenth = of(100)?;
        let whole = of(1000)?;
        println!(
            "dex-chain, {name}\n  {:<22}{tenth}\n  {:<22}{whole}\n  {}",
            100,
            1000,
            whole.growth_from(tenth)
        );
    }
    Ok(())
}

pub(super) fn bench(shared: &Shared, with_rivals: bool) -> Result<()> {
    let chain = shared.dex_chain(100)?;
    let folder = tempfile::tempdir()?;
    let provider = |more: &[&str]| {
        shared.provider(
            &chain.node.url,
            &[&LATENCY[..], &["--cache"], more].concat(),
        )
    };
    let node = provider(&[])?;
    let untraced = provider(&["--deny", "trace_", "--deny", "debug_"])?;
    let store = folder.path().join("store");
    let cassette = folder.path().join("dex.tape");
    let database = store.join("cache.db");
    let backtest = |node: &Server, more: &[&OsStr]| {
        backtest(
            shared,
            &chain,
            node,
            100,
            &[&["--db-url".as_ref(), database.as_ref()], more].concat(),
        )
    };
    let cold = |node: &Server| {
        let mut run = || {
            fs::create_dir_all(&store).and_then(|()| fs::remove_dir_all(&store))?;
            backtest(node, &[])
        };
        // Unmeasured, so that the provider answers from memory.
        run().and_then(|_| median(&mut run))
    };
    let live = cold(&node)?;
    let live_untraced = cold(&untraced)?;
    let cached = median(|| backtest(&untraced, &[]))?;
    let uncached = median(|| backtest(&node, &["--no-cache".as_ref()]))?;
    let recording = median(|| {
        backtest(
            &node,
            &[
                "--cassette".as_ref(),
                cassette.as_ref(),
                "--mode=record".as_ref(),
            ],
        )
    })?;
    let offline = median(|| backtest(&node, &["--cassette".as_ref(), cassette.as_ref()]))?;

    println!("dex-chain, 100 blocks");
    for (name, cost) in [
        ("cold", live),
        ("cold, no tracing", live_untraced),
        ("second run", cached),
        ("no cache", uncached),
        ("recording", recording),
        ("cassette", offline),
    ] {
        println!("  {name:<22}{cost}");
    }
    let calls = recording.calls / uncached.calls;
    let time = recording.seconds / uncached.seconds;
    println!(
        "  recording: {calls:.2} times the calls and {time:.2} times the time of a run that keeps nothing"
    );
    if with_rivals {
        let rival = |more| foundry(shared, &chain, &node, folder.path(), more);
        let (cold, warm) =
            rival(&["--cold"]).and_then(|_| Ok((rival(&["--cold"])?, rival(&[])?)))?;
        println!(
            "  {:<22}{cold}\n  {:<22}{warm}",
            "Foundry, cold", "Foundry, warm"
        );
        let slower = live.seconds.max(live_untraced.seconds);
        println!(
            "  {:.1} times as fast cold, {:.1} times from a cassette",
            cold.seconds / slower,
            warm.seconds / offline.seconds
        );
    }
    Ok(())
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The script checks its own verdicts, and leaves compilation out of its time.
fn foundry(
    shared: &Shared,
    chain: &DexChain,
    node: &Server,
    folder: &Path,
    more: &[&str],
) -> Result<Cost> {
    let manifest = folder.join("manifest.json");
    fs::write(&manifest, chain.manifest.to_string())?;
    let programs = ["forge", "cast"]
        .into_iter()
        .filter_map(|name| Some(tools::foundry(name).parent()?.to_owned()));
    let path = env::join_paths(
        programs.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
    )?;
    let mut command = Command::new("python3");
    command
        .arg(shared.path("tools/foundry-baseline/backtest"))
        .env("PATH", path)
        .arg("--manifest")
        .arg(manifest);
    command
        .args(["--rpc-url", &node.url, "--mode", "raw", "--shards", "8"])
        .args(more)
        .arg("--work")
        .arg(target_dir().join("foundry-baseline"));
    let (cost, output) = measure(&mut command, node, 0)?;
    let report: Value = serde_json::from_str(output.lines().last().unwrap_or_default())?;
    Ok(Cost {
        seconds: number(&report, &["wall_s"]),
        peak_megabytes: number(&report, &["peak_rss_mb"]),
        ..cost
    })
}
