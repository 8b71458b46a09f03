//! The indexes of protocol tests, which advance from one checkpoint to the next.

use diesel::prelude::*;

use crate::{
    Store, StoreError,
    connection::with_connection,
    schema::{indexed, indexes},
};

/// The number and hash of an index's last block.
pub type IndexPosition = (i64, Vec<u8>);

/// The kind, owner and name of an indexed value.
pub type IndexedKey = (String, String, Vec<u8>);

/// What the store has of an index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoredIndex {
    /// There is no such index.
    Absent,
    /// Another process advanced the index while it was being read.
    Moving,
    /// The index's position, and all of its values.
    At(IndexPosition, Vec<(IndexedKey, Vec<u8>)>),
}

impl Store {
    /// Reads an index.
    pub async fn load_index(&self, index: &str) -> Result<StoredIndex, StoreError> {
        let index = index.to_owned();
        let (before, rows, after) = with_connection!(self, |connection| {
            let checkpoint = indexes::table
                .find(&index)
                .select((indexes::block, indexes::hash));
            let rows = indexed::table
                .filter(indexed::index_name.eq(&index))
                .select((
                    (indexed::kind, indexed::owner, indexed::name),
                    indexed::value,
                ));
            let before: Option<IndexPosition> = checkpoint.first(connection).optional()?;
            Ok((
                before,
                rows.load::<(IndexedKey, Vec<u8>)>(connection)?,
                checkpoint.first(connection).optional()?,
            ))
        })?;
        Ok(match before {
            _ if before != after => StoredIndex::Moving,
            Some(position) => StoredIndex::At(position, rows),
            None => StoredIndex::Absent,
        })
    }

    /// Advances an index from the block with the hash `from` in one transaction. A value of `None`
    /// deletes its key.
    ///
    /// Returns false, and changes nothing, if the index is not at `from`.
    pub async fn move_index(
        &self,
        index: &str,
        from: Option<Vec<u8>>,
        (number, hash): IndexPosition,
        changes: Vec<(IndexedKey, Option<Vec<u8>>)>,
    ) -> Result<bool, StoreError> {
        let index = index.to_owned();
        let position = (indexes::block.eq(number), indexes::hash.eq(hash));
        with_connection!(self, |connection| connection.transaction(|connection| {
            let moved = match from {
                None => diesel::insert_into(indexes::table)
                    .values((indexes::name.eq(&index), position))
                    .on_conflict_do_nothing()
                    .execute(connection)?,
                Some(from) => {
                    diesel::update(indexes::table.find(&index).filter(indexes::hash.eq(from)))
                        .set(position)
                        .execute(connection)?
                }
            };
            for ((kind, owner, name), value) in changes.iter().filter(|_| moved == 1) {
                let key = (
                    indexed::index_name.eq(&index),
                    indexed::kind.eq(kind),
                    indexed::owner.eq(owner),
                    indexed::name.eq(name),
                );
                match value {
                    None => diesel::delete(indexed::table.find((&index, kind, owner, name)))
                        .execute(connection)?,
                    Some(value) => diesel::insert_into(indexed::table)
                        .values((key, indexed::value.eq(value)))
                        .on_conflict(indexed::table.primary_key())
                        .do_update()
                        .set(indexed::value.eq(value))
                        .execute(connection)?,
                };
            }
            Ok(moved == 1)
        }))
    }

    /// Deletes an index.
    pub async fn clear_index(&self, index: &str) -> Result<(), StoreError> {
        let deletion = diesel::delete(indexes::table.find(index.to_owned()));
        with_connection!(self, |connection| deletion.execute(connection).map(drop))
    }
}
