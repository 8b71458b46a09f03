//! Lazily loaded state, and the loop that fetches more of it.
//!
//! Execution never waits for the network. A value that is not loaded reads as a *placeholder*, and
//! is noted as a *miss*. The misses are fetched together in one *round*, and the work runs again,
//! until a run misses nothing. Only that run counts.
//!
//! The first miss of a run on verified state is *needed*, and failing to fetch it is an error.
//! Whatever the run reads afterwards may be an artefact of the placeholder, so it is only a
//! *guess*.
//!
//! Where the node reads in bulk, round trips are the cost. A run may then miss many values,
//! adjacent slots are fetched with them, and the placeholder for a slot alternates between zero and
//! a large number. Where each value costs a call, a run is stopped after a few misses.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use alloy_primitives::{
    Address, B256, U256,
    map::{AddressMap, HashMap, HashSet},
};
use chaintape_history::{
    Account, BlockId, Claim, History, HistoryError, Need, Read, StateKey, StateValue, Witness,
    adjacent_slots,
};
use revm::state::AccountInfo;

use super::codes::{CodeCache, LazyBytecode};
use crate::{Overlay, State, StateError, UNFETCHED_NONCE};

/// The most misses in one run. Beyond it, the run is driven by placeholders and its reads are
/// noise.
const MAX_MISSES: usize = 1024;
/// The misses that a run may always have where each costs a call. It gets one more for every
/// [`HITS_PER_MISS`] values that it finds. So a long list loads in few rounds, and a loop that runs
/// away on placeholders is stopped early.
const FREE_MISSES: usize = 8;
const HITS_PER_MISS: usize = 4;
/// The other placeholder for a slot. On zero, code tends to revert for lack of funds or divide by
/// zero, and so hides its later reads.
const LARGE_PLACEHOLDER: U256 = U256::ONE.wrapping_shl(100);

/// A key, and the number of the block after which it is read.
type KeyAtBlock = (u64, StateKey);
pub(super) type Fetched = Vec<(Read, Result<StateValue, HistoryError>)>;

pub(super) async fn fetch(history: &History, wanted: Vec<Read>) -> Fetched {
    let results = if wanted.is_empty() {
        Vec::new()
    } else {
        history.read(&wanted).await
    };
    wanted.into_iter().zip(results).collect()
}

/// Fetches the `wanted` reads and passes them to `advance`, until that wants no more.
pub(super) async fn fetch_rounds<W, F>(
    history: &History,
    mut work: W,
    mut wanted: Vec<Read>,
    advance: impl Fn(W, Fetched) -> F,
) -> W
where
    F: Future<Output = (W, Vec<Read>)>,
{
    loop {
        (work, wanted) = advance(work, fetch(history, wanted).await).await;
        if wanted.is_empty() {
            return work;
        }
    }
}

#[derive(Clone)]
enum Value {
    Account(Option<AccountInfo>),
    Word(U256),
}

impl From<Value> for StateValue {
    fn from(value: Value) -> Self {
        let account = |info: AccountInfo| {
            let code = info
                .code
                .map(|code| code.original_bytes())
                .unwrap_or_default();
            Account {
                balance: info.balance,
                code_hash: info.code_hash,
                code,
            }
        };
        match value {
            Value::Word(word) => Self::Word(word),
            Value::Account(info) => Self::Account(info.map(account)),
        }
    }
}

/// A loaded value, whose bytecode may not be analysed yet.
enum LoadedValue {
    Account {
        balance: U256,
        code_hash: B256,
        code: Arc<LazyBytecode>,
    },
    NoAccount,
    Word(U256),
}

impl From<&LoadedValue> for Value {
    fn from(loaded: &LoadedValue) -> Self {
        match *loaded {
            LoadedValue::Account {
                balance,
                code_hash,
                ref code,
            } => Self::Account(Some(AccountInfo::new(
                balance,
                UNFETCHED_NONCE,
                code_hash,
                code.analysed().clone(),
            ))),
            LoadedValue::NoAccount => Self::Account(None),
            LoadedValue::Word(word) => Self::Word(word),
        }
    }
}

