//! An in-memory cache of code by hash, so that a run fetches and unpacks each contract once.
//!
//! The cache has two generations. When the young one is full, it becomes the old one, and the
//! previous old one is dropped. Code that is read from the old generation moves to the young one.

use std::collections::BTreeSet;

use alloy_primitives::{
    Address, B256, Bytes, KECCAK256_EMPTY,
    map::{AddressMap, B256Map},
};
use parking_lot::Mutex;

/// The capacity of each generation. The code of a busy mainnet block is about 3 MB.
const MAX_BYTES: usize = 16 << 20;
/// The size that one entry from an account to its code hash counts as.
const ACCOUNT_BYTES: usize = 128;
/// The shortest code whose hash is sent to the node as already known. Sending a hash costs bytes
/// too.
const MIN_ADVERTISED_BYTES: usize = 128;
const MAX_ADVERTISED: usize = 2048;

/// The code that a run has in memory, which a node need not send again. Code that has not been used
/// for a while is dropped.
#[derive(Debug, Default)]
pub struct KnownCode(Mutex<[Generation; 2]>);

#[derive(Debug, Default)]
struct Generation {
    codes: B256Map<Bytes>,
    /// The code hash that each account had when it was last seen.
    accounts: AddressMap<B256>,
    bytes: usize,
}

/// Makes room for `bytes` in the young generation, and returns it.
fn young([young, old]: &mut [Generation; 2], bytes: usize) -> &mut Generation {
    if young.bytes > MAX_BYTES {
        *old = std::mem::take(young);
    }
    young.bytes += bytes;
    young
}

impl KnownCode {
    pub(crate) fn get(&self, hash: &B256) -> Option<Bytes> {
        let mut generations = self.0.lock();
        generations[0]
            .codes
            .get(hash)
            .cloned()
            .or((*hash == KECCAK256_EMPTY).then(Bytes::new))
            .or_else(|| {
                let code = generations[1].codes.remove(hash)?;
                young(&mut generations, code.len())
                    .codes
                    .insert(*hash, code.clone());
                Some(code)
            })
    }

    pub(crate) fn insert(&self, hash: B256, code: Bytes) {
        let mut generations = self.0.lock();
        if !generations[0].codes.contains_key(&hash) {
            young(&mut generations, code.len()).codes.insert(hash, code);
        }
    }

    /// The hash of the code that an account had when it was last seen. It may have other code at
    /// another block.
    pub(crate) fn last_seen(&self, address: &Address) -> Option<B256> {
        self.0
            .lock()
            .iter()
            .find_map(|generation| generation.accounts.get(address).copied())
    }

    pub(crate) fn note(&self, address: Address, hash: B256) {
        let mut generations = self.0.lock();
        if generations[0].accounts.get(&address) != Some(&hash) {
            young(&mut generations, ACCOUNT_BYTES)
                .accounts
                .insert(address, hash);
        }
    }

    /// The sorted hashes of the cached code that these accounts are likely to have.
    pub(crate) fn likely_hashes(&self, accounts: &[Address]) -> Vec<B256> {
        let seen: Vec<_> = accounts
            .iter()
            .map(|address| self.last_seen(address))
            .collect();
        let is_worth_naming = |code: &Bytes| code.len() >= MIN_ADVERTISED_BYTES;
        let mut hashes: BTreeSet<_> = seen
            .iter()
            .flatten()
            .copied()
            .filter(|hash| self.get(hash).is_some_and(|code| is_worth_naming(&code)))
            .collect();
        if seen.contains(&None) {
            let generations = self.0.lock();
            let codes = generations.iter().flat_map(|generation| &generation.codes);
            hashes.extend(
                codes
                    .filter(|(_, code)| is_worth_naming(code))
                    .map(|(hash, _)| *hash)
                    .take(MAX_ADVERTISED),
            );
        }
        hashes.into_iter().collect()
    }
}
