//! The state of the patched history, kept as its differences from the real state.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use alloy_primitives::{Address, B256, I256, U256};
use chaintape_checks::Code;
use chaintape_evm::{
    Executed, Execution, Position, State, StateError, Timeline, TxJournal, real_nonce,
    revm::state::{Account, AccountInfo},
};
use chaintape_history::StateKey;
use parking_lot::RwLock;

/// A value that can differ between the two histories.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    Slot(Address, U256),
    Balance(Address),
    Nonce(Address),
    Code(Address),
    /// A marker that the patch's code has been installed at this address.
    Installed(Address),
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Value {
    Word(U256),
    /// An offset from the real value, which goes on changing through fees and rewards.
    Offset(I256),
    Code(Code),
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Entry {
    value: Value,
    /// `Some` if the value is tainted. It holds the part of the difference that the patch itself
    /// has caused, such as a new variable packed into the same slot.
    taint: Option<I256>,
}

/// The entries that one transaction adds to the [`StateDiff`], or with `None` removes from it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Changes(HashMap<Key, Option<Entry>>);

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The values that differ, by the position of the transaction that left each. A transaction that
/// runs again so sees only what came before it.
#[derive(Debug, Default)]
pub(crate) struct StateDiff(RwLock<Timeline<Key, Entry>>);

impl StateDiff {
    /// Stores a transaction's changes, and returns how many values differ after it.
    pub(crate) fn settle(&self, position: Position, changes: Changes) -> usize {
        let mut timeline = self.0.write();
        timeline.settle(position, changes.0);
        timeline.count()
    }
}

/// The patched state before one transaction.
#[derive(Clone)]
pub(super) struct PatchedState<'a> {
    state_diff: &'a StateDiff,
    position: Position,
    real: &'a dyn State,
    changes: Changes,
    hides_taint: bool,
}

impl<'a> PatchedState<'a> {
    pub(super) fn new(state_diff: &'a StateDiff, position: Position, real: &'a dyn State) -> Self {
        Self {
            state_diff,
            position,
            real,
            changes: Changes::default(),
            hides_taint: false,
        }
    }

    /// This state as it would be if no transaction had broken.
    pub(super) fn without_taint(&self) -> Self {
        Self {
            hides_taint: true,
            ..self.clone()
        }
    }

    pub(super) fn into_changes(self) -> Changes {
        self.changes
    }

    fn get(&self, key: Key) -> Option<Entry> {
        let entry = self
            .changes
            .0
            .get(&key)
            .cloned()
            .unwrap_or_else(|| self.state_diff.0.read().get(&key, self.position).cloned());
        match entry {
            Some(Entry {
                taint: Some(own), ..
            }) if self.hides_taint => (!own.is_zero()).then_some(Entry {
                value: Value::Offset(own),
                taint: None,
            }),
            entry => entry,
        }
    }

    fn offset(&self, key: Key) -> I256 {
        if let Some(Entry {
            value: Value::Offset(offset),
            ..
        }) = self.get(key)
        {
            offset
        } else {
            I256::ZERO
        }
    }

    /// Sets a value, or with `None` marks it as equal to the real one. `own` is the part of the
    /// difference that the patch itself has caused, which is kept if the value is tainted.
    fn set_with(&mut self, key: Key, value: Option<Value>, is_tainted: bool, own: I256) {
        let known = self.get(key);
        let taint = (is_tainted || known.as_ref().is_some_and(|entry| entry.taint.is_some()))
            .then_some(own);
        let entry = value.map(|value| Entry { value, taint });
        if known != entry {
            self.changes.0.insert(key, entry);
        }
    }

    fn set(&mut self, key: Key, value: Option<Value>, is_tainted: bool) {
        let own = self
            .get(key)
            .and_then(|entry| entry.taint)
            .unwrap_or_else(|| self.offset(key));
        self.set_with(key, value, is_tainted, own);
    }

    pub(super) fn is_installed(&self, address: Address) -> bool {
        self.get(Key::Installed(address)).is_some()
    }

    pub(super) fn install(&mut self, address: Address, code: Code) {
        self.set(Key::Installed(address), Some(Value::Word(U256::ONE)), false);
        self.set(Key::Code(address), Some(Value::Code(code)), false);
    }

    fn loaded_by(&self, execution: &'a Execution) -> impl Iterator<Item = Entry> {
        let keys = execution.changes.iter().flat_map(|(&address, account)| {
            let slots = account
                .storage
                .keys()
                .map(move |&slot| Key::Slot(address, slot));
            slots.chain([
                Key::Balance(address),
                Key::Nonce(address),
                Key::Code(address),
            ])
        });
        keys.filter_map(|key| self.get(key))
    }

    /// Whether an execution has loaded any value that differs.
    pub(super) fn differs_in(&self, execution: &'a Execution) -> bool {
        self.loaded_by(execution).next().is_some()
    }

    /// Whether an execution has loaded any tainted value.
    pub(super) fn is_tainted_in(&self, execution: &'a Execution) -> bool {
        self.loaded_by(execution).any(|entry| entry.taint.is_some())
    }

    /// Applies a call that only the patched history has, such as the initialiser.
    pub(super) fn add_call(&mut self, call: &Execution, sender: Address) -> Result<(), StateError> {
        self.add([None, Some(call)], sender, false, false)
    }

    /// Applies a transaction, given its run in each history. `patched` is `None` if it is invalid
    /// in the patched one.
    pub(super) fn add_transaction(
        &mut self,
        tx: &Executed<'_>,
        patched: Option<&Execution>,
        is_broken: bool,
        reads_taint: bool,
    ) -> Result<(), StateError> {
        self.add(
            [Some(tx.execution), patched],
            tx.transaction.from,
            is_broken,
            reads_taint,
        )
    }

