//! Storage layouts: where a contract keeps its state variables, and how to read them.
//!
//! A [`Layout`] is built from compiler output. [`solc`] reads `storageLayout`, [`solidity`] derives
//! from the syntax tree what that omits, and [`vyper`] reads Vyper's layout. [`access`] has the
//! slot arithmetic for all three.

mod access;
mod collisions;
mod naming;
mod solc;
mod solidity;
pub(crate) mod sources;
mod vyper;

use std::{path::Path, sync::Arc};

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{U256, keccak256};
use serde_json::Value;

pub use self::{access::LayoutError, naming::Preimages};
use self::{solidity::Declarations, sources::Sources};
use crate::output::contract_in;

/// The deepest nesting of types that is followed.
const MAX_NESTING: usize = 32;

/// A contract's state variables and enums.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The state variables. An ERC-7201 namespace appears as a struct, and each of its members also
    /// appears by itself.
    pub variables: Vec<Variable>,
    /// The enums that are visible to the contract.
    pub enums: Vec<Enum>,
    /// Whether the positions of the ordinary state variables are known.
    pub has_storage: bool,
    /// Whether the syntax tree was available. It is the only source of namespaces and enum members.
    pub has_syntax_tree: bool,
}

/// A state variable, or a member of a struct.
#[derive(Debug, Clone)]
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The variable's first byte. A member's slot is relative to the start of its struct.
    pub position: Position,
    /// The variable's type.
    pub kind: Arc<StorageType>,
}

/// A byte position in storage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    /// The slot.
    pub slot: U256,
    /// The byte offset in the slot, counted from the low end.
    pub offset: usize,
}

/// A Solidity enum, or a Vyper flag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enum {
    /// The qualified name, such as `Vault.Status`.
    pub name: String,
    /// Each member's name and value.
    pub members: Vec<(String, U256)>,
}

/// The compiler whose rules lay out a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Compiler {
    Solc,
    Vyper,
}

/// The type of a value in storage.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum StorageType {
    /// A value that occupies `bytes` bytes of one slot.
    Word { kind: DynSolType, bytes: usize },
    /// `bytes` or a `string`, for which `slots` slots are reserved.
    Bytes {
        kind: DynSolType,
        slots: U256,
        compiler: Compiler,
    },
    /// A mapping.
    Mapping {
        key: DynSolType,
        value: Arc<Self>,
        compiler: Compiler,
    },
    /// An array of a fixed length.
    FixedArray { item: Arc<Self>, length: U256 },
    /// A dynamic array. In Vyper it has a capacity, and its items directly follow its length.
    Array {
        item: Arc<Self>,
        capacity: Option<U256>,
    },
    /// A struct that occupies `slots` slots.
    Struct { members: Vec<Variable>, slots: U256 },
    /// A type that cannot be read, with the reason.
    Unknown(String),
}

/// The first slot of the ERC-7201 namespace with this id.
pub fn erc7201_slot(id: &str) -> U256 {
    let inner = U256::from_be_bytes(keccak256(id).0).wrapping_sub(U256::ONE);
    U256::from_be_bytes(keccak256(inner.to_be_bytes::<32>()).0) & !U256::from(0xff)
}

/// Reads a JSON number, or a string that contains one.
fn number(json: &Value) -> Option<U256> {
    json.as_str()
        .map_or_else(|| json.as_u64().map(U256::from), |text| text.parse().ok())
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

/// Whether the JSON is a bare layout or syntax tree, rather than an artifact.
pub(crate) fn is_bare(json: &Value) -> bool {
    json["abi"].is_null()
        && (json["storage"].is_array()
            || json["storage_layout"].is_object()
            || json["ast"].is_object())
}

impl Layout {
    /// Reads the layout from compiler output, which may be several JSON documents.
    pub(crate) fn read(documents: Vec<Value>, path: Option<&Path>) -> Result<Self, String> {
        let mut contract = serde_json::Map::new();
        let mut sources = Sources::default();
        for mut document in documents.into_iter().filter(Value::is_object) {
            sources.take_from(&mut document);
            if !is_bare(&document) {
                document = contract_in(document, path)
                    .map_err(|error| error.to_string())?
                    .into_json();
            }
            contract.extend(if let Value::Object(parts) = document {
                parts
            } else {
                Default::default()
            });
        }
        let mut contract = Value::Object(contract);
        let of_vyper = [
            "/storage_layout",
            "/layout/storage_layout",
            "/storageLayout/storage_layout",
        ];
        // Sourcify omits the outer `storage_layout` key.
        let is_flat = |layout: &&Value| {
            layout
                .as_object()
                .is_some_and(|own| own.values().any(|entry| entry["slot"].is_number()))
        };
        if let Some(layout) = of_vyper
            .iter()
            .find_map(|place| contract.pointer(place))
            .or(contract.get("storageLayout").filter(is_flat))
        {
            return vyper::read(layout, &contract["ast"]);
        }
        sources.complete(&mut contract, path)?;
        let declarations = Declarations::of(&sources, &contract, path);
        let listed = [&contract["storageLayout"], &contract]
            .into_iter()
            .find(|layout| layout["storage"].is_array());
        let ordinary = match listed {
            Some(layout) => Some(solc::read(layout, &declarations)?),
            None => sources
                .is_of_one_build()
                .then(|| declarations.state_variables())
                .flatten(),
        };
        Ok(Self {
            has_storage: ordinary.is_some(),
            has_syntax_tree: declarations.has_contract(),
            variables: ordinary
                .into_iter()
                .flatten()
                .chain(declarations.namespaces(&contract))
                .collect(),
            enums: declarations.enums(),
        })
    }

    /// Advice on which compiler output to add if a name is not found, or `None` if the layout is
    /// complete.
    pub fn how_to_complete(&self) -> Option<&'static str> {
        match (self.has_storage, self.has_syntax_tree) {
            (true, true) => None,
            (true, false) => Some(
                "namespaced variables and the members of enums need the syntax tree too: `forge \
                 build --ast --extra-output storageLayout`, or `vyper -f abi,layout,ast`",
            ),
            (false, _) => Some(
                "a state variable needs a storage layout: give as its ABI the artifact from `forge \
                 build --ast --extra-output storageLayout` or from Hardhat, or the output of \
                 `vyper -f abi,layout,ast`",
            ),
        }
    }
}
