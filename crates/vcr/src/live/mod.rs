//! The transport to a real service.
//!
//! Identical calls in flight are merged here. [`batch`] groups the rest, [`limiter`] paces the
//! requests, [`wire`] sends them, [`reply`] classifies what comes back, and [`retry`] decides
//! whether to try again. [`rest`] does the work of `batch` and `reply` for requests that are not
//! JSON-RPC.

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
    reply::Outcome,
    retry::{AttemptError, Health, Retry},
    wire::Wire,
};
use crate::methods::changes_state;

/// The limits on a [`LiveTransport`]'s requests.
#[derive(Debug, Clone, PartialEq)]
pub struct LiveOptions {
    /// The most HTTP requests per second. Without it, the rate adapts to the service's refusals.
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

/// A transport to a service over HTTP or a WebSocket. It batches, rate-limits and retries, and
/// keeps the API key out of every answer and error.
///
/// It holds the rate limiter, so share one for each upstream.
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

    /// The service's endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        self.wire.endpoint()
    }

    /// Sends only the calls that are not in flight already, and shares the answers of the others.
    async fn merged(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let mut guard = InFlightGuard {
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
                        guard.keys.push(entry.key().clone());
                        own.push(call);
                        senders.push(sender);
                        entry.insert(receiver.shared()).clone()
                    }
                });
            }
        }
        let own_results = self.resolve(&own).await;
        drop(guard);
        for (sender, result) in senders.into_iter().zip(own_results) {
            let _ = sender.send(result);
        }
        let mut results = Vec::with_capacity(calls.len());
        for (call, answer) in calls.iter().zip(answers) {
            match answer.await {
                Ok(result) => results.push(result),
                // The caller that was sending this call was cancelled.
                Err(oneshot::Canceled) => results.extend(self.resolve(&[call]).await),
            }
        }
        results
    }
}

/// Takes calls off the in-flight list, even if their caller is cancelled.
struct InFlightGuard<'a> {
    transport: &'a LiveTransport,
    keys: Vec<CallKey>,
}

impl Drop for InFlightGuard<'_> {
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
        // Calls with effects go one by one, as neither a split batch nor a retry keeps their order.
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
            let started = self.limiter.wait_for_rate().await;
            match self.attempt(&[(0, &call)], Some(listener)).await.pop() {
                Some(Outcome::Answered(reply)) => break (reply, messages),
                Some(Outcome::Failed(fault)) => retry.after(fault, started).await?,
                _ => {
                    retry
                        .after(AttemptError::Broken("not an answer".into()), started)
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
