//! Executing a step: its changes to the chain, its operation, and then its expectations.

use alloy_primitives::{Address, U256};
use chaintape_checks::{NewCode, Value};
use chaintape_evm::{LocalTransaction, Overlay, give_tokens};

use super::{
    World,
    world::{Checkpoint, Holding},
};
use crate::{
    Session, Stop,
    model::{Action, Body, Clock, Data, Deal, Operand, Operation, Payload, Payment, Step},
    stop::Cause,
};

impl World {
    /// Runs a top-level step, and appends what it captures to `locals`.
    pub(super) fn run_step(
        &mut self,
        step: &Step,
        locals: &mut Vec<Value>,
        with_invariants: bool,
    ) -> Result<(), Stop> {
        if self.backend.cancel.is_cancelled() {
            return Err(Stop::incomplete("it was stopped"));
        }
        self.sent.clear();
        self.perform(step, locals, None, with_invariants).map(drop)
    }

    /// Runs a step at any depth, and returns its result. `inherited` is the enclosing action's
    /// caller.
    fn perform(
        &mut self,
        step: &Step,
        locals: &mut Vec<Value>,
        inherited: Option<Address>,
        with_invariants: bool,
    ) -> Result<Option<Value>, Stop> {
        let checkpoint = self.begin();
        let outside = locals.len();
        let outcome = self.perform_body(step, &checkpoint, locals, inherited, with_invariants);
        self.end(&checkpoint);
        locals.truncate(outside);
        let (result, captured) = outcome?;
        locals.extend(captured);
        Ok(result)
    }

    /// Runs a step after its checkpoint is taken. Returns its result, and the values that it
    /// captures.
    fn perform_body(
        &mut self,
        step: &Step,
        checkpoint: &Checkpoint,
        locals: &mut Vec<Value>,
        inherited: Option<Address>,
        with_invariants: bool,
    ) -> Result<(Option<Value>, Vec<Value>), Stop> {
        let caller = match (
            &step.caller,
            step.action().and_then(|action| action.caller.as_ref()),
        ) {
            (Some(caller), _) => self.address(caller, locals)?,
            (None, Some(usual)) => self.address(usual, &[])?,
            (None, None) => inherited.unwrap_or(self.addresses[0]),
        };
        locals.push(Value::Address(caller));
        let mut result = self.perform_once(step, caller, locals)?;
        for _ in 1..step.rounds {
            self.verify(
                &Step::new(step.node.clone(), None, Operation::Nothing),
                checkpoint,
                locals,
                with_invariants,
            )?;
            result = self.perform_once(step, caller, locals)?;
        }
        locals.extend(result.clone());
        self.verify(step, checkpoint, locals, with_invariants)?;
        let capture = |operand: &Operand| {
            self.with_context(Some(checkpoint), locals, |context| {
                operand.expression.evaluate(context)
            })?
            .map_err(|cause| Stop::at(&operand.node, cause.into()))
        };
        Ok((
            result,
            step.captures
                .iter()
                .map(capture)
                .collect::<Result<_, _>>()?,
        ))
    }

    /// Runs one repetition of a step, and compares its revert with the expected one.
    fn perform_once(
        &mut self,
        step: &Step,
        caller: Address,
        locals: &[Value],
    ) -> Result<Option<Value>, Stop> {
        step.clock
            .iter()
            .try_for_each(|(clock, amount)| self.move_clock(*clock, amount, locals))?;
        step.deals
            .iter()
            .try_for_each(|deal| self.give(deal, locals))?;
        step.stores
            .iter()
            .try_for_each(|(place, value)| self.store(place, value, locals))?;
        match (
            self.operation(&step.operation, caller, locals),
            &step.revert,
        ) {
            (Ok(result), None) => Ok(result),
            (Ok(_), Some(expected)) if expected.is_optional => Ok(None),
            (Ok(_), Some(expected)) => self.compare_revert(expected, None, locals).map(|()| None),
            (Err(Stop(Cause::Reverted(reason, data))), Some(expected)) => {
                if expected.is_optional {
                    self.note_allowed_revert(
                        &reason,
                        data.as_ref().is_none_or(|data| data.is_empty()),
                    )?;
                }
                self.compare_revert(expected, Some((reason, data)), locals)
                    .map(|()| None)
            }
            (Err(stop), _) => Err(stop),
        }
    }

