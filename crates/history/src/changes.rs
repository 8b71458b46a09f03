//! Finding the blocks that change some values, with one read in bulk for each block and no replay.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use alloy_primitives::B256;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    BlockId, History, HistoryError, Missing, Need, Read, StateKey,
    store::{Key, Record, covers, joined},
};

const BLOCKS_IN_A_ROUND: u64 = 99;
const ROUNDS_IN_FLIGHT: usize = 4;

type Ranges = Vec<(u64, u64)>;

/// A search of one history for changes. Its blocks must be settled, since they are asked for by number.
#[derive(Debug)]
pub struct ChangeSearch {
    history: History,
    /// The blocks that leave each value as it was: as the cassette has them, and as the node has shown since.
    recorded: Mutex<BTreeMap<StateKey, Arc<Ranges>>>,
    found: Mutex<BTreeMap<StateKey, Ranges>>,
}

impl ChangeSearch {
    /// A search that has looked at nothing yet.
    pub fn new(history: History) -> Self {
        Self { history, recorded: Mutex::default(), found: Mutex::default() }
    }

    fn recorded(&self, key: StateKey) -> Arc<Ranges> {
        let load = || match self.history.recall(Key::Steady(key)) {
            Ok(Some(Record::Steady { blocks, .. })) => Arc::new(blocks),
            _ => Arc::default(),
        };
        self.recorded.lock().entry(key).or_insert_with(load).clone()
    }

    /// The blocks after which any of the values is not as it was before them, or is not known to be.
    pub async fn changes(&self, keys: &[StateKey], blocks: RangeInclusive<u64>) -> Result<Vec<u64>, HistoryError> {
        let recorded: Vec<_> = keys.iter().map(|&key| (key, self.recorded(key))).collect();
        let mut changes = Vec::new();
        for number in blocks.clone().filter(|_| !keys.is_empty()) {
            let Some((key, _)) = recorded.iter().find(|(_, steady)| !covers(steady, number)) else { continue };
            if !self.history.has_recorded(number) {
                self.history.source_for(Missing::Changes(*key))?;
                return self.ask(keys, blocks).await;
            }
            changes.push(number);
        }
        Ok(changes)
    }

    async fn ask(&self, keys: &[StateKey], blocks: RangeInclusive<u64>) -> Result<Vec<u64>, HistoryError> {
        let (mut next, end) = blocks.clone().into_inner();
        let part = |first: u64| self.ask_once(keys, first..=end.min(first.saturating_add(BLOCKS_IN_A_ROUND - 1)));
        let mut parts = stream::iter(blocks.step_by(BLOCKS_IN_A_ROUND as usize)).map(part).buffered(ROUNDS_IN_FLIGHT);
        let mut changes = Vec::new();
        while let Some(part) = parts.next().await {
            changes.extend(part?);
        }
        if self.history.is_recording() {
            let mut steady = Vec::new();
            for &number in changes.iter().chain([&end.saturating_add(1)]) {
                steady.extend((next < number).then(|| (next, number - 1)));
                next = number.saturating_add(1);
            }
            keys.iter().for_each(|&key| self.found.lock().entry(key).or_default().extend(&steady));
        }
        Ok(changes)
    }

    async fn ask_once(&self, keys: &[StateKey], blocks: RangeInclusive<u64>) -> Result<Vec<u64>, HistoryError> {
        let ends = blocks.start().saturating_sub(1)..=*blocks.end();
        let after = |number| BlockId { number, hash: B256::ZERO };
        let reads = ends
            .clone()
            .flat_map(|number| keys.iter().map(move |&key| Read { after: after(number), key, need: Need::Needed }));
        let values = self.history.read(&reads.collect::<Vec<_>>()).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let states: Vec<_> = values.chunks(keys.len()).collect();
        Ok(ends
            .skip(1)
            .zip(states.windows(2))
            .filter(|(_, pair)| pair[0] != pair[1])
            .map(|(number, _)| number)
            .collect())
    }

    /// Records what the node has shown, for a run on the cassette to go by.
    pub fn keep(self) {
        for (key, blocks) in self.found.into_inner() {
            self.history.record(|| Record::Steady { key, blocks: joined(blocks) });
        }
    }
}
