//! One segment, from the history to its verdicts and back into the store.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::B256;
use chaintape_history::{Block, Header, History, HistoryError, SegmentBlock, Witness};
use futures::{StreamExt, future::join, stream};

use super::{
    audit::audit,
    block::{BlockReplay, BlockResult, ReplayError, conclude},
    coverage::Proven,
    driver::Driver,
    inspector::{Replayed, TxInspector},
    rounds::{Ready, Rounds},
};
use crate::{ChainProfile, ExecError, Overlay};

const SINGLE_BLOCKS_IN_FLIGHT: usize = 8;

fn in_flight(inspector: &impl TxInspector) -> usize {
    if inspector.is_ordered() {
        1
    } else {
        SINGLE_BLOCKS_IN_FLIGHT
    }
}

/// How much of each block is executed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Nothing,
    Whole,
    /// Up to this transaction, without it.
    Before(B256),
    /// Up to this transaction, and only that one is examined.
    Through(B256),
}

/// A replay, and whether it has read more than the store has.
type Outcome<F> = Result<(BlockReplay<F>, bool), ReplayError>;

/// What all segments of a run share.
#[derive(Debug)]
pub(super) struct Engine {
    pub(super) history: History,
    pub(super) profile: Arc<dyn ChainProfile>,
    pub(super) extent: Extent,
    pub(super) driver: Driver,
    /// The balances that a block leaves have been held against the node's.
    pub(super) has_compared_balances: AtomicBool,
    /// Carried state has turned out wrong on this chain.
    distrusts_carrying: AtomicBool,
}

/// Whether `header` may come after the block with this hash. Of the empty blocks that Hardhat mines in bulk, most name
/// no parent.
pub(super) fn follows(header: &Header, before: B256) -> bool {
    header.parent_hash == before || (header.parent_hash.is_zero() && header.gas_used == 0)
}

impl Engine {
    pub(super) fn new(
        history: History,
        profile: Arc<dyn ChainProfile>,
        threads: usize,
        extent: Extent,
    ) -> Self {
        let driver = Driver::new(history.clone(), profile.clone(), threads);
        let (has_compared_balances, distrusts_carrying) = Default::default();
        Self {
            history,
            profile,
            extent,
            driver,
            has_compared_balances,
            distrusts_carrying,
        }
    }

    /// One result for each block, in order.
    pub(super) async fn segment<E: TxInspector>(
        &self,
        numbers: RangeInclusive<u64>,
        inspector: &Arc<E>,
    ) -> Vec<BlockResult<E::Finding>> {
        let mut blocks = self
            .history
            .segment(numbers.clone(), self.profile.encoding())
            .await
            .into_iter()
            .peekable();
        let mut chains = Vec::new();
        while let Some(first) = blocks.next() {
            chains.push(first.map(|first| {
                let mut last = first.block.header.hash;
                let mut chain = vec![first];
                while let Some(Ok(next)) = blocks.next_if(|next| {
                    next.as_ref()
                        .is_ok_and(|next| follows(&next.block.header, last))
                }) {
                    last = next.block.header.hash;
                    chain.push(next);
                }
                chain
            }));
        }
        let replay = |chain: Result<Vec<SegmentBlock>, HistoryError>| async {
            match chain {
                Ok(chain) => self.chain(chain, inspector).await,
                Err(error) => vec![Err(error.into())],
            }
        };
        let replays: Vec<_> = chains.into_iter().map(replay).collect();
        let outcomes = stream::iter(replays)
            .buffered(in_flight(&**inspector))
            .concat()
            .await;
        numbers
            .zip(outcomes)
            .map(|(number, outcome)| conclude(number, outcome))
            .collect()
    }

    /// Replays blocks of which each names the one before it, so that the last one's hash vouches for all.
    async fn chain<E: TxInspector>(
        &self,
        blocks: Vec<SegmentBlock>,
        inspector: &Arc<E>,
    ) -> Vec<Result<BlockReplay<E::Finding>, ReplayError>> {
        let is_new: Vec<_> = blocks.iter().map(|block| block.is_new).collect();
        let new = blocks
            .iter()
            .filter(|block| block.is_new)
            .map(|block| block.block.clone())
            .collect();
        let last = blocks[blocks.len() - 1].block.header.id();
        let (mut outcomes, senders) =
            join(self.execute_all(blocks, inspector), self.check_senders(new)).await;
        let has_news =
            is_new.contains(&true) || outcomes.iter().flatten().any(|(_, has_news)| *has_news);
        // The node may have changed its history since it gave the blocks, or given them from a fork that it has left.
        let confirmed = async {
            if has_news && senders.is_ok() {
                self.history.confirm(last).await
            } else {
                senders
            }
        };
        let replays = outcomes
            .iter()
            .flatten()
            .map(|(replay, _)| replay)
            .collect();
        let (confirmed, compared) = join(confirmed, self.compare_balances(replays)).await;
        if let Err(error) = confirmed.map_err(ReplayError::from).and(compared) {
            return outcomes
                .into_iter()
                .map(|outcome| outcome.and(Err(error.clone())))
                .collect();
        }
        let mut verified = Vec::new();
        let mut unverified = Vec::new();
        for (outcome, is_new) in outcomes.iter_mut().zip(is_new) {
            let Ok((replay, has_news)) = outcome else {
                continue;
            };
            let witness = if self.extent == Extent::Whole {
                std::mem::take(&mut replay.witness)
            } else {
                replay.witness.clone()
            };
            if self.history.keeps() && (is_new || *has_news) {
                let kept = SegmentBlock {
                    block: replay.block.clone(),
                    witness,
                    is_new,
                };
                if replay.matches_receipts() {
                    verified.push(kept)
                } else {
                    unverified.push(kept)
                }
            }
        }
        self.history.keep(verified, true).await;
        self.history.keep(unverified, false).await;
        outcomes
            .into_iter()
            .map(|outcome| outcome.map(|(replay, _)| replay))
            .collect()
    }

