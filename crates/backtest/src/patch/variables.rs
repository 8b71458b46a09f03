//! Telling a write to a patch's new variable from one to a variable of the old code.

use std::{cell::OnceCell, collections::HashMap, ops::Range, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_contracts::{Bytecode, Compiler, Preimages};
use chaintape_evm::{Executed, Observer, State, StateError, StorageChange};
use parking_lot::Mutex;

use chaintape_checks::is_solc;

type Variables = Arc<[(U256, Range<usize>)]>;

/// Those of each old code, by its hash. They are read from the bytecode, which unlike a layout is always there.
#[derive(Debug, Clone, Default)]
pub(super) struct OldVariables(Arc<Mutex<HashMap<B256, Variables>>>);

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

/// The writes of one patched run.
pub(super) struct Writes<'a> {
    old: &'a OldVariables,
    tx: &'a Executed<'a>,
    world: &'a dyn State,
    preimages: OnceCell<Preimages>,
}

impl<'a> Writes<'a> {
    pub(super) fn new(old: &'a OldVariables, tx: &'a Executed<'a>, world: &'a dyn State) -> Self {
        Self {
            old,
            tx,
            world,
            preimages: OnceCell::new(),
        }
    }

    /// The outermost mapping that a slot is an entry of.
    fn mapping_of(&self, slot: U256, compiler: Compiler) -> Option<U256> {
        let preimages = self.preimages.get_or_init(|| {
            let mut hashes = Hashes::default();
            drop(self.tx.profile.execute(
                self.tx.rules,
                self.world,
                self.tx.transaction,
                &mut hashes,
            ));
            hashes.0
        });
        preimages.mappings_of(slot, compiler).pop()
    }

    /// Whether a change by the new code of `contract` is in bytes that are really empty, and that its old code has no use for.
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
