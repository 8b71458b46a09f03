//! What methods and paths tell about how a request may be sent.

use chaintape_core::HttpRequest;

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
    const READS: [&str; 4] = ["anvil_nodeInfo", "anvil_metadata", "hardhat_metadata", "anvil_getAutomine"];
    (PREFIXES.iter().any(|prefix| method.starts_with(prefix)) && !READS.contains(&method))
        || has_verb(method, &["send", "submit", "executeTransaction", "cancel"])
        || ["eth_getFilterChanges", "requestAirdrop"].contains(&method)
}

/// Whether the call is known to have no effect.
pub(crate) fn only_reads(method: &str) -> bool {
    let namespace = method.split('_').next().unwrap_or_default();
    let is_a_question = ["eth", "net", "web3", "trace", "ots"].contains(&namespace)
        || has_verb(method, &["get", "is", "multiGet", "query", "trace", "storageRange", "dryRun", "devInspect"]);
    is_a_question && !changes_state(method) && !has_verb(method, &["sign"])
}

/// The same for a request that is not JSON-RPC.
pub(crate) fn request_only_reads(request: &HttpRequest) -> bool {
    let (path, body) = (request.path.to_lowercase(), String::from_utf8_lossy(&request.body));
    match request.method.as_str() {
        "GET" | "HEAD" => !path.contains("sendrawtransaction"),
        "POST" => path.contains("/get") || (body.contains("\"query\"") && !body.contains("mutation")),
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

/// Whether the call goes in a request of its own: traces are slow, and some providers refuse them in batches.
pub(crate) fn travels_alone(method: &str) -> bool {
    method.starts_with("debug_") || method.starts_with("trace_")
}
