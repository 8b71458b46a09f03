//! Runs a backtest's patch, checks and watches on one verified transaction.
//!
//! Transactions are inspected on several threads, in any order, and again whenever a run has missed
//! some state. So `inspect` only returns what it finds. What a carried patch or a property must
//! remember is stored by `settle`.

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
    patch::{Changes, Effect, StateDiff},
    proxies::{Pointer, pointers, proxy_of},
    search::{ObservedWord, observed_words},
    suggest::{Sample, Sampler},
};

/// Once more values than this differ, the patched history has little to do with the real one.
const MAX_DIFFERING_VALUES: usize = 100_000;

/// The [`TxInspector`] of a backtest.
pub(crate) struct CheckInspector {
    pub(crate) config: BacktestConfig,
    pub(crate) contracts: Vec<Address>,
    pub(crate) checks: Vec<Box<dyn Check>>,
    pub(crate) flows: Flows,
    /// The totals over holders, if a check sums over them.
    pub(crate) totals: Option<Arc<HolderTotals>>,
    /// Tracks the state that the checks read. `None` if they run only on the transactions that call
    /// their contracts.
    pub(crate) tracker: Option<Tracker>,
    /// Whether to collect the words with which the node's traces are audited.
    pub(crate) audits_traces: bool,
    /// Set for `suggest`, which samples each transaction instead of checking it.
    pub(crate) sampler: Option<Sampler>,
    /// The differences of the patched history's state from the real one.
    pub(crate) state_diff: StateDiff,
    /// Whether a finding has already given the units of the watches.
    pub(crate) has_units: AtomicBool,
}

/// All that a backtest learns from one transaction.
#[derive(Default)]
pub(crate) struct TxObservation {
    position: Position,
    /// The outcome of the checks. `None` if the transaction concerns none of the contracts, and
    /// changes nothing that a check reads.
    pub(crate) finding: Option<Box<Finding>>,
    /// The state that the checks read before and after the transaction.
    pub(crate) readings: Option<Result<ReadingsAround, StateError>>,
    pub(crate) observed_words: Vec<ObservedWord>,
    /// The contracts that the transaction creates or destroys.
    pub(crate) wiped: Vec<Address>,
    /// The slots with an overridden contract's address that the transaction followed or changed.
    pub(crate) pointers: Vec<Pointer>,
    /// Each checked contract whose code ran, and the proxy that it ran for, if any.
    pub(crate) uses: Vec<(Address, Option<Address>)>,
    changes: Changes,
    memories: Vec<(usize, Memory)>,
    /// The reason why no later transaction can be checked.
    pub(crate) stop_reason: Option<String>,
    /// A mistake in the settings that the transaction has revealed.
    pub(crate) mistake: Option<String>,
}

/// The outcome of the checks and the patch on one transaction, which becomes its row.
pub(crate) struct Finding {
    /// The contracts that the transaction calls.
    pub(crate) reached: Vec<Address>,
    pub(crate) verdict: Verdict,
    /// The result of each check that ran, with the check's index.
    pub(crate) runs: Vec<(usize, Run)>,
    /// The state that a check carries to later transactions, with the check's index.
    memories: Vec<(usize, Memory)>,
    mistake: Option<String>,
    /// Whether the transaction calls no contract of the backtest, and only changes what a check
    /// reads.
    pub(crate) is_indirect: bool,
    /// The reason to show if no check was triggered.
    pub(crate) why_skipped: &'static str,
    /// The value of each watch.
    pub(crate) values: Vec<Option<String>>,
    /// The token that each watch is an amount of, where that is known.
    pub(crate) units: Vec<Option<Token>>,
    pub(crate) effect: Effect,
    pub(crate) trace: Option<Box<Trace>>,
    pub(crate) sample: Option<Sample>,
}

