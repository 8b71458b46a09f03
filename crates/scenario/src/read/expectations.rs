//! Expected values, reverts and events.

use std::cmp::Ordering;

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Error, Event, JsonAbi};
use alloy_primitives::{U256, keccak256, utils::parse_units};
use chaintape_checks::{Type, Value};
use chaintape_core::text::suggest;
use chaintape_document::{Content, Diagnostic, Node};

use super::operands::Reader;
use crate::model::{
    Comparison, EventShape, Expectation, ExpectedEvent, ExpectedRevert, Relation, Style, Tolerance, Unit,
};

/// The last is meant if there is no sign.
static RELATIONS: [Relation; 6] = [
    Relation { sign: ">=", words: "at least ", holds: Ordering::is_ge },
    Relation { sign: "<=", words: "at most ", holds: Ordering::is_le },
    Relation { sign: ">", words: "more than ", holds: Ordering::is_gt },
    Relation { sign: "<", words: "less than ", holds: Ordering::is_lt },
    Relation { sign: "!=", words: "anything but ", holds: Ordering::is_ne },
    Relation { sign: "==", words: "", holds: Ordering::is_eq },
];

const LEAST_RAW_AMOUNT: f64 = 1e12;

impl Reader<'_> {
    /// Each key is a state key or any expression, or else an actor with a map of its own.
    pub(super) fn expectations(&self, map: &Node, is_change: bool) -> Result<Vec<Expectation>, Diagnostic> {
        let mut all = Vec::new();
        for (key, value) in map.entries()? {
            let Content::Map(own) = &value.content else {
                all.push(self.expectation(key, key.text()?, value, is_change)?);
                continue;
            };
            self.typed(key, &Type::Address)?;
            if own.is_empty() {
                return Err(key.error("this expects nothing; name a state key under it, or leave it out"));
            }
            for (name, value) in own.iter() {
                all.push(self.expectation(name, &format!("{}.{}", key.text()?, name.text()?), value, is_change)?);
            }
        }
        Ok(all)
    }

    fn expectation(&self, key: &Node, text: &str, value: &Node, is_change: bool) -> Result<Expectation, Diagnostic> {
        // Or a parameter with a state key's name would be compared with itself.
        let is_state_key = self.bindings.styles.contains_key(text);
        let outside = Reader::new(self.bindings);
        let subject = if is_state_key { &outside } else { self }.expression(key, text, None)?;
        let of = subject.expression.of_type();
        if is_change && *of != Type::Int {
            return Err(key.error(format_args!("only a number has a change, but this is {of}")));
        }
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let is_actors = |name: &&str| is_plain && self.bindings.scope.properties.iter().any(|(known, _)| known == name);
        let name = if is_state_key { Some(text) } else { text.rsplit('.').next().filter(is_actors) };
        let style = name.and_then(|name| self.bindings.styles.get(name));
        Ok(Expectation {
            comparison: self.comparison(value, of, style.cloned().unwrap_or_default())?,
            subject,
            is_change,
        })
    }

    /// `5 ether`, `>= 5 ether` or `5 ether +/- 1%`.
    fn comparison(&self, node: &Node, of: &Type, mut style: Style) -> Result<Comparison, Diagnostic> {
        let [.., equal] = &RELATIONS;
        let is_negated = node.text().is_ok_and(|text| text.starts_with("!= "));
        let (Content::Text(text), false) = (&node.content, *of == Type::Text && !is_negated) else {
            return Ok(Comparison { relation: equal, expected: self.typed(node, of)?, style });
        };
        let signed =
            RELATIONS.iter().find_map(|relation| Some((relation, text.trim_start().strip_prefix(relation.sign)?)));
        let (relation, rest) = signed.unwrap_or((equal, text));
        let (value, tolerance) = rest
            .split_once("+/-")
            .or(rest.split_once('±'))
            .map_or((rest, None), |(value, tolerance)| (value, Some(tolerance)));
        if *of != Type::Int && (tolerance.is_some() || !["==", "!="].contains(&relation.sign)) {
            return Err(node.error(format_args!("this is {of}, which is either equal or not")));
        }
        let written = value
            .split_whitespace()
            .find_map(|word| Some(Unit { decimals: self.bindings.scope.decimals_of(word)?, name: word.into() }));
        if let Some(unit) = style.unit.as_ref().filter(|unit| unit.decimals > 0 && is_bare(value) && !is_raw(value)) {
            let (value, name) = (value.trim(), &unit.name);
            return Err(node.error(format_args!(
                "this needs its unit; write `{value} {name}`, or `{value} wei` for so many of the smallest part"
            )));
        }
        self.check_unit(node, value, style.unit.as_ref())?;
        // `wei` is the smallest part of anything, and so tells nothing of a tolerance.
        let unit = style.unit.clone().or(written.clone().filter(|unit| unit.name != "wei"));
        style.tolerance = match (relation.sign, tolerance) {
            ("==", Some(tolerance)) => Some(self.tolerance(node, tolerance, unit.as_ref())?),
            ("==", None) => style.tolerance,
            (_, None) => None,
            (sign, Some(_)) => return Err(node.error(format_args!("a tolerance does not go with `{sign}`"))),
        };
        style.unit = written.or(style.unit);
        let value = value.trim();
        // A mistyped call, taken as the words that it is, would differ from anything.
        if *of == Type::Text
            && value.ends_with(')')
            && value.split_once('(').is_some_and(|(name, _)| !name.contains(' '))
        {
            self.expression(node, value, None)?;
        }
        Ok(Comparison {
            relation,
            expected: self.expression(node, value.strip_prefix('+').unwrap_or(value), Some(of))?,
            style,
        })
    }

    /// Refuses an amount in another unit than `unit`. One that is worked out from others may mix them.
    fn check_unit(&self, node: &Node, text: &str, unit: Option<&Unit>) -> Result<(), Diagnostic> {
        let is_ether = |name: &str| ["wei", "gwei", "ether"].contains(&name);
        let words = || text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let unit_in = |word: &'_ str| Some(word.trim_end_matches(|c: char| !c.is_alphanumeric()).to_owned());
        let unit_in = |word| unit_in(word).filter(|name| self.bindings.scope.decimals_of(name).is_some());
        let names: Vec<_> = words().filter_map(unit_in).collect();
        let numbers: String = words().filter(|word| unit_in(word).is_none()).collect();
        let is_alike = |unit: &&Unit| {
            names.iter().any(|name| name == "wei" || *name == unit.name || (is_ether(name) && is_ether(&unit.name)))
        };
        match unit.filter(|unit| !is_alike(unit) && is_bare(&numbers)).zip(names.first()) {
            Some((unit, name)) => {
                Err(node.error(format_args!("`{}` is in {name}, but the value is in {}", text.trim(), unit.name)))
            }
            None => Ok(()),
        }
    }

    /// `5`, `0.01 USD`, `0.1%` or `30 bps`, for a value in `unit`.
    pub(super) fn tolerance(&self, node: &Node, text: &str, unit: Option<&Unit>) -> Result<Tolerance, Diagnostic> {
        self.check_unit(node, text, unit)?;
        let text = text.trim();
        let Some((digits, decimals)) = [("%", 16u8), ("bps", 14)]
            .into_iter()
            .find_map(|(sign, decimals)| Some((text.strip_suffix(sign)?.trim(), decimals)))
        else {
            return Ok(Tolerance::Absolute(Box::new(self.expression(node, text, Some(&Type::Int))?)));
        };
        let is_plain = digits.len() < 20
            && digits.starts_with(|c: char| c.is_ascii_digit())
            && digits.chars().all(|c| c.is_ascii_digit() || c == '.');
        let share = is_plain.then(|| parse_units(digits, decimals).ok()).flatten();
        let share: U256 = share.ok_or_else(|| node.error("expected a share such as `0.5%` or `30 bps`"))?.into();
        Ok(Tolerance::Share(Value::from(share).number(), text.into()))
    }

    /// `true`, a message, `Name` or `Name(arguments)`.
    pub(super) fn expected_revert(&self, node: &Node) -> Result<Option<ExpectedRevert>, Diagnostic> {
        if let Ok(is_expected) = node.truth() {
            return Ok(is_expected.then(|| ExpectedRevert { node: node.clone(), reason: None, errors: Vec::new() }));
        }
        let reason = node.text()?;
        if self.variables.iter().any(|(name, _)| name == reason) {
            return Err(node.error("`expectRevert` takes `true`, a message or an error, not a variable"));
        }
        let (name, arguments) = reason
            .strip_suffix(')')
            .and_then(|call| call.split_once('('))
            .map_or((reason, None), |(name, list)| (name, Some(list)));
        let panic = Error::parse("Panic(uint256)").ok();
        let named =
            self.bindings.scope.all_abis().flat_map(JsonAbi::errors).chain(&panic).filter(|error| error.name == name);
        let errors = readable(named.map(|error| {
            let kinds = error
                .inputs
                .iter()
                .map(Specifier::resolve)
                .collect::<Result<_, _>>()
                .map_err(|cause| node.error(cause))?;
            let of = Type::of(&DynSolType::Tuple(kinds), &error.inputs);
            let arguments = arguments.map(|list| self.expression(node, &format!("[{list}]"), Some(&of)));
            Ok((error.clone(), arguments.transpose()?))
        }))?;
        Ok(Some(ExpectedRevert { node: node.clone(), reason: Some(reason.into()), errors }))
    }

    /// Each is a name, or a name with a map of fields.
    pub(super) fn expected_events(&self, items: &[Node]) -> Result<Vec<ExpectedEvent>, Diagnostic> {
        let mut all = Vec::new();
        for item in items {
            match &item.content {
                Content::Map(entries) => {
                    for (name, fields) in entries.iter() {
                        all.push(self.expected_event(name, fields.entries()?)?);
                    }
                }
                _ => all.push(self.expected_event(item, &[])?),
            }
        }
        Ok(all)
    }

    fn expected_event(&self, node: &Node, given: &[(Node, Node)]) -> Result<ExpectedEvent, Diagnostic> {
        let (text, scope) = (node.text()?, &self.bindings.scope);
        let (contract, name) = text.rsplit_once('.').map_or((None, text), |(contract, name)| (Some(contract), name));
        let emitter = contract.map(|contract| self.expression(node, contract, Some(&Type::Address))).transpose()?;
        let own = scope
            .addresses
            .iter()
            .find(|(known, _)| Some(known.as_str()) == contract)
            .and_then(|(_, own)| Some(&own.as_ref()?.abi));
        let abis: Vec<_> = own.map_or_else(|| scope.all_abis().collect(), |own| vec![own]);
        let named = || abis.iter().filter_map(|abi| abi.event(name)).flatten();
        let mut fitting: Vec<_> = named()
            .filter(|event| given.iter().all(|(key, _)| event.inputs.iter().any(|input| key.text() == Ok(&input.name))))
            .collect();
        fitting.dedup();
        let unknown = || {
            node.error(format_args!(
                "unknown event `{name}`{}",
                suggest(name, abis.iter().flat_map(|abi| abi.events.keys()))
            ))
        };
        if fitting.is_empty() {
            fitting.push(named().next().ok_or_else(unknown)?);
        }
        let shapes = readable(fitting.into_iter().map(|event| self.event_shape(node, event, given)))?;
        Ok(ExpectedEvent { node: node.clone(), emitter, shapes })
    }

    fn event_shape(&self, node: &Node, event: &Event, given: &[(Node, Node)]) -> Result<EventShape, Diagnostic> {
        let name = &event.name;
        let (topics, data): (Vec<_>, Vec<_>) = event.inputs.iter().partition(|input| input.indexed);
        let inputs = [topics, data].concat();
        let fields = given.iter().map(|(key, value)| {
            let (field, known) = (key.text()?, inputs.iter().map(|input| &input.name));
            let unknown =
                || key.error(format_args!("`{name}` has no field `{field}`{}", suggest(field, known.clone())));
            let place = known.clone().position(|name| name == field).ok_or_else(unknown)?;
            let of = match Type::of(
                &inputs[place].resolve().map_err(|cause| key.error(cause))?,
                &inputs[place].components,
            ) {
                // A topic holds only the hash of these.
                Type::Text if inputs[place].indexed && !value.text()?.starts_with("0x") => {
                    let hash = value.with(Content::Text(keccak256(value.text()?).to_string().into()));
                    return Ok((field.into(), place, self.comparison(&hash, &Type::Bytes, Style::default())?));
                }
                Type::Text | Type::List(_) | Type::Record(_) if inputs[place].indexed => Type::FixedBytes(32),
                of => of,
            };
            Ok((field.into(), place, self.comparison(value, &of, Style::default())?))
        });
        let fields = fields.collect::<Result<_, Diagnostic>>()?;
        Ok(EventShape { event: event.resolve().map_err(|cause| node.error(cause))?, fields })
    }
}

/// Whether it is made of decimal numbers alone, and is not zero.
fn is_bare(text: &str) -> bool {
    text.contains(|c| matches!(c, '1'..='9')) && text.chars().all(|c| c.is_ascii_digit() || "_.eE+-*/() ".contains(c))
}

/// Whether a number in it is too large to have been meant in whole units.
fn is_raw(text: &str) -> bool {
    let is_large = |number: &str| number.parse().is_ok_and(|number: f64| number >= LEAST_RAW_AMOUNT);
    text.contains("**") || text.replace('_', "").split(|c| "+-*/() ".contains(c)).any(is_large)
}

/// The readings that have no mistake, or else the first mistake.
fn readable<T>(readings: impl Iterator<Item = Result<T, Diagnostic>>) -> Result<Vec<T>, Diagnostic> {
    let (good, mistakes): (Vec<_>, Vec<_>) = readings.partition(Result::is_ok);
    if good.is_empty() { mistakes } else { good }.into_iter().collect()
}
