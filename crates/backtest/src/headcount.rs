//! Taking a [`HolderTotals`] of holders through a range, before any check is put to its transactions.
//!
//! It lists who held each token before the range, and then replays the blocks that may change a term, in order. What the
//! terms read is kept in a [`Mirror`], so a transaction that changes a few holders costs a few evaluations and no call.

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

use crate::{
    BacktestConfig,
    mirror::Mirror,
    survey::{Interest, note_idle, surveyed},
};

/// With more contracts than these to look for, traces would rule out little.
const MAX_CONTRACTS_SURVEYED: usize = 16;

/// A census, as far as it has come.
pub(crate) struct Headcount {
    pub(crate) census: Arc<HolderTotals>,
    mirror: Mirror,
    next_block: u64,
    /// Whether the node's traces have ruled out any of its blocks.
    pub(crate) rests_on_traces: bool,
}

/// Why a pass did not come to its end.
enum Setback {
    /// The blocks that it left out may have changed a term.
    Unexplained(String),
    /// The terms have come to read further contracts.
    Wider(Option<BTreeSet<Address>>),
    Failed(GapCause, String),
}

impl From<HistoryError> for Setback {
    fn from(error: HistoryError) -> Self {
        Self::Failed((&error).into(), error.to_string())
    }
}

impl From<StateError> for Setback {
    fn from(error: StateError) -> Self {
        Self::Failed((&error).into(), error.to_string())
    }
}

impl From<Gap> for Setback {
    fn from(gap: Gap) -> Self {
        Self::Failed(gap.cause, gap.to_string())
    }
}

/// What one transaction has changed.
struct Changes {
    overlay: Overlay,
    locations: Vec<Location>,
    slots: Vec<StorageChange>,
}

struct ChangeFinder;

impl TxInspector for ChangeFinder {
    type Finding = Changes;

    fn rests_on_state(_: &Changes) -> bool {
        false
    }

    fn examine(&self, tx: &Executed<'_>) -> Changes {
        let mut overlay = Overlay::default();
        overlay.commit(&tx.execution.changes, tx.rules.spec());
        Changes {
            overlay,
            locations: tx.execution.changed_locations(),
            slots: tx.execution.storage_changes(),
        }
    }
}

/// The census for the replayer's blocks, if a check goes over holders. It goes on from the `earlier` one if it can.
pub(crate) async fn count(
    config: &BacktestConfig,
    replayer: &Replayer,
    earlier: Option<Headcount>,
) -> Result<Option<Headcount>, Gap> {
    if config.census().tokens().is_empty() {
        return Ok(None);
    }
    let mut earlier = earlier.filter(|earlier| earlier.next_block == *replayer.blocks.start());
    let mut contracts = (!config.exhaustive).then(|| config.census().tokens());
    let (cause, reason) = loop {
        match pass(config, replayer, earlier.take(), &mut contracts).await {
            Ok(headcount) => return Ok(Some(headcount)),
            Err(Setback::Wider(wider)) => contracts = wider,
            Err(Setback::Unexplained(reason)) if contracts.is_some() => {
                tracing::warn!(
                    "{reason}, so the holders are counted again, with every block replayed"
                );
                contracts = None;
            }
            Err(Setback::Unexplained(reason)) => break (GapCause::Unsupported, reason),
            Err(Setback::Failed(cause, reason)) => break (cause, reason),
        }
    };
    Err(Gap::new(
        replayer.blocks.clone(),
        cause,
        format!("the holders cannot be counted: {reason}"),
    ))
}

