//! Which blocks need no replay, going by the node's traces.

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

/// Up to so many blocks, no chain is searched by samples.
const MAX_UNSAMPLED_BLOCKS: u64 = 1024;

/// How far apart the state is read in this run, if not after each block.
pub(crate) fn sampling_interval(replayer: &Replayer) -> Option<u64> {
    replayer
        .profile()
        .sampling_interval()
        .filter(|_| replayer.blocks.end() - replayer.blocks.start() >= MAX_UNSAMPLED_BLOCKS)
}

/// A block matters if it calls one of the contracts, or is one of the blocks.
pub(crate) struct Interest {
    pub(crate) contracts: Vec<Address>,
    pub(crate) blocks: BTreeSet<u64>,
    /// Any transaction of a block that matters may change what a check reads.
    pub(crate) takes_whole_blocks: bool,
}

impl Interest {
    /// `None` if traces are to rule nothing out.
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
        // Any account may run overridden code by EIP-7702, and its traces do not name the code's address.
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

/// A block, and what the node's traces say of it.
#[derive(Default)]
pub(crate) struct Step {
    pub(crate) number: u64,
    pub(crate) is_idle: bool,
    /// Its transactions matter whatever they call.
    is_all_of_interest: bool,
    /// The traces have said that nothing in it calls any of the contracts.
    was_ruled_out: bool,
    /// So many of its transactions have been examined already.
    examined: usize,
    surveys: Arc<HashMap<Address, TraceSearch>>,
}

impl Step {
    /// All of a block that comes after the transactions that have been `examined`.
    pub(crate) fn rest_of(number: u64, examined: usize) -> Self {
        Self {
            number,
            examined,
            ..Self::default()
        }
    }

    /// A block that the search has ruled out, and that changes what a check reads. Only traces claim to show every call.
    pub(crate) fn ruled_out(number: u64, by_traces: bool) -> Self {
        Self {
            number,
            was_ruled_out: by_traces,
            ..Self::default()
        }
    }

    /// The transactions up to the last that the traces or the block itself tie to one of the contracts.
    pub(crate) fn part_of(&self, block: &Block) -> Range<usize> {
        let heights = (self.number, B256::ZERO)..=(self.number, !B256::ZERO);
        let mut traced = self
            .surveys
            .values()
            .flat_map(|survey| &survey.callers)
            .flat_map(|callers| callers.range(heights.clone()));
        let names_a_stranger =
            traced.any(|(_, hash)| block.transactions.iter().all(|(tx, _)| tx.hash != *hash));
        let matters = |(tx, receipt): &(Transaction, Receipt)| {
            let mut named = receipt.logs.iter().map(|log| log.address).chain(tx.to);
            self.is_all_of_interest
                || names_a_stranger
                || self.surveys.is_empty()
                || self
                    .surveys
                    .keys()
                    .any(|&contract| !self.denies(&(contract, tx.hash)))
                || named.any(|address| self.surveys.contains_key(&address))
        };
        self.examined
            ..block
                .transactions
                .iter()
                .rposition(matters)
                .map_or(0, |last| last + 1)
    }

    /// Whether the traces are of a block of this height with another hash.
    pub(crate) fn is_of_another_block(&self, hash: B256) -> bool {
        self.surveys.values().any(|survey| {
            survey
                .hashes
                .get(&self.number)
                .is_some_and(|traced| *traced != hash)
        })
    }

    /// Whether the traces left out that this transaction calls this contract.
    pub(crate) fn denies(&self, (contract, transaction): &(Address, B256)) -> bool {
        let callers = self
            .surveys
            .get(contract)
            .and_then(|survey| survey.callers.as_ref());
        self.was_ruled_out
            || callers.is_some_and(|callers| !callers.contains(&(self.number, *transaction)))
    }
}

/// Adds a step to the ranges of `idle` blocks if it is one, and returns whether it is to be replayed.
pub(crate) fn note_idle(idle: &mut Vec<(u64, u64)>, step: &Step) -> bool {
    match idle.last_mut() {
        _ if !step.is_idle => {}
        Some((_, last)) if *last + 1 == step.number => *last = step.number,
        _ => idle.push((step.number, step.number)),
    }
    !step.is_idle
}

pub(crate) fn surveyed<'a>(
    history: &'a History,
    interest: Option<&'a Interest>,
    replayer: &Replayer,
    distrust: &'a AtomicBool,
) -> impl Stream<Item = Step> + Send + use<'a> {
    let blocks = &replayer.blocks;
    let head = replayer.head;
    let end = *blocks.end();
    let interval = sampling_interval(replayer);
    // A cassette does not say whether samples have ruled a block out, so a short range there takes nothing from it.
    let interest = interest.filter(|_| interval == replayer.profile().sampling_interval());
    let windows = stream::unfold(Some(*blocks.start()), move |next| async move {
        let first = next?;
        let mut last = end;
        let mut surveys = HashMap::new();
        // An empty list of traces does not say which fork it is of, so the newest blocks are never ruled out.
        let unsettled = head.map(|head| head.saturating_sub(UNSETTLED_BLOCKS - 1));
        let interest = interest.filter(|_| {
            !distrust.load(Ordering::Relaxed) && unsettled.is_none_or(|number| first < number)
        });
        if let Some(number) = unsettled.filter(|_| interest.is_some()) {
            last = last.min(number - 1);
        }
        for &contract in interest.iter().flat_map(|interest| &interest.contracts) {
            let survey = history.survey(contract, first..=last, interval).await;
            last = survey.last.clamp(first, last);
            surveys.insert(contract, survey);
        }
        let surveys = Arc::new(surveys);
        let step = move |number| {
            let is_all_of_interest =
                interest.is_none_or(|interest| interest.blocks.contains(&number));
            let is_idle =
                !is_all_of_interest && surveys.values().all(|survey| survey.idle.contains(&number));
            let is_all_of_interest =
                is_all_of_interest || interest.is_some_and(|interest| interest.takes_whole_blocks);
            Step {
                number,
                is_idle,
                is_all_of_interest,
                surveys: surveys.clone(),
                ..Step::default()
            }
        };
        Some((
            stream::iter((first..=last).map(step)),
            (last < end).then(|| last + 1),
        ))
    });
    windows.flatten().boxed()
}
