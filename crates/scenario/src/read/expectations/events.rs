//! Reading `expectEvents`.

use alloy_dyn_abi::Specifier;
use alloy_json_abi::Event;
use alloy_primitives::keccak256;
use chaintape_checks::Type;
use chaintape_core::text::{count, split_call, suggest};
use chaintape_document::{Content, Diagnostic, Node};

use super::fields::{arguments_in, valid_or_first_error};
use crate::{
    model::{EventShape, ExpectedEvent},
    read::operands::Reader,
};

impl Reader<'_> {
    /// Reads the expected events. Each item is an event as text, or its name with a map of fields.
    pub(in crate::read) fn expected_events(
        &self,
        items: &[Node],
    ) -> Result<Vec<ExpectedEvent>, Diagnostic> {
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

    /// Reads `Deposit`, `Deposit(alice, _, 5 USD)` or `Deposit({assets: 5 USD})`.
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
        let candidates = events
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
        valid_or_first_error(candidates)?
            .into_iter()
            .next()
            .ok_or_else(absent)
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
        let shapes = valid_or_first_error(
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
                // An indexed string, array or struct is logged only as its hash.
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
