//! The state that execution reads, and changes laid over it.

use std::fmt;

use alloy_primitives::{
    Address, B256, Bytes, U256,
    map::{AddressMap, U256Map},
};
use chaintape_history::{HistoryError, StateKey};
use revm::{
    bytecode::Bytecode,
    database_interface::DBErrorMarker,
    primitives::hardfork::SpecId,
    state::{AccountInfo, EvmState, TransientStorage},
};

/// Read access to the state at one moment.
pub trait State {
    /// The account with its code, or `None` if it does not exist. Its nonce may be a placeholder,
    /// which [`real_nonce`](crate::real_nonce) resolves.
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError>;

    /// The real nonce that [`UNFETCHED_NONCE`](crate::UNFETCHED_NONCE) stands for in this account.
    /// A layer forwards this to the state below it.
    fn base_nonce(&self, address: Address) -> Result<u64, StateError>;

    /// The value of one storage slot.
    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError>;

    /// The hash of one of the last 256 blocks.
    fn block_hash(&self, number: u64) -> Result<B256, StateError>;

    /// Called when a layer above has answered a read of this key. Its value may derive from this
    /// state's, so a state that tracks reads counts it as one.
    fn shadowed(&self, _key: StateKey) {}

    /// The transient storage, if this is a moment within a transaction.
    fn transient_storage(&self) -> Option<&TransientStorage> {
        None
    }
}

/// The state with no accounts.
#[derive(Debug, Clone, Copy)]
pub struct EmptyState;

impl State for EmptyState {
    fn base_nonce(&self, _: Address) -> Result<u64, StateError> {
        Ok(0)
    }

    fn account(&self, _: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(None)
    }

    fn storage(&self, _: Address, _: U256) -> Result<U256, StateError> {
        Ok(U256::ZERO)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        Ok(alloy_primitives::keccak256(number.to_be_bytes()))
    }
}

/// Why a read has no value. It is never taken for zero.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    /// The history could not supply the value.
    #[error("cannot load {key}: {cause}")]
    Unavailable {
        /// The key that was read.
        key: StateKey,
        /// The history's error.
        cause: Box<HistoryError>,
    },
    /// The history could not tell who has held a token.
    #[error("cannot list the holders of {token:#x}: {cause}")]
    Holders {
        /// The token.
        token: Address,
        /// The history's error.
        cause: Box<HistoryError>,
    },
    /// A trial run missed too many values, and was stopped. Its result is discarded.
    #[error("the trial run was abandoned")]
    Abandoned,
}

impl StateError {
    /// Whether the history lacks the value, as opposed to having a transient error.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Unavailable { cause, .. } if cause.is_absent_state())
    }
}

impl DBErrorMarker for StateError {}

/// Builds revm's `AccountInfo`, or `None` for an empty account. JSON-RPC reports a missing account
/// as zeros, and gas depends on the difference.
pub fn account_info(balance: U256, nonce: u64, code: Bytes) -> Option<AccountInfo> {
    if balance.is_zero() && nonce == 0 && code.is_empty() {
        return None;
    }
    let code = bytecode(code);
    Some(AccountInfo::new(balance, nonce, code.hash_slow(), code))
}

/// Builds revm's `Bytecode` from deployed code or an EIP-7702 delegation.
pub fn bytecode(code: Bytes) -> Bytecode {
    // A few old contracts begin like a delegation without being one.
    Bytecode::new_raw_checked(code.clone()).unwrap_or_else(|_| Bytecode::new_legacy(code))
}

/// Committed changes, which can be laid [`over`](Self::over) any [`State`], much like revm's
/// `CacheDB`.
#[derive(Debug, Clone, Default)]
pub struct Overlay {
    accounts: AddressMap<Changed>,
}

#[derive(Debug, Clone, Default)]
struct Changed {
    info: Option<AccountInfo>,
    /// Whether the account was created or destroyed, so that none of its storage below is visible.
    wiped: bool,
    storage: U256Map<U256>,
}

