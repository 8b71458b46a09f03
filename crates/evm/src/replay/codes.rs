//! Bytecode that is analysed once, however many blocks run it, and on other cores while the first of them runs.

use std::sync::{Arc, OnceLock};

use alloy_primitives::{Bytes, map::B256Map};
use chaintape_history::Account;
use parking_lot::Mutex;
use revm::bytecode::Bytecode;

use crate::bytecode;

/// At most 24 KiB each.
const MAX_KEPT: usize = 2048;
const CODES_WORTH_A_THREAD: usize = 16;

/// Code that is analysed by whoever needs it first.
#[derive(Debug)]
pub(super) struct Code {
    raw: Bytes,
    analysed: OnceLock<Bytecode>,
}

impl Code {
    pub(super) fn analysed(&self) -> &Bytecode {
        self.analysed.get_or_init(|| bytecode(self.raw.clone()))
    }
}

#[derive(Debug, Default)]
pub(super) struct Codes(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    by_hash: B256Map<Arc<Code>>,
    new: Vec<Arc<Code>>,
}

impl Codes {
    pub(super) fn of(&self, account: &Account) -> Arc<Code> {
        let Kept { by_hash, new } = &mut *self.0.lock();
        if by_hash.len() >= MAX_KEPT {
            by_hash.clear();
        }
        let code = || {
            new.push_mut(Arc::new(Code {
                raw: account.code.clone(),
                analysed: OnceLock::new(),
            }))
            .clone()
        };
        by_hash
            .entry(account.code_hash)
            .or_insert_with(code)
            .clone()
    }

    /// Starts to analyse the code that has come since the last time.
    pub(super) fn analyse_ahead(&self) {
        let new = std::mem::take(&mut self.0.lock().new);
        if new.len() >= CODES_WORTH_A_THREAD {
            rayon::spawn(move || new.iter().for_each(|code| _ = code.analysed()));
        }
    }
}
