//! Reads ABIs in the forms that compilers, explorers and people write.

use std::{mem::discriminant, path::Path};

use alloy_json_abi::{AbiItem, JsonAbi};
use chaintape_core::{fs::read_text, text::shorten};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{ArtifactError, output::contract_in};

/// The length limit of a type name. Each `[]` costs its parser a level of recursion.
const MAX_TYPE_BYTES: usize = 100;

/// Parses a JSON ABI, an artifact that contains one, or Solidity signatures with one to a line.
pub fn parse_abi(text: &str) -> Result<JsonAbi, ArtifactError> {
    abi_in(text, None)
}

/// Reads a file in any format that [`parse_abi`] accepts.
pub fn load_abi(path: &Path) -> Result<JsonAbi, ArtifactError> {
    abi_in(&read_text(path)?, Some(path)).map_err(ArtifactError::in_file(path))
}

pub(crate) fn abi_in(text: &str, path: Option<&Path>) -> Result<JsonAbi, ArtifactError> {
    if !text.trim_start().starts_with(['{', '[', '"']) && text.contains('(') {
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with(['#', '/']));
        return abi_of(&lines.collect());
    }
    match serde_json::from_str(text)? {
        json @ Value::Object(_) if json["type"].is_string() && json["inputs"].is_array() => {
            abi_of(&json!([json]))
        }
        json @ Value::Object(_) => contract_in(json, path)?
            .abi()?
            .ok_or(ArtifactError::AbiMissing),
        json => abi_of(&json),
    }
}

/// Reads an ABI from a JSON array of items, or from a string that contains such an array.
pub(crate) fn abi_of(json: &Value) -> Result<JsonAbi, ArtifactError> {
    let items: Vec<Value> = json
        .as_str()
        .map_or_else(|| Vec::deserialize(json), serde_json::from_str)?;
    let mut known = Vec::<AbiItem<'_>>::new();
    for (index, json) in items.into_iter().enumerate() {
        let wrong =
            |cause: String| ArtifactError::AbiItem(index + 1, shorten(&cause, 300).into_owned());
        let Some(item) = item_of(json).map_err(wrong)? else {
            continue;
        };
        // A merged ABI of a proxy and its implementation has two constructors or fallbacks.
        let is_second = item.name().is_none()
            && known
                .iter()
                .any(|other| discriminant(other) == discriminant(&item));
        if !is_second {
            known.push(item);
        }
    }
    let mut abi: JsonAbi = known.into_iter().collect();
    abi.functions
        .values_mut()
        .for_each(|overloads| keep_first(overloads, |function| function.selector()));
    abi.errors
        .values_mut()
        .for_each(|overloads| keep_first(overloads, |error| error.selector()));
    abi.events.values_mut().for_each(|overloads| {
        keep_first(overloads, |event| (event.selector(), event.num_topics()))
    });
    Ok(abi)
}

fn keep_first<T, K: Ord>(items: &mut Vec<T>, identity: impl Fn(&T) -> K) {
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| seen.insert(identity(item)));
}

/// Reads one ABI item. Returns `None` for a library function that takes storage references or
/// library types, since it has no ABI encoding.
fn item_of(mut json: Value) -> Result<Option<AbiItem<'static>>, String> {
    if let Some(signature) = json.as_str() {
        let signature = signature.trim().trim_end_matches(';');
        if signature.matches('[').count() > MAX_TYPE_BYTES / 2
            || signature.matches('(').count() > MAX_TYPE_BYTES
        {
            return Err("its types are nested too deeply".into());
        }
        let word = signature.split([' ', '(']).next().unwrap_or_default();
        let item = match word {
            "fallback" | "receive" => return item_of(json!({ "type": word })),
            "function" | "event" | "error" | "constructor" => AbiItem::parse(signature),
            _ => AbiItem::parse(&format!("function {signature}")),
        };
        return item
            .map(Some)
            .map_err(|_| format!("`{signature}` is not a Solidity signature"));
    }
    let item = json
        .as_object_mut()
        .ok_or("expected an object or a signature")?;
    let kind = item.entry("type").or_insert("function".into()).clone();
    let mutability = match (item.remove("constant"), item.remove("payable")) {
        (_, Some(Value::Bool(true))) => "payable",
        (Some(Value::Bool(true)), _) => "view",
        _ => "nonpayable",
    };
    let defaults = [
        ("stateMutability", json!(mutability)),
        ("inputs", json!([])),
        ("outputs", json!([])),
        ("anonymous", json!(false)),
    ];
    for (key, default) in defaults {
        item.insert(
            key.into(),
            item.get(key)
                .filter(|value| !value.is_null())
                .cloned()
                .unwrap_or(default),
        );
    }
    let mut is_encodable = true;
    for key in ["inputs", "outputs"] {
        is_encodable &= tidy(&mut item[key], kind == "event")?;
    }
    is_encodable
        .then(|| serde_json::from_value(json).map_err(|error| error.to_string()))
        .transpose()
}

/// Reduces each parameter to its name and canonical type. Returns whether all parameters have an
/// ABI encoding.
fn tidy(parameters: &mut Value, may_be_indexed: bool) -> Result<bool, String> {
    let mut is_encodable = true;
    for parameter in parameters.as_array_mut().into_iter().flatten() {
        let kind = parameter
            .as_str()
            .or(parameter["type"].as_str())
            .ok_or("a parameter has no `type`")?
            .to_owned();
        if kind.len() > MAX_TYPE_BYTES {
            return Err(format!("it has a type of more than {MAX_TYPE_BYTES} bytes"));
        }
        let (base, dimensions) = kind.split_at(kind.find('[').unwrap_or(kind.len()));
        let base = if ["uint", "int"].contains(&base) {
            format!("{base}256")
        } else {
            base.into()
        };
        let mut plain = json!({ "name": parameter["name"].as_str().unwrap_or_default(), "type": base + dimensions });
        if let Some(components) = parameter
            .get_mut("components")
            .filter(|components| components.is_array())
        {
            is_encodable &= tidy(components, false)?;
            plain["components"] = components.take();
        }
        if may_be_indexed {
            plain["indexed"] = (parameter["indexed"] == true).into();
        }
        is_encodable &= !kind.contains('.') && !kind.ends_with(" storage");
        *parameter = plain;
    }
    Ok(is_encodable)
}
