//! A chain that steps change, and that remembers how it was before each step that is under way.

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

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) bindings: Arc<Bindings>,
    pub(super) backend: Rc<Backend>,
    pub(super) rules: Rules,
    /// The set-up's changes, which every scenario shares.
    base: Rc<Overlay>,
    /// Then one for each step that is under way.
    layers: Vec<Overlay>,
    pub(crate) addresses: Vec<Address>,
    /// The names of those that steps have deployed, which come last.
    pub(super) deployed: Vec<String>,
    /// The ABI of each contract that a step has deployed or upgraded.
    pub(super) new_abis: Vec<(Address, JsonAbi)>,
    /// The place of each check whose contract a step that may revert has reached and reverted in, with the reason.
    pub(super) stopped: BTreeMap<usize, String>,
    /// What the set-up captured.
    pub(super) shared: Vec<Value>,
    pub(super) assertions: Rc<Vec<Box<dyn Check>>>,
    /// How often each of them has had a verdict.
    pub(super) runs: Vec<Runs>,
    /// For each, what has kept a part of it from running on every one of its transactions.
    pub(super) refusals: Vec<Option<Vec<String>>>,
    pub(super) flows: Flows,
    /// Tells which transactions change what a check reads.
    tracker: Rc<Tracker>,
    /// Each token with someone whom its logs have named, or who was given some without a log.
    pub(super) named: Vec<Holding>,
    logs: Vec<Log>,
    transactions: usize,
    /// The transactions of the outermost step, and what assertions have said of them.
    pub(super) sent: Vec<Rc<(Transaction, Execution)>>,
    pub(super) objections: Vec<Mismatch>,
}

#[derive(Clone)]
pub(super) struct Holding {
    pub(super) token: Address,
    pub(super) holder: Address,
    pub(super) is_logged: bool,
}

/// The start of a step.
pub(crate) struct Checkpoint {
    rules: Rules,
    layers: usize,
    logs: usize,
    named: usize,
    sent: usize,
}

fn stacked<T>(layers: &[Overlay], below: &dyn State, work: impl FnOnce(&dyn State) -> T) -> T {
    match layers.split_first() {
        Some((first, rest)) => stacked(rest, &first.over(below), work),
        None => work(below),
    }
}

impl World {
    pub(super) fn new(bindings: Arc<Bindings>, backend: Backend) -> Self {
        let (base, shared, assertions, runs, refusals, flows, logs, transactions, sent, objections) =
            Default::default();
        let rules = backend.rules.clone();
        let layers = vec![Overlay::default()];
        let addresses = bindings.actors.clone();
        Self {
            bindings,
            backend: Rc::new(backend),
            rules,
            base,
            layers,
            addresses,
            deployed: Vec::new(),
            new_abis: Vec::new(),
            stopped: BTreeMap::new(),
            shared,
            assertions,
            runs,
            refusals,
            flows,
            tracker: Rc::default(),
            named: Vec::new(),
            logs,
            transactions,
            sent,
            objections,
        }
    }

    /// Makes the changes so far cheap to clone.
    pub(super) fn freeze(&mut self) {
        let changes = mem::replace(&mut self.layers, vec![Overlay::default()]);
        changes
            .iter()
            .for_each(|layer| Rc::make_mut(&mut self.base).extend(layer));
        (self.logs, self.sent) = Default::default();
    }

    pub(super) fn begin(&mut self) -> Checkpoint {
        self.layers.push(Overlay::default());
        Checkpoint {
            rules: self.rules.clone(),
            layers: self.layers.len() - 1,
            logs: self.logs.len(),
            named: self.named.len(),
            sent: self.sent.len(),
        }
    }

    pub(super) fn end(&mut self, mark: &Checkpoint) {
        for layer in self.layers.split_off(mark.layers) {
            self.apply(&layer);
        }
    }

    pub(super) fn apply(&mut self, changes: &Overlay) {
        self.layers
            .last_mut()
            .into_iter()
            .for_each(|top| top.extend(changes));
    }

    /// What `work` gives on the state now. It must have no other effect.
    pub(super) fn read<T>(&self, work: impl Fn(&dyn State) -> T) -> Result<T, Stop> {
        Ok(self
            .backend
            .settle(|state| stacked(&self.layers, &self.base.over(state), &work))?)
    }

