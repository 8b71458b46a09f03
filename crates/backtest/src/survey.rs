//! Which blocks need no replay, going by the node's traces.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_core::{EvmHistory, Survey};
use futures::{Stream, StreamExt, stream};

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

    /// Whether the traces left out that this transaction calls this contract.
    pub(crate) fn denies(&self, (contract, transaction): &(Address, B256)) -> bool {
        let callers: Option<&HashSet<_>> = self.surveys.get(contract).and_then(|survey| survey.callers.as_ref());
        callers.is_some_and(|callers| !callers.contains(transaction))
    }
}

pub(crate) fn surveyed<'a>(
    history: &'a dyn EvmHistory,
    interest: Option<&'a Interest>,
    blocks: RangeInclusive<u64>,
    distrust: &'a AtomicBool,
) -> impl Stream<Item = Step> + Send + 'a {
    let end = *blocks.end();
    let windows = stream::unfold(Some(*blocks.start()), move |next| async move {
        let (first, mut last, mut surveys) = (next?, end, HashMap::new());
        let interest = interest.filter(|_| !distrust.load(Ordering::Relaxed));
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

/// Joins the steps between two multiples of `length`. The same range thus always has the same stretches, and a cache
/// the state that they start from.
pub(crate) fn stretches(steps: impl Stream<Item = Step> + Unpin, length: u64) -> impl Stream<Item = Vec<Step>> {
    stream::unfold(steps.peekable(), move |mut steps| async move {
        let mut stretch = vec![steps.next().await?];
        let last = (stretch[0].number / length * length).saturating_add(length - 1);
        while stretch.last()?.number < last
            && let Some(step) = std::pin::Pin::new(&mut steps).next_if(|step| step.number <= last).await
        {
            stretch.push(step);
        }
        Some((stretch, steps))
    })
}
