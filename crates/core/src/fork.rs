//! The [`LocalForkManager`] trait, for local nodes such as Anvil that fork a chain.

use std::fmt;

use alloy_primitives::U256;
use async_trait::async_trait;

/// A local node that forks a chain. It is stopped when it is dropped.
#[async_trait]
pub trait LocalForkManager: fmt::Debug + Send + Sync {
    /// Starts the node, and returns once its URL is known.
    async fn start(&mut self) -> Result<(), ForkError>;

    /// The node's URL on loopback. It is empty until the node has started.
    fn rpc_url(&self) -> &str;

    /// Waits until the node answers requests. Fails at once if the node exits.
    async fn wait_ready(&self) -> Result<(), ForkError>;

    /// Adds to an account's balance, in the chain's smallest unit, and reads it back to confirm.
    async fn fund_account(&self, address: &str, amount: U256) -> Result<(), ForkError>;

    /// Simulates a transaction, given in the chain's wire format, without changing the fork's
    /// state.
    async fn simulate(&self, raw: &[u8]) -> Result<Simulation, ForkError>;

    /// Completes if the node exits by itself.
    async fn died(&self) -> ForkError;

    /// Stops the node and all its child processes.
    async fn stop(&mut self);
}

/// The result of a simulated transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Simulation {
    /// The reason why the transaction failed or was rejected, if it did not succeed.
    pub error: Option<String>,
    /// The gas or compute units used.
    pub units: Option<u64>,
}

/// The reason why a local fork could not be started or used.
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
