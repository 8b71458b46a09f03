//! The hook through which callers see each replayed transaction.

use std::ops::Range;

use alloy_primitives::Log;
use chaintape_history::{Block, Receipt, Transaction};

use crate::{
    CallTree, ChainProfile, Divergence, ExecError, Execution, Overlay, Position, Rules, State,
};

/// Computes a finding from each verified transaction.
///
/// A transaction may be shown to it several times, on placeholder state, to learn what it reads.
/// Only the finding on true state is kept, so [`inspect`](Self::inspect) must have no side effects.
pub trait TxInspector: Send + Sync + 'static {
    /// The result of examining one transaction.
    type Finding: Send + Sync + 'static;

    /// The indices of the block's transactions to inspect. Earlier ones are executed too. Later
    /// ones are skipped, unless the next block runs on their changes or a cassette is being
    /// recorded.
    fn part_of(&self, block: &Block) -> Range<usize> {
        0..block.transactions.len()
    }

    /// Whether the inspector needs the journal of a transaction with these calls and logs.
    fn wants_journal(&self, _calls: &CallTree, _logs: &[Log]) -> bool {
        false
    }

    /// Whether a finding depends on state that the receipt does not verify. If so, what was read
    /// for it is confirmed with the node.
    fn depends_on_state(_finding: &Self::Finding) -> bool {
        true
    }

    /// Whether a finding depends on the earlier ones. If so, segments run one after the other.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Accepts a finding on true state, before the next is computed. A segment that is run again
    /// starts over from its first transaction.
    fn settle(&self, _finding: &mut Self::Finding) {}

    /// Computes the finding of one transaction.
    fn inspect(&self, tx: &Executed<'_>) -> Self::Finding;
}

/// The inspector of a replay that only verifies.
impl TxInspector for () {
    type Finding = ();

    fn depends_on_state((): &()) -> bool {
        false
    }

    fn inspect(&self, _: &Executed<'_>) {}
}

/// A transaction whose replay matches its receipt.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Executed<'a> {
    /// The block's rules.
    pub rules: &'a Rules,
    /// The profile that executed the transaction.
    pub profile: &'a dyn ChainProfile,
    /// The transaction.
    pub transaction: &'a Transaction,
    /// The transaction's index in its block.
    pub index: usize,
    /// The block's earlier transactions, with their receipts.
    pub earlier: &'a [(Transaction, Receipt)],
    /// The transaction's result, calls and changes.
    pub execution: &'a Execution,
    /// The state just before the transaction.
    pub before: &'a dyn State,
}

impl Executed<'_> {
    /// The transaction's block number and index.
    pub fn position(&self) -> Position {
        (self.rules.block.number.saturating_to(), self.index)
    }

    /// Runs `work` on the state just after the transaction.
    pub fn after<T>(&self, work: impl FnOnce(&dyn State) -> T) -> T {
        let mut changes = Overlay::default();
        changes.commit(&self.execution.changes, self.rules.spec());
        work(&changes.over(self.before))
    }
}

/// The outcome of replaying one transaction.
#[derive(Debug)]
pub enum Replayed<F> {
    /// The transaction matches its receipt. It has no finding if it was executed only to reach a
    /// later one.
    Verified(Option<F>),
    /// The transaction differs from its receipt.
    Diverged {
        /// The first difference.
        divergence: Divergence,
        /// The likely cause, as a sentence.
        cause: String,
        /// The call tree of the replay, which is empty if the transaction was refused.
        calls: CallTree,
    },
    /// The transaction could not be executed.
    Failed(ExecError),
    /// The transaction was not executed, because the state before it is unknown.
    Unreached,
}
