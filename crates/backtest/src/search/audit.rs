//! Audits the node's traces against the state.
//!
//! If the skipped blocks really never call a contract, each replay finds its storage and balance as
//! the previous replay left them. The same holds between the ends of the range and the first and
//! last replay. A mismatch means that the traces have left out a call.

use std::{collections::BTreeMap, ops::RangeInclusive};

use alloy_primitives::{Address, B256, U256};
use chaintape_evm::{Executed, Footprint, Location};
use chaintape_history::{BlockId, History, Need, Read};

const MAX_LOCATIONS: usize = 4096;
/// The most locations that are read at the ends of the range, if each read is a call to the node.
const MAX_SINGLE_READS: usize = 32;
/// A contract's first slots are audited even if no replay loads them, since they hold variables
/// such as its owner.
const FIRST_SLOTS: u64 = 16;

/// A location, with its value before a transaction and after it.
pub(crate) type ObservedWord = (Location, [U256; 2]);

/// The words to audit for one transaction: those of `contracts` that it loaded or that its checks
/// `read`, and those at the locations `elsewhere`.
pub(crate) fn observed_words(
    tx: &Executed<'_>,
    contracts: &[Address],
    read: Footprint,
    elsewhere: impl Iterator<Item = Location>,
) -> Vec<ObservedWord> {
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
    let observe = |at: Location| {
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
    locations.into_iter().filter_map(observe).collect()
}

/// The audit of one run.
pub(crate) struct TraceAudit {
    /// Each word as the first replay found it and as the last left it. `None` if no replay has seen
    /// it.
    words: BTreeMap<Location, Option<[U256; 2]>>,
    /// The contracts that were created or destroyed, so that their state before the range says
    /// nothing.
    wiped: Vec<Address>,
    /// Whether a replay has found a word other than the previous replay left it.
    has_mismatch: bool,
}

impl TraceAudit {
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
            has_mismatch: false,
        }
    }

    /// Records the words of the next transaction.
    pub(crate) fn note(&mut self, observed_words: Vec<ObservedWord>) {
        for (location, [before, after]) in observed_words {
            if self.words.len() < MAX_LOCATIONS || self.words.contains_key(&location) {
                let [_, last] = self
                    .words
                    .entry(location)
                    .or_default()
                    .get_or_insert([before; 2]);
                self.has_mismatch |= std::mem::replace(last, after) != before;
            }
        }
    }

    /// Forgets a contract that a replay has created or destroyed, which resets all its words at
    /// once.
    pub(crate) fn forget(&mut self, contract: Address) {
        let known = self.words.len();
        self.words
            .retain(|location, _| location.key().address() != Some(contract));
        self.wiped
            .extend((self.words.len() < known).then_some(contract));
    }

    /// Whether the replays explain every change from the state before the range to the state after
    /// it.
    pub(crate) async fn passes(self, history: &History, blocks: &RangeInclusive<u64>) -> bool {
        let is_in_bulk = history
            .source()
            .is_some_and(|source| source.reads_in_bulk());
        let mut words = Vec::from_iter(self.words);
        words.sort_by_key(|(location, seen)| {
            (matches!(location, Location::Slot(..)), seen.is_none())
        });
        words.truncate(if self.has_mismatch {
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
            // A node with only part of the state may lack a word, which is no evidence either way.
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
        !self.has_mismatch && words.iter().zip(values.chunks(2)).all(is_explained)
    }
}
