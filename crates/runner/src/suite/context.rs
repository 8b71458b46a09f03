//! What one attempt of a test can use, and the cleaning up after it.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_checks::Runs;
use chaintape_core::{Chain, Endpoint, Secrets, text::shorten};
use chaintape_forks::{Process, ProcessSpec, Remote};
use chaintape_vcr::RecordMode;
use futures::future::join_all;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::{self, MappedMutexGuard, MutexGuard};

use crate::{
    ForkSettings, Host, Job, Mode, PartResult, Routes, RunOptions, Setup, TestEnvironment,
    TestError, TestSpec, Upstream,
    suite::{inputs::Files, measure::is_name, secrets::project_secrets},
    variables::expand,
};

/// How much of each stream a result keeps.
const KEPT_OUTPUT_BYTES: usize = 64 << 10;
const MAX_MEASURES: usize = 1000;
const MAX_POINTS: usize = 10_000;

/// The state that all attempts of one run share.
#[derive(Debug)]
pub(crate) struct SharedState {
    pub(crate) root: PathBuf,
    pub(crate) hosts: BTreeMap<String, Host>,
    pub(crate) forks: HashMap<Chain, (ForkSettings, Upstream)>,
    pub(crate) options: RunOptions,
    pub(crate) job: Option<Job>,
    /// A lock for each cassette that several tests name.
    pub(crate) shared_cassettes: HashMap<PathBuf, sync::Mutex<()>>,
    pub(crate) ambient_secrets: Secrets,
    pub(crate) files: Files,
}

/// What one attempt of a test can use. Whatever it starts through this is stopped when the attempt ends.
#[derive(Debug)]
pub struct TestContext {
    run: Arc<SharedState>,
    test: TestSpec,
    /// Whether every job runs a part of the test.
    splits: bool,
    mode: Mode,
    temp: TempDir,
    environment: sync::Mutex<Option<TestEnvironment>>,
    fork: sync::Mutex<Option<TestEnvironment>>,
    processes: Mutex<Vec<(String, Process)>>,
    log: Mutex<String>,
    secrets: Mutex<Secrets>,
    points: Mutex<BTreeMap<String, Vec<f64>>>,
    part: Mutex<Option<PartResult>>,
    runs: Mutex<Vec<Runs>>,
}

impl TestContext {
    pub(crate) fn new(
        run: Arc<SharedState>,
        test: &TestSpec,
        splits: bool,
    ) -> Result<Self, TestError> {
        let mut temp = tempfile::Builder::new()
            .prefix("chaintape-")
            .tempdir()
            .map_err(TestError::incomplete)?;
        temp.disable_cleanup(run.options.keep_temp);
        let has_only_stubs = test.cassette.is_none() && !test.stubs.is_empty();
        let mode = match test.mode.unwrap_or(run.options.mode) {
            Mode::Fixture | Mode::Record | Mode::Fork if has_only_stubs => Mode::Mock,
            mode => mode,
        };
        Ok(Self {
            run,
            test: test.clone(),
            splits,
            mode,
            temp,
            environment: sync::Mutex::default(),
            fork: sync::Mutex::default(),
            processes: Mutex::default(),
            log: Mutex::default(),
            secrets: Mutex::default(),
            points: Mutex::default(),
            part: Mutex::default(),
            runs: Mutex::default(),
        })
    }

    /// The settings of the test.
    pub fn test(&self) -> &TestSpec {
        &self.test
    }

    /// The mode of this attempt.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The folder that the configuration's paths are relative to.
    pub fn root(&self) -> &Path {
        &self.run.root
    }

    /// The job that this run is, if the suite is split over several.
    pub fn job(&self) -> Option<Job> {
        self.run.job
    }

    /// Emits one point of a measure.
    pub fn measure(&self, name: &str, value: f64) -> Result<(), TestError> {
        let mut points = self.points.lock();
        if !is_name(name) || value.is_nan() || value.abs() > 1e100 {
            let shown = shorten(name, 100);
            return Err(TestError::Failed(format!(
                "the measure `{shown}` needs a name of letters, digits and `_.-`, and a plain number"
            )));
        }
        points.entry(name.into()).or_default().push(value);
        let is_within = points.len() <= MAX_MEASURES && points[name].len() <= MAX_POINTS;
        is_within.then_some(()).ok_or_else(|| {
            TestError::Failed(format!(
                "a test has at most {MAX_MEASURES} measures, of {MAX_POINTS} points each"
            ))
        })
    }

    pub(crate) fn keep_part(&self, part: PartResult) {
        *self.part.lock() = Some(part);
    }

    pub(crate) fn allows_unexercised(&self) -> bool {
        self.run.options.allow_unexercised
    }

    pub(crate) fn count_runs(&self, runs: &[Runs]) {
        Runs::add_all(&mut self.runs.lock(), runs);
    }

