//! Estimates the calls and the time of a live run from a small sample of it.
//!
//! The node's traces give the fraction of blocks that need a replay, and the lengths of the
//! segments of consecutive blocks among them. Consecutive blocks share state, so a segment costs
//! less than its blocks would alone. The job is therefore run on single blocks and on a short
//! segment. The calls for a segment's state are taken to grow as a power of its length, and the
//! exponent, between 0.5 and 1, is fitted to those samples.

use std::{ops::RangeInclusive, sync::atomic::AtomicBool, time::Instant};

use chaintape_core::Span;
use chaintape_evm::{Gap, ReplayOptions, Replayer};
use chaintape_history::{History, MAX_SEGMENT_BLOCKS};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    BacktestConfig, BacktestError, PartialReport, backtest_part, replay,
    search::{TraceFilter, plan_blocks, sampling_interval},
};

/// The trace search stops after this many blocks.
const MAX_SEARCHED_BLOCKS: u64 = 4096;
/// The trace search also stops once it has found this many blocks to replay.
const MAX_BUSY_BLOCKS: usize = 128;
const MAX_SAMPLE_BLOCKS: u64 = 8;
/// Each block takes one call for itself, and one for its receipts.
const CALLS_PER_BLOCK: f64 = 2.0;
/// A run asks once each for the head, the chain's id and the last block's hash.
const CALLS_PER_RUN: f64 = 3.0;

/// The approximate cost of a run, with nothing in the cache.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The number of calls to the node.
    pub calls: u64,
    /// The number of blocks to replay.
    pub blocks: u64,
    /// The duration in seconds.
    pub seconds: f64,
}

/// The run to estimate.
#[derive(Debug, Clone, Copy)]
pub enum Job<'a> {
    /// A [`replay()`].
    Replay(&'a Span, &'a ReplayOptions),
    /// A [`backtest`](crate::backtest()).
    Backtest(&'a BacktestConfig),
}

/// The reason why there is no estimate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EstimateError {
    /// The history has no node behind it.
    #[error("a run from a cassette makes no calls, so there is nothing to estimate")]
    Offline,
    /// The backtest cannot start.
    #[error(transparent)]
    Backtest(#[from] BacktestError),
    /// The sample could not be replayed.
    #[error("cannot replay a sample: {0}")]
    Incomplete(Gap),
}

#[derive(Clone, Copy)]
struct Cost {
    calls: f64,
    seconds: f64,
    /// Whether the checks read other contracts, so that even a block that is not replayed costs a
    /// read.
    reads_elsewhere: bool,
}

async fn cost_of<T>(history: &History, work: impl Future<Output = T>) -> (Cost, T) {
    let calls = || history.source().map_or(0, |source| source.calls_made());
    let before = calls();
    let started = Instant::now();
    let outcome = work.await;
    (
        Cost {
            calls: (calls() - before) as f64,
            seconds: started.elapsed().as_secs_f64(),
            reads_elsewhere: false,
        },
        outcome,
    )
}

fn without_gaps(gaps: Vec<Gap>) -> Result<(), EstimateError> {
    gaps.into_iter()
        .next()
        .map_or(Ok(()), |gap| Err(EstimateError::Incomplete(gap)))
}

impl Job<'_> {
    /// The span of the whole job.
    pub fn span(&self) -> &Span {
        match self {
            Self::Replay(span, _) => span,
            Self::Backtest(config) => &config.span,
        }
    }

    fn options(&self) -> &ReplayOptions {
        match self {
            Self::Replay(_, options) => options,
            Self::Backtest(config) => &config.options,
        }
    }

    /// Measures the job on another span, replaying every block of it.
    async fn sample(&self, history: &History, span: Span) -> Result<Cost, EstimateError> {
        let run = async {
            match *self {
                Self::Replay(_, options) => Ok((
                    replay(history.clone(), &span, options, false, &|_| {})
                        .await
                        .unwrap_or_else(|incomplete| *incomplete.0)
                        .coverage,
                    false,
                )),
                Self::Backtest(config) => {
                    let mut config = BacktestConfig {
                        span,
                        exhaustive: true,
                        allow_unexercised: true,
                        ..config.clone()
                    };
                    // Sums over holders are left out, as each sample would read the token's whole
                    // past.
                    [&mut config.checks, &mut config.watches]
                        .into_iter()
                        .for_each(|all| all.retain(|own| !own.counts_holders()));
                    backtest_part(history.clone(), &config, &|_| {}, &|_| {})
                        .await
                        .and_then(PartialReport::conclude)
                        .map(|report| (report.coverage, report.reads_elsewhere))
                }
            }
        };
        let (cost, outcome) = cost_of(history, run).await;
        let (coverage, reads_elsewhere) = outcome?;
        without_gaps(coverage.gaps).map(|()| Cost {
            reads_elsewhere,
            ..cost
        })
    }
}

