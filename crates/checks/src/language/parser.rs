//! The parser, which builds a typed tree from tokens in one pass, by precedence climbing.
//!
//! Each node gets its type as it is built. Where the context wants another type, [`Parser::typed`]
//! converts the node or reports the mismatch.

use std::ops::Range;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Bytes, hex};
use chaintape_core::{
    parse_address,
    text::{count, suggest},
};
use num_bigint::BigInt;

use super::{
    Scope,
    operators::OPERATORS,
    tokens::{SpannedError, Token, tokens, unescaped},
    tree::{Kind, Node, Pure},
    value::{Type, Value},
};

const MAX_NESTING: usize = 32;
const MAX_HEIGHT: usize = 100;
const MAX_BYTES: usize = 10_000;

pub(super) type Parsed = Result<Node, SpannedError>;

pub(super) struct Parser<'a> {
    pub(super) text: &'a str,
    pub(super) scope: &'a Scope,
    pub(super) variables: &'a [(String, Type)],
    /// Whether a called function may return nothing.
    pub(super) allows_void: bool,
    tokens: Vec<(Token<'a>, Range<usize>)>,
    pub(super) next: usize,
    nesting: usize,
    pub(super) is_in_old: bool,
    /// Whether `msg` is available, as it is under `on` or `during`.
    pub(super) is_in_call: bool,
    /// The contract that `this` refers to.
    pub(super) this: Option<Kind>,
    /// The names that the enclosing aggregates and trigger bind. A later one shadows an earlier
    /// one.
    pub(super) bound: Vec<(String, Type, DynSolType)>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(
        text: &'a str,
        scope: &'a Scope,
        variables: &'a [(String, Type)],
    ) -> Result<Self, SpannedError> {
        if text.len() > MAX_BYTES {
            return Err((0..0, format!("an expression has at most {MAX_BYTES} bytes")));
        }
        let this = scope
            .target
            .map(|target| Kind::Constant(Value::Address(target)));
        Ok(Self {
            text,
            scope,
            variables,
            allows_void: false,
            tokens: tokens(text)?,
            next: 0,
            nesting: 0,
            is_in_old: false,
            is_in_call: false,
            this: scope.named_target.map(Kind::Named).or(this),
            bound: Vec::new(),
        })
    }

    pub(super) fn allowing_void(self) -> Self {
        Self {
            allows_void: true,
            ..self
        }
    }

    pub(super) fn whole(&mut self, wanted: Option<&Type>) -> Parsed {
        let root = self.expression()?;
        match (self.peek(0), self.peek(1)) {
            (Token::End, _) => wanted
                .into_iter()
                .try_fold(root, |root, wanted| self.typed(root, wanted)),
            (Token::Sign(","), Token::Number(_)) => Err((
                self.place(),
                "a number has no comma; write `1.5` for decimals, and `1_000` for thousands".into(),
            )),
            _ => Err(self.expected("an operator")),
        }
    }

    pub(super) fn peek(&self, ahead: usize) -> Token<'a> {
        self.tokens
            .get(self.next + ahead)
            .map_or(Token::End, |(token, _)| *token)
    }

    /// The span of the next token.
    pub(super) fn place(&self) -> Range<usize> {
        self.tokens[self.next].1.clone()
    }

    /// Consumes the next token, and returns its span.
    pub(super) fn advance(&mut self) -> Range<usize> {
        let place = self.place();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        place
    }

    pub(super) fn expected(&self, what: &str) -> SpannedError {
        let found = if self.peek(0) == Token::End {
            "the end".into()
        } else {
            format!("`{}`", &self.text[self.place()])
        };
        (self.place(), format!("expected {what}, but found {found}"))
    }

    pub(super) fn eat(&mut self, sign: &str) -> bool {
        let is_there = self.peek(0) == Token::Sign(sign);
        self.next += usize::from(is_there);
        is_there
    }

    pub(super) fn expect(&mut self, sign: &str) -> Result<(), SpannedError> {
        if self.eat(sign) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{sign}`")))
        }
    }

    pub(super) fn name(&mut self) -> Result<(&'a str, Range<usize>), SpannedError> {
        let Token::Name(name) = self.peek(0) else {
            return Err(self.expected("a name"));
        };
        Ok((name, self.advance()))
    }

    /// Builds a node that spans from `start` to the end of the last token consumed.
    pub(super) fn node(&self, start: usize, of: Type, kind: Kind) -> Parsed {
        let span = start..self.tokens[self.next.saturating_sub(1)].1.end.max(start);
        let defined = if let Kind::Defined(definition, _) = &kind {
            definition.root.height
        } else {
            0
        };
        let height = 1 + kind
            .children()
            .iter()
            .map(|child| child.height)
            .fold(defined, usize::max);
        if height > MAX_HEIGHT {
            return Err((
                span,
                format!("more than {MAX_HEIGHT} operations are chained here"),
            ));
        }
        Ok(Node {
            kind,
            of,
            span,
            height,
        })
    }

    /// Checks that the node has the type `wanted`, and converts it where that is allowed: a hex
    /// number to bytes, and a list to a struct.
    pub(super) fn typed(&self, node: Node, wanted: &Type) -> Parsed {
        let text = &self.text[node.span.clone()];
        let node = node.guessed_as(wanted).unwrap_or(node);
        if let Some(fitted) = self.signature_as(&node, wanted)? {
            return Ok(fitted);
        }
        if let Kind::List(items) = &node.kind {
            let items = if text.starts_with('{') {
                &in_order(&node, items, wanted)?
            } else {
                items
            };
            let types = match wanted {
                Type::List(item) => vec![&**item; items.len()],
                Type::Record(fields) if fields.len() == items.len() => {
                    fields.iter().map(|(_, of)| of).collect()
                }
                Type::Record(fields) => {
                    return Err((
                        node.span,
                        format!("expected a list of {}", count(fields.len(), "value")),
                    ));
                }
                _ => return Err((node.span, format!("expected {wanted}, but this is a list"))),
            };
            let items = items
                .iter()
                .zip(types)
                .map(|(item, of)| self.typed(item.clone(), of));
            return Ok(Node {
                kind: Kind::List(items.collect::<Result<_, _>>()?),
                of: wanted.clone(),
                ..node
            });
        }
        match hex::decode(text) {
            _ if node.of == *wanted => Ok(node),
            _ if let Some(by_name) = reordered(text, &node.of, wanted) => Err((
                node.span,
                format!(
                    "`{text}` has the fields that are expected here, but in another order; give them by name: `{by_name}`"
                ),
            )),
            // A plain ether transfer has an empty selector.
            _ if *wanted == Type::FixedBytes(4) && text == "0x" => Ok(node),
            // Values of different lengths could never be equal.
            Ok(bytes)
                if matches!(*wanted, Type::FixedBytes(size) if size != bytes.len())
                    && text.starts_with("0x") =>
            {
                let help = if *wanted == Type::FixedBytes(32) {
                    "; for zero, write `bytes32(0)`"
                } else {
                    ""
                };
                Err((
                    node.span,
                    format!(
                        "expected {wanted}, but this has {}{help}",
                        count(bytes.len(), "byte")
                    ),
                ))
            }
            Ok(bytes) if wanted.is_bytes() && text.starts_with("0x") => Ok(Node {
                kind: Kind::Constant(Value::Bytes(bytes.into())),
                of: wanted.clone(),
                ..node
            }),
            _ if wanted.is_bytes()
                && node.of.is_bytes()
                && [wanted, &node.of].contains(&&Type::Bytes) =>
            {
                Ok(node)
            }
            _ if *wanted == Type::Address && node.of == Type::Int && text.starts_with("0x") => {
                Err((
                    node.span,
                    format!(
                        "an address has 40 digits after `0x`, but this has {}",
                        text.len() - 2
                    ),
                ))
            }
            _ => {
                let help = if matches!(node.of, Type::Record(_) | Type::List(_)) {
                    "; pick one, as with `[0]`"
                } else {
                    ""
                };
                Err((
                    node.span,
                    format!("expected {wanted}, but this is {}{help}", node.of),
                ))
            }
        }
    }

    /// Converts two nodes to a common type.
    fn alike(&self, left: Node, right: Node) -> Result<[Node; 2], SpannedError> {
        let is_literal = |node: &Node| matches!(node.kind, Kind::List(_));
        if (is_literal(&left) && !is_literal(&right))
            || (right.of.is_bytes() && !matches!(left.of, Type::FixedBytes(_)))
            || left.guessed_as(&right.of).is_some()
        {
            Ok([self.typed(left, &right.of)?, right])
        } else {
            let right = self.typed(right, &left.of)?;
            Ok([left, right])
        }
    }

    pub(super) fn expression_of(&mut self, wanted: &Type) -> Parsed {
        let node = self.expression()?;
        self.typed(node, wanted)
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        self.nesting += 1;
        let node = if self.nesting > MAX_NESTING {
            Err((
                self.place(),
                format!("this is nested more than {MAX_NESTING} deep"),
            ))
        } else {
            parse(self)
        };
        self.nesting -= 1;
        node
    }

    pub(super) fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let start = parser.place().start;
            let condition = parser.binary(0)?;
            if !parser.eat("?") {
                return Ok(condition);
            }
            let condition = parser.typed(condition, &Type::Bool)?;
            let then = parser.expression()?;
            parser.expect(":")?;
            let otherwise = parser.expression()?;
            let [then, otherwise] = parser.alike(then, otherwise)?;
            parser.node(
                start,
                then.of.clone(),
                Kind::Choice(Box::new([condition, then, otherwise])),
            )
        })
    }

    /// Parses an expression whose operators all have a higher precedence than `weakest`.
    fn binary(&mut self, weakest: u8) -> Parsed {
        let start = self.place().start;
        let mut left = self.unary()?;
        if self.peek(0) == Token::Name("in") {
            self.advance();
            self.expect("[")?;
            let items = self
                .list_until("]")?
                .into_iter()
                .map(|item| self.typed(item, &left.of));
            let operands = [Ok(left.clone())]
                .into_iter()
                .chain(items)
                .collect::<Result<_, _>>()?;
            left = self.node(
                start,
                Type::Bool,
                Kind::Function(
                    |values| Ok(Value::Bool(values[1..].contains(&values[0]))),
                    operands,
                ),
            )?;
        }
        while let Some(operator) = OPERATORS
            .iter()
            .find(|operator| self.peek(0) == Token::Sign(operator.sign))
            && operator.precedence > weakest
        {
            let is_decimal =
                |token| matches!(token, Token::Number(digits) if !digits.starts_with("0x"));
            if operator.sign == "^"
                && (is_decimal(self.tokens[self.next - 1].0) || is_decimal(self.peek(1)))
            {
                let message = "`^` is exclusive or; for a power write `**`, and for a mask write \
                    its number in hex";
                return Err((self.place(), message.into()));
            }
            self.advance();
            let right = match operator.sign {
                "**" => self.nested(|parser| parser.binary(operator.precedence - 1))?,
                _ => self.binary(operator.precedence)?,
            };
            if operator.sign == "*" {
                [&left, &right].into_iter().try_for_each(|factor| {
                    reject_truncation(factor, |quotient| quotient.bits() < 20)
                })?;
            }
            let (operands, result) = operator.types();
            let operands = match operands {
                Some(wanted) => [self.typed(left, &wanted)?, self.typed(right, &wanted)?],
                None => self.alike(left, right)?,
            };
            left = self.node(start, result, Kind::Binary(operator, Box::new(operands)))?;
            reject_truncation(&left, |quotient| *quotient == BigInt::ZERO)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let start = self.place().start;
        let (of, work): (_, Pure) = if self.eat("!") {
            (Type::Bool, |values| {
                Ok(Value::Bool(values[0] == Value::Bool(false)))
            })
        } else if self.eat("-") {
            (Type::Int, |values| Ok(Value::Int(-values[0].number())))
        } else {
            let first = self.primary()?;
            return self.members(start, first, false);
        };
        let operand = self.nested(Self::unary)?;
        self.node(
            start,
            of.clone(),
            Kind::Function(work, vec![self.typed(operand, &of)?]),
        )
    }

    pub(super) fn primary(&mut self) -> Parsed {
        let start = self.place().start;
        match self.peek(0) {
            Token::Number(digits) if digits.starts_with("0x") && digits.len() == 42 => {
                let place = self.advance();
                let address = parse_address(digits).map_err(|cause| (place, cause.to_string()))?;
                self.node(
                    start,
                    Type::Address,
                    Kind::Constant(Value::Address(address)),
                )
            }
            Token::Number("0x") => {
                self.advance();
                self.node(
                    start,
                    Type::Bytes,
                    Kind::Constant(Value::Bytes(Bytes::new())),
                )
            }
            Token::Number(_) => {
                let number = self.number(1)?;
                self.node(start, Type::Int, Kind::Constant(Value::Int(number)))
            }
            Token::Text(text) => {
                let unknown = r#"the escapes are \\, \', \", \n, \r, \t and \x00 to \x7f; write other bytes in hex"#;
                let place = self.advance();
                let text = unescaped(text).ok_or((place, unknown.into()))?;
                self.node(start, Type::Text, Kind::Constant(Value::Text(text)))
            }
            Token::Name(_) => self.named(),
            _ if self.eat("(") => {
                let inner = self.expression()?;
                self.expect(")").map(|()| inner)
            }
            _ if self.eat("[") => {
                let items = self.list_until("]")?;
                let of = Type::Record(
                    items
                        .iter()
                        .map(|item| (String::new(), item.of.clone()))
                        .collect(),
                );
                self.node(start, of, Kind::List(items))
            }
            _ if self.eat("{") => {
                let mut fields = Vec::<(String, Type)>::new();
                let mut items = Vec::new();
                while !self.eat("}") {
                    if !items.is_empty() && !self.eat(",") {
                        return Err(self.expected("`,` or `}`"));
                    }
                    let (name, place) = self.name()?;
                    if fields.iter().any(|(known, _)| known == name) {
                        return Err((place, format!("`{name}` is given twice")));
                    }
                    self.expect(":")?;
                    fields.push((name.into(), items.push_mut(self.expression()?).of.clone()));
                }
                self.node(start, Type::Record(fields), Kind::List(items))
            }
            _ => Err(self.expected("a value")),
        }
    }

    /// Parses comma-separated expressions, and the `closing` bracket.
    pub(super) fn list_until(&mut self, closing: &str) -> Result<Vec<Node>, SpannedError> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{closing}`")));
            }
            items.push(self.expression()?);
        }
        Ok(items)
    }
}

