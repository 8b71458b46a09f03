//! JSON-RPC calls, replies and errors.

use std::fmt;

use serde::Deserialize;

use crate::{ErrorClass, Headers, RawJson, text};

/// One JSON-RPC call, without its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RpcCall {
    /// The method.
    pub method: String,
    /// The parameters.
    pub params: RawJson,
    /// The path and query below the endpoint, as in [`HttpRequest`](crate::HttpRequest). It is
    /// empty for the endpoint itself.
    pub path: String,
    /// Additional headers to send. They are never recorded.
    pub headers: Headers,
    /// Whether the caller can do without the answer.
    pub intent: Intent,
    /// Whether the requested object is known to exist, which makes `null` a transient error.
    pub must_exist: bool,
}

/// How much a caller depends on a call's answer, which decides how often it is retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// The caller cannot continue without the answer.
    Needed,
    /// The call is speculative, and gets few retries.
    Guess,
}

impl RpcCall {
    /// Creates a call with [`Intent::Needed`].
    pub fn new(method: impl Into<String>, params: impl Into<RawJson>) -> Self {
        Self {
            method: method.into(),
            params: params.into(),
            path: String::new(),
            headers: Default::default(),
            intent: Intent::Needed,
            must_exist: false,
        }
    }

    /// Sets the intent.
    pub fn with_intent(self, intent: Intent) -> Self {
        Self { intent, ..self }
    }

    /// Marks `null` as a transient error.
    pub fn must_exist(self) -> Self {
        Self {
            must_exist: true,
            ..self
        }
    }
}

impl fmt::Display for RpcCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.method,
            text::shorten(self.params.as_str(), 240)
        )
    }
}

/// A node's final answer to a call, which a retry would not change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RpcReply {
    /// The `result` member.
    Result(RawJson),
    /// The `error` member, such as a revert or an unknown method.
    Error(RpcError),
}

impl RpcReply {
    /// Converts the reply to a `Result`.
    pub fn into_result(self) -> Result<RawJson, RpcError> {
        match self {
            Self::Result(result) => Ok(result),
            Self::Error(error) => Err(error),
        }
    }
}

/// A JSON-RPC error object.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} (code {code})", text::shorten(message, 400))]
pub struct RpcError {
    /// The code, or 0 if the object has none.
    pub code: i64,
    /// The message, or the whole object if it has none.
    pub message: String,
    /// The object as the node wrote it, `data` included.
    pub raw: RawJson,
}

impl RpcError {
    /// Creates an error with this code and message.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            raw: serde_json::json!({ "code": code, "message": message }).into(),
            message,
        }
    }

    /// Classifies the error by its code and message.
    pub fn class(&self) -> ErrorClass {
        ErrorClass::of(self.code, &self.message)
    }

    /// Whether this is a server error with an unrecognised message, which may be either permanent
    /// or transient.
    pub fn is_unexplained(&self) -> bool {
        matches!(self.code, -32099..=-32000 | -32603)
            && ErrorClass::by_message(&self.message).is_none()
            && self.class() == ErrorClass::Permanent
    }
}

impl From<RawJson> for RpcError {
    fn from(raw: RawJson) -> Self {
        #[derive(Default, Deserialize)]
        struct Fields {
            code: Option<i64>,
            message: Option<String>,
        }
        let fields: Fields = raw.decode().unwrap_or_default();
        Self {
            code: fields.code.unwrap_or(0),
            message: fields.message.unwrap_or_else(|| raw.to_string()),
            raw,
        }
    }
}
