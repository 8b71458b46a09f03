//! Accounts, slots and block hashes.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use alloy_primitives::{Address, B256, U64, U256};
use chaintape_core::{
    AccountState, HistoryError, Intent, Need, RawJson, RpcCall, RpcResult, StateAfter, StateKey, StateValue,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{RpcHistory, blocks::Hashed, decode, facts, result_of};

fn calls_for(at: StateAfter, key: StateKey) -> Vec<RpcCall> {
    match key {
        StateKey::Account(address) => facts::account(at, address).into(),
        StateKey::Slot(address, slot) => vec![facts::slot(at, address, slot)],
        StateKey::BlockHash(number) => vec![facts::header(number)],
    }
}

impl RpcHistory {
    pub(super) async fn fetch_state(
        &self,
        keys: &[(StateAfter, StateKey, Need)],
    ) -> Vec<Result<StateValue, HistoryError>> {
        let (mut calls, mut counts) = (Vec::new(), Vec::new());
        for &(at, key, need) in keys {
            let intent = if need == Need::Needed { Intent::Needed } else { Intent::Guess };
            let own = calls_for(at, key);
            counts.push(own.len());
            calls.extend(own.into_iter().map(|call| call.with_intent(intent)));
        }
        let outcomes = self.transport.batch(&calls).await;
        let mut answers = calls.iter().zip(outcomes);
        let value = |(&(_, key, _), count)| self.value_of(key, answers.by_ref().take(count).collect());
        keys.iter().zip(counts).map(value).collect()
    }

    pub(super) fn recall_state(&self, at: StateAfter, key: StateKey) -> Option<Result<StateValue, HistoryError>> {
        let source = self.transport.fact_source()?;
        let calls = calls_for(at, key);
        Some(self.value_of(key, calls.iter().map(|call| (call, source.recall(call))).collect()))
    }

    fn value_of(&self, key: StateKey, answers: Vec<(&RpcCall, RpcResult)>) -> Result<StateValue, HistoryError> {
        let results = answers.into_iter().map(|(call, outcome)| Ok((call, result_of(call, outcome)?)));
        match (key, &results.collect::<Result<Vec<_>, HistoryError>>()?[..]) {
            (StateKey::Account(_), [balance, nonce, code]) => Ok(StateValue::Account(AccountState {
                balance: number(balance.0, &balance.1)?,
                nonce: number(nonce.0, &nonce.1).and_then(|_| decode::<U64>(nonce.0, &nonce.1))?.to(),
                code: decode(code.0, &code.1)?,
            })),
            (StateKey::Slot(..), [(call, word)]) => Ok(StateValue::Word(number(call, word)?.into())),
            (StateKey::BlockHash(number), [(call, header)]) => {
                let hash = decode::<Option<Hashed>>(call, header)?.ok_or(HistoryError::NoSuchBlock(number))?.hash;
                if self.transport.fact_sink().is_some() {
                    self.headers.lock().insert(number, header.clone());
                }
                Ok(StateValue::Word(hash))
            }
            _ => Err(HistoryError::Malformed { method: "a batch".into(), cause: "answers are missing".into() }),
        }
    }

    pub(super) fn keep_state(&self, at: StateAfter, key: StateKey, value: &StateValue) {
        let Some(sink) = self.transport.fact_sink() else { return };
        let results: Vec<RawJson> = match (key, value) {
            (StateKey::BlockHash(number), _) => self.headers.lock().remove(&number).into_iter().collect(),
            (_, StateValue::Word(word)) => vec![json!(word).into()],
            (_, StateValue::Account(AccountState { balance, nonce, code })) => {
                vec![json!(balance).into(), json!(facts::quantity(*nonce)).into(), json!(code).into()]
            }
        };
        for (call, result) in calls_for(at, key).iter().zip(results) {
            sink.keep(call, &result);
        }
    }

    /// The keys in a block's prestate traces. Their values are not used: clients differ in what they leave out, so
    /// the first value seen of a key need not be the parent block's.
    pub(super) async fn prestate_keys(&self, block: u64) -> Vec<StateKey> {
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
        let call = facts::call("debug_traceBlockByNumber", json!([facts::quantity(block), options]))
            .with_intent(Intent::Guess);
        let traces = self.ask(&call).await.and_then(|result| decode::<Vec<Trace>>(&call, &result));
        let traces = traces.unwrap_or_else(|error| {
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

/// A hex quantity. An empty string is not zero: it is a node that failed without saying so.
fn number(call: &RpcCall, result: &RawJson) -> Result<U256, HistoryError> {
    let digits = decode::<&str>(call, result)?.strip_prefix("0x");
    // Some nodes write an empty slot as `0x`.
    let digits = digits.filter(|digits| !digits.is_empty() || call.method == "eth_getStorageAt");
    digits
        .and_then(|digits| U256::from_str_radix(digits, 16).ok())
        .ok_or_else(|| HistoryError::Malformed { method: call.method.clone(), cause: "it is not a hex number".into() })
}
