//! Reads solc's `storageLayout` output.

use std::{collections::HashMap, sync::Arc};

use alloy_dyn_abi::DynSolType;
use alloy_primitives::U256;
use serde_json::Value;

use super::{
    Compiler, MAX_NESTING, Position, StorageType, Variable, list, number,
    solidity::{Declarations, elementary, length_in},
    text,
};

struct Reader<'a> {
    types: &'a Value,
    declarations: &'a Declarations<'a>,
    known: HashMap<&'a str, Arc<StorageType>>,
}

/// Reads the variables that a `storageLayout` lists.
pub(super) fn read<'a>(
    layout: &'a Value,
    declarations: &'a Declarations<'a>,
) -> Result<Vec<Variable>, String> {
    Reader {
        types: &layout["types"],
        declarations,
        known: HashMap::new(),
    }
    .variables(&layout["storage"], 0)
}

impl<'a> Reader<'a> {
    fn variables(&mut self, entries: &'a Value, depth: usize) -> Result<Vec<Variable>, String> {
        let variable = |entry: &'a Value| {
            let name = text(&entry["label"]);
            let kind = self.kind(text(&entry["type"]), depth + 1)?;
            let bytes = if let StorageType::Word { bytes, .. } = *kind {
                bytes
            } else {
                32
            };
            let offset = number(&entry["offset"])
                .map(|offset| offset.saturating_to())
                .filter(|&at| at <= 32 - bytes);
            let position = number(&entry["slot"])
                .zip(offset)
                .map(|(slot, offset)| Position { slot, offset });
            let position =
                position.ok_or_else(|| format!("`{name}` has no valid slot and offset"))?;
            Ok(Variable {
                name: name.into(),
                position,
                kind,
            })
        };
        list(entries).iter().map(variable).collect()
    }

    fn kind(&mut self, id: &'a str, depth: usize) -> Result<Arc<StorageType>, String> {
        if let Some(known) = self.known.get(id) {
            return Ok(known.clone());
        }
        // A recursive type finds this placeholder when it refers to itself.
        let too_deep = Arc::new(StorageType::Unknown(
            "its type contains itself, or is nested too deeply".into(),
        ));
        if depth > MAX_NESTING {
            return Ok(too_deep);
        }
        self.known.insert(id, too_deep);
        let kind = Arc::new(self.describe(id, depth)?);
        self.known.insert(id, kind.clone());
        Ok(kind)
    }

    fn describe(&mut self, id: &'a str, depth: usize) -> Result<StorageType, String> {
        let entry = &self.types[id];
        let label = text(&entry["label"]);
        let invalid = || format!("the type `{id}` is missing or invalid");
        let bytes = number(&entry["numberOfBytes"])
            .filter(|bytes| !bytes.is_zero())
            .ok_or_else(invalid)?;
        let key = text(&entry["key"]);
        let base = text(&entry["base"]);
        let is_user_defined = |id: &str| id.starts_with("t_userDefinedValueType");
        Ok(match text(&entry["encoding"]) {
            "mapping" => match &*self.kind(key, depth + 1)? {
                _ if is_user_defined(key)
                    && self
                        .declarations
                        .underlying(text(&self.types[key]["label"]))
                        .is_none() =>
                {
                    StorageType::Unknown(
                        "its key has a user-defined type, which only the syntax tree explains"
                            .into(),
                    )
                }
                StorageType::Word { kind, .. } | StorageType::Bytes { kind, .. } => {
                    let value = self.kind(text(&entry["value"]), depth + 1)?;
                    StorageType::Mapping {
                        key: kind.clone(),
                        value,
                        compiler: Compiler::Solc,
                    }
                }
                _ => return Err(invalid()),
            },
            "dynamic_array" => StorageType::Array {
                item: self.kind(base, depth + 1)?,
                capacity: None,
            },
            _ if !base.is_empty() => {
                let length = length_in(label).ok_or_else(invalid)?;
                StorageType::FixedArray {
                    item: self.kind(base, depth + 1)?,
                    length,
                }
            }
            _ if entry["members"].is_array() => StorageType::Struct {
                members: self.variables(&entry["members"], depth)?,
                slots: bytes / U256::from(32),
            },
            _ if bytes > U256::from(32) => return Err(invalid()),
            _ => {
                let known = if is_user_defined(id) {
                    self.declarations.underlying(label)
                } else {
                    elementary(label)
                };
                // Its signedness is unknown, so it is read as bytes until a check converts it.
                known.unwrap_or(StorageType::Word {
                    kind: DynSolType::FixedBytes(bytes.to()),
                    bytes: bytes.to(),
                })
            }
        })
    }
}
