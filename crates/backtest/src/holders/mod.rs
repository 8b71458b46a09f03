//! Computes the [`HolderTotals`] after each transaction of a range, before any check runs.
//!
//! Checks see transactions in any order, but a sum over `holders` is a running total. So a first
//! pass lists who held each token before the range, and then replays, in order, the blocks that may
//! change a term of a sum. What the terms read is kept in a [`StateCache`], so a transaction that
//! changes a few holders costs a few evaluations and no call to the node.
//!
//! The pass starts again with a wider filter if the terms come to read another contract. It starts
//! again with no filter if a cached slot has changed and no replay explains that.

mod state_cache;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
};

use alloy_primitives::Address;
use chaintape_checks::HolderTotals;
use chaintape_core::Span;
use chaintape_evm::{
    BlockReplay, Executed, Fork, Gap, GapCause, Location, Overlay, Replayed, Replayer, StateError,
    StorageChange, TxInspector, blocking,
};
use chaintape_history::{BlockId, HistoryError};
use futures::StreamExt;

use self::state_cache::StateCache;
use crate::{
    BacktestConfig,
    search::{TraceFilter, note_idle, plan_blocks},
};

/// With more contracts than these to look for, traces would rule out little.
const MAX_TRACED_CONTRACTS: usize = 16;

/// The totals over holders up to some block, and what is needed to go on from there.
pub(crate) struct HolderCount {
    pub(crate) totals: Arc<HolderTotals>,
    cache: StateCache,
    next_block: u64,
    /// Whether the node's traces ruled out any block of the count.
    pub(crate) rests_on_traces: bool,
}

/// The reason why a pass stopped early.
enum PassError {
    /// A cached slot has changed, perhaps in a block that the pass skipped.
    UnexplainedChange(String),
    /// The terms have come to read more contracts: these, or with `None` too many to trace.
    MoreContracts(Option<BTreeSet<Address>>),
    /// A block or a value could not be fetched or replayed.
    Failed(GapCause, String),
}

impl From<HistoryError> for PassError {
    fn from(error: HistoryError) -> Self {
        Self::Failed((&error).into(), error.to_string())
    }
}

impl From<StateError> for PassError {
    fn from(error: StateError) -> Self {
        Self::Failed((&error).into(), error.to_string())
    }
}

impl From<Gap> for PassError {
    fn from(gap: Gap) -> Self {
        Self::Failed(gap.cause, gap.to_string())
    }
}

/// The state changes of one transaction.
struct Changes {
    overlay: Overlay,
    locations: Vec<Location>,
    slots: Vec<StorageChange>,
}

/// An inspector that keeps each transaction's state changes.
struct ChangeFinder;

impl TxInspector for ChangeFinder {
    type Finding = Changes;

    fn depends_on_state(_: &Changes) -> bool {
        false
    }

    fn inspect(&self, tx: &Executed<'_>) -> Changes {
        let mut overlay = Overlay::default();
        overlay.commit(&tx.execution.changes, tx.rules.spec());
        Changes {
            overlay,
            locations: tx.execution.changed_locations(),
            slots: tx.execution.storage_changes(),
        }
    }
}

/// Counts the holders through the replayer's blocks. `None` if no check sums over holders. It
/// continues the `earlier` count if that ended just before these blocks.
pub(crate) async fn count_holders(
    config: &BacktestConfig,
    replayer: &Replayer,
    earlier: Option<HolderCount>,
) -> Result<Option<HolderCount>, Gap> {
    if config.holder_totals().tokens().is_empty() {
        return Ok(None);
    }
    let mut earlier = earlier.filter(|earlier| earlier.next_block == *replayer.blocks.start());
    let mut contracts = (!config.exhaustive).then(|| config.holder_totals().tokens());
    let (cause, reason) = loop {
        match pass(config, replayer, earlier.take(), &mut contracts).await {
            Ok(holder_count) => return Ok(Some(holder_count)),
            Err(PassError::MoreContracts(wider)) => contracts = wider,
            Err(PassError::UnexplainedChange(reason)) if contracts.is_some() => {
                tracing::warn!(
                    "{reason}, so the holders are counted again, with every block replayed"
                );
                contracts = None;
            }
            Err(PassError::UnexplainedChange(reason)) => break (GapCause::Unsupported, reason),
            Err(PassError::Failed(cause, reason)) => break (cause, reason),
        }
    };
    Err(Gap::new(
        replayer.blocks.clone(),
        cause,
        format!("the holders cannot be counted: {reason}"),
    ))
}

