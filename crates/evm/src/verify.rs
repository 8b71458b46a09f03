//! Comparing an execution with its receipt.

use alloy_primitives::Log;
use chaintape_core::text::shorten;
use chaintape_history::Receipt;
use revm::context::result::ExecutionResult;
use serde::{Deserialize, Serialize};

/// The first way in which a replay differs from the receipt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{field}: the receipt has {expected}, the replay has {actual}")]
pub struct Divergence {
    /// The field that differs, such as `status`, `gasUsed` or `logs[2].data`.
    pub field: String,
    /// The value in the receipt.
    pub expected: String,
    /// The value from the replay.
    pub actual: String,
}

impl Divergence {
    /// The difference in `field`, if the two values are not equal.
    pub fn of<T: PartialEq + ToString>(field: &str, expected: T, actual: T) -> Option<Self> {
        let show = |value: T| shorten(&value.to_string(), 1026).into_owned();
        (expected != actual).then(|| Self {
            field: field.into(),
            expected: show(expected),
            actual: show(actual),
        })
    }

    /// The divergence of a mined transaction that the replay rejects as invalid.
    pub(crate) fn refused(reason: &str) -> Self {
        Self {
            field: "validity".into(),
            expected: "a mined transaction".into(),
            actual: format!("a refused one ({reason})"),
        }
    }

    /// The first difference in status, gas or logs.
    pub fn between(receipt: &Receipt, result: &ExecutionResult) -> Option<Self> {
        let status = |succeeded: bool| {
            if succeeded {
                "1 (success)"
            } else {
                "0 (failure)"
            }
        };
        let actual_status = status(result.is_success());
        let mut logs = receipt.logs.iter().zip(result.logs()).enumerate();
        receipt
            .status
            .and_then(|expected| Self::of("status", status(!expected.is_zero()), actual_status))
            .or_else(|| Self::of("gasUsed", receipt.gas_used, result.tx_gas_used()))
            .or_else(|| Self::of("logs.length", receipt.logs.len(), result.logs().len()))
            .or_else(|| {
                logs.find(|(_, (expected, actual))| expected != actual)
                    .and_then(Self::between_logs)
            })
    }

    /// The first difference between two logs at this index.
    pub fn between_logs((index, (expected, actual)): (usize, (&Log, &Log))) -> Option<Self> {
        let field = |name: &str| format!("logs[{index}].{name}");
        let topics = |log: &Log| format!("{:?}", log.topics());
        Self::of(
            &field("address"),
            format!("{:#x}", expected.address),
            format!("{:#x}", actual.address),
        )
        .or_else(|| Self::of(&field("topics"), topics(expected), topics(actual)))
        .or_else(|| Self::of(&field("data"), &expected.data.data, &actual.data.data))
    }
}
