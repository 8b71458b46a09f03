//! The built-in functions whose result depends only on their arguments.
//!
//! To add one, add a row to [`FUNCTIONS`], and describe it under "Values" in `docs/checks.md`.
//! Parsing, type checking, evaluation and spelling suggestions all follow from the row.

use alloy_primitives::{Address, U256, keccak256};
use chaintape_contracts::erc7201_slot;

use super::{
    tree::Pure,
    value::{Type, Value},
};

/// A built-in function.
pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) parameters: &'static [Parameter],
    pub(super) returns: Type,
    /// Computes the result. It gets exactly one value for each parameter, of an accepted type.
    pub(super) evaluate: Pure,
}

/// The arguments that a parameter accepts.
pub(super) enum Parameter {
    /// A value of this type.
    Of(Type),
    /// A number, an address, a boolean or bytes.
    Word,
    /// A string or bytes.
    Bytes,
}

const NUMBER: Parameter = Parameter::Of(Type::Int);

pub(super) static FUNCTIONS: &[Builtin] = &[
    Builtin {
        name: "keccak256",
        parameters: &[Parameter::Bytes],
        returns: Type::FixedBytes(32),
        evaluate: |values| Ok(keccak256(values[0].bytes()).into()),
    },
    Builtin {
        name: "bytes",
        parameters: &[Parameter::Bytes],
        returns: Type::Bytes,
        evaluate: |values| Ok(Value::Bytes(values[0].bytes())),
    },
    Builtin {
        name: "erc7201",
        parameters: &[Parameter::Of(Type::Text)],
        returns: Type::Int,
        evaluate: |values| Ok(erc7201_slot(&String::from_utf8_lossy(&values[0].bytes())).into()),
    },
    Builtin {
        name: "abs",
        parameters: &[NUMBER],
        returns: Type::Int,
        evaluate: |values| Ok(Value::Int(values[0].number().magnitude().clone().into())),
    },
    Builtin {
        name: "min",
        parameters: &[NUMBER, NUMBER],
        returns: Type::Int,
        evaluate: |values| Ok(Value::Int(values[0].number().min(values[1].number()))),
    },
    Builtin {
        name: "max",
        parameters: &[NUMBER, NUMBER],
        returns: Type::Int,
        evaluate: |values| Ok(Value::Int(values[0].number().max(values[1].number()))),
    },
    Builtin {
        name: "bytes4",
        parameters: &[Parameter::Word],
        returns: Type::FixedBytes(4),
        evaluate: |values| to_bytes4(&values[0]),
    },
    Builtin {
        name: "bytes32",
        parameters: &[Parameter::Word],
        returns: Type::FixedBytes(32),
        evaluate: |values| Ok(values[0].padded()?.into()),
    },
    Builtin {
        name: "address",
        parameters: &[Parameter::Word],
        returns: Type::Address,
        evaluate: |values| Ok(Value::Address(Address::from_word(values[0].word()?.into()))),
    },
    Builtin {
        name: "mapping",
        parameters: &[Parameter::Word, Parameter::Word],
        returns: Type::Int,
        evaluate: |values| {
            let slot = values[0].padded()?;
            let key = values[1].padded()?;
            Ok(U256::from_be_bytes(keccak256([key, slot].concat()).0).into())
        },
    },
];

/// Converts as Solidity does: bytes are truncated or right-padded, and a number must fit.
fn to_bytes4(value: &Value) -> Result<Value, String> {
    match value {
        Value::Bytes(bytes) => Ok(Value::Bytes(
            bytes.iter().copied().chain([0; 4]).take(4).collect(),
        )),
        number => u32::try_from(number.word()?)
            .map(|number| Value::Bytes(number.to_be_bytes().into()))
            .map_err(|_| format!("{number} does not fit bytes4")),
    }
}