enum Entry {
    /// A value from the store, which is therefore in its block's witness already.
    Stored(LoadedValue),
    Fetched(LoadedValue),
    /// A guess that the node refused. That matters only if the value turns out to be needed.
    Refused,
    Failed(Box<HistoryError>),
}

/// The state that has been loaded for a run of consecutive blocks.
pub(super) struct LoadedState {
    history: History,
    codes: Arc<CodeCache>,
    /// The number of the first block's parent.
    base: u64,
    /// The hashes of the base block and of the segment's blocks, by number.
    hashes: HashMap<u64, B256>,
    /// For each account, the blocks after which it is fetched again, because something other than a
    /// transaction changed it.
    refetch_after: AddressMap<Vec<u64>>,
    entries: HashMap<KeyAtBlock, Entry>,
    /// The number of round trips so far.
    pub(super) rounds: u32,
}

impl LoadedState {
    /// Starts with nothing loaded of the state after `base`.
    pub(super) fn new(history: History, codes: Arc<CodeCache>, base: BlockId) -> Self {
        let hashes = HashMap::from_iter([(base.number, base.hash)]);
        Self {
            history,
            codes,
            base: base.number,
            hashes,
            refetch_after: AddressMap::default(),
            entries: HashMap::default(),
            rounds: 0,
        }
    }

    /// Registers the next block, and the accounts that change after its last transaction.
    pub(super) fn push_block(&mut self, block: BlockId, changed_at_end: &[Address]) {
        self.hashes.insert(block.number, block.hash);
        changed_at_end.iter().for_each(|&address| {
            self.refetch_after
                .entry(address)
                .or_default()
                .push(block.number)
        });
    }

    fn value(&self, value: &StateValue) -> LoadedValue {
        match *value {
            StateValue::Account(Some(
                ref account @ Account {
                    balance, code_hash, ..
                },
            )) => LoadedValue::Account {
                balance,
                code_hash,
                code: self.codes.of(account),
            },
            StateValue::Account(None) => LoadedValue::NoAccount,
            StateValue::Word(word) => LoadedValue::Word(word),
        }
    }

    /// Adds what the store has of the state after a block.
    pub(super) fn load_witness(&mut self, after: u64, witness: &Witness) {
        self.entries.reserve(witness.values.len());
        for (&key, value) in &witness.values {
            self.entries
                .insert((after, key), Entry::Stored(self.value(value)));
        }
        self.codes.analyse_ahead();
    }

    pub(super) fn insert_fetched(&mut self, fetched: Fetched) {
        self.rounds += u32::from(!fetched.is_empty());
        for (read, result) in fetched {
            let entry = match (result, read.need) {
                (Ok(value), _) => Entry::Fetched(self.value(&value)),
                (Err(_), Need::Opportunistic) => continue,
                (Err(_), Need::Guess) => Entry::Refused,
                (Err(error), Need::Needed) => Entry::Failed(Box::new(error)),
            };
            self.entries.insert((read.after.number, read.key), entry);
        }
        self.codes.analyse_ahead();
    }

    /// The block at which to fetch `key` for the state after `parent`, assuming that no transaction
    /// has changed it since.
    pub(super) fn source(&self, parent: u64, key: StateKey) -> u64 {
        match key {
            StateKey::Account(address) | StateKey::Slot(address, _) => {
                let refetch_after = self.refetch_after.get(&address).into_iter().flatten();
                refetch_after
                    .copied()
                    .rfind(|&after| after <= parent)
                    .unwrap_or(self.base)
            }
            StateKey::Nonce(_) => parent,
            StateKey::BlockHash(_) => self.base,
        }
    }

    /// The read of a key at the end of one of the segment's blocks.
    pub(super) fn read(&self, after: u64, key: StateKey, need: Need) -> Read {
        Read {
            after: BlockId {
                number: after,
                hash: self.hashes.get(&after).copied().unwrap_or_default(),
            },
            key,
            need,
        }
    }

