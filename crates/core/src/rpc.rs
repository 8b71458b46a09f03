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
    /// Path and query below the endpoint, as in [`HttpRequest`](crate::HttpRequest). Empty for the endpoint itself.
    pub path: String,
    /// Headers to send along. They are never recorded.
    pub headers: Headers,
    /// What the answer is for.
    pub intent: Intent,
    /// The caller knows that the thing exists, so `null` is a transient error.
    pub must_exist: bool,
}

/// What a call's answer is for, which decides how hard it is tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// The caller cannot go on without it.
    Needed,
    /// The caller can do without it, so it is retried little.
    Guess,
}

impl RpcCall {
    /// A call whose answer is needed.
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

/// A node's lasting answer to a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RpcReply {
    /// The `result` member.
    Result(RawJson),
    /// The `error` member: a revert, say, or an unknown method.
    Error(RpcError),
}

impl RpcReply {
    /// The same as a `Result`.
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
    /// An error with this code and message.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            raw: serde_json::json!({ "code": code, "message": message }).into(),
            message,
        }
    }

    /// What kind of error this is.
    pub fn class(&self) -> ErrorClass {
        ErrorClass::of(self.code, &self.message)
    }

    /// Whether it is a server's error in words that say nothing of its kind, so that it may last or pass.
    pub fn is_unexplained(&self) -> bool {
        matches!(self.code, -32099..=-32000 | -32603)
            && ErrorClass::by_words(&self.message).is_none()
            && self.class() == ErrorClass::Lasting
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
