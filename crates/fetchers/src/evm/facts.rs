//! The plain call under which a cassette holds each fact.
//!
//! These are part of the cassette format: however a later release fetches a fact, it stores it under the same call.

use alloy_primitives::{Address, B256, U256};
use chaintape_core::{Intent, RpcCall, StateAfter};
use serde_json::{Value, json};

pub(super) fn quantity(number: u64) -> String {
    format!("{number:#x}")
}

pub(super) fn call(method: &str, params: Value) -> RpcCall {
    RpcCall::new(method, params).with_intent(Intent::Needed)
}

pub(super) fn chain_id() -> RpcCall {
    call("eth_chainId", json!([]))
}

pub(super) fn block(number: u64) -> RpcCall {
    call("eth_getBlockByNumber", json!([quantity(number), true]))
}

/// The header, which gives `BLOCKHASH` its answer.
pub(super) fn header(number: u64) -> RpcCall {
    call("eth_getBlockByNumber", json!([quantity(number), false]))
}

pub(super) fn receipts(number: u64) -> RpcCall {
    call("eth_getBlockReceipts", json!([quantity(number)]))
}

/// Balance, nonce and code.
pub(super) fn account(at: StateAfter, address: Address) -> [RpcCall; 3] {
    ["eth_getBalance", "eth_getTransactionCount", "eth_getCode"]
        .map(|method| call(method, json!([address, quantity(at.0)])))
}

pub(super) fn slot(at: StateAfter, address: Address, slot: U256) -> RpcCall {
    call("eth_getStorageAt", json!([address, B256::from(slot), quantity(at.0)]))
}

/// The calls to `target` in these blocks. A cassette holds it for single blocks that have none.
pub(super) fn calls_to(target: Address, first: u64, last: u64) -> RpcCall {
    call("trace_filter", json!([{ "fromBlock": quantity(first), "toBlock": quantity(last), "toAddress": [target] }]))
}
