//! The storage that an index is kept in.

use std::{collections::BTreeMap, error::Error, fmt};

use alloy_primitives::B256;
use async_trait::async_trait;

/// The key of an indexed value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexKey {
    /// The kind of value, such as `attribute`, `balance` or `slot`.
    pub kind: String,
    /// A component's id, a contract's address or a module's name.
    pub owner: String,
    /// The attribute, token or slot.
    pub name: Vec<u8>,
}

/// The last block of an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    /// The block's number.
    pub number: u64,
    /// The block's hash.
    pub hash: B256,
}

/// All that an index holds.
pub type IndexValues = BTreeMap<IndexKey, Vec<u8>>;

/// New values, and `None` for those that are deleted.
pub type IndexChanges = BTreeMap<IndexKey, Option<Vec<u8>>>;

/// Why a [`ComponentStore`] failed. It holds no password.
pub type ComponentStoreError = Box<dyn Error + Send + Sync>;

/// Where indexed components, their state and their contracts are kept. Each index has a name.
#[async_trait]
pub trait ComponentStore: fmt::Debug + Send + Sync {
    /// Loads an index with the checkpoint that its values belong to, or `None` if it does not
    /// exist.
    async fn load(
        &self,
        index: &str,
    ) -> Result<Option<(Checkpoint, IndexValues)>, ComponentStoreError>;

    /// Advances an index from one checkpoint to the next, atomically. It fails if the index is not
    /// at `from`.
    async fn commit(
        &self,
        index: &str,
        from: Option<Checkpoint>,
        to: Checkpoint,
        changes: IndexChanges,
    ) -> Result<(), ComponentStoreError>;

    /// Deletes an index.
    async fn clear(&self, index: &str) -> Result<(), ComponentStoreError>;
}
