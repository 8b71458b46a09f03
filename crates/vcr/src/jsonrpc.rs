//! Answering a client's JSON-RPC message from a transport.

use chaintape_core::{Headers, RawJson, RpcCall, RpcError, RpcReply, Transport};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::cassette::present;

/// The code of every error that chaintape itself answers with. No client takes it for a revert or a
/// rate limit.
pub(crate) const CHAINTAPE_ERROR: i64 = -32099;
const INVALID_REQUEST: i64 = -32600;
const MAX_CALLS: usize = 100_000;

#[derive(Deserialize)]
struct Incoming {
    jsonrpc: Option<RawJson>,
    #[serde(default, deserialize_with = "present")]
    id: Option<RawJson>,
    method: String,
    params: Option<RawJson>,
}

/// One call or a batch, as a client sent it.
pub(crate) struct Message {
    is_batch: bool,
    /// The calls, with `None` for a member of a batch that is not a valid call.
    calls: Vec<Option<Incoming>>,
}

impl Message {
    /// Parses a request body. Returns `None` if it is not JSON-RPC.
    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        let call = |json: &[u8]| {
            json.starts_with(b"{")
                .then(|| serde_json::from_slice::<Incoming>(json).ok())
                .flatten()
        };
        let body = body.trim_ascii();
        let is_batch = body.starts_with(b"[");
        let calls: Vec<_> = match is_batch {
            true => serde_json::from_slice::<Vec<&RawValue>>(body)
                .ok()?
                .iter()
                .map(|member| call(member.get().as_bytes()))
                .collect(),
            false => vec![call(body)],
        };
        calls
            .iter()
            .flatten()
            .any(|call| call.jsonrpc.is_some() || call.id.is_some())
            .then_some(Self { is_batch, calls })
    }

    /// Sends the calls to `transport`, and returns the reply with the client's own ids. It is empty
    /// if the message held only notifications.
    pub(crate) async fn answer(
        self,
        transport: &dyn Transport,
        path: &str,
        headers: &Headers,
    ) -> String {
        let refusal = |reason: &str| {
            reply(
                "null",
                &RpcReply::Error(RpcError::new(INVALID_REQUEST, reason)),
            )
        };
        if self.calls.len() > MAX_CALLS {
            return refusal(&format!("batch too large: the limit is {MAX_CALLS}"));
        }
        let outgoing = |call: &Incoming| RpcCall {
            path: path.to_owned(),
            headers: headers.clone(),
            ..RpcCall::new(
                &call.method,
                call.params.clone().unwrap_or_else(|| json!([]).into()),
            )
        };
        let calls: Vec<_> = self.calls.iter().flatten().map(outgoing).collect();
        let mut results = transport.batch(&calls).await.into_iter();
        let replies = self.calls.iter().filter_map(|call| {
            let Some(call) = call else {
                return Some(refusal("invalid request"));
            };
            let outcome = results.next()?.unwrap_or_else(|error| {
                RpcReply::Error(RpcError::new(
                    CHAINTAPE_ERROR,
                    format!("chaintape: {error}"),
                ))
            });
            Some(reply(call.id.as_ref()?.as_str(), &outcome))
        });
        let replies = replies.collect::<Vec<_>>().join(",");
        if self.is_batch && !replies.is_empty() {
            format!("[{replies}]")
        } else {
            replies
        }
    }
}

fn reply(id: &str, outcome: &RpcReply) -> String {
    let (member, value) = match outcome {
        RpcReply::Result(result) => ("result", result),
        RpcReply::Error(error) => ("error", &error.raw),
    };
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#)
}
