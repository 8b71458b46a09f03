use std::sync::{Arc, atomic::Ordering};

use alloy_primitives::{Address, B256};
use chaintape_checks::{
    Adopted, Assertion, Check, Flows, Invariant, LoadError, Properties, Tracker, Watch,
    token_windows,
};
use chaintape_evm::{Gap, GapCause, Replayer};
use chaintape_history::{History, HistoryError};

use crate::{
    BacktestConfig, BacktestReport, Conclusion, OnProgress, OnRow, PartialReport,
    headcount::{Headcount, count},
    judge::Judge,
    rows::Rows,
    suggest::{Sample, Sampler},
    survey::Interest,
    walk::Walk,
};

/// Why a backtest has no verdict on its whole span.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum BacktestError {
    #[error("{}{cause}", label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default())]
    Assertion {
        label: Option<String>,
        cause: LoadError,
    },
    #[error(
        "{contract:#x} is the code behind the proxy {proxy:#x}, whose storage its checks would not see; name {proxy:#x} instead, or give --allow-unexercised if it is mainly in use itself"
    )]
    Implementation { contract: Address, proxy: Address },
    /// A check names a contract or a function that is not there.
    #[error("{0}")]
    Absent(String),
    /// Some blocks or transactions could not be fetched, replayed or judged. The report has what was found in the others.
    #[error("the backtest is incomplete: {}", .0.first_problem().unwrap_or_default())]
    Incomplete(Box<BacktestReport>),
    /// Nothing failed, but a check ran on no transaction.
    #[error("the backtest proves nothing, as a check or an override ran on no transaction")]
    NothingChecked(Box<BacktestReport>),
}

/// Runs a backtest. An `Ok` report covers the whole span, and its conclusion is [`Conclusion::Holds`] or
/// [`Conclusion::Failed`].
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

/// Backtests a part of a longer range. Its gaps are in the report, to be judged with those of the other parts.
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

/// The result, and the hash that the node gave for the last block. `headcount` is carried from one part to the next.
/// With `sampling`, each transaction is sampled in place of being judged.
pub(crate) async fn run(
    history: History,
    config: &BacktestConfig,
    headcount: &mut Option<Headcount>,
    sampling: Option<(Sampler, &mut Vec<Sample>)>,
    on_progress: OnProgress<'_>,
    on_row: OnRow<'_>,
) -> Result<(PartialReport, Option<B256>), BacktestError> {
    let history = if config.census().tokens().is_empty() {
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
    match count(config, &replayer, headcount.take()).await {
        Ok(counted) => *headcount = counted,
        Err(gap) => return stopped_by(gap),
    }
    let census = headcount.as_ref().map(|headcount| headcount.census.clone());
    let blocks = flows
        .blocks()
        .into_iter()
        .chain(census.iter().flat_map(|census| census.blocks()))
        .collect();
    let interest = Interest::of(config, &history, &replayer)
        .await
        .map(|interest| Interest { blocks, ..interest });
    let (sampler, samples) = sampling.unzip();
    let judge = Judge {
        divergence: Default::default(),
        has_units: Default::default(),
        sampler,
        contracts: config.contracts(),
        config: config.clone(),
        checks,
        flows,
        census,
        tracker: config.follows_readings().then(Tracker::default),
        takes_sightings: interest.is_some() && history.source().is_some() && !config.calls_only,
    };
    let mut rows = Rows::new(&judge, on_row);
    let mut walk = Walk::new(&replayer, Arc::new(judge), &mut rows, on_progress);
    let has_left_out = walk.search(&history, interest).await;
    if walk.distrust.load(Ordering::Relaxed)
        && headcount
            .as_ref()
            .is_some_and(|headcount| headcount.rests_on_traces)
    {
        let reason = "the holders were counted by traces that have turned out to be wrong; give --exhaustive";
        walk.coverage.note_gap(Gap::new(
            replayer.blocks.clone(),
            GapCause::Unsupported,
            reason,
        ));
    }
    let coverage = walk.coverage;
    if let Some(mistake) = rows.mistake.take() {
        return Err(BacktestError::Absent(mistake));
    }
    if let Some((contract, proxy)) = rows.proxies.implementation(config.allow_unexercised) {
        return Err(BacktestError::Implementation { contract, proxy });
    }
    samples
        .into_iter()
        .for_each(|samples| *samples = std::mem::take(&mut rows.samples));
    let mut partial = rows.finish(config, coverage);
    partial.report.sampled_every = replayer
        .profile()
        .sampling_interval()
        .filter(|_| has_left_out);
    Ok((partial, replayer.last_hash()))
}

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

/// The transfers that token triggers need, from before the first block too.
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
