//! Executing consecutive blocks as far as the loaded state allows, between two round trips.
//!
//! The work is a list of *steps*: each block's pre-block changes, then its transactions. Steps
//! become *final* in order, each once it has run on verified state without a miss.
//!
//! When a step misses something, the steps after it run as *trials*, on
//! [placeholders](super::loaded) and on each other's speculative changes. Trials only discover what
//! those steps read, so that one round fetches state for many transactions. A trial that matched
//! its receipt without a miss is not repeated before its step is reached.
//!
//! At the end of a block its changes are *carried* into the next, so each value is fetched once.

use std::{cell::RefCell, mem, ops::Range, sync::Arc};

use alloy_primitives::{Address, B256, U256, map::HashSet};
use chaintape_history::{Block, History, Need, Read, StateKey, Witness};
use revm::state::{AccountInfo, EvmState};

use super::{
    balances::Balances,
    codes::CodeCache,
    inspector::{Executed, Replayed, TxInspector},
    loaded::{Fetched, LoadedState},
    mined::{Comparison, MinedTransaction},
};
use crate::{CallTree, ChainProfile, ExecError, Overlay, Rules, State, StateError};

/// How far trials reach into later blocks, in gas. They leave the current block only once the first
/// block is final: until then the commonly read state is missing, and they would mostly hand each
/// other wrong changes.
const MAX_GAS_AHEAD: u64 = 500_000_000;

/// A block with everything that is needed to execute it, and what its execution has gathered.
#[derive(Clone)]
pub(super) struct PreparedBlock {
    pub(super) block: Arc<Block>,
    pub(super) rules: Rules,
    /// The accounts that change after the block's last transaction, if they are known.
    pub(super) changed_at_end: Option<Vec<Address>>,
    /// The transactions to inspect. Earlier ones are executed too, and later ones are not.
    pub(super) inspected: Range<usize>,
    /// The state before the block: what the store had, plus what execution has read since.
    pub(super) witness: Witness,
    /// Whether the witness has more than the store does.
    pub(super) has_new_state: bool,
    /// The keys that the inspector read for findings that depend on state.
    pub(super) inspector_reads: HashSet<StateKey>,
    /// The balances after the block's transactions so far.
    pub(super) balances: Balances,
}

/// A block's index among the blocks, and a transaction's index in it. `None` stands for the
/// pre-block changes.
type Step = (usize, Option<usize>);

/// The last trial of a step, if that missed nothing.
struct Trial {
    /// The trial's changes, without what it only read.
    changes: Overlay,
    is_verified: bool,
}

pub(super) struct Rounds<E: TxInspector> {
    pub(super) loaded: LoadedState,
    profile: Arc<dyn ChainProfile>,
    pub(super) blocks: Vec<PreparedBlock>,
    trial_rules: Vec<Rules>,
    inspector: Arc<E>,
    steps: Vec<Step>,
    trials: Vec<Option<Trial>>,
    /// The first step that is not final.
    next: usize,
    /// The changes of the blocks before the current one. `verified` has those of the current
    /// block's final steps.
    carried: Overlay,
    pub(super) verified: Overlay,
    pub(super) results: Vec<Vec<Replayed<E::Finding>>>,
    /// The error of a block's pre-block changes, if they failed.
    pub(super) failure: Option<ExecError>,
}

struct Run<F> {
    outcome: Result<Option<Replayed<F>>, ExecError>,
    changes: EvmState,
    /// The keys that the inspector read, if its finding depends on state.
    inspector_reads: Vec<StateKey>,
}

impl<F> Run<F> {
    fn is_verified(&self) -> bool {
        matches!(self.outcome, Ok(None | Some(Replayed::Verified(_))))
    }
}

