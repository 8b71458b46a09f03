//! EVM chains over JSON-RPC.

mod blocks;
mod facts;
mod history;
mod ranges;
mod state;
mod survey;

use chaintape_core::{HistoryError, RawJson, RpcCall, RpcResult};
use serde::Deserialize;

pub use self::history::RpcHistory;

/// The result of `call`, or why there is none.
fn result_of(call: &RpcCall, outcome: RpcResult) -> Result<RawJson, HistoryError> {
    outcome?.into_result().map_err(|error| HistoryError::Refused { method: call.method.clone(), error })
}

fn decode<'a, T: Deserialize<'a>>(call: &RpcCall, result: &'a RawJson) -> Result<T, HistoryError> {
    result.decode().map_err(|error| HistoryError::Malformed { method: call.method.clone(), cause: error.to_string() })
}
