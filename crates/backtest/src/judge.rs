//! Putting one verified transaction to everything that a backtest asks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use alloy_primitives::{Address, Log};
use chaintape_checks::{
    Check, CheckContext, Flows, HolderTotals, Memory, ReadingsAround, Run, Token, Trace, Tracker,
    Verdict,
};
use chaintape_evm::{CallTree, Executed, Location, Position, Recorder, StateError, TxInspector};

use crate::{
    BacktestConfig, Difference, UpgradeError,
    ledger::{Sighting, sightings},
    patch::{Changes, Divergence, Effect},
    proxies::{Pointer, pointers, proxy_of},
    suggest::{Sample, Sampler},
};

/// Past this, the patched history has little to do with the real one.
const MAX_DIFFERING_VALUES: usize = 100_000;

pub(crate) struct Judge {
    pub(crate) config: BacktestConfig,
    pub(crate) contracts: Vec<Address>,
    pub(crate) checks: Vec<Box<dyn Check>>,
    pub(crate) flows: Flows,
    pub(crate) census: Option<Arc<HolderTotals>>,
    /// `None` if checks run only on the transactions of their contracts.
    pub(crate) tracker: Option<Tracker>,
    /// Whether the node's traces are to be held against the state.
    pub(crate) takes_sightings: bool,
    pub(crate) sampler: Option<Sampler>,
    pub(crate) divergence: Divergence,
    /// Whether a finding has told what the watches count in.
    pub(crate) has_units: AtomicBool,
}

/// What one transaction shows.
#[derive(Default)]
pub(crate) struct Seen {
    position: Position,
    /// `None` if it concerns none of the contracts, and changes nothing that a check reads.
    pub(crate) finding: Option<Box<Finding>>,
    pub(crate) readings: Option<Result<ReadingsAround, StateError>>,
    pub(crate) sightings: Vec<Sighting>,
    /// The contracts that it makes or destroys.
    pub(crate) wiped: Vec<Address>,
    pub(crate) pointers: Vec<Pointer>,
    /// Each contract with checks whose code it runs, and the proxy for which it does.
    pub(crate) uses: Vec<(Address, Option<Address>)>,
    changes: Changes,
    memories: Vec<(usize, Memory)>,
    /// Why no later transaction can be judged.
    pub(crate) obstacle: Option<String>,
    /// What it has shown to be wrong with the settings.
    pub(crate) mistake: Option<String>,
}

pub(crate) struct Finding {
    /// The contracts that it calls.
    pub(crate) reached: Vec<Address>,
    pub(crate) verdict: Verdict,
    /// What each check that was put to it has made of it, after that check's place.
    pub(crate) runs: Vec<(usize, Run)>,
    /// What the check at each of these places is to remember.
    memories: Vec<(usize, Memory)>,
    mistake: Option<String>,
    /// Whether it only changes what a check reads.
    pub(crate) is_indirect: bool,
    /// Why nothing was checked, if that is the verdict.
    pub(crate) why_skipped: &'static str,
    pub(crate) values: Vec<Option<String>>,
    pub(crate) units: Vec<Option<Token>>,
    pub(crate) effect: Effect,
    pub(crate) trace: Option<Box<Trace>>,
    pub(crate) sample: Option<Sample>,
}

impl Finding {
    fn of(verdict: Verdict, why_skipped: &'static str) -> Self {
        let (reached, runs, memories, mistake, is_indirect, values, units, effect, trace, sample) =
            Default::default();
        Self {
            reached,
            verdict,
            runs,
            memories,
            mistake,
            is_indirect,
            why_skipped,
            values,
            units,
            effect,
            trace,
            sample,
        }
    }

    fn failed(reason: String) -> Self {
        Self::of(Verdict::Error(reason), "")
    }
}

impl Judge {
    fn reached(&self, calls: &CallTree) -> impl Iterator<Item = Address> {
        let runs_new_code = |contract| {
            self.config.overrides.addresses().any(|own| own == contract) && calls.runs(contract)
        };
        self.contracts
            .iter()
            .copied()
            .filter(move |&contract| calls.reaches(contract) || runs_new_code(contract))
    }

    fn concerns(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.reached(calls).next().is_some() || self.flows.holders_moved(logs).next().is_some()
    }

    fn is_moved(&self, place: usize, tx: &Executed<'_>, readings: Option<&ReadingsAround>) -> bool {
        readings.is_some_and(|readings| readings.changes(place))
            || (!self.config.calls_only && self.checks[place].is_moved_by(tx))
    }