    /// Accepts the revert of a step with `mayRevert`, and records the checks whose contracts it
    /// reached.
    fn note_allowed_revert(&mut self, reason: &str, is_bare: bool) -> Result<(), Stop> {
        // A missing function also reverts with no data, as does a proxy whose call runs out of gas.
        // Neither shows that a patch stops the transaction.
        if is_bare {
            return Err(format!(
                "it has ended with no message or error ({reason}), which `mayRevert` does not take for a refusal"
            )
            .into());
        }
        let is_reached = |contract| {
            self.sent.last().is_some_and(|sent| {
                sent.1
                    .calls
                    .frames()
                    .iter()
                    .any(|frame| frame.to == contract)
            })
        };
        let reached = self
            .checks
            .iter()
            .enumerate()
            .filter(|(_, check)| is_reached(check.contract()));
        self.reverted_checks.extend(Vec::from_iter(
            reached.map(|(place, _)| (place, reason.into())),
        ));
        Ok(())
    }

    fn store(&mut self, place: &Operand, value: &Operand, locals: &[Value]) -> Result<(), Stop> {
        let value = self.value(value, locals)?;
        let write = self.with_context(None, locals, |context| {
            place.expression.assign(context, &value)
        })?;
        let (contract, slot, word) = write.map_err(|cause| Stop::at(&place.node, cause.into()))?;
        let changes = self.with_state(|state| {
            let mut changes = Overlay::default();
            changes
                .set_storage(state, contract, slot, word)
                .map(|()| changes)
        })??;
        self.apply(&changes);
        Ok(())
    }

    fn move_clock(
        &mut self,
        clock: Clock,
        operand: &Operand,
        locals: &[Value],
    ) -> Result<(), Stop> {
        let amount = self.amount(Some(operand), locals)?;
        let block = &mut self.rules.block;
        let (field, then) = match clock {
            Clock::Time => (&mut block.timestamp, Some(amount)),
            Clock::Wait => (&mut block.timestamp, None),
            Clock::Mine => (&mut block.number, None),
        };
        let now = *field;
        let then = then.unwrap_or(field.saturating_add(amount));
        let is_ahead = (now..=U256::from(u64::MAX)).contains(&then);
        *field = is_ahead.then_some(then).ok_or_else(|| {
            Stop::at(
                &operand.node,
                format!("it is {now} now, and cannot become {then}"),
            )
        })?;
        Ok(())
    }

    pub(super) fn give(&mut self, deal: &Deal, locals: &[Value]) -> Result<(), Stop> {
        let holder = self.address(&deal.holder, locals)?;
        let amount = self.amount(Some(&deal.amount), locals)?;
        let changes = match &deal.token {
            Some(operand) => {
                let token = self.address(operand, locals)?;
                self.holdings.push(Holding {
                    token,
                    holder,
                    is_logged: false,
                });
                self.with_state(|state| give_tokens(&self.rules, state, token, holder, amount))?
                    .map_err(|cause| Stop::at(&operand.node, cause.to_string()))?
            }
            None => self.with_state(|state| {
                let mut changes = Overlay::default();
                changes.give_ether(state, holder, amount).map(|()| changes)
            })??,
        };
        self.apply(&changes);
        Ok(())
    }

