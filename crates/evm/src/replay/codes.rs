//! Bytecode that is analysed once, however many blocks run it.

use alloy_primitives::map::B256Map;
use chaintape_history::Account;
use parking_lot::Mutex;
use revm::{bytecode::Bytecode, state::AccountInfo};

use crate::{UNFETCHED_NONCE, bytecode};

/// At most 24 KiB each.
const MAX_KEPT: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Codes(Mutex<B256Map<Bytecode>>);

impl Codes {
    pub(super) fn account(&self, account: &Account) -> AccountInfo {
        let known = self.0.lock().get(&account.code_hash).cloned();
        let code = known.unwrap_or_else(|| {
            let code = bytecode(account.code.clone());
            let mut kept = self.0.lock();
            if kept.len() >= MAX_KEPT {
                kept.clear();
            }
            kept.insert(account.code_hash, code.clone());
            code
        });
        AccountInfo::new(account.balance, UNFETCHED_NONCE, account.code_hash, code)
    }
}
