//! The cache, which keeps many histories in one database from one run to the next.
//!
//! A block and the state before it are stored under the block's hash, and the block's key also has
//! its parent's hash. A run asks the node for the hash at the top of each cached range, and follows
//! the parent hashes down from there. So blocks of another history are never served, even if it has
//! the same chain id.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    error::Error,
    fmt,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256, keccak256};
use async_trait::async_trait;
use futures::future::join_all;
use serde::Deserialize;

use super::record::{Record, Stored, pack, unpack};
use crate::{
    Account, Block, BlockId, Encoding, Header, HistorySource, Receipt, StateKey, StateValue,
    Transaction, Witness,
};

/// Why a [`CacheStore`] failed. The message must hold no password.
pub type CacheError = Box<dyn Error + Send + Sync>;

/// One item for a [`CacheStore`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CacheItem {
    /// The key that the item is found by.
    pub key: String,
    /// The block number, if the item is a block.
    pub block: Option<u64>,
    /// The item's content.
    pub data: Vec<u8>,
}

/// Where the cache keeps its bytes. It may drop any item at any time.
#[async_trait]
pub trait CacheStore: fmt::Debug + Send + Sync {
    /// The height and key of every block in this range, of whichever chain.
    async fn blocks(&self, heights: RangeInclusive<u64>) -> Result<Vec<(u64, String)>, CacheError>;

    /// The content of each of these keys that the store has.
    async fn get(&self, keys: Vec<String>) -> Result<HashMap<String, Vec<u8>>, CacheError>;

    /// Adds or replaces items.
    async fn put(&self, items: Vec<CacheItem>) -> Result<(), CacheError>;
}

fn block_key(hash: B256, parent: B256) -> String {
    format!("2/block/{hash}/{parent}")
}

fn state_key(block: B256) -> String {
    format!("2/state/{block}")
}

/// The key of a block with its state, as release 0.1 wrote it.
fn version1_key(hash: B256) -> String {
    format!("1/block/{hash}")
}

/// The key of a contract's code. The code is stored raw, with no checksum, since its hash verifies
/// it.
fn code_key(hash: B256) -> String {
    format!("1/code/{hash}")
}

/// The key of the code hash that an account had when it was last seen, on any chain. That is only a
/// hint.
fn contract_key(address: Address) -> String {
    format!("2/contract/{address:#x}")
}

#[derive(Debug)]
pub(crate) struct Cache {
    store: Arc<dyn CacheStore>,
    has_failed: AtomicBool,
}

impl Cache {
    pub(crate) fn new(store: Arc<dyn CacheStore>) -> Self {
        Self {
            store,
            has_failed: AtomicBool::new(false),
        }
    }

    /// Turns an error into an empty result, with one warning. The node has everything that the
    /// cache has, so a failure costs only time.
    fn or_nothing<T: Default>(&self, result: Result<T, impl fmt::Display>) -> T {
        result.unwrap_or_else(|error| {
            if !self.has_failed.swap(true, Ordering::Relaxed) {
                tracing::warn!("the cache failed, and the node is asked instead: {error}");
            }
            T::default()
        })
    }

    /// The cached blocks, with their state, that the node has at these heights.
    pub(crate) async fn segment(
        &self,
        numbers: RangeInclusive<u64>,
        source: &dyn HistorySource,
        encoding: Option<&dyn Encoding>,
    ) -> HashMap<u64, Stored> {
        let mut listed = BTreeMap::<u64, Vec<String>>::new();
        for (number, key) in self.or_nothing(self.store.blocks(numbers).await) {
            listed.entry(number).or_default().push(key);
        }
        let is_linked = |number: u64| {
            listed
                .get(&number)
                .is_some_and(|keys| keys.iter().all(|key| key.starts_with("2/")))
        };
        let has_child = |number: u64| number.checked_add(1).is_some_and(is_linked);
        let has_new_key = |number: u64| listed[&number].iter().any(|key| key.starts_with("2/"));
        let tops = listed
            .keys()
            .filter(|&&number| !(has_new_key(number) && has_child(number)));
        let headers = join_all(tops.map(|&number| source.header(number))).await;
        let mut headers: HashMap<u64, Header> = headers
            .into_iter()
            .flatten()
            .map(|header| (header.number, header))
            .collect();

        let mut found = Vec::new();
        let mut parent = None;
        for (&number, keys) in listed.iter().rev() {
            let named = parent
                .take()
                .filter(|&(child, _)| child - 1 == number)
                .map(|(_, hash)| hash);
            let Some(hash) = headers.get(&number).map(|header| header.hash).or(named) else {
                continue;
            };
            let key = keys
                .iter()
                .find(|key| key.starts_with(&format!("2/block/{hash}/")));
            parent = key.and_then(|key| Some((number, key.rsplit('/').next()?.parse().ok()?)));
            found.push((
                number,
                hash,
                key.cloned().unwrap_or_else(|| version1_key(hash)),
            ));
        }
        if found.is_empty() {
            return HashMap::new();
        }
        let keys = found
            .iter()
            .flat_map(|(_, hash, key)| [key.clone(), state_key(*hash)]);
        let items = self.or_nothing(self.store.get(keys.collect()).await);

        let stored = |(number, hash, key): (u64, B256, String)| {
            let record = |key: &str| {
                self.or_nothing(
                    items
                        .get(key)
                        .map(|frame| unpack::<Record>(frame))
                        .transpose(),
                )
            };
            let mut stored = Stored::default();
            if key == version1_key(hash) {
                let released = items.get(&key).zip(headers.remove(&number));
                stored = self.or_nothing(
                    released.map_or(Ok(stored), |(data, header)| upgrade(data, header, encoding)),
                );
            } else if let Some(Record::Block(block)) = record(&key) {
                stored.block = Some(block).filter(|block| block.header.hash == hash);
            }
            if let Some(Record::State { witness, after }) = record(&state_key(hash))
                && after == number.saturating_sub(1)
            {
                stored.witness.extend(witness);
            }
            (number, stored)
        };
        found.into_iter().map(stored).collect()
    }

