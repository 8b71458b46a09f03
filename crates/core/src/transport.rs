//! The [`Transport`] trait, through which all network access goes.

use std::{fmt, path::PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::{Headers, RawJson, RpcCall, RpcReply};

/// The outcome of one call: the node's final answer, or the reason why there is none.
pub type RpcResult = Result<RpcReply, TransportError>;

/// The stream of a subscription's notifications, each as a whole JSON-RPC message.
pub type Notifications<'a> = BoxStream<'a, Result<RawJson, TransportError>>;

/// The interface for all network access. It is implemented by a live service, a recorder around
/// one, and a cassette.
#[async_trait]
pub trait Transport: fmt::Debug + Send + Sync {
    /// Sends the calls in as few round trips as possible, and returns one result for each, in
    /// order.
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult>;

    /// Sends a request that is not JSON-RPC.
    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError>;

    /// Sends a call such as `eth_subscribe`. The subscription lasts until its stream is dropped.
    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        Err(TransportError::Invalid(format!(
            "{} needs a node with WebSockets",
            call.method
        )))
    }

    /// The number of calls sent over the network so far, including retries.
    fn calls_made(&self) -> u64 {
        0
    }

    /// Sends one call.
    async fn call(&self, call: RpcCall) -> RpcResult {
        let result = self.batch(&[call]).await.pop();
        result.unwrap_or_else(|| {
            Err(TransportError::Invalid(
                "the transport gave no answer".into(),
            ))
        })
    }
}

/// A REST or GraphQL request. Its `Debug` form omits the path and query, which may contain an API
/// key.
#[derive(Clone, PartialEq, Eq)]
pub struct HttpRequest {
    /// The HTTP method, such as `GET`.
    pub method: String,
    /// The path and query below the endpoint, such as `/v1/accounts?limit=5`. It is empty for the
    /// endpoint itself.
    pub path: String,
    /// Additional headers to send. They are never recorded.
    pub headers: Headers,
    /// The uncompressed body.
    pub body: Bytes,
}

impl HttpRequest {
    /// Creates a `GET` request for this path and query.
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: "GET".into(),
            path: path.into(),
            headers: Headers::default(),
            body: Bytes::new(),
        }
    }

    /// Creates a `POST` request with a JSON body.
    pub fn post_json(path: impl Into<String>, body: impl Into<Bytes>) -> Self {
        let headers = Headers(vec![("content-type".into(), "application/json".into())]);
        Self {
            method: "POST".into(),
            path: path.into(),
            headers,
            body: body.into(),
        }
    }
}

impl fmt::Debug for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpRequest({}, {} bytes)", self.method, self.body.len())
    }
}

/// The final response to an [`HttpRequest`], after any retries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The headers that describe the content, such as `content-type`.
    pub headers: Headers,
    /// The uncompressed body.
    pub body: Bytes,
}

/// The reason why a request got no final answer. No variant contains an API key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum TransportError {
    #[error("cannot connect to {endpoint}: {cause}; check the URL and that the node is running")]
    Unreachable { endpoint: String, cause: String },
    #[error("{endpoint} refused the API key: {message}; check the key in the URL or header")]
    Unauthorized { endpoint: String, message: String },
    #[error("the quota at {endpoint} is spent: {message}; use another key or wait for it to reset")]
    QuotaSpent { endpoint: String, message: String },
    #[error(
        "{endpoint} keeps limiting the rate of requests: {message}; lower it with --rps, or use \
         another plan"
    )]
    RateLimited { endpoint: String, message: String },
    #[error("{endpoint} still failed after {attempts} attempts: {cause}")]
    Exhausted {
        endpoint: String,
        attempts: u32,
        cause: String,
    },
    #[error("{endpoint} does not answer JSON-RPC there: {cause}; check the URL")]
    NotJsonRpc { endpoint: String, cause: String },
    #[error("the cassette {} has no answer to {request}", cassette.display())]
    Miss { cassette: PathBuf, request: String },
    #[error("{0}")]
    Cassette(String),
    #[error("{0}")]
    Invalid(String),
}

impl TransportError {
    /// Whether every further request would fail in the same way.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Unauthorized { .. }
                | Self::QuotaSpent { .. }
                | Self::NotJsonRpc { .. }
        )
    }
}
