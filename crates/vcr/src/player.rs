use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use chaintape_core::{FactSource, HttpRequest, HttpResponse, Intent, RpcCall, RpcResult, Transport, TransportError};
use parking_lot::Mutex;

use crate::{Cassette, CassetteError, Request, Response, cassette::Sendable};

/// A transport that answers from a cassette and opens no connection.
///
/// A repeated request gets its answers in the recorded order, and then the last one again.
#[derive(Debug)]
pub struct Player {
    path: PathBuf,
    cassette: Cassette,
    times_asked: Mutex<HashMap<Request, usize>>,
}

impl Player {
    /// Loads the cassette at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CassetteError> {
        let path = path.as_ref();
        Ok(Self { path: path.to_owned(), cassette: Cassette::load(path)?, times_asked: Mutex::default() })
    }

    /// The cassette.
    pub fn cassette(&self) -> &Cassette {
        &self.cassette
    }

    fn play(&self, request: &Request) -> Result<Response, TransportError> {
        let earlier = {
            let mut times_asked = self.times_asked.lock();
            let times = times_asked.entry(request.clone()).or_default();
            std::mem::replace(times, *times + 1)
        };
        self.answer(request, earlier)
    }

    fn answer(&self, request: &Request, earlier: usize) -> Result<Response, TransportError> {
        match self.cassette.answer(request, earlier) {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(TransportError::Miss { cassette: self.path.clone(), request: request.to_string() }),
            Err(error) => Err(TransportError::Cassette(format!("cannot read {}: {error}", self.path.display()))),
        }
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
        let answer = |call: &RpcCall| match call.intent {
            Intent::Verbatim => rpc_reply(self.play(&key_of(call)?)?),
            Intent::Needed | Intent::Guess => self.recall(call),
        };
        calls.iter().map(answer).collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        http_response(self.play(&Request::of_http(request))?)
    }

    fn fact_source(&self) -> Option<&dyn FactSource> {
        Some(self)
    }
}

impl FactSource for Player {
    fn recall(&self, call: &RpcCall) -> RpcResult {
        rpc_reply(self.answer(&key_of(call)?, 0)?)
    }

    fn calls_of(&self, method: &str) -> Vec<RpcCall> {
        let requests = self.cassette.requests().filter(|request| request.rpc_method() == Some(method));
        let calls = requests.filter_map(|request| match request.to_sendable() {
            Ok(Sendable::Rpc(call)) => Some(call),
            _ => None,
        });
        calls.collect()
    }
}
