//! Answering requests from a cassette, in the [state](crate::lineage) that earlier writes have led
//! to.

mod events;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use chaintape_core::{
    ErrorClass, HttpRequest, HttpResponse, Notifications, REDACTED, RpcCall, RpcReply, RpcResult,
    Transport, TransportError, fs::FileError,
};
use parking_lot::Mutex;

use self::events::Events;
use crate::{
    Cassette, CassetteError, Request, Response, accounts,
    cassette::{ENVIRONMENT, Sendable},
    lineage::{FIRST_STATE, Lineages, chain_id_call},
    methods::subscribes,
};

/// A transport that answers from a cassette and opens no connection.
///
/// A request is answered only after the writes that it was recorded after. A repeated one gets its
/// answers in the recorded order, and then the last one again.
#[derive(Debug)]
pub struct Player {
    path: PathBuf,
    cassette: Cassette,
    times_asked: Mutex<HashMap<Request, usize>>,
    /// The indices of the path segments at which the recording redacted an API key.
    key_segments: OnceLock<BTreeSet<usize>>,
    info_refusal: OnceLock<Option<Request>>,
    lineages: Mutex<Lineages>,
    events: Events,
    /// The writes of a file from release 0.1. Such a file has no state names, and orders its
    /// answers only by counting repeats.
    stateless_writes: OnceLock<Vec<Request>>,
    has_counted_repeats: AtomicBool,
}

impl Player {
    /// Loads the cassette at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CassetteError> {
        Ok(Self::new(path.as_ref(), Cassette::load(&path)?))
    }

    /// Plays a cassette that was loaded from the file at `path`.
    pub fn new(path: impl Into<PathBuf>, cassette: Cassette) -> Self {
        Self {
            path: path.into(),
            cassette,
            times_asked: Default::default(),
            key_segments: Default::default(),
            info_refusal: Default::default(),
            lineages: Default::default(),
            events: Default::default(),
            stateless_writes: Default::default(),
            has_counted_repeats: Default::default(),
        }
    }

    /// The cassette that is being played.
    pub fn cassette(&self) -> &Cassette {
        &self.cassette
    }

    /// The number of recorded requests that have been played.
    pub fn used(&self) -> usize {
        self.times_asked.lock().len()
    }

    /// A cassette of only the requests that have been played.
    pub fn pruned(&self) -> Result<Cassette, CassetteError> {
        let mut cassette = Cassette::default();
        let used = self.times_asked.lock();
        // Chain ids are kept after a write, since they say which endpoints share its state.
        let has_write = used.keys().any(Request::is_write);
        let is_kept = |request: &Request| match request.rpc_method() {
            Some(ENVIRONMENT) => true,
            Some("eth_chainId") if has_write => true,
            _ => used.contains_key(request),
        };
        let kept = cassette
            .fill_from(&self.cassette)
            .and_then(|()| cassette.retain(is_kept));
        kept.map_err(FileError::on("read", &self.path))?;
        Ok(cassette)
    }

    /// The request's next answer, if it is recorded.
    fn play(&self, request: &Request) -> Option<Result<Response, TransportError>> {
        match self.cassette.answer_count(request) {
            Ok(0) => return None,
            Ok(count) => {
                _ = self
                    .has_counted_repeats
                    .fetch_or(count > 1, Ordering::Relaxed)
            }
            Err(error) => return Some(Err(TransportError::Cassette(error.to_string()))),
        }
        let earlier = {
            let mut times_asked = self.times_asked.lock();
            let times = times_asked.entry(request.clone()).or_default();
            std::mem::replace(times, *times + 1)
        };
        Some(self.answer(request, earlier))
    }

    fn answer(&self, request: &Request, earlier: usize) -> Result<Response, TransportError> {
        match self.cassette.answer(request, earlier) {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(self.miss(request)),
            Err(error) => Err(TransportError::Cassette(format!(
                "cannot read {}: {error}",
                self.path.display()
            ))),
        }
    }

    fn miss(&self, request: &Request) -> TransportError {
        TransportError::Miss {
            cassette: self.path.clone(),
            request: request.to_string(),
        }
    }

    fn stateless_writes(&self) -> &[Request] {
        let is_one = |request: &Request| request.state().is_none() && request.is_write();
        self.stateless_writes
            .get_or_init(|| self.cassette.readable_requests().filter(is_one).collect())
    }

    /// A write in a file from release 0.1 that the client did not send, although an answer that was
    /// played may depend on it.
    pub(crate) fn unsent_write(&self) -> Option<&Request> {
        let writes = self
            .has_counted_repeats
            .load(Ordering::Relaxed)
            .then(|| self.stateless_writes())?;
        writes
            .iter()
            .find(|write| !self.times_asked.lock().contains_key(write))
    }

    /// The next answer to a request in the state of `key`.
    fn play_as(
        &self,
        request: &Request,
        key: &Request,
    ) -> Option<Result<Response, TransportError>> {
        let may_ignore_state = || key.state().is_some() && !self.stateless_writes().is_empty();
        self.play(&request.after(key.state().unwrap_or_default()))
            .or_else(|| may_ignore_state().then(|| self.play(request))?)
    }

    /// The request under the path that it was recorded with, in which an API key may have been
    /// redacted.
    fn recorded_form(
        &self,
        path: &str,
        request: Request,
        at: impl Fn(String) -> Option<Request>,
    ) -> Request {
        if path.is_empty() {
            return request;
        }
        let state = self.lineages.lock().at(path).state().to_owned();
        let is_recorded = |request: &Request| {
            ["", &state, FIRST_STATE].iter().any(|state| {
                self.cassette
                    .answer_count(&request.after(state))
                    .is_ok_and(|count| count > 0)
            })
        };
        let keyless = || self.without_key(path).filter_map(at).find(is_recorded);
        if is_recorded(&request) {
            request
        } else {
            keyless().unwrap_or(request)
        }
    }

    fn play_call(&self, call: &RpcCall) -> RpcResult {
        let mut lineages = self.lineages.lock();
        if !lineages.has(&call.path)
            && let Some(chain_id) = self.cassette.result_of(&chain_id_call(&call.path))
        {
            lineages.join(&call.path, &chain_id);
        }
        drop(lineages);
        let request = self.recorded_form(&call.path, key_of(call)?, |path| {
            key_of(&RpcCall {
                path,
                ..call.clone()
            })
            .ok()
        });
        let key = self
            .lineages
            .lock()
            .at(&call.path)
            .key(&call.path, &request);
        // Filter and subscription ids are not repeated, or two clients would take each other's
        // events.
        let is_unique = subscribes(&call.method) || call.method.starts_with("eth_new");
        let is_exhausted =
            is_unique && self.stateless_writes().is_empty() && self.is_exhausted(&key);
        let counterpart = |call: &RpcCall| {
            rpc_reply(self.play_as(&key_of(call).ok()?, &key)?.ok()?)
                .ok()?
                .into_result()
                .ok()
        };
        let response = (call.method == "eth_getFilterChanges"
            && self.stateless_writes().is_empty())
        .then(|| self.filter_changes(&call.path, &request))
        .flatten();
        let reply = response
            .or_else(|| {
                (!is_exhausted).then(|| self.play(&key).or_else(|| self.play_as(&request, &key)))?
            })
            .map(|response| rpc_reply(response?))
            .or_else(|| {
                accounts::derive_account(call, &counterpart)
                    .map(|result| Ok(RpcReply::Result(result)))
            })
            .or_else(|| {
                self.play(self.refusal_of(call)?)
                    .map(|response| rpc_reply(response?))
            })
            .unwrap_or_else(|| Err(self.miss(&key)))?;
        self.lineages.lock().at(&call.path).note(call, &reply);
        if !self.is_exhausted(&key) {
            self.events.note_changing_answer();
        }
        self.events.wake();
        Ok(reply)
    }

    /// The key under which a request that has just been missed was looked up.
    pub(crate) fn in_its_state(&self, path: &str, request: &Request) -> Request {
        let mut lineages = self.lineages.lock();
        let lineage = lineages.at(path);
        request
            .after(lineage.state_after(lineage.changes().saturating_sub(request.is_write().into())))
    }

    /// Whether each of the request's answers has been given.
    fn is_exhausted(&self, request: &Request) -> bool {
        self.times_asked.lock().get(request).copied().unwrap_or(0)
            >= self.cassette.answer_count(request).unwrap_or(0)
    }

    /// The variants of `path` with one segment redacted, for each position at which the recording
    /// had an API key.
    fn without_key<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> + 'a {
        let places = self.key_segments.get_or_init(|| {
            let redacted = self
                .cassette
                .readable_requests()
                .filter(|request| request.as_str().contains(REDACTED));
            let paths = redacted.filter_map(|request| match request.to_sendable().ok()? {
                Sendable::Rpc(RpcCall { path, .. }) | Sendable::Http(HttpRequest { path, .. }) => {
                    Some(path)
                }
            });
            paths
                .filter_map(|path| {
                    path.split(['/', '?'])
                        .position(|segment| segment == REDACTED)
                })
                .collect()
        });
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        places.iter().filter_map(move |&place| {
            let mut segments: Vec<_> = path.split('/').collect();
            *segments.get_mut(place)? = REDACTED;
            Some(format!("{}?{query}", segments.join("/")))
        })
    }

    /// The recorded request on which the node said that it lacks `eth_getAccountInfo`. That answer
    /// holds for every account.
    fn refusal_of(&self, call: &RpcCall) -> Option<&Request> {
        let is_refusal = |request: &Request| {
            request.rpc_method() == Some(accounts::INFO)
                && matches!(self.answer(request, 0), Ok(Response::Rpc(RpcReply::Error(error))) if error.class() == ErrorClass::MethodMissing)
        };
        let refusal = self
            .info_refusal
            .get_or_init(|| self.cassette.readable_requests().find(is_refusal));
        refusal.as_ref().filter(|_| call.method == accounts::INFO)
    }
}

