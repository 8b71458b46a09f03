//! The progress of a stretch of blocks between round trips.
//!
//! Steps become final in order, each once it runs on verified state without a miss. Those ahead run as trials, on
//! placeholders and on each other's doubtful changes, only to learn what they read.

use std::{cell::RefCell, mem, sync::Arc};

use alloy_primitives::{Address, map::HashSet};
use chaintape_core::{Block, StateAfter, StateKey};
use revm::state::EvmState;

use super::{
    BlockReplay, Examiner, Executed, ReplayError, Replayed,
    audit::{Claim, Noting, claims, loaded_by, pointers},
    loaded::{Loaded, Wanted},
};
use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Overlay, Rules, State};

/// Trials reach this far ahead, but only once the first block has loaded what most transactions read. Before that they
/// would leave each other little but wrong changes.
const MOST_GAS_AHEAD: u64 = 500_000_000;

/// A block, ready to run.
pub(super) struct Ready {
    pub(super) block: Block,
    pub(super) rules: Rules,
    /// The accounts that change at its end, outside its transactions.
    pub(super) renewed: Vec<Address>,
    /// What the receipts of the whole block add up to.
    listed_gas: u64,
}

impl Ready {
    pub(super) fn new(block: Block, rules: Rules, renewed: Vec<Address>) -> Self {
        let listed_gas =
            block.transactions.iter().fold(0, |sum: u64, (_, receipt)| sum.saturating_add(receipt.gas_used));
        Self { block, rules, renewed, listed_gas }
    }
}

/// A block's place in the stretch, and a transaction's in the block. With none, what precedes the first.
type Step = (usize, Option<usize>);

/// The last trial of a step, if that missed nothing.
struct Trial {
    /// Only what it changed.
    changes: Overlay,
    is_verified: bool,
}

pub(super) struct Rounds<E: Examiner> {
    pub(super) loaded: Loaded,
    profile: Arc<dyn ChainProfile>,
    blocks: Vec<Ready>,
    trial_rules: Vec<Rules>,
    examiner: Arc<E>,
    first_examined: usize,
    steps: Vec<Step>,
    trials: Vec<Option<Trial>>,
    /// The first step that is not final.
    next: usize,
    /// The changes of the blocks before the current one, and of its final steps.
    carried: Overlay,
    verified: Overlay,
    finals: Vec<Vec<Replayed<E::Finding>>>,
    /// What the examiner has read in this block, and what its transactions have loaded in any.
    examined: HashSet<StateKey>,
    loaded_by_examined: HashSet<StateKey>,
    pub(super) claims: Vec<Claim>,
}

struct Run<F> {
    outcome: Result<Option<Replayed<F>>, ExecError>,
    changes: EvmState,
    /// What the examiner read, if its finding rests on carried state.
    examined: Option<Vec<StateKey>>,
    /// Otherwise, the slots that decided what it called.
    pointers: Vec<StateKey>,
}

impl<F> Run<F> {
    fn is_verified(&self) -> bool {
        matches!(self.outcome, Ok(None | Some(Replayed::Verified(_))))
    }
}

impl<E: Examiner> Rounds<E> {
    pub(super) fn new(
        loaded: Loaded,
        profile: Arc<dyn ChainProfile>,
        blocks: Vec<Ready>,
        examiner: Arc<E>,
        first_examined: usize,
    ) -> Self {
        let lenient = |ready: &Ready| {
            let mut rules = ready.rules.clone();
            // Earlier trials may have got the sender's nonce or funds wrong.
            (rules.cfg.disable_nonce_check, rules.cfg.disable_balance_check) = (true, true);
            rules
        };
        let steps_of = |(place, ready): (usize, &Ready)| {
            let count = ready.block.transactions.len();
            let prelude = (count > 0 || blocks.len() > 1).then_some(None);
            prelude.into_iter().chain((0..count).map(Some)).map(move |index| (place, index))
        };
        let steps: Vec<_> = blocks.iter().enumerate().flat_map(steps_of).collect();
        Self {
            trial_rules: blocks.iter().map(lenient).collect(),
            finals: blocks.iter().map(|_| Vec::new()).collect(),
            trials: steps.iter().map(|_| None).collect(),
            next: 0,
            verified: Overlay::default(),
            carried: Overlay::default(),
            examined: HashSet::default(),
            loaded_by_examined: HashSet::default(),
            claims: Vec::new(),
            loaded,
            profile,
            blocks,
            examiner,
            first_examined,
            steps,
        }
    }

    /// Goes as far as the loaded state allows. Returns what to fetch next, which is nothing once it is done.
    pub(super) fn advance(&mut self) -> Result<Wanted, ReplayError> {
        while let Some(&step @ (place, _)) = self.steps.get(self.next) {
            let Ready { block, rules, .. } = &self.blocks[place];
            let attempt = self.loaded.attempt(block.header.number, true);
            let run = self.run(step, rules, &self.verified.over(&self.carried.over(&attempt)));
            if attempt.has_missed() {
                let mut doubtful = Overlay::default();
                doubtful.commit(&run.changes, rules.spec());
                return Ok(attempt.wanted().chain(self.try_ahead(doubtful)).collect());
            }
            attempt.confirm();
            let is_verified = run.is_verified();
            self.finals[place].extend(run.outcome.map_err(ReplayError::Prelude)?);
            if let Some(examined) = run.examined {
                self.examined.extend(examined);
                self.loaded_by_examined.extend(loaded_by(&run.changes));
            }
            self.loaded_by_examined.extend(run.pointers);
            self.verified.commit(&run.changes, rules.spec());
            self.trials[self.next] = None;
            // Nobody knows what a transaction that differs has really changed.
            self.next = if is_verified { self.next + 1 } else { self.steps.len() };
            if self.blocks.len() > 1 && self.steps.get(self.next).is_none_or(|step| step.0 != place) {
                self.end_block(place);
            }
        }
        Ok(Vec::new())
    }

