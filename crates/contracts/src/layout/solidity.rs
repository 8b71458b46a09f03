//! Reads declarations from solc's syntax tree: enums, ERC-7201 namespaces, and state variables if
//! there is no `storageLayout`.
//!
//! Foundry recompiles only what changed, so the node ids in its artifacts may come from different
//! builds. Declarations are therefore looked up by name, and an id only decides between two of the
//! same name.

use std::{cell::RefCell, collections::HashMap, path::Path, sync::Arc};

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{U256, hex, keccak256};
use serde_json::Value;

use super::{
    Compiler, Enum, MAX_NESTING, Position, StorageType, Variable, erc7201_slot, list,
    sources::Sources, text,
};
use crate::output::runtime_code_in;

const NAMESPACE_TAG: &str = "@custom:storage-location";

/// Parses the name of an elementary type. Returns `None` for a mapping, an array, a struct or a
/// user-defined value type.
pub(super) fn elementary(name: &str) -> Option<StorageType> {
    let (kind, bytes) = match name.split([' ', '(']).next()? {
        "contract" | "address" => (DynSolType::Address, 20),
        "enum" => (DynSolType::Uint(8), 1),
        "function" => return None,
        name => match name.parse().ok()? {
            kind @ (DynSolType::Bytes | DynSolType::String) => {
                return Some(StorageType::Bytes {
                    kind,
                    slots: U256::ONE,
                    compiler: Compiler::Solc,
                });
            }
            kind @ (DynSolType::Int(bits) | DynSolType::Uint(bits)) => (kind, bits / 8),
            kind @ DynSolType::FixedBytes(size) => (kind, size),
            DynSolType::Bool => (DynSolType::Bool, 1),
            _ => return None,
        },
    };
    Some(StorageType::Word { kind, bytes })
}

/// The length of a fixed-size array, from the name of its type.
pub(super) fn length_in(name: &str) -> Option<U256> {
    name.rsplit_once('[')?
        .1
        .split_once(']')
        .filter(|(digits, _)| !digits.is_empty())?
        .0
        .parse()
        .ok()
}

fn type_name(node: &Value) -> &str {
    text(&node["typeDescriptions"]["typeString"])
}

fn has(node: &Value, is_meant: &dyn Fn(&Value) -> bool) -> bool {
    let mut below = list(node)
        .iter()
        .chain(node.as_object().into_iter().flat_map(|keys| keys.values()));
    is_meant(node) || below.any(|inner| has(inner, is_meant))
}

/// Whether the node subtracts from a hash, or calls a function named after ERC-7201. The common
/// mistake, a plain hash of the id, does not count.
fn is_erc7201_formula(node: &Value) -> bool {
    let is_subtraction = node["operator"] == "-" || node["functionName"]["name"] == "sub";
    (is_subtraction && has(node, &|inner| inner["name"] == "keccak256"))
        || [&node["memberName"], &node["expression"]["name"]]
            .iter()
            .any(|name| text(name).to_lowercase().contains("erc7201"))
}

/// The declarations in a contract's source file and everything that it imports.
pub(super) struct Declarations<'a> {
    contract: Option<&'a Value>,
    /// Each declaration, with the contract that contains it.
    all: Vec<(&'a Value, Option<&'a Value>)>,
    by_name: HashMap<&'a str, Vec<&'a Value>>,
    structs: RefCell<HashMap<*const Value, Arc<StorageType>>>,
}