    /// `tx` is how the transaction goes with the patch, if there is one, and `effect` what that changes.
    fn check(
        &self,
        tx: &Executed<'_>,
        effect: &Effect,
        readings: Option<&ReadingsAround>,
    ) -> Finding {
        let config = &self.config;
        let calls = &tx.execution.calls;
        let has_changed = (0..self.checks.len()).any(|place| self.is_moved(place, tx, readings));
        // One that reverts still pays its fee.
        let has_succeeded = tx.execution.result.is_success();
        if !has_succeeded && !has_changed {
            return Finding::of(Verdict::NotTriggered, "reverted on chain");
        }
        if let Some(sampler) = &self.sampler {
            let unread = || Finding::failed("the state of its contract could not be read".into());
            return readings.map_or_else(unread, |readings| Finding {
                sample: sampler.take(tx, readings),
                ..Finding::of(Verdict::Passed, "")
            });
        }
        let moved = self.flows.holders_moved(tx.execution.logs());
        let concerned: Vec<_> = self
            .reached(calls)
            .filter(|_| has_succeeded)
            .chain(moved)
            .collect();
        let is_targets = self
            .checks
            .iter()
            .any(|check| check.expression().is_some() && concerned.contains(&check.contract()));
        let has_no_checks = self.checks.iter().all(|check| check.is_watch());
        let mut finding = Finding::of(Verdict::NotTriggered, "");
        let mut assertions = Vec::new();
        for (place, check) in self.checks.iter().enumerate() {
            let traces = config.trace.then_some(&mut assertions);
            let is_indirect = !concerned.iter().any(|&own| check.is_about(own));
            let mut context = CheckContext {
                traces,
                is_indirect,
                census: self.census.as_deref(),
                ..CheckContext::new(&self.flows)
            };
            // A row has the value of every watch.
            if !is_indirect
                || (has_changed && check.is_watch())
                || self.is_moved(place, tx, readings)
            {
                finding.verdict = finding.verdict.and(check.run(tx, &mut context));
                finding.runs.extend(
                    (!is_indirect || context.run.has_failed.is_some())
                        .then_some((place, context.run)),
                );
                finding
                    .memories
                    .extend(context.memory.map(|memory| (place, memory)));
                finding.mistake = finding.mistake.or(context.mistake);
            }
            finding
                .values
                .extend(check.is_watch().then_some(context.value));
        }
        let values = &finding.values;
        let is_patched = !effect.tried.is_empty() || !effect.differences.is_empty();
        if config.trace_findings
            && !values.is_empty()
            && values.iter().all(Option::is_some)
            && !self.has_units.load(Ordering::Relaxed)
        {
            finding.units = config.watches.iter().map(|watch| watch.unit(tx)).collect();
        }
        if has_no_checks
            && (is_patched
                || values.iter().any(Option::is_some)
                || (is_targets && !values.is_empty()))
        {
            finding.verdict = finding.verdict.and(Verdict::Passed);
        }
        finding.why_skipped = if has_no_checks {
            "the new code does not run in it"
        } else if self.checks.iter().any(|check| check.needs_journal()) {
            "no trigger fired"
        } else if !config.properties.is_empty() {
            "no property reads a target here"
        } else if is_targets {
            "it creates a contract that `old` asks about"
        } else {
            "it does not call the target"
        };
        finding.trace = (!assertions.is_empty()).then(|| {
            Box::new(Trace {
                assertions,
                ..Trace::default()
            })
        });
        finding
    }

    fn with_trace(&self, mut finding: Finding, tx: &Executed<'_>, is_changed: bool) -> Finding {
        let failures = if let Verdict::Failed { failures, .. } = &finding.verdict {
            &failures[..]
        } else {
            &[]
        };
        if self.config.trace || (self.config.trace_findings && (is_changed || !failures.is_empty()))
        {
            let failing = finding
                .runs
                .iter()
                .filter(|(_, run)| run.has_failed == Some(true))
                .map(|(place, _)| &*self.checks[*place]);
            let trace = Trace::of(tx, &Vec::from_iter(failing), failures);
            finding.trace = Some(Box::new(Trace {
                assertions: finding.trace.map(|own| own.assertions).unwrap_or_default(),
                ..trace
            }));
        }
        finding
    }

    /// Its readings, and its finding if it has one. It `is_direct` if it concerns a contract as it really went.
    fn judge(&self, tx: &Executed<'_>, effect: &Effect, is_direct: bool) -> Seen {
        let readings = self
            .tracker
            .as_ref()
            .map(|tracker| tracker.around(&self.checks, self.census.as_deref(), tx));
        let known = readings
            .as_ref()
            .and_then(|readings| readings.as_ref().ok());
        let is_changed = effect.differences.iter().any(Difference::is_behaviour);
        let is_direct = is_direct || self.concerns(&tx.execution.calls, tx.execution.logs());
        let is_due = is_direct
            || is_changed
            || (0..self.checks.len()).any(|place| self.is_moved(place, tx, known));
        let mut finding = is_due.then(|| Finding {
            is_indirect: !is_direct,
            ..self.check(tx, effect, known)
        });
        let memories = finding
            .as_mut()
            .map(|own| std::mem::take(&mut own.memories))
            .unwrap_or_default();
        let is_void = |own: &Finding| {
            !is_direct && !is_changed && own.verdict == Verdict::NotTriggered && own.runs.is_empty()
        };
        let finding = finding
            .filter(|own| !is_void(own))
            .map(|own| Box::new(self.with_trace(own, tx, is_changed)));
        Seen {
            finding,
            readings,
            memories,
            ..Seen::default()
        }
    }

