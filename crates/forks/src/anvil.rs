//! Forks of EVM chains on Anvil.

use alloy_primitives::{U64, U256, hex};
use async_trait::async_trait;
use chaintape_core::{ForkError, LocalForkManager, Simulation};
use serde_json::{Value, json};

use crate::{
    Cue, ForkConfig, ProcessSpec,
    node::{self, HasNode, Node, check_funded, failed},
};

const INSTALL: &str = "install it with `npm install -g @foundry-rs/anvil`, or with foundryup";

/// A fork of an EVM chain on Anvil.
#[derive(Debug)]
pub struct AnvilManager {
    config: ForkConfig,
    node: Option<Node>,
}

impl HasNode for AnvilManager {
    fn slot(&self) -> &Option<Node> {
        &self.node
    }
}

pub(crate) fn outcome(result: &Value) -> Simulation {
    let error = (result["status"] != "0x1").then(|| {
        result["error"]["message"]
            .as_str()
            .unwrap_or("it reverted")
            .to_owned()
    });
    Simulation {
        error,
        units: result["gasUsed"]
            .as_str()
            .and_then(|gas| gas.parse::<U64>().ok())
            .map(|gas| gas.to()),
    }
}

impl AnvilManager {
    /// A manager that has not started yet.
    pub fn new(config: ForkConfig) -> Self {
        Self { config, node: None }
    }

    async fn balance(&self, address: &str) -> Result<U256, ForkError> {
        serde_json::from_value(
            self.node()?
                .ask("eth_getBalance", json!([address, "latest"]))
                .await?,
        )
        .map_err(|error| failed("eth_getBalance", error))
    }
}

#[async_trait]
impl LocalForkManager for AnvilManager {
    async fn start(&mut self) -> Result<(), ForkError> {
        let ForkConfig {
            upstream,
            block,
            port,
            program,
            arguments,
            ..
        } = &self.config;
        let mut spec = ProcessSpec::new([program.clone().unwrap_or_else(|| "anvil".into())]);
        let port = port.unwrap_or(0).to_string();
        // The proxy does the rate limiting and the recording, so Anvil's own limiter and cache are
        // off.
        let fixed = [
            "--host",
            "127.0.0.1",
            "--port",
            &port,
            "--fork-url",
            upstream,
            "--no-storage-caching",
            "--no-rate-limit",
        ];
        let pinned = block
            .iter()
            .flat_map(|block| ["--fork-block-number".into(), block.to_string()]);
        // Transactions must be mined in the order in which they were sent, and not by their fees.
        let order = ["--order", "fifo"]
            .into_iter()
            .filter(|_| !arguments.iter().any(|own| own.starts_with("--order")));
        spec.command.extend(
            fixed
                .into_iter()
                .chain(order)
                .map(String::from)
                .chain(pinned)
                .chain(arguments.iter().cloned())
                .map(Into::into),
        );
        let mut node = Node::spawn(spec, INSTALL, &self.config)?;
        let listening = Cue::line(r"^Listening on (?<address>\S+)")
            .map_err(|error| failed("its start", error))?;
        let address = node
            .starting(async {
                node.process
                    .wait_for(&listening)
                    .await
                    .ok()?
                    .remove("address")
            })
            .await?;
        node.listens_at(format!("http://{address}"), &self.config)?;
        self.node = Some(node);
        Ok(())
    }

    fn rpc_url(&self) -> &str {
        self.url()
    }

    async fn wait_ready(&self) -> Result<(), ForkError> {
        self.node()?.wait_for_method("eth_chainId").await
    }

    async fn fund_account(&self, address: &str, amount: U256) -> Result<(), ForkError> {
        let wanted = self
            .balance(address)
            .await?
            .checked_add(amount)
            .ok_or_else(|| failed("funding", "the balance would overflow"))?;
        self.node()?
            .ask("anvil_setBalance", json!([address, wanted]))
            .await?;
        check_funded(self.balance(address).await?, wanted)
    }

    async fn simulate(&self, raw: &[u8]) -> Result<Simulation, ForkError> {
        let node = self.node()?;
        // Automine is turned off, so that the transaction is in the one block that is mined here,
        // or in none.
        let was_mining = node.ask("anvil_getAutomine", json!([])).await?;
        node.ask("evm_setAutomine", json!([false])).await?;
        let snapshot = node.ask("evm_snapshot", json!([])).await?;
        let simulation = async {
            let hash = match node
                .try_ask("eth_sendRawTransaction", json!([hex::encode_prefixed(raw)]))
                .await?
            {
                Ok(hash) => hash,
                Err(refusal) => {
                    return Ok(Simulation {
                        error: Some(refusal),
                        units: None,
                    });
                }
            };
            node.ask("evm_mine", json!([])).await?;
            node.ask("anvil_dropTransaction", json!([hash])).await?;
            let receipts = node.ask("eth_getBlockReceipts", json!(["latest"])).await?;
            let receipt = receipts
                .as_array()
                .into_iter()
                .flatten()
                .find(|receipt| receipt["transactionHash"] == hash);
            let unmined = || Simulation {
                error: Some("it cannot be mined on this state; is its nonce too high?".into()),
                units: None,
            };
            Ok(receipt.map_or_else(unmined, outcome))
        };
        let simulation = simulation.await;
        node.ask("evm_setAutomine", json!([was_mining])).await?;
        if node.ask("evm_revert", json!([snapshot])).await? != true {
            return Err(failed("evm_revert", "the simulation was not undone"));
        }
        simulation
    }

    async fn died(&self) -> ForkError {
        node::died(self.node.as_ref()).await
    }

    async fn stop(&mut self) {
        node::stop(self.node.take()).await;
    }
}
