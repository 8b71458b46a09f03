//! Bytecode that is analysed once, however many blocks run it.

use alloy_primitives::map::B256Map;
use chaintape_history::{Account, StateValue};
use parking_lot::Mutex;
use rayon::prelude::*;
use revm::{bytecode::Bytecode, state::AccountInfo};

use crate::{UNFETCHED_NONCE, bytecode};

/// At most 24 KiB each.
const MAX_KEPT: usize = 2048;
const CODES_WORTH_A_THREAD: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Codes(Mutex<B256Map<Bytecode>>);

impl Codes {
    /// Analyses, on all cores, the code among these values that is new.
    pub(super) fn prepare<'a>(&self, values: impl Iterator<Item = &'a StateValue>) {
        let accounts =
            values.filter_map(|value| if let StateValue::Account(account) = value { account.as_ref() } else { None });
        let new: B256Map<_> = {
            let known = self.0.lock();
            accounts
                .filter(|account| !account.code.is_empty() && !known.contains_key(&account.code_hash))
                .map(|account| (account.code_hash, account))
                .take(MAX_KEPT / 2)
                .collect()
        };
        Vec::from_iter(new.into_values())
            .into_par_iter()
            .with_min_len(CODES_WORTH_A_THREAD)
            .for_each(|account| drop(self.account(account)));
    }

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
