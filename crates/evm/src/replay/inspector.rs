//! What a replay shows of each transaction, and to whom.

use std::ops::Range;

use alloy_primitives::Log;
use chaintape_history::{Block, Receipt, Transaction};

use crate::{
    CallTree, ChainProfile, Divergence, ExecError, Execution, Overlay, Position, Rules, State,
};

/// Draws a finding from each verified transaction.
///
/// It may be shown a transaction several times, on placeholder state, to learn what it reads. Only the finding from
/// true state is kept, so it must have no other effect.
pub trait TxInspector: Send + Sync + 'static {
    /// What it finds.
    type Finding: Send + Sync + 'static;

    /// The transactions of a block that it wants to see. Those before them run too. Those after them are left out,
    /// unless the next block runs on their changes or a cassette is to have all of the block.
    fn part_of(&self, block: &Block) -> Range<usize> {
        0..block.transactions.len()
    }

    /// Whether it needs the journal of a transaction with these calls and logs.
    fn wants_journal(&self, _calls: &CallTree, _logs: &[Log]) -> bool {
        false
    }

    /// Whether a finding says more than the receipt does. If so, the state that was read for it is confirmed.
    fn rests_on_state(_finding: &Self::Finding) -> bool {
        true
    }

    /// Whether a finding depends on the earlier ones. If so, segments run one after the other.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Takes a finding from true state, before the next is made. A segment that runs again starts over with its first.
    fn settle(&self, _finding: &mut Self::Finding) {}

    /// Looks at one transaction.
    fn examine(&self, tx: &Executed<'_>) -> Self::Finding;
}

/// The inspector of a replay that only verifies.
impl TxInspector for () {
    type Finding = ();

    fn rests_on_state((): &()) -> bool {
        false
    }

    fn examine(&self, _: &Executed<'_>) {}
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
    /// Those before it in the block.
    pub earlier: &'a [(Transaction, Receipt)],
    /// What it did.
    pub execution: &'a Execution,
    /// The state just before it.
    pub before: &'a dyn State,
}

impl Executed<'_> {
    /// Its block, and its place in that.
    pub fn position(&self) -> Position {
        (self.rules.block.number.saturating_to(), self.index)
    }

    /// What `work` gives on the state just after it.
    pub fn after<T>(&self, work: impl FnOnce(&dyn State) -> T) -> T {
        let mut changes = Overlay::default();
        changes.commit(&self.execution.changes, self.rules.spec());
        work(&changes.over(self.before))
    }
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
        /// What is likely to have caused it, as a sentence.
        cause: String,
        /// What the replay did, if it ran at all.
        calls: CallTree,
    },
    /// It could not be run.
    Failed(ExecError),
    /// It was not run, because the state before it is unknown.
    Unreached,
}