    /// No root commits to a transaction's `from`, so it is held against the signature when it comes from the node.
    async fn check_senders(&self, blocks: Vec<Arc<Block>>) -> Result<(), HistoryError> {
        for block in blocks
            .into_iter()
            .filter(|block| !block.transactions.is_empty() && self.profile.encoding().is_some())
        {
            let profile = self.profile.clone();
            let number = block.header.number;
            if let Some(index) = self
                .driver
                .on_thread(move || {
                    block
                        .transactions
                        .iter()
                        .position(|(tx, _)| profile.is_forged(tx))
                })
                .await
            {
                let cause =
                    format!("transaction {index} is not signed by its `from`, so that was changed");
                return Err(HistoryError::Unproven {
                    block: number,
                    cause,
                });
            }
        }
        Ok(())
    }

    fn proven(&self, header: &Header, witness: &Witness) -> Proven {
        let is_hashed = self.profile.encoding().is_some();
        Proven {
            header_hash: is_hashed,
            parent_hash: header.number == 0 || !header.parent_hash.is_zero(),
            transactions_root: is_hashed,
            receipts_root: is_hashed,
            state_by_hash: !witness.by_number,
        }
    }

    pub(super) fn prepare(
        &self,
        SegmentBlock { block, witness, .. }: SegmentBlock,
    ) -> Result<Ready, ReplayError> {
        let rules = self.profile.rules_of(&block)?;
        let index_of = |hash| {
            block
                .transactions
                .iter()
                .position(|(tx, _)| tx.hash == hash)
                .ok_or(HistoryError::NoSuchTransaction(hash))
        };
        let examined = match self.extent {
            Extent::Nothing | Extent::Whole => 0..block.transactions.len(),
            Extent::Before(hash) => index_of(hash).map(|index| index..index)?,
            Extent::Through(hash) => index_of(hash).map(|index| index..index + 1)?,
        };
        let renewed = self.profile.changed_at_end(&block, &rules);
        Ok(Ready {
            block,
            rules,
            renewed,
            examined,
            witness,
            has_news: false,
            rests_on: Default::default(),
            balances: Default::default(),
        })
    }

    /// Whether `next` runs on the state that `last` leaves. A block whose state is all stored has no need to.
    fn carries(&self, last: &Ready, next: &Ready) -> bool {
        let may_carry = |ready: &Ready| {
            ready.renewed.is_some()
                && !ready.witness.is_whole
                && !ready.block.header.parent_hash.is_zero()
        };
        // A fork may bring an irregular change.
        may_carry(last)
            && may_carry(next)
            && last.rules.fork == next.rules.fork
            && !self.distrusts_carrying.load(Ordering::Relaxed)
    }

    async fn execute_all<E: TxInspector>(
        &self,
        blocks: Vec<SegmentBlock>,
        inspector: &Arc<E>,
    ) -> Vec<Outcome<E::Finding>> {
        if self.extent == Extent::Nothing {
            let unexecuted = |SegmentBlock { block, .. }| {
                let (witness, changes, balances) = Default::default();
                let proven = self.proven(&block.header, &witness);
                Ok((
                    BlockReplay {
                        block,
                        rules: None,
                        proven,
                        transactions: Vec::new(),
                        witness,
                        changes,
                        balances,
                    },
                    false,
                ))
            };
            return blocks.into_iter().map(unexecuted).collect();
        }
        let mut runs = Vec::<Result<Vec<Ready>, ReplayError>>::new();
        for block in blocks {
            match (self.prepare(block), runs.last_mut()) {
                (Ok(next), Some(Ok(run)))
                    if run.last().is_some_and(|last| self.carries(last, &next)) =>
                {
                    run.push(next)
                }
                (next, _) => runs.push(next.map(|next| vec![next])),
            }
        }
        let execute = |run: Result<Vec<Ready>, ReplayError>| async {
            match run {
                Ok(run) => {
                    self.execute_or_split(self.narrowed(run, &**inspector), inspector)
                        .await
                }
                Err(error) => vec![Err(error)],
            }
        };
        let runs: Vec<_> = runs.into_iter().map(execute).collect();
        stream::iter(runs)
            .buffered(in_flight(&**inspector))
            .concat()
            .await
    }

