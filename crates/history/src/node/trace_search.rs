//! Finding the blocks that never call a contract, and so need no replay.
//!
//! With `trace_filter`, a block is *idle* if no trace in it goes to the contract. Nodes may cut
//! traces short without an error, so they are believed only if they account for every log of the
//! contract.
//!
//! Without traces, and if the caller gives a sampling interval, a block is idle if no log in it
//! comes from the contract or names it, and [bisection](crate::bisect) finds no change of its
//! account.
//!
//! Each search covers one window of blocks. The window grows while searches rule out at least an
//! eighth of it. A busy contract's traces are large and save nothing, so after a useless search a
//! growing number of blocks is left unsearched.

use std::{
    collections::{BTreeSet, HashSet},
    ops::RangeInclusive,
};

use alloy_primitives::{Address, B256, U64};
use chaintape_core::{ErrorClass, Intent, RangeQuery, RpcCall};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::{Client, header_call, quantity},
    proofs,
};
use crate::{
    HistoryError, TraceSearch,
    bisect::{changed_blocks, ranges_without},
};

const FIRST_WINDOW: u64 = 16;
const MAX_WINDOW: u64 = 2048;
/// The most queries that one window is split into.
const MAX_PARTS: u64 = 32;

/// Searches for idle blocks, and adapts the window to how useful the earlier searches were.
#[derive(Debug, Default)]
pub(super) struct TraceSearcher {
    traces: RangeQuery,
    logs: RangeQuery,
    plan: Mutex<Plan>,
}

#[derive(Debug, Default, Clone, Copy)]
struct Plan {
    lacks_traces: bool,
    lacks_proofs: bool,
    useful_in_a_row: u32,
    useless_in_a_row: u32,
    skip_next: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TraceOrLog {
    block_number: U64,
    block_hash: Option<B256>,
    transaction_hash: Option<B256>,
}

impl TraceOrLog {
    fn position(&self) -> (u64, B256) {
        (
            self.block_number.to(),
            self.transaction_hash.unwrap_or_default(),
        )
    }
}

impl TraceSearcher {
    pub(super) async fn search_traces(
        &self,
        client: &Client,
        target: Address,
        blocks: RangeInclusive<u64>,
        interval: Option<u64>,
    ) -> TraceSearch {
        let (first, end) = blocks.into_inner();
        let window = |width: u64| first..=first.saturating_add(width - 1).min(end);
        let inconclusive = |blocks: RangeInclusive<u64>| TraceSearch::inconclusive(*blocks.end());
        let plan = *self.plan.lock();
        // Traces leave out calls to precompiles.
        let may_be_precompile = target[..18] == [0; 18];
        let interval = interval.filter(|_| !plan.lacks_proofs);
        if (plan.lacks_traces && interval.is_none()) || may_be_precompile || first == end {
            return inconclusive(first..=end);
        }
        if plan.skip_next {
            self.plan.lock().skip_next = false;
            return inconclusive(window(FIRST_WINDOW << (2 * plan.useless_in_a_row).min(10)));
        }
        let narrowest = self.traces.widest().min(self.logs.widest());
        let width = (FIRST_WINDOW << (2 * plan.useful_in_a_row).min(10)).min(MAX_WINDOW);
        let blocks = window(width.min(narrowest.saturating_mul(MAX_PARTS)));
        let mut search = None;
        if !plan.lacks_traces {
            search = self
                .search_with_traces(client, target, blocks.clone())
                .await
                .map_err(|error| {
                    tracing::debug!("trace_filter rules out none of blocks {blocks:?}: {error}");
                    self.plan.lock().lacks_traces =
                        error.class() == Some(ErrorClass::MethodMissing);
                })
                .ok();
        }
        if let Some(interval) = interval.filter(|_| search.is_none()) {
            search = self
                .search_with_logs(client, target, blocks.clone(), interval)
                .await
                .map_err(|error| {
                    tracing::warn!(
                        "each of blocks {blocks:?} is replayed, as the node cannot say which matter: {error}"
                    );
                    self.plan.lock().lacks_proofs = error.class() == Some(ErrorClass::MethodMissing);
                })
                .ok();
        }

        let mut plan = self.plan.lock();
        let search = search.unwrap_or_else(|| inconclusive(blocks.clone()));
        if search.idle.len() * 8 >= blocks.count() {
            *plan = Plan {
                useful_in_a_row: plan.useful_in_a_row.saturating_add(1).min(8),
                useless_in_a_row: 0,
                ..*plan
            };
        } else {
            let useless_in_a_row = (plan.useless_in_a_row + 1).min(8);
            *plan = Plan {
                useless_in_a_row,
                useful_in_a_row: 0,
                skip_next: true,
                ..*plan
            };
        }
        search
    }

