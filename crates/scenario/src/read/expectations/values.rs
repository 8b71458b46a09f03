//! Reading `expect` and `expectChange`: expected values, with their comparisons, units and
//! tolerances.

use std::cmp::Ordering;

use alloy_primitives::{U256, utils::parse_units};
use chaintape_checks::{Type, Value};
use chaintape_document::{Content, Diagnostic, Node};

use super::fields::unfolded;
use crate::{
    model::{Comparison, Expectation, Relation, Style, Tolerance, Unit},
    read::operands::Reader,
};

/// The comparison operators. The last, equality, applies if none is written.
static RELATIONS: [Relation; 6] = [
    Relation {
        sign: ">=",
        words: "at least ",
        holds: Ordering::is_ge,
    },
    Relation {
        sign: "<=",
        words: "at most ",
        holds: Ordering::is_le,
    },
    Relation {
        sign: ">",
        words: "more than ",
        holds: Ordering::is_gt,
    },
    Relation {
        sign: "<",
        words: "less than ",
        holds: Ordering::is_lt,
    },
    Relation {
        sign: "!=",
        words: "anything but ",
        holds: Ordering::is_ne,
    },
    Relation {
        sign: "==",
        words: "",
        holds: Ordering::is_eq,
    },
];

const MIN_RAW_AMOUNT: f64 = 1e12;

