//! Replaying a block on state that is loaded as it turns out to be needed.

mod loaded;
mod rounds;

use std::{panic::resume_unwind, sync::Arc};

use alloy_primitives::{B256, Log};
use chaintape_core::{Block, EvmHistory, HistoryError, Need, StateKey, Transaction};
use tokio::sync::Semaphore;

use self::rounds::Rounds;
use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Rules, RulesError, State};

/// After this many rounds, one trace of the block is likely to be quicker than the rounds still to come.
const ROUNDS_BEFORE_TRACING: u32 = 32;

/// Draws a finding from each verified transaction.
///
/// It may be shown a transaction several times, on placeholder state, to learn what it reads. Only the finding from
/// true state is kept, so it must have no other effect.
pub trait Examiner: Send + Sync + 'static {
    /// What it finds.
    type Finding: Send + 'static;

    /// Whether it needs the journal of a transaction with these calls and logs.
    fn wants_journal(&self, _calls: &CallTree, _logs: &[Log]) -> bool {
        false
    }

    /// Looks at one transaction.
    fn examine(&self, tx: &Executed<'_>) -> Self::Finding;
}

/// A transaction whose replay matches its receipt.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Executed<'a> {
    /// The block's rules.
    pub rules: &'a Rules,
    /// The chain's way of executing it.
    pub profile: &'a dyn ChainProfile,
    /// The transaction.
    pub transaction: &'a Transaction,
    /// Its place in the block.
    pub index: usize,
    /// What it did.
    pub execution: &'a Execution,
    /// The state just before it.
    pub before: &'a dyn State,
}

/// What became of one transaction.
#[derive(Debug)]
pub enum Replayed<F> {
    /// It matches its receipt. There is a finding unless it only led up to the one that was asked for.
    Verified(Option<F>),
    /// It differs from its receipt.
    Diverged {
        /// How.
        divergence: Divergence,
        /// What the replay did, if it ran at all.
        calls: CallTree,
    },
    /// It could not be run.
    Failed(ExecError),
    /// It was not run, because the state before it is unknown.
    Unreached,
}

/// A replayed block.
#[derive(Debug)]
pub struct BlockReplay<F> {
    /// The block, up to the last transaction that was asked for.
    pub block: Block,
    /// Its rules.
    pub rules: Rules,
    /// One for each of the block's transactions.
    pub transactions: Vec<Replayed<F>>,
    /// How many round trips its state took.
    pub rounds: u32,
}

/// Why a block could not be replayed at all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// The block could not be fetched.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// Its header does not fit the rules.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// What precedes its first transaction failed.
    #[error("before the first transaction: {0}")]
    Prelude(ExecError),
}

/// Replays blocks of one chain. Many may be in flight at once; clones share the threads.
#[derive(Debug, Clone)]
pub struct Replayer {
    history: Arc<dyn EvmHistory>,
    profile: Arc<dyn ChainProfile>,
    threads: Arc<Semaphore>,
}

impl Replayer {
    /// A replayer that executes on at most `threads` threads. None of them ever waits for the network.
    pub fn new(history: Arc<dyn EvmHistory>, profile: Arc<dyn ChainProfile>, threads: usize) -> Self {
        Self { history, profile, threads: Arc::new(Semaphore::new(threads.clamp(1, 256))) }
    }

    /// Replays a block, or with `only` the part of it that ends with that transaction.
    pub async fn block<E: Examiner>(
        &self,
        number: u64,
        only: Option<B256>,
        examiner: Arc<E>,
    ) -> Result<BlockReplay<E::Finding>, ReplayError> {
        let mut block = self.history.block(number).await?;
        let mut first_examined = 0;
        if let Some(hash) = only {
            let position = block.transactions.iter().position(|(tx, _)| tx.hash == hash);
            first_examined = position.ok_or(HistoryError::NoSuchTransaction(hash))?;
            block.transactions.truncate(first_examined + 1);
        }
        let rules = self.profile.rules(&block.header)?;
        let mut wanted = if self.history.is_local() { Vec::new() } else { obvious_reads(&block) };
        let mut rounds =
            Rounds::new(self.history.clone(), self.profile.clone(), block, rules, examiner, first_examined);
        let mut count = 0;
        loop {
            if count == ROUNDS_BEFORE_TRACING {
                wanted.extend(self.history.likely_reads(number).await.into_iter().map(|key| (key, Need::Guess)));
            }
            let fetched = rounds.loaded.fetch(wanted).await;
            count += u32::from(!fetched.is_empty());

            let _thread = self.threads.acquire().await;
            let step = tokio::task::spawn_blocking(move || {
                rounds.loaded.learn(fetched);
                (rounds.advance(), rounds)
            });
            let (next, returned) = match step.await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(outcome) => outcome,
                Err(Ok(panic)) => resume_unwind(panic),
                // The runtime is shutting down, and will drop this task too.
                Err(Err(_)) => std::future::pending().await,
            };
            (wanted, rounds) = (next?, returned);
            if wanted.is_empty() {
                tracing::debug!("block {number}: {count} rounds");
                return Ok(rounds.finish(count));
            }
        }
    }
}

/// What the block itself shows that it reads.
fn obvious_reads(block: &Block) -> Vec<(StateKey, Need)> {
    let mut keys = Vec::new();
    for (tx, receipt) in &block.transactions {
        let emitters = receipt.logs.iter().map(|log| log.address);
        keys.extend([block.header.miner, tx.from].into_iter().chain(tx.to).chain(emitters).map(StateKey::Account));
        for item in tx.access_list.iter().flat_map(|list| list.iter()) {
            keys.push(StateKey::Account(item.address));
            keys.extend(item.storage_keys.iter().map(|&slot| StateKey::Slot(item.address, slot.into())));
        }
    }
    keys.into_iter().map(|key| (key, Need::Guess)).collect()
}
