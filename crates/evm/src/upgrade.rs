//! A past transaction again, with other code at some addresses.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_core::{StateKey, text::shorten};
use revm::{bytecode::Bytecode, state::AccountInfo};
use serde::Serialize;

use crate::{Divergence, ExecError, Executed, Execution, State, StateError, describe_revert, state::bytecode};

/// New runtime code for some contracts. Their storage, balance and nonce stay.
#[derive(Debug, Clone, Default)]
pub struct Overrides(BTreeMap<Address, (Bytecode, B256)>);

/// One way in which a transaction goes differently with the new code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// `status`, `returnData`, `gasUsed`, or a part of the logs, a slot or a balance.
    pub field: String,
    /// On chain.
    pub original: String,
    /// With the new code.
    pub changed: String,
}

impl Difference {
    /// Whether it is more than a difference in gas, which nearly any new code makes.
    pub fn is_behaviour(&self) -> bool {
        self.field != "gasUsed"
    }
}

impl Overrides {
    /// Replaces the code at `address`. Returns whether it was replaced already.
    pub fn insert(&mut self, address: Address, code: Bytes) -> bool {
        let code = bytecode(code);
        let hash = code.hash_slow();
        self.0.insert(address, (code, hash)).is_some()
    }

    /// The contracts whose code is replaced.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.0.keys().copied()
    }

    /// Runs the transaction again on the same state but for the code, and shows it to `examine`.
    ///
    /// The original must have its journal.
    pub fn rerun<T>(
        &self,
        original: &Executed<'_>,
        examine: impl FnOnce(&Executed<'_>) -> T,
    ) -> Result<(Vec<Difference>, T), ExecError> {
        let before = Overridden { overrides: self, below: original.before };
        let execution = Execution::run(original.rules, &before, &|_| true, &|machine| {
            original.profile.transact(machine, original.transaction)
        })?;
        let differences = differences(original.execution, &execution);
        Ok((differences, examine(&Executed { execution: &execution, before: &before, ..*original })))
    }
}

struct Overridden<'a> {
    overrides: &'a Overrides,
    below: &'a dyn State,
}

impl State for Overridden<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(match (self.below.account(address)?, self.overrides.0.get(&address)) {
            // Before its deployment there is nothing to upgrade, and code would make the deployment fail.
            (Some(info), Some((code, hash))) if !info.is_empty_code_hash() => {
                Some(AccountInfo::new(info.balance, info.nonce, *hash, code.clone()))
            }
            (info, _) => info,
        })
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.below.storage(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.below.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.below.shadowed(key);
    }
}

fn differences(original: &Execution, changed: &Execution) -> Vec<Difference> {
    let output = |run: &Execution| run.result.output().cloned().unwrap_or_default();
    let status = |run: &Execution| match run.calls.frames().first().and_then(|frame| frame.error.as_deref()) {
        _ if run.result.is_success() => "success".into(),
        Some(error) if run.result.is_halt() => format!("failure ({error})"),
        _ => format!("failure ({})", shorten(&describe_revert(&output(run), None), 200)),
    };
    let mut found = Vec::new();
    if original.result.is_success() == changed.result.is_success() {
        found.extend(Divergence::of("returnData", output(original), output(changed)));
    } else {
        found.extend(Divergence::of("status", status(original), status(changed)));
    }
    found.extend(Divergence::of("logs.length", original.logs().len(), changed.logs().len()));
    found.extend(original.logs().iter().zip(changed.logs()).enumerate().filter_map(Divergence::between_logs));

    let (was, is) = (Effects::of(original), Effects::of(changed));
    for key in was.0.keys().chain(is.0.keys()).collect::<BTreeSet<_>>() {
        let (address, slot) = key;
        let field =
            slot.map_or_else(|| format!("balance of {address:#x}"), |slot| format!("slot {slot:#x} of {address:#x}"));
        let value = |effects: &Effects| effects.0.get(key).cloned().unwrap_or_else(|| "unchanged".into());
        found.extend(Divergence::of(&field, value(&was), value(&is)));
    }
    found.extend(Divergence::of("gasUsed", original.gas_used(), changed.gas_used()));
    let difference =
        |found: Divergence| Difference { field: found.field, original: found.expected, changed: found.actual };
    found.into_iter().map(difference).collect()
}

/// What a transaction left in slots, and how much ether it moved apart from fees.
struct Effects(BTreeMap<(Address, Option<U256>), String>);

impl Effects {
    fn of(execution: &Execution) -> Self {
        let slots = execution.storage_changes().into_iter();
        let slots = slots.map(|change| ((change.address, Some(change.slot)), format!("{:#x}", change.after)));
        let moved = execution.journal.iter().flat_map(|journal| journal.ether_moved());
        Self(slots.chain(moved.map(|(address, wei)| ((address, None), format!("{wei:+} wei")))).collect())
    }
}
