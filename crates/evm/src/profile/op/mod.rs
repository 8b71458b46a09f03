//! The OP stack: OP Mainnet, Base and their testnets.

mod fastlz;
mod fees;
mod handler;
mod precompiles;
mod schedule;

use alloy_primitives::{Address, U256};
use chaintape_core::{Header, Receipt, Transaction};
use revm::{context::result::ExecutionResult, state::EvmState};

use self::{
    fees::Fees,
    schedule::{Fork, Schedule},
};
use super::{ChainProfile, Ethereum, ForkChoice, Hardfork, Rules, RulesError};
use crate::{Divergence, ExecError, Machine, State};

pub(super) const DEPOSIT: u8 = 0x7e;

/// The profile of OP Mainnet, Base, OP Sepolia and Base Sepolia.
#[derive(Debug, Clone)]
pub struct OpStack {
    chain_id: u64,
    schedule: Schedule,
    forced: Option<Hardfork>,
}

impl OpStack {
    /// The profile for this chain id, if it is one of the four. `forced` replaces the EVM's version, not the fees.
    pub fn new(chain_id: u64, forced: Option<Hardfork>) -> Option<Self> {
        Some(Self { chain_id, schedule: Schedule::of(chain_id)?, forced })
    }

    fn fork_of(&self, rules: &Rules) -> Fork {
        self.schedule.at(rules.block.timestamp.saturating_to())
    }

    fn ethereum(&self, fork: Fork) -> Ethereum {
        Ethereum::new(self.chain_id, Some(self.forced.unwrap_or_else(|| Hardfork::of(fork.spec()))))
    }
}

impl ChainProfile for OpStack {
    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        if header.number < self.schedule.first_block && self.forced.is_none() {
            return Err(RulesError::Unmodelled("OP Mainnet before Bedrock (block 105235063)"));
        }
        let fork = self.schedule.at(header.timestamp);
        let rules = self.ethereum(fork).rules(header)?;
        if self.forced.is_some() {
            return Ok(rules);
        }
        let precompiles = precompiles::of(fork);
        Ok(Rules { fork: format!("{fork:?}"), choice: ForkChoice::Scheduled, precompiles, ..rules })
    }

    fn begin_block(&self, header: &Header, rules: &Rules, state: &dyn State) -> Result<EvmState, ExecError> {
        self.ethereum(self.fork_of(rules)).begin_block(header, rules, state)
    }

    fn changed_at_end(&self, _: &Header, _: &Rules) -> Option<Vec<Address>> {
        Some(Vec::new())
    }

    fn transact(&self, machine: &mut Machine<'_>, tx: &Transaction) -> Result<ExecutionResult, ExecError> {
        if tx.type_id() == DEPOSIT {
            return handler::deposit(machine, tx);
        }
        let context = &machine.evm.ctx;
        let fork = self.schedule.at(context.block.timestamp.saturating_to());
        let env = Ethereum::tx_env(tx)?;
        // Read past the journal, so that the slots stay cold for the transaction.
        let fees = Fees::of(fork, tx, context.journaled_state.database.0)?;
        handler::with_fees(machine, env, fees)
    }

    fn verify(
        &self,
        rules: &Rules,
        (tx, receipt): &(Transaction, Receipt),
        before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        if tx.type_id() == DEPOSIT {
            return Ok(None);
        }
        let show = |fee: Option<U256>| fee.map_or_else(|| "none".into(), |fee| fee.to_string());
        let fee = Fees::of(self.fork_of(rules), tx, before)?.l1;
        Ok(Divergence::of("l1Fee", show(receipt.l1_fee.or(fee.is_zero().then_some(fee))), show(Some(fee))))
    }
}
