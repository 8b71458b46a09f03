//! Code by its hash, in memory, so that a run fetches and unpacks each contract once.

use std::collections::BTreeSet;

use alloy_primitives::{
    Address, B256, Bytes, KECCAK256_EMPTY,
    map::{AddressMap, B256Map},
};
use parking_lot::Mutex;

/// Each of the two generations holds this much. The code of a busy mainnet block is about 3 MB.
const MAX_BYTES: usize = 16 << 20;
/// What the note of an account's code counts as.
const ACCOUNT_BYTES: usize = 128;
/// Naming a hash to a node costs bytes too, so it is not done for shorter code, nor for more than so many.
const SHORTEST_NAMED: usize = 128;
const MAX_NAMED: usize = 2048;

/// The code that a run has at hand, which a node need not send again. What was not used for a while is dropped.
#[derive(Debug, Default)]
pub struct KnownCode(Mutex<[Generation; 2]>);

#[derive(Debug, Default)]
struct Generation {
    codes: B256Map<Bytes>,
    /// The code that each account had when it was last seen.
    accounts: AddressMap<B256>,
    bytes: usize,
}

/// The younger generation, once it has room for so many more bytes.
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

    /// The hash of the code that an account had when it was last seen. It may have other code at another block.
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

    /// The hashes of the code at hand that these accounts may well have, in order.
    pub(crate) fn likely_hashes(&self, accounts: &[Address]) -> Vec<B256> {
        let seen: Vec<_> = accounts
            .iter()
            .map(|address| self.last_seen(address))
            .collect();
        let is_worth_naming = |code: &Bytes| code.len() >= SHORTEST_NAMED;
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
                    .take(MAX_NAMED),
            );
        }
        hashes.into_iter().collect()
    }
}
