//! The one way to history: from the store if it has it, else from the node, and then into the store.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use alloy_primitives::{Address, B256, KECCAK256_EMPTY, map::B256Map};
use futures::future::join_all;
use rayon::prelude::*;

use crate::{
    Block, BlockId, CacheStore, Cassette, Claim, Encoding, Genesis, Header, HistoryError,
    HistorySource, KnownCode, Missing, Need, Read, StateKey, StateValue, TraceSearch, TransferList,
    Witness,
    store::{Cache, Key, Record, Stored, covers},
};

/// The most blocks that are fetched, replayed and kept together.
pub const MAX_SEGMENT_BLOCKS: u64 = 64;
/// The most blocks that one survey of a cassette covers.
const STORED_SURVEY_BLOCKS: u64 = 1024;
const CODES_WORTH_A_THREAD: usize = 16;

/// The past of one EVM chain: from a node, a cassette, or a node with a cassette or the cache. Clones share it.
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

/// One block of a segment. It has passed its proof.
#[derive(Debug, Clone)]
pub struct SegmentBlock {
    /// The block.
    pub block: Arc<Block>,
    /// What is known of the state before it.
    pub witness: Witness,
    /// Whether it comes from the node, and not from the store.
    pub is_new: bool,
}

impl History {
    /// The history of a node, of which nothing is kept.
    pub fn live(source: Arc<dyn HistorySource>) -> Self {
        Self::new(Some(source), None, None)
    }

    /// The history of a node, of which verified blocks are kept under their hashes.
    pub fn cached(source: Arc<dyn HistorySource>, store: Arc<dyn CacheStore>) -> Self {
        Self::new(Some(source), None, Some(Cache::new(store)))
    }

    /// The history of a node, of which a cassette keeps all that a result rests on.
    pub fn recording(source: Arc<dyn HistorySource>, cassette: Arc<Cassette>) -> Self {
        Self::new(Some(source), Some(cassette), None)
    }

    /// The history in a cassette. What it lacks is a [miss](HistoryError::Miss).
    pub fn offline(cassette: Arc<Cassette>) -> Self {
        Self::new(None, Some(cassette), None)
    }

    fn new(
        source: Option<Arc<dyn HistorySource>>,
        cassette: Option<Arc<Cassette>>,
        cache: Option<Cache>,
    ) -> Self {
        let (codes, genesis, first_miss, failed_reads) = Default::default();
        Self(Arc::new(Shared {
            source,
            cassette,
            cache,
            codes,
            genesis,
            first_miss,
            failed_reads,
        }))
    }

    /// The same with the chain's rules, if it had none. A recording keeps them.
    pub fn with_genesis(self, genesis: Option<Genesis>) -> Self {
        if let Some(genesis) = genesis {
            let genesis = self.0.genesis.get_or_init(|| genesis);
            self.record(|| Record::Genesis(genesis.clone()));
        }
        self
    }

    /// The chain's rules, if they were given or recorded.
    pub fn genesis(&self) -> Result<Option<Genesis>, HistoryError> {
        match (self.0.genesis.get(), self.recall(Key::Genesis)?) {
            (None, Some(Record::Genesis(recorded))) => Ok(Some(recorded)),
            (given, _) => Ok(given.cloned()),
        }
    }

    /// The node, unless this is a cassette alone.
    pub fn source(&self) -> Option<&dyn HistorySource> {
        self.0.source.as_deref()
    }

    /// The same node with no store, for a run that must leave no trace and show what the node costs.
    pub fn without_store(&self) -> Option<Self> {
        self.0
            .source
            .clone()
            .map(|source| Self::live(source).with_genesis(self.0.genesis.get().cloned()))
    }

    /// The same for a run that goes through its blocks twice. If nothing else keeps them, a temporary file does.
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

    /// How many values that were needed the node has not given so far.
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

    /// The node, to ask for something that is needed and that the store lacks.
    pub(crate) fn source_for(&self, missing: Missing) -> Result<&dyn HistorySource, HistoryError> {
        self.source().ok_or_else(|| {
            self.0.first_miss.get_or_init(|| self.miss(missing));
            self.miss(missing)
        })
    }

    pub(crate) fn recall(&self, key: Key) -> Result<Option<Record>, HistoryError> {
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
        if let Some(Record::ChainId(id)) = self.recall(Key::ChainId)? {
            return Ok(id);
        }
        let id = self.source_for(Missing::ChainId)?.chain_id().await?;
        self.record(|| Record::ChainId(id));
        Ok(id)
    }

    /// The newest block's number. `None` from a cassette, which has no head.
    pub async fn head(&self) -> Result<Option<u64>, HistoryError> {
        let Some(source) = self.source() else {
            return Ok(None);
        };
        source.head().await.map(Some)
    }

