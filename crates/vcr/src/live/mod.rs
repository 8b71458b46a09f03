//! The transport to a real service.

mod batch;
mod limiter;
mod reply;
mod rest;
mod retry;
mod socket;
mod wire;

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use chaintape_core::{
    Endpoint, Headers, HttpRequest, HttpResponse, Notifications, RpcCall, RpcReply, RpcResult,
    Transport, TransportError,
};
use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
    future::Shared,
    stream,
};
use parking_lot::Mutex;

use self::{
    limiter::Limiter,
    reply::Fate,
    retry::{Fault, Health, Retry},
    wire::Wire,
};
use crate::methods::changes_state;

/// How hard a [`LiveTransport`] may press its service.
#[derive(Debug, Clone, PartialEq)]
pub struct LiveOptions {
    /// The most HTTP requests per second. With none, the service's own refusals set the pace.
    pub requests_per_second: Option<f64>,
    /// The most HTTP requests in flight.
    pub concurrency: usize,
    /// The most calls in one batch. It shrinks by itself to what the service takes.
    pub batch_size: usize,
    /// The deadline of each HTTP request.
    pub timeout: Duration,
}

impl Default for LiveOptions {
    fn default() -> Self {
        Self {
            requests_per_second: None,
            concurrency: 16,
            batch_size: 100,
            timeout: Duration::from_secs(30),
        }
    }
}

/// A service over HTTP or a WebSocket: batched, paced, retried, and with its key kept out of every answer and error.
///
/// It holds the limiter, so share one for each upstream.
pub struct LiveTransport {
    wire: Wire,
    limiter: Limiter,
    health: Health,
    batch_size: AtomicUsize,
    calls_made: AtomicU64,
    in_flight: Mutex<HashMap<CallKey, Shared<oneshot::Receiver<RpcResult>>>>,
}

type CallKey = (String, Headers);

impl LiveTransport {
    /// A transport to `endpoint`. It connects on first use.
    pub fn new(endpoint: Endpoint, options: &LiveOptions) -> Result<Self, TransportError> {
        Ok(Self {
            wire: Wire::new(endpoint, options.timeout)?,
            limiter: Limiter::new(options.concurrency, options.requests_per_second),
            health: Health::default(),
            batch_size: AtomicUsize::new(options.batch_size.max(1)),
            calls_made: AtomicU64::new(0),
            in_flight: Mutex::default(),
        })
    }

    /// The service.
    pub fn endpoint(&self) -> &Endpoint {
        self.wire.endpoint()
    }

    /// Asks only those calls that nobody is asking already, and shares the answers.
    async fn merged(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let mut claim = Claim {
            transport: self,
            keys: Vec::new(),
        };
        let mut own = Vec::new();
        let mut senders = Vec::new();
        let mut answers = Vec::new();
        {
            let mut in_flight = self.in_flight.lock();
            for call in calls {
                let RpcCall {
                    method,
                    params,
                    path,
                    headers,
                    intent,
                    must_exist,
                } = call;
                let key = (
                    format!("{method} {params} {path} {intent:?} {must_exist}"),
                    headers.clone(),
                );
                answers.push(match in_flight.entry(key) {
                    Entry::Occupied(entry) => entry.get().clone(),
                    Entry::Vacant(entry) => {
                        let (sender, receiver) = oneshot::channel();
                        claim.keys.push(entry.key().clone());
                        own.push(call);
                        senders.push(sender);
                        entry.insert(receiver.shared()).clone()
                    }
                });
            }
        }
        let own_results = self.resolve(&own).await;
        drop(claim);
        for (sender, result) in senders.into_iter().zip(own_results) {
            let _ = sender.send(result);
        }
        let mut results = Vec::with_capacity(calls.len());
        for (call, answer) in calls.iter().zip(answers) {
            match answer.await {
                Ok(result) => results.push(result),
                // Whoever was asking went away.
                Err(oneshot::Canceled) => results.extend(self.resolve(&[call]).await),
            }
        }
        results
    }
}

/// Takes calls off the in-flight list, even if their caller is cancelled.
struct Claim<'a> {
    transport: &'a LiveTransport,
    keys: Vec<CallKey>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.transport.in_flight.lock();
        for key in &self.keys {
            in_flight.remove(key);
        }
    }
}

#[async_trait]
impl Transport for LiveTransport {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        if !calls.iter().any(|call| changes_state(&call.method)) {
            return self.merged(calls).await;
        }
        // One by one, as neither a split batch nor a retry keeps the order of effects.
        let mut results = Vec::with_capacity(calls.len());
        for call in calls {
            results.extend(self.resolve(&[call]).await);
        }
        // A read that began before the change must not answer one that comes after it.
        self.in_flight.lock().clear();
        results
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        self.send_rest(request).await
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        let mut retry = Retry::new(self);
        let (reply, messages) = loop {
            let (listener, messages) = mpsc::unbounded();
            let started = self.limiter.turn().await;
            match self.attempt(&[(0, &call)], Some(listener)).await.pop() {
                Some(Fate::Answered(reply)) => break (reply, messages),
                Some(Fate::Failed(fault)) => retry.after(fault, started).await?,
                _ => {
                    retry
                        .after(Fault::Broken("not an answer".into()), started)
                        .await?
                }
            }
        };
        let secrets = self.wire.secrets_for(&call.path, &call.headers);
        let scrubbed = move |message: String| {
            let message = serde_json::from_slice(&secrets.scrub_data(message.as_bytes()));
            message.map_err(|_| TransportError::Invalid("a notification holds a key".into()))
        };
        let cause = "it closed the WebSocket, so notifications may be lost".into();
        let lost = TransportError::Exhausted {
            endpoint: self.endpoint().to_string(),
            attempts: 1,
            cause,
        };
        Ok((
            reply,
            messages
                .map(scrubbed)
                .chain(stream::iter([Err(lost)]))
                .boxed(),
        ))
    }

    fn calls_made(&self) -> u64 {
        self.calls_made.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for LiveTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LiveTransport")
            .field(self.endpoint())
            .finish()
    }
}
