//! Dealing the reads of one block out to as few requests as a node's limits allow.

use std::collections::BTreeSet;

use alloy_primitives::{
    Address, B256,
    map::{AddressMap, AddressSet},
};

use super::program::{ACCOUNT_BYTES, CREATE_GAS, GROUP_BYTES, GROUP_GAS, Request, SLOT_GAS};
use crate::{KnownCode, StateKey};

/// What one request may take.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// Of its answer.
    pub(super) bytes: usize,
    /// Without that for the answer's memory, which is 11 million for the largest.
    pub(super) gas: usize,
}

/// The first suits every client's defaults but Erigon's, and the second those. A node that refuses one gets the next.
pub(super) const SIZES: [Size; 4] = [
    Size {
        bytes: 2_000_000,
        gas: 16_000_000,
    },
    Size {
        bytes: 96_000,
        gas: 8_000_000,
    },
    Size {
        bytes: 32_000,
        gas: 2_000_000,
    },
    Size {
        bytes: 8_000,
        gas: 400_000,
    },
];

/// To load, copy and hash the code of a large contract.
const ACCOUNT_GAS: usize = 12_000;
/// Twice what Ethereum allows a contract so far.
const LARGEST_CODE: usize = 49_152;

/// The hash and size of the code that an account was found to have, and that was not sent.
pub(super) type Unsent = AddressMap<(B256, usize)>;

/// A request, and what it takes at the least.
#[derive(Default)]
pub(super) struct Planned {
    pub(super) request: Request,
    used: Size,
    accounts: AddressSet,
    /// The bytes of the code that it is known to bring.
    code: usize,
}

impl Planned {
    /// Whether a node that takes `size` takes this request, however much code it brings.
    pub(super) fn is_within(&self, size: Size) -> bool {
        self.used.bytes - self.code + self.request.room <= size.bytes && self.used.gas <= size.gas
    }

    /// What a key adds, or `None` if it cannot go with those that are there.
    fn cost(&self, key: StateKey, code: usize) -> Option<Size> {
        let group = |address: Address, bytes, gas| match self.request.groups.contains_key(&address)
        {
            true => Some(Size { bytes, gas }),
            false => (!self.accounts.contains(&address)).then_some(Size {
                bytes: bytes + GROUP_BYTES,
                gas: gas + GROUP_GAS,
            }),
        };
        match key {
            StateKey::Account(address) => {
                (!self.request.groups.contains_key(&address)).then_some(Size {
                    bytes: ACCOUNT_BYTES + code,
                    gas: ACCOUNT_GAS,
                })
            }
            StateKey::Slot(address, _) => group(address, 32, SLOT_GAS),
            StateKey::Nonce(address) => group(address, 0, CREATE_GAS),
            StateKey::BlockHash(_) => None,
        }
    }

    /// Adds a key, if it fits.
    fn take(&mut self, key: StateKey, code: usize, limit: Size) -> bool {
        let total = self.cost(key, code).map(|cost| Size {
            bytes: self.used.bytes + cost.bytes,
            gas: self.used.gas + cost.gas,
        });
        let Some(total) =
            total.filter(|total| total.bytes <= limit.bytes && total.gas <= limit.gas)
        else {
            return false;
        };
        (self.used, self.code) = (total, self.code + code);
        match key {
            StateKey::Account(address) => {
                self.accounts.insert(address);
                self.request.accounts.push(address);
            }
            StateKey::Slot(address, slot) => self
                .request
                .groups
                .entry(address)
                .or_default()
                .slots
                .push(slot),
            StateKey::Nonce(address) => {
                self.request.groups.entry(address).or_default().wants_nonce = true
            }
            StateKey::BlockHash(_) => {}
        }
        true
    }

    fn finish(&mut self, limit: Size, known: &KnownCode, unsent: &Unsent) {
        let Request {
            accounts,
            room,
            known: hashes,
            ..
        } = &mut self.request;
        *room = (limit.bytes - (self.used.bytes - self.code))
            .min(self.code.max(LARGEST_CODE * accounts.len()));
        // Code that is asked for a second time is not to be held back for its hash's first bytes.
        if !accounts.is_empty() && !accounts.iter().all(|address| unsent.contains_key(address)) {
            *hashes = known.likely_hashes(accounts);
        }
    }
}

/// Requests for these keys, of which accounts come first. Of accounts with the same unsent code, one is asked for.
pub(super) fn plan(
    keys: &BTreeSet<StateKey>,
    limit: Size,
    known: &KnownCode,
    unsent: &Unsent,
) -> Vec<Planned> {
    let mut requests = Vec::<Planned>::new();
    let mut coming = BTreeSet::new();
    for &key in keys {
        let code = match key {
            StateKey::Account(address) => unsent
                .get(&address)
                .filter(|(hash, _)| known.get(hash).is_none()),
            _ => None,
        };
        if code.is_some_and(|(hash, _)| !coming.insert(*hash)) {
            continue;
        }
        let size = code.map_or(0, |(_, size)| *size);
        if !requests
            .iter_mut()
            .any(|planned| planned.take(key, size, limit))
        {
            let mut planned = Planned::default();
            if planned.take(key, size, limit) {
                requests.push(planned);
            }
        }
    }
    requests
        .iter_mut()
        .for_each(|planned| planned.finish(limit, known, unsent));
    requests
}
