//! Collects the replayed blocks of a backtest into the rows and totals of its report.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use chaintape_checks::{CheckKind, Run, Runs, Token, Verdict};
use chaintape_core::{Outcome, Span};
use chaintape_evm::{BlockReplay, Coverage, Replayed};
use chaintape_history::Transfer;

use crate::{
    BacktestConfig, BacktestReport, PartialReport, Row,
    check_inspector::{CheckInspector, Finding, TxObservation},
    driver::{Collector, why_unreached},
    episodes::Episodes,
    partial::JoinState,
    proxies::Proxies,
    search::{ReadSets, TraceAudit},
    suggest::Sample,
};

/// A callback that is given each row as soon as it is known.
pub type OnRow<'a> = &'a (dyn Fn(&Row) + Sync);

const MAX_CALLS_OF_FINDINGS: usize = 200_000;
const MAX_BYTES_OF_FINDINGS: usize = 200 << 20;

/// The [`Collector`] of a backtest.
pub(crate) struct RowCollector<'a> {
    /// The numbers of calls and of bytes that traces may still take up. `None` if every trace is
    /// kept.
    trace_budget: Option<(usize, usize)>,
    on_row: OnRow<'a>,
    contracts: Vec<Address>,
    /// The one transaction to report on, if the span is a transaction.
    only: Option<B256>,
    /// The rows, each with whether it failed each of `names` (`None` where that did not run).
    pub(crate) rows: Vec<(Row, Vec<Option<bool>>)>,
    /// The name of each check, or of each of its functions where those are counted separately.
    names: Vec<String>,
    /// For each check, the index of its first entry in `names`.
    starts: Vec<usize>,
    /// Provisional episodes, in the order in which rows arrive, which may not be chain order.
    episodes: Episodes,
    never_called: Vec<Address>,
    /// The hash of each overridden contract's new code, as it first ran.
    tried: BTreeMap<Address, B256>,
    /// The counts of each check, and then of each override.
    runs: Vec<Runs>,
    overridden: Vec<Address>,
    /// The number of transactions in which any new code ran.
    patched: u64,
    /// For each check, the reasons that kept it, or a part of it, from running on every one of its
    /// transactions.
    refusals: Vec<Option<Vec<String>>>,
    pub(crate) samples: Vec<Sample>,
    units: Vec<Option<Token>>,
    stop_reason: Option<String>,
    pub(crate) mistake: Option<String>,
    pub(crate) proxies: Proxies,
    pub(crate) read_sets: Option<ReadSets>,
    pub(crate) audit: Option<TraceAudit>,
}

impl<'a> RowCollector<'a> {
    pub(crate) fn new(inspector: &CheckInspector, on_row: OnRow<'a>) -> Self {
        let config = &inspector.config;
        let overridden = Vec::from_iter(inspector.config.overrides.addresses());
        let overrides = overridden
            .iter()
            .map(|address| Runs::new(CheckKind::Override, format!("{address:#x}"), Vec::new()));
        let only = if let Span::Transaction(hash) = config.span {
            Some(hash)
        } else {
            None
        };
        let trace_budget =
            (!config.trace).then_some((MAX_CALLS_OF_FINDINGS, MAX_BYTES_OF_FINDINGS));
        let mut names = Vec::new();
        let mut starts = Vec::new();
        for check in &inspector.checks {
            starts.push(names.len());
            names.extend(check.runs().names());
        }
        Self {
            episodes: Episodes::new(&names),
            names,
            starts,
            trace_budget,
            on_row,
            contracts: config.contracts(),
            only,
            rows: Vec::new(),
            never_called: config.contracts(),
            tried: BTreeMap::new(),
            runs: inspector
                .checks
                .iter()
                .map(|check| check.runs())
                .chain(overrides)
                .collect(),
            overridden,
            patched: 0,
            refusals: vec![None; inspector.checks.len()],
            samples: Vec::new(),
            units: Vec::new(),
            stop_reason: None,
            mistake: None,
            proxies: Proxies::default(),
            read_sets: inspector
                .tracker
                .is_some()
                .then(|| ReadSets::new(config.contracts())),
            audit: inspector
                .audits_traces
                .then(|| TraceAudit::new(&inspector.contracts)),
        }
    }

