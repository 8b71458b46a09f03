//! Tells a write to a variable that the patch adds from a write to a variable of the old code.

use std::{cell::OnceCell, collections::HashMap, ops::Range, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_checks::is_solc;
use chaintape_contracts::{Bytecode, Compiler, Preimages};
use chaintape_evm::{Executed, Observer, State, StateError, StorageChange};
use parking_lot::Mutex;

/// The storage variables of some code, each as its slot and its bytes within that slot.
type Variables = Arc<[(U256, Range<usize>)]>;

/// The variables of each old code, by code hash. They are read from the bytecode, which unlike a
/// layout is always available.
#[derive(Debug, Clone, Default)]
pub(super) struct OldVariables(Arc<Mutex<HashMap<B256, Variables>>>);

/// An observer that keeps the preimages of `KECCAK256`, to trace a slot back to its mapping.
#[derive(Default)]
struct Hashes(Preimages);

impl Observer for Hashes {
    fn sees_opcodes(&self) -> bool {
        true
    }

    fn hashed(&mut self, input: &[u8]) {
        self.0.note(input);
    }
}

/// Classifies the storage writes of one patched run.
pub(super) struct Writes<'a> {
    old: &'a OldVariables,
    tx: &'a Executed<'a>,
    patched_state: &'a dyn State,
    preimages: OnceCell<Preimages>,
}

impl<'a> Writes<'a> {
    pub(super) fn new(
        old: &'a OldVariables,
        tx: &'a Executed<'a>,
        patched_state: &'a dyn State,
    ) -> Self {
        Self {
            old,
            tx,
            patched_state,
            preimages: OnceCell::new(),
        }
    }

    /// The outermost mapping that a slot is an entry of.
    fn mapping_of(&self, slot: U256, compiler: Compiler) -> Option<U256> {
        let preimages = self.preimages.get_or_init(|| {
            let mut hashes = Hashes::default();
            drop(self.tx.profile.execute(
                self.tx.rules,
                self.patched_state,
                self.tx.transaction,
                &mut hashes,
            ));
            hashes.0
        });
        preimages.mappings_of(slot, compiler).pop()
    }

    /// Whether a write by the new code of `contract` is to a new variable: to bytes that are zero
    /// in the real state, and that the old code does not use.
    pub(super) fn is_new(
        &self,
        contract: Address,
        change: &StorageChange,
    ) -> Result<bool, StateError> {
        let real = self.tx.before.storage(change.address, change.slot)?;
        let changed = change.before ^ change.after;
        let bytes = changed.trailing_zeros() / 8..changed.byte_len();
        if bytes.start < real.byte_len() {
            return Ok(false);
        }
        let old = self.tx.before.account(contract)?.unwrap_or_default();
        let code = old.code.unwrap_or_default().original_bytes();
        let compiler = if is_solc(&code) {
            Compiler::Solc
        } else {
            Compiler::Vyper
        };
        let variables = self
            .old
            .0
            .lock()
            .entry(old.code_hash)
            .or_insert_with(|| Bytecode::new(vec![code]).variables().into())
            .clone();
        let is_hash = change.slot.bit_len() > 64;
        let root = is_hash
            .then(|| self.mapping_of(change.slot, compiler))
            .flatten()
            .unwrap_or(change.slot);
        Ok(!variables.iter().any(|(slot, taken)| {
            *slot == root && taken.start < bytes.end && bytes.start < taken.end
        }))
    }
}
