use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use async_trait::async_trait;
use chaintape_core::{
    ErrorClass, HttpRequest, HttpResponse, REDACTED, RpcCall, RpcReply, RpcResult, Transport, TransportError,
    fs::FileError,
};
use parking_lot::Mutex;

use crate::{Cassette, CassetteError, Request, Response, accounts, cassette::Sendable};

/// A transport that answers from a cassette and opens no connection.
///
/// A repeated request gets its answers in the recorded order, and then the last one again.
#[derive(Debug)]
pub struct Player {
    path: PathBuf,
    cassette: Cassette,
    times_asked: Mutex<HashMap<Request, usize>>,
    /// The places in paths at which a key was taken out.
    key_segments: OnceLock<BTreeSet<usize>>,
    info_refusal: OnceLock<Option<Request>>,
}

impl Player {
    /// Loads the cassette at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CassetteError> {
        Ok(Self::new(path.as_ref(), Cassette::load(&path)?))
    }

    /// Plays a cassette that was loaded from the file at `path`.
    pub fn new(path: impl Into<PathBuf>, cassette: Cassette) -> Self {
        let (times_asked, key_segments, info_refusal) = Default::default();
        Self { path: path.into(), cassette, times_asked, key_segments, info_refusal }
    }

    /// The cassette.
    pub fn cassette(&self) -> &Cassette {
        &self.cassette
    }

    /// How many of the recorded requests have given an answer.
    pub fn used(&self) -> usize {
        self.times_asked.lock().len()
    }

    /// A cassette of only the requests that have given an answer.
    pub fn pruned(&self) -> Result<Cassette, CassetteError> {
        let (mut cassette, used) = (Cassette::default(), self.times_asked.lock());
        let kept =
            cassette.fill_from(&self.cassette).and_then(|()| cassette.retain(|request| used.contains_key(request)));
        kept.map_err(FileError::on("read", &self.path))?;
        Ok(cassette)
    }

    /// The request's next answer, if it is recorded.
    fn play(&self, request: &Request) -> Option<Result<Response, TransportError>> {
        match self.cassette.answer_count(request) {
            Ok(0) => return None,
            Ok(_) => {}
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
            Err(error) => Err(TransportError::Cassette(format!("cannot read {}: {error}", self.path.display()))),
        }
    }

    fn miss(&self, request: &Request) -> TransportError {
        TransportError::Miss { cassette: self.path.clone(), request: request.to_string() }
    }

    fn play_call(&self, call: &RpcCall) -> RpcResult {
        let request = key_of(call)?;
        let play = |call: &RpcCall| self.play(&key_of(call).ok()?).map(|response| rpc_reply(response?));
        self.play(&request)
            .map(|response| rpc_reply(response?))
            .or_else(|| self.without_key(&call.path).find_map(|path| play(&RpcCall { path, ..call.clone() })))
            .or_else(|| {
                accounts::derive(call, &|call| play(call)?.ok()?.into_result().ok())
                    .map(|result| Ok(RpcReply::Result(result)))
            })
            .or_else(|| self.play(self.refusal_of(call)?).map(|response| rpc_reply(response?)))
            .unwrap_or_else(|| Err(self.miss(&request)))
    }

    /// `path` with its key taken out, for each place where the recording had one.
    fn without_key<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> + 'a {
        let places = self.key_segments.get_or_init(|| {
            let redacted = self.cassette.readable_requests().filter(|request| request.as_str().contains(REDACTED));
            let paths = redacted.filter_map(|request| match request.to_sendable().ok()? {
                Sendable::Rpc(RpcCall { path, .. }) | Sendable::Http(HttpRequest { path, .. }) => Some(path),
            });
            paths.filter_map(|path| path.split(['/', '?']).position(|segment| segment == REDACTED)).collect()
        });
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        places.iter().filter_map(move |&place| {
            let mut segments: Vec<_> = path.split('/').collect();
            *segments.get_mut(place)? = REDACTED;
            Some(format!("{}?{query}", segments.join("/")))
        })
    }

    /// The node's word that it lacks `eth_getAccountInfo`, which holds for every account.
    fn refusal_of(&self, call: &RpcCall) -> Option<&Request> {
        let is_refusal = |request: &Request| {
            request.rpc_method() == Some(accounts::INFO)
                && matches!(self.answer(request, 0), Ok(Response::Rpc(RpcReply::Error(error))) if error.class() == ErrorClass::MethodMissing)
        };
        let refusal = self.info_refusal.get_or_init(|| self.cassette.readable_requests().find(is_refusal));
        refusal.as_ref().filter(|_| call.method == accounts::INFO)
    }
}

pub(crate) fn key_of(call: &RpcCall) -> Result<Request, TransportError> {
    Request::of_call(call)
        .map_err(|error| TransportError::Invalid(format!("the params of {} are {error}", call.method)))
}

pub(crate) fn rpc_reply(response: Response) -> RpcResult {
    match response {
        Response::Rpc(reply) => Ok(reply),
        Response::Http(_) => Err(TransportError::Cassette("a JSON-RPC call has a plain HTTP response".into())),
    }
}

pub(crate) fn http_response(response: Response) -> Result<HttpResponse, TransportError> {
    match response {
        Response::Http(response) => Ok(response),
        Response::Rpc(_) => Err(TransportError::Cassette("a plain HTTP request has a JSON-RPC response".into())),
    }
}

#[async_trait]
impl Transport for Player {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        calls.iter().map(|call| self.play_call(call)).collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let key = Request::of_http(request);
        let keyless = |path| self.play(&Request::of_http(&HttpRequest { path, ..request.clone() }));
        let response = self.play(&key).or_else(|| self.without_key(&request.path).find_map(keyless));
        http_response(response.unwrap_or_else(|| Err(self.miss(&key)))?)
    }
}
