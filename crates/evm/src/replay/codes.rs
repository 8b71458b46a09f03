//! A cache of analysed bytecode. Each contract is analysed once, on a spare core if possible.

use std::sync::{Arc, OnceLock};

use alloy_primitives::{Bytes, map::B256Map};
use chaintape_history::Account;
use parking_lot::Mutex;
use revm::bytecode::Bytecode;

use crate::bytecode;

/// The most contracts in the cache. Each has at most 24 KiB of code.
const MAX_CACHED_CODES: usize = 2048;
const CODES_WORTH_A_THREAD: usize = 16;

/// Bytecode whose jump table is built by the first thread that needs it.
#[derive(Debug)]
pub(super) struct LazyBytecode {
    raw: Bytes,
    analysed: OnceLock<Bytecode>,
}

impl LazyBytecode {
    pub(super) fn analysed(&self) -> &Bytecode {
        self.analysed.get_or_init(|| bytecode(self.raw.clone()))
    }
}

#[derive(Debug, Default)]
pub(super) struct CodeCache(Mutex<CodeMap>);

#[derive(Debug, Default)]
struct CodeMap {
    by_hash: B256Map<Arc<LazyBytecode>>,
    new: Vec<Arc<LazyBytecode>>,
}

impl CodeCache {
    pub(super) fn of(&self, account: &Account) -> Arc<LazyBytecode> {
        let CodeMap { by_hash, new } = &mut *self.0.lock();
        if by_hash.len() >= MAX_CACHED_CODES {
            by_hash.clear();
        }
        let code = || {
            new.push_mut(Arc::new(LazyBytecode {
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

    /// Starts to analyse, in the background, the code that was added since the last call.
    pub(super) fn analyse_ahead(&self) {
        let new = std::mem::take(&mut self.0.lock().new);
        if new.len() >= CODES_WORTH_A_THREAD {
            rayon::spawn(move || new.iter().for_each(|code| _ = code.analysed()));
        }
    }
}