impl<E: TxInspector> Rounds<E> {
    /// Prepares to execute `blocks`, which must be consecutive and not empty.
    pub(super) fn new(
        history: History,
        profile: Arc<dyn ChainProfile>,
        codes: Arc<CodeCache>,
        blocks: Vec<PreparedBlock>,
        inspector: Arc<E>,
    ) -> Self {
        let mut loaded = LoadedState::new(history, codes, blocks[0].block.header.parent());
        for PreparedBlock {
            block,
            changed_at_end,
            witness,
            ..
        } in &blocks
        {
            loaded.load_witness(block.header.parent().number, witness);
            loaded.push_block(
                block.header.id(),
                changed_at_end.as_deref().unwrap_or_default(),
            );
        }
        let lenient = |prepared: &PreparedBlock| {
            let mut rules = prepared.rules.clone();
            // Earlier trials may have got the sender's nonce or funds wrong.
            rules.cfg.disable_nonce_check = true;
            rules.cfg.disable_balance_check = true;
            rules
        };
        let steps_of = |(block_index, prepared): (usize, &PreparedBlock)| {
            let pre_block =
                (!prepared.block.transactions.is_empty() || blocks.len() > 1).then_some(None);
            pre_block
                .into_iter()
                .chain((0..prepared.inspected.end).map(Some))
                .map(move |index| (block_index, index))
        };
        let steps: Vec<_> = blocks.iter().enumerate().flat_map(steps_of).collect();
        Self {
            trial_rules: blocks.iter().map(lenient).collect(),
            results: blocks.iter().map(|_| Vec::new()).collect(),
            trials: steps.iter().map(|_| None).collect(),
            next: 0,
            verified: Overlay::default(),
            carried: Overlay::default(),
            failure: None,
            loaded,
            profile,
            blocks,
            inspector,
            steps,
        }
    }

    /// Turns the keys that a block is likely to need into guessed reads, leaving out those in its
    /// witness.
    pub(super) fn guesses(&self, block_index: usize, keys: Vec<StateKey>) -> Vec<Read> {
        let PreparedBlock { block, witness, .. } = &self.blocks[block_index];
        let parent = block.header.parent().number;
        let keys = keys
            .into_iter()
            .filter(|key| !witness.values.contains_key(key));
        keys.map(|key| {
            self.loaded
                .read(self.loaded.source(parent, key), key, Need::Guess)
        })
        .collect()
    }

    pub(super) fn not_yet_requested(&self, reads: Vec<Read>) -> Vec<Read> {
        self.loaded.not_yet_requested(reads)
    }

    pub(super) fn round_trips(&self) -> u32 {
        self.loaded.rounds
    }

    /// Takes a round's results and executes as far as they allow. Returns the reads of the next
    /// round, which are none once every step is final. If `prefetch` has any reads, they are used
    /// in place of trials.
    pub(super) fn advance(&mut self, fetched: Fetched, prefetch: Vec<Read>) -> Vec<Read> {
        self.loaded.insert_fetched(fetched);
        while let Some(&step @ (block_index, _)) = self.steps.get(self.next) {
            let PreparedBlock { block, rules, .. } = &self.blocks[block_index];
            let spec = rules.spec();
            let attempt = self
                .loaded
                .attempt(block.header.parent().number, &self.carried, true);
            let before = self.verified.over(&attempt);
            let mut run = self.run(step, rules, &before);
            // Only a lone block is diagnosed, since one that diverges on carried state is run again
            // alone.
            if let (
                Ok(Some(Replayed::Diverged {
                    divergence, cause, ..
                })),
                Some(index),
            ) = (&mut run.outcome, step.1)
                && self.blocks.len() == 1
                && !attempt.has_missed()
            {
                let mined = MinedTransaction {
                    profile: &*self.profile,
                    pair: &block.transactions[index],
                    before: &before,
                };
                *cause = mined.cause(&block.header, rules, divergence);
            }
            if attempt.has_missed() {
                let mut wanted = attempt.wanted();
                if !prefetch.is_empty() {
                    wanted.extend(prefetch);
                    return self.loaded.not_yet_requested(wanted);
                }
                let mut speculative = Overlay::default();
                speculative.commit(&run.changes, spec);
                wanted.extend(self.run_trials(speculative));
                return self.loaded.next_round(wanted);
            }
            let prepared = &mut self.blocks[block_index];
            prepared.has_new_state |= attempt.add_to_witness(&mut prepared.witness);
            let is_verified = run.is_verified();
            if let Ok(Some(Replayed::Verified(Some(finding)))) = &mut run.outcome {
                self.inspector.settle(finding);
            }
            match run.outcome {
                Ok(replayed) => self.results[block_index].extend(replayed),
                Err(error) => self.failure = Some(error),
            }
            prepared.inspector_reads.extend(run.inspector_reads);
            if let Some(index) = step.1 {
                prepared
                    .balances
                    .note(prepared.block.transactions[index].0.from, &run.changes);
            }
            self.verified.commit(&run.changes, spec);
            self.trials[self.next] = None;
            // The true changes of a transaction that diverges are unknown, so nothing after it can
            // run.
            self.next = if is_verified {
                self.next + 1
            } else {
                self.steps.len()
            };
            if self
                .steps
                .get(self.next)
                .is_none_or(|step| step.0 != block_index)
            {
                self.end_block(block_index);
            }
        }
        Vec::new()
    }

