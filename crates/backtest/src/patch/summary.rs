//! Sums up the effects of a patch over all transactions, and decides whether it is rejected.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use chaintape_core::Outcome;
use chaintape_evm::OUT_OF_GAS;
use serde::{Deserialize, Serialize};

use super::{Breakage, Suspicion};
use crate::{BacktestReport, Row};

/// The transactions that break in one function for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokenGroup {
    /// The function and the reason.
    #[serde(flatten)]
    pub breakage: Breakage,
    /// Whether these transactions break only because earlier ones did.
    #[serde(rename = "knockOn")]
    pub is_knock_on: bool,
    /// The number of transactions.
    pub transactions: u64,
    /// The number of transactions from each sender.
    pub senders: BTreeMap<Address, u64>,
    /// The first of the transactions.
    pub first_hash: B256,
    /// The block of that first transaction.
    pub first_block: u64,
}

/// A transaction that a patch must stop.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MustStop {
    /// The transaction's hash.
    pub hash: B256,
    /// Whether it succeeded on chain, and reverts with the patch for a reason other than gas.
    pub stopped: bool,
    /// Its sender, if the transaction was found.
    pub from: Option<Address>,
    /// Its revert reason, or the reason why it does not count as stopped. This is untrusted text.
    pub reason: String,
}

impl BacktestReport {
    /// Fills in the broken groups, with root causes before knock-on effects, and the outcome of
    /// each of `must_stop`.
    pub(crate) fn sum_up_the_patch(&mut self, must_stop: &[B256]) {
        let mut groups = BTreeMap::<_, BrokenGroup>::new();
        let broken = self
            .transactions
            .iter()
            .filter_map(|row| Some((row, row.broken.as_ref()?)));
        self.broken_transactions = Some(broken.clone().count() as u64);
        for (row, breakage) in broken.filter(|(row, _)| !must_stop.contains(&row.hash)) {
            let group = groups
                .entry((row.is_knock_on, &breakage.function, &breakage.reason))
                .or_insert_with(|| BrokenGroup {
                    breakage: breakage.clone(),
                    is_knock_on: row.is_knock_on,
                    transactions: 0,
                    senders: BTreeMap::new(),
                    first_hash: row.hash,
                    first_block: row.block,
                });
            group.transactions += 1;
            *group.senders.entry(row.from).or_default() += 1;
        }
        self.broken = groups.into_values().collect();
        self.broken
            .sort_by_key(|group| (group.is_knock_on, group.first_block));
        let judge = |&hash| {
            let row = self.transactions.iter().find(|row| row.hash == hash);
            let (stopped, reason) = match row {
                Some(Row {
                    broken: Some(own), ..
                }) if own.reason == OUT_OF_GAS => {
                    (false, "it only needs more gas, which its sender can give")
                }
                Some(Row {
                    broken: Some(own), ..
                }) => (true, &*own.reason),
                Some(Row {
                    outcome: Outcome::Passed | Outcome::Failed,
                    ..
                }) => (false, "it goes through with the new code"),
                Some(row) => (false, row.reason.as_deref().unwrap_or_default()),
                None => (
                    false,
                    "it is not among the transactions of these contracts in this range",
                ),
            };
            MustStop {
                hash,
                stopped,
                from: row.map(|row| row.from),
                reason: reason.into(),
            }
        };
        self.must_stop = must_stop.iter().map(judge).collect();
    }

    /// Whether the patch changes this transaction in a way that counts against it.
    ///
    /// If the patch must stop some transactions, their knock-on effects are intended. The
    /// exceptions are those that break a transaction, pay someone other than the attacker less, or
    /// open another way to take funds.
    pub fn is_harmed(&self, row: &Row) -> bool {
        if !row.is_changed()
            || self
                .must_stop
                .iter()
                .any(|own| own.hash == row.hash && own.stopped)
        {
            return false;
        } else if self.must_stop.is_empty() || !row.is_knock_on || row.broken.is_some() {
            return true;
        }
        let is_attackers = || self.must_stop.iter().any(|own| own.from == Some(row.from));
        match row.suspicion {
            Some(Suspicion::PaysLess) => !is_attackers(),
            Some(Suspicion::PaysUnrecorded) => true,
            None => row.differences.iter().any(|own| own.field == "status") && is_attackers(),
        }
    }

    /// Whether the patch fails. A transaction that was not stopped counts only in a complete run,
    /// since a gap may hide it.
    pub(crate) fn rejects_the_patch(&self) -> bool {
        !self.collisions.is_empty()
            || (self.is_complete() && self.must_stop.iter().any(|own| !own.stopped))
            || self.transactions.iter().any(|row| self.is_harmed(row))
    }
}
