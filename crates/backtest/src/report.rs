//! The result of a backtest.

use std::collections::HashSet;

use alloy_primitives::{Address, B256};
use chaintape_checks::{Failure, Runs, Token, Trace};
use chaintape_core::Outcome;
use chaintape_evm::Coverage;
use serde::{Deserialize, Serialize};

use crate::{
    BacktestConfig, Breakage, BrokenGroup, Conclusion, Difference, Episode, MustStop, Recognised,
    Suspicion, Upgrade,
};

/// The result of a backtest. It holds nothing that depends on the node, the time or the number of threads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacktestReport {
    /// The contract.
    pub target: Address,
    /// The other contracts that are checked, watched or overridden.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_targets: Vec<Address>,
    /// Those that have got the standard checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recognised: Vec<Recognised>,
    /// Those of the contracts that no verified transaction calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub never_called: Vec<Address>,
    /// How often each assertion, check, watch and override ran.
    #[serde(default, with = "chaintape_checks::flat_runs")]
    pub checks: Vec<Runs>,
    /// Each run of consecutive failures of one check, in the order in which they began.
    #[serde(default)]
    pub episodes: Vec<Episode>,
    /// The upgrades after which an override was no longer tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upgrades: Vec<Upgrade>,
    /// Whether those, and checks that ran on nothing, are accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_unexercised: bool,
    /// Whether the checks read other contracts than these, which the search had to follow.
    #[serde(skip)]
    pub(crate) reads_elsewhere: bool,
    /// If blocks were ruled out by logs and by samples of state, how many blocks apart those were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled_every: Option<u64>,
    /// The watched expressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<String>,
    /// What each counts in, where that is known.
    #[serde(skip)]
    pub watch_units: Vec<Option<Token>>,
    /// With overrides, the transactions that have succeeded on chain and do not with the new code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken_transactions: Option<u64>,
    /// The same by function and reason, without those that it must stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenGroup>,
    /// Those that the new code must stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub must_stop: Vec<MustStop>,
    /// Each way in which its storage layout does not fit the old one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collisions: Vec<String>,
    /// With overrides, the transactions that differ in more than gas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_transactions: Option<u64>,
    /// With overrides, the transactions in which new code ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patched_transactions: Option<u64>,
    /// The totals.
    #[serde(flatten)]
    pub counters: Counters,
    /// The chain and blocks, and what could not be searched.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Each transaction that reaches the target or changes what a check reads, in chain order.
    pub transactions: Vec<Row>,
}

/// The totals of a backtest. The last five add up to the second, with those that a patch breaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// Transactions found.
    pub total_transactions: u64,
    /// Transactions that got an outcome.
    pub processed_transactions: u64,
    /// Every triggered function passed.
    pub successful_validations: u64,
    /// Reverted on chain, or fired no trigger.
    pub skipped_transactions: u64,
    /// A function failed.
    pub assertion_failures: u64,
    /// The replay differs from the receipt, or follows one that does.
    pub replay_failures: u64,
    /// No verdict for another reason, such as missing state or an unsupported function.
    pub unknown_errors: u64,
}

impl Counters {
    pub(crate) fn add(&mut self, more: Self) {
        for (own, more) in [
            (&mut self.total_transactions, more.total_transactions),
            (
                &mut self.processed_transactions,
                more.processed_transactions,
            ),
            (
                &mut self.successful_validations,
                more.successful_validations,
            ),
            (&mut self.skipped_transactions, more.skipped_transactions),
            (&mut self.assertion_failures, more.assertion_failures),
            (&mut self.replay_failures, more.replay_failures),
            (&mut self.unknown_errors, more.unknown_errors),
        ] {
            *own = own.saturating_add(more);
        }
    }
}

/// One transaction that reaches the target, or changes what a check reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// Its hash.
    pub hash: B256,
    /// Its block.
    pub block: u64,
    /// Its place in the block.
    pub index: usize,
    /// Its block's time.
    #[serde(default)]
    pub timestamp: u64,
    /// Its sender.
    #[serde(default)]
    pub from: Address,
    /// What came of it. Each outcome is counted by one of the [`Counters`].
    pub outcome: Outcome,
    /// Why, unless it passed. It may quote a contract, and so hold anything.
    pub reason: Option<String>,
    /// Whether it does not call the target, and is here because it changes what a check reads.
    #[serde(
        rename = "indirect",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_indirect: bool,
    /// Each function that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Beside a failure, why other functions, checks or watches had no result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// The value of each watched expression, if the transaction succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<String>>,
    /// What the overrides change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
    /// Why it fails with them, if it has succeeded on chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken: Option<Breakage>,
    /// Whether they change it only because earlier transactions have broken.
    #[serde(
        rename = "knockOn",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_knock_on: bool,
    /// Why that does not excuse it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspicion: Option<Suspicion>,
    /// What it did, if that was asked for.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Box<Trace>>,
    /// Whether it is known to be the first failure of an [`Episode`].
    #[serde(skip)]
    pub starts_episode: bool,
}

