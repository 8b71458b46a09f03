//! Passing requests on, and recording each under the state that it was asked in.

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
    methods::{is_worth_keeping, is_write, request_is_write},
    notification::Notification,
    player::{http_response, key_of, rpc_reply},
};

const HEAD: &str = "eth_blockNumber";
/// A write may wait for another call, as `eth_sendRawTransactionSync` does for `evm_mine`, so it holds others up no longer.
const LONGEST_TURN: Duration = Duration::from_secs(1);

impl Recorder {
    /// What a call is stored under if it is sent now.
    fn key(&self, call: &RpcCall) -> Result<Request, TransportError> {
        let request = self.scrubbed(key_of(call)?, &call.path, &call.headers);
        let mut tape = self.tape.lock();
        if call.method == HEAD {
            tape.polled.insert(call.path.clone());
        } else if is_write(&call.method) {
            tape.latest = None;
        }
        Ok(tape.lineages.at(&call.path).key(&call.path, &request))
    }

    /// Finds out which endpoints share their states, as soon as there is a write and more than one of them.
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
                let mut tape = self.tape.lock();
                tape.lineages.join(path, &id);
                if let Err(error) =
                    tape.spare
                        .push(key, &Response::Rpc(RpcReply::Result(id)), now())
                {
                    tape.failure.get_or_insert(error);
                }
            }
            endpoints.identified += 1;
        }
    }

    fn record_reply(&self, call: &RpcCall, key: Request, reply: &RpcReply) {
        if is_worth_keeping(&call.method, reply) {
            self.record(key.clone(), &Response::Rpc(reply.clone()));
            let mut tape = self.tape.lock();
            tape.lineages.at(&call.path).note(call, reply);
            tape.latest = tape.fresh.answer_count(&key).ok().map(|times| (key, times));
        }
    }

    /// Asks for what an append does not have.
    async fn ask(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let mut results = Vec::with_capacity(calls.len());
        let mut asking = Vec::new();
        let mut places = Vec::new();
        for call in calls {
            let key = self.key(call);
            let known = match &key {
                Ok(key) => self.known(key, true).map(rpc_reply),
                Err(error) => Some(Err(error.clone())),
            };
            if known.is_none() {
                asking.push(call.clone());
                places.push((results.len(), key.ok()));
            }
            results.push(known);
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

    /// A client that polls by the clock may ask for the head in other states on replay, so each state gets an answer.
    async fn note_head(&self, write: &RpcCall) {
        let call = RpcCall {
            method: HEAD.into(),
            params: json!([]).into(),
            ..write.clone()
        };
        if self.tape.lock().polled.contains(&call.path)
            && let (Ok(key), Ok(head @ RpcReply::Result(_))) =
                (self.key(&call), self.live.call(call).await)
            && let spare = &mut self.tape.lock().spare
            && spare.answer_count(&key).is_ok_and(|count| count == 0)
        {
            // Without it a replay may have a miss, and nothing worse.
            drop(spare.push(key, &Response::Rpc(head), now()));
        }
    }

    fn record_notification(&self, path: &str, call: &Request, message: &RawJson) {
        let (key, notification) = {
            let mut tape = self.tape.lock();
            tape.notifications += 1;
            let follows = tape
                .latest
                .as_ref()
                .and_then(|(request, times)| Some((request.as_str().parse().ok()?, *times)));
            let notification = Notification {
                number: tape.notifications,
                follows,
                message: message.clone(),
            };
            (call.after(tape.lineages.at(path).state()), notification)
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
                let alone = self.turn.write().await;
                let mut writing = pin!(async {
                    let answers = self.ask(calls).await;
                    self.note_head(&calls[0]).await;
                    answers
                });
                let answers = timeout(LONGEST_TURN, &mut writing).await;
                drop(alone);
                results.extend(match answers {
                    Ok(answers) => answers,
                    Err(_) => writing.await,
                });
            } else {
                let _among_reads = self.turn.read().await;
                results.extend(self.ask(calls).await);
            }
        }
        results
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let _turn = if request_is_write(request) {
            Ok(self.turn.write().await)
        } else {
            Err(self.turn.read().await)
        };
        let key = self.scrubbed(Request::of_http(request), &request.path, &request.headers);
        let key = self
            .tape
            .lock()
            .lineages
            .at(&request.path)
            .key(&request.path, &key);
        if let Some(response) = self.known(&key, true) {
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
        let _among_reads = self.turn.read().await;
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
