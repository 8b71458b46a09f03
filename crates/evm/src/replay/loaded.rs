//! The state that a segment starts from, as far as it has been fetched, and the one loop that fetches more.
//!
//! Execution never waits for the network. A value that is not loaded reads as a placeholder and is noted as a miss. The
//! misses are fetched together, and the work runs again, until it misses nothing. Only such a run counts.
//!
//! What a run reads after its first miss is a guess. Where the node reads in bulk, rounds are the cost, so guesses are
//! many and bold. Where each value is a call, a run is stopped after a few.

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
    spare_slots,
};
use revm::state::AccountInfo;

use super::codes::{Code, Codes};
use crate::{Overlay, State, StateError, UNFETCHED_NONCE};

/// A run that has missed this much is lost in placeholders, and what else it reads is noise.
const MAX_MISSES: usize = 1024;
/// Where each miss is a call, a run may have this many, and one more for every few values that it found. So a long list
/// takes few rounds, and a loop that runs away on placeholders is stopped early.
const FREE_MISSES: usize = 8;
const FINDS_FOR_A_MISS: usize = 4;
/// On a zero, code tends to revert for want of funds or to divide by it, and shows no more of what it reads.
const LARGE_PLACEHOLDER: U256 = U256::ONE.wrapping_shl(100);

/// A key, and the number of the block after which it is read.
type Place = (u64, StateKey);
pub(super) type Fetched = Vec<(Read, Result<StateValue, HistoryError>)>;

pub(super) async fn fetch(history: &History, wanted: Vec<Read>) -> Fetched {
    let results = if wanted.is_empty() {
        Vec::new()
    } else {
        history.read(&wanted).await
    };
    wanted.into_iter().zip(results).collect()
}

/// Fetches what `work` wants and lets it `advance`, until it wants nothing.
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

/// A value as it waits to be read.
enum Held {
    Account {
        balance: U256,
        code_hash: B256,
        code: Arc<Code>,
    },
    NoAccount,
    Word(U256),
}

impl From<&Held> for Value {
    fn from(held: &Held) -> Self {
        match *held {
            Held::Account {
                balance,
                code_hash,
                ref code,
            } => Self::Account(Some(AccountInfo::new(
                balance,
                UNFETCHED_NONCE,
                code_hash,
                code.analysed().clone(),
            ))),
            Held::NoAccount => Self::Account(None),
            Held::Word(word) => Self::Word(word),
        }
    }
}

enum Entry {
    /// It is from the store, and so is in its block's witness already.
    Stored(Held),
    Fetched(Held),
    /// It was guessed and the node refused. That means nothing unless it turns out to be needed.
    Refused,
    Failed(Box<HistoryError>),
}

pub(super) struct Loaded {
    history: History,
    codes: Arc<Codes>,
    /// The block before the first.
    base: u64,
    /// The hash of the block before each of the segment's.
    hashes: HashMap<u64, B256>,
    /// The blocks after which an account is read afresh, since more than their transactions changed it.
    renewals: AddressMap<Vec<u64>>,
    entries: HashMap<Place, Entry>,
    /// The round trips so far.
    pub(super) rounds: u32,
}

impl Loaded {
    /// Nothing yet, of the state after `base`.
    pub(super) fn new(history: History, codes: Arc<Codes>, base: BlockId) -> Self {
        let hashes = HashMap::from_iter([(base.number, base.hash)]);
        Self {
            history,
            codes,
            base: base.number,
            hashes,
            renewals: AddressMap::default(),
            entries: HashMap::default(),
            rounds: 0,
        }
    }

    /// Goes on past a block, at whose end these accounts change.
    pub(super) fn follow(&mut self, block: BlockId, renewed: &[Address]) {
        self.hashes.insert(block.number, block.hash);
        renewed
            .iter()
            .for_each(|&address| self.renewals.entry(address).or_default().push(block.number));
    }

    fn value(&self, value: &StateValue) -> Held {
        match *value {
            StateValue::Account(Some(
                ref account @ Account {
                    balance, code_hash, ..
                },
            )) => Held::Account {
                balance,
                code_hash,
                code: self.codes.of(account),
            },
            StateValue::Account(None) => Held::NoAccount,
            StateValue::Word(word) => Held::Word(word),
        }
    }

    /// Takes what the store has of the state after a block.
    pub(super) fn recall(&mut self, after: u64, witness: &Witness) {
        self.entries.reserve(witness.values.len());
        for (&key, value) in &witness.values {
            self.entries
                .insert((after, key), Entry::Stored(self.value(value)));
        }
        self.codes.analyse_ahead();
    }

    pub(super) fn learn(&mut self, fetched: Fetched) {
        self.rounds += u32::from(!fetched.is_empty());
        for (read, result) in fetched {
            let entry = match (result, read.need) {
                (Ok(value), _) => Entry::Fetched(self.value(&value)),
                (Err(_), Need::Spare) => continue,
                (Err(_), Need::Guess) => Entry::Refused,
                (Err(error), Need::Needed) => Entry::Failed(Box::new(error)),
            };
            self.entries.insert((read.after.number, read.key), entry);
        }
        self.codes.analyse_ahead();
    }

