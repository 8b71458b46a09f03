//! Detects two things that would make a pass meaningless: a checked contract that is only a proxy's
//! implementation, and a proxy that is upgraded away from overridden code.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, U256};
use chaintape_evm::{CallTree, Execution, Frame, FrameKind, Location};
use serde::{Deserialize, Serialize};

/// An upgrade that replaces overridden code within the range, so that the new code is not tried
/// after it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// The overridden contract.
    pub replaced: Address,
    /// The implementation that replaces it.
    pub by: Address,
    /// The proxy or beacon that pointed to the overridden contract.
    pub proxy: Address,
    /// The block of the upgrade.
    pub block: u64,
    /// The transaction of the upgrade.
    pub transaction: B256,
}

impl std::fmt::Display for Upgrade {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            replaced,
            by,
            proxy,
            block,
            transaction,
        } = self;
        write!(
            f,
            "{proxy:#x} is upgraded from {replaced:#x} to {by:#x} in block {block}, by transaction {transaction}"
        )
    }
}

/// The proxy that forwards a call to the code of `contract`, if there is one.
pub(crate) fn proxy_of(calls: &CallTree, contract: Address) -> Option<Address> {
    let mut open = Vec::<&Frame>::new();
    calls.frames().iter().find_map(|frame| {
        open.truncate(frame.depth);
        // A library is delegate-called too, but with a selector of its own.
        let is_forwarded = frame.kind == FrameKind::DelegateCall
            && frame.to == contract
            && open
                .last()
                .is_some_and(|caller| caller.selector() == frame.selector());
        open.push(frame);
        ((is_forwarded || frame.delegate == Some(contract)) && frame.storage_address != contract)
            .then_some(frame.storage_address)
    })
}

/// A slot that holds the address of an overridden contract.
pub(crate) struct Pointer {
    pub(crate) owner: Address,
    slot: U256,
    code: Address,
    /// Whether the transaction delegated to that code.
    is_followed: bool,
    /// The address that the transaction stored in the slot instead.
    successor: Option<Address>,
}

impl Pointer {
    pub(crate) fn location(&self) -> Location {
        Location::Slot(self.owner, self.slot)
    }
}

/// The slots that hold the address `code`, and that a transaction has followed or changed.
pub(crate) fn pointers(execution: &Execution, code: Address) -> impl Iterator<Item = Pointer> {
    let is_followed = execution
        .calls
        .frames()
        .iter()
        .any(|frame| frame.kind == FrameKind::DelegateCall && frame.to == code);
    let slots = execution
        .changes
        .iter()
        .flat_map(|(&owner, account)| account.storage.iter().map(move |slot| (owner, slot)));
    slots.filter_map(move |(owner, (&slot, value))| {
        let [before, after] = [value.original_value, value.present_value].map(B256::from);
        let place = before.windows(20).position(|bytes| bytes == code)?;
        let successor = Some(Address::from_slice(&after[place..place + 20]))
            .filter(|next| *next != code && !next.is_zero());
        (is_followed || successor.is_some()).then_some(Pointer {
            owner,
            slot,
            code,
            is_followed,
            successor,
        })
    })
}

/// The uses of proxies that the transactions of a run have shown.
#[derive(Default)]
pub(crate) struct Proxies {
    /// For each checked contract: the number of transactions that call it directly, the number that
    /// run its code through a proxy, and the first such proxy.
    uses: BTreeMap<Address, (u64, u64, Option<Address>)>,
    /// The slots through which a transaction has delegated to overridden code.
    followed: BTreeSet<Location>,
    /// The writes that replaced such an address. Only those to a `followed` slot are upgrades.
    changes: Vec<(Location, Upgrade)>,
}

impl Proxies {
    pub(crate) fn note_use(&mut self, contract: Address, proxy: Option<Address>) {
        let (direct, forwarded, first) = self.uses.entry(contract).or_default();
        *(if proxy.is_some() { forwarded } else { direct }) += 1;
        *first = first.or(proxy);
    }

    pub(crate) fn note_pointer(&mut self, pointer: &Pointer, block: u64, transaction: B256) {
        self.followed
            .extend(pointer.is_followed.then(|| pointer.location()));
        let upgrade = |by| Upgrade {
            replaced: pointer.code,
            by,
            proxy: pointer.owner,
            block,
            transaction,
        };
        self.changes.extend(
            pointer
                .successor
                .map(|by| (pointer.location(), upgrade(by))),
        );
    }

    /// A checked contract that is used as an implementation, and its proxy. With `may_have_clones`,
    /// it counts only if it runs through proxies at least as often as directly.
    pub(crate) fn implementation(&self, may_have_clones: bool) -> Option<(Address, Address)> {
        let mut borrowed = self
            .uses
            .iter()
            .filter(|(_, (direct, forwarded, _))| !may_have_clones || forwarded >= direct);
        borrowed.find_map(|(&contract, (.., proxy))| Some((contract, (*proxy)?)))
    }

    /// The upgrades in the order of their blocks, once for each transaction and proxy.
    pub(crate) fn upgrades(&self) -> Vec<Upgrade> {
        let followed = self
            .changes
            .iter()
            .filter(|(location, _)| self.followed.contains(location));
        let mut upgrades: Vec<_> = followed.map(|(_, upgrade)| upgrade.clone()).collect();
        upgrades.sort_by_key(|upgrade| {
            (
                upgrade.block,
                upgrade.transaction,
                upgrade.proxy,
                upgrade.replaced,
                upgrade.by,
            )
        });
        upgrades.dedup();
        upgrades
    }
}
