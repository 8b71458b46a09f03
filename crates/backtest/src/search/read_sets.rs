//! The state keys that the checks read at the start and at the end of each replayed block.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alloy_primitives::Address;
use chaintape_checks::{Readings, ReadingsAround};
use chaintape_evm::{Gap, Location, StateError};
use chaintape_history::StateKey;

type Keys = BTreeSet<StateKey>;

/// The keys that the checks read, as far as the replays have shown them.
pub(crate) struct ReadSets {
    /// The contracts whose calls the trace search finds anyway.
    contracts: Vec<Address>,
    /// For each replayed block, the keys read before its first transaction and after its last.
    points: BTreeMap<u64, [Arc<Keys>; 2]>,
    /// The latest readings and their keys, kept because the next transaction is likely to share
    /// them.
    latest: (Option<Arc<Readings>>, Arc<Keys>),
    /// Whether any key belongs to an account outside `contracts`.
    reads_elsewhere: bool,
    /// The blocks in which the state that the checks read could not be fetched.
    undecided: BTreeMap<u64, StateError>,
}

impl ReadSets {
    pub(crate) fn new(contracts: Vec<Address>) -> Self {
        Self {
            contracts,
            points: BTreeMap::new(),
            latest: Default::default(),
            reads_elsewhere: false,
            undecided: BTreeMap::new(),
        }
    }

    fn keys_of(&mut self, readings: Arc<Readings>) -> Arc<Keys> {
        if self
            .latest
            .0
            .as_ref()
            .is_none_or(|latest| !Arc::ptr_eq(latest, &readings))
        {
            // Code rarely changes, so it is tracked only while it is yet to be deployed.
            let may_change = readings
                .footprint()
                .filter(|(at, word)| !matches!(at, Location::Code(_)) || word.is_zero());
            let is_foreign = |key: &StateKey| {
                key.address()
                    .is_some_and(|address| !self.contracts.contains(&address))
            };
            let keys: Keys = may_change
                .map(|(location, _)| location.key())
                .filter(|key| key.address().is_some())
                .collect();
            self.reads_elsewhere |= keys.iter().any(is_foreign);
            self.latest = (
                Some(readings.clone()),
                if keys == *self.latest.1 {
                    self.latest.1.clone()
                } else {
                    Arc::new(keys)
                },
            );
        }
        self.latest.1.clone()
    }

    /// Records what the checks read before and after the next transaction of a block.
    pub(crate) fn note(&mut self, block: u64, readings: Result<ReadingsAround, StateError>) {
        match readings {
            Ok(ReadingsAround { before, after, .. }) => {
                let before = self.keys_of(before);
                let after = self.keys_of(after);
                self.points
                    .entry(block)
                    .or_insert_with(|| [before.clone(), before])[1] = after;
            }
            Err(error) => _ = self.undecided.entry(block).or_insert(error),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(crate) fn reads_elsewhere(&self) -> bool {
        self.reads_elsewhere
    }

    /// Whether the checks are known to read only what a call to the contracts can change.
    pub(crate) fn is_local(&self) -> bool {
        !self.is_empty() && !self.reads_elsewhere
    }

    /// The ends of a range that have no readings at or beyond them.
    pub(crate) fn unknown_ends(&self, first: u64, last: u64) -> BTreeSet<u64> {
        let first = self.points.range(..first).next().is_none().then_some(first);
        first
            .into_iter()
            .chain(self.points.range(last..).next().is_none().then_some(last))
            .collect()
    }

    /// The keys that are read just before this range, and just after it. If one side is unknown,
    /// the other stands for both.
    pub(crate) fn around(&self, first: u64, last: u64) -> [&Keys; 2] {
        let start = self
            .points
            .range(..first)
            .next_back()
            .map(|(_, [_, end])| &**end);
        let end = self
            .points
            .range(last..)
            .next()
            .map(|(_, [start, _])| &**start);
        [start.or(end), end.or(start)].map(|keys| keys.unwrap_or(&self.latest.1))
    }

    /// A gap for each block whose readings failed, since it may have changed what a check reads
    /// without the check being run.
    pub(crate) fn gaps(&self) -> Vec<Gap> {
        let gap = |(&block, error): (&u64, &StateError)| {
            Gap::new(
                block..=block,
                error.into(),
                format!("it may change what a check reads: {error}"),
            )
        };
        self.undecided
            .iter()
            .filter(|_| !self.is_local())
            .map(gap)
            .collect()
    }
}
