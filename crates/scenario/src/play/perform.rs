//! Doing what a step says.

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
    /// Takes an outermost step. What it captures is added to `frame`.
    pub(super) fn take(
        &mut self,
        step: &Step,
        frame: &mut Vec<Value>,
        with_invariants: bool,
    ) -> Result<(), Stop> {
        if self.backend.cancel.is_cancelled() {
            return Err(Stop::incomplete("it was stopped"));
        }
        self.sent.clear();
        self.perform(step, frame, None, with_invariants).map(drop)
    }

    fn perform(
        &mut self,
        step: &Step,
        frame: &mut Vec<Value>,
        inherited: Option<Address>,
        with_invariants: bool,
    ) -> Result<Option<Value>, Stop> {
        let mark = self.begin();
        let outside = frame.len();
        let outcome = self.within(step, &mark, frame, inherited, with_invariants);
        self.end(&mark);
        frame.truncate(outside);
        let (result, captured) = outcome?;
        frame.extend(captured);
        Ok(result)
    }

    /// The step's result, and what it captures.
    fn within(
        &mut self,
        step: &Step,
        mark: &Checkpoint,
        frame: &mut Vec<Value>,
        inherited: Option<Address>,
        with_invariants: bool,
    ) -> Result<(Option<Value>, Vec<Value>), Stop> {
        let caller = match (
            &step.caller,
            step.action().and_then(|action| action.caller.as_ref()),
        ) {
            (Some(caller), _) => self.address(caller, frame)?,
            (None, Some(usual)) => self.address(usual, &[])?,
            (None, None) => inherited.unwrap_or(self.addresses[0]),
        };
        frame.push(Value::Address(caller));
        let mut result = self.round(step, caller, frame)?;
        for _ in 1..step.rounds {
            self.verify(
                &Step::new(step.node.clone(), None, Operation::Nothing),
                mark,
                frame,
                with_invariants,
            )?;
            result = self.round(step, caller, frame)?;
        }
        frame.extend(result.clone());
        self.verify(step, mark, frame, with_invariants)?;
        let capture = |operand: &Operand| {
            self.look(Some(mark), frame, |moment| {
                operand.expression.evaluate(moment)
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

    fn round(
        &mut self,
        step: &Step,
        caller: Address,
        frame: &[Value],
    ) -> Result<Option<Value>, Stop> {
        step.clock
            .iter()
            .try_for_each(|(clock, amount)| self.move_clock(*clock, amount, frame))?;
        step.deals
            .iter()
            .try_for_each(|deal| self.give(deal, frame))?;
        step.stores
            .iter()
            .try_for_each(|(place, value)| self.store(place, value, frame))?;
        match (self.operation(&step.operation, caller, frame), &step.revert) {
            (Ok(result), None) => Ok(result),
            (Ok(_), Some(expected)) if expected.is_optional => Ok(None),
            (Ok(_), Some(expected)) => self.compare_revert(expected, None, frame).map(|()| None),
            (Err(Stop(Cause::Reverted(reason, data))), Some(expected)) => {
                if expected.is_optional {
                    self.note_stop(&reason, data.as_ref().is_none_or(|data| data.is_empty()))?;
                }
                self.compare_revert(expected, Some((reason, data)), frame)
                    .map(|()| None)
            }
            (Err(stop), _) => Err(stop),
        }
    }

    /// Takes the revert of a step that may revert.
    fn note_stop(&mut self, reason: &str, is_bare: bool) -> Result<(), Stop> {
        // Code that lacks the function reverts so, and so does a proxy whose call runs out of gas.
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
            .assertions
            .iter()
            .enumerate()
            .filter(|(_, check)| is_reached(check.contract()));
        self.stopped.extend(Vec::from_iter(
            reached.map(|(place, _)| (place, reason.into())),
        ));
        Ok(())
    }

    fn store(&mut self, place: &Operand, value: &Operand, frame: &[Value]) -> Result<(), Stop> {
        let value = self.value(value, frame)?;
        let write = self.look(None, frame, |moment| {
            place.expression.assign(moment, &value)
        })?;
        let (contract, slot, word) = write.map_err(|cause| Stop::at(&place.node, cause.into()))?;
        let changes = self.read(|state| {
            let mut changes = Overlay::default();
            changes
                .set_storage(state, contract, slot, word)
                .map(|()| changes)
        })??;
        self.apply(&changes);
        Ok(())
    }

    fn move_clock(&mut self, clock: Clock, operand: &Operand, frame: &[Value]) -> Result<(), Stop> {
        let amount = self.amount(Some(operand), frame)?;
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

    pub(super) fn give(&mut self, deal: &Deal, frame: &[Value]) -> Result<(), Stop> {
        let holder = self.address(&deal.holder, frame)?;
        let amount = self.amount(Some(&deal.amount), frame)?;
        let changes = match &deal.token {
            Some(operand) => {
                let token = self.address(operand, frame)?;
                self.named.push(Holding {
                    token,
                    holder,
                    is_logged: false,
                });
                self.read(|state| give_tokens(&self.rules, state, token, holder, amount))?
                    .map_err(|cause| Stop::at(&operand.node, cause.to_string()))?
            }
            None => self.read(|state| {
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
        frame: &[Value],
    ) -> Result<Option<Value>, Stop> {
        match operation {
            Operation::Nothing => Ok(None),
            Operation::Deploy(contracts) => {
                for (name, interface, contract) in contracts {
                    let address = self.place(contract, caller, frame)?;
                    self.addresses.push(address);
                    self.deployed.push(name.text().unwrap_or_default().into());
                    self.new_abis
                        .extend(interface.iter().map(|own| (address, own.abi.clone())));
                }
                Ok(None)
            }
            Operation::Upgrade(contracts) => {
                for (target, interface, creation) in contracts {
                    let code = NewCode::constructed(self.creation_code(creation, frame)?);
                    let address = self.replace_code(target, &code, frame)?;
                    self.new_abis
                        .extend(interface.iter().map(|own| (address, own.abi.clone())));
                }
                Ok(None)
            }
            Operation::Original => self.send_original().map(|_| None),
            Operation::Send(payload, payment) => self.call(payload, payment, caller, frame),
            Operation::Action(action, arguments) => self.act(action, arguments, caller, frame),
        }
    }

    fn call(
        &mut self,
        payload: &Payload,
        payment: &Payment,
        from: Address,
        frame: &[Value],
    ) -> Result<Option<Value>, Stop> {
        let value = self.amount(payment.value.as_ref(), frame)?;
        let gas = payment.gas;
        match payload {
            Payload::Raw(to, data) => {
                let to = to.as_ref().map(|to| self.address(to, frame)).transpose()?;
                let data = match data {
                    Data::Hex(bytes) => bytes.clone(),
                    Data::Computed(operand) => self.value(operand, frame)?.bytes(),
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
                    .look(None, frame, |moment| invocation.encode(moment))?
                    .map_err(|cause| Stop::at(node, cause.into()))?;
                // The EVM would let such a call succeed.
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
        let mut frame = vec![Value::Address(caller)];
        for (parameter, argument) in action.parameters.iter().zip(arguments) {
            let given = argument.as_ref().map(|argument| (argument, outer));
            let (operand, variables) = given
                .or(parameter
                    .default
                    .as_ref()
                    .map(|default| (default, &frame[..])))
                .ok_or_else(|| format!("`{}` has no value", parameter.name))?;
            let value = self.value(operand, variables)?;
            value.to_abi(&parameter.kind).map_err(|cause| {
                Stop::at(&operand.node, format!("`{}`: {cause}", parameter.name))
            })?;
            frame.push(value);
        }
        match &action.body {
            Body::Code(handler) => {
                (handler.work)(&mut Session { host: self, caller }, &frame[1..]).map(|()| None)
            }
            Body::Steps(steps) => steps.iter().try_fold(None, |earlier, step| {
                let result = self.perform(step, &mut frame, Some(caller), false)?;
                Ok(if matches!(step.operation, Operation::Nothing) {
                    earlier
                } else {
                    result
                })
            }),
        }
    }
}