    fn end_block(&mut self, place: usize) {
        let Ready { block, renewed, .. } = &self.blocks[place];
        let (number, mut keys) = (block.header.number, mem::take(&mut self.examined));
        if place + 1 == self.blocks.len() {
            // What is read afresh after some block is not carried this far.
            keys.extend(
                self.loaded_by_examined
                    .drain()
                    .filter(|&key| self.loaded.source(number, key) == self.loaded.source(0, key)),
            );
        }
        let at = StateAfter(number.saturating_sub(1));
        self.claims.extend(claims(at, keys, &self.carried.over(&self.loaded.attempt(number, false))));
        self.carried.extend(&mem::take(&mut self.verified));
        renewed.iter().for_each(|address| self.carried.forget(address));
    }

    /// Runs the steps after the next one as trials, and returns what they missed.
    fn try_ahead(&mut self, mut doubtful: Overlay) -> Wanted {
        let (mut wanted, mut gas, current) = (Vec::new(), 0_u64, self.steps[self.next].0);
        for position in self.next + 1..self.steps.len() {
            let step @ (place, index) = self.steps[position];
            let (block, rules) = (&self.blocks[place].block, &self.trial_rules[place]);
            gas = gas.saturating_add(index.map_or(0, |index| block.transactions[index].1.gas_used));
            let is_near = place == current;
            if !is_near && (current == 0 || gas > MOST_GAS_AHEAD) {
                break;
            }
            // In a later block, even a trial that differs from its receipt has shown most of what it reads.
            if let Some(trial) = self.trials[position].as_ref().filter(|trial| trial.is_verified || !is_near) {
                doubtful.extend(&trial.changes);
                continue;
            }
            let attempt = self.loaded.attempt(block.header.number, false);
            let run = self.run(step, rules, &doubtful.over(&self.verified.over(&self.carried.over(&attempt))));
            let mut changes = Overlay::default();
            changes.commit(&run.changes, rules.spec());
            doubtful.extend(&changes);
            self.trials[position] = (!attempt.has_missed()).then(|| Trial { changes, is_verified: run.is_verified() });
            wanted.extend(attempt.wanted());
        }
        wanted
    }

    fn run(&self, (place, index): Step, rules: &Rules, before: &dyn State) -> Run<E::Finding> {
        let block = &self.blocks[place].block;
        let ended = |outcome| Run { outcome, changes: EvmState::default(), examined: None, pointers: Vec::new() };
        let Some(index) = index else {
            return match self.profile.begin_block(&block.header, rules, before) {
                Ok(changes) => Run { changes, ..ended(Ok(None)) },
                Err(error) => ended(Err(error)),
            };
        };
        let mined @ (transaction, receipt) = &block.transactions[index];
        let is_examined = index >= self.first_examined;
        let wants_journal = |calls: &CallTree| is_examined && self.examiner.wants_journal(calls, &receipt.logs);
        let execution =
            match Execution::run(rules, before, &wants_journal, &|machine| self.profile.transact(machine, transaction))
            {
                Ok(execution) => execution,
                Err(ExecError::Invalid(reason)) => {
                    return ended(Ok(Some(Replayed::Diverged {
                        divergence: Divergence::refused(&reason),
                        calls: CallTree::default(),
                    })));
                }
                Err(error) => return ended(Ok(Some(Replayed::Failed(error)))),
            };
        let divergence = Divergence::between(receipt, &execution)
            .map_or_else(|| self.profile.verify(rules, mined, before), |found| Ok(Some(found)));
        let (mut examined, mut followed) = (None, Vec::new());
        let outcome = match divergence {
            Err(error) => Replayed::Failed(error),
            Ok(Some(divergence)) => Replayed::Diverged { divergence, calls: execution.calls },
            Ok(None) => {
                let before = Noting { state: before, keys: RefCell::default() };
                let tx = Executed {
                    rules,
                    profile: &*self.profile,
                    transaction,
                    index,
                    execution: &execution,
                    before: &before,
                };
                let finding = is_examined.then(|| self.examiner.examine(&tx));
                if place > 0 && finding.as_ref().is_some_and(E::rests_on_state) {
                    examined = Some(before.keys.into_inner());
                } else if place > 0 && finding.as_ref().is_some_and(E::rests_on_calls) {
                    followed = pointers(&execution);
                }
                Replayed::Verified(finding)
            }
        };
        Run { outcome: Ok(Some(outcome)), changes: execution.changes, examined, pointers: followed }
    }

    pub(super) fn finish(self, rounds: u32) -> Vec<BlockReplay<E::Finding>> {
        let replay = |(Ready { block, rules, listed_gas, .. }, mut transactions): (Ready, Vec<_>)| {
            transactions.resize_with(block.transactions.len(), || Replayed::Unreached);
            BlockReplay { block, rules, transactions, rounds, listed_gas }
        };
        self.blocks.into_iter().zip(self.finals).map(replay).collect()
    }
}
