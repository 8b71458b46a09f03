//! chaintape beside Foundry and bare revm, on the same nodes. `docs/performance.md` has the method.

#![allow(clippy::print_stdout, reason = "the figures are its result")]

mod dex;
mod following;
mod forge;
mod holders;
mod long_cassette;
mod mainnet;
mod measure;
mod metered;
mod ordered;
mod range;
mod scenarios;
mod suggest;

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use xtask::{Shared, cargo, root, run, target_dir};

const LATENCY: [&str; 2] = ["--latency-ms", "20"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    Dex,
    Mainnet,
    Metered,
    Runs,
    Growth,
    LongCassette,
    Range,
    Holders,
    Following,
    Scenarios,
    Suggest,
    Ordered,
    Forge,
}

pub(crate) fn bench(shared: &Shared, only: Option<Part>, with_rivals: bool) -> Result<()> {
    run(cargo().args([
        "build",
        "--release",
        "--locked",
        "--package",
        "chaintape",
        "--package",
        "bench-tools",
    ]))?;
    for part in Part::value_variants()
        .iter()
        .filter(|&&part| only.is_none_or(|only| only == part))
    {
        match part {
            Part::Dex => dex::bench(shared, with_rivals)?,
            Part::Mainnet => mainnet::bench(shared)?,
            Part::Metered => metered::bench(shared, with_rivals)?,
            Part::Runs => metered::bench_runs(shared, with_rivals)?,
            Part::Growth => dex::bench_growth(shared)?,
            Part::LongCassette => long_cassette::bench(shared)?,
            Part::Range => range::bench(shared)?,
            Part::Holders => holders::bench(shared)?,
            Part::Following => following::bench()?,
            Part::Suggest => suggest::bench(shared)?,
            Part::Ordered => ordered::bench(shared)?,
            Part::Forge => forge::bench(shared)?,
            Part::Scenarios => scenarios::bench()?,
        }
    }
    Ok(())
}

fn chaintape(words: &str) -> Command {
    let mut command = Command::new(target_dir().join("release/chaintape"));
    command
        .current_dir(root())
        .args(words.split(' '))
        .args(["--json", "--quiet"])
        .env_remove("CHAINTAPE_CACHE_MB");
    command
}
