//! The result of one part of a range. Those of neighbouring parts add up to that of the whole.

use serde::{Deserialize, Serialize};

use crate::{
    BacktestConfig, BacktestError, BacktestReport, Conclusion, Coverage,
    episodes::{FirstPasses, join},
};

/// A report that is yet to be joined to others, or concluded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialReport {
    /// What it has found.
    #[serde(flatten)]
    pub report: BacktestReport,
    /// What only the whole range can settle.
    pub(crate) unsettled: Unsettled,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Unsettled {
    /// For each check, what has kept it or a part of it from running on every one of its transactions.
    pub(crate) refusals: Vec<Option<Vec<String>>>,
    pub(crate) first_passes: FirstPasses,
}

impl PartialReport {
    /// That of a run which has looked at no transaction.
    pub fn empty(config: &BacktestConfig, coverage: Coverage) -> Self {
        Self {
            report: BacktestReport::new(config, coverage, Vec::new()),
            unsettled: Unsettled::default(),
        }
    }

    /// With the blocks that come next, of the same checks and with no override.
    pub fn and(mut self, mut later: Self) -> Self {
        let own = &mut self.report;
        let next = &mut later.report;
        // A part that could not start knows neither the checks nor who was called.
        if own.checks.is_empty() {
            (own.checks, own.never_called) =
                (std::mem::take(&mut next.checks), next.never_called.clone());
            self.unsettled.refusals = later.unsettled.refusals.clone();
        } else if !next.checks.is_empty() {
            own.never_called
                .retain(|contract| next.never_called.contains(contract));
        }
        let has_run = |name: &String| {
            let mut counts = own
                .checks
                .iter()
                .flat_map(|runs| runs.names().into_iter().zip(runs.counts()));
            !next.checks.is_empty() && counts.any(|(known, count)| known == *name && count.ran > 0)
        };
        let first_passes = later
            .unsettled
            .first_passes
            .iter()
            .filter(|(name, _)| !has_run(name));
        self.unsettled
            .first_passes
            .extend(first_passes.map(|(name, pass)| (name.clone(), *pass)));
        own.checks
            .iter_mut()
            .zip(&next.checks)
            .for_each(|(own, next)| own.add(next));
        for (own, next) in self
            .unsettled
            .refusals
            .iter_mut()
            .zip(later.unsettled.refusals)
        {
            if let Some(next) = next {
                own.get_or_insert_with(|| next.clone())
                    .retain(|refusal| next.contains(refusal));
            }
        }
        own.sampled_every = own.sampled_every.or(next.sampled_every);
        join(
            &mut own.episodes,
            later.report.episodes,
            &later.unsettled.first_passes,
        );
        own.counters.add(later.report.counters);
        own.coverage.extend(later.report.coverage);
        own.transactions.extend(later.report.transactions);
        self
    }

    /// The first mistake that has kept a check, or a part of one, from running on any of these transactions.
    pub fn mistake(&self) -> Option<BacktestError> {
        let report = &self.report;
        let is_excused = report.allows_unexercised
            || !report.coverage.gaps.is_empty()
            || report.conclusion() == Conclusion::Failed;
        let refusal = self.unsettled.refusals.iter().flatten().flatten().next();
        refusal
            .filter(|_| !is_excused)
            .cloned()
            .map(BacktestError::Absent)
    }

    /// The report of a whole range, unless a check has turned out to be a mistake.
    pub fn conclude(mut self) -> Result<BacktestReport, BacktestError> {
        self.report.mark_episodes();
        self.mistake().map_or(Ok(self.report), Err)
    }
}
