//! Tracing a transaction into Firehose calls, with what each changed and in which order.
//!
//! The changes come from revm's journal, and not from opcodes. At each call boundary and each log,
//! the entries that are new since the last one are attributed to the running call. The journal has
//! only old values, so it is walked backwards from the present state to recover the new ones. Fees
//! and EIP-7702 delegations change outside any call, and are found by comparing with the final
//! state.

use std::collections::{BTreeMap, HashMap};

use alloy_primitives::{Address, B256, U256, hex, keccak256};
use chaintape_evm::{
    CallTree, Context, Executed, FrameKind, Observer, TxInspector,
    revm::{
        JournalEntry,
        interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome},
        state::AccountInfo,
    },
};

use super::{big, log_of};
use crate::pb::ethereum as pb;

const TRANSFER: i32 = 5;
const GAS_BUY: i32 = 7;
const TRANSACTION_FEE: i32 = 8;
const GAS_REFUND: i32 = 9;
/// The longest Keccak preimage that is kept. Longer input is not the key of a mapping.
const MAX_PREIMAGE_BYTES: usize = 256;

/// One transaction's calls. Its ordinals count from 1.
pub(crate) struct TxTrace {
    pub(super) calls: Vec<pb::Call>,
    /// The ordinals of the logs that were not reverted.
    pub(super) log_ordinals: Vec<u64>,
    /// The number of ordinals that the transaction uses.
    pub(super) ordinals: u64,
}

/// The inspector that executes each verified transaction again, to build its [`TxTrace`].
pub(crate) struct Tracer;

impl TxInspector for Tracer {
    type Finding = Result<TxTrace, String>;

    fn inspect(&self, tx: &Executed<'_>) -> Self::Finding {
        let mut builder = TraceBuilder::default();
        tx.profile
            .execute(tx.rules, tx.before, tx.transaction, &mut builder)
            .map_err(|error| error.to_string())?;
        if tx.execution.calls.is_truncated() {
            return Err("a transaction passes more than 128 MiB between its calls".into());
        }
        builder.finish(tx)
    }
}

#[derive(Default)]
struct TraceBuilder {
    calls: Vec<pb::Call>,
    /// The stack of running calls, as indices into `calls`.
    open: Vec<usize>,
    ordinal: u64,
    /// The number of journal entries that have been read.
    seen: usize,
    log_ordinals: Vec<u64>,
    /// Every balance when the outermost call ended, before the fees were settled.
    unsettled: HashMap<Address, U256>,
}

impl TraceBuilder {
    fn next(&mut self) -> u64 {
        self.ordinal += 1;
        self.ordinal
    }

    fn current(&mut self) -> Option<&mut pb::Call> {
        self.calls.get_mut(self.open.last().copied().unwrap_or(0))
    }

    /// Attributes the journal's new entries to the running call.
    fn read_journal(&mut self, context: &Context<'_>, reason: i32) {
        let journal = &context.journaled_state;
        // The journal has only the old values, so the new ones follow from the present, going backwards.
        let mut slots = HashMap::new();
        let mut balances = HashMap::new();
        let mut changes = Vec::new();
        let mut undo = |address: Address, earlier: &dyn Fn(U256) -> U256| {
            let now = *balances.entry(address).or_insert_with(|| {
                journal
                    .state
                    .get(&address)
                    .map_or(U256::ZERO, |account| account.info.balance)
            });
            balances.insert(address, earlier(now));
            (address, None, earlier(now), now)
        };
        for entry in journal.journal.iter().skip(self.seen).rev() {
            match *entry {
                JournalEntry::StorageChanged {
                    address,
                    key,
                    had_value,
                } => {
                    let present = journal
                        .state
                        .get(&address)
                        .and_then(|account| Some(account.storage.get(&key)?.present_value));
                    changes.push((
                        address,
                        Some(key),
                        had_value,
                        slots
                            .insert((address, key), had_value)
                            .or(present)
                            .unwrap_or_default(),
                    ));
                }
                JournalEntry::BalanceChange {
                    address,
                    old_balance,
                } => changes.push(undo(address, &|_| old_balance)),
                JournalEntry::BalanceTransfer { from, to, balance }
                | JournalEntry::AccountDestroyed {
                    address: from,
                    target: to,
                    had_balance: balance,
                    ..
                } => {
                    changes
                        .extend((from != to).then(|| undo(to, &|now| now.wrapping_sub(balance))));
                    changes.push(undo(from, &|now| now.wrapping_add(balance)));
                }
                _ => {}
            }
        }
        self.seen = journal.journal.len();
        changes
            .into_iter()
            .rev()
            .for_each(|(address, slot, old, new)| self.note(address, slot, old, new, reason));
    }

    /// Records a change of a storage slot, or of the balance if `slot` is `None`.
    fn note(&mut self, address: Address, slot: Option<U256>, old: U256, new: U256, reason: i32) {
        let ordinal = self.next();
        let address = address.to_vec();
        let word = |number| B256::from(number).to_vec();
        match (self.current().filter(|_| old != new), slot) {
            (Some(call), Some(slot)) => call.storage_changes.push(pb::StorageChange {
                address,
                key: word(slot),
                old_value: word(old),
                new_value: word(new),
                ordinal,
            }),
            (Some(call), None) => call.balance_changes.push(pb::BalanceChange {
                address,
                old_value: big(old),
                new_value: big(new),
                reason,
                ordinal,
            }),
            (None, _) => {}
        }
    }

