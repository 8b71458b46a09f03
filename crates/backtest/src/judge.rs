//! Putting one verified transaction to everything that a backtest asks.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Log};
use chaintape_checks::{Around, Census, Check, CheckContext, Flows, Run, Tracker, Verdict};
use chaintape_evm::{CallTree, Examiner, Executed, Location, Recorder, StateError};

use crate::{
    BacktestConfig, Difference, Trace, UpgradeError,
    ledger::{Sighting, sightings},
    proxies::{Pointer, pointers, proxy_of},
    suggest::{Sample, Sampler},
};

pub(crate) struct Judge {
    pub(crate) config: BacktestConfig,
    pub(crate) contracts: Vec<Address>,
    pub(crate) checks: Vec<Box<dyn Check>>,
    pub(crate) flows: Flows,
    pub(crate) census: Option<Arc<Census>>,
    /// `None` if checks run only on the transactions of their contracts.
    pub(crate) tracker: Option<Tracker>,
    /// Whether the node's traces are to be held against the state.
    pub(crate) takes_sightings: bool,
    pub(crate) sampler: Option<Sampler>,
}

/// What one transaction shows.
#[derive(Default)]
pub(crate) struct Seen {
    /// `None` if it concerns none of the contracts, and changes nothing that a check reads.
    pub(crate) finding: Option<Box<Finding>>,
    pub(crate) readings: Option<Result<Around, StateError>>,
    pub(crate) sightings: Vec<Sighting>,
    /// The contracts that it makes or destroys.
    pub(crate) wiped: Vec<Address>,
    pub(crate) pointers: Vec<Pointer>,
    /// Each contract with checks whose code it runs, and the proxy for which it does.
    pub(crate) uses: Vec<(Address, Option<Address>)>,
}

pub(crate) struct Finding {
    /// The contracts that it calls.
    pub(crate) reached: Vec<Address>,
    /// Those whose new code it ran, each with the hash of that code.
    pub(crate) tried: Vec<(Address, B256)>,
    pub(crate) verdict: Verdict,
    /// What each check that was put to it has made of it, after that check's place.
    pub(crate) runs: Vec<(usize, Run)>,
    /// Whether it only changes what a check reads.
    pub(crate) is_indirect: bool,
    /// Why nothing was checked, if that is the verdict.
    pub(crate) why_skipped: &'static str,
    pub(crate) values: Vec<Option<String>>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) trace: Option<Box<Trace>>,
    pub(crate) sample: Option<Sample>,
}

impl Finding {
    fn of(verdict: Verdict, why_skipped: &'static str) -> Self {
        let (reached, tried, runs, is_indirect, values, differences, trace, sample) = Default::default();
        Self { reached, tried, verdict, runs, is_indirect, why_skipped, values, differences, trace, sample }
    }

    fn failed(reason: String) -> Self {
        Self::of(Verdict::Error(reason), "")
    }
}

impl Judge {
    fn reached(&self, calls: &CallTree) -> impl Iterator<Item = Address> {
        let runs_new_code =
            |contract| self.config.overrides.addresses().any(|own| own == contract) && calls.runs(contract);
        self.contracts.iter().copied().filter(move |&contract| calls.reaches(contract) || runs_new_code(contract))
    }

    fn concerns(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.reached(calls).next().is_some() || self.flows.holders_moved(logs).next().is_some()
    }

    fn trace(&self, tx: &Executed<'_>) -> Box<Trace> {
        let mut storage = tx.execution.storage_changes();
        storage.retain(|change| self.contracts.contains(&change.address));
        Box::new(Trace { calls: tx.execution.calls.clone(), storage, assertions: Vec::new() })
    }

    fn readings(&self, tx: &Executed<'_>) -> Option<Result<Around, StateError>> {
        Some(self.tracker.as_ref()?.around(&self.checks, self.census.as_deref(), tx))
    }

    fn changes_a_reading(&self, readings: Option<&Around>) -> bool {
        readings.is_some_and(|readings| (0..self.checks.len()).any(|place| readings.changes(place)))
    }

