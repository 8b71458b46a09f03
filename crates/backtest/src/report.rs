//! The result of a backtest.

use std::collections::HashSet;

use alloy_primitives::Address;
use chaintape_checks::{Runs, Token};
use chaintape_core::{Outcome, text::printable};
use chaintape_evm::Coverage;
use serde::{Deserialize, Serialize};

use crate::{BacktestConfig, BrokenGroup, Conclusion, Episode, MustStop, Recognised, Row, Upgrade};

/// The result of a backtest. It holds nothing that depends on the node, the time or the number of
/// threads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacktestReport {
    /// The main contract.
    pub target: Address,
    /// The other contracts that are checked, watched or overridden.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_targets: Vec<Address>,
    /// The contracts that were considered for the standard checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recognised: Vec<Recognised>,
    /// The contracts that no verified transaction calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub never_called: Vec<Address>,
    /// How often each assertion, check, watch and override ran.
    #[serde(default, with = "chaintape_checks::flat_runs")]
    pub checks: Vec<Runs>,
    /// Each run of consecutive failures of one check, in the order in which they began.
    #[serde(default)]
    pub episodes: Vec<Episode>,
    /// The upgrades that replaced overridden code, so that the patch was not tried after them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upgrades: Vec<Upgrade>,
    /// Whether such upgrades, and checks that ran on no transaction, are accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_unexercised: bool,
    /// Whether the checks read other contracts, whose changes the search had to follow.
    #[serde(skip)]
    pub(crate) reads_elsewhere: bool,
    /// The number of blocks between two samples, if blocks were ruled out by logs and samples of
    /// state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled_every: Option<u64>,
    /// The watched expressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<String>,
    /// The token that each watch is an amount of, where that is known.
    #[serde(skip)]
    pub watch_units: Vec<Option<Token>>,
    /// With overrides, the number of transactions that succeeded on chain and revert with the new
    /// code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken_transactions: Option<u64>,
    /// The broken transactions, grouped by function and reason, without those in `must_stop`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenGroup>,
    /// The outcome of each transaction that the new code must stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub must_stop: Vec<MustStop>,
    /// Each way in which the new code's storage layout does not fit the old one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collisions: Vec<String>,
    /// With overrides, the number of transactions that differ in more than gas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_transactions: Option<u64>,
    /// With overrides, the number of transactions in which new code ran.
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

/// The totals of a backtest. The last five, with the transactions that a patch breaks, add up to
/// `processed_transactions`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// The transactions that were found.
    pub total_transactions: u64,
    /// The transactions that got an outcome.
    pub processed_transactions: u64,
    /// The transactions on which every triggered check passed.
    pub successful_validations: u64,
    /// The transactions that reverted on chain, or triggered no check.
    pub skipped_transactions: u64,
    /// The transactions on which a check failed.
    pub assertion_failures: u64,
    /// The transactions whose replay differs from the receipt, or that follow such a one in its
    /// block.
    pub replay_failures: u64,
    /// The transactions with no verdict for another reason, such as missing state or an unsupported
    /// function.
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

    /// Sets [`Row::starts_episode`] from the episodes.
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
        Some(printable(reason).into_owned())
    }

    /// The overall result. A failure outranks incompleteness, which outranks having checked
    /// nothing.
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
