use std::{fs, io::Write, path::Path};

use chaintape_core::Transport;
use chaintape_vcr::{Cassette, Vcr, VcrError, VcrProxy, check};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::upstream::{answering, call, echo, error, live, requests, scripted};

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

async fn post(url: &str, body: impl ToString) -> String {
    client()
        .post(url)
        .body(body.to_string())
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap()
}

async fn rpc(proxy: &VcrProxy, method: &str, params: Value) -> Value {
    serde_json::from_str(
        &post(
            proxy.url(),
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }),
        )
        .await,
    )
    .unwrap()
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn write_cassette(path: &Path, interactions: &[(&str, Value, Value)]) {
    let interaction = |(method, params, response): &(&str, Value, Value)| json!({ "request": { "method": method, "params": params }, "response": response, "recorded_at": "2026-01-01T00:00:00Z" });
    let interactions: Vec<_> = interactions.iter().map(interaction).collect();
    fs::write(
        path,
        json!({ "format": "chaintape-cassette", "version": 1, "interactions": interactions })
            .to_string(),
    )
    .unwrap();
}

#[tokio::test]
async fn calls_replay_in_any_shape_with_the_callers_ids() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let proxy = VcrProxy::record(&server.uri(), &path).await.unwrap();
    rpc(&proxy, "a", json!([{ "x": "0xAB", "y": u64::MAX }])).await;
    rpc(&proxy, "b", json!([2])).await;
    proxy.finish().await.unwrap();

    let proxy = VcrProxy::replay(&path).await.unwrap();
    let batch = r#"[{"id":"z","method":"b","params":[2]}, 5, {"jsonrpc":"2.0","method":"b","params":[2]},
        {"jsonrpc":"2.0","id":99999999999999999999,"method":"a","params":[{"y":18446744073709551615,"x":"0xab"}]}]"#;
    let expected = concat!(
        r#"[{"jsonrpc":"2.0","id":"z","result":2},{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"invalid request"}},"#,
        r#"{"jsonrpc":"2.0","id":99999999999999999999,"result":{"x":"0xAB","y":18446744073709551615}}]"#
    );
    assert_eq!(post(proxy.url(), batch).await, expected);
    proxy.finish().await.unwrap();
}

#[tokio::test]
async fn a_recorded_error_and_a_miss_have_the_callers_ids_too() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_cassette(
        file.path(),
        &[(
            "eth_call",
            json!([]),
            json!({ "error": { "code": 3, "message": "reverted" } }),
        )],
    );
    let proxy = VcrProxy::replay(file.path()).await.unwrap();
    let batch =
        r#"[{"id":"z","method":"eth_call","params":[]}, {"id":10,"method":"other","params":[]}]"#;
    let replies: Vec<Value> = serde_json::from_str(&post(proxy.url(), batch).await).unwrap();
    let seen: Value = replies
        .iter()
        .map(|reply| json!([reply["id"], reply["error"]["code"]]))
        .collect();
    assert_eq!(seen, json!([["z", 3], [10, -32099]]));
    assert!(matches!(proxy.finish().await, Err(VcrError::Unanswered(_))));
}

