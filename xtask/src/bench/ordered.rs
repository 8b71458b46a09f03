//! The backtests that go through their blocks in order, on Uniswap history.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{Shared, solidity::artifact};

use super::{
    LATENCY, chaintape,
    measure::{measure, median},
};

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let chain = shared.dex_chain(100)?;
    let folder = tempfile::tempdir()?;
    let node = shared.provider(&chain.node.url, &[&LATENCY[..], &["--cache"]].concat())?;
    let pair = chain.manifest["target"].as_str().context("no target")?;
    let first = &chain.manifest["fromBlock"];
    // With one more byte the code differs, so each of its transactions runs twice.
    let code = chain.node.rpc("eth_getCode", json!([pair, "latest"]))?;
    let file = folder.path().join("pair.hex");
    fs::write(&file, format!("{}00", code.as_str().context("no code")?))?;
    let patch = format!("--override {pair}={}", file.display());
    let properties = format!(
        "--properties {} --args {pair}",
        artifact("PairProperties").display()
    );
    println!("dex-chain, 100 blocks");
    for (name, job) in [
        ("isolated", format!("{patch} --isolated")),
        ("carried", patch),
        ("properties", properties),
    ] {
        let run = |source: &str| {
            let mut command = chaintape(&format!("backtest {job} --from-block {first} {source}"));
            let (cost, report) = measure(
                command.arg("--cassette").arg(folder.path().join(name)),
                &node,
                0,
            )?;
            let found = serde_json::from_str::<Value>(&report)?["totalTransactions"].as_u64();
            ensure!(
                found
                    == chain.manifest["touching"]
                        .as_array()
                        .map(|all| all.len() as u64),
                "a wrong verdict"
            );
            Ok(cost)
        };
        println!(
            "  {name:<11}{:<11}{}",
            "recording",
            median(|| run(&format!("--mode record --rpc-url {}", node.url)))?
        );
        println!(
            "  {name:<11}{:<11}{}",
            "cassette",
            median(|| run("--mode fixture"))?
        );
    }
    Ok(())
}