    /// The same for expressions, with `old` meaning the time of `since`.
    pub(crate) fn look<T>(
        &self,
        since: Option<&Checkpoint>,
        variables: &[Value],
        work: impl Fn(&EvalContext<'_>) -> T,
    ) -> Result<T, Stop> {
        let (earlier, later) = self
            .layers
            .split_at(since.map_or(self.layers.len(), |mark| mark.layers));
        let last = since.and_then(|mark| self.sent.get(mark.sent..)?.last());
        let sent = since
            .and_then(|mark| self.sent.get(mark.sent..))
            .unwrap_or_default();
        let calls: Vec<_> = sent.iter().map(|sent| sent.1.calls.frames()).collect();
        let holders =
            |token| self.holders(token, since.map_or(self.named.len(), |mark| mark.named));
        let look = |before: &dyn State| {
            stacked(later, before, |state| {
                work(&EvalContext {
                    rules: &self.rules,
                    state,
                    earlier: (since.map_or(&self.rules, |mark| &mark.rules), before),
                    logs: since.map_or(&[], |mark| &self.logs[mark.logs..]),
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
            .settle(|state| stacked(earlier, &self.base.over(state), look))?)
    }

    /// Everyone who has held `token`, without those whom only the logs `from` this place on name.
    fn holders(&self, token: Address, from: usize) -> Result<Vec<Address>, String> {
        let mut holders = self.backend.holders(token)?;
        let mut seen = AddressSet::from_iter(holders.iter().copied());
        let own = self
            .named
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
        self.look(None, variables, |moment| {
            operand.expression.evaluate(moment)
        })?
        .map_err(|cause| Stop::at(&operand.node, cause.into()))
    }

    pub(super) fn address(&self, operand: &Operand, variables: &[Value]) -> Result<Address, Stop> {
        Ok(Address::from_word(
            self.value(operand, variables)?.word()?.into(),
        ))
    }

    /// With no operand, zero.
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
            .read(|state| state.account(address))??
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
        let with_journal = !self.assertions.is_empty();
        if !value.is_zero()
            && let has = self
                .read(|state| state.account(from))??
                .unwrap_or_default()
                .balance
            && has < value
        {
            let reason = format!(
                "{from:#x} has {has} wei, which is too little to send {value}; give it ether"
            );
            return Err(Stop(Cause::Unaffordable(reason)));
        }
        // An assertion may run it again, as Ethereum's profile runs one that pays nothing.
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
        let execution = self.read(run)??;
        let verdicts = self.read(|before| {
            self.judge(&Executed {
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
            run.narrow(&mut self.refusals[*place]);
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
                let objection = |(message, details)| Mismatch {
                    message,
                    details,
                    ..Mismatch::default()
                };
                self.objections
                    .extend(failures.chain(errors).map(objection));
            }
            Verdict::Passed | Verdict::NotTriggered => {}
        }
        match failure {
            Some(reason) => Err(Stop(Cause::Reverted(reason, output))),
            None => Ok(output.unwrap_or_default()),
        }
    }

    /// The verdict of each assertion and check that the transaction concerns, after its place.
    fn judge(&self, tx: &Executed<'_>) -> Vec<(usize, Verdict, Run)> {
        let moves = Transfer::moves(tx.execution.logs().iter());
        let is_concerned = |adopter: Address| {
            tx.execution.result.is_success()
                && (tx.execution.calls.reaches(adopter)
                    || moves
                        .iter()
                        .any(|moved| [moved.from, moved.to].contains(&adopter)))
        };
        let has_checks = self
            .assertions
            .iter()
            .any(|check| check.expression().is_some());
        // State that is missing fails the whole step.
        let readings = has_checks
            .then(|| self.tracker.around(&self.assertions, None, tx).ok())
            .flatten();
        let holders = |token| self.holders(token, self.named.len());
        let judged = self
            .assertions
            .iter()
            .enumerate()
            .filter_map(|(place, check)| {
                let is_direct = match check.expression() {
                    Some(_) => {
                        tx.execution.result.is_success()
                            && tx.execution.calls.reaches(check.contract())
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
        for (token, adopter) in token_windows(&self.assertions).into_keys() {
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
            self.named.extend(parties.map(|holder| Holding {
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
        Ok(self.look(None, &[], |moment| expression.evaluate(moment))??)
    }

    fn transact(&mut self, transaction: &LocalTransaction) -> Result<Bytes, Stop> {
        self.send(transaction)
    }
}
