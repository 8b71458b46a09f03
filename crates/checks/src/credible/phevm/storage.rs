//! The PhEvm functions that expose the transaction's storage.

use std::collections::{BTreeMap, HashSet};

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_sol_types::SolValue;
use chaintape_evm::{Context, Observer, State};
use revm::{
    JournalEntry,
    interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome},
};

use super::{
    super::{environment::Answer, interface::PhEvm::mappingValueDiffCall, views::View},
    Answered, BASE_GAS, PhEvmHook, READ_GAS, returning,
};

/// The most slots by which a member of a mapping's value can lie past the entry's first slot.
const MAX_STRUCT_SLOTS: u64 = 256;
const MAX_KEY_BYTES: usize = 1024;

impl PhEvmHook<'_> {
    pub(super) fn load(&mut self, context: &Context<'_>, target: Address, slot: U256) -> Answered {
        let account = context.journaled_state.state.get(&target);
        let value = match account.map(|account| (account.storage.get(&slot), account.is_created()))
        {
            Some((Some(own), _)) => own.present_value,
            Some((None, true)) => U256::ZERO,
            _ => self
                .views
                .storage(target, slot)
                .map_err(|error| self.abort(error))?,
        };
        Ok(Answer::Return {
            output: value.abi_encode(),
            gas: READ_GAS,
        })
    }

    fn slot_at(&mut self, target: Address, slot: U256, view: View) -> Result<U256, String> {
        self.views
            .at(view)
            .storage(target, slot)
            .map_err(|error| self.abort(error))
    }

    pub(super) fn load_at(&mut self, target: Address, slot: B256, view: View) -> Answered {
        let value = self.slot_at(target, slot.into(), view)?;
        Ok(Answer::Return {
            output: value.abi_encode(),
            gas: READ_GAS + self.snapshot_gas(view),
        })
    }

    pub(super) fn state_changes(&self, target: Address, slot: U256) -> Answer {
        let journal = self.views.journal;
        let values = journal.history_of(target, slot);
        let per_change = if values.is_empty() {
            0
        } else {
            3 * (values.len() as u64 - 1) + 6
        };
        Answer::Return {
            output: values.abi_encode(),
            gas: BASE_GAS + 16 * journal.entries().len() as u64 + per_change,
        }
    }

    /// The slots of `target` that the transaction changed, in order and with repeats.
    fn written(&self, target: Address) -> impl Iterator<Item = U256> {
        self.views
            .journal
            .entries()
            .iter()
            .filter_map(move |entry| match *entry {
                JournalEntry::StorageChanged { address, key, .. } if address == target => Some(key),
                _ => None,
            })
    }

    /// Returns whether the transaction wrote none of these slots. The journal omits a write of a
    /// slot's current value, so the transaction is re-executed if there may be one.
    pub(super) fn are_unwritten(&mut self, slots: &[B256]) -> Answered {
        let tx = self.views.tx;
        let slots = HashSet::<U256>::from_iter(slots.iter().map(|&slot| slot.into()));
        let loaded = self.views.journal.accounts().get(&self.adopter);
        let mut is_unwritten = self
            .written(self.adopter)
            .all(|slot| !slots.contains(&slot));
        if is_unwritten
            && loaded
                .is_some_and(|adopter| slots.iter().any(|slot| adopter.storage.contains_key(slot)))
        {
            let mut writes = Writes::default();
            tx.profile
                .execute(tx.rules, tx.before, tx.transaction, &mut writes)
                .map_err(|error| self.abort(error))?;
            is_unwritten = !writes
                .surviving
                .iter()
                .any(|(owner, slot)| *owner == self.adopter && slots.contains(slot));
        }
        Ok(returning(
            &is_unwritten,
            self.views.journal.entries().len() as u64,
        ))
    }

    pub(super) fn mapping_value_diff(&mut self, call: &mappingValueDiffCall) -> Answered {
        let slot = U256::from_be_bytes(keccak256([&call.key[..], &call.base[..]].concat()).0)
            .wrapping_add(call.offset);
        let before = self.slot_at(call.target, slot, View::PreTx)?;
        let after = self.slot_at(call.target, slot, View::PostTx)?;
        Ok(returning(
            &(before, after, before != after),
            2 * (READ_GAS - BASE_GAS),
        ))
    }

    /// Returns the keys of a mapping whose entries changed. Tracing `KECCAK256` is slow and seldom
    /// needed, so the transaction is re-executed for it.
    pub(super) fn changed_mapping_keys(&mut self, target: Address, base: B256) -> Answered {
        let tx = self.views.tx;
        let keys = match self.mapping_keys.remove(&base) {
            Some(keys) => keys,
            None => {
                let mut keys = MappingKeys {
                    base,
                    by_slot: BTreeMap::new(),
                };
                let result = tx
                    .profile
                    .execute(tx.rules, tx.before, tx.transaction, &mut keys);
                result.map_err(|error| self.abort(error))?;
                keys.by_slot
            }
        };
        let key_of = |slot: U256| {
            keys.range(slot.saturating_sub(U256::from(MAX_STRUCT_SLOTS - 1))..=slot)
                .next_back()
        };
        let mut seen = HashSet::new();
        let changed: Vec<Bytes> = self
            .written(target)
            .filter_map(key_of)
            .filter(|(slot, _)| seen.insert(**slot))
            .map(|(_, key)| key.clone())
            .collect();
        self.mapping_keys.insert(base, keys);
        Ok(returning(
            &changed,
            self.views.journal.entries().len() as u64,
        ))
    }
}

#[derive(Default)]
struct Writes {
    surviving: Vec<(Address, U256)>,
    /// The length of `surviving` when each open frame began.
    starts: Vec<usize>,
}

impl Writes {
    fn end_frame(&mut self, has_succeeded: bool) {
        self.starts
            .pop()
            .filter(|_| !has_succeeded)
            .into_iter()
            .for_each(|start| self.surviving.truncate(start));
    }
}

impl Observer for Writes {
    fn call(&mut self, _: &mut Context<'_>, _: &mut CallInputs) -> Option<CallOutcome> {
        self.starts.push(self.surviving.len());
        None
    }

    fn call_end(&mut self, _: &mut Context<'_>, outcome: &CallOutcome) {
        self.end_frame(outcome.result.is_ok());
    }

    fn create(&mut self, _: &mut Context<'_>, _: &CreateInputs) {
        self.starts.push(self.surviving.len());
    }

    fn create_end(&mut self, _: &mut Context<'_>, outcome: &CreateOutcome) {
        self.end_frame(outcome.result.is_ok());
    }

    fn sees_opcodes(&self) -> bool {
        true
    }

    fn stored(&mut self, contract: Address, slot: U256) {
        self.surviving.push((contract, slot));
    }
}

struct MappingKeys {
    base: B256,
    by_slot: BTreeMap<U256, Bytes>,
}

impl Observer for MappingKeys {
    fn sees_opcodes(&self) -> bool {
        true
    }

    fn hashed(&mut self, input: &[u8]) {
        if let Some(key) = input
            .strip_suffix(&self.base[..])
            .filter(|key| key.len() <= MAX_KEY_BYTES)
        {
            self.by_slot
                .insert(keccak256(input).into(), Bytes::copy_from_slice(key));
        }
    }
}