    /// Sorts the rows into chain order, and builds the result with its final episodes.
    pub(crate) fn finish(mut self, config: &BacktestConfig, coverage: Coverage) -> PartialReport {
        self.rows.sort_by_key(|(row, _)| (row.block, row.index));
        let mut episodes = Episodes::new(&self.names);
        let note = |(row, verdicts): (Row, Vec<_>)| Row {
            starts_episode: episodes.note(&row, &verdicts),
            ..row
        };
        let report =
            BacktestReport::new(config, coverage, self.rows.into_iter().map(note).collect());
        let report = BacktestReport {
            never_called: self.never_called,
            watch_units: self.units,
            checks: self.runs,
            episodes: episodes.list,
            upgrades: self.proxies.upgrades(),
            reads_elsewhere: self
                .read_sets
                .is_some_and(|read_sets| read_sets.reads_elsewhere()),
            patched_transactions: report.patched_transactions.and(Some(self.patched)),
            ..report
        };
        PartialReport {
            report,
            join_state: JoinState {
                refusals: self.refusals,
                first_passes: episodes.first_passes,
            },
        }
    }

    /// Whether a finding failed each of `names`.
    fn verdicts_of(&self, finding: &Finding) -> Vec<Option<bool>> {
        let mut verdicts = vec![None; self.names.len()];
        for (place, run) in &finding.runs {
            verdicts[self.starts[*place]..]
                .iter_mut()
                .zip(run.verdicts())
                .for_each(|(own, verdict)| *own = *verdict);
        }
        verdicts
    }

    /// Adds one transaction's observation to the totals, and returns its finding.
    fn note(&mut self, observed: TxObservation, block: u64, hash: B256) -> Option<Box<Finding>> {
        self.read_sets
            .iter_mut()
            .zip(observed.readings)
            .for_each(|(read_sets, readings)| read_sets.note(block, readings));
        if let Some(audit) = &mut self.audit {
            observed
                .wiped
                .into_iter()
                .for_each(|contract| audit.forget(contract));
            audit.note(observed.observed_words);
        }
        observed
            .pointers
            .iter()
            .for_each(|pointer| self.proxies.note_pointer(pointer, block, hash));
        observed
            .uses
            .into_iter()
            .for_each(|(contract, proxy)| self.proxies.note_use(contract, proxy));
        self.stop_reason = observed.stop_reason.or(observed.mistake.clone());
        self.mistake = self.mistake.take().or(observed.mistake);
        let mut finding = observed.finding?;
        if self.units.is_empty() {
            self.units = std::mem::take(&mut finding.units);
        }
        self.samples.extend(
            finding
                .sample
                .take()
                .map(|sample| sample.following(self.samples.last())),
        );
        for (place, run) in &finding.runs {
            self.runs[*place].note(run);
            run.narrow(&mut self.refusals[*place]);
        }
        let has_failed = Some(
            finding
                .effect
                .differences
                .iter()
                .any(|difference| difference.is_behaviour()),
        );
        for (runs, contract) in self.runs[self.refusals.len()..]
            .iter_mut()
            .zip(&self.overridden)
        {
            if finding
                .effect
                .tried
                .iter()
                .any(|(tried, _)| tried == contract)
            {
                runs.note(&Run {
                    has_failed,
                    ..Run::default()
                });
            }
        }
        self.patched += u64::from(!finding.effect.tried.is_empty());
        Some(finding)
    }

    /// Charges a row's trace to the budget. Returns false if the trace must be dropped.
    fn fits_trace_budget(&mut self, row: &Row) -> bool {
        let (Some((calls, bytes)), Some(trace)) = (self.trace_budget, &row.trace) else {
            return true;
        };
        let frames = trace.calls.frames();
        let size = frames
            .iter()
            .map(|frame| frame.input.len() + frame.output.len())
            .sum();
        let left = calls
            .checked_sub(frames.len())
            .zip(bytes.checked_sub(size))
            .filter(|_| row.is_finding());
        self.trace_budget = left.or(self.trace_budget);
        left.is_some()
    }
}

