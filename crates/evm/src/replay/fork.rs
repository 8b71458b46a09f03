//! The state at one moment of history, for code that runs things of its own on it.

use std::{
    cell::{Cell, RefCell},
    fmt,
    future::ready,
    sync::Arc,
};

use alloy_primitives::B256;
use chaintape_core::Span;
use chaintape_history::{Block, BlockId, Header, History, HistoryError, Need, StateKey, Witness};
use futures::StreamExt;
use tokio::{runtime::Handle, task::block_in_place};

use super::{
    coverage::{Coverage, Gap, GapCause},
    loaded::{Loaded, fetch_rounds},
    segment::Extent,
    stream::{ReplayOptions, Replayer},
};
use crate::{ChainProfile, Overlay, Rules, State, StateError};

/// Past state that is loaded in batched rounds as it turns out to be needed.
///
/// [`run`](Self::run) waits for the network, so use it on a thread that may block, such as `spawn_blocking` gives.
pub struct Fork {
    history: History,
    after: u64,
    loaded: RefCell<Loaded>,
    has_recalled: Cell<bool>,
    /// What it has confirmed, and given the history to keep.
    kept: RefCell<Witness>,
    /// What the next block has changed by the moment of the fork.
    changes: Overlay,
    runtime: Handle,
}

/// The transaction that a fork stops before.
#[derive(Debug, Clone)]
pub struct NextTransaction {
    /// The chain's way of executing it.
    pub profile: Arc<dyn ChainProfile>,
    /// The rules of its block.
    pub rules: Rules,
    /// Its block.
    pub block: Arc<Block>,
    /// Its place in the block.
    pub index: usize,
}

fn unknown() -> Gap {
    Gap { from_block: None, to_block: None, cause: GapCause::Unavailable, reason: "it was not replayed".into() }
}

#[expect(clippy::boxed_local, reason = "it is the error of a plan, which is boxed")]
fn first_gap(coverage: Box<Coverage>) -> Gap {
    coverage.gaps.into_iter().next().unwrap_or_else(unknown)
}

impl Fork {
    /// The chain's profile, and the proven header of a block to fork after.
    pub async fn point(
        history: &History,
        number: u64,
        options: &ReplayOptions,
    ) -> Result<(Arc<dyn ChainProfile>, Header), Gap> {
        let replayer =
            Replayer::plan(history.clone(), &Span::Blocks(number..=number), options).await.map_err(first_gap)?;
        let header = history.header(number, replayer.profile().encoding()).await;
        let is_replaced = |header: &Header| replayer.last_hash().is_some_and(|hash| hash != header.hash);
        let header = header
            .and_then(|header| if is_replaced(&header) { Err(HistoryError::Replaced(number)) } else { Ok(header) });
        let header = header.map_err(|error| Gap::new(number..=number, (&error).into(), error))?;
        Ok((replayer.profile().clone(), header))
    }

    /// The state at the end of a block. This needs a Tokio runtime.
    pub fn after(history: History, block: BlockId) -> Self {
        let (has_recalled, kept, changes) = Default::default();
        let loaded = RefCell::new(Loaded::new(history.clone(), Arc::default(), block));
        Self { history, after: block.number, loaded, has_recalled, kept, changes, runtime: Handle::current() }
    }

    /// The state just before a transaction. Its block is verified up to there.
    pub async fn before(
        history: History,
        transaction: B256,
        options: &ReplayOptions,
    ) -> Result<(Self, NextTransaction), Gap> {
        let planned =
            Replayer::plan_to(Extent::Before(transaction), history.clone(), &Span::Transaction(transaction), options)
                .await;
        let replayer = planned.map_err(first_gap)?;
        let results: Vec<_> = replayer.stream(Arc::new(())).collect().await;
        let mut verified = results.into_iter().collect::<Result<Vec<_>, _>>().map_err(|unverified| unverified.gap)?;
        let mut replay = verified.pop().ok_or_else(unknown)?.into_replay();
        let fork = Self { changes: replay.changes, ..Self::after(history, replay.block.header.parent()) };
        replay.witness.drop_carried();
        fork.loaded.borrow_mut().recall(fork.after, &replay.witness);
        fork.has_recalled.set(true);
        let (profile, rules) = (replayer.profile().clone(), replay.rules.ok_or_else(unknown)?);
        Ok((fork, NextTransaction { profile, rules, block: replay.block, index: replay.transactions.len() }))
    }