    /// Rules out the blocks without a trace to `target`. Fails if the traces do not account for all
    /// its logs.
    async fn search_with_traces(
        &self,
        client: &Client,
        target: Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<TraceSearch, HistoryError> {
        let transport = &*client.transport;
        let calls_to = |first, last| {
            let filter = json!({ "fromBlock": quantity(first), "toBlock": quantity(last), "toAddress": [target] });
            RpcCall::new("trace_filter", json!([filter])).with_intent(Intent::Guess)
        };
        let traces: Vec<TraceOrLog> = self
            .traces
            .rows(transport, blocks.clone(), calls_to)
            .await?;
        let busy: HashSet<u64> = traces.iter().map(|trace| trace.block_number.to()).collect();
        let callers: BTreeSet<_> = traces.iter().map(TraceOrLog::position).collect();
        let idle: HashSet<u64> = blocks
            .clone()
            .filter(|block| !busy.contains(block))
            .collect();
        let distrust = |cause: &str| HistoryError::Inconsistent {
            block: *blocks.start(),
            cause: cause.into(),
        };
        if !idle.is_empty() {
            let logs = self
                .logs_by(client, json!({ "address": target }), blocks.clone())
                .await?;
            if logs
                .iter()
                .any(|log| log.transaction_hash.is_none() || !callers.contains(&log.position()))
            {
                return Err(distrust(
                    "the target has logs that its traces do not explain",
                ));
            }
            if traces.is_empty() && !client.traces_block(*blocks.start()).await? {
                return Err(distrust("the block has transactions but no traces"));
            }
        }
        let hashes = traces
            .iter()
            .filter_map(|trace| Some((trace.block_number.to(), trace.block_hash?)))
            .collect();
        Ok(TraceSearch {
            last: *blocks.end(),
            idle,
            callers: Some(callers),
            hashes,
        })
    }

    async fn logs_by(
        &self,
        client: &Client,
        filter: Value,
        blocks: RangeInclusive<u64>,
    ) -> Result<Vec<TraceOrLog>, HistoryError> {
        let call = |first, last| {
            let mut filter = filter.clone();
            filter["fromBlock"] = json!(quantity(first));
            filter["toBlock"] = json!(quantity(last));
            RpcCall::new("eth_getLogs", json!([filter])).with_intent(Intent::Guess)
        };
        Ok(self.logs.rows(&*client.transport, blocks, call).await?)
    }

    /// Rules out the blocks that leave the target's account unchanged, and have no log from it or
    /// naming it. The storage root covers all its storage, so the node's logs need not be complete.
    async fn search_with_logs(
        &self,
        client: &Client,
        target: Address,
        blocks: RangeInclusive<u64>,
        interval: u64,
    ) -> Result<TraceSearch, HistoryError> {
        let word = target.into_word();
        let named = [
            json!([null, word]),
            json!([null, null, word]),
            json!([null, null, null, word]),
        ];
        let filters = named
            .into_iter()
            .map(|topics| json!({ "topics": topics }))
            .chain([json!({ "address": target })]);
        let logs = try_join_all(filters.map(|filter| self.logs_by(client, filter, blocks.clone())))
            .await?;
        let hashes = logs
            .iter()
            .flatten()
            .filter_map(|log| Some((log.block_number.to(), log.block_hash?)))
            .collect();
        let mut busy: BTreeSet<u64> = logs
            .iter()
            .flatten()
            .map(|log| log.block_number.to())
            .filter(|number| blocks.contains(number))
            .collect();
        let quiet = ranges_without(*blocks.start(), *blocks.end(), busy.iter().copied());
        if let Some(&(first, _)) = quiet.first() {
            proofs::check_past(client, target, first).await?;
        }
        busy.extend(
            changed_blocks(&quiet, interval, |blocks| {
                proofs::accounts(client, target, blocks)
            })
            .await?,
        );
        Ok(TraceSearch {
            last: *blocks.end(),
            idle: blocks.filter(|block| !busy.contains(block)).collect(),
            callers: None,
            hashes,
        })
    }
}

impl Client {
    /// Whether the node has traces of this block, or the block has nothing to trace.
    async fn traces_block(&self, number: u64) -> Result<bool, HistoryError> {
        #[derive(Deserialize)]
        struct Body {
            transactions: Vec<IgnoredAny>,
        }
        let block = quantity(number);
        let any_trace = RpcCall::new(
            "trace_filter",
            json!([{ "fromBlock": block, "toBlock": block, "count": 1 }]),
        );
        Ok(!self
            .ask::<Vec<IgnoredAny>>(any_trace.with_intent(Intent::Guess))
            .await?
            .is_empty()
            || self
                .ask::<Body>(header_call(number).with_intent(Intent::Guess))
                .await?
                .transactions
                .is_empty())
    }
}
