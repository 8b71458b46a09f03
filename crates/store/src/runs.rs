//! Runs, and the results of their tests.

use std::collections::BTreeMap;

use diesel::prelude::*;

use crate::{
    Store, StoreError,
    connection::with_connection,
    schema::{results, runs},
};

/// A duration is the mean of at most this many of the latest passes.
const PASSES_IN_A_TIMING: usize = 10;
/// Durations come from at most this many of the latest runs.
const RUNS_SEARCHED: i64 = 500;

const RUNS_IN_A_BATCH: i64 = 100_000;

/// One run.
#[derive(Debug, Clone, PartialEq, Eq, Queryable, Insertable)]
#[diesel(table_name = runs)]
pub struct RunRow {
    /// The run's id, which is unique among all runs.
    pub id: String,
    /// Tells apart the projects that share a database.
    pub project: String,
    /// A key that is equal for runs that can resume one another.
    pub origin: String,
    /// The id of the run that this one continues, or else its own.
    pub series: String,
    /// When the run started, in microseconds since 1970.
    pub started_at: i64,
    /// When the run finished. It is `None` while it runs, and stays so if it was killed.
    pub finished_at: Option<i64>,
    /// The run's summary, as JSON.
    pub summary: String,
    /// A key that all jobs of one CI run share, or else empty.
    pub batch: String,
    /// Which job of its batch the run is, as `I/N`, or else empty.
    pub job: String,
}

/// One execution of a test, with its retries.
#[derive(Debug, Clone, PartialEq, Eq, Queryable, Insertable)]
#[diesel(table_name = results)]
pub struct ResultRow {
    /// The id of the run that the result belongs to.
    pub run_id: String,
    /// The test's name.
    pub test: String,
    /// The iteration of a run that loops, counted from 1.
    pub iteration: i64,
    /// A digest that changes when the test's definition does.
    pub fingerprint: String,
    /// The outcome, such as `passed`.
    pub outcome: String,
    /// The test's duration.
    pub milliseconds: i64,
    /// The test's peak memory in bytes, or 0 if it is unknown.
    pub peak_memory: i64,
    /// When the test finished, in microseconds since 1970.
    pub finished_at: i64,
    /// The test's full result, as JSON.
    pub detail: String,
}

/// The time and memory that a test takes when it passes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Timing {
    /// The mean duration.
    pub milliseconds: i64,
    /// The highest peak of memory, in bytes.
    pub peak_memory: i64,
    /// How many passes these come from.
    pub passes: i64,
}

impl Store {
    /// Adds a run.
    pub async fn begin_run(&self, run: RunRow) -> Result<(), StoreError> {
        with_connection!(self, |connection| diesel::insert_into(runs::table)
            .values(&run)
            .execute(connection)
            .map(drop))
    }

    /// Adds a result. It is committed at once, so it survives if the process is killed.
    pub async fn add_result(&self, result: ResultRow) -> Result<(), StoreError> {
        with_connection!(self, |connection| diesel::insert_into(results::table)
            .values(&result)
            .execute(connection)
            .map(drop))
    }

    /// Marks a run as finished, and replaces its summary.
    pub async fn finish_run(
        &self,
        id: &str,
        finished_at: i64,
        summary: String,
    ) -> Result<(), StoreError> {
        let update = diesel::update(runs::table.find(id.to_owned()))
            .set((runs::finished_at.eq(finished_at), runs::summary.eq(summary)));
        with_connection!(self, |connection| update.execute(connection).map(drop))
    }

    /// The project's latest runs, newest first.
    pub async fn recent_runs(&self, project: &str, limit: i64) -> Result<Vec<RunRow>, StoreError> {
        let query = runs::table
            .filter(runs::project.eq(project.to_owned()))
            .order(runs::started_at.desc())
            .limit(limit);
        with_connection!(self, |connection| query.load(connection))
    }

