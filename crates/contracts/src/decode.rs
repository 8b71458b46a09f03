//! Calls in words, by whatever ABIs are known.

use std::collections::HashMap;

use alloy_dyn_abi::{FunctionExt, JsonAbiExt};
use alloy_json_abi::{Function, JsonAbi};
use alloy_primitives::{Address, Selector};
use chaintape_core::text::shorten;

use crate::{describe_revert, format_value};

/// Names for functions, errors and addresses.
#[derive(Debug, Clone, Default)]
pub struct Decoder {
    /// By the address whose ABI has it, and under `None` for any address.
    functions: HashMap<(Option<Address>, Selector), Function>,
    /// Only its errors are used. They are not by address, since a revert passes up through other contracts.
    errors: JsonAbi,
    labels: HashMap<Address, String>,
}

impl Decoder {
    /// Adds an ABI: that of the code at `address`, or else one to try anywhere.
    pub fn add(&mut self, address: Option<Address>, abi: &JsonAbi) {
        self.fill_in(abi);
        for function in abi.functions() {
            self.functions.insert((address, function.selector()), function.clone());
        }
        for error in abi.errors() {
            let known = self.errors.errors.entry(error.name.clone()).or_default();
            known.extend((!known.contains(error)).then(|| error.clone()));
        }
    }

    /// Adds the functions of an ABI that no other has.
    pub fn fill_in(&mut self, abi: &JsonAbi) {
        for function in abi.functions() {
            self.functions.entry((None, function.selector())).or_insert_with(|| function.clone());
        }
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
        [Some(to), None].into_iter().find_map(|address| self.functions.get(&(address, selector)))
    }

    /// Such as `transfer(0x12.., 5)`, if the function is known and the input fits it.
    pub fn call(&self, to: Address, input: &[u8]) -> Option<String> {
        let function = self.function(to, input)?;
        let arguments: Vec<_> = function.abi_decode_input(&input[4..]).ok()?.iter().map(format_value).collect();
        Some(format!("{}({})", function.name, shorten(&arguments.join(", "), 1000)))
    }

    /// What a call returned, if its function is known and the output fits it.
    pub fn output(&self, to: Address, input: &[u8], output: &[u8]) -> Option<String> {
        let values: Vec<_> =
            self.function(to, input)?.abi_decode_output(output).ok()?.iter().map(format_value).collect();
        Some(shorten(&values.join(", "), 1000).into_owned()).filter(|text| !text.is_empty())
    }

    /// The reason in revert data.
    pub fn revert(&self, data: &[u8]) -> String {
        describe_revert(data, Some(&self.errors))
    }
}
