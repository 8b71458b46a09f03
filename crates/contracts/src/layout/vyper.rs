//! Reads Vyper's `layout` output. It gives types only by name, so struct members come from the
//! `ast` output.

use std::{collections::HashMap, sync::Arc};

use alloy_dyn_abi::DynSolType;
use alloy_primitives::U256;
use serde_json::Value;

use super::{
    Compiler, Enum, Layout, MAX_NESTING, Position, StorageType, Variable, list, number, text,
};

/// Reads a `storage_layout`, with the types that the syntax tree declares.
pub(super) fn read(layout: &Value, tree: &Value) -> Result<Layout, String> {
    let mut reader = Reader {
        declarations: list(&tree["body"]),
        structs: HashMap::new(),
    };
    let flags = reader
        .declarations
        .iter()
        .filter(|node| ["FlagDef", "EnumDef"].contains(&text(&node["ast_type"])));
    let flag = |node: &Value| {
        let members = list(&node["body"]).iter().enumerate();
        let members =
            members.map(|(bit, member)| (text(&member["value"]["id"]).into(), U256::ONE << bit));
        Enum {
            name: text(&node["name"]).into(),
            members: members.collect(),
        }
    };
    let enums = flags.map(flag).collect();
    Ok(Layout {
        variables: reader.variables(layout)?,
        enums,
        has_storage: true,
        has_syntax_tree: tree.is_object(),
    })
}

/// Prints a type from the syntax tree as it is written in the source.
fn written(node: &Value) -> String {
    match text(&node["ast_type"]) {
        "Subscript" => format!("{}[{}]", written(&node["value"]), written(&node["slice"])),
        "Tuple" => list(&node["elements"])
            .iter()
            .map(written)
            .collect::<Vec<_>>()
            .join(", "),
        "Call" => written(&node["args"][0]),
        "Index" => written(&node["value"]),
        "Int" => node["value"].to_string(),
        "Attribute" => format!("{}.{}", written(&node["value"]), text(&node["attr"])),
        _ => text(&node["id"]).into(),
    }
}

/// Splits `A[B]` into `A` and `B`, at the last pair of brackets.
fn split_brackets(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_suffix(']')?;
    let mut depth = 1;
    let opening = name.rfind(|sign| {
        depth += i32::from(sign == ']') - i32::from(sign == '[');
        depth == 0
    })?;
    Some((&name[..opening], &name[opening + 1..]))
}

fn word(kind: DynSolType) -> StorageType {
    StorageType::Word { kind, bytes: 32 }
}

#[derive(Default)]
struct Reader<'a> {
    declarations: &'a [Value],
    structs: HashMap<String, Arc<StorageType>>,
}

