//! A backtest, which may be expected to catch something.

use std::{fmt::Write, path::PathBuf};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use chaintape_backtest::{BacktestConfig, ReplayOptions, Request, backtest};
use chaintape_checks::literals;
use chaintape_core::{Span, text::count};
use serde::Deserialize;
use serde_json::Value;

use super::tally::{Expected, Tally, line};
use crate::{Pass, TestContext, TestError, TestKind};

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
    #[serde(default)]
    split: bool,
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
            (None, None, None, None, Some(_)) if self.split => Err("one `tx` cannot be split".into()),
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
}

#[async_trait]
impl TestKind for BacktestTest {
    fn name(&self) -> &'static str {
        "backtest"
    }

    fn splits(&self) -> bool {
        self.split
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let (mut config, job) = (self.config(context)?, context.job().filter(|job| self.split && job.count > 1));
        if let (Some(job), Span::Blocks(blocks)) = (job, &config.span) {
            let Some(own) = job.blocks(blocks) else {
                context.keep_part(Tally::of(&config, None, self.expect_failures.clone()));
                return Ok(Pass { note: Some("this job has none of its blocks".into()), ..Pass::default() });
            };
            config.span = Span::Blocks(own);
        }
        let history = context.environment().await?.history();
        let report = backtest(history, &config, &|_| {}).await.map_err(TestError::input)?;
        let tally = Tally::of(&config, Some(&report), self.expect_failures.clone());
        if let (Some(_), Span::Blocks(own)) = (job, config.span) {
            context.keep_part(tally.clone());
            let note = format!("only blocks {} to {}; `chaintape report` judges the whole", own.start(), own.end());
            return tally.judge_part().map(|()| Pass { note: Some(note), ..Pass::default() });
        }
        tally.judge()?;
        let mut output: String = report.transactions.iter().map(line).collect();
        let _ = write!(output, "{}", count(report.transactions.len(), "transaction"));
        Ok(Pass { output: Some(output), ..Pass::default() })
    }
}
