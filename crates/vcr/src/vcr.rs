//! One recording or replay, which remembers what it could not answer.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::Path,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use chaintape_core::{
    Endpoint, EndpointError, ErrorClass, HttpRequest, HttpResponse, Notifications, RpcCall,
    RpcReply, RpcResult, Transport, TransportError,
    text::{count, printable},
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    CassetteError, Difference, LiveOptions, LiveTransport, Player, RecordMode, Recorder, Request,
};

/// The most misses that are shown with their nearest recorded request. Finding one reads the whole
/// cassette.
const MAX_EXPLAINED: usize = 20;

/// A recording or replay for a client that cannot be trusted to report errors.
///
/// Whatever it fails to answer makes [`finish`](Self::finish) fail, even if the client carried on.
/// Clones share it.
#[derive(Debug, Clone)]
pub struct Vcr(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    mode: Mode,
    failed_requests: Mutex<BTreeMap<Request, TransportError>>,
    pruned_warning: Once,
    was_asked: AtomicBool,
}

#[derive(Debug)]
enum Mode {
    Replay(Arc<Player>),
    Record(Arc<Recorder>),
    PassThrough(Arc<dyn Transport>),
}

/// A request that got no answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FailedRequest {
    /// The request.
    pub request: String,
    /// The transport's error, or `None` for a cassette miss.
    pub error: Option<String>,
    /// For a miss, the recorded request that is most like it.
    pub nearest: Option<String>,
    /// The first difference between the request and the nearest one.
    pub difference: Option<Difference>,
}

