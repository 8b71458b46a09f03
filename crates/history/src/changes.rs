//! Finding the blocks that change given state values, by [bisection](crate::bisect) and without
//! replay.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use alloy_primitives::B256;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    BlockId, History, HistoryError, Missing, Need, Read, StateKey, StateValue,
    bisect::{changed_blocks, ranges_without},
    store::{Key, Record, covers, merge_ranges},
};

const READS_IN_A_ROUND: u64 = 99;
const ROUNDS_IN_FLIGHT: usize = 4;

type Ranges = Vec<(u64, u64)>;

/// A search for the blocks that change given state values. The blocks are requested by number, so
/// they must be past the reach of a reorg.
#[derive(Debug)]
pub struct ChangeSearch {
    history: History,
    interval: u64,
    /// The cassette's ranges of blocks that leave each value unchanged. `found` has those that the
    /// node has shown since.
    recorded: Mutex<BTreeMap<StateKey, Arc<Ranges>>>,
    found: Mutex<BTreeMap<StateKey, Ranges>>,
}

impl ChangeSearch {
    /// A search that reads after every block, or after every `interval` blocks. With an interval it
    /// misses a change that is undone between two reads.
    pub fn new(history: History, interval: Option<u64>) -> Self {
        Self {
            history,
            interval: interval.unwrap_or(1).max(1),
            recorded: Mutex::default(),
            found: Mutex::default(),
        }
    }

    fn recorded(&self, key: StateKey) -> Arc<Ranges> {
        let load = || match self.history.stored_record(Key::Steady(key)) {
            Ok(Some(Record::Steady { blocks, .. })) => Arc::new(blocks),
            _ => Arc::default(),
        };
        self.recorded.lock().entry(key).or_insert_with(load).clone()
    }

    /// The blocks that change any of the values. Offline, the result also has the recorded blocks
    /// for which the cassette does not say.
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
            let range = (first, end.min(first.saturating_add(width - 1)));
            changed_blocks(&[range], self.interval, |blocks| self.read(keys, blocks)).await
        };
        let mut parts = stream::iter(blocks.step_by(width as usize))
            .map(part)
            .buffered(ROUNDS_IN_FLIGHT);
        let mut changes = Vec::new();
        while let Some(part) = parts.next().await {
            changes.extend(part?);
        }
        if self.history.is_recording() {
            let steady = ranges_without(start, end, changes.iter().copied());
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

    /// Records the unchanged ranges that the node has shown, so that the search can be repeated
    /// offline.
    pub fn keep(self) {
        for (key, blocks) in self.found.into_inner() {
            self.history.record(|| Record::Steady {
                key,
                blocks: merge_ranges(blocks),
            });
        }
    }
}
