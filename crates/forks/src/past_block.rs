//! Running the start of a mined block on an Anvil fork of the block before it.

use chaintape_core::{ForkError, RpcCall, Simulation, Transport};
use serde_json::{Value, json};

use crate::{anvil::outcome, node::failed};

const FIELDS: [&str; 13] = [
    "type",
    "from",
    "to",
    "nonce",
    "gas",
    "value",
    "input",
    "accessList",
    "authorizationList",
    "blobVersionedHashes",
    "maxFeePerBlobGas",
    "maxFeePerGas",
    "maxPriorityFeePerGas",
];

/// Simulates the transaction at `index` of a JSON-RPC `block`, after the transactions before it.
///
/// `fork` is the node of an [`AnvilManager`](crate::AnvilManager) that has forked the parent block.
/// Its state may be changed, so it cannot be reused.
pub async fn simulate_in_block(
    fork: &dyn Transport,
    block: &Value,
    index: usize,
) -> Result<Simulation, ForkError> {
    let requests: Vec<_> = block["transactions"]
        .as_array()
        .into_iter()
        .flatten()
        .take(index + 1)
        .map(request)
        .collect();
    // Anvil's eth_simulateV1 refuses a creation.
    let results = if requests.iter().any(|request| request["to"].is_null()) {
        mine(fork, block, requests).await?
    } else {
        let overrides = json!({
            "number": block["number"], "time": block["timestamp"], "gasLimit": block["gasLimit"], "feeRecipient": block["miner"],
            "prevRandao": block["mixHash"], "baseFeePerGas": block["baseFeePerGas"],
        });
        let calls = json!({ "blockStateCalls": [{ "blockOverrides": overrides, "calls": requests }], "validation": true });
        ask(fork, "eth_simulateV1", json!([calls, "latest"])).await?[0]["calls"].clone()
    };
    results
        .get(index)
        .map(outcome)
        .ok_or_else(|| failed("the simulation", "a transaction of the block was not run"))
}

fn request(tx: &Value) -> Value {
    let legacy_price = tx["maxFeePerGas"].is_null().then_some("gasPrice");
    let fields = FIELDS
        .into_iter()
        .chain(legacy_price)
        .filter_map(|name| Some((name.to_owned(), tx.get(name)?.clone())));
    Value::Object(fields.collect())
}

/// Mines these transactions in one block, and returns their receipts.
async fn mine(
    fork: &dyn Transport,
    block: &Value,
    requests: Vec<Value>,
) -> Result<Value, ForkError> {
    let settings = [
        ("evm_setAutomine", &json!(false)),
        ("anvil_autoImpersonateAccount", &json!(true)),
        ("evm_setNextBlockTimestamp", &block["timestamp"]),
        ("evm_setBlockGasLimit", &block["gasLimit"]),
        ("anvil_setCoinbase", &block["miner"]),
        ("anvil_setNextBlockBaseFeePerGas", &block["baseFeePerGas"]),
    ];
    for (method, value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
        ask(fork, method, json!([value])).await?;
    }
    for request in requests {
        ask(fork, "eth_sendTransaction", json!([request])).await?;
    }
    ask(fork, "evm_mine", json!([])).await?;
    ask(fork, "eth_getBlockReceipts", json!(["latest"])).await
}

async fn ask(fork: &dyn Transport, method: &str, params: Value) -> Result<Value, ForkError> {
    let reply = fork
        .call(RpcCall::new(method, params))
        .await
        .map_err(|error| failed(method, error))?;
    reply
        .into_result()
        .map_err(|error| failed(method, error))?
        .decode()
        .map_err(|error| failed(method, error))
}
