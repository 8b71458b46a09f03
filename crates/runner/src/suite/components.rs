//! Keeps a protocol's index in the store.

use async_trait::async_trait;
use chaintape_protocol::{
    Checkpoint, ComponentStore, ComponentStoreError, IndexChanges, IndexKey, IndexValues,
};
use chaintape_store::{Store, StoredIndex};

const CONTENDED: &str =
    "another run is writing the same index; wait for it, or use another --db-url";

/// The [`Store`] as the place where a protocol test keeps what it has indexed.
#[derive(Debug)]
pub struct StoredComponents(pub Store);

#[async_trait]
impl ComponentStore for StoredComponents {
    async fn load(
        &self,
        index: &str,
    ) -> Result<Option<(Checkpoint, IndexValues)>, ComponentStoreError> {
        match self.0.load_index(index).await? {
            StoredIndex::Absent => Ok(None),
            StoredIndex::Moving => Err(CONTENDED.into()),
            StoredIndex::At((number, hash), rows) => {
                let checkpoint = Checkpoint {
                    number: number.cast_unsigned(),
                    hash: hash[..].try_into()?,
                };
                let values = rows
                    .into_iter()
                    .map(|((kind, owner, name), value)| (IndexKey { kind, owner, name }, value));
                Ok(Some((checkpoint, values.collect())))
            }
        }
    }

    async fn commit(
        &self,
        index: &str,
        from: Option<Checkpoint>,
        to: Checkpoint,
        changes: IndexChanges,
    ) -> Result<(), ComponentStoreError> {
        let changes = changes
            .into_iter()
            .map(|(IndexKey { kind, owner, name }, value)| ((kind, owner, name), value));
        let from = from.map(|from| from.hash.to_vec());
        let to = (to.number.cast_signed(), to.hash.to_vec());
        if self
            .0
            .move_index(index, from, to, changes.collect())
            .await?
        {
            Ok(())
        } else {
            Err(CONTENDED.into())
        }
    }

    async fn clear(&self, index: &str) -> Result<(), ComponentStoreError> {
        Ok(self.0.clear_index(index).await?)
    }
}
