use std::fmt;

use alloy_primitives::U256;
use async_trait::async_trait;

/// A local node that forks a chain. It is stopped when it is dropped.
#[async_trait]
pub trait LocalForkManager: fmt::Debug + Send + Sync {
    /// Starts the node, and returns once its URL is known.
    async fn start(&mut self) -> Result<(), ForkError>;

    /// Its URL on loopback. Empty before it has started.
    fn rpc_url(&self) -> &str;

    /// Waits until it answers. Fails at once if it dies.
    async fn wait_ready(&self) -> Result<(), ForkError>;

    /// Adds to an account's balance, in the chain's smallest unit, and confirms that by reading it.
    async fn fund_account(&self, address: &str, amount: U256) -> Result<(), ForkError>;

    /// Runs a transaction in the chain's wire form on the fork's state, which stays as it was.
    async fn simulate(&self, raw: &[u8]) -> Result<Simulation, ForkError>;

    /// Resolves if the node ends by itself.
    async fn died(&self) -> ForkError;

    /// Stops the node, and all that it started.
    async fn stop(&mut self);
}

/// What a simulated transaction did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Simulation {
    /// Why it failed or was refused, if it did not succeed.
    pub error: Option<String>,
    /// Gas, or compute units.
    pub units: Option<u64>,
}

/// Why a fork does not work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum ForkError {
    #[error("{program} is not installed; {install}")]
    Missing { program: String, install: String },
    #[error("{program} {cause}; its last output was:\n{output}")]
    Stopped {
        program: String,
        cause: String,
        output: String,
    },
    #[error("the fork failed at {action}: {cause}")]
    Failed { action: String, cause: String },
    #[error("this fork cannot {0}")]
    Unsupported(&'static str),
}
