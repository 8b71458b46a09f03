//! Putting one verified transaction to everything that a backtest asks.

use alloy_primitives::{Address, B256, Log};
use chaintape_checks::{Check, CheckContext, Flows, Verdict};
use chaintape_evm::{CallTree, Examiner, Executed};

use crate::{BacktestConfig, Difference, Trace, UpgradeError};

pub(crate) struct Judge {
    pub(crate) config: BacktestConfig,
    pub(crate) contracts: Vec<Address>,
    pub(crate) checks: Vec<Box<dyn Check>>,
    pub(crate) flows: Flows,
}

pub(crate) struct Finding {
    /// The contracts that it calls.
    pub(crate) reached: Vec<Address>,
    /// Those whose new code it ran, each with the hash of that code.
    pub(crate) tried: Vec<(Address, B256)>,
    pub(crate) verdict: Verdict,
    /// Why nothing was checked, if that is the verdict.
    pub(crate) why_skipped: &'static str,
    pub(crate) values: Vec<Option<String>>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) trace: Option<Box<Trace>>,
}

impl Finding {
    fn of(verdict: Verdict, why_skipped: &'static str) -> Self {
        let (reached, tried, values, differences, trace) = Default::default();
        Self { reached, tried, verdict, why_skipped, values, differences, trace }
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

    /// `original` is how the transaction went on chain, if `tx` is its run on new code.
    fn check(&self, tx: &Executed<'_>, original: Option<&Executed<'_>>) -> Finding {
        let (config, calls) = (&self.config, &tx.execution.calls);
        // Whether new code changes the transaction is known only afterwards.
        let mut trace = (config.trace || (config.trace_findings && original.is_some())).then(|| self.trace(tx));
        if !tx.execution.result.is_success() {
            let is_changed = original.is_some_and(|original| original.execution.result.is_success());
            let why = if is_changed { "reverts with the new code" } else { "reverted on chain" };
            return Finding { trace, ..Finding::of(Verdict::NotTriggered, why) };
        }
        let logs = tx.execution.logs();
        let concerned: Vec<_> = self.reached(calls).chain(self.flows.holders_moved(logs)).collect();
        let is_targets = concerned.contains(&config.target);
        let has_no_checks = self.checks.iter().all(|check| check.is_watch());
        let is_of_use = original.is_some()
            || (is_targets && (config.overrides.addresses().next().is_none() || !config.watches.is_empty()));
        let mut verdict = if has_no_checks && is_of_use { Verdict::Passed } else { Verdict::NotTriggered };
        let mut values = Vec::new();
        for check in &self.checks {
            let traces = trace.as_mut().filter(|_| config.trace).map(|trace| &mut trace.assertions);
            let mut context = CheckContext { traces, ..CheckContext::new(&self.flows) };
            if concerned.contains(&check.contract()) {
                verdict = verdict.and(check.run(tx, &mut context));
            }
            values.extend(check.is_watch().then_some(context.value));
        }
        let why = if has_no_checks {
            "the new code does not run in it"
        } else if !config.assertions.is_empty() {
            "no trigger fired"
        } else if is_targets {
            "it creates a contract that `old` asks about"
        } else {
            "it does not call the target"
        };
        if config.trace_findings && matches!(verdict, Verdict::Failed { .. }) {
            trace.get_or_insert_with(|| self.trace(tx));
        }
        Finding { values, trace, ..Finding::of(verdict, why) }
    }

    fn check_upgraded(&self, tx: &Executed<'_>) -> Result<Finding, UpgradeError> {
        let overrides = &self.config.overrides;
        if overrides.run_by(tx)?.is_empty() {
            return Ok(self.check(tx, None));
        }
        let (differences, finding) = overrides.rerun(tx, |changed| {
            let hashed = |contract| Ok((contract, changed.before.account(contract)?.unwrap_or_default().code_hash));
            // One contract's new code may stop calling another.
            let tried = overrides.run_by(changed)?.into_iter().map(hashed).collect::<Result<_, UpgradeError>>()?;
            Ok::<_, UpgradeError>(Finding { tried, ..self.check(changed, Some(tx)) })
        })?;
        Ok(Finding { differences, ..finding? })
    }
}

impl Examiner for Judge {
    /// `None` for a transaction that concerns none of the contracts.
    type Finding = Option<Finding>;

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        let is_needed =
            self.checks.iter().any(|check| check.needs_journal()) || self.config.overrides.addresses().next().is_some();
        is_needed && self.concerns(calls, logs)
    }

    fn rests_on_state(finding: &Option<Finding>) -> bool {
        finding.is_some()
    }

    fn rests_on_calls(_: &Option<Finding>) -> bool {
        true
    }

    fn examine(&self, tx: &Executed<'_>) -> Option<Finding> {
        let calls = &tx.execution.calls;
        let finding = match self.flows.contradicted_by(tx) {
            Some(token) => Finding::failed(format!(
                "the node's eth_getLogs disagrees with the receipt about the transfers of {token:#x}"
            )),
            None if !self.concerns(calls, tx.execution.logs()) => return None,
            None => {
                self.check_upgraded(tx).unwrap_or_else(|error| Finding::failed(format!("with the new code: {error}")))
            }
        };
        Some(Finding { reached: self.reached(calls).collect(), ..finding })
    }
}
