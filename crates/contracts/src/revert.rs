//! Formats revert data and ABI values.

use alloy_dyn_abi::{DynSolValue, ErrorExt};
use alloy_json_abi::JsonAbi;
use alloy_primitives::hex;
use alloy_sol_types::{Panic, Revert, SolError};
use chaintape_core::text::shorten;

/// Decodes revert data as a message, a panic, or a custom error of `abi`. Anything else is shown as
/// hex.
///
/// The result comes from a contract, and so is untrusted text.
pub fn describe_revert(data: &[u8], abi: Option<&JsonAbi>) -> String {
    let custom = || {
        abi?.errors()
            .filter(|error| data.starts_with(&error.selector()[..]))
            .find_map(|error| {
                let values: Vec<_> = error
                    .decode_error(data)
                    .ok()?
                    .body
                    .iter()
                    .map(format_value)
                    .collect();
                Some(format!("{}({})", error.name, values.join(", ")))
            })
    };
    let reason = if let Ok(Revert { reason }) = Revert::abi_decode(data) {
        if reason.is_empty() {
            "reverted with an empty message".into()
        } else {
            reason
        }
    } else if let Ok(panic) = Panic::abi_decode(data) {
        panic.to_string()
    } else if data.is_empty() {
        "reverted without a reason".into()
    } else {
        custom().unwrap_or_else(|| format!("reverted with {}", hex::encode_prefixed(data)))
    };
    shorten(&reason, 2000).into_owned()
}

/// Formats a value as a Solidity literal.
pub fn format_value(value: &DynSolValue) -> String {
    let list = |values: &[DynSolValue]| {
        values
            .iter()
            .map(format_value)
            .collect::<Vec<_>>()
            .join(", ")
    };
    match value {
        DynSolValue::Bool(value) => value.to_string(),
        DynSolValue::Int(value, _) => value.to_string(),
        DynSolValue::Uint(value, _) => value.to_string(),
        DynSolValue::Address(address) => format!("{address:#x}"),
        DynSolValue::Function(function) => format!("{function:#x}"),
        DynSolValue::FixedBytes(word, size) => hex::encode_prefixed(&word[..*size]),
        DynSolValue::Bytes(bytes) => hex::encode_prefixed(bytes),
        DynSolValue::String(text) => format!("{text:?}"),
        DynSolValue::Array(values) | DynSolValue::FixedArray(values) => {
            format!("[{}]", list(values))
        }
        other => format!("({})", list(other.as_fixed_seq().unwrap_or_default())),
    }
}