pub(crate) fn key_of(call: &RpcCall) -> Result<Request, TransportError> {
    Request::of_call(call).map_err(|error| {
        TransportError::Invalid(format!("the params of {} are {error}", call.method))
    })
}

pub(crate) fn rpc_reply(response: Response) -> RpcResult {
    match response {
        Response::Rpc(reply) => Ok(reply),
        Response::Http(_) => Err(TransportError::Cassette(
            "a JSON-RPC call has a plain HTTP response".into(),
        )),
    }
}

pub(crate) fn http_response(response: Response) -> Result<HttpResponse, TransportError> {
    match response {
        Response::Http(response) => Ok(response),
        Response::Rpc(_) => Err(TransportError::Cassette(
            "a plain HTTP request has a JSON-RPC response".into(),
        )),
    }
}

#[async_trait]
impl Transport for Player {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        calls.iter().map(|call| self.play_call(call)).collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let at = |path| {
            Some(Request::of_http(&HttpRequest {
                path,
                ..request.clone()
            }))
        };
        let recorded = self.recorded_form(&request.path, Request::of_http(request), at);
        let key = self
            .lineages
            .lock()
            .at(&request.path)
            .key(&request.path, &recorded);
        http_response(
            self.play_as(&recorded, &key)
                .unwrap_or_else(|| Err(self.miss(&key)))?,
        )
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        let reply = self.play_call(&call)?;
        let notifications = self.notifications(call.path, &reply);
        Ok((reply, notifications))
    }
}
