//! Making everything under `fixtures/` from the project's own contracts, on local nodes.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use xtask::{Anvil, Tx, cargo, root, run, solana::Surfpool, solidity, target_dir};

const ETHER: u128 = 1_000_000_000_000_000_000;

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
    fs::write(root().join("fixtures/protocol/pools.wasm"), fs::read(xtask::package::build()?)?)?;
    Ok(())
}

pub(crate) fn record() -> Result<()> {
    run(cargo().args(["test", "--no-run", "--workspace", "--all-features"]))?;
    record_vault()?;
    record_solana()?;
    record_exchange()?;
    run(chaintape().args(["test", "--update-snapshots", "--unowned-snapshots", "delete"]))
}

fn chaintape() -> Command {
    let mut command = Command::new(target_dir().join("debug/chaintape"));
    command.current_dir(root());
    command
}

/// Eleven transactions reach the vault in blocks 4 to 12. The second one in block 9 robs it.
fn record_vault() -> Result<()> {
    let anvil = Anvil::start(&[])?;
    let (vault, router, thief) = (anvil.deploy("Vault")?, anvil.deploy("Router")?, anvil.deploy("Thief")?);
    let (alice, bob, carol, mallory) = (1, 2, 3, 4);
    let account = |who: usize| anvil.accounts[who].as_str();
    let deposit =
        |who, ether| anyhow::Ok(Tx::call(who, &vault, "deposit(address)", &[account(who)])?.paying(ether * ETHER));
    let withdraw = |who, amount| Tx::call(who, &vault, "withdraw(uint256)", &[amount]);
    let through_router = |who, signature| Tx::call(who, &router, signature, &[&vault, account(who)]);
    let payment = |from, to| Tx { from, to: Some(account(to).into()), data: "0x".into(), value: ETHER };

    anvil.mine(&[deposit(alice, 10)?, deposit(bob, 5)?])?;
    anvil.mine(&[payment(alice, carol), through_router(carol, "depositFor(address,address)")?.paying(8 * ETHER)])?;
    anvil.mine(&[payment(bob, mallory)])?;
    anvil.mine(&[withdraw(alice, "3 ether")?, withdraw(mallory, "1 ether")?])?;
    anvil.mine(&[through_router(bob, "share(address,address)")?])?;
    anvil.mine(&[
        deposit(bob, 4)?,
        Tx::call(mallory, &thief, "steal(address)", &[&vault])?,
        withdraw(carol, "2 ether")?,
    ])?;
    anvil.mine(&[])?;
    anvil.mine(&[payment(carol, alice), deposit(alice, 1)?])?;
    anvil.mine(&[withdraw(bob, "1 ether")?])?;

    let record = ["--mode", "record", "--cassette", "fixtures/vault.vcr.json", "--rpc-url", &anvil.url, "--quiet"];
    let assertion = ["--assertion", "fixtures/artifacts/VaultSolvency.json"];
    let range = ["--from-block", "4", "--to-block", "12"];
    let status =
        chaintape().args(["backtest", "--target", &vault]).args(range).args(assertion).args(record).status()?;
    ensure!(status.code() == Some(1), "the backtest did not catch the theft");
    // The blocks that the backtest had no need of, so that `replay` can be tried on the cassette too.
    run(chaintape().arg("replay").args(range).args(record).arg("--append"))?;
    let patch = format!("{vault}=fixtures/artifacts/PatchedVault.json");
    let status =
        chaintape().args(["backtest", "--override", &patch]).args(range).args(record).arg("--append").status()?;
    ensure!(status.code() == Some(1), "the patch did not change the theft");
    record_tests("ethereum", "DEMO_RPC_URL", &anvil.url)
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
    run(chaintape().args(["test", "transactions", chain, "--mode", "record", "--update-snapshots"]).env(variable, url))
}
