//! Decides from the node's traces which blocks need no replay, and how much of each other block
//! does.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_core::Span;
use chaintape_evm::{Replayer, revm::primitives::hardfork::SpecId};
use chaintape_history::{Block, History, Receipt, TraceSearch, Transaction, UNSETTLED_BLOCKS};
use futures::{Stream, StreamExt, stream};

use crate::BacktestConfig;

/// A range of up to this many blocks is never searched by sampling.
const MAX_UNSAMPLED_BLOCKS: u64 = 1024;

/// The number of blocks between two reads of the state in this run. `None` if it is read after
/// every block.
pub(crate) fn sampling_interval(replayer: &Replayer) -> Option<u64> {
    replayer
        .profile()
        .sampling_interval()
        .filter(|_| replayer.blocks.end() - replayer.blocks.start() >= MAX_UNSAMPLED_BLOCKS)
}

/// Selects the blocks to replay: those that call one of `contracts`, and those in `blocks`.
pub(crate) struct TraceFilter {
    pub(crate) contracts: Vec<Address>,
    pub(crate) blocks: BTreeSet<u64>,
    /// Whether a selected block is replayed to its end, because any of its transactions may change
    /// what a check reads.
    pub(crate) takes_whole_blocks: bool,
}

impl TraceFilter {
    /// The filter for a backtest. `None` if traces cannot safely rule out any block.
    pub(crate) async fn of(
        config: &BacktestConfig,
        history: &History,
        replayer: &Replayer,
    ) -> Option<Self> {
        if config.exhaustive
            || config.follows_events()
            || matches!(config.span, Span::Transaction(_))
        {
            return None;
        }
        // Any transaction may read what a patch has changed, or change what a property reads.
        if config.is_ordered() && !config.calls_only {
            return None;
        }
        // Any account may run overridden code by EIP-7702, and its traces do not name the code's
        // address.
        if config.overrides.addresses().next().is_some() && !config.calls_only {
            let newest = history.header(*replayer.blocks.end(), None).await.ok()?;
            replayer
                .profile()
                .rules(&newest)
                .ok()
                .filter(|rules| rules.spec() < SpecId::PRAGUE)?;
        }
        Some(Self {
            contracts: config.contracts(),
            blocks: BTreeSet::new(),
            takes_whole_blocks: config.follows_readings(),
        })
    }
}

/// The plan for one block: whether to replay it, and what the node's traces claim about it.
#[derive(Default)]
pub(crate) struct BlockPlan {
    pub(crate) number: u64,
    /// Whether the block is ruled out, and so not replayed.
    pub(crate) is_idle: bool,
    /// Whether every transaction of the block is needed, whatever it calls.
    needs_every_tx: bool,
    /// Whether the traces claimed that nothing in the block calls any of the contracts.
    was_ruled_out: bool,
    /// The number of transactions at the block's start that an earlier pass has inspected.
    inspected: usize,
    /// The result of the trace search for each contract.
    searches: Arc<HashMap<Address, TraceSearch>>,
}

impl BlockPlan {
    /// A plan to inspect all of a block but its first `inspected` transactions.
    pub(crate) fn rest_of(number: u64, inspected: usize) -> Self {
        Self {
            number,
            inspected,
            ..Self::default()
        }
    }

    /// A plan for a block that was ruled out, but changes what a check reads. `by_traces` is false
    /// if it was ruled out by sampling, which does not claim to show every call.
    pub(crate) fn ruled_out(number: u64, by_traces: bool) -> Self {
        Self {
            number,
            was_ruled_out: by_traces,
            ..Self::default()
        }
    }