impl<'a> Declarations<'a> {
    pub(super) fn of(sources: &'a Sources, artifact: &Value, path: Option<&Path>) -> Self {
        let compiled = artifact["metadata"]["settings"]["compilationTarget"].as_object();
        let name = compiled
            .and_then(|target| target.values().next()?.as_str())
            .or(artifact["contractName"].as_str());
        let name = name
            .or_else(|| path?.file_prefix()?.to_str())
            .unwrap_or_default();
        let is_it =
            |node: &&Value| node["nodeType"] == "ContractDefinition" && node["name"] == name;
        let own = sources.own(artifact, |unit| {
            list(&unit["nodes"]).iter().any(|node| is_it(&node))
        });
        let mut all = Vec::new();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for node in own
            .into_iter()
            .flat_map(|own| sources.with_imports(own))
            .flat_map(|unit| list(&unit["nodes"]))
        {
            all.push((node, None));
            all.extend(list(&node["nodes"]).iter().map(|inner| (inner, Some(node))));
        }
        all.retain(|(node, _)| {
            text(&node["nodeType"]).ends_with("Definition")
                && node["nodeType"] != "FunctionDefinition"
        });
        for &(node, _) in &all {
            by_name
                .entry(
                    node["canonicalName"]
                        .as_str()
                        .unwrap_or(text(&node["name"])),
                )
                .or_default()
                .push(node);
        }
        let contract = own.and_then(|unit| list(&unit["nodes"]).iter().find(is_it));
        Self {
            contract,
            all,
            by_name,
            structs: RefCell::default(),
        }
    }

    pub(super) fn has_contract(&self) -> bool {
        self.contract.is_some()
    }

