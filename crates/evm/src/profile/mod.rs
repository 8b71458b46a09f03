//! What differs from chain to chain.

mod ethereum;
mod hardfork;
mod known;
mod op;
mod transaction;

use std::fmt;

use alloy_primitives::Address;
use chaintape_history::{Block, Encoding, Header, Receipt, Transaction};
use revm::{context::result::ExecutionResult, state::EvmState};

use crate::{Divergence, ExecError, Observer, Rules, RulesError, State, machine::signer_of};

pub use self::{ethereum::Ethereum, hardfork::Hardfork, known::profile_of, op::OpStack};

/// A chain's rules, fees and transaction types.
///
/// Nothing else in a replay knows which EVM runs a transaction. A chain that is like Ethereum runs a
/// [`Machine`](crate::Machine), with its own handler if it has its own fees. Any other builds the EVM that it needs.
pub trait ChainProfile: fmt::Debug + Send + Sync {
    /// How its blocks are hashed. With `None` they cannot be proven, and the report says so.
    fn encoding(&self) -> Option<&dyn Encoding>;

    /// The rules and environment of the block with this header.
    fn rules(&self, header: &Header) -> Result<Rules, RulesError>;

    /// The same for a block whose transactions may say more than its header.
    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        self.rules(&block.header)
    }

    /// The rules of the other forks that the header allows, the nearest to `rules` first.
    fn other_rules(&self, _header: &Header, _rules: &Rules) -> Vec<Rules> {
        Vec::new()
    }

    /// What changes before the block's first transaction.
    fn begin_block(&self, header: &Header, rules: &Rules, state: &dyn State) -> Result<EvmState, ExecError>;

    /// Runs a transaction, fees included, and returns its result with everything that it read or changed.
    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError>;

    /// The accounts that change after the block's last transaction. With `None` they are unknown, and no state is
    /// carried into the next block.
    fn changed_at_end(&self, _header: &Header, _rules: &Rules) -> Option<Vec<Address>> {
        None
    }

    /// The first way in which a result differs from the receipt. `before` is the state that the transaction ran on.
    fn compare(
        &self,
        _rules: &Rules,
        (_, receipt): &(Transaction, Receipt),
        result: &ExecutionResult,
        _before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        Ok(Divergence::between(receipt, result))
    }

    /// Whether the transaction's signature is another's than that of its `from`, which no root commits to.
    fn is_forged(&self, tx: &Transaction) -> bool {
        let Some(((hash, parity), (r, s))) = tx.signing_hash().zip(tx.r.zip(tx.s)).filter(|_| !tx.is_impersonated())
        else {
            return false;
        };
        signer_of(&hash, parity, r, s) != Some(tx.from)
    }
}