impl Row {
    /// Whether a check failed on it, or the overrides change it.
    pub fn is_finding(&self) -> bool {
        self.outcome == Outcome::Failed || self.is_changed()
    }

    /// Whether the overrides change more than its gas.
    pub fn is_changed(&self) -> bool {
        self.differences.iter().any(Difference::is_behaviour)
    }
}

impl BacktestReport {
    pub(crate) fn new(config: &BacktestConfig, coverage: Coverage, transactions: Vec<Row>) -> Self {
        let count = |outcome| {
            transactions
                .iter()
                .filter(|row| row.outcome == outcome)
                .count() as u64
        };
        let counters = Counters {
            total_transactions: transactions.len() as u64,
            processed_transactions: transactions.len() as u64,
            successful_validations: count(Outcome::Passed),
            skipped_transactions: count(Outcome::Skipped),
            assertion_failures: count(Outcome::Failed),
            replay_failures: count(Outcome::ReplayFailed),
            unknown_errors: count(Outcome::Error),
        };
        let changed = transactions.iter().filter(|row| row.is_changed()).count() as u64;
        let mut report = Self {
            watch_units: Vec::new(),
            broken_transactions: None,
            broken: Vec::new(),
            must_stop: Vec::new(),
            collisions: config.overrides.collisions.clone(),
            target: config.target,
            recognised: config.recognised.clone(),
            never_called: Vec::new(),
            checks: Vec::new(),
            episodes: Vec::new(),
            upgrades: Vec::new(),
            allows_unexercised: config.allow_unexercised,
            reads_elsewhere: false,
            sampled_every: None,
            patched_transactions: config.overrides.addresses().next().map(|_| 0),
            other_targets: config.contracts().split_off(1),
            watches: config
                .watches
                .iter()
                .map(|watch| watch.name().into())
                .collect(),
            changed_transactions: config.overrides.addresses().next().map(|_| changed),
            counters,
            coverage,
            transactions,
        };
        if !config.overrides.is_empty() {
            report.sum_up_the_patch(&config.overrides.must_stop);
        }
        report
    }

    /// Tells each row whether it starts an episode.
    pub(crate) fn mark_episodes(&mut self) {
        let firsts: HashSet<_> = self
            .episodes
            .iter()
            .map(|episode| episode.first_hash)
            .collect();
        self.transactions
            .iter_mut()
            .for_each(|row| row.starts_episode = firsts.contains(&row.hash));
    }

    /// Whether the whole span was searched, and every transaction found was judged or skipped.
    pub fn is_complete(&self) -> bool {
        self.coverage.gaps.is_empty()
            && self.counters.replay_failures == 0
            && self.counters.unknown_errors == 0
    }

    /// The reason for the first gap, or else for the first transaction without a verdict.
    pub(crate) fn first_problem(&self) -> Option<String> {
        let is_unjudged =
            |row: &&Row| matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed);
        let reason = match self.coverage.gaps.first() {
            Some(gap) => &gap.reason,
            None => self
                .transactions
                .iter()
                .find(is_unjudged)?
                .reason
                .as_ref()?,
        };
        Some(chaintape_core::text::printable(reason).into_owned())
    }

    /// What the run comes to.
    pub fn conclusion(&self) -> Conclusion {
        match self.counters {
            Counters {
                assertion_failures: 1..,
                ..
            } => Conclusion::Failed,
            _ if self.rejects_the_patch() => Conclusion::Failed,
            _ if !self.is_complete() => Conclusion::Incomplete,
            Counters {
                successful_validations: 0,
                ..
            } if self.must_stop.is_empty() => Conclusion::NothingChecked,
            _ if !self.allows_unexercised
                && (Runs::any_unexercised(&self.checks) || !self.upgrades.is_empty()) =>
            {
                Conclusion::NothingChecked
            }
            _ => Conclusion::Holds,
        }
    }
}
