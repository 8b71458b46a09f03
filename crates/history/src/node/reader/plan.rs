//! Packing the reads of one block into as few `eth_call`s as a node's limits allow, by first fit.

use std::collections::BTreeSet;

use alloy_primitives::{
    Address, B256,
    map::{AddressMap, AddressSet},
};

use super::program::{ACCOUNT_BYTES, CREATE_GAS, GROUP_BYTES, GROUP_GAS, Request, SLOT_GAS};
use crate::{KnownCode, StateKey};

/// The size of a request, or a limit on it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// The bytes of the reply.
    pub(super) bytes: usize,
    /// The gas, without the memory expansion for the reply. That is 11 million for the largest
    /// size.
    pub(super) gas: usize,
}

/// The request sizes to try, largest first. The first fits every client's defaults but Erigon's,
/// and the second fits Erigon's.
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

/// The gas to load, copy and hash the code of a large contract.
const ACCOUNT_GAS: usize = 12_000;
/// The room that is planned for unknown code, which is twice the limit of EIP-170.
const MAX_CODE_SIZE: usize = 49_152;

/// The code hash and size of each account whose code the node has not sent yet.
pub(super) type Unsent = AddressMap<(B256, usize)>;

/// A request, with the least size that it is known to need.
#[derive(Default)]
pub(super) struct PlannedRequest {
    pub(super) request: Request,
    used: Size,
    accounts: AddressSet,
    /// The bytes of code that the reply is known to hold.
    code: usize,
}

impl PlannedRequest {
    /// Whether the request fits in `size`, however much code its reply holds.
    pub(super) fn is_within(&self, size: Size) -> bool {
        self.used.bytes - self.code + self.request.room <= size.bytes && self.used.gas <= size.gas
    }

    /// The size that a key adds, or `None` if it cannot share a request with the keys in this one.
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
        self.used = total;
        self.code += code;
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
            .min(self.code.max(MAX_CODE_SIZE * accounts.len()));
        // A second request for code lists no known hashes, or a prefix collision could withhold it
        // again.
        if !accounts.is_empty() && !accounts.iter().all(|address| unsent.contains_key(address)) {
            *hashes = known.likely_hashes(accounts);
        }
    }
}

/// Packs `keys` into requests, accounts first. Of several accounts with the same unsent code, only
/// one is requested.
pub(super) fn plan(
    keys: &BTreeSet<StateKey>,
    limit: Size,
    known: &KnownCode,
    unsent: &Unsent,
) -> Vec<PlannedRequest> {
    let mut requests = Vec::<PlannedRequest>::new();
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
            let mut planned = PlannedRequest::default();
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
