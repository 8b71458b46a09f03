//! The [`Indexer`] trait, which turns blocks into changes of components.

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
    /// Returns a digest that changes whenever the output might. An index is resumed only with the
    /// same fingerprint.
    fn fingerprint(&self) -> B256;

    /// Returns the block at which indexing starts, unless a test names another.
    fn initial_block(&self) -> u64;

    /// Called before the first block. `saved` includes what [`take_memory`](Self::take_memory)
    /// returned in an earlier run.
    fn begin(&mut self, _start_block: Option<u64>, _saved: &IndexValues) {}

    /// Returns the changes that one block makes.
    fn index(&mut self, block: &Block, eth_call: EthCall) -> Result<BlockChanges, IndexError>;

    /// Returns the changes of the indexer's own state since the last call. They are committed with
    /// the index, so that it can resume.
    fn take_memory(&mut self) -> IndexChanges {
        IndexChanges::new()
    }
}
