//! Finding stale answers in a cassette, by sending its requests to a live service again.

use chaintape_core::{
    ErrorClass, HttpRequest, REDACTED, RawJson, RpcCall, RpcReply, Transport, TransportError,
};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Cassette, Difference, Request, Response,
    cassette::Sendable,
    methods::{is_recordable, only_reads, request_only_reads},
};

/// The methods whose answers change with the chain's head or the node's condition.
const VOLATILE_METHODS: &str = "eth_blockNumber eth_gasPrice eth_maxPriorityFeePerGas eth_blobBaseFee eth_syncing eth_accounts \
    eth_getFilterLogs net_peerCount web3_clientVersion anvil_nodeInfo anvil_metadata hardhat_metadata txpool_content txpool_status \
    getSlot getSlotLeader getBlockHeight getEpochInfo getLatestBlockhash getRecentBlockhash isBlockhashValid getHealth getVersion \
    getIdentity getSupply getTransactionCount getFirstAvailableBlock minimumLedgerSlot getRecentPrioritizationFees \
    getRecentPerformanceSamples getClusterNodes getVoteAccounts getFeeForMessage simulateTransaction";

/// The methods that default to the newest block unless they have this many parameters.
const PINNED_BY: [(&str, usize); 8] = [
    ("eth_getBalance", 2),
    ("eth_getCode", 2),
    ("eth_getTransactionCount", 2),
    ("eth_call", 2),
    ("eth_estimateGas", 2),
    ("eth_createAccessList", 2),
    ("eth_getStorageAt", 3),
    ("eth_getProof", 3),
];

/// The endings of the JSON paths whose values change without making an answer stale.
const VOLATILE_FIELDS: [&str; 8] = [
    ".confirmations",
    ".confirmationStatus",
    ".context.slot",
    ".context.apiVersion",
    "json.meta.at",
    "json.extensions",
    "json.id",
    "headers",
];

/// What [`check`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct CheckReport {
    /// The number of requests whose answer is unchanged.
    pub fresh: usize,
    /// The number of requests that were not compared: their answer always changes, they may have an
    /// effect, or the service lacks their method.
    pub ignored: usize,
    /// Requests whose answer has changed.
    pub stale: Vec<Stale>,
    /// Requests that the service could not answer.
    pub unanswered: Vec<Unanswered>,
}

/// A request whose answer has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Stale {
    /// The request.
    pub request: String,
    /// The first change.
    pub difference: Difference,
}

/// A request that could not be asked again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Unanswered {
    /// The request.
    pub request: String,
    /// The reason why the request got no answer.
    pub reason: String,
}

/// Compares the last answer of each request with the one that `live` gives now. Nothing with an
/// effect is sent.
///
/// Fails if the service can answer nothing, or is on another chain.
pub async fn check(
    cassette: &Cassette,
    live: &dyn Transport,
) -> Result<CheckReport, TransportError> {
    let all: Vec<_> = cassette
        .requests()
        .and_then(Iterator::collect)
        .map_err(|error| TransportError::Cassette(error.to_string()))?;
    let mut requests: Vec<_> = all.iter().collect();
    let names_the_chain = |request: &Request| {
        matches!(
            request.rpc_method(),
            Some("eth_chainId" | "net_version" | "getGenesisHash")
        )
    };
    requests.sort_unstable_by_key(|request| (!names_the_chain(request), *request));
    let mut report = CheckReport::default();
    let mut answers = stream::iter(requests.chunks(100))
        .map(|requests| ask(requests, live))
        .buffered(16)
        .flat_map(stream::iter);
    while let Some((request, answer)) = answers.next().await {
        let recorded = cassette
            .answer(request, usize::MAX)
            .map_err(|error| TransportError::Cassette(error.to_string()))?;
        let mut unanswered = |reason: String| {
            report.unanswered.push(Unanswered {
                request: request.to_string(),
                reason,
            })
        };
        match (recorded, answer) {
            (None, _) | (_, None) => report.ignored += 1,
            (_, Some(Err(error))) if error.is_fatal() => return Err(error),
            (_, Some(Err(error))) => unanswered(error.to_string()),
            (Some(Response::Rpc(RpcReply::Error(error))), _)
            | (_, Some(Ok(Response::Rpc(RpcReply::Error(error)))))
                if error.class() == ErrorClass::MethodMissing =>
            {
                report.ignored += 1;
            }
            (
                Some(Response::Rpc(RpcReply::Result(_))),
                Some(Ok(Response::Rpc(RpcReply::Error(error)))),
            ) if error.class() == ErrorClass::StateMissing => {
                unanswered(format!(
                    "{error}; the node has pruned this history, so use an archive node"
                ));
            }
            (Some(Response::Rpc(RpcReply::Result(_))), Some(Ok(Response::Rpc(now))))
                if !is_recordable(request.rpc_method().unwrap_or_default(), &now) =>
            {
                unanswered(now.into_result().map_or_else(
                    |error| error.to_string(),
                    |_| "the node lacks this state, so use an archive node".into(),
                ));
            }
            (Some(recorded), Some(Ok(now))) => match difference(&recorded, &now) {
                None => report.fresh += 1,
                Some(Difference { recorded, now, .. }) if names_the_chain(request) => {
                    return Err(TransportError::Invalid(format!(
                        "the cassette is of chain {recorded}, but the upstream is on chain {now}"
                    )));
                }
                Some(difference) => report.stale.push(Stale {
                    request: request.to_string(),
                    difference,
                }),
            },
        }
    }
    Ok(report)
}

