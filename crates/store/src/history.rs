//! The cache of chain history: bytes by key, with the least recently used evicted first.

use diesel::{dsl::sql, prelude::*, sql_types::BigInt};

use crate::{Store, StoreError, connection::with_connection, schema::history};

/// The most keys in one statement, well under either database's limit on parameters.
const KEYS_AT_ONCE: usize = 500;

/// One cached item.
#[derive(Debug, Clone, PartialEq, Eq, Queryable, Insertable)]
#[diesel(table_name = history)]
pub struct CacheRow {
    /// The item's key, such as a block's hash.
    pub key: String,
    /// The block number, if the item is a block.
    pub block: Option<i64>,
    /// When it was last read or written, in microseconds since 1970.
    pub used_at: i64,
    /// The length of `data`.
    pub size: i64,
    /// The item's bytes.
    pub data: Vec<u8>,
}

/// The size of the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheSize {
    /// The number of cached blocks.
    pub blocks: i64,
    /// The bytes of all items.
    pub bytes: i64,
}

impl Store {
    /// Returns the number and key of each cached block from `first` to `last`, on any chain.
    pub async fn cached_blocks(
        &self,
        first: i64,
        last: i64,
    ) -> Result<Vec<(Option<i64>, String)>, StoreError> {
        let query = history::table
            .filter(history::block.between(first, last))
            .select((history::block, history::key));
        with_connection!(self, |connection| query.load(connection))
    }

    /// Returns the items of these keys that are cached, and marks them as used at `now`.
    pub async fn cached(&self, keys: Vec<String>, now: i64) -> Result<Vec<CacheRow>, StoreError> {
        with_connection!(self, |connection| {
            let mut rows = Vec::new();
            for keys in keys.chunks(KEYS_AT_ONCE) {
                let chosen = || history::table.filter(history::key.eq_any(keys));
                diesel::update(chosen())
                    .set(history::used_at.eq(now))
                    .execute(connection)?;
                rows.extend(chosen().load::<CacheRow>(connection)?);
            }
            Ok(rows)
        })
    }

    /// Adds or replaces items, all or none.
    pub async fn cache(&self, mut rows: Vec<CacheRow>) -> Result<(), StoreError> {
        // All writers lock rows in the same order, which rules out deadlocks.
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        with_connection!(self, |connection| connection.transaction(|connection| {
            rows.iter().try_for_each(|row| {
                let values = (
                    history::used_at.eq(row.used_at),
                    history::size.eq(row.size),
                    history::data.eq(&row.data),
                );
                diesel::insert_into(history::table)
                    .values(row)
                    .on_conflict(history::key)
                    .do_update()
                    .set(values)
                    .execute(connection)
                    .map(drop)
            })
        }))
    }

    /// Returns the size of the cache.
    pub async fn cache_size(&self) -> Result<CacheSize, StoreError> {
        let totals = (
            diesel::dsl::count(history::block),
            sql::<BigInt>("CAST(COALESCE(SUM(size), 0) AS BIGINT)"),
        );
        let (blocks, bytes) = with_connection!(self, |connection| history::table
            .select(totals)
            .get_result(connection))?;
        Ok(CacheSize { blocks, bytes })
    }

    /// Drops the least recently used items until at most `bytes` are left.
    pub async fn trim_cache(&self, bytes: i64) -> Result<(), StoreError> {
        let mut excess = self.cache_size().await?.bytes - bytes;
        with_connection!(self, |connection| {
            while excess > 0 {
                let oldest = history::table
                    .select((history::key, history::size))
                    .order(history::used_at)
                    .limit(KEYS_AT_ONCE as i64);
                let mut oldest: Vec<(String, i64)> = oldest.load(connection)?;
                oldest.retain(|(_, size)| {
                    excess -= size;
                    excess + size > 0
                });
                let keys = oldest.into_iter().map(|(key, _)| key);
                if diesel::delete(history::table.filter(history::key.eq_any(keys)))
                    .execute(connection)?
                    == 0
                {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Empties the cache and the protocols' indexes, and frees their disk space.
    pub async fn clear_cache(&self) -> Result<(), StoreError> {
        with_connection!(self, |connection| {
            diesel::delete(history::table).execute(connection)?;
            diesel::delete(crate::schema::indexes::table).execute(connection)?;
            diesel::connection::SimpleConnection::batch_execute(connection, "VACUUM")
        })
    }
}
