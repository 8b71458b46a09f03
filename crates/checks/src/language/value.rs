//! The language's values and types, and their conversions to and from ABI values.

use std::fmt;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_json_abi::Param;
use alloy_primitives::{Address, B256, Bytes, I256, U256};
use chaintape_contracts::StorageType;
use num_bigint::{BigInt, Sign};

use super::EvalError;

/// The type of an expression.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Type {
    Int,
    Bool,
    Address,
    Bytes,
    FixedBytes(usize),
    Text,
    List(Box<Self>),
    Record(Vec<(String, Self)>),
}

impl Type {
    /// Converts an ABI type. `components` supplies the names of a struct's fields.
    pub fn of(kind: &DynSolType, components: &[Param]) -> Self {
        match kind {
            DynSolType::Int(_) | DynSolType::Uint(_) => Self::Int,
            DynSolType::Bool => Self::Bool,
            DynSolType::Address => Self::Address,
            DynSolType::String => Self::Text,
            DynSolType::FixedBytes(size) => Self::FixedBytes(*size),
            DynSolType::Array(item) | DynSolType::FixedArray(item, _) => {
                Self::List(Box::new(Self::of(item, components)))
            }
            DynSolType::CustomStruct {
                prop_names, tuple, ..
            } => Self::Record(
                prop_names
                    .iter()
                    .cloned()
                    .zip(tuple.iter().map(|kind| Self::of(kind, &[])))
                    .collect(),
            ),
            _ => kind.as_tuple().map_or(Self::Bytes, |kinds| {
                let field = |(index, kind)| match components.get(index) {
                    Some(Param {
                        name, components, ..
                    }) => (name.clone(), Self::of(kind, components)),
                    None => (String::new(), Self::of(kind, &[])),
                };
                Self::Record(kinds.iter().enumerate().map(field).collect())
            }),
        }
    }

    /// Converts the type of a state variable that can be read whole.
    pub(super) fn stored(kind: &StorageType) -> Self {
        match kind {
            StorageType::Word { kind, .. } | StorageType::Bytes { kind, .. } => Self::of(kind, &[]),
            StorageType::Array { item, .. } | StorageType::FixedArray { item, .. } => {
                Self::List(Box::new(Self::stored(item)))
            }
            StorageType::Struct { members, .. } => Self::Record(
                members
                    .iter()
                    .map(|member| (member.name.clone(), Self::stored(&member.kind)))
                    .collect(),
            ),
            StorageType::Mapping { .. } | StorageType::Unknown(_) => Self::Record(Vec::new()),
        }
    }

    pub(super) fn is_bytes(&self) -> bool {
        matches!(self, Self::Bytes | Self::FixedBytes(_))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Int => "a number",
            Self::Bool => "true or false",
            Self::Address => "an address",
            Self::Bytes => "bytes",
            Self::FixedBytes(size) => return write!(f, "a bytes{size}"),
            Self::Text => "a string",
            Self::List(_) => "an array",
            Self::Record(_) => "several values",
        })
    }
}

/// The value of an expression. It displays as a literal of the language.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Value {
    Int(BigInt),
    Bool(bool),
    Address(Address),
    Bytes(Bytes),
    Text(String),
    Items(Vec<Self>),
}

impl From<U256> for Value {
    fn from(number: U256) -> Self {
        Self::Int(BigInt::from_bytes_be(
            Sign::Plus,
            &number.to_be_bytes::<32>(),
        ))
    }
}

impl From<B256> for Value {
    fn from(word: B256) -> Self {
        Self::Bytes(word.into())
    }
}

impl From<&DynSolValue> for Value {
    fn from(value: &DynSolValue) -> Self {
        match value {
            DynSolValue::Uint(number, _) => (*number).into(),
            DynSolValue::Int(number, _) => {
                Self::Int(BigInt::from_signed_bytes_be(&number.to_be_bytes::<32>()))
            }
            DynSolValue::Bool(truth) => Self::Bool(*truth),
            DynSolValue::Address(address) => Self::Address(*address),
            DynSolValue::String(text) => Self::Text(text.clone()),
            DynSolValue::Bytes(_) | DynSolValue::FixedBytes(..) | DynSolValue::Function(_) => {
                Self::Bytes(value.abi_encode_packed().into())
            }
            _ => Self::Items(
                value
                    .as_array()
                    .or(value.as_fixed_seq())
                    .unwrap_or_default()
                    .iter()
                    .map(Self::from)
                    .collect(),
            ),
        }
    }
}

impl Value {
    /// Decodes ABI-encoded data. Returns `None` if the data does not match the types.
    pub(super) fn decode(kinds: &[DynSolType], data: &[u8]) -> Option<Vec<Self>> {
        let values = DynSolType::Tuple(kinds.into())
            .abi_decode_params(data)
            .ok()
            .filter(is_in_range)?;
        Some(values.as_fixed_seq()?.iter().map(Self::from).collect())
    }

    /// Converts a function's return values: a single value stands for itself, and several form a
    /// list.
    pub(super) fn one_or_all(values: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(values).map_or_else(Self::Items, |[only]| only)
    }

