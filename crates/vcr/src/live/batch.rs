//! Getting a lasting answer to each of many JSON-RPC calls.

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
    reply::{Fate, fates},
    retry::{Fault, Retry},
    socket::Listener,
    wire::Received,
};
use crate::methods::{changes_state, may_repeat, spans_blocks, travels_alone};

/// How often an answer that may or may not be a fault is asked for again, before it is believed.
const DOUBTS: u32 = 3;

/// A call, and its place among the results.
type Numbered<'a> = (usize, &'a RpcCall);

impl LiveTransport {
    pub(super) async fn resolve(&self, calls: &[&RpcCall]) -> Vec<RpcResult> {
        let mut groups = HashMap::<_, Vec<Numbered<'_>>>::new();
        for (index, &call) in calls.iter().enumerate() {
            let alone = travels_alone(call).then_some(index);
            groups
                .entry((&call.path, &call.headers, alone))
                .or_default()
                .push((index, call));
        }
        let settled = join_all(groups.into_values().map(|group| self.settle(group))).await;
        let mut results: Vec<_> = settled.into_iter().flatten().collect();
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Asks until each call is answered or given up on. The calls share a path and headers.
    fn settle<'a>(
        &'a self,
        mut pending: Vec<Numbered<'a>>,
    ) -> BoxFuture<'a, Vec<(usize, RpcResult)>> {
        async move {
            let mut settled = Vec::with_capacity(pending.len());
            let mut retry = Retry::new(self);
            let mut own_limit = usize::MAX;
            while !pending.is_empty() {
                let slot = self.limiter.slot().await;
                let limit = own_limit.min(self.batch_size.load(Ordering::Relaxed));
                if pending.len() > limit {
                    drop(slot);
                    let parts = pending.chunks(limit).map(|part| self.settle(part.to_vec()));
                    settled.extend(join_all(parts).await.into_iter().flatten());
                    break;
                }
                if let Err(error) = retry.check_outage() {
                    settled.extend(
                        pending
                            .iter()
                            .map(|(index, _)| (*index, Err(error.clone()))),
                    );
                    break;
                }
                let started = self.limiter.turn().await;
                let fates = self.attempt(&pending, None).await;
                drop(slot);

                let sent = pending.len();
                let mut fault = None;
                for ((index, call), fate) in std::mem::take(&mut pending).into_iter().zip(fates) {
                    match fate {
                        Fate::Answered(reply) => {
                            match self.doubt(call, &reply, retry.faults()).await {
                                None => {
                                    settled.push((index, Ok(reply)));
                                    continue;
                                }
                                Some(doubt) => fault = fault.or(Some(doubt)),
                            }
                        }
                        Fate::BatchRefused(message) => self.shrink_batches(sent, &message),
                        Fate::Failed(failure) => fault = Some(failure),
                    }
                    pending.push((index, call));
                }
                if let Some(fault) = fault {
                    own_limit = self
                        .wait(&mut retry, fault, started, &mut pending, &mut settled)
                        .await;
                }
            }
            settled
        }
        .boxed()
    }

    /// Waits out a fault, or fails the pending calls. Returns how many of them to send together next.
    async fn wait(
        &self,
        retry: &mut Retry<'_>,
        fault: Fault,
        started: Instant,
        pending: &mut Vec<Numbered<'_>>,
        settled: &mut Vec<(usize, RpcResult)>,
    ) -> usize {
        let half = pending.len().div_ceil(2);
        if matches!(fault, Fault::TooLarge) && pending.len() > 1 {
            return half;
        }
        retry.is_guess = pending.iter().all(|(_, call)| call.intent == Intent::Guess);
        retry.may_repeat = pending.iter().all(|(_, call)| may_repeat(&call.method));
        if let Err(error) = retry.after(fault, started).await {
            settled.extend(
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

    async fn post(&self, calls: &[&RpcCall]) -> Result<Received, Fault> {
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

    /// With a listener, the calls go over a WebSocket even if the URL is of HTTP, as most nodes have both at one URL.
    pub(super) async fn attempt(
        &self,
        calls: &[Numbered<'_>],
        listener: Option<Listener>,
    ) -> Vec<Fate> {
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
        let fates = match received {
            Ok(received) => {
                let is_wide: Vec<_> = calls.iter().map(|call| spans_blocks(call)).collect();
                fates(
                    &received,
                    &is_wide,
                    self.endpoint(),
                    &self.wire.secrets_for(&first.path, &first.headers),
                )
            }
            Err(fault) => vec![Fate::Failed(fault); calls.len()],
        };
        if fates.iter().any(|fate| matches!(fate, Fate::Answered(_))) {
            self.limiter.accepted();
            self.health.answered();
        }
        fates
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

    /// A reason to ask again: one node of several behind a load balancer may be behind the others, or have a bad moment.
    async fn doubt(&self, call: &RpcCall, reply: &RpcReply, faults: u32) -> Option<Fault> {
        let is_doubtful = match reply {
            RpcReply::Error(error) => {
                let may_pass = matches!(error.class(), ErrorClass::Lagging | ErrorClass::OverLimit)
                    || (error.is_unexplained() && !changes_state(&call.method));
                may_pass && faults < DOUBTS - 1
            }
            RpcReply::Result(result) if !result.is_null() => false,
            RpcReply::Result(_) if call.must_exist => true,
            RpcReply::Result(_) => match call.method.as_str() {
                "eth_getBlockByNumber" | "eth_getBlockReceipts" => {
                    faults < 2 * DOUBTS && self.is_mined(call).await
                }
                "eth_getBlockByHash" | "eth_getTransactionByHash" => faults < DOUBTS - 1,
                _ => false,
            },
        };
        is_doubtful.then(|| Fault::Passing(format!("it has nothing for {call}")))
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
        match self.settle(vec![(0, &ask_head)]).await.pop() {
            Some((_, Ok(RpcReply::Result(head)))) => head
                .decode()
                .ok()
                .and_then(number)
                .is_some_and(|head| block <= head),
            _ => false,
        }
    }
}
