//! An alloy provider on a cassette: `alloy CASSETTE [UPSTREAM]` records if it is given an upstream.

use alloy_provider::{Provider, ProviderBuilder};
use chaintape_vcr::Vcr;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cassette = std::env::args().nth(1).ok_or("give a cassette")?;
    let vcr = match std::env::args().nth(2) {
        Some(upstream) => Vcr::record(&upstream, cassette).await?,
        None => Vcr::replay(cassette)?,
    };

    let provider = ProviderBuilder::new().connect_client(vcr.alloy_client());
    let block = provider
        .get_block_by_number(1.into())
        .await?
        .ok_or("the chain has no block 1")?;
    let balance = provider
        .get_balance(block.header.beneficiary)
        .number(1)
        .await?;
    println!(
        "block 1 is {}, and its miner has {balance} wei",
        block.header.hash
    );

    Ok(vcr.finish()?)
}
