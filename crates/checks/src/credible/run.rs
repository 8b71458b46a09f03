//! One run of one assertion function, and what its end means.

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Selector};
use chaintape_evm::{Executed, Machine, TxJournal, describe_revert};
use revm::context::result::{ExecutionResult, HaltReason};

use super::{
    Assertion,
    environment::{assertion_rules, from_caller, price_writes_as_reads},
    interface::ASSERTION,
    phevm::PhEvmHook,
    views::{CALLER_NONCE, Views},
};
use crate::{Failure, Verdict};

/// What the Credible Layer gives a function in production. Its library reserves 500,000 for a single read, so the
/// lower limit can only be applied afterwards.
const RUN_GAS: u64 = 3_000_000;

pub(super) fn run(
    assertion: &Assertion,
    selector: Selector,
    adopter: Address,
    tx: &Executed<'_>,
    journal: &TxJournal,
) -> Verdict {
    let function = assertion.name_of(selector);
    let plain_rules = assertion_rules(tx.rules);
    let mut rules = plain_rules.clone();
    price_writes_as_reads(&mut rules.cfg.gas_params);
    let views = Views::new(assertion, tx, journal);
    let mut hook = PhEvmHook::new(&views, &plain_rules, assertion.spec, adopter);
    let (limit, given) = (assertion.gas_limit, assertion.gas_limit.max(RUN_GAS));
    let call = from_caller(&rules, ASSERTION.into(), selector.into(), CALLER_NONCE, given);
    let result = Machine::new(&rules, &views, &mut hook).transact(call);

    let result = match (hook.trouble, result) {
        (Some(trouble), _) => return Verdict::Error(format!("{function}: {trouble}")),
        (None, Err(error)) => return Verdict::Error(format!("{function}: {error}")),
        (None, Ok(result)) => result,
    };
    let used = result.tx_gas_used();
    let over_limit = || format!("used {used} gas, more than the gas limit of {limit}");
    let reason = match (describe_failure(&result, assertion.abi.as_ref()), hook.refusal, views.missed_child.get()) {
        (None, ..) if used <= limit => return Verdict::Passed,
        (None, ..) => over_limit(),
        // These would fail on any transaction, so they say nothing about this one.
        (Some(_), Some(refusal), _) => return Verdict::Error(format!("{function}: {refusal}")),
        (Some(_), _, Some(child)) => {
            return Verdict::Error(format!(
                "{function}: it uses {child:#x}, which its constructor deployed; only the assertion contract itself is kept"
            ));
        }
        (Some(reason), ..) if used > limit && result.output().is_none_or(|output| output.is_empty()) => {
            format!("{reason}; it {}", over_limit())
        }
        (Some(reason), ..) => reason,
    };
    let is_deployment = journal.accounts().get(&adopter).is_some_and(|account| account.is_created());
    let reason = if is_deployment {
        format!("{reason} (this transaction creates the target, which has no code before it)")
    } else {
        reason
    };
    Verdict::Failed(vec![Failure { function, reason, console: hook.console }])
}

/// Why a run did not succeed, if it did not.
pub(super) fn describe_failure(result: &ExecutionResult, abi: Option<&JsonAbi>) -> Option<String> {
    match result {
        ExecutionResult::Success { .. } => None,
        ExecutionResult::Revert { output, .. } => Some(describe_revert(output, abi)),
        ExecutionResult::Halt { reason: HaltReason::OutOfGas(_), .. } => Some("ran out of gas".into()),
        ExecutionResult::Halt { reason, .. } => Some(format!("halted: {reason}")),
    }
}