/// The segments to replay among the first blocks of the span, and the number of blocks that were
/// searched.
async fn segments(
    history: &History,
    job: Job<'_>,
    replayer: &Replayer,
) -> (Vec<RangeInclusive<u64>>, u64) {
    let filter = match job {
        Job::Backtest(config) => TraceFilter::of(config, history, replayer).await,
        Job::Replay(..) => None,
    };
    let traces_are_wrong = AtomicBool::new(false);
    let mut plans = plan_blocks(history, filter.as_ref(), replayer, &traces_are_wrong).boxed();
    let mut segments = Vec::<RangeInclusive<u64>>::new();
    let mut seen = 0;
    let mut busy = 0;
    while seen < MAX_SEARCHED_BLOCKS
        && busy < MAX_BUSY_BLOCKS
        && let Some(plan) = plans.next().await
    {
        seen += 1;
        busy += usize::from(!plan.is_idle);
        match segments.last_mut() {
            _ if plan.is_idle => {}
            Some(last) if last.end() + 1 == plan.number && plan.number % MAX_SEGMENT_BLOCKS > 0 => {
                *last = *last.start()..=plan.number
            }
            _ => segments.push(plan.number..=plan.number),
        }
    }
    (segments, seen)
}

fn length(blocks: &RangeInclusive<u64>) -> u64 {
    (blocks.end() - blocks.start()).saturating_add(1)
}

/// Estimates a job by running a small sample of it on the node. Nothing is cached or recorded.
pub async fn estimate(history: &History, job: Job<'_>) -> Result<Estimate, EstimateError> {
    let history = &history.without_store().ok_or(EstimateError::Offline)?;
    let rounded = |calls: f64, blocks: f64, seconds: f64| Estimate {
        calls: calls.round() as u64,
        blocks: blocks.round() as u64,
        seconds: (seconds * 10.0).ceil() / 10.0,
    };
    if let span @ Span::Transaction(_) = job.span() {
        let cost = job.sample(history, span.clone()).await?;
        return Ok(rounded(cost.calls, 1.0, cost.seconds));
    }
    let replayer = match Replayer::plan(history.clone(), job.span(), job.options()).await {
        Ok(replayer) => replayer,
        Err(coverage) => return without_gaps(coverage.gaps).map(|()| rounded(0.0, 0.0, 0.0)),
    };
    without_gaps(replayer.coverage.gaps.clone())?;
    let (search, (segments, seen)) = cost_of(history, segments(history, job, &replayer)).await;
    let scale = length(&replayer.blocks) as f64 / seen as f64;
    let blocks = scale * segments.iter().map(length).sum::<u64>() as f64;
    // The search looks further ahead as it goes, and less often where it finds nothing to leave
    // out.
    let search_scale = (length(&replayer.blocks) as f64 / MAX_SEARCHED_BLOCKS as f64).max(1.0);
    let mut calls = CALLS_PER_RUN + search.calls * search_scale;
    let mut seconds = search.seconds * search_scale;

    if let Some(longest) = segments.iter().max_by_key(|segment| length(segment)) {
        let sampled = length(longest).div_ceil(2).min(MAX_SAMPLE_BLOCKS);
        let first = longest.start() + (length(longest) - sampled) / 2;
        let of_state = |cost: Cost, blocks: u64| {
            (cost.calls - CALLS_PER_RUN - CALLS_PER_BLOCK * blocks as f64).max(1.0)
        };
        let sample = job
            .sample(history, Span::Blocks(first..=first + sampled - 1))
            .await?;
        // Blocks differ, so the cost of one alone is the mean of two.
        let mut alone = 0.0;
        let singles = if sampled > 1 {
            vec![first, first + sampled - 1]
        } else {
            vec![*segments[0].start()]
        };
        for &number in &singles {
            alone += of_state(job.sample(history, Span::Blocks(number..=number)).await?, 1)
                / singles.len() as f64;
        }
        let (state, power) = match sampled {
            1 => (of_state(sample, 1).midpoint(alone), 1.0),
            _ => (
                of_state(sample, sampled),
                ((of_state(sample, sampled) / alone).ln() / (sampled as f64).ln()).clamp(0.5, 1.0),
            ),
        };
        let of_segment = |segment: &RangeInclusive<u64>| {
            let blocks = length(segment) as f64;
            CALLS_PER_BLOCK * blocks + state * (blocks / sampled as f64).powf(power)
        };
        let unreplayed = if sample.reads_elsewhere {
            length(&replayer.blocks) as f64 - blocks
        } else {
            0.0
        };
        let unreplayed = unreplayed / sampling_interval(&replayer).unwrap_or(1) as f64;
        let of_blocks = scale * segments.iter().map(of_segment).sum::<f64>();
        // At least two segments are in flight at a time.
        let at_once = (scale * segments.len() as f64).min(2.0);
        calls += of_blocks + unreplayed;
        seconds += sample.seconds * of_blocks / sample.calls.max(1.0) / at_once;
    }
    Ok(rounded(calls, blocks, seconds))
}
