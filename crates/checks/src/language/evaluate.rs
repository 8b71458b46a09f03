//! Evaluates an expression tree against an [`EvalContext`].

use std::{fmt, ops::Range};

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_contracts::{LayoutError, Position, StorageType, describe_revert};
use chaintape_evm::{Location, Recorder, State, observed_view, real_nonce};
use chaintape_history::Receipt;
use num_bigint::{BigInt, Sign};

use super::{
    EvalContext,
    signatures::HOW_TO_GET_A_KEY,
    tree::{AccountField, Kind, Node, Path, Step, View},
    value::{Type, Value},
};
use crate::activity::flow;

/// Stands in for a transaction's addresses in a baseline term. Nobody has its key, so it is no
/// holder.
pub(super) const PLACEHOLDER_ADDRESS: Address = Address::new(*b"chaintape: no holder");

/// The reason why a node has no value.
pub(super) enum Fault {
    /// `old` reads a contract that this transaction creates.
    NotYetDeployed,
    /// The address that is called has no code.
    NoCode(Range<usize>, Address),
    /// The address whose events or storage are read has no code, so they would always be empty.
    NotAContract(Range<usize>, Address),
    /// A call reverted, halted, or returned data that does not match its ABI.
    CallFailed(Range<usize>, String),
    /// Any other error, with its message.
    Other(Range<usize>, String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotYetDeployed => f.write_str("not yet deployed"),
            Self::NoCode(_, address) => write!(f, "{address:#x} has no code"),
            Self::NotAContract(_, address) => write!(
                f,
                "{address:#x} has no code, and so neither events nor storage"
            ),
            Self::CallFailed(_, cause) | Self::Other(_, cause) => f.write_str(cause),
        }
    }
}

