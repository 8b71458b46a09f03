//! The state that a stretch of blocks starts from, as far as it has been fetched.

use std::{cell::RefCell, sync::Arc};

use alloy_primitives::{
    Address, B256, U256,
    map::{AddressMap, HashMap, HashSet},
};
use chaintape_core::{AccountState, EvmHistory, Header, HistoryError, Need, StateAfter, StateKey, StateValue};
use revm::state::AccountInfo;

use super::codes::Codes;
use crate::{State, StateError};

/// A run that has missed this much is lost in placeholders, and what else it reads is noise.
const MOST_MISSES: usize = 1024;

/// A key, and the block after which it is read.
pub(super) type Read = (u64, StateKey);
pub(super) type Wanted = Vec<(Read, Need)>;
pub(super) type Fetched = Vec<((Read, Need), Result<StateValue, HistoryError>)>;

#[derive(Clone)]
enum Value {
    Account(Option<AccountInfo>),
    Word(B256),
}

enum Entry {
    Known {
        value: Value,
        relied_on: bool,
    },
    /// It was guessed and the node refused. That means nothing unless it turns out to be needed.
    Refused,
    Failed(Box<HistoryError>),
}

pub(super) struct Loaded {
    history: Arc<dyn EvmHistory>,
    codes: Arc<Codes>,
    /// The block before the first.
    base: u64,
    /// The blocks after which an account is read afresh, since more than their transactions changed it.
    renewals: AddressMap<Vec<u64>>,
    hashes: HashMap<u64, B256>,
    entries: RefCell<HashMap<Read, Entry>>,
}

impl Loaded {
    /// `blocks` are the headers, each with the accounts that change at its end.
    pub(super) fn new<'a>(
        history: Arc<dyn EvmHistory>,
        codes: Arc<Codes>,
        blocks: impl Iterator<Item = (&'a Header, &'a [Address])>,
    ) -> Self {
        let (mut renewals, mut hashes) = (AddressMap::<Vec<u64>>::default(), HashMap::default());
        for (header, renewed) in blocks {
            hashes.insert(header.number.saturating_sub(1), header.parent_hash);
            renewed.iter().for_each(|&address| renewals.entry(address).or_default().push(header.number));
        }
        let base = hashes.keys().copied().min().unwrap_or_default();
        Self { history, codes, base, renewals, hashes, entries: RefCell::default() }
    }

    /// Nothing yet, of the state after one block.
    pub(super) fn after(history: Arc<dyn EvmHistory>, base: u64) -> Self {
        Self { base, ..Self::new(history, Arc::default(), [].into_iter()) }
    }

    /// Where a key comes from when this block reads it, unless an earlier transaction has changed it.
    pub(super) fn source(&self, block: u64, key: StateKey) -> Read {
        let (StateKey::Account(address) | StateKey::Slot(address, _)) = key else { return (self.base, key) };
        let renewals = self.renewals.get(&address).into_iter().flatten();
        (renewals.copied().rfind(|&after| after < block).unwrap_or(self.base), key)
    }

    /// Fetches, in one round, those of the keys that have not been asked for yet, and any that is now needed.
    pub(super) fn fetch(&self, mut wanted: Wanted) -> impl Future<Output = Fetched> + use<> {
        let (entries, mut seen) = (self.entries.borrow(), HashSet::<Read>::default());
        wanted.retain(|&(read, need)| (need == Need::Needed || !entries.contains_key(&read)) && seen.insert(read));
        let history = self.history.clone();
        async move {
            let keys: Vec<_> = wanted.iter().map(|&((after, key), need)| (StateAfter(after), key, need)).collect();
            let results = if keys.is_empty() { Vec::new() } else { history.read(&keys).await };
            wanted.into_iter().zip(results).collect()
        }
    }

    fn entry(&self, need: Need, result: Result<StateValue, HistoryError>) -> Entry {
        match (result, need) {
            (Ok(StateValue::Account(account)), _) => {
                Entry::Known { value: Value::Account(self.codes.account(account)), relied_on: false }
            }
            (Ok(StateValue::Word(word)), _) => Entry::Known { value: Value::Word(word), relied_on: false },
            (Err(_), Need::Guess) => Entry::Refused,
            (Err(error), Need::Needed) => Entry::Failed(Box::new(error)),
        }
    }

    pub(super) fn learn(&self, fetched: Fetched) {
        self.entries
            .borrow_mut()
            .extend(fetched.into_iter().map(|((read, need), result)| (read, self.entry(need, result))));
    }

    /// A reader for one run in this block. If `is_exact`, everything above it is verified, so its first miss is a
    /// needed read.
    pub(super) fn attempt(&self, block: u64, is_exact: bool) -> Attempt<'_> {
        Attempt { loaded: self, block, is_exact, misses: RefCell::default(), hits: RefCell::default() }
    }
}

