//! The OP stack: OP Mainnet, Base and their testnets.

mod encoding;
mod fastlz;
mod fees;
mod handler;
mod precompiles;
mod schedule;

use alloy_primitives::{Address, U256};
use chaintape_history::{Encoding, Header, Receipt, Transaction};
use revm::{context::result::ExecutionResult, state::EvmState};

use self::{
    encoding::{DEPOSIT, OpEncoding},
    fees::Fees,
    schedule::{Fork, Schedule},
};
use super::{ChainProfile, Ethereum, Hardfork};
use crate::{Divergence, ExecError, ForkChoice, Machine, Observer, Rules, RulesError, State};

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
    fn encoding(&self) -> Option<&dyn Encoding> {
        Some(&OpEncoding)
    }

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

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        let mut machine = Machine::new(rules, state, observer);
        let result = if tx.type_id() == DEPOSIT {
            handler::deposit(&mut machine, tx)?
        } else {
            // The fees are read past the journal, so that their slots stay cold for the transaction.
            handler::with_fees(&mut machine, Ethereum::tx_env(tx)?, Fees::of(self.fork_of(rules), tx, state)?)?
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
        let divergence = Divergence::between(receipt, result);
        if divergence.is_some() || tx.type_id() == DEPOSIT {
            return Ok(divergence);
        }
        let show = |fee: Option<U256>| fee.map_or_else(|| "none".into(), |fee| fee.to_string());
        let fee = Fees::of(self.fork_of(rules), tx, before)?.l1;
        let stated = receipt.other.get("l1Fee").ok().flatten();
        Ok(Divergence::of("l1Fee", show(stated.or(fee.is_zero().then_some(fee))), show(Some(fee))))
    }
}