/// Why a recording or replay failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum VcrError {
    /// The cassette cannot be used.
    #[error(transparent)]
    Cassette(#[from] CassetteError),
    /// The upstream's URL is invalid.
    #[error("the upstream is {0}")]
    Endpoint(#[from] EndpointError),
    /// The upstream cannot be used.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The port cannot be bound.
    #[error("cannot listen on 127.0.0.1:{0}: {1}")]
    Listen(u16, io::Error),
    /// Requests were missing from the cassette, or the upstream did not answer them.
    #[error("{}", describe(.0))]
    Unanswered(Vec<FailedRequest>),
}

/// Prints the `Display` form, since tests usually unwrap this error.
impl fmt::Debug for VcrError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn describe(failed_requests: &[FailedRequest]) -> String {
    let amount = count(failed_requests.len(), "request");
    if let Some(error) = failed_requests
        .iter()
        .find_map(|failed| failed.error.as_ref())
    {
        return format!("{amount} got no answer: {}", printable(error));
    }
    let mut text = format!("{amount} not in the cassette");
    for failed in failed_requests.iter().take(MAX_EXPLAINED) {
        text += &format!("\n  asked    {}", printable(&failed.request));
        text.extend(
            failed
                .nearest
                .iter()
                .map(|nearest| format!("\n  nearest  {}", printable(nearest))),
        );
        text.extend(
            failed
                .difference
                .iter()
                .map(|difference| format!("\n           {}", printable(&difference.to_string()))),
        );
    }
    if failed_requests.len() > MAX_EXPLAINED {
        format!(
            "{text}\n  and {} more",
            failed_requests.len() - MAX_EXPLAINED
        )
    } else {
        text
    }
}

impl Vcr {
    /// Replays the cassette at `path`.
    pub fn replay(path: impl AsRef<Path>) -> Result<Self, VcrError> {
        Ok(Player::open(path)?.into())
    }

    /// Records the service at the URL `upstream`, to replace the cassette at `path`.
    pub async fn record(upstream: &str, path: impl AsRef<Path>) -> Result<Self, VcrError> {
        let live = LiveTransport::new(upstream.parse::<Endpoint>()?, &LiveOptions::default())?;
        Ok(Recorder::start(Arc::new(live), path, RecordMode::Replace)
            .await?
            .into())
    }

    /// Passes requests to any transport, and records nothing itself.
    pub fn over(transport: Arc<dyn Transport>) -> Self {
        Self::of(Mode::PassThrough(transport))
    }

    fn of(mode: Mode) -> Self {
        Self(Arc::new(Shared {
            mode,
            failed_requests: Mutex::default(),
            pruned_warning: Once::new(),
            was_asked: AtomicBool::new(false),
        }))
    }

    /// The player, if this is a replay.
    pub fn player(&self) -> Option<&Player> {
        if let Mode::Replay(player) = &self.0.mode {
            Some(player)
        } else {
            None
        }
    }

    /// The recorder, if this is a recording.
    pub fn recorder(&self) -> Option<&Recorder> {
        if let Mode::Record(recorder) = &self.0.mode {
            Some(recorder)
        } else {
            None
        }
    }

    /// The underlying transport, for a caller that reports its own failures.
    pub fn transport(&self) -> Arc<dyn Transport> {
        match &self.0.mode {
            Mode::Replay(player) => player.clone(),
            Mode::Record(recorder) => recorder.clone(),
            Mode::PassThrough(transport) => transport.clone(),
        }
    }

    /// Whether any request has been received.
    pub fn was_asked(&self) -> bool {
        self.0.was_asked.load(Ordering::Relaxed)
    }

    /// The requests that have no answer so far.
    pub fn failed_requests(&self) -> Vec<FailedRequest> {
        let failed = |(index, (request, error)): (usize, (&Request, &TransportError))| {
            let is_miss = matches!(error, TransportError::Miss { .. });
            let nearest = self
                .player()
                .filter(|_| is_miss && index < MAX_EXPLAINED)
                .and_then(|player| player.cassette().nearest(request));
            let in_other_state = |(nearest, difference): (Request, Option<Difference>)| {
                let writes = |difference: Difference| Difference {
                    place: "the writes before it".into(),
                    ..difference
                };
                (
                    nearest,
                    difference.map(|difference| {
                        if difference.place == "after" {
                            writes(difference)
                        } else {
                            difference
                        }
                    }),
                )
            };
            let nearest = nearest.map(in_other_state);
            FailedRequest {
                request: request.to_string(),
                error: (!is_miss).then(|| error.to_string()),
                nearest: nearest.as_ref().map(|(nearest, _)| nearest.to_string()),
                difference: nearest.and_then(|(_, difference)| difference),
            }
        };
        let unsent = self.player().and_then(Player::unsent_write).map(|write| FailedRequest {
            request: write.to_string(),
            error: Some(format!(
                "{write} was not sent, and this cassette is too old to tell which answers rest on it; record it again"
            )),
            nearest: None,
            difference: None,
        });
        self.0
            .failed_requests
            .lock()
            .iter()
            .enumerate()
            .map(failed)
            .chain(unsent)
            .collect()
    }

    /// Fails if any request has no answer so far.
    pub fn check(&self) -> Result<(), VcrError> {
        let failed_requests = self.failed_requests();
        if failed_requests.is_empty() {
            Ok(())
        } else {
            Err(VcrError::Unanswered(failed_requests))
        }
    }

    /// Ends the run. If every request was answered, a recording is written.
    pub fn finish(&self) -> Result<(), VcrError> {
        self.check().inspect_err(|_| self.abandon())?;
        Ok(self
            .recorder()
            .map_or(Ok(()), |recorder| recorder.finish().map(drop))?)
    }

    /// Ends a failed run. The cassette stays as it was.
    pub fn abandon(&self) {
        self.recorder().into_iter().for_each(Recorder::abandon);
    }

    /// Notes a request's outcome. A later success clears an earlier failure of the same request,
    /// except on replay.
    pub(crate) fn note(
        &self,
        request: impl FnOnce() -> Option<Request>,
        error: Option<&TransportError>,
    ) {
        self.0.was_asked.store(true, Ordering::Relaxed);
        let mut failed_requests = self.0.failed_requests.lock();
        if (error.is_some() || (!failed_requests.is_empty() && self.player().is_none()))
            && let Some(request) = request()
        {
            let request = self
                .recorder()
                .map_or(request.clone(), |recorder| recorder.without_keys(request));
            match error {
                Some(error) => failed_requests.insert(request, error.clone()),
                None => failed_requests.remove(&request),
            };
        }
    }
}

impl From<Player> for Vcr {
    fn from(player: Player) -> Self {
        Self::of(Mode::Replay(Arc::new(player)))
    }
}

impl From<Recorder> for Vcr {
    fn from(recorder: Recorder) -> Self {
        Self::of(Mode::Record(Arc::new(recorder)))
    }
}

#[async_trait]
impl Transport for Vcr {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let results = self.transport().batch(calls).await;
        for (call, result) in calls.iter().zip(&results) {
            // A call that is nested too deeply to have a key is still reported, by its method
            // alone.
            let shallow = || Request::of_call(&RpcCall::new(&call.method, serde_json::json!([])));
            let state = |request: Request| {
                self.player().map_or(request.clone(), |player| {
                    player.in_its_state(&call.path, &request)
                })
            };
            self.note(
                || {
                    Request::of_call(call)
                        .or_else(|_| shallow())
                        .ok()
                        .map(state)
                },
                result.as_ref().err(),
            );
            if let Ok(RpcReply::Error(error)) = result
                && self.player().is_none()
                && error.class() == ErrorClass::StateMissing
            {
                self.0.pruned_warning.call_once(|| {
                    tracing::warn!(
                        "the upstream has pruned what {} needs ({}); use an archive node",
                        call.method,
                        printable(&error.to_string())
                    );
                });
            }
        }
        results
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let result = self.transport().http(request).await;
        self.note(|| Some(Request::of_http(request)), result.as_ref().err());
        result
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        let transport: &dyn Transport = match &self.0.mode {
            Mode::Replay(player) => &**player,
            Mode::Record(recorder) => &**recorder,
            Mode::PassThrough(transport) => &**transport,
        };
        let request = Request::of_call(&call).ok();
        let result = transport.subscribe(call).await;
        self.note(|| request.clone(), result.as_ref().err());
        // Subscribing again does not bring back what was lost meanwhile.
        let lost = move |error: &TransportError| {
            self.note(
                || request.as_ref().map(|request| request.after("lost")),
                Some(error),
            )
        };
        result.map(|(reply, notifications)| (reply, notifications.inspect_err(lost).boxed()))
    }
}
