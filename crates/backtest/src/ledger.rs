//! Holding the node's traces against the state: what one replay leaves, the next must find.
//!
//! A difference means that something in between has changed the contract, although the traces show no call there.

use std::{collections::BTreeMap, ops::RangeInclusive};

use alloy_primitives::{Address, B256, U256};
use chaintape_evm::{Executed, Footprint, Location};
use chaintape_history::{BlockId, History, Need, Read};

const MAX_LOCATIONS: usize = 4096;
/// So many are read at the ends of the range where each is a call.
const MAX_SINGLE_READS: usize = 32;
/// A contract's own variables, such as its owner, are in these even if no replay has loaded them.
const FIRST_SLOTS: u64 = 16;

/// A word before a transaction and after it.
pub(crate) type Sighting = (Location, [U256; 2]);

/// The words of `contracts` that a transaction has loaded or its checks have `read`, and the words `elsewhere`.
pub(crate) fn sightings(
    tx: &Executed<'_>,
    contracts: &[Address],
    read: Footprint,
    elsewhere: impl Iterator<Item = Location>,
) -> Vec<Sighting> {
    let is_own =
        |at: &Location| matches!(at, Location::Slot(address, _) if contracts.contains(address));
    let mut locations: Vec<_> = read
        .0
        .into_iter()
        .map(|(at, _)| at)
        .filter(is_own)
        .chain(elsewhere)
        .collect();
    for (&address, account) in contracts
        .iter()
        .filter_map(|contract| tx.execution.changes.get_key_value(contract))
    {
        locations.extend(
            account
                .storage
                .keys()
                .map(|&slot| Location::Slot(address, slot)),
        );
        locations.push(Location::Balance(address));
    }
    locations.sort_unstable();
    locations.dedup();
    let sighting = |at: Location| {
        let loaded = at
            .key()
            .address()
            .and_then(|address| tx.execution.changes.get(&address));
        let before = || at.word_in(tx.before).ok();
        let words = match (at, loaded) {
            (_, Some(account)) if account.is_created() || account.is_selfdestructed() => {
                return None;
            }
            (Location::Slot(_, slot), Some(account))
                if let Some(own) = account.storage.get(&slot) =>
            {
                [own.original_value, own.present_value]
            }
            (Location::Balance(_), Some(account)) => [before()?, account.info.balance],
            _ => [before()?; 2],
        };
        Some((at, words))
    };
    locations.into_iter().filter_map(sighting).collect()
}

pub(crate) struct Ledger {
    /// Each word as the first replay found it and as the last left it. `None` if none has seen it.
    words: BTreeMap<Location, Option<[U256; 2]>>,
    /// The contracts of which the state before the range says nothing.
    wiped: Vec<Address>,
    has_a_break: bool,
}

impl Ledger {
    pub(crate) fn new(contracts: &[Address]) -> Self {
        let of = |&address: &Address| {
            (0..FIRST_SLOTS)
                .map(move |slot| Location::Slot(address, U256::from(slot)))
                .chain([Location::Balance(address)])
        };
        Self {
            words: contracts
                .iter()
                .flat_map(of)
                .map(|location| (location, None))
                .collect(),
            wiped: Vec::new(),
            has_a_break: false,
        }
    }

    /// Takes the words of the next transaction.
    pub(crate) fn note(&mut self, sightings: Vec<Sighting>) {
        for (location, [before, after]) in sightings {
            if self.words.len() < MAX_LOCATIONS || self.words.contains_key(&location) {
                let [_, last] = self
                    .words
                    .entry(location)
                    .or_default()
                    .get_or_insert([before; 2]);
                self.has_a_break |= std::mem::replace(last, after) != before;
            }
        }
    }

    /// Forgets a contract that a replay has made or destroyed, which sets all its words at once.
    pub(crate) fn forget(&mut self, contract: Address) {
        let known = self.words.len();
        self.words
            .retain(|location, _| location.key().address() != Some(contract));
        self.wiped
            .extend((self.words.len() < known).then_some(contract));
    }

    /// Whether the replays explain every change from the state before the range to the state after it.
    pub(crate) async fn adds_up(self, history: &History, blocks: &RangeInclusive<u64>) -> bool {
        let is_in_bulk = history
            .source()
            .is_some_and(|source| source.reads_in_bulk());
        let mut words = Vec::from_iter(self.words);
        words.sort_by_key(|(location, seen)| {
            (matches!(location, Location::Slot(..)), seen.is_none())
        });
        words.truncate(if self.has_a_break {
            0
        } else if is_in_bulk {
            usize::MAX
        } else {
            MAX_SINGLE_READS
        });
        let ends = [blocks.start().saturating_sub(1), *blocks.end()].map(|number| BlockId {
            number,
            hash: B256::ZERO,
        });
        let reads = words.iter().flat_map(|(at, _)| {
            ends.map(|after| Read {
                after,
                key: at.key(),
                need: Need::Guess,
            })
        });
        let values = history.read(&reads.collect::<Vec<_>>()).await;
        let is_explained = |((at, seen), values): (&(Location, Option<[U256; 2]>), &[_])| {
            // A node that has only part of the state cannot tell.
            let word = |value: &Result<_, _>| value.as_ref().ok().map(|value| at.word_of(value));
            let start = word(&values[0]);
            let end = word(&values[1]);
            let start = start.filter(|_| {
                at.key()
                    .address()
                    .is_none_or(|address| !self.wiped.contains(&address))
            });
            match *seen {
                // Code may have been deployed within the range.
                Some([first, last]) => {
                    start.is_none_or(|start| {
                        start == first || (matches!(at, Location::Code(_)) && start.is_zero())
                    }) && end.is_none_or(|end| end == last)
                }
                None => start.zip(end).is_none_or(|(start, end)| start == end),
            }
        };
        !self.has_a_break && words.iter().zip(values.chunks(2)).all(is_explained)
    }
}
