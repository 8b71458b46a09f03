//! Running scenarios.

mod backend;
mod compare;
mod moves;
mod perform;
mod random;
mod setup;
mod shrink;
mod words;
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
    /// What forks are of.
    pub history: Option<History>,
    /// Whether reports get a transcript.
    pub transcripts: bool,
    /// In place of each random scenario's own.
    pub seed: Option<u64>,
    /// With none, one thread.
    pub threads: Option<NonZeroUsize>,
    /// Accept an assertion that none of the scenarios triggers.
    pub allow_unexercised: bool,
}

/// Runs the scenarios, and reports on each in order. Neighbours with the same bindings share their set-up.
///
/// A scenario has checked nothing if one of its assertions has run in none of them.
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

/// The same for some of a run's scenarios, which leaves their [`checks`](Report::checks) for the caller to add up.
pub async fn run_part(scenarios: &[Scenario], options: &RunOptions) -> Vec<Report> {
    let threads = options.threads.map_or(1, NonZeroUsize::get);
    let cancel = CancellationToken::new();
    let _stops_the_threads_if_dropped = cancel.drop_guard_ref();
    let groups = scenarios.chunk_by(|a, b| {
        Arc::ptr_eq(&a.script.bindings, &b.script.bindings) && a.script.fork == b.script.fork
    });
    // A fork stays on one thread, so that it fetches each value once.
    let shares = groups.flat_map(|group| {
        group.chunks(
            group
                .len()
                .div_ceil(if group[0].is_forked() { 1 } else { threads }),
        )
    });
    let start = |share: &[Scenario]| {
        let share = share.to_vec();
        let options = options.clone();
        let cancel = cancel.clone();
        async move {
            let played =
                tokio::task::spawn_blocking(move || play_all(&share, &options, cancel)).await;
            played.unwrap_or_else(|error| {
                error
                    .try_into_panic()
                    .map_or(Vec::new(), |panic| resume_unwind(panic))
            })
        }
    };
    stream::iter(shares.map(start).collect::<Vec<_>>())
        .buffered(threads)
        .concat()
        .await
}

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
        let (reason, failure, found, gas_used, checks, transcript) = Default::default();
        let mut report = Report {
            name,
            file,
            outcome: Outcome::Passed,
            reason,
            failure,
            found,
            gas_used,
            checks,
            transcript,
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
        let mut frame = self.shared.clone();
        let row = scenario
            .case
            .iter()
            .map(|(_, value)| self.value(value, &frame))
            .collect::<Result<Vec<_>, _>>()?;
        frame.extend(row);
        let start = self.begin();
        report.checks.clone_from(&self.runs);
        for (index, step) in script.steps.iter().enumerate() {
            let outcome = self.take(step, &mut frame, true);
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
        for (&place, reason) in self.stopped.iter().rev() {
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
            let frame = [
                &frame[..],
                &[chaintape_checks::Value::Address(self.addresses[0])],
            ]
            .concat();
            // With no step, nothing else would look at the invariants.
            self.verify(ending, &start, &frame, script.steps.is_empty())
                .map_err(|stop| self.explain(stop, ending, "At the end"))?;
        }
        // Always on a fork, so that a recording holds what a transcript reads.
        if options.transcripts || scenario.is_forked() {
            transcript += &self.all_state()?;
        }
        report.transcript = options.transcripts.then_some(transcript);
        match &script.random {
            Some(random) => return random::explore(&self, scenario, random, options, report),
            None if script.steps.is_empty() && script.ending.is_none() => {
                (report.outcome, report.reason) = (
                    Outcome::NothingChecked,
                    Some("it has no steps and expects nothing".into()),
                );
            }
            None => {}
        }
        self.refuse_absent_selectors(options)
    }

    fn refuse_absent_selectors(&self, options: &RunOptions) -> Result<(), Stop> {
        let nodes = self
            .bindings
            .assertions
            .iter()
            .map(|own| &own.node)
            .chain(self.bindings.checks.iter().map(|own| &own.node));
        let mut refusals = nodes
            .zip(&self.refusals)
            .filter(|_| !options.allow_unexercised);
        let first =
            refusals.find_map(|(node, refusals)| Some(node.error(refusals.as_ref()?.first()?)));
        first.map_or(Ok(()), |mistake| Err(Stop(Cause::Invalid(mistake))))
    }
}
