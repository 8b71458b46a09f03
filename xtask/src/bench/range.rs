//! Time and memory on a range that is many times what is in flight at once.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{Anvil, Shared, Tx};

use super::{
    LATENCY, chaintape,
    measure::{measure, median},
};

const BLOCKS: u64 = 2000;
const TRANSACTIONS_PER_BLOCK: u64 = 4;

pub(super) fn bench(shared: &Shared) -> Result<()> {
    let anvil = Anvil::start(&["--prune-history", "100000"])?;
    let token = anvil.deploy("Token")?;
    for block in 0..BLOCKS {
        let mint = |index| {
            Tx::call(
                index as usize,
                &token,
                "mint(address,uint256)",
                &[&format!("0x{:040x}", block % 100 * 4 + index), "1"],
            )
        };
        anvil.mine(
            &(0..TRANSACTIONS_PER_BLOCK)
                .map(mint)
                .collect::<Result<Vec<_>>>()?,
        )?;
    }
    let node = shared.provider(&anvil.url, &[&LATENCY[..], &["--cache"]].concat())?;
    let backtest = |blocks: u64| {
        let range = format!(
            "--from-block 2 --to-block {} --rpc-url {} --no-cache",
            blocks + 1,
            node.url
        );
        let mut command = chaintape(&format!(
            "backtest --target {token} {range} --check totalSupply()==old(totalSupply())+1"
        ));
        let (cost, report) = measure(&mut command, &node, 0)?;
        let passed = &serde_json::from_str::<Value>(&report)?["successfulValidations"];
        ensure!(
            *passed == json!(blocks * TRANSACTIONS_PER_BLOCK),
            "a wrong verdict"
        );
        Ok(cost)
    };
    // Unmeasured, so that the provider answers from memory.
    backtest(BLOCKS)?;
    let tenth = median(|| backtest(BLOCKS / 10))?;
    let whole = median(|| backtest(BLOCKS))?;
    println!(
        "light blocks\n  {:<22}{tenth}\n  {BLOCKS:<22}{whole}",
        BLOCKS / 10
    );
    println!("  {}", whole.growth_from(tenth));
    Ok(())
}