impl Reader<'_> {
    /// Reads the variables. A module appears as a struct, and each of its variables also appears by
    /// itself.
    fn variables(&mut self, layout: &Value) -> Result<Vec<Variable>, String> {
        let mut variables = Vec::new();
        for (name, entry) in layout.as_object().into_iter().flatten() {
            if let Some(kind) = entry["type"].as_str() {
                let slot =
                    number(&entry["slot"]).ok_or_else(|| format!("`{name}` has no valid slot"))?;
                // The layout omits a type's module, and the main file may declare another type of
                // the same name.
                let declared = self
                    .declarations
                    .iter()
                    .find(|node| node["target"]["id"] == *name);
                let kind = match declared.filter(|node| written(&node["annotation"]).contains('.'))
                {
                    Some(_) => Reader::default().kind(kind, 0),
                    None => self.kind(kind, 0),
                };
                let is_a_word = matches!(*kind, StorageType::Unknown(_)) && entry["n_slots"] == 1;
                let kind = if is_a_word {
                    Arc::new(word(DynSolType::FixedBytes(32)))
                } else {
                    kind
                };
                variables.push(Variable {
                    name: name.clone(),
                    position: Position::at(slot),
                    kind,
                });
            } else {
                let members = Reader::default().variables(entry)?;
                variables.extend(members.clone());
                let kind = Arc::new(StorageType::Struct {
                    members,
                    slots: U256::ZERO,
                });
                variables.push(Variable {
                    name: name.clone(),
                    position: Position::default(),
                    kind,
                });
            }
        }
        Ok(variables)
    }

    fn kind(&mut self, name: &str, depth: usize) -> Arc<StorageType> {
        let name = name.trim().trim_end_matches(" declaration object");
        let unknown = || {
            format!(
                "the layout does not explain `{name}`; `vyper -f abi,layout,ast` has the main \
                 file's types"
            )
        };
        let kind = (depth <= MAX_NESTING).then(|| {
            self.structs
                .get(name)
                .cloned()
                .or_else(|| self.describe(name, depth))
        });
        kind.flatten()
            .unwrap_or_else(|| Arc::new(StorageType::Unknown(unknown())))
    }

    fn describe(&mut self, name: &str, depth: usize) -> Option<Arc<StorageType>> {
        let compiler = Compiler::Vyper;
        let declarations = self.declarations;
        let size = |text: &str| {
            let constant = declarations
                .iter()
                .find(|node| node["target"]["id"] == text.trim());
            let digits = constant.map_or(text.trim().into(), |node| written(&node["value"]));
            Some(digits)
                .filter(|digits| !digits.is_empty())?
                .parse::<U256>()
                .ok()
        };
        let declared = self
            .declarations
            .iter()
            .find(|node| node["name"] == name || node["alias"] == name);
        Some(Arc::new(
            match (
                split_brackets(name),
                declared.map(|node| text(&node["ast_type"])),
            ) {
                (Some(("HashMap", inner)), _) => {
                    let (key, value) = inner.split_once(", ")?;
                    let (StorageType::Word { kind, .. } | StorageType::Bytes { kind, .. }) =
                        &*self.kind(key, depth + 1)
                    else {
                        return None;
                    };
                    StorageType::Mapping {
                        key: kind.clone(),
                        value: self.kind(value, depth + 1),
                        compiler,
                    }
                }
                (Some(("DynArray", inner)), _) => {
                    let (item, capacity) = inner.rsplit_once(',')?;
                    StorageType::Array {
                        item: self.kind(item, depth + 1),
                        capacity: Some(size(capacity)?),
                    }
                }
                (Some((kind @ ("String" | "Bytes"), most)), _) => {
                    let slots = size(most)?
                        .div_ceil(U256::from(32))
                        .checked_add(U256::ONE)?;
                    StorageType::Bytes {
                        kind: kind.to_lowercase().parse().ok()?,
                        slots,
                        compiler,
                    }
                }
                // Some releases write a mapping's key and value twice.
                (Some((mapping, _)), _) if mapping.starts_with("HashMap[") => {
                    return Some(self.kind(mapping, depth + 1));
                }
                (Some((item, length)), _) => StorageType::FixedArray {
                    item: self.kind(item, depth + 1),
                    length: size(length)?,
                },
                (None, Some("StructDef")) => {
                    let member = |node: &Value| {
                        (
                            written(&node["target"]),
                            self.kind(&written(&node["annotation"]), depth + 1),
                        )
                    };
                    let kind = Arc::new(StorageType::packed(
                        list(&declared?["body"]).iter().map(member).collect(),
                    ));
                    self.structs.insert(name.into(), kind.clone());
                    return Some(kind);
                }
                (None, Some("FlagDef" | "EnumDef")) => word(DynSolType::Uint(256)),
                (None, Some("InterfaceDef" | "Import" | "ImportFrom")) => word(DynSolType::Address),
                _ if name.starts_with("enum ") => word(DynSolType::Uint(256)),
                _ if name.ends_with(".vyi") || name.ends_with(".json") => word(DynSolType::Address),
                _ if name == "decimal" => word(DynSolType::Int(168)),
                _ => {
                    word(name.parse().ok().filter(|kind: &DynSolType| {
                        !kind.is_dynamic() && kind.as_tuple().is_none()
                    })?)
                }
            },
        ))
    }
}
