//! Streaming the blocks of a span in chain order, with several segments in flight.
//!
//! Each segment is a task of its own. A semaphore counts the blocks in flight, which bounds memory.
//! The results are put back in order, and [`OrderedBlocks`] makes the checks that span segments:
//! that each block follows the one before it, and that the node has not reorged during the run.

use std::{
    num::NonZeroUsize, ops::RangeInclusive, pin::Pin, sync::Arc, thread::available_parallelism,
};

use alloy_primitives::B256;
use chaintape_core::Span;
use chaintape_history::{BlockId, History, HistoryError, MAX_SEGMENT_BLOCKS};
use futures::{
    FutureExt, Stream, StreamExt,
    future::join,
    stream::{self, BoxStream},
};
use revm::primitives::hardfork::SpecId;
use tokio::sync::Semaphore;

use super::{
    block::{BlockResult, UnverifiedBlock},
    coverage::{Coverage, Gap, GapCause},
    inspector::TxInspector,
    segment::{Engine, Extent, follows},
};
use crate::{ChainProfile, Hardfork, RulesError, profile_of};

/// The bounds on the number of full segments in flight, which is otherwise one per thread.
const SEGMENTS_IN_FLIGHT: RangeInclusive<usize> = 2..=4;
/// The least number of blocks that a segment counts as, against the limit on blocks in flight.
const MIN_WEIGHT: u64 = 4;
/// The number of consecutive failed blocks after which a run gives up. The rest would fail too,
/// only slowly.
const MAX_FAILURES_IN_A_ROW: u32 = 8;

/// Options for executing blocks. Given the right rules, none of them changes a verdict.
#[derive(Debug, Clone, Default)]
pub struct ReplayOptions {
    /// The hard fork for every block, in place of the chain's schedule.
    pub hardfork: Option<Hardfork>,
    /// The profile to execute with, in place of the one for the chain's id.
    pub profile: Option<Arc<dyn ChainProfile>>,
    /// The number of threads that execute. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// The chain id that the history must have.
    pub chain_id: Option<u64>,
    /// Whether to prove each block without executing it, for a caller that reads only receipts.
    pub receipts_only: bool,
}

/// A span of one chain, ready to be replayed.
#[derive(Debug)]
pub struct Replayer {
    pub(super) engine: Arc<Engine>,
    threads: usize,
    /// The hash that the node gave for the last block before the run began.
    anchor: Result<Option<B256>, HistoryError>,
    /// The chain's id.
    pub chain_id: u64,
    /// The blocks of the span that the node has.
    pub blocks: RangeInclusive<u64>,
    /// The node's newest block. A cassette has none.
    pub head: Option<u64>,
    /// The chain and the span, with a gap for any blocks that are not mined yet.
    pub coverage: Coverage,
}

impl Replayer {
    /// Resolves the chain, its profile and the blocks of `span`. The error is the coverage of a run
    /// that cannot start, with the reason as its gap.
    pub async fn plan(
        history: History,
        span: &Span,
        options: &ReplayOptions,
    ) -> Result<Self, Box<Coverage>> {
        let extent = match *span {
            _ if options.receipts_only => Extent::Nothing,
            Span::Blocks(_) => Extent::Whole,
            Span::Transaction(hash) => Extent::Through(hash),
        };
        Self::plan_to(extent, history, span, options).await
    }

