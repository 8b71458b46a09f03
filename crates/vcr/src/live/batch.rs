//! Sending JSON-RPC calls in batches, until each has a final answer.
//!
//! Calls with the same path and headers form a group, which is split into batches of the current
//! size. Each call of a batch has an [`Outcome`] of its own, and only the unanswered ones are sent
//! again.
//!
//! When the service refuses a batch as too large, the size shrinks for all later ones: to the limit
//! in its message, or else by half. A reply that is too large, or repeated throttling, halves only
//! that batch.
//!
//! Some answers are suspect, such as `null` for a block that is mined, since one node behind a load
//! balancer may lag. Such calls are sent a few more times before the answer is believed.

use std::{collections::HashMap, sync::atomic::Ordering};

use chaintape_core::{ErrorClass, HttpRequest, Intent, RpcCall, RpcReply, RpcResult};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    LiveTransport,
    reply::{Outcome, outcomes},
    retry::{AttemptError, Retry},
    socket::Listener,
    wire::Received,
};
use crate::methods::{changes_state, may_repeat, must_not_batch, spans_blocks};

/// The number of times that a call is sent before a suspect answer to it is believed.
const MAX_RECHECKS: u32 = 3;

/// A call, and its index among the results.
type IndexedCall<'a> = (usize, &'a RpcCall);

