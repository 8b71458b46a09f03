//! An in-process fork: historical state on which callers run their own transactions.

use std::{
    cell::{Cell, RefCell},
    fmt,
    future::ready,
    sync::Arc,
};

use alloy_primitives::{Address, B256, Log, map::AddressSet};
use chaintape_core::Span;
use chaintape_history::{
    Block, BlockId, Header, History, HistoryError, Need, StateKey, Transfer, Witness,
};
use futures::StreamExt;
use tokio::{runtime::Handle, task::block_in_place};

use super::{
    coverage::Gap,
    loaded::{LoadedState, fetch_rounds},
    segment::Extent,
    stream::{ReplayOptions, Replayer},
};
use crate::{ChainProfile, Overlay, Rules, State, StateError, balance_of};

/// The state at one point of history, loaded lazily in batches.
///
/// [`run`](Self::run) waits for the network, so call it on a thread that may block, as with
/// [`blocking`](crate::blocking).
pub struct Fork {
    history: History,
    after: u64,
    loaded: RefCell<LoadedState>,
    has_loaded_witness: Cell<bool>,
    /// The values that have been confirmed and handed to the history's store.
    confirmed: RefCell<Witness>,
    /// The changes of the next block's transactions before the fork point. `logs` has their logs.
    changes: Overlay,
    logs: Vec<Log>,
    runtime: Handle,
}

/// The transaction that a fork stops before.
#[derive(Debug, Clone)]
pub struct NextTransaction {
    /// The profile that executes the transaction.
    pub profile: Arc<dyn ChainProfile>,
    /// The rules of the transaction's block.
    pub rules: Rules,
    /// The transaction's block.
    pub block: Arc<Block>,
    /// The transaction's index in its block.
    pub index: usize,
}

const BALANCES_AT_ONCE: usize = 500;

impl Fork {
    /// The chain's profile, and the proven header of a block to fork after.
    pub async fn point(
        history: &History,
        number: u64,
        options: &ReplayOptions,
    ) -> Result<(Arc<dyn ChainProfile>, Header), Gap> {
        let replayer = Replayer::plan(history.clone(), &Span::Blocks(number..=number), options)
            .await
            .map_err(|coverage| coverage.first_gap())?;
        let header = history.header(number, replayer.profile().encoding()).await;
        let is_replaced =
            |header: &Header| replayer.last_hash().is_some_and(|hash| hash != header.hash);
        let header = header.and_then(|header| {
            if is_replaced(&header) {
                Err(HistoryError::Replaced(number))
            } else {
                Ok(header)
            }
        });
        let header = header.map_err(|error| Gap::new(number..=number, (&error).into(), error))?;
        Ok((replayer.profile().clone(), header))
    }

    /// Forks the state at the end of a block. This needs a Tokio runtime.
    pub fn after(history: History, block: BlockId) -> Self {
        let loaded = RefCell::new(LoadedState::new(history.clone(), Arc::default(), block));
        Self {
            history,
            after: block.number,
            loaded,
            has_loaded_witness: Default::default(),
            confirmed: Default::default(),
            changes: Default::default(),
            logs: Default::default(),
            runtime: Handle::current(),
        }
    }

    /// Forks the state just before a transaction. The earlier transactions of its block are
    /// replayed and verified.
    pub async fn before(
        history: History,
        transaction: B256,
        options: &ReplayOptions,
    ) -> Result<(Self, NextTransaction), Gap> {
        let planned = Replayer::plan_to(
            Extent::Before(transaction),
            history.clone(),
            &Span::Transaction(transaction),
            options,
        )
        .await;
        let replayer = planned.map_err(|coverage| coverage.first_gap())?;
        let results: Vec<_> = replayer.stream(Arc::new(())).collect().await;
        let mut verified = results
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .map_err(|unverified| unverified.gap)?;
        let mut replay = verified.pop().ok_or_else(Gap::unknown)?.into_replay();
        let earlier = replay
            .block
            .transactions
            .iter()
            .take(replay.transactions.len());
        let logs = earlier
            .flat_map(|(_, receipt)| receipt.logs.clone())
            .collect();
        let fork = Self {
            changes: replay.changes,
            logs,
            ..Self::after(history, replay.block.header.parent())
        };
        replay.witness.drop_carried();
        fork.loaded
            .borrow_mut()
            .load_witness(fork.after, &replay.witness);
        fork.has_loaded_witness.set(true);
        let profile = replayer.profile().clone();
        let rules = replay.rules.ok_or_else(Gap::unknown)?;
        Ok((
            fork,
            NextTransaction {
                profile,
                rules,
                block: replay.block,
                index: replay.transactions.len(),
            },
        ))
    }

    /// Loads what a cassette has of this state. Carried values are dropped, since no receipt
    /// verifies what runs on a fork.
    fn load_witness(&self) -> Result<(), HistoryError> {
        if !self.has_loaded_witness.get() {
            let mut witness = self.runtime.block_on(self.history.witness(self.after))?;
            witness.drop_carried();
            self.loaded.borrow_mut().load_witness(self.after, &witness);
            self.has_loaded_witness.set(true);
        }
        Ok(())
    }

