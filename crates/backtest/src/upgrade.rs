//! A past transaction again, with other code at some addresses.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, U256};
use chaintape_contracts::describe_revert;
use chaintape_core::text::shorten;
use chaintape_evm::{Divergence, Executed, Execution, State, StateError, revm::state::AccountInfo};
use chaintape_history::StateKey;
use serde::{Deserialize, Serialize};

use crate::{NewCode, UpgradeError};

/// New runtime code for some contracts. Their storage, balance and nonce stay.
#[derive(Debug, Clone, Default)]
pub struct Overrides(BTreeMap<Address, NewCode>);

/// One way in which a transaction goes differently with the new code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// `status`, `returnData`, `gasUsed`, or a part of the logs, a slot, a balance or deployed code.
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
    pub fn insert(&mut self, address: Address, code: NewCode) -> bool {
        self.0.insert(address, code).is_some()
    }

    /// The contracts whose code is replaced.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.0.keys().copied()
    }

    /// The contracts whose new code a transaction would run. Before its deployment there is nothing to upgrade.
    pub fn run_by(&self, original: &Executed<'_>) -> Result<Vec<Address>, StateError> {
        let mut deployed = Vec::new();
        for address in self.addresses().filter(|&address| original.execution.calls.runs(address)) {
            deployed.extend(original.before.account(address)?.filter(|old| !old.is_empty_code_hash()).map(|_| address));
        }
        Ok(deployed)
    }

    /// Runs the transaction again on the same state but for the code, and shows it to `examine`.
    ///
    /// The original must have its journal.
    pub fn rerun<T>(
        &self,
        original: &Executed<'_>,
        examine: impl FnOnce(&Executed<'_>) -> T,
    ) -> Result<(Vec<Difference>, T), UpgradeError> {
        let mut before = Overridden { accounts: BTreeMap::new(), below: original.before };
        for (&address, new) in &self.0 {
            // Code would make its deployment fail.
            if let Some(old) = original.before.account(address)?.filter(|old| !old.is_empty_code_hash()) {
                let code = new.at(address, original.rules, original.before)?;
                before.accounts.insert(address, code.of_account(old.balance, old.nonce));
            }
        }
        let execution = Execution::of(original.profile, original.rules, &before, original.transaction, &|_| true)?;
        let differences = differences(original.execution, &execution);
        Ok((differences, examine(&Executed { execution: &execution, before: &before, ..*original })))
    }
}

struct Overridden<'a> {
    accounts: BTreeMap<Address, AccountInfo>,
    below: &'a dyn State,
}

impl State for Overridden<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.below.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.accounts.get(&address).map_or_else(|| self.below.account(address), |account| Ok(Some(account.clone())))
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
        let value = |effects: &Effects| effects.0.get(key).cloned().unwrap_or_else(|| "unchanged".into());
        let field = match key {
            (address, Part::Balance) => format!("balance of {address:#x}"),
            (address, Part::Code) => format!("code hash of {address:#x}"),
            (address, Part::Slot(slot)) => format!("slot {slot:#x} of {address:#x}"),
        };
        found.extend(Divergence::of(&field, value(&was), value(&is)));
    }
    found.extend(Divergence::of("gasUsed", original.gas_used(), changed.gas_used()));
    let difference =
        |found: Divergence| Difference { field: found.field, original: found.expected, changed: found.actual };
    found.into_iter().map(difference).collect()
}

/// What a transaction left in slots, what it deployed, and how much ether it moved apart from fees.
struct Effects(BTreeMap<(Address, Part), String>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Balance,
    Code,
    Slot(U256),
}

impl Effects {
    fn of(execution: &Execution) -> Self {
        let slots = execution.storage_changes().into_iter();
        let slots = slots.map(|change| ((change.address, Part::Slot(change.slot)), format!("{:#x}", change.after)));
        let created =
            execution.changes.iter().filter(|(_, account)| account.is_created() && !account.is_selfdestructed());
        let created = created.map(|(&address, account)| ((address, Part::Code), account.info.code_hash.to_string()));
        let moved = execution.journal.iter().flat_map(|journal| journal.ether_moved());
        let moved = moved.map(|(address, wei)| ((address, Part::Balance), format!("{wei:+} wei")));
        Self(slots.chain(created).chain(moved).collect())
    }
}
