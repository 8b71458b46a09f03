//! Classifies the errors of RPC providers and explorers by what a caller should do next.

/// The class of a service's error, which tells the caller what to do next.
///
/// Codes alone are ambiguous: -32005 is a rate limit, an oversized query or an unhealthy Solana
/// node. So the message takes precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The batch is too large, or batches are not served: send fewer calls at once.
    BatchRefused,
    /// The range or the result is too large: split it.
    TooWide,
    /// The plan's allowance is used up: stop.
    QuotaSpent,
    /// Too many requests: slow down.
    Throttled,
    /// A limit was exceeded, and the message does not say which. For a query over many blocks it
    /// may be the range, and otherwise it is the rate.
    OverLimit,
    /// The API key is missing or wrong: stop.
    Unauthorized,
    /// The node does not keep that state or block.
    StateMissing,
    /// The node or the plan lacks the method.
    MethodMissing,
    /// The node does not have that block yet, and may never have it.
    Lagging,
    /// A transient error: retry.
    Transient,
    /// A permanent error, such as a revert or a bad argument: a retry would fail in the same way.
    Permanent,
}

/// The phrases that identify each class. The first row with a match wins, and `*` matches any text.
const PHRASES: &[(ErrorClass, &[&str])] = &[
    // A contract can revert with any message, so reverts must be matched first.
    (
        ErrorClass::Permanent,
        &[
            "revert",
            "simulation failed",
            "vm exception",
            "gas limit",
            "exceeds allowance",
            "out of gas",
            "evm error",
            "invalid opcode",
            "insufficient funds",
        ],
    ),
    (ErrorClass::Lagging, &["beyond*head"]),
    (
        ErrorClass::TooWide,
        &[
            "block range",
            "blocks range",
            "range too large",
            "range is too",
            "is limited to a",
            "returned more than",
            "response size should not",
            "response size exceeded",
            "too many results",
            "exceeds max results",
            "result window is too large",
            "query timeout occured",
        ],
    ),
    (
        ErrorClass::QuotaSpent,
        &[
            "monthly capacity",
            "reached the free tier",
            "daily request count",
            "daily request limit",
            "max daily rate limit",
            "quota exceeded",
            "exceeded the quota",
            "max usage reached",
            "out of credits",
            "payment required",
        ],
    ),
    (
        ErrorClass::Unauthorized,
        &[
            "invalid api key",
            "invalid project id",
            "missing api key",
            "api key is not valid",
            "must be authenticated",
            "must authenticate",
            "address not whitelisted",
            "origin not whitelisted",
            "free api access is not supported",
        ],
    ),
    (
        ErrorClass::Throttled,
        &[
            "rate limit",
            "rate exceeded",
            "too many requests",
            "per second",
            "/second",
        ],
    ),
    (ErrorClass::BatchRefused, &["batch", "response too large"]),
    (
        ErrorClass::Throttled,
        &[
            "request limit reached",
            "credits limited",
            "frequency limit",
        ],
    ),
    (ErrorClass::OverLimit, &["has exceeded", "limit exceeded"]),
    (
        ErrorClass::StateMissing,
        &[
            "missing trie node",
            "historical state",
            "no state available",
            "state*not available",
            "state*unavailable",
            "prun",
            "blockoutofrange",
        ],
    ),
    (
        ErrorClass::MethodMissing,
        &[
            "method*not found",
            "does not exist/is not available",
            "unsupported method",
            "unknown method",
            "not supported",
            "not whitelisted",
            "not included in your current plan",
            "not available on the free",
        ],
    ),
    (
        ErrorClass::Lagging,
        &[
            "header*not found",
            "block*not found",
            "unknown block",
            "block not available for slot",
        ],
    ),
    (
        ErrorClass::Transient,
        &[
            "timeout",
            "timed out",
            "deadline exceeded",
            "try again",
            "unable to complete",
            "please retry",
            "context canceled",
            "temporarily unavailable",
            "service unavailable",
            "bad gateway",
            "internal server error",
            "indexing is in progress",
            "node is unhealthy",
            "node is behind",
            "minimum context slot",
            "failed to query long-term storage",
            "lack of computing resources",
        ],
    ),
];

/// Words that show a limit to be on the size of a query, rather than on the rate.
const SIZES: [&str; 4] = ["range", "logs", "result", "size"];

impl ErrorClass {
    pub(crate) fn by_message(message: &str) -> Option<Self> {
        let message = message.to_lowercase();
        let says = |phrase: &&str| {
            phrase
                .split('*')
                .try_fold(&*message, |rest, part| {
                    rest.split_once(part).map(|(_, rest)| rest)
                })
                .is_some()
        };
        PHRASES
            .iter()
            .find(|(_, phrases)| phrases.iter().any(says))
            .map(|(class, _)| *class)
    }

    /// Classifies an error by its JSON-RPC code (0 if it has none) and its message.
    pub fn of(code: i64, message: &str) -> Self {
        let message = message.to_lowercase();
        match (code, Self::by_message(&message)) {
            (3, _) => Self::Permanent,
            (-32601, _) => Self::MethodMissing,
            (-32005, None) | (_, Some(Self::OverLimit))
                if code != 429 && SIZES.iter().any(|word| message.contains(word)) =>
            {
                Self::TooWide
            }
            (429 | -32090, None | Some(Self::OverLimit)) => Self::Throttled,
            (_, Some(class)) => class,
            (-32005, _) => Self::OverLimit,
            (401, _) => Self::Unauthorized,
            (402, _) => Self::QuotaSpent,
            (4444, _) => Self::StateMissing,
            (500 | 502..=504, _) => Self::Transient,
            // Dev nodes also use this code for permanent errors, but then with a specific message.
            (-32603, _) if message.starts_with("internal error") => Self::Transient,
            _ if message == "internal error" => Self::Transient,
            _ => Self::Permanent,
        }
    }
}
