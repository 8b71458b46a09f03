use std::sync::Arc;

use alloy_primitives::Address;
use chaintape_checks::{Adopted, Assertion, Check, Flows, Invariant, LoadError, Tracker, Watch, token_windows};
use chaintape_evm::{Gap, Replayer};
use chaintape_history::{History, HistoryError};

use crate::{
    BacktestConfig, BacktestReport, Conclusion, OnProgress, OnRow, judge::Judge, rows::Rows, survey::Interest,
    walk::Walk,
};

/// A mistake in what a backtest was asked, which no verdict may hide.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum BacktestError {
    #[error("{}{cause}", label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default())]
    Assertion { label: Option<String>, cause: LoadError },
    #[error(
        "{contract:#x} is the code behind the proxy {proxy:#x}, whose storage its checks would not see; name {proxy:#x} instead, or give --allow-unexercised if it is mainly in use itself"
    )]
    Implementation { contract: Address, proxy: Address },
    /// A check names a contract or a function that is not there.
    #[error("{0}")]
    Absent(String),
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
        Err(error @ HistoryError::NoToken { .. }) => return Err(BacktestError::Absent(error.to_string())),
        Err(error) => {
            replayer.coverage.note_gap(Gap::new(replayer.blocks, (&error).into(), error));
            return Ok(BacktestReport::new(config, replayer.coverage, Vec::new()));
        }
    };
    let interest =
        Interest::of(config, &history, &replayer).await.map(|interest| Interest { blocks: flows.blocks(), ..interest });
    let judge = Judge {
        contracts: config.contracts(),
        config: config.clone(),
        checks,
        flows,
        tracker: config.follows_readings().then(Tracker::default),
        takes_sightings: interest.is_some() && history.source().is_some() && !config.calls_only,
    };
    let mut rows = Rows::new(&judge, on_row);
    let mut walk = Walk::new(&replayer, Arc::new(judge), &mut rows, on_progress);
    walk.search(&history, interest).await;
    let coverage = walk.coverage;
    if let Some((contract, proxy)) = rows.proxies.implementation(config.allow_unexercised) {
        return Err(BacktestError::Implementation { contract, proxy });
    }
    let refusal = rows.refusal().filter(|_| !config.allow_unexercised && coverage.gaps.is_empty()).cloned();
    let report = BacktestReport::new(config, coverage, rows.rows);
    if let Some(refusal) = refusal.filter(|_| report.conclusion() != Conclusion::Failed) {
        return Err(BacktestError::Absent(refusal));
    }
    Ok(BacktestReport {
        never_called: rows.never_called,
        checks: rows.runs,
        upgrades: rows.proxies.upgrades(),
        reads_elsewhere: rows.trail.is_some_and(|trail| trail.reads_elsewhere()),
        patched_transactions: report.patched_transactions.and(Some(rows.patched)),
        ..report
    })
}

fn load_checks(config: &BacktestConfig, chain_id: u64) -> Result<Vec<Box<dyn Check>>, BacktestError> {
    let mut checks = Vec::<Box<dyn Check>>::new();
    for (adopter, assertion) in &config.assertions {
        let loaded = Assertion::load(assertion, chain_id)
            .map_err(|cause| BacktestError::Assertion { label: assertion.label.clone(), cause })?;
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
        let list = history.transfers(token, holder, replayer.blocks.clone(), replayer.last_hash(), seconds).await?;
        flows.add(token, holder, list);
    }
    Ok(flows)
}
