//! The history that the tutorial follows: a token behind a proxy, honest use, and one attack.

use alloy_primitives::{Address, Bytes, hex};
use alloy_sol_types::SolValue;
use anyhow::{Context, Result, ensure};

use crate::{Anvil, Tx, calldata, solidity};

const MINTER: usize = 1;
const FIRST_USER: usize = 2;
const USERS: usize = 6;
const ATTACKER: usize = 9;
const ATTACK_BLOCK: usize = 36;
const LAST_BLOCK: usize = 40;

/// Anvil with the tutorial's token, whose `mintBatch` a stranger calls in block 36 of 40.
#[derive(Debug)]
pub struct Dollar {
    /// The node.
    pub anvil: Anvil,
    /// The token's address.
    pub proxy: String,
    /// The address of its code.
    pub implementation: String,
}

impl Dollar {
    /// Starts the node, and mines the history.
    pub fn start() -> Result<Self> {
        let anvil = Anvil::start(&[])?;
        let implementation = anvil.deploy("Dollar")?;
        let setup = calldata("initialize(address)", &[&anvil.accounts[MINTER]])?;
        let arguments = (implementation.parse::<Address>()?, Bytes::from(setup));
        let receipts = anvil.mine(&[Tx {
            data: solidity::creation_code("DollarProxy")?
                + &hex::encode(arguments.abi_encode_params()),
            ..Tx::default()
        }])?;
        let proxy = receipts[0]["contractAddress"].as_str();
        let dollar = Self {
            proxy: proxy.context("the proxy was not deployed")?.into(),
            anvil,
            implementation,
        };
        for block in 3..=LAST_BLOCK {
            let receipts = dollar.anvil.mine(&dollar.transactions(block)?)?;
            ensure!(
                receipts.iter().all(|receipt| receipt["status"] == "0x1"),
                "a transaction of block {block} reverted"
            );
        }
        Ok(dollar)
    }

    fn transactions(&self, block: usize) -> Result<Vec<Tx>> {
        const MINT_BATCH: &str = "mintBatch(address[],uint256)";
        let call =
            |from, signature, arguments: &[&str]| Tx::call(from, &self.proxy, signature, arguments);
        let user = |offset| FIRST_USER + (block + offset) % USERS;
        let address = |account: usize| self.anvil.accounts[account].as_str();
        let dollars = |count: usize| format!("{count}000000");
        if block == 3 {
            let users = self.anvil.accounts[FIRST_USER..][..USERS].join(",");
            let arguments = [&*format!("[{users}]"), &dollars(500)];
            return Ok(vec![call(MINTER, MINT_BATCH, &arguments)?]);
        }

        let minted = dollars(200 + block * 137 % 700);
        let paid = dollars(10 + block * 53 % 90);
        let mut transactions = vec![if block.is_multiple_of(4) {
            let pair = format!("[{},{}]", address(user(0)), address(user(3)));
            call(MINTER, MINT_BATCH, &[&pair, &minted])?
        } else {
            call(
                MINTER,
                "mint(address,uint256)",
                &[address(user(0)), &minted],
            )?
        }];
        let payment = [address(user(4)), &paid];
        match block % 5 {
            0 => transactions.push(call(user(1), "burn(uint256)", &[&paid])?),
            1 => transactions.extend([
                call(user(1), "approve(address,uint256)", &payment)?,
                call(
                    user(4),
                    "transferFrom(address,address,uint256)",
                    &[address(user(1)), address(user(2)), &paid],
                )?,
            ]),
            _ => transactions.push(call(user(1), "transfer(address,uint256)", &payment)?),
        }
        if block == ATTACK_BLOCK {
            let arguments = [&*format!("[{}]", address(ATTACKER)), &dollars(1_000_000)];
            transactions.push(call(ATTACKER, MINT_BATCH, &arguments)?);
        }
        Ok(transactions)
    }
}
