//! Classifying requests by method and path: whether they have effects, and how they may be sent.

use chaintape_core::{ErrorClass, HttpRequest, RpcCall, RpcReply};
use serde_json::Value;

/// Whether the call has an effect, so that two of them are not the same as one.
pub(crate) fn changes_state(method: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "anvil_",
        "evm_",
        "hardhat_",
        "miner_",
        "personal_",
        "surfnet_",
        "tenderly_",
        "debug_set",
        "eth_new",
        "eth_uninstall",
    ];
    const READS: [&str; 4] = [
        "anvil_nodeInfo",
        "anvil_metadata",
        "hardhat_metadata",
        "anvil_getAutomine",
    ];
    (PREFIXES.iter().any(|prefix| method.starts_with(prefix)) && !READS.contains(&method))
        || has_verb(method, &["send", "submit", "executeTransaction", "cancel"])
        || ["eth_getFilterChanges", "requestAirdrop"].contains(&method)
}

/// Whether the call changes what a node answers to others. Filters and snapshots are effects that
/// do not.
pub fn is_write(method: &str) -> bool {
    changes_state(method)
        && !method.contains("Filter")
        && !has_verb(method, &["get", "snapshot", "dumpState"])
}

/// Whether a request that is not JSON-RPC changes what the service answers to others.
pub(crate) fn request_is_write(request: &HttpRequest) -> bool {
    let path = request.path.to_lowercase();
    ["PUT", "PATCH", "DELETE"].contains(&&*request.method)
        || ["/broadcast", "sendrawtransaction"]
            .iter()
            .any(|word| path.contains(word))
        || String::from_utf8_lossy(&request.body).contains("\"mutation")
}

/// Whether `evm_revert` undoes the write. It does not undo a dev node's settings, such as
/// impersonation.
pub(crate) fn is_revertible(method: &str) -> bool {
    const OF_THE_CHAIN: [&str; 11] = [
        "send",
        "mine",
        "increaseTime",
        "setNextBlockTimestamp",
        "setBalance",
        "setCode",
        "setNonce",
        "setStorageAt",
        "addBalance",
        "deal",
        "setERC20",
    ];
    has_verb(method, &OF_THE_CHAIN)
}

/// Whether the call opens a subscription, as `eth_subscribe` and Solana's `logsSubscribe` do.
pub(crate) fn subscribes(method: &str) -> bool {
    method.ends_with("_subscribe") || method.ends_with("Subscribe")
}

pub(crate) fn unsubscribes(method: &str) -> bool {
    method.ends_with("_unsubscribe") || method.ends_with("Unsubscribe")
}

/// Whether the call is known to have no effect.
pub(crate) fn only_reads(method: &str) -> bool {
    let namespace = method.split('_').next().unwrap_or_default();
    let is_a_question = ["eth", "net", "web3", "trace", "ots"].contains(&namespace)
        || has_verb(
            method,
            &[
                "get",
                "is",
                "multiGet",
                "query",
                "trace",
                "storageRange",
                "dryRun",
                "devInspect",
            ],
        );
    is_a_question
        && !changes_state(method)
        && !has_verb(method, &["sign", "subscri", "unsubscribe"])
}

/// Whether a request that is not JSON-RPC is known to have no effect.
pub(crate) fn request_only_reads(request: &HttpRequest) -> bool {
    let path = request.path.to_lowercase();
    let body = String::from_utf8_lossy(&request.body);
    match request.method.as_str() {
        "GET" | "HEAD" => !path.contains("sendrawtransaction"),
        "POST" => {
            path.contains("/get") || (body.contains("\"query\"") && !body.contains("mutation"))
        }
        _ => false,
    }
}

fn has_verb(method: &str, verbs: &[&str]) -> bool {
    let name = method.split_once('_').map_or(method, |(_, name)| name);
    verbs.iter().any(|verb| name.starts_with(verb))
}

/// Whether the call may be sent again when nobody knows if the first one arrived.
pub(crate) fn may_repeat(method: &str) -> bool {
    // A signed transaction is mined once, however often it is sent.
    !changes_state(method) || ["eth_sendRawTransaction", "sendTransaction"].contains(&method)
}

/// Whether the call goes in a request of its own. Traces are slow, and some providers refuse them
/// in batches. Large calls together might pass a limit on a request or on its answer.
pub(crate) fn must_not_batch(call: &RpcCall) -> bool {
    call.method.starts_with("debug_")
        || call.method.starts_with("trace_")
        || call.params.as_str().len() > 16 << 10
}

/// Whether the call is a query over more than one block, which a node may refuse for its width.
pub(crate) fn spans_blocks(call: &RpcCall) -> bool {
    ["eth_getLogs", "trace_filter"].contains(&&*call.method)
        && call
            .params
            .decode::<Value>()
            .is_ok_and(|params| params[0]["fromBlock"] != params[0]["toBlock"])
}

/// Whether the call reads a value that every account has at every block, so that a missing answer
/// is the node's fault.
fn reads_state(method: &str) -> bool {
    let names = [
        "Balance",
        "Code",
        "TransactionCount",
        "StorageAt",
        "StorageValues",
        "AccountInfo",
        "Proof",
    ];
    method
        .strip_prefix("eth_get")
        .is_some_and(|name| names.contains(&name))
}

/// Whether a reply describes the chain, and not just the condition of the node at that moment.
pub(crate) fn is_recordable(method: &str, reply: &RpcReply) -> bool {
    match reply {
        RpcReply::Result(result) => !(result.is_null() && reads_state(method)),
        RpcReply::Error(error) if error.is_unexplained() => may_be_refused(method),
        RpcReply::Error(error) => {
            changes_state(method)
                || !matches!(
                    error.class(),
                    ErrorClass::Transient
                        | ErrorClass::OverLimit
                        | ErrorClass::Lagging
                        | ErrorClass::StateMissing
                )
        }
    }
}

/// Whether a healthy node may refuse the call with an error of its own wording, as it may a
/// transaction or a wide query.
fn may_be_refused(method: &str) -> bool {
    !(reads_state(method)
        || method.starts_with("eth_getBlock")
        || method.starts_with("eth_getTransaction"))
}
