//! The state at one moment of history, for code that runs things of its own on it.

use std::{cell::RefCell, fmt, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_core::{Block, EvmHistory};
use revm::state::AccountInfo;
use tokio::runtime::Handle;

use super::loaded::Loaded;
use crate::{ChainProfile, Divergence, ExecError, Execution, Overlay, Rules, State, StateError};

/// The state at the end of a block, loaded in batched rounds as it turns out to be needed.
///
/// It waits for the network, so use it on a thread that may block, such as `spawn_blocking` gives.
pub struct PastState {
    loaded: Loaded,
    runtime: Handle,
}

impl PastState {
    /// The state after block `number`. This needs a Tokio runtime.
    pub fn after(history: Arc<dyn EvmHistory>, number: u64) -> Self {
        Self { loaded: Loaded::after(history, number), runtime: Handle::current() }
    }

    /// What `work` gives on the true state. It may first run on placeholders, so it must have no other effect.
    ///
    /// A read that fails is an error, even if `work` ignores it.
    pub fn settle<T>(&self, mut work: impl FnMut(&dyn State) -> T) -> Result<T, StateError> {
        loop {
            let attempt = self.loaded.attempt(0, true);
            let watched = Watched { state: &attempt, failure: RefCell::default() };
            let (outcome, failure) = (work(&watched), watched.failure.take());
            match failure {
                Some(failure @ StateError::Unavailable { .. }) => return Err(failure),
                _ if attempt.has_missed() => {
                    self.loaded.learn(self.runtime.block_on(self.loaded.fetch(attempt.wanted().collect())));
                }
                _ => {
                    attempt.confirm();
                    return Ok(outcome);
                }
            }
        }
    }

    /// What the next block changes before its transaction `index`. Each one before that is verified.
    pub fn changes_before(
        &self,
        profile: &dyn ChainProfile,
        rules: &Rules,
        block: &Block,
        index: usize,
    ) -> Result<Overlay, ExecError> {
        self.settle(|state| {
            let (mut changes, mut problem) = (Overlay::default(), None);
            changes.commit(&profile.begin_block(&block.header, rules, state)?, rules.spec());
            // It goes on after a problem, which placeholders may have caused, to learn what the others read.
            for (tx, receipt) in block.transactions.iter().take(index) {
                match Execution::run(rules, &changes.over(state), &|_| false, &|machine| profile.transact(machine, tx))
                {
                    Ok(execution) => {
                        changes.commit(&execution.changes, rules.spec());
                        let diverged = |divergence| ExecError::Invalid(format!("{} diverged. {divergence}", tx.hash));
                        problem = problem.or(Divergence::between(receipt, &execution).map(diverged));
                    }
                    Err(error) => problem = problem.or(Some(error)),
                }
            }
            problem.map_or(Ok(changes), Err)
        })?
    }
}

impl fmt::Debug for PastState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PastState").finish_non_exhaustive()
    }
}

/// A state that keeps the first read that failed.
struct Watched<'a> {
    state: &'a dyn State,
    failure: RefCell<Option<StateError>>,
}

impl Watched<'_> {
    fn watch<T>(&self, read: Result<T, StateError>) -> Result<T, StateError> {
        read.inspect_err(|error| _ = self.failure.borrow_mut().get_or_insert_with(|| error.clone()))
    }
}

impl State for Watched<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.watch(self.state.account(address))
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.watch(self.state.storage(address, slot))
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.watch(self.state.block_hash(number))
    }
}