/// Returns a function that turns an error into a fault at this node, for `map_err`.
pub(super) fn fault<E: ToString>(node: &Node) -> impl Fn(E) -> Fault {
    |cause| Fault::Other(node.span.clone(), cause.to_string())
}

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a> {
    pub(super) at: EvalContext<'a>,
    /// The values of the names that the enclosing aggregates and trigger bind.
    pub(super) bound: &'a [Value],
    /// Whether the evaluator is inside `old`.
    pub(super) is_before: bool,
    /// Whether every address of the transaction and the call evaluates to [`PLACEHOLDER_ADDRESS`].
    pub(super) is_anonymous: bool,
    /// The recorder of state reads, if they are being tracked.
    pub(super) recorder: Option<&'a Recorder<'a>>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(context: &EvalContext<'a>) -> Self {
        Self {
            at: *context,
            bound: &[],
            is_before: false,
            is_anonymous: false,
            recorder: None,
        }
    }

    pub(super) fn recording(self, recorder: &'a Recorder<'a>) -> Self {
        Self {
            recorder: Some(recorder),
            ..self
        }
    }

    fn note(self, location: Location) {
        self.recorder
            .into_iter()
            .for_each(|recorder| recorder.note(location));
    }

    fn is_created(self, contract: Address) -> bool {
        let account = self
            .at
            .transaction
            .and_then(|(_, execution)| execution.changes.get(&contract));
        account.is_some_and(|account| account.is_created())
    }

    /// Fails if the address has no code before, during or after the transaction.
    pub(super) fn require_contract(self, node: &Node, address: Address) -> Result<(), Fault> {
        let has_code = |state: &dyn State| {
            Location::Code(address)
                .word_in(state)
                .map(|hash| !hash.is_zero())
        };
        let is_contract = self.is_created(address)
            || has_code(self.at.state).map_err(fault(node))?
            || has_code(self.at.earlier.1).map_err(fault(node))?;
        if is_contract {
            Ok(())
        } else {
            Err(Fault::NotAContract(node.span.clone(), address))
        }
    }

    pub(super) fn before(self) -> Self {
        Self {
            at: self.at.rewound(),
            is_before: true,
            ..self
        }
    }

    fn values(self, nodes: &[Node]) -> Result<Vec<Value>, Fault> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    fn word(self, node: &Node) -> Result<U256, Fault> {
        self.value(node)?.word().map_err(fault(node))
    }

    pub(super) fn address(self, node: &Node) -> Result<Address, Fault> {
        Ok(Address::from_word(self.word(node)?.into()))
    }

    pub(super) fn holds(self, node: &Node) -> Result<bool, Fault> {
        Ok(self.value(node)? == Value::Bool(true))
    }

    pub(super) fn value(self, node: &Node) -> Result<Value, Fault> {
        match &node.kind {
            Kind::Constant(value) => Ok(value.clone()),
            Kind::Old(inner) => self.before().value(inner),
            Kind::Final(inner) => match self.at.whole {
                Some((tx, state)) => {
                    let logs = tx.execution.logs();
                    let calls = &[tx.execution.calls.frames()];
                    let at = EvalContext {
                        state,
                        logs,
                        calls,
                        earlier_logs: &[],
                        ..self.at
                    };
                    Evaluator {
                        at,
                        is_before: false,
                        ..self
                    }
                    .value(inner)
                }
                None => self.value(inner),
            },
            Kind::Earlier(inner) => {
                let earlier = self.at.whole.iter().flat_map(|(tx, _)| {
                    tx.earlier
                        .iter()
                        .filter(|(own, _)| own.from == tx.transaction.from)
                });
                let term = |(_, receipt): &(_, Receipt)| {
                    Evaluator {
                        at: EvalContext {
                            logs: &receipt.logs,
                            calls: &[],
                            ..self.at
                        },
                        ..self
                    }
                    .value(inner)
                };
                earlier
                    .map(|own| term(own).map(|term| term.number()))
                    .sum::<Result<_, _>>()
                    .map(Value::Int)
            }
            Kind::Reverts(inner) => match self.value(inner) {
                Ok(_) => Ok(Value::Bool(false)),
                Err(Fault::CallFailed(..) | Fault::NoCode(..) | Fault::NotYetDeployed) => {
                    Ok(Value::Bool(true))
                }
                Err(other) => Err(other),
            },
            Kind::Binary(operator, operands) => match self.value(&operands[0])? {
                left if operator.is_settled_by(&left) => Ok(left),
                left => operator
                    .apply(left, self.value(&operands[1])?)
                    .map_err(fault(node)),
            },
            Kind::Choice(nodes) => self.value(&nodes[if self.holds(&nodes[0])? { 1 } else { 2 }]),
            Kind::Function(work, arguments) => work(&self.values(arguments)?).map_err(fault(node)),
            Kind::Approx(nodes, parts) => {
                let number = |index: usize| self.value(&nodes[index]).map(|value| value.number());
                let value = number(0)?;
                let expected = number(1)?;
                let tolerance = number(2)?;
                let gap = BigInt::from((value - &expected).magnitude().clone());
                Ok(Value::Bool(match parts {
                    Some(parts) => {
                        gap * parts <= tolerance * BigInt::from(expected.magnitude().clone())
                    }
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
                        Value::Int(
                            real_nonce(self.at.state, address, nonce)
                                .map_err(fault(node))?
                                .into(),
                        )
                    }
                    AccountField::CodeHash => account
                        .map_or(B256::ZERO, |account| account.code_hash)
                        .into(),
                })
            }
            Kind::Storage(nodes) => {
                let contract = self.address(&nodes[0])?;
                let word = self
                    .at
                    .state
                    .storage(contract, self.word(&nodes[1])?)
                    .map_err(fault(node))?;
                if word.is_zero() {
                    self.require_contract(node, contract)?;
                }
                Ok(word.into())
            }
            Kind::Cast(DynSolType::Uint(256), inner) => Ok(self.word(inner)?.into()),
            Kind::Cast(kind, inner) => {
                let number = Value::Int(self.value(inner)?.number());
                number.to_abi(kind).map(|_| number).map_err(fault(node))
            }
            Kind::TxField(_) if self.is_anonymous && node.of == Type::Address => {
                Ok(Value::Address(PLACEHOLDER_ADDRESS))
            }
            Kind::TxField(read) | Kind::BlockField(read) => read(&self.at)
                .ok_or("no transaction was sent")
                .map_err(fault(node)),
            Kind::Named(index) => self
                .at
                .addresses
                .get(*index)
                .map(|&address| Value::Address(address))
                .ok_or("it has no address yet")
                .map_err(fault(node)),
            Kind::Variable(index) => self
                .at
                .variables
                .get(*index)
                .cloned()
                .ok_or("it has no value")
                .map_err(fault(node)),
            Kind::Defined(definition, arguments) => {
                let at = EvalContext {
                    variables: &self.values(arguments)?,
                    ..self.at
                };
                let value = Evaluator {
                    at,
                    bound: &[],
                    ..self
                }
                .value(&definition.root);
                value.map_err(|cause| fault(node)(definition.describe(&cause)))
            }
            Kind::Calldata(function, nodes) => {
                Ok(Value::Bytes(self.encode(node, function, nodes)?.1))
            }
            Kind::Sign(keys, nodes) => {
                let signer = self.address(&nodes[0])?;
                let key = keys.iter().find(|key| key.address() == signer);
                let key = key.ok_or_else(|| {
                    fault(&nodes[0])(format!("{signer:#x} has no key; {HOW_TO_GET_A_KEY}"))
                })?;
                Ok(key.sign(self.word(&nodes[1])?.into()))
            }
            Kind::List(items) => self.values(items).map(Value::Items),
            Kind::Aggregate(aggregate) => self.aggregate(node, aggregate),
            Kind::Bound(index, _) => self
                .bound
                .get(*index)
                .cloned()
                .ok_or("it has no value here")
                .map_err(fault(node)),
            Kind::Stored(path, nodes) => self.stored(node, path, nodes),
            Kind::Flow { is_inward, balance } => self.flow(*is_inward, balance),
            Kind::Encode { is_packed, values } => {
                let encoded = |own: &Node| {
                    let value = self.value(own)?;
                    own.declared_type()
                        .map_or_else(|| value.to_widest(&own.of), |kind| Ok(value.to_abi(&kind)?))
                        .map_err(fault(own))
                };
                let values = values.iter().map(encoded).collect::<Result<Vec<_>, _>>()?;
                // solc pads array items to a word even in packed encoding, and alloy does not.
                let packed = |value: &DynSolValue| match value.as_array().or(value.as_fixed_array())
                {
                    Some(items) => items.iter().flat_map(DynSolValue::abi_encode).collect(),
                    None => value.abi_encode_packed(),
                };
                Ok(Value::Bytes(match is_packed {
                    true => values.iter().flat_map(packed).collect(),
                    false => DynSolValue::Tuple(values).abi_encode_params().into(),
                }))
            }
        }
    }

    /// A reader of the contract's storage, in the form that layouts take.
    fn slots_of(self, contract: Address) -> impl Fn(U256) -> Result<U256, LayoutError> {
        move |slot| {
            self.at
                .state
                .storage(contract, slot)
                .map_err(|error| error.to_string().into())
        }
    }

    fn stored(self, node: &Node, path: &Path, nodes: &[Node]) -> Result<Value, Fault> {
        let (contract, position) = self.locate(node, path, nodes)?;
        let slots = self.slots_of(contract);
        if path.is_length {
            path.kind
                .length(position, &slots)
                .map(Value::from)
                .map_err(fault(node))
        } else {
            path.kind
                .read(position, &slots)
                .map(|value| (&value).into())
                .map_err(fault(node))
        }
    }

    pub(super) fn assign(self, node: &Node, value: &Value) -> Result<(Address, U256, U256), Fault> {
        match &node.kind {
            Kind::Storage(nodes) => {
                let contract = self.address(&nodes[0])?;
                self.require_contract(node, contract)?;
                Ok((
                    contract,
                    self.word(&nodes[1])?,
                    value.word().map_err(fault(node))?,
                ))
            }
            Kind::Stored(path, nodes) if let StorageType::Word { kind, bytes } = &*path.kind => {
                let (contract, Position { slot, offset }) = self.locate(node, path, nodes)?;
                let word = value
                    .to_abi(kind)
                    .map_err(fault(node))?
                    .as_word()
                    .unwrap_or_default();
                // A `bytesN` is left-aligned in its ABI word, and every other type is
                // right-aligned.
                let spare = 256_usize.saturating_sub(8 * bytes);
                let bits = U256::from_be_bytes(word.0)
                    >> if matches!(kind, DynSolType::FixedBytes(_)) {
                        spare
                    } else {
                        0
                    };
                let mask = U256::MAX >> spare << (8 * offset);
                let old = self.at.state.storage(contract, slot).map_err(fault(node))?;
                Ok((
                    contract,
                    slot,
                    (old & !mask) | ((bits << (8 * offset)) & mask),
                ))
            }
            _ => Err(fault(node)("it cannot be written")),
        }
    }

    fn locate(
        self,
        node: &Node,
        path: &Path,
        nodes: &[Node],
    ) -> Result<(Address, Position), Fault> {
        let contract = self.address(&nodes[0])?;
        let subscripts = self.values(&nodes[1..])?;
        if Location::Code(contract)
            .word_in(self.at.state)
            .map_err(fault(node))?
            .is_zero()
        {
            if self.is_before && self.is_created(contract) {
                return Err(Fault::NotYetDeployed);
            }
            self.require_contract(node, contract)?;
        }
        let slots = self.slots_of(contract);
        let walk = || {
            let mut position = path.variable.position;
            let mut subscripts = subscripts.iter();
            let mut subscript = || subscripts.next().ok_or("it has no key");
            for step in &path.steps {
                position = match step {
                    Step::Member(member) => position.member(member),
                    Step::Key(kind, compiler) => {
                        position.entry(&subscript()?.to_abi(kind)?, *compiler)
                    }
                    Step::Index(array) => array.item(position, subscript()?.word()?, &slots)?,
                };
            }
            Ok::<_, String>((contract, position))
        };
        walk().map_err(fault(node))
    }

    /// Evaluates `inflow` or `outflow`. `balance` is the node for the account's ether or token
    /// balance, and identifies both account and token.
    fn flow(self, is_inward: bool, balance: &Node) -> Result<Value, Fault> {
        let operands = balance
            .children()
            .into_iter()
            .map(|node| self.address(node))
            .collect::<Result<Vec<_>, _>>()?;
        let token = operands.get(1).map(|_| operands[0]);
        let account = operands[operands.len() - 1];
        // An address that is not a token has no flows, which would make the check pass vacuously.
        if let Some(token) =
            token.filter(|&token| self.at.logs.iter().all(|log| log.address != token))
        {
            self.require_contract(balance, token)?;
            if !balance.is_of_zero_address() {
                self.value(balance)?;
            }
        }
        let total = flow(
            token,
            account,
            self.at.logs,
            self.at.calls.iter().copied().flatten(),
        )[usize::from(is_inward)];
        Ok(Value::Int(BigInt::from_bytes_be(
            Sign::Plus,
            &total.to_be_bytes::<64>(),
        )))
    }

    pub(super) fn encode(
        self,
        node: &Node,
        function: &View,
        nodes: &[Node],
    ) -> Result<(Address, Bytes), Fault> {
        let contract = self.address(&nodes[0])?;
        let arguments = self.values(&nodes[1..])?;
        let arguments = arguments
            .iter()
            .zip(&function.inputs)
            .map(|(value, kind)| value.to_abi(kind));
        let arguments =
            DynSolValue::Tuple(arguments.collect::<Result<_, _>>().map_err(fault(node))?);
        Ok((
            contract,
            [&function.selector[..], &arguments.abi_encode_params()]
                .concat()
                .into(),
        ))
    }

    fn call(self, node: &Node, function: &View, nodes: &[Node]) -> Result<Value, Fault> {
        let call = self.encode(node, function, nodes)?;
        let EvalContext { rules, state, .. } = self.at;
        let contract = call.0;
        let result = match self.recorder {
            Some(mut recorder) => observed_view(rules, state, call, &mut recorder),
            None => observed_view(rules, state, call, &mut ()),
        };
        let result = result.map_err(fault(node))?;
        let output = result.output().cloned().unwrap_or_default();
        if !result.is_success() {
            let reason = if result.is_halt() {
                "it halted".into()
            } else {
                describe_revert(&output, None)
            };
            return Err(Fault::CallFailed(
                node.span.clone(),
                format!("the call failed: {reason}"),
            ));
        }
        if self
            .at
            .state
            .account(contract)
            .map_err(fault(node))?
            .is_none_or(|account| account.is_empty_code_hash())
            && output.is_empty()
        {
            let is_not_yet_deployed = self.is_before && self.is_created(contract);
            return Err(if is_not_yet_deployed {
                Fault::NotYetDeployed
            } else {
                Fault::NoCode(node.span.clone(), contract)
            });
        }
        function
            .decode(&output)
            .map_err(|cause| Fault::CallFailed(node.span.clone(), cause))
    }
}
