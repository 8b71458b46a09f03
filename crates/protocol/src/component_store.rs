use std::{collections::BTreeMap, error::Error, fmt};

use alloy_primitives::B256;
use async_trait::async_trait;

/// What an indexed value is of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexKey {
    /// Such as `attribute`, `balance` or `slot`.
    pub kind: String,
    /// A component's id, a contract's address or a module's name.
    pub owner: String,
    /// The attribute, token or slot.
    pub name: Vec<u8>,
}

/// The last block of an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    /// Its number.
    pub number: u64,
    /// Its hash.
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
    /// An index as of one checkpoint, if it exists.
    async fn load(
        &self,
        index: &str,
    ) -> Result<Option<(Checkpoint, IndexValues)>, ComponentStoreError>;

    /// Moves an index from one checkpoint to the next, all or nothing. It fails if the index is not at `from`.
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
