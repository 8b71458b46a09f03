//! An ethers provider on a cassette: `ethers CASSETTE [UPSTREAM]` records if it is given an
//! upstream.

use chaintape_vcr::Vcr;
use ethers::providers::{Middleware, Provider};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let vcr = match (arguments.next().ok_or("give a cassette")?, arguments.next()) {
        (cassette, Some(upstream)) => Vcr::record(&upstream, cassette).await?,
        (cassette, None) => Vcr::replay(cassette)?,
    };

    let provider = Provider::new(vcr.clone());
    let block = provider
        .get_block(1)
        .await?
        .ok_or("the chain has no block 1")?;
    let balance = provider
        .get_balance(block.author.unwrap_or_default(), Some(1.into()))
        .await?;
    println!(
        "block 1 is {:?}, and its miner has {balance} wei",
        block.hash.unwrap_or_default()
    );

    Ok(vcr.finish()?)
}
