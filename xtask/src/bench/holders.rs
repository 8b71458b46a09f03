//! A sum over many holders, after each of many transactions.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{Anvil, Shared, Tx};

use super::{
    chaintape,
    measure::{measure, median},
};

const HOLDERS: u64 = 100_000;
const HOLDERS_IN_A_DROP: u64 = 125;
const BLOCKS: u64 = 50;
const TRANSACTIONS_PER_BLOCK: u64 = 20;

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let anvil = Anvil::start(&["--gas-limit", "200000000"])?;
    let folder = tempfile::tempdir()?;
    let token = anvil.deploy("Airdrop")?;
    let holder = |number: u64| format!("0x{:040x}", 0x10000 + number);
    let drops = Vec::from_iter((0..HOLDERS).step_by(HOLDERS_IN_A_DROP as usize));
    for firsts in drops.chunks(40) {
        let drop = |&first| {
            Tx::call(
                0,
                &token,
                "drop(uint160,uint160)",
                &[&holder(first), &HOLDERS_IN_A_DROP.to_string()],
            )
        };
        anvil.mine(&firsts.iter().map(drop).collect::<Result<Vec<_>>>()?)?;
    }
    for block in 0..BLOCKS {
        // Some payments go to new holders, and the last transaction mints without a log.
        let pay = |index: u64| match block * TRANSACTIONS_PER_BLOCK + index {
            number if number + 1 == BLOCKS * TRANSACTIONS_PER_BLOCK => {
                Tx::call(0, &token, "conjure(address)", &[&holder(5)])
            }
            number => Tx::call(
                0,
                &token,
                "move(address,address,uint256)",
                &[&holder(number * 97), &holder(number * 113), "3"],
            ),
        };
        anvil.mine(
            &(0..TRANSACTIONS_PER_BLOCK)
                .map(pay)
                .collect::<Result<Vec<_>>>()?,
        )?;
    }
    let node = shared.provider(&anvil.url, &["--deny", "eth_getProof"])?;
    let backtest = |source: &str| {
        let check = "--check sum(holders,balanceOf(holder))==totalSupply()";
        let mut command = chaintape(&format!(
            "backtest --target {token} --last {BLOCKS} {check} {source}"
        ));
        let (cost, report) = measure(
            command
                .arg("--cassette")
                .arg(folder.path().join("holders.tape")),
            &node,
            1,
        )?;
        let counts = &serde_json::from_str::<Value>(&report)?["checks"][0];
        ensure!(
            json!([counts["ran"], counts["failed"]]) == json!([BLOCKS * TRANSACTIONS_PER_BLOCK, 1]),
            "a wrong verdict"
        );
        Ok(cost)
    };
    println!(
        "{HOLDERS} holders and {} transactions",
        BLOCKS * TRANSACTIONS_PER_BLOCK
    );
    println!(
        "  {:<22}{}",
        "recording",
        backtest(&format!("--mode record --rpc-url {}", node.url))?
    );
    println!(
        "  {:<22}{}",
        "from the cassette",
        median(|| backtest("--mode fixture"))?
    );
    Ok(())
}
