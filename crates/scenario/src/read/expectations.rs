//! Expected values, reverts and events.

use std::cmp::Ordering;

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Error, Event, JsonAbi};
use alloy_primitives::{U256, keccak256, utils::parse_units};
use chaintape_checks::{Type, Value};
use chaintape_core::text::{count, split_call, split_list, suggest};
use chaintape_document::{Content, Diagnostic, Node};

use super::operands::Reader;
use crate::model::{
    Comparison, EventShape, Expectation, ExpectedEvent, ExpectedRevert, Field, Relation, Style,
    Tolerance, Unit,
};

/// The last is meant if there is no sign.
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
    /// Each key is a state key or any expression, or else an actor with a map of its own.
    pub(super) fn expectations(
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

    /// A map is of an actor's state keys, or of a struct's fields.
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
        // Or a parameter with a state key's name would be compared with itself.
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

    /// `5 ether`, `>= 5 ether` or `5 ether +/- 1%`.
    fn comparison(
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
        // `wei` is the smallest part of anything, and so tells nothing of a tolerance.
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
        // A mistyped call, taken as the words that it is, would differ from anything.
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

    /// Refuses an amount in another unit than `unit`. One that is worked out from others may mix them.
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

    /// `5`, `0.01 USD`, `0.1%` or `30 bps`, for a value in `unit`.
    pub(super) fn tolerance(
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
        Ok(Tolerance::Share(Value::from(share).number(), text.into()))
    }

    /// `true`, a message, `Name` or `Name(arguments)`.
    pub(super) fn expected_revert(
        &self,
        node: &Node,
    ) -> Result<Option<ExpectedRevert>, Diagnostic> {
        if let Ok(is_expected) = node.truth() {
            return Ok(is_expected.then(|| ExpectedRevert {
                node: node.clone(),
                reason: None,
                errors: Vec::new(),
                is_optional: false,
            }));
        }
        let (reason, arguments) = match &node.content {
            Content::Map(entries) if let [(name, fields)] = &entries[..] => match name.text()? {
                text if text.contains('(') => {
                    return Err(name.error("give the arguments either here or as fields"));
                }
                text => (text, Some(fields.clone())),
            },
            _ => (node.text()?, arguments_in(node)?),
        };
        if self.variables.iter().any(|(name, _)| name == reason) {
            return Err(
                node.error("`expectRevert` takes `true`, a message or an error, not a variable")
            );
        }
        let name = split_call(reason).0;
        let panic = Error::parse("Panic(uint256)").ok();
        let named = self
            .scope
            .all_abis()
            .flat_map(JsonAbi::errors)
            .chain(&panic)
            .filter(|error| error.name == name);
        let errors = readable(named.map(|error| {
            let kinds = error
                .inputs
                .iter()
                .map(Specifier::resolve)
                .collect::<Result<_, _>>()
                .map_err(|cause| node.error(cause))?;
            let of = Type::of(&DynSolType::Tuple(kinds), &error.inputs);
            let fields = arguments
                .iter()
                .map(|given| self.fields("", &[], given, &of))
                .next()
                .transpose()?;
            Ok((error.clone(), fields.unwrap_or_default()))
        }))?;
        if errors.is_empty() && node.text().is_err() {
            let known = self.scope.all_abis().flat_map(|abi| abi.errors.keys());
            return Err(node.error(format_args!(
                "unknown error `{name}`{}",
                suggest(name, known)
            )));
        }
        Ok(Some(ExpectedRevert {
            node: node.clone(),
            reason: Some(reason.into()),
            errors,
            is_optional: false,
        }))
    }

    /// What `given` says of a value: `_` for anything, a comparison, or for a struct some of its fields or a list of all.
    fn fields(
        &self,
        name: &str,
        path: &[usize],
        given: &Node,
        of: &Type,
    ) -> Result<Vec<Field>, Diagnostic> {
        let written = unfolded(given)?;
        let parts: Vec<_> = match (&written.content, of) {
            _ if given.text() == Ok("_") => return Ok(Vec::new()),
            (Content::List(items), Type::Record(known)) if items.len() == known.len() => {
                items.iter().enumerate().collect()
            }
            (Content::List(_), Type::Record(known)) => {
                return Err(given.error(format_args!(
                    "expected a list of {}",
                    count(known.len(), "value")
                )));
            }
            (Content::Map(entries), Type::Record(known)) => {
                let names = || known.iter().map(|(name, _)| name);
                let place = |key: &Node| {
                    let field = key.text()?;
                    let unknown = || {
                        key.error(format_args!(
                            "unknown field `{field}`{}",
                            suggest(field, names())
                        ))
                    };
                    names().position(|name| name == field).ok_or_else(unknown)
                };
                entries
                    .iter()
                    .map(|(key, value)| Ok((place(key)?, value)))
                    .collect::<Result<_, Diagnostic>>()?
            }
            _ => {
                return Ok(vec![Field {
                    name: name.into(),
                    path: path.into(),
                    comparison: self.comparison(given, of, Style::default())?,
                }]);
            }
        };
        let mut all = Vec::new();
        for (place, value) in parts {
            let Type::Record(known) = of else { break };
            let own = format!("{name}.{}", known[place].0);
            all.extend(self.fields(
                own.trim_start_matches('.'),
                &[path, &[place]].concat(),
                value,
                &known[place].1,
            )?);
        }
        Ok(all)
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
                _ => all.push(self.event_as_written(item)?),
            }
        }
        Ok(all)
    }

    /// `Deposit`, `Deposit(alice, _, 5 USD)` or `Deposit({assets: 5 USD})`.
    fn event_as_written(&self, item: &Node) -> Result<ExpectedEvent, Diagnostic> {
        let Some(arguments) = arguments_in(item)? else {
            return self.expected_event(item, &[]);
        };
        let whole = split_call(item.text()?).0;
        let node = item.with(Content::Text(whole.into()));
        let name = whole.rsplit('.').next().unwrap_or(whole);
        let Content::List(values) = &arguments.content else {
            return self.expected_event(&node, arguments.entries()?);
        };
        let events = self
            .scope
            .all_abis()
            .filter_map(|abi| abi.event(name))
            .flatten();
        let readings = events
            .filter(|event| event.inputs.len() == values.len())
            .map(|event| {
                let names = event
                    .inputs
                    .iter()
                    .map(|input| item.with(Content::Text(input.name.as_str().into())));
                if event.inputs.iter().any(|input| input.name.is_empty()) {
                    return Err(item.error(
                        "the fields of this event have no names; give its `abi` with some",
                    ));
                }
                self.expected_event(&node, &Vec::from_iter(names.zip(values.iter().cloned())))
            });
        let absent = || {
            item.error(format_args!(
                "there is no event `{name}` with {}",
                count(values.len(), "field")
            ))
        };
        readable(readings)?.into_iter().next().ok_or_else(absent)
    }

    fn expected_event(
        &self,
        node: &Node,
        given: &[(Node, Node)],
    ) -> Result<ExpectedEvent, Diagnostic> {
        let text = node.text()?;
        let scope = &self.scope;
        let (contract, name) = text
            .rsplit_once('.')
            .map_or((None, text), |(contract, name)| (Some(contract), name));
        let emitter = contract
            .map(|contract| self.expression(node, contract, Some(&Type::Address)))
            .transpose()?;
        let own = scope
            .addresses
            .iter()
            .find(|(known, _)| Some(known.as_str()) == contract)
            .and_then(|(_, own)| Some(&own.as_ref()?.abi));
        let abis: Vec<_> = own.map_or_else(|| scope.all_abis().collect(), |own| vec![own]);
        let named = || abis.iter().filter_map(|abi| abi.event(name)).flatten();
        let mut fitting: Vec<_> = named()
            .filter(|event| {
                given.iter().all(|(key, _)| {
                    event
                        .inputs
                        .iter()
                        .any(|input| key.text() == Ok(&input.name))
                })
            })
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
        let shapes = readable(
            fitting
                .into_iter()
                .map(|event| self.event_shape(node, event, given)),
        )?;
        Ok(ExpectedEvent {
            node: node.clone(),
            emitter,
            shapes,
        })
    }

    fn event_shape(
        &self,
        node: &Node,
        event: &Event,
        given: &[(Node, Node)],
    ) -> Result<EventShape, Diagnostic> {
        let name = &event.name;
        let (topics, data): (Vec<_>, Vec<_>) = event.inputs.iter().partition(|input| input.indexed);
        let inputs = [topics, data].concat();
        let fields = given.iter().map(|(key, value)| {
            let field = key.text()?;
            let known = inputs.iter().map(|input| &input.name);
            let unknown = || {
                key.error(format_args!(
                    "`{name}` has no field `{field}`{}",
                    suggest(field, known.clone())
                ))
            };
            let place = known
                .clone()
                .position(|name| name == field)
                .ok_or_else(unknown)?;
            let of = match Type::of(
                &inputs[place].resolve().map_err(|cause| key.error(cause))?,
                &inputs[place].components,
            ) {
                _ if value.text() == Ok("_") => return Ok(Vec::new()),
                // A topic holds only the hash of these.
                Type::Text if inputs[place].indexed && !value.text()?.starts_with("0x") => {
                    let hash = value.with(Content::Text(
                        keccak256(unquoted(value.text()?)).to_string().into(),
                    ));
                    return self.fields(field, &[place], &hash, &Type::Bytes);
                }
                Type::Text | Type::List(_) | Type::Record(_) if inputs[place].indexed => {
                    Type::FixedBytes(32)
                }
                of => of,
            };
            self.fields(field, &[place], value, &of)
        });
        let fields = fields
            .collect::<Result<Vec<_>, Diagnostic>>()?
            .into_iter()
            .flatten()
            .collect();
        Ok(EventShape {
            event: event.resolve().map_err(|cause| node.error(cause))?,
            fields,
        })
    }
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(text)
}

