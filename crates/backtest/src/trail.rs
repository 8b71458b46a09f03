//! What the checks read at the start and the end of each replayed block.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alloy_primitives::Address;
use chaintape_checks::{Readings, ReadingsAround};
use chaintape_evm::{Gap, Location, StateError};
use chaintape_history::StateKey;

type Keys = BTreeSet<StateKey>;

pub(crate) struct Trail {
    /// The contracts whose calls the search finds anyway.
    contracts: Vec<Address>,
    points: BTreeMap<u64, [Arc<Keys>; 2]>,
    /// The latest readings with their keys, which the next are likely to share.
    latest: (Option<Arc<Readings>>, Arc<Keys>),
    reads_elsewhere: bool,
    /// The blocks in which the state for the readings could not be had.
    undecided: BTreeMap<u64, StateError>,
}

impl Trail {
    pub(crate) fn new(contracts: Vec<Address>) -> Self {
        let (points, latest, undecided) = Default::default();
        Self {
            contracts,
            points,
            latest,
            reads_elsewhere: false,
            undecided,
        }
    }

    fn keys_of(&mut self, readings: Arc<Readings>) -> Arc<Keys> {
        if self
            .latest
            .0
            .as_ref()
            .is_none_or(|latest| !Arc::ptr_eq(latest, &readings))
        {
            // Code is not looked for in every block, unless it is yet to be deployed.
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

    /// Takes the readings around the next transaction of a block.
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

    /// Those of a range's first and last block that no readings were taken at, or beyond.
    pub(crate) fn unknown_ends(&self, first: u64, last: u64) -> BTreeSet<u64> {
        let first = self.points.range(..first).next().is_none().then_some(first);
        first
            .into_iter()
            .chain(self.points.range(last..).next().is_none().then_some(last))
            .collect()
    }

    /// The keys that are read just before these blocks, and just after. One side stands for both if the other is unknown.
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

    /// The blocks in which a transaction may have changed what the checks read, without their running on it.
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
