//! The selection language's grammar.

use std::ops::Range;

use chaintape_core::text::suggest;
use chaintape_document::Diagnostic;

use super::expression::{Expression, Node, Quantity, Text, is_word_character};
use crate::values::Pattern;

const MAX_DEPTH: usize = 100;
/// The comparison operators, longest first, so that none is mistaken for its prefix.
const COMPARISONS: [&str; 11] = [
    "=~!", "=~", "!~", "<>", "!=", "<=", ">=", "==", "=", "<", ">",
];

impl Expression {
    /// Reads an expression. The error points at the place.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let mut parser = Parser {
            text,
            at: 0,
            depth: 0,
        };
        let node = parser.any()?;
        if parser.rest().is_empty() {
            Ok(Self(node))
        } else {
            Err(parser.error_here("expected `&&`, `||` or the end"))
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Skips white space, and returns the remaining text.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_there = self.rest().starts_with(token);
        self.at += if is_there { token.len() } else { 0 };
        is_there
    }

    fn error(&self, span: Range<usize>, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new("selection", message).at(self.text, span)
    }

    fn error_here(&self, message: &str) -> Diagnostic {
        self.error(self.at..self.at, message)
    }

    fn list(
        &mut self,
        operator: &str,
        part: fn(&mut Self) -> Result<Node, Diagnostic>,
        join: fn(Vec<Node>) -> Node,
    ) -> Result<Node, Diagnostic> {
        let mut parts = vec![part(self)?];
        while self.eat(operator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            join(parts)
        })
    }

    fn any(&mut self) -> Result<Node, Diagnostic> {
        self.list(
            "||",
            |parser| parser.list("&&", Self::nested, Node::All),
            Node::Any,
        )
    }

    fn nested(&mut self) -> Result<Node, Diagnostic> {
        self.depth += 1;
        let node = if self.depth > MAX_DEPTH {
            Err(self.error_here("it is nested more than 100 deep"))
        } else {
            self.unary()
        };
        self.depth -= 1;
        node
    }

    fn unary(&mut self) -> Result<Node, Diagnostic> {
        let not = |node| Node::Not(Box::new(node));
        if self.eat("!") {
            return self.nested().map(not);
        }
        if self.eat("/") {
            return Ok(not(Node::Tag(self.string("a tag")?.0)));
        }
        if self.eat("(") {
            let opening = self.at - 1;
            let inner = self.any()?;
            return match (self.eat(")"), self.rest().is_empty()) {
                (true, _) => Ok(inner),
                (_, true) => Err(self.error(opening..opening + 1, "this is never closed")),
                _ => Err(self.error_here("expected `&&`, `||` or `)`")),
            };
        }
        let (word, span) = self.string("a tag, a comparison or `(`")?;
        match &self.text[span.clone()] {
            "not" => self.nested().map(not),
            "true" => Ok(Node::Constant(true)),
            "false" => Ok(Node::Constant(false)),
            _ => match COMPARISONS.into_iter().find(|operator| self.eat(operator)) {
                Some(operator) => self.comparison(&word, span, operator),
                None => Ok(Node::Tag(word)),
            },
        }
    }

    fn comparison(
        &mut self,
        variable: &str,
        variable_span: Range<usize>,
        operator: &'static str,
    ) -> Result<Node, Diagnostic> {
        let operator_span = self.at - operator.len()..self.at;
        let (value, span) = self.string("a value")?;
        let operator = [("==", "="), ("!=", "<>"), ("!~", "=~!")]
            .into_iter()
            .find(|(alias, _)| *alias == operator)
            .map_or(operator, |(_, plain)| plain);
        let misfit = || {
            self.error(
                operator_span.clone(),
                format_args!("`{variable}` cannot be compared with `{operator}`"),
            )
        };
        let text = |which| {
            let pattern = || {
                Pattern::try_from(value.clone())
                    .map(|pattern| Node::Matches(which, pattern.0))
                    .map_err(|error| self.error(span.clone(), error))
            };
            match operator {
                "=" => Ok(Node::Is(which, value.clone())),
                "<>" => Ok(Node::Not(Box::new(Node::Is(which, value.clone())))),
                "=~" => pattern(),
                "=~!" => pattern().map(|node| Node::Not(Box::new(node))),
                _ => Err(misfit()),
            }
        };
        let quantity = |which| match value
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
        {
            _ if operator.contains('~') => Err(misfit()),
            Some(number) => Ok(Node::Compare(which, operator, number)),
            None => Err(self.error(span.clone(), "expected a number")),
        };
        match variable {
            "file" => text(Text::File),
            "title" => text(Text::Title),
            "duration" => quantity(Quantity::Duration),
            "memory" => quantity(Quantity::Memory),
            _ => Err(self.error(
                variable_span,
                format_args!(
                    "unknown variable `{variable}`{}",
                    suggest(variable, ["file", "title", "duration", "memory"])
                ),
            )),
        }
    }

    /// Reads a bare word, or text in double quotes. An unknown escape is kept, for a regular
    /// expression to read.
    fn string(&mut self, expected: &str) -> Result<(String, Range<usize>), Diagnostic> {
        let rest = self.rest();
        let start = self.at;
        let Some(inside) = rest.strip_prefix('"') else {
            let length = rest.find(|c| !is_word_character(c)).unwrap_or(rest.len());
            self.at += length;
            return if length == 0 {
                Err(self.error_here(&format!("expected {expected}")))
            } else {
                Ok((rest[..length].into(), start..self.at))
            };
        };
        let mut text = String::new();
        let mut characters = inside.char_indices().peekable();
        while let Some((offset, c)) = characters.next() {
            match c {
                '"' => {
                    self.at += offset + 2;
                    return Ok((text, start..self.at));
                }
                '\\' => text.push(
                    characters
                        .next_if(|(_, next)| "\"\\".contains(*next))
                        .map_or('\\', |(_, next)| next),
                ),
                other => text.push(other),
            }
        }
        Err(self.error(start..start + 1, "this quote is never closed"))
    }
}
