//! Runs a query such as `eth_getLogs` over a block range, and splits the range until the node
//! accepts it.
//!
//! A queue holds the subranges that are still to be fetched. A refusal that is about width lowers
//! the width for all later requests, to the provider's suggestion or else to half. Any other
//! retryable failure bisects only the subrange that failed.
//!
//! Some nodes also drop rows silently. So a confirmed query asks again for both halves of an empty
//! answer, and for the tail of a long one, and fails if a block then has fewer rows than it had
//! before.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering},
};

use serde::de::DeserializeOwned;

use crate::{ErrorClass, Intent, RpcCall, RpcError, Transport, TransportError};

/// The fewest rows at which any known node truncates an answer.
const MIN_TRUNCATED_ROWS: usize = 100;
const MAX_CALLS_AT_ONCE: usize = 1000;

/// The reason why a range query failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum RangeError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("the node refused {method}: {error}")]
    Refused { method: String, error: RpcError },
    #[error("the node's answer to {method} is malformed: {cause}")]
    Malformed { method: String, cause: String },
    #[error("the node gave fewer logs of block {0} when asked again")]
    Shrunk(u64),
}

/// Runs one kind of range query, and remembers the widest range that the node accepts.
#[derive(Debug)]
pub struct RangeQuery {
    widest: AtomicU64,
}

impl Default for RangeQuery {
    fn default() -> Self {
        Self {
            widest: AtomicU64::new(u64::MAX),
        }
    }
}

impl RangeQuery {
    /// The widest range that the node is known to accept, or `u64::MAX` if it has refused none.
    pub fn widest(&self) -> u64 {
        self.widest.load(Ordering::Relaxed)
    }

    /// Fetches all rows of the range, in block order. `query` builds the call for a first and a
    /// last block.
    ///
    /// Nodes word their refusal of a wide query in too many ways to list. So any failure splits the
    /// range, unless it is clearly about the rate, the quota, the API key or the method. A failure
    /// for a single block is final.
    pub async fn rows<T: DeserializeOwned>(
        &self,
        transport: &dyn Transport,
        blocks: RangeInclusive<u64>,
        query: impl Fn(u64, u64) -> RpcCall,
    ) -> Result<Vec<T>, RangeError> {
        self.confirmed_rows(transport, blocks, query, None).await
    }

    /// Like [`rows`](Self::rows). If `block_of` gives each row's block, it also re-requests what a
    /// node may have silently omitted: the end of a long answer, and both halves of an empty one.
    pub async fn confirmed_rows<T: DeserializeOwned>(
        &self,
        transport: &dyn Transport,
        blocks: RangeInclusive<u64>,
        query: impl Fn(u64, u64) -> RpcCall,
        block_of: Option<fn(&T) -> u64>,
    ) -> Result<Vec<T>, RangeError> {
        let mut parts = Vec::new();
        let mut halves = HashSet::new();
        let mut set_aside = Vec::new();
        let mut pending = vec![(*blocks.start(), *blocks.end())];
        let mut widest = self.widest();
        let mut has_just_failed = false;
        while !pending.is_empty() {
            // After a failure only one part is tried, since the others would most likely fail too.
            let at_once = if has_just_failed {
                1
            } else {
                MAX_CALLS_AT_ONCE
            };
            let mut asking = Vec::new();
            pending.sort_unstable_by_key(|&part| Reverse(part));
            while asking.len() < at_once
                && let Some((first, last)) = pending.pop()
            {
                asking.extend(split(first, last, widest).take(at_once));
                pending.extend(
                    asking
                        .last()
                        .filter(|(_, end)| *end < last)
                        .map(|(_, end)| (end + 1, last)),
                );
            }
            // A wide query gets few retries, since it is split if it fails.
            let call = |&(first, last): &(u64, u64)| match query(first, last) {
                call if first < last => call.with_intent(Intent::Guess),
                call => call,
            };
            let calls: Vec<_> = asking.iter().map(call).collect();
            has_just_failed = true;
            for (((first, last), call), outcome) in asking
                .into_iter()
                .zip(&calls)
                .zip(transport.batch(&calls).await)
            {
                let method = call.method.clone();
                let refused = |error| RangeError::Refused {
                    method: method.clone(),
                    error,
                };
                match outcome
                    .map_err(RangeError::from)
                    .and_then(|reply| reply.into_result().map_err(refused))
                {
                    Ok(result) => {
                        has_just_failed = false;
                        self.widest.fetch_min(widest, Ordering::Relaxed);
                        let mut rows =
                            result
                                .decode::<Vec<T>>()
                                .map_err(|error| RangeError::Malformed {
                                    method,
                                    cause: error.to_string(),
                                })?;
                        match block_of.filter(|_| first < last) {
                            Some(_) if rows.is_empty() && !halves.contains(&(first, last)) => {
                                let both = [
                                    (first, first.midpoint(last)),
                                    (first.midpoint(last) + 1, last),
                                ];
                                halves.extend(both);
                                pending.extend(both);
                            }
                            Some(block_of) if rows.len() >= MIN_TRUNCATED_ROWS => {
                                let end = rows
                                    .iter()
                                    .map(block_of)
                                    .max()
                                    .unwrap_or(last)
                                    .clamp(first + 1, last);
                                set_aside.push((
                                    end,
                                    rows.extract_if(.., |row| block_of(row) >= end).count(),
                                ));
                                pending.push((end, last));
                            }
                            _ => {}
                        }
                        parts.push((first, rows));
                    }
                    Err(error) if first == last || error.is_unrelated_to_width() => {
                        return Err(error);
                    }
                    Err(RangeError::Refused { error, .. })
                        if !is_about_some_blocks(error.class()) && !error.is_unexplained() =>
                    {
                        let width = (last - first).saturating_add(1);
                        let limit = suggested_width(&error.message).filter(|&limit| limit < width);
                        widest = widest.min(limit.unwrap_or(width.div_ceil(2)));
                        pending.push((first, last));
                    }
                    Err(_) => pending.extend([
                        (first, first.midpoint(last)),
                        (first.midpoint(last) + 1, last),
                    ]),
                }
            }
        }
        parts.sort_by_key(|(first, _)| *first);
        let rows: Vec<T> = parts.into_iter().flat_map(|(_, rows)| rows).collect();
        let mut in_block = HashMap::<u64, usize>::new();
        rows.iter()
            .filter_map(|row| Some(block_of?(row)))
            .for_each(|block| *in_block.entry(block).or_default() += 1);
        match set_aside
            .into_iter()
            .find(|(block, seen)| in_block.get(block).unwrap_or(&0) < seen)
        {
            Some((block, _)) => Err(RangeError::Shrunk(block)),
            None => Ok(rows),
        }
    }
}

