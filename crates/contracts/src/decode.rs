//! Decodes calls, events and reverts to text, with whichever ABIs are known.

use std::collections::HashMap;

use alloy_dyn_abi::{DynSolValue, EventExt, FunctionExt, JsonAbiExt};
use alloy_json_abi::{Event, Function, JsonAbi};
use alloy_primitives::{Address, B256, Bytes, Log, Selector, hex};

use crate::{Interface, describe_revert};

/// A function that formats a decoded value.
pub type Show<'a> = &'a dyn Fn(&DynSolValue) -> String;

/// A collection of ABIs and address labels, for decoding calls, events and errors.
#[derive(Debug, Clone, Default)]
pub struct Decoder {
    /// The functions by address and selector. Those under `None` apply to any address.
    functions: HashMap<(Option<Address>, Selector), Function>,
    /// The custom errors of all ABIs. They are not kept by address, because a revert bubbles up
    /// through other contracts.
    errors: JsonAbi,
    /// The events by first topic, each with the address whose ABI declares it.
    events: HashMap<B256, Vec<(Option<Address>, Event)>>,
    labels: HashMap<Address, String>,
    /// The interface of each runtime code, whatever its address.
    codes: HashMap<Bytes, Interface>,
}

impl Decoder {
    /// Adds the ABI of the contract at `address`, or with `None` an ABI to try for any address.
    pub fn add(&mut self, address: Option<Address>, abi: &JsonAbi) {
        self.fill_in(abi);
        for function in abi.functions() {
            self.functions
                .insert((address, function.selector()), function.clone());
        }
        for event in abi.events().filter(|_| address.is_some()) {
            self.events
                .entry(event.selector())
                .or_default()
                .push((address, event.clone()));
        }
        for error in abi.errors() {
            let known = self.errors.errors.entry(error.name.clone()).or_default();
            known.extend((!known.contains(error)).then(|| error.clone()));
        }
    }

    /// Adds an ABI as a fallback for any address. It replaces no function or event that is known
    /// already.
    pub fn fill_in(&mut self, abi: &JsonAbi) {
        for function in abi.functions() {
            self.functions
                .entry((None, function.selector()))
                .or_insert_with(|| function.clone());
        }
        for event in abi.events() {
            let known = self.events.entry(event.selector()).or_default();
            known.extend(
                known
                    .iter()
                    .all(|(_, own)| own != event)
                    .then(|| (None, event.clone())),
            );
        }
    }

    /// Adds the interface of `code`, which is deployed at `address`.
    pub fn add_code(&mut self, address: Address, code: &Bytes, interface: Interface) {
        self.add(Some(address), &interface.abi);
        self.codes
            .entry(code.clone())
            .or_default()
            .extend(interface);
    }

    /// The interface that was added for this code.
    pub fn code(&self, code: &Bytes) -> Option<&Interface> {
        self.codes.get(code)
    }

    /// Whether `address` has a label.
    pub fn is_labelled(&self, address: Address) -> bool {
        self.labels.contains_key(&address)
    }

    /// Labels `address`, so that it is shown as `name`.
    pub fn label(&mut self, address: Address, name: impl Into<String>) {
        self.labels.insert(address, name.into());
    }

    /// Replaces each labelled address in `text` with its label.
    pub fn with_labels(&self, text: &str) -> String {
        let mut parts = text.split("0x");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |text, part| {
            let is_whole = !part.as_bytes().get(40).is_some_and(u8::is_ascii_hexdigit);
            match part
                .get(..40)
                .filter(|_| is_whole)
                .and_then(|digits| self.labels.get(&digits.parse::<Address>().ok()?))
            {
                Some(name) => format!("{text}{name}{}", &part[40..]),
                None => format!("{text}0x{part}"),
            }
        })
    }

    fn function(&self, to: Address, input: &[u8]) -> Option<&Function> {
        let selector = Selector::from(*input.first_chunk()?);
        [Some(to), None]
            .into_iter()
            .find_map(|address| self.functions.get(&(address, selector)))
    }

    /// The name of the function that `input` calls, or its selector if it is unknown.
    pub fn function_name(&self, to: Address, input: &[u8]) -> String {
        let unknown = || {
            input
                .get(..4)
                .map_or("receive".into(), hex::encode_prefixed)
        };
        self.function(to, input)
            .map_or_else(unknown, |function| function.name.clone())
    }

    /// Decodes calldata, as in `transfer(0x12.., 5)`. Returns `None` if the function is unknown or
    /// the input does not match it.
    pub fn call(&self, to: Address, input: &[u8], show: Show<'_>) -> Option<String> {
        let function = self.function(to, input)?;
        let arguments: Vec<_> = function
            .abi_decode_input(&input[4..])
            .ok()?
            .iter()
            .map(show)
            .collect();
        Some(format!("{}({})", function.name, arguments.join(", ")))
    }

    /// Decodes return data. Returns `None` if the function is unknown or the output does not match
    /// it.
    pub fn output(
        &self,
        to: Address,
        input: &[u8],
        output: &[u8],
        show: Show<'_>,
    ) -> Option<String> {
        let values: Vec<_> = self
            .function(to, input)?
            .abi_decode_output(output)
            .ok()?
            .iter()
            .map(show)
            .collect();
        Some(values.join(", ")).filter(|text| !text.is_empty())
    }

    /// Decodes a log, as in `Transfer(from: 0x12.., to: 0x34.., value: 5)`, or else shows its
    /// topics and data. `code` is the address of the code that emitted it.
    pub fn event(&self, code: Address, log: &Log, show: Show<'_>) -> String {
        let known = log
            .topics()
            .first()
            .and_then(|topic| self.events.get(topic))
            .into_iter()
            .flatten();
        let decode = |(_, event): &(_, Event)| {
            let decoded = event.decode_log(&log.data).ok()?;
            let mut topics = decoded.indexed.iter();
            let mut data = decoded.body.iter();
            let fields = event.inputs.iter().filter_map(|input| {
                let value = show(if input.indexed {
                    topics.next()
                } else {
                    data.next()
                }?);
                Some(if input.name.is_empty() {
                    value
                } else {
                    format!("{}: {value}", input.name)
                })
            });
            Some(format!(
                "{}({})",
                event.name,
                Vec::from_iter(fields).join(", ")
            ))
        };
        let mut own_first = known
            .clone()
            .filter(|(address, _)| *address == Some(code))
            .chain(known);
        own_first
            .find_map(decode)
            .unwrap_or_else(|| format!("log({:?}, {})", log.topics(), log.data.data))
    }

    /// Decodes the reason in revert data.
    pub fn revert(&self, data: &[u8]) -> String {
        describe_revert(data, Some(&self.errors))
    }
}
