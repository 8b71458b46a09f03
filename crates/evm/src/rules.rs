//! The rules that one block runs under.

use revm::{
    context::{BlockEnv, CfgEnv},
    precompile::Precompiles,
    primitives::hardfork::SpecId,
};
use serde::Serialize;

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
}

/// How a block's hard fork was chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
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