/// Reorders the values of a struct literal to match the fields of `wanted`.
fn in_order(node: &Node, items: &[Node], wanted: &Type) -> Result<Vec<Node>, SpannedError> {
    let (Type::Record(given), Type::Record(fields)) = (&node.of, wanted) else {
        return Err((
            node.span.clone(),
            format!("expected {wanted}, but this is a struct"),
        ));
    };
    let names = || fields.iter().map(|(name, _)| name);
    if names().any(String::is_empty) {
        return Err((
            node.span.clone(),
            "these fields have no known names; give their values as a list".into(),
        ));
    } else if let Some((name, _)) = given
        .iter()
        .find(|(name, _)| names().all(|known| known != name))
    {
        return Err((
            node.span.clone(),
            format!("unknown field `{name}`{}", suggest(name, names())),
        ));
    }
    let value = |name: &String| {
        let place = given.iter().position(|(own, _)| own == name);
        place
            .map(|place| items[place].clone())
            .ok_or_else(|| (node.span.clone(), format!("the field `{name}` is missing")))
    };
    names().map(value).collect()
}

/// Rejects a division of literals that truncates: `99 / 100` is 0, which its author cannot have
/// meant.
fn reject_truncation(node: &Node, is_misleading: fn(&BigInt) -> bool) -> Result<(), SpannedError> {
    if let Kind::Binary(operator, operands) = &node.kind
        && let [
            Kind::Constant(Value::Int(above)),
            Kind::Constant(Value::Int(below)),
        ] = operands.each_ref().map(|node| &node.kind)
        && operator.sign == "/"
        && *below != BigInt::ZERO
        && above % below != BigInt::ZERO
        && is_misleading(&(above / below))
    {
        let message = format!(
            "numbers are whole, so this is {}; multiply first, as in `a * 99 / 100`",
            above / below
        );
        return Err((node.span.clone(), message));
    }
    Ok(())
}

/// If the struct `text` has the wanted fields in another order, a literal that gives them by name.
fn reordered(text: &str, of: &Type, wanted: &Type) -> Option<String> {
    let (Type::Record(own), Type::Record(wanted)) = (of, wanted) else {
        return None;
    };
    let is_permutation =
        own.len() == wanted.len() && wanted.iter().all(|field| own.contains(field));
    let named: Vec<_> = own
        .iter()
        .map(|(name, _)| format!("{name}: {text}.{name}"))
        .collect();
    is_permutation.then(|| format!("{{{}}}", named.join(", ")))
}