    /// The cached state at the end of a block, from the replay of any of its children.
    pub(crate) async fn state_after(&self, block: BlockId) -> Witness {
        let next = block.number.saturating_add(1);
        let children = self.or_nothing(self.store.blocks(next..=next).await);
        let child = |(_, key): &(u64, String)| {
            key.strip_suffix(&format!("/{}", block.hash))?
                .rsplit('/')
                .next()?
                .parse()
                .ok()
        };
        let items = self.or_nothing(
            self.store
                .get(children.iter().filter_map(child).map(state_key).collect())
                .await,
        );
        match items.values().next().map(|frame| unpack(frame)) {
            Some(Ok(Record::State { witness, .. })) => witness,
            _ => Witness::default(),
        }
    }

    /// The records of the cached code with these hashes.
    pub(crate) async fn codes(&self, hashes: &BTreeSet<B256>) -> Vec<Record> {
        if hashes.is_empty() {
            return Vec::new();
        }
        let items = self.or_nothing(
            self.store
                .get(hashes.iter().copied().map(code_key).collect())
                .await,
        );
        items
            .into_values()
            .map(|code| Record::Code {
                hash: keccak256(&code),
                code: code.into(),
            })
            .collect()
    }

    /// The code hash that each of these accounts had when an earlier run last saw it.
    pub(crate) async fn code_hashes(&self, accounts: BTreeSet<Address>) -> Vec<(Address, B256)> {
        if accounts.is_empty() {
            return Vec::new();
        }
        let items = self.or_nothing(
            self.store
                .get(accounts.iter().copied().map(contract_key).collect())
                .await,
        );
        let hash_of = |address| {
            Some((
                address,
                B256::try_from(&items.get(&contract_key(address))?[..]).ok()?,
            ))
        };
        accounts.into_iter().filter_map(hash_of).collect()
    }

    pub(crate) async fn keep(&self, blocks: Vec<(Arc<Block>, Witness)>) {
        let mut items = Vec::new();
        let mut blobs = BTreeMap::new();
        // Anvil's forks compute no state root, so one hash can stand for two states there.
        for (block, witness) in blocks
            .into_iter()
            .filter(|(block, _)| block.header.state_root.is_some_and(|root| !root.is_zero()))
        {
            for (key, value) in &witness.values {
                if let Some((address, account)) = key.address().zip(value.contract()) {
                    blobs
                        .entry(code_key(account.code_hash))
                        .or_insert_with(|| account.code.to_vec());
                    blobs.insert(contract_key(address), account.code_hash.to_vec());
                }
            }
            let id = block.header.id();
            let parent = block.header.parent();
            let item = |key, block, record| {
                self.or_nothing(pack(&record).map(|data| Some(CacheItem { key, block, data })))
            };
            items.extend(item(
                state_key(id.hash),
                None,
                Record::State {
                    after: parent.number,
                    witness,
                },
            ));
            items.extend(item(
                block_key(id.hash, parent.hash),
                Some(id.number),
                Record::Block(block),
            ));
        }
        items.extend(blobs.into_iter().map(|(key, data)| CacheItem {
            key,
            block: None,
            data,
        }));
        if !items.is_empty() {
            self.or_nothing(self.store.put(items).await);
        }
    }
}

/// Reads a cache item of release 0.1. Its header lacks fields, so the node's is used instead. Its
/// receipts lack the fields of some forks and chains, and such a block fails its proof and is
/// fetched again.
fn upgrade(
    data: &[u8],
    header: Header,
    encoding: Option<&dyn Encoding>,
) -> Result<Stored, CacheError> {
    #[derive(Deserialize)]
    struct Version1Item {
        transactions: Vec<(Transaction, Receipt)>,
        accounts: Vec<(Address, U256, u64, Option<B256>)>,
        slots: Vec<(Address, U256, U256)>,
        hashes: Vec<(u64, B256)>,
    }
    let released: Version1Item = serde_json::from_slice(&zstd::decode_all(data)?)?;
    let mut values = BTreeMap::new();
    for (address, balance, nonce, code_hash) in released.accounts {
        let exists = !balance.is_zero() || nonce != 0 || code_hash.is_some();
        let account = Account {
            balance,
            code_hash: code_hash.unwrap_or(KECCAK256_EMPTY),
            code: Bytes::new(),
        };
        values.insert(
            StateKey::Account(address),
            StateValue::Account(exists.then_some(account)),
        );
        values.insert(
            StateKey::Nonce(address),
            StateValue::Word(U256::from(nonce)),
        );
    }
    values.extend(
        released
            .slots
            .into_iter()
            .map(|(address, slot, value)| (StateKey::Slot(address, slot), StateValue::Word(value))),
    );
    values.extend(
        released
            .hashes
            .into_iter()
            .map(|(number, hash)| (StateKey::BlockHash(number), StateValue::Word(hash.into()))),
    );
    let block = Some(Arc::new(Block {
        header,
        transactions: released.transactions,
    }));
    Ok(Stored {
        block: block.filter(|block| block.prove(encoding).is_ok()),
        witness: Witness {
            by_number: true,
            values,
            ..Witness::default()
        },
    })
}
