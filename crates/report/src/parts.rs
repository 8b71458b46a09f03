//! Merges the parts of a backtest that was split over CI jobs.
//!
//! Each part names its job, its checks, the whole range and the hash of that range's last block.
//! Merging first makes sure that all parts agree on these, and that each job is there exactly once.
//! It then joins them in order with [`PartialReport::and`].

use std::collections::BTreeMap;

use alloy_primitives::B256;
use chaintape_backtest::{BacktestError, BacktestReport, PartialReport, Row};
use chaintape_checks::TraceText;
use chaintape_runner::Job;
use serde::{Deserialize, Serialize};

use crate::Commands;

/// The result of one job of a split backtest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacktestPart {
    /// The part of the backtest that this job ran.
    pub part: Partition,
    /// The job's findings.
    #[serde(flatten)]
    pub partial: PartialReport,
}

/// Identifies one part of a split backtest, and holds what a merged report needs from its job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// The job's index, and the number of jobs.
    pub job: Job,
    /// A digest of the checks.
    pub checks: String,
    /// The first and the last block of the whole range.
    pub range: (u64, u64),
    /// The hash of that last block, if it is known.
    pub last_hash: Option<B256>,
    /// The command that checks one transaction again, with zeros for its hash.
    pub rerun: String,
    /// The command that keeps one transaction as a Foundry test, with zeros for its hash.
    #[serde(default)]
    pub repro: String,
    /// The decoded trace of each finding, by transaction hash.
    pub evidence: BTreeMap<B256, TraceText>,
}

/// The parts of a backtest, put together.
#[derive(Debug, Clone)]
pub struct MergedBacktest {
    /// The report that one run would have given.
    pub report: BacktestReport,
    partitions: Vec<Partition>,
}

/// The reason why parts cannot be merged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// A part is missing, is there twice, or belongs to another backtest.
    #[error("{0}")]
    Incomplete(String),
    /// The whole range shows that a check names something that is not there.
    #[error(transparent)]
    Backtest(#[from] BacktestError),
}

impl BacktestPart {
    /// Says how this part differs from one that should belong to the same backtest.
    fn mismatch(&self, other: &Self) -> Option<&'static str> {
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
            .find_map(|own| Some((own, own.mismatch(first)?)))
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
        let (partitions, partials): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|own| (own.part, own.partial)).unzip();
        match partials.into_iter().reduce(PartialReport::and) {
            Some(whole) => Ok(Self {
                report: whole.conclude()?,
                partitions,
            }),
            None => refuse("no job has left a result".into()),
        }
    }

    fn partition_of(&self, row: &Row) -> Option<&Partition> {
        self.partitions.iter().find(|own| {
            own.job
                .blocks(&(own.range.0..=own.range.1))
                .is_some_and(|own| own.contains(&row.block))
        })
    }

    /// The decoded trace of a finding, if its job kept one.
    pub fn evidence(&self, row: &Row) -> Option<TraceText> {
        self.partition_of(row)?.evidence.get(&row.hash).cloned()
    }

    /// The commands that check one transaction again, and that keep it as a Foundry test.
    pub fn commands(&self, row: &Row) -> Commands {
        let [placeholder, own] = [B256::ZERO, row.hash].map(|hash| format!("--tx {hash}"));
        let fill = |command: &String| command.replacen(&placeholder, &own, 1);
        self.partition_of(row)
            .map(|partition| Commands {
                rerun: fill(&partition.rerun),
                repro: fill(&partition.repro),
            })
            .unwrap_or_default()
    }
}