    /// The block after which a key is fetched for the state after `parent`, unless a transaction has changed it since.
    pub(super) fn source(&self, parent: u64, key: StateKey) -> u64 {
        match key {
            StateKey::Account(address) | StateKey::Slot(address, _) => {
                let renewals = self.renewals.get(&address).into_iter().flatten();
                renewals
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

    /// The value of a key as it was loaded for the state after `parent`, before any earlier block changed it.
    pub(super) fn origin(&self, parent: u64, key: StateKey) -> Option<Claim> {
        [parent, self.source(parent, key)]
            .into_iter()
            .find_map(|after| match self.entries.get(&(after, key))? {
                Entry::Stored(held) | Entry::Fetched(held) => Some((
                    self.read(after, key, Need::Needed),
                    Value::from(held).into(),
                )),
                Entry::Refused | Entry::Failed(_) => None,
            })
    }

    /// Whether a wrong guess costs next to nothing.
    fn is_in_bulk(&self) -> bool {
        self.history
            .source()
            .is_some_and(|source| source.reads_in_bulk())
    }

    /// Those of the reads that have not been asked for yet, and any that is now needed.
    pub(super) fn unasked(&self, mut reads: Vec<Read>) -> Vec<Read> {
        let mut seen = HashSet::<Place>::default();
        reads.retain(|read| {
            let place = (read.after.number, read.key);
            (read.need == Need::Needed || !self.entries.contains_key(&place)) && seen.insert(place)
        });
        reads
    }

    /// The same for what runs have missed, with the slots that may save a round where they ride along for free.
    pub(super) fn next_round(&self, missed: Vec<Read>) -> Vec<Read> {
        let mut reads = self.unasked(missed);
        let mut spares = Vec::new();
        let mut contracts = HashSet::<(u64, Address)>::default();
        for read in reads.iter().filter(|_| self.is_in_bulk()) {
            if let StateKey::Slot(address, slot) = read.key {
                let keys = spare_slots(
                    address,
                    slot,
                    contracts.insert((read.after.number, address)),
                );
                spares.extend(keys.map(|key| Read {
                    key,
                    need: Need::Spare,
                    ..*read
                }));
            }
        }
        reads.extend(spares);
        self.unasked(reads)
    }

    /// A reader of the state after `parent` for one run, where `carried` is what the segment has changed by then. If
    /// `is_exact`, everything above it is verified, so its first miss is a needed read.
    pub(super) fn attempt<'a>(
        &'a self,
        parent: u64,
        carried: &'a Overlay,
        is_exact: bool,
    ) -> Attempt<'a> {
        let (misses, hits, failure, finds) = Default::default();
        // Each of the two placeholders gets past code that the other does not.
        let is_in_bulk = self.is_in_bulk();
        let is_bold = self.rounds % 2 == 1;
        Attempt {
            loaded: self,
            parent,
            carried,
            is_exact,
            is_in_bulk,
            is_bold,
            misses,
            finds,
            hits,
            failure,
        }
    }
}

/// One run's view of the state before its block.
pub(super) struct Attempt<'a> {
    loaded: &'a Loaded,
    parent: u64,
    carried: &'a Overlay,
    is_exact: bool,
    is_in_bulk: bool,
    /// Whether a slot that is not loaded reads as a large number, where guesses are free.
    pub(super) is_bold: bool,
    misses: RefCell<Vec<Place>>,
    finds: Cell<usize>,
    /// What it has read and the store lacks, and whether each value was carried.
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

    /// What to fetch before the next run.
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
    pub(super) fn testify(self, witness: &mut Witness) -> bool {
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
                // A block reads the same, and so asks for the same nonces, with and without the blocks before it.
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

    fn most_misses(&self) -> usize {
        if self.is_in_bulk {
            MAX_MISSES
        } else {
            MAX_MISSES.min(FREE_MISSES + self.finds.get() / FINDS_FOR_A_MISS)
        }
    }

    fn read(&self, key: StateKey) -> Result<Option<Value>, StateError> {
        let Loaded { entries, .. } = self.loaded;
        let own = entries.get(&(self.parent, key));
        if let Some(Entry::Stored(value)) = own {
            return Ok(Some(value.into()));
        }
        let mut misses = self.misses.borrow_mut();
        let is_needed = self.is_exact && misses.is_empty();
        let hit = |value: Value, is_carried: bool| {
            self.finds.update(|finds| finds + 1);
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
            _ if misses.len() >= self.most_misses() => Err(StateError::Abandoned),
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
            _ if self.is_in_bulk && self.is_bold && matches!(key, StateKey::Slot(..)) => {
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
