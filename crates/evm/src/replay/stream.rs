//! Going through a span in chain order, with several segments in flight.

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

/// Each thread has a full segment in flight, within these bounds.
const SEGMENTS_IN_FLIGHT: RangeInclusive<usize> = 2..=4;
/// A shorter segment takes as much room as one of this many blocks.
const MIN_WEIGHT: u64 = 4;
/// After this many failed blocks in a row the rest would fail too, only slowly.
const MAX_FAILURES_IN_A_ROW: u32 = 8;

/// How blocks are executed. None of it changes a verdict on the right rules.
#[derive(Debug, Clone, Default)]
pub struct ReplayOptions {
    /// The fork for every block, in place of the chain's schedule.
    pub hardfork: Option<Hardfork>,
    /// The chain's way of executing blocks, in place of the one for its id.
    pub profile: Option<Arc<dyn ChainProfile>>,
    /// The threads that execute. With none, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// The chain that the history must be of.
    pub chain_id: Option<u64>,
    /// Prove each block and execute none, for a reader of receipts alone.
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
    /// Finds out which chain and blocks are meant. The error is the coverage of a run that cannot start.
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
            // What is not executed needs no rules, so any fork will do.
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

    /// The chain's way of executing blocks.
    pub fn profile(&self) -> &Arc<dyn ChainProfile> {
        &self.engine.profile
    }

    /// The history that it replays.
    pub fn history(&self) -> &History {
        &self.engine.history
    }

    /// The hash that the node gave for the last block before the run began. A cassette gives none.
    pub fn last_hash(&self) -> Option<B256> {
        self.anchor.clone().ok().flatten()
    }

    /// Every block of the span, in order.
    pub fn stream<E: TxInspector>(
        &self,
        inspector: Arc<E>,
    ) -> BoxStream<'_, BlockResult<E::Finding>> {
        self.stream_of(stream::iter(self.blocks.clone()), inspector)
    }

    /// These blocks of the span, which are in ascending order.
    ///
    /// Each comes verified, or with why it is not. The last item may be about many: those that were not tried after
    /// others had failed, or the whole span if the node has changed its history meanwhile.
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
        let least_weight = if inspector.is_ordered() {
            room as u64
        } else {
            MIN_WEIGHT
        };
        let admit = move |numbers: RangeInclusive<u64>| {
            let weight = (numbers.end() - numbers.start() + 1).max(least_weight);
            free.clone()
                .acquire_many_owned(weight as u32)
                .map(|permit| (numbers, permit))
        };
        let spawn = move |(numbers, permit)| {
            let engine = self.engine.clone();
            let inspector = inspector.clone();
            // Dropping the handle cancels the task. The room is free again once the results are taken.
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
        let walk = Walk {
            replayer: self,
            results,
            previous: None,
            failures_in_a_row: 0,
            has_gaps: false,
            last_word: None,
        };
        stream::unfold(Some(walk), |walk| async move { walk?.next().await }).boxed()
    }
}

/// Joins consecutive blocks that must be fetched, up to a multiple of the longest segment. The same range is thus
/// always cut in the same places.
fn segments<'a>(
    numbers: BoxStream<'a, u64>,
    history: &'a History,
) -> BoxStream<'a, RangeInclusive<u64>> {
    let cut = move |mut numbers: stream::Peekable<BoxStream<'a, u64>>| async move {
        let first = numbers.next().await?;
        let mut last = first;
        while !history.is_at_hand(first)
            && let Some(next) = last
                .checked_add(1)
                .filter(|&next| next % MAX_SEGMENT_BLOCKS > 0 && !history.is_at_hand(next))
            && Pin::new(&mut numbers).next_if_eq(&next).await.is_some()
        {
            last = next;
        }
        Some((first..=last, numbers))
    };
    stream::unfold(numbers.peekable(), cut).boxed()
}

/// What can be known of blocks only once they are in order.
struct Walk<'a, F> {
    replayer: &'a Replayer,
    results: BoxStream<'a, BlockResult<F>>,
    /// The newest block so far that passed its proof.
    previous: Option<BlockId>,
    failures_in_a_row: u32,
    has_gaps: bool,
    /// The blocks that are given up on.
    last_word: Option<Gap>,
}

impl<F> Walk<'_, F> {
    /// The next item, and the walk unless that was its last.
    async fn next(mut self) -> Option<(BlockResult<F>, Option<Self>)> {
        if let Some(gap) = self.last_word.take() {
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
            self.last_word = Some(Gap::new(number + 1..=last, cause, reason));
        }
    }

    /// A gap over the whole span, unless its last block is still the one that it was before the run.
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
            // Its segment has confirmed it already.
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
