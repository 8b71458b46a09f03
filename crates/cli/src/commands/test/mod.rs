//! `chaintape test`, which runs the tests of the configuration.

pub(super) mod display;
pub(super) mod select;

use std::{
    env, fs, process,
    sync::Arc,
    time::{Duration, Instant},
};

use chaintape_core::text::{count, printable};
use chaintape_runner::{
    Mode, RunOptions, RunReport, SnapshotMode, Suite, Upstreams, unowned_snapshots,
};
use chaintape_store::Store;
use chaintape_vcr::LiveOptions;
use clap::ValueEnum;

use self::{
    display::{Ticker, write_report},
    select::{RunId, SelectArgs, list},
};
use super::outputs::{OutputArgs, publish};
use crate::{
    args::positive,
    child::Signals,
    common::Common,
    exit::{Exit, Problem},
    project::{load_records, load_suite, open_store},
    terminal::{note, output, output_json},
};

const SAME_SIGNAL_WITHIN: Duration = Duration::from_millis(300);

/// Run the tests that the configuration declares
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  chaintape test 'backtest && /slow' --retry 2 --junit junit.xml"
)]
pub(crate) struct Args {
    /// List the selected tests, and run none
    #[arg(short, long)]
    list: bool,
    /// List the selected tests as file, title and tags between tabs
    #[arg(long, help_heading = "Selection")]
    list_tsv: bool,
    /// Where answers come from: fixture, record, live, fork or mock [default: the configuration's, else fixture]
    #[arg(long)]
    mode: Option<Mode>,
    /// With --mode record: add to the cassettes
    #[arg(long, help_heading = "Source")]
    append: bool,
    /// With --mode fork: record each fork, so that from then on it starts offline
    #[arg(long, help_heading = "Source")]
    record_forks: bool,
    /// Fail a test whose fork's program is not installed, instead of skipping it
    #[arg(long, help_heading = "Source")]
    require_forks: bool,
    /// The most HTTP requests per second to each provider
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Provider")]
    rps: Option<f64>,
    /// Start no more tests after a failure
    #[arg(long)]
    fail_fast: bool,
    /// Try a failed test up to N more times; a pass then is flaky
    #[arg(long, value_name = "N")]
    retry: Option<u32>,
    /// Exit with 1 if a test is flaky
    #[arg(long, help_heading = "Running")]
    fail_on_flaky: bool,
    /// The limit of each attempt [default: the test's own, else 600]
    #[arg(long, value_name = "SECONDS", alias = "test-timeout", value_parser = positive, help_heading = "Running")]
    timeout: Option<f64>,
    /// The limit of the whole run
    #[arg(long, value_name = "SECONDS", value_parser = positive, help_heading = "Running")]
    global_timeout: Option<f64>,
    /// Run the selection N times
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        hide_default_value = true,
        help_heading = "Running"
    )]
    loop_count: u64,
    /// Run the selection until a test fails
    #[arg(long = "loop", conflicts_with = "loop_count", help_heading = "Running")]
    forever: bool,
    /// Leave out what passed in the last run
    #[arg(short, long, help_heading = "Running")]
    resume: bool,
    /// Accept the output of passing tests as their snapshots
    #[arg(long)]
    update_snapshots: bool,
    /// What to do about snapshots that no test owns
    #[arg(
        long,
        value_name = "ACTION",
        default_value = "warn",
        help_heading = "Snapshots and measures"
    )]
    unowned_snapshots: Unowned,
    /// Exit with 0 if nothing is selected, as for a job with no share
    #[arg(long, help_heading = "Selection")]
    allow_empty: bool,
    /// Accept a check, assertion or override that ran on nothing, beside others that held
    #[arg(long, help_heading = "Running")]
    allow_unexercised: bool,
    /// A variable for every test's processes
    #[arg(short = 'a', long, value_name = "NAME=VALUE", help_heading = "Running")]
    test_arg: Vec<String>,
    /// Leave each test's temporary folder
    #[arg(long, help_heading = "Running")]
    keep_temp: bool,
    /// Start each measure's baseline afresh from this run, after a change that is meant
    #[arg(long, help_heading = "Snapshots and measures")]
    accept_measures: bool,
    #[command(flatten)]
    run_id: RunId,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Unowned {
    Warn,
    Ignore,
    Fail,
    Delete,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let selection = args.select.selection()?;
    let suite = Arc::new(load_suite(common)?);
    let selected = selection.apply(
        &suite,
        &load_records(&suite, args.select.records.as_deref())?,
    );
    selected
        .warnings
        .iter()
        .for_each(|warning| note(format_args!("warning: {}", printable(warning))));
    if selected.held_back > 0 && !common.quiet {
        note(format_args!(
            "note: the default_filter holds back {}; ask for them by tag, or give --all",
            count(selected.held_back, "test")
        ));
    }
    let when_empty = if args.allow_empty {
        Exit::Success
    } else {
        Exit::NothingChecked
    };
    if selected.tests.is_empty() {
        note("no test is selected; `chaintape test --list --all` shows them all");
    }
    if args.list || args.list_tsv {
        list(&suite, &selected.tests, args.list_tsv, common)?;
        return Ok(if selected.tests.is_empty() {
            when_empty
        } else {
            Exit::Success
        });
    }

    let mut options = args.options(&suite, common)?;
    options.store = args.store(&suite, common).await?;
    if selected.job.is_some()
        && options.run_id.is_none()
        && common.db_url().is_some()
        && env::var_os("JOB_COMPLETION_INDEX").is_some()
    {
        return Err(
            Problem::usage("an earlier Job's results could stand in for this one's")
                .with_help("set CHAINTAPE_RUN_ID, such as to the Job's uid"),
        );
    }
    let store = options.store.clone();
    args.handle_unowned(&suite)?;
    let mut signals = Signals::catch()?;
    let interrupt = options.interrupt.clone();
    tokio::spawn(async move {
        signals.next().await;
        note("stopping; a second signal ends the run at once");
        interrupt.cancel();
        // `timeout` and some supervisors send one signal twice: to the process, and to its group.
        let first = Instant::now();
        while first.elapsed() < SAME_SIGNAL_WITHIN {
            signals.next().await;
        }
        process::exit(4);
    });
    let total = usize::try_from(options.loop_count)
        .ok()
        .and_then(|loops| loops.checked_mul(selected.tests.len()))
        .filter(|_| !args.forever && !args.resume);
    let ticker = Ticker {
        total,
        quiet: common.quiet,
        finished: 0.into(),
    };
    let rerun = args.rerun(common, &options, &suite);
    let report = chaintape_runner::run(suite.clone(), &selected, options, move |event| {
        ticker.show(event)
    })
    .await
    .map_err(Problem::incomplete)?;
    let unwritten = args
        .outputs
        .write(&report, &suite.project, store.as_ref())
        .await;
    let printed = if common.json {
        output_json(&report)
    } else {
        output(|out| write_report(out, &report, &rerun))
    };
    publish(&report, &suite, store.as_ref(), common).await;
    Ok(exit_of(&report).after(unwritten).after_all([printed]))
}

