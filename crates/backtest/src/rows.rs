//! From replayed blocks to the rows of a report.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use chaintape_checks::{CheckKind, Run, Runs, Token, Verdict};
use chaintape_core::{Outcome, Span};
use chaintape_evm::{BlockReplay, Coverage, Replayed};
use chaintape_history::Transfer;

use crate::{
    BacktestConfig, BacktestReport, PartialReport, Row,
    episodes::Episodes,
    judge::{Finding, Judge, Seen},
    ledger::Ledger,
    partial::Unsettled,
    proxies::Proxies,
    replay::why_unreached,
    suggest::Sample,
    trail::Trail,
    walk::Collector,
};

/// Called with each row as soon as it is known.
pub type OnRow<'a> = &'a (dyn Fn(&Row) + Sync);

const MAX_CALLS_OF_FINDINGS: usize = 200_000;
const MAX_BYTES_OF_FINDINGS: usize = 200 << 20;

pub(crate) struct Rows<'a> {
    /// The calls and bytes that traces may still take, unless every trace is wanted.
    room: Option<(usize, usize)>,
    on_row: OnRow<'a>,
    contracts: Vec<Address>,
    only: Option<B256>,
    /// Each with whether it failed each of the `names`.
    pub(crate) rows: Vec<(Row, Vec<Option<bool>>)>,
    /// What is counted apart, and the place among those at which each check's begin.
    names: Vec<String>,
    starts: Vec<usize>,
    /// As they look in the order in which the rows come.
    episodes: Episodes,
    never_called: Vec<Address>,
    /// The hash of each overridden contract's new code, as it first ran.
    tried: BTreeMap<Address, B256>,
    /// The counts of each check, and then of each override.
    runs: Vec<Runs>,
    overridden: Vec<Address>,
    /// The transactions in which any new code ran.
    patched: u64,
    /// For each check, what has kept it or a part of it from running on every one of its transactions.
    refusals: Vec<Option<Vec<String>>>,
    pub(crate) samples: Vec<Sample>,
    units: Vec<Option<Token>>,
    obstacle: Option<String>,
    pub(crate) mistake: Option<String>,
    pub(crate) proxies: Proxies,
    pub(crate) trail: Option<Trail>,
    pub(crate) ledger: Option<Ledger>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(judge: &Judge, on_row: OnRow<'a>) -> Self {
        let config = &judge.config;
        let overridden = Vec::from_iter(judge.config.overrides.addresses());
        let overrides = overridden
            .iter()
            .map(|address| Runs::new(CheckKind::Override, format!("{address:#x}"), Vec::new()));
        let only = if let Span::Transaction(hash) = config.span {
            Some(hash)
        } else {
            None
        };
        let room = (!config.trace).then_some((MAX_CALLS_OF_FINDINGS, MAX_BYTES_OF_FINDINGS));
        let mut names = Vec::new();
        let mut starts = Vec::new();
        for check in &judge.checks {
            starts.push(names.len());
            names.extend(check.runs().names());
        }
        Self {
            episodes: Episodes::new(&names),
            names,
            starts,
            room,
            on_row,
            contracts: config.contracts(),
            only,
            rows: Vec::new(),
            never_called: config.contracts(),
            tried: BTreeMap::new(),
            runs: judge
                .checks
                .iter()
                .map(|check| check.runs())
                .chain(overrides)
                .collect(),
            overridden,
            patched: 0,
            refusals: vec![None; judge.checks.len()],
            samples: Vec::new(),
            units: Vec::new(),
            obstacle: None,
            mistake: None,
            proxies: Proxies::default(),
            trail: judge
                .tracker
                .is_some()
                .then(|| Trail::new(config.contracts())),
            ledger: judge.takes_sightings.then(|| Ledger::new(&judge.contracts)),
        }
    }

    /// The result, with the rows in chain order.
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
            reads_elsewhere: self.trail.is_some_and(|trail| trail.reads_elsewhere()),
            patched_transactions: report.patched_transactions.and(Some(self.patched)),
            ..report
        };
        PartialReport {
            report,
            unsettled: Unsettled {
                refusals: self.refusals,
                first_passes: episodes.first_passes,
            },
        }
    }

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

    /// Takes what a transaction shows of the contracts, and returns its finding.
    fn note(&mut self, seen: Seen, block: u64, hash: B256) -> Option<Box<Finding>> {
        self.trail
            .iter_mut()
            .zip(seen.readings)
            .for_each(|(trail, readings)| trail.note(block, readings));
        if let Some(ledger) = &mut self.ledger {
            seen.wiped
                .into_iter()
                .for_each(|contract| ledger.forget(contract));
            ledger.note(seen.sightings);
        }
        seen.pointers
            .iter()
            .for_each(|pointer| self.proxies.note_pointer(pointer, block, hash));
        seen.uses
            .into_iter()
            .for_each(|(contract, proxy)| self.proxies.note_use(contract, proxy));
        self.obstacle = seen.obstacle.or(seen.mistake.clone());
        self.mistake = self.mistake.take().or(seen.mistake);
        let mut finding = seen.finding?;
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

    fn has_room_for(&mut self, row: &Row) -> bool {
        let (Some((calls, bytes)), Some(trace)) = (self.room, &row.trace) else {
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
        self.room = left.or(self.room);
        left.is_some()
    }
}

fn judged(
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
    let differences = effect.differences;
    let broken = effect.breakage;
    let is_knock_on = effect.is_knock_on;
    let row = Row {
        is_indirect,
        values,
        differences,
        broken,
        is_knock_on,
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

impl Collector for Rows<'_> {
    type TxInspector = Judge;

    fn obstacle(&self) -> Option<String> {
        self.obstacle.clone()
    }

    fn collect(&mut self, replay: BlockReplay<Seen>) -> Vec<(Address, B256)> {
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
            if self.only.is_some_and(|only| only != tx.hash) || self.obstacle.is_some() {
                continue;
            }
            // Without a verified replay, these are the signs that it concerns a contract.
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
            let (failures, errors, values, differences, trace) = Default::default();
            let row = Row {
                hash: tx.hash,
                block,
                index,
                timestamp: replay.block.header.timestamp,
                broken: None,
                is_knock_on: false,
                suspicion: None,
                from: tx.from,
                starts_episode: false,
                outcome: Outcome::Error,
                reason: None,
                is_indirect: false,
                failures,
                errors,
                values,
                differences,
                trace,
            };
            let mut verdicts = Vec::new();
            let row = match replayed {
                Replayed::Verified(Some(seen)) => {
                    let Some(finding) = self.note(seen, block, tx.hash) else {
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
                            judged(row, *finding)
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
            let mut row = if self.has_room_for(&row) {
                row
            } else {
                Row { trace: None, ..row }
            };
            // Where other contracts matter, a later pass may find an earlier failure.
            let is_in_order = !self.trail.as_ref().is_some_and(Trail::reads_elsewhere);
            row.starts_episode = self.episodes.note(&row, &verdicts) && is_in_order;
            (self.on_row)(&row);
            self.rows.push((row, verdicts));
        }
        found
    }
}
