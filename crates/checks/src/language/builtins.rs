//! What a name means at the start of a value.

use std::mem;

use alloy_dyn_abi::DynSolType;
use alloy_json_abi::Function;
use alloy_primitives::{Address, U256, keccak256};
use chaintape_core::text::suggest;
use num_bigint::BigInt;

use super::{
    Moment,
    parser::{Parsed, Parser},
    tokens::{Mistake, Token},
    tree::{Kind, Node, Pure},
    value::{Type, Value},
};

type Fact = (&'static str, Type, fn(&Moment<'_>) -> Option<Value>);

fn int(number: u64) -> Value {
    Value::Int(number.into())
}

static FACTS: [Fact; 14] = [
    ("tx.from", Type::Address, |at| Some(Value::Address(at.transaction?.0.from))),
    ("tx.origin", Type::Address, |at| Some(Value::Address(at.transaction?.0.from))),
    ("tx.to", Type::Address, |at| Some(Value::Address(at.transaction?.0.to.unwrap_or_default()))),
    ("tx.value", Type::Int, |at| Some(at.transaction?.0.value.into())),
    ("tx.gas", Type::Int, |at| Some(int(at.transaction?.0.gas))),
    ("tx.gasUsed", Type::Int, |at| Some(int(at.transaction?.1.gas_used()))),
    ("tx.hash", Type::FixedBytes(32), |at| Some(at.transaction?.0.hash.into())),
    ("tx.data", Type::Bytes, |at| Some(Value::Bytes(at.transaction?.0.input.clone()))),
    ("tx.selector", Type::FixedBytes(4), |at| Some(Value::Bytes(at.transaction?.0.input.iter().take(4).collect()))),
    ("block.number", Type::Int, |at| Some(at.rules.block.number.into())),
    ("block.timestamp", Type::Int, |at| Some(at.rules.block.timestamp.into())),
    ("block.basefee", Type::Int, |at| Some(int(at.rules.block.basefee))),
    ("block.coinbase", Type::Address, |at| Some(Value::Address(at.rules.block.beneficiary))),
    ("block.chainid", Type::Int, |at| Some(int(at.rules.cfg.chain_id))),
];

/// Each with the types of its arguments, where `None` is anything that fits a word, and of its result.
static FUNCTIONS: [(&str, &[Option<Type>], Type, Pure); 6] = [
    ("abs", &[Some(Type::Int)], Type::Int, |values| Ok(Value::Int(values[0].number().magnitude().clone().into()))),
    ("min", &[Some(Type::Int), Some(Type::Int)], Type::Int, |values| {
        Ok(Value::Int(values[0].number().min(values[1].number())))
    }),
    ("max", &[Some(Type::Int), Some(Type::Int)], Type::Int, |values| {
        Ok(Value::Int(values[0].number().max(values[1].number())))
    }),
    ("bytes32", &[None], Type::FixedBytes(32), |values| Ok(values[0].padded()?.into())),
    ("address", &[None], Type::Address, |values| Ok(Value::Address(Address::from_word(values[0].word()?.into())))),
    ("mapping", &[None, None], Type::Int, |values| {
        let [slot, key] = [values[0].padded()?, values[1].padded()?];
        Ok(U256::from_be_bytes(keccak256([key, slot].concat()).0).into())
    }),
];

pub(super) const FUNCTION_NAMES: [&str; 13] = [
    "old", "approx", "count", "sum", "storage", "call", "abs", "min", "max", "uint256", "bytes32", "address", "mapping",
];

