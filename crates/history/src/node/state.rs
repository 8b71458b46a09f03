//! Accounts, slots and block hashes.
//!
//! State is asked for by its block's hash, so that a node on another fork refuses and cannot answer for its own block
//! of that height. A node that takes only numbers is asked for the header in the same batch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_core::{ErrorClass, Intent, RawJson, RpcCall};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::client::{Client, header_call, quantity};
use crate::{
    BlockId, HistoryError, Need, Read, StateKey, StateValue,
    replies::{decode, hex_number},
};

type Values = Vec<Result<StateValue, HistoryError>>;

#[derive(Debug, Default)]
pub(super) struct StateReader {
    /// Whether the node takes a block's hash, once that is known.
    takes_hashes: OnceLock<bool>,
    lacks_prestate: AtomicBool,
}

/// Whether this is a node's way to say that it does not understand a hash, and not that it lacks the block.
fn refuses_hashes(error: &HistoryError) -> bool {
    let HistoryError::Refused { error, .. } = error else { return false };
    let message = error.message.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    (matches!(error.code, -32700 | -32600 | -32602)
        || says(&["unmarshal", "invalid argument", "invalid param", "not supported"]))
        && matches!(error.class(), ErrorClass::Lasting | ErrorClass::MethodMissing)
        && !says(&["not found", "unknown", "canonical", "could not find"])
}

fn hash_in(number: u64, header: &RawJson) -> Result<B256, HistoryError> {
    #[derive(Deserialize)]
    struct Hashed {
        hash: B256,
    }
    Ok(decode::<Option<Hashed>>("eth_getBlockByNumber", header)?.ok_or(HistoryError::NoSuchBlock(number))?.hash)
}

fn calls_for(read: &Read, block: &Value) -> Vec<RpcCall> {
    let of_account = |method, address| RpcCall::new(method, json!([address, block]));
    let calls = match read.key {
        StateKey::Account(address) => vec![of_account("eth_getBalance", address), of_account("eth_getCode", address)],
        StateKey::Nonce(address) => vec![of_account("eth_getTransactionCount", address)],
        StateKey::Slot(address, slot) => {
            vec![RpcCall::new("eth_getStorageAt", json!([address, B256::from(slot), block]))]
        }
        StateKey::BlockHash(number) => vec![header_call(number)],
    };
    let intent = if read.need == Need::Needed { Intent::Needed } else { Intent::Guess };
    calls.into_iter().map(|call| call.with_intent(intent)).collect()
}

fn value_of(key: StateKey, results: &[RawJson]) -> Result<StateValue, HistoryError> {
    match (key, results) {
        (StateKey::Account(_), [balance, code]) => {
            Ok(StateValue::account(hex_number("eth_getBalance", balance)?, 0, decode("eth_getCode", code)?))
        }
        (StateKey::Nonce(_), [nonce]) => hex_number("eth_getTransactionCount", nonce).map(StateValue::Word),
        (StateKey::Slot(..), [word]) => hex_number("eth_getStorageAt", word).map(StateValue::Word),
        (StateKey::BlockHash(number), [header]) => Ok(StateValue::Word(hash_in(number, header)?.into())),
        _ => Err(HistoryError::Malformed { method: "a batch".into(), cause: "answers are missing".into() }),
    }
}

impl StateReader {
    pub(super) fn reads_by_number(&self) -> bool {
        self.takes_hashes.get() == Some(&false)
    }

    pub(super) async fn read(&self, client: &Client, reads: &[Read]) -> Values {
        let mut values = self.read_anchored(client, reads).await;
        // Only its nonce tells whether an account with no balance and no code exists.
        let nonce_read = |(index, read): (usize, &Read)| match (read.key, &values[index]) {
            (StateKey::Account(address), Ok(StateValue::Account(None))) => {
                Some((index, Read { key: StateKey::Nonce(address), ..*read }))
            }
            _ => None,
        };
        let (places, nonces): (Vec<_>, Vec<_>) = reads.iter().enumerate().filter_map(nonce_read).unzip();
        for (index, nonce) in places.into_iter().zip(self.read_anchored(client, &nonces).await) {
            let is_used = nonce.map(|nonce| nonce != StateValue::Word(U256::ZERO));
            values[index] = is_used.map(|is_used| StateValue::account(U256::ZERO, is_used.into(), Bytes::new()));
        }
        values
    }

