//! An account in one call or in three.
//!
//! Foundry asks both ways at once, and drops the slower. So which calls reach a recording varies from run to run, and
//! a replay answers each way from the other.

use chaintape_core::{RawJson, RpcCall};
use serde_json::{Map, Value};

pub(crate) const INFO: &str = "eth_getAccountInfo";
const PARTS: [(&str, &str); 3] =
    [("balance", "eth_getBalance"), ("nonce", "eth_getTransactionCount"), ("code", "eth_getCode")];

/// The result of `call` from the recorded results of its counterparts.
pub(crate) fn derive(call: &RpcCall, recorded: &dyn Fn(&RpcCall) -> Option<RawJson>) -> Option<RawJson> {
    let ask = |method: &str| recorded(&RpcCall { method: method.into(), ..call.clone() })?.decode::<Value>().ok();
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
