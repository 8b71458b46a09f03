//! The progress of consecutive blocks between round trips.
//!
//! Steps become final in order, each once it runs on verified state without a miss. Those ahead run as trials, on
//! placeholders and on each other's doubtful changes, only to learn what they read. What a block changes is carried
//! into the next, so each value is fetched once.

use std::{cell::RefCell, mem, ops::Range, sync::Arc};

use alloy_primitives::{Address, B256, U256, map::HashSet};
use chaintape_history::{Block, History, Need, Read, StateKey, Witness};
use revm::state::{AccountInfo, EvmState};

use super::{
    balances::Balances,
    codes::Codes,
    inspector::{Executed, Replayed, TxInspector},
    loaded::{Fetched, Loaded},
    mined::{Compared, Mined},
};
use crate::{CallTree, ChainProfile, ExecError, Overlay, Rules, State, StateError};

/// Trials reach this far ahead, but only once the first block has loaded what most transactions read. Before that they
/// would leave each other little but wrong changes.
const MAX_GAS_AHEAD: u64 = 500_000_000;

/// A block, ready to run.
#[derive(Clone)]
pub(super) struct Ready {
    pub(super) block: Arc<Block>,
    pub(super) rules: Rules,
    /// The accounts that change at its end, outside its transactions, if they are known.
    pub(super) renewed: Option<Vec<Address>>,
    /// The transactions to examine. Those before them run too, and those after them do not.
    pub(super) examined: Range<usize>,
    /// What the store has of the state before it, and then also what it has read.
    pub(super) witness: Witness,
    /// Whether the witness has more than the store does.
    pub(super) has_news: bool,
    /// What was read of the state before it for findings that rest on state.
    pub(super) rests_on: HashSet<StateKey>,
    /// What its transactions have left so far.
    pub(super) balances: Balances,
}

/// A block's place among the others, and a transaction's in the block. With none, what precedes the first.
type Step = (usize, Option<usize>);

/// The last trial of a step, if that missed nothing.
struct Trial {
    /// Only what it changed.
    changes: Overlay,
    is_verified: bool,
}

pub(super) struct Rounds<E: TxInspector> {
    pub(super) loaded: Loaded,
    profile: Arc<dyn ChainProfile>,
    pub(super) blocks: Vec<Ready>,
    trial_rules: Vec<Rules>,
    inspector: Arc<E>,
    steps: Vec<Step>,
    trials: Vec<Option<Trial>>,
    /// The first step that is not final.
    next: usize,
    /// The changes of the blocks before the current one, and of its final steps.
    carried: Overlay,
    pub(super) verified: Overlay,
    pub(super) finals: Vec<Vec<Replayed<E::Finding>>>,
    /// Why what precedes a block's first transaction failed.
    pub(super) failure: Option<ExecError>,
}

struct Run<F> {
    outcome: Result<Option<Replayed<F>>, ExecError>,
    changes: EvmState,
    /// What the inspector read, if its finding rests on state.
    rests_on: Vec<StateKey>,
}

impl<F> Run<F> {
    fn is_verified(&self) -> bool {
        matches!(self.outcome, Ok(None | Some(Replayed::Verified(_))))
    }
}