    fn find(&self, name: &str, id: &Value) -> Option<&'a Value> {
        match &self.by_name.get(name)?[..] {
            [only] => Some(only),
            several => several.iter().find(|node| node["id"] == *id).copied(),
        }
    }

    /// The underlying type of a user-defined value type.
    pub(super) fn underlying(&self, name: &str) -> Option<StorageType> {
        elementary(type_name(&self.find(name, &Value::Null)?["underlyingType"]))
    }

    pub(super) fn enums(&self) -> Vec<Enum> {
        let read = |(node, _): &(&Value, _)| {
            let members = list(&node["members"]).iter().enumerate();
            let members =
                members.map(|(number, member)| (text(&member["name"]).into(), U256::from(number)));
            Enum {
                name: text(&node["canonicalName"]).into(),
                members: members.collect(),
            }
        };
        self.all
            .iter()
            .filter(|(node, _)| node["nodeType"] == "EnumDefinition")
            .map(read)
            .collect()
    }

    fn kind(&self, node: &Value, depth: usize) -> Arc<StorageType> {
        let name = type_name(node);
        let kind = match text(&node["nodeType"]) {
            _ if depth > MAX_NESTING => None,
            "Mapping" => match &*self.kind(&node["keyType"], depth + 1) {
                StorageType::Word { kind, .. } | StorageType::Bytes { kind, .. } => {
                    let value = self.kind(&node["valueType"], depth + 1);
                    Some(StorageType::Mapping {
                        key: kind.clone(),
                        value,
                        compiler: Compiler::Solc,
                    })
                }
                _ => None,
            },
            "ArrayTypeName" => Some(
                match (self.kind(&node["baseType"], depth + 1), length_in(name)) {
                    (item, Some(length)) => StorageType::FixedArray { item, length },
                    (item, None) => StorageType::Array {
                        item,
                        capacity: None,
                    },
                },
            ),
            "FunctionTypeName" => {
                let bytes = if node["visibility"] == "external" {
                    24
                } else {
                    8
                };
                Some(StorageType::Word {
                    kind: DynSolType::FixedBytes(bytes),
                    bytes,
                })
            }
            _ => match name.split(' ').collect::<Vec<_>>()[..] {
                ["struct", name, ..]
                    if let Some(definition) = self.find(name, &node["referencedDeclaration"]) =>
                {
                    return self.structure(definition, depth);
                }
                _ => elementary(name).or_else(|| self.underlying(name)),
            },
        };
        Arc::new(kind.unwrap_or_else(|| {
            StorageType::Unknown(format!("the syntax tree does not explain `{name}`"))
        }))
    }

    fn packed<'b>(&self, variables: impl Iterator<Item = &'b Value>, depth: usize) -> StorageType {
        let member = |node: &Value| {
            (
                text(&node["name"]).into(),
                self.kind(&node["typeName"], depth + 1),
            )
        };
        StorageType::packed(variables.map(member).collect())
    }

    fn structure(&self, definition: &Value, depth: usize) -> Arc<StorageType> {
        let key = std::ptr::from_ref(definition);
        if let Some(known) = self.structs.borrow().get(&key) {
            return known.clone();
        }
        self.structs.borrow_mut().insert(
            key,
            Arc::new(StorageType::Unknown("its type contains itself".into())),
        );
        let kind = Arc::new(self.packed(list(&definition["members"]).iter(), depth));
        self.structs.borrow_mut().insert(key, kind.clone());
        kind
    }

    /// Lays out the ordinary state variables. All node ids must come from one build.
    pub(super) fn state_variables(&self) -> Option<Vec<Variable>> {
        // `layout at` shifts all variables by an expression, which is not evaluated here.
        let contract = self
            .contract
            .filter(|contract| contract["storageLayout"].is_null())?;
        let base = |id: &Value| {
            self.all
                .iter()
                .map(|(node, _)| *node)
                .find(|node| node["id"] == *id)
        };
        let bases = list(&contract["linearizedBaseContracts"])
            .iter()
            .rev()
            .map(base)
            .collect::<Option<Vec<_>>>()?;
        let is_stored = |node: &&Value| {
            node["stateVariable"] == true
                && node["constant"] != true
                && node["mutability"] != "immutable"
                && node["storageLocation"] != "transient"
        };
        match self.packed(
            bases
                .into_iter()
                .flat_map(|base| list(&base["nodes"]))
                .filter(is_stored),
            0,
        ) {
            StorageType::Struct { members, .. } => Some(members),
            _ => None,
        }
    }

    fn bases(&self) -> Vec<&'a Value> {
        let mut bases = Vec::from_iter(self.contract);
        let mut next = 0;
        while let Some(contract) = bases.get(next).copied() {
            for name in list(&contract["baseContracts"])
                .iter()
                .map(|base| &base["baseName"])
            {
                let base = self.find(text(&name["name"]), &name["referencedDeclaration"]);
                bases.extend(
                    base.filter(|base| !bases.iter().any(|known| std::ptr::eq(*known, *base))),
                );
            }
            next += 1;
        }
        bases
    }

    /// Each ERC-7201 namespace of the contract as a struct, followed by its members.
    pub(super) fn namespaces(&self, artifact: &Value) -> Vec<Variable> {
        let bases = self.bases();
        let code = runtime_code_in(artifact)
            .unwrap_or_default()
            .to_ascii_lowercase();
        let mut variables = Vec::new();
        for &(node, owner) in self
            .all
            .iter()
            .filter(|(node, _)| node["nodeType"] == "StructDefinition")
        {
            let tagged = text(&node["documentation"]["text"]).split_once(NAMESPACE_TAG);
            let id = tagged
                .and_then(|(_, rest)| rest.split_whitespace().next()?.strip_prefix("erc7201:"));
            let Some(id) = id else { continue };
            let start = Position::at(erc7201_slot(id));
            // The tag is only a comment. If the code keeps the struct at another slot, it would
            // always read as zeros.
            let inner = U256::from_be_bytes(keccak256(id).0) >> 8_usize;
            let is_named = [
                format!("{inner:x}"),
                hex::encode(&id.as_bytes()[..id.len().min(32)]),
            ]
            .iter()
            .any(|sign| code.contains(sign));
            let is_used = code.contains(&format!("{:x}", start.slot >> 8_usize))
                || (is_named
                    && owner
                        .iter()
                        .chain(&bases)
                        .any(|contract| has(contract, &is_erc7201_formula)));
            let is_inherited =
                owner.is_some_and(|owner| bases.iter().any(|base| std::ptr::eq(*base, owner)));
            if !is_used && !is_inherited {
                continue;
            }
            let refusal = (!is_used && code.len() > 2).then(|| {
                Arc::new(StorageType::Unknown(format!(
                    "the contract's code never uses the slot of `erc7201:{id}`"
                )))
            });
            let whole = Variable {
                name: text(&node["name"]).into(),
                position: start,
                kind: self.structure(node, 0),
            };
            let members = if let StorageType::Struct { members, .. } = &*whole.kind {
                &members[..]
            } else {
                &[]
            };
            let members = members.iter().map(|member| Variable {
                position: start.member(member),
                ..member.clone()
            });
            let checked = |own: Variable| Variable {
                kind: refusal.clone().unwrap_or(own.kind.clone()),
                ..own
            };
            variables.extend([whole.clone()].into_iter().chain(members).map(checked));
        }
        variables
    }
}
