//! One client's WebSocket: its calls, and the notifications of its subscriptions.

use std::{collections::HashMap, fmt};

use async_trait::async_trait;
use axum::extract::ws::{self, WebSocket};
use chaintape_core::{
    HttpRequest, HttpResponse, Notifications, RawJson, RpcCall, RpcReply, RpcResult, Transport,
    TransportError,
};
use futures::{
    StreamExt,
    stream::{AbortHandle, FuturesUnordered, SelectAll, abortable},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::RwLock;

use crate::{
    Request, Vcr,
    jsonrpc::Message,
    methods::{subscribes, unsubscribes},
};

/// The transport that answers one message. Its new subscriptions are held back until the client has
/// been sent their ids.
struct Exchange<'a> {
    vcr: &'a Vcr,
    /// The abort handle of each of the connection's subscriptions, by id.
    subscriptions: &'a Mutex<HashMap<String, AbortHandle>>,
    opened: Mutex<Vec<Notifications<'a>>>,
}

impl fmt::Debug for Exchange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.vcr.fmt(f)
    }
}

impl Exchange<'_> {
    async fn open(&self, call: &RpcCall) -> RpcResult {
        let (reply, notifications) = self.vcr.subscribe(call.clone()).await?;
        if let RpcReply::Result(id) = &reply {
            let (notifications, handle) = abortable(notifications);
            self.subscriptions.lock().insert(id.to_string(), handle);
            self.opened.lock().push(notifications.boxed());
        }
        Ok(reply)
    }

    /// Unsubscribes. This is not recorded, since a client may exit before it sends the call.
    fn close(&self, call: &RpcCall) -> RpcReply {
        let id = call.params.decode::<(RawJson,)>().ok();
        let handle = id.and_then(|(id,)| self.subscriptions.lock().remove(id.as_str()));
        RpcReply::Result(Value::from(handle.inspect(AbortHandle::abort).is_some()).into())
    }
}

#[async_trait]
impl Transport for Exchange<'_> {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let is_plain = |call: &RpcCall| !subscribes(&call.method) && !unsubscribes(&call.method);
        let mut results = Vec::with_capacity(calls.len());
        for calls in calls.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            match &calls[0] {
                call if subscribes(&call.method) => results.push(self.open(call).await),
                call if unsubscribes(&call.method) => results.push(Ok(self.close(call))),
                _ => results.extend(self.vcr.batch(calls).await),
            }
        }
        results
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        self.vcr.http(request).await
    }
}

/// Serves the socket until the client closes it, or `gate` says that the proxy has stopped.
pub(crate) async fn serve(
    mut socket: WebSocket,
    vcr: &Vcr,
    gate: &RwLock<bool>,
    handshake: &HttpRequest,
) {
    let subscriptions = &Mutex::default();
    let answer = |message: Message| async move {
        let has_stopped = gate.read().await;
        let exchange = Exchange {
            vcr,
            subscriptions,
            opened: Mutex::default(),
        };
        let reply = if *has_stopped {
            None
        } else {
            Some(
                message
                    .answer(&exchange, &handshake.path, &handshake.headers)
                    .await,
            )
        };
        Some((reply?, exchange.opened.into_inner()))
    };
    let mut answers = FuturesUnordered::new();
    let mut notifications = SelectAll::<Notifications<'_>>::new();
    loop {
        // The branches are biased, so that a replay sends everything that followed a call before it
        // reads the next one.
        let text = tokio::select! {
            biased;
            Some(answered) = answers.next() => {
                let Some((reply, opened)): Option<(String, Vec<_>)> = answered else { break };
                notifications.extend(opened);
                reply
            }
            Some(notification) = notifications.next() => {
                let Ok(notification) = notification else { break };
                notification.to_string()
            }
            received = socket.recv() => {
                let Some(Ok(received)) = received else { break };
                if matches!(received, ws::Message::Text(_) | ws::Message::Binary(_)) {
                    let Some(message) = Message::parse(&received.into_data()) else {
                        let error = TransportError::Invalid("only JSON-RPC is recorded from a WebSocket".into());
                        vcr.note(|| Some(Request::of_http(handshake)), Some(&error));
                        break;
                    };
                    answers.push(answer(message));
                }
                continue;
            }
        };
        if !text.is_empty() && socket.send(text.into()).await.is_err() {
            break;
        }
    }
    drop((socket, notifications));
    // A call is recorded even if its client has hung up.
    answers.count().await;
}
