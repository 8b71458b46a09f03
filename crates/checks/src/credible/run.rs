//! Runs one assertion function once, and turns its result into a verdict.

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Selector};
use chaintape_contracts::describe_revert;
use chaintape_evm::{Executed, Machine, TxJournal};
use revm::context::result::{ExecutionResult, HaltReason};

use super::{
    Assertion, AssertionTrace,
    environment::{assertion_rules, from_caller, price_writes_as_reads},
    interface::{ASSERTION, FlowContext},
    phevm::PhEvmHook,
    triggers::Cause,
    views::{CALLER_NONCE, Views},
};
use crate::{CheckKind, Failure, Runs, Verdict};

/// The gas that the Credible Layer gives a function in production. Its library reserves 500,000 for
/// a single read, so a lower limit can only be enforced after the run.
const RUN_GAS: u64 = 3_000_000;

pub(super) struct Run<'a> {
    pub(super) assertion: &'a Assertion,
    pub(super) selector: Selector,
    pub(super) adopter: Address,
    pub(super) cause: Cause<'a>,
}

impl Run<'_> {
    fn name(&self) -> String {
        let label = self
            .assertion
            .label
            .as_ref()
            .map(|label| format!("{label}."))
            .unwrap_or_default();
        let occasion = match &self.cause {
            Cause::Transaction => String::new(),
            Cause::Call(id) => format!(" on call {id}"),
            Cause::Flow(exceeded) => {
                let FlowContext {
                    token,
                    currentBps: bps,
                    ..
                } = exceeded.context();
                format!(" on a net flow of {bps} bps of {token:#x}")
            }
        };
        format!("{label}{}{occasion}", self.assertion.name_of(self.selector))
    }

    pub(super) fn on(
        self,
        tx: &Executed<'_>,
        journal: &TxJournal,
        traces: Option<&mut Vec<AssertionTrace>>,
    ) -> Verdict {
        let check = Runs::name_of_function(
            &self.assertion.name_of(self.selector),
            &self.assertion.name_on(self.adopter),
        );
        let function = self.name();
        let Self {
            assertion,
            selector,
            adopter,
            cause,
        } = self;
        let calls = tx
            .execution
            .calls
            .frames()
            .iter()
            .enumerate()
            .filter(|(_, frame)| frame.survived && frame.kind.is_call());
        let place = if let Cause::Call(id) = cause {
            calls.map(|(place, _)| place).nth(id)
        } else {
            None
        };
        let plain_rules = assertion_rules(tx.rules);
        let mut rules = plain_rules.clone();
        price_writes_as_reads(&mut rules.cfg.gas_params);
        let views = Views::new(assertion, tx, journal);
        let mut hook = PhEvmHook::new(&views, &plain_rules, assertion.spec, adopter, cause);
        hook.trace = traces.is_some().then(Default::default);
        let limit = assertion.gas_limit;
        let given = assertion.gas_limit.max(RUN_GAS);
        let call = from_caller(
            &rules,
            ASSERTION.into(),
            selector.into(),
            CALLER_NONCE,
            given,
        );
        let result = Machine::new(&rules, &views, &mut hook).transact(call);
        // The function's first `CREATE` gets the same address as the constructor's did.
        let missed_child = views
            .missed_child
            .get()
            .filter(|child| !hook.created.contains(child));

        if let Some((traces, calls)) = traces.zip(hook.trace) {
            traces.push(AssertionTrace {
                function: function.clone(),
                calls,
            });
        }
        let result = match (hook.fatal_error, result) {
            (Some(fatal_error), _) => return Verdict::Error(format!("{function}: {fatal_error}")),
            (None, Err(error)) => return Verdict::Error(format!("{function}: {error}")),
            (None, Ok(result)) => result,
        };
        let used = result.tx_gas_used();
        let over_limit = || format!("used {used} gas, more than the gas limit of {limit}");
        let failure = describe_failure(&result, assertion.abi.as_ref()).or_else(|| {
            assertion
                .has_returned_false(selector, &result)
                .then(|| "returned false".into())
        });
        let reason = match (failure, hook.refusal, missed_child) {
            (None, ..) if used <= limit => return Verdict::Passed,
            (None, ..) => over_limit(),
            // These failures would occur on any transaction, so they are errors and not violations.
            (Some(_), Some(refusal), _) => return Verdict::Error(format!("{function}: {refusal}")),
            (Some(_), _, Some(child)) => {
                return Verdict::Error(format!(
                    "{function}: it uses {child:#x}, which its constructor deployed; only the \
                     assertion contract itself is kept"
                ));
            }
            (Some(reason), ..)
                if used > limit && result.output().is_none_or(|output| output.is_empty()) =>
            {
                format!("{reason}; it {}", over_limit())
            }
            (Some(reason), ..) => reason,
        };
        let is_deployment = journal
            .accounts()
            .get(&adopter)
            .is_some_and(|account| account.is_created());
        let reason = if is_deployment {
            format!(
                "{reason} (this transaction creates the target, which has no code before it; start \
                 the range after it)"
            )
        } else {
            reason
        };
        Failure {
            kind: CheckKind::Assertion,
            check,
            description: None,
            call: place,
            function,
            reason,
            console: hook.console,
            parts: Vec::new(),
        }
        .into()
    }
}

impl Assertion {
    /// Whether the function returned `false`. Without an ABI, a single zero word counts as `false`,
    /// since a number would mean nothing to the caller.
    fn has_returned_false(&self, selector: Selector, result: &ExecutionResult) -> bool {
        let function = self
            .abi
            .iter()
            .flat_map(JsonAbi::functions)
            .find(|function| function.selector() == selector);
        let output = result.output().map_or(&[][..], |output| output);
        let is_bool = function.map_or(output.len() == 32, |own| {
            own.outputs.first().is_some_and(|first| first.ty == "bool")
        });
        is_bool && output.first_chunk() == Some(&[0; 32])
    }
}

/// Describes a revert or a halt. Returns `None` for a success.
pub(crate) fn describe_failure(result: &ExecutionResult, abi: Option<&JsonAbi>) -> Option<String> {
    match result {
        ExecutionResult::Success { .. } => None,
        ExecutionResult::Revert { output, .. } => Some(describe_revert(output, abi)),
        ExecutionResult::Halt {
            reason: HaltReason::OutOfGas(_),
            ..
        } => Some("ran out of gas".into()),
        ExecutionResult::Halt { reason, .. } => Some(format!("halted: {reason}")),
    }
}
