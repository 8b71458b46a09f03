//! Arbitrum One, from ArbOS 10 on.
//!
//! Its operating system, ArbOS, keeps its state in the storage of one account, and changes that
//! around and between the transactions of users. [`arbos`] reads and writes it, [`pricing`] and
//! [`retryables`] are its two mechanisms, and [`precompiles`] is how contracts reach them.
//! [`system`] has the transactions that run no code.

mod arbos;
mod encoding;
mod fees;
mod precompiles;
mod pricing;
mod retryables;
mod system;

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use chaintape_history::{Block, Encoding, Header, Transaction};
use revm::{context::result::ExecutionResult, primitives::hardfork::SpecId, state::EvmState};

use self::{
    encoding::{ArbitrumEncoding, DEPOSIT, INTERNAL, SUBMIT_RETRYABLE},
    precompiles::ArbitrumEvm,
};
use super::{ChainProfile, ethereum::store_parent_hash};
use crate::{ExecError, Machine, Observer, Rules, RulesError, State};

const ARBITRUM_ONE: u64 = 42_161;
const FIRST_NITRO_BLOCK: u64 = 22_207_818;
const VERSIONS: std::ops::RangeInclusive<u64> = 10..=61;
/// The blocks between two samples of state in a search, which is about a minute.
const SAMPLING_INTERVAL: u64 = 256;

#[derive(Debug, Clone)]
pub(super) struct Arbitrum;

impl Arbitrum {
    pub(super) fn new(chain_id: u64) -> Option<Self> {
        (chain_id == ARBITRUM_ONE).then_some(Self)
    }
}

/// Builds the EVM extension from a header. Its `mixHash` holds four numbers, of which the second is
/// the L1 block number and the third the ArbOS version.
fn evm_of(number: U256, mix_hash: B256) -> ArbitrumEvm {
    let [_, version, l1_block, _] = U256::from_be_bytes(mix_hash.0).into_limbs();
    ArbitrumEvm::new(version, number.wrapping_sub(U256::from(l1_block)))
}

/// Rebuilds the EVM extension from `rules`, whose otherwise unused difficulty holds the header's
/// `mixHash`.
fn evm_in(rules: &Rules) -> ArbitrumEvm {
    let mut evm = evm_of(rules.block.number, rules.block.difficulty.into());
    evm.number_offset = rules.block.number.wrapping_sub(rules.number_seen());
    evm
}

impl ChainProfile for Arbitrum {
    fn encoding(&self) -> Option<&dyn Encoding> {
        Some(&ArbitrumEncoding)
    }

    fn first_block(&self) -> Option<(u64, String)> {
        Some((FIRST_NITRO_BLOCK, "Arbitrum One before Nitro".into()))
    }

    fn sampling_interval(&self) -> Option<u64> {
        Some(SAMPLING_INTERVAL)
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        let mix_hash = header.mix_hash.unwrap_or_default();
        let evm = evm_of(U256::from(header.number), mix_hash);
        let fork = format!("ArbOS {}", evm.version);
        let spec = match evm.version {
            _ if header.difficulty != Some(U256::ONE) => {
                return Err(RulesError::Unmodelled(
                    "a dev node's fork of Arbitrum, without --hardfork,".into(),
                ));
            }
            version if !VERSIONS.contains(&version) => return Err(RulesError::Unmodelled(fork)),
            ..11 => SpecId::MERGE,
            11..20 => SpecId::SHANGHAI,
            20..40 => SpecId::CANCUN,
            40..50 => SpecId::PRAGUE,
            50.. => SpecId::OSAKA,
        };
        let mut rules = Rules::new(fork, spec, ARBITRUM_ONE, header);
        rules.cfg.disable_eip7623 = true;
        // A Stylus program starts with 0xef, which EIP-3541 forbids.
        rules.cfg.disable_eip3541 = evm.version >= 30;
        rules.block.prevrandao = Some(B256::with_last_byte(1));
        rules.block.difficulty = mix_hash.into();
        rules.extension = Some(Arc::new(evm));
        Ok(rules)
    }

    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        if block
            .transactions
            .iter()
            .rev()
            .skip(1)
            .any(|(tx, _)| system::is_batch_report(tx))
        {
            return Err(RulesError::Unmodelled(
                "a transaction after a batch posting report".into(),
            ));
        }
        self.rules(&block.header)
    }

    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError> {
        if rules.spec() < SpecId::PRAGUE {
            return Ok(EvmState::default());
        }
        store_parent_hash(header, rules, state)
    }

    /// A batch posting report pays the poster and moves the price of L1 data. That is not modelled
    /// but read from the node, which is exact since the report ends its block.
    fn changed_at_end(&self, block: &Block, _: &Rules) -> Option<Vec<Address>> {
        block
            .transactions
            .iter()
            .all(|(tx, _)| !system::is_batch_report(tx))
            .then(Vec::new)
    }

    fn may_end_with(
        &self,
        block: &Block,
        rules: &Rules,
        _: Address,
        [left, end]: [U256; 2],
    ) -> bool {
        left == end || self.changed_at_end(block, rules).is_none()
    }

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        let mut machine = Machine::new(rules, state, observer);
        let evm = evm_in(rules);
        let result = match tx.type_id() {
            INTERNAL | DEPOSIT | SUBMIT_RETRYABLE => system::run(&mut machine, evm, tx)?,
            _ => fees::run(&mut machine, evm, tx)?,
        };
        Ok((result, machine.finish()))
    }
}
