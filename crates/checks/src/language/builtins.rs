//! Resolves the name that an operand starts with: a variable, a field such as `tx.from`, a function
//! of the contract, or a built-in.
//!
//! A built-in that depends only on its arguments is a row of the table in
//! [`functions`](super::functions). Those that need their own syntax or the chain, such as `old`,
//! are listed in `SPECIAL_FORMS` and parsed here.

use std::{collections::BTreeSet, mem};

use alloy_dyn_abi::DynSolType;
use alloy_json_abi::Function;
use alloy_primitives::Selector;
use chaintape_core::text::suggest;
use num_bigint::BigInt;

use super::{
    fields::FIELDS,
    functions::{FUNCTIONS, Parameter},
    parser::{Parsed, Parser},
    scope::ERC20,
    tokens::{SpannedError, Token},
    tree::{AccountField, Fold, Kind, Node, View},
    value::{Type, Value},
};

/// The built-ins that [`Parser::builtin`] parses itself.
const SPECIAL_FORMS: &[&str] = &[
    "final", "earlier", "reverts", "all", "any", "inflow", "outflow", "old", "approx", "count",
    "sum", "storage", "call", "uint256",
];

/// The names of all built-in functions.
pub(super) fn builtin_names<'a>() -> impl Iterator<Item = &'a str> {
    let functions = FUNCTIONS.iter().map(|function| function.name);
    SPECIAL_FORMS.iter().copied().chain(functions)
}

