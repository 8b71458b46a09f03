//! What turns blocks into changes of components.

use std::rc::Rc;

use alloy_primitives::{Address, B256, Bytes};

use crate::{
    IndexChanges, IndexValues,
    pb::{ethereum::Block, tycho::BlockChanges},
};

/// Makes calls at the end of the block that is being indexed. Each gives its output, or its revert data.
///
/// The outer error is [`IndexError::Unavailable`].
pub type EthCall = Rc<dyn Fn(&[(Address, Bytes)]) -> Result<Vec<Result<Bytes, Bytes>>, IndexError>>;

/// Why a block was not indexed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    /// The indexer is at fault.
    #[error("{0}")]
    Failed(String),
    /// An [`EthCall`] failed.
    #[error("{0}")]
    Unavailable(String),
}

/// Turns blocks into changes of components. It gets every block in order, on a thread that may block.
pub trait Indexer: Send {
    /// It changes whenever the output might, so that an index is resumed only by what began it.
    fn fingerprint(&self) -> B256;

    /// Where it starts, unless a test says otherwise.
    fn initial_block(&self) -> u64;

    /// Comes before the first block. `saved` has what [`take_memory`](Self::take_memory) gave in an earlier run.
    fn begin(&mut self, _start_block: Option<u64>, _saved: &IndexValues) {}

    /// The changes of one block.
    fn index(&mut self, block: &Block, eth_call: EthCall) -> Result<BlockChanges, IndexError>;

    /// What it has learnt since the last time, and needs in order to resume. It is saved with the changes.
    fn take_memory(&mut self) -> IndexChanges {
        IndexChanges::new()
    }
}
