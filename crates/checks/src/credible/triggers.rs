//! The triggers that decide when an assertion function runs.

use alloy_primitives::{Address, Selector, U256};
use chaintape_evm::{Executed, TxJournal};
use chaintape_history::Transfer;
use revm::JournalEntry;

use super::{
    interface::TriggerRecorder::TriggerRecorderCalls as Registration,
    watcher::{Direction, ExceededWindow, Watcher},
};
use crate::{
    Flows,
    flows::{BUCKET, Flow},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trigger {
    Call(Option<Selector>),
    StorageChange(Option<U256>),
    BalanceChange,
    TxEnd,
    TokenChange(Address),
    EachCall(Selector),
    Flow(Watcher),
}

/// What triggered one run of a function.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    Transaction,
    /// The call with this id.
    Call(usize),
    Flow(ExceededWindow<'a>),
}

impl Trigger {
    /// Decodes a registration into the function's selector and its trigger. An error is the revert
    /// reason.
    pub(super) fn registered_by(
        registration: Registration,
    ) -> Result<(Selector, Self), &'static str> {
        let watcher = |direction, token, threshold_bps, seconds: U256| {
            let seconds = u64::try_from(seconds)
                .ok()
                .filter(|&seconds| seconds >= BUCKET);
            let seconds = seconds.ok_or("a flow window is from 10 to 2^64-1 seconds")?;
            Ok::<_, &str>(Self::Flow(Watcher {
                direction,
                token,
                threshold_bps,
                seconds,
            }))
        };
        Ok(match registration {
            Registration::registerCallTrigger_0(call) => (call.check, Self::Call(None)),
            Registration::registerCallTrigger_1(call) => {
                (call.check, Self::Call(Some(call.selector)))
            }
            Registration::registerStorageChangeTrigger_0(call) => {
                (call.check, Self::StorageChange(None))
            }
            Registration::registerStorageChangeTrigger_1(call) => {
                (call.check, Self::StorageChange(Some(call.slot.into())))
            }
            Registration::registerBalanceChangeTrigger(call) => (call.check, Self::BalanceChange),
            Registration::registerFnCallTrigger(call) => {
                (call.check, Self::EachCall(call.selector))
            }
            Registration::registerTxEndTrigger(call) => (call.check, Self::TxEnd),
            Registration::registerErc20ChangeTrigger(call) => {
                (call.check, Self::TokenChange(call.token))
            }
            Registration::watchCumulativeOutflow(call) => (
                call.check,
                watcher(Direction::Out, call.token, call.bps, call.seconds)?,
            ),
            Registration::watchCumulativeInflow(call) => (
                call.check,
                watcher(Direction::In, call.token, call.bps, call.seconds)?,
            ),
        })
    }

    /// The selector of the calls that fire the trigger.
    pub(super) fn selector(self) -> Option<Selector> {
        if let Self::Call(Some(selector)) | Self::EachCall(selector) = self {
            Some(selector)
        } else {
            None
        }
    }

    /// The token that the trigger watches, and the seconds that it looks back.
    pub(super) fn token(self) -> Option<(Address, u64)> {
        match self {
            Self::TokenChange(token) => Some((token, 0)),
            Self::Flow(watcher) => Some((watcher.token, watcher.seconds.saturating_add(BUCKET))),
            _ => None,
        }
    }

    /// Matches the trigger against a transaction, and returns one cause for each run.
    pub(super) fn causes<'a>(
        self,
        adopter: Address,
        tx: &Executed<'_>,
        journal: &TxJournal,
        flows: &'a Flows,
    ) -> Result<Vec<Cause<'a>>, String> {
        let calls = tx
            .execution
            .calls
            .frames()
            .iter()
            .filter(|frame| frame.survived && frame.kind.is_call());
        let calls_with = |selector: Option<Selector>| {
            calls.clone().enumerate().filter(move |(_, frame)| {
                frame.storage_address == adopter
                    && selector.is_none_or(|selector| selector == frame.selector())
            })
        };
        let mut entries = journal.entries().iter();
        let fires = match self {
            Self::EachCall(selector) => {
                return Ok(calls_with(Some(selector))
                    .map(|(id, _)| Cause::Call(id))
                    .collect());
            }
            Self::Flow(watcher) => {
                return Ok(Vec::from_iter(
                    watcher.exceeded(adopter, tx, flows)?.map(Cause::Flow),
                ));
            }
            Self::Call(selector) => calls_with(selector).next().is_some(),
            Self::TxEnd => {
                calls_with(None).next().is_some() || journal.ether_moved().contains_key(&adopter)
            }
            Self::TokenChange(token) => {
                let transfers = tx.execution.logs().iter().filter_map(Transfer::of);
                Flow::of_all(transfers, token, adopter) != Flow::default()
            }
            Self::StorageChange(slot) => entries.any(|entry| {
                matches!(*entry, JournalEntry::StorageChanged { address, key, .. }
                    if address == adopter && slot.is_none_or(|slot| slot == key))
            }),
            Self::BalanceChange => entries.any(|entry| {
                matches!(*entry, JournalEntry::BalanceTransfer { from, to, balance }
                    if !balance.is_zero() && (from == adopter) != (to == adopter))
            }),
        };
        Ok(Vec::from_iter(fires.then_some(Cause::Transaction)))
    }
}
