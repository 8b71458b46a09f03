//! Predicting what a block reads, to fetch it before execution asks. A guess may be wrong or fail,
//! and changes no result.

use alloy_primitives::{Address, map::AddressSet};
use chaintape_history::{Block, StateKey};

/// A block is worth a trace if it names this many contracts that no earlier block of its segment
/// has.
const CONTRACTS_WORTH_A_TRACE: usize = 16;

/// The accounts that a block's first `count` transactions and their receipts name.
pub(super) fn named_accounts(block: &Block, beneficiary: Address, count: usize) -> Vec<StateKey> {
    let mut accounts = Vec::new();
    for (tx, receipt) in block.transactions.iter().take(count) {
        let recipient = tx.to.or_else(|| Some(tx.from.create(tx.nonce?.to())));
        accounts.extend([beneficiary, tx.from].into_iter().chain(recipient));
        accounts.extend(receipt.logs.iter().map(|log| log.address));
        accounts.extend(
            tx.access_list
                .iter()
                .flat_map(|list| list.iter())
                .map(|item| item.address),
        );
    }
    accounts.into_iter().map(StateKey::Account).collect()
}

/// The slots in the access lists of a block's first `count` transactions.
pub(super) fn named_slots(block: &Block, count: usize) -> Vec<StateKey> {
    let lists = block
        .transactions
        .iter()
        .take(count)
        .filter_map(|(tx, _)| tx.access_list.as_ref());
    let items = lists.flat_map(|list| list.iter());
    items
        .flat_map(|item| {
            item.storage_keys
                .iter()
                .map(|&slot| StateKey::Slot(item.address, slot.into()))
        })
        .collect()
}

/// Whether loading a block's first `count` transactions round by round is likely to cost more than
/// a trace. `named` holds the contracts of the earlier blocks, and this block's are added to it.
pub(super) fn is_worth_a_trace(block: &Block, count: usize, named: &mut AddressSet) -> bool {
    let before = named.len();
    for (tx, receipt) in block.transactions.iter().take(count) {
        named.extend(
            receipt
                .logs
                .iter()
                .map(|log| log.address)
                .chain(tx.to.filter(|_| !tx.input.is_empty())),
        );
    }
    named.len() - before >= CONTRACTS_WORTH_A_TRACE
}
