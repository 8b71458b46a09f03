//! The chain that a scenario's steps change.
//!
//! State is a stack: the backend, the set-up's changes, the finished steps' changes, and one
//! overlay for each step that is running. Steps nest through actions, so `old(...)` in any of them
//! reads the stack up to that step's [`Checkpoint`]. A step's overlay is merged into the one below
//! when the step ends.

use std::{borrow::Cow, collections::BTreeMap, mem, rc::Rc, sync::Arc};

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes, Log, U256, map::AddressSet};
use chaintape_checks::{
    Check, CheckContext, CheckKind, EvalContext, Expression, Flows, Holders, Run, Runs, Tracker,
    Value, Verdict, token_windows,
};
use chaintape_core::text::suggest;
use chaintape_evm::{
    ChainProfile, Ethereum, ExecError, Executed, Execution, LocalTransaction, Overlay, Rules, State,
};
use chaintape_history::{PastTransfer, Transaction, Transfer};

use super::Backend;
use crate::{
    Mismatch, Stop,
    handler::Host,
    model::{Bindings, Operand},
    stop::Cause,
};

/// A scenario's chain, with what its checks have seen so far. A clone is a snapshot.
#[derive(Clone)]
pub(crate) struct World {
    pub(crate) bindings: Arc<Bindings>,
    pub(super) backend: Rc<Backend>,
    pub(super) rules: Rules,
    /// The set-up's changes, which every scenario shares.
    base: Rc<Overlay>,
    /// The changes above `base`: those of finished steps, then one overlay for each running step.
    layers: Vec<Overlay>,
    /// The addresses of the actors and then the contracts, in the order of the scope's names.
    pub(crate) addresses: Vec<Address>,
    /// The names of the contracts that steps have deployed, which are last in `addresses`.
    pub(super) deployed: Vec<String>,
    /// The ABI of each contract that a step has deployed or upgraded.
    pub(super) new_abis: Vec<(Address, JsonAbi)>,
    /// The checks whose contract a `mayRevert` step reached before it reverted: the check's index,
    /// and the revert reason.
    pub(super) reverted_checks: BTreeMap<usize, String>,
    /// The values that the set-up captured.
    pub(super) setup_variables: Vec<Value>,
    /// The bindings' assertions, followed by their checks.
    pub(super) checks: Rc<Vec<Box<dyn Check>>>,
    /// The contracts whose code `--override` replaces.
    pub(super) patched: Vec<Address>,
    /// How often each check has had a verdict, and then how often each patch has run.
    pub(super) runs: Vec<Runs>,
    /// For each check, the reasons that part of it could run on none of its transactions so far.
    pub(super) absent_selectors: Vec<Option<Vec<String>>>,
    pub(super) flows: Flows,
    /// Tells which transactions change what a check reads.
    tracker: Rc<Tracker>,
    /// The accounts that may hold each token: those that its logs name, and those that were dealt
    /// some.
    pub(super) holdings: Vec<Holding>,
    logs: Vec<Log>,
    transactions: usize,
    /// The transactions of the current top-level step.
    pub(super) sent: Vec<Rc<(Transaction, Execution)>>,
    /// The failures of assertions and checks on those transactions.
    pub(super) check_failures: Vec<Mismatch>,
}

#[derive(Clone)]
pub(super) struct Holding {
    pub(super) token: Address,
    pub(super) holder: Address,
    pub(super) is_logged: bool,
}

/// The start of a step: the block's rules, and the lengths of the world's lists at that time.
pub(crate) struct Checkpoint {
    rules: Rules,
    layers: usize,
    logs: usize,
    holdings: usize,
    sent: usize,
}

/// Runs `work` on the state that `layers` give over `below`.
fn stacked<T>(layers: &[Overlay], below: &dyn State, work: impl FnOnce(&dyn State) -> T) -> T {
    match layers.split_first() {
        Some((first, rest)) => stacked(rest, &first.over(below), work),
        None => work(below),
    }
}

impl World {
    pub(super) fn new(bindings: Arc<Bindings>, backend: Backend) -> Self {
        let rules = backend.rules.clone();
        let layers = vec![Overlay::default()];
        let addresses = bindings.actors.clone();
        Self {
            bindings,
            backend: Rc::new(backend),
            rules,
            base: Rc::default(),
            layers,
            addresses,
            deployed: Vec::new(),
            new_abis: Vec::new(),
            reverted_checks: BTreeMap::new(),
            setup_variables: Vec::new(),
            checks: Rc::default(),
            patched: Vec::new(),
            runs: Vec::new(),
            absent_selectors: Vec::new(),
            flows: Flows::default(),
            tracker: Rc::default(),
            holdings: Vec::new(),
            logs: Vec::new(),
            transactions: 0,
            sent: Vec::new(),
            check_failures: Vec::new(),
        }
    }

