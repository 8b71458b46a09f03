//! Forks of Solana on Surfpool.

use alloy_primitives::U256;
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chaintape_core::{ForkError, LocalForkManager, Simulation};
use serde_json::json;

use crate::{
    ForkConfig, ProcessSpec,
    node::{self, HasNode, Node, check_funded, failed},
    port::Port,
};

const INSTALL: &str = "install it with `curl -sL https://run.surfpool.run/ | bash`";

/// A fork of Solana on Surfpool. Solana's nodes keep no past state, so it is always of the present.
#[derive(Debug)]
pub struct SurfpoolManager {
    config: ForkConfig,
    node: Option<Node>,
    ports: Vec<Port>,
}

impl HasNode for SurfpoolManager {
    fn slot(&self) -> &Option<Node> {
        &self.node
    }
}

impl SurfpoolManager {
    /// A manager that has not started yet.
    pub fn new(config: ForkConfig) -> Self {
        Self {
            config,
            node: None,
            ports: Vec::new(),
        }
    }

    async fn balance(&self, address: &str) -> Result<u64, ForkError> {
        self.node()?.ask("getBalance", json!([address])).await?["value"]
            .as_u64()
            .ok_or_else(|| failed("getBalance", "the answer has no value"))
    }
}

#[async_trait]
impl LocalForkManager for SurfpoolManager {
    async fn start(&mut self) -> Result<(), ForkError> {
        let ForkConfig {
            upstream,
            block,
            port,
            program,
            arguments,
            ..
        } = &self.config;
        if block.is_some() {
            return Err(ForkError::Unsupported(
                "start at a past slot, since Solana's nodes keep no past state",
            ));
        }
        self.ports = vec![Port::reserve(*port)?, Port::reserve(None)?];
        let [port, ws_port] = [0, 1].map(|index| self.ports[index].number.to_string());
        let mut spec = ProcessSpec::new([program.clone().unwrap_or_else(|| "surfpool".into())]);
        let headless = [
            "start",
            "--no-tui",
            "--no-studio",
            "--no-deploy",
            "--host",
            "127.0.0.1",
        ];
        let addresses = [
            "--port",
            &port,
            "--ws-port",
            &ws_port,
            "--rpc-url",
            upstream,
        ];
        spec.command.extend(
            headless
                .into_iter()
                .chain(addresses)
                .chain(arguments.iter().map(String::as_str))
                .map(Into::into),
        );
        let mut node = Node::spawn(spec, INSTALL, &self.config)?;
        node.listens_at(format!("http://127.0.0.1:{port}"), &self.config)?;
        self.node = Some(node);
        Ok(())
    }

    fn rpc_url(&self) -> &str {
        self.url()
    }

    async fn wait_ready(&self) -> Result<(), ForkError> {
        self.node()?.wait_for_method("getVersion").await
    }

    async fn fund_account(&self, address: &str, amount: U256) -> Result<(), ForkError> {
        let balance = self.balance(address).await?;
        let wanted = u64::try_from(amount)
            .ok()
            .and_then(|amount| balance.checked_add(amount));
        let wanted =
            wanted.ok_or_else(|| failed("funding", "a balance has at most 2^64-1 lamports"))?;
        self.node()?
            .ask(
                "surfnet_setAccount",
                json!([address, { "lamports": wanted }]),
            )
            .await?;
        check_funded(self.balance(address).await?, wanted)
    }

    async fn simulate(&self, raw: &[u8]) -> Result<Simulation, ForkError> {
        // A past transaction's blockhash has expired, and replacing it invalidates the signatures.
        let options =
            json!({ "encoding": "base64", "sigVerify": false, "replaceRecentBlockhash": true });
        Ok(
            match self
                .node()?
                .try_ask("simulateTransaction", json!([BASE64.encode(raw), options]))
                .await?
            {
                Ok(result) => {
                    let value = &result["value"];
                    Simulation {
                        error: (!value["err"].is_null()).then(|| value["err"].to_string()),
                        units: value["unitsConsumed"].as_u64(),
                    }
                }
                Err(refusal) => Simulation {
                    error: Some(refusal),
                    units: None,
                },
            },
        )
    }

    async fn died(&self) -> ForkError {
        node::died(self.node.as_ref()).await
    }

    async fn stop(&mut self) {
        node::stop(self.node.take()).await;
        self.ports.clear();
    }
}