    /// `original` is how the transaction went on chain, if `tx` is its run on new code.
    fn check(&self, tx: &Executed<'_>, original: Option<&Executed<'_>>, readings: Option<&Around>) -> Finding {
        let (config, calls) = (&self.config, &tx.execution.calls);
        // Whether new code changes the transaction is known only afterwards.
        let mut trace = (config.trace || (config.trace_findings && original.is_some())).then(|| self.trace(tx));
        // One that reverts still pays its fee.
        let (has_succeeded, has_changed) = (tx.execution.result.is_success(), self.changes_a_reading(readings));
        if !has_succeeded && !has_changed {
            let is_changed = original.is_some_and(|original| original.execution.result.is_success());
            let why = if is_changed { "reverts with the new code" } else { "reverted on chain" };
            return Finding { trace, ..Finding::of(Verdict::NotTriggered, why) };
        }
        if let Some(sampler) = &self.sampler {
            let unread = || Finding::failed("the state of its contract could not be read".into());
            return readings.map_or_else(unread, |readings| Finding {
                sample: sampler.take(tx, readings),
                ..Finding::of(Verdict::Passed, "")
            });
        }
        let moved = self.flows.holders_moved(tx.execution.logs());
        let concerned: Vec<_> = self.reached(calls).filter(|_| has_succeeded).chain(moved).collect();
        let is_targets =
            self.checks.iter().any(|check| check.expression().is_some() && concerned.contains(&check.contract()));
        let has_no_checks = self.checks.iter().all(|check| check.is_watch());
        let (mut verdict, mut values, mut runs) = (Verdict::NotTriggered, Vec::new(), Vec::new());
        for (place, check) in self.checks.iter().enumerate() {
            let traces = trace.as_mut().filter(|_| config.trace).map(|trace| &mut trace.assertions);
            let is_indirect = !concerned.contains(&check.contract());
            let mut context =
                CheckContext { traces, is_indirect, census: self.census.as_deref(), ..CheckContext::new(&self.flows) };
            // A row has the value of every watch.
            if !is_indirect
                || (has_changed && check.is_watch())
                || readings.is_some_and(|readings| readings.changes(place))
            {
                verdict = verdict.and(check.run(tx, &mut context));
                runs.extend((!is_indirect || context.run.has_failed.is_some()).then_some((place, context.run)));
            }
            values.extend(check.is_watch().then_some(context.value));
        }
        if has_no_checks
            && (original.is_some() || values.iter().any(Option::is_some) || (is_targets && !values.is_empty()))
        {
            verdict = verdict.and(Verdict::Passed);
        }
        let why = if has_no_checks {
            "the new code does not run in it"
        } else if self.checks.iter().any(|check| check.needs_journal()) {
            "no trigger fired"
        } else if is_targets {
            "it creates a contract that `old` asks about"
        } else {
            "it does not call the target"
        };
        if config.trace_findings && matches!(verdict, Verdict::Failed { .. }) {
            trace.get_or_insert_with(|| self.trace(tx));
        }
        Finding { values, runs, trace, ..Finding::of(verdict, why) }
    }

    fn check_upgraded(&self, tx: &Executed<'_>, readings: Option<&Around>) -> Result<Finding, UpgradeError> {
        let overrides = &self.config.overrides;
        if overrides.run_by(tx)?.is_empty() {
            return Ok(self.check(tx, None, readings));
        }
        let (differences, finding) = overrides.rerun(tx, |changed| {
            let hashed = |contract| Ok((contract, changed.before.account(contract)?.unwrap_or_default().code_hash));
            // One contract's new code may stop calling another.
            let tried = overrides.run_by(changed)?.into_iter().map(hashed).collect::<Result<_, UpgradeError>>()?;
            let mut expressions = self.checks.iter().filter(|check| check.expression().is_some());
            let is_direct = expressions.all(|check| changed.execution.calls.reaches(check.contract()));
            let readings = if is_direct { None } else { self.readings(changed) };
            Ok::<_, UpgradeError>(Finding { tried, ..self.check(changed, Some(tx), readings.transpose()?.as_ref()) })
        })?;
        Ok(Finding { differences, ..finding? })
    }

    fn finding(&self, tx: &Executed<'_>, readings: Option<&Around>) -> Option<Box<Finding>> {
        let calls = &tx.execution.calls;
        let is_indirect = !self.concerns(calls, tx.execution.logs());
        let finding = match self.flows.contradicted_by(tx) {
            Some(token) => Finding::failed(format!(
                "the node's eth_getLogs disagrees with the receipt about the transfers of {token:#x}"
            )),
            None if is_indirect && !self.changes_a_reading(readings) => return None,
            None => Finding {
                is_indirect,
                ..self
                    .check_upgraded(tx, readings)
                    .unwrap_or_else(|error| Finding::failed(format!("with the new code: {error}")))
            },
        };
        let is_void = is_indirect && finding.verdict == Verdict::NotTriggered && finding.runs.is_empty();
        (!is_void).then(|| Box::new(Finding { reached: self.reached(calls).collect(), ..finding }))
    }

    fn see(&self, tx: &Executed<'_>) -> Seen {
        let (calls, readings) = (&tx.execution.calls, self.readings(tx));
        let checked =
            self.contracts.iter().filter(|&&contract| self.checks.iter().any(|check| check.contract() == contract));
        Seen {
            finding: self.finding(tx, readings.as_ref().and_then(|readings| readings.as_ref().ok())),
            readings,
            pointers: self.config.overrides.addresses().flat_map(|code| pointers(tx.execution, code)).collect(),
            uses: checked
                .filter(|&&contract| calls.runs(contract))
                .map(|&contract| (contract, proxy_of(calls, contract)))
                .collect(),
            ..Seen::default()
        }
    }
}

impl Examiner for Judge {
    type Finding = Seen;

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        let is_needed =
            self.checks.iter().any(|check| check.needs_journal()) || self.config.overrides.addresses().next().is_some();
        is_needed && self.concerns(calls, logs)
    }

    fn rests_on_state(seen: &Seen) -> bool {
        seen.finding.is_some() || seen.readings.is_some()
    }

    fn examine(&self, tx: &Executed<'_>) -> Seen {
        if !self.takes_sightings {
            return self.see(tx);
        }
        let recorder = Recorder::new(tx.before);
        let seen = self.see(&Executed { before: &recorder, ..*tx });
        let read = seen.readings.iter().flatten().flat_map(|readings| readings.before.footprint());
        let code = read.filter(|(at, hash)| matches!(at, Location::Code(_)) && !hash.is_zero()).map(|(at, _)| *at);
        let elsewhere = code.chain(seen.pointers.iter().map(Pointer::location));
        let wiped =
            tx.execution.changes.iter().filter(|(_, account)| account.is_created() || account.is_selfdestructed());
        let sightings = sightings(tx, &self.contracts, recorder.finish().0, elsewhere);
        Seen { sightings, wiped: wiped.map(|(&address, _)| address).collect(), ..seen }
    }
}
