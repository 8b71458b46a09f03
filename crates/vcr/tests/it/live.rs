use std::time::Duration;

use chaintape_core::{
    HttpRequest, RangeError, RangeQuery, RpcCall, RpcReply, Transport, TransportError,
};
use chaintape_vcr::{LiveOptions, LiveTransport};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::upstream::{answering, call, echo, error, live, requests, scripted, value};

fn numbered(count: u64) -> Vec<RpcCall> {
    (0..count).map(|number| call("echo", number)).collect()
}

async fn assert_echoes(transport: &LiveTransport, count: u64) {
    let values: Vec<_> = transport
        .batch(&numbered(count))
        .await
        .into_iter()
        .map(value)
        .collect();
    assert_eq!(values, (0..count).map(Value::from).collect::<Vec<_>>());
}

#[tokio::test]
async fn calls_are_batched_and_matched_by_id() {
    let server = scripted(|_, request| echo(request)).await;
    assert_echoes(&live(&server.uri()), 250).await;
    assert_eq!(requests(&server).await, 3);
}

#[tokio::test]
async fn transient_errors_are_retried() {
    let server = scripted(|count, request| match count {
        0 => ResponseTemplate::new(502).set_body_string("<html>"),
        1 => ResponseTemplate::new(200),
        2 => ResponseTemplate::new(429).insert_header("retry-after", "0"),
        3 => answering(request, |_| error(-32005, "rate limit exceeded")),
        4 => ResponseTemplate::new(200).set_body_json(json!([{ "id": 1, "result": 1 }])),
        _ => echo(request),
    })
    .await;
    assert_echoes(&live(&server.uri()), 3).await;
}

#[tokio::test]
async fn no_request_is_sent_before_retry_after_has_passed() {
    let refusal = || ResponseTemplate::new(429).insert_header("retry-after", "2");
    let server =
        scripted(move |count, request| if count == 0 { refusal() } else { echo(request) }).await;
    let start = std::time::Instant::now();
    assert_echoes(&live(&server.uri()), 3).await;
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_refusal_to_one_caller_holds_back_the_others() {
    let refusal = || ResponseTemplate::new(429).insert_header("retry-after", "2");
    let server =
        scripted(move |count, request| if count == 0 { refusal() } else { echo(request) }).await;
    // With one request at a time, the second caller's cannot be under way before the refusal is
    // known.
    let options = LiveOptions {
        concurrency: 1,
        ..LiveOptions::default()
    };
    let transport = LiveTransport::new(server.uri().parse().unwrap(), &options).unwrap();
    let start = std::time::Instant::now();
    let second = async {
        while requests(&server).await == 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(value(transport.call(call("echo", 2)).await), 2);
        start.elapsed()
    };
    let (first, waited) = tokio::join!(transport.call(call("echo", 1)), second);
    assert!(value(first) == 1 && waited >= Duration::from_secs(2));
}

#[tokio::test]
async fn batches_shrink_to_what_the_provider_takes() {
    for (limit, status, message) in [
        (3, 500, "Batch of more than 3 requests are not allowed"),
        (0, 200, "invalid request"),
    ] {
        let server = scripted(move |_, request| match request.body_json().unwrap() {
            Value::Array(calls) if calls.len() > limit => {
                ResponseTemplate::new(status).set_body_json(error(31, message))
            }
            _ => echo(request),
        })
        .await;
        let transport = live(&server.uri());
        assert_echoes(&transport, 12).await;
        let learning = requests(&server).await;
        assert_echoes(&transport, 12).await;
        assert_eq!(requests(&server).await - learning, 12 / limit.max(1));
    }
}

#[tokio::test]
async fn a_revert_is_an_answer() {
    let server = scripted(|_, request| {
        answering(request, |_| {
            error(3, "execution reverted: too many requests")
        })
    })
    .await;
    assert!(
        matches!(live(&server.uri()).call(call("eth_call", 1)).await, Ok(RpcReply::Error(error)) if error.code == 3)
    );
    assert_eq!(requests(&server).await, 1);
}

#[tokio::test]
async fn a_wrong_key_and_a_spent_quota_fail_at_once_without_the_key() {
    for (status, message, expected) in [
        (
            401,
            "bad key s3cret%2Fkey-1",
            "refused the API key: bad key [redacted]",
        ),
        (
            429,
            "Monthly capacity limit exceeded for s3cret/key-1",
            "is spent",
        ),
        (404, "nothing at s3cret/key-1", "nothing at [redacted]"),
    ] {
        let server =
            scripted(move |_, _| ResponseTemplate::new(status).set_body_string(message)).await;
        let transport = live(&format!("{}/v2/s3cret%2Fkey-1", server.uri()));
        let error = transport.call(call("echo", 1)).await.unwrap_err();
        let shown =
            format!("{error} {error:?} {transport:?}").replace(&format!("HTTP {status} "), "");
        assert!(
            error.is_fatal() && shown.contains(expected) && !shown.contains("s3cret"),
            "{shown}"
        );
        assert_eq!(requests(&server).await, 1);
    }
}

#[tokio::test]
async fn a_silent_node_hits_the_deadline() {
    let server = scripted(|_, request| echo(request).set_delay(Duration::from_secs(600))).await;
    let options = LiveOptions {
        timeout: Duration::from_millis(50),
        ..LiveOptions::default()
    };
    let error = LiveTransport::new(server.uri().parse().unwrap(), &options)
        .unwrap()
        .call(call("echo", 1))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("no answer within 50ms"),
        "{error}"
    );
}

