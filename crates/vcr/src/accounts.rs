//! Treating `eth_getAccountInfo` and the three standard account calls as equivalent.
//!
//! Foundry sends both forms at once, and drops the slower. So which calls reach a recording varies
//! from run to run, and a replay answers each form from the other. A cassette stores the three
//! standard calls, which every node has.

use std::io;

use chaintape_core::{RawJson, RpcCall, RpcReply};
use serde_json::{Map, Value};

use crate::{Cassette, Request, Response, cassette::Sendable};

pub(crate) const INFO: &str = "eth_getAccountInfo";
const PARTS: [(&str, &str); 3] = [
    ("balance", "eth_getBalance"),
    ("nonce", "eth_getTransactionCount"),
    ("code", "eth_getCode"),
];

/// Derives the result of `eth_getAccountInfo` from the three standard calls, or that of one of them
/// from `eth_getAccountInfo`.
pub fn derive_account(
    call: &RpcCall,
    recorded: &dyn Fn(&RpcCall) -> Option<RawJson>,
) -> Option<RawJson> {
    let ask = |method: &str| {
        recorded(&RpcCall {
            method: method.into(),
            ..call.clone()
        })?
        .decode::<Value>()
        .ok()
    };
    if call.method == INFO {
        let info = PARTS
            .iter()
            .map(|&(field, method)| Some((field.to_owned(), ask(method)?)))
            .collect::<Option<Map<_, _>>>()?;
        return Some(Value::Object(info).into());
    }
    let (field, _) = PARTS.iter().find(|(_, method)| call.method == *method)?;
    ask(INFO)?.get(field).cloned().map(Into::into)
}

/// Replaces each `eth_getAccountInfo` that has no further fields with the three standard calls, so
/// that the cassette is the same whichever form won the race.
pub(crate) fn split_infos(cassette: &mut Cassette) -> io::Result<()> {
    let infos: Vec<_> = cassette
        .readable_requests()
        .filter(|request| request.rpc_method() == Some(INFO))
        .collect();
    let mut redundant = std::collections::HashSet::new();
    for info in infos {
        let (Sendable::Rpc(call), Some(at)) =
            (info.to_sendable()?, cassette.recorded_at(&info).next())
        else {
            continue;
        };
        let answers: Vec<_> = (0..cassette.answer_count(&info)?)
            .map(|earlier| cassette.answer(&info, earlier))
            .collect::<Result<_, _>>()?;
        let fields = match &answers[0] {
            _ if answers.iter().any(|answer| *answer != answers[0]) => continue,
            Some(Response::Rpc(RpcReply::Result(result))) => {
                result.decode::<Map<_, _>>().unwrap_or_default()
            }
            _ => Map::new(),
        };
        let mut is_whole = fields.len() <= PARTS.len();
        for (field, method) in PARTS {
            let part = Request::of_call(&RpcCall {
                method: method.into(),
                ..call.clone()
            })?
            .after(info.state().unwrap_or_default());
            match fields.get(field) {
                _ if cassette.answer_count(&part)? > 0 => {}
                Some(value) => cassette.push(
                    part,
                    &Response::Rpc(RpcReply::Result(value.clone().into())),
                    at,
                )?,
                None => is_whole = false,
            }
        }
        redundant.extend(is_whole.then_some(info));
    }
    if redundant.is_empty() {
        Ok(())
    } else {
        cassette.retain(|request| !redundant.contains(request))
    }
}
