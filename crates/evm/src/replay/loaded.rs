//! The parent block's state, as far as it has been fetched.

use std::{cell::RefCell, sync::Arc};

use alloy_primitives::{
    Address, B256, U256,
    map::{HashMap, HashSet},
};
use chaintape_core::{AccountState, EvmHistory, Header, HistoryError, Need, StateAfter, StateKey, StateValue};
use revm::state::AccountInfo;

use crate::{State, StateError, account_info};

/// A run that has missed this much is lost in placeholders, and what else it reads is noise.
const MOST_MISSES: usize = 1024;

pub(super) type Fetched = Vec<((StateKey, Need), Result<StateValue, HistoryError>)>;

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
    Failed(HistoryError),
}

pub(super) struct Loaded {
    history: Arc<dyn EvmHistory>,
    parent: StateAfter,
    parent_hash: B256,
    entries: RefCell<HashMap<StateKey, Entry>>,
}

impl Entry {
    fn of(need: Need, result: Result<StateValue, HistoryError>) -> Self {
        match (result, need) {
            (Ok(StateValue::Account(account)), _) => {
                Self::Known { value: Value::Account(account_info(account)), relied_on: false }
            }
            (Ok(StateValue::Word(word)), _) => Self::Known { value: Value::Word(word), relied_on: false },
            (Err(_), Need::Guess) => Self::Refused,
            (Err(error), Need::Needed) => Self::Failed(error),
        }
    }
}

impl Loaded {
    pub(super) fn new(history: Arc<dyn EvmHistory>, header: &Header) -> Self {
        let parent = StateAfter(header.number.saturating_sub(1));
        Self { history, parent, parent_hash: header.parent_hash, entries: RefCell::default() }
    }

    /// Fetches, in one round, those of the keys that have not been asked for yet, and any that is now needed.
    pub(super) fn fetch(&self, mut wanted: Vec<(StateKey, Need)>) -> impl Future<Output = Fetched> + use<> {
        let (entries, mut seen) = (self.entries.borrow(), HashSet::<StateKey>::default());
        wanted.retain(|&(key, need)| (need == Need::Needed || !entries.contains_key(&key)) && seen.insert(key));
        let (history, parent) = (self.history.clone(), self.parent);
        async move {
            let results = if wanted.is_empty() { Vec::new() } else { history.read(parent, &wanted).await };
            wanted.into_iter().zip(results).collect()
        }
    }

    pub(super) fn learn(&mut self, fetched: Fetched) {
        self.entries.get_mut().extend(fetched.into_iter().map(|((key, need), result)| (key, Entry::of(need, result))));
    }

    /// A reader for one run. If `is_exact`, everything above it is verified, so its first miss is a needed read.
    pub(super) fn attempt(&self, is_exact: bool) -> Attempt<'_> {
        Attempt { loaded: self, is_exact, misses: RefCell::default(), hits: RefCell::default() }
    }
}

/// One run's view of the loaded state. What is not loaded reads as empty, and is noted as a miss.
pub(super) struct Attempt<'a> {
    loaded: &'a Loaded,
    is_exact: bool,
    misses: RefCell<Vec<StateKey>>,
    hits: RefCell<Vec<StateKey>>,
}

impl Attempt<'_> {
    pub(super) fn has_missed(&self) -> bool {
        !self.misses.borrow().is_empty()
    }

    /// What to fetch before the next run.
    pub(super) fn wanted(self) -> impl Iterator<Item = (StateKey, Need)> + use<> {
        let is_exact = self.is_exact;
        let need = move |index| if is_exact && index == 0 { Need::Needed } else { Need::Guess };
        self.misses.into_inner().into_iter().enumerate().map(move |(index, key)| (key, need(index)))
    }

    /// Tells the history that a result rests on what this run read.
    pub(super) fn confirm(self) {
        let mut entries = self.loaded.entries.borrow_mut();
        for key in self.hits.into_inner() {
            if let Some(Entry::Known { value, relied_on: relied_on @ false }) = entries.get_mut(&key) {
                *relied_on = true;
                let value = match value {
                    Value::Word(word) => StateValue::Word(*word),
                    Value::Account(info) => StateValue::Account(info.as_ref().map(account_state).unwrap_or_default()),
                };
                self.loaded.history.relied_on(self.loaded.parent, key, &value);
            }
        }
    }

    fn read(&self, key: StateKey) -> Result<Option<Value>, StateError> {
        let Loaded { history, parent, entries, .. } = self.loaded;
        let (mut entries, mut misses) = (entries.borrow_mut(), self.misses.borrow_mut());
        if !entries.contains_key(&key)
            && let Some(result) = history.read_now(*parent, key)
        {
            entries.insert(key, Entry::of(Need::Needed, result));
        }
        let is_needed = self.is_exact && misses.is_empty();
        match entries.get(&key) {
            Some(Entry::Known { value, relied_on }) => {
                if is_needed && !relied_on {
                    self.hits.borrow_mut().push(key);
                }
                Ok(Some(value.clone()))
            }
            Some(Entry::Failed(cause)) if is_needed => {
                Err(StateError::Unavailable { key, cause: Box::new(cause.clone()) })
            }
            Some(_) if !is_needed => Ok(None),
            _ if misses.len() >= MOST_MISSES => Err(StateError::Abandoned),
            _ => {
                if !misses.contains(&key) {
                    misses.push(key);
                }
                Ok(None)
            }
        }
    }

    fn word(&self, key: StateKey) -> Result<B256, StateError> {
        Ok(if let Some(Value::Word(word)) = self.read(key)? { word } else { B256::ZERO })
    }
}

fn account_state(info: &AccountInfo) -> AccountState {
    let code = info.code.as_ref().map(|code| code.original_bytes()).unwrap_or_default();
    AccountState { balance: info.balance, nonce: info.nonce, code }
}

impl State for Attempt<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(if let Some(Value::Account(info)) = self.read(StateKey::Account(address))? { info } else { None })
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.word(StateKey::Slot(address, slot)).map(Into::into)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        if number == self.loaded.parent.0 {
            Ok(self.loaded.parent_hash)
        } else {
            self.word(StateKey::BlockHash(number))
        }
    }
}
