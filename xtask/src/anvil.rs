use std::{ops::Deref, process::Command};

use alloy_dyn_abi::{JsonAbiExt, Specifier};
use alloy_json_abi::Function;
use alloy_primitives::hex;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Server, solidity, tools};

/// An Anvil node on a free port, which mines only when told, twelve seconds apart.
#[derive(Debug)]
pub struct Anvil {
    server: Server,
    /// Its funded accounts.
    pub accounts: Vec<String>,
}

/// A transaction from one of Anvil's accounts.
#[derive(Debug, Clone, Default)]
pub struct Tx {
    /// The sender's place in [`Anvil::accounts`].
    pub from: usize,
    /// The recipient; none for a creation.
    pub to: Option<String>,
    /// The input, in hex.
    pub data: String,
    /// In wei.
    pub value: u128,
}

impl Tx {
    /// A call of the function with this signature.
    pub fn call(from: usize, to: &str, signature: &str, arguments: &[&str]) -> Result<Self> {
        Ok(Self {
            from,
            to: Some(to.into()),
            data: hex::encode_prefixed(calldata(signature, arguments)?),
            value: 0,
        })
    }

    /// The same, with ether.
    pub fn paying(self, value: u128) -> Self {
        Self { value, ..self }
    }
}

/// The input for a function, from its signature and Solidity literals.
pub fn calldata(signature: &str, arguments: &[&str]) -> Result<Vec<u8>> {
    let function = Function::parse(signature)?;
    let values = function
        .inputs
        .iter()
        .zip(arguments)
        .map(|(input, text)| input.resolve()?.coerce_str(text));
    Ok(function.abi_encode_input(&values.collect::<Result<Vec<_>, _>>()?)?)
}

impl Anvil {
    /// Starts Anvil with these further arguments.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let fixed = [
            "--port",
            "0",
            "--timestamp",
            "1750000000",
            "--no-mining",
            "--order",
            "fifo",
        ];
        let server = Server::start(
            Command::new(tools::foundry("anvil"))
                .args(fixed)
                .args(arguments),
        )?;
        server.rpc("anvil_setBlockTimestampInterval", json!([12]))?;
        Ok(Self {
            accounts: serde_json::from_value(server.rpc("eth_accounts", json!([]))?)?,
            server,
        })
    }

    /// Mines these transactions as one block, and returns their receipts.
    pub fn mine(&self, transactions: &[Tx]) -> Result<Vec<Value>> {
        self.mine_with_gas(transactions, |tx| {
            if tx.to.is_some() {
                4_000_000
            } else {
                8_000_000
            }
        })
    }

    /// The same with each transaction's gas limit.
    pub fn mine_with_gas(
        &self,
        transactions: &[Tx],
        gas_of: impl Fn(&Tx) -> u64,
    ) -> Result<Vec<Value>> {
        for tx in transactions {
            let gas = gas_of(tx);
            let request = json!({
                "from": self.accounts[tx.from], "to": tx.to, "data": tx.data, "value": format!("{:#x}", tx.value),
                "gas": format!("{gas:#x}"), "maxFeePerGas": "0x174876e800", "maxPriorityFeePerGas": "0x3b9aca00",
            });
            self.rpc("eth_sendTransaction", json!([request]))?;
        }
        self.rpc("evm_mine", json!([]))?;
        let receipts: Vec<Value> =
            serde_json::from_value(self.rpc("eth_getBlockReceipts", json!(["latest"]))?)?;
        ensure!(
            receipts.len() == transactions.len(),
            "the block holds only {} transactions",
            receipts.len()
        );
        Ok(receipts)
    }

    /// Deploys one of the project's contracts in a block of its own, and returns its address.
    pub fn deploy(&self, name: &str) -> Result<String> {
        let receipts = self.mine(&[Tx {
            data: solidity::creation_code(name)?,
            ..Tx::default()
        }])?;
        ensure!(receipts[0]["status"] == "0x1", "{name} was not deployed");
        Ok(receipts[0]["contractAddress"]
            .as_str()
            .context("no address")?
            .into())
    }
}

impl Deref for Anvil {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