    /// Takes what a cassette has of this state. No receipt vouches for what is read here, so carried values are left.
    fn recall(&self) -> Result<(), HistoryError> {
        if !self.has_recalled.get() {
            let mut witness = self.runtime.block_on(self.history.witness(self.after))?;
            witness.drop_carried();
            self.loaded.borrow_mut().recall(self.after, &witness);
            self.has_recalled.set(true);
        }
        Ok(())
    }

    /// What `work` gives on the true state. It may first run on placeholders, so it must have no other effect.
    ///
    /// A read that fails is an error, even if `work` ignores it, and so is one that the node does not confirm.
    pub fn run<T>(&self, work: impl FnMut(&dyn State) -> T) -> Result<T, StateError> {
        let work = RefCell::new(work);
        let attempt = |fetched: Vec<_>| {
            if !fetched.is_empty() {
                self.loaded.borrow_mut().learn(fetched);
            }
            let (loaded, nothing_carried) = (self.loaded.borrow(), Overlay::default());
            let attempt = loaded.attempt(self.after, &nothing_carried, true);
            let outcome = (work.borrow_mut())(&self.changes.over(&attempt));
            if let Some(failure) = attempt.failure() {
                return (Some(Err(failure)), Vec::new());
            }
            if attempt.has_missed() {
                return (None, loaded.next_round(attempt.wanted()));
            }
            let mut witness = Witness::default();
            if self.history.source().is_some() {
                attempt.testify(&mut witness);
            }
            (Some(Ok((outcome, witness))), Vec::new())
        };
        let unavailable =
            |cause| StateError::Unavailable { key: StateKey::BlockHash(self.after), cause: Box::new(cause) };
        self.recall().map_err(unavailable)?;
        let (outcome, wanted) = attempt(Vec::new());
        let (outcome, witness) = outcome.unwrap_or_else(|| {
            // This thread leaves the runtime's context while `work` runs, since that may wait for another fork.
            let advance = |_, fetched| ready(block_in_place(|| attempt(fetched)));
            self.runtime
                .block_on(fetch_rounds(&self.history, None, wanted, advance))
                .unwrap_or(Err(StateError::Abandoned))
        })?;
        self.keep(witness).map(|()| outcome)
    }

    fn keep(&self, mut witness: Witness) -> Result<(), StateError> {
        witness.values.retain(|key, _| !self.kept.borrow().values.contains_key(key));
        let Some((&key, _)) = witness.values.first_key_value() else { return Ok(()) };
        let claim =
            |(&key, value): (_, &_)| (self.loaded.borrow().read(self.after, key, Need::Needed), Clone::clone(value));
        let claims: Vec<_> = witness.values.iter().map(claim).collect();
        self.runtime.block_on(self.history.confirm_values(&claims)).map_err(|cause| {
            let key = if let HistoryError::Unconfirmed { key, .. } = cause { key } else { key };
            StateError::Unavailable { key, cause: Box::new(cause) }
        })?;
        self.kept.borrow_mut().values.extend(witness.values.clone());
        witness.confirmed.extend(witness.values.keys());
        witness.by_number = self.history.source().is_some_and(|source| source.reads_by_number());
        self.history.keep_state(self.after, witness);
        Ok(())
    }
}

impl fmt::Debug for Fork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fork").field("after", &self.after).finish_non_exhaustive()
    }
}