    pub(super) async fn plan_to(
        extent: Extent,
        history: History,
        span: &Span,
        options: &ReplayOptions,
    ) -> Result<Self, Box<Coverage>> {
        let find = async {
            let blocks = match span {
                Span::Blocks(blocks) => blocks.clone(),
                Span::Transaction(hash) => {
                    history.locate(*hash).await.map(|number| number..=number)?
                }
            };
            Ok::<_, HistoryError>((history.anchor(*blocks.end()).await, blocks))
        };
        let rest = join(history.head(), find);
        // A node of the wrong chain is asked nothing more.
        let (chain_id, rest) = match options.chain_id {
            None => join(history.chain_id(), rest.map(Some)).await,
            Some(expected) => match history.chain_id().await {
                Ok(id) if id == expected => (Ok(id), Some(rest.await)),
                other => (other, None),
            },
        };
        let mut coverage = Coverage {
            chain_id: chain_id.as_ref().ok().copied(),
            ..Coverage::default()
        };
        (coverage.from_block, coverage.to_block) = match (span, &rest) {
            (Span::Blocks(blocks), _) | (_, Some((_, Ok((_, blocks))))) => {
                Some(blocks.clone().into_inner()).unzip()
            }
            _ => (None, None),
        };
        let fail = |cause, reason| {
            let gap = Gap {
                from_block: coverage.from_block,
                to_block: coverage.to_block,
                cause,
                reason,
            };
            Box::new(Coverage {
                gaps: vec![gap],
                ..coverage.clone()
            })
        };
        let unavailable = |error: HistoryError| fail((&error).into(), error.to_string());
        let chain_id = chain_id.map_err(unavailable)?;
        let Some((head, found)) = rest else {
            let expected = options.chain_id.unwrap_or_default();
            return Err(unavailable(HistoryError::OtherChain {
                found: chain_id,
                expected,
            }));
        };
        let genesis = history.genesis().map_err(unavailable)?;
        if let Some(expected) = genesis
            .as_ref()
            .map(|genesis| genesis.chain_id)
            .filter(|&id| id != chain_id)
        {
            let reason =
                format!("the history is of chain {chain_id}, and the genesis of chain {expected}");
            return Err(fail(GapCause::Unavailable, reason));
        }
        let under = |hardfork| profile_of(chain_id, genesis.as_ref(), hardfork);
        let profile = match options
            .profile
            .clone()
            .map_or_else(|| under(options.hardfork), Ok)
        {
            // Blocks that are not executed need no rules, so any fork will do.
            Err(_) if options.receipts_only => under(Some(Hardfork::of(SpecId::OSAKA))),
            profile => profile,
        };
        let hint = if genesis.is_none() {
            "; on a dev node's fork, --hardfork runs them under Ethereum's rules"
        } else {
            ""
        };
        let profile =
            profile.map_err(|error| fail(GapCause::Unsupported, format!("{error}{hint}")))?;
        let (mut anchor, blocks) = found.map_err(unavailable)?;
        let head = head.map_err(unavailable)?;
        let (mut first, wanted_last) = blocks.into_inner();
        if let Some((modelled, era)) = profile
            .first_block()
            .filter(|(modelled, _)| first < *modelled)
        {
            let earlier = first..=wanted_last.min(modelled - 1);
            coverage.note_gap(Gap::new(
                earlier,
                GapCause::Unsupported,
                RulesError::Unmodelled(era),
            ));
            if wanted_last < modelled {
                return Err(Box::new(coverage));
            }
            first = modelled;
        }
        let last = head.map_or(wanted_last, |head| head.min(wanted_last));
        if last < wanted_last {
            let reason =
                format!("the node's newest block is {last}; check the range and the chain");
            coverage.note_gap(Gap::new(
                first.max(last + 1)..=wanted_last,
                GapCause::Unavailable,
                reason,
            ));
            if last < first {
                return Err(Box::new(coverage));
            }
            anchor = history.anchor(last).await;
        }
        let threads = options
            .threads
            .or_else(|| available_parallelism().ok())
            .map_or(1, NonZeroUsize::get)
            .min(256);
        let engine = Arc::new(Engine::new(history.clone(), profile, threads, extent));
        Ok(Self {
            engine,
            threads,
            anchor,
            chain_id,
            blocks: first..=last,
            head,
            coverage,
        })
    }

    /// The profile that executes the chain's blocks.
    pub fn profile(&self) -> &Arc<dyn ChainProfile> {
        &self.engine.profile
    }

    /// The history that is replayed.
    pub fn history(&self) -> &History {
        &self.engine.history
    }

    /// The hash that the node gave for the last block before the run began. A cassette gives none.
    pub fn last_hash(&self) -> Option<B256> {
        self.anchor.clone().ok().flatten()
    }

    /// Replays every block of the span, in order.
    pub fn stream<E: TxInspector>(
        &self,
        inspector: Arc<E>,
    ) -> BoxStream<'_, BlockResult<E::Finding>> {
        self.stream_of(stream::iter(self.blocks.clone()), inspector)
    }

    /// Replays these blocks of the span, which must be in ascending order.
    ///
    /// Each comes verified, or with the reason why it is not. The last item may be a gap over many
    /// blocks: those that were not tried after repeated failures, or the whole span if the node
    /// reorged meanwhile.
    pub fn stream_of<'a, E: TxInspector>(
        &'a self,
        numbers: impl Stream<Item = u64> + Send + 'a,
        inspector: Arc<E>,
    ) -> BoxStream<'a, BlockResult<E::Finding>> {
        let room = self
            .threads
            .clamp(*SEGMENTS_IN_FLIGHT.start(), *SEGMENTS_IN_FLIGHT.end())
            * MAX_SEGMENT_BLOCKS as usize;
        let free = Arc::new(Semaphore::new(room));
        let min_weight = if inspector.is_ordered() {
            room as u64
        } else {
            MIN_WEIGHT
        };
        let admit = move |numbers: RangeInclusive<u64>| {
            let weight = (numbers.end() - numbers.start() + 1).max(min_weight);
            free.clone()
                .acquire_many_owned(weight as u32)
                .map(|permit| (numbers, permit))
        };
        let spawn = move |(numbers, permit)| {
            let engine = self.engine.clone();
            let inspector = inspector.clone();
            // Dropping the handle cancels the task. The permit travels with the results, so that it
            // is released only once they are taken.
            let (task, handle) =
                async move { (engine.segment(numbers, &inspector).await, permit) }.remote_handle();
            tokio::spawn(task);
            handle
        };
        let segments = segments(numbers.boxed(), &self.engine.history)
            .then(admit)
            .map(spawn)
            .buffered(room);
        let results = segments
            .flat_map(|(results, _)| stream::iter(results))
            .boxed();
        let ordered = OrderedBlocks {
            replayer: self,
            results,
            previous: None,
            failures_in_a_row: 0,
            has_gaps: false,
            final_gap: None,
        };
        stream::unfold(
            Some(ordered),
            |ordered| async move { ordered?.next().await },
        )
        .boxed()
    }
}

