//! The scheduler.

mod attempt;
mod context;
mod history;
mod measuring;
mod result;

use std::{
    collections::HashMap, env, fmt, num::NonZeroUsize, path::PathBuf, sync::Arc, thread::available_parallelism,
    time::Duration,
};

use chaintape_core::Secrets;
use chaintape_store::{Store, StoreError};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::history::History;
pub use self::{
    context::TestContext,
    result::{Outcome, RunReport, TestResult},
};
use crate::{Job, Mode, Selected, SnapshotMode, Suite, Test, Upstreams};

/// How to run tests.
#[derive(Debug, Clone)]
pub struct RunOptions {
    /// The mode of every test that names none.
    pub mode: Mode,
    /// How many tests run at once.
    pub jobs: NonZeroUsize,
    /// Start no more tests after one has not passed.
    pub fail_fast: bool,
    /// In place of each test's own.
    pub retry: Option<u32>,
    /// In place of each test's own.
    pub timeout: Option<Duration>,
    /// The limit of the whole run.
    pub global_timeout: Option<Duration>,
    /// How often the selection is run.
    pub loop_count: u64,
    /// Leave out what passed in the last run, and in the runs that it resumed.
    pub resume: bool,
    /// The same for all jobs of one run.
    pub run_id: Option<String>,
    /// Start each measure's baseline afresh, from this run.
    pub accepts_measures: bool,
    /// In record mode, add to cassettes.
    pub append: bool,
    /// In fork mode, record what forks ask their upstreams.
    pub record_forks: bool,
    /// Fail a test whose fork's program is missing, instead of skipping it.
    pub require_forks: bool,
    /// What to do about changed snapshots.
    pub snapshots: SnapshotMode,
    /// Variables for every test's processes.
    pub test_arguments: Vec<(String, String)>,
    /// A folder to search for programs before `PATH`.
    pub path_prefix: Option<PathBuf>,
    /// Leave each attempt's temporary folder.
    pub keep_temp: bool,
    /// Keep the output of tests that pass, too.
    pub keep_output: bool,
    /// The live transports.
    pub upstreams: Upstreams,
    /// Where results are kept.
    pub store: Option<Store>,
    /// Cancel it to stop the run cleanly.
    pub interrupt: CancellationToken,
}

impl RunOptions {
    /// Every test once, one for each core, with no store.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            jobs: available_parallelism().unwrap_or(NonZeroUsize::MIN),
            fail_fast: false,
            retry: None,
            timeout: None,
            global_timeout: None,
            loop_count: 1,
            resume: false,
            run_id: None,
            accepts_measures: false,
            append: false,
            record_forks: false,
            require_forks: false,
            snapshots: SnapshotMode::from_env(),
            test_arguments: Vec::new(),
            path_prefix: None,
            keep_temp: false,
            keep_output: false,
            upstreams: Upstreams::default(),
            store: None,
            interrupt: CancellationToken::new(),
        }
    }
}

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
    options: RunOptions,
    job: Option<Job>,
    stop: CancellationToken,
    /// The cassettes that several tests name.
    shared_cassettes: HashMap<PathBuf, Mutex<()>>,
    ambient_secrets: Secrets,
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
    let run = Arc::new(Run {
        suite,
        options,
        job: selected.job,
        stop,
        shared_cassettes,
        ambient_secrets,
        on_event: Box::new(on_event),
    });
    let mut scheduler = Scheduler { run: run.clone(), tests: &selected.tests, results, history, has_failed: false };

    let deadline = async {
        sleep(run.options.global_timeout.unwrap_or(Duration::MAX)).await;
        run.stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = scheduler.run_all() => {}
        () = deadline => {}
    }
    let cause =
        if run.options.interrupt.is_cancelled() { "it was interrupted" } else { "it reached its global timeout" };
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
        self.run.stop.is_cancelled() || (self.has_failed && self.run.options.fail_fast)
    }

    async fn run_all(&mut self) {
        for iteration in 1..=self.run.options.loop_count {
            let (mut running, mut has_work) = (JoinSet::new(), false);
            for (index, &test) in self.tests.iter().enumerate() {
                while running.len() >= self.run.options.jobs.get() {
                    self.collect(&mut running, iteration).await;
                }
                if self.is_over() {
                    break;
                }
                has_work |= test.skip.is_none();
                // A merge needs what a part has found, and not only that it passed.
                let is_part = self.run.job.is_some() && test.kind.splits();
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
        self.has_failed |= result.outcome >= Outcome::Error;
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
    mistyped.filter_map(|outlet| crate::config::expand(outlet.url.as_ref()?).ok()).for_each(|text| secrets.add(&text));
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