impl Overlay {
    /// Adds what one transaction changed under the rules of `spec`.
    pub fn commit(&mut self, changes: &EvmState, spec: SpecId) {
        for (&address, account) in changes.iter().filter(|(_, account)| account.is_touched()) {
            let changed = self.accounts.entry(address).or_default();
            let is_gone = account.is_selfdestructed()
                || (account.is_empty() && spec >= SpecId::SPURIOUS_DRAGON);
            if is_gone || account.is_created() {
                changed.wiped = true;
                changed.storage.clear();
            }
            changed.info = (!is_gone).then(|| account.info.clone());
            if !is_gone {
                changed.storage.extend(
                    account
                        .changed_storage_slots()
                        .map(|(&slot, value)| (slot, value.present_value)),
                );
            }
        }
    }

    /// Adds the changes of later transactions.
    pub fn extend(&mut self, later: &Self) {
        for (&address, later) in &later.accounts {
            match self.accounts.get_mut(&address) {
                Some(changed) if !later.wiped => {
                    changed.info.clone_from(&later.info);
                    changed.storage.extend(&later.storage);
                }
                _ => drop(self.accounts.insert(address, later.clone())),
            }
        }
    }

    /// Puts code at an address, with no ether. Its storage stays as it is.
    pub fn set_code(&mut self, address: Address, code: Bytes) {
        self.accounts.entry(address).or_default().info = account_info(U256::ZERO, 1, code);
    }

    /// Sets an account, and leaves its storage.
    pub fn set_account(&mut self, address: Address, info: AccountInfo) {
        self.accounts.entry(address).or_default().info = Some(info);
    }

    /// Sets one slot. `below` is the state that this overlay lies on.
    pub fn set_storage(
        &mut self,
        below: &dyn State,
        address: Address,
        slot: U256,
        value: U256,
    ) -> Result<(), StateError> {
        let info = self.over(below).account(address)?;
        let changed = self.accounts.entry(address).or_default();
        changed.info = info;
        changed.storage.insert(slot, value);
        Ok(())
    }

    /// Adds to an account's ether. `below` is the state that this overlay lies on.
    pub fn give_ether(
        &mut self,
        below: &dyn State,
        address: Address,
        wei: U256,
    ) -> Result<(), StateError> {
        let mut info = self.over(below).account(address)?.unwrap_or_default();
        info.balance = info.balance.saturating_add(wei);
        self.set_account(address, info);
        Ok(())
    }

    /// Drops an account's changes, so that it is read from the state below again.
    pub(crate) fn forget(&mut self, address: &Address) {
        self.accounts.remove(address);
    }

    /// The account, if this overlay has changed it.
    pub(crate) fn account(&self, address: &Address) -> Option<&Option<AccountInfo>> {
        self.accounts.get(address).map(|changed| &changed.info)
    }

    /// The slot's value, if this overlay has changed it.
    pub(crate) fn slot(&self, address: &Address, slot: &U256) -> Option<U256> {
        let changed = self.accounts.get(address)?;
        changed
            .storage
            .get(slot)
            .copied()
            .or(changed.wiped.then_some(U256::ZERO))
    }

    /// The state that results from laying this overlay on `below`.
    pub fn over<'a>(&'a self, below: &'a dyn State) -> Layered<'a> {
        Layered {
            overlay: self,
            below,
        }
    }
}

/// An [`Overlay`] on top of a [`State`].
#[derive(Clone, Copy)]
pub struct Layered<'a> {
    overlay: &'a Overlay,
    below: &'a dyn State,
}

impl State for Layered<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.below.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        match self.overlay.accounts.get(&address) {
            Some(changed) => {
                self.below.shadowed(StateKey::Account(address));
                Ok(changed.info.clone())
            }
            None => self.below.account(address),
        }
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.overlay
            .slot(&address, &slot)
            .inspect(|_| self.below.shadowed(StateKey::Slot(address, slot)))
            .map_or_else(|| self.below.storage(address, slot), Ok)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.below.block_hash(number)
    }
}

impl fmt::Debug for Layered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layered").finish_non_exhaustive()
    }
}
