//! What a piece of work has read of the state, and so what its result depends on.

use std::cell::{Cell, RefCell};

use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U256, map::HashSet};
use chaintape_history::{StateKey, StateValue};
use revm::state::AccountInfo;

use crate::{Observer, State, StateError, real_nonce};

/// The place of one word of state. Nearly every account that is loaded is loaded for its code, so its balance is a place
/// of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Location {
    Balance(Address),
    /// The hash of the code, or zero if there is none.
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
    /// What is fetched for it.
    pub fn key(self) -> StateKey {
        match self {
            Self::Balance(address) | Self::Code(address) => StateKey::Account(address),
            Self::Nonce(address) => StateKey::Nonce(address),
            Self::Slot(address, slot) => StateKey::Slot(address, slot),
            Self::BlockHash(number) => StateKey::BlockHash(number),
        }
    }

    /// Its word, from the value of its [`key`](Self::key).
    pub fn word_of(self, value: &StateValue) -> U256 {
        match (self, value) {
            (_, StateValue::Word(word)) => *word,
            (_, StateValue::Account(None)) => U256::ZERO,
            (Self::Code(_), StateValue::Account(Some(account))) => code_word(account.code_hash),
            (_, StateValue::Account(Some(account))) => account.balance,
        }
    }

    /// Its word in a state.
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

/// Words of state, in the order in which they were first read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Footprint(pub Vec<(Location, U256)>);

impl Footprint {
    /// Whether the same work would read the same here. It stops at the first difference, so it reads nothing that the
    /// work would not.
    pub fn holds_in(&self, state: &dyn State) -> Result<bool, StateError> {
        for &(location, word) in &self.0 {
            if location.word_in(state)? != word {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A state that takes the [`Footprint`] of what reads it. As an [`Observer`], it also notes the balances that code reads.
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

    fn noting<T>(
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

    /// Notes a balance or a nonce, which come with an account whether they are wanted or not.
    pub fn note(&self, location: Location) {
        drop(self.noting(location, location.word_in(self.state), U256::clone));
    }

    /// Whether code has read something of its block, and so may give another result on the same state.
    pub fn has_read_the_block(&self) -> bool {
        self.has_read_the_block.get()
    }

    /// What was read, and the first read that failed.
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
        let account = self.noting(Location::Code(address), self.state.account(address), word)?;
        // Unlike other code, a delegation by EIP-7702 may change at any time, so the whole account is followed.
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
        self.noting(
            Location::Slot(address, slot),
            self.state.storage(address, slot),
            U256::clone,
        )
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.noting(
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
