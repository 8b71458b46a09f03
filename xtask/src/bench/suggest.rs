//! `suggest` beside a backtest of one check, on a long history.

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::{Corpus, Shared};

use super::{
    chaintape,
    measure::{measure, median},
};

const TRANSACTIONS: usize = 100_000;

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let mut story = Corpus::compile()?.start("Donation", 1)?;
    let folder = tempfile::tempdir()?;
    story.live(TRANSACTIONS + TRANSACTIONS / 10, 200)?;
    let node = shared.provider(&story.anvil.url, &["--deny", "eth_getProof"])?;
    println!("A vault with over {TRANSACTIONS} transactions, from a cassette");
    let mut seconds = Vec::new();
    for (name, job) in [
        ("backtest", "backtest --check totalSupply()>=0"),
        ("suggest", "suggest"),
    ] {
        let run = |source: &str| {
            let mut command = chaintape(&format!(
                "{job} --target {} --from-block 7 {source}",
                story.target
            ));
            let (cost, report) = measure(
                command.arg("--cassette").arg(folder.path().join(name)),
                &node,
                0,
            )?;
            let report: Value = serde_json::from_str(&report)?;
            let seen = report["transactions"]
                .as_u64()
                .or(report["totalTransactions"].as_u64());
            ensure!(
                seen >= Some(TRANSACTIONS as u64),
                "only {seen:?} transactions"
            );
            Ok(cost)
        };
        run(&format!("--mode record --rpc-url {}", node.url))?;
        let cost = median(|| run("--mode fixture"))?;
        println!("  {name:<22}{cost}");
        seconds.push(cost.seconds);
    }
    println!("  {:.1} times the time", seconds[1] / seconds[0]);
    Ok(())
}