impl Reader<'_> {
    /// Reads a map of expectations. Each key is a state key, an expression, or an actor with a map
    /// of its own.
    pub(in crate::read) fn expectations(
        &self,
        map: &Node,
        is_change: bool,
    ) -> Result<Vec<Expectation>, Diagnostic> {
        let mut all = Vec::new();
        for (key, value) in map.entries()? {
            self.add_expectations(key, key.text()?, value, is_change, &mut all)?;
        }
        Ok(all)
    }

    /// Adds the expectations for one key. A nested map holds an actor's state keys, or a struct's
    /// fields.
    fn add_expectations(
        &self,
        key: &Node,
        text: &str,
        value: &Node,
        is_change: bool,
        all: &mut Vec<Expectation>,
    ) -> Result<(), Diagnostic> {
        let is_struct = self
            .expression(key, text, None)
            .is_ok_and(|whole| matches!(whole.expression.of_type(), Type::Record(_)));
        let written = if is_struct { &unfolded(value)? } else { value };
        let Content::Map(own) = &written.content else {
            all.push(self.expectation(key, text, value, is_change)?);
            return Ok(());
        };
        if !is_struct {
            self.expression(key, text, Some(&Type::Address))?;
        }
        let own: Vec<_> = own
            .iter()
            .filter(|(_, value)| !is_struct || value.text() != Ok("_"))
            .collect();
        if own.is_empty() {
            return Err(
                key.error("this expects nothing; name a state key under it, or leave it out")
            );
        }
        own.iter().try_for_each(|(name, value)| {
            self.add_expectations(
                name,
                &format!("{text}.{}", name.text()?),
                value,
                is_change,
                all,
            )
        })
    }

    fn expectation(
        &self,
        key: &Node,
        text: &str,
        value: &Node,
        is_change: bool,
    ) -> Result<Expectation, Diagnostic> {
        // A state key is resolved without local variables, or a parameter of the same name would be
        // compared with itself.
        let is_state_key = self.bindings.styles.contains_key(text);
        let outside = Reader::new(self.bindings);
        let subject = if is_state_key { &outside } else { self }.expression(key, text, None)?;
        let of = subject.expression.of_type();
        if is_change && *of != Type::Int {
            return Err(key.error(format_args!("only a number has a change, but this is {of}")));
        }
        let is_plain = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let is_actors =
            |name: &&str| is_plain && self.scope.properties.iter().any(|(known, _)| known == name);
        let name = if is_state_key {
            Some(text)
        } else {
            text.rsplit('.').next().filter(is_actors)
        };
        let style = name.and_then(|name| self.bindings.styles.get(name));
        Ok(Expectation {
            comparison: self.comparison(value, of, style.cloned().unwrap_or_default())?,
            subject,
            is_change,
        })
    }

    /// Reads a comparison such as `5 ether`, `>= 5 ether` or `5 ether +/- 1%`.
    pub(super) fn comparison(
        &self,
        node: &Node,
        of: &Type,
        mut style: Style,
    ) -> Result<Comparison, Diagnostic> {
        let [.., equal] = &RELATIONS;
        let is_negated = node.text().is_ok_and(|text| text.starts_with("!= "));
        let (Content::Text(text), false) = (&node.content, *of == Type::Text && !is_negated) else {
            return Ok(Comparison {
                relation: equal,
                expected: self.typed(node, of)?,
                style,
            });
        };
        let signed = RELATIONS
            .iter()
            .find_map(|relation| Some((relation, text.trim_start().strip_prefix(relation.sign)?)));
        let (relation, rest) = signed.unwrap_or((equal, text));
        let (value, tolerance) = rest
            .split_once("+/-")
            .or(rest.split_once('±'))
            .map_or((rest, None), |(value, tolerance)| (value, Some(tolerance)));
        if *of != Type::Int && (tolerance.is_some() || !["==", "!="].contains(&relation.sign)) {
            return Err(node.error(format_args!("this is {of}, which is either equal or not")));
        }
        let written = value.split_whitespace().find_map(|word| {
            Some(Unit {
                decimals: self.scope.decimals_of(word)?,
                name: word.into(),
            })
        });
        if let Some(unit) = style
            .unit
            .as_ref()
            .filter(|unit| unit.decimals > 0 && is_bare(value) && !is_raw(value))
        {
            let value = value.trim();
            let name = &unit.name;
            return Err(node.error(format_args!(
                "this needs its unit; write `{value} {name}`, or `{value} wei` for so many of the smallest part"
            )));
        }
        self.check_unit(node, value, style.unit.as_ref())?;
        // `wei` stands for the smallest part of any unit, so it does not say which unit a tolerance
        // must have.
        let unit = style
            .unit
            .clone()
            .or(written.clone().filter(|unit| unit.name != "wei"));
        style.tolerance = match (relation.sign, tolerance) {
            ("==", Some(tolerance)) => Some(self.tolerance(node, tolerance, unit.as_ref())?),
            ("==", None) => style.tolerance,
            (_, None) => None,
            (sign, Some(_)) => {
                return Err(node.error(format_args!("a tolerance does not go with `{sign}`")));
            }
        };
        style.unit = written.or(style.unit);
        let value = value.trim();
        // A mistyped call would be read as a literal string, and so pass any `!=`.
        if *of == Type::Text
            && value.ends_with(')')
            && value
                .split_once('(')
                .is_some_and(|(name, _)| !name.contains(' '))
        {
            self.expression(node, value, None)?;
        }
        Ok(Comparison {
            relation,
            expected: self.expression(node, value.strip_prefix('+').unwrap_or(value), Some(of))?,
            style,
        })
    }

    /// Refuses a literal amount whose unit is not `unit`. An expression over other values may mix
    /// units.
    fn check_unit(&self, node: &Node, text: &str, unit: Option<&Unit>) -> Result<(), Diagnostic> {
        let is_ether = |name: &str| ["wei", "gwei", "ether"].contains(&name);
        let words = || text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let unit_in = |word: &'_ str| {
            Some(
                word.trim_end_matches(|c: char| !c.is_alphanumeric())
                    .to_owned(),
            )
        };
        let unit_in = |word| unit_in(word).filter(|name| self.scope.decimals_of(name).is_some());
        let names: Vec<_> = words().filter_map(unit_in).collect();
        let numbers: String = words().filter(|word| unit_in(word).is_none()).collect();
        let is_alike = |unit: &&Unit| {
            names.iter().any(|name| {
                name == "wei" || *name == unit.name || (is_ether(name) && is_ether(&unit.name))
            })
        };
        match unit
            .filter(|unit| !is_alike(unit) && is_bare(&numbers))
            .zip(names.first())
        {
            Some((unit, name)) => Err(node.error(format_args!(
                "`{}` is in {name}, but the value is in {}",
                text.trim(),
                unit.name
            ))),
            None => Ok(()),
        }
    }

    /// Reads a tolerance such as `5`, `0.01 USD`, `0.1%` or `30 bps`, for a value in `unit`.
    pub(in crate::read) fn tolerance(
        &self,
        node: &Node,
        text: &str,
        unit: Option<&Unit>,
    ) -> Result<Tolerance, Diagnostic> {
        self.check_unit(node, text, unit)?;
        let text = text.trim();
        let Some((digits, decimals)) = [("%", 16u8), ("bps", 14)]
            .into_iter()
            .find_map(|(sign, decimals)| Some((text.strip_suffix(sign)?.trim(), decimals)))
        else {
            return Ok(Tolerance::Absolute(Box::new(self.expression(
                node,
                text,
                Some(&Type::Int),
            )?)));
        };
        let is_plain = digits.len() < 20
            && digits.starts_with(|c: char| c.is_ascii_digit())
            && digits.chars().all(|c| c.is_ascii_digit() || c == '.');
        let share = is_plain
            .then(|| parse_units(digits, decimals).ok())
            .flatten();
        let share: U256 = share
            .ok_or_else(|| node.error("expected a share such as `0.5%` or `30 bps`"))?
            .into();
        Ok(Tolerance::Relative(
            Value::from(share).number(),
            text.into(),
        ))
    }
}

/// Whether the text is made of decimal numbers alone, with no unit, and is not zero.
pub(in crate::read) fn is_bare(text: &str) -> bool {
    text.contains(|c| matches!(c, '1'..='9'))
        && text
            .chars()
            .all(|c| c.is_ascii_digit() || "_.eE+-*/() ".contains(c))
}

/// Whether a number in the text is too large to have been meant in whole units.
fn is_raw(text: &str) -> bool {
    let is_large = |number: &str| {
        number
            .parse()
            .is_ok_and(|number: f64| number >= MIN_RAW_AMOUNT)
    };
    text.contains("**")
        || text
            .replace('_', "")
            .split(|c| "+-*/() ".contains(c))
            .any(is_large)
}