/// Makes one pass over the blocks that call one of `contracts`, or with `None` over every block.
async fn pass(
    config: &BacktestConfig,
    run: &Replayer,
    earlier: Option<HolderCount>,
    contracts: &mut Option<BTreeSet<Address>>,
) -> Result<HolderCount, PassError> {
    let history = run.history();
    let last = *run.blocks.end();
    let resumed =
        earlier.and_then(|own| Some((Arc::into_inner(own.totals)?, own.cache, own.next_block)));
    let is_fresh = resumed.is_none();
    let (mut totals, mut cache, first) = match resumed {
        Some(resumed) => resumed,
        None => begin(config, run).await?,
    };
    totals.drop_history();
    let wider = |totals: &HolderTotals, known: &BTreeSet<Address>| {
        let wider = totals.contracts().map(|needed| &needed | known);
        wider.filter(|wider| wider.len() <= MAX_TRACED_CONTRACTS)
    };
    *contracts = contracts.as_ref().and_then(|known| wider(&totals, known));
    let replayer = Replayer::plan(
        history.clone(),
        &Span::Blocks(first..=last),
        &config.options,
    )
    .await;
    let replayer = replayer.map_err(|coverage| coverage.first_gap())?;
    if replayer.last_hash() != run.last_hash() {
        return Err(HistoryError::Replaced(last).into());
    }
    let filter = contracts.as_ref().map(|contracts| TraceFilter {
        contracts: contracts.iter().copied().collect(),
        blocks: BTreeSet::new(),
        takes_whole_blocks: true,
    });
    let mut idle = Vec::new();
    let never = AtomicBool::new(false);
    let plans = plan_blocks(history, filter.as_ref(), &replayer, &never);
    let busy = plans
        .filter_map(|plan| std::future::ready(note_idle(&mut idle, &plan).then_some(plan.number)));
    let mut blocks = replayer.stream_of(busy, Arc::new(ChangeFinder));
    while let Some(result) = blocks.next().await {
        let replay = result.map_err(|unverified| unverified.gap)?.into_replay();
        let fork = Fork::after(history.clone(), replay.block.header.parent());
        (totals, cache) = blocking(move || {
            advance(&mut totals, &mut cache, replay, &fork).map(|()| (totals, cache))
        })
        .await?;
        if let Some(known) = contracts
            .as_ref()
            .filter(|known| wider(&totals, known).as_ref() != Some(known))
        {
            return Err(PassError::MoreContracts(wider(&totals, known)));
        }
    }
    drop(blocks);
    if let Some(hash) = run.last_hash().filter(|_| is_fresh || !idle.is_empty())
        && let Some(slot) = cache
            .difference(history, BlockId { number: last, hash })
            .await?
    {
        return Err(PassError::UnexplainedChange(format!(
            "{slot} has changed by block {last}, and no replay explains that"
        )));
    }
    contracts
        .iter()
        .flatten()
        .for_each(|&contract| history.keep_idle(contract, &idle));
    Ok(HolderCount {
        totals: Arc::new(totals),
        cache,
        next_block: last.saturating_add(1),
        rests_on_traces: !idle.is_empty(),
    })
}

/// Counts the holders before the range, and returns the block to go on from. A cassette lists them
/// as of its own first block, so that may be before the range.
async fn begin(
    config: &BacktestConfig,
    run: &Replayer,
) -> Result<(HolderTotals, StateCache, u64), PassError> {
    let history = run.history();
    let mut totals = config.holder_totals();
    let mut first = *run.blocks.start();
    for token in totals.tokens() {
        first = history
            .recorded_holders(token, first)?
            .map_or(first, |list| list.before_block);
    }
    let header = history.header(first, run.profile().encoding()).await?;
    let rules = run
        .profile()
        .rules(&header)
        .map_err(|error| PassError::Failed(GapCause::Unsupported, error.to_string()))?;
    let mut fork = Fork::after(history.clone(), header.parent());
    let mut cache = StateCache::default();
    for token in totals.tokens() {
        let rules = rules.clone();
        let count = move || {
            let holders = fork.holders(&rules, token)?;
            let below = Overlay::default();
            totals.begin(token, &holders, &rules, &mut |work| {
                cache.run(&fork, &below, work)
            })?;
            Ok::<_, StateError>((totals, cache, fork))
        };
        (totals, cache, fork) = blocking(count).await?;
    }
    Ok((totals, cache, first))
}

/// Updates the totals and the cache with each transaction of a block.
fn advance(
    totals: &mut HolderTotals,
    cache: &mut StateCache,
    replay: BlockReplay<Changes>,
    fork: &Fork,
) -> Result<(), PassError> {
    let mut so_far = Overlay::default();
    let number = replay.block.header.number;
    for (index, (replayed, (_, receipt))) in replay
        .transactions
        .into_iter()
        .zip(&replay.block.transactions)
        .enumerate()
    {
        let (Replayed::Verified(Some(changes)), Some(rules)) = (replayed, &replay.rules) else {
            continue;
        };
        if let Some(slot) = cache.apply(&changes.slots, &changes.locations) {
            return Err(PassError::UnexplainedChange(format!(
                "{slot} has changed before block {number}, and no replay explains that"
            )));
        }
        so_far.extend(&changes.overlay);
        totals.advance(
            (rules, index),
            &receipt.logs,
            &changes.locations,
            &mut |work| cache.run(fork, &so_far, work),
        )?;
    }
    Ok(())
}
