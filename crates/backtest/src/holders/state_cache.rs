//! A cache of the state that the sums over holders read, kept current from one transaction to the
//! next.

use std::cell::RefCell;

use alloy_primitives::{
    Address, B256, U256,
    map::{AddressMap, U256Map},
};
use chaintape_evm::{
    Fork, Location, Overlay, State, StateError, StorageChange, revm::state::AccountInfo,
};
use chaintape_history::{BlockId, History, HistoryError, Need, Read, StateKey, StateValue};

const READS_AT_ONCE: usize = 10_000;

/// The accounts and slots that the terms of the sums have read.
///
/// Of an account, only the code is kept current. A term that reads ether balances is not counted
/// through this cache.
#[derive(Default)]
pub(crate) struct StateCache {
    accounts: AddressMap<Option<AccountInfo>>,
    slots: AddressMap<U256Map<U256>>,
}

impl StateCache {
    /// Runs `work` on the fork's state with `changes` applied, and caches what it reads.
    pub(crate) fn run(
        &mut self,
        fork: &Fork,
        changes: &Overlay,
        work: &mut dyn FnMut(&dyn State),
    ) -> Result<(), StateError> {
        let read = fork.run(|past| {
            let reading = CachingState {
                cache: self,
                below: &changes.over(past),
                read: RefCell::default(),
            };
            work(&reading);
            reading.read.into_inner()
        })?;
        self.accounts.extend(read.accounts);
        read.slots
            .into_iter()
            .for_each(|(contract, slots)| self.slots.entry(contract).or_default().extend(slots));
        Ok(())
    }

    /// Applies a transaction's changes. Returns a slot whose value before the transaction was not
    /// the cached one, which means that a change has been missed.
    pub(crate) fn apply(
        &mut self,
        slots: &[StorageChange],
        locations: &[Location],
    ) -> Option<StateKey> {
        for location in locations {
            if let Location::Code(account) = location {
                self.accounts.remove(account);
                self.slots.remove(account);
            }
        }
        let mut differs = |change: &&StorageChange| {
            let known = self
                .slots
                .get_mut(&change.address)
                .and_then(|slots| slots.get_mut(&change.slot));
            known.is_some_and(|known| std::mem::replace(known, change.after) != change.before)
        };
        slots
            .iter()
            .find(&mut differs)
            .map(|change| StateKey::Slot(change.address, change.slot))
    }

    /// The first cached slot for which the node has another value after this block.
    pub(crate) async fn difference(
        &self,
        history: &History,
        after: BlockId,
    ) -> Result<Option<StateKey>, HistoryError> {
        let slots = self.slots.iter().flat_map(|(&contract, slots)| {
            slots
                .iter()
                .map(move |(&slot, &word)| (contract, slot, word))
        });
        let mut slots: Vec<_> = slots.collect();
        slots.sort_unstable();
        for slots in slots.chunks(READS_AT_ONCE) {
            let read = |&(contract, slot, _)| Read {
                after,
                key: StateKey::Slot(contract, slot),
                need: Need::Needed,
            };
            let values = history
                .read(&slots.iter().map(read).collect::<Vec<_>>())
                .await;
            for (own, value) in slots.iter().zip(values) {
                if value? != StateValue::Word(own.2) {
                    return Ok(Some(read(own).key));
                }
            }
        }
        Ok(None)
    }
}

/// A state that answers from the cache where it can, and notes what it had to read below.
struct CachingState<'a> {
    cache: &'a StateCache,
    below: &'a dyn State,
    read: RefCell<StateCache>,
}

impl State for CachingState<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        if let Some(known) = self.cache.accounts.get(&address) {
            return Ok(known.clone());
        }
        self.below.account(address).inspect(|account| {
            drop(
                self.read
                    .borrow_mut()
                    .accounts
                    .insert(address, account.clone()),
            )
        })
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.below.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        if let Some(known) = self
            .cache
            .slots
            .get(&address)
            .and_then(|slots| slots.get(&slot))
        {
            return Ok(*known);
        }
        self.below.storage(address, slot).inspect(|&word| {
            _ = self
                .read
                .borrow_mut()
                .slots
                .entry(address)
                .or_default()
                .insert(slot, word)
        })
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.below.block_hash(number)
    }
}
