//! The result of one part of a range, and how neighbouring parts are joined.
//!
//! CI jobs and the follower both backtest a range in parts. Joining them from left to right gives
//! the report that a single run would have given. Rows, counters and coverage are simply appended
//! or added. Three things cross the boundary:
//!
//! - An episode that is open at the end of one part goes on in the next, or ends there. So each
//!   part records the checks whose first verdict in it is a pass.
//! - A check that calls a missing function is a mistake only if that stopped it on every
//!   transaction of the whole range. So each part records the reasons that all of its runs share,
//!   and joining intersects them.
//! - A contract is never called only if no part calls it.
//!
//! A patch and a suite of properties carry state from block to block, so their parts cannot be
//! joined.

use serde::{Deserialize, Serialize};

use crate::{
    BacktestConfig, BacktestError, BacktestReport, Conclusion, Coverage,
    episodes::{FirstPasses, join},
};

/// The report on one part of a range, which is yet to be joined to the others or concluded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialReport {
    /// The findings of this part.
    #[serde(flatten)]
    pub report: BacktestReport,
    /// The facts that joining needs, and that the final report does not show.
    #[serde(rename = "unsettled")]
    pub(crate) join_state: JoinState,
}

/// The facts about a part that can be judged only over the whole range.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JoinState {
    /// For each check, the reasons that kept it, or a part of it, from running on every one of its
    /// transactions. `None` if it has had no transaction.
    pub(crate) refusals: Vec<Option<Vec<String>>>,
    pub(crate) first_passes: FirstPasses,
}

impl PartialReport {
    /// The result of a run that has looked at no transaction.
    pub fn empty(config: &BacktestConfig, coverage: Coverage) -> Self {
        Self {
            report: BacktestReport::new(config, coverage, Vec::new()),
            join_state: JoinState::default(),
        }
    }

    /// Joins the part that comes next. Both must have the same checks, and no override.
    pub fn and(mut self, mut later: Self) -> Self {
        let own = &mut self.report;
        let next = &mut later.report;
        // A part that could not start knows neither the checks nor who was called.
        if own.checks.is_empty() {
            own.checks = std::mem::take(&mut next.checks);
            own.never_called = next.never_called.clone();
            self.join_state.refusals = later.join_state.refusals.clone();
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
            .join_state
            .first_passes
            .iter()
            .filter(|(name, _)| !has_run(name));
        self.join_state
            .first_passes
            .extend(first_passes.map(|(name, pass)| (name.clone(), *pass)));
        own.checks
            .iter_mut()
            .zip(&next.checks)
            .for_each(|(own, next)| own.add(next));
        for (own, next) in self
            .join_state
            .refusals
            .iter_mut()
            .zip(later.join_state.refusals)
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
            &later.join_state.first_passes,
        );
        own.counters.add(later.report.counters);
        own.coverage.extend(later.report.coverage);
        own.transactions.extend(later.report.transactions);
        self
    }

    /// The error for a check, or a part of one, that could run on none of these transactions
    /// because it names something that is not there.
    pub fn mistake(&self) -> Option<BacktestError> {
        let report = &self.report;
        let is_excused = report.allows_unexercised
            || !report.coverage.gaps.is_empty()
            || report.conclusion() == Conclusion::Failed;
        let refusal = self.join_state.refusals.iter().flatten().flatten().next();
        refusal
            .filter(|_| !is_excused)
            .cloned()
            .map(BacktestError::Absent)
    }

    /// Turns the joined parts into the report of the whole range. Fails if there is a
    /// [`mistake`](Self::mistake).
    pub fn conclude(mut self) -> Result<BacktestReport, BacktestError> {
        self.report.mark_episodes();
        self.mistake().map_or(Ok(self.report), Err)
    }
}
