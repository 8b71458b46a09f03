//! Chooses and starts the node of a local fork.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chaintape_core::{Chain, ForkError, LocalForkManager, Transport, TransportError};
use chaintape_forks::{AnvilManager, CommandManager, Cue, ForkConfig, Readiness, SurfpoolManager};
use chaintape_vcr::{LiveOptions, LiveTransport};
use serde::Deserialize;

use crate::values::{Pattern, Seconds};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Which node forks a chain, and how.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ForkSettings {
    /// The block to fork at.
    pub block: Option<u64>,
    /// The port to listen on.
    #[serde(skip)]
    pub port: Option<u16>,
    /// The path of Anvil or Surfpool, if it is not on `PATH`.
    pub program: Option<PathBuf>,
    /// Further arguments for that program.
    pub args: Vec<String>,
    /// The command of any other node, which replaces Anvil or Surfpool.
    pub command: Vec<String>,
    ready: Option<Ready>,
    start_timeout: Option<Seconds>,
    /// The folder that `program` and `command` are relative to.
    #[serde(skip)]
    pub root: PathBuf,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ready {
    Line(Pattern),
    Path(String),
    Method(String),
}

/// A transport to a node on this machine.
pub(crate) fn connect_locally(url: &str) -> Result<Arc<dyn Transport>, TransportError> {
    let endpoint = url
        .parse()
        .map_err(|error| TransportError::Invalid(format!("{error}")))?;
    // A fork answers only once it has fetched all that a request reads.
    let options = LiveOptions {
        timeout: Duration::from_secs(600),
        ..LiveOptions::default()
    };
    Ok(Arc::new(LiveTransport::new(endpoint, &options)?))
}

impl ForkSettings {
    /// Starts a fork of the proxy at `upstream`, and waits until it is ready.
    pub async fn start(
        &self,
        chain: Chain,
        upstream: &str,
    ) -> Result<Box<dyn LocalForkManager>, ForkError> {
        let root = if self.root.as_os_str().is_empty() {
            Path::new(".")
        } else {
            &self.root
        };
        let program = self.program.as_ref().map(|program| {
            if program.components().count() > 1 {
                root.join(program)
            } else {
                program.clone()
            }
        });
        let config = ForkConfig {
            upstream: upstream.into(),
            block: self.block,
            port: self.port,
            program,
            arguments: self.args.clone(),
            start_timeout: self
                .start_timeout
                .map_or(START_TIMEOUT, |seconds| seconds.0),
            connect: Arc::new(connect_locally),
        };
        let mut manager: Box<dyn LocalForkManager> = match chain {
            _ if !self.command.is_empty() => {
                let readiness = match self.ready.clone() {
                    None => Readiness::Port,
                    Some(Ready::Line(line)) => Readiness::Output(Cue::Line(line.0)),
                    Some(Ready::Path(path)) => Readiness::Path(path),
                    Some(Ready::Method(method)) => Readiness::Method(method),
                };
                Box::new(CommandManager::new(
                    config,
                    self.command.clone(),
                    root.into(),
                    readiness,
                ))
            }
            Chain::Ethereum => Box::new(AnvilManager::new(config)),
            Chain::Solana => Box::new(SurfpoolManager::new(config)),
            Chain::Sui | Chain::Tron => {
                let install = format!("give the `command` of one under [{chain}.fork]");
                return Err(ForkError::Missing {
                    program: format!("a node to fork {chain}"),
                    install,
                });
            }
        };
        manager.start().await?;
        manager.wait_ready().await?;
        Ok(manager)
    }
}
