//! Values that an [ordered](crate::TxInspector::is_ordered) inspector carries from one transaction
//! to the next.

use std::{collections::HashMap, hash::Hash};

use chaintape_history::MAX_SEGMENT_BLOCKS;

/// A transaction's block number and its index in that block.
pub type Position = (u64, usize);

/// A versioned map, which can be read as it was before any recent transaction. A segment may run a
/// second time, so older values are kept for the length of a segment.
#[derive(Debug)]
pub struct Timeline<K, V> {
    versions: HashMap<K, Vec<(Position, Option<V>)>>,
    latest: Option<Position>,
    len: usize,
}

impl<K, V> Default for Timeline<K, V> {
    fn default() -> Self {
        Self {
            versions: HashMap::new(),
            latest: None,
            len: 0,
        }
    }
}

fn is_set<V>(versions: &[(Position, Option<V>)]) -> usize {
    versions
        .last()
        .is_some_and(|(_, value)| value.is_some())
        .into()
}

impl<K: Hash + Eq, V> Timeline<K, V> {
    /// The value of `key` before the transaction at this position.
    pub fn get(&self, key: &K, before: Position) -> Option<&V> {
        self.versions
            .get(key)?
            .iter()
            .rfind(|(position, _)| *position < before)?
            .1
            .as_ref()
    }

    /// How many keys have a value after the latest transaction.
    pub fn count(&self) -> usize {
        self.len
    }

    /// Records what the transaction at `position` sets and clears. If the timeline has reached that
    /// position before, it is first rolled back to it.
    pub fn settle(
        &mut self,
        position: Position,
        changes: impl IntoIterator<Item = (K, Option<V>)>,
    ) {
        if self.latest.replace(position) >= Some(position) {
            self.versions
                .values_mut()
                .for_each(|versions| versions.retain(|(own, _)| *own < position));
            self.len = self
                .versions
                .values()
                .map(|versions| is_set(versions))
                .sum();
        }
        for (key, value) in changes {
            let versions = self.versions.entry(key).or_default();
            self.len = self.len + usize::from(value.is_some()) - is_set(versions);
            let over = versions.partition_point(|((block, _), _)| {
                block.saturating_add(MAX_SEGMENT_BLOCKS) < position.0
            });
            versions.drain(..over.saturating_sub(1));
            versions.push((position, value));
        }
    }
}
