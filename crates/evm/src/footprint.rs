//! Read sets: the state that an execution has read, on which its result therefore depends.

use std::cell::{Cell, RefCell};

use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U256, map::HashSet};
use chaintape_history::{StateKey, StateValue};
use revm::state::AccountInfo;

use crate::{Observer, State, StateError, real_nonce};

/// The location of one word of state. An account's balance is separate from its code, since nearly
/// every account is loaded only for its code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Location {
    Balance(Address),
    /// The account's code hash, or zero if it has no code.
    Code(Address),
    Nonce(Address),
    Slot(Address, U256),
    BlockHash(u64),
}

fn code_word(hash: B256) -> U256 {
    if hash == KECCAK256_EMPTY {
        U256::ZERO
    } else {
        hash.into()
    }
}

impl Location {
    /// The key that must be fetched to read this location.
    pub fn key(self) -> StateKey {
        match self {
            Self::Balance(address) | Self::Code(address) => StateKey::Account(address),
            Self::Nonce(address) => StateKey::Nonce(address),
            Self::Slot(address, slot) => StateKey::Slot(address, slot),
            Self::BlockHash(number) => StateKey::BlockHash(number),
        }
    }

    /// Extracts this location's word from the value of its [`key`](Self::key).
    pub fn word_of(self, value: &StateValue) -> U256 {
        match (self, value) {
            (_, StateValue::Word(word)) => *word,
            (_, StateValue::Account(None)) => U256::ZERO,
            (Self::Code(_), StateValue::Account(Some(account))) => code_word(account.code_hash),
            (_, StateValue::Account(Some(account))) => account.balance,
        }
    }

    /// Reads this location's word from `state`.
    pub fn word_in(self, state: &dyn State) -> Result<U256, StateError> {
        Ok(match self {
            Self::Balance(address) => state
                .account(address)?
                .map_or(U256::ZERO, |account| account.balance),
            Self::Code(address) => state
                .account(address)?
                .map_or(U256::ZERO, |account| code_word(account.code_hash)),
            Self::Nonce(address) => U256::from(real_nonce(
                state,
                address,
                state.account(address)?.map_or(0, |account| account.nonce),
            )?),
            Self::Slot(address, slot) => state.storage(address, slot)?,
            Self::BlockHash(number) => state.block_hash(number)?.into(),
        })
    }
}

/// The read set of an execution: each location with its value, in the order of first access.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Footprint(pub Vec<(Location, U256)>);

impl Footprint {
    /// Whether `state` has the same value at every location. The comparison stops at the first
    /// difference, so it reads nothing that the execution would not.
    pub fn holds_in(&self, state: &dyn State) -> Result<bool, StateError> {
        for &(location, word) in &self.0 {
            if location.word_in(state)? != word {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A state that records the [`Footprint`] of everything read through it. As an [`Observer`], it
/// also records the balances that opcodes read.
#[allow(missing_debug_implementations)]
pub struct Recorder<'a> {
    state: &'a dyn State,
    noted: RefCell<(Footprint, HashSet<Location>)>,
    failure: RefCell<Option<StateError>>,
    has_read_the_block: Cell<bool>,
}

impl<'a> Recorder<'a> {
    /// A recorder over `state`.
    pub fn new(state: &'a dyn State) -> Self {
        Self {
            state,
            noted: RefCell::default(),
            failure: RefCell::default(),
            has_read_the_block: Cell::new(false),
        }
    }

    fn track<T>(
        &self,
        at: Location,
        read: Result<T, StateError>,
        word: fn(&T) -> U256,
    ) -> Result<T, StateError> {
        let (footprint, seen) = &mut *self.noted.borrow_mut();
        match &read {
            Ok(value) => footprint
                .0
                .extend(seen.insert(at).then(|| (at, word(value)))),
            Err(error) => {
                _ = self
                    .failure
                    .borrow_mut()
                    .get_or_insert_with(|| error.clone())
            }
        }
        read
    }

    /// Adds a balance or a nonce to the footprint. Loading an account does not, since it brings
    /// both whether they are used or not.
    pub fn note(&self, location: Location) {
        drop(self.track(location, location.word_in(self.state), U256::clone));
    }

    /// Whether code has read the block environment, and so may give another result on the same
    /// state.
    pub fn has_read_the_block(&self) -> bool {
        self.has_read_the_block.get()
    }

    /// Returns the footprint, and the first read that failed.
    pub fn finish(self) -> (Footprint, Option<StateError>) {
        (self.noted.into_inner().0, self.failure.into_inner())
    }
}

impl State for Recorder<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let word = |account: &Option<AccountInfo>| {
            account
                .as_ref()
                .map_or(U256::ZERO, |info| code_word(info.code_hash))
        };
        let account = self.track(Location::Code(address), self.state.account(address), word)?;
        // Unlike other code, an EIP-7702 delegation may change at any time, so the balance is
        // recorded too.
        if account
            .iter()
            .flat_map(|info| &info.code)
            .any(|code| code.is_eip7702())
        {
            self.note(Location::Balance(address));
        }
        Ok(account)
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.state.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.track(
            Location::Slot(address, slot),
            self.state.storage(address, slot),
            U256::clone,
        )
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.track(
            Location::BlockHash(number),
            self.state.block_hash(number),
            |&hash| hash.into(),
        )
    }

    fn shadowed(&self, key: StateKey) {
        self.state.shadowed(key);
    }
}

impl Observer for &Recorder<'_> {
    fn sees_opcodes(&self) -> bool {
        true
    }

    fn read_balance(&mut self, account: Address) {
        self.note(Location::Balance(account));
    }

    fn read_block(&mut self) {
        self.has_read_the_block.set(true);
    }
}