    /// The indices of the transactions to inspect: up to the last one that the traces, its
    /// recipient or its logs tie to one of the contracts.
    pub(crate) fn part_of(&self, block: &Block) -> Range<usize> {
        let heights = (self.number, B256::ZERO)..=(self.number, !B256::ZERO);
        let mut traced = self
            .searches
            .values()
            .flat_map(|search| &search.callers)
            .flat_map(|callers| callers.range(heights.clone()));
        let names_unknown_tx =
            traced.any(|(_, hash)| block.transactions.iter().all(|(tx, _)| tx.hash != *hash));
        let matters = |(tx, receipt): &(Transaction, Receipt)| {
            let mut named = receipt.logs.iter().map(|log| log.address).chain(tx.to);
            self.needs_every_tx
                || names_unknown_tx
                || self.searches.is_empty()
                || self
                    .searches
                    .keys()
                    .any(|&contract| !self.denies(&(contract, tx.hash)))
                || named.any(|address| self.searches.contains_key(&address))
        };
        self.inspected
            ..block
                .transactions
                .iter()
                .rposition(matters)
                .map_or(0, |last| last + 1)
    }

    /// Whether the traces belong to another block of this height, as after a reorg.
    pub(crate) fn is_of_another_block(&self, hash: B256) -> bool {
        self.searches.values().any(|search| {
            search
                .hashes
                .get(&self.number)
                .is_some_and(|traced| *traced != hash)
        })
    }

    /// Whether the traces claimed that this transaction does not call this contract.
    pub(crate) fn denies(&self, (contract, transaction): &(Address, B256)) -> bool {
        let callers = self
            .searches
            .get(contract)
            .and_then(|search| search.callers.as_ref());
        self.was_ruled_out
            || callers.is_some_and(|callers| !callers.contains(&(self.number, *transaction)))
    }
}

/// Adds the block to the `idle` ranges if it is ruled out. Returns whether it must be replayed.
pub(crate) fn note_idle(idle: &mut Vec<(u64, u64)>, plan: &BlockPlan) -> bool {
    match idle.last_mut() {
        _ if !plan.is_idle => {}
        Some((_, last)) if *last + 1 == plan.number => *last = plan.number,
        _ => idle.push((plan.number, plan.number)),
    }
    !plan.is_idle
}

/// Yields a plan for each block of the range, in order, asking for traces one window at a time.
/// Without a filter, or once `traces_are_wrong` is set, no block is ruled out.
pub(crate) fn plan_blocks<'a>(
    history: &'a History,
    filter: Option<&'a TraceFilter>,
    replayer: &Replayer,
    traces_are_wrong: &'a AtomicBool,
) -> impl Stream<Item = BlockPlan> + Send + use<'a> {
    let blocks = &replayer.blocks;
    let head = replayer.head;
    let end = *blocks.end();
    let interval = sampling_interval(replayer);
    // A cassette does not record whether it was sampling that ruled a block out. So a range that is
    // too short for sampling must not use what the cassette rules out.
    let filter = filter.filter(|_| interval == replayer.profile().sampling_interval());
    let windows = stream::unfold(Some(*blocks.start()), move |next| async move {
        let first = next?;
        let mut last = end;
        let mut searches = HashMap::new();
        // An empty list of traces does not say which fork it is of, so the newest blocks are never
        // ruled out.
        let first_recent = head.map(|head| head.saturating_sub(UNSETTLED_BLOCKS - 1));
        let filter = filter.filter(|_| {
            !traces_are_wrong.load(Ordering::Relaxed)
                && first_recent.is_none_or(|number| first < number)
        });
        if let Some(number) = first_recent.filter(|_| filter.is_some()) {
            last = last.min(number - 1);
        }
        for &contract in filter.iter().flat_map(|filter| &filter.contracts) {
            let search = history
                .search_traces(contract, first..=last, interval)
                .await;
            last = search.last.clamp(first, last);
            searches.insert(contract, search);
        }
        let searches = Arc::new(searches);
        let plan = move |number| {
            let needs_every_tx = filter.is_none_or(|filter| filter.blocks.contains(&number));
            let is_idle = !needs_every_tx
                && searches
                    .values()
                    .all(|search| search.idle.contains(&number));
            let needs_every_tx =
                needs_every_tx || filter.is_some_and(|filter| filter.takes_whole_blocks);
            BlockPlan {
                number,
                is_idle,
                needs_every_tx,
                searches: searches.clone(),
                ..BlockPlan::default()
            }
        };
        Some((
            stream::iter((first..=last).map(plan)),
            (last < end).then(|| last + 1),
        ))
    });
    windows.flatten().boxed()
}
