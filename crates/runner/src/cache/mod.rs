//! A node's history, kept in the store from one run to the next.

mod entry;

use std::{
    collections::HashMap,
    fmt,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_core::{Block, EvmHistory, HistoryError, Need, PastTransfer, StateAfter, StateKey, StateValue, Survey};
use chaintape_store::Store;
use parking_lot::Mutex;

use self::entry::{Entry, Failure};

/// A live history with a cache in front.
///
/// A block and the state before it are kept under the block's hash, which the node is asked for each time. So
/// another history is never served from it, whatever its chain id. Only verified blocks are kept.
pub struct CachedHistory {
    node: Arc<dyn EvmHistory>,
    store: Store,
    most_bytes: i64,
    /// What may be written before the size is looked at again.
    allowance: AtomicI64,
    /// The blocks that are being replayed.
    open: Mutex<HashMap<u64, Open>>,
    has_failed: AtomicBool,
}

struct Open {
    entry: Entry,
    was_cached: bool,
    has_news: bool,
}

impl CachedHistory {
    /// Keeps what `node` tells in `store`, up to about `most_bytes`.
    pub fn new(node: Arc<dyn EvmHistory>, store: Store, most_bytes: i64) -> Self {
        Self {
            node,
            store,
            most_bytes,
            allowance: AtomicI64::new(0),
            open: Mutex::default(),
            has_failed: AtomicBool::new(false),
        }
    }

    /// The node has everything that the cache has, so a fault costs only time.
    fn report(&self, error: &Failure) {
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            tracing::warn!("the cache failed, and the node is asked instead: {error}");
        }
    }

    async fn recall(&self, number: u64) -> Result<Option<Entry>, Failure> {
        let is_possible = self.store.caches_height(number.cast_signed()).await?;
        let hash = if is_possible { self.node.current_hash(number).await.ok().flatten() } else { None };
        let Some(hash) = hash else { return Ok(None) };
        Entry::load(&self.store, hash).await
    }

    async fn keep(&self, entries: Vec<Entry>) -> Result<(), Failure> {
        let rows = tokio::task::spawn_blocking(|| Entry::rows(entries)).await??;
        let bytes = rows.iter().map(|row| row.size).sum();
        self.store.cache(rows).await?;
        if self.allowance.fetch_sub(bytes, Ordering::Relaxed) < bytes {
            let slack = self.most_bytes / 16;
            self.allowance.store(slack, Ordering::Relaxed);
            self.store.trim_cache(self.most_bytes - slack).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl EvmHistory for CachedHistory {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        self.node.chain_id().await
    }

    async fn head(&self) -> Result<Option<u64>, HistoryError> {
        self.node.head().await
    }

    async fn current_hash(&self, number: u64) -> Result<Option<B256>, HistoryError> {
        self.node.current_hash(number).await
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        let cached = self.recall(number).await.inspect_err(|error| self.report(error)).ok().flatten();
        let was_cached = cached.is_some();
        let entry = match cached {
            Some(entry) => entry,
            None => Entry { block: self.node.block(number).await?, state: HashMap::new() },
        };
        let block = entry.block.clone();
        self.open.lock().insert(number, Open { entry, was_cached, has_news: !was_cached });
        Ok(block)
    }

    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        self.node.locate(transaction).await
    }

    async fn read(&self, keys: &[(StateAfter, StateKey, Need)]) -> Vec<Result<StateValue, HistoryError>> {
        let known: Vec<_> = keys.iter().map(|&(at, key, _)| self.read_now(at, key)).collect();
        let unknown: Vec<_> =
            keys.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(key, _)| *key).collect();
        let mut fetched = if unknown.is_empty() { Vec::new() } else { self.node.read(&unknown).await }.into_iter();
        known.into_iter().filter_map(|known| known.or_else(|| fetched.next())).collect()
    }

    fn read_now(&self, at: StateAfter, key: StateKey) -> Option<Result<StateValue, HistoryError>> {
        self.open.lock().get(&at.0.checked_add(1)?)?.entry.state.get(&key).cloned().map(Ok)
    }

    fn has_state_of(&self, block: u64) -> bool {
        self.open.lock().get(&block).is_some_and(|open| {
            open.was_cached && (!open.entry.state.is_empty() || open.entry.block.transactions.is_empty())
        })
    }

    fn allows_carrying(&self) -> bool {
        self.node.allows_carrying()
    }

    async fn likely_reads(&self, block: u64) -> Vec<StateKey> {
        self.node.likely_reads(block).await
    }

    async fn survey(&self, target: Address, blocks: RangeInclusive<u64>) -> Survey {
        self.node.survey(target, blocks).await
    }

    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<Vec<PastTransfer>, HistoryError> {
        self.node.transfers(token, holder, blocks, seconds_before).await
    }

    fn relied_on(&self, at: StateAfter, key: StateKey, value: &StateValue) {
        if let Some(open) = self.open.lock().get_mut(&at.0.saturating_add(1)) {
            open.has_news |= open.entry.state.insert(key, value.clone()).is_none();
        }
    }

    async fn finished(&self, blocks: RangeInclusive<u64>, is_verified: bool) {
        let closed: Vec<_> = blocks.filter_map(|number| self.open.lock().remove(&number)).collect();
        let is_one_chain = closed.is_sorted_by(|a, b| a.entry.block.header.hash == b.entry.block.header.parent_hash);
        let Some((number, hash)) =
            closed.last().map(|last| (last.entry.block.header.number, last.entry.block.header.hash))
        else {
            return;
        };
        // Anvil's forks compute no state root, so one hash can stand for two states there.
        let is_vouched_for = |open: &Open| open.entry.block.header.state_root.is_some_and(|root| !root.is_zero());
        let news: Vec<_> =
            closed.into_iter().filter(|open| open.has_news && is_vouched_for(open)).map(|open| open.entry).collect();
        // State is read by height, so it is these blocks' only if they are still on the chain.
        if is_verified && is_one_chain && !news.is_empty() && self.node.current_hash(number).await == Ok(Some(hash)) {
            self.keep(news).await.unwrap_or_else(|error| self.report(&error));
        }
    }
}

impl fmt::Debug for CachedHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedHistory").field("node", &self.node).field("store", &self.store).finish_non_exhaustive()
    }
}
