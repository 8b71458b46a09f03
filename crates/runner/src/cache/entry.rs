//! A block and the state before it, as the store holds them.

use std::collections::{BTreeMap, HashMap};

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use chaintape_core::{AccountState, Block, Header, Receipt, StateKey, StateValue, Transaction};
use chaintape_store::{CacheRow, Store};
use serde::{Deserialize, Serialize};

/// Part of every key. Raise it when a block gains a field, and the older items age out.
const VERSION: u32 = 1;

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Entry {
    pub(super) block: Block,
    pub(super) state: HashMap<StateKey, StateValue>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    header: Header,
    transactions: Vec<(Transaction, Receipt)>,
    /// Balance, nonce, and the hash of the code, which is an item of its own.
    accounts: Vec<(Address, U256, u64, Option<B256>)>,
    slots: Vec<(Address, U256, U256)>,
    hashes: Vec<(u64, B256)>,
}

fn block_key(hash: B256) -> String {
    format!("{VERSION}/block/{hash}")
}

fn code_key(hash: B256) -> String {
    format!("{VERSION}/code/{hash}")
}

impl Entry {
    /// `None` if the block is not cached. An account whose code has aged out is left out.
    pub(super) async fn load(store: &Store, hash: B256) -> Result<Option<Self>, Failure> {
        let now = jiff::Timestamp::now().as_microsecond();
        let Some(row) = store.cached(vec![block_key(hash)], now).await?.pop() else { return Ok(None) };
        let stored: Stored = serde_json::from_slice(&zstd::decode_all(&row.data[..])?)?;
        let codes =
            store.cached(stored.accounts.iter().filter_map(|account| account.3.map(code_key)).collect(), now).await?;
        let codes: HashMap<_, Bytes> = codes.into_iter().map(|row| (row.key, row.data.into())).collect();
        let accounts = stored.accounts.into_iter().filter_map(|(address, balance, nonce, hash)| {
            let code = hash.map_or(Some(Bytes::new()), |hash| codes.get(&code_key(hash)).cloned())?;
            Some((StateKey::Account(address), StateValue::Account(AccountState { balance, nonce, code })))
        });
        let slots = stored
            .slots
            .into_iter()
            .map(|(address, slot, value)| (StateKey::Slot(address, slot), StateValue::Word(value.into())));
        let hashes =
            stored.hashes.into_iter().map(|(number, hash)| (StateKey::BlockHash(number), StateValue::Word(hash)));
        let block = Block { header: stored.header, transactions: stored.transactions };
        Ok(Some(Self { block, state: accounts.chain(slots).chain(hashes).collect() }))
    }

    pub(super) fn rows(entries: Vec<Self>) -> Result<Vec<CacheRow>, Failure> {
        let used_at = jiff::Timestamp::now().as_microsecond();
        let row = |key, block, data: Vec<u8>| CacheRow { key, block, used_at, size: data.len() as i64, data };
        let (mut rows, mut codes) = (Vec::new(), BTreeMap::new());
        for Self { block: Block { header, transactions }, state } in entries {
            let (accounts, slots, hashes) = Default::default();
            let mut stored = Stored { header, transactions, accounts, slots, hashes };
            for item in state {
                match item {
                    (StateKey::Account(address), StateValue::Account(AccountState { balance, nonce, code })) => {
                        let hash = (!code.is_empty()).then(|| keccak256(&code));
                        codes.extend(hash.map(|hash| (hash, code)));
                        stored.accounts.push((address, balance, nonce, hash));
                    }
                    (StateKey::Slot(address, slot), StateValue::Word(value)) => {
                        stored.slots.push((address, slot, value.into()))
                    }
                    (StateKey::BlockHash(number), StateValue::Word(hash)) => stored.hashes.push((number, hash)),
                    _ => {}
                }
            }
            let data = zstd::bulk::compress(&serde_json::to_vec(&stored)?, 1)?;
            rows.push(row(block_key(stored.header.hash), Some(stored.header.number.cast_signed()), data));
        }
        rows.extend(codes.into_iter().map(|(hash, code)| row(code_key(hash), None, code.to_vec())));
        Ok(rows)
    }
}
