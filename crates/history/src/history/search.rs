//! Searches over a range of blocks: for calls to a contract, and for a holder's transfers.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256};

use super::History;
use crate::{
    HistoryError, Missing, TraceSearch, TransferList,
    store::{Key, Record, covers},
};

/// The most blocks that one trace search answers from a cassette.
const MAX_STORED_SEARCH_BLOCKS: u64 = 1024;

impl History {
    /// Looks for blocks at the start of the range that never call `target`: in the cassette, or
    /// else with [`search_traces`](crate::HistorySource::search_traces).
    pub async fn search_traces(
        &self,
        target: Address,
        blocks: RangeInclusive<u64>,
        interval: Option<u64>,
    ) -> TraceSearch {
        let (first, end) = blocks.into_inner();
        // A record that cannot be read rules out no block, so its blocks show up as cassette
        // misses.
        let ranges = match self.stored_record(Key::Idle(target)) {
            Ok(Some(Record::Idle { blocks, .. })) => blocks,
            _ => Vec::new(),
        };
        let is_idle = |number: &u64| covers(&ranges, *number);
        let window = first..=first.saturating_add(MAX_STORED_SEARCH_BLOCKS - 1).min(end);
        match (
            window
                .take_while(|number| is_idle(number) || self.needs_no_fetch(*number))
                .last(),
            self.source(),
        ) {
            (Some(last), _) => TraceSearch {
                idle: (first..=last).filter(is_idle).collect(),
                ..TraceSearch::inconclusive(last)
            },
            (None, Some(source)) => source.search_traces(target, first..=end, interval).await,
            (None, None) => TraceSearch::inconclusive(end),
        }
    }

    /// Records that these ranges of blocks never call `target`, so that they can be skipped offline
    /// too.
    pub fn keep_idle(&self, target: Address, blocks: &[(u64, u64)]) {
        if !blocks.is_empty() {
            self.record(|| Record::Idle {
                target,
                blocks: blocks.to_vec(),
            });
        }
    }

    /// The transfers of `token` from or to `holder`, in chain order: at least those in `blocks` and
    /// in the `seconds_before` the first of them. They are checked against the holder's balance
    /// after the block with `last_hash`.
    pub async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        last_hash: Option<B256>,
        seconds_before: u64,
    ) -> Result<TransferList, HistoryError> {
        if let (Some(Record::Transfers { lists, .. }), Some(cassette)) = (
            self.stored_record(Key::Transfers(token, holder))?,
            &self.0.cassette,
        ) {
            let time = cassette
                .header(*blocks.start())?
                .map(|header| header.timestamp);
            if let Some(list) = lists
                .into_iter()
                .find(|list| list.covers(&blocks, time, seconds_before))
            {
                return Ok(list);
            }
        }
        let list = self
            .source_for(Missing::Transfers { token })?
            .transfers(token, holder, blocks, last_hash, seconds_before)
            .await?;
        self.record(|| Record::Transfers {
            token,
            holder,
            lists: vec![list.clone()],
        });
        Ok(list)
    }
}
