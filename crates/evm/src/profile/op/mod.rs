//! The OP stack: the chains of the superchain registry that run its standard rules, and Base.

mod deposit;
mod encoding;
mod fastlz;
mod fees;
mod precompiles;
mod schedule;

use std::sync::Arc;

use alloy_primitives::{Address, U256, address, uint};
use chaintape_history::{Block, Encoding, Genesis, Header, Receipt, Transaction};
use revm::{
    context::result::{ExecutionResult, Output, ResultGas, SuccessReason},
    state::EvmState,
};

use self::{
    encoding::{DEPOSIT, OpEncoding, POST_EXECUTION},
    fees::OpFees,
    schedule::{Fork, Schedule},
};
use super::{ChainProfile, Ethereum, Hardfork, Provenance, compare_l1_fee, unmodelled};
use crate::{
    Divergence, EvmExtension, ExecError, ForkChoice, Machine, Observer, Rules, RulesError, State,
};

/// The proxy whose implementation is installed by the first block of Denim.
const BASE_TIME: Address = address!("4200000000000000000000000000000000000030");
const IMPLEMENTATION: U256 =
    uint!(0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc_U256);

#[derive(Debug, Clone)]
pub(super) struct OpStack {
    chain_id: u64,
    schedule: Schedule,
    provenance: Provenance,
    /// A fork that the user forced. It replaces the EVM version and the precompiles, but not the
    /// fees.
    forced: Option<Hardfork>,
}

/// The EVM extension under a forced fork, which changes nothing.
#[derive(Debug)]
struct Unextended;

impl EvmExtension for Unextended {}

impl OpStack {
    pub(super) fn new(chain_id: u64, forced: Option<Hardfork>) -> Option<Self> {
        Some(Self {
            chain_id,
            schedule: Schedule::of(chain_id)?,
            provenance: Provenance::Known,
            forced,
        })
    }

    pub(super) fn of_genesis(
        genesis: &Genesis,
        forced: Option<Hardfork>,
    ) -> Result<Self, RulesError> {
        let schedule = Schedule::of_genesis(genesis)?;
        Ok(Self {
            chain_id: genesis.chain_id,
            schedule,
            provenance: Provenance::Genesis,
            forced,
        })
    }

    /// The OP-stack fork of these rules, or `None` for a block that a dev node mined under
    /// Ethereum's.
    fn fork_of(&self, rules: &Rules) -> Option<Fork> {
        rules
            .extension
            .as_ref()
            .map(|_| self.schedule.at(rules.block.timestamp.saturating_to()))
    }

    fn ethereum(&self) -> Ethereum {
        Ethereum::new(self.chain_id, self.forced)
    }
}

impl ChainProfile for OpStack {
    fn encoding(&self) -> Option<&dyn Encoding> {
        Some(&OpEncoding)
    }

    fn provenance(&self) -> Provenance {
        self.provenance
    }

    fn first_block(&self) -> Option<(u64, String)> {
        self.forced.is_none().then(|| {
            (
                self.schedule.first_block,
                format!("{} before Bedrock", self.schedule.name),
            )
        })
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        if self.forced.is_some() {
            return Ok(Rules {
                extension: Some(Arc::new(Unextended)),
                ..self.ethereum().rules(header)?
            });
        }
        let fork = self.schedule.at(header.timestamp);
        // A chain may have forked without telling the registry.
        if Hardfork::of(fork.spec()).is_older_than(header) {
            let name = self.schedule.name;
            return Err(RulesError::Unmodelled(format!(
                "{name} after {fork:?}, without the --genesis that dates its forks,"
            )));
        }
        let rules = Ethereum::new(self.chain_id, Some(Hardfork::of(fork.spec()))).rules(header)?;
        Ok(Rules {
            fork: format!("{fork:?}"),
            choice: ForkChoice::Scheduled,
            extension: Some(Arc::new(fork)),
            ..rules
        })
    }

    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        // Every real OP-stack block begins with a deposit, so one without was mined by a dev node.
        match block.transactions.first() {
            Some((tx, receipt))
                if tx.type_id() == DEPOSIT || receipt.other.0.contains_key("l1Fee") =>
            {
                self.rules(&block.header)
            }
            _ => self.ethereum().rules_of(block),
        }
    }

    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError> {
        if self.fork_of(rules) == Some(Fork::Denim)
            && state.storage(BASE_TIME, IMPLEMENTATION)?.is_zero()
        {
            return Err(unmodelled(
                "the contract that the first block of Base's Denim fork installs",
            ));
        }
        self.ethereum().begin_block(header, rules, state)
    }

    fn changed_at_end(&self, _: &Block, _: &Rules) -> Option<Vec<Address>> {
        Some(Vec::new())
    }

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        let Some(fork) = self.fork_of(rules) else {
            return self.ethereum().execute(rules, state, tx, observer);
        };
        let mut machine = Machine::new(rules, state, observer);
        let result = match tx.type_id() {
            DEPOSIT => deposit::run(&mut machine, tx)?,
            POST_EXECUTION => {
                let gas = ResultGas::default();
                let output = Output::Call(Default::default());
                ExecutionResult::Success {
                    reason: SuccessReason::Stop,
                    gas,
                    logs: Vec::new(),
                    output,
                }
            }
            // The fee slots are read from `state` and not through the journal, so that they stay
            // cold for the transaction.
            _ => machine.transact_with(Ethereum::tx_env(tx)?, &OpFees::of(fork, tx, state)?)?,
        };
        Ok((result, machine.finish()))
    }

    fn compare(
        &self,
        rules: &Rules,
        (tx, receipt): &(Transaction, Receipt),
        result: &ExecutionResult,
        before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        if receipt
            .other
            .get::<U256>("opGasRefund")
            .is_ok_and(|refund| refund.is_some_and(|gas| !gas.is_zero()))
        {
            return Err(unmodelled(
                "a gas refund by the sequencer, of the Lagoon fork",
            ));
        }
        match (Divergence::between(receipt, result), self.fork_of(rules)) {
            (None, Some(fork)) if ![DEPOSIT, POST_EXECUTION].contains(&tx.type_id()) => {
                Ok(compare_l1_fee(receipt, OpFees::of(fork, tx, before)?.l1))
            }
            (divergence, _) => Ok(divergence),
        }
    }
}