    /// The value of a key as it was loaded for the state after `parent`, before any earlier block
    /// changed it.
    pub(super) fn origin(&self, parent: u64, key: StateKey) -> Option<Claim> {
        [parent, self.source(parent, key)]
            .into_iter()
            .find_map(|after| match self.entries.get(&(after, key))? {
                Entry::Stored(loaded) | Entry::Fetched(loaded) => Some((
                    self.read(after, key, Need::Needed),
                    Value::from(loaded).into(),
                )),
                Entry::Refused | Entry::Failed(_) => None,
            })
    }

    /// Whether the node reads in bulk, so that a wrong guess costs next to nothing.
    fn is_in_bulk(&self) -> bool {
        self.history
            .source()
            .is_some_and(|source| source.reads_in_bulk())
    }

    /// Keeps the reads that are needed or have not been requested yet, without duplicates.
    pub(super) fn not_yet_requested(&self, mut reads: Vec<Read>) -> Vec<Read> {
        let mut seen = HashSet::<KeyAtBlock>::default();
        reads.retain(|read| {
            let key_at_block = (read.after.number, read.key);
            (read.need == Need::Needed || !self.entries.contains_key(&key_at_block))
                && seen.insert(key_at_block)
        });
        reads
    }

    /// The reads of the next round: the new misses and, where the node reads in bulk, their
    /// adjacent slots.
    pub(super) fn next_round(&self, missed: Vec<Read>) -> Vec<Read> {
        let mut reads = self.not_yet_requested(missed);
        let mut adjacent = Vec::new();
        let mut contracts = HashSet::<(u64, Address)>::default();
        for read in reads.iter().filter(|_| self.is_in_bulk()) {
            if let StateKey::Slot(address, slot) = read.key {
                let keys = adjacent_slots(
                    address,
                    slot,
                    contracts.insert((read.after.number, address)),
                );
                adjacent.extend(keys.map(|key| Read {
                    key,
                    need: Need::Opportunistic,
                    ..*read
                }));
            }
        }
        reads.extend(adjacent);
        self.not_yet_requested(reads)
    }

    /// Starts one run on the state after `parent`. `carried` has the changes of the segment's
    /// earlier blocks. `is_exact` says that every change on top of those is verified, so that the
    /// run's first miss is a needed read.
    pub(super) fn attempt<'a>(
        &'a self,
        parent: u64,
        carried: &'a Overlay,
        is_exact: bool,
    ) -> Attempt<'a> {
        // The placeholders alternate, since each gets past code that the other does not.
        let is_in_bulk = self.is_in_bulk();
        let uses_large_placeholder = self.rounds % 2 == 1;
        Attempt {
            loaded: self,
            parent,
            carried,
            is_exact,
            is_in_bulk,
            uses_large_placeholder,
            misses: Default::default(),
            found_count: Default::default(),
            hits: Default::default(),
            failure: Default::default(),
        }
    }
}

/// The state before a block as one run sees it. It returns placeholders for what is not loaded, and
/// collects the misses.
pub(super) struct Attempt<'a> {
    loaded: &'a LoadedState,
    parent: u64,
    carried: &'a Overlay,
    is_exact: bool,
    is_in_bulk: bool,
    /// Whether a missing slot reads as [`LARGE_PLACEHOLDER`], where the node reads in bulk.
    pub(super) uses_large_placeholder: bool,
    misses: RefCell<Vec<KeyAtBlock>>,
    found_count: Cell<usize>,
    /// The values read that the store lacks, each with whether it was carried.
    hits: RefCell<Vec<(StateKey, Value, bool)>>,
    failure: RefCell<Option<StateError>>,
}

