//! Making everything under `fixtures/` from the project's own contracts, on local nodes.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use clap::ValueEnum;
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    Vault,
    VaultTransactions,
    Solana,
    Exchange,
    Dollar,
}

pub(crate) fn record(only: Option<Part>) -> Result<()> {
    run(cargo().args(["test", "--no-run", "--workspace", "--all-features"]))?;
    let parts = Part::value_variants().iter().copied();
    for part in parts.filter(|&part| only.is_none_or(|only| only == part)) {
        match part {
            Part::Vault => record_vault()?,
            Part::VaultTransactions => {
                record_tests("ethereum", "DEMO_RPC_URL", &xtask::robbed_vault()?.0.url)?
            }
            Part::Solana => record_solana()?,
            Part::Exchange => record_exchange()?,
            Part::Dollar => record_dollar()?,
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

/// Records all that `docs/tutorial.md` reads. Each run adds to what the earlier ones recorded.
fn record_dollar() -> Result<()> {
    let dollar = xtask::Dollar::start()?;
    let cassette = root().join("fixtures/dollar.tape");
    let folder = tempfile::tempdir()?;
    let recording = folder.path().join("dollar.tape");
    let target = format!("--target {} --from-block deployment", dollar.proxy);
    let patched = format!(
        "backtest --checks checks.yaml --from-block 3 --override {}",
        dollar.implementation
    );
    let runs = [
        (format!("backtest {target}"), 0),
        (
            format!("suggest {target} --to-block 30 --out checks.yaml"),
            0,
        ),
        (
            "backtest --checks checks.yaml --from-block 3 --trace".into(),
            1,
        ),
        (format!("{patched}=HastyDollar"), 1),
        (format!("{patched}=PatchedDollar --trace"), 1),
    ];
    for (words, code) in runs {
        let status = chaintape()
            .current_dir(&folder)
            .args(words.split(' '))
            .args([
                "--mode",
                "record",
                "--quiet",
                "--rpc-url",
                &dollar.anvil.url,
            ])
            .args(recording.exists().then_some("--append"))
            .arg("--cassette")
            .arg(&recording)
            .arg("--artifacts")
            .arg(root().join("fixtures/artifacts"))
            .status()?;
        ensure!(status.code() == Some(code), "`{words}` ended with {status}");
    }
    Ok(fs::write(cassette, fs::read(recording)?)?)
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