    fn judge_patched(&self, tx: &Executed<'_>, is_direct: bool) -> Seen {
        let overrides = &self.config.overrides;
        match overrides.apply(&self.divergence, tx, |patched, effect| {
            self.judge(patched, effect, is_direct)
        }) {
            Ok((mut effect, seen)) => {
                let unadmitted = || Finding {
                    is_indirect: !is_direct,
                    ..Finding::of(Verdict::NotTriggered, "reverted on chain")
                };
                let finding =
                    (is_direct || effect.breakage.is_some()).then(|| Box::new(unadmitted()));
                let mut seen = seen.unwrap_or(Seen {
                    finding,
                    ..Seen::default()
                });
                seen.changes = std::mem::take(&mut effect.changes);
                if let Some(finding) = &mut seen.finding {
                    finding.effect = effect;
                }
                seen
            }
            Err(error) => Seen {
                finding: Some(Box::new(Finding::failed(format!(
                    "with the new code: {error}"
                )))),
                obstacle: overrides
                    .is_carried()
                    .then(|| format!("the patched history cannot go on: {error}")),
                mistake: matches!(
                    error,
                    UpgradeError::Initializer(..) | UpgradeError::InitializerOfImplementation(..)
                )
                .then(|| error.to_string()),
                ..Seen::default()
            },
        }
    }

    fn see(&self, tx: &Executed<'_>) -> Seen {
        let calls = &tx.execution.calls;
        let overrides = &self.config.overrides;
        let is_direct = self.concerns(calls, tx.execution.logs());
        let mut seen = if overrides.is_empty() {
            self.judge(tx, &Effect::default(), is_direct)
        } else {
            self.judge_patched(tx, is_direct)
        };
        if let Some(token) = self.flows.contradicted_by(tx) {
            let reason = format!(
                "the node's eth_getLogs disagrees with the receipt about the transfers of {token:#x}"
            );
            seen.finding = Some(Box::new(Finding::failed(reason)));
        }
        if let Some(finding) = &mut seen.finding {
            (finding.reached, seen.mistake) = (
                self.reached(calls).collect(),
                seen.mistake.or(finding.mistake.take()),
            );
        }
        let checked = self
            .contracts
            .iter()
            .filter(|&&contract| self.checks.iter().any(|check| check.is_about(contract)));
        Seen {
            position: tx.position(),
            pointers: overrides
                .addresses()
                .flat_map(|code| pointers(tx.execution, code))
                .collect(),
            uses: checked
                .filter(|&&contract| calls.runs(contract))
                .map(|&contract| (contract, proxy_of(calls, contract)))
                .collect(),
            ..seen
        }
    }
}

impl TxInspector for Judge {
    type Finding = Seen;

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        let is_needed = self.checks.iter().any(|check| check.needs_journal())
            || !self.config.overrides.is_empty();
        self.config.overrides.is_carried() || (is_needed && self.concerns(calls, logs))
    }

    fn rests_on_state(seen: &Seen) -> bool {
        seen.finding.is_some()
            || seen.readings.is_some()
            || !seen.changes.is_empty()
            || !seen.memories.is_empty()
    }

    fn is_ordered(&self) -> bool {
        self.config.is_ordered()
    }

    fn settle(&self, seen: &mut Seen) {
        self.has_units.fetch_or(
            seen.finding
                .as_ref()
                .is_some_and(|finding| !finding.units.is_empty()),
            Ordering::Relaxed,
        );
        if !self.is_ordered() {
            return;
        }
        if self
            .divergence
            .settle(seen.position, std::mem::take(&mut seen.changes))
            > MAX_DIFFERING_VALUES
        {
            seen.obstacle = Some(format!(
                "with the patch, more than {MAX_DIFFERING_VALUES} values differ; end the range before this, or give --isolated"
            ));
        }
        let mut memories = std::mem::take(&mut seen.memories);
        for (place, check) in self.checks.iter().enumerate() {
            check.settle(
                seen.position,
                memories
                    .extract_if(.., |(own, _)| *own == place)
                    .next()
                    .map(|(_, memory)| memory),
            );
        }
    }

    fn examine(&self, tx: &Executed<'_>) -> Seen {
        if !self.takes_sightings {
            return self.see(tx);
        }
        let recorder = Recorder::new(tx.before);
        let seen = self.see(&Executed {
            before: &recorder,
            ..*tx
        });
        let read = seen
            .readings
            .iter()
            .flatten()
            .flat_map(|readings| readings.before.footprint());
        let code = read
            .filter(|(at, hash)| matches!(at, Location::Code(_)) && !hash.is_zero())
            .map(|(at, _)| *at);
        let elsewhere = code.chain(seen.pointers.iter().map(Pointer::location));
        let wiped = tx
            .execution
            .changes
            .iter()
            .filter(|(_, account)| account.is_created() || account.is_selfdestructed());
        let sightings = sightings(tx, &self.contracts, recorder.finish().0, elsewhere);
        Seen {
            sightings,
            wiped: wiped.map(|(&address, _)| address).collect(),
            ..seen
        }
    }
}
