//! Parses what follows a dot or a square bracket: function calls, fields and indexing.

use std::ops::Range;

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Function, JsonAbi, Param};
use alloy_primitives::{Selector, keccak256};
use chaintape_contracts::Interface;
use chaintape_core::text::{count, suggest};

use super::{
    Expression,
    builtins::builtin_names,
    parser::{Parsed, Parser},
    tokens::{SpannedError, Token},
    tree::{AccountField, Kind, Node, View},
    value::{Type, Value},
};

const ACCOUNT_FIELDS: [(&str, AccountField, Type); 3] = [
    ("balance", AccountField::Balance, Type::Int),
    ("nonce", AccountField::Nonce, Type::Int),
    ("codehash", AccountField::CodeHash, Type::FixedBytes(32)),
];

impl<'a> Parser<'a> {
    /// The interfaces known for a contract, each with whether it was given explicitly for that
    /// address.
    pub(super) fn interfaces_of(&self, contract: &Node) -> Vec<(bool, &'a Interface)> {
        match contract.kind {
            Kind::Constant(Value::Address(address)) => self.scope.interfaces_of(address).collect(),
            Kind::Named(index) => self.scope.addresses[index]
                .1
                .iter()
                .map(|own| (true, own))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Records that a name was not found on this contract, so that the caller can fetch its ABI and
    /// parse again.
    pub(super) fn note_unknown(&self, contract: &Node) {
        self.scope
            .unknown
            .lock()
            .push(Expression::new(self.text.into(), contract.clone()));
    }

    /// The ABIs to search for a contract's functions, in order. A contract that has its own ABI
    /// does not fall back on those of others.
    pub(super) fn abis_of(&self, contract: &Node) -> Vec<&'a JsonAbi> {
        let own = self
            .interfaces_of(contract)
            .into_iter()
            .map(|(_, interface)| &interface.abi);
        let own: Vec<_> = own.filter(|abi| !abi.is_empty()).collect();
        let is_this = self
            .this(0)
            .is_ok_and(|this| match (&this.kind, &contract.kind) {
                (Kind::Named(this), Kind::Named(own)) => this == own,
                _ => this
                    .address(&[])
                    .is_some_and(|this| contract.address(&[]) == Some(this)),
            });
        let declared = self.scope.signatures.iter().filter(|_| is_this);
        declared
            .chain(if own.is_empty() {
                self.scope.all_abis().collect()
            } else {
                own
            })
            .collect()
    }

    /// Parses a chain of members after `node`. With `until_event`, it stops before a name that
    /// follows an address and is not called, since that is an event.
    pub(super) fn members(&mut self, start: usize, mut node: Node, until_event: bool) -> Parsed {
        loop {
            if until_event && node.of == Type::Address && self.peek(2) != Token::Sign("(") {
                return Ok(node);
            } else if self.eat("[") {
                let index = self.expression_of(&Type::Int)?;
                self.expect("]")?;
                node = self.item(start, node, index)?;
            } else if self.eat(".") {
                let (name, place) = self.name()?;
                node = if self.peek(0) == Token::Sign("(") {
                    self.method(start, self.typed(node, &Type::Address)?, name, place)?
                } else {
                    self.field(start, node, name, place)?
                };
            } else {
                return Ok(node);
            }
        }
    }

    pub(super) fn item(&self, start: usize, whole: Node, index: Node) -> Parsed {
        let of = match (&whole.of, &index.kind) {
            (Type::List(item), _) => (**item).clone(),
            (Type::Record(fields), kind) => {
                let position = if let Kind::Constant(value) = kind {
                    usize::try_from(value.number()).ok()
                } else {
                    None
                };
                let unknown = || {
                    (
                        index.span.clone(),
                        format!("pick with a plain number below {}", fields.len()),
                    )
                };
                position
                    .and_then(|position| fields.get(position))
                    .ok_or_else(unknown)?
                    .1
                    .clone()
            }
            (other, _) => return Err((whole.span, format!("this is {other}, which has no items"))),
        };
        self.node(start, of, Kind::Item(Box::new([whole, index])))
    }

    fn field(&mut self, start: usize, whole: Node, name: &str, place: Range<usize>) -> Parsed {
        let unknown = |known: Vec<&str>| {
            (
                place.clone(),
                format!("unknown field `{name}`{}", suggest(name, known)),
            )
        };
        match &whole.of {
            Type::Address
                if let Some((_, value)) = self
                    .scope
                    .properties
                    .iter()
                    .find(|(known, _)| known == name) =>
            {
                self.node(
                    start,
                    value.root.of.clone(),
                    Kind::Defined(value.clone(), vec![whole]),
                )
            }
            Type::Address => match ACCOUNT_FIELDS.iter().find(|field| field.0 == name) {
                Some((_, field, of)) => match self.variable_of(&whole, name, &place) {
                    Ok(Some(variable)) if self.peek(0) == Token::Sign("[") => {
                        self.stored(start, whole, variable)
                    }
                    Ok(Some(_)) => {
                        let account = format!("address({}).{name}", &self.text[whole.span]);
                        let help = format!(
                            "write `{name}` in a check of that contract, or `{account}` for the \
                             account's"
                        );
                        Err((place, format!("`{name}` is a state variable too; {help}")))
                    }
                    _ => self.node(start, of.clone(), Kind::Account(*field, Box::new(whole))),
                },
                None if let Some(variable) = self.variable_of(&whole, name, &place)? => {
                    self.stored(start, whole, variable)
                }
                None if !self.scope.properties.is_empty() && self.abis_of(&whole).len() > 1 => {
                    let known = self
                        .scope
                        .properties
                        .iter()
                        .map(|(known, _)| known.as_str())
                        .chain(["balance"]);
                    Err((
                        place,
                        format!("an actor has no `{name}`{}", suggest(name, known)),
                    ))
                }
                None => {
                    self.note_unknown(&whole);
                    let near = Some(suggest(name, self.variable_names(&whole)))
                        .filter(|help| help.contains("did you mean"));
                    let advice = near
                        .or_else(|| Some(format!("; {}", self.layout_advice(&whole)?)))
                        .unwrap_or_default();
                    let usual = "an address has `balance`, `nonce` and `codehash`";
                    Err((
                        place,
                        format!("{usual}; to call it, write `{name}()`{advice}"),
                    ))
                }
            },
            Type::Record(fields) => {
                let names = fields.iter().map(|(name, _)| name.as_str());
                let index = names
                    .clone()
                    .position(|known| known == name)
                    .ok_or_else(|| unknown(names.collect()))?;
                let index = self.node(
                    place.start,
                    Type::Int,
                    Kind::Constant(Value::Int(index.into())),
                )?;
                self.item(start, whole, index)
            }
            Type::List(_) | Type::Bytes | Type::FixedBytes(_) if name == "length" => {
                let length = |values: &[Value]| match &values[0] {
                    Value::Bytes(bytes) => Ok(Value::Int(bytes.len().into())),
                    Value::Items(items) => Ok(Value::Int(items.len().into())),
                    other => Err(format!("{other} has no length")),
                };
                self.node(start, Type::Int, Kind::Function(length, vec![whole]))
            }
            _ => Err(unknown(Vec::new())),
        }
    }

    /// Parses a call of `name`, starting at its opening parenthesis. Among overloads, an exact
    /// match of the argument types wins.
    pub(super) fn method(
        &mut self,
        start: usize,
        contract: Node,
        name: &str,
        place: Range<usize>,
    ) -> Parsed {
        self.expect("(")?;
        let arguments = self.list_until(")")?;
        self.overload(start, contract, name, place, arguments)
    }

    pub(super) fn overload(
        &self,
        start: usize,
        contract: Node,
        name: &str,
        place: Range<usize>,
        arguments: Vec<Node>,
    ) -> Parsed {
        let abis = self.abis_of(&contract);
        let overloads = abis.iter().filter_map(|abi| abi.function(name)).flatten();
        let call =
            |function| self.call(contract.clone(), function, arguments.clone(), place.clone());
        let mut fitting = Vec::<&Function>::new();
        for function in overloads.clone().filter(|function| call(function).is_ok()) {
            fitting.extend(
                fitting
                    .iter()
                    .all(|known| known.selector() != function.selector())
                    .then_some(function),
            );
        }
        let is_exact = |function: &&Function| {
            function
                .inputs
                .iter()
                .zip(&arguments)
                .all(|(input, argument)| {
                    input
                        .resolve()
                        .is_ok_and(|kind| match argument.declared_type() {
                            Some(declared) => declared == kind,
                            None => {
                                matches!(argument.kind, Kind::List(_))
                                    || argument.of == Type::of(&kind, &input.components)
                            }
                        })
                })
        };
        if fitting.iter().any(is_exact) {
            fitting.retain(is_exact);
        }
        if let [first, second, ..] = fitting[..] {
            let first = first.signature();
            let second = second.signature();
            return Err((
                place,
                format!(
                    "this may be {first} or {second}; give its arguments their types, as in \
                     `uint8(1)`"
                ),
            ));
        }
        if let Some(view) = overloads
            .clone()
            .next()
            .is_none()
            .then(|| self.guess(&contract, name, &arguments))
            .flatten()
        {
            return self.node(
                start,
                Type::Int,
                Kind::Call(view, [vec![contract], arguments].concat()),
            );
        }
        let (of, kind) = fitting
            .into_iter()
            .chain(overloads)
            .next()
            .map(call)
            .unwrap_or_else(|| {
                self.note_unknown(&contract);
                let known = abis
                    .iter()
                    .flat_map(|abi| abi.functions.keys())
                    .map(String::as_str)
                    .chain(builtin_names());
                let help = Some(suggest(name, known)).filter(|help| help.contains("did you mean"));
                let help = help.unwrap_or_else(|| {
                    format!("; give the contract's ABI, or write call(this, \"{name}()(uint256)\")")
                });
                Err((place.clone(), format!("unknown function `{name}`{help}")))
            })?;
        self.node(start, of, kind)
    }

    /// Guesses the signature of a function that is in no ABI, and confirms it by the selectors in
    /// the contract's bytecode. For an unknown contract, any known bytecode will do.
    fn guess(&self, contract: &Node, name: &str, arguments: &[Node]) -> Option<View> {
        let widest = |node: &Node| match node.of {
            Type::Int => Some(DynSolType::Uint(256)),
            Type::Address => Some(DynSolType::Address),
            Type::Bool => Some(DynSolType::Bool),
            Type::FixedBytes(size) => Some(DynSolType::FixedBytes(size)),
            _ => None,
        };
        let inputs = arguments
            .iter()
            .map(|node| node.declared_type().or_else(|| widest(node)))
            .collect::<Option<Vec<_>>>()?;
        let types: Vec<_> = inputs.iter().map(DynSolType::to_string).collect();
        let selector =
            Selector::from_slice(&keccak256(format!("{name}({})", types.join(",")))[..4]);
        let own: Vec<_> = self
            .interfaces_of(contract)
            .into_iter()
            .map(|(_, interface)| interface)
            .collect();
        let known = if own.is_empty() {
            self.scope.interfaces().collect()
        } else {
            own
        };
        known
            .iter()
            .any(|interface| interface.selectors.contains(&selector))
            .then(|| View::guessed(selector, inputs))
    }

    pub(super) fn call(
        &self,
        contract: Node,
        function: &Function,
        arguments: Vec<Node>,
        place: Range<usize>,
    ) -> Result<(Type, Kind), SpannedError> {
        let resolve = |parameters: &[Param]| {
            parameters
                .iter()
                .map(Param::resolve)
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| (place.clone(), error.to_string()))
        };
        let view = View {
            selector: function.selector(),
            inputs: resolve(&function.inputs)?,
            outputs: resolve(&function.outputs)?,
            is_guessed: false,
        };
        let arguments = self.with_signature_spread(arguments, &function.inputs)?;
        if arguments.len() != view.inputs.len() {
            return Err((
                place,
                format!(
                    "{} takes {}",
                    function.signature(),
                    count(view.inputs.len(), "argument")
                ),
            ));
        }
        let of = match (&view.outputs[..], &function.outputs[..]) {
            ([], _) if self.allows_void => Type::Record(Vec::new()),
            ([], _) => {
                return Err((
                    place,
                    format!(
                        "{} returns nothing; in `call`, a signature ends in the types that it \
                         returns",
                        function.signature()
                    ),
                ));
            }
            ([kind], [output]) => Type::of(kind, &output.components),
            (kinds, outputs) => Type::of(&DynSolType::Tuple(kinds.to_vec()), outputs),
        };
        let mut nodes = vec![contract];
        for ((argument, kind), input) in arguments
            .into_iter()
            .zip(&view.inputs)
            .zip(&function.inputs)
        {
            let argument = self.typed(argument, &Type::of(kind, &input.components))?;
            if let Kind::Constant(value) = &argument.kind {
                value
                    .to_abi(kind)
                    .map_err(|cause| (argument.span.clone(), cause.to_string()))?;
            }
            nodes.push(argument);
        }
        Ok((of, Kind::Call(view, nodes)))
    }
}
