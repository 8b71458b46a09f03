//! EVM chains over JSON-RPC.

mod balances;
mod blocks;
mod explorer;
mod facts;
mod fetcher;
mod history;
mod ranges;
mod state;
mod survey;
mod transaction;
mod transfers;

use chaintape_core::{HistoryError, RawJson, RpcCall, RpcResult};
use serde::Deserialize;

pub use self::{explorer::Explorer, fetcher::EvmFetcher, history::RpcHistory, transaction::raw_transaction};

/// The result of `call`, or why there is none.
fn result_of(call: &RpcCall, outcome: RpcResult) -> Result<RawJson, HistoryError> {
    outcome?.into_result().map_err(|error| HistoryError::Refused { method: call.method.clone(), error })
}

fn decode<'a, T: Deserialize<'a>>(call: &RpcCall, result: &'a RawJson) -> Result<T, HistoryError> {
    result.decode().map_err(|error| HistoryError::Malformed { method: call.method.clone(), cause: error.to_string() })
}
