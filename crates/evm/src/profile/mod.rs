//! What differs from chain to chain.

mod ethereum;
mod hardfork;
mod known;
mod op;
mod transaction;

use std::fmt;

use alloy_primitives::Address;
use chaintape_core::{Header, Receipt, Transaction};
use revm::{
    context::{BlockEnv, CfgEnv, result::ExecutionResult},
    precompile::Precompiles,
    primitives::hardfork::SpecId,
    state::EvmState,
};
use serde::Serialize;

pub use self::{ethereum::Ethereum, hardfork::Hardfork, known::profile_of, op::OpStack};
use crate::{Divergence, ExecError, Machine, State};

/// A chain's way of executing blocks.
pub trait ChainProfile: fmt::Debug + Send + Sync {
    /// The rules and environment of the block with this header.
    fn rules(&self, header: &Header) -> Result<Rules, RulesError>;

    /// What changes before the block's first transaction.
    fn begin_block(&self, header: &Header, rules: &Rules, state: &dyn State) -> Result<EvmState, ExecError>;

    /// Runs a transaction. A chain with types or fees of its own runs its own handler on [`Machine::evm`].
    fn transact(&self, machine: &mut Machine<'_>, tx: &Transaction) -> Result<ExecutionResult, ExecError>;

    /// The accounts that change after the block's last transaction. With `None` they are unknown, and no state is
    /// carried into the next block.
    fn changed_at_end(&self, _header: &Header, _rules: &Rules) -> Option<Vec<Address>> {
        None
    }

    /// Compares what the chain's receipts hold beyond status, gas and logs.
    fn verify(
        &self,
        _rules: &Rules,
        _mined: &(Transaction, Receipt),
        _before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        Ok(None)
    }
}

/// The rules and environment of one block.
#[derive(Debug, Clone)]
pub struct Rules {
    /// The hard fork's name.
    pub fork: String,
    /// Why that fork.
    pub choice: ForkChoice,
    /// revm's configuration.
    pub cfg: CfgEnv,
    /// What the block's opcodes see.
    pub block: BlockEnv,
    /// The chain's precompiles, if they are not Ethereum's.
    pub precompiles: Option<&'static Precompiles>,
}

impl Rules {
    /// The EVM version.
    pub fn spec(&self) -> SpecId {
        self.cfg.spec
    }

    /// What about these rules could explain a divergence, to add to its message.
    pub fn doubt(&self) -> String {
        match self.choice {
            ForkChoice::Inferred => {
                format!(". {} was inferred from the header, and the chain may be on another fork", self.fork)
            }
            ForkChoice::Forced => format!(". {} was forced", self.fork),
            ForkChoice::Scheduled if self.spec() < SpecId::SPURIOUS_DRAGON => {
                ". Before Spurious Dragon gas depends on whether an empty account exists, which JSON-RPC does not tell"
                    .into()
            }
            ForkChoice::Scheduled => String::new(),
        }
    }
}

/// How a block's hard fork was chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ForkChoice {
    /// From the chain's schedule.
    Scheduled,
    /// As the newest that the header's fields allow.
    Inferred,
    /// By the user.
    Forced,
}

/// Why a block has no rules.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RulesError {
    /// The fork needs a field that the header lacks.
    #[error("the header has no `{field}`, which {fork} needs")]
    MissingField {
        /// The field, as JSON-RPC names it.
        field: &'static str,
        /// The fork.
        fork: String,
    },
    /// A field has a value that no chain can reach.
    #[error("the header's `{0}` is out of range")]
    OutOfRange(&'static str),
    /// The chain is known to have rules that are not modelled.
    #[error("the rules of {0} are not modelled, so its transactions cannot be verified")]
    Unmodelled(&'static str),
}
