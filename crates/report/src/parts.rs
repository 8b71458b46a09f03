//! A backtest that is split over jobs, and its parts as one report.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use chaintape_backtest::{BacktestError, BacktestReport, PartialReport, Row};
use chaintape_checks::TraceText;
use chaintape_runner::Job;
use serde::{Deserialize, Serialize};

use crate::Commands;

/// What one job has found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacktestPart {
    /// Its place in the whole.
    pub part: Partition,
    /// Its result.
    #[serde(flatten)]
    pub partial: PartialReport,
}

/// Which part of which backtest a result is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// Its job.
    pub job: Job,
    /// A digest of the checks.
    pub checks: String,
    /// The first and the last block of the whole.
    pub range: (u64, u64),
    /// The hash of that last block, if the history has told it.
    pub last_hash: Option<B256>,
    /// The command that checks one transaction again, with zeros for its hash.
    pub rerun: String,
    /// The same for the command that keeps it as a Foundry test.
    #[serde(default)]
    pub repro: String,
    /// For each finding, what a page shows of it.
    pub evidence: BTreeMap<B256, TraceText>,
}

/// The parts of a backtest, put together.
#[derive(Debug, Clone)]
pub struct MergedBacktest {
    /// The report that one run would have given.
    pub report: BacktestReport,
    shares: Vec<Partition>,
}

/// Why parts make no report.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// They are not all the parts of one backtest.
    #[error("{0}")]
    Incomplete(String),
    /// The whole shows that a check is a mistake.
    #[error(transparent)]
    Backtest(#[from] BacktestError),
}

impl BacktestPart {
    /// How it differs from a part that it should belong with.
    fn quarrel(&self, other: &Self) -> Option<&'static str> {
        let own = &self.part;
        let theirs = &other.part;
        let differ = |a: Option<_>, b: Option<_>| a.zip(b).is_some_and(|(a, b)| a != b);
        let coverage = &self.partial.report.coverage;
        let blocks = own
            .job
            .blocks(&(own.range.0..=own.range.1))
            .map(|blocks| blocks.into_inner());
        [
            (
                own.job.count != theirs.job.count,
                "is one of another number of jobs",
            ),
            (
                own.checks != theirs.checks,
                "has other targets, checks or flags",
            ),
            (own.range != theirs.range, "is of another range"),
            (
                differ(own.last_hash, theirs.last_hash)
                    || coverage
                        .chain_id
                        .zip(other.partial.report.coverage.chain_id)
                        .is_some_and(|(a, b)| a != b),
                "is of another chain, or of another fork of it",
            ),
            (
                coverage.from_block.zip(coverage.to_block) != blocks,
                "does not cover its own blocks",
            ),
        ]
        .into_iter()
        .find_map(|(is_so, words)| is_so.then_some(words))
    }
}

impl MergedBacktest {
    /// Joins the parts, which may come in any order.
    pub fn of(mut parts: Vec<BacktestPart>) -> Result<Self, MergeError> {
        parts.sort_by_key(|own| own.part.job.index);
        parts.dedup();
        let refuse = |reason: String| Err(MergeError::Incomplete(reason));
        let Some(first) = parts
            .iter()
            .find(|own| own.part.last_hash.is_some())
            .or(parts.first())
        else {
            return refuse("no job has left a result".into());
        };
        let count = first.part.job.count;
        if let Some((own, words)) = parts
            .iter()
            .find_map(|own| Some((own, own.quarrel(first)?)))
        {
            return refuse(format!(
                "job {} {words}, so it does not go with job {}",
                own.part.job, first.part.job
            ));
        }
        if let Some([twice, _]) = parts
            .array_windows()
            .find(|[a, b]| a.part.job == b.part.job)
        {
            return refuse(format!(
                "job {} is here twice, with different results; leave one out",
                twice.part.job
            ));
        }
        let missing = (1..=count).filter(|index| {
            parts
                .binary_search_by_key(index, |own| own.part.job.index)
                .is_err()
        });
        let missing: Vec<_> = missing
            .take(20)
            .map(|index| format!("job {index}/{count} is missing"))
            .collect();
        if !missing.is_empty() {
            return refuse(missing.join("; "));
        }
        let (shares, partials): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|own| (own.part, own.partial)).unzip();
        match partials.into_iter().reduce(PartialReport::and) {
            Some(whole) => Ok(Self {
                report: whole.conclude()?,
                shares,
            }),
            None => refuse("no job has left a result".into()),
        }
    }

    fn share_of(&self, row: &Row) -> Option<&Partition> {
        self.shares.iter().find(|own| {
            own.job
                .blocks(&(own.range.0..=own.range.1))
                .is_some_and(|own| own.contains(&row.block))
        })
    }

    /// What its job has kept of a finding's trace.
    pub fn evidence(&self, row: &Row) -> Option<TraceText> {
        self.share_of(row)?.evidence.get(&row.hash).cloned()
    }

    /// The commands that check one transaction again, and that keep it.
    pub fn commands(&self, row: &Row) -> Commands {
        let [placeholder, own] = [B256::ZERO, row.hash].map(|hash| format!("--tx {hash}"));
        let fill = |command: &String| command.replacen(&placeholder, &own, 1);
        self.share_of(row)
            .map(|share| Commands {
                rerun: fill(&share.rerun),
                repro: fill(&share.repro),
            })
            .unwrap_or_default()
    }
}
