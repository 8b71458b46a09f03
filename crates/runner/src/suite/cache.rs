//! Caches live history in the store, from one run to the next.

use std::{
    collections::HashMap,
    env,
    ops::RangeInclusive,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use async_trait::async_trait;
use chaintape_history::{CacheError, CacheItem, CacheStore, History, Node};
use chaintape_store::{CacheRow, Store};

/// Where live history is cached, and how much of it.
#[derive(Clone, Default)]
pub struct CacheSettings {
    /// The URL or file of the store. `None` is the user's own cache, which all projects share.
    pub db_url: Option<String>,
    /// The approximate size limit of the cache.
    pub max_bytes: i64,
}

impl std::fmt::Debug for CacheSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CacheSettings")
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}

impl CacheSettings {
    /// Returns the node's history behind the cache, or uncached if the cache cannot be opened.
    pub(crate) async fn history(&self, node: Arc<Node>) -> History {
        match self.open().await {
            Ok(store) => History::cached(node, Arc::new(StoredCache::new(store, self.max_bytes))),
            Err(error) => {
                tracing::warn!("going on without a cache: {error}");
                History::live(node)
            }
        }
    }

    /// Opens the store that holds the cache.
    pub async fn open(&self) -> Result<Store, CacheError> {
        let folder = env::var_os("XDG_CACHE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let file = folder
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .map(|folder| folder.join("chaintape/history.db"));
        let location = self
            .db_url
            .clone()
            .or(file.map(|file| file.to_string_lossy().into()));
        Ok(
            Store::open(&location.ok_or("there is no home folder for the cache; give --db-url")?)
                .await?,
        )
    }
}

/// A cache in a [`Store`] that evicts the least recently used items.
#[derive(Debug)]
pub(crate) struct StoredCache {
    store: Store,
    max_bytes: i64,
    /// The bytes that may be written before the cache is trimmed again.
    allowance: AtomicI64,
}

impl StoredCache {
    pub(crate) fn new(store: Store, max_bytes: i64) -> Self {
        Self {
            store,
            max_bytes,
            allowance: AtomicI64::new(0),
        }
    }
}

#[async_trait]
impl CacheStore for StoredCache {
    async fn blocks(&self, heights: RangeInclusive<u64>) -> Result<Vec<(u64, String)>, CacheError> {
        let blocks = self
            .store
            .cached_blocks(heights.start().cast_signed(), heights.end().cast_signed())
            .await?;
        Ok(blocks
            .into_iter()
            .filter_map(|(height, key)| Some((height?.cast_unsigned(), key)))
            .collect())
    }

    async fn get(&self, keys: Vec<String>) -> Result<HashMap<String, Vec<u8>>, CacheError> {
        let rows = self
            .store
            .cached(keys, jiff::Timestamp::now().as_microsecond())
            .await?;
        Ok(rows.into_iter().map(|row| (row.key, row.data)).collect())
    }

    async fn put(&self, items: Vec<CacheItem>) -> Result<(), CacheError> {
        let used_at = jiff::Timestamp::now().as_microsecond();
        let row = |CacheItem { key, block, data }| CacheRow {
            key,
            block: block.map(u64::cast_signed),
            used_at,
            size: data.len() as i64,
            data,
        };
        let rows: Vec<_> = items.into_iter().map(row).collect();
        let bytes = rows.iter().map(|row| row.size).sum();
        self.store.cache(rows).await?;
        if self.allowance.fetch_sub(bytes, Ordering::Relaxed) < bytes {
            let slack = self.max_bytes / 16;
            self.allowance.store(slack, Ordering::Relaxed);
            self.store.trim_cache(self.max_bytes - slack).await?;
        }
        Ok(())
    }
}