    /// The hash that this height has right now, which ties a recording to one history. `None` from a cassette.
    pub async fn anchor(&self, number: u64) -> Result<Option<B256>, HistoryError> {
        let Some(source) = self.source() else {
            return Ok(None);
        };
        let header = source.header(number).await?;
        let hash = header.hash;
        self.record(|| Record::Header(Box::new(header)));
        Ok(Some(hash))
    }

    /// Checks that the node, if there is one, still has this block at its height.
    pub async fn confirm(&self, block: BlockId) -> Result<(), HistoryError> {
        match self.source() {
            Some(source) if source.header(block.number).await?.hash != block.hash => {
                Err(HistoryError::Replaced(block.number))
            }
            _ => Ok(()),
        }
    }

    async fn unproven_header(&self, number: u64) -> Result<Header, HistoryError> {
        if let Some(header) = self
            .0
            .cassette
            .as_ref()
            .map_or(Ok(None), |cassette| cassette.header(number))?
        {
            return Ok(header);
        }
        self.source_for(Missing::Block(number))?
            .header(number)
            .await
    }

    fn check_unaltered(
        &self,
        number: u64,
        proof: Result<(), HistoryError>,
    ) -> Result<(), HistoryError> {
        match &self.0.cassette {
            Some(cassette) => cassette.check_unaltered(number, proof),
            None => proof,
        }
    }

    /// A header, proven against its hash if the chain's encoding is known.
    pub async fn header(
        &self,
        number: u64,
        encoding: Option<&dyn Encoding>,
    ) -> Result<Header, HistoryError> {
        let header = self.unproven_header(number).await?;
        let proof = encoding
            .filter(|_| !header.is_stand_in())
            .map_or(Ok(()), |encoding| header.prove(encoding));
        self.check_unaltered(number, proof)?;
        self.record(|| Record::Header(Box::new(header.clone())));
        Ok(header)
    }

    /// One block with its receipts, for a caller that replays nothing. Only its gas is checked;
    /// [`Block::prove`] does the rest.
    pub async fn block(&self, number: u64) -> Result<Arc<Block>, HistoryError> {
        let block = self
            .segment(number..=number, None)
            .await
            .pop()
            .unwrap_or(Err(HistoryError::NoSuchBlock(number)))?;
        self.keep(vec![block.clone()], false).await;
        Ok(block.block)
    }

