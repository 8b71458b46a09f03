//! Replaying one segment: up to 64 consecutive blocks that are fetched, executed and stored
//! together.
//!
//! The segment is first split into *chains*, in which each block names the previous one as its
//! parent. One request for the last block's hash then confirms that the whole chain is the node's
//! history.
//!
//! Within a chain, consecutive blocks under the same hard fork run on *carried state*: each reads
//! the changes of the earlier ones, and nothing is fetched twice. Carried and stored state is never
//! trusted. If any transaction differs from its receipt, or the [audit](mod@super::audit) finds
//! that the node disagrees, each block is run again on state that is loaded for it alone. Carrying
//! then stays off for the rest of the run.
//!
//! What a block read is its *witness*. It goes to the store with the block, and lets the block
//! replay by itself later.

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
    rounds::{PreparedBlock, Rounds},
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
    /// Up to this transaction, exclusive.
    Before(B256),
    /// Up to this transaction, inclusive. Only that one is inspected.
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
    /// Whether the run's one balance audit has been made.
    pub(super) has_compared_balances: AtomicBool,
    /// Whether carried state has turned out wrong on this chain.
    is_carrying_disabled: AtomicBool,
}

/// Whether `header` may follow the block with the hash `before`. Most of the empty blocks that
/// Hardhat mines in bulk name no parent.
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
        Self {
            history,
            profile,
            extent,
            driver,
            has_compared_balances: Default::default(),
            is_carrying_disabled: Default::default(),
        }
    }

    /// Replays a segment, and returns one result for each block, in order.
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

    /// Replays blocks that are linked by their parent hashes, so that confirming the last confirms
    /// them all.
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
        let has_new_state = is_new.contains(&true)
            || outcomes
                .iter()
                .flatten()
                .any(|(_, has_new_state)| *has_new_state);
        // The node may have reorged since it returned the blocks, or served them from a fork that
        // it has left.
        let confirmed = async {
            if has_new_state && senders.is_ok() {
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
            let Ok((replay, has_new_state)) = outcome else {
                continue;
            };
            let witness = if self.extent == Extent::Whole {
                std::mem::take(&mut replay.witness)
            } else {
                replay.witness.clone()
            };
            if self.history.keeps() && (is_new || *has_new_state) {
                let stored = SegmentBlock {
                    block: replay.block.clone(),
                    witness,
                    is_new,
                };
                if replay.matches_receipts() {
                    verified.push(stored)
                } else {
                    unverified.push(stored)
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

    /// Checks each transaction's `from` against its signature, since no root commits to that field.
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
    ) -> Result<PreparedBlock, ReplayError> {
        let rules = self.profile.rules_of(&block)?;
        let index_of = |hash| {
            block
                .transactions
                .iter()
                .position(|(tx, _)| tx.hash == hash)
                .ok_or(HistoryError::NoSuchTransaction(hash))
        };
        let inspected = match self.extent {
            Extent::Nothing | Extent::Whole => 0..block.transactions.len(),
            Extent::Before(hash) => index_of(hash).map(|index| index..index)?,
            Extent::Through(hash) => index_of(hash).map(|index| index..index + 1)?,
        };
        let changed_at_end = self.profile.changed_at_end(&block, &rules);
        Ok(PreparedBlock {
            block,
            rules,
            changed_at_end,
            inspected,
            witness,
            has_new_state: false,
            inspector_reads: Default::default(),
            balances: Default::default(),
        })
    }

    /// Whether `next` runs on the state that `last` leaves. A block whose whole witness is stored
    /// has no need to.
    fn carries(&self, last: &PreparedBlock, next: &PreparedBlock) -> bool {
        let may_carry = |prepared: &PreparedBlock| {
            prepared.changed_at_end.is_some()
                && !prepared.witness.is_whole
                && !prepared.block.header.parent_hash.is_zero()
        };
        // A hard fork may bring an irregular state change, so nothing is carried across one.
        may_carry(last)
            && may_carry(next)
            && last.rules.fork == next.rules.fork
            && !self.is_carrying_disabled.load(Ordering::Relaxed)
    }

    async fn execute_all<E: TxInspector>(
        &self,
        blocks: Vec<SegmentBlock>,
        inspector: &Arc<E>,
    ) -> Vec<Outcome<E::Finding>> {
        if self.extent == Extent::Nothing {
            let unexecuted = |SegmentBlock { block, .. }| {
                let witness = Witness::default();
                let proven = self.proven(&block.header, &witness);
                Ok((
                    BlockReplay {
                        block,
                        rules: None,
                        proven,
                        transactions: Vec::new(),
                        witness,
                        changes: Default::default(),
                        balances: Default::default(),
                    },
                    false,
                ))
            };
            return blocks.into_iter().map(unexecuted).collect();
        }
        let mut runs = Vec::<Result<Vec<PreparedBlock>, ReplayError>>::new();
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
        let execute = |run: Result<Vec<PreparedBlock>, ReplayError>| async {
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

    /// Limits the blocks to the transactions that the inspector wants, and those that they depend
    /// on.
    fn narrowed(
        &self,
        mut run: Vec<PreparedBlock>,
        inspector: &impl TxInspector,
    ) -> Vec<PreparedBlock> {
        let last = run.len() - 1;
        for (block_index, prepared) in run
            .iter_mut()
            .enumerate()
            .filter(|_| self.extent == Extent::Whole)
        {
            let part = inspector.part_of(&prepared.block);
            if block_index == last && !self.history.is_recording() {
                prepared.inspected.end = part.end.min(prepared.inspected.end);
            }
            prepared.inspected.start = part.start.min(prepared.inspected.end);
        }
        run
    }

    /// Runs the blocks on carried and stored state. Unless everything agrees with the receipts and
    /// the node, each block is run again on freshly loaded state.
    async fn execute_or_split<E: TxInspector>(
        &self,
        mut run: Vec<PreparedBlock>,
        inspector: &Arc<E>,
    ) -> Vec<Outcome<E::Finding>> {
        let carries = run.len() > 1 || !run[0].witness.carried.is_empty();
        let is_from_the_store = self.history.source().is_some()
            && run
                .iter()
                .any(|prepared| !prepared.witness.values.is_empty());
        if carries || is_from_the_store {
            let mut rounds = self.driver.execute(run.clone(), inspector).await;
            // An unsupported transaction is no evidence against the state, so the blocks after it
            // just start a new run.
            let is_unsupported =
                |replayed: &_| matches!(replayed, &Replayed::Failed(ExecError::Unsupported(_)));
            let stop = rounds
                .results
                .iter()
                .position(|results| results.iter().any(is_unsupported));
            let taken = stop.map_or(run.len(), |block_index| block_index + 1);
            rounds.blocks.truncate(taken);
            let is_sound = |replayed: &_| {
                matches!(replayed, &Replayed::Verified(_)) || is_unsupported(replayed)
            };
            if rounds.failure.is_none()
                && rounds.results.iter().flatten().all(is_sound)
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
                self.is_carrying_disabled.store(true, Ordering::Relaxed);
            }
            for prepared in &mut run {
                if is_from_the_store {
                    prepared.witness = Witness::default()
                } else {
                    prepared.witness.drop_carried()
                }
            }
        }
        let alone = |prepared| async {
            let mut rounds = self.driver.execute(vec![prepared], inspector).await;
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
            return vec![Err(ReplayError::PreBlock(error))];
        }
        let by_number = rounds
            .blocks
            .iter()
            .any(|prepared| prepared.witness.by_number)
            || (rounds.round_trips() > 0
                && self
                    .history
                    .source()
                    .is_some_and(|source| source.reads_by_number()));
        let outcome = |(prepared, mut transactions): (PreparedBlock, Vec<_>)| {
            let PreparedBlock {
                block,
                rules,
                inspected,
                mut witness,
                mut has_new_state,
                balances,
                ..
            } = prepared;
            transactions.resize_with(inspected.end, || Replayed::Unreached);
            if block.transactions.is_empty() {
                // Replayed alone, an empty block reads nothing. Its witness is cleared so that a
                // recording is the same with and without carried state.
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
                && inspected.end == replay.block.transactions.len()
                && replay.matches_receipts()
            {
                has_new_state |= !std::mem::replace(&mut replay.witness.is_whole, true)
                    && !replay.block.transactions.is_empty();
            }
            Ok((replay, has_new_state))
        };
        rounds
            .blocks
            .into_iter()
            .zip(rounds.results)
            .map(outcome)
            .collect()
    }
}
