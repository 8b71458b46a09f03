//! The fields of `tx`, `msg` and `block`.

use super::{
    EvalContext,
    value::{Type, Value},
};
use crate::activity::is_reentrant;

/// A field's name, its type, and the function that reads it. That returns `None` in a context
/// without a transaction or a call.
type Field = (&'static str, Type, fn(&EvalContext<'_>) -> Option<Value>);

fn int(number: u64) -> Value {
    Value::Int(number.into())
}

pub(super) static FIELDS: &[Field] = &[
    ("tx.from", Type::Address, |at| {
        Some(Value::Address(at.transaction?.0.from))
    }),
    ("tx.origin", Type::Address, |at| {
        Some(Value::Address(at.transaction?.0.from))
    }),
    ("tx.to", Type::Address, |at| {
        Some(Value::Address(at.transaction?.0.to.unwrap_or_default()))
    }),
    ("tx.value", Type::Int, |at| {
        Some(at.transaction?.0.value.into())
    }),
    ("tx.gas", Type::Int, |at| Some(int(at.transaction?.0.gas))),
    ("tx.gasUsed", Type::Int, |at| {
        Some(int(at.transaction?.1.gas_used()))
    }),
    ("tx.hash", Type::FixedBytes(32), |at| {
        Some(at.transaction?.0.hash.into())
    }),
    ("tx.data", Type::Bytes, |at| {
        Some(Value::Bytes(at.transaction?.0.input.clone()))
    }),
    ("tx.selector", Type::FixedBytes(4), |at| {
        Some(Value::Bytes(
            at.transaction?.0.input.iter().take(4).collect(),
        ))
    }),
    ("msg.sender", Type::Address, |at| {
        Some(Value::Address(at.frame?.caller))
    }),
    ("msg.value", Type::Int, |at| Some(at.frame?.value.into())),
    ("msg.data", Type::Bytes, |at| {
        Some(Value::Bytes(at.frame?.input.clone()))
    }),
    ("msg.sig", Type::FixedBytes(4), |at| {
        Some(Value::Bytes(at.frame?.selector().into()))
    }),
    ("msg.reentrant", Type::Bool, |at| {
        let frames = at.transaction?.1.calls.frames();
        Some(Value::Bool(is_reentrant(
            frames,
            frames.element_offset(at.frame?)?,
        )))
    }),
    ("block.number", Type::Int, |at| {
        Some(at.rules.number_seen().into())
    }),
    ("block.timestamp", Type::Int, |at| {
        Some(at.rules.block.timestamp.into())
    }),
    ("block.basefee", Type::Int, |at| {
        Some(int(at.rules.block.basefee))
    }),
    ("block.coinbase", Type::Address, |at| {
        Some(Value::Address(at.rules.block.beneficiary))
    }),
    ("block.chainid", Type::Int, |at| {
        Some(int(at.rules.cfg.chain_id))
    }),
];