    /// Returns the latest run of each job of a batch. The default batch is that of the project's
    /// latest run.
    pub async fn latest_jobs(
        &self,
        project: &str,
        batch: Option<&str>,
    ) -> Result<Vec<RunRow>, StoreError> {
        let project = project.to_owned();
        let batch = batch.map(String::from);
        with_connection!(self, |connection| {
            let own = || {
                runs::table
                    .filter(runs::project.eq(&project))
                    .order(runs::started_at.desc())
            };
            let Some(batch) = batch.map_or_else(
                || {
                    own()
                        .select(runs::batch)
                        .first::<String>(connection)
                        .optional()
                },
                |batch| Ok(Some(batch)),
            )?
            else {
                return Ok(Vec::new());
            };
            let runs = own()
                .filter(runs::batch.eq(&batch))
                .select((runs::id, runs::job))
                .limit(RUNS_IN_A_BATCH)
                .load::<(String, String)>(connection)?;
            // A later run in the batch that is not a job must not hide the batch's jobs.
            let newest = runs
                .iter()
                .find(|(_, job)| batch.is_empty() || !job.is_empty())
                .or(runs.first());
            let count = |job: &str| job.split_once('/').map(|(_, count)| count.to_owned());
            let alike = runs
                .iter()
                .rev()
                .filter(|(_, job)| newest.is_some_and(|(_, newest)| count(newest) == count(job)));
            let latest: BTreeMap<_, _> = alike.map(|(id, job)| (job, id)).collect();
            latest
                .into_values()
                .map(|id| runs::table.find(id).first(connection))
                .collect()
        })
    }

    /// Every run of a batch, oldest first.
    pub async fn runs_of_batch(
        &self,
        project: &str,
        batch: &str,
    ) -> Result<Vec<RunRow>, StoreError> {
        let own = runs::project
            .eq(project.to_owned())
            .and(runs::batch.eq(batch.to_owned()));
        let query = runs::table
            .filter(own)
            .order(runs::started_at)
            .limit(RUNS_IN_A_BATCH);
        with_connection!(self, |connection| query.load(connection))
    }

    /// Returns the series of the latest run of this origin, with all results of that series, oldest
    /// first.
    pub async fn latest_series(
        &self,
        origin: &str,
    ) -> Result<Option<(String, Vec<ResultRow>)>, StoreError> {
        let latest = runs::table
            .filter(runs::origin.eq(origin.to_owned()))
            .order(runs::started_at.desc())
            .select(runs::series);
        with_connection!(self, |connection| {
            let Some(series) = latest.first::<String>(connection).optional()? else {
                return Ok(None);
            };
            let of_series = results::table
                .inner_join(runs::table)
                .filter(runs::series.eq(&series));
            let results = of_series
                .order((runs::started_at, results::iteration))
                .select(results::all_columns)
                .load(connection)?;
            Ok(Some((series, results)))
        })
    }

    /// The milliseconds and peak memory of up to `limit` passes of each of the project's tests, newest first.
    pub async fn latest_passes(
        &self,
        project: &str,
        limit: usize,
    ) -> Result<BTreeMap<String, Vec<(i64, i64)>>, StoreError> {
        let recent = runs::table
            .filter(runs::project.eq(project.to_owned()))
            .order(runs::started_at.desc())
            .limit(RUNS_SEARCHED);
        let passes = results::table
            .filter(
                results::run_id
                    .eq_any(recent.select(runs::id))
                    .and(results::outcome.eq("passed")),
            )
            .order(results::finished_at.desc())
            .select((results::test, results::milliseconds, results::peak_memory));
        let mut latest = BTreeMap::<String, Vec<_>>::new();
        for (test, milliseconds, peak_memory) in with_connection!(self, |connection| passes
            .load::<(String, i64, i64)>(connection))?
        {
            let passes = latest.entry(test).or_default();
            passes.extend((passes.len() < limit).then_some((milliseconds, peak_memory)));
        }
        Ok(latest)
    }

    /// Returns the recent time and memory of each of the project's tests.
    pub async fn timings(&self, project: &str) -> Result<BTreeMap<String, Timing>, StoreError> {
        let timing = |passes: Vec<(i64, i64)>| Timing {
            milliseconds: passes
                .iter()
                .fold(0, |sum, pass| pass.0.saturating_add(sum))
                / passes.len() as i64,
            peak_memory: passes.iter().map(|pass| pass.1).max().unwrap_or_default(),
            passes: passes.len() as i64,
        };
        let latest = self.latest_passes(project, PASSES_IN_A_TIMING).await?;
        Ok(latest
            .into_iter()
            .map(|(test, passes)| (test, timing(passes)))
            .collect())
    }
}
