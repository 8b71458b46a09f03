//! One block's progress between round trips.
//!
//! Transactions become final in order, each once it runs on verified state without a miss. The rest run as trials,
//! on placeholders and on each other's doubtful changes, only to learn what they read.

use std::sync::Arc;

use chaintape_core::{Block, EvmHistory, Need, StateKey};
use revm::state::EvmState;

use super::{BlockReplay, Examiner, Executed, ReplayError, Replayed, loaded::Loaded};
use crate::{CallTree, ChainProfile, Divergence, ExecError, Execution, Overlay, Rules, State};

pub(super) struct Rounds<E: Examiner> {
    pub(super) loaded: Loaded,
    profile: Arc<dyn ChainProfile>,
    block: Block,
    rules: Rules,
    trial_rules: Rules,
    examiner: Arc<E>,
    first_examined: usize,
    has_begun: bool,
    /// The changes of the final transactions.
    verified: Overlay,
    finals: Vec<Replayed<E::Finding>>,
    /// The changes of each trial that missed nothing and matched its receipt, and so need not be repeated.
    settled: Vec<Option<EvmState>>,
}

struct Run<F> {
    outcome: Replayed<F>,
    changes: EvmState,
}

impl<E: Examiner> Rounds<E> {
    pub(super) fn new(
        history: Arc<dyn EvmHistory>,
        profile: Arc<dyn ChainProfile>,
        block: Block,
        rules: Rules,
        examiner: Arc<E>,
        first_examined: usize,
    ) -> Self {
        let mut trial_rules = rules.clone();
        // Earlier trials may have got the sender's nonce or funds wrong.
        (trial_rules.cfg.disable_nonce_check, trial_rules.cfg.disable_balance_check) = (true, true);
        Self {
            loaded: Loaded::new(history, &block.header),
            settled: vec![None; block.transactions.len()],
            has_begun: block.transactions.is_empty(),
            verified: Overlay::default(),
            finals: Vec::new(),
            profile,
            block,
            rules,
            trial_rules,
            examiner,
            first_examined,
        }
    }

    /// Goes as far as the loaded state allows. Returns what to fetch next, which is nothing once the block is done.
    pub(super) fn advance(&mut self) -> Result<Vec<(StateKey, Need)>, ReplayError> {
        let spec = self.rules.spec();
        if !self.has_begun {
            let attempt = self.loaded.attempt(true);
            let changes = self.profile.begin_block(&self.block.header, &self.rules, &attempt);
            if attempt.has_missed() {
                return Ok(attempt.wanted().chain(self.try_from(0, Overlay::default())).collect());
            }
            self.verified.commit(&changes.map_err(ReplayError::Prelude)?, spec);
            attempt.confirm();
            self.has_begun = true;
        }
        while self.finals.len() < self.block.transactions.len() {
            let index = self.finals.len();
            let attempt = self.loaded.attempt(true);
            let Run { outcome, changes } = self.run(index, &self.rules, &self.verified.over(&attempt));
            if attempt.has_missed() {
                let mut doubtful = Overlay::default();
                doubtful.commit(&changes, spec);
                return Ok(attempt.wanted().chain(self.try_from(index + 1, doubtful)).collect());
            }
            attempt.confirm();
            let is_verified = matches!(outcome, Replayed::Verified(_));
            self.finals.push(outcome);
            self.settled[index] = None;
            if is_verified {
                self.verified.commit(&changes, spec);
            } else {
                // Nobody knows what the real transaction changed.
                self.finals.resize_with(self.block.transactions.len(), || Replayed::Unreached);
            }
        }
        Ok(Vec::new())
    }

    /// Runs the transactions from `first` on as trials, and returns what they missed.
    fn try_from(&mut self, first: usize, mut doubtful: Overlay) -> Vec<(StateKey, Need)> {
        let mut wanted = Vec::new();
        for index in first..self.block.transactions.len() {
            if let Some(changes) = &self.settled[index] {
                doubtful.commit(changes, self.rules.spec());
                continue;
            }
            let attempt = self.loaded.attempt(false);
            let Run { outcome, changes } =
                self.run(index, &self.trial_rules, &doubtful.over(&self.verified.over(&attempt)));
            doubtful.commit(&changes, self.rules.spec());
            if matches!(outcome, Replayed::Verified(_)) && !attempt.has_missed() {
                self.settled[index] = Some(changes);
            }
            wanted.extend(attempt.wanted());
        }
        wanted
    }

    fn run(&self, index: usize, rules: &Rules, before: &dyn State) -> Run<E::Finding> {
        let (transaction, receipt) = &self.block.transactions[index];
        let is_examined = index >= self.first_examined;
        let wants_journal = |calls: &CallTree| is_examined && self.examiner.wants_journal(calls, &receipt.logs);
        let execution =
            match Execution::run(rules, before, &wants_journal, &|machine| self.profile.transact(machine, transaction))
            {
                Ok(execution) => execution,
                Err(ExecError::Invalid(reason)) => {
                    let outcome =
                        Replayed::Diverged { divergence: Divergence::refused(&reason), calls: CallTree::default() };
                    return Run { outcome, changes: EvmState::default() };
                }
                Err(error) => return Run { outcome: Replayed::Failed(error), changes: EvmState::default() },
            };
        let divergence = Divergence::between(receipt, &execution).map_or_else(
            || self.profile.verify(rules, &self.block.transactions[index], before),
            |found| Ok(Some(found)),
        );
        let outcome = match divergence {
            Err(error) => Replayed::Failed(error),
            Ok(Some(divergence)) => Replayed::Diverged { divergence, calls: execution.calls },
            Ok(None) => {
                let tx = Executed { rules, profile: &*self.profile, transaction, index, execution: &execution, before };
                Replayed::Verified(is_examined.then(|| self.examiner.examine(&tx)))
            }
        };
        Run { outcome, changes: execution.changes }
    }

    pub(super) fn finish(self, rounds: u32) -> BlockReplay<E::Finding> {
        BlockReplay { block: self.block, rules: self.rules, transactions: self.finals, rounds }
    }
}
