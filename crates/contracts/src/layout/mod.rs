//! Where a contract keeps its state variables, and how to read them.
//!
//! A [`Layout`] comes from what a compiler wrote. [`solc`] reads its `storageLayout`, [`solidity`] lays out from the syntax
//! tree what that leaves out, and [`vyper`] reads Vyper's. [`access`] has the arithmetic of slots for all three.

mod access;
mod collisions;
mod naming;
mod solc;
mod solidity;
pub(crate) mod sources;
mod vyper;

use std::{path::Path, sync::Arc};

pub use self::access::LayoutError;
use alloy_dyn_abi::DynSolType;
use alloy_primitives::{U256, keccak256};
use serde_json::Value;

pub use self::naming::Preimages;
use self::{solidity::Declarations, sources::Sources};
use crate::output::contract_in;

/// Types that are nested deeper are not followed.
const MAX_NESTING: usize = 32;

/// A contract's state variables and enums.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// Its variables. An ERC-7201 namespace is there as a struct, and each of its members by itself too.
    pub variables: Vec<Variable>,
    /// The enums that it can name.
    pub enums: Vec<Enum>,
    /// Whether the compiler has told where its ordinary variables are.
    pub has_storage: bool,
    /// Whether it has given the syntax tree, which alone has namespaces and the members of enums.
    pub has_syntax_tree: bool,
}

/// A state variable, or a member of a struct.
#[derive(Debug, Clone)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Where it starts. A member's slot counts from its struct's.
    pub position: Position,
    /// Its type.
    pub kind: Arc<StorageType>,
}

/// A place in storage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    /// The slot.
    pub slot: U256,
    /// The bytes of the slot that lie below it.
    pub offset: usize,
}

/// An enum, or one of Vyper's flags.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enum {
    /// Such as `Vault.Status`.
    pub name: String,
    /// Each member with its number.
    pub members: Vec<(String, U256)>,
}

/// Whose rules a type is laid out by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Compiler {
    Solc,
    Vyper,
}

/// How a value lies in storage.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum StorageType {
    /// A value that takes so many bytes of one slot.
    Word { kind: DynSolType, bytes: usize },
    /// `bytes` or a `string`, for which so many slots are set aside.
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
    /// An array whose length is stored. Vyper's has a capacity, and its items follow the length.
    Array {
        item: Arc<Self>,
        capacity: Option<U256>,
    },
    /// A struct that takes so many slots.
    Struct { members: Vec<Variable>, slots: U256 },
    /// It cannot be read, for this reason.
    Unknown(String),
}

/// The first slot of the ERC-7201 namespace with this id.
pub fn erc7201_slot(id: &str) -> U256 {
    let inner = U256::from_be_bytes(keccak256(id).0).wrapping_sub(U256::ONE);
    U256::from_be_bytes(keccak256(inner.to_be_bytes::<32>()).0) & !U256::from(0xff)
}

/// A number that a compiler wrote as one, or as a string.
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

/// Whether the JSON is a layout or a syntax tree, with no artifact around it.
pub(crate) fn is_bare(json: &Value) -> bool {
    json["abi"].is_null()
        && (json["storage"].is_array()
            || json["storage_layout"].is_object()
            || json["ast"].is_object())
}

impl Layout {
    /// The layout in a compiler's output, which may be several documents. The error is a sentence.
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
        // Sourcify leaves out the outer key.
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

    /// What to do about a name that it lacks, if the compiler could tell more.
    pub fn how_to_complete(&self) -> Option<&'static str> {
        match (self.has_storage, self.has_syntax_tree) {
            (true, true) => None,
            (true, false) => Some(
                "namespaced variables and the members of enums need the syntax tree too: `forge build --ast --extra-output storageLayout`, or `vyper -f abi,layout,ast`",
            ),
            (false, _) => Some(
                "a state variable needs a storage layout: give as its ABI the artifact from `forge build --ast --extra-output storageLayout` or from Hardhat, or the output of `vyper -f abi,layout,ast`",
            ),
        }
    }
}
