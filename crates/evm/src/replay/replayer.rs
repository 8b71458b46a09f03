//! Fetching, executing and fetching again, until some blocks are replayed.

use std::{
    ops::RangeInclusive,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256};
use chaintape_core::{Block, EvmHistory, Header, HistoryError, Need, StateKey};
use futures::{StreamExt, future::join_all, stream};
use tokio::sync::Semaphore;

use super::{
    BlockReplay, Examiner, ReplayError, Replayed,
    audit::Claim,
    codes::Codes,
    loaded::Loaded,
    rounds::{Ready, Rounds},
};
use crate::{ChainProfile, Rules};

/// After this many rounds, one trace of a block is likely to be quicker than the rounds still to come.
const ROUNDS_BEFORE_TRACING: u32 = 32;
const SINGLE_BLOCKS_IN_FLIGHT: usize = 8;

type Outcome<E> = Result<BlockReplay<<E as Examiner>::Finding>, ReplayError>;

/// Replays blocks of one chain. Many may be in flight at once; clones share the threads.
#[derive(Debug, Clone)]
pub struct Replayer {
    history: Arc<dyn EvmHistory>,
    profile: Arc<dyn ChainProfile>,
    threads: Arc<Semaphore>,
    codes: Arc<Codes>,
    /// Carried state has turned out wrong on this chain.
    distrusts_carrying: Arc<AtomicBool>,
}

impl Replayer {
    /// A replayer that executes on at most `threads` threads. None of them ever waits for the network.
    pub fn new(history: Arc<dyn EvmHistory>, profile: Arc<dyn ChainProfile>, threads: usize) -> Self {
        let threads = Arc::new(Semaphore::new(threads.clamp(1, 256)));
        Self { history, profile, threads, codes: Arc::default(), distrusts_carrying: Arc::default() }
    }

    /// Replays a block, or with `only` the part of it that ends with that transaction.
    pub async fn block<E: Examiner>(&self, number: u64, only: Option<B256>, examiner: Arc<E>) -> Outcome<E> {
        let outcome = async { self.alone(self.history.block(number).await?, only, &examiner).await }.await;
        self.history.finished(number..=number, outcome.as_ref().is_ok_and(is_verified)).await;
        outcome
    }

    /// Replays blocks, with the same results as [`block`](Self::block) gives for each.
    ///
    /// Where one follows another it carries verified state on, if it can, and so fetches each value once.
    pub async fn blocks<E: Examiner>(&self, numbers: Vec<u64>, examiner: Arc<E>) -> Vec<Outcome<E>> {
        let stretches = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
        let replays: Vec<_> =
            stretches.map(|numbers| self.stretch(numbers[0]..=numbers[numbers.len() - 1], &examiner)).collect();
        stream::iter(replays).buffered(SINGLE_BLOCKS_IN_FLIGHT).concat().await
    }

    async fn stretch<E: Examiner>(&self, numbers: RangeInclusive<u64>, examiner: &Arc<E>) -> Vec<Outcome<E>> {
        let fetch = || join_all(numbers.clone().map(|number| self.history.block(number)));
        let blocks = fetch().await;
        let outcomes: Vec<_> = match self.rules_to_carry(&blocks) {
            None => self.each_alone(blocks, examiner).await,
            Some(rules) => {
                let ready = blocks
                    .into_iter()
                    .flatten()
                    .zip(rules)
                    .map(|(block, (rules, renewed))| Ready::new(block, rules, renewed));
                match self.carried(ready.collect(), examiner).await {
                    Some(replays) => replays.into_iter().map(Ok).collect(),
                    None => self.each_alone(fetch().await, examiner).await,
                }
            }
        };
        self.history.finished(numbers, outcomes.iter().all(|outcome| outcome.as_ref().is_ok_and(is_verified))).await;
        outcomes
    }

    async fn each_alone<E: Examiner>(
        &self,
        blocks: Vec<Result<Block, HistoryError>>,
        examiner: &Arc<E>,
    ) -> Vec<Outcome<E>> {
        let alone = |block: Result<Block, HistoryError>| async { self.alone(block?, None, examiner).await };
        let replays: Vec<_> = blocks.into_iter().map(alone).collect();
        stream::iter(replays).buffered(SINGLE_BLOCKS_IN_FLIGHT).collect().await
    }

    async fn alone<E: Examiner>(&self, block: Block, only: Option<B256>, examiner: &Arc<E>) -> Outcome<E> {
        let (number, rules, mut first_examined) = (block.header.number, self.profile.rules(&block.header)?, 0);
        let mut ready = Ready::new(block, rules, Vec::new());
        if let Some(hash) = only {
            let position = ready.block.transactions.iter().position(|(tx, _)| tx.hash == hash);
            first_examined = position.ok_or(HistoryError::NoSuchTransaction(hash))?;
            ready.block.transactions.truncate(first_examined + 1);
        }
        let (rounds, count) = self.run(vec![ready], examiner, first_examined).await?;
        Ok(rounds.finish(count).pop().ok_or(HistoryError::NoSuchBlock(number))?)
    }

