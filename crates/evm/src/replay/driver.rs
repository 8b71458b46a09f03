//! Driving consecutive blocks through their [rounds](super::rounds). Fetching runs on the async
//! runtime, and execution on blocking threads.

use std::{panic::resume_unwind, sync::Arc};

use alloy_primitives::map::AddressSet;
use chaintape_core::text::count;
use chaintape_history::{History, Read};
use futures::{StreamExt, future::join, stream};
use tokio::sync::Semaphore;

use super::{
    codes::CodeCache,
    inspector::TxInspector,
    loaded::{Fetched, fetch, fetch_rounds},
    prefetch::{is_worth_a_trace, named_accounts, named_slots},
    rounds::{PreparedBlock, Rounds},
};
use crate::ChainProfile;

/// After this many rounds, one trace of a block is likely to cost less than the rounds still to
/// come.
const ROUNDS_BEFORE_TRACING: u32 = 16;
const TRACES_IN_FLIGHT: usize = 8;

/// Runs long or blocking work, such as [`Fork::run`](crate::Fork::run), on Tokio's blocking pool. A
/// panic in it is passed on.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[derive(Debug)]
pub(super) struct Driver {
    history: History,
    profile: Arc<dyn ChainProfile>,
    codes: Arc<CodeCache>,
    threads: Semaphore,
}

impl Driver {
    pub(super) fn new(history: History, profile: Arc<dyn ChainProfile>, threads: usize) -> Self {
        Self {
            history,
            profile,
            codes: Arc::default(),
            threads: Semaphore::new(threads),
        }
    }

    /// Runs `work` on a blocking thread, within the limit on threads that execute.
    pub(super) async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _thread = self.threads.acquire().await;
        blocking(work).await
    }

    /// The reads that the node's traces predict for the blocks at these indices.
    async fn traced<E: TxInspector>(
        &self,
        rounds: &Rounds<E>,
        block_indices: &[usize],
    ) -> Vec<Read> {
        let Some(source) = self.history.source() else {
            return Vec::new();
        };
        let trace = |&block_index: &usize| async move {
            let PreparedBlock {
                block, inspected, ..
            } = &rounds.blocks[block_index];
            rounds.guesses(block_index, source.likely_reads(block, inspected.end).await)
        };
        stream::iter(block_indices.iter().map(trace).collect::<Vec<_>>())
            .buffered(TRACES_IN_FLIGHT)
            .concat()
            .await
    }

    async fn advance<E: TxInspector>(
        &self,
        mut rounds: Rounds<E>,
        fetched: Fetched,
        prefetch: Vec<Read>,
    ) -> (Rounds<E>, Vec<Read>) {
        self.on_thread(move || {
            let wanted = rounds.advance(fetched, prefetch);
            (rounds, wanted)
        })
        .await
    }

    /// Runs the blocks until every step is final.
    pub(super) async fn execute<E: TxInspector>(
        &self,
        blocks: Vec<PreparedBlock>,
        inspector: &Arc<E>,
    ) -> Rounds<E> {
        let rounds = Rounds::new(
            self.history.clone(),
            self.profile.clone(),
            self.codes.clone(),
            blocks,
            inspector.clone(),
        );
        let mut accounts = Vec::new();
        let mut slots = Vec::new();
        let mut heavy = Vec::new();
        let mut named = AddressSet::default();
        for (
            block_index,
            PreparedBlock {
                block,
                rules,
                inspected,
                witness,
                ..
            },
        ) in rounds.blocks.iter().enumerate()
        {
            if witness.values.is_empty() {
                accounts.extend(rounds.guesses(
                    block_index,
                    named_accounts(block, rules.block.beneficiary, inspected.end),
                ));
                slots.extend(rounds.guesses(block_index, named_slots(block, inspected.end)));
                heavy.extend(
                    is_worth_a_trace(block, inspected.end, &mut named).then_some(block_index),
                );
            }
        }
        let (rounds, wanted) = self.advance(rounds, Vec::new(), accounts).await;
        if wanted.is_empty() {
            return rounds;
        }
        let (fetched, traced) =
            join(fetch(&self.history, wanted), self.traced(&rounds, &heavy)).await;
        let (rounds, mut wanted) = self.advance(rounds, fetched, traced).await;
        if wanted.is_empty() {
            return rounds;
        }
        // Access-list slots wait for the second round, since one bulk read cannot return both an
        // account and its slots.
        wanted.extend(slots);
        let wanted = rounds.not_yet_requested(wanted);
        let advance = |rounds, fetched| async {
            let (rounds, mut wanted) = self.advance(rounds, fetched, Vec::new()).await;
            let is_slow = rounds.round_trips() == ROUNDS_BEFORE_TRACING && !wanted.is_empty();
            if is_slow && rounds.blocks.len() == 1 && heavy.is_empty() {
                wanted.extend(self.traced(&rounds, &[0]).await);
                wanted = rounds.not_yet_requested(wanted);
            }
            (rounds, wanted)
        };
        let rounds = fetch_rounds(&self.history, rounds, wanted, advance).await;
        let blocks = count(rounds.blocks.len(), "block");
        let first = rounds.blocks[0].block.header.number;
        tracing::debug!(
            "{blocks} from block {first}: {} rounds",
            rounds.round_trips()
        );
        rounds
    }
}
