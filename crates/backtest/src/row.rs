//! One transaction's row in a backtest's report.
//!
//! To add a field, declare it in [`Row`] as an `Option`, so that stored results still open and
//! show no value, and fill it in [`Row::new`]. That puts it in the JSON. An entry in `COLUMNS`, in
//! `html/backtest.rs` of `chaintape-report`, puts it in the HTML table.

use alloy_primitives::{Address, B256};
use chaintape_checks::{Failure, Trace};
use chaintape_core::Outcome;
use chaintape_history::Block;
use serde::{Deserialize, Serialize};

use crate::{Breakage, Difference, Suspicion};

/// One transaction that reaches the target, or changes what a check reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The transaction's hash.
    pub hash: B256,
    /// The number of its block.
    pub block: u64,
    /// Its index in the block.
    pub index: usize,
    /// The timestamp of its block.
    #[serde(default)]
    pub timestamp: u64,
    /// Its sender.
    #[serde(default)]
    pub from: Address,
    /// Its outcome, by which it is counted in the [`Counters`](crate::Counters).
    pub outcome: Outcome,
    /// The reason for any outcome but a pass. This is untrusted text, as it may quote a contract.
    pub reason: Option<String>,
    /// Whether the transaction does not call the target, and is listed because it changes what a
    /// check reads.
    #[serde(
        rename = "indirect",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_indirect: bool,
    /// Each check or assertion function that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// On a failed transaction, the reasons why other functions, checks or watches had no result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// The value of each watched expression, if the transaction succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<String>>,
    /// The ways in which the overrides change the transaction.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
    /// The revert that the overrides cause, if the transaction succeeded on chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken: Option<Breakage>,
    /// Whether the overrides change the transaction only because they broke earlier ones.
    #[serde(
        rename = "knockOn",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_knock_on: bool,
    /// The reason why a knock-on effect may be harmful all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspicion: Option<Suspicion>,
    /// The transaction's trace, if that was asked for. It is serialised, but not read back.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Box<Trace>>,
    /// Whether the transaction is known to be the first failure of an [`Episode`](crate::Episode).
    /// It is not serialised.
    #[serde(skip)]
    pub starts_episode: bool,
}

impl Row {
    /// The row of the transaction at `index`, with what its block and receipt tell. Its outcome is
    /// an error until it is given a verdict.
    pub(crate) fn new(block: &Block, index: usize) -> Self {
        let (tx, _receipt) = &block.transactions[index];
        Self {
            hash: tx.hash,
            block: block.header.number,
            index,
            timestamp: block.header.timestamp,
            from: tx.from,
            outcome: Outcome::Error,
            reason: None,
            is_indirect: false,
            failures: Vec::new(),
            errors: Vec::new(),
            values: Vec::new(),
            differences: Vec::new(),
            broken: None,
            is_knock_on: false,
            suspicion: None,
            trace: None,
            starts_episode: false,
        }
    }

    /// Whether a check failed on the transaction, or the overrides change it.
    pub fn is_finding(&self) -> bool {
        self.outcome == Outcome::Failed || self.is_changed()
    }

    /// Whether the overrides change more than the transaction's gas.
    pub fn is_changed(&self) -> bool {
        self.differences.iter().any(Difference::is_behaviour)
    }
}
