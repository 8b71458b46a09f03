//! Any state as revm's database, and nonces that are fetched only when execution depends on them.
//!
//! No opcode reads a nonce, and a node cannot give many in one call. So an account of past state comes with
//! [`UNFETCHED_NONCE`], which revm counts up from like any other. A sender's real nonce is in its transaction. The real
//! one of any other account is asked for only when it decides something: a creation's address, whether that address is
//! taken, or whether an EIP-7702 authorization is valid.

use std::fmt;

use alloy_primitives::{Address, B256, U256};
use revm::{Database, bytecode::Bytecode, state::AccountInfo};

use crate::{State, StateError};

/// The nonce of an account whose own has not been fetched. No chain counts this far.
pub const UNFETCHED_NONCE: u64 = 0x6e6f_6e63_0000_0000;

/// How far a nonce has been counted up since it was [`UNFETCHED_NONCE`], if it was.
fn increments(nonce: u64) -> Option<u64> {
    nonce
        .checked_sub(UNFETCHED_NONCE)
        .filter(|&increments| increments <= u32::MAX.into())
}

/// The true value of the `nonce` that an account has in `state`.
pub fn real_nonce(state: &dyn State, address: Address, nonce: u64) -> Result<u64, StateError> {
    increments(nonce).map_or(Ok(nonce), |increments| {
        Ok(state.base_nonce(address)?.saturating_add(increments))
    })
}

/// Any [`State`] as revm's database. There is only this one, so revm is compiled once.
pub struct Db<'a> {
    /// The state.
    pub state: &'a dyn State,
    /// The sender, and the nonce that its transaction says it has.
    pub(crate) sender: Option<(Address, u64)>,
    /// The accounts whose real nonces are needed once they are loaded.
    pub(crate) exact: Vec<Address>,
    /// Amsterdam's `CREATE` works out its address before any hook sees it, so every contract needs its real nonce.
    pub(crate) contracts_are_exact: bool,
}

impl Database for Db<'_> {
    type Error = StateError;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let mut account = self.state.account(address)?;
        if let Some(info) = account
            .as_mut()
            .filter(|info| increments(info.nonce).is_some())
        {
            if let Some((_, nonce)) = self.sender.filter(|(sender, _)| *sender == address) {
                info.nonce = nonce;
            } else if self.exact.contains(&address)
                || (self.contracts_are_exact && !info.is_empty_code_hash())
            {
                info.nonce = real_nonce(self.state, address, info.nonce)?;
            }
        }
        Ok(account)
    }

    fn code_by_hash(&mut self, _: B256) -> Result<Bytecode, StateError> {
        // Never asked for real code: every account comes with its own.
        Ok(Bytecode::default())
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.state.storage(address, slot)
    }

    fn block_hash(&mut self, number: u64) -> Result<B256, StateError> {
        self.state.block_hash(number)
    }
}

impl fmt::Debug for Db<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Db")
    }
}
