//! The trait that each chain implements.

use std::fmt;

use alloy_primitives::{Address, U256};
use chaintape_history::{Block, Encoding, Header, Receipt, Transaction};
use revm::{context::result::ExecutionResult, state::EvmState};

use crate::{Divergence, ExecError, Observer, Rules, RulesError, State, machine::signer_of};

/// Where a chain's rules come from. No receipt shows where fees go, so the balances after a replay
/// are compared with the node's, as often as this calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// The rules are built in. One block of a run is compared.
    Known,
    /// The rules come from a genesis file. Every block is compared for which the node has the
    /// state.
    Genesis,
    /// The rules are assumed to be Ethereum's. Every block is compared, and there is no verdict if
    /// none can be.
    Assumed,
}

/// A chain's rules, fees and transaction types.
///
/// Nothing else in a replay knows which EVM runs a transaction. A chain that is like Ethereum runs
/// a [`Machine`](crate::Machine), with its own [`Fees`](crate::Fees) and
/// [`EvmExtension`](crate::EvmExtension). Any other builds the EVM that it needs.
pub trait ChainProfile: fmt::Debug + Send + Sync {
    /// The encoding by which the chain hashes its blocks. With `None` they cannot be proven, and
    /// the report says so.
    fn encoding(&self) -> Option<&dyn Encoding>;

    /// The source of the chain's rules, which decides how often balances are compared with the
    /// node's.
    fn provenance(&self) -> Provenance {
        Provenance::Known
    }

    /// The first block that this profile models, and a name for the era before it.
    fn first_block(&self) -> Option<(u64, String)> {
        None
    }

    /// The number of blocks between two samples of state in a search, for a chain with too many
    /// blocks to read after each.
    fn sampling_interval(&self) -> Option<u64> {
        None
    }

    /// The rules and environment of the block with this header.
    fn rules(&self, header: &Header) -> Result<Rules, RulesError>;

    /// The rules of a whole block, for chains on which its transactions say more than its header.
    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        self.rules(&block.header)
    }

    /// The rules of the other forks that the header allows, the nearest to `rules` first.
    fn other_rules(&self, _header: &Header, _rules: &Rules) -> Vec<Rules> {
        Vec::new()
    }

    /// Returns the state changes that precede the block's first transaction, such as system calls.
    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError>;

    /// Runs a transaction, fees included, and returns its result with everything that it read or
    /// changed.
    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError>;

    /// The accounts that change after the block's last transaction. With `None` they are unknown,
    /// and no state is carried into the next block.
    fn changed_at_end(&self, _block: &Block, _rules: &Rules) -> Option<Vec<Address>> {
        None
    }

    /// A contract that receives all fees. A node that lacks it serves only the state that the EVM
    /// reads, so its balances are not compared.
    fn fee_vault(&self) -> Option<Address> {
        None
    }

    /// Whether post-block changes, such as withdrawals and rewards, can take an account's balance
    /// from `left` after the last transaction to `end`.
    fn may_end_with(
        &self,
        _block: &Block,
        _rules: &Rules,
        _account: Address,
        [left, end]: [U256; 2],
    ) -> bool {
        left == end
    }

    /// The first way in which a result differs from the receipt. `before` is the state that the
    /// transaction ran on.
    fn compare(
        &self,
        _rules: &Rules,
        (_, receipt): &(Transaction, Receipt),
        result: &ExecutionResult,
        _before: &dyn State,
    ) -> Result<Option<Divergence>, ExecError> {
        Ok(Divergence::between(receipt, result))
    }

    /// Whether the transaction's signature recovers to another account than its `from`. No root
    /// commits to that field.
    fn is_forged(&self, tx: &Transaction) -> bool {
        let Some(((hash, parity), (r, s))) = tx
            .signing_hash()
            .zip(tx.r.zip(tx.s))
            .filter(|_| !tx.is_impersonated())
        else {
            return false;
        };
        signer_of(&hash, parity, r, s) != Some(tx.from)
    }
}

/// The difference between a computed L1 fee and the one in a receipt.
pub(super) fn compare_l1_fee(receipt: &Receipt, fee: U256) -> Option<Divergence> {
    let show = |fee: Option<U256>| fee.map_or_else(|| "none".into(), |fee| fee.to_string());
    let stated = receipt.other.get("l1Fee").ok().flatten();
    Divergence::of(
        "l1Fee",
        show(stated.or(fee.is_zero().then_some(fee))),
        show(Some(fee)),
    )
}

/// The error of a transaction that needs something which is not modelled.
pub(super) fn unmodelled(what: impl fmt::Display) -> ExecError {
    ExecError::Unsupported(format!("it needs {what}, which is not modelled"))
}