impl Finding {
    fn of(verdict: Verdict, why_skipped: &'static str) -> Self {
        Self {
            reached: Vec::new(),
            verdict,
            runs: Vec::new(),
            memories: Vec::new(),
            mistake: None,
            is_indirect: false,
            why_skipped,
            values: Vec::new(),
            units: Vec::new(),
            effect: Effect::default(),
            trace: None,
            sample: None,
        }
    }

    fn failed(reason: String) -> Self {
        Self::of(Verdict::Error(reason), "")
    }
}

impl CheckInspector {
    /// The contracts that a transaction calls, or whose overridden code it runs.
    fn reached(&self, calls: &CallTree) -> impl Iterator<Item = Address> {
        let runs_new_code = |contract| {
            self.config.overrides.addresses().any(|own| own == contract) && calls.runs(contract)
        };
        self.contracts
            .iter()
            .copied()
            .filter(move |&contract| calls.reaches(contract) || runs_new_code(contract))
    }

    /// Whether a transaction calls a contract, or moves tokens that a trigger is about.
    fn concerns(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.reached(calls).next().is_some() || self.flows.holders_moved(logs).next().is_some()
    }

    /// Whether a transaction changes the state or emits the events that the check at `place` reads.
    fn is_moved(&self, place: usize, tx: &Executed<'_>, readings: Option<&ReadingsAround>) -> bool {
        readings.is_some_and(|readings| readings.changes(place))
            || (!self.config.calls_only && self.checks[place].is_moved_by(tx))
    }

    /// Runs the checks and watches that are due. With a patch, `tx` is the patched run, and
    /// `effect` is how that differs from the real one.
    fn check(
        &self,
        tx: &Executed<'_>,
        effect: &Effect,
        readings: Option<&ReadingsAround>,
    ) -> Finding {
        let config = &self.config;
        let calls = &tx.execution.calls;
        let has_changed = (0..self.checks.len()).any(|place| self.is_moved(place, tx, readings));
        // A reverted transaction still pays its fee, so it may change a balance that a check reads.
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
                holder_totals: self.totals.as_deref(),
                ..CheckContext::new(&self.flows)
            };
            // Every watch runs if anything that is read has changed, so that a row has all of their
            // values.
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

    /// Adds the transaction's trace to a finding, if the settings ask for it.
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

    /// Takes a transaction's readings, and runs the checks if any is due. `is_direct` says whether
    /// its real run concerned one of the contracts.
    fn evaluate(&self, tx: &Executed<'_>, effect: &Effect, is_direct: bool) -> TxObservation {
        let readings = self
            .tracker
            .as_ref()
            .map(|tracker| tracker.around(&self.checks, self.totals.as_deref(), tx));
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
        TxObservation {
            finding,
            readings,
            memories,
            ..TxObservation::default()
        }
    }

    /// Runs a transaction with the patch, and evaluates that run.
    fn evaluate_patched(&self, tx: &Executed<'_>, is_direct: bool) -> TxObservation {
        let overrides = &self.config.overrides;
        match overrides.apply(&self.state_diff, tx, |patched, effect| {
            self.evaluate(patched, effect, is_direct)
        }) {
            Ok((mut effect, observed)) => {
                let unadmitted = || Finding {
                    is_indirect: !is_direct,
                    ..Finding::of(Verdict::NotTriggered, "reverted on chain")
                };
                let finding =
                    (is_direct || effect.breakage.is_some()).then(|| Box::new(unadmitted()));
                let mut observed = observed.unwrap_or(TxObservation {
                    finding,
                    ..TxObservation::default()
                });
                observed.changes = std::mem::take(&mut effect.changes);
                if let Some(finding) = &mut observed.finding {
                    finding.effect = effect;
                }
                observed
            }
            Err(error) => TxObservation {
                finding: Some(Box::new(Finding::failed(format!(
                    "with the new code: {error}"
                )))),
                stop_reason: overrides
                    .is_carried()
                    .then(|| format!("the patched history cannot go on: {error}")),
                mistake: matches!(
                    error,
                    UpgradeError::Initializer(..) | UpgradeError::InitializerOfImplementation(..)
                )
                .then(|| error.to_string()),
                ..TxObservation::default()
            },
        }
    }

