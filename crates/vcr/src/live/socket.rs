//! One WebSocket to a node, which many calls and subscriptions share.

use std::collections::HashMap;

use chaintape_core::{RawJson, RpcCall};
use futures::{
    SinkExt, StreamExt,
    channel::{mpsc, oneshot},
};
use reqwest::Upgraded;
use serde::Deserialize;
use serde_json::json;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::cassette::{MAX_BODY_BYTES, present};

/// The channel for a subscription's messages. It is dropped if the socket is lost.
pub(super) type Listener = mpsc::UnboundedSender<String>;

/// A handle to a WebSocket, which is closed when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Socket(mpsc::UnboundedSender<PendingCall>);

struct PendingCall {
    call: RpcCall,
    listener: Option<Listener>,
    reply: oneshot::Sender<String>,
}

#[derive(Deserialize)]
struct Incoming {
    id: Option<u64>,
    #[serde(default, deserialize_with = "present")]
    result: Option<RawJson>,
    error: Option<RawJson>,
    params: Option<Params>,
}

#[derive(Deserialize)]
struct Params {
    subscription: RawJson,
}

impl Socket {
    pub(super) async fn over(connection: Upgraded) -> Self {
        let limits = WebSocketConfig::default()
            .max_message_size(Some(MAX_BODY_BYTES))
            .max_frame_size(Some(MAX_BODY_BYTES));
        let (sender, asked) = mpsc::unbounded();
        tokio::spawn(serve(
            WebSocketStream::from_raw_socket(connection, Role::Client, Some(limits)).await,
            asked,
        ));
        Self(sender)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.0.is_closed()
    }

    /// Sends a call, and returns the `result` or `error` member of its reply as text. Returns
    /// `None` if the socket is lost first.
    pub(super) async fn ask(&self, call: &RpcCall, listener: Option<Listener>) -> Option<String> {
        let (reply, replied) = oneshot::channel();
        self.0
            .unbounded_send(PendingCall {
                call: call.clone(),
                listener,
                reply,
            })
            .ok()?;
        replied.await.ok()
    }
}

fn text_of(id: u64, method: &str, params: impl std::fmt::Display) -> Message {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#,
        json!(method)
    )
    .into()
}

async fn serve(
    mut socket: WebSocketStream<Upgraded>,
    mut asked: mpsc::UnboundedReceiver<PendingCall>,
) -> Option<()> {
    let mut last_id = 0;
    let mut waiting = HashMap::new();
    // For each subscription id, this has the listener and the method that unsubscribes.
    let mut subscriptions = HashMap::<String, (Listener, String)>::new();
    loop {
        let received = tokio::select! {
            next = asked.next() => {
                last_id += 1;
                let PendingCall { call, .. } = waiting.entry(last_id).or_insert(next?);
                socket.send(text_of(last_id, &call.method, &call.params)).await.ok()?;
                continue;
            }
            received = socket.next() => received?.ok()?,
        };
        let Some((text, incoming)) = received
            .to_text()
            .ok()
            .and_then(|text| Some((text, serde_json::from_str::<Incoming>(text).ok()?)))
        else {
            continue;
        };
        if let Some(PendingCall {
            call,
            listener,
            reply,
        }) = incoming.id.and_then(|id| waiting.remove(&id))
        {
            if let Some((id, listener)) = incoming.result.as_ref().zip(listener) {
                let ending = call
                    .method
                    .replace("_subscribe", "_unsubscribe")
                    .replace("Subscribe", "Unsubscribe");
                subscriptions.insert(id.to_string(), (listener, ending));
            }
            let error = incoming.error.map(|error| format!(r#""error":{error}"#));
            let member = error.or(incoming
                .result
                .map(|result| format!(r#""result":{result}"#)));
            drop(member.map(|member| reply.send(member)));
        } else if let Some(Params { subscription: id }) = incoming.params
            && subscriptions
                .get(id.as_str())
                .is_some_and(|(listener, _)| listener.unbounded_send(text.into()).is_err())
        {
            let (_, ending) = subscriptions.remove(id.as_str())?;
            socket
                .send(text_of(0, &ending, format!("[{id}]")))
                .await
                .ok()?;
        }
    }
}
