//! What a name means at the start of a value.

use std::mem;

use alloy_json_abi::Function;
use alloy_primitives::{Address, B256, U256, keccak256};
use chaintape_core::suggest;
use chaintape_evm::Executed;

use super::{
    parser::{Mistake, Parsed, Parser},
    tokens::Token,
    tree::{Kind, Node, Pure},
    value::{Type, Value},
};

type Fact = (&'static str, Type, fn(&Executed<'_>) -> Value);

fn int(number: u64) -> Value {
    Value::Int(number.into())
}

static FACTS: [Fact; 14] = [
    ("tx.from", Type::Address, |tx| Value::Address(tx.transaction.from)),
    ("tx.origin", Type::Address, |tx| Value::Address(tx.transaction.from)),
    ("tx.to", Type::Address, |tx| Value::Address(tx.transaction.to.unwrap_or_default())),
    ("tx.value", Type::Int, |tx| tx.transaction.value.into()),
    ("tx.gas", Type::Int, |tx| int(tx.transaction.gas)),
    ("tx.gasUsed", Type::Int, |tx| int(tx.execution.gas_used())),
    ("tx.hash", Type::Bytes, |tx| tx.transaction.hash.into()),
    ("tx.data", Type::Bytes, |tx| Value::Bytes(tx.transaction.input.clone())),
    ("tx.selector", Type::Bytes, |tx| Value::Bytes(tx.transaction.input.iter().take(4).collect())),
    ("block.number", Type::Int, |tx| tx.rules.block.number.into()),
    ("block.timestamp", Type::Int, |tx| tx.rules.block.timestamp.into()),
    ("block.basefee", Type::Int, |tx| int(tx.rules.block.basefee)),
    ("block.coinbase", Type::Address, |tx| Value::Address(tx.rules.block.beneficiary)),
    ("block.chainid", Type::Int, |tx| int(tx.rules.cfg.chain_id)),
];

/// Each with the types of its arguments, where `None` is anything that fits a word, and of its result.
static FUNCTIONS: [(&str, &[Option<Type>], Type, Pure); 7] = [
    ("abs", &[Some(Type::Int)], Type::Int, |values| Ok(Value::Int(values[0].number().magnitude().clone().into()))),
    ("min", &[Some(Type::Int), Some(Type::Int)], Type::Int, |values| {
        Ok(Value::Int(values[0].number().min(values[1].number())))
    }),
    ("max", &[Some(Type::Int), Some(Type::Int)], Type::Int, |values| {
        Ok(Value::Int(values[0].number().max(values[1].number())))
    }),
    ("uint256", &[None], Type::Int, |values| Ok(values[0].word()?.into())),
    ("bytes32", &[None], Type::Bytes, |values| Ok(B256::from(values[0].word()?).into())),
    ("address", &[None], Type::Address, |values| Ok(Value::Address(Address::from_word(values[0].word()?.into())))),
    ("mapping", &[None, None], Type::Int, |values| {
        let [slot, key] = [values[0].word()?, values[1].word()?].map(B256::from);
        Ok(U256::from_be_bytes(keccak256([key, slot].concat()).0).into())
    }),
];

pub(super) const FUNCTION_NAMES: [&str; 13] = [
    "old", "approx", "count", "sum", "storage", "call", "abs", "min", "max", "uint256", "bytes32", "address", "mapping",
];

impl Parser<'_> {
    pub(super) fn this(&self, start: usize) -> Parsed {
        self.node(start, Type::Address, Kind::Constant(Value::Address(self.scope.target)))
    }

    pub(super) fn named(&mut self) -> Parsed {
        let (name, place) = self.name()?;
        let start = place.start;
        if self.peek(0) == Token::Sign("(") {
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
                self.node(start, of.clone(), Kind::Fact(*read))
            }
            _ => {
                let functions =
                    self.scope.abis_of(Some(self.scope.target)).into_iter().flat_map(|abi| abi.functions.keys());
                let fields = self.event_fields.iter().map(|(field, _)| field.clone());
                let known = functions
                    .map(|name| format!("{name}()"))
                    .chain(fields)
                    .chain(["this".into(), "this.balance".into()]);
                Err((place, format!("unknown name `{name}`{}", suggest(name, known))))
            }
        }
    }

    fn word(&mut self) -> Parsed {
        match self.expression()? {
            node @ Node { of: Type::Int | Type::Address | Type::Bytes | Type::Bool, .. } => Ok(node),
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
