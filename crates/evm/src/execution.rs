//! Running one transaction and keeping what it did.

use alloy_primitives::{Address, Log, U256};
use chaintape_history::Transaction;
use revm::{
    context::result::ExecutionResult,
    interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome},
    state::EvmState,
};

use crate::{
    CallTree, ChainProfile, Context, ExecError, Location, Machine, Observer, Rules, State,
    TxJournal,
};

/// The result, call tree and state changes of one transaction.
#[derive(Debug, Clone)]
pub struct Execution {
    /// The outcome (success, revert or halt), with gas and output.
    pub result: ExecutionResult,
    /// The transaction's call tree.
    pub calls: CallTree,
    /// The transaction's changes in order, if they were asked for.
    pub journal: Option<TxJournal>,
    /// Every account and slot that the transaction read or changed, fees included.
    pub changes: EvmState,
    /// The account in whose storage the chain does its gas and fee accounting, if it has one.
    pub fee_ledger: Option<Address>,
}

impl Execution {
    /// Runs the transaction that `transact` starts. The journal is kept if `wants_journal` returns
    /// true for its call tree.
    pub fn run(
        rules: &Rules,
        state: &dyn State,
        wants_journal: &dyn Fn(&CallTree) -> bool,
        transact: &dyn Fn(&mut Machine<'_>) -> Result<ExecutionResult, ExecError>,
    ) -> Result<Self, ExecError> {
        Self::traced(rules, wants_journal, |tracer| {
            let mut machine = Machine::new(rules, state, tracer);
            Ok((transact(&mut machine)?, machine.finish()))
        })
    }

    /// Runs a mined transaction as the chain's `profile` does. The journal is kept if
    /// `wants_journal` returns true for its call tree.
    pub fn of(
        profile: &dyn ChainProfile,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        wants_journal: &dyn Fn(&CallTree) -> bool,
    ) -> Result<Self, ExecError> {
        Self::traced(rules, wants_journal, |tracer| {
            profile.execute(rules, state, tx, tracer)
        })
    }

    fn traced(
        rules: &Rules,
        wants_journal: &dyn Fn(&CallTree) -> bool,
        run: impl FnOnce(&mut dyn Observer) -> Result<(ExecutionResult, EvmState), ExecError>,
    ) -> Result<Self, ExecError> {
        let mut tracer = Tracer {
            calls: CallTree::default(),
            journal: None,
            wants_journal,
        };
        let (result, changes) = run(&mut tracer)?;
        let fee_ledger = rules
            .extension
            .as_ref()
            .and_then(|chain| chain.fee_ledger());
        Ok(Self {
            result,
            calls: tracer.calls,
            journal: tracer.journal,
            changes,
            fee_ledger,
        })
    }

    /// The gas used, as a receipt would state it.
    pub fn gas_used(&self) -> u64 {
        self.result.tx_gas_used()
    }

    /// The logs, as a receipt would list them.
    pub fn logs(&self) -> &[Log] {
        self.result.logs()
    }

    /// The reason why the transaction failed, if it did. `describe` decodes revert data.
    pub fn failure(&self, describe: impl FnOnce(&[u8]) -> String) -> Option<String> {
        match &self.result {
            ExecutionResult::Success { .. } => None,
            ExecutionResult::Revert { output, .. } => Some(describe(output)),
            ExecutionResult::Halt { reason, .. } => Some(
                self.calls
                    .frames()
                    .first()
                    .and_then(|frame| frame.error.clone())
                    .unwrap_or_else(|| reason.to_string()),
            ),
        }
    }

    /// The balances, code, nonces and slots that the transaction may have changed.
    pub fn changed_locations(&self) -> Vec<Location> {
        let mut locations = Vec::new();
        for (&address, account) in self
            .changes
            .iter()
            .filter(|(_, account)| account.is_touched())
        {
            locations.extend(
                account
                    .changed_storage_slots()
                    .map(|(&slot, _)| Location::Slot(address, slot)),
            );
            let before = account.original_info();
            let is_new = account.is_created()
                || account.is_selfdestructed()
                || account.info.code_hash != before.code_hash;
            locations.extend(is_new.then_some(Location::Code(address)));
            locations.extend(
                (account.info.balance != before.balance).then_some(Location::Balance(address)),
            );
            locations
                .extend((account.info.nonce != before.nonce).then_some(Location::Nonce(address)));
        }
        locations
    }

    /// The slots that the transaction changed, sorted by address and slot, without those of the
    /// [`fee_ledger`](Self::fee_ledger).
    pub fn storage_changes(&self) -> Vec<StorageChange> {
        let mut changes = Vec::new();
        for (&address, account) in self
            .changes
            .iter()
            .filter(|(address, _)| self.fee_ledger != Some(**address))
        {
            changes.extend(
                account
                    .changed_storage_slots()
                    .map(|(&slot, value)| StorageChange {
                        address,
                        slot,
                        before: value.original_value,
                        after: value.present_value,
                    }),
            );
        }
        changes.sort_unstable();
        changes
    }
}

/// A slot that a transaction changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct StorageChange {
    pub address: Address,
    pub slot: U256,
    pub before: U256,
    pub after: U256,
}

impl std::fmt::Display for StorageChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            address,
            slot,
            before,
            after,
        } = self;
        write!(f, "{address:#x} slot {slot:#x}: {before:#x} → {after:#x}")
    }
}

struct Tracer<'a> {
    calls: CallTree,
    journal: Option<TxJournal>,
    wants_journal: &'a dyn Fn(&CallTree) -> bool,
}

impl Tracer<'_> {
    fn frame_ended(&mut self, context: &Context<'_>) {
        if self.calls.is_complete() && (self.wants_journal)(&self.calls) {
            self.journal = Some(TxJournal::of(context));
        }
    }
}

impl Observer for Tracer<'_> {
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        self.calls.call(context, inputs)
    }

    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {
        self.calls.call_end(context, outcome);
        self.frame_ended(context);
    }

    fn create(&mut self, context: &mut Context<'_>, inputs: &CreateInputs) {
        self.calls.create(context, inputs);
    }

    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {
        self.calls.create_end(context, outcome);
        self.frame_ended(context);
    }

    fn selfdestruct(&mut self, contract: Address, beneficiary: Address, value: U256) {
        self.calls.selfdestruct(contract, beneficiary, value);
    }
}
