//! Forks on any program that the user names.

use std::path::PathBuf;

use alloy_primitives::U256;
use async_trait::async_trait;
use chaintape_core::{ForkError, HttpRequest, LocalForkManager, Simulation};
use tokio::net::TcpStream;

use crate::{
    Cue, ForkConfig, ProcessSpec,
    node::{self, HasNode, Node},
    port::Port,
};

/// How to tell that a node is ready.
#[derive(Debug, Clone)]
pub enum Readiness {
    /// The node's port accepts a connection.
    Port,
    /// The node prints this ready line.
    Output(Cue),
    /// A `GET` of this path succeeds.
    Path(String),
    /// This JSON-RPC method, without parameters, has a result.
    Method(String),
}

/// A fork on any program, such as a Sui or Tron node. It cannot fund or simulate.
#[derive(Debug)]
pub struct CommandManager {
    config: ForkConfig,
    command: Vec<String>,
    folder: PathBuf,
    readiness: Readiness,
    node: Option<Node>,
    port: Option<Port>,
}

impl HasNode for CommandManager {
    fn slot(&self) -> &Option<Node> {
        &self.node
    }
}

impl CommandManager {
    /// A manager of `command`, which runs in `folder` with `{port}`, `{upstream}` and `{block}`
    /// replaced.
    pub fn new(
        config: ForkConfig,
        command: Vec<String>,
        folder: PathBuf,
        readiness: Readiness,
    ) -> Self {
        Self {
            config,
            command,
            folder,
            readiness,
            node: None,
            port: None,
        }
    }
}

#[async_trait]
impl LocalForkManager for CommandManager {
    async fn start(&mut self) -> Result<(), ForkError> {
        let port = self
            .port
            .insert(Port::reserve(self.config.port)?)
            .number
            .to_string();
        let block = self
            .config
            .block
            .map_or("latest".into(), |block| block.to_string());
        let fill = |word: &String| {
            word.replace("{port}", &port)
                .replace("{upstream}", &self.config.upstream)
                .replace("{block}", &block)
        };
        let spec = ProcessSpec {
            folder: Some(self.folder.clone()),
            ..ProcessSpec::new(self.command.iter().chain(&self.config.arguments).map(fill))
        };
        let mut node = Node::spawn(
            spec,
            "install it, or change the fork's `command`",
            &self.config,
        )?;
        node.listens_at(format!("http://127.0.0.1:{port}"), &self.config)?;
        self.node = Some(node);
        Ok(())
    }

    fn rpc_url(&self) -> &str {
        self.url()
    }

    async fn wait_ready(&self) -> Result<(), ForkError> {
        let node = self.node()?;
        let address = self.url().trim_start_matches("http://");
        let transport = node.transport()?;
        match &self.readiness {
            Readiness::Output(cue) => {
                node.starting(async { node.process.wait_for(cue).await.ok().map(drop) })
                    .await
            }
            Readiness::Port => {
                node.probe(|| async { TcpStream::connect(address).await.is_ok() })
                    .await
            }
            Readiness::Method(method) => node.wait_for_method(method).await,
            Readiness::Path(path) => {
                node.probe(|| async {
                    transport
                        .http(&HttpRequest::get(path))
                        .await
                        .is_ok_and(|reply| reply.status < 300)
                })
                .await
            }
        }
    }

    async fn fund_account(&self, _: &str, _: U256) -> Result<(), ForkError> {
        Err(ForkError::Unsupported("fund an account"))
    }

    async fn simulate(&self, _: &[u8]) -> Result<Simulation, ForkError> {
        Err(ForkError::Unsupported("simulate a transaction"))
    }

    async fn died(&self) -> ForkError {
        node::died(self.node.as_ref()).await
    }

    async fn stop(&mut self) {
        node::stop(self.node.take()).await;
        self.port = None;
    }
}
