use std::sync::Arc;

use alloy_primitives::{Address, B256};
use chaintape_checks::{Assertion, AssertionConfig, LoadError, Verdict};
use chaintape_core::{EvmHistory, Span};
use chaintape_evm::{BlockReplay, CallTree, Examiner, Executed, Replayed};

use crate::{
    BacktestReport, OnProgress, Outcome, ReplayOptions, Row,
    replay::why_unreached,
    walk::{Collector, Walk},
};

/// What to backtest.
#[derive(Debug, Clone)]
pub struct BacktestConfig {
    /// The contract whose transactions are checked.
    pub target: Address,
    /// Where to look for them.
    pub span: Span,
    /// What to put them to.
    pub assertion: AssertionConfig,
    /// Replay every block, even where the node's traces say that none calls the target.
    pub exhaustive: bool,
    /// How to execute.
    pub options: ReplayOptions,
}

impl BacktestConfig {
    /// A backtest with the default options.
    pub fn new(target: Address, span: Span, assertion: AssertionConfig) -> Self {
        Self { target, span, assertion, exhaustive: false, options: ReplayOptions::default() }
    }
}

/// Runs a backtest. What could not be fetched or replayed is in the report; the error is an unusable assertion.
pub async fn backtest(
    history: Arc<dyn EvmHistory>,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
) -> Result<BacktestReport, LoadError> {
    let target = config.target;
    let walk = match Walk::plan(history, &config.span, &config.options).await {
        Ok(walk) => walk,
        Err(coverage) => return Ok(BacktestReport::new(target, *coverage, Vec::new())),
    };
    let judge = Judge { target, assertion: Assertion::load(&config.assertion, walk.chain_id)? };
    let only = if let Span::Transaction(hash) = config.span { Some(hash) } else { None };
    let mut rows = Rows { target, only, rows: Vec::new() };
    let coverage = walk.run((!config.exhaustive).then_some(target), Arc::new(judge), &mut rows, on_progress).await;
    Ok(BacktestReport::new(target, coverage, rows.rows))
}

struct Judge {
    target: Address,
    assertion: Assertion,
}

enum Finding {
    Unrelated,
    Reverted,
    Judged(Verdict),
}

impl Examiner for Judge {
    type Finding = Finding;

    fn wants_journal(&self, calls: &CallTree) -> bool {
        calls.reaches(self.target)
    }

    fn examine(&self, tx: &Executed<'_>) -> Finding {
        match (tx.execution.calls.reaches(self.target), tx.execution.result.is_success()) {
            (false, _) => Finding::Unrelated,
            (true, false) => Finding::Reverted,
            (true, true) => Finding::Judged(self.assertion.judge(self.target, tx)),
        }
    }
}

struct Rows {
    target: Address,
    only: Option<B256>,
    rows: Vec<Row>,
}

impl Collector for Rows {
    type Examiner = Judge;

    fn collect(&mut self, replay: BlockReplay<Finding>) -> Vec<B256> {
        let unreached = why_unreached(&replay.transactions);
        let (block, mut found) = (replay.block.header.number, Vec::new());
        for (index, ((tx, receipt), replayed)) in replay.block.transactions.iter().zip(replay.transactions).enumerate()
        {
            if self.only.is_some_and(|only| only != tx.hash) {
                continue;
            }
            // Without a verified replay, these are the signs that it concerns the target.
            let is_involved = self.only.is_some()
                || tx.to == Some(self.target)
                || receipt.logs.iter().any(|log| log.address == self.target);
            if matches!(replayed, Replayed::Verified(Some(Finding::Reverted | Finding::Judged(_)))) {
                found.push(tx.hash);
            }
            let mut failures = Vec::new();
            let (outcome, reason) = match replayed {
                Replayed::Verified(Some(Finding::Reverted)) => (Outcome::Skipped, Some("reverted on chain".into())),
                Replayed::Verified(Some(Finding::Judged(verdict))) => match verdict {
                    Verdict::Passed => (Outcome::Passed, None),
                    Verdict::NotTriggered => (Outcome::Skipped, Some("no trigger fired".into())),
                    Verdict::Error(reason) => (Outcome::Error, Some(reason)),
                    Verdict::Failed(failed) => {
                        failures = failed;
                        let reasons: Vec<_> = failures
                            .iter()
                            .map(|failure| format!("{}: {}", failure.function, failure.reason))
                            .collect();
                        (Outcome::Failed, Some(reasons.join("; ")))
                    }
                },
                Replayed::Diverged { divergence, calls } if is_involved || calls.reaches(self.target) => {
                    (Outcome::ReplayFailed, Some(format!("diverged. {divergence}")))
                }
                Replayed::Failed(error) if is_involved => (Outcome::Error, Some(error.to_string())),
                Replayed::Unreached if is_involved => (
                    if unreached.is_divergence { Outcome::ReplayFailed } else { Outcome::Error },
                    Some(unreached.reason.clone()),
                ),
                _ => continue,
            };
            self.rows.push(Row { hash: tx.hash, block, index, outcome, reason, failures });
        }
        found
    }
}