    /// Each block's rules and what changes at its end, if state can be carried through them all.
    fn rules_to_carry(&self, blocks: &[Result<Block, HistoryError>]) -> Option<Vec<(Rules, Vec<Address>)>> {
        if blocks.len() < 2 || !self.history.allows_carrying() || self.distrusts_carrying.load(Ordering::Relaxed) {
            return None;
        }
        let headers = blocks.iter().map(|block| Some(&block.as_ref().ok()?.header)).collect::<Option<Vec<_>>>()?;
        let plan = |header: &&Header| {
            let rules = self.profile.rules(header).ok()?;
            self.profile.changed_at_end(header, &rules).map(|renewed| (rules, renewed))
        };
        let plans = headers.iter().map(plan).collect::<Option<Vec<_>>>()?;
        // A fork may bring an irregular change.
        let is_one_fork = plans.is_sorted_by(|a, b| a.0.fork == b.0.fork);
        (is_one_fork && headers.is_sorted_by(|a, b| a.hash == b.parent_hash)).then_some(plans)
    }

    /// `None` unless everything agrees with the receipts and the node.
    async fn carried<E: Examiner>(&self, ready: Vec<Ready>, examiner: &Arc<E>) -> Option<Vec<BlockReplay<E::Finding>>> {
        let (mut rounds, count) = self.run(ready, examiner, 0).await.ok()?;
        let (claims, replays) = (std::mem::take(&mut rounds.claims), rounds.finish(count));
        if replays.iter().all(is_verified) && self.confirms(claims).await {
            return Some(replays);
        }
        tracing::info!("carried state does not hold on this chain; each block now loads its own");
        self.distrusts_carrying.store(true, Ordering::Relaxed);
        None
    }

    async fn confirms(&self, claims: Vec<Claim>) -> bool {
        let keys: Vec<_> = claims.iter().map(|&(at, key, _)| (at, key, Need::Needed)).collect();
        let values = self.history.read(&keys).await;
        let holds = values.iter().map(|value| value.as_ref().ok()).eq(claims.iter().map(|(.., claim)| Some(claim)));
        claims.iter().filter(|_| holds).for_each(|(at, key, value)| self.history.relied_on(*at, *key, value));
        holds
    }

    async fn run<E: Examiner>(
        &self,
        blocks: Vec<Ready>,
        examiner: &Arc<E>,
        first_examined: usize,
    ) -> Result<(Rounds<E>, u32), ReplayError> {
        let numbers: Vec<_> = blocks.iter().map(|ready| ready.block.header.number).collect();
        let headers = blocks.iter().map(|ready| (&ready.block.header, &ready.renewed[..]));
        let loaded = Loaded::new(self.history.clone(), self.codes.clone(), headers);
        let mut wanted = Vec::new();
        let is_at_hand = numbers.first().is_some_and(|&first| self.history.has_state_of(first));
        for Ready { block, .. } in blocks.iter().filter(|_| !is_at_hand) {
            wanted.extend(
                obvious_reads(block).into_iter().map(|key| (loaded.source(block.header.number, key), Need::Guess)),
            );
        }
        let (mut rounds, mut count) =
            (Rounds::new(loaded, self.profile.clone(), blocks, examiner.clone(), first_examined), 0);
        loop {
            if let (ROUNDS_BEFORE_TRACING, [number]) = (count, &numbers[..]) {
                let likely = self.history.likely_reads(*number).await;
                wanted.extend(likely.into_iter().map(|key| (rounds.loaded.source(*number, key), Need::Guess)));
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
                tracing::debug!(
                    "{} from block {}: {count} rounds",
                    chaintape_core::text::count(numbers.len(), "block"),
                    numbers.first().unwrap_or(&0)
                );
                return Ok((rounds, count));
            }
        }
    }
}

fn is_verified<F>(replay: &BlockReplay<F>) -> bool {
    replay.stray_gas().is_none() && replay.transactions.iter().all(|replayed| matches!(replayed, Replayed::Verified(_)))
}

/// What the block itself shows that it reads.
fn obvious_reads(block: &Block) -> Vec<StateKey> {
    let mut keys = Vec::new();
    for (tx, receipt) in &block.transactions {
        let emitters = receipt.logs.iter().map(|log| log.address);
        keys.extend([block.header.miner, tx.from].into_iter().chain(tx.to).chain(emitters).map(StateKey::Account));
        for item in tx.access_list.iter().flat_map(|list| list.iter()) {
            keys.push(StateKey::Account(item.address));
            keys.extend(item.storage_keys.iter().map(|&slot| StateKey::Slot(item.address, slot.into())));
        }
    }
    keys
}
