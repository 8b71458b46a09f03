//! What makes an assertion function run.

use alloy_primitives::{Address, Selector, U256};
use chaintape_evm::{CallTree, TxJournal};
use revm::JournalEntry;

use super::interface::TriggerRecorder::TriggerRecorderCalls as Registration;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trigger {
    Call(Option<Selector>),
    StorageChange(Option<U256>),
    BalanceChange,
}

impl Trigger {
    /// The function that a registration is for, and its trigger.
    pub(super) fn registered_by(registration: Registration) -> (Selector, Self) {
        match registration {
            Registration::registerCallTrigger_0(call) => (call.check, Self::Call(None)),
            Registration::registerCallTrigger_1(call) => (call.check, Self::Call(Some(call.selector))),
            Registration::registerStorageChangeTrigger_0(call) => (call.check, Self::StorageChange(None)),
            Registration::registerStorageChangeTrigger_1(call) => {
                (call.check, Self::StorageChange(Some(call.slot.into())))
            }
            Registration::registerBalanceChangeTrigger(call) => (call.check, Self::BalanceChange),
        }
    }

    pub(super) fn fires(self, adopter: Address, calls: &CallTree, journal: &TxJournal) -> bool {
        let mut entries = journal.entries().iter();
        match self {
            Self::Call(selector) => calls.frames().iter().any(|frame| {
                frame.survived
                    && frame.kind.is_call()
                    && frame.storage_address == adopter
                    && selector.is_none_or(|selector| selector == frame.selector())
            }),
            Self::StorageChange(slot) => entries.any(|entry| {
                matches!(*entry, JournalEntry::StorageChanged { address, key, .. }
                    if address == adopter && slot.is_none_or(|slot| slot == key))
            }),
            Self::BalanceChange => entries.any(|entry| {
                matches!(*entry, JournalEntry::BalanceTransfer { from, to, balance }
                    if !balance.is_zero() && (from == adopter) != (to == adopter))
            }),
        }
    }
}
