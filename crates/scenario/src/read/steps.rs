//! Reading one step.

use std::sync::Arc;

use alloy_primitives::Bytes;
use chaintape_checks::{Invocation, Type};
use chaintape_core::text::suggest;
use chaintape_document::{Content, Diagnostic, Node};
use chaintape_evm::LOCAL_GAS;
use jiff::{Timestamp, tz::Offset};

use super::{contracts::gas, operands::Reader};
use crate::model::{
    Action, Clock, Data, Deal, ExpectedRevert, Operand, Operation, Payload, Payment, Step,
};

pub(super) const KEYS: [&str; 25] = [
    "description",
    "include",
    "action",
    "caller",
    "params",
    "call",
    "send",
    "original",
    "deploy",
    "upgrade",
    "repeat",
    "store",
    "mayRevert",
    "value",
    "gas",
    "time",
    "wait",
    "mine",
    "give",
    "expect",
    "expectChange",
    "expectRevert",
    "expectEvents",
    "check",
    "capture",
];
const OPERATIONS: [&str; 6] = ["action", "call", "send", "original", "deploy", "upgrade"];
const ONE_OPERATION: &str =
    "a step has only one of `action`, `call`, `send`, `original`, `deploy` and `upgrade`";
pub(super) const MAX_STEPS: usize = 100_000;
const MAX_ROUNDS: u64 = 10_000;
fn says_nothing(key: &str, value: &Node) -> bool {
    let is_empty = |value: &Node| match &value.content {
        Content::List(items) => items.is_empty(),
        Content::Map(entries) => entries.is_empty(),
        content => matches!(content, Content::Null),
    };
    match (key, &value.content) {
        ("params", _) => false,
        ("store" | "give", Content::Map(entries)) => entries.iter().all(|(_, own)| is_empty(own)),
        ("expectEvents", Content::List(items)) => items.iter().all(is_empty),
        _ => is_empty(value),
    }
}