impl RangeError {
    fn is_unrelated_to_width(&self) -> bool {
        match self {
            Self::Transport(error) => !matches!(error, TransportError::Exhausted { .. }),
            Self::Refused { error, .. } => {
                error.code == -32601
                    || matches!(
                        error.class(),
                        ErrorClass::Throttled | ErrorClass::QuotaSpent | ErrorClass::Unauthorized
                    )
            }
            Self::Malformed { .. } | Self::Shrunk(_) => true,
        }
    }
}

/// Whether an error is specific to these blocks or this moment, and so says nothing about the
/// node's width limit.
fn is_about_some_blocks(class: ErrorClass) -> bool {
    matches!(
        class,
        ErrorClass::Lagging
            | ErrorClass::StateMissing
            | ErrorClass::Transient
            | ErrorClass::OverLimit
    )
}

/// The width of the range, such as `[0x10, 0x1f]`, that some providers suggest in their error
/// message.
fn suggested_width(message: &str) -> Option<u64> {
    let (first, last) = message
        .rsplit_once('[')?
        .1
        .split_once(']')?
        .0
        .split_once(',')?;
    let number = |text: &str| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok();
    number(last)?.checked_sub(number(first)?)?.checked_add(1)
}

fn split(first: u64, last: u64, width: u64) -> impl Iterator<Item = (u64, u64)> {
    let starts = std::iter::successors(Some(first), move |start| {
        start.checked_add(width).filter(|&next| next <= last)
    });
    starts.map(move |start| (start, start.saturating_add(width - 1).min(last)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{HttpRequest, HttpResponse, RpcReply, RpcResult};

    /// A node with three rows in each block. It truncates answers at 1,000 rows, and returns none
    /// if the query's width is outside this range.
    #[derive(Debug)]
    struct TruncatingNode(RangeInclusive<u64>);

    #[async_trait::async_trait]
    impl Transport for TruncatingNode {
        async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
            let answer = |call: &RpcCall| {
                let [first, last]: [u64; 2] = call.params.decode().unwrap();
                let rows = (first..=last).flat_map(|block| [block; 3]).take(
                    if self.0.contains(&(last - first + 1)) {
                        1000
                    } else {
                        0
                    },
                );
                Ok(RpcReply::Result(rows.collect::<serde_json::Value>().into()))
            };
            calls.iter().map(answer).collect()
        }

        async fn http(&self, _: &HttpRequest) -> Result<HttpResponse, TransportError> {
            unreachable!()
        }
    }

    #[tokio::test]
    async fn logs_that_a_node_cuts_or_drops_without_a_word_are_asked_for_again() {
        let query = |first, last| RpcCall::new("eth_getLogs", json!([first, last]));
        let rows = RangeQuery::default()
            .confirmed_rows::<u64>(&TruncatingNode(1..=3000), 1..=5000, query, Some(|row| *row))
            .await;
        assert_eq!(
            rows.unwrap(),
            (1..=5000).flat_map(|block| [block; 3]).collect::<Vec<_>>()
        );
        let shrinking = RangeQuery::default()
            .confirmed_rows::<u64>(&TruncatingNode(2..=3000), 1..=50, query, Some(|row| *row))
            .await;
        assert!(matches!(shrinking, Err(RangeError::Shrunk(50))));
    }
}
