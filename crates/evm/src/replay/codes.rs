//! Bytecode that is hashed and analysed once, however many blocks run it.

use alloy_primitives::{Bytes, map::HashMap};
use chaintape_core::AccountState;
use parking_lot::Mutex;
use revm::state::AccountInfo;

use crate::account_info;

/// At most 24 KiB each.
const MOST_KEPT: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Codes(Mutex<HashMap<Bytes, AccountInfo>>);

impl Codes {
    pub(super) fn account(&self, account: AccountState) -> Option<AccountInfo> {
        if account.code.is_empty() {
            return account_info(account);
        }
        if let Some(known) = self.0.lock().get(&account.code) {
            return Some(AccountInfo { balance: account.balance, nonce: account.nonce, ..known.clone() });
        }
        let (code, info) = (account.code.clone(), account_info(account)?);
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(code, info.clone());
        Some(info)
    }
}