impl Attempt<'_> {
    pub(super) fn has_missed(&self) -> bool {
        !self.misses.borrow().is_empty()
    }

    /// The first needed read that failed.
    pub(super) fn failure(&self) -> Option<StateError> {
        self.failure.borrow().clone()
    }

    /// The reads to fetch before the next run.
    pub(super) fn wanted(self) -> Vec<Read> {
        let need = |index| {
            if self.is_exact && index == 0 {
                Need::Needed
            } else {
                Need::Guess
            }
        };
        let read = |(index, (after, key))| self.loaded.read(after, key, need(index));
        self.misses
            .take()
            .into_iter()
            .enumerate()
            .map(read)
            .collect()
    }

    /// Adds what this run read to its block's witness, and returns whether any of it was new there.
    pub(super) fn add_to_witness(self, witness: &mut Witness) -> bool {
        let known = witness.values.len();
        for (key, value, is_carried) in self.hits.into_inner() {
            witness.values.entry(key).or_insert_with(|| {
                witness.carried.extend(is_carried.then_some(key));
                value.into()
            });
        }
        witness.values.len() > known
    }

    /// The value that an earlier block of the segment left, or that the segment's headers give.
    fn left_by_earlier_blocks(&self, key: StateKey) -> Option<Value> {
        match key {
            StateKey::Account(address) => {
                // The nonce is reset, so that a block requests the same nonces with and without
                // carried state.
                let fresh = |info: &AccountInfo| AccountInfo {
                    nonce: UNFETCHED_NONCE,
                    ..info.clone()
                };
                Some(Value::Account(
                    self.carried.account(&address)?.as_ref().map(fresh),
                ))
            }
            StateKey::Slot(address, slot) => self.carried.slot(&address, &slot).map(Value::Word),
            StateKey::BlockHash(number) => self
                .loaded
                .hashes
                .get(&number)
                .map(|&hash| Value::Word(hash.into())),
            StateKey::Nonce(_) => None,
        }
    }

    fn miss_limit(&self) -> usize {
        if self.is_in_bulk {
            MAX_MISSES
        } else {
            MAX_MISSES.min(FREE_MISSES + self.found_count.get() / HITS_PER_MISS)
        }
    }

    fn read(&self, key: StateKey) -> Result<Option<Value>, StateError> {
        let LoadedState { entries, .. } = self.loaded;
        let own = entries.get(&(self.parent, key));
        if let Some(Entry::Stored(value)) = own {
            return Ok(Some(value.into()));
        }
        let mut misses = self.misses.borrow_mut();
        let is_needed = self.is_exact && misses.is_empty();
        let hit = |value: Value, is_carried: bool| {
            self.found_count.update(|found_count| found_count + 1);
            if is_needed {
                self.hits.borrow_mut().push((
                    key,
                    value.clone(),
                    is_carried && !matches!(key, StateKey::BlockHash(_)),
                ));
            }
            Ok(Some(value))
        };
        if let Some(value) = self.left_by_earlier_blocks(key) {
            return hit(value, true);
        }
        let source = self.loaded.source(self.parent, key);
        match if source == self.parent {
            own
        } else {
            entries.get(&(source, key))
        } {
            Some(Entry::Stored(value) | Entry::Fetched(value)) => {
                hit(value.into(), source != self.parent)
            }
            Some(Entry::Failed(cause)) if is_needed => {
                let error = StateError::Unavailable {
                    key,
                    cause: cause.clone(),
                };
                self.failure
                    .borrow_mut()
                    .get_or_insert_with(|| error.clone());
                Err(error)
            }
            Some(_) if !is_needed => Ok(None),
            _ if misses.len() >= self.miss_limit() => Err(StateError::Abandoned),
            _ => {
                if !misses.contains(&(source, key)) {
                    misses.push((source, key));
                }
                Ok(None)
            }
        }
    }

    fn word(&self, key: StateKey) -> Result<U256, StateError> {
        Ok(match self.read(key)? {
            Some(Value::Word(word)) => word,
            _ if self.is_in_bulk
                && self.uses_large_placeholder
                && matches!(key, StateKey::Slot(..)) =>
            {
                LARGE_PLACEHOLDER
            }
            _ => U256::ZERO,
        })
    }
}

impl State for Attempt<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(
            if let Some(Value::Account(info)) = self.read(StateKey::Account(address))? {
                info
            } else {
                None
            },
        )
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.word(StateKey::Nonce(address))
            .map(|nonce| nonce.saturating_to())
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.word(StateKey::Slot(address, slot))
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        match self
            .loaded
            .hashes
            .get(&number)
            .filter(|_| number == self.parent)
        {
            Some(&parent) => Ok(parent),
            None => self.word(StateKey::BlockHash(number)).map(Into::into),
        }
    }
}
