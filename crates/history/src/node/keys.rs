//! Asking a node which keys a block reads, so that one round fetches them all.
//!
//! Only the keys are used. Clients differ in what their traces leave out, and have had bugs in the
//! values.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, U256};
use chaintape_core::{Intent, RpcCall};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{
    capability::Capability,
    client::{Client, quantity},
};
use crate::StateKey;

#[derive(Debug)]
pub(super) struct KeyFinder {
    prestate: Capability,
    access_list: Capability,
}

impl Default for KeyFinder {
    fn default() -> Self {
        Self {
            prestate: Capability::new("prestateTracer"),
            access_list: Capability::new("eth_getBlockAccessList"),
        }
    }
}

#[derive(Deserialize)]
struct Prestate {
    #[serde(default)]
    result: BTreeMap<Address, Touched>,
}

#[derive(Deserialize)]
struct Touched {
    #[serde(default)]
    storage: BTreeMap<B256, IgnoredAny>,
}

/// One account in an EIP-7928 list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Access {
    address: Address,
    storage_changes: Vec<Changed>,
    storage_reads: Vec<U256>,
}

#[derive(Deserialize)]
struct Changed {
    #[serde(alias = "slot")]
    key: U256,
}

fn keys_of(address: Address, slots: impl Iterator<Item = U256>) -> impl Iterator<Item = StateKey> {
    slots
        .map(move |slot| StateKey::Slot(address, slot))
        .chain([StateKey::Account(address)])
}

async fn ask<T: DeserializeOwned>(
    capability: &Capability,
    client: &Client,
    call: RpcCall,
) -> Option<Vec<T>> {
    let _permit = capability.permit().await?;
    client
        .ask(call.with_intent(Intent::Guess))
        .await
        .inspect(|_| capability.note_success())
        .inspect_err(|error| capability.note_any_failure(error))
        .ok()
}

impl KeyFinder {
    /// The keys that the first `count` transactions of a block read.
    pub(super) async fn keys(
        &self,
        client: &Client,
        block: u64,
        count: usize,
        is_whole: bool,
    ) -> Vec<StateKey> {
        let options =
            json!({ "tracer": "prestateTracer", "tracerConfig": { "disableCode": true } });
        let trace = RpcCall::new(
            "debug_traceBlockByNumber",
            json!([quantity(block), options]),
        );
        if let Some(traces) = ask::<Prestate>(&self.prestate, client, trace).await {
            let touched = traces
                .into_iter()
                .take(count)
                .flat_map(|trace| trace.result);
            return touched
                .flat_map(|(address, touched)| {
                    keys_of(address, touched.storage.into_keys().map(Into::into))
                })
                .collect();
        }
        // A block access list does not say which transaction reads what, so it suits only a whole
        // block.
        if !is_whole {
            return Vec::new();
        }
        let list = RpcCall::new("eth_getBlockAccessList", json!([quantity(block)]));
        let keys = |Access {
                        address,
                        storage_changes,
                        storage_reads,
                    }| {
            keys_of(
                address,
                storage_changes
                    .into_iter()
                    .map(|changed| changed.key)
                    .chain(storage_reads),
            )
        };
        ask::<Access>(&self.access_list, client, list)
            .await
            .into_iter()
            .flatten()
            .flat_map(keys)
            .collect()
    }
}
