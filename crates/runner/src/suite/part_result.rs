//! Reduces a backtest's report to what a test's verdict needs.
//!
//! The results of neighbouring ranges add up, so a backtest that is split over jobs is judged as if
//! it had run in one piece.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use chaintape_backtest::{BacktestConfig, BacktestReport, Outcome, Row};
use chaintape_checks::{CheckKind, Runs};
use chaintape_core::text::{count, printable};
use serde::{Deserialize, Serialize};

use crate::{ExpectedFailures, TestError};

const MAX_ROWS_IN_A_MESSAGE: usize = 20;

/// What one job found in its part of a split backtest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartResult {
    expected: Option<ExpectedFailures>,
    chain_id: Option<u64>,
    transactions: u64,
    passed: u64,
    /// The failures that are listed as expected. `others` counts the rest, and `lines` describes
    /// the first few of those.
    caught: BTreeSet<B256>,
    others: usize,
    lines: Vec<String>,
    /// The first failing transaction that the patch leaves unchanged, which never counts as an
    /// expected failure.
    unchanged: Option<String>,
    /// The patch's storage collisions, and the `must_stop` transactions that it does not stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    objection: Option<String>,
    incomplete: Option<String>,
    #[serde(default)]
    checks: Vec<Runs>,
    /// The first upgrade after which an override was no longer tried.
    #[serde(default)]
    upgrade: Option<String>,
    #[serde(default)]
    allows_unexercised: bool,
    /// The contracts whose new code never ran, in a result that has no `checks`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    untried: Vec<Address>,
}

/// Formats a transaction as one line of a message or a snapshot.
pub(crate) fn line(row: &Row) -> String {
    let reason = row
        .reason
        .as_ref()
        .map(|reason| format!(": {}", printable(reason)))
        .unwrap_or_default();
    let changes = row
        .differences
        .iter()
        .filter(|difference| difference.is_behaviour());
    let changes = changes.map(|difference| {
        format!(
            "{}: {} → {}",
            difference.field, difference.original, difference.changed
        )
    });
    let details = row
        .values
        .iter()
        .map(|value| value.clone().unwrap_or_default())
        .chain(changes);
    let details: String = details
        .map(|detail| format!(" | {}", printable(&detail)))
        .collect();
    format!(
        "block {} #{} {} {:?}{reason}{details}\n",
        row.block, row.index, row.hash, row.outcome
    )
}

/// The command that keeps a transaction as a Foundry test, without the flags that say where history is.
pub fn repro_command(hash: B256) -> String {
    format!("chaintape repro --tx {hash} --out test/repro")
}

