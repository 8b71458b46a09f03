//! Forwarding requests, and recording each under the state that it was asked in.

use std::{pin::pin, time::Duration};

use async_trait::async_trait;
use chaintape_core::{
    HttpRequest, HttpResponse, Notifications, RawJson, RpcCall, RpcReply, RpcResult, Transport,
    TransportError,
};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::time::timeout;

use super::{Recorder, now};
use crate::{
    Request, Response,
    lineage::chain_id_call,
    methods::{is_recordable, is_write, request_is_write},
    notification::Notification,
    player::{http_response, key_of, rpc_reply},
};

const HEAD: &str = "eth_blockNumber";
/// The longest that a write blocks other calls. It may itself wait for one, as
/// `eth_sendRawTransactionSync` waits for `evm_mine`.
const MAX_WRITE_LOCK: Duration = Duration::from_secs(1);

impl Recorder {
    /// The key under which a call is stored if it is sent now.
    fn key(&self, call: &RpcCall) -> Result<Request, TransportError> {
        let request = self.scrubbed(key_of(call)?, &call.path, &call.headers);
        let mut recording = self.recording.lock();
        if call.method == HEAD {
            recording.polled.insert(call.path.clone());
        } else if is_write(&call.method) {
            recording.latest = None;
        }
        Ok(recording.lineages.at(&call.path).key(&call.path, &request))
    }

    /// Asks the endpoints for their chain ids, to learn which share a state. This happens only once
    /// there is a write and more than one endpoint.
    async fn identify_chains(&self, call: &RpcCall) {
        let mut endpoints = self.endpoints.lock().await;
        let own = chain_id_call(&call.path).path;
        endpoints.has_write |= is_write(&call.method) || call.method.ends_with("_snapshot");
        if !endpoints.used.contains(&own) {
            endpoints.used.push(own);
        }
        while endpoints.has_write
            && endpoints.used.len() > 1
            && let Some(path) = endpoints.used.get(endpoints.identified)
        {
            let question = chain_id_call(path);
            if let (Ok(key), Ok(RpcReply::Result(id))) =
                (key_of(&question), self.live.call(question).await)
            {
                let mut recording = self.recording.lock();
                recording.lineages.join(path, &id);
                if let Err(error) =
                    recording
                        .extra
                        .push(key, &Response::Rpc(RpcReply::Result(id)), now())
                {
                    recording.failure.get_or_insert(error);
                }
            }
            endpoints.identified += 1;
        }
    }

    fn record_reply(&self, call: &RpcCall, key: Request, reply: &RpcReply) {
        if is_recordable(&call.method, reply) {
            self.record(key.clone(), &Response::Rpc(reply.clone()));
            let mut recording = self.recording.lock();
            recording.lineages.at(&call.path).note(call, reply);
            recording.latest = recording
                .fresh
                .answer_count(&key)
                .ok()
                .map(|times| (key, times));
        }
    }

    /// Answers calls from the existing recording where it can, and records the service's answers to
    /// the rest.
    async fn ask(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let mut results = Vec::with_capacity(calls.len());
        let mut asking = Vec::new();
        let mut places = Vec::new();
        for call in calls {
            let key = self.key(call);
            let stored_answer = match &key {
                Ok(key) => self.stored_answer(key, true).map(rpc_reply),
                Err(error) => Some(Err(error.clone())),
            };
            if stored_answer.is_none() {
                asking.push(call.clone());
                places.push((results.len(), key.ok()));
            }
            results.push(stored_answer);
        }
        for ((index, key), result) in places.into_iter().zip(self.live.batch(&asking).await) {
            if let (Some(key), Ok(reply)) = (key, &result) {
                self.record_reply(&calls[index], key, reply);
            }
            results[index] = Some(result);
        }
        self.flush();
        results.into_iter().flatten().collect()
    }

    /// Records the head's number after a write. A client that polls on a timer may ask for it in
    /// other states on replay, so each state needs an answer.
    async fn note_head(&self, write: &RpcCall) {
        let call = RpcCall {
            method: HEAD.into(),
            params: json!([]).into(),
            ..write.clone()
        };
        if self.recording.lock().polled.contains(&call.path)
            && let (Ok(key), Ok(head @ RpcReply::Result(_))) =
                (self.key(&call), self.live.call(call).await)
            && let extra = &mut self.recording.lock().extra
            && extra.answer_count(&key).is_ok_and(|count| count == 0)
        {
            // An error is ignored, since the worst result is a miss on replay.
            drop(extra.push(key, &Response::Rpc(head), now()));
        }
    }

    fn record_notification(&self, path: &str, call: &Request, message: &RawJson) {
        let (key, notification) = {
            let mut recording = self.recording.lock();
            recording.notifications += 1;
            let follows = recording
                .latest
                .as_ref()
                .and_then(|(request, times)| Some((request.as_str().parse().ok()?, *times)));
            let notification = Notification {
                number: recording.notifications,
                follows,
                message: message.clone(),
            };
            (
                call.after(recording.lineages.at(path).state()),
                notification,
            )
        };
        if let Ok(stored) = RawJson::encode(&notification) {
            self.record(key, &Response::Rpc(RpcReply::Result(stored)));
        }
    }
}

#[async_trait]
impl Transport for Recorder {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let stands_alone =
            |call: &RpcCall| is_write(&call.method) || call.method.ends_with("_snapshot");
        let mut results = Vec::with_capacity(calls.len());
        for calls in calls.chunk_by(|a, b| !stands_alone(a) && !stands_alone(b)) {
            for calls in calls.chunk_by(|a, b| a.path == b.path) {
                self.identify_chains(&calls[0]).await;
            }
            if stands_alone(&calls[0]) {
                let alone = self.write_order.write().await;
                let mut writing = pin!(async {
                    let answers = self.ask(calls).await;
                    self.note_head(&calls[0]).await;
                    answers
                });
                let answers = timeout(MAX_WRITE_LOCK, &mut writing).await;
                drop(alone);
                results.extend(match answers {
                    Ok(answers) => answers,
                    Err(_) => writing.await,
                });
            } else {
                let _among_reads = self.write_order.read().await;
                results.extend(self.ask(calls).await);
            }
        }
        results
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let _order = if request_is_write(request) {
            Ok(self.write_order.write().await)
        } else {
            Err(self.write_order.read().await)
        };
        let key = self.scrubbed(Request::of_http(request), &request.path, &request.headers);
        let key = self
            .recording
            .lock()
            .lineages
            .at(&request.path)
            .key(&request.path, &key);
        if let Some(response) = self.stored_answer(&key, true) {
            return http_response(response);
        }
        let response = self.live.http(request).await?;
        self.record(key, &Response::Http(response.clone()));
        self.flush();
        Ok(response)
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        self.identify_chains(&call).await;
        let _among_reads = self.write_order.read().await;
        let key = self.key(&call)?;
        let (reply, notifications) = self.live.subscribe(call.clone()).await?;
        self.record_reply(&call, key, &reply);
        let stored = reply
            .clone()
            .into_result()
            .ok()
            .and_then(|id| Notification::call(&call.path, &id));
        let record = move |message: &RawJson| {
            stored
                .iter()
                .for_each(|stored| self.record_notification(&call.path, stored, message))
        };
        Ok((reply, notifications.inspect_ok(record).boxed()))
    }
}
