//! The scheduler.

mod attempt;
mod history;
mod measuring;
mod result;

use std::{collections::HashMap, env, fmt, path::PathBuf, sync::Arc, time::Duration};

use chaintape_core::{Outcome, Secrets};
use chaintape_store::StoreError;
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::history::History;
use crate::{RunOptions, Selected, Suite, Test, context::Surroundings};

pub use self::result::{RunReport, TestResult};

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
    shared: Arc<Surroundings>,
    stop: CancellationToken,
    on_event: Box<dyn Fn(Event<'_>) + Send + Sync>,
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
    let mut report = RunReport {
        version: 1,
        mode: options.mode,
        job: selected.job,
        run_id: options.run_id.clone(),
        selection: history::with_arguments(&selected.digest, &options),
        started_at: format!("{:.3}", Timestamp::now()),
        milliseconds: 0,
        interruption: None,
        tests: Vec::new(),
    };
    let history = match options.store.clone() {
        Some(store) => Some(History::begin(store, &suite, &selected.tests, &options, &report).await?),
        None => None,
    };
    let results = selected.tests.iter().map(|test| TestResult::skipped(&suite, test, "the run was stopped")).collect();
    let (stop, shared_cassettes) = (options.interrupt.child_token(), shared_cassettes(&suite));
    let ambient_secrets = ambient_secrets(&suite, &options.test_arguments);
    let (root, hosts, forks) = (suite.root.clone(), suite.hosts.clone(), suite.forks.clone());
    let shared =
        Arc::new(Surroundings { root, hosts, forks, options, job: selected.job, shared_cassettes, ambient_secrets });
    let run = Arc::new(Run { suite, shared, stop, on_event: Box::new(on_event) });
    let mut scheduler = Scheduler { run: run.clone(), tests: &selected.tests, results, history, has_failed: false };

    let deadline = async {
        sleep(run.shared.options.global_timeout.unwrap_or(Duration::MAX)).await;
        run.stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = scheduler.run_all() => {}
        () = deadline => {}
    }
    let cause = if run.shared.options.interrupt.is_cancelled() {
        "it was interrupted"
    } else {
        "it reached its global timeout"
    };
    report.interruption = run.stop.is_cancelled().then(|| cause.into());
    (report.milliseconds, report.tests) = (started.elapsed().as_millis() as u64, scheduler.results);
    let positions: HashMap<_, _> =
        run.suite.tests.iter().enumerate().map(|(position, test)| (&test.name, position)).collect();
    report.tests.iter_mut().for_each(|test| test.position = positions.get(&test.name).copied().unwrap_or_default());
    if let Some(history) = scheduler.history
        && let Err(error) = history.finish(&report).await
    {
        (run.on_event)(Event::StoreFailed(&error));
    }
    Ok(report)
}

struct Scheduler<'a> {
    run: Arc<Run>,
    tests: &'a [&'a Test],
    results: Vec<TestResult>,
    history: Option<History>,
    has_failed: bool,
}

impl Scheduler<'_> {
    fn is_over(&self) -> bool {
        self.run.stop.is_cancelled() || (self.has_failed && self.run.shared.options.fail_fast)
    }

    async fn run_all(&mut self) {
        for iteration in 1..=self.run.shared.options.loop_count {
            let (mut running, mut has_work) = (JoinSet::new(), false);
            for (index, &test) in self.tests.iter().enumerate() {
                while running.len() >= self.run.shared.options.jobs.get() {
                    self.collect(&mut running, iteration).await;
                }
                if self.is_over() {
                    break;
                }
                has_work |= test.skip.is_none();
                // A merge needs what a part has found, and not only that it passed.
                let is_part = self.run.shared.job.is_some() && test.kind.splits();
                if !is_part && self.history.as_ref().is_some_and(|history| history.has_passed(test, iteration)) {
                    let skipped = TestResult::skipped(&self.run.suite, test, "it passed before --resume");
                    self.results[index].absorb(TestResult { passed_earlier: true, ..skipped });
                    continue;
                }
                let (run, test) = (self.run.clone(), test.clone());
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
        if let Some(history) = self.history.as_ref().filter(|_| result.outcome != Outcome::Skipped)
            && let Err(error) = history.add(self.tests[index], iteration, &result).await
        {
            (self.run.on_event)(Event::StoreFailed(&error));
            self.history = None;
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
    users.into_iter().filter(|(_, users)| *users > 1).map(|(cassette, _)| (cassette.clone(), Mutex::new(()))).collect()
}

/// The keys in this process's environment, which every test inherits and may print.
fn ambient_secrets(suite: &Suite, test_arguments: &[(String, String)]) -> Secrets {
    let mut secrets = Secrets::default();
    let mut upstreams: Vec<_> = suite
        .forks
        .values()
        .map(|(_, upstream)| upstream)
        .chain(suite.tests.iter().map(|test| &test.upstream))
        .collect();
    let outlets: Vec<_> = suite
        .alerts
        .webhooks()
        .map(|(_, webhook)| webhook)
        .chain(suite.influxdb.iter().map(|influx| influx.upstream()))
        .collect();
    // One that is no URL has no parts to tell apart.
    let mistyped = outlets.iter().filter(|outlet| outlet.endpoint().is_err());
    mistyped
        .filter_map(|outlet| crate::variables::expand(outlet.url.as_ref()?).ok())
        .for_each(|text| secrets.add(&text));
    upstreams.extend(&outlets);
    upstreams.dedup();
    upstreams
        .iter()
        .filter_map(|upstream| upstream.endpoint().ok())
        .for_each(|endpoint| secrets.extend(&endpoint.secrets()));
    let inherited =
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    inherited.chain(test_arguments.iter().cloned()).for_each(|(name, value)| secrets.add_variable(&name, &value));
    secrets
}
