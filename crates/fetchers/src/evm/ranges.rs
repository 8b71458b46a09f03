//! Queries over block ranges, split until the node takes them.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering},
};

use chaintape_core::{ErrorClass, HistoryError, RpcCall, Transport};
use serde::de::DeserializeOwned;

use super::{decode, result_of};

/// One kind of range query, and the widest range that the node has been found to take.
#[derive(Debug)]
pub(super) struct RangeQuery {
    widest: AtomicU64,
}

impl Default for RangeQuery {
    fn default() -> Self {
        Self { widest: AtomicU64::new(u64::MAX) }
    }
}

impl RangeQuery {
    pub(super) fn widest(&self) -> u64 {
        self.widest.load(Ordering::Relaxed)
    }

    /// All rows of the range, in block order. `query` makes the call for a first and a last block.
    pub(super) async fn rows<T: DeserializeOwned>(
        &self,
        transport: &dyn Transport,
        blocks: RangeInclusive<u64>,
        query: impl Fn(u64, u64) -> RpcCall,
    ) -> Result<Vec<T>, HistoryError> {
        let mut parts = Vec::new();
        let mut pending = vec![(*blocks.start(), *blocks.end())];
        while !pending.is_empty() {
            let widest = self.widest();
            let asking: Vec<_> = pending.drain(..).flat_map(|(first, last)| split(first, last, widest)).collect();
            let calls: Vec<_> = asking.iter().map(|&(first, last)| query(first, last)).collect();
            for (((first, last), call), outcome) in asking.into_iter().zip(&calls).zip(transport.batch(&calls).await) {
                match result_of(call, outcome) {
                    Ok(result) => parts.push((first, decode::<Vec<T>>(call, &result)?)),
                    Err(HistoryError::Refused { error, .. })
                        if first < last && is_too_wide(error.class(), &error.message) =>
                    {
                        let width = (last - first).saturating_add(1);
                        let limit = suggested_width(&error.message).filter(|&limit| limit < width);
                        self.widest.fetch_min(limit.unwrap_or(width.div_ceil(2)), Ordering::Relaxed);
                        pending.push((first, last));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        parts.sort_by_key(|(first, _)| *first);
        Ok(parts.into_iter().flat_map(|(_, rows)| rows).collect())
    }
}

fn is_too_wide(class: ErrorClass, message: &str) -> bool {
    let message = message.to_lowercase();
    class == ErrorClass::TooWide
        || class == ErrorClass::BatchRefused
        || (class == ErrorClass::Lasting && ["range", "limit", "too large"].iter().any(|word| message.contains(word)))
}

/// The width of the `[0x10, 0x1f]` that some providers suggest.
fn suggested_width(message: &str) -> Option<u64> {
    let (first, last) = message.rsplit_once('[')?.1.split_once(']')?.0.split_once(',')?;
    let number = |text: &str| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok();
    number(last)?.checked_sub(number(first)?)?.checked_add(1)
}

fn split(first: u64, last: u64, width: u64) -> impl Iterator<Item = (u64, u64)> {
    let starts = std::iter::successors(Some(first), move |start| start.checked_add(width).filter(|&next| next <= last));
    starts.map(move |start| (start, start.saturating_add(width - 1).min(last)))
}
