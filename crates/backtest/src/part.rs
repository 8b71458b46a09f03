//! Leaving out the end of a block, where the node's traces show that nothing there concerns the contracts.

use std::{collections::HashMap, ops::Range, sync::Arc};

use alloy_primitives::Log;
use chaintape_evm::{CallTree, Executed, TxInspector};
use chaintape_history::Block;
use parking_lot::Mutex;

use crate::survey::Step;

/// An inspector that wants of each block only what its step does.
pub(crate) struct Narrowed<E> {
    pub(crate) inspector: Arc<E>,
    /// The steps of the blocks in flight.
    pub(crate) steps: Mutex<HashMap<u64, Step>>,
}

impl<E: TxInspector> TxInspector for Narrowed<E> {
    type Finding = E::Finding;

    fn part_of(&self, block: &Block) -> Range<usize> {
        self.steps
            .lock()
            .get(&block.header.number)
            .map_or(0..block.transactions.len(), |step| step.part_of(block))
    }

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.inspector.wants_journal(calls, logs)
    }

    fn rests_on_state(finding: &E::Finding) -> bool {
        E::rests_on_state(finding)
    }

    fn is_ordered(&self) -> bool {
        self.inspector.is_ordered()
    }

    fn settle(&self, finding: &mut E::Finding) {
        self.inspector.settle(finding);
    }

    fn examine(&self, tx: &Executed<'_>) -> E::Finding {
        self.inspector.examine(tx)
    }
}