    /// The number of the block that holds a transaction.
    pub async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        match self
            .0
            .cassette
            .as_ref()
            .map_or(Ok(None), |cassette| cassette.locate(transaction))?
        {
            Some(number) => Ok(number),
            None => {
                self.source_for(Missing::Transaction(transaction))?
                    .locate(transaction)
                    .await
            }
        }
    }

    /// Whether this block takes no fetching, so that nothing is gained by putting others in its segment.
    pub fn is_at_hand(&self, number: u64) -> bool {
        self.0.source.is_none() || self.has_recorded(number)
    }

    pub(crate) fn has_recorded(&self, number: u64) -> bool {
        self.0
            .cassette
            .as_ref()
            .is_some_and(|cassette| cassette.has(Key::Block(number)))
    }

    /// Consecutive blocks, each proven against its hash, with what the store has of the state before it.
    pub async fn segment(
        &self,
        numbers: RangeInclusive<u64>,
        encoding: Option<&dyn Encoding>,
    ) -> Vec<Result<SegmentBlock, HistoryError>> {
        let mut cached = match self.0.cache.as_ref().zip(self.source()) {
            Some((cache, source)) => cache.segment(numbers.clone(), source, encoding).await,
            None => Default::default(),
        };
        let load = |number| {
            let cached = cached.remove(&number);
            async move {
                let stored = match &self.0.cassette {
                    Some(cassette) => cassette.stored(number)?,
                    None => cached.unwrap_or_default(),
                };
                self.complete(number, stored, encoding).await
            }
        };
        let mut blocks = join_all(numbers.map(load)).await;
        let witnesses = blocks
            .iter_mut()
            .flatten()
            .map(|block| &mut block.witness)
            .collect();
        match self.fill_in_code(witnesses).await {
            Ok(()) => blocks,
            Err(error) => blocks.iter().map(|_| Err(error.clone())).collect(),
        }
    }

    async fn complete(
        &self,
        number: u64,
        stored: Stored,
        encoding: Option<&dyn Encoding>,
    ) -> Result<SegmentBlock, HistoryError> {
        let is_new = stored.block.is_none();
        let block = match stored.block {
            Some(block) => block,
            None => Arc::new(
                self.source_for(Missing::Block(number))?
                    .block(number)
                    .await?,
            ),
        };
        self.check_unaltered(number, block.prove(encoding))?;
        Ok(SegmentBlock {
            block,
            witness: stored.witness,
            is_new,
        })
    }

    /// What a cassette has of the state at the end of a block.
    pub async fn witness(&self, after: u64) -> Result<Witness, HistoryError> {
        let Some(Record::State { mut witness, .. }) = self.recall(Key::State(after))? else {
            return Ok(Witness::default());
        };
        self.fill_in_code(vec![&mut witness]).await?;
        Ok(witness)
    }

    /// The slots that the cache has from the node for the end of a block.
    pub async fn cached_slots(&self, after: BlockId) -> Vec<(StateKey, StateValue)> {
        let Some(cache) = &self.0.cache else {
            return Vec::new();
        };
        let mut witness = cache.state_after(after).await;
        witness.drop_carried();
        witness
            .values
            .into_iter()
            .filter(|(key, _)| matches!(key, StateKey::Slot(..)) && !witness.by_number)
            .collect()
    }

    /// Gives each account its code. One whose code has aged out of the cache is left out.
    async fn fill_in_code(&self, mut witnesses: Vec<&mut Witness>) -> Result<(), HistoryError> {
        let contracts = witnesses
            .iter()
            .flat_map(|witness| witness.values.values())
            .filter_map(StateValue::contract);
        let codes = self
            .codes(contracts.map(|account| account.code_hash).collect())
            .await?;
        for witness in &mut witnesses {
            witness.values.retain(|_, value| {
                let is_contract = value.contract().is_some();
                match value {
                    StateValue::Account(Some(account)) if is_contract => codes
                        .get(&account.code_hash)
                        .map(|code| account.code = code.clone())
                        .is_some(),
                    _ => true,
                }
            });
        }
        Ok(())
    }

    /// The code of those hashes that memory or the store has.
    async fn codes(
        &self,
        mut hashes: BTreeSet<B256>,
    ) -> Result<B256Map<alloy_primitives::Bytes>, HistoryError> {
        let mut found = B256Map::default();
        hashes.retain(|hash| {
            self.0
                .codes
                .get(hash)
                .map(|code| found.insert(*hash, code))
                .is_none()
        });
        let stored = match &self.0.cache {
            Some(cache) => cache.codes(&hashes).await,
            None => {
                let hashes = Vec::from_iter(hashes)
                    .into_par_iter()
                    .with_min_len(CODES_WORTH_A_THREAD);
                hashes
                    .filter_map(|hash| self.recall(Key::Code(hash)).transpose())
                    .collect::<Result<_, _>>()?
            }
        };
        for record in stored {
            if let Record::Code { hash, code } = record {
                self.0.codes.insert(hash, code.clone());
                found.insert(hash, code);
            }
        }
        Ok(found)
    }

    /// Fetches the values in one round. There is one result for each, in order.
    pub async fn read(&self, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>> {
        if let Some(source) = self.source().filter(|_| !reads.is_empty()) {
            return self.read_from(source, reads).await;
        }
        let recall = |read: &Read| {
            let missing = Missing::State {
                after: read.after.number,
                key: read.key,
            };
            if let (StateKey::BlockHash(number), Some(cassette)) = (read.key, &self.0.cassette)
                && let Some(header) = cassette.header(number)?
            {
                cassette.check_unaltered(number, Ok(()))?;
                return Ok(StateValue::Word(header.hash.into()));
            }
            if read.need == Need::Needed {
                self.source_for(missing)?;
            }
            Err(self.miss(missing))
        };
        reads.iter().map(recall).collect()
    }

    async fn read_from(
        &self,
        source: &dyn HistorySource,
        reads: &[Read],
    ) -> Vec<Result<StateValue, HistoryError>> {
        let known = &self.0.codes;
        if let Some(cache) = &self.0.cache {
            let accounts = reads
                .iter()
                .filter(|read| matches!(read.key, StateKey::Account(_)));
            let unseen = accounts
                .filter_map(|read| read.key.address())
                .filter(|address| known.last_seen(address).is_none());
            let seen = cache.code_hashes(unseen.collect()).await;
            seen.iter()
                .for_each(|&(address, hash)| known.note(address, hash));
            // Only a cassette can fail here.
            drop(
                self.codes(seen.into_iter().map(|(_, hash)| hash).collect())
                    .await,
            );
        }
        let values = source.read(reads, known).await;
        for (read, value) in reads.iter().zip(&values) {
            self.0.failed_reads.fetch_add(
                (read.need == Need::Needed && value.is_err()).into(),
                Ordering::Relaxed,
            );
            if let (StateKey::Account(address), Ok(value)) = (read.key, value) {
                known.note(
                    address,
                    value
                        .contract()
                        .map_or(KECCAK256_EMPTY, |account| account.code_hash),
                );
                value
                    .contract()
                    .into_iter()
                    .for_each(|account| known.insert(account.code_hash, account.code.clone()));
            }
        }
        values
    }

    /// Checks values that a verdict is to rest on with the node, if there is one.
    pub async fn confirm_values(&self, claims: &[Claim]) -> Result<(), HistoryError> {
        match self.source() {
            Some(source) if !claims.is_empty() => source.confirm(claims, &self.0.codes).await,
            _ => Ok(()),
        }
    }

    /// Whether [`keep`](Self::keep) keeps anything.
    pub fn keeps(&self) -> bool {
        self.is_recording() || self.0.cache.is_some()
    }

    /// Whether it is being recorded to a cassette.
    pub fn is_recording(&self) -> bool {
        self.0.source.is_some() && self.0.cassette.is_some()
    }

    /// Stores blocks that the node has confirmed, with the state that they read. The cache takes only verified ones.
    pub async fn keep(&self, blocks: Vec<SegmentBlock>, is_verified: bool) {
        match &self.0.cache {
            Some(cache) if is_verified => {
                cache
                    .keep(
                        blocks
                            .into_iter()
                            .map(|kept| (kept.block, kept.witness))
                            .collect(),
                    )
                    .await
            }
            Some(_) => {}
            None => blocks.into_iter().for_each(
                |SegmentBlock {
                     block,
                     witness,
                     is_new,
                 }| {
                    // The block goes last, since a recording that is continued takes it as the sign of all the rest.
                    self.keep_state(block.header.parent().number, witness);
                    if is_new {
                        self.record(|| Record::Block(block));
                    }
                },
            ),
        }
    }

    /// Records values of the state at the end of a block.
    pub fn keep_state(&self, after: u64, witness: Witness) {
        if self.keeps() && !witness.values.is_empty() {
            for account in witness.values.values().filter_map(StateValue::contract) {
                self.record(|| Record::Code {
                    hash: account.code_hash,
                    code: account.code.clone(),
                });
            }
            self.record(|| Record::State { after, witness });
        }
    }

    /// Looks for blocks at the start of the range that never call `target`, as [`HistorySource::survey`] does.
    pub async fn survey(
        &self,
        target: Address,
        blocks: RangeInclusive<u64>,
        interval: Option<u64>,
    ) -> TraceSearch {
        let (first, end) = blocks.into_inner();
        // A record that cannot be read rules nothing out, and the blocks that it stood for are then missed.
        let ranges = match self.recall(Key::Idle(target)) {
            Ok(Some(Record::Idle { blocks, .. })) => blocks,
            _ => Vec::new(),
        };
        let is_idle = |number: &u64| covers(&ranges, *number);
        let window = first..=first.saturating_add(STORED_SURVEY_BLOCKS - 1).min(end);
        match (
            window
                .take_while(|number| is_idle(number) || self.is_at_hand(*number))
                .last(),
            self.source(),
        ) {
            (Some(last), _) => TraceSearch {
                idle: (first..=last).filter(is_idle).collect(),
                ..TraceSearch::blind(last)
            },
            (None, Some(source)) => source.survey(target, first..=end, interval).await,
            (None, None) => TraceSearch::blind(end),
        }
    }

    /// Records that a result rests on these ranges of blocks never calling `target`.
    pub fn keep_idle(&self, target: Address, blocks: &[(u64, u64)]) {
        if !blocks.is_empty() {
            self.record(|| Record::Idle {
                target,
                blocks: blocks.to_vec(),
            });
        }
    }

    /// The transfers of `token` from or to `holder`, in chain order: at least those in `blocks` and in the
    /// `seconds_before` the first of them. They are held against the balance after the block with `last_hash`.
    pub async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
        seconds_before: u64,
    ) -> Result<TransferList, HistoryError> {
        if let (Some(Record::Transfers { lists, .. }), Some(cassette)) = (
            self.recall(Key::Transfers(token, holder))?,
            &self.0.cassette,
        ) {
            let time = cassette
                .header(*blocks.start())?
                .map(|header| header.timestamp);
            if let Some(list) = lists
                .into_iter()
                .find(|list| list.covers(&blocks, time, seconds_before))
            {
                return Ok(list);
            }
        }
        let list = self
            .source_for(Missing::Transfers { token })?
            .transfers(token, holder, blocks, last_hash, seconds_before)
            .await?;
        self.record(|| Record::Transfers {
            token,
            holder,
            lists: vec![list.clone()],
        });
        Ok(list)
    }
}