    fn operation(
        &mut self,
        operation: &Operation,
        caller: Address,
        locals: &[Value],
    ) -> Result<Option<Value>, Stop> {
        match operation {
            Operation::Nothing => Ok(None),
            Operation::Deploy(contracts) => {
                for (name, interface, contract) in contracts {
                    let address = self.deploy_or_locate(contract, caller, locals)?;
                    self.addresses.push(address);
                    self.deployed.push(name.text().unwrap_or_default().into());
                    self.new_abis
                        .extend(interface.iter().map(|own| (address, own.abi.clone())));
                }
                Ok(None)
            }
            Operation::Upgrade(contracts) => {
                for (target, interface, creation) in contracts {
                    if self.patched.contains(&self.address(target, locals)?) {
                        return Err(Stop(Cause::Invalid(
                            target
                                .node
                                .error("this would undo --override; name the patch here instead"),
                        )));
                    }
                    let code = NewCode::constructed(self.creation_code(creation, locals)?);
                    let address = self.replace_code(target, &code, locals)?;
                    self.new_abis
                        .extend(interface.iter().map(|own| (address, own.abi.clone())));
                }
                Ok(None)
            }
            Operation::Original => self.send_original().map(|_| None),
            Operation::Send(payload, payment) => self.call(payload, payment, caller, locals),
            Operation::Action(action, arguments) => self.act(action, arguments, caller, locals),
        }
    }

    fn call(
        &mut self,
        payload: &Payload,
        payment: &Payment,
        from: Address,
        locals: &[Value],
    ) -> Result<Option<Value>, Stop> {
        let value = self.amount(payment.value.as_ref(), locals)?;
        let gas = payment.gas;
        match payload {
            Payload::Raw(to, data) => {
                let to = to.as_ref().map(|to| self.address(to, locals)).transpose()?;
                let data = match data {
                    Data::Hex(bytes) => bytes.clone(),
                    Data::Computed(operand) => self.value(operand, locals)?.bytes(),
                };
                self.send(&LocalTransaction {
                    from,
                    to,
                    data,
                    value,
                    gas,
                })
                .map(|_| None)
            }
            Payload::Call(node, invocation) => {
                let (to, data) = self
                    .with_context(None, locals, |context| invocation.encode(context))?
                    .map_err(|cause| Stop::at(node, cause.into()))?;
                // The EVM lets a call to an account with no code succeed, which would hide a wrong
                // address.
                if !self.has_code(to)? {
                    return Err(Stop::at(
                        node,
                        format!("{to:#x} is no contract, so it cannot be called"),
                    ));
                }
                let output = self.send(&LocalTransaction {
                    from,
                    to: Some(to),
                    data,
                    value,
                    gas,
                })?;
                invocation
                    .returns()
                    .map(|_| {
                        invocation
                            .decode(&output)
                            .map_err(|cause| Stop::at(node, cause.into()))
                    })
                    .transpose()
            }
        }
    }

    fn act(
        &mut self,
        action: &Action,
        arguments: &[Option<Operand>],
        caller: Address,
        outer: &[Value],
    ) -> Result<Option<Value>, Stop> {
        let mut locals = vec![Value::Address(caller)];
        for (parameter, argument) in action.parameters.iter().zip(arguments) {
            let given = argument.as_ref().map(|argument| (argument, outer));
            let (operand, variables) = given
                .or(parameter
                    .default
                    .as_ref()
                    .map(|default| (default, &locals[..])))
                .ok_or_else(|| format!("`{}` has no value", parameter.name))?;
            let value = self.value(operand, variables)?;
            value.to_abi(&parameter.kind).map_err(|cause| {
                Stop::at(&operand.node, format!("`{}`: {cause}", parameter.name))
            })?;
            locals.push(value);
        }
        match &action.body {
            Body::Code(handler) => {
                (handler.work)(&mut Session { host: self, caller }, &locals[1..]).map(|()| None)
            }
            Body::Steps(steps) => steps.iter().try_fold(None, |earlier, step| {
                let result = self.perform(step, &mut locals, Some(caller), false)?;
                Ok(if matches!(step.operation, Operation::Nothing) {
                    earlier
                } else {
                    result
                })
            }),
        }
    }
}
