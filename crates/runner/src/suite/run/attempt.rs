//! Runs one test: its attempts, their time limit, and its snapshot.

use std::{
    collections::BTreeMap, future::poll_fn, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use chaintape_core::fs::files_read_by;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{Event, Outcome, Run, STOPPED, TestResult, measuring};
use crate::{
    Inputs, Mode, Pass, SnapshotMode, Test, TestContext, TestError,
    environment::HOW_TO_RECORD,
    suite::{
        inputs::{definition, digest},
        redaction::redacted,
        snapshot,
    },
};

const SLOW: Duration = Duration::from_secs(60);

/// Runs a test until it passes or has no retries left.
pub(super) async fn execute(run: Arc<Run>, test: &Test) -> TestResult {
    let mut result =
        TestResult::skipped(&run.suite, test, test.skip.as_deref().unwrap_or_default());
    if test.skip.is_some() {
        return result;
    }
    // One recorder at a time for each cassette.
    let shared = test
        .cassette
        .as_ref()
        .and_then(|cassette| run.shared.shared_cassettes.get(cassette));
    let _turn = match shared.filter(|_| {
        test.mode.unwrap_or(run.shared.options.mode) == Mode::Record
            || run.shared.options.record_forks
    }) {
        Some(turn) => Some(turn.lock().await),
        None => None,
    };
    let started = Instant::now();
    let retries = run.shared.options.retry.unwrap_or(test.retry);
    let mut points = BTreeMap::new();
    let mut update = None;
    result.reason = None;
    result.inputs = Some(Inputs {
        definition: digest(definition(test, &run.suite.root)),
        ..Inputs::default()
    });
    loop {
        result.attempts += 1;
        let Err(error) = attempt(&run, test, &mut result, &mut points, &mut update).await else {
            result.outcome = if result.attempts > 1 {
                Outcome::Flaky
            } else {
                Outcome::Passed
            };
            break;
        };
        let outcome = error.outcome();
        // A retry that was cut short leaves the failure before it standing.
        if (outcome == Outcome::Skipped || run.stop.is_cancelled()) && result.attempts > 1 {
            break;
        }
        result.outcome = outcome;
        result.reason = Some(error.to_string());
        result.is_input_error = matches!(error, TestError::Input(_));
        if outcome == Outcome::Skipped
            || result.is_input_error
            || result.attempts > retries
            || run.stop.is_cancelled()
        {
            break;
        }
        (run.on_event)(Event::Retrying(&result));
    }
    result.milliseconds = started.elapsed().as_millis() as u64;
    measuring::judge(&run, test, points, &mut result).await;
    // The snapshot is updated last, since a regression may still have failed the test.
    match update
        .filter(|_| result.outcome.is_pass())
        .map(|output| snapshot::check(&run.suite, test, &output, SnapshotMode::Update))
    {
        Some(Err(error)) => {
            result.outcome = error.outcome();
            result.reason = Some(error.to_string());
        }
        updated => result.snapshot_updated = updated == Some(Ok(true)),
    }
    let outside = test
        .kind
        .outside_inputs()
        .into_iter()
        .flatten()
        .filter(|path| path.is_relative());
    let snapshot = test
        .snapshot
        .then(|| run.suite.snapshots.join(snapshot::file_name(&test.name)));
    // A cassette is an input only in fixture mode. A recording is an output, to which other tests
    // may add.
    let cassette = test
        .cassette
        .clone()
        .filter(|_| test.mode.unwrap_or(run.shared.options.mode) == Mode::Fixture);
    let files = outside
        .chain(snapshot)
        .chain(cassette)
        .chain(test.genesis.clone())
        .filter_map(|path| run.shared.files.entry(&path));
    result.inputs.get_or_insert_default().files.extend(files);
    result
}

/// Makes one attempt. Output that should replace the snapshot is left in `update`.
async fn attempt(
    run: &Arc<Run>,
    test: &Test,
    result: &mut TestResult,
    points: &mut BTreeMap<String, Vec<f64>>,
    update: &mut Option<String>,
) -> Result<(), TestError> {
    let context = TestContext::new(run.shared.clone(), &test.spec, test.kind.splits())?;
    let limit = run.shared.options.timeout.unwrap_or(test.timeout);
    let started = Instant::now();
    let slow = async {
        loop {
            sleep(SLOW).await;
            (run.on_event)(Event::Slow(test));
        }
    };
    let mut running = test.kind.run(&context);
    let inputs = result.inputs.get_or_insert_default();
    // Each digest is taken at once, since a long test may outlast its files.
    let running = poll_fn(move |task| {
        let (poll, paths) = files_read_by(|| running.poll_unpin(task));
        inputs.files.extend(
            paths
                .iter()
                .filter_map(|path| run.shared.files.entry(&std::path::absolute(path).ok()?)),
        );
        poll
    });
    let outcome = tokio::select! {
        biased;
        () = run.stop.cancelled() => Err(match run.has_timed_out() {
            true => TestError::incomplete("the global timeout cut it off"),
            false => TestError::Skipped(STOPPED.into()),
        }),
        outcome = AssertUnwindSafe(running).catch_unwind() => outcome.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(TestError::Failed(format!("it panicked: {}", message.unwrap_or_default())))
        }),
        () = sleep(limit) => Err(TestError::Failed(format!("it timed out after {limit:?}"))),
        never = slow => never,
    };
    (*points, result.part, result.checks) = context.take_findings();
    if test.measures.contains_key("duration")
        && !matches!(outcome, Err(TestError::Skipped(_)))
        && !run.stop.is_cancelled()
    {
        points
            .entry("duration".into())
            .or_insert_with(|| vec![started.elapsed().as_secs_f64()]);
    }
    let absent = test
        .measures
        .keys()
        .find(|name| !points.contains_key(*name));
    let outcome = outcome.and_then(|pass| {
        absent.map_or(Ok(pass), |name| {
            Err(TestError::Failed(format!(
                "it did not emit the measure `{name}`"
            )))
        })
    });
    let outcome = match outcome {
        Err(TestError::Incomplete(reason)) if context.has_missed_history().await => {
            Err(TestError::Incomplete(format!("{reason}; {HOW_TO_RECORD}")))
        }
        outcome => outcome,
    };
    let outcome = match (context.clean_up(outcome.is_ok()).await, outcome) {
        // A failure after a missing answer says nothing about what the test checks.
        (Err(unanswered), Ok(_) | Err(TestError::Failed(_) | TestError::NothingChecked(_))) => {
            Err(unanswered)
        }
        (_, outcome) => outcome,
    };
    let outcome = outcome.and_then(
        |Pass {
             output,
             note,
             is_new_recording,
         }| {
            result.note = note.map(|note| context.scrub(&note));
            let Some(output) = output.filter(|_| test.snapshot) else {
                return Ok(());
            };
            let folders = [(context.temp_dir(), "[temp]"), (context.root(), "[root]")];
            let output = redacted(&context.scrub(&output), &test.redactions, &folders);
            let is_first = is_new_recording
                && !run
                    .suite
                    .snapshots
                    .join(snapshot::file_name(&test.name))
                    .exists();
            match run.shared.options.snapshots {
                SnapshotMode::Propose if is_first => *update = Some(output),
                SnapshotMode::Update => *update = Some(output),
                mode => return snapshot::check(&run.suite, test, &output, mode).map(drop),
            }
            Ok(())
        },
    );
    result.peak_memory = result.peak_memory.max(context.peak_memory());
    if run.shared.options.keep_temp {
        context.log(format_args!(
            "its temporary folder is {}",
            context.temp_dir().display()
        ));
    }
    if outcome.is_err() || (run.shared.options.keep_output && result.attempts == 1) {
        result.output = context.output();
    }
    outcome.map_err(|mut error| {
        let (TestError::Failed(text)
        | TestError::Input(text)
        | TestError::Incomplete(text)
        | TestError::NothingChecked(text)
        | TestError::Skipped(text)) = &mut error;
        *text = context.scrub(text);
        error
    })
}
