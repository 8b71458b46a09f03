//! [`History`], which reads from the store if it can, and otherwise from the node.

mod blocks;
mod search;
mod state;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use crate::{
    Block, CacheStore, Cassette, Genesis, HistoryError, HistorySource, KnownCode, Missing, Witness,
    store::{Cache, Key, Record},
};

/// The most blocks that are fetched, replayed and stored together.
pub const MAX_SEGMENT_BLOCKS: u64 = 64;

/// The history of one EVM chain, from a node, a cassette, or a node with a cassette or the cache.
/// Clones share it.
#[derive(Debug, Clone)]
pub struct History(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: Option<Arc<dyn HistorySource>>,
    cassette: Option<Arc<Cassette>>,
    cache: Option<Cache>,
    codes: Arc<KnownCode>,
    genesis: OnceLock<Genesis>,
    first_miss: OnceLock<HistoryError>,
    failed_reads: Arc<AtomicU64>,
}

/// One block of a segment, proven against its hash.
#[derive(Debug, Clone)]
pub struct SegmentBlock {
    /// The block with its receipts.
    pub block: Arc<Block>,
    /// What the store has of the state before the block.
    pub witness: Witness,
    /// Whether the block comes from the node, and not from the store.
    pub is_new: bool,
}

impl History {
    /// Reads from a node, and stores nothing.
    pub fn live(source: Arc<dyn HistorySource>) -> Self {
        Self::new(Some(source), None, None)
    }

    /// Reads from a node, and caches verified blocks under their hashes.
    pub fn cached(source: Arc<dyn HistorySource>, store: Arc<dyn CacheStore>) -> Self {
        Self::new(Some(source), None, Some(Cache::new(store)))
    }

    /// Reads from a node, and records to a cassette everything that a result depends on.
    pub fn recording(source: Arc<dyn HistorySource>, cassette: Arc<Cassette>) -> Self {
        Self::new(Some(source), Some(cassette), None)
    }

    /// Reads from a cassette alone. Whatever it lacks is a [miss](HistoryError::Miss).
    pub fn offline(cassette: Arc<Cassette>) -> Self {
        Self::new(None, Some(cassette), None)
    }

    fn new(
        source: Option<Arc<dyn HistorySource>>,
        cassette: Option<Arc<Cassette>>,
        cache: Option<Cache>,
    ) -> Self {
        Self(Arc::new(Shared {
            source,
            cassette,
            cache,
            codes: Default::default(),
            genesis: Default::default(),
            first_miss: Default::default(),
            failed_reads: Default::default(),
        }))
    }

    /// Sets the chain's genesis, unless one is set already. A recording stores it.
    pub fn with_genesis(self, genesis: Option<Genesis>) -> Self {
        if let Some(genesis) = genesis {
            let genesis = self.0.genesis.get_or_init(|| genesis);
            self.record(|| Record::Genesis(genesis.clone()));
        }
        self
    }

    /// The chain's genesis, if one was given or recorded.
    pub fn genesis(&self) -> Result<Option<Genesis>, HistoryError> {
        match (self.0.genesis.get(), self.stored_record(Key::Genesis)?) {
            (None, Some(Record::Genesis(recorded))) => Ok(Some(recorded)),
            (given, _) => Ok(given.cloned()),
        }
    }

    /// The node, or `None` if the history is offline.
    pub fn source(&self) -> Option<&dyn HistorySource> {
        self.0.source.as_deref()
    }

    /// A history of the same node with no store, for a run that must write nothing or that measures
    /// the node's cost.
    pub fn without_store(&self) -> Option<Self> {
        self.0
            .source
            .clone()
            .map(|source| Self::live(source).with_genesis(self.0.genesis.get().cloned()))
    }

    /// A history for a run that goes through its blocks twice. If there is no store, a temporary
    /// file holds them between the passes.
    pub fn for_two_passes(&self) -> Self {
        if self.keeps() || self.source().is_none() {
            return self.clone();
        }
        let Shared {
            source,
            codes,
            failed_reads,
            ..
        } = &*self.0;
        let source = source.clone();
        let codes = codes.clone();
        let failed_reads = failed_reads.clone();
        let cassette = Some(Arc::new(Cassette::empty("")));
        let genesis = self.0.genesis.clone();
        Self(Arc::new(Shared {
            source,
            cassette,
            cache: None,
            codes,
            genesis,
            first_miss: OnceLock::new(),
            failed_reads,
        }))
    }

    /// The number of needed reads that the node has failed to answer so far.
    pub fn failed_reads(&self) -> u64 {
        self.0.failed_reads.load(Ordering::Relaxed)
    }

    /// The first thing that was needed and that the cassette lacked.
    pub fn first_miss(&self) -> Option<&HistoryError> {
        self.0.first_miss.get()
    }

    fn miss(&self, missing: Missing) -> HistoryError {
        let cassette = self
            .0
            .cassette
            .as_ref()
            .map(|cassette| cassette.path().to_owned())
            .unwrap_or_default();
        HistoryError::Miss { cassette, missing }
    }

    /// The node, for something that is needed and not stored. Offline, this returns the miss and
    /// remembers the first one.
    pub(crate) fn source_for(&self, missing: Missing) -> Result<&dyn HistorySource, HistoryError> {
        self.source().ok_or_else(|| {
            self.0.first_miss.get_or_init(|| self.miss(missing));
            self.miss(missing)
        })
    }

    pub(crate) fn stored_record(&self, key: Key) -> Result<Option<Record>, HistoryError> {
        self.0
            .cassette
            .as_ref()
            .map_or(Ok(None), |cassette| cassette.get(key))
    }

    pub(crate) fn record(&self, record: impl FnOnce() -> Record) {
        if let Some(cassette) = self.0.cassette.as_ref().filter(|_| self.0.source.is_some()) {
            cassette.put(&record());
        }
    }

    /// The chain's id.
    pub async fn chain_id(&self) -> Result<u64, HistoryError> {
        if let Some(Record::ChainId(id)) = self.stored_record(Key::ChainId)? {
            return Ok(id);
        }
        let id = self.source_for(Missing::ChainId)?.chain_id().await?;
        self.record(|| Record::ChainId(id));
        Ok(id)
    }

    /// Whether [`keep`](Self::keep) stores anything.
    pub fn keeps(&self) -> bool {
        self.is_recording() || self.0.cache.is_some()
    }

    /// Whether the history is being recorded to a cassette.
    pub fn is_recording(&self) -> bool {
        self.0.source.is_some() && self.0.cassette.is_some()
    }
}
