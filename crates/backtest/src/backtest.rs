//! The entry points of a backtest, and the order of its steps.
//!
//! 1. Plan the replay, and load the checks.
//! 2. Fetch the token transfers that triggers need, and count holders if a check sums over them.
//! 3. Search the range (see `search`). Each verified transaction goes to the [`CheckInspector`],
//!    and what that finds goes to the [`RowCollector`].
//! 4. Conclude the report, or hand it on as one part of a longer range (see `partial`).

use std::sync::{Arc, atomic::Ordering};

use alloy_primitives::{Address, B256};
use chaintape_checks::{
    Adopted, Assertion, Check, Flows, Invariant, LoadError, Properties, Tracker, Watch,
    token_windows,
};
use chaintape_evm::{Gap, GapCause, Replayer};
use chaintape_history::{History, HistoryError};
use futures::future::BoxFuture;

use crate::{
    BacktestConfig, BacktestReport, Conclusion, OnProgress, OnRow, PartialReport,
    check_inspector::CheckInspector,
    driver::BlockDriver,
    holders::{HolderCount, count_holders},
    row_collector::RowCollector,
    search::TraceFilter,
    suggest::{Sample, Sampler},
};

/// Why a backtest has no verdict on its whole span.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum BacktestError {
    /// An assertion could not be deployed, or its triggers could not be read.
    #[error("{}{cause}", label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default())]
    Assertion {
        label: Option<String>,
        cause: LoadError,
    },
    /// A check is about a proxy's implementation, when it should be about the proxy.
    #[error(
        "{contract:#x} is the code behind the proxy {proxy:#x}, whose storage its checks would not see; name {proxy:#x} instead, or give --allow-unexercised if it is mainly in use itself"
    )]
    Implementation { contract: Address, proxy: Address },
    /// A check names a contract or a function that is not there.
    #[error("{0}")]
    Absent(String),
    /// A [`Follower`](crate::Follower) keeps no state of a patch or of properties from one step to the next.
    #[error("a backtest with a carried patch or with properties cannot be followed")]
    CannotFollow,
    /// Some blocks or transactions could not be fetched, replayed or judged. The report has what
    /// was found in the others.
    #[error("the backtest is incomplete: {}", .0.first_problem().unwrap_or_default())]
    Incomplete(Box<BacktestReport>),
    /// Nothing failed, but a check ran on no transaction.
    #[error("the backtest proves nothing, as a check or an override ran on no transaction")]
    NothingChecked(Box<BacktestReport>),
}

/// Runs a backtest. An `Ok` report covers the whole span, and its conclusion is
/// [`Conclusion::Holds`] or [`Conclusion::Failed`].
pub async fn backtest(
    history: History,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
) -> Result<BacktestReport, BacktestError> {
    backtest_streaming(history, config, on_progress, &|_| {}).await
}