    fn end_block(&mut self, block_index: usize) {
        if self.blocks.len() > 1 {
            self.carried.extend(&mem::take(&mut self.verified));
            self.blocks[block_index]
                .changed_at_end
                .iter()
                .flatten()
                .for_each(|address| self.carried.forget(address));
        }
    }

    /// Runs the steps after the blocked one as trials, and returns what they missed.
    fn run_trials(&mut self, mut speculative: Overlay) -> Vec<Read> {
        let mut wanted = Vec::new();
        let mut gas = 0_u64;
        let current = self.steps[self.next].0;
        for position in self.next + 1..self.steps.len() {
            let step @ (block_index, index) = self.steps[position];
            let block = &self.blocks[block_index].block;
            let rules = &self.trial_rules[block_index];
            gas = gas.saturating_add(index.map_or(0, |index| block.transactions[index].1.gas_used));
            let is_near = block_index == current;
            if !is_near && (current == 0 || gas > MAX_GAS_AHEAD) {
                break;
            }
            // In a later block, even a trial that differs from its receipt has shown most of what
            // it reads.
            if let Some(trial) = self.trials[position]
                .as_ref()
                .filter(|trial| trial.is_verified || !is_near)
            {
                speculative.extend(&trial.changes);
                continue;
            }
            let mut attempt =
                self.loaded
                    .attempt(block.header.parent().number, &self.carried, false);
            attempt.uses_large_placeholder |= !is_near;
            let run = self.run(
                step,
                rules,
                &speculative.over(&self.verified.over(&attempt)),
            );
            let mut changes = Overlay::default();
            changes.commit(&run.changes, rules.spec());
            speculative.extend(&changes);
            self.trials[position] = (!attempt.has_missed()).then(|| Trial {
                changes,
                is_verified: run.is_verified(),
            });
            wanted.extend(attempt.wanted());
        }
        wanted
    }

    fn run(
        &self,
        (block_index, index): Step,
        rules: &Rules,
        before: &dyn State,
    ) -> Run<E::Finding> {
        let PreparedBlock {
            block, inspected, ..
        } = &self.blocks[block_index];
        let ended = |outcome, changes| Run {
            outcome,
            changes,
            inspector_reads: Vec::new(),
        };
        let Some(index) = index else {
            return match self.profile.begin_block(&block.header, rules, before) {
                Ok(changes) => ended(Ok(None), changes),
                Err(error) => ended(Err(error), EvmState::default()),
            };
        };
        let profile = &*self.profile;
        let pair @ (transaction, receipt) = &block.transactions[index];
        let is_examined = inspected.contains(&index);
        let wants_journal =
            |calls: &CallTree| is_examined && self.inspector.wants_journal(calls, &receipt.logs);
        let (execution, relaxed) = match (MinedTransaction {
            profile,
            pair,
            before,
        })
        .replay(rules, &wants_journal)
        {
            Ok((Comparison::Same(execution), relaxed)) => (execution, relaxed),
            Ok((Comparison::Different(divergence, execution), _)) => {
                let (calls, changes) = execution
                    .map(|execution| (execution.calls, execution.changes))
                    .unwrap_or_default();
                return ended(
                    Ok(Some(Replayed::Diverged {
                        divergence,
                        cause: String::new(),
                        calls,
                    })),
                    changes,
                );
            }
            Err(error) => return ended(Ok(Some(Replayed::Failed(error))), EvmState::default()),
        };
        let rules = relaxed.as_ref().unwrap_or(rules);
        let before = ReadTracker {
            state: before,
            keys: RefCell::default(),
        };
        let tx = Executed {
            rules,
            profile,
            transaction,
            index,
            earlier: &block.transactions[..index],
            execution: &execution,
            before: &before,
        };
        let finding = is_examined.then(|| self.inspector.inspect(&tx));
        let inspector_reads = if finding.as_ref().is_some_and(E::depends_on_state) {
            before.keys.take()
        } else {
            Vec::new()
        };
        Run {
            outcome: Ok(Some(Replayed::Verified(finding))),
            changes: execution.changes,
            inspector_reads,
        }
    }
}

/// A state that records the keys that are read from it.
struct ReadTracker<'a> {
    state: &'a dyn State,
    keys: RefCell<Vec<StateKey>>,
}

impl State for ReadTracker<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.shadowed(StateKey::Nonce(address));
        self.state.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.shadowed(StateKey::Account(address));
        self.state.account(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.shadowed(StateKey::Slot(address, slot));
        self.state.storage(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.state.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.keys.borrow_mut().push(key);
    }
}