    fn note_code(&mut self, address: Address, old_code: &[u8], new_code: &[u8]) {
        let ordinal = self.next();
        let [old_hash, new_hash] = [old_code, new_code].map(|code| keccak256(code).to_vec());
        let change = pb::CodeChange {
            address: address.to_vec(),
            old_hash,
            old_code: old_code.into(),
            new_hash,
            new_code: new_code.into(),
            ordinal,
        };
        self.current()
            .into_iter()
            .for_each(|call| call.code_changes.push(change.clone()));
    }

    fn enter(&mut self, context: &Context<'_>) {
        let index = self.calls.len();
        let parent = self.open.last().copied();
        self.calls.push(pb::Call {
            index: index as u32 + 1,
            parent_index: parent.map_or(0, |parent| parent as u32 + 1),
            ..pb::Call::default()
        });
        self.read_journal(context, if parent.is_some() { TRANSFER } else { GAS_BUY });
        self.calls[index].begin_ordinal = self.next();
        self.open.push(index);
    }

    fn leave(&mut self, context: &Context<'_>) {
        self.read_journal(context, TRANSFER);
        if let Some(index) = self.open.pop() {
            self.calls[index].end_ordinal = self.next();
        }
        self.log_ordinals
            .truncate(context.journaled_state.logs.len());
        if self.open.is_empty() {
            self.unsettled = context
                .journaled_state
                .state
                .iter()
                .map(|(&address, account)| (address, account.info.balance))
                .collect();
        }
    }

    /// Completes the calls from the call tree, and adds what changed outside them: fees and
    /// delegations.
    fn finish(mut self, tx: &Executed<'_>) -> Result<TxTrace, String> {
        describe(&mut self.calls, &tx.execution.calls);
        let code = |account: &AccountInfo| {
            account
                .code
                .as_ref()
                .map(|code| code.original_bytes())
                .unwrap_or_default()
        };
        for (&address, account) in tx
            .execution
            .changes
            .iter()
            .filter(|(_, account)| account.is_touched())
            .collect::<BTreeMap<_, _>>()
        {
            let before = tx
                .before
                .account(address)
                .map_err(|error| error.to_string())?
                .unwrap_or_default();
            let reason = if address == tx.transaction.from {
                GAS_REFUND
            } else {
                TRANSACTION_FEE
            };
            self.note(
                address,
                None,
                self.unsettled
                    .get(&address)
                    .copied()
                    .unwrap_or(before.balance),
                account.info.balance,
                reason,
            );
            if !account.is_created() && account.info.code_hash != before.code_hash {
                self.note_code(address, &code(&before), &code(&account.info));
            }
        }
        let has_every_log = self.log_ordinals.len() == tx.execution.logs().len();
        let traced = TxTrace {
            calls: self.calls,
            log_ordinals: self.log_ordinals,
            ordinals: self.ordinal,
        };
        if has_every_log {
            Ok(traced)
        } else {
            Err("a transaction has logs that no call emitted, which is not modelled".into())
        }
    }
}

/// Copies each frame's parties, input, gas and outcome into its call.
fn describe(calls: &mut [pb::Call], tree: &CallTree) {
    for (call, frame) in calls.iter_mut().zip(
        tree.frames()
            .iter()
            .filter(|frame| frame.kind != FrameKind::SelfDestruct),
    ) {
        call.call_type = match frame.kind {
            FrameKind::Call => 1,
            FrameKind::CallCode => 2,
            FrameKind::DelegateCall => 3,
            FrameKind::StaticCall => 4,
            _ => 5,
        };
        call.depth = frame.depth as u32;
        call.caller = frame.from().to_vec();
        call.address = frame.to.to_vec();
        call.value = big(frame.value);
        call.gas_limit = frame.gas;
        call.gas_consumed = frame.gas_used;
        call.input = frame.input.to_vec();
        call.return_data = if frame.kind.is_call() {
            frame.output.to_vec()
        } else {
            Vec::new()
        };
        call.status_failed = frame.error.is_some();
        call.status_reverted = frame.error.as_deref() == Some("reverted");
        call.failure_reason = frame.error.clone().unwrap_or_default();
        call.state_reverted = !frame.survived;
    }
}

impl Observer for TraceBuilder {
    fn call(&mut self, context: &mut Context<'_>, _: &mut CallInputs) -> Option<CallOutcome> {
        self.enter(context);
        None
    }

    fn call_end(&mut self, context: &mut Context<'_>, _: &CallOutcome) {
        self.leave(context);
    }

    fn create(&mut self, context: &mut Context<'_>, _: &CreateInputs) {
        self.enter(context);
    }

    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {
        if let Some(address) = outcome.address.filter(|_| outcome.result.is_ok()) {
            self.read_journal(context, TRANSFER);
            self.note_code(address, &[], &outcome.result.output);
            if let Some(call) = self.current() {
                call.account_creations.push(pb::AccountCreation {
                    account: address.to_vec(),
                    ordinal: call.begin_ordinal,
                });
            }
        }
        self.leave(context);
    }

    fn selfdestruct(&mut self, _: Address, _: Address, _: U256) {
        self.current()
            .into_iter()
            .for_each(|call| call.suicide = true);
    }

    fn logged(&mut self, context: &Context<'_>) {
        self.read_journal(context, TRANSFER);
        let logs = &context.journaled_state.logs;
        let ordinal = self.next();
        self.log_ordinals.push(ordinal);
        if let Some((call, log)) = self.current().zip(logs.last()) {
            call.logs.push(log_of(log, logs.len() - 1, ordinal));
        }
    }

    fn sees_opcodes(&self) -> bool {
        true
    }

    fn hashed(&mut self, input: &[u8]) {
        if let Some(call) = self.current().filter(|_| input.len() <= MAX_PREIMAGE_BYTES) {
            call.keccak_preimages
                .insert(hex::encode(keccak256(input)), hex::encode(input));
        }
    }
}