impl Reader<'_> {
    pub(super) fn step(&mut self, node: &Node) -> Result<Step, Diagnostic> {
        let entries = node.entries()?;
        if let Some((key, _)) = entries
            .iter()
            .find(|(key, value)| key.text().is_ok_and(|key| says_nothing(key, value)))
        {
            return Err(key.error("this has no value; give it one, or leave it out"));
        } else if entries.iter().all(|(key, _)| {
            matches!(
                key.text(),
                Ok("description" | "caller" | "repeat" | "mayRevert")
            )
        }) {
            return Err(node.error(
                "this step does nothing and expects nothing; give it an `action`, or leave it out",
            ));
        }
        self.saw_caller.set(false);
        let caller = self.optional(node, "caller", &Type::Address)?;
        let outside = self.variables.len();
        let passes_caller_on = self.saw_caller.take();
        self.variables.push(("caller".into(), Type::Address));
        let mut step = Step::new(node.clone(), caller, self.operation(node)?);
        for (key, clock) in [
            ("time", Clock::Time),
            ("wait", Clock::Wait),
            ("mine", Clock::Mine),
        ] {
            step.clock.extend(
                node.get(key)
                    .map(|node| self.time(node, key))
                    .transpose()?
                    .map(|time| (clock, time)),
            );
        }
        for (holder, funds) in node.entries_of("give")? {
            step.deals
                .extend(self.deals_to(holder, funds.entries()?.iter())?);
        }
        for (contract, values) in node.entries_of("store")? {
            for (place, value) in values.entries()? {
                step.stores.push(self.store(contract, place, value)?);
            }
        }
        if let Some(repeat) = node.get("repeat") {
            let size = step.action().map_or(1, |action| action.size as u64);
            let rounds = Some(repeat.number()?).filter(|rounds| {
                (1..=MAX_ROUNDS).contains(rounds) && rounds * size <= MAX_STEPS as u64
            });
            let limit = format_args!(
                "a step is done 1 to {MAX_ROUNDS} times, and makes at most {MAX_STEPS} steps"
            );
            step.rounds = rounds.ok_or_else(|| repeat.error(limit))? as usize;
            if matches!(step.operation, Operation::Deploy(_)) {
                return Err(repeat.error("a name is deployed once"));
            }
        }
        step.revert = node
            .get("expectRevert")
            .map(|node| self.expected_revert(node))
            .transpose()?
            .flatten();
        if let Some(may) = node.get("mayRevert")
            && may.truth()?
            && step
                .revert
                .replace(ExpectedRevert {
                    node: may.clone(),
                    reason: None,
                    errors: Vec::new(),
                    is_optional: true,
                })
                .is_some()
        {
            return Err(may.error("a step has either `expectRevert` or `mayRevert`"));
        }
        if let Some(revert) = step.revert.as_ref().filter(|_| {
            matches!(
                step.operation,
                Operation::Nothing | Operation::Deploy(_) | Operation::Upgrade(_)
            )
        }) {
            return Err(revert.node.error(
                "nothing can revert here; put this in the step that has the `action` or `call`",
            ));
        }
        self.variables
            .extend(step.returns().map(|of| ("result".into(), of.clone())));
        step.events = self.expected_events(node.items_of("expectEvents"))?;
        for (key, is_change) in [("expect", false), ("expectChange", true)] {
            step.expectations.extend(
                node.get(key)
                    .map(|map| self.expectations(map, is_change))
                    .transpose()?
                    .into_iter()
                    .flatten(),
            );
        }
        step.checks = node
            .items_of("check")
            .iter()
            .map(|check| self.typed(check, &Type::Bool))
            .collect::<Result<_, _>>()?;
        let mut captured = Vec::new();
        for (name, value) in node.entries_of("capture")? {
            let value = self.any(value)?;
            captured.push((self.new_name(name)?, value.expression.of_type().clone()));
            step.captures.push(value);
        }
        let has_caller =
            step.caller.is_some() || step.action().is_some_and(|action| action.caller.is_some());
        step.names_outer_caller = passes_caller_on || (self.saw_caller.take() && !has_caller);
        self.variables.truncate(outside);
        self.variables.extend(captured);
        Ok(step)
    }

    /// Returns the first word of `node` that is a unit of money, with its decimals.
    fn money_in<'n>(&self, node: &'n Node) -> Option<(&'n str, u8)> {
        node.text()
            .ok()?
            .split_whitespace()
            .find_map(|word| Some((word, self.scope.decimals_of(word)?)))
    }

    fn time(&self, node: &Node, key: &str) -> Result<Operand, Diagnostic> {
        if let Some((unit, _)) = self.money_in(node) {
            return Err(node.error(format_args!(
                "`{unit}` makes this an amount of money, which `{key}` cannot be"
            )));
        }
        let text = node.text()?.trim();
        if !matches!(
            text.as_bytes(),
            [b'0'..=b'9', _, _, _, b'-', b'0'..=b'9', ..]
        ) {
            return self.typed(node, &Type::Int);
        }
        let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
        let timestamp = text
            .parse::<Timestamp>()
            .ok()
            .or_else(in_utc)
            .filter(|_| key == "time");
        let timestamp = timestamp.ok_or_else(|| {
            node.error("a date is for `time`, and written like 2030-12-31 or 2030-12-31T12:00Z")
        })?;
        self.expression(node, &timestamp.as_second().to_string(), Some(&Type::Int))
    }

    /// Reads one entry of `store`: a state variable by its name, or a slot by its number, with its
    /// new value.
    fn store(
        &self,
        contract: &Node,
        place: &Node,
        value: &Node,
    ) -> Result<(Operand, Operand), Diagnostic> {
        let contract = self.typed(contract, &Type::Address)?.node;
        let text = place.text()?;
        let is_slot = text.starts_with(|c: char| c.is_ascii_digit())
            || text
                .split('[')
                .next()
                .is_some_and(|start| start.contains('('));
        let text = if is_slot {
            format!("storage({}, {text})", contract.text()?)
        } else {
            format!("{}.{text}", contract.text()?)
        };
        let place = self.expression(place, &text, None)?;
        if !place.expression.is_assignable() {
            return Err(place
                .node
                .error("only a slot, or a state variable or a part of one that fits a word, can be written"));
        }
        let value = if is_slot {
            self.any(value)
        } else {
            self.typed(value, place.expression.of_type())
        }?;
        if matches!(
            value.expression.of_type(),
            Type::Text | Type::List(_) | Type::Record(_)
        ) {
            return Err(value
                .node
                .error("a slot holds one word, such as a number or an address"));
        }
        Ok((place, value))
    }

    fn operation(&mut self, node: &Node) -> Result<Operation, Diagnostic> {
        let operation = match OPERATIONS.map(|key| node.get(key)) {
            [None, None, None, None, Some(contracts), None] => self.deployment(contracts)?,
            [None, None, None, None, None, Some(contracts)] => self.upgrade(contracts)?,
            [action, call, send, original, None, None] => {
                self.transaction(node, [action, call, send, original])?
            }
            _ => return Err(node.error(ONE_OPERATION)),
        };
        let sends = matches!(operation, Operation::Send(..));
        let acts = matches!(operation, Operation::Action(..));
        for (key, applies, owner) in [
            ("value", sends, "a `call` or `send`"),
            ("gas", sends, "a `call` or `send`"),
            ("params", acts, "an `action`"),
        ] {
            if let Some(stray) = node.get(key).filter(|_| !applies) {
                return Err(stray.error(format_args!("`{key}` is only for a step with {owner}")));
            }
        }
        Ok(operation)
    }

    fn transaction(&self, node: &Node, given: [Option<&Node>; 4]) -> Result<Operation, Diagnostic> {
        let payment = || {
            Ok::<_, Diagnostic>(Box::new(Payment {
                value: self.optional(node, "value", &Type::Int)?,
                gas: gas(node, "gas", LOCAL_GAS)?,
            }))
        };
        Ok(match given {
            [None, None, None, None] => Operation::Nothing,
            [Some(name), None, None, None] => self.use_of(name, node)?,
            [None, Some(call), None, None] => {
                let text = call.text()?;
                let invocation = Invocation::parse(text, &self.scope, &self.variables)
                    .map_err(|error| call.error_within(error.span, error.message))?;
                Operation::Send(
                    Payload::Call(call.clone(), Box::new(invocation)),
                    payment()?,
                )
            }
            [None, None, Some(send), None] => {
                let to = self.optional(send.only(&["to", "data"])?, "to", &Type::Address)?;
                let data = if to.is_some() {
                    send.get("data")
                } else {
                    Some(send.need("data")?)
                };
                // Hex is parsed apart, because calldata may exceed the longest expression.
                let data = match data {
                    Some(data) if data.text()?.contains('(') => {
                        Data::Computed(Box::new(self.typed(data, &Type::Bytes)?))
                    }
                    data => {
                        Data::Hex(data.map_or(Ok(Bytes::new()), |data| data.parse("bytes in hex"))?)
                    }
                };
                Operation::Send(Payload::Raw(to.map(Box::new), data), payment()?)
            }
            [None, None, None, Some(original)]
                if original.truth()? && node.get("caller").is_none() =>
            {
                Operation::Original
            }
            [None, None, None, Some(original)] => {
                return Err(original.error("write `original: true`, with no `caller`"));
            }
            _ => return Err(node.error(ONE_OPERATION)),
        })
    }

    pub(super) fn action_named(&self, node: &Node) -> Result<&Arc<Action>, Diagnostic> {
        let name = node.text()?;
        let actions = &self.bindings.actions;
        let unknown = || {
            node.error(format_args!(
                "unknown action `{name}`{}",
                suggest(name, actions.iter().map(|action| &action.name))
            ))
        };
        actions
            .iter()
            .find(|action| action.name == name)
            .ok_or_else(unknown)
    }

    fn use_of(&self, name: &Node, step: &Node) -> Result<Operation, Diagnostic> {
        let action = self.action_named(name)?;
        for (key, _) in step.entries_of("params")? {
            let given = key.text()?;
            let known = action.parameters.iter().map(|parameter| &parameter.name);
            if known.clone().all(|name| name != given) {
                return Err(key.error(format_args!(
                    "`{}` has no parameter `{given}`{}",
                    action.name,
                    suggest(given, known)
                )));
            }
        }
        let arguments = action.parameters.iter().map(|parameter| {
            match step
                .get("params")
                .and_then(|params| params.entry(&parameter.name))
            {
                Some(value) => self.typed(value, &Type::of(&parameter.kind, &[])).map(Some),
                None if parameter.default.is_some() => Ok(None),
                None => Err(name.error(format_args!(
                    "`{}` needs the parameter `{}`",
                    action.name, parameter.name
                ))),
            }
        });
        Ok(Operation::Action(
            action.clone(),
            arguments.collect::<Result<_, _>>()?,
        ))
    }

    /// Reads what `holder` is given. Each of `funds` is `ether` or a token, with an amount.
    pub(super) fn deals_to<'n>(
        &self,
        holder: &Node,
        funds: impl Iterator<Item = &'n (Node, Node)>,
    ) -> Result<Vec<Deal>, Diagnostic> {
        let deal = |(token, amount): &(Node, Node)| {
            let foreign =
                |&(unit, decimals): &(&str, u8)| decimals != 18 && !["wei", "gwei"].contains(&unit);
            if let Some((unit, _)) = self
                .money_in(amount)
                .filter(foreign)
                .filter(|_| token.text() == Ok("ether"))
            {
                return Err(amount.error(format_args!(
                    "`{unit}` is no unit of ether; write `ether`, `gwei` or `wei`"
                )));
            }
            Ok(Deal {
                holder: self.typed(holder, &Type::Address)?,
                token: (token.text()? != "ether")
                    .then(|| self.typed(token, &Type::Address))
                    .transpose()?,
                amount: self.typed(amount, &Type::Int)?,
            })
        };
        funds.map(deal).collect()
    }
}
