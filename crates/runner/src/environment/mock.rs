//! Mock mode: a wiremock server that answers from stubs.

use std::sync::Arc;

use chaintape_core::{HttpRequest, RpcCall, text::shorten};
use chaintape_vcr::Request;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

/// An answer in mock mode. The first stub that fits a request gives it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Fields")]
pub enum Stub {
    /// The answer to a JSON-RPC call.
    Rpc {
        /// The method to match.
        method: String,
        /// The parameters to match. `None` matches any.
        params: Option<Value>,
        /// The `result` to answer with, or else the `error` object.
        reply: Result<Value, Value>,
    },
    /// The answer to any other request.
    Http {
        /// The path to match, with a query if that must match too.
        path: String,
        /// The status to answer with.
        status: u16,
        /// The body: a string as it is, anything else as JSON.
        body: Value,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    method: Option<String>,
    params: Option<Value>,
    result: Option<Value>,
    error: Option<Value>,
    path: Option<String>,
    status: Option<u16>,
    body: Option<Value>,
}

impl TryFrom<Fields> for Stub {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        match fields {
            Fields {
                method: Some(method),
                params,
                result,
                error,
                path: None,
                status: None,
                body: None,
            } if result.is_none() || error.is_none() => Ok(Self::Rpc {
                method,
                params,
                reply: error.map_or(Ok(result.unwrap_or_default()), Err),
            }),
            Fields {
                path: Some(path),
                status: status @ (None | Some(200..600)),
                body,
                method: None,
                params: None,
                result: None,
                error: None,
            } => Ok(Self::Http {
                path,
                status: status.unwrap_or(200),
                body: body.unwrap_or_else(|| "".into()),
            }),
            _ => Err(
                "a stub has `method` with `result` or `error`, or else `path` with `body` and `status`",
            ),
        }
    }
}

impl Stub {
    /// Answers every call of `method` with `result`.
    pub fn rpc(method: impl Into<String>, result: impl Into<Value>) -> Self {
        Self::Rpc {
            method: method.into(),
            params: None,
            reply: Ok(result.into()),
        }
    }

    fn answer_call(&self, call: &Value) -> Option<&Result<Value, Value>> {
        let Self::Rpc {
            method,
            params,
            reply,
        } = self
        else {
            return None;
        };
        let key = |params: &Value| Request::of_call(&RpcCall::new(method, params.clone())).ok();
        (call["method"] == **method
            && params
                .as_ref()
                .is_none_or(|params| key(params) == key(&call["params"])))
        .then_some(reply)
    }

    fn answer_request(&self, url: &url::Url) -> Option<ResponseTemplate> {
        let Self::Http { path, status, body } = self else {
            return None;
        };
        let key = |path: &str| Request::of_http(&HttpRequest::get(path));
        let asked = url
            .query()
            .filter(|_| path.contains('?'))
            .map_or(url.path().to_owned(), |query| {
                format!("{}?{query}", url.path())
            });
        let template = (key(path) == key(&asked)).then(|| ResponseTemplate::new(*status))?;
        Some(match body {
            Value::String(text) => template.set_body_string(text),
            json => template.set_body_json(json),
        })
    }
}

#[derive(Debug)]
pub(crate) struct MockService {
    /// The server, which is `None` only during `drop`.
    pub(crate) server: Option<MockServer>,
    unstubbed: Arc<Mutex<Vec<String>>>,
}

impl MockService {
    pub(crate) async fn start(stubs: Vec<Stub>) -> Self {
        let server = MockServer::builder().start().await;
        let unstubbed = Arc::<Mutex<Vec<String>>>::default();
        let misses = unstubbed.clone();
        let respond = move |request: &wiremock::Request| {
            let reply = |call: &Value| match stubs.iter().find_map(|stub| stub.answer_call(call)) {
                Some(Ok(result)) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
                Some(Err(error)) => json!({ "jsonrpc": "2.0", "id": call["id"], "error": error }),
                None => {
                    misses.lock().push(format!(
                        "{} {}",
                        call["method"],
                        shorten(&call["params"].to_string(), 200)
                    ));
                    json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32601, "message": "no stub answers this" } })
                }
            };
            match request.body_json().unwrap_or_default() {
                Value::Array(calls) if calls.iter().any(|call| call["jsonrpc"].is_string()) => {
                    ResponseTemplate::new(200)
                        .set_body_json(calls.iter().map(reply).collect::<Value>())
                }
                call if call["jsonrpc"].is_string() => {
                    ResponseTemplate::new(200).set_body_json(reply(&call))
                }
                _ => stubs
                    .iter()
                    .find_map(|stub| stub.answer_request(&request.url))
                    .unwrap_or_else(|| {
                        misses
                            .lock()
                            .push(format!("{} {}", request.method, request.url.path()));
                        ResponseTemplate::new(424).set_body_string("no stub answers this")
                    }),
            }
        };
        // The lowest priority, so that mocks mounted from Rust come first.
        Mock::given(any())
            .respond_with(respond)
            .with_priority(u8::MAX)
            .mount(&server)
            .await;
        Self {
            server: Some(server),
            unstubbed,
        }
    }

    /// The first request that no stub answered.
    pub(crate) fn first_unstubbed(&self) -> Option<String> {
        self.unstubbed.lock().first().cloned()
    }
}

impl Drop for MockService {
    fn drop(&mut self) {
        // wiremock blocks on a tokio lock when it is dropped, and would spin for ever in a task
        // that has used up its cooperative budget.
        let server = self.server.take();
        futures::FutureExt::now_or_never(tokio::task::unconstrained(async { drop(server) }));
    }
}

#[tokio::test]
async fn a_task_that_has_used_up_its_budget_can_drop_it() {
    let service = MockService::start(Vec::new()).await;
    while tokio::task::coop::has_budget_remaining() {
        tokio::task::consume_budget().await;
    }
    drop(service);
    assert!(
        !tokio::task::coop::has_budget_remaining(),
        "the budget came back, so this shows nothing"
    );
}
