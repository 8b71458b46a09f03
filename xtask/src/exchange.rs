use anyhow::{Context, Result, ensure};

use crate::{Anvil, Tx, calldata, solidity};

/// Anvil with the demo exchange. Its one pair is made and funded in block 4, and traded with in blocks 5 and 6.
#[derive(Debug)]
pub struct Exchange {
    /// The node.
    pub anvil: Anvil,
    /// The factory.
    pub factory: String,
    /// The token that is not the dollar.
    pub token: String,
}

impl Exchange {
    /// With `is_taxed`, the token takes a fee on transfer.
    pub fn start(is_taxed: bool) -> Result<Self> {
        let anvil = Anvil::start(&[])?;
        let coin = |symbol| {
            let arguments = alloy_primitives::hex::encode(&calldata("f(string)", &[symbol])?[4..]);
            let receipts = anvil.mine(&[Tx {
                data: solidity::creation_code("Coin")? + &arguments,
                ..Tx::default()
            }])?;
            anyhow::Ok(
                receipts[0]["contractAddress"]
                    .as_str()
                    .context("no address")?
                    .to_owned(),
            )
        };
        let usd = coin("USD")?;
        let token = if is_taxed {
            anvil.deploy("TaxedCoin")?
        } else {
            coin("GEM")?
        };
        let factory = anvil.deploy("Exchange")?;
        let pair = factory
            .parse::<alloy_primitives::Address>()?
            .create(1)
            .to_string();
        let pay = |token, amount| Tx::call(0, token, "transfer(address,uint256)", &[&pair, amount]);
        let take = |amounts: [&str; 2]| {
            Tx::call(
                0,
                &pair,
                "swap(uint256,uint256,address,bytes)",
                &[amounts[0], amounts[1], &anvil.accounts[1], "0x"],
            )
        };
        let create = Tx::call(0, &factory, "createPair(address,address)", &[&usd, &token])?;
        for block in [
            vec![
                create,
                pay(&usd, "5000 ether")?,
                pay(&token, "2000 ether")?,
                Tx::call(0, &pair, "sync()", &[])?,
            ],
            vec![pay(&token, "10 ether")?, take(["24 ether", "0"])?],
            vec![pay(&usd, "100 ether")?, take(["0", "37 ether"])?],
        ] {
            ensure!(
                anvil
                    .mine(&block)?
                    .iter()
                    .all(|receipt| receipt["status"] == "0x1"),
                "a trade failed"
            );
        }
        Ok(Self {
            anvil,
            factory,
            token,
        })
    }
}