/// A text in square or curly brackets as the list or the map that it spells. Anything else stays as it is.
fn unfolded(node: &Node) -> Result<Node, Diagnostic> {
    let (text, part) = (node.text().unwrap_or_default().trim(), |text: &str| {
        node.with(Content::Text(text.trim().into()))
    });
    if let Some(list) = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        return Ok(node.with(Content::List(
            split_list(list).into_iter().map(part).collect(),
        )));
    }
    let Some(fields) = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    else {
        return Ok(node.clone());
    };
    let entry = |field: &str| {
        field
            .split_once(':')
            .map(|(name, value)| (part(name), part(value)))
    };
    let entries = split_list(fields)
        .into_iter()
        .map(entry)
        .collect::<Option<_>>();
    Ok(node.with(Content::map(
        entries.ok_or_else(|| node.error("a field is written `name: value`"))?,
    )?))
}

/// The arguments of `Name(a, b)` as a list, or of `Name({a: 1})` as a map.
fn arguments_in(node: &Node) -> Result<Option<Node>, Diagnostic> {
    let Some(list) = split_call(node.text()?)
        .1
        .map(|whole| whole[1..whole.len() - 1].trim())
    else {
        return Ok(None);
    };
    let is_named = list.starts_with('{') && split_list(list).len() == 1;
    unfolded(&node.with(Content::Text(if is_named {
        list.into()
    } else {
        format!("[{list}]").into()
    })))
    .map(Some)
}

/// Whether it is made of decimal numbers alone, and is not zero.
pub(super) fn is_bare(text: &str) -> bool {
    text.contains(|c| matches!(c, '1'..='9'))
        && text
            .chars()
            .all(|c| c.is_ascii_digit() || "_.eE+-*/() ".contains(c))
}

/// Whether a number in it is too large to have been meant in whole units.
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

/// The readings that have no mistake, or else the first mistake.
fn readable<T>(
    readings: impl Iterator<Item = Result<T, Diagnostic>>,
) -> Result<Vec<T>, Diagnostic> {
    let (good, mistakes): (Vec<_>, Vec<_>) = readings.partition(Result::is_ok);
    if good.is_empty() { mistakes } else { good }
        .into_iter()
        .collect()
}
