//! Merges the reports of several CI jobs into the report of one run.
//!
//! Reports are grouped by their identity: the number of jobs, the selection, the mode, the run id
//! and the commit. The group with the most jobs is the run, and a report of any other group makes
//! it incomplete. Of two reports for one job the later counts, unless the earlier has a failure
//! that no retry of the same leg has run again. The parts of a split backtest are added up, and
//! judged as a whole.

use std::collections::BTreeMap;

use chaintape_store::{RunRow, Store, StoreError};

use crate::{Job, Outcome, PartResult, RunReport, TestError, TestResult};

const MAX_PROBLEMS_NAMED: usize = 20;

/// Why the reports of a run cannot be taken from the store.
#[derive(Debug, thiserror::Error)]
pub enum StoredRunError {
    /// The database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A report is not of a format that this release knows.
    #[error("a stored run cannot be read: {0}; upgrade chaintape, or use a new --run-id")]
    Unreadable(#[from] serde_json::Error),
}

/// Loads the reports of the run `run_id`, or else of the project's latest run. A job that never
/// finished is marked as interrupted.
pub async fn stored_reports(
    store: &Store,
    project: &str,
    run_id: Option<&str>,
) -> Result<Vec<RunReport>, StoredRunError> {
    let read = |row: RunRow| {
        let report: RunReport = serde_json::from_str(&row.summary)?;
        let interruption = report.interruption.or(row
            .finished_at
            .is_none()
            .then(|| "it never finished".into()));
        Ok::<_, StoredRunError>(RunReport {
            interruption,
            ..report
        })
    };
    let latest = store.latest_jobs(project, run_id).await?;
    let batch = latest
        .first()
        .filter(|row| !row.batch.is_empty())
        .map(|row| row.batch.clone());
    let mut reports: Vec<_> = latest.into_iter().map(read).collect::<Result<_, _>>()?;
    // A complete group of other jobs under the same id is a run of its own, not a mistake that was
    // corrected, so it must not be hidden.
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    let has_jobs = reports.iter().any(|report| report.job.is_some());
    let rows = if let Some(batch) = &batch {
        store.runs_of_batch(project, batch).await?
    } else {
        Vec::new()
    };
    let all: Vec<_> = rows
        .into_iter()
        .filter(|row| row.job.is_empty() != has_jobs)
        .map(read)
        .collect::<Result<_, _>>()?;
    for report in all
        .iter()
        .filter(|report| has_jobs && reports.iter().all(|own| identity(own) != identity(report)))
    {
        groups
            .entry(identity(report))
            .or_default()
            .insert(job_of(report).index, report.clone());
    }
    let whole = groups
        .into_iter()
        .filter(|((count, ..), jobs)| jobs.len() == *count);
    reports.extend(whole.flat_map(|(_, jobs)| jobs.into_values()));
    // Runs without jobs that share an id are steps or legs of one pipeline. Keep an earlier one if
    // its failure would be lost.
    let is_lost = |report: &&RunReport| {
        let is_same_run = !has_jobs || reports.iter().any(|own| identity(own) == identity(report));
        is_same_run && !reports.contains(report) && has_unretried_failure(report, &all)
    };
    let lost: Vec<_> = all.iter().filter(is_lost).cloned().collect();
    reports.extend(lost);
    Ok(reports)
}

/// Whether a report has a test that did not pass, and that no later try of its own leg has run again.
fn has_unretried_failure(report: &RunReport, all: &[RunReport]) -> bool {
    let problems = || report.tests.iter().filter(|test| test.outcome.is_problem());
    let covers = |other: &&RunReport| {
        (other.job, &other.attempt.leg) == (report.job, &report.attempt.leg)
            && problems().all(|test| other.tests.iter().any(|again| again.name == test.name))
    };
    let tries = |number| {
        all.iter()
            .filter(covers)
            .filter(|other| other.attempt.number == number)
            .count()
    };
    // Where the CI does not tell legs apart, a later try replaces this one only if it has as many
    // reports.
    let replaces = |later: &RunReport| {
        let then = report.attempt.number;
        let now = later.attempt.number;
        (now > then && tries(now) >= tries(then))
            || (later.is_resumed && later.selection == report.selection)
    };
    problems().next().is_some()
        && !all
            .iter()
            .filter(covers)
            .any(|other| other.started_at > report.started_at && replaces(other))
}

fn job_of(report: &RunReport) -> Job {
    report.job.unwrap_or(Job { index: 1, count: 1 })
}

/// Returns the values that all jobs of one run have in common.
fn identity(report: &RunReport) -> (usize, String, String, Option<String>, Option<String>) {
    let RunReport {
        selection,
        mode,
        run_id,
        checkout,
        ..
    } = report;
    (
        job_of(report).count,
        selection.clone(),
        mode.to_string(),
        run_id.clone(),
        checkout.commit.clone(),
    )
}

/// Merges the reports of a run's jobs. Of two for one job the later counts, but it hides no failure
/// of another leg.
///
/// A job that is missing, was cut short, or does not belong with the others is named in the
/// result's `interruption`.
pub fn merge(mut reports: Vec<RunReport>) -> Option<RunReport> {
    reports.sort_by(|a, b| a.started_at.cmp(&b.started_at));
    let mut latest = BTreeMap::new();
    let worst = |report: &RunReport| report.tests.iter().map(|test| test.outcome).max();
    for report in &reports {
        let kept = latest
            .entry((identity(report), job_of(report).index))
            .or_insert(report);
        if !has_unretried_failure(kept, &reports) || worst(report) >= worst(kept) {
            *kept = report;
        }
    }
    let mut votes = BTreeMap::<_, (usize, &str)>::new();
    for ((identity, _), report) in &latest {
        let (jobs, newest) = votes.entry(identity.clone()).or_default();
        *jobs += 1;
        *newest = (*newest).max(&report.started_at);
    }
    let main_group = votes.into_iter().max_by_key(|(_, votes)| *votes)?.0;
    let (own, other_groups): (Vec<_>, Vec<_>) = latest
        .values()
        .copied()
        .partition(|report| identity(report) == main_group);
    let first = *own.first()?;
    let count = main_group.0;
    if first.job.is_none() && other_groups.is_empty() {
        return Some(first.clone());
    }
    let describe = |report: &RunReport| {
        let run = report
            .run_id
            .as_ref()
            .map(|id| format!(" of run {id}"))
            .unwrap_or_default();
        let commit = report
            .checkout
            .commit
            .as_ref()
            .map(|commit| format!(" on commit {commit}"))
            .unwrap_or_default();
        format!(
            "selection {} in {} mode{run}{commit}",
            report.selection, report.mode
        )
    };
    let mismatched = other_groups.iter().map(|report| {
        format!(
            "job {} saw {}, but job {} saw {}",
            job_of(report),
            describe(report),
            job_of(first),
            describe(first)
        )
    });
    let cut = own.iter().filter_map(|report| {
        Some(format!(
            "job {}: {}",
            job_of(report),
            report.interruption.as_ref()?
        ))
    });
    let missing = (1..=count)
        .filter(|index| !latest.contains_key(&(main_group.clone(), *index)))
        .map(|index| format!("job {index}/{count} is missing"));
    let mut problems: Vec<_> = mismatched
        .chain(cut)
        .chain(missing)
        .take(MAX_PROBLEMS_NAMED)
        .collect();
    if !other_groups.is_empty() {
        problems.push(
            "the jobs of a run need the same commit, filters, configuration, test arguments and records, and a --run-id of their own".into(),
        );
    }
    let mut by_test = BTreeMap::<_, Vec<_>>::new();
    own.iter()
        .flat_map(|report| &report.tests)
        .for_each(|test| {
            by_test
                .entry((test.position, &test.name))
                .or_default()
                .push(test.clone())
        });
    let mut whole = RunReport {
        job: None,
        fails_on_flaky: own.iter().any(|report| report.fails_on_flaky),
        unowned_snapshots: own
            .iter()
            .map(|report| report.unowned_snapshots.clone())
            .max()?,
        started_at: own.iter().map(|report| report.started_at.clone()).min()?,
        milliseconds: own.iter().map(|report| report.milliseconds).max()?,
        interruption: (!problems.is_empty()).then(|| problems.join("; ")),
        tests: by_test
            .into_values()
            .filter_map(|parts| join(parts, count))
            .collect(),
        ..first.clone()
    };
    // A failure in another group still fails the run.
    let failures = other_groups
        .iter()
        .filter(|report| has_unretried_failure(report, &reports))
        .flat_map(|report| &report.tests);
    whole.tests.extend(
        failures
            .filter(|test| test.outcome == Outcome::Failed)
            .cloned(),
    );
    if first.job.is_some() {
        whole.judge_shared_assertions();
    }
    Some(whole)
}

/// Joins the results of one test, which come in the order of their jobs. Only a split test has
/// several.
fn join(mut parts: Vec<TestResult>, jobs: usize) -> Option<TestResult> {
    let part_results: Vec<_> = parts
        .iter_mut()
        .filter_map(|part| part.part.take())
        .collect();
    let is_whole = part_results.len() == jobs;
    let attempts = parts.iter().map(|part| part.attempts).max()?;
    let mut whole = parts.into_iter().reduce(|mut whole, part| {
        whole.absorb(part);
        whole
    })?;
    let Some(part_result) = part_results.into_iter().reduce(PartResult::and) else {
        return Some(whole);
    };
    let lacking = || TestError::incomplete("some of its blocks have no result");
    let verdict = if is_whole {
        part_result.judge()
    } else {
        part_result.judge_part().and_then(|()| Err(lacking()))
    };
    let regression = whole.measures.iter().find(|measure| measure.is_regression);
    whole.note = regression
        .map(|measure| format!("regression: {measure}"))
        .or(part_result.never_ran().filter(|_| verdict.is_ok()));
    whole.attempts = attempts;
    if let Some(error) = verdict
        .err()
        .filter(|error| error.outcome() >= whole.outcome && !whole.is_input_error)
    {
        whole.outcome = error.outcome();
        whole.reason = Some(error.to_string());
    }
    Some(whole)
}
