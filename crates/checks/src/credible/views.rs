//! The checked transaction's state at each point that an assertion can fork to.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use alloy_primitives::{Address, B256, Log, U256, map::AddressSet};
use chaintape_evm::{Executed, Frame, Snapshot, State, StateError, TracePosition, TxJournal};
use revm::{JournalEntry, bytecode::Bytecode, state::AccountInfo};

use super::{
    Assertion,
    environment::{rich_account, service_account},
    interface::{ASSERTION, CALLER, DEV_CONSOLE, FOUNDRY_VM, ForkId, PH_EVM},
};

pub(super) const CALLER_NONCE: u64 = 42;
const MAX_SNAPSHOTS_KEPT: usize = 64;

/// A point in the transaction. The number is a call's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum View {
    PreTx,
    PostTx,
    PreCall(usize),
    PostCall(usize),
}

/// All views of one transaction. As a [`State`], it reads the current one.
pub(super) struct Views<'a> {
    pub(super) assertion: &'a Assertion,
    pub(super) tx: &'a Executed<'a>,
    pub(super) journal: &'a TxJournal,
    /// The calls that were not reverted. A call's id is its index here.
    pub(super) calls: Vec<&'a Frame>,
    pub(super) current: Cell<View>,
    snapshots: RefCell<HashMap<usize, Rc<Snapshot<'a>>>>,
    /// A contract that the constructor deployed and that the run tried to load.
    pub(super) missed_child: Cell<Option<Address>>,
}

impl<'a> Views<'a> {
    pub(super) fn new(
        assertion: &'a Assertion,
        tx: &'a Executed<'a>,
        journal: &'a TxJournal,
    ) -> Self {
        let calls = tx
            .execution
            .calls
            .frames()
            .iter()
            .filter(|frame| frame.survived && frame.kind.is_call())
            .collect();
        let current = Cell::new(View::PostTx);
        let snapshots = RefCell::default();
        Self {
            assertion,
            tx,
            journal,
            calls,
            current,
            snapshots,
            missed_child: Cell::new(None),
        }
    }

    pub(super) fn call_id(&self, id: U256) -> Result<usize, String> {
        usize::try_from(id)
            .ok()
            .filter(|&id| id < self.calls.len())
            .ok_or_else(|| format!("there is no call with id {id}"))
    }

    pub(super) fn named(&self, fork: &ForkId) -> Result<View, String> {
        match fork.forkType {
            0 => Ok(View::PreTx),
            1 => Ok(View::PostTx),
            2 => self.call_id(fork.callIndex).map(View::PreCall),
            3 => self.call_id(fork.callIndex).map(View::PostCall),
            other => Err(format!("there is no fork type {other}")),
        }
    }

    pub(super) fn mark(&self, view: View) -> TracePosition {
        match view {
            View::PreTx => TracePosition::default(),
            View::PostTx => TracePosition {
                journal: self.journal.entries().len(),
                logs: self.tx.execution.logs().len(),
            },
            View::PreCall(id) => self.calls[id].start,
            View::PostCall(id) => self.calls[id].end,
        }
    }

    /// The logs emitted up to the view.
    pub(super) fn logs(&self, view: View) -> &'a [Log] {
        let logs = self.tx.execution.logs();
        &logs[..self.mark(view).logs.min(logs.len())]
    }

    /// The logs emitted by a call and its descendants.
    pub(super) fn logs_within(&self, id: usize) -> &'a [Log] {
        self.logs(View::PostCall(id))
            .get(self.calls[id].start.logs..)
            .unwrap_or_default()
    }

    /// The size in bytes that a snapshot of the view is charged for.
    pub(super) fn size(&self, view: View) -> usize {
        let touched = self
            .journal
            .entries()
            .iter()
            .take(self.mark(view).journal)
            .filter_map(|entry| match entry {
                JournalEntry::AccountTouched { address } => Some(*address),
                _ => None,
            });
        let accounts = touched
            .collect::<AddressSet>()
            .into_iter()
            .filter_map(|address| self.journal.accounts().get(&address));
        accounts
            .map(|account| {
                92 + account.info.code.as_ref().map_or(0, Bytecode::len)
                    + 32 * account.storage.len()
            })
            .sum()
    }

    /// The state at the view, without the assertion's own writes.
    pub(super) fn at(&self, view: View) -> ViewState<'_, 'a> {
        let snapshot = (view != View::PreTx).then(|| {
            let length = self.mark(view).journal;
            let make = || Rc::new(self.journal.snapshot(length, self.tx.before));
            let mut snapshots = self.snapshots.borrow_mut();
            if snapshots.len() >= MAX_SNAPSHOTS_KEPT && !snapshots.contains_key(&length) {
                snapshots.clear();
            }
            snapshots.entry(length).or_insert_with(make).clone()
        });
        ViewState {
            views: self,
            snapshot,
        }
    }
}

/// The chain's state at one view, with the assertion's own accounts as they were deployed.
pub(super) struct ViewState<'v, 'a> {
    views: &'v Views<'a>,
    snapshot: Option<Rc<Snapshot<'a>>>,
}

impl ViewState<'_, '_> {
    fn chain(&self) -> &dyn State {
        self.snapshot
            .as_deref()
            .map_or(self.views.tx.before, |snapshot| snapshot)
    }
}

impl State for ViewState<'_, '_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.chain().base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let assertion = self.views.assertion;
        Ok(match address {
            CALLER => Some(rich_account(CALLER_NONCE, Bytecode::default())),
            ASSERTION => Some(rich_account(1, assertion.code.clone())),
            PH_EVM | FOUNDRY_VM => Some(service_account(&[0xde, 0xad])),
            DEV_CONSOLE => None,
            _ if assertion.children.contains(&address) => {
                self.views.missed_child.set(Some(address));
                None
            }
            _ => return self.chain().account(address),
        })
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        match address {
            ASSERTION => Ok(self
                .views
                .assertion
                .storage
                .get(&slot)
                .copied()
                .unwrap_or_default()),
            CALLER | PH_EVM => Ok(U256::ZERO),
            _ => self.chain().storage(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.chain().block_hash(number)
    }
}

impl State for Views<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.tx.before.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.at(self.current.get()).account(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.at(self.current.get()).storage(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.tx.before.block_hash(number)
    }
}