type Asked<'a> = (&'a Request, Option<Result<Response, TransportError>>);

async fn ask<'a>(requests: &[&'a Request], live: &dyn Transport) -> Vec<Asked<'a>> {
    let mut asked = Vec::new();
    let mut calls = Vec::new();
    let mut callers = Vec::new();
    for &request in requests {
        match request
            .to_sendable()
            .ok()
            .filter(|_| !request.as_str().contains(REDACTED) && request.state().is_none())
        {
            Some(Sendable::Rpc(call)) if is_settled_call(&call) => {
                calls.push(call);
                callers.push(request);
            }
            Some(Sendable::Http(http)) if is_settled_request(&http) => {
                asked.push((request, Some(live.http(&http).await.map(Response::Http))))
            }
            _ => asked.push((request, None)),
        }
    }
    let results = live
        .batch(&calls)
        .await
        .into_iter()
        .map(|result| Some(result.map(Response::Rpc)));
    callers.into_iter().zip(results).chain(asked).collect()
}

/// Whether asking again is harmless, and should give the same answer.
fn is_settled_call(call: &RpcCall) -> bool {
    let method = call.method.as_str();
    let params = call.params.decode::<Value>().unwrap_or_default();
    let length = params.as_array().map_or(0, Vec::len);
    let is_open_ended = match method {
        "eth_getLogs" | "trace_filter" => {
            params[0]["toBlock"].is_null() && params[0]["blockHash"].is_null()
        }
        "getSignaturesForAddress" => params[1]["before"].is_null(),
        _ => PINNED_BY
            .iter()
            .any(|&(name, pinned)| name == method && length < pinned),
    };
    // Solana has a `finalized` too, but there it is a level of commitment.
    let names_a_tag = method.contains('_')
        && ["latest", "pending", "safe", "finalized"]
            .iter()
            .any(|tag| call.params.as_str().contains(&format!("\"{tag}\"")));
    only_reads(method)
        && !(is_open_ended
            || names_a_tag
            || VOLATILE_METHODS.split(' ').any(|moving| moving == method))
}

fn is_settled_request(request: &HttpRequest) -> bool {
    let path = request.path.to_lowercase();
    let body = String::from_utf8_lossy(&request.body);
    let lists_the_newest = (path.contains("sort=desc") && !path.contains("endblock="))
        || (path
            .split('?')
            .next()
            .is_some_and(|path| path.contains("/v1/") && path.contains("/transactions"))
            && !path.contains("fingerprint="))
        || (body.contains("last:") && !body.contains("\"before\":\""));
    let tells_the_present = ["tag=latest", "eth_blocknumber", "getnowblock", "gasoracle"]
        .iter()
        .any(|word| path.contains(word));
    request_only_reads(request) && !(lists_the_newest || tells_the_present)
}

fn difference(recorded: &Response, now: &Response) -> Option<Difference> {
    // A body that is JSON is compared as JSON, however it is laid out.
    let comparable = |response: &Response| match response {
        Response::Http(http) => match serde_json::from_slice::<RawJson>(&http.body) {
            Ok(body) => format!(r#"{{"status":{},"json":{body}}}"#, json!(http.status)),
            Err(_) => response.to_json(),
        },
        Response::Rpc(_) => response.to_json(),
    };
    // Nodes word one error in many ways, but a revert's reason is the contract's.
    let reason = |response: &Response| match response {
        Response::Rpc(RpcReply::Error(error)) => error
            .message
            .split_once("reverted: ")
            .map(|(_, reason)| reason.to_owned()),
        _ => None,
    };
    let is_same_reason = reason(recorded)
        .zip(reason(now))
        .is_none_or(|(recorded, now)| recorded == now);
    Difference::first(&comparable(recorded), &comparable(now), &|place| {
        VOLATILE_FIELDS.iter().any(|end| place.ends_with(end))
            || (is_same_reason && place.ends_with("error.message"))
    })
}