/// One run's view of the loaded state. What is not loaded reads as empty, and is noted as a miss.
pub(super) struct Attempt<'a> {
    loaded: &'a Loaded,
    block: u64,
    is_exact: bool,
    misses: RefCell<Vec<Read>>,
    hits: RefCell<Vec<Read>>,
}

impl Attempt<'_> {
    pub(super) fn has_missed(&self) -> bool {
        !self.misses.borrow().is_empty()
    }

    /// What to fetch before the next run.
    pub(super) fn wanted(self) -> impl Iterator<Item = (Read, Need)> + use<> {
        let is_exact = self.is_exact;
        let need = move |index| if is_exact && index == 0 { Need::Needed } else { Need::Guess };
        self.misses.into_inner().into_iter().enumerate().map(move |(index, read)| (read, need(index)))
    }

    /// Tells the history that a result rests on what this run read.
    pub(super) fn confirm(self) {
        let mut entries = self.loaded.entries.borrow_mut();
        for read @ (after, key) in self.hits.into_inner() {
            if let Some(Entry::Known { value, relied_on: relied_on @ false }) = entries.get_mut(&read) {
                *relied_on = true;
                let value = match value {
                    Value::Word(word) => StateValue::Word(*word),
                    Value::Account(info) => StateValue::Account(account_state(info.as_ref())),
                };
                self.loaded.history.relied_on(StateAfter(after), key, &value);
            }
        }
    }

    fn read(&self, key: StateKey) -> Result<Option<Value>, StateError> {
        let read = self.loaded.source(self.block, key);
        let (mut entries, mut misses) = (self.loaded.entries.borrow_mut(), self.misses.borrow_mut());
        if !entries.contains_key(&read)
            && let Some(result) = self.loaded.history.read_now(StateAfter(read.0), key)
        {
            entries.insert(read, self.loaded.entry(Need::Needed, result));
        }
        let is_needed = self.is_exact && misses.is_empty();
        match entries.get(&read) {
            Some(Entry::Known { value, relied_on }) => {
                if is_needed && !relied_on {
                    self.hits.borrow_mut().push(read);
                }
                Ok(Some(value.clone()))
            }
            Some(Entry::Failed(cause)) if is_needed => Err(StateError::Unavailable { key, cause: cause.clone() }),
            Some(_) if !is_needed => Ok(None),
            _ if misses.len() >= MOST_MISSES => Err(StateError::Abandoned),
            _ => {
                if !misses.contains(&read) {
                    misses.push(read);
                }
                Ok(None)
            }
        }
    }

    fn word(&self, key: StateKey) -> Result<B256, StateError> {
        Ok(if let Some(Value::Word(word)) = self.read(key)? { word } else { B256::ZERO })
    }
}

pub(super) fn account_state(info: Option<&AccountInfo>) -> AccountState {
    let state = |info: &AccountInfo| {
        let code = info.code.as_ref().map(|code| code.original_bytes()).unwrap_or_default();
        AccountState { balance: info.balance, nonce: info.nonce, code }
    };
    info.map(state).unwrap_or_default()
}

impl State for Attempt<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(if let Some(Value::Account(info)) = self.read(StateKey::Account(address))? { info } else { None })
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.word(StateKey::Slot(address, slot)).map(Into::into)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.loaded.hashes.get(&number).map_or_else(|| self.word(StateKey::BlockHash(number)), |hash| Ok(*hash))
    }
}
