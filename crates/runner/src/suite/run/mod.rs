//! The scheduler, which runs the selected tests concurrently and collects their results.

mod attempt;
mod measuring;
mod result;
mod stored_run;

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use chaintape_core::Outcome;
use chaintape_store::StoreError;
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::stored_run::StoredRun;
use crate::{
    Checkout, Mode, RunOptions, Selected, SnapshotMode, Suite, Test,
    suite::{context::SharedState, inputs::Files, secrets::ambient_secrets},
    unowned_snapshots,
};

pub use self::result::{RunReport, TestResult};

/// The reason of a test that was skipped because the run stopped.
const STOPPED: &str = "the run was stopped";

/// Something that happened during a run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An attempt has taken another minute.
    Slow(&'a Test),
    /// An attempt failed, and another follows.
    Retrying(&'a TestResult),
    /// A test has its outcome for this iteration.
    Finished(&'a TestResult),
    /// The store failed. The run goes on without it.
    StoreFailed(&'a StoreError),
}

/// What the attempts of a run share.
struct Run {
    suite: Arc<Suite>,
    shared: Arc<SharedState>,
    stop: CancellationToken,
    on_event: Box<dyn Fn(Event<'_>) + Send + Sync>,
}

impl Run {
    fn has_timed_out(&self) -> bool {
        self.stop.is_cancelled() && !self.shared.options.interrupt.is_cancelled()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}

/// Runs the selected tests of a suite. The error is a store that fails before any test has run.
pub async fn run(
    suite: Arc<Suite>,
    selected: &Selected<'_>,
    options: RunOptions,
    on_event: impl Fn(Event<'_>) + Send + Sync + 'static,
) -> Result<RunReport, StoreError> {
    let started = Instant::now();
    let has_commands = selected
        .tests
        .iter()
        .any(|test| test.kind.outside_inputs().is_some());
    let is_kept = options.store.is_some() || selected.job.is_some();
    let checkout = || {
        if is_kept {
            Checkout::of(&suite.root, has_commands)
        } else {
            Checkout::default()
        }
    };
    let unowned = if options.fail_on_unowned_snapshots {
        unowned_snapshots(&suite)
    } else {
        Vec::new()
    };
    let mut report = RunReport {
        version: 1,
        mode: options.mode,
        job: selected.job,
        run_id: options.run_id.clone(),
        selection: stored_run::with_arguments(&selected.digest, &options),
        started_at: format!("{:.3}", Timestamp::now()),
        milliseconds: 0,
        interruption: None,
        checkout: checkout(),
        attempt: options.attempt.clone(),
        is_resumed: options.resume,
        allows_unexercised: options.allow_unexercised,
        allows_empty: options.allow_empty,
        fails_on_flaky: options.fail_on_flaky,
        unowned_snapshots: unowned
            .iter()
            .map(|path| suite.relative(path).display().to_string())
            .collect(),
        tests: Vec::new(),
    };
    let stored_run = match options.store.clone() {
        Some(store) => {
            Some(StoredRun::begin(store, &suite, &selected.tests, &options, &report).await?)
        }
        None => None,
    };
    let results = selected
        .tests
        .iter()
        .map(|test| TestResult::skipped(&suite, test, STOPPED))
        .collect();
    let stop = options.interrupt.child_token();
    let shared_cassettes = shared_cassettes(&suite);
    let ambient_secrets = ambient_secrets(&suite, &options.test_arguments);
    let root = suite.root.clone();
    let files = Files::new(&root);
    let shared = Arc::new(SharedState {
        root,
        hosts: suite.hosts.clone(),
        forks: suite.forks.clone(),
        options,
        job: selected.job,
        shared_cassettes,
        ambient_secrets,
        files,
    });
    let run = Arc::new(Run {
        suite: suite.clone(),
        shared,
        stop,
        on_event: Box::new(on_event),
    });
    let mut scheduler = Scheduler {
        run: run.clone(),
        tests: &selected.tests,
        results,
        stored_run,
        has_failed: false,
    };

    let deadline = async {
        sleep(run.shared.options.global_timeout.unwrap_or(Duration::MAX)).await;
        run.stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = scheduler.run_all() => {}
        () = deadline => {}
    }
    let cause = if run.has_timed_out() {
        "it reached its global timeout"
    } else {
        "it was interrupted"
    };
    report.interruption = run.stop.is_cancelled().then(|| cause.into());
    report.milliseconds = started.elapsed().as_millis() as u64;
    report.tests = scheduler.results;
    for (result, test) in report
        .tests
        .iter_mut()
        .zip(&selected.tests)
        .filter(|_| run.has_timed_out())
    {
        if result.was_stopped() && test.skip.is_none() {
            result.outcome = Outcome::Error;
            result.reason = Some("the global timeout came before it began".into());
        }
    }
    if report.job.is_none() {
        report.judge_shared_assertions();
    }
    // The run itself may have written snapshots and cassettes.
    if run.shared.options.snapshots == SnapshotMode::Update
        || run.shared.options.mode == Mode::Record
    {
        report.checkout = checkout();
    }
    let positions: HashMap<_, _> = run
        .suite
        .tests
        .iter()
        .enumerate()
        .map(|(position, test)| (&test.name, position))
        .collect();
    report
        .tests
        .iter_mut()
        .for_each(|test| test.position = positions.get(&test.name).copied().unwrap_or_default());
    if let Some(stored_run) = scheduler.stored_run
        && let Err(error) = stored_run.finish(&report).await
    {
        (run.on_event)(Event::StoreFailed(&error));
    }
    Ok(report)
}

struct Scheduler<'a> {
    run: Arc<Run>,
    tests: &'a [&'a Test],
    results: Vec<TestResult>,
    stored_run: Option<StoredRun>,
    has_failed: bool,
}

impl Scheduler<'_> {
    fn is_over(&self) -> bool {
        self.run.stop.is_cancelled() || (self.has_failed && self.run.shared.options.fail_fast)
    }

    async fn run_all(&mut self) {
        for iteration in 1..=self.run.shared.options.loop_count {
            let mut running = JoinSet::new();
            let mut has_work = false;
            for (index, &test) in self.tests.iter().enumerate() {
                while running.len() >= self.run.shared.options.jobs.get() {
                    self.collect(&mut running, iteration).await;
                }
                if self.is_over() {
                    break;
                }
                has_work |= test.skip.is_none();
                // A merge needs the findings of a split test's part, so that is never skipped.
                let is_part = self.run.shared.job.is_some() && test.kind.splits();
                let earlier = self.stored_run.as_ref().and_then(|stored_run| {
                    stored_run.pass_of(test, iteration, &self.run.shared.files)
                });
                if let Some(TestResult { checks, inputs, .. }) =
                    earlier.filter(|_| !is_part).cloned()
                {
                    let skipped =
                        TestResult::skipped(&self.run.suite, test, "it passed before --resume");
                    self.results[index].absorb(TestResult {
                        passed_earlier: true,
                        checks,
                        inputs,
                        ..skipped
                    });
                    continue;
                }
                let run = self.run.clone();
                let test = test.clone();
                running.spawn(async move { (index, attempt::execute(run, &test).await) });
            }
            while !running.is_empty() {
                self.collect(&mut running, iteration).await;
            }
            if self.is_over() || !has_work {
                break;
            }
        }
    }

    async fn collect(&mut self, running: &mut JoinSet<(usize, TestResult)>, iteration: u64) {
        let (index, result) = match running.join_next().await {
            Some(Ok(finished)) => finished,
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => return,
        };
        if let Some(stored_run) = self
            .stored_run
            .as_ref()
            .filter(|_| result.outcome != Outcome::Skipped)
            && let Err(error) = stored_run.add(self.tests[index], iteration, &result).await
        {
            (self.run.on_event)(Event::StoreFailed(&error));
            self.stored_run = None;
        }
        (self.run.on_event)(Event::Finished(&result));
        self.has_failed |= result.outcome.is_problem();
        self.results[index].absorb(result);
    }
}

fn shared_cassettes(suite: &Suite) -> HashMap<PathBuf, Mutex<()>> {
    let mut users = HashMap::<&PathBuf, usize>::new();
    suite
        .tests
        .iter()
        .filter_map(|test| test.cassette.as_ref())
        .for_each(|cassette| *users.entry(cassette).or_default() += 1);
    users
        .into_iter()
        .filter(|(_, users)| *users > 1)
        .map(|(cassette, _)| (cassette.clone(), Mutex::new(())))
        .collect()
}