#[tokio::test]
async fn binary_and_compressed_bodies_replay_decoded() {
    let reversed = |body: &[u8]| body.iter().rev().copied().collect::<Vec<_>>();
    let server = scripted(move |_, request| {
        ResponseTemplate::new(201)
            .insert_header("content-encoding", "gzip")
            .set_body_raw(gzip(&reversed(&request.body)), "application/x-thing")
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let body = vec![0xff, 0, 0xfe];
    let path = folder.path().join("c.json");
    let proxy = VcrProxy::record(&server.uri(), &path).await.unwrap();
    client()
        .put(format!("{}/blob", proxy.url()))
        .header("content-encoding", "gzip")
        .body(gzip(&body))
        .send()
        .await
        .unwrap();
    proxy.finish().await.unwrap();

    let proxy = VcrProxy::replay(&path).await.unwrap();
    let response = client()
        .put(format!("{}/blob", proxy.url()))
        .body(body.clone())
        .send()
        .await
        .unwrap();
    assert_eq!(
        (
            response.status().as_u16(),
            &response.headers()["content-type"]
        ),
        (201, &"application/x-thing".parse().unwrap())
    );
    assert_eq!(response.bytes().await.unwrap(), reversed(&body));
    proxy.finish().await.unwrap();
}

#[tokio::test]
async fn no_key_of_the_upstream_or_the_client_is_recorded_and_none_is_needed_to_replay() {
    let server = scripted(|_, request| {
        let said = format!("{} {:?}", request.url, request.headers.get("x-api-key"));
        ResponseTemplate::new(200)
            .insert_header("set-cookie", "CANARY")
            .set_body_json(json!({ "next": said }))
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let upstream = server.uri().replace("//", "//user:CANARY-pass@") + "/?dkey=CANARY%2Fupstream";
    let proxy = VcrProxy::record(&upstream, &path).await.unwrap();
    let url = format!(
        "{}/x/CANARY-pass/list?apikey=CANARY-query&page=2",
        proxy.url()
    );
    client()
        .get(url)
        .header("x-api-key", "CANARY-header")
        .send()
        .await
        .unwrap();
    assert!(!format!("{proxy:?}").contains("CANARY"));
    proxy.finish().await.unwrap();
    let received = &server.received_requests().await.unwrap()[0];
    assert_eq!(
        received.url.query(),
        Some("apikey=CANARY-query&page=2&dkey=CANARY%2Fupstream")
    );
    assert!(
        received.headers["x-api-key"] == "CANARY-header"
            && received.headers.contains_key("authorization")
    );
    assert!(!fs::read_to_string(&path).unwrap().contains("CANARY"));

    let proxy = VcrProxy::replay(&path).await.unwrap();
    assert_eq!(
        client()
            .get(format!("{}/x/dummy/list?page=2", proxy.url()))
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    proxy.finish().await.unwrap();
}

#[tokio::test]
async fn a_web_page_is_refused() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    let proxy = VcrProxy::record(&server.uri(), folder.path().join("c.json"))
        .await
        .unwrap();
    for (name, value) in [
        ("origin", "http://page.example"),
        ("sec-fetch-site", "cross-site"),
        ("host", "rebound.example"),
    ] {
        assert_eq!(
            client()
                .post(proxy.url())
                .header(name, value)
                .body("{}")
                .send()
                .await
                .unwrap()
                .status(),
            403
        );
    }
    assert_eq!(requests(&server).await, 0);
}

#[tokio::test]
async fn a_miss_fails_the_run_and_shows_the_nearest_call() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let balance = |address, block| {
        (
            "eth_getBalance",
            json!([address, block]),
            json!({ "result": "0x1" }),
        )
    };
    write_cassette(
        file.path(),
        &[
            balance("0xaaaa", "0x10"),
            balance("0xbbbb", "0x10"),
            ("eth_chainId", json!([]), json!({ "result": "0x1" })),
        ],
    );
    let proxy = VcrProxy::replay(&file).await.unwrap();
    assert_eq!(
        rpc(&proxy, "eth_getBalance", json!(["0xbbbb", "0x11"])).await["error"]["code"],
        -32099
    );
    let message = proxy.finish().await.unwrap_err().to_string();
    assert!(
        message.contains(r#"nearest  eth_getBalance ["0xbbbb","0x10"]"#),
        "{message}"
    );
    assert!(
        message.contains(r#"params[1]: recorded "0x10", now "0x11""#),
        "{message}"
    );
}

#[tokio::test]
#[should_panic(expected = "1 request not in the cassette")]
async fn a_test_that_forgets_to_finish_still_fails_on_a_miss() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_cassette(file.path(), &[]);
    rpc(
        &VcrProxy::replay(&file).await.unwrap(),
        "eth_chainId",
        json!([]),
    )
    .await;
}

#[tokio::test]
async fn a_recording_with_an_unanswered_call_is_not_written() {
    let server = scripted(|_, _| ResponseTemplate::new(401)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let vcr = Vcr::record(&server.uri(), &path).await.unwrap();
    vcr.call(call("a", 1)).await.unwrap_err();
    assert!(matches!(vcr.finish(), Err(VcrError::Unanswered(_))) && !path.exists());
}

#[tokio::test]
async fn an_account_is_answered_whichever_way_it_was_recorded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let info = json!({ "balance": "0x1", "nonce": "0x2", "code": "0x03" });
    let part = |method, field: &str| {
        (
            method,
            json!(["0xaa", "0x5"]),
            json!({ "result": info[field] }),
        )
    };
    write_cassette(
        file.path(),
        &[
            part("eth_getBalance", "balance"),
            part("eth_getTransactionCount", "nonce"),
            part("eth_getCode", "code"),
            (
                "eth_getAccountInfo",
                json!(["0xbb", "0x5"]),
                json!({ "result": info }),
            ),
        ],
    );
    let proxy = VcrProxy::replay(&file).await.unwrap();
    assert_eq!(
        rpc(&proxy, "eth_getAccountInfo", json!(["0xaa", "0x5"])).await["result"],
        info
    );
    assert_eq!(
        rpc(&proxy, "eth_getCode", json!(["0xbb", "0x5"])).await["result"],
        "0x03"
    );
    rpc(&proxy, "eth_getCode", json!(["0xbb", "0x6"])).await;
    assert!(
        matches!(proxy.finish().await, Err(VcrError::Unanswered(failed_requests)) if failed_requests.len() == 1)
    );
}

#[tokio::test]
async fn a_check_reports_what_changed_and_ignores_what_always_moves() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let result = |result: Value| json!({ "result": result });
    write_cassette(
        file.path(),
        &[
            ("eth_blockNumber", json!([]), result(json!("0x1"))),
            (
                "eth_getBalance",
                json!(["0xaa", "latest"]),
                result(json!("0x1")),
            ),
            (
                "eth_sendRawTransaction",
                json!(["0xaa"]),
                result(json!("0x1")),
            ),
            (
                "getBalance",
                json!(["A"]),
                result(json!({ "context": { "slot": 1 }, "value": u64::MAX })),
            ),
            (
                "getBalance",
                json!(["B"]),
                result(json!({ "context": { "slot": 1 }, "value": u64::MAX - 1 })),
            ),
            ("eth_getCode", json!(["0xaa", "0x1"]), result(json!("0x"))),
        ],
    );
    let server = scripted(|_, request| {
        answering(request, |call| match call["method"].as_str().unwrap() {
            "getBalance" => json!({ "result": { "value": u64::MAX, "context": { "slot": 2 } } }),
            "eth_getCode" => error(-32000, "missing trie node"),
            other => json!({ "result": format!("{other} was asked") }),
        })
    })
    .await;
    let report = check(&Cassette::load(&file).unwrap(), &*live(&server.uri()))
        .await
        .unwrap();
    assert_eq!(
        (report.fresh, report.ignored, report.unanswered.len()),
        (1, 3, 1)
    );
    let changes: Vec<_> = report
        .stale
        .iter()
        .map(|stale| stale.difference.to_string())
        .collect();
    assert_eq!(
        changes,
        ["result.value: recorded 18446744073709551614, now 18446744073709551615"]
    );
}
