use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use chaintape_core::{RpcCall, RpcReply, RpcResult};
use chaintape_vcr::{LiveOptions, LiveTransport};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

/// A server that answers its n-th request with `script(n, request)`.
pub(crate) async fn scripted(
    script: impl Fn(usize, &Request) -> ResponseTemplate + Send + Sync + 'static,
) -> MockServer {
    let server = MockServer::builder().start().await;
    let count = AtomicUsize::new(0);
    Mock::given(any())
        .respond_with(move |request: &Request| {
            script(count.fetch_add(1, Ordering::SeqCst), request)
        })
        .mount(&server)
        .await;
    server
}

/// Gives each call the members that `answer` returns, in reverse order.
pub(crate) fn answering(request: &Request, answer: impl Fn(&Value) -> Value) -> ResponseTemplate {
    let reply = |call: &Value| {
        let mut reply = answer(call);
        reply["id"] = call["id"].clone();
        reply
    };
    ResponseTemplate::new(200).set_body_json(match request.body_json().unwrap() {
        Value::Array(calls) => calls.iter().rev().map(reply).collect(),
        call => reply(&call),
    })
}

pub(crate) fn echo(request: &Request) -> ResponseTemplate {
    answering(request, |call| json!({ "result": call["params"][0] }))
}

pub(crate) fn error(code: i64, message: &str) -> Value {
    json!({ "id": null, "error": { "code": code, "message": message } })
}

pub(crate) fn live(url: &str) -> Arc<LiveTransport> {
    Arc::new(LiveTransport::new(url.parse().unwrap(), &LiveOptions::default()).unwrap())
}

pub(crate) fn call(method: &str, param: impl Into<Value>) -> RpcCall {
    RpcCall::new(method, json!([param.into()]))
}

pub(crate) fn value(result: RpcResult) -> Value {
    match result.unwrap() {
        RpcReply::Result(result) => result.decode().unwrap(),
        RpcReply::Error(error) => panic!("{error}"),
    }
}

pub(crate) async fn requests(server: &MockServer) -> usize {
    server.received_requests().await.unwrap().len()
}
