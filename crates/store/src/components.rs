//! Indexed components, which move from one checkpoint to the next.

use async_trait::async_trait;
use chaintape_core::{Checkpoint, ComponentStore, ComponentStoreError, IndexChanges, IndexKey, IndexValues};
use diesel::prelude::*;

use crate::{
    Store,
    connection::on_either,
    schema::{indexed, indexes},
};

const CONTENDED: &str = "another run is writing the same index; wait for it, or use another --db-url";

#[async_trait]
impl ComponentStore for Store {
    async fn load(&self, index: &str) -> Result<Option<(Checkpoint, IndexValues)>, ComponentStoreError> {
        let index = index.to_owned();
        let (before, rows, after) = on_either!(self, |connection| {
            let checkpoint = indexes::table.find(&index).select((indexes::block, indexes::hash));
            let rows = indexed::table.filter(indexed::index_name.eq(&index)).select((
                indexed::kind,
                indexed::owner,
                indexed::name,
                indexed::value,
            ));
            let before: Option<(i64, Vec<u8>)> = checkpoint.first(connection).optional()?;
            Ok((
                before,
                rows.load::<(String, String, Vec<u8>, Vec<u8>)>(connection)?,
                checkpoint.first(connection).optional()?,
            ))
        })?;
        let Some((number, hash)) = (before == after).then_some(before).ok_or(CONTENDED)? else { return Ok(None) };
        let values = rows.into_iter().map(|(kind, owner, name, value)| (IndexKey { kind, owner, name }, value));
        Ok(Some((Checkpoint { number: number.cast_unsigned(), hash: hash[..].try_into()? }, values.collect())))
    }

    async fn commit(
        &self,
        index: &str,
        from: Option<Checkpoint>,
        to: Checkpoint,
        changes: IndexChanges,
    ) -> Result<(), ComponentStoreError> {
        let (index, position) =
            (index.to_owned(), (indexes::block.eq(to.number.cast_signed()), indexes::hash.eq(to.hash.to_vec())));
        let has_moved = on_either!(self, |connection| connection.transaction(|connection| {
            let moved = match from {
                None => diesel::insert_into(indexes::table)
                    .values((indexes::name.eq(&index), position))
                    .on_conflict_do_nothing()
                    .execute(connection)?,
                Some(from) => diesel::update(indexes::table.find(&index).filter(indexes::hash.eq(from.hash.to_vec())))
                    .set(position)
                    .execute(connection)?,
            };
            for (IndexKey { kind, owner, name }, value) in changes.iter().filter(|_| moved == 1) {
                let key = (
                    indexed::index_name.eq(&index),
                    indexed::kind.eq(kind),
                    indexed::owner.eq(owner),
                    indexed::name.eq(name),
                );
                match value {
                    None => diesel::delete(indexed::table.find((&index, kind, owner, name))).execute(connection)?,
                    Some(value) => diesel::insert_into(indexed::table)
                        .values((key, indexed::value.eq(value)))
                        .on_conflict(indexed::table.primary_key())
                        .do_update()
                        .set(indexed::value.eq(value))
                        .execute(connection)?,
                };
            }
            Ok(moved == 1)
        }))?;
        if has_moved { Ok(()) } else { Err(CONTENDED.into()) }
    }

    async fn clear(&self, index: &str) -> Result<(), ComponentStoreError> {
        let deletion = diesel::delete(indexes::table.find(index.to_owned()));
        Ok(on_either!(self, |connection| deletion.execute(connection).map(drop))?)
    }
}