impl<E: TxInspector> Rounds<E> {
    /// `blocks` are consecutive, and there is at least one.
    pub(super) fn new(
        history: History,
        profile: Arc<dyn ChainProfile>,
        codes: Arc<Codes>,
        blocks: Vec<Ready>,
        inspector: Arc<E>,
    ) -> Self {
        let mut loaded = Loaded::new(history, codes, blocks[0].block.header.parent());
        for Ready {
            block,
            renewed,
            witness,
            ..
        } in &blocks
        {
            loaded.recall(block.header.parent().number, witness);
            loaded.follow(block.header.id(), renewed.as_deref().unwrap_or_default());
        }
        let lenient = |ready: &Ready| {
            let mut rules = ready.rules.clone();
            // Earlier trials may have got the sender's nonce or funds wrong.
            (
                rules.cfg.disable_nonce_check,
                rules.cfg.disable_balance_check,
            ) = (true, true);
            rules
        };
        let steps_of = |(place, ready): (usize, &Ready)| {
            let prelude =
                (!ready.block.transactions.is_empty() || blocks.len() > 1).then_some(None);
            prelude
                .into_iter()
                .chain((0..ready.examined.end).map(Some))
                .map(move |index| (place, index))
        };
        let steps: Vec<_> = blocks.iter().enumerate().flat_map(steps_of).collect();
        Self {
            trial_rules: blocks.iter().map(lenient).collect(),
            finals: blocks.iter().map(|_| Vec::new()).collect(),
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

    /// The reads of keys that the block at this place is likely to need, unless they are loaded.
    pub(super) fn guesses(&self, place: usize, keys: Vec<StateKey>) -> Vec<Read> {
        let Ready { block, witness, .. } = &self.blocks[place];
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

    pub(super) fn unasked(&self, reads: Vec<Read>) -> Vec<Read> {
        self.loaded.unasked(reads)
    }

    pub(super) fn round_trips(&self) -> u32 {
        self.loaded.rounds
    }

    /// Goes as far as the state allows once this has arrived. Returns what to fetch next, which is nothing at the end.
    /// If some reads are `foreseen`, they take the place of trials.
    pub(super) fn advance(&mut self, fetched: Fetched, foreseen: Vec<Read>) -> Vec<Read> {
        self.loaded.learn(fetched);
        while let Some(&step @ (place, _)) = self.steps.get(self.next) {
            let Ready { block, rules, .. } = &self.blocks[place];
            let spec = rules.spec();
            let attempt = self
                .loaded
                .attempt(block.header.parent().number, &self.carried, true);
            let before = self.verified.over(&attempt);
            let mut run = self.run(step, rules, &before);
            // On carried state a block that differs runs again by itself.
            if let (
                Ok(Some(Replayed::Diverged {
                    divergence, cause, ..
                })),
                Some(index),
            ) = (&mut run.outcome, step.1)
                && self.blocks.len() == 1
                && !attempt.has_missed()
            {
                let mined = Mined {
                    profile: &*self.profile,
                    pair: &block.transactions[index],
                    before: &before,
                };
                *cause = mined.cause(&block.header, rules, divergence);
            }
            if attempt.has_missed() {
                let mut wanted = attempt.wanted();
                if !foreseen.is_empty() {
                    wanted.extend(foreseen);
                    return self.loaded.unasked(wanted);
                }
                let mut doubtful = Overlay::default();
                doubtful.commit(&run.changes, spec);
                wanted.extend(self.try_ahead(doubtful));
                return self.loaded.next_round(wanted);
            }
            let ready = &mut self.blocks[place];
            ready.has_news |= attempt.testify(&mut ready.witness);
            let is_verified = run.is_verified();
            if let Ok(Some(Replayed::Verified(Some(finding)))) = &mut run.outcome {
                self.inspector.settle(finding);
            }
            match run.outcome {
                Ok(replayed) => self.finals[place].extend(replayed),
                Err(error) => self.failure = Some(error),
            }
            ready.rests_on.extend(run.rests_on);
            if let Some(index) = step.1 {
                ready
                    .balances
                    .note(ready.block.transactions[index].0.from, &run.changes);
            }
            self.verified.commit(&run.changes, spec);
            self.trials[self.next] = None;
            // Nobody knows what a transaction that differs has really changed.
            self.next = if is_verified {
                self.next + 1
            } else {
                self.steps.len()
            };
            if self.steps.get(self.next).is_none_or(|step| step.0 != place) {
                self.end_block(place);
            }
        }
        Vec::new()
    }

    fn end_block(&mut self, place: usize) {
        if self.blocks.len() > 1 {
            self.carried.extend(&mem::take(&mut self.verified));
            self.blocks[place]
                .renewed
                .iter()
                .flatten()
                .for_each(|address| self.carried.forget(address));
        }
    }

    /// Runs the steps after the next one as trials, and returns what they missed.
    fn try_ahead(&mut self, mut doubtful: Overlay) -> Vec<Read> {
        let mut wanted = Vec::new();
        let mut gas = 0_u64;
        let current = self.steps[self.next].0;
        for position in self.next + 1..self.steps.len() {
            let step @ (place, index) = self.steps[position];
            let block = &self.blocks[place].block;
            let rules = &self.trial_rules[place];
            gas = gas.saturating_add(index.map_or(0, |index| block.transactions[index].1.gas_used));
            let is_near = place == current;
            if !is_near && (current == 0 || gas > MAX_GAS_AHEAD) {
                break;
            }
            // In a later block, even a trial that differs from its receipt has shown most of what it reads.
            if let Some(trial) = self.trials[position]
                .as_ref()
                .filter(|trial| trial.is_verified || !is_near)
            {
                doubtful.extend(&trial.changes);
                continue;
            }
            let mut attempt =
                self.loaded
                    .attempt(block.header.parent().number, &self.carried, false);
            attempt.is_bold |= !is_near;
            let run = self.run(step, rules, &doubtful.over(&self.verified.over(&attempt)));
            let mut changes = Overlay::default();
            changes.commit(&run.changes, rules.spec());
            doubtful.extend(&changes);
            self.trials[position] = (!attempt.has_missed()).then(|| Trial {
                changes,
                is_verified: run.is_verified(),
            });
            wanted.extend(attempt.wanted());
        }
        wanted
    }

    fn run(&self, (place, index): Step, rules: &Rules, before: &dyn State) -> Run<E::Finding> {
        let Ready {
            block, examined, ..
        } = &self.blocks[place];
        let ended = |outcome, changes| Run {
            outcome,
            changes,
            rests_on: Vec::new(),
        };
        let Some(index) = index else {
            return match self.profile.begin_block(&block.header, rules, before) {
                Ok(changes) => ended(Ok(None), changes),
                Err(error) => ended(Err(error), EvmState::default()),
            };
        };
        let profile = &*self.profile;
        let pair @ (transaction, receipt) = &block.transactions[index];
        let is_examined = examined.contains(&index);
        let wants_journal =
            |calls: &CallTree| is_examined && self.inspector.wants_journal(calls, &receipt.logs);
        let (execution, bent) = match (Mined {
            profile,
            pair,
            before,
        })
        .replay(rules, &wants_journal)
        {
            Ok((Compared::Same(execution), bent)) => (execution, bent),
            Ok((Compared::Different(divergence, execution), _)) => {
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
        let rules = bent.as_ref().unwrap_or(rules);
        let before = Noting {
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
        let finding = is_examined.then(|| self.inspector.examine(&tx));
        let rests_on = if finding.as_ref().is_some_and(E::rests_on_state) {
            before.keys.take()
        } else {
            Vec::new()
        };
        Run {
            outcome: Ok(Some(Replayed::Verified(finding))),
            changes: execution.changes,
            rests_on,
        }
    }
}

/// A state that notes the keys that are read from it.
struct Noting<'a> {
    state: &'a dyn State,
    keys: RefCell<Vec<StateKey>>,
}

impl State for Noting<'_> {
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