    /// Starts the counts of the checks and patches at zero.
    pub(super) fn reset_runs(&mut self) {
        let checks = self.checks.iter().map(|check| check.runs());
        let patches = self.patched.iter().map(|&contract| {
            let address = format!("{contract:#x}");
            Runs::new(
                CheckKind::Patch,
                self.decoder().with_labels(&address),
                Vec::new(),
            )
        });
        self.runs = checks.chain(patches).collect();
    }

    /// Moves all changes into the shared base, so that the world is cheap to clone.
    pub(super) fn freeze(&mut self) {
        let changes = mem::replace(&mut self.layers, vec![Overlay::default()]);
        changes
            .iter()
            .for_each(|layer| Rc::make_mut(&mut self.base).extend(layer));
        self.logs = Vec::new();
        self.sent = Vec::new();
    }

    pub(super) fn begin(&mut self) -> Checkpoint {
        self.layers.push(Overlay::default());
        Checkpoint {
            rules: self.rules.clone(),
            layers: self.layers.len() - 1,
            logs: self.logs.len(),
            holdings: self.holdings.len(),
            sent: self.sent.len(),
        }
    }

    pub(super) fn end(&mut self, checkpoint: &Checkpoint) {
        for layer in self.layers.split_off(checkpoint.layers) {
            self.apply(&layer);
        }
    }

    pub(super) fn apply(&mut self, changes: &Overlay) {
        self.layers
            .last_mut()
            .into_iter()
            .for_each(|top| top.extend(changes));
    }

    /// Runs `work` on the current state. It may run more than once, so it must have no side
    /// effects.
    pub(super) fn with_state<T>(&self, work: impl Fn(&dyn State) -> T) -> Result<T, Stop> {
        Ok(self
            .backend
            .with_state(|state| stacked(&self.layers, &self.base.over(state), &work))?)
    }