    /// Reads by hash, unless the node turns out not to take one.
    async fn read_anchored(&self, client: &Client, reads: &[Read]) -> Values {
        if self.reads_by_number() {
            return read_singly(client, reads, true).await;
        }
        let values = read_singly(client, reads, false).await;
        let of_state = || reads.iter().zip(&values).filter(|(read, _)| !matches!(read.key, StateKey::BlockHash(_)));
        if of_state().any(|(_, value)| value.is_ok()) {
            self.takes_hashes.get_or_init(|| true);
        } else if self.takes_hashes.get() != Some(&true)
            && of_state().any(|(_, value)| value.as_ref().is_err_and(refuses_hashes))
        {
            let by_number = read_singly(client, reads, true).await;
            if by_number.iter().any(Result::is_ok) && !*self.takes_hashes.get_or_init(|| false) {
                tracing::info!("the node does not take a block's hash, so state is asked for by number");
                return by_number;
            }
        }
        values
    }

    /// The keys in a block's prestate traces. Their values are not used: clients differ in what they leave out, so
    /// the first value seen of a key need not be the parent block's.
    pub(super) async fn prestate_keys(&self, client: &Client, block: u64) -> Vec<StateKey> {
        #[derive(Deserialize)]
        struct Trace {
            #[serde(default)]
            result: BTreeMap<Address, Touched>,
        }
        #[derive(Deserialize)]
        struct Touched {
            #[serde(default)]
            storage: BTreeMap<B256, IgnoredAny>,
        }
        if self.lacks_prestate.load(Ordering::Relaxed) {
            return Vec::new();
        }
        let options = json!({ "tracer": "prestateTracer", "tracerConfig": { "disableCode": true } });
        let call =
            RpcCall::new("debug_traceBlockByNumber", json!([quantity(block), options])).with_intent(Intent::Guess);
        let traces = client.ask::<Vec<Trace>>(call).await.unwrap_or_else(|error| {
            tracing::debug!("going on without prestate traces: {error}");
            self.lacks_prestate.store(true, Ordering::Relaxed);
            Vec::new()
        });
        let keys = |(address, touched): (Address, Touched)| {
            let slots = touched.storage.into_keys().map(move |slot| StateKey::Slot(address, slot.into()));
            slots.chain([StateKey::Account(address)])
        };
        traces.into_iter().flat_map(|trace| trace.result).flat_map(keys).collect()
    }
}

async fn read_singly(client: &Client, reads: &[Read], by_number: bool) -> Values {
    let block =
        |after: BlockId| if by_number { json!(quantity(after.number)) } else { json!({ "blockHash": after.hash }) };
    let calls: Vec<_> = reads.iter().map(|read| calls_for(read, &block(read.after))).collect();
    let guarded: BTreeSet<_> = reads.iter().filter(|_| by_number).map(|read| read.after).collect();
    let batch: Vec<_> =
        guarded.iter().map(|after| header_call(after.number)).chain(calls.iter().flatten().cloned()).collect();
    let mut results = client.batch(&batch).await.into_iter();
    let guard = |(after, header): (BlockId, Result<RawJson, HistoryError>)| {
        let hash = header.and_then(|header| hash_in(after.number, &header));
        (
            after,
            hash.and_then(|hash| if hash == after.hash { Ok(()) } else { Err(HistoryError::Replaced(after.number)) }),
        )
    };
    let guards: BTreeMap<_, _> = guarded.into_iter().zip(results.by_ref()).map(guard).collect();
    let value = |(read, calls): (&Read, &Vec<RpcCall>)| {
        let own: Vec<_> = results.by_ref().take(calls.len()).collect();
        guards.get(&read.after).cloned().transpose()?;
        value_of(read.key, &own.into_iter().collect::<Result<Vec<_>, _>>()?)
    };
    reads.iter().zip(&calls).map(value).collect()
}
