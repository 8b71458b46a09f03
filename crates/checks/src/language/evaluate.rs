//! The value of a tree on a transaction.

use std::{fmt, ops::Range};

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_contracts::describe_revert;
use chaintape_evm::{Location, Recorder, State, observed_view, real_nonce};
use num_bigint::BigInt;

use super::{
    Moment,
    tree::{AccountField, Events, Kind, Node, View},
    value::Value,
};

/// Why there is no value.
pub(super) enum Fault {
    /// A contract is asked about the time before the transaction that creates it.
    Unborn,
    /// There is no contract to call.
    NoCode(Range<usize>, Address),
    /// There is no contract to have the events or the storage, so they are empty whatever happens.
    Vacuous(Range<usize>, Address),
    At(Range<usize>, String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unborn => f.write_str("not yet deployed"),
            Self::NoCode(_, address) => write!(f, "{address:#x} has no code"),
            Self::Vacuous(_, address) => write!(f, "{address:#x} has no code, and so neither events nor storage"),
            Self::At(_, cause) => f.write_str(cause),
        }
    }
}

fn fault<E: ToString>(node: &Node) -> impl Fn(E) -> Fault {
    |cause| Fault::At(node.span.clone(), cause.to_string())
}

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a> {
    at: Moment<'a>,
    /// The fields of the event that a filter is looking at.
    event: &'a [Value],
    is_before: bool,
    /// The state, if it takes a footprint.
    recorder: Option<&'a Recorder<'a>>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(moment: &Moment<'a>) -> Self {
        Self { at: *moment, event: &[], is_before: false, recorder: None }
    }

    pub(super) fn recording(self, recorder: &'a Recorder<'a>) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    fn note(self, location: Location) {
        self.recorder.into_iter().for_each(|recorder| recorder.note(location));
    }

    fn is_created(self, contract: Address) -> bool {
        let account = self.at.transaction.and_then(|(_, execution)| execution.changes.get(&contract));
        account.is_some_and(|account| account.is_created())
    }

    /// Refuses an address that has no code before, during or after the transaction.
    fn need_contract(self, node: &Node, address: Address) -> Result<(), Fault> {
        let has_code = |state: &dyn State| Location::Code(address).word_in(state).map(|hash| !hash.is_zero());
        let is_contract = self.is_created(address)
            || has_code(self.at.state).map_err(fault(node))?
            || has_code(self.at.earlier.1).map_err(fault(node))?;
        if is_contract { Ok(()) } else { Err(Fault::Vacuous(node.span.clone(), address)) }
    }

    pub(super) fn before(self) -> Self {
        let (rules, state) = self.at.earlier;
        Self { at: Moment { rules, state, ..self.at }, is_before: true, ..self }
    }

    fn values(self, nodes: &[Node]) -> Result<Vec<Value>, Fault> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    fn word(self, node: &Node) -> Result<U256, Fault> {
        self.value(node)?.word().map_err(fault(node))
    }

    fn address(self, node: &Node) -> Result<Address, Fault> {
        Ok(Address::from_word(self.word(node)?.into()))
    }

    fn holds(self, node: &Node) -> Result<bool, Fault> {
        Ok(self.value(node)? == Value::Bool(true))
    }

    pub(super) fn value(self, node: &Node) -> Result<Value, Fault> {
        match &node.kind {
            Kind::Constant(value) => Ok(value.clone()),
            Kind::Old(inner) => self.before().value(inner),
            Kind::Binary(operator, operands) => match self.value(&operands[0])? {
                left if operator.is_settled_by(&left) => Ok(left),
                left => operator.apply(left, self.value(&operands[1])?).map_err(fault(node)),
            },
            Kind::Choice(nodes) => self.value(&nodes[if self.holds(&nodes[0])? { 1 } else { 2 }]),
            Kind::Function(work, arguments) => work(&self.values(arguments)?).map_err(fault(node)),
            Kind::Approx(nodes, parts) => {
                let number = |index: usize| self.value(&nodes[index]).map(|value| value.number());
                let (value, expected, tolerance) = (number(0)?, number(1)?, number(2)?);
                let gap = BigInt::from((value - &expected).magnitude().clone());
                Ok(Value::Bool(match parts {
                    Some(parts) => gap * parts <= tolerance * BigInt::from(expected.magnitude().clone()),
                    None => gap <= tolerance,
                }))
            }
            Kind::Item(nodes) => match (self.value(&nodes[0])?, self.value(&nodes[1])?) {
                (Value::Items(mut items), index)
                    if usize::try_from(index.number()).is_ok_and(|index| index < items.len()) =>
                {
                    Ok(items.swap_remove(index.word().map_err(fault(node))?.to()))
                }
                (_, index) => Err(fault(node)(format!("there is no item {index}"))),
            },
            Kind::Call(function, nodes) => self.call(node, function, nodes),
            Kind::Account(field, account) => {
                let address = self.address(account)?;
                let account = self.at.state.account(address).map_err(fault(node))?;
                Ok(match field {
                    AccountField::Balance => {
                        self.note(Location::Balance(address));
                        account.map_or(U256::ZERO, |account| account.balance).into()
                    }
                    AccountField::Nonce => {
                        self.note(Location::Nonce(address));
                        let nonce = account.map_or(0, |account| account.nonce);
                        Value::Int(real_nonce(self.at.state, address, nonce).map_err(fault(node))?.into())
                    }
                    AccountField::CodeHash => account.map_or(B256::ZERO, |account| account.code_hash).into(),
                })
            }
            Kind::Storage(nodes) => {
                let contract = self.address(&nodes[0])?;
                let word = self.at.state.storage(contract, self.word(&nodes[1])?).map_err(fault(node))?;
                if word.is_zero() {
                    self.need_contract(node, contract)?;
                }
                Ok(word.into())
            }
            Kind::Cast(DynSolType::Uint(256), inner) => Ok(self.word(inner)?.into()),
            Kind::Cast(kind, inner) => {
                let number = Value::Int(self.value(inner)?.number());
                number.to_abi(kind).map(|_| number).map_err(fault(node))
            }
            Kind::Fact(read) | Kind::BlockFact(read) => {
                read(&self.at).ok_or("no transaction was sent").map_err(fault(node))
            }
            Kind::Named(index) => self
                .at
                .addresses
                .get(*index)
                .map(|&address| Value::Address(address))
                .ok_or("it has no address yet")
                .map_err(fault(node)),
            Kind::Variable(index) => {
                self.at.variables.get(*index).cloned().ok_or("it has no value").map_err(fault(node))
            }
            Kind::Defined(definition, arguments) => {
                definition.evaluate(&Moment { variables: &self.values(arguments)?, ..self.at }).map_err(fault(node))
            }
            Kind::List(items) => self.values(items).map(Value::Items),
            Kind::Events(events) => self.total(node, events),
            Kind::EventField(index) => {
                self.event.get(*index).cloned().ok_or("no event is at hand").map_err(fault(node))
            }
        }
    }

    pub(super) fn encode(self, node: &Node, function: &View, nodes: &[Node]) -> Result<(Address, Bytes), Fault> {
        let (contract, arguments) = (self.address(&nodes[0])?, self.values(&nodes[1..])?);
        let arguments = arguments.iter().zip(&function.inputs).map(|(value, kind)| value.to_abi(kind));
        let arguments = DynSolValue::Tuple(arguments.collect::<Result<_, _>>().map_err(fault(node))?);
        Ok((contract, [&function.selector[..], &arguments.abi_encode_params()].concat().into()))
    }

    fn call(self, node: &Node, function: &View, nodes: &[Node]) -> Result<Value, Fault> {
        let (call, Moment { rules, state, .. }) = (self.encode(node, function, nodes)?, self.at);
        let contract = call.0;
        let result = match self.recorder {
            Some(mut recorder) => observed_view(rules, state, call, &mut recorder),
            None => observed_view(rules, state, call, &mut ()),
        };
        let result = result.map_err(fault(node))?;
        let output = result.output().cloned().unwrap_or_default();
        if !result.is_success() {
            let reason = if result.is_halt() { "it halted".into() } else { describe_revert(&output, None) };
            return Err(fault(node)(format!("the call failed: {reason}")));
        }
        if self.at.state.account(contract).map_err(fault(node))?.is_none_or(|account| account.is_empty_code_hash())
            && output.is_empty()
        {
            let is_unborn = self.is_before && self.is_created(contract);
            return Err(if is_unborn { Fault::Unborn } else { Fault::NoCode(node.span.clone(), contract) });
        }
        function.decode(&output).map_err(fault(node))
    }

    fn total(self, node: &Node, events: &Events) -> Result<Value, Fault> {
        let (emitter, mut total) = (self.address(&events.emitter)?, BigInt::ZERO);
        if self.at.logs.iter().all(|log| log.address != emitter) {
            self.need_contract(node, emitter)?;
        }
        for log in self.at.logs {
            if log.address != emitter || log.topics().first().copied() != events.event.topic_0() {
                continue;
            }
            let decoded = events.event.decode_log_data(&log.data);
            let decoded =
                decoded.map_err(|error| fault(node)(format!("a log does not fit the event's ABI: {error}")))?;
            let (mut topics, mut body) = (decoded.indexed.iter(), decoded.body.iter());
            let fields =
                events.indexed.iter().filter_map(|&is_topic| if is_topic { topics.next() } else { body.next() });
            let fields: Vec<Value> = fields.map(Value::from).collect();
            if events.filter.as_ref().map_or(Ok(true), |filter| Evaluator { event: &fields, ..self }.holds(filter))? {
                total += events.summed.and_then(|index| fields.get(index)).map_or_else(|| 1.into(), Value::number);
            }
        }
        Ok(Value::Int(total))
    }
}