    /// Like [`with_state`](Self::with_state), but with a context for expressions, in which `old`
    /// reads the state at `since`.
    pub(crate) fn with_context<T>(
        &self,
        since: Option<&Checkpoint>,
        variables: &[Value],
        work: impl Fn(&EvalContext<'_>) -> T,
    ) -> Result<T, Stop> {
        let (earlier, later) = self
            .layers
            .split_at(since.map_or(self.layers.len(), |checkpoint| checkpoint.layers));
        let last = since.and_then(|checkpoint| self.sent.get(checkpoint.sent..)?.last());
        let sent = since
            .and_then(|checkpoint| self.sent.get(checkpoint.sent..))
            .unwrap_or_default();
        let calls: Vec<_> = sent.iter().map(|sent| sent.1.calls.frames()).collect();
        let holders = |token| {
            self.holders(
                token,
                since.map_or(self.holdings.len(), |checkpoint| checkpoint.holdings),
            )
        };
        let with_context = |before: &dyn State| {
            stacked(later, before, |state| {
                work(&EvalContext {
                    rules: &self.rules,
                    state,
                    earlier: (
                        since.map_or(&self.rules, |checkpoint| &checkpoint.rules),
                        before,
                    ),
                    logs: since.map_or(&[], |checkpoint| &self.logs[checkpoint.logs..]),
                    calls: &calls,
                    holders: Holders::Listed(&holders),
                    frame: None,
                    earlier_logs: &[],
                    whole: None,
                    transaction: last.map(|sent| (&sent.0, &sent.1)),
                    addresses: &self.addresses,
                    variables,
                })
            })
        };
        Ok(self
            .backend
            .with_state(|state| stacked(earlier, &self.base.over(state), with_context))?)
    }

    /// Lists everyone who has held `token`, except those who are named only by logs from index
    /// `from` of `holdings` on.
    fn holders(&self, token: Address, from: usize) -> Result<Vec<Address>, String> {
        let mut holders = self.backend.holders(token)?;
        let mut seen = AddressSet::from_iter(holders.iter().copied());
        let own = self
            .holdings
            .iter()
            .enumerate()
            .filter(|(place, own)| own.token == token && (*place < from || !own.is_logged));
        holders.extend(
            own.map(|(_, own)| own.holder)
                .filter(|&holder| seen.insert(holder)),
        );
        Ok(holders)
    }

    pub(super) fn value(&self, operand: &Operand, variables: &[Value]) -> Result<Value, Stop> {
        self.with_context(None, variables, |context| {
            operand.expression.evaluate(context)
        })?
        .map_err(|cause| Stop::at(&operand.node, cause.into()))
    }

    pub(super) fn address(&self, operand: &Operand, variables: &[Value]) -> Result<Address, Stop> {
        Ok(Address::from_word(
            self.value(operand, variables)?.word()?.into(),
        ))
    }

    /// Evaluates an operand as a `uint256`. No operand means zero.
    pub(super) fn amount(
        &self,
        operand: Option<&Operand>,
        variables: &[Value],
    ) -> Result<U256, Stop> {
        let Some(operand) = operand else {
            return Ok(U256::ZERO);
        };
        let value = self.value(operand, variables)?;
        let amount = value.word().ok().filter(|&word| Value::from(word) == value);
        amount.ok_or_else(|| {
            Stop::at(
                &operand.node,
                format!("this is {value}, but must be from 0 to 2^256 - 1"),
            )
        })
    }

    pub(super) fn has_code(&self, address: Address) -> Result<bool, Stop> {
        Ok(self
            .with_state(|state| state.account(address))??
            .is_some_and(|account| !account.is_empty_code_hash()))
    }

    pub(crate) fn send(&mut self, local: &LocalTransaction) -> Result<Bytes, Stop> {
        let LocalTransaction {
            from,
            to,
            data,
            value,
            gas,
        } = local.clone();
        let rules = self.rules.clone();
        let with_journal = !self.checks.is_empty();
        if !value.is_zero()
            && let has = self
                .with_state(|state| state.account(from))??
                .unwrap_or_default()
                .balance
            && has < value
        {
            let reason = format!(
                "{from:#x} has {has} wei, which is too little to send {value}; give it ether"
            );
            return Err(Stop(Cause::Unaffordable(reason)));
        }
        // An assertion may execute the transaction again, so it gets the form in which Ethereum's
        // profile runs one that pays no fee.
        let nonce = Some(Default::default());
        let gas_price = Some(Default::default());
        let transaction = Transaction {
            from,
            to,
            input: data,
            value,
            gas,
            nonce,
            gas_price,
            ..Transaction::default()
        };
        let profile = Ethereum::new(rules.cfg.chain_id, None);
        let free = LocalTransaction::rules(&rules);
        self.execute(transaction, (&profile, &free), |state| {
            local.run(&rules, state, with_journal)
        })
    }

    pub(super) fn send_original(&mut self) -> Result<Bytes, Stop> {
        let backend = self.backend.clone();
        let rules = self.rules.clone();
        let (tx, _) = backend
            .original
            .as_ref()
            .ok_or_else(|| String::from("the fork stops before no transaction"))?;
        self.execute(tx.clone(), (&*backend.profile, &rules), |state| {
            Execution::of(&*backend.profile, &rules, state, tx, &|_| true)
        })
    }

    fn execute(
        &mut self,
        transaction: Transaction,
        (profile, rules): (&dyn ChainProfile, &Rules),
        run: impl Fn(&dyn State) -> Result<Execution, ExecError>,
    ) -> Result<Bytes, Stop> {
        let execution = self.with_state(run)??;
        let verdicts = self.with_state(|before| {
            self.run_checks(&Executed {
                rules,
                profile,
                transaction: &transaction,
                index: self.transactions,
                earlier: &[],
                execution: &execution,
                before,
            })
        })?;
        for (place, _, run) in &verdicts {
            self.runs[*place].note(run);
            run.narrow(&mut self.absent_selectors[*place]);
        }
        let patch_runs = self.runs.iter_mut().skip(self.checks.len());
        for (runs, &contract) in patch_runs.zip(&self.patched) {
            let mut calls = execution
                .calls
                .frames()
                .iter()
                .filter(|frame| frame.kind.is_call());
            runs.count.ran +=
                u64::from(calls.any(|call| call.delegate.unwrap_or(call.to) == contract));
        }
        self.layers
            .last_mut()
            .into_iter()
            .for_each(|top| top.commit(&execution.changes, self.rules.spec()));
        self.note_logs(execution.logs());
        let reason = |data: &[u8]| {
            let mut decoder = Cow::Borrowed(&self.bindings.decoder);
            self.new_abis
                .iter()
                .for_each(|(_, abi)| decoder.to_mut().fill_in(abi));
            decoder.revert(data)
        };
        let failure = execution.failure(reason);
        let output = execution.result.output().cloned();
        self.sent.push(Rc::new((transaction, execution)));
        match verdicts
            .into_iter()
            .map(|(_, verdict, _)| verdict)
            .fold(Verdict::NotTriggered, Verdict::and)
        {
            Verdict::Error(reason) => {
                return Err(Stop::incomplete(format!(
                    "an assertion or a check has no verdict: {reason}"
                )));
            }
            Verdict::Failed { failures, errors } => {
                let failures = failures.into_iter().map(|failure| match failure.kind {
                    CheckKind::Check => (
                        format!("the check `{}` fails", failure.check),
                        failure.lines(),
                    ),
                    _ => (
                        format!("the assertion {} fails", failure.function),
                        [vec![failure.reason], failure.console].concat(),
                    ),
                });
                let errors = errors
                    .into_iter()
                    .map(|reason| ("another assertion has no verdict".into(), vec![reason]));
                let to_mismatch = |(message, details)| Mismatch {
                    message,
                    details,
                    ..Mismatch::default()
                };
                self.check_failures
                    .extend(failures.chain(errors).map(to_mismatch));
            }
            Verdict::Passed | Verdict::NotTriggered => {}
        }
        match failure {
            Some(reason) => Err(Stop(Cause::Reverted(reason, output))),
            None => Ok(output.unwrap_or_default()),
        }
    }

    /// Runs each assertion and check that the transaction concerns, and returns its index, verdict
    /// and run.
    fn run_checks(&self, tx: &Executed<'_>) -> Vec<(usize, Verdict, Run)> {
        let moves = Transfer::moves(tx.execution.logs().iter());
        let is_concerned = |adopter: Address| {
            tx.execution.result.is_success()
                && (tx.execution.calls.reaches(adopter)
                    || moves
                        .iter()
                        .any(|moved| [moved.from, moved.to].contains(&adopter)))
        };
        let has_checks = self.checks.iter().any(|check| check.expression().is_some());
        // The error can be dropped here, because missing state fails the whole step anyway.
        let readings = has_checks
            .then(|| self.tracker.around(&self.checks, None, tx).ok())
            .flatten();
        let holders = |token| self.holders(token, self.holdings.len());
        let judged = self.checks.iter().enumerate().filter_map(|(place, check)| {
            let is_direct = match check.expression() {
                Some(_) => {
                    tx.execution.result.is_success() && tx.execution.calls.reaches(check.contract())
                }
                None => is_concerned(check.contract()),
            };
            (is_direct
                || readings
                    .as_ref()
                    .is_some_and(|readings| readings.changes(place)))
            .then(|| {
                let is_indirect = !is_direct;
                let holders = Holders::Listed(&holders);
                let mut context = CheckContext {
                    is_indirect,
                    holders,
                    ..CheckContext::new(&self.flows)
                };
                (place, check.run(tx, &mut context), context.run)
            })
        });
        judged.collect()
    }

    fn note_logs(&mut self, logs: &[Log]) {
        let block = self.rules.block.number.saturating_to();
        let timestamp = self.rules.block.timestamp.saturating_to();
        for (token, adopter) in token_windows(&self.checks).into_keys() {
            let transfers =
                Transfer::moves(logs.iter().filter(|log| log.address == token)).into_iter();
            let past: Vec<_> = transfers
                .map(|transfer| PastTransfer {
                    block,
                    transaction: self.transactions,
                    timestamp,
                    transfer,
                })
                .collect();
            self.flows.extend(token, adopter, &past);
        }
        for (token, parties) in logs
            .iter()
            .filter_map(|log| Some((log.address, Transfer::parties(log)?)))
        {
            self.holdings.extend(parties.map(|holder| Holding {
                token,
                holder,
                is_logged: true,
            }));
        }
        self.logs.extend_from_slice(logs);
        self.transactions += 1;
    }
}

impl Host for World {
    fn address_of(&self, name: &str) -> Result<Address, Stop> {
        let names = self.bindings.scope.addresses.iter().map(|(name, _)| name);
        let place = names
            .clone()
            .position(|known| known == name)
            .and_then(|place| self.addresses.get(place));
        Ok(*place
            .ok_or_else(|| format!("unknown actor or contract `{name}`{}", suggest(name, names)))?)
    }

    fn evaluate(&self, text: &str) -> Result<Value, Stop> {
        let expression = Expression::parse(text, "handler", &self.bindings.scope)
            .map_err(|error| error.to_string())?;
        Ok(self.with_context(None, &[], |context| expression.evaluate(context))??)
    }

    fn transact(&mut self, transaction: &LocalTransaction) -> Result<Bytes, Stop> {
        self.send(transaction)
    }
}
