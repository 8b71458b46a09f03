//! revm's `Database` over any [`State`], with nonces that are fetched only when execution depends
//! on them.
//!
//! No opcode reads a nonce, and a node cannot return many in one call. So a historical account is
//! loaded with [`UNFETCHED_NONCE`], which revm increments like any other nonce. A sender's real
//! nonce is taken from its transaction. That of any other account is fetched only when it decides
//! something: a creation's address, whether that address is taken, or whether an EIP-7702
//! authorization is valid.

use std::fmt;

use alloy_primitives::{Address, B256, U256};
use revm::{Database, bytecode::Bytecode, state::AccountInfo};

use crate::{State, StateError};

/// The placeholder nonce of an account whose real nonce has not been fetched. No real nonce is this
/// large.
pub const UNFETCHED_NONCE: u64 = 0x6e6f_6e63_0000_0000;

/// The number of increments since [`UNFETCHED_NONCE`], or `None` if `nonce` is a real one.
fn increments(nonce: u64) -> Option<u64> {
    nonce
        .checked_sub(UNFETCHED_NONCE)
        .filter(|&increments| increments <= u32::MAX.into())
}

/// Resolves the `nonce` of an account in `state` to its real value, if it counts from
/// [`UNFETCHED_NONCE`].
pub fn real_nonce(state: &dyn State, address: Address, nonce: u64) -> Result<u64, StateError> {
    increments(nonce).map_or(Ok(nonce), |increments| {
        Ok(state.base_nonce(address)?.saturating_add(increments))
    })
}

/// Adapts any [`State`] to revm's `Database`. It is the only database type, so revm is compiled
/// once.
pub struct Db<'a> {
    /// The state that revm reads.
    pub state: &'a dyn State,
    /// The transaction's sender, and the nonce in its transaction.
    pub(crate) sender: Option<(Address, u64)>,
    /// The accounts whose real nonces are fetched as soon as they are loaded.
    pub(crate) resolve_nonces_of: Vec<Address>,
    /// Whether every contract is loaded with its real nonce. Amsterdam's `CREATE` computes its
    /// address before any inspector hook runs.
    pub(crate) resolves_contract_nonces: bool,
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
            } else if self.resolve_nonces_of.contains(&address)
                || (self.resolves_contract_nonces && !info.is_empty_code_hash())
            {
                info.nonce = real_nonce(self.state, address, info.nonce)?;
            }
        }
        Ok(account)
    }

    fn code_by_hash(&mut self, _: B256) -> Result<Bytecode, StateError> {
        // revm never asks for real code by hash, since every account is loaded with its code.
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