/// `contracts` are those whose calls it looks for. With none, it replays every block.
async fn pass(
    config: &BacktestConfig,
    run: &Replayer,
    earlier: Option<Headcount>,
    contracts: &mut Option<BTreeSet<Address>>,
) -> Result<Headcount, Setback> {
    let history = run.history();
    let last = *run.blocks.end();
    let resumed =
        earlier.and_then(|own| Some((Arc::into_inner(own.census)?, own.mirror, own.next_block)));
    let is_fresh = resumed.is_none();
    let (mut census, mut mirror, first) = match resumed {
        Some(resumed) => resumed,
        None => begin(config, run).await?,
    };
    census.forget_the_past();
    let wider = |census: &HolderTotals, known: &BTreeSet<Address>| {
        let wider = census.contracts().map(|needed| &needed | known);
        wider.filter(|wider| wider.len() <= MAX_CONTRACTS_SURVEYED)
    };
    *contracts = contracts.as_ref().and_then(|known| wider(&census, known));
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
    let interest = contracts.as_ref().map(|contracts| Interest {
        contracts: contracts.iter().copied().collect(),
        blocks: BTreeSet::new(),
        takes_whole_blocks: true,
    });
    let mut idle = Vec::new();
    let never = AtomicBool::new(false);
    let steps = surveyed(history, interest.as_ref(), &replayer, &never);
    let busy = steps
        .filter_map(|step| std::future::ready(note_idle(&mut idle, &step).then_some(step.number)));
    let mut blocks = replayer.stream_of(busy, Arc::new(ChangeFinder));
    while let Some(result) = blocks.next().await {
        let replay = result.map_err(|unverified| unverified.gap)?.into_replay();
        let fork = Fork::after(history.clone(), replay.block.header.parent());
        (census, mirror) = blocking(move || {
            advance(&mut census, &mut mirror, replay, &fork).map(|()| (census, mirror))
        })
        .await?;
        if let Some(known) = contracts
            .as_ref()
            .filter(|known| wider(&census, known).as_ref() != Some(known))
        {
            return Err(Setback::Wider(wider(&census, known)));
        }
    }
    drop(blocks);
    if let Some(hash) = run.last_hash().filter(|_| is_fresh || !idle.is_empty())
        && let Some(slot) = mirror
            .difference(history, BlockId { number: last, hash })
            .await?
    {
        return Err(Setback::Unexplained(format!(
            "{slot} has changed by block {last}, and no replay explains that"
        )));
    }
    contracts
        .iter()
        .flatten()
        .for_each(|&contract| history.keep_idle(contract, &idle));
    Ok(Headcount {
        census: Arc::new(census),
        mirror,
        next_block: last.saturating_add(1),
        rests_on_traces: !idle.is_empty(),
    })
}

/// Counts those from before the range. A cassette has them as of its own first block, so the census may start earlier.
async fn begin(
    config: &BacktestConfig,
    run: &Replayer,
) -> Result<(HolderTotals, Mirror, u64), Setback> {
    let history = run.history();
    let mut census = config.census();
    let mut first = *run.blocks.start();
    for token in census.tokens() {
        first = history
            .recorded_holders(token, first)?
            .map_or(first, |list| list.before_block);
    }
    let header = history.header(first, run.profile().encoding()).await?;
    let rules = run
        .profile()
        .rules(&header)
        .map_err(|error| Setback::Failed(GapCause::Unsupported, error.to_string()))?;
    let mut fork = Fork::after(history.clone(), header.parent());
    let mut mirror = Mirror::default();
    for token in census.tokens() {
        let rules = rules.clone();
        let count = move || {
            let holders = fork.holders(&rules, token)?;
            let below = Overlay::default();
            census.begin(token, &holders, &rules, &mut |work| {
                mirror.run(&fork, &below, work)
            })?;
            Ok::<_, StateError>((census, mirror, fork))
        };
        (census, mirror, fork) = blocking(count).await?;
    }
    Ok((census, mirror, first))
}

fn advance(
    census: &mut HolderTotals,
    mirror: &mut Mirror,
    replay: BlockReplay<Changes>,
    fork: &Fork,
) -> Result<(), Setback> {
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
        if let Some(slot) = mirror.apply(&changes.slots, &changes.locations) {
            return Err(Setback::Unexplained(format!(
                "{slot} has changed before block {number}, and no replay explains that"
            )));
        }
        so_far.extend(&changes.overlay);
        census.advance(
            (rules, index),
            &receipt.logs,
            &changes.locations,
            &mut |work| mirror.run(fork, &so_far, work),
        )?;
    }
    Ok(())
}