impl PartResult {
    /// Summarises a report. Without one, it returns the result of an empty range.
    pub(crate) fn of(
        config: &BacktestConfig,
        report: Option<&BacktestReport>,
        expected: Option<ExpectedFailures>,
    ) -> Self {
        let allows_unexercised = config.allow_unexercised;
        let Some(report) = report else {
            return Self {
                expected,
                allows_unexercised,
                ..Self::default()
            };
        };
        let failed = report
            .transactions
            .iter()
            .filter(|row| row.outcome == Outcome::Failed || report.is_harmed(row));
        let (caught, others): (Vec<_>, Vec<_>) = failed.partition(
            |row| matches!(&expected, Some(ExpectedFailures::Exactly(hashes)) if hashes.contains(&row.hash)),
        );
        let unjudged = report
            .transactions
            .iter()
            .find(|row| matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed));
        // Once listed failures were caught, any other is worth showing, even in the middle of an
        // episode.
        let is_notable = |row: &&Row| row.starts_episode || row.is_changed() || !caught.is_empty();
        let with_episodes = |row: &Row| {
            let episodes = report
                .episodes
                .iter()
                .filter(|episode| episode.first_hash == row.hash);
            let lines = episodes.fold(line(row), |lines, episode| {
                format!("{lines}  `{}` {episode}\n", printable(&episode.check))
            });
            format!("{lines}  repro: {}\n", repro_command(row.hash))
        };
        let unstopped = report
            .must_stop
            .iter()
            .filter(|own| !own.stopped && report.is_complete());
        let unstopped =
            unstopped.map(|own| format!("{} must revert, but {}", own.hash, own.reason));
        let objections = Vec::from_iter(
            report
                .collisions
                .iter()
                .cloned()
                .chain(unstopped)
                .map(|own| printable(&own).into_owned()),
        );
        Self {
            chain_id: report.coverage.chain_id,
            transactions: report.counters.total_transactions,
            passed: report.counters.successful_validations
                + report.must_stop.iter().filter(|own| own.stopped).count() as u64,
            objection: (!objections.is_empty()).then(|| objections.join("\n")),
            caught: caught.iter().map(|row| row.hash).collect(),
            others: others.len(),
            lines: others
                .into_iter()
                .filter(is_notable)
                .take(MAX_ROWS_IN_A_MESSAGE)
                .map(with_episodes)
                .collect(),
            unchanged: report
                .transactions
                .iter()
                .find(|row| {
                    report.changed_transactions.is_some() && row.is_finding() && !row.is_changed()
                })
                .map(line),
            incomplete: report
                .coverage
                .gaps
                .first()
                .map(ToString::to_string)
                .or(unjudged.map(line)),
            expected,
            checks: report.checks.clone(),
            upgrade: report.upgrades.first().map(ToString::to_string),
            allows_unexercised,
            untried: Vec::new(),
        }
    }

    /// Adds the result of the blocks that follow.
    pub(crate) fn and(mut self, later: Self) -> Self {
        let chains = self
            .chain_id
            .zip(later.chain_id)
            .filter(|(own, other)| own != other);
        let chain_mismatch = chains.map(|(own, other)| {
            format!("one job ran on chain {own}, and another on chain {other}")
        });
        self.caught.extend(later.caught);
        self.lines = self
            .lines
            .into_iter()
            .chain(later.lines)
            .take(MAX_ROWS_IN_A_MESSAGE)
            .collect();
        Runs::add_all(&mut self.checks, &later.checks);
        self.untried
            .retain(|contract| later.untried.contains(contract));
        Self {
            chain_id: self.chain_id.or(later.chain_id),
            transactions: self.transactions.saturating_add(later.transactions),
            passed: self.passed.saturating_add(later.passed),
            others: self.others.saturating_add(later.others),
            upgrade: self.upgrade.or(later.upgrade),
            objection: self.objection.or(later.objection),
            unchanged: self.unchanged.or(later.unchanged),
            incomplete: self.incomplete.or(later.incomplete).or(chain_mismatch),
            ..self
        }
    }

    /// Returns the failures that stand whatever the other parts find.
    pub(crate) fn judge_part(&self) -> Result<(), TestError> {
        if let Some(objection) = &self.objection {
            return Err(TestError::Failed(objection.clone()));
        }
        let has = |kind| self.checks.iter().any(|runs| runs.kind == kind);
        let subjects = [
            (CheckKind::Check, "a check failed on"),
            (CheckKind::Property, "a property failed on"),
            (CheckKind::Assertion, "the assertion failed on"),
        ];
        if self.others
            > if let Some(ExpectedFailures::Count(allowed)) = self.expected {
                allowed
            } else {
                0
            }
        {
            let rows = self.lines.concat();
            return Err(TestError::Failed(format!(
                "{} {}\n{}",
                subjects
                    .into_iter()
                    .find(|(kind, _)| has(*kind))
                    .map_or("the new code changes", |(_, words)| words),
                count(self.others, "transaction"),
                rows.trim_end()
            )));
        }
        if let Some(row) = &self.unchanged {
            return Err(TestError::Failed(format!(
                "the new code does not change a transaction that fails\n{}",
                row.trim_end()
            )));
        }
        self.incomplete.as_ref().map_or(Ok(()), |reason| {
            Err(TestError::incomplete(reason.trim_end()))
        })
    }

    /// The verdict on the whole range.
    pub(crate) fn judge(&self) -> Result<(), TestError> {
        self.judge_part()?;
        let missing = match &self.expected {
            Some(ExpectedFailures::Count(expected)) if self.others < *expected => Some(format!(
                "{expected} transactions should fail, but only {} did",
                self.others
            )),
            Some(ExpectedFailures::Exactly(hashes)) => hashes
                .difference(&self.caught)
                .next()
                .map(|hash| format!("{hash} should fail, but was not caught")),
            _ => None,
        };
        let has_failures = self.others > 0 || !self.caught.is_empty();
        let is_idle = !has_failures && self.passed == 0;
        let untried = self
            .untried
            .first()
            .map(|contract| format!("the new code of {contract:#x} never ran"));
        let unexercised = self
            .never_ran()
            .filter(|_| Runs::any_unexercised(&self.checks))
            .or(untried);
        let unexercised = unexercised.or(self
            .upgrade
            .as_ref()
            .map(|upgrade| format!("the new code stops running, as {upgrade}")));
        match (
            unexercised.filter(|_| is_idle || !self.allows_unexercised),
            missing,
        ) {
            (None, Some(missing)) => Err(TestError::Failed(missing)),
            (Some(unexercised), Some(missing)) => {
                Err(TestError::Failed(format!("{missing}. {unexercised}")))
            }
            (unexercised, None) if is_idle => Err(TestError::NothingChecked(
                format!("nothing was checked. {}", unexercised.unwrap_or_default())
                    .trim_end()
                    .into(),
            )),
            (Some(unexercised), None) => Err(TestError::NothingChecked(unexercised)),
            (None, None) => Ok(()),
        }
    }

    /// The checks and functions that ran on nothing, in a sentence.
    pub(crate) fn never_ran(&self) -> Option<String> {
        Runs::never_ran(&self.checks, &|name| format!("`{name}`"))
    }
}
