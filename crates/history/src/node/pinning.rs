//! Pinning each state read to one block.
//!
//! State is requested by block hash (EIP-1898), so that a node on another fork refuses and cannot
//! answer for its own block at that height. A node that takes only numbers is asked for the header
//! in the same batch, and its answers count only if that header has the expected hash.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use alloy_primitives::B256;
use chaintape_core::{ErrorClass, Intent, RawJson, RpcCall, RpcError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, header_call, quantity};
use crate::{BlockId, HistoryError, replies::decode};

type Replies = Vec<Result<RawJson, HistoryError>>;

/// A call about the state at the end of a block.
pub(super) struct StateCall {
    pub(super) after: BlockId,
    pub(super) method: &'static str,
    /// The parameters that precede the block parameter.
    pub(super) params: Vec<Value>,
    /// The state overrides, which follow the block parameter.
    pub(super) overrides: Option<Value>,
    pub(super) intent: Intent,
}

impl StateCall {
    pub(super) fn new(after: BlockId, method: &'static str, params: impl Into<Vec<Value>>) -> Self {
        Self {
            after,
            method,
            params: params.into(),
            overrides: None,
            intent: Intent::Needed,
        }
    }

    fn at(&self, block: &Value) -> RpcCall {
        let params: Vec<_> = self
            .params
            .iter()
            .chain([block])
            .chain(&self.overrides)
            .collect();
        RpcCall::new(self.method, json!(params)).with_intent(self.intent)
    }
}

/// Whether the error means that the node does not accept block hashes, as opposed to lacking the
/// block.
fn refuses_hashes(error: &HistoryError) -> bool {
    let HistoryError::Refused { error, .. } = error else {
        return false;
    };
    let message = error.message.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    (matches!(error.code, -32700 | -32600 | -32602)
        || says(&[
            "unmarshal",
            "invalid argument",
            "invalid param",
            "not supported",
        ]))
        && error.code != -32601
        && matches!(
            error.class(),
            ErrorClass::Permanent | ErrorClass::MethodMissing
        )
        && !says(&["not found", "unknown", "canonical", "could not find"])
}

pub(super) fn hash_in(number: u64, header: &RawJson) -> Result<B256, HistoryError> {
    #[derive(Deserialize)]
    struct Hashed {
        hash: B256,
    }
    Ok(decode::<Option<Hashed>>("eth_getBlockByNumber", header)?
        .ok_or(HistoryError::NoSuchBlock(number))?
        .hash)
}

#[derive(Debug, Default)]
pub(super) struct BlockPinning {
    /// Whether the node accepts block hashes, once that is known.
    takes_hashes: OnceLock<bool>,
}

impl BlockPinning {
    pub(super) fn is_by_number(&self) -> bool {
        self.takes_hashes.get() == Some(&false)
    }

    /// Sends the calls by block hash, or by number if the node turns out not to accept hashes.
    pub(super) async fn ask(&self, client: &Client, calls: &[StateCall]) -> Replies {
        if calls.iter().all(|call| call.after.hash.is_zero()) {
            let by_number: Vec<_> = calls
                .iter()
                .map(|call| call.at(&json!(quantity(call.after.number))))
                .collect();
            return reject_nulls(calls, client.batch(&by_number).await);
        } else if self.is_by_number() {
            return ask_by_number(client, calls).await;
        }
        let by_hash: Vec<_> = calls
            .iter()
            .map(|call| call.at(&json!({ "blockHash": call.after.hash })))
            .collect();
        let replies = reject_nulls(calls, client.batch(&by_hash).await);
        if replies.iter().any(Result::is_ok) {
            self.takes_hashes.get_or_init(|| true);
        } else if self.takes_hashes.get() != Some(&true)
            && replies
                .iter()
                .any(|reply| reply.as_ref().is_err_and(refuses_hashes))
        {
            let by_number = ask_by_number(client, calls).await;
            if by_number.iter().any(Result::is_ok) && !*self.takes_hashes.get_or_init(|| false) {
                tracing::info!(
                    "the node does not take a block's hash, so state is asked for by number"
                );
                return by_number;
            }
        }
        replies
    }
}

/// Turns `null` results into errors. Besu answers `null` for state that it does not have.
fn reject_nulls(calls: &[StateCall], replies: Replies) -> Replies {
    let check = |(call, reply): (&StateCall, Result<RawJson, HistoryError>)| match reply {
        Ok(result) if result.is_null() => Err(HistoryError::Refused {
            method: call.method.into(),
            error: RpcError::new(0, "its answer is null, so the state is unavailable"),
        }),
        other => other,
    };
    calls.iter().zip(replies).map(check).collect()
}

async fn ask_by_number(client: &Client, calls: &[StateCall]) -> Replies {
    let blocks: BTreeSet<_> = calls.iter().map(|call| call.after).collect();
    let headers = blocks.iter().map(|after| header_call(after.number));
    let batch: Vec<_> = headers
        .chain(
            calls
                .iter()
                .map(|call| call.at(&json!(quantity(call.after.number)))),
        )
        .collect();
    let mut replies = client.batch(&batch).await.into_iter();
    let guard = |(after, header): (BlockId, Result<RawJson, HistoryError>)| {
        let hash = header.and_then(|header| hash_in(after.number, &header));
        let is_same = |hash| {
            if hash == after.hash {
                Ok(())
            } else {
                Err(HistoryError::Replaced(after.number))
            }
        };
        (after, hash.and_then(is_same))
    };
    let guards: BTreeMap<_, _> = blocks
        .into_iter()
        .zip(replies.by_ref())
        .map(guard)
        .collect();
    reject_nulls(
        calls,
        calls
            .iter()
            .zip(replies)
            .map(|(call, reply)| guards[&call.after].clone().and(reply))
            .collect(),
    )
}
