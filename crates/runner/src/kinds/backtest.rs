//! A backtest, which may be expected to catch something.

use std::{collections::BTreeSet, fmt::Write};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_backtest::{BacktestConfig, BacktestReport, Conclusion, Outcome, ReplayOptions, Row, backtest};
use chaintape_checks::{AssertionConfig, DEFAULT_GAS_LIMIT};
use chaintape_core::{Span, text::count};
use chaintape_evm::Artifact;
use serde::Deserialize;
use serde_json::Value;

use crate::{Mode, Pass, TestContext, TestError, TestKind};

const MOST_ROWS_IN_A_MESSAGE: usize = 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BacktestTest {
    target: Address,
    from_block: Option<u64>,
    to_block: Option<u64>,
    end_block: Option<u64>,
    block_range: Option<u64>,
    tx: Option<B256>,
    assertion: String,
    #[serde(default)]
    args: Vec<Value>,
    selector: Option<String>,
    gas_limit: Option<u64>,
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
        let artifact = Artifact::resolve(&self.assertion, context.root()).map_err(TestError::input)?;
        let arguments: Vec<_> =
            self.args.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), String::from)).collect();
        let assertion = AssertionConfig {
            selector: self.selector.clone(),
            gas_limit: self.gas_limit.unwrap_or(DEFAULT_GAS_LIMIT),
            ..AssertionConfig::new(&artifact, &arguments).map_err(TestError::input)?
        };
        let hardfork = self.hardfork.as_deref().map(str::parse).transpose().map_err(TestError::Input)?;
        let options = ReplayOptions { hardfork, chain_id: self.chain_id, ..ReplayOptions::default() };
        let span = self.span().map_err(TestError::Input)?;
        Ok(BacktestConfig { exhaustive: self.exhaustive, options, ..BacktestConfig::new(self.target, span, assertion) })
    }

    fn judge(&self, report: &BacktestReport, mode: Mode) -> Result<(), TestError> {
        let failed: Vec<_> = report.transactions.iter().filter(|row| row.outcome == Outcome::Failed).collect();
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
            let hint = if mode == Mode::Fixture && reason.contains("the cassette") {
                "; record it with `--mode record`"
            } else {
                ""
            };
            return Err(TestError::Incomplete(format!("{}{hint}", reason.trim_end())));
        }
        let nothing = (report.conclusion() == Conclusion::NothingChecked)
            .then(|| "nothing was checked: no transaction fired a trigger".into());
        missing.or(nothing).map_or(Ok(()), |reason| Err(TestError::Failed(reason)))
    }
}

fn line(row: &Row) -> String {
    let reason =
        row.reason.as_ref().map(|reason| format!(": {}", chaintape_core::text::printable(reason))).unwrap_or_default();
    format!("block {} #{} {} {:?}{reason}\n", row.block, row.index, row.hash, row.outcome)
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