impl LiveTransport {
    pub(super) async fn resolve(&self, calls: &[&RpcCall]) -> Vec<RpcResult> {
        let mut groups = HashMap::<_, Vec<IndexedCall<'_>>>::new();
        for (index, &call) in calls.iter().enumerate() {
            let alone = must_not_batch(call).then_some(index);
            groups
                .entry((&call.path, &call.headers, alone))
                .or_default()
                .push((index, call));
        }
        let results_by_index = join_all(
            groups
                .into_values()
                .map(|group| self.send_until_answered(group)),
        )
        .await;
        let mut results: Vec<_> = results_by_index.into_iter().flatten().collect();
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Sends the calls until each is answered or given up on. They must share a path and headers.
    fn send_until_answered<'a>(
        &'a self,
        mut pending: Vec<IndexedCall<'a>>,
    ) -> BoxFuture<'a, Vec<(usize, RpcResult)>> {
        async move {
            let mut results_by_index = Vec::with_capacity(pending.len());
            let mut retry = Retry::new(self);
            let mut own_limit = usize::MAX;
            while !pending.is_empty() {
                let slot = self.limiter.slot().await;
                let limit = own_limit.min(self.batch_size.load(Ordering::Relaxed));
                if pending.len() > limit {
                    drop(slot);
                    let parts = pending
                        .chunks(limit)
                        .map(|part| self.send_until_answered(part.to_vec()));
                    results_by_index.extend(join_all(parts).await.into_iter().flatten());
                    break;
                }
                if let Err(error) = retry.check_outage() {
                    results_by_index.extend(
                        pending
                            .iter()
                            .map(|(index, _)| (*index, Err(error.clone()))),
                    );
                    break;
                }
                let started = self.limiter.wait_for_rate().await;
                let outcomes = self.attempt(&pending, None).await;
                drop(slot);

                let sent = pending.len();
                let mut fault = None;
                for ((index, call), outcome) in
                    std::mem::take(&mut pending).into_iter().zip(outcomes)
                {
                    match outcome {
                        Outcome::Answered(reply) => {
                            match self.reason_to_retry(call, &reply, retry.faults()).await {
                                None => {
                                    results_by_index.push((index, Ok(reply)));
                                    continue;
                                }
                                Some(reason_to_retry) => fault = fault.or(Some(reason_to_retry)),
                            }
                        }
                        Outcome::BatchRefused(message) => self.shrink_batches(sent, &message),
                        Outcome::Failed(failure) => fault = Some(failure),
                    }
                    pending.push((index, call));
                }
                if let Some(fault) = fault {
                    own_limit = self
                        .wait(
                            &mut retry,
                            fault,
                            started,
                            &mut pending,
                            &mut results_by_index,
                        )
                        .await;
                }
            }
            results_by_index
        }
        .boxed()
    }

    /// Backs off after an error, or fails the pending calls. Returns how many of them to send
    /// together next.
    async fn wait(
        &self,
        retry: &mut Retry<'_>,
        fault: AttemptError,
        started: Instant,
        pending: &mut Vec<IndexedCall<'_>>,
        results_by_index: &mut Vec<(usize, RpcResult)>,
    ) -> usize {
        let half = pending.len().div_ceil(2);
        if matches!(fault, AttemptError::TooLarge) && pending.len() > 1 {
            return half;
        }
        retry.is_guess = pending.iter().all(|(_, call)| call.intent == Intent::Guess);
        retry.may_repeat = pending.iter().all(|(_, call)| may_repeat(&call.method));
        if let Err(error) = retry.after(fault, started).await {
            results_by_index.extend(
                pending
                    .drain(..)
                    .map(|(index, _)| (index, Err(error.clone()))),
            );
        }
        // A service that counts calls may never admit a batch larger than its burst.
        if retry.throttles() >= 6 && pending.len() > 1 && self.health.answered_lately() {
            half
        } else {
            usize::MAX
        }
    }

    async fn post(&self, calls: &[&RpcCall]) -> Result<Received, AttemptError> {
        let entries = calls.iter().enumerate().map(|(id, call)| {
            format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{}}}"#,
                json!(call.method),
                call.params
            )
        });
        let entries = entries.collect::<Vec<_>>().join(",");
        let mut request = HttpRequest::post_json(
            &calls[0].path,
            if calls.len() > 1 {
                format!("[{entries}]")
            } else {
                entries
            },
        );
        request.headers.0.extend(calls[0].headers.0.iter().cloned());
        self.wire.send(&request).await
    }

    /// Sends one batch once. With a listener it goes over a WebSocket even for an HTTP URL, as most
    /// nodes serve both at one address.
    pub(super) async fn attempt(
        &self,
        calls: &[IndexedCall<'_>],
        listener: Option<Listener>,
    ) -> Vec<Outcome> {
        let calls: Vec<_> = calls.iter().map(|(_, call)| *call).collect();
        let first = calls[0];
        tracing::trace!(
            "{}: {} calls, first {}",
            self.endpoint(),
            calls.len(),
            first.method
        );
        self.calls_made
            .fetch_add(calls.len() as u64, Ordering::Relaxed);
        let received = match listener.is_some() || self.endpoint().is_websocket() {
            true => self.wire.send_on_socket(&calls, listener).await,
            false => self.post(&calls).await,
        };
        let outcomes = match received {
            Ok(received) => {
                let is_wide: Vec<_> = calls.iter().map(|call| spans_blocks(call)).collect();
                outcomes(
                    &received,
                    &is_wide,
                    self.endpoint(),
                    &self.wire.secrets_for(&first.path, &first.headers),
                )
            }
            Err(fault) => vec![Outcome::Failed(fault); calls.len()],
        };
        if outcomes
            .iter()
            .any(|outcome| matches!(outcome, Outcome::Answered(_)))
        {
            self.limiter.accepted();
            self.health.answered();
        }
        outcomes
    }

    fn shrink_batches(&self, refused: usize, message: &str) {
        let numbers = message
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|digits| digits.parse::<usize>().ok());
        let limit = numbers
            .filter(|&limit| limit < refused)
            .max()
            .unwrap_or(refused / 2)
            .max(1);
        if self.batch_size.fetch_min(limit, Ordering::Relaxed) > limit {
            tracing::info!(
                "{} refused a batch of {refused}; sending at most {limit}",
                self.endpoint()
            );
        }
    }

    /// The reason to send a call again although it was answered. One node behind a load balancer
    /// may lag, or fail briefly.
    async fn reason_to_retry(
        &self,
        call: &RpcCall,
        reply: &RpcReply,
        faults: u32,
    ) -> Option<AttemptError> {
        let should_retry = match reply {
            RpcReply::Error(error) => {
                let may_be_transient =
                    matches!(error.class(), ErrorClass::Lagging | ErrorClass::OverLimit)
                        || (error.is_unexplained() && !changes_state(&call.method));
                may_be_transient && faults < MAX_RECHECKS - 1
            }
            RpcReply::Result(result) if !result.is_null() => false,
            RpcReply::Result(_) if call.must_exist => true,
            RpcReply::Result(_) => match call.method.as_str() {
                "eth_getBlockByNumber" | "eth_getBlockReceipts" => {
                    faults < 2 * MAX_RECHECKS && self.is_mined(call).await
                }
                "eth_getBlockByHash" | "eth_getTransactionByHash" => faults < MAX_RECHECKS - 1,
                _ => false,
            },
        };
        should_retry.then(|| AttemptError::Transient(format!("it has nothing for {call}")))
    }

    /// Whether the block that the call names is at or below the head.
    async fn is_mined(&self, call: &RpcCall) -> bool {
        let number = |hex: &str| u64::from_str_radix(hex.strip_prefix("0x")?, 16).ok();
        let params: Value = call.params.decode().unwrap_or_default();
        let block = params[0].as_str().unwrap_or_default();
        let Some(block) = number(block).filter(|_| block.len() <= 18) else {
            return block == "latest";
        };
        let ask_head = RpcCall {
            method: "eth_blockNumber".into(),
            params: json!([]).into(),
            ..call.clone()
        };
        match self.send_until_answered(vec![(0, &ask_head)]).await.pop() {
            Some((_, Ok(RpcReply::Result(head)))) => head
                .decode()
                .ok()
                .and_then(number)
                .is_some_and(|head| block <= head),
            _ => false,
        }
    }
}