#[tokio::test]
async fn identical_reads_in_flight_are_merged_but_effects_are_not() {
    let server = scripted(|_, request| echo(request).set_delay(Duration::from_millis(30))).await;
    let transport = live(&server.uri());
    for (method, total) in [("eth_getCode", 1), ("evm_mine", 6)] {
        let results =
            futures::future::join_all((0..5).map(|_| transport.call(call(method, 7)))).await;
        assert!(results.into_iter().all(|result| value(result) == 7));
        assert_eq!(requests(&server).await, total);
    }
}

#[tokio::test]
async fn an_effect_that_may_have_happened_is_not_repeated() {
    let server = scripted(|_, _| ResponseTemplate::new(504)).await;
    let error = live(&server.uri())
        .call(call("eth_sendTransaction", 1))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("may have taken effect"),
        "{error}"
    );
    assert_eq!(requests(&server).await, 1);
}

#[tokio::test]
async fn null_is_retried_only_for_a_block_that_must_exist() {
    let server = scripted(|count, request| {
        answering(request, |call| match call["method"].as_str() {
            Some("eth_blockNumber") => json!({ "result": "0x10" }),
            _ => json!({ "result": (count > 0 && call["params"][0] == "0x10").then_some("block") }),
        })
    })
    .await;
    let transport = live(&server.uri());
    assert_eq!(
        value(transport.call(call("eth_getBlockByNumber", "0x10")).await),
        "block"
    );
    assert_eq!(
        value(transport.call(call("eth_getBlockByNumber", "0x11")).await),
        Value::Null
    );
    assert_eq!(requests(&server).await, 5);
}

