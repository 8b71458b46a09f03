//! Decodes calls to the `console.log` of Foundry and Hardhat.

use std::{collections::HashMap, sync::LazyLock};

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Selector, keccak256};
use chaintape_contracts::format_value;

use crate::credible::interface::selector_of;

/// The parameter types of each `log` overload, by selector.
static FUNCTIONS: LazyLock<HashMap<Selector, String>> = LazyLock::new(|| {
    const MIXED: [&str; 4] = ["uint256", "string", "bool", "address"];
    let longer = |lists: &Vec<String>| {
        Some(
            lists
                .iter()
                .flat_map(|list| MIXED.map(|kind| format!("{list},{kind}")))
                .collect(),
        )
    };
    let mixed = std::iter::successors(Some(MIXED.map(String::from).to_vec()), longer)
        .take(4)
        .flatten();
    let others = ["", "int256", "string,int256", "bytes"]
        .map(String::from)
        .into_iter()
        .chain((1..=32).map(|size| format!("bytes{size}")));
    mixed
        .chain(others)
        .map(|list| {
            (
                selector_of(&keccak256(format!("log({list})"))[..]),
                format!("({list})"),
            )
        })
        .collect()
});

/// Formats a `console.log` call. Arguments replace each `%s` and `%d` in the first one, and the
/// rest are appended.
pub(crate) fn line(input: &[u8]) -> Option<String> {
    let parameters = DynSolType::parse(FUNCTIONS.get(&selector_of(input))?).ok()?;
    let arguments = parameters.abi_decode_params(input.get(4..)?).ok()?;
    let show = |value: &DynSolValue| {
        value
            .as_str()
            .map_or_else(|| format_value(value), String::from)
    };
    let mut words = arguments.as_tuple()?.iter().map(show);
    let first = words.next().unwrap_or_default().replace("%d", "%s");
    let mut pieces = first.split("%s");
    let start = pieces.next().unwrap_or_default().to_owned();
    let filled = pieces.fold(start, |line, piece| {
        line + &words.next().unwrap_or_else(|| "%s".into()) + piece
    });
    Some(words.fold(filled, |line, word| format!("{line} {word}")))
}
