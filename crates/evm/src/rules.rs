//! The rules that one block runs under.

use std::sync::Arc;

use alloy_primitives::U256;
use chaintape_history::Header;
use revm::{
    context::{BlockEnv, CfgEnv},
    context_interface::block::BlobExcessGasAndPrice,
    primitives::hardfork::SpecId,
};
use serde::Serialize;

use crate::EvmExtension;

/// The rules and environment of one block.
#[derive(Debug, Clone)]
pub struct Rules {
    /// The hard fork's name.
    pub fork: String,
    /// How the fork was chosen.
    pub choice: ForkChoice,
    /// revm's configuration.
    pub cfg: CfgEnv,
    /// The block environment that opcodes see.
    pub block: BlockEnv,
    /// How the chain's EVM differs from Ethereum's.
    pub extension: Option<Arc<dyn EvmExtension>>,
}

impl Rules {
    /// Builds the rules of a scheduled fork from its `SpecId` and a header. The blob fee is left at
    /// its minimum.
    pub fn new(fork: impl ToString, spec: SpecId, chain_id: u64, header: &Header) -> Self {
        let mut cfg = CfgEnv::new_with_spec(spec).with_chain_id(chain_id);
        // Dev nodes mine transactions that these checks refuse, and a mined transaction has passed
        // its own chain's checks already.
        cfg.disable_eip3607 = true;
        cfg.disable_block_gas_limit = true;
        if spec == SpecId::OSAKA {
            cfg.tx_gas_limit_cap = Some(u64::MAX);
        }
        let is_merged = spec >= SpecId::MERGE;
        let block = BlockEnv {
            number: U256::from(header.number),
            beneficiary: header.miner,
            timestamp: U256::from(header.timestamp),
            gas_limit: header.gas_limit,
            basefee: header
                .base_fee_per_gas
                .filter(|_| spec >= SpecId::LONDON)
                .unwrap_or_default()
                .to(),
            difficulty: header.difficulty.filter(|_| !is_merged).unwrap_or_default(),
            prevrandao: is_merged.then(|| header.mix_hash.unwrap_or_default()),
            blob_excess_gas_and_price: (spec >= SpecId::CANCUN).then_some(BlobExcessGasAndPrice {
                excess_blob_gas: 0,
                blob_gasprice: 1,
            }),
            slot_num: header.slot_number.unwrap_or_default().to(),
        };
        Self {
            fork: fork.to_string(),
            choice: ForkChoice::Scheduled,
            cfg,
            block,
            extension: None,
        }
    }

    /// The block's number as its contracts see it. On Arbitrum that is the number of a block of
    /// Ethereum.
    pub fn number_seen(&self) -> U256 {
        self.block.number.wrapping_sub(
            self.extension
                .as_ref()
                .map_or(U256::ZERO, |chain| chain.number_offset()),
        )
    }

    /// The EVM version.
    pub fn spec(&self) -> SpecId {
        self.cfg.spec
    }
}

/// How a block's hard fork was chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ForkChoice {
    /// The fork is from the chain's schedule.
    Scheduled,
    /// The fork is the newest that the header's fields allow.
    Inferred,
    /// The user named the fork.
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
    Unmodelled(String),
}