/// Runs a backtest like [`backtest`], and calls `on_row` with each row as it is found.
pub async fn backtest_streaming(
    history: History,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<BacktestReport, BacktestError> {
    let report = backtest_part(history, config, on_progress, on_row)
        .await?
        .conclude()?;
    if !report.is_complete() {
        Err(BacktestError::Incomplete(Box::new(report)))
    } else if report.conclusion() == Conclusion::NothingChecked {
        Err(BacktestError::NothingChecked(Box::new(report)))
    } else {
        Ok(report)
    }
}

/// Backtests one part of a longer range. Gaps are no error here: they stay in the report, which is
/// concluded once all the parts are joined.
pub async fn backtest_part(
    history: History,
    config: &BacktestConfig,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<PartialReport, BacktestError> {
    run(history, config, &mut None, None, on_progress, on_row)
        .await
        .map(|(partial, _)| partial)
}

/// Backtests the span of `config`. Returns the result, and the hash that the node gave for the last
/// block.
///
/// `holder_count` is carried from one part to the next. With `sampling`, each transaction is
/// sampled for `suggest` instead of being checked.
///
/// The future is boxed so that its machine code is made here, once, and not in each crate that
/// awaits it at that crate's level of optimisation.
#[inline(never)]
pub(crate) fn run<'a>(
    history: History,
    config: &'a BacktestConfig,
    holder_count: &'a mut Option<HolderCount>,
    sampling: Option<(Sampler, &'a mut Vec<Sample>)>,
    on_progress: OnProgress<'a>,
    on_row: OnRow<'a>,
) -> BoxFuture<'a, Result<(PartialReport, Option<B256>), BacktestError>> {
    Box::pin(run_unboxed(
        history,
        config,
        holder_count,
        sampling,
        on_progress,
        on_row,
    ))
}

async fn run_unboxed(
    history: History,
    config: &BacktestConfig,
    holder_count: &mut Option<HolderCount>,
    sampling: Option<(Sampler, &mut Vec<Sample>)>,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<(PartialReport, Option<B256>), BacktestError> {
    let history = if config.holder_totals().tokens().is_empty() {
        history
    } else {
        history.for_two_passes()
    };
    let replayer = match Replayer::plan(history.clone(), &config.span, &config.options).await {
        Ok(replayer) => replayer,
        Err(coverage) => return Ok((PartialReport::empty(config, *coverage), None)),
    };
    let stopped_by = |gap| {
        let mut coverage = replayer.coverage.clone();
        coverage.note_gap(gap);
        Ok((PartialReport::empty(config, coverage), replayer.last_hash()))
    };
    let checks = load_checks(config, replayer.chain_id)?;
    let flows = match flows_for(&checks, &history, &replayer).await {
        Ok(flows) => flows,
        Err(error @ HistoryError::NoToken { .. }) => {
            return Err(BacktestError::Absent(error.to_string()));
        }
        Err(error) => return stopped_by(Gap::new(replayer.blocks.clone(), (&error).into(), error)),
    };
    match count_holders(config, &replayer, holder_count.take()).await {
        Ok(counted) => *holder_count = counted,
        Err(gap) => return stopped_by(gap),
    }
    let totals = holder_count
        .as_ref()
        .map(|holder_count| holder_count.totals.clone());
    let blocks = flows
        .blocks()
        .into_iter()
        .chain(totals.iter().flat_map(|totals| totals.blocks()))
        .collect();
    let filter = TraceFilter::of(config, &history, &replayer)
        .await
        .map(|filter| TraceFilter { blocks, ..filter });
    let (sampler, samples) = sampling.unzip();
    let inspector = CheckInspector {
        state_diff: Default::default(),
        has_units: Default::default(),
        sampler,
        contracts: config.contracts(),
        config: config.clone(),
        checks,
        flows,
        totals,
        tracker: config.follows_readings().then(Tracker::default),
        audits_traces: filter.is_some() && history.source().is_some() && !config.calls_only,
    };
    let mut rows = RowCollector::new(&inspector, on_row);
    let mut driver = BlockDriver::new(&replayer, Arc::new(inspector), &mut rows, on_progress);
    let has_left_out = driver.search(&history, filter).await;
    if driver.traces_are_wrong.load(Ordering::Relaxed)
        && holder_count
            .as_ref()
            .is_some_and(|holder_count| holder_count.rests_on_traces)
    {
        let reason = "the holders were counted by traces that have turned out to be wrong; give --exhaustive";
        driver.coverage.note_gap(Gap::new(
            replayer.blocks.clone(),
            GapCause::Unsupported,
            reason,
        ));
    }
    let coverage = driver.coverage;
    if let Some(mistake) = rows.mistake.take() {
        return Err(BacktestError::Absent(mistake));
    }
    if let Some((contract, proxy)) = rows.proxies.implementation(config.allow_unexercised) {
        return Err(BacktestError::Implementation { contract, proxy });
    }
    if let Some(samples) = samples {
        *samples = std::mem::take(&mut rows.samples);
    }
    let mut partial = rows.finish(config, coverage);
    partial.report.sampled_every = replayer
        .profile()
        .sampling_interval()
        .filter(|_| has_left_out);
    Ok((partial, replayer.last_hash()))
}

/// Builds the assertions, properties, checks and watches, in that order. The rest of the crate
/// identifies a check by its index in this list.
fn load_checks(
    config: &BacktestConfig,
    chain_id: u64,
) -> Result<Vec<Box<dyn Check>>, BacktestError> {
    let mut checks = Vec::<Box<dyn Check>>::new();
    for (adopter, assertion) in &config.assertions {
        let loaded =
            Assertion::load(assertion, chain_id).map_err(|cause| BacktestError::Assertion {
                label: assertion.label.clone(),
                cause,
            })?;
        checks.push(Box::new(Adopted(*adopter, loaded)));
    }
    checks.extend(
        config
            .properties
            .iter()
            .map(|suite| Box::new(Properties::new(suite.clone())) as _),
    );
    checks.extend(
        config
            .checks
            .iter()
            .map(|check| Box::new(Invariant(config.contract_of(check), check.clone())) as _),
    );
    checks.extend(
        config
            .watches
            .iter()
            .map(|watch| Box::new(Watch(config.contract_of(watch), watch.clone())) as _),
    );
    Ok(checks)
}

/// Fetches the transfers that token triggers need, including those before the first block.
async fn flows_for(
    checks: &[Box<dyn Check>],
    history: &History,
    replayer: &Replayer,
) -> Result<Flows, HistoryError> {
    let mut flows = Flows::default();
    for ((token, holder), seconds) in token_windows(checks) {
        let list = history
            .transfers(
                token,
                holder,
                replayer.blocks.clone(),
                replayer.last_hash(),
                seconds,
            )
            .await?;
        flows.add(token, holder, list);
    }
    Ok(flows)
}