pub(crate) fn exit_of(report: &RunReport) -> Exit {
    match report.conclusion().into() {
        Exit::Incomplete if report.tests.iter().any(|test| test.is_input_error) => Exit::Usage,
        exit => exit,
    }
}

impl Args {
    fn options(&self, suite: &Suite, common: &Common) -> Result<RunOptions, Problem> {
        let mode = self
            .mode
            .or(Mode::from_env().map_err(Problem::usage)?)
            .unwrap_or(suite.default_mode);
        let defaults = RunOptions::new(mode);
        if defaults.snapshots == SnapshotMode::Compare
            && (self.update_snapshots || self.unowned_snapshots == Unowned::Delete)
        {
            return Err(Problem::usage("snapshots are not changed in CI")
                .with_help("do this on your own machine, or unset CI"));
        }
        let pair = |text: &String| {
            text.split_once('=')
                .map_or((text.clone(), "true".into()), |(name, value)| {
                    (name.into(), value.into())
                })
        };
        Ok(RunOptions {
            jobs: common.jobs.unwrap_or(defaults.jobs),
            fail_fast: self.fail_fast || self.forever,
            retry: self.retry,
            timeout: self.timeout.map(Duration::from_secs_f64),
            global_timeout: self.global_timeout.map(Duration::from_secs_f64),
            loop_count: if self.forever {
                u64::MAX
            } else {
                self.loop_count
            },
            resume: self.resume,
            run_id: self.run_id.get(),
            allow_unexercised: self.allow_unexercised,
            allow_empty: self.allow_empty,
            fail_on_flaky: self.fail_on_flaky,
            fail_on_unowned_snapshots: self.unowned_snapshots == Unowned::Fail,
            accepts_measures: self.accept_measures,
            append: self.append,
            record_forks: self.record_forks,
            require_forks: self.require_forks,
            snapshots: if self.update_snapshots {
                SnapshotMode::Update
            } else {
                defaults.snapshots
            },
            test_arguments: self.test_arg.iter().map(pair).collect(),
            // So that a test can run this very chaintape.
            path_prefix: env::current_exe()
                .ok()
                .and_then(|program| Some(program.parent()?.to_owned())),
            keep_temp: self.keep_temp,
            keep_output: common.verbose > 0 || self.keep_temp,
            upstreams: Upstreams::new(LiveOptions {
                requests_per_second: self.rps,
                ..LiveOptions::default()
            }),
            ..defaults
        })
    }

    /// Opens the store. Unless one is required, a failure only warns, so that a read-only checkout
    /// can be tested.
    async fn store(&self, suite: &Suite, common: &Common) -> Result<Option<Store>, Problem> {
        if self.resume || common.db_url().is_some() {
            return open_store(suite, common).await.map(Some);
        }
        Ok(suite
            .open_store(None)
            .await
            .inspect_err(|error| note(format_args!("warning: {error}; this run is not kept")))
            .ok())
    }

    fn handle_unowned(&self, suite: &Suite) -> Result<(), Problem> {
        let paths = if self.unowned_snapshots == Unowned::Ignore {
            Vec::new()
        } else {
            unowned_snapshots(suite)
        };
        for path in &paths {
            let name = printable(&suite.relative(path).to_string_lossy()).into_owned();
            if self.unowned_snapshots == Unowned::Delete {
                fs::remove_file(path).map_err(|error| {
                    Problem::incomplete(format!("cannot delete {name}: {error}"))
                })?;
                note(format_args!("deleted {name}"));
            } else {
                note(format_args!(
                    "warning: no test owns {name}; `--unowned-snapshots delete` removes it"
                ));
            }
        }
        Ok(())
    }

    fn rerun(&self, common: &Common, options: &RunOptions, suite: &Suite) -> Vec<String> {
        let mut words = vec!["chaintape".to_owned(), "test".into()];
        words.extend(
            common
                .config
                .iter()
                .flat_map(|path| ["--config".into(), path.display().to_string()]),
        );
        if options.mode != suite.default_mode {
            words.extend(["--mode".into(), options.mode.to_string()]);
        }
        // The values are left out, since any may be a secret.
        words.extend(
            options
                .test_arguments
                .iter()
                .flat_map(|(name, _)| ["--test-arg".into(), format!("{name}=...")]),
        );
        words.extend(
            self.timeout
                .iter()
                .flat_map(|seconds| ["--timeout".into(), seconds.to_string()]),
        );
        words
    }
}
