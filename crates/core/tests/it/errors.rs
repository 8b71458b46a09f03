//! Tests of the classification of providers' errors.

use chaintape_core::ErrorClass::{self, *};

#[test]
fn providers_errors_are_classed_by_message_before_code() {
    let cases: &[(i64, &str, ErrorClass)] = &[
        (
            -32005,
            "query returned more than 10000 results. Try with this block range [0x1, 0x2].",
            TooWide,
        ),
        (-32005, "project ID request rate exceeded", Throttled),
        (
            -32005,
            "daily request count exceeded, request rate limited",
            QuotaSpent,
        ),
        (-32005, "Node is unhealthy", Transient),
        (-32602, "Block range limit exceeded.", TooWide),
        (-32614, "eth_getLogs is limited to a 10,000 range", TooWide),
        (-32016, "over rate limit", Throttled),
        (
            -32016,
            "Minimum context slot has not been reached",
            Transient,
        ),
        (-32007, "100/second request limit reached", Throttled),
        (
            -32007,
            "Slot 5 was skipped, or missing due to ledger jump to recent snapshot",
            Permanent,
        ),
        (
            429,
            "Your app has exceeded its compute units per second capacity",
            Throttled,
        ),
        (429, "Monthly capacity limit exceeded.", QuotaSpent),
        (-32000, "invalid API key", Unauthorized),
        (-32600, "batch too large", BatchRefused),
        (-32000, "missing trie node 1f2e (path )", StateMissing),
        (-32002, "No state available for block 0x12", StateMissing),
        (4444, "pruned history unavailable", StateMissing),
        (-32000, "header not found", Lagging),
        (
            -32601,
            "the method trace_filter does not exist/is not available",
            MethodMissing,
        ),
        (-32600, "method is not whitelisted", MethodMissing),
        (-32000, "transaction indexing is in progress", Transient),
        (429, "Rate limit allowance exceeded", Throttled),
        (-32000, "IP address not whitelisted", Unauthorized),
        (-32000, "Internal error", Transient),
        (-32000, "context canceled", Transient),
        (3, "execution reverted: rate limit exceeded", Permanent),
        (-32000, "execution reverted: timeout", Permanent),
        (-32000, "gas required exceeds allowance (0)", Permanent),
        (
            -32603,
            "Unable to complete request at this time.",
            Transient,
        ),
        (
            -32005,
            "Requested range exceeds maximum RPC range limit",
            TooWide,
        ),
        (-32005, "limit exceeded", OverLimit),
        (
            -32005,
            "Too many logs requested. Max logs per response is 20000.",
            TooWide,
        ),
        (-32001, "block not found: 0x12", Lagging),
        (-32000, "Block not found", Lagging),
        (
            -32602,
            "block range extends beyond current head block",
            Lagging,
        ),
        (
            -32000,
            "old data not available due to pruning",
            StateMissing,
        ),
        (-32000, "World state unavailable", StateMissing),
        (
            -32000,
            "method eth_getBlockReceipts not found",
            MethodMissing,
        ),
        (
            -32602,
            "invalid argument 0: hex string without 0x prefix",
            Permanent,
        ),
    ];
    for &(code, message, class) in cases {
        assert_eq!(ErrorClass::of(code, message), class, "{code} {message}");
    }
}
