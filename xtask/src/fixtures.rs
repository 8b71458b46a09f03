//! Making everything under `fixtures/` from the project's own contracts, on local nodes.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use xtask::{cargo, root, run, solana::Surfpool, solidity, target_dir};

pub(crate) fn compile() -> Result<()> {
    let artifacts = solidity::compile()?;
    let folder = root().join("fixtures/artifacts");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(folder)?;
    for (name, text) in artifacts {
        fs::write(solidity::artifact(&name), text)?;
    }
    fs::write(
        root().join("fixtures/protocol/pools.wasm"),
        fs::read(xtask::package::build()?)?,
    )?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Part {
    Vault,
    VaultTransactions,
    Solana,
    Exchange,
}

pub(crate) fn record(only: Option<Part>) -> Result<()> {
    run(cargo().args(["test", "--no-run", "--workspace", "--all-features"]))?;
    for part in only.map_or_else(
        || {
            vec![
                Part::Vault,
                Part::VaultTransactions,
                Part::Solana,
                Part::Exchange,
            ]
        },
        |part| vec![part],
    ) {
        match part {
            Part::Vault => record_vault()?,
            Part::VaultTransactions => {
                record_tests("ethereum", "DEMO_RPC_URL", &xtask::robbed_vault()?.0.url)?
            }
            Part::Solana => record_solana()?,
            Part::Exchange => record_exchange()?,
        }
    }
    run(chaintape().args([
        "test",
        "--update-snapshots",
        "--unowned-snapshots",
        "delete",
    ]))
}

fn chaintape() -> Command {
    let mut command = Command::new(target_dir().join("debug/chaintape"));
    command.current_dir(root());
    command
}

/// `vault.vcr.json` has the same history in version 1, which no later release writes, and so stays as it is.
fn record_vault() -> Result<()> {
    let (anvil, vault) = xtask::robbed_vault()?;
    let record = [
        "--mode",
        "record",
        "--cassette",
        "fixtures/vault.tape",
        "--rpc-url",
        &anvil.url,
        "--quiet",
    ];
    let assertion = ["--assertion", "fixtures/artifacts/VaultSolvency.json"];
    let range = ["--from-block", "4", "--to-block", "12"];
    let status = chaintape()
        .args(["backtest", "--target", &vault])
        .args(range)
        .args(assertion)
        .args(record)
        .status()?;
    ensure!(
        status.code() == Some(1),
        "the backtest did not catch the theft"
    );
    // The blocks that the backtest had no need of, so that `replay` can be tried on the cassette too.
    run(chaintape()
        .arg("replay")
        .args(range)
        .args(record)
        .arg("--append"))?;
    let patch = format!("{vault}=fixtures/artifacts/PatchedVault.json");
    let status = chaintape()
        .args(["backtest", "--override", &patch])
        .args(range)
        .args(record)
        .arg("--append")
        .status()?;
    ensure!(
        status.code() == Some(1),
        "the patch did not change the theft"
    );
    Ok(())
}

fn record_exchange() -> Result<()> {
    let exchange = xtask::Exchange::start(false)?;
    // Its tests share it, and so would only add to it.
    let cassette = root().join("fixtures/exchange.vcr.json");
    if cassette.exists() {
        fs::remove_file(cassette)?;
    }
    run(chaintape()
        .args(["test", "protocol", "--mode", "record", "--update-snapshots"])
        .env("DEMO_RPC_URL", &exchange.anvil.url))
}

fn record_solana() -> Result<()> {
    let node = Surfpool::start()?;
    node.send_samples()?;
    record_tests("solana", "SOLANA_RPC_URL", &node.url)
}

fn record_tests(chain: &str, variable: &str, url: &str) -> Result<()> {
    run(chaintape()
        .args([
            "test",
            "transactions",
            chain,
            "--mode",
            "record",
            "--update-snapshots",
        ])
        .env(variable, url))
}
