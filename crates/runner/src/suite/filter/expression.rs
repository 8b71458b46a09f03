//! Evaluates and prints expressions of the selection language.

use std::{cmp::Ordering, collections::BTreeSet, fmt};

use regex::Regex;

use crate::{Records, TestSpec};

/// An expression of the selection language, such as `backtest && /slow`. It displays in a form that parses to itself.
#[derive(Debug, Clone)]
pub struct Expression(pub(super) Node);

#[derive(Debug, Clone)]
pub(super) enum Node {
    Constant(bool),
    Tag(String),
    Is(Text, String),
    Matches(Text, Regex),
    Compare(Quantity, &'static str, f64),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Text {
    File,
    Title,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Quantity {
    Duration,
    Memory,
}

impl Expression {
    /// Whether the expression selects the test.
    pub fn holds(&self, test: &TestSpec, records: &Records) -> bool {
        self.holds_without(test, records, &BTreeSet::new())
    }

    /// Whether the expression would select the test if that lacked these tags.
    pub(crate) fn holds_without(
        &self,
        test: &TestSpec,
        records: &Records,
        tags: &BTreeSet<&str>,
    ) -> bool {
        self.0.holds(test, records, tags)
    }

    /// Returns each tag that the expression names, with `false` if it is negated.
    pub(crate) fn tags(&self) -> Vec<(&str, bool)> {
        let mut tags = Vec::new();
        self.0.visit(true, &mut |node, is_wanted| {
            if let Node::Tag(tag) = node {
                tags.push((tag.as_str(), is_wanted));
            }
        });
        tags
    }

    /// Whether the expression asks for a title or a file.
    pub(crate) fn compares(&self) -> bool {
        let mut found = false;
        self.0.visit(true, &mut |node, is_wanted| {
            found |= is_wanted && matches!(node, Node::Is(..) | Node::Matches(..))
        });
        found
    }
}

impl Node {
    fn holds(&self, test: &TestSpec, records: &Records, without: &BTreeSet<&str>) -> bool {
        let text = |which: &Text| match which {
            Text::File => &*test.file,
            Text::Title => &test.name,
        };
        match self {
            Self::Constant(value) => *value,
            Self::Tag(tag) => test.tags.contains(tag) && !without.contains(tag.as_str()),
            Self::Is(which, expected) => text(which) == expected,
            Self::Matches(which, pattern) => pattern.is_match(text(which)),
            Self::Compare(quantity, operator, limit) => {
                let record = records.of(&test.name);
                let value = match quantity {
                    Quantity::Duration => record.milliseconds as f64 / 1000.0,
                    Quantity::Memory => record.peak_memory as f64,
                };
                // Each operator is spelt with the signs of the orders that satisfy it.
                operator.contains(match value.total_cmp(limit) {
                    Ordering::Less => '<',
                    Ordering::Equal => '=',
                    Ordering::Greater => '>',
                })
            }
            Self::Not(inner) => !inner.holds(test, records, without),
            Self::All(parts) => parts.iter().all(|part| part.holds(test, records, without)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(test, records, without)),
        }
    }

    fn visit<'a>(&'a self, is_wanted: bool, visitor: &mut dyn FnMut(&'a Self, bool)) {
        match self {
            Self::Not(inner) => inner.visit(!is_wanted, visitor),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().for_each(|part| part.visit(is_wanted, visitor))
            }
            leaf => visitor(leaf, is_wanted),
        }
    }
}

fn quoted(text: &str) -> String {
    let is_bare = !text.is_empty()
        && !text.starts_with('/')
        && text.chars().all(is_word_character)
        && !["not", "true", "false"].contains(&text);
    if is_bare {
        text.into()
    } else {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |variable: &dyn fmt::Debug| format!("{variable:?}").to_lowercase();
        let operand = |node: &Self| {
            if matches!(node, Self::All(_) | Self::Any(_)) {
                format!("({node})")
            } else {
                node.to_string()
            }
        };
        let list =
            |parts: &[Self], operator| parts.iter().map(operand).collect::<Vec<_>>().join(operator);
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Tag(tag) => f.write_str(&quoted(tag)),
            Self::Is(which, text) => write!(f, "{} = {}", name(which), quoted(text)),
            Self::Matches(which, pattern) => {
                write!(f, "{} =~ {}", name(which), quoted(pattern.as_str()))
            }
            Self::Compare(quantity, operator, limit) => {
                write!(f, "{} {operator} {limit}", name(quantity))
            }
            Self::Not(inner) => write!(f, "not {}", operand(inner)),
            Self::All(parts) => f.write_str(&list(parts, " && ")),
            Self::Any(parts) => f.write_str(&list(parts, " || ")),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || "_./-:".contains(c)
}
