//! How soon `--follow` tells of a theft, and whether its memory stays flat.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use xtask::{Anvil, Tx, solidity};

use super::chaintape;

const THEFTS: u32 = 20;
const BLOCKS_BETWEEN: u32 = 100;

pub(super) fn bench() -> Result<()> {
    let anvil = Anvil::start(&[])?;
    let folder = tempfile::tempdir()?;
    let vault = anvil.deploy("Vault")?;
    let thief = anvil.deploy("Thief")?;
    let check = "--check this.balance-totalDeposits()>=old(this.balance-totalDeposits())";
    let mut command = chaintape(&format!(
        "backtest --target {vault} {check} --follow --no-cache --rpc-url {}",
        anvil.url
    ));
    let mut follower = command
        .arg("--abi")
        .arg(solidity::artifact("Vault"))
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(follower.stdout.take().context("no stdout")?).lines();
    let status = format!("/proc/{}/status", follower.id());
    let mut awaits = |event: &str| {
        lines
            .by_ref()
            .map_while(Result::ok)
            .find(|line| line.contains(event))
            .context("it has ended")
    };
    let mut measure = || {
        let mut delays = Vec::new();
        let mut memory = Vec::new();
        awaits("rangeFinished")?;
        for theft in 0..THEFTS {
            for _ in 0..BLOCKS_BETWEEN {
                anvil.mine(&[
                    Tx::call(1, &vault, "deposit(address)", &[&vault])?.paying(10_u128.pow(18))
                ])?;
            }
            // The theft comes at another point between two polls each time.
            sleep(Duration::from_millis(1000 + u64::from(theft) * 25));
            let mined = Instant::now();
            anvil.mine(&[Tx::call(4, &thief, "steal(address)", &[&vault])?])?;
            awaits("episodeStarted")?;
            delays.push(mined.elapsed());
            let resident = fs::read_to_string(&status)?
                .lines()
                .find_map(|line| Some(line.strip_prefix("VmRSS:")?.trim().to_owned()));
            memory.push(resident.unwrap_or_default());
        }
        delays.sort();
        anyhow::Ok((delays, memory))
    };
    let measured = measure();
    follower.kill().and_then(|()| follower.wait())?;
    let (delays, memory) = measured?;
    println!(
        "following\n  a theft is told after {:.2?}, and at worst {:.2?}",
        delays[delays.len() / 2],
        delays[delays.len() - 1]
    );
    println!(
        "  memory after each {} blocks: {}",
        BLOCKS_BETWEEN * 4,
        memory.into_iter().step_by(4).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}
