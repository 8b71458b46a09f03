//! Taking consecutive blocks through their rounds: fetching on the runtime, and executing on threads of their own.

use std::{panic::resume_unwind, sync::Arc};

use alloy_primitives::map::AddressSet;
use chaintape_core::text::count;
use chaintape_history::{History, Read};
use futures::{StreamExt, future::join, stream};
use tokio::sync::Semaphore;

use super::{
    codes::Codes,
    guesses::{is_worth_a_trace, named_accounts, named_slots},
    inspector::TxInspector,
    loaded::{Fetched, fetch, fetch_rounds},
    rounds::{Ready, Rounds},
};
use crate::ChainProfile;

/// After this many rounds, one trace of a block is likely to cost less than the rounds still to come.
const ROUNDS_BEFORE_TRACING: u32 = 16;
const TRACES_IN_FLIGHT: usize = 8;

/// Runs work that takes long or waits, such as that on a [`Fork`](crate::Fork), on a thread that may block.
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
    codes: Arc<Codes>,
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

    /// Runs `work` on one of the threads that execute.
    pub(super) async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _thread = self.threads.acquire().await;
        blocking(work).await
    }

    /// The reads that the node's traces name for the blocks at these places.
    async fn traced<E: TxInspector>(&self, rounds: &Rounds<E>, places: &[usize]) -> Vec<Read> {
        let Some(source) = self.history.source() else {
            return Vec::new();
        };
        let trace = |&place: &usize| async move {
            let Ready {
                block, examined, ..
            } = &rounds.blocks[place];
            rounds.guesses(place, source.likely_reads(block, examined.end).await)
        };
        stream::iter(places.iter().map(trace).collect::<Vec<_>>())
            .buffered(TRACES_IN_FLIGHT)
            .concat()
            .await
    }

    async fn advance<E: TxInspector>(
        &self,
        mut rounds: Rounds<E>,
        fetched: Fetched,
        foreseen: Vec<Read>,
    ) -> (Rounds<E>, Vec<Read>) {
        self.on_thread(move || {
            let wanted = rounds.advance(fetched, foreseen);
            (rounds, wanted)
        })
        .await
    }

    /// Runs the blocks until every step is final.
    pub(super) async fn execute<E: TxInspector>(
        &self,
        blocks: Vec<Ready>,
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
            place,
            Ready {
                block,
                rules,
                examined,
                witness,
                ..
            },
        ) in rounds.blocks.iter().enumerate()
        {
            if witness.values.is_empty() {
                accounts.extend(rounds.guesses(
                    place,
                    named_accounts(block, rules.block.beneficiary, examined.end),
                ));
                slots.extend(rounds.guesses(place, named_slots(block, examined.end)));
                heavy.extend(is_worth_a_trace(block, examined.end, &mut named).then_some(place));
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
        // They have waited a round, since one call cannot read both an account and its slots.
        wanted.extend(slots);
        let wanted = rounds.unasked(wanted);
        let advance = |rounds, fetched| async {
            let (rounds, mut wanted) = self.advance(rounds, fetched, Vec::new()).await;
            let is_slow = rounds.round_trips() == ROUNDS_BEFORE_TRACING && !wanted.is_empty();
            if is_slow && rounds.blocks.len() == 1 && heavy.is_empty() {
                wanted.extend(self.traced(&rounds, &[0]).await);
                wanted = rounds.unasked(wanted);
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