#[tokio::test]
async fn a_path_cannot_leave_the_upstream() {
    let server = scripted(|_, request| {
        ResponseTemplate::new(200).set_body_string(request.url.path().replace("long-key-1", "K"))
    })
    .await;
    let transport = live(&format!("{}/v2/long-key-1", server.uri()));
    assert_eq!(
        transport
            .http(&HttpRequest::get("//localhost:1/x"))
            .await
            .unwrap()
            .body,
        "/v2/K//localhost:1/x"
    );
    for path in ["/../admin", "/%2e%2e/admin", "/a/../../b"] {
        assert!(
            matches!(
                transport.http(&HttpRequest::get(path)).await,
                Err(TransportError::Invalid(_))
            ),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_503_is_no_answer_whatever_it_says_and_an_errors_data_loses_a_short_key() {
    let server = scripted(|count, _| match count {
        0 => ResponseTemplate::new(503)
            .set_body_json(error(-32000, "historical state is unavailable for now")),
        _ => ResponseTemplate::new(200).set_body_json(
            json!({ "id": 0, "error": { "code": 3, "message": "no", "data": "/Ab3xK9z" } }),
        ),
    })
    .await;
    let reply = live(&format!("{}/Ab3xK9z", server.uri()))
        .call(call("eth_call", 0))
        .await
        .unwrap();
    assert!(
        reply
            .into_result()
            .unwrap_err()
            .raw
            .as_str()
            .contains(r#""data":"/[redacted]""#)
    );
}

#[tokio::test]
async fn an_unknown_server_error_is_asked_again_a_few_times_unless_the_call_has_an_effect() {
    for (method, faults, is_answered) in [
        ("eth_getCode", 2, true),
        ("eth_getCode", 9, false),
        ("eth_sendTransaction", 1, false),
    ] {
        let server = scripted(move |count, request| match count < faults {
            true => answering(request, |_| error(-32000, "the gremlins got it")),
            false => echo(request),
        })
        .await;
        for reply in live(&server.uri()).batch(&[call(method, 1)]).await {
            assert_eq!(
                matches!(reply, Ok(RpcReply::Result(_))),
                is_answered,
                "{method} {faults}"
            );
        }
        assert!(requests(&server).await <= 3);
    }
}

/// The blocks of a query for logs, from a node that has this answer for any query of more than
/// `widest` blocks.
async fn logs_through(widest: u64, refusal: Value) -> (Result<Vec<u64>, RangeError>, usize) {
    let answer = move |call: &Value| {
        let [first, last] =
            ["fromBlock", "toBlock"].map(|end| call["params"][0][end].as_u64().unwrap());
        if last - first < widest {
            json!({ "result": Vec::from_iter(first..=last) })
        } else {
            refusal.clone()
        }
    };
    let server = scripted(move |_, request| answering(request, &answer)).await;
    let query = |first, last| {
        RpcCall::new(
            "eth_getLogs",
            json!([{ "fromBlock": first, "toBlock": last }]),
        )
    };
    (
        RangeQuery::default()
            .rows(&*live(&server.uri()), 1..=40, query)
            .await,
        requests(&server).await,
    )
}

#[tokio::test]
async fn a_range_is_halved_whatever_the_words_of_the_refusal() {
    for (code, message) in [
        (-32005, "Requested range exceeds maximum RPC range limit"),
        (
            -32005,
            "Too many logs requested. Max logs per response is 20000.",
        ),
        (
            35,
            "ranges over 10000 blocks are not supported on free plan",
        ),
        (
            -32602,
            "query returns too many logs, narrow your filter: 20000",
        ),
        (-32008, "Response is too big"),
        (-32005, "query timeout exceeded"),
    ] {
        assert_eq!(
            logs_through(12, error(code, message)).await.0.unwrap(),
            Vec::from_iter(1..=40),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_refusal_of_every_range_ends_after_a_few_calls() {
    for (code, message, most) in [
        (-32601, "Method not found", 1),
        (-32000, "invalid API key", 1),
        (-32602, "no", 7),
    ] {
        let (rows, requests) = logs_through(0, error(code, message)).await;
        assert!(rows.is_err() && requests <= most, "{message}: {requests}");
    }
}

#[tokio::test]
async fn a_403_that_speaks_of_a_limit_is_waited_out() {
    let server = scripted(|count, _| match count {
        0 => ResponseTemplate::new(403)
            .set_body_string(r#"{"Error":"The key exceeds the frequency limit(15)"}"#),
        _ => ResponseTemplate::new(200),
    })
    .await;
    let transport = live(&format!("{}/long-key-1", server.uri()));
    assert_eq!(
        transport
            .http(&HttpRequest::get("/v1/accounts"))
            .await
            .unwrap()
            .status,
        200
    );
}
