//! Finding the blocks that change some values, with reads in bulk and no replay.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use alloy_primitives::B256;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    BlockId, History, HistoryError, Missing, Need, Read, StateKey, StateValue,
    bisect::{between, changed_blocks},
    store::{Key, Record, covers, joined},
};

const READS_IN_A_ROUND: u64 = 99;
const ROUNDS_IN_FLIGHT: usize = 4;

type Ranges = Vec<(u64, u64)>;

/// A search of one history for changes. Its blocks must be settled, since they are asked for by number.
#[derive(Debug)]
pub struct ChangeSearch {
    history: History,
    interval: u64,
    /// The blocks that leave each value as it was: as the cassette has them, and as the node has shown since.
    recorded: Mutex<BTreeMap<StateKey, Arc<Ranges>>>,
    found: Mutex<BTreeMap<StateKey, Ranges>>,
}

impl ChangeSearch {
    /// A search that reads after every block, or with an `interval` that far apart. It then misses a change that is undone
    /// between two reads.
    pub fn new(history: History, interval: Option<u64>) -> Self {
        Self {
            history,
            interval: interval.unwrap_or(1).max(1),
            recorded: Mutex::default(),
            found: Mutex::default(),
        }
    }

    fn recorded(&self, key: StateKey) -> Arc<Ranges> {
        let load = || match self.history.recall(Key::Steady(key)) {
            Ok(Some(Record::Steady { blocks, .. })) => Arc::new(blocks),
            _ => Arc::default(),
        };
        self.recorded.lock().entry(key).or_insert_with(load).clone()
    }

    /// The blocks after which any of the values is not as it was before them, or is not known to be.
    pub async fn changes(
        &self,
        keys: &[StateKey],
        blocks: RangeInclusive<u64>,
    ) -> Result<Vec<u64>, HistoryError> {
        let recorded: Vec<_> = keys.iter().map(|&key| (key, self.recorded(key))).collect();
        let mut changes = Vec::new();
        for number in blocks.clone().filter(|_| !keys.is_empty()) {
            let Some((key, _)) = recorded.iter().find(|(_, steady)| !covers(steady, number)) else {
                continue;
            };
            if !self.history.has_recorded(number) {
                self.history.source_for(Missing::Changes(*key))?;
                return self.ask(keys, blocks).await;
            }
            changes.push(number);
        }
        Ok(changes)
    }

    async fn ask(
        &self,
        keys: &[StateKey],
        blocks: RangeInclusive<u64>,
    ) -> Result<Vec<u64>, HistoryError> {
        let (start, end) = blocks.clone().into_inner();
        let width = READS_IN_A_ROUND * self.interval;
        let part = |first: u64| async move {
            let stretch = (first, end.min(first.saturating_add(width - 1)));
            changed_blocks(&[stretch], self.interval, |blocks| self.read(keys, blocks)).await
        };
        let mut parts = stream::iter(blocks.step_by(width as usize))
            .map(part)
            .buffered(ROUNDS_IN_FLIGHT);
        let mut changes = Vec::new();
        while let Some(part) = parts.next().await {
            changes.extend(part?);
        }
        if self.history.is_recording() {
            let steady = between(start, end, changes.iter().copied());
            keys.iter()
                .for_each(|&key| self.found.lock().entry(key).or_default().extend(&steady));
        }
        Ok(changes)
    }

    /// The values after each of the blocks.
    async fn read(
        &self,
        keys: &[StateKey],
        blocks: Vec<u64>,
    ) -> Result<Vec<Vec<StateValue>>, HistoryError> {
        let read = |number, key| Read {
            after: BlockId {
                number,
                hash: B256::ZERO,
            },
            key,
            need: Need::Needed,
        };
        let reads: Vec<_> = blocks
            .iter()
            .flat_map(|&number| keys.iter().map(move |&key| read(number, key)))
            .collect();
        let values = self
            .history
            .read(&reads)
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        Ok(values.chunks(keys.len()).map(<[_]>::to_vec).collect())
    }

    /// Records what the node has shown, for a run on the cassette to go by.
    pub fn keep(self) {
        for (key, blocks) in self.found.into_inner() {
            self.history.record(|| Record::Steady {
                key,
                blocks: joined(blocks),
            });
        }
    }
}
