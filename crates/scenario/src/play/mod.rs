//! Running scenarios.
//!
//! A [`Backend`] is the state that a scenario starts from, and a [`World`] adds the changes of its
//! steps. The bindings' set-up runs once for each batch of scenarios, and each scenario then plays
//! on a clone of that world.
//!
//! Expressions find their variables by index in a list that is called `locals` throughout: what the
//! set-up captured, the matrix row, what earlier steps captured, and then the current step's
//! `caller` and `result`. An action starts a list of its own, with its caller and arguments.

mod backend;
mod compare;
mod display;
mod perform;
mod random;
mod random_step;
mod setup;
mod shrink;
mod world;

use std::{num::NonZeroUsize, panic::resume_unwind, sync::Arc};

use chaintape_checks::Runs;
use chaintape_history::History;
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::{Outcome, Report, Scenario, Stop, stop::Cause};

pub(crate) use self::{backend::Backend, world::World};

/// How to run scenarios.
#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// The chain that forked scenarios start from.
    pub history: Option<History>,
    /// Whether reports get a transcript.
    pub transcripts: bool,
    /// A seed that replaces each random scenario's own.
    pub seed: Option<u64>,
    /// How many threads play scenarios. The default is one.
    pub threads: Option<NonZeroUsize>,
    /// Whether to accept an assertion or a patch that none of the scenarios triggers.
    pub allow_unexercised: bool,
}

/// Runs the scenarios, and reports on each in order. Neighbours with the same bindings share their set-up.
///
/// A scenario has checked nothing if one of its assertions or patches has run in none of them.
pub async fn run(scenarios: &[Scenario], options: &RunOptions) -> Vec<Report> {
    let mut reports = run_part(scenarios, options).await;
    let mut all = Vec::new();
    reports
        .iter()
        .for_each(|report| Runs::add_all(&mut all, &report.checks));
    for report in reports
        .iter_mut()
        .filter(|report| report.outcome == Outcome::Passed)
    {
        let own = Runs::among(&all, &report.checks);
        let never_ran = Runs::never_ran(&own, &str::to_owned);
        report.reason = report
            .reason
            .take()
            .into_iter()
            .chain(never_ran)
            .reduce(|first, next| format!("{first}. {next}"));
        if Runs::any_unexercised(&own) && !options.allow_unexercised {
            report.outcome = Outcome::NothingChecked;
        }
    }
    reports
}

/// Like [`run`], but for a part of a suite. The caller adds up the reports'
/// [`checks`](Report::checks) to learn whether an assertion never ran.
pub async fn run_part(scenarios: &[Scenario], options: &RunOptions) -> Vec<Report> {
    let threads = options.threads.map_or(1, NonZeroUsize::get);
    let cancel = CancellationToken::new();
    let _stops_the_threads_if_dropped = cancel.drop_guard_ref();
    let groups = scenarios.chunk_by(|a, b| {
        Arc::ptr_eq(&a.script.bindings, &b.script.bindings) && a.script.fork == b.script.fork
    });
    // A fork stays on one thread, so that it fetches each value once.
    let batches = groups.flat_map(|group| {
        group.chunks(
            group
                .len()
                .div_ceil(if group[0].is_forked() { 1 } else { threads }),
        )
    });
    let start = |batch: &[Scenario]| {
        let batch = batch.to_vec();
        let options = options.clone();
        let cancel = cancel.clone();
        async move {
            let played =
                tokio::task::spawn_blocking(move || play_all(&batch, &options, cancel)).await;
            played.unwrap_or_else(|error| {
                error
                    .try_into_panic()
                    .map_or(Vec::new(), |panic| resume_unwind(panic))
            })
        }
    };
    stream::iter(batches.map(start).collect::<Vec<_>>())
        .buffered(threads)
        .concat()
        .await
}