    /// Returns the result of `work` on the true state. It may first run on placeholders, so it must
    /// have no side effects.
    ///
    /// A read that fails is an error, even if `work` ignores it, and so is one that the node does
    /// not confirm.
    pub fn run<T>(&self, work: impl FnMut(&dyn State) -> T) -> Result<T, StateError> {
        self.run_on(&self.changes, work)
    }

    fn run_on<T>(
        &self,
        changes: &Overlay,
        work: impl FnMut(&dyn State) -> T,
    ) -> Result<T, StateError> {
        let work = RefCell::new(work);
        let attempt = |fetched: Vec<_>| {
            if !fetched.is_empty() {
                self.loaded.borrow_mut().insert_fetched(fetched);
            }
            let loaded = self.loaded.borrow();
            let nothing_carried = Overlay::default();
            let attempt = loaded.attempt(self.after, &nothing_carried, true);
            let outcome = (work.borrow_mut())(&changes.over(&attempt));
            if let Some(failure) = attempt.failure() {
                return (Some(Err(failure)), Vec::new());
            }
            if attempt.has_missed() {
                return (None, loaded.next_round(attempt.wanted()));
            }
            let mut witness = Witness::default();
            if self.history.source().is_some() {
                attempt.add_to_witness(&mut witness);
            }
            (Some(Ok((outcome, witness))), Vec::new())
        };
        let unavailable = |cause| StateError::Unavailable {
            key: StateKey::BlockHash(self.after),
            cause: Box::new(cause),
        };
        self.load_witness().map_err(unavailable)?;
        let (outcome, wanted) = attempt(Vec::new());
        let (outcome, witness) = outcome.unwrap_or_else(|| {
            // This thread leaves the runtime's context while `work` runs, since that may wait for
            // another fork.
            let advance = |_, fetched| ready(block_in_place(|| attempt(fetched)));
            self.runtime
                .block_on(fetch_rounds(&self.history, None, wanted, advance))
                .unwrap_or(Err(StateError::Abandoned))
        })?;
        self.confirm_and_store(witness).map(|()| outcome)
    }

    /// Every address that the `Transfer` logs of `token` have named by the fork point. This waits
    /// for the network.
    pub fn holders(&self, rules: &Rules, token: Address) -> Result<Vec<Address>, StateError> {
        let history = &self.history;
        let next = self.after.saturating_add(1);
        let unknown = |cause| StateError::Holders {
            token,
            cause: Box::new(cause),
        };
        let recorded = history
            .recorded_holders(token, next)
            .map_err(unknown)?
            .filter(|list| list.before_block == next);
        let mut holders = match recorded {
            Some(list) => list.holders,
            None => {
                let logged = self
                    .runtime
                    .block_on(history.logged_holders(token, next))
                    .map_err(unknown)?;
                let mut balances = Vec::new();
                for holders in logged.list.holders.chunks(BALANCES_AT_ONCE) {
                    let of = |state: &dyn State| {
                        Vec::from_iter(
                            holders
                                .iter()
                                .map(|&own| balance_of(rules, state, token, own).ok()?),
                        )
                    };
                    balances.extend(self.run_on(&Overlay::default(), of)?);
                }
                self.runtime
                    .block_on(history.confirm_holders(token, logged, &balances))
                    .map_err(unknown)?
                    .holders
            }
        };
        let mut seen = AddressSet::from_iter(holders.iter().copied());
        let named = self
            .logs
            .iter()
            .filter(|log| log.address == token)
            .filter_map(Transfer::parties)
            .flatten();
        holders.extend(named.filter(|&holder| seen.insert(holder)));
        Ok(holders)
    }

    fn confirm_and_store(&self, mut witness: Witness) -> Result<(), StateError> {
        witness
            .values
            .retain(|key, _| !self.confirmed.borrow().values.contains_key(key));
        let Some((&key, _)) = witness.values.first_key_value() else {
            return Ok(());
        };
        let claim = |(&key, value): (_, &_)| {
            (
                self.loaded.borrow().read(self.after, key, Need::Needed),
                Clone::clone(value),
            )
        };
        let claims: Vec<_> = witness.values.iter().map(claim).collect();
        self.runtime
            .block_on(self.history.confirm_values(&claims))
            .map_err(|cause| {
                let key = if let HistoryError::Unconfirmed { key, .. } = cause {
                    key
                } else {
                    key
                };
                StateError::Unavailable {
                    key,
                    cause: Box::new(cause),
                }
            })?;
        self.confirmed
            .borrow_mut()
            .values
            .extend(witness.values.clone());
        witness.confirmed.extend(witness.values.keys());
        witness.by_number = self
            .history
            .source()
            .is_some_and(|source| source.reads_by_number());
        self.history.keep_state(self.after, witness);
        Ok(())
    }
}

impl fmt::Debug for Fork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fork")
            .field("after", &self.after)
            .finish_non_exhaustive()
    }
}