/// Fills in a row's outcome and details from its finding.
fn with_verdict(
    row: Row,
    Finding {
        verdict,
        why_skipped,
        values,
        effect,
        trace,
        is_indirect,
        ..
    }: Finding,
) -> Row {
    let row = Row {
        is_indirect,
        values,
        differences: effect.differences,
        broken: effect.breakage,
        is_knock_on: effect.is_knock_on,
        suspicion: effect.suspicion,
        trace,
        ..row
    };
    match verdict {
        Verdict::Passed | Verdict::NotTriggered if let Some(broken) = &row.broken => Row {
            outcome: Outcome::Broken,
            reason: Some(format!("reverts with the new code: {}", broken.reason)),
            ..row
        },
        Verdict::Passed => Row {
            outcome: Outcome::Passed,
            ..row
        },
        Verdict::NotTriggered => Row {
            outcome: Outcome::Skipped,
            reason: Some(why_skipped.into()),
            ..row
        },
        Verdict::Error(reason) => Row {
            outcome: Outcome::Error,
            reason: Some(reason),
            ..row
        },
        Verdict::Failed { failures, errors } => {
            let reasons = failures
                .iter()
                .map(|failure| format!("{}: {}", failure.subject(), failure.reason));
            let reasons: Vec<_> = reasons
                .chain(errors.iter().map(|error| format!("no result: {error}")))
                .collect();
            Row {
                outcome: Outcome::Failed,
                reason: Some(reasons.join("; ")),
                failures,
                errors,
                ..row
            }
        }
    }
}

impl Collector for RowCollector<'_> {
    type TxInspector = CheckInspector;

    fn stop_reason(&self) -> Option<String> {
        self.stop_reason.clone()
    }

    fn collect(&mut self, replay: BlockReplay<TxObservation>) -> Vec<(Address, B256)> {
        let unreached = why_unreached(&replay.transactions);
        let block = replay.block.header.number;
        let mut found = Vec::new();
        for (index, ((tx, receipt), replayed)) in replay
            .block
            .transactions
            .iter()
            .zip(replay.transactions)
            .enumerate()
        {
            if self.only.is_some_and(|only| only != tx.hash) || self.stop_reason.is_some() {
                continue;
            }
            // Without a verified replay, only the recipient and the logs can show that a
            // transaction concerns a contract.
            let is_involved = |rows: &Self| {
                let parties = receipt
                    .logs
                    .iter()
                    .filter_map(Transfer::of)
                    .flat_map(|transfer| [transfer.from, transfer.to]);
                let mut named = receipt
                    .logs
                    .iter()
                    .map(|log| log.address)
                    .chain(parties)
                    .chain(tx.to);
                rows.only.is_some() || named.any(|address| rows.contracts.contains(&address))
            };
            let row = Row::new(&replay.block, index);
            let mut verdicts = Vec::new();
            let row = match replayed {
                Replayed::Verified(Some(observed)) => {
                    let Some(finding) = self.note(observed, block, tx.hash) else {
                        continue;
                    };
                    found.extend(finding.reached.iter().map(|&contract| (contract, tx.hash)));
                    self.never_called
                        .retain(|contract| !finding.reached.contains(contract));
                    match finding.effect.tried.iter().find(|(contract, hash)| {
                        self.tried.entry(*contract).or_insert(*hash) != hash
                    }) {
                        None => {
                            verdicts = self.verdicts_of(&finding);
                            with_verdict(row, *finding)
                        }
                        Some((contract, _)) => {
                            let reason = format!(
                                "an immutable for {contract:#x} comes from state that has changed since an earlier transaction; make it an argument"
                            );
                            Row {
                                reason: Some(reason),
                                ..row
                            }
                        }
                    }
                }
                Replayed::Diverged {
                    divergence, calls, ..
                } if is_involved(self)
                    || self
                        .contracts
                        .iter()
                        .any(|&contract| calls.reaches(contract)) =>
                {
                    Row {
                        outcome: Outcome::ReplayFailed,
                        reason: Some(format!("diverged. {divergence}")),
                        ..row
                    }
                }
                Replayed::Failed(error) if is_involved(self) => Row {
                    reason: Some(error.to_string()),
                    ..row
                },
                Replayed::Unreached if is_involved(self) => {
                    let outcome = if unreached.is_divergence {
                        Outcome::ReplayFailed
                    } else {
                        Outcome::Error
                    };
                    Row {
                        outcome,
                        reason: Some(unreached.reason.clone()),
                        ..row
                    }
                }
                _ => continue,
            };
            let mut row = if self.fits_trace_budget(&row) {
                row
            } else {
                Row { trace: None, ..row }
            };
            // If the checks read other contracts, a later pass may find an earlier failure, so the
            // start of an episode is not known yet.
            let is_in_order = !self
                .read_sets
                .as_ref()
                .is_some_and(ReadSets::reads_elsewhere);
            row.starts_episode = self.episodes.note(&row, &verdicts) && is_in_order;
            (self.on_row)(&row);
            self.rows.push((row, verdicts));
        }
        found
    }
}