impl Parser<'_> {
    pub(super) fn this(&self, start: usize) -> Parsed {
        let unnamed = || (start..start + 1, "name the contract here, as in `token.totalSupply()`".into());
        self.node(start, Type::Address, Kind::Constant(Value::Address(self.scope.target.ok_or_else(unnamed)?)))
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
            // Nothing built in goes without arguments, so `max()` is the contract's.
            if !FUNCTION_NAMES.contains(&name) || self.peek(1) == Token::Sign(")") {
                return self.method(start, self.this(start)?, name, place);
            }
            self.advance();
            let (of, kind) = self.builtin(name, start)?;
            self.expect(")")?;
            return self.node(start, of, kind);
        }
        if let Some(index) = self.event_fields.iter().position(|(field, _)| field == name) {
            return self.node(start, self.event_fields[index].1.clone(), Kind::EventField(index));
        }
        if let Some((of, kind)) = self.declared(name) {
            return self.node(start, of, kind);
        }
        match name {
            "this" => self.this(start),
            "true" | "false" => self.node(start, Type::Bool, Kind::Constant(Value::Bool(name == "true"))),
            "tx" | "block" | "msg" => {
                self.expect(".")?;
                let (field, end) = self.name()?;
                let name = format!("{name}.{field}");
                let unknown = || {
                    (
                        start..end.end,
                        format!("unknown field `{name}`{}", suggest(&name, FACTS.iter().map(|fact| fact.0))),
                    )
                };
                let (_, of, read) = FACTS.iter().find(|fact| fact.0 == name).ok_or_else(unknown)?;
                self.node(
                    start,
                    of.clone(),
                    if name.starts_with("tx.") { Kind::Fact(*read) } else { Kind::BlockFact(*read) },
                )
            }
            _ => {
                let own = self.scope.target.into_iter().flat_map(|target| self.scope.abis_of(Some(target)));
                let functions = own.flat_map(|abi| abi.functions.keys()).map(|name| format!("{name}()"));
                let this = self.scope.target.into_iter().flat_map(|_| ["this".into(), "this.balance".into()]);
                let variables = self.event_fields.iter().chain(self.variables).map(|(name, _)| name);
                let known = functions.chain(variables.chain(self.scope.names()).cloned()).chain(this);
                if self.scope.properties.iter().any(|(known, _)| known == name) {
                    return Err((place, format!("each actor has its own `{name}`; say whose, as in `alice.{name}`")));
                }
                Err((place, format!("unknown name `{name}`{}", suggest(name, known))))
            }
        }
    }

    /// A variable, or a name from the scope.
    pub(super) fn declared(&self, name: &str) -> Option<(Type, Kind)> {
        let variable = self.variables.iter().rposition(|(known, _)| known == name);
        let address = || self.scope.addresses.iter().position(|(known, _)| known == name);
        let definition = || self.scope.definitions.iter().find(|(known, _)| known == name);
        variable
            .map(|index| (self.variables[index].1.clone(), Kind::Variable(index)))
            .or_else(|| Some((Type::Address, Kind::Named(address()?))))
            .or_else(|| {
                definition().map(|(_, value)| (value.root.of.clone(), Kind::Defined(value.clone(), Vec::new())))
            })
    }

    /// `type(uint256).max`, from its opening bracket on.
    fn integer_bound(&mut self, start: usize) -> Parsed {
        self.expect("(")?;
        let (name, place) = self.name()?;
        let (min, above) = match name.parse() {
            Ok(DynSolType::Uint(bits)) => (BigInt::ZERO, BigInt::from(1) << bits),
            Ok(DynSolType::Int(bits)) => (BigInt::from(-1) << (bits - 1), BigInt::from(1) << (bits - 1)),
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
            node @ Node { of: Type::Int | Type::Address | Type::Bytes | Type::FixedBytes(_) | Type::Bool, .. } => {
                Ok(node)
            }
            node => self.typed(node, &Type::Int),
        }
    }

    /// What follows the opening bracket, up to the closing one.
    fn builtin(&mut self, name: &str, start: usize) -> Result<(Type, Kind), Mistake> {
        if let Some((_, parameters, result, work)) = FUNCTIONS.iter().find(|function| function.0 == name) {
            let mut arguments = Vec::new();
            for wanted in *parameters {
                if !arguments.is_empty() {
                    self.expect(",")?;
                }
                arguments.push(match wanted {
                    Some(wanted) => self.expression_of(wanted)?,
                    None => self.word()?,
                });
            }
            if let Some(key) = arguments.iter().find(|key| name == "mapping" && key.of == Type::Bytes) {
                return Err((
                    key.span.clone(),
                    "a key of any length is not supported; call the mapping's getter".into(),
                ));
            }
            return Ok((result.clone(), Kind::Function(*work, arguments)));
        }
        match name {
            "old" | "count" | "sum" if self.is_in_old => Err((
                start..start + name.len(),
                format!("`{name}` has no meaning before the transaction, within `old`"),
            )),
            "old" => {
                let outside = mem::replace(&mut self.is_in_old, true);
                let inner = self.expression()?;
                self.is_in_old = outside;
                Ok((inner.of.clone(), Kind::Old(Box::new(inner))))
            }
            "count" | "sum" => Ok((Type::Int, Kind::Events(Box::new(self.events(name == "sum")?)))),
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

    fn approx(&mut self) -> Result<(Type, Kind), Mistake> {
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
        Ok((Type::Bool, Kind::Approx(Box::new([value, expected, tolerance]), whole.map(|_| PARTS))))
    }

    fn inline_call(&mut self) -> Result<(Type, Kind), Mistake> {
        let contract = self.expression_of(&Type::Address)?;
        self.expect(",")?;
        let function = if let Token::Text(signature) = self.peek(0) { Function::parse(signature).ok() } else { None };
        let function = function.ok_or_else(|| self.expected("a signature, such as \"balanceOf(address)(uint256)\""))?;
        let (place, mut arguments) = (self.advance(), Vec::new());
        while self.eat(",") {
            arguments.push(self.expression()?);
        }
        self.call(contract, &function, arguments, place)
    }
}
