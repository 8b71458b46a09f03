//! Resolving a range that is given by tags, dates or a deployment to block numbers.
//!
//! A recording stores each resolved block under a name, as a *landmark*, so the same range means
//! the same blocks offline.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, keccak256};
use chaintape_core::{Span, SpanError};
use futures::lock::Mutex;
use jiff::{Timestamp, tz::TimeZone};

use super::{BlockRange, BlockRef, Lookback};
use crate::{
    BlockId, History, HistoryError, HistorySource, Missing, Need, Read, StateKey,
    store::{Key, Record},
};

/// The block time that is assumed until two headers have been seen.
const USUAL_BLOCK_SECONDS: f64 = 12.0;
/// The number of guesses that only interpolate. After them every other guess bisects, which bounds
/// the worst case.
const FREE_GUESSES: u32 = 6;
const SECONDS_IN_A_DAY: i64 = 86_400;

/// A range that has been resolved to block numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    /// The blocks or the transaction.
    pub span: Span,
    /// Whether the same range may resolve to other blocks a moment later, as one that ends at
    /// `latest` does.
    pub is_moving: bool,
}

/// Why a range cannot be resolved.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnresolvedRange {
    /// The chain has no such blocks.
    #[error("{0}")]
    Absent(String),
    /// The resolved ends do not form a range.
    #[error(transparent)]
    Span(#[from] SpanError),
    /// The node or the cassette could not answer.
    #[error("cannot tell which blocks the range has: {0}")]
    History(#[from] HistoryError),
}

/// A block's number and time.
type BlockTime = (u64, i64);

fn describe((number, time): BlockTime) -> String {
    Timestamp::from_second(time).map_or(number.to_string(), |time| format!("{number}, of {time}"))
}

fn past_the_head(what: impl std::fmt::Display, head: BlockTime) -> UnresolvedRange {
    UnresolvedRange::Absent(format!(
        "{what} is past the node's newest block, which is {}; check the range and the chain",
        describe(head)
    ))
}

fn block_time(header: crate::Header) -> BlockTime {
    (
        header.number,
        header.timestamp.try_into().unwrap_or(i64::MAX),
    )
}

/// Finds the first block with a timestamp of at least `time`. That of `latest` must not be earlier.
///
/// This is an interpolation search through the last two blocks seen. On a chain with a steady block
/// time it takes three or four calls.
async fn first_at(
    source: &dyn HistorySource,
    time: i64,
    latest: BlockTime,
) -> Result<u64, HistoryError> {
    let mut low = 0;
    let mut high = latest.0;
    let mut last = latest;
    let mut pace = USUAL_BLOCK_SECONDS;
    for guesses in 0.. {
        if low >= high {
            break;
        }
        let by_pace = last.0 as f64 + ((time as f64 - 0.5) - last.1 as f64) / pace;
        let is_halving = guesses >= FREE_GUESSES && guesses % 2 == 0;
        let guess = if is_halving {
            low.midpoint(high)
        } else {
            (by_pace.ceil() as u64).clamp(low, high - 1)
        };
        let point = block_time(source.header(guess).await?);
        if point.1 >= time {
            high = guess
        } else {
            low = guess + 1
        }
        // Close blocks give a poor estimate: they may share a second, or have a missed slot between
        // them.
        if point.1 != last.1 && (guesses == 0 || point.0.abs_diff(last.0) > 4) {
            pace = point.1.abs_diff(last.1) as f64 / point.0.abs_diff(last.0) as f64;
        }
        last = point;
    }
    Ok(high)
}

impl History {
    /// The block that the cassette has under this name. With a node this is always `None`, and
    /// offline a missing name is an error.
    pub fn landmark(&self, name: &str, missing: Missing) -> Result<Option<u64>, HistoryError> {
        match self.stored_record(Key::Landmark(keccak256(name)))? {
            Some(Record::Landmark { block, .. }) if self.source().is_none() => Ok(Some(block)),
            _ => self.source_for(missing).map(|_| None),
        }
    }

    /// Records a block under a name.
    pub fn keep_landmark(&self, name: String, block: u64) {
        self.record(|| Record::Landmark { name, block });
    }

    /// Whether `contract` has code after this block.
    pub async fn has_code(&self, contract: Address, number: u64) -> Result<bool, HistoryError> {
        let read = Read {
            after: BlockId {
                number,
                hash: B256::ZERO,
            },
            key: StateKey::Account(contract),
            need: Need::Needed,
        };
        Ok(self
            .read(&[read])
            .await
            .pop()
            .transpose()?
            .is_some_and(|value| value.contract().is_some()))
    }

    /// Bisects `blocks` for the first one after which `contract` has code. Returns `None` if it has
    /// none after the last.
    pub async fn deployment(
        &self,
        contract: Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<Option<u64>, HistoryError> {
        let (first, last) = blocks.into_inner();
        if !self.has_code(contract, last).await? {
            return Ok(None);
        }
        let mut low = first;
        let mut high = last;
        while low < high {
            let middle = low.midpoint(high);
            if self.has_code(contract, middle).await? {
                high = middle
            } else {
                low = middle + 1
            }
        }
        Ok(Some(high))
    }
}

struct Resolver<'a> {
    history: &'a History,
    range: &'a BlockRange,
    head: Mutex<Option<BlockTime>>,
}

impl<'a> Resolver<'a> {
    /// Resolves a named block with `find` and records it, or offline takes it from the cassette.
    async fn landmark<F>(
        &self,
        name: String,
        find: impl FnOnce(&'a dyn HistorySource) -> F,
    ) -> Result<u64, UnresolvedRange>
    where
        F: Future<Output = Result<u64, UnresolvedRange>>,
    {
        // The name includes the range, so that appending to a cassette cannot move an earlier
        // command's range.
        let own_name = format!("{name} in {}", self.range);
        let recalled = self.history.landmark(&own_name, Missing::Landmark);
        if let Some(block) =
            recalled.or_else(|_| self.history.landmark(&name, Missing::Landmark))?
        {
            return Ok(block);
        }
        let block = find(self.history.source_for(Missing::Landmark)?).await?;
        [own_name, name]
            .into_iter()
            .for_each(|name| self.history.keep_landmark(name, block));
        Ok(block)
    }

    async fn head(&self, source: &dyn HistorySource) -> Result<BlockTime, HistoryError> {
        let mut head = self.head.lock().await;
        match *head {
            Some(head) => Ok(head),
            None => Ok(*head.insert(block_time(source.latest().await?))),
        }
    }

    async fn block(&self, block: BlockRef, is_last: bool) -> Result<u64, UnresolvedRange> {
        let (start, length) = match block {
            BlockRef::Number(number) => return self.mined(number).await,
            BlockRef::Latest => {
                return self
                    .landmark(block.to_string(), |source| async move {
                        Ok(self.head(source).await?.0)
                    })
                    .await;
            }
            BlockRef::Safe | BlockRef::Finalized => {
                return self
                    .landmark(block.to_string(), |source| self.tagged(source, block))
                    .await;
            }
            BlockRef::Deployment => {
                return Err(UnresolvedRange::Absent(
                    "`deployment` is only for a range's start".into(),
                ));
            }
            BlockRef::Day(day) => (
                day.to_zoned_datetime(TimeZone::UTC)
                    .map_or(i64::MAX, |day| day.timestamp().as_second()),
                SECONDS_IN_A_DAY,
            ),
            BlockRef::Time(time) => (time.as_second(), 1),
        };
        let find = |source| async move {
            match self.head(source).await? {
                head if head.1 < start => Err(past_the_head(block, head)),
                head if !is_last => Ok(first_at(source, start, head).await?),
                head if head.1 < start + length => Ok(head.0),
                head => match first_at(source, start + length, head).await?.checked_sub(1) {
                    Some(number) => Ok(number),
                    None => {
                        let first = describe(block_time(source.header(0).await?));
                        Err(UnresolvedRange::Absent(format!(
                            "{block} is before the chain's first block, which is {first}"
                        )))
                    }
                },
            }
        };
        self.landmark(
            format!(
                "the {} block of {block}",
                if is_last { "last" } else { "first" }
            ),
            find,
        )
        .await
    }

    /// Accepts a block number unless it is past the node's head. If the node does not answer, the
    /// run reports that later.
    async fn mined(&self, number: u64) -> Result<u64, UnresolvedRange> {
        match (self.history.head().await, self.history.source()) {
            (Ok(Some(head)), Some(source)) if head < number => match self.head(source).await? {
                head if head.0 < number => Err(past_the_head(format_args!("block {number}"), head)),
                _ => Ok(number),
            },
            _ => Ok(number),
        }
    }

    async fn tagged(
        &self,
        source: &dyn HistorySource,
        tag: BlockRef,
    ) -> Result<u64, UnresolvedRange> {
        match source.tagged(&tag.to_string()).await? {
            Some(header) => Ok(header.number),
            None => {
                let head = describe(self.head(source).await?);
                Err(UnresolvedRange::Absent(format!(
                    "the node has no `{tag}` block; its newest is {head}"
                )))
            }
        }
    }

    async fn deployment(&self, contracts: &[Address], last: u64) -> Result<u64, UnresolvedRange> {
        let mut first = None;
        for &contract in contracts {
            let find = |_| async move {
                let absent = format!(
                    "{contract:#x} has no code after block {last}; check the address, the range and the chain"
                );
                self.history
                    .deployment(contract, 0..=last)
                    .await?
                    .ok_or(UnresolvedRange::Absent(absent))
            };
            let block = self
                .landmark(format!("the deployment of {contract:#x}"), find)
                .await?;
            first = Some(block.min(first.unwrap_or(block)));
        }
        first.ok_or_else(|| UnresolvedRange::Absent("`deployment` needs a target".into()))
    }

    async fn back_from(&self, last: u64, time: jiff::Span) -> Result<u64, UnresolvedRange> {
        let find = |source: &'a dyn HistorySource| async move {
            let end = match self.head(source).await? {
                head if head.0 == last => head,
                _ => block_time(source.header(last).await?),
            };
            let start = Timestamp::from_second(end.1)
                .and_then(|end| end.to_zoned_datetime(TimeZone::UTC).checked_sub(time));
            Ok(first_at(
                source,
                start.map_or(0, |start| start.timestamp().as_second()),
                end,
            )
            .await?)
        };
        self.landmark(format!("{time:#} before block {last}"), find)
            .await
    }
}

impl BlockRange {
    /// The range's span, if it can be resolved without a node or a cassette.
    pub fn fixed(&self) -> Option<Result<Span, SpanError>> {
        match *self {
            Self::Between(BlockRef::Number(first), BlockRef::Number(last)) => {
                Some(Span::between(first, last))
            }
            Self::Last(Lookback::Blocks(count), BlockRef::Number(last)) => {
                Some(Span::ending_at(last, count))
            }
            Self::Transaction(hash) => Some(Ok(Span::Transaction(hash))),
            _ => None,
        }
    }

    /// The range itself, or only its last block if finding the first would take a search.
    pub fn without_search(self) -> Self {
        match self {
            Self::Between(BlockRef::Number(_), _)
            | Self::Last(Lookback::Blocks(_), _)
            | Self::Transaction(_) => self,
            Self::Between(_, end) | Self::Last(_, end) => Self::Last(Lookback::Blocks(1), end),
        }
    }

    /// Resolves the range in this history. `deployment` means the earliest deployment among
    /// `contracts`.
    ///
    /// If `chain_id` is given and the history is of another chain, nothing more is requested from
    /// it.
    pub async fn resolve(
        &self,
        history: &History,
        contracts: &[Address],
        chain_id: Option<u64>,
    ) -> Result<Resolved, UnresolvedRange> {
        if let Some(expected) = chain_id
            && let found = history.chain_id().await
            && found != Ok(expected)
        {
            // A range of plain numbers resolves anyway, so that the run itself reports the wrong
            // chain.
            return match self.fixed() {
                Some(span) => Ok(Resolved {
                    span: span?,
                    is_moving: false,
                }),
                None => Err(HistoryError::OtherChain {
                    found: found?,
                    expected,
                }
                .into()),
            };
        }
        let resolver = Resolver {
            history,
            range: self,
            head: Mutex::default(),
        };
        let end = match *self {
            Self::Transaction(hash) => {
                return Ok(Resolved {
                    span: Span::Transaction(hash),
                    is_moving: false,
                });
            }
            Self::Between(_, end) | Self::Last(_, end) => end,
        };
        let last = resolver.block(end, true).await?;
        let span = match *self {
            Self::Last(Lookback::Blocks(count), _) => Span::ending_at(last, count),
            Self::Last(Lookback::Time(time), _) => {
                Span::between(resolver.back_from(last, time).await?, last)
            }
            Self::Between(BlockRef::Deployment, _) => {
                Span::between(resolver.deployment(contracts, last).await?, last)
            }
            Self::Between(BlockRef::Number(first), _) if first <= last => {
                Span::between(first, last)
            }
            Self::Between(start, _) => match resolver.block(start, false).await? {
                first if first > last => {
                    let blocks = format!(
                        "it begins with block {first}, and `{end}` ends it with block {last}"
                    );
                    return Err(UnresolvedRange::Absent(format!(
                        "the range has no block: {blocks}"
                    )));
                }
                first => Span::between(first, last),
            },
            Self::Transaction(hash) => Ok(Span::Transaction(hash)),
        };
        let is_tag = |block| {
            matches!(
                block,
                BlockRef::Latest | BlockRef::Safe | BlockRef::Finalized
            )
        };
        let is_today = matches!(end, BlockRef::Day(_))
            && resolver
                .head
                .lock()
                .await
                .is_some_and(|head| head.0 == last);
        let is_moving =
            is_tag(end) || is_today || matches!(*self, Self::Between(start, _) if is_tag(start));
        Ok(Resolved {
            span: span?,
            is_moving: is_moving && history.source().is_some(),
        })
    }
}
