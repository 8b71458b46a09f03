//! Replaying blocks on state that is loaded as it turns out to be needed.

mod audit;
mod codes;
mod loaded;
mod past;
mod replayer;
mod rounds;

use alloy_primitives::Log;
use chaintape_core::{Block, HistoryError, Transaction};

pub use self::{past::PastState, replayer::Replayer};
use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Rules, RulesError, State};

/// Draws a finding from each verified transaction.
///
/// It may be shown a transaction several times, on placeholder state, to learn what it reads. Only the finding from
/// true state is kept, so it must have no other effect.
pub trait Examiner: Send + Sync + 'static {
    /// What it finds.
    type Finding: Send + Sync + 'static;

    /// Whether it needs the journal of a transaction with these calls and logs.
    fn wants_journal(&self, _calls: &CallTree, _logs: &[Log]) -> bool {
        false
    }

    /// Whether a finding says more than the receipt does. If so, carried state that it rests on is checked against
    /// the node.
    fn rests_on_state(_finding: &Self::Finding) -> bool {
        true
    }

    /// Whether a finding that does not rest on state still says what the transaction did not call.
    fn rests_on_calls(_finding: &Self::Finding) -> bool {
        false
    }

    /// Looks at one transaction.
    fn examine(&self, tx: &Executed<'_>) -> Self::Finding;
}

/// A transaction whose replay matches its receipt.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Executed<'a> {
    /// The block's rules.
    pub rules: &'a Rules,
    /// The chain's way of executing it.
    pub profile: &'a dyn ChainProfile,
    /// The transaction.
    pub transaction: &'a Transaction,
    /// Its place in the block.
    pub index: usize,
    /// What it did.
    pub execution: &'a Execution,
    /// The state just before it.
    pub before: &'a dyn State,
}

/// What became of one transaction.
#[derive(Debug)]
pub enum Replayed<F> {
    /// It matches its receipt. There is a finding unless it only led up to the one that was asked for.
    Verified(Option<F>),
    /// It differs from its receipt.
    Diverged {
        /// How.
        divergence: Divergence,
        /// What the replay did, if it ran at all.
        calls: CallTree,
    },
    /// It could not be run.
    Failed(ExecError),
    /// It was not run, because the state before it is unknown.
    Unreached,
}

/// A replayed block.
#[derive(Debug)]
pub struct BlockReplay<F> {
    /// The block, up to the last transaction that was asked for.
    pub block: Block,
    /// Its rules.
    pub rules: Rules,
    /// One for each of the block's transactions.
    pub transactions: Vec<Replayed<F>>,
    /// How many round trips its state took.
    pub rounds: u32,
    listed_gas: u64,
}

impl<F> BlockReplay<F> {
    /// The gas of all its receipts, if its header says otherwise. Transactions that a node leaves out have no receipt
    /// to differ from.
    pub fn stray_gas(&self) -> Option<u64> {
        let header = &self.block.header;
        // Amsterdam's header counts gas otherwise.
        (header.slot_number.is_none() && self.listed_gas != header.gas_used).then_some(self.listed_gas)
    }
}

/// Why a block could not be replayed at all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// The block could not be fetched.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// Its header does not fit the rules.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// What precedes its first transaction failed.
    #[error("before the first transaction: {0}")]
    Prelude(ExecError),
}
