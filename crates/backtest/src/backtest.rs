use std::sync::Arc;

use chaintape_checks::{Adopted, Assertion, Check, Flows, Invariant, LoadError, Watch, token_windows};
use chaintape_evm::{Gap, Replayer};
use chaintape_history::{History, HistoryError};

use crate::{
    BacktestConfig, BacktestReport, OnProgress, OnRow, judge::Judge, rows::Rows, survey::Interest, walk::walk,
};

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
    history: History,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
) -> Result<BacktestReport, BacktestError> {
    backtest_streaming(history, config, on_progress, &|_| {}).await
}

/// The same as [`backtest`], showing each row as it comes.
pub async fn backtest_streaming(
    history: History,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<BacktestReport, BacktestError> {
    let mut replayer = match Replayer::plan(history.clone(), &config.span, &config.options).await {
        Ok(replayer) => replayer,
        Err(coverage) => return Ok(BacktestReport::new(config, *coverage, Vec::new())),
    };
    let checks = load_checks(config, replayer.chain_id)?;
    let flows = match flows_for(&checks, &history, &replayer).await {
        Ok(flows) => flows,
        Err(error) => {
            replayer.coverage.note_gap(Gap::new(replayer.blocks, (&error).into(), error));
            return Ok(BacktestReport::new(config, replayer.coverage, Vec::new()));
        }
    };
    let interest =
        Interest::of(config, &history, &replayer).await.map(|interest| Interest { blocks: flows.blocks(), ..interest });
    let mut rows = Rows::new(config, on_row);
    let judge = Judge { contracts: config.contracts(), config: config.clone(), checks, flows };
    let coverage = walk(&history, &replayer, interest, Arc::new(judge), &mut rows, on_progress).await;
    Ok(BacktestReport {
        never_called: rows.never_called,
        untried: config.overrides.addresses().filter(|contract| !rows.tried.contains_key(contract)).collect(),
        ..BacktestReport::new(config, coverage, rows.rows)
    })
}

fn load_checks(config: &BacktestConfig, chain_id: u64) -> Result<Vec<Box<dyn Check>>, BacktestError> {
    let mut checks = Vec::<Box<dyn Check>>::new();
    for (adopter, assertion) in &config.assertions {
        let loaded = Assertion::load(assertion, chain_id)
            .map_err(|cause| BacktestError { label: assertion.label.clone(), cause })?;
        checks.push(Box::new(Adopted(*adopter, loaded)));
    }
    checks.extend(config.checks.iter().map(|check| Box::new(Invariant(config.target, check.clone())) as _));
    checks.extend(config.watches.iter().map(|watch| Box::new(Watch(config.target, watch.clone())) as _));
    Ok(checks)
}

/// The transfers that token triggers need, from before the first block too.
async fn flows_for(checks: &[Box<dyn Check>], history: &History, replayer: &Replayer) -> Result<Flows, HistoryError> {
    let mut flows = Flows::default();
    for ((token, holder), seconds) in token_windows(checks) {
        flows.extend(
            token,
            holder,
            &history.transfers(token, holder, replayer.blocks.clone(), replayer.last_hash(), seconds).await?,
        );
    }
    Ok(flows)
}
