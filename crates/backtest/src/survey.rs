//! Which blocks need no replay, going by the node's traces.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_evm::Replayer;
use chaintape_history::{History, Survey};
use futures::{Stream, StreamExt, stream};

/// The newest blocks are never ruled out. A node behind a load balancer may be on a sibling fork there, and an empty
/// list of traces does not say which fork it is of.
const UNSETTLED_BLOCKS: u64 = 8;

/// A block matters if it calls one of the contracts, or is one of the blocks.
pub(crate) struct Interest {
    pub(crate) contracts: Vec<Address>,
    pub(crate) blocks: BTreeSet<u64>,
}

/// A block, and what the node's traces say of it.
#[derive(Default)]
pub(crate) struct Step {
    pub(crate) number: u64,
    pub(crate) is_idle: bool,
    surveys: Arc<HashMap<Address, Survey>>,
}

impl Step {
    pub(crate) fn busy(number: u64) -> Self {
        Self { number, ..Self::default() }
    }

    /// Whether the traces are of a block of this height with another hash.
    pub(crate) fn is_of_another_block(&self, hash: B256) -> bool {
        self.surveys.values().any(|survey| survey.hashes.get(&self.number).is_some_and(|traced| *traced != hash))
    }

    /// Whether the traces left out that this transaction calls this contract.
    pub(crate) fn denies(&self, (contract, transaction): &(Address, B256)) -> bool {
        let callers: Option<&HashSet<_>> = self.surveys.get(contract).and_then(|survey| survey.callers.as_ref());
        callers.is_some_and(|callers| !callers.contains(transaction))
    }
}

pub(crate) fn surveyed<'a>(
    history: &'a History,
    interest: Option<&'a Interest>,
    replayer: &Replayer,
    distrust: &'a AtomicBool,
) -> impl Stream<Item = Step> + Send + use<'a> {
    let (blocks, head) = (&replayer.blocks, replayer.head);
    let end = *blocks.end();
    let windows = stream::unfold(Some(*blocks.start()), move |next| async move {
        let (first, mut last, mut surveys) = (next?, end, HashMap::new());
        let unsettled = head.map(|head| head.saturating_sub(UNSETTLED_BLOCKS - 1));
        let interest =
            interest.filter(|_| !distrust.load(Ordering::Relaxed) && unsettled.is_none_or(|number| first < number));
        if let Some(number) = unsettled.filter(|_| interest.is_some()) {
            last = last.min(number - 1);
        }
        for &contract in interest.iter().flat_map(|interest| &interest.contracts) {
            let survey = history.survey(contract, first..=last).await;
            last = survey.last.clamp(first, last);
            surveys.insert(contract, survey);
        }
        let surveys = Arc::new(surveys);
        let step = move |number| {
            let is_idle = interest.is_some_and(|interest| !interest.blocks.contains(&number))
                && surveys.values().all(|survey| survey.idle.contains(&number));
            Step { number, is_idle, surveys: surveys.clone() }
        };
        Some((stream::iter((first..=last).map(step)), (last < end).then(|| last + 1)))
    });
    windows.flatten().boxed()
}