    fn add(
        &mut self,
        runs @ [real, patched]: [Option<&Execution>; 2],
        sender: Address,
        is_broken: bool,
        reads_taint: bool,
    ) -> Result<(), StateError> {
        let written = runs.map(|run| {
            let changes = run.map(Execution::storage_changes).unwrap_or_default();
            BTreeMap::from_iter(
                changes
                    .into_iter()
                    .map(|change| ((change.address, change.slot), change.after)),
            )
        });
        for place @ &(address, slot) in BTreeSet::from_iter(written.iter().flat_map(BTreeMap::keys))
        {
            let after = |run: usize, state: &dyn State| {
                written[run]
                    .get(place)
                    .map_or_else(|| state.storage(address, slot), |word| Ok(*word))
            };
            let was = after(0, self.real)?;
            let is = after(1, self)?;
            // A slot that only the patched run writes is the patch's own effect, whatever tainted
            // values the transaction has read.
            let is_tainted = is_broken || (reads_taint && written[0].contains_key(place));
            let key = Key::Slot(address, slot);
            let before = self.storage(address, slot)?;
            let so_far = match self.get(key) {
                Some(Entry {
                    taint: Some(own), ..
                }) => own.into_raw(),
                _ => before.wrapping_sub(self.real.storage(address, slot)?),
            };
            let own = so_far.wrapping_add(if is_tainted {
                U256::ZERO
            } else {
                is.wrapping_sub(before)
            });
            self.set_with(
                key,
                (was != is).then_some(Value::Word(is)),
                is_tainted,
                I256::from_raw(own),
            );
        }
        let mut offset = BTreeMap::<Key, I256>::new();
        for (run, sign) in [(real, I256::MINUS_ONE), (patched, I256::ONE)] {
            let journal = run.and_then(|run| run.journal.as_ref());
            let moved = journal
                .into_iter()
                .flat_map(TxJournal::ether_moved)
                .map(|(address, wei)| (Key::Balance(address), wei));
            let bumps = journal
                .into_iter()
                .flat_map(TxJournal::nonce_bumps)
                .filter(|&address| address != sender);
            for (key, amount) in moved.chain(bumps.map(|address| (Key::Nonce(address), I256::ONE)))
            {
                let total = offset.entry(key).or_insert_with(|| self.offset(key));
                *total = total.wrapping_add(amount.wrapping_mul(sign));
            }
        }
        for (key, total) in offset {
            self.set(
                key,
                (!total.is_zero()).then_some(Value::Offset(total)),
                is_broken || reads_taint,
            );
        }
        let is_new =
            |(_, account): &(_, &Account)| account.is_created() || account.is_selfdestructed();
        for address in BTreeSet::from_iter(
            runs.into_iter()
                .flatten()
                .flat_map(|run| &run.changes)
                .filter(is_new)
                .map(|(address, _)| *address),
        ) {
            let after = |run: Option<&Execution>, state: &dyn State| match run
                .and_then(|run| run.changes.get(&address))
            {
                Some(account) if account.is_selfdestructed() => Ok(AccountInfo::default()),
                Some(account) if account.is_created() => Ok(account.info.clone()),
                _ => state.account(address).map(Option::unwrap_or_default),
            };
            let was = after(real, self.real)?;
            let is = after(patched, self)?;
            self.set(
                Key::Code(address),
                (was.code_hash != is.code_hash).then(|| Value::Code(Code::of(&is))),
                is_broken || reads_taint,
            );
            // A new contract starts with a nonce of one, and a taken address cannot be deployed to.
            let born = |run: Option<&Execution>| {
                I256::from_raw(U256::from(
                    run.and_then(|run| run.changes.get(&address))
                        .is_some_and(|own| own.is_created()),
                ))
            };
            let total = self.offset(Key::Nonce(address)) + born(patched) - born(real);
            self.set(
                Key::Nonce(address),
                (!total.is_zero()).then_some(Value::Offset(total)),
                is_broken || reads_taint,
            );
        }
        Ok(())
    }
}

impl State for PatchedState<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let real = self.real.account(address)?;
        let code = self.get(Key::Code(address));
        let wei = self.offset(Key::Balance(address));
        let nonces = self.offset(Key::Nonce(address));
        if code.is_none() && wei.is_zero() && nonces.is_zero() {
            return Ok(real);
        }
        let plus = |real: U256, offset: I256| {
            if offset.is_negative() {
                real.saturating_sub(offset.unsigned_abs())
            } else {
                real.saturating_add(offset.unsigned_abs())
            }
        };
        let mut account = real.unwrap_or_default();
        account.balance = plus(account.balance, wei);
        if !nonces.is_zero() {
            account.nonce = plus(
                U256::from(real_nonce(self.real, address, account.nonce)?),
                nonces,
            )
            .saturating_to();
        }
        if let Some(Entry {
            value: Value::Code(code),
            ..
        }) = code
        {
            account = code.of_account(account.balance, account.nonce);
        }
        Ok(Some(account).filter(|account| !account.is_empty()))
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.real.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        match self.get(Key::Slot(address, slot)) {
            Some(Entry {
                value: Value::Word(word),
                ..
            }) => Ok(word),
            Some(Entry {
                value: Value::Offset(own),
                ..
            }) => Ok(self
                .real
                .storage(address, slot)?
                .wrapping_add(own.into_raw())),
            _ => self.real.storage(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.real.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.real.shadowed(key);
    }
}