    /// The value's bytes, if it is bytes or a string, and otherwise no bytes.
    pub fn bytes(&self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Text(text) => text.clone().into_bytes().into(),
            _ => Bytes::new(),
        }
    }

    /// Converts the value to the widest ABI type for its type, such as `uint256` for a number.
    pub(super) fn to_widest(&self, of: &Type) -> Result<DynSolValue, String> {
        let all = |items: &[Self], types: &mut dyn Iterator<Item = &Type>| {
            items
                .iter()
                .zip(types)
                .map(|(item, of)| item.to_widest(of))
                .collect::<Result<_, _>>()
        };
        Ok(match (self, of) {
            (Self::Int(_), _) => DynSolValue::Uint(self.word()?, 256),
            (Self::Bool(truth), _) => DynSolValue::Bool(*truth),
            (Self::Address(address), _) => DynSolValue::Address(*address),
            (Self::Text(text), _) => DynSolValue::String(text.clone()),
            (Self::Bytes(_), Type::FixedBytes(size)) => {
                DynSolValue::FixedBytes(self.padded()?, *size)
            }
            (Self::Bytes(bytes), _) => DynSolValue::Bytes(bytes.to_vec()),
            (Self::Items(items), Type::Record(fields)) => {
                DynSolValue::Tuple(all(items, &mut fields.iter().map(|own| &own.1))?)
            }
            (Self::Items(items), Type::List(item)) => {
                DynSolValue::Array(all(items, &mut std::iter::repeat(&**item))?)
            }
            (Self::Items(_), _) => return Err(format!("{self} is not {of}")),
        })
    }

    /// The value as a number. An address or bytes are read as big-endian.
    pub fn number(&self) -> BigInt {
        match self {
            Self::Int(number) => number.clone(),
            Self::Bool(truth) => (*truth).into(),
            Self::Address(address) => BigInt::from_bytes_be(Sign::Plus, &address[..]),
            Self::Bytes(bytes) => BigInt::from_bytes_be(Sign::Plus, bytes),
            Self::Text(_) | Self::Items(_) => BigInt::ZERO,
        }
    }

    /// The value as an EVM word, with a negative number in two's complement.
    pub fn word(&self) -> Result<U256, EvalError> {
        let (sign, digits) = self.number().to_bytes_be();
        let word = U256::try_from_be_slice(&digits)
            .filter(|&size| sign != Sign::Minus || size <= I256::MIN.into_raw());
        word.map(|size| {
            if sign == Sign::Minus {
                size.wrapping_neg()
            } else {
                size
            }
        })
        .ok_or_else(|| format!("{self} does not fit in 256 bits").into())
    }

    /// The value as a `bytes32` or a mapping key, in which short bytes are right-padded.
    pub(super) fn padded(&self) -> Result<B256, String> {
        match self {
            Self::Bytes(bytes) if bytes.len() <= 32 => Ok(B256::right_padding_from(bytes)),
            _ => Ok(self.word()?.into()),
        }
    }

    /// Converts the value to this ABI type, or fails if it does not fit.
    pub fn to_abi(&self, kind: &DynSolType) -> Result<DynSolValue, EvalError> {
        let misfit = || EvalError::from(format!("{self} is not a {kind}"));
        let all = |items: &[Self], kind| {
            items
                .iter()
                .map(|item| item.to_abi(kind))
                .collect::<Result<Vec<_>, _>>()
        };
        match (self, kind) {
            (Self::Text(text), _) => Ok(DynSolValue::String(text.clone())),
            (Self::Address(address), DynSolType::Address) => Ok(DynSolValue::Address(*address)),
            (Self::Bytes(bytes), DynSolType::FixedBytes(size)) if bytes.len() != *size => {
                Err(misfit())
            }
            (Self::Items(items), DynSolType::Array(item)) => {
                all(items, item).map(DynSolValue::Array)
            }
            (Self::Items(items), DynSolType::FixedArray(item, size)) if items.len() == *size => {
                all(items, item).map(DynSolValue::FixedArray)
            }
            (Self::Items(items), DynSolType::Tuple(kinds)) => items
                .iter()
                .zip(kinds)
                .map(|(item, kind)| item.to_abi(kind))
                .collect::<Result<_, _>>()
                .map(DynSolValue::Tuple),
            (
                Self::Items(items),
                DynSolType::CustomStruct {
                    name,
                    prop_names,
                    tuple,
                },
            ) => {
                let tuple = items
                    .iter()
                    .zip(tuple)
                    .map(|(item, kind)| item.to_abi(kind))
                    .collect::<Result<_, _>>()?;
                Ok(DynSolValue::CustomStruct {
                    name: name.clone(),
                    prop_names: prop_names.clone(),
                    tuple,
                })
            }
            _ => kind.coerce_str(&self.to_string()).map_err(|_| misfit()),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => write!(f, "{number}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Items(items) => write!(
                f,
                "[{}]",
                items
                    .iter()
                    .map(Self::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        }
    }
}

/// Whether each integer fits its declared size, which alloy's decoder does not verify.
fn is_in_range(value: &DynSolValue) -> bool {
    match value {
        DynSolValue::Uint(number, bits) => number.bit_len() <= *bits,
        DynSolValue::Int(number, bits) => {
            [I256::ZERO, I256::MINUS_ONE].contains(&number.asr(bits.saturating_sub(1)))
        }
        _ => value
            .as_array()
            .or(value.as_fixed_seq())
            .unwrap_or_default()
            .iter()
            .all(is_in_range),
    }
}
