//! Scroll and Scroll Sepolia.

mod evm;
mod fees;

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U64};
use chaintape_history::{
    Block, Encoding, EthereumEncoding, Header, Receipt, Transaction, envelope,
};
use revm::{context::result::ExecutionResult, primitives::hardfork::SpecId, state::EvmState};

use self::{
    evm::ScrollEvm,
    fees::{FEE_VAULT, L1Fee},
};
use super::{
    ChainProfile, Ethereum, compare_l1_fee, ethereum::store_parent_hash, transaction::l1_tx_env,
    unmodelled,
};
use crate::{Divergence, ExecError, Machine, Observer, Rules, RulesError, State, fees::Prepaid};

/// The type of a transaction that was sent, and paid for, on L1.
const L1_MESSAGE: u8 = 0x7e;

/// Scroll's forks that change execution, oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fork {
    Archimedes,
    Bernoulli,
    Curie,
    EuclidV2,
    Feynman,
    Galileo,
    GalileoV2,
}

#[derive(Debug, Clone)]
pub(super) struct Scroll {
    chain_id: u64,
    /// The first blocks of Bernoulli and Curie.
    blocks: [u64; 2],
    /// The first timestamps of the later forks.
    times: [u64; 4],
}

impl Scroll {
    pub(super) fn new(chain_id: u64) -> Option<Self> {
        let (blocks, times) = match chain_id {
            534_352 => (
                [5_220_340, 7_096_836],
                [1_745_305_200, 1_755_576_000, 1_765_868_400, 1_766_041_200],
            ),
            534_351 => (
                [3_747_132, 4_740_239],
                [1_741_852_800, 1_753_167_600, 1_764_054_000, 1_764_831_600],
            ),
            _ => return None,
        };
        Some(Self {
            chain_id,
            blocks,
            times,
        })
    }

    fn fork_at(&self, number: u64, timestamp: u64) -> Fork {
        let has_begun = self
            .blocks
            .iter()
            .map(|first| *first <= number)
            .chain(self.times.map(|first| first <= timestamp));
        let forks = [
            Fork::Bernoulli,
            Fork::Curie,
            Fork::EuclidV2,
            Fork::Feynman,
            Fork::Galileo,
            Fork::GalileoV2,
        ];
        forks
            .into_iter()
            .zip(has_begun)
            .filter_map(|(fork, has_begun)| has_begun.then_some(fork))
            .max()
            .unwrap_or(Fork::Archimedes)
    }

    fn fork_of(&self, rules: &Rules) -> Fork {
        self.fork_at(
            rules.block.number.saturating_to(),
            rules.block.timestamp.saturating_to(),
        )
    }
}

impl Encoding for Scroll {
    /// From EuclidV2 on, the sequencer's signature is not a part of the header.
    fn header_hash(&self, header: &Header) -> B256 {
        if self.fork_at(header.number, header.timestamp) < Fork::EuclidV2 {
            return EthereumEncoding.header_hash(header);
        }
        EthereumEncoding.header_hash(&Header {
            extra_data: Some(Bytes::new()),
            ..header.clone()
        })
    }

    fn transaction(&self, tx: &Transaction) -> Option<Vec<u8>> {
        if tx.type_id() != L1_MESSAGE {
            return tx.signed_bytes();
        }
        let index: U64 = tx.other.get("queueIndex").ok()??;
        Some(envelope(
            L1_MESSAGE,
            &[&index, &tx.gas, &tx.to?, &tx.value, &tx.input, &tx.from],
        ))
    }
}

impl ChainProfile for Scroll {
    fn encoding(&self) -> Option<&dyn Encoding> {
        Some(self)
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        let fork = self.fork_at(header.number, header.timestamp);
        // Each fork maps to the oldest `SpecId` that has all its opcodes and transaction types.
        let spec = match fork {
            Fork::Archimedes | Fork::Bernoulli => SpecId::SHANGHAI,
            Fork::Curie => SpecId::CANCUN,
            Fork::EuclidV2 | Fork::Feynman => SpecId::PRAGUE,
            Fork::Galileo | Fork::GalileoV2 => SpecId::OSAKA,
        };
        let mut rules = Rules::new(format!("{fork:?}"), spec, self.chain_id, header);
        rules.cfg.disable_eip7623 = fork < Fork::Feynman;
        rules.block.beneficiary = FEE_VAULT;
        rules.block.prevrandao = Some(B256::ZERO);
        rules.extension = Some(Arc::new(ScrollEvm {
            fork,
            chain_id: self.chain_id,
            stated_fees: Default::default(),
        }));
        Ok(rules)
    }

    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        let rules = self.rules(&block.header)?;
        let stated = |(tx, receipt): &(Transaction, Receipt)| {
            Some((tx.hash, receipt.other.get("l1Fee").ok()??))
        };
        let stated_fees = block.transactions.iter().filter_map(stated).collect();
        let evm = ScrollEvm {
            fork: self.fork_of(&rules),
            chain_id: self.chain_id,
            stated_fees,
        };
        Ok(Rules {
            extension: Some(Arc::new(evm)),
            ..rules
        })
    }

    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError> {
        if header.number == self.blocks[1] {
            return Err(unmodelled(
                "the new gas oracle that the first block of Scroll's Curie fork installs",
            ));
        }
        if self.fork_of(rules) < Fork::Feynman {
            return Ok(EvmState::default());
        }
        store_parent_hash(header, rules, state)
    }

    fn changed_at_end(&self, _: &Block, _: &Rules) -> Option<Vec<Address>> {
        Some(Vec::new())
    }

    fn fee_vault(&self) -> Option<Address> {
        Some(FEE_VAULT)
    }

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        let mut machine = Machine::new(rules, state, observer);
        let result = if tx.type_id() == L1_MESSAGE {
            let cfg = &mut machine.context().cfg;
            cfg.disable_base_fee = true;
            cfg.disable_nonce_check = true;
            cfg.disable_eip7623 = true;
            let fees = Prepaid {
                gives_refunds: false,
            };
            match machine.transact_with(l1_tx_env(tx), &fees) {
                Err(ExecError::Invalid(reason)) => {
                    Err(unmodelled(format_args!("an invalid L1 message ({reason})")))
                }
                result => result,
            }
        } else {
            machine.transact_with(
                Ethereum::tx_env(tx)?,
                &L1Fee::of(self.fork_of(rules), rules, tx, state)?,
            )
        };
        Ok((result?, machine.finish()))
    }

    fn compare(
        &self,
        rules: &Rules,
        (tx, receipt): &(Transaction, Receipt),
        result: &ExecutionResult,
        before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        match Divergence::between(receipt, result) {
            None if tx.type_id() != L1_MESSAGE => Ok(compare_l1_fee(
                receipt,
                L1Fee::of(self.fork_of(rules), rules, tx, before)?.0,
            )),
            divergence => Ok(divergence),
        }
    }
}
