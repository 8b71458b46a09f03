//! Putting one verified transaction to everything that a backtest asks.

use alloy_primitives::{Address, Log};
use chaintape_checks::{Assertion, Flows, Verdict};
use chaintape_evm::{CallTree, Difference, Examiner, Executed};

use crate::{BacktestConfig, Trace};

pub(crate) struct Judge {
    pub(crate) config: BacktestConfig,
    pub(crate) contracts: Vec<Address>,
    pub(crate) assertions: Vec<(Address, Assertion)>,
    pub(crate) flows: Flows,
}

pub(crate) struct Finding {
    /// The contracts that it calls.
    pub(crate) reached: Vec<Address>,
    pub(crate) verdict: Verdict,
    /// Why nothing was checked, if that is the verdict.
    pub(crate) why_skipped: &'static str,
    pub(crate) values: Vec<Option<String>>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) trace: Option<Box<Trace>>,
}

impl Finding {
    fn of(verdict: Verdict, why_skipped: &'static str) -> Self {
        Self { reached: Vec::new(), verdict, why_skipped, values: Vec::new(), differences: Vec::new(), trace: None }
    }
}

impl Judge {
    fn concerns(&self, calls: &CallTree, logs: &[Log]) -> bool {
        self.contracts.iter().any(|&contract| calls.reaches(contract))
            || self.flows.holders_moved(logs).next().is_some()
    }

    fn trace(&self, tx: &Executed<'_>) -> Box<Trace> {
        let mut storage = tx.execution.storage_changes();
        storage.retain(|change| self.contracts.contains(&change.address));
        Box::new(Trace { calls: tx.execution.calls.clone(), storage, assertions: Vec::new() })
    }

    fn check(&self, tx: &Executed<'_>, is_changed: bool) -> Finding {
        let (config, calls) = (&self.config, &tx.execution.calls);
        // Whether new code changes the transaction is known only afterwards.
        let is_rerun = config.overrides.addresses().any(|contract| calls.reaches(contract));
        let mut trace = (config.trace || (config.trace_findings && is_rerun)).then(|| self.trace(tx));
        if !tx.execution.result.is_success() {
            let why = if is_changed { "reverts with the new code" } else { "reverted on chain" };
            return Finding { trace, ..Finding::of(Verdict::NotTriggered, why) };
        }
        let has_no_checks = self.assertions.is_empty() && config.checks.is_empty();
        let mut verdict = if has_no_checks { Verdict::Passed } else { Verdict::NotTriggered };
        for (adopter, assertion) in &self.assertions {
            if calls.reaches(*adopter) || self.flows.holders_moved(tx.execution.logs()).any(|holder| holder == *adopter)
            {
                let traces = trace.as_mut().filter(|_| config.trace).map(|trace| &mut trace.assertions);
                verdict = verdict.and(assertion.judge(*adopter, tx, &self.flows, traces));
            }
        }
        verdict = config.checks.iter().map(|check| check.judge(tx)).fold(verdict, Verdict::and);
        let mut values = Vec::new();
        for watch in &config.watches {
            let value = watch.value(tx);
            if let Err(reason) = &value {
                verdict = verdict.and(Verdict::Error(reason.clone()));
            }
            values.push(value.ok().flatten());
        }
        let why =
            if self.assertions.is_empty() { "it creates a contract that `old` asks about" } else { "no trigger fired" };
        if config.trace_findings && matches!(verdict, Verdict::Failed { .. }) {
            trace.get_or_insert_with(|| self.trace(tx));
        }
        Finding { values, trace, ..Finding::of(verdict, why) }
    }
}

impl Examiner for Judge {
    /// `None` for a transaction that concerns none of the contracts.
    type Finding = Option<Finding>;

    fn wants_journal(&self, calls: &CallTree, logs: &[Log]) -> bool {
        let is_needed = !self.assertions.is_empty() || self.config.overrides.addresses().next().is_some();
        is_needed && self.concerns(calls, logs)
    }

    fn rests_on_state(finding: &Option<Finding>) -> bool {
        finding.is_some()
    }

    fn examine(&self, tx: &Executed<'_>) -> Option<Finding> {
        let (calls, overrides) = (&tx.execution.calls, &self.config.overrides);
        let failed = |reason: String| Finding::of(Verdict::Error(reason), "");
        let finding = if let Some(token) = self.flows.contradicted_by(tx) {
            failed(format!("the node's eth_getLogs disagrees with the receipt about the transfers of {token:#x}"))
        } else if !self.concerns(calls, tx.execution.logs()) {
            return None;
        } else if overrides.addresses().any(|contract| calls.reaches(contract)) {
            match overrides.rerun(tx, |changed| self.check(changed, tx.execution.result.is_success())) {
                Ok((differences, finding)) => Finding { differences, ..finding },
                Err(error) => failed(format!("with the new code: {error}")),
            }
        } else {
            self.check(tx, false)
        };
        Some(Finding {
            reached: self.contracts.iter().copied().filter(|&contract| calls.reaches(contract)).collect(),
            ..finding
        })
    }
}
