//! A backtest, which may be expected to catch something.

use std::{collections::BTreeSet, fmt::Write, path::PathBuf};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_backtest::{BacktestConfig, BacktestReport, Conclusion, Outcome, ReplayOptions, Request, Row, backtest};
use chaintape_checks::literals;
use chaintape_core::{Span, text::count};
use serde::Deserialize;
use serde_json::Value;

use crate::{Mode, Pass, TestContext, TestError, TestKind};

const MOST_ROWS_IN_A_MESSAGE: usize = 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BacktestTest {
    target: Option<Address>,
    from_block: Option<u64>,
    to_block: Option<u64>,
    end_block: Option<u64>,
    block_range: Option<u64>,
    tx: Option<B256>,
    assertion: Option<String>,
    #[serde(default)]
    args: Vec<Value>,
    selector: Option<String>,
    gas_limit: Option<u64>,
    credible: Option<PathBuf>,
    artifacts: Option<PathBuf>,
    #[serde(default)]
    abi: Vec<String>,
    #[serde(default)]
    check: Vec<String>,
    #[serde(default)]
    watch: Vec<String>,
    #[serde(default, rename = "override")]
    overrides: Vec<String>,
    hardfork: Option<String>,
    chain_id: Option<u64>,
    #[serde(default)]
    exhaustive: bool,
    expect_failures: Option<Expected>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a list of transaction hashes")]
enum Expected {
    Count(usize),
    Exactly(BTreeSet<B256>),
}

impl BacktestTest {
    pub(crate) fn span(&self) -> Result<Span, String> {
        match (self.from_block, self.to_block, self.end_block, self.block_range, self.tx) {
            (Some(first), Some(last), None, None, None) => {
                Span::between(first, last).map_err(|error| error.to_string())
            }
            (None, None, Some(last), Some(count), None) => {
                Span::ending_at(last, count).map_err(|error| error.to_string())
            }
            (None, None, None, None, Some(hash)) => Ok(Span::Transaction(hash)),
            _ => Err("a backtest needs `from_block` and `to_block`, or `end_block` and `block_range`, or `tx`".into()),
        }
    }

    fn config(&self, context: &TestContext) -> Result<BacktestConfig, TestError> {
        let request = Request {
            target: self.target,
            assertion: self.assertion.clone(),
            args: literals(&self.args),
            selector: self.selector.clone(),
            gas_limit: self.gas_limit,
            credible: self.credible.clone(),
            artifacts: self.artifacts.clone(),
            abis: self.abi.clone(),
            checks: self.check.clone(),
            watches: self.watch.clone(),
            overrides: self.overrides.clone(),
        };
        let hardfork = self.hardfork.as_deref().map(str::parse).transpose().map_err(TestError::Input)?;
        let options = ReplayOptions { hardfork, chain_id: self.chain_id, ..ReplayOptions::default() };
        let config =
            request.config(self.span().map_err(TestError::Input)?, context.root()).map_err(TestError::input)?;
        Ok(BacktestConfig { exhaustive: self.exhaustive, options, ..config })
    }

    fn judge(&self, report: &BacktestReport, mode: Mode) -> Result<(), TestError> {
        let failed: Vec<_> =
            report.transactions.iter().filter(|row| row.outcome == Outcome::Failed || row.is_changed()).collect();
        let (unexpected, missing): (Vec<&Row>, _) = match &self.expect_failures {
            None => (failed, None),
            Some(Expected::Count(expected)) => {
                let missing = (failed.len() < *expected)
                    .then(|| format!("{expected} transactions should fail, but only {} did", failed.len()));
                (if failed.len() > *expected { failed } else { Vec::new() }, missing)
            }
            Some(Expected::Exactly(hashes)) => {
                let missing = hashes.iter().find(|hash| failed.iter().all(|row| row.hash != **hash));
                (
                    failed.into_iter().filter(|row| !hashes.contains(&row.hash)).collect(),
                    missing.map(|hash| format!("{hash} should fail, but was not caught")),
                )
            }
        };
        if !unexpected.is_empty() {
            let rows: String = unexpected.iter().take(MOST_ROWS_IN_A_MESSAGE).map(|row| line(row)).collect();
            return Err(TestError::Failed(format!(
                "the assertion failed on {}\n{}",
                count(unexpected.len(), "transaction"),
                rows.trim_end()
            )));
        }
        if !report.is_complete() {
            let unjudged = report
                .transactions
                .iter()
                .find(|row| matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed))
                .map(line);
            let reason = report.coverage.gaps.first().map(ToString::to_string).or(unjudged).unwrap_or_default();
            return Err(TestError::unanswered(&reason, mode));
        }
        let nothing = (report.conclusion() == Conclusion::NothingChecked)
            .then(|| "nothing was checked: no transaction fired a trigger".into());
        missing.or(nothing).map_or(Ok(()), |reason| Err(TestError::Failed(reason)))
    }
}

fn line(row: &Row) -> String {
    let reason =
        row.reason.as_ref().map(|reason| format!(": {}", chaintape_core::text::printable(reason))).unwrap_or_default();
    let changes = row.differences.iter().filter(|difference| difference.is_behaviour());
    let changes =
        changes.map(|difference| format!("{}: {} → {}", difference.field, difference.original, difference.changed));
    let details = row.values.iter().map(|value| value.clone().unwrap_or_default()).chain(changes);
    let details: String = details.map(|detail| format!(" | {}", chaintape_core::text::printable(&detail))).collect();
    format!("block {} #{} {} {:?}{reason}{details}\n", row.block, row.index, row.hash, row.outcome)
}

#[async_trait]
impl TestKind for BacktestTest {
    fn name(&self) -> &'static str {
        "backtest"
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let config = self.config(context)?;
        let history = context.environment().await?.history();
        let report = backtest(history, &config, &|_| {}).await.map_err(TestError::input)?;
        self.judge(&report, context.mode())?;
        let mut output: String = report.transactions.iter().map(line).collect();
        let _ = write!(output, "{}", count(report.transactions.len(), "transaction"));
        Ok(Pass { output: Some(output), ..Pass::default() })
    }
}