    /// The same blocks, of which only those transactions run that what the inspector wants can depend on.
    fn narrowed(&self, mut run: Vec<Ready>, inspector: &impl TxInspector) -> Vec<Ready> {
        let last = run.len() - 1;
        for (place, ready) in run
            .iter_mut()
            .enumerate()
            .filter(|_| self.extent == Extent::Whole)
        {
            let part = inspector.part_of(&ready.block);
            if place == last && !self.history.is_recording() {
                ready.examined.end = part.end.min(ready.examined.end);
            }
            ready.examined.start = part.start.min(ready.examined.end);
        }
        run
    }

    /// Runs the blocks on carried and stored state. Unless all agrees with the receipts and the node, each then loads
    /// its own.
    async fn execute_or_split<E: TxInspector>(
        &self,
        mut run: Vec<Ready>,
        inspector: &Arc<E>,
    ) -> Vec<Outcome<E::Finding>> {
        let carries = run.len() > 1 || !run[0].witness.carried.is_empty();
        let is_from_the_store = self.history.source().is_some()
            && run.iter().any(|ready| !ready.witness.values.is_empty());
        if carries || is_from_the_store {
            let mut rounds = self.driver.execute(run.clone(), inspector).await;
            // What is not modelled says nothing against the state, so the blocks after it start a run of their own.
            let is_unsupported =
                |replayed: &_| matches!(replayed, &Replayed::Failed(ExecError::Unsupported(_)));
            let stop = rounds
                .finals
                .iter()
                .position(|finals| finals.iter().any(is_unsupported));
            let taken = stop.map_or(run.len(), |place| place + 1);
            rounds.blocks.truncate(taken);
            let is_sound = |replayed: &_| {
                matches!(replayed, &Replayed::Verified(_)) || is_unsupported(replayed)
            };
            if rounds.failure.is_none()
                && rounds.finals.iter().flatten().all(is_sound)
                && audit(&self.history, &mut rounds, is_from_the_store).await == Ok(true)
            {
                let mut outcomes = self.outcomes(rounds);
                if taken < run.len() {
                    outcomes.extend(
                        Box::pin(self.execute_or_split(run.split_off(taken), inspector)).await,
                    );
                }
                return outcomes;
            }
            if carries {
                tracing::info!(
                    "carried state does not hold on this chain; each block now loads its own"
                );
                self.distrusts_carrying.store(true, Ordering::Relaxed);
            }
            for ready in &mut run {
                if is_from_the_store {
                    ready.witness = Witness::default()
                } else {
                    ready.witness.drop_carried()
                }
            }
        }
        let alone = |ready| async {
            let mut rounds = self.driver.execute(vec![ready], inspector).await;
            audit(&self.history, &mut rounds, false)
                .await
                .map_or_else(|error| vec![Err(error.into())], |_| self.outcomes(rounds))
        };
        stream::iter(run.into_iter().map(alone).collect::<Vec<_>>())
            .buffered(in_flight(&**inspector))
            .concat()
            .await
    }

    fn outcomes<E: TxInspector>(&self, mut rounds: Rounds<E>) -> Vec<Outcome<E::Finding>> {
        if let Some(error) = rounds.failure {
            return vec![Err(ReplayError::Prelude(error))];
        }
        let by_number = rounds.blocks.iter().any(|ready| ready.witness.by_number)
            || (rounds.round_trips() > 0
                && self
                    .history
                    .source()
                    .is_some_and(|source| source.reads_by_number()));
        let outcome = |(ready, mut transactions): (Ready, Vec<_>)| {
            let Ready {
                block,
                rules,
                examined,
                mut witness,
                mut has_news,
                balances,
                ..
            } = ready;
            transactions.resize_with(examined.end, || Replayed::Unreached);
            if block.transactions.is_empty() {
                // By itself it runs nothing, so a recording is the same whether or not state was carried through it.
                witness = Witness {
                    is_whole: witness.is_whole,
                    ..Witness::default()
                };
            } else {
                witness.by_number = by_number;
            }
            let changes = if self.extent == Extent::Whole {
                Overlay::default()
            } else {
                std::mem::take(&mut rounds.verified)
            };
            let proven = self.proven(&block.header, &witness);
            let mut replay = BlockReplay {
                block,
                rules: Some(rules),
                proven,
                transactions,
                witness,
                changes,
                balances,
            };
            if self.extent == Extent::Whole
                && examined.end == replay.block.transactions.len()
                && replay.matches_receipts()
            {
                has_news |= !std::mem::replace(&mut replay.witness.is_whole, true)
                    && !replay.block.transactions.is_empty();
            }
            Ok((replay, has_news))
        };
        rounds
            .blocks
            .into_iter()
            .zip(rounds.finals)
            .map(outcome)
            .collect()
    }
}
