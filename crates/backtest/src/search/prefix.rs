//! Replays only the start of a block, when the node's traces show that no later transaction
//! concerns the contracts.

use std::{collections::HashMap, ops::Range, sync::Arc};

use alloy_primitives::Log;
use chaintape_evm::{CallTree, Executed, TxInspector};
use chaintape_history::Block;
use parking_lot::Mutex;

use super::BlockPlan;

/// Wraps an inspector, and limits each block to the transactions that its [`BlockPlan`] needs.
pub(crate) struct PrefixInspector<E> {
    pub(crate) inspector: Arc<E>,
    /// The plans of the blocks that are being replayed, by block number.
    pub(crate) plans: Mutex<HashMap<u64, BlockPlan>>,
}

impl<E: TxInspector> TxInspector for PrefixInspector<E> {
    type Finding = E::Finding;

    fn part_of(&self, block: &Block) -> Range<usize> {
        self.plans
            .lock()
            .get(&block.header.number)
            .map_or(0..block.transactions.len(), |plan| plan.part_of(block))
    }

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.inspector.wants_journal(calls, logs)
    }

    fn depends_on_state(finding: &E::Finding) -> bool {
        E::depends_on_state(finding)
    }

    fn is_ordered(&self) -> bool {
        self.inspector.is_ordered()
    }

    fn settle(&self, finding: &mut E::Finding) {
        self.inspector.settle(finding);
    }

    fn inspect(&self, tx: &Executed<'_>) -> E::Finding {
        self.inspector.inspect(tx)
    }
}
