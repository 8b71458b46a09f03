//! Finding the blocks that change a value, by sampling and bisection.
//!
//! The value is read at both ends of each interval. An interval with equal ends is taken to have no
//! change. Any other is halved, until it is one block long. All intervals are halved in step, so
//! each level of the search is one batch of reads.
//!
//! A change that is undone within one interval can be missed. With an interval of one block, none
//! is.

use std::collections::{BTreeMap, BTreeSet};

use crate::HistoryError;

/// The blocks in the inclusive `ranges` that change the value, in order. `read` returns the value
/// after each of the given blocks, and the first samples are `interval` blocks apart.
pub(crate) async fn changed_blocks<
    V: PartialEq,
    F: Future<Output = Result<Vec<V>, HistoryError>>,
>(
    ranges: &[(u64, u64)],
    interval: u64,
    read: impl Fn(Vec<u64>) -> F,
) -> Result<Vec<u64>, HistoryError> {
    let mut spans = Vec::new();
    for &(first, last) in ranges {
        let starts = (first.saturating_sub(1)..last).step_by(interval.max(1) as usize);
        spans.extend(starts.map(|start| [start, last.min(start.saturating_add(interval.max(1)))]));
    }
    let mut values = BTreeMap::new();
    let mut changes = Vec::new();
    while !spans.is_empty() {
        let unread: BTreeSet<_> = spans
            .iter()
            .flatten()
            .copied()
            .filter(|end| !values.contains_key(end))
            .collect();
        values.extend(
            unread
                .iter()
                .copied()
                .zip(read(unread.iter().copied().collect()).await?),
        );
        for [start, end] in std::mem::take(&mut spans) {
            match end - start {
                _ if values.get(&start) == values.get(&end) => {}
                1 => changes.push(end),
                _ => spans.extend([[start, start.midpoint(end)], [start.midpoint(end), end]]),
            }
        }
    }
    changes.sort_unstable();
    Ok(changes)
}

/// The inclusive ranges that remain of `first..=last` without `blocks`, which must be sorted.
pub(crate) fn ranges_without(
    first: u64,
    last: u64,
    blocks: impl IntoIterator<Item = u64>,
) -> Vec<(u64, u64)> {
    let mut next = first;
    let mut ranges = Vec::new();
    for number in blocks.into_iter().chain([last.saturating_add(1)]) {
        ranges.extend((next < number).then(|| (next, number - 1)));
        next = number.saturating_add(1);
    }
    ranges
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures::FutureExt;
    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..ProptestConfig::default() })]

        #[test]
        fn every_step_of_a_counter_is_found(steps in btree_set(10_u64..=500, 0..20), interval in 1_u64..300) {
            let counter = |blocks: Vec<u64>| ready(Ok(blocks.iter().map(|&block| steps.range(..=block).count()).collect()));
            let found = changed_blocks(&ranges_without(10, 500, [99]), interval, counter).now_or_never();
            prop_assert_eq!(found, Some(Ok(steps.iter().copied().filter(|&step| step != 99).collect())));
        }
    }
}
