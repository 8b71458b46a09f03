use std::sync::Arc;

use alloy_primitives::Address;
use chaintape_checks::{Assertion, AssertionConfig, Expression, Flows, LoadError};
use chaintape_core::{EvmHistory, HistoryError, Span};

use crate::{
    BacktestReport, OnProgress, Overrides, ReplayOptions, Row, judge::Judge, rows::Rows, survey::Interest, walk::Walk,
};

/// What to backtest.
#[derive(Debug, Clone)]
pub struct BacktestConfig {
    /// The contract whose transactions get the checks and watches.
    pub target: Address,
    /// Where to look for transactions.
    pub span: Span,
    /// Each assertion with its adopter, whose transactions it gets.
    pub assertions: Vec<(Address, AssertionConfig)>,
    /// What must be true after each transaction.
    pub checks: Vec<Expression>,
    /// What to note after each transaction.
    pub watches: Vec<Expression>,
    /// Code to run each transaction on once it is verified. Assertions, checks and watches see that run.
    pub overrides: Overrides,
    /// Keep each transaction's calls, and those of its assertions.
    pub trace: bool,
    /// Without `trace`, keep the calls of the transactions that fail or change, up to 200,000 calls in all.
    pub trace_findings: bool,
    /// Replay every block, even where the node's traces say that none calls the target.
    pub exhaustive: bool,
    /// How to execute.
    pub options: ReplayOptions,
}

impl BacktestConfig {
    /// A backtest of one assertion, with the default options.
    pub fn new(target: Address, span: Span, assertion: AssertionConfig) -> Self {
        Self { assertions: vec![(target, assertion)], ..Self::empty(target, span) }
    }

    /// A backtest with nothing to check yet.
    pub fn empty(target: Address, span: Span) -> Self {
        let (assertions, checks, watches, overrides, options) = Default::default();
        Self {
            target,
            span,
            assertions,
            checks,
            watches,
            overrides,
            trace: false,
            trace_findings: false,
            exhaustive: false,
            options,
        }
    }

    /// The target, then the other adopters and the overridden contracts.
    pub fn contracts(&self) -> Vec<Address> {
        let mut others: Vec<_> =
            self.assertions.iter().map(|(adopter, _)| *adopter).chain(self.overrides.addresses()).collect();
        others.sort_unstable();
        others.dedup();
        others.retain(|other| *other != self.target);
        [vec![self.target], others].concat()
    }
}

/// An assertion that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default())]
pub struct BacktestError {
    /// Its label.
    pub label: Option<String>,
    /// Why not.
    pub cause: LoadError,
}

/// Runs a backtest. What could not be fetched or replayed is in the report.
pub async fn backtest(
    history: Arc<dyn EvmHistory>,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
) -> Result<BacktestReport, BacktestError> {
    backtest_streaming(history, config, on_progress, &|_| {}).await
}

/// Called with each row as soon as it is known.
pub type OnRow<'a> = &'a (dyn Fn(&Row) + Sync);

/// The same as [`backtest`], showing each row as it comes.
pub async fn backtest_streaming(
    history: Arc<dyn EvmHistory>,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<BacktestReport, BacktestError> {
    let walk = match Walk::plan(history.clone(), &config.span, &config.options).await {
        Ok(walk) => walk,
        Err(coverage) => return Ok(BacktestReport::new(config, *coverage, Vec::new())),
    };
    let load = |(adopter, assertion): &(Address, AssertionConfig)| match Assertion::load(assertion, walk.chain_id) {
        Ok(loaded) => Ok((*adopter, loaded)),
        Err(cause) => Err(BacktestError { label: assertion.label.clone(), cause }),
    };
    let assertions = config.assertions.iter().map(load).collect::<Result<Vec<_>, _>>()?;
    let flows = match flows_for(&assertions, &*history, &walk).await {
        Ok(flows) => flows,
        Err(error) => return Ok(BacktestReport::new(config, walk.give_up(&error), Vec::new())),
    };
    let interest = (!config.exhaustive).then(|| Interest { contracts: config.contracts(), blocks: flows.blocks() });
    let mut rows = Rows::new(config, on_row);
    let judge = Judge { contracts: config.contracts(), config: config.clone(), assertions, flows };
    let coverage = walk.run(interest, Arc::new(judge), &mut rows, on_progress).await;
    Ok(BacktestReport {
        never_called: rows.never_called,
        untried: config.overrides.addresses().filter(|contract| !rows.tried.contains_key(contract)).collect(),
        ..BacktestReport::new(config, coverage, rows.rows)
    })
}

/// The transfers that token triggers need, from before the first block too.
async fn flows_for(
    assertions: &[(Address, Assertion)],
    history: &dyn EvmHistory,
    walk: &Walk,
) -> Result<Flows, HistoryError> {
    let mut flows = Flows::default();
    for ((token, adopter), seconds) in Assertion::windows(assertions) {
        flows.extend(token, adopter, &history.transfers(token, adopter, walk.blocks.clone(), seconds).await?);
    }
    Ok(flows)
}