    fn observe(&self, tx: &Executed<'_>) -> TxObservation {
        let calls = &tx.execution.calls;
        let overrides = &self.config.overrides;
        let is_direct = self.concerns(calls, tx.execution.logs());
        let mut observed = if overrides.is_empty() {
            self.evaluate(tx, &Effect::default(), is_direct)
        } else {
            self.evaluate_patched(tx, is_direct)
        };
        if let Some(token) = self.flows.contradicted_by(tx) {
            let reason = format!(
                "the node's eth_getLogs disagrees with the receipt about the transfers of {token:#x}"
            );
            observed.finding = Some(Box::new(Finding::failed(reason)));
        }
        if let Some(finding) = &mut observed.finding {
            finding.reached = self.reached(calls).collect();
            observed.mistake = observed.mistake.or(finding.mistake.take());
        }
        let checked = self
            .contracts
            .iter()
            .filter(|&&contract| self.checks.iter().any(|check| check.is_about(contract)));
        TxObservation {
            position: tx.position(),
            pointers: overrides
                .addresses()
                .flat_map(|code| pointers(tx.execution, code))
                .collect(),
            uses: checked
                .filter(|&&contract| calls.runs(contract))
                .map(|&contract| (contract, proxy_of(calls, contract)))
                .collect(),
            ..observed
        }
    }
}

impl TxInspector for CheckInspector {
    type Finding = TxObservation;

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        let is_needed = self.checks.iter().any(|check| check.needs_journal())
            || !self.config.overrides.is_empty();
        self.config.overrides.is_carried() || (is_needed && self.concerns(calls, logs))
    }

    fn depends_on_state(observed: &TxObservation) -> bool {
        observed.finding.is_some()
            || observed.readings.is_some()
            || !observed.changes.is_empty()
            || !observed.memories.is_empty()
    }

    fn is_ordered(&self) -> bool {
        self.config.is_ordered()
    }

    fn settle(&self, observed: &mut TxObservation) {
        self.has_units.fetch_or(
            observed
                .finding
                .as_ref()
                .is_some_and(|finding| !finding.units.is_empty()),
            Ordering::Relaxed,
        );
        if !self.is_ordered() {
            return;
        }
        if self
            .state_diff
            .settle(observed.position, std::mem::take(&mut observed.changes))
            > MAX_DIFFERING_VALUES
        {
            observed.stop_reason = Some(format!(
                "with the patch, more than {MAX_DIFFERING_VALUES} values differ; end the range before this, or give --isolated"
            ));
        }
        let mut memories = std::mem::take(&mut observed.memories);
        for (place, check) in self.checks.iter().enumerate() {
            check.settle(
                observed.position,
                memories
                    .extract_if(.., |(own, _)| *own == place)
                    .next()
                    .map(|(_, memory)| memory),
            );
        }
    }

    fn inspect(&self, tx: &Executed<'_>) -> TxObservation {
        if !self.audits_traces {
            return self.observe(tx);
        }
        let recorder = Recorder::new(tx.before);
        let observed = self.observe(&Executed {
            before: &recorder,
            ..*tx
        });
        let read = observed
            .readings
            .iter()
            .flatten()
            .flat_map(|readings| readings.before.footprint());
        let code = read
            .filter(|(at, hash)| matches!(at, Location::Code(_)) && !hash.is_zero())
            .map(|(at, _)| *at);
        let elsewhere = code.chain(observed.pointers.iter().map(Pointer::location));
        let wiped = tx
            .execution
            .changes
            .iter()
            .filter(|(_, account)| account.is_created() || account.is_selfdestructed());
        let observed_words = observed_words(tx, &self.contracts, recorder.finish().0, elsewhere);
        TxObservation {
            observed_words,
            wiped: wiped.map(|(&address, _)| address).collect(),
            ..observed
        }
    }
}