    pub(crate) fn take_findings(
        &self,
    ) -> (BTreeMap<String, Vec<f64>>, Option<PartResult>, Vec<Runs>) {
        (
            std::mem::take(&mut self.points.lock()),
            self.part.lock().take(),
            std::mem::take(&mut self.runs.lock()),
        )
    }

    /// Returns the configured host with this name, for a [`ProcessSpec`].
    pub fn host(&self, name: &str) -> Result<Remote, TestError> {
        let host = self
            .run
            .hosts
            .get(name)
            .ok_or_else(|| TestError::Input(format!("there is no [hosts.{name}]")))?;
        host.remote(self.root())
            .map_err(|variable| TestError::Input(format!("the variable {variable} is not set")))
    }

    /// An empty folder for this attempt.
    pub fn temp_dir(&self) -> &Path {
        self.temp.path()
    }

    /// The variables that every process of the test gets: the run's test arguments, the mode and
    /// the temporary folder.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let own = [
            ("CHAINTAPE_TEST_MODE", self.mode.to_string()),
            ("CHAINTAPE_TEMP", self.temp_dir().display().to_string()),
        ];
        self.run
            .options
            .test_arguments
            .iter()
            .cloned()
            .chain(own.map(|(name, value)| (name.into(), value)))
            .collect()
    }

    /// Whether the test has a cassette, stubs or an upstream to use in this mode.
    pub(crate) fn names_a_service(&self) -> bool {
        let TestSpec {
            cassette,
            stubs,
            upstream,
            ..
        } = &self.test;
        cassette.is_some()
            || !stubs.is_empty()
            || (upstream.url.is_some() && matches!(self.mode, Mode::Live | Mode::Record))
    }

    fn setup(&self, mode: Mode) -> Setup {
        let test = &self.test;
        let options = &self.run.options;
        let is_part = self.run.job.is_some() && self.splits;
        Setup {
            cassette: test.cassette.clone(),
            record_mode: if is_part || options.append {
                RecordMode::Append
            } else {
                RecordMode::Replace
            },
            shares_cassette: test
                .cassette
                .as_ref()
                .is_some_and(|cassette| self.run.shared_cassettes.contains_key(cassette)),
            upstream: test.upstream.clone(),
            genesis: test.genesis.clone(),
            stubs: test.stubs.clone(),
            upstreams: options.upstreams.clone(),
            ..Setup::in_mode(test.chain.unwrap_or(Chain::Ethereum), mode)
        }
    }

    /// The test's cassette, service or stubs, started on first use. In fork mode it is the cassette if that exists.
    pub async fn environment(&self) -> Result<MappedMutexGuard<'_, TestEnvironment>, TestError> {
        self.environment_with(None).await
    }

    pub(crate) async fn environment_with(
        &self,
        routes: Option<Routes>,
    ) -> Result<MappedMutexGuard<'_, TestEnvironment>, TestError> {
        let mut slot = self.environment.lock().await;
        let mode = match self.mode {
            Mode::Mock if self.test.stubs.is_empty() => {
                return Err(TestError::Skipped("it has no stubs for mock mode".into()));
            }
            Mode::Fork
                if self
                    .test
                    .cassette
                    .as_ref()
                    .is_some_and(|cassette| cassette.exists()) =>
            {
                Mode::Fixture
            }
            Mode::Fork => Mode::Live,
            mode => mode,
        };
        let environment = match slot.take() {
            Some(environment) => environment,
            None => {
                TestEnvironment::start(&Setup {
                    routes,
                    ..self.setup(mode)
                })
                .await?
            }
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(environment)))
    }

    /// Starts a fresh fork of the test's chain, at `block` or else at the configured one. The fork
    /// has a cassette of its own, next to the test's.
    pub async fn fork(
        &self,
        block: Option<u64>,
    ) -> Result<MappedMutexGuard<'_, TestEnvironment>, TestError> {
        let mut setup = self.setup(Mode::Fork);
        let (settings, upstream) = self
            .run
            .forks
            .get(&setup.chain)
            .cloned()
            .unwrap_or_default();
        setup.fork = settings;
        setup.fork.block = block.or(setup.fork.block);
        setup.upstream = if upstream.url.is_none() && setup.upstream.provider.is_none() {
            setup.upstream
        } else {
            upstream
        };
        setup.records_fork = self.run.options.record_forks;
        setup.cassette = setup.cassette.map(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            path.with_file_name(
                name.split_once('.')
                    .map_or(format!("{name}.fork"), |(stem, rest)| {
                        format!("{stem}.fork.{rest}")
                    }),
            )
        });
        let mut slot = self.fork.lock().await;
        let started = match slot.as_mut() {
            Some(environment) => environment.start_fork(&setup.fork).await,
            None => TestEnvironment::start(&setup)
                .await
                .map(|environment| *slot = Some(environment)),
        };
        started.map_err(|error| match error {
            TestError::Skipped(reason) if self.run.options.require_forks => {
                TestError::Failed(reason)
            }
            error => error,
        })?;
        MutexGuard::try_map(slot, Option::as_mut)
            .map_err(|_| TestError::incomplete("the fork is gone"))
    }

    /// Expands the `${VARIABLES}` in `text`, which is the value of the variable `name`. Anything
    /// that looks like an API key is kept out of reports.
    pub fn expand(&self, name: &str, text: &str) -> Result<String, TestError> {
        let expanded = expand(text)
            .map_err(|name| TestError::Input(format!("the variable {name} is not set")))?;
        if let Ok(url) = expanded.parse::<Endpoint>() {
            self.secrets.lock().extend(&url.secrets());
        }
        self.secrets.lock().add_variable(name, &expanded);
        Ok(expanded)
    }

    /// Keeps out of reports the API keys in a command, and in the project files that it may read.
    pub(crate) fn hide_keys_of(&self, command: &[String], cwd: Option<&Path>) {
        let mut secrets = self.secrets.lock();
        secrets.add_command(command);
        // Any argument may name another project for Forge, as `--root` does.
        let named = command
            .iter()
            .flat_map(|word| word.split([' ', '=', ';']))
            .filter(|word| !word.is_empty());
        let folder = self.root().join(cwd.unwrap_or(Path::new("")));
        let folders = named
            .map(|word| folder.join(word))
            .chain(cwd.map(|_| folder.clone()));
        folders
            .filter(|folder| folder.is_dir())
            .for_each(|folder| secrets.extend(&project_secrets(&folder)));
    }

    /// Describes a process that runs `command` in `cwd`, which is relative to the root.
    pub fn process(
        &self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
        cwd: Option<&Path>,
    ) -> ProcessSpec {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders: Vec<PathBuf> = self
            .run
            .options
            .path_prefix
            .iter()
            .cloned()
            .chain(env::split_paths(&path))
            .collect();
        let env = vec![
            (
                "PATH".into(),
                Some(env::join_paths(folders).unwrap_or(path)),
            ),
            ("RPC_HEADER".into(), None),
        ];
        ProcessSpec {
            env,
            folder: Some(cwd.map_or(self.root().to_owned(), |cwd| self.root().join(cwd))),
            ..ProcessSpec::new(command)
        }
    }

    /// Starts a process, whose output is shown under `label` if the test fails.
    pub fn spawn(&self, label: &str, spec: &ProcessSpec) -> Result<Process, TestError> {
        let process = Process::spawn(spec).map_err(TestError::incomplete)?;
        self.processes
            .lock()
            .push((label.to_owned(), process.clone()));
        Ok(process)
    }

    /// Adds a line to what is shown if the test fails.
    pub fn log(&self, line: impl std::fmt::Display) {
        self.log.lock().push_str(&format!("{line}\n"));
    }

    /// Returns `text` without any secret that the run knows of.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let mut secrets = self.run.options.upstreams.secrets();
        secrets.extend(&self.run.ambient_secrets);
        secrets.extend(&self.secrets.lock());
        String::from_utf8_lossy(&secrets.scrub_data(text.as_bytes())).into_owned()
    }

    pub(crate) async fn has_missed_history(&self) -> bool {
        self.environment
            .lock()
            .await
            .as_ref()
            .is_some_and(TestEnvironment::has_missed_history)
    }

    /// Stops the processes and ends the environments. It fails if one of those left a request
    /// unanswered.
    pub(crate) async fn clean_up(&self, has_passed: bool) -> Result<(), TestError> {
        let processes = self.processes.lock().clone();
        join_all(processes.iter().map(|(_, process)| process.stop())).await;
        let mut outcome = Ok(());
        for slot in [&self.fork, &self.environment] {
            if let Some(environment) = slot.lock().await.take() {
                let ended = environment.end(has_passed && outcome.is_ok()).await;
                outcome = outcome.and(ended);
            }
        }
        outcome
    }

    pub(crate) fn peak_memory(&self) -> u64 {
        self.processes
            .lock()
            .iter()
            .map(|(_, process)| process.peak_memory())
            .max()
            .unwrap_or(0)
    }

    /// Returns the attempt's log, and the tail of each process's output.
    pub(crate) fn output(&self) -> String {
        let mut text = self.scrub(&self.log.lock());
        for (label, process) in self.processes.lock().iter() {
            let output = process.output();
            for (stream, bytes) in [("stdout", output.stdout), ("stderr", output.stderr)]
                .into_iter()
                .filter(|(_, bytes)| !bytes.is_empty())
            {
                // Scrubbed before it is cut, or half a key could remain.
                let whole = self.scrub(&String::from_utf8_lossy(&bytes));
                let kept = &whole
                    [whole.ceil_char_boundary(whole.len().saturating_sub(KEPT_OUTPUT_BYTES))..];
                let cut = if kept.len() < whole.len() {
                    "...\n"
                } else {
                    ""
                };
                text += &format!(
                    "--- {} ---\n{cut}{}\n",
                    format!("{label} {stream}").trim(),
                    kept.trim_end()
                );
            }
        }
        text
    }
}
