//! From replayed blocks to the rows of a report.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use chaintape_checks::Verdict;
use chaintape_core::{Outcome, Span};
use chaintape_evm::{BlockReplay, Replayed};
use chaintape_history::Transfer;

use crate::{
    BacktestConfig, Row,
    judge::{Finding, Judge},
    replay::why_unreached,
    walk::Collector,
};

/// Called with each row as soon as it is known.
pub type OnRow<'a> = &'a (dyn Fn(&Row) + Sync);

const MOST_CALLS_OF_FINDINGS: usize = 200_000;
const MOST_BYTES_OF_FINDINGS: usize = 200 << 20;

pub(crate) struct Rows<'a> {
    /// The calls and bytes that traces may still take, unless every trace is wanted.
    room: Option<(usize, usize)>,
    on_row: OnRow<'a>,
    contracts: Vec<Address>,
    only: Option<B256>,
    pub(crate) rows: Vec<Row>,
    pub(crate) never_called: Vec<Address>,
    /// The hash of each overridden contract's new code, as it first ran.
    pub(crate) tried: BTreeMap<Address, B256>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(config: &BacktestConfig, on_row: OnRow<'a>) -> Self {
        let only = if let Span::Transaction(hash) = config.span { Some(hash) } else { None };
        let room = (!config.trace).then_some((MOST_CALLS_OF_FINDINGS, MOST_BYTES_OF_FINDINGS));
        Self {
            room,
            on_row,
            contracts: config.contracts(),
            only,
            rows: Vec::new(),
            never_called: config.contracts(),
            tried: BTreeMap::new(),
        }
    }

    fn has_room_for(&mut self, row: &Row) -> bool {
        let (Some((calls, bytes)), Some(trace)) = (self.room, &row.trace) else { return true };
        let frames = trace.calls.frames();
        let size = frames.iter().map(|frame| frame.input.len() + frame.output.len()).sum();
        let left = calls.checked_sub(frames.len()).zip(bytes.checked_sub(size)).filter(|_| row.is_finding());
        self.room = left.or(self.room);
        left.is_some()
    }
}

fn judged(row: Row, Finding { verdict, why_skipped, values, differences, trace, .. }: Finding) -> Row {
    let row = Row { values, differences, trace, ..row };
    match verdict {
        Verdict::Passed => Row { outcome: Outcome::Passed, ..row },
        Verdict::NotTriggered => Row { outcome: Outcome::Skipped, reason: Some(why_skipped.into()), ..row },
        Verdict::Error(reason) => Row { outcome: Outcome::Error, reason: Some(reason), ..row },
        Verdict::Failed { failures, errors } => {
            let reasons = failures.iter().map(|failure| format!("{}: {}", failure.function, failure.reason));
            let reasons: Vec<_> = reasons.chain(errors.iter().map(|error| format!("no result: {error}"))).collect();
            Row { outcome: Outcome::Failed, reason: Some(reasons.join("; ")), failures, errors, ..row }
        }
    }
}

impl Collector for Rows<'_> {
    type Examiner = Judge;

    fn collect(&mut self, replay: BlockReplay<Option<Finding>>) -> Vec<(Address, B256)> {
        let unreached = why_unreached(&replay.transactions);
        let (block, mut found) = (replay.block.header.number, Vec::new());
        for (index, ((tx, receipt), replayed)) in replay.block.transactions.iter().zip(replay.transactions).enumerate()
        {
            if self.only.is_some_and(|only| only != tx.hash) {
                continue;
            }
            // Without a verified replay, these are the signs that it concerns a contract.
            let is_involved = || {
                let parties =
                    receipt.logs.iter().filter_map(Transfer::of).flat_map(|transfer| [transfer.from, transfer.to]);
                let mut named = receipt.logs.iter().map(|log| log.address).chain(parties).chain(tx.to);
                self.only.is_some() || named.any(|address| self.contracts.contains(&address))
            };
            let (failures, errors, values, differences, trace) = Default::default();
            let row = Row {
                hash: tx.hash,
                block,
                index,
                outcome: Outcome::Error,
                reason: None,
                failures,
                errors,
                values,
                differences,
                trace,
            };
            let row = match replayed {
                Replayed::Verified(Some(Some(finding))) => {
                    found.extend(finding.reached.iter().map(|&contract| (contract, tx.hash)));
                    self.never_called.retain(|contract| !finding.reached.contains(contract));
                    match finding
                        .tried
                        .iter()
                        .find(|(contract, hash)| self.tried.entry(*contract).or_insert(*hash) != hash)
                    {
                        None => judged(row, finding),
                        Some((contract, _)) => {
                            let reason = format!(
                                "an immutable for {contract:#x} comes from state that has changed since an earlier transaction; make it an argument"
                            );
                            Row { reason: Some(reason), ..row }
                        }
                    }
                }
                Replayed::Diverged { divergence, calls }
                    if is_involved() || self.contracts.iter().any(|&contract| calls.reaches(contract)) =>
                {
                    Row { outcome: Outcome::ReplayFailed, reason: Some(format!("diverged. {divergence}")), ..row }
                }
                Replayed::Failed(error) if is_involved() => Row { reason: Some(error.to_string()), ..row },
                Replayed::Unreached if is_involved() => {
                    let outcome = if unreached.is_divergence { Outcome::ReplayFailed } else { Outcome::Error };
                    Row { outcome, reason: Some(unreached.reason.clone()), ..row }
                }
                _ => continue,
            };
            let row = if self.has_room_for(&row) { row } else { Row { trace: None, ..row } };
            (self.on_row)(&row);
            self.rows.push(row);
        }
        found
    }
}
