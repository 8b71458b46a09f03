//! Checking carried state against the node.
//!
//! A dev node can change state between blocks, and an unknown chain may. A receipt need not show it. So what an
//! examiner reads is fetched again for that very block, and what its transactions loaded for the last one.

use std::cell::RefCell;

use alloy_primitives::{Address, B256, U256, map::HashSet};
use chaintape_history::StateKey;
use revm::state::{AccountInfo, EvmState};

use crate::{Execution, State, StateError};

/// A state that notes what is read from it.
pub(super) struct Noting<'a> {
    pub(super) state: &'a dyn State,
    pub(super) keys: RefCell<Vec<StateKey>>,
}

impl State for Noting<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.state.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.keys.borrow_mut().push(StateKey::Account(address));
        self.state.account(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.keys.borrow_mut().push(StateKey::Slot(address, slot));
        self.state.storage(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.state.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.keys.borrow_mut().push(key);
    }
}

/// The contracts and slots that a transaction loaded, which an examiner sees without reading them.
pub(super) fn loaded_by(changes: &EvmState) -> impl Iterator<Item = StateKey> {
    changes.iter().filter(|(_, account)| !account.info.is_empty_code_hash()).flat_map(|(&address, account)| {
        account.storage.keys().map(move |&slot| StateKey::Slot(address, slot)).chain([StateKey::Account(address)])
    })
}

/// The slots that hold an address which the transaction called. With another there, it might call what matters.
pub(super) fn pointers(execution: &Execution) -> Vec<StateKey> {
    let callees: HashSet<_> = execution.calls.frames().iter().skip(1).map(|frame| frame.to).collect();
    let is_pointer = |value: U256| {
        value.bit_len() > 128
            && value.to_be_bytes::<32>().windows(20).any(|bytes| callees.contains(&Address::from_slice(bytes)))
    };
    let accounts = execution.changes.iter().filter(|_| !callees.is_empty());
    let slots = accounts.flat_map(|(&address, account)| {
        account.storage.iter().map(move |(&slot, value)| (address, slot, value.original_value))
    });
    slots.filter(|(.., value)| is_pointer(*value)).map(|(address, slot, _)| StateKey::Slot(address, slot)).collect()
}
