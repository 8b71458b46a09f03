//! A transaction's revm journal, from which the state at any point within the transaction can be
//! rebuilt.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::{Address, B256, I256, U256};
use chaintape_history::StateKey;
use revm::{
    JournalEntry,
    context::journal::JournalEntryTr,
    state::{AccountInfo, EvmState, TransientStorage},
};

use crate::{Context, State, StateError};

/// A transaction's journal when its outermost frame ended: gas is paid for, but not yet refunded or
/// credited.
#[derive(Debug, Clone)]
pub struct TxJournal {
    state: EvmState,
    transient: TransientStorage,
    entries: Vec<JournalEntry>,
}

impl TxJournal {
    pub(crate) fn of(context: &Context<'_>) -> Self {
        let journal = &context.journaled_state;
        Self {
            state: journal.state.clone(),
            transient: journal.transient_storage.clone(),
            entries: journal.journal.clone(),
        }
    }

    /// The journal entries that were not reverted, oldest first.
    pub fn entries(&self) -> &[JournalEntry] {
        &self.entries
    }

    /// Every account that the transaction loaded, in its final state.
    pub fn accounts(&self) -> &EvmState {
        &self.state
    }

    /// The state after the first `length` entries. `before` is the state before the transaction.
    pub fn snapshot<'a>(&self, length: usize, before: &'a dyn State) -> Snapshot<'a> {
        let mut state = self.state.clone();
        let mut transient = self.transient.clone();
        for entry in self.entries.iter().skip(length).rev() {
            entry.clone().revert(&mut state, Some(&mut transient), true);
        }
        Snapshot {
            state,
            transient,
            before,
        }
    }

    /// The ether that each account gained or lost through calls, creations and self-destructions.
    pub fn ether_moved(&self) -> BTreeMap<Address, I256> {
        let mut moved = BTreeMap::<Address, I256>::new();
        for entry in &self.entries {
            if let JournalEntry::BalanceTransfer { from, to, balance }
            | JournalEntry::AccountDestroyed {
                address: from,
                target: to,
                had_balance: balance,
                ..
            } = *entry
            {
                for (account, change) in [(from, balance.wrapping_neg()), (to, balance)] {
                    let total = moved.entry(account).or_default();
                    *total = total.wrapping_add(I256::from_raw(change));
                }
            }
        }
        moved.retain(|_, total| !total.is_zero());
        moved
    }

    /// The account of each nonce increment, in order.
    pub fn nonce_bumps(&self) -> impl Iterator<Item = Address> {
        self.entries.iter().filter_map(|entry| {
            if let JournalEntry::NonceBump { address } = *entry {
                Some(address)
            } else {
                None
            }
        })
    }

    /// The successive values of a slot, starting with its value before the transaction. The list is
    /// empty if the slot never changed.
    pub fn history_of(&self, account: Address, slot: U256) -> Vec<U256> {
        let replaced = self.entries.iter().filter_map(|entry| match *entry {
            JournalEntry::StorageChanged {
                address,
                key,
                had_value,
            } if (address, key) == (account, slot) => Some(had_value),
            _ => None,
        });
        let mut values: Vec<_> = replaced.collect();
        if !values.is_empty() {
            values.extend(
                self.state
                    .get(&account)
                    .and_then(|account| Some(account.storage.get(&slot)?.present_value)),
            );
        }
        values
    }
}

/// The state at one moment within a transaction.
pub struct Snapshot<'a> {
    state: EvmState,
    transient: TransientStorage,
    before: &'a dyn State,
}

impl State for Snapshot<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.before.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.before.shadowed(StateKey::Account(address));
        match self.state.get(&address) {
            Some(account) => Ok((!account.is_empty()).then(|| account.info.clone())),
            None => self.before.account(address),
        }
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.before.shadowed(StateKey::Slot(address, slot));
        match self
            .state
            .get(&address)
            .map(|account| (account.storage.get(&slot), account.is_created()))
        {
            Some((Some(value), _)) => Ok(value.present_value),
            Some((None, true)) => Ok(U256::ZERO),
            _ => self.before.storage(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.before.block_hash(number)
    }

    fn transient_storage(&self) -> Option<&TransientStorage> {
        Some(&self.transient)
    }
}

impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
