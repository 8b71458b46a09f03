//! Calls and events in words, by whatever ABIs are known.

use std::collections::HashMap;

use alloy_dyn_abi::{DynSolValue, EventExt, FunctionExt, JsonAbiExt};
use alloy_json_abi::{Event, Function, JsonAbi};
use alloy_primitives::{Address, B256, Bytes, Log, Selector, hex};

use crate::{Interface, describe_revert};

/// How a value is written.
pub type Show<'a> = &'a dyn Fn(&DynSolValue) -> String;

/// Names for functions, events, errors and addresses.
#[derive(Debug, Clone, Default)]
pub struct Decoder {
    /// By the address whose ABI has it, and under `None` for any address.
    functions: HashMap<(Option<Address>, Selector), Function>,
    /// Only its errors are used. They are not by address, since a revert passes up through other contracts.
    errors: JsonAbi,
    /// By their first topic, each with the address whose ABI has it.
    events: HashMap<B256, Vec<(Option<Address>, Event)>>,
    labels: HashMap<Address, String>,
    /// What is known of each code, whatever its address.
    codes: HashMap<Bytes, Interface>,
}

impl Decoder {
    /// Adds an ABI: that of the code at `address`, or else one to try anywhere.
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

    /// Adds the functions and events of an ABI that no other has.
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

    /// Adds all that is known of a code, which runs at `address`.
    pub fn add_code(&mut self, address: Address, code: &Bytes, interface: Interface) {
        self.add(Some(address), &interface.abi);
        self.codes
            .entry(code.clone())
            .or_default()
            .extend(interface);
    }

    /// What is known of a code.
    pub fn code(&self, code: &Bytes) -> Option<&Interface> {
        self.codes.get(code)
    }

    /// Whether `address` has a name.
    pub fn is_labelled(&self, address: Address) -> bool {
        self.labels.contains_key(&address)
    }

    /// Shows `address` as `name`.
    pub fn label(&mut self, address: Address, name: impl Into<String>) {
        self.labels.insert(address, name.into());
    }

    /// `text` with each labelled address replaced by its name.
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

    /// A function's name, or else its selector.
    pub fn function_name(&self, to: Address, input: &[u8]) -> String {
        let unknown = || {
            input
                .get(..4)
                .map_or("receive".into(), hex::encode_prefixed)
        };
        self.function(to, input)
            .map_or_else(unknown, |function| function.name.clone())
    }

    /// Such as `transfer(0x12.., 5)`, if the function is known and the input fits it.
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

    /// What a call returned, if its function is known and the output fits it.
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

    /// Such as `Transfer(from: 0x12.., to: 0x34.., value: 5)`, or else its topics and data. `code` is whose code emits it.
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

    /// The reason in revert data.
    pub fn revert(&self, data: &[u8]) -> String {
        describe_revert(data, Some(&self.errors))
    }
}