/// Groups consecutive blocks that must be fetched into segments. A segment ends before each
/// multiple of [`MAX_SEGMENT_BLOCKS`], so the same range is always cut in the same places.
fn segments<'a>(
    numbers: BoxStream<'a, u64>,
    history: &'a History,
) -> BoxStream<'a, RangeInclusive<u64>> {
    let cut = move |mut numbers: stream::Peekable<BoxStream<'a, u64>>| async move {
        let first = numbers.next().await?;
        let mut last = first;
        while !history.needs_no_fetch(first)
            && let Some(next) = last
                .checked_add(1)
                .filter(|&next| next % MAX_SEGMENT_BLOCKS > 0 && !history.needs_no_fetch(next))
            && Pin::new(&mut numbers).next_if_eq(&next).await.is_some()
        {
            last = next;
        }
        Some((first..=last, numbers))
    };
    stream::unfold(numbers.peekable(), cut).boxed()
}

/// The results in chain order, with the checks that need that order.
struct OrderedBlocks<'a, F> {
    replayer: &'a Replayer,
    results: BoxStream<'a, BlockResult<F>>,
    /// The newest block so far that passed its proof.
    previous: Option<BlockId>,
    failures_in_a_row: u32,
    has_gaps: bool,
    /// The gap over the blocks that were given up on, which ends the stream.
    final_gap: Option<Gap>,
}

impl<F> OrderedBlocks<'_, F> {
    /// Returns the next item, and `self` unless the stream ends with it.
    async fn next(mut self) -> Option<(BlockResult<F>, Option<Self>)> {
        if let Some(gap) = self.final_gap.take() {
            return Some((Err(UnverifiedBlock::of(gap)), None));
        }
        let Some(mut result) = self.results.next().await else {
            return self
                .reorg()
                .await
                .map(|gap| (Err(UnverifiedBlock::of(gap)), None));
        };
        let replay = result.as_ref().map_or_else(
            |unverified| unverified.replay.as_ref(),
            |verified| Some(&verified.0),
        );
        if let Some(header) = replay.map(|replay| &replay.block.header)
            && let Some(before) = self.previous.replace(header.id())
            && before.number + 1 == header.number
            && !follows(header, before.hash)
        {
            let reason = "it does not follow the block before it, so they are of two histories, as after a reorg";
            result = Err(UnverifiedBlock::of(Gap::new(
                header.number..=header.number,
                GapCause::Unavailable,
                reason,
            )));
        }
        match &result {
            Ok(_) => self.failures_in_a_row = 0,
            Err(unverified) => self.note_failure(unverified),
        }
        Some((result, Some(self)))
    }

    fn note_failure(
        &mut self,
        UnverifiedBlock {
            gap,
            is_fatal,
            replay,
        }: &UnverifiedBlock<F>,
    ) {
        self.has_gaps = true;
        let is_about_one_transaction =
            replay.is_some() && matches!(gap.cause, GapCause::Diverged | GapCause::Unsupported);
        self.failures_in_a_row = if is_about_one_transaction {
            0
        } else {
            self.failures_in_a_row + 1
        };
        let last = *self.replayer.blocks.end();
        if let Some(number) = gap.to_block.filter(|&number| number < last)
            && (*is_fatal || self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW)
        {
            let cause = if *is_fatal {
                gap.cause
            } else {
                GapCause::NotAttempted
            };
            let reason =
                format!("not tried, after {MAX_FAILURES_IN_A_ROW} blocks in a row had failed");
            self.final_gap = Some(Gap::new(number + 1..=last, cause, reason));
        }
    }

    /// A gap over the whole span, unless its last block is still the one that it was before the
    /// run.
    async fn reorg(self) -> Option<Gap> {
        let Self {
            replayer:
                Replayer {
                    engine,
                    anchor,
                    blocks,
                    ..
                },
            previous,
            has_gaps,
            ..
        } = self;
        let last = *blocks.end();
        let confirmed = match (
            anchor.clone().transpose()?,
            previous.filter(|block| block.number == last),
        ) {
            // The last block's segment has confirmed it with the node already.
            (Ok(hash), Some(replayed)) => (replayed.hash == hash)
                .then_some(())
                .ok_or(HistoryError::Replaced(last)),
            (Ok(hash), None) => engine.history.confirm(BlockId { number: last, hash }).await,
            (Err(error), _) => Err(error),
        };
        let reason = match confirmed.err()? {
            _ if has_gaps && previous.is_none() => return None,
            error @ HistoryError::Replaced(_) => error.to_string(),
            _ if has_gaps => return None,
            error => format!("cannot confirm that block {last} is still on the chain: {error}"),
        };
        Some(Gap::new(blocks.clone(), GapCause::Unavailable, reason))
    }
}