/// Plays scenarios that have the same bindings and fork point, on one shared set-up.
fn play_all(
    scenarios: &[Scenario],
    options: &RunOptions,
    cancel: CancellationToken,
) -> Vec<Report> {
    let script = &scenarios[0].script;
    let start = Backend::new(
        &script.bindings,
        script.fork,
        options.history.clone(),
        cancel,
    )
    .and_then(|backend| World::set_up(script.bindings.clone(), backend));
    let play = |scenario: &Scenario| {
        let name = scenario.name.clone();
        let file = scenario.script.root.source.path.display().to_string();
        let mut report = Report {
            name,
            file,
            outcome: Outcome::Passed,
            reason: None,
            failure: None,
            found: None,
            gas_used: 0,
            checks: Vec::new(),
            transcript: None,
        };
        match &start {
            Ok(world) => world
                .clone()
                .play(scenario, options, &mut report)
                .unwrap_or_else(|stop| stop.fill(&mut report)),
            Err(stop) => stop.fill(&mut report),
        }
        report
    };
    scenarios.iter().map(play).collect()
}

impl World {
    fn play(
        mut self,
        scenario: &Scenario,
        options: &RunOptions,
        report: &mut Report,
    ) -> Result<(), Stop> {
        let script = &scenario.script;
        let mut transcript = String::new();
        let mut locals = self.setup_variables.clone();
        let row = scenario
            .case
            .iter()
            .map(|(_, value)| self.value(value, &locals))
            .collect::<Result<Vec<_>, _>>()?;
        locals.extend(row);
        let start = self.begin();
        report.checks.clone_from(&self.runs);
        for (index, step) in script.steps.iter().enumerate() {
            let outcome = self.run_step(step, &mut locals, true);
            report.checks.clone_from(&self.runs);
            report.gas_used += self.sent.iter().map(|sent| sent.1.gas_used()).sum::<u64>();
            outcome.map_err(|stop| {
                self.explain(
                    stop,
                    step,
                    &format!("Step {} of {}", index + 1, script.steps.len()),
                )
            })?;
            if options.transcripts {
                transcript += &self.transcribe(index + 1, step);
            }
        }
        for (&place, reason) in self.reverted_checks.iter().rev() {
            if Runs::any_unexercised(&report.checks[place..=place]) {
                let name = report.checks.remove(place).count.name;
                let note =
                    format!("`{name}` did not run, as the transaction has reverted: {reason}");
                report.reason = Some(
                    [note]
                        .into_iter()
                        .chain(report.reason.take())
                        .collect::<Vec<_>>()
                        .join(". "),
                );
            }
        }
        if let Some(ending) = &script.ending {
            self.sent.clear();
            let locals = [
                &locals[..],
                &[chaintape_checks::Value::Address(self.addresses[0])],
            ]
            .concat();
            // Invariants are checked after each step, so with no steps they must be checked here.
            self.verify(ending, &start, &locals, script.steps.is_empty())
                .map_err(|stop| self.explain(stop, ending, "At the end"))?;
        }
        // A fork reads the final state even with no transcript, so that a cassette recorded without
        // one can replay with one.
        if options.transcripts || scenario.is_forked() {
            transcript += &self.all_state()?;
        }
        report.transcript = options.transcripts.then_some(transcript);
        match &script.random {
            Some(random) => return random::fuzz(&self, scenario, random, options, report),
            None if script.steps.is_empty() && script.ending.is_none() => {
                report.outcome = Outcome::NothingChecked;
                report.reason = Some("it has no steps and expects nothing".into());
            }
            None => {}
        }
        self.refuse_absent_selectors(options)
    }

    /// Fails as invalid if part of an assertion or a check could run on none of its transactions.
    fn refuse_absent_selectors(&self, options: &RunOptions) -> Result<(), Stop> {
        let nodes = self
            .bindings
            .assertions
            .iter()
            .map(|own| &own.node)
            .chain(self.bindings.checks.iter().map(|own| &own.node));
        let mut absent_selectors = nodes
            .zip(&self.absent_selectors)
            .filter(|_| !options.allow_unexercised);
        let first = absent_selectors.find_map(|(node, absent_selectors)| {
            Some(node.error(absent_selectors.as_ref()?.first()?))
        });
        first.map_or(Ok(()), |mistake| Err(Stop(Cause::Invalid(mistake))))
    }
}
