//! What JSON-RPC method names tell about how a call may be sent.

/// Whether the call has an effect, so that two of them are not the same as one.
pub(crate) fn changes_state(method: &str) -> bool {
    const NAMESPACES: [&str; 7] = ["anvil_", "evm_", "hardhat_", "miner_", "personal_", "surfnet_", "tenderly_"];
    const READS: [&str; 4] = ["anvil_nodeInfo", "anvil_metadata", "hardhat_metadata", "anvil_getAutomine"];
    (NAMESPACES.iter().any(|namespace| method.starts_with(namespace)) && !READS.contains(&method))
        || ["eth_send", "eth_new", "eth_uninstall", "send"].iter().any(|prefix| method.starts_with(prefix))
        || ["eth_getFilterChanges", "requestAirdrop"].contains(&method)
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