impl Parser<'_> {
    pub(super) fn this(&self, start: usize) -> Parsed {
        let unnamed = || {
            (
                start..start + 1,
                "name the contract here, as in `token.totalSupply()`".into(),
            )
        };
        self.node(start, Type::Address, self.this.clone().ok_or_else(unnamed)?)
    }

    pub(super) fn named(&mut self) -> Parsed {
        let (name, place) = self.name()?;
        let start = place.start;
        if self.peek(0) == Token::Sign("(") {
            if name == "type" {
                return self.integer_bound(start);
            }
            if let Ok(kind @ (DynSolType::Uint(_) | DynSolType::Int(_))) = name.parse()
                && self.peek(1) != Token::Sign(")")
            {
                self.advance();
                let inner = self.word()?;
                self.expect(")")?;
                return self.node(start, Type::Int, Kind::Cast(kind, Box::new(inner)));
            }
            // A contract's own function takes precedence over a built-in of the same name.
            if ["sign", "permit", "eip712"].contains(&name)
                && !self.this(start).is_ok_and(|this| {
                    self.abis_of(&this)
                        .iter()
                        .any(|abi| abi.function(name).is_some())
                })
            {
                return self.signing(name, start);
            }
            // Every built-in takes arguments, so `max()` must be the contract's function.
            if builtin_names().all(|known| known != name) || self.peek(1) == Token::Sign(")") {
                return self.method(start, self.this(start)?, name, place);
            }
            self.advance();
            let (of, kind) = self.builtin(name, start)?;
            self.expect(")")?;
            return self.node(start, of, kind);
        }
        if let Some((of, kind)) = self.declared(name) {
            let is_spelled_out =
                self.peek(0) == Token::Sign(".") || self.text[..start].ends_with("address(");
            if matches!(kind, Kind::Constant(_) | Kind::Named(_))
                && !is_spelled_out
                && self
                    .this(start)
                    .is_ok_and(|this| matches!(self.variable_of(&this, name, &place), Ok(Some(_))))
            {
                let help = format!(
                    "write `address({name})` for the first, or `this.{name}` for the second"
                );
                return Err((
                    place,
                    format!("`{name}` is a name for an address, and a state variable too; {help}"),
                ));
            }
            return self.node(start, of, kind);
        }
        match name {
            "this" => self.this(start),
            "true" | "false" => self.node(
                start,
                Type::Bool,
                Kind::Constant(Value::Bool(name == "true")),
            ),
            "tx" | "block" | "msg" => {
                self.expect(".")?;
                let (field, end) = self.name()?;
                let name = format!("{name}.{field}");
                let unknown = || {
                    (
                        start..end.end,
                        format!(
                            "unknown field `{name}`{}",
                            suggest(&name, FIELDS.iter().map(|field| field.0))
                        ),
                    )
                };
                let (_, of, read) = FIELDS
                    .iter()
                    .find(|field| field.0 == name)
                    .ok_or_else(unknown)?;
                if name.starts_with("msg.") && !self.is_in_call {
                    let help = "start the check with `on FUNCTION:` or `during:`, or write \
                        `tx.from` or `tx.value`";
                    return Err((start..end.end, format!("`{name}` is of one call; {help}")));
                }
                let kind = if name.starts_with("block.") {
                    Kind::BlockField(*read)
                } else {
                    Kind::TxField(*read)
                };
                self.node(start, of.clone(), kind)
            }
            "abi" if self.eat(".") => self.abi_function(start),
            _ => {
                let this = self.this(start).ok();
                if let Some(this) = &this
                    && let Some(variable) = self.variable_of(this, name, &place)?
                {
                    return self.stored(start, this.clone(), variable);
                }
                if let Some(selector) = this.as_ref().and_then(|this| self.selector_of(this, name))
                {
                    return self.node(
                        start,
                        Type::FixedBytes(4),
                        Kind::Constant(Value::Bytes(selector.0.into())),
                    );
                }
                self.enum_member(name, start)?
                    .ok_or_else(|| (place, self.why_unknown(name, this.as_ref())))
            }
        }
    }

    /// Consumes `.selector` and returns the selector, if `name` is a function without overloads.
    fn selector_of(&mut self, contract: &Node, name: &str) -> Option<Selector> {
        let selectors = self
            .abis_of(contract)
            .into_iter()
            .filter_map(|abi| abi.function(name))
            .flatten()
            .map(Function::selector);
        let selectors = BTreeSet::from_iter(selectors);
        let is_meant = selectors.len() == 1
            && [self.peek(0), self.peek(1)] == [Token::Sign("."), Token::Name("selector")];
        selectors
            .first()
            .copied()
            .filter(|_| is_meant)
            .inspect(|_| self.next += 2)
    }

    fn why_unknown(&self, name: &str, this: Option<&Node>) -> String {
        if self.scope.properties.iter().any(|(known, _)| known == name) {
            return format!("each actor has its own `{name}`; say whose, as in `alice.{name}`");
        } else if name == "holders" || name == "holder" {
            return "`holders` and `holder` go in an aggregate, as in `sum(holders, \
                balanceOf(holder))`"
                .into();
        }
        this.into_iter().for_each(|this| self.note_unknown(this));
        let own = this.into_iter().flat_map(|this| self.abis_of(this));
        let functions = own
            .flat_map(|abi| abi.functions.keys())
            .map(|name| format!("{name}()"));
        let stored = this.into_iter().flat_map(|this| self.variable_names(this));
        let bound = self
            .bound
            .iter()
            .map(|(name, ..)| name)
            .chain(self.variables.iter().map(|(name, _)| name));
        let known = functions
            .chain(stored)
            .chain(bound.chain(self.scope.names()).cloned());
        let help = suggest(
            name,
            known.chain(
                this.into_iter()
                    .flat_map(|_| ["this".into(), "this.balance".into()]),
            ),
        );
        let advice = this.and_then(|this| self.layout_advice(this));
        match advice {
            Some(advice) if help.contains("did you mean") => {
                format!("unknown name `{name}`{help} Else, {advice}")
            }
            Some(advice) => format!("unknown name `{name}`; {advice}"),
            None => format!("unknown name `{name}`{help}"),
        }
    }

    /// Resolves `name` as a name bound by an aggregate or a trigger, a variable, or a name in the
    /// scope, in that order.
    pub(super) fn declared(&self, name: &str) -> Option<(Type, Kind)> {
        let bound = self.bound.iter().rposition(|(known, ..)| known == name);
        let variable = || self.variables.iter().rposition(|(known, _)| known == name);
        let constant = || self.scope.constants.iter().find(|(known, _)| known == name);
        let address = || {
            self.scope
                .addresses
                .iter()
                .position(|(known, _)| known == name)
        };
        let definition = || {
            self.scope
                .definitions
                .iter()
                .find(|(known, _)| known == name)
        };
        bound
            .map(|index| {
                (
                    self.bound[index].1.clone(),
                    Kind::Bound(index, self.bound[index].2.clone()),
                )
            })
            .or_else(|| {
                variable().map(|index| (self.variables[index].1.clone(), Kind::Variable(index)))
            })
            .or_else(|| Some((Type::Address, Kind::Constant(Value::Address(constant()?.1)))))
            .or_else(|| Some((Type::Address, Kind::Named(address()?))))
            .or_else(|| {
                definition().map(|(_, value)| {
                    (
                        value.root.of.clone(),
                        Kind::Defined(value.clone(), Vec::new()),
                    )
                })
            })
    }

    /// Parses the arguments of `inflow` or `outflow`: a token or `ether`, and optionally an
    /// account.
    fn flow(&mut self, is_inward: bool, start: usize) -> Result<(Type, Kind), SpannedError> {
        let is_ether = self.peek(0) == Token::Name("ether");
        let token = if is_ether {
            None
        } else {
            Some(self.expression_of(&Type::Address)?)
        };
        self.next += usize::from(is_ether);
        let account = if self.eat(",") {
            self.expression_of(&Type::Address)?
        } else {
            self.this(start)?
        };
        let kind = match token.zip(ERC20.function("balanceOf")) {
            Some((token, balance_of)) => {
                self.call(token, &balance_of[0], vec![account], start..start)?
                    .1
            }
            None => Kind::Account(AccountField::Balance, Box::new(account)),
        };
        Ok((
            Type::Int,
            Kind::Flow {
                is_inward,
                balance: Box::new(self.node(start, Type::Int, kind)?),
            },
        ))
    }

    /// Parses an expression that is a string or bytes.
    fn bytes(&mut self) -> Parsed {
        let node = self.expression()?;
        if node.of == Type::Text {
            Ok(node)
        } else {
            self.typed(node, &Type::Bytes)
        }
    }

    /// Parses `type(uint256).max` or `.min`, starting at the opening parenthesis.
    fn integer_bound(&mut self, start: usize) -> Parsed {
        self.expect("(")?;
        let (name, place) = self.name()?;
        let (min, above) = match name.parse() {
            Ok(DynSolType::Uint(bits)) => (BigInt::ZERO, BigInt::from(1) << bits),
            Ok(DynSolType::Int(bits)) => (
                BigInt::from(-1) << (bits - 1),
                BigInt::from(1) << (bits - 1),
            ),
            _ => return Err((place, "expected an integer type, such as `uint256`".into())),
        };
        self.expect(")").and_then(|()| self.expect("."))?;
        let bound = match self.name()? {
            ("min", _) => min,
            ("max", _) => above - 1,
            (_, place) => return Err((place, "expected `min` or `max`".into())),
        };
        self.node(start, Type::Int, Kind::Constant(Value::Int(bound)))
    }

    fn word(&mut self) -> Parsed {
        match self.expression()? {
            node @ Node {
                of: Type::Int | Type::Address | Type::Bytes | Type::FixedBytes(_) | Type::Bool,
                ..
            } => Ok(node),
            node => self.typed(node, &Type::Int),
        }
    }

    /// Parses the arguments of the built-in `name`, between its parentheses.
    fn builtin(&mut self, name: &str, start: usize) -> Result<(Type, Kind), SpannedError> {
        if let Some(function) = FUNCTIONS.iter().find(|function| function.name == name) {
            let mut arguments = Vec::new();
            for parameter in function.parameters {
                if !arguments.is_empty() {
                    self.expect(",")?;
                }
                arguments.push(match parameter {
                    Parameter::Of(wanted) => self.expression_of(wanted)?,
                    Parameter::Word => self.word()?,
                    Parameter::Bytes => self.bytes()?,
                });
            }
            if let Some(key) = arguments
                .iter()
                .find(|key| name == "mapping" && key.of == Type::Bytes)
            {
                return Err((
                    key.span.clone(),
                    "a key of any length is not supported; call the mapping's getter".into(),
                ));
            }
            return Ok((
                function.returns.clone(),
                Kind::Function(function.evaluate, arguments),
            ));
        }
        match name {
            "old" | "inflow" | "outflow" if self.is_in_old => Err((
                start..start + name.len(),
                format!("`{name}` has no meaning before the transaction, within `old`"),
            )),
            "old" => {
                let outside = mem::replace(&mut self.is_in_old, true);
                let inner = self.expression()?;
                self.is_in_old = outside;
                if inner.has(&|kind| matches!(kind, Kind::Bound(..)))
                    && !inner.has(&Kind::may_read_state)
                {
                    let help = "a state variable of the same name is written as in `this.fee`";
                    return Err((
                        inner.span,
                        format!("an argument or a field was no other before; {help}"),
                    ));
                }
                Ok((inner.of.clone(), Kind::Old(Box::new(inner))))
            }
            "final" => {
                let inner = self.expression()?;
                Ok((inner.of.clone(), Kind::Final(Box::new(inner))))
            }
            "reverts" => Ok((Type::Bool, Kind::Reverts(Box::new(self.expression()?)))),
            "earlier" => match self.expression_of(&Type::Int)? {
                inner if inner.is_of_logs() => Ok((Type::Int, Kind::Earlier(Box::new(inner)))),
                inner => Err((
                    inner.span,
                    "only logs are known of earlier transactions: \
                     give a token's flow, or a count or sum of events"
                        .into(),
                )),
            },
            "count" => self.aggregate(Fold::Count, start..start + name.len()),
            "sum" => self.aggregate(Fold::Sum, start..start + name.len()),
            "all" => self.aggregate(Fold::All, start..start + name.len()),
            "any" => self.aggregate(Fold::Any, start..start + name.len()),
            "inflow" | "outflow" => self.flow(name == "inflow", start),
            "storage" => {
                let first = self.word()?;
                let nodes = if self.eat(",") {
                    [self.typed(first, &Type::Address)?, self.word()?]
                } else {
                    [self.this(start)?, first]
                };
                Ok((Type::Int, Kind::Storage(Box::new(nodes))))
            }
            "approx" => self.approx(),
            _ => self.inline_call(),
        }
    }

    fn approx(&mut self) -> Result<(Type, Kind), SpannedError> {
        const PARTS: u32 = 1_000_000_000;
        let value = self.expression_of(&Type::Int)?;
        self.expect(",")?;
        let expected = self.expression_of(&Type::Int)?;
        self.expect(",")?;
        let start = self.place().start;
        let whole = match (self.peek(0), self.peek(1), self.peek(2)) {
            (Token::Number(_), Token::Sign("%"), Token::Sign(")")) => Some(100),
            (Token::Number(_), Token::Name("bps"), _) => Some(10_000),
            _ => None,
        };
        let tolerance = match whole {
            Some(whole) => {
                let parts = self.number((PARTS / whole).into())?;
                self.advance();
                self.node(start, Type::Int, Kind::Constant(Value::Int(parts)))?
            }
            None => self.expression_of(&Type::Int)?,
        };
        Ok((
            Type::Bool,
            Kind::Approx(Box::new([value, expected, tolerance]), whole.map(|_| PARTS)),
        ))
    }

    fn inline_call(&mut self) -> Result<(Type, Kind), SpannedError> {
        let contract = self.expression_of(&Type::Address)?;
        self.expect(",")?;
        if let Some(selector) = self.selector() {
            return Ok((
                Type::Int,
                Kind::Call(View::guessed(selector, Vec::new()), vec![contract]),
            ));
        }
        let function = if let Token::Text(signature) = self.peek(0) {
            Function::parse(signature).ok()
        } else {
            None
        };
        let function = function
            .ok_or_else(|| self.expected("a signature, such as \"balanceOf(address)(uint256)\""))?;
        let place = self.advance();
        let mut arguments = Vec::new();
        while self.eat(",") {
            arguments.push(self.expression()?);
        }
        self.call(contract, &function, arguments, place)
    }
}
