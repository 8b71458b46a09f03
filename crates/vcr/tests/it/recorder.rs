use std::{fs, path::Path};

use chaintape_core::{RpcCall, Transport, TransportError};
use chaintape_vcr::{CassetteError, Player, RecordMode, Recorder};
use serde_json::{Value, json};
use wiremock::{MockServer, ResponseTemplate};

use crate::upstream::{answering, call, echo, error, live, requests, scripted, value};

async fn record(server: &MockServer, path: &Path, mode: RecordMode, calls: &[RpcCall]) -> Recorder {
    let recorder = Recorder::start(live(&server.uri()), path, mode)
        .await
        .unwrap();
    for call in calls {
        recorder.call(call.clone()).await.unwrap();
    }
    recorder
}

async fn replays(path: &Path, number: u64) -> bool {
    match Player::open(path).unwrap().call(call("echo", number)).await {
        Err(TransportError::Miss { .. }) => false,
        result => value(result) == number,
    }
}

#[tokio::test]
async fn a_poll_replays_in_order_and_faults_are_left_out() {
    let server = scripted(|count, request| match count {
        1 => ResponseTemplate::new(503),
        _ => answering(
            request,
            |_| json!({ "result": (count > 2).then_some("receipt") }),
        ),
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let poll = call("eth_getTransactionReceipt", "0x1");
    let path = folder.path().join("c.json");
    record(&server, &path, RecordMode::Replace, &vec![poll.clone(); 3])
        .await
        .finish()
        .unwrap();

    let answers: Vec<_> = Player::open(&path)
        .unwrap()
        .batch(&vec![poll; 4])
        .await
        .into_iter()
        .map(value)
        .collect();
    assert_eq!(
        answers,
        [Value::Null, Value::Null, "receipt".into(), "receipt".into()]
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn an_unchanged_answer_keeps_its_date() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let old = r#"{"format":"chaintape-cassette","version":1,"interactions":[
{"request":{"method":"echo","params":[1]},"response":{"result":1},"recorded_at":"2020-01-01T00:00:00Z"},
{"request":{"method":"echo","params":[2]},"response":{"result":0},"recorded_at":"2020-01-01T00:00:00Z"}
]}"#;
    fs::write(&path, old).unwrap();
    record(
        &server,
        &path,
        RecordMode::Replace,
        &[call("echo", 2), call("echo", 1)],
    )
    .await
    .finish()
    .unwrap();
    let new = fs::read_to_string(&path).unwrap();
    assert_eq!(new.lines().nth(1), old.lines().nth(1));
    assert_eq!(new.matches("2020").count(), 1);
}

#[tokio::test]
async fn an_unfinished_recording_changes_nothing_and_can_be_continued() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    record(&server, &path, RecordMode::Replace, &[call("echo", 1)])
        .await
        .finish()
        .unwrap();
    let good = fs::read(&path).unwrap();

    drop(record(&server, &path, RecordMode::Replace, &[call("echo", 2)]).await);
    assert_eq!(fs::read(&path).unwrap(), good);
    // A kill can tear the last line.
    let partial = folder.path().join("c.json.partial");
    fs::write(
        &partial,
        fs::read_to_string(&partial).unwrap() + r#"{"request":{"meth"#,
    )
    .unwrap();
    drop(record(&server, &path, RecordMode::Append, &[call("echo", 3)]).await);
    drop(record(&server, &path, RecordMode::Replace, &[]).await);

    record(
        &server,
        &path,
        RecordMode::Append,
        &[1, 2, 3, 4].map(|number| call("echo", number)),
    )
    .await
    .finish()
    .unwrap();
    assert_eq!(requests(&server).await, 4);
    for number in 1..=4 {
        assert!(replays(&path, number).await);
    }
    assert!(!partial.exists());

    record(&server, &path, RecordMode::Replace, &[call("echo", 5)])
        .await
        .finish()
        .unwrap();
    assert!(replays(&path, 5).await && !replays(&path, 1).await);
}

#[tokio::test]
async fn a_second_writer_is_refused() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let first = record(&server, &path, RecordMode::Replace, &[call("echo", 1)]).await;
    let second = Recorder::start(live(&server.uri()), &path, RecordMode::Replace).await;
    assert!(matches!(second, Err(CassetteError::Locked(_))));
    first.finish().unwrap();
    assert!(replays(&path, 1).await);
}

#[tokio::test]
async fn another_chain_is_not_appended() {
    let server = scripted(|count, request| {
        answering(
            request,
            |_| json!({ "result": format!("{:#x}", count + 1) }),
        )
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    record(
        &server,
        &path,
        RecordMode::Replace,
        &[RpcCall::new("eth_chainId", json!([]))],
    )
    .await
    .finish()
    .unwrap();
    let error = Recorder::start(live(&server.uri()), &path, RecordMode::Append)
        .await
        .unwrap_err();
    assert!(matches!(error, CassetteError::WrongChain { .. }), "{error}");
}

#[tokio::test]
async fn nothing_is_appended_from_a_node_that_does_not_show_its_chain() {
    let folder = tempfile::tempdir().unwrap();
    for fact in [
        RpcCall::new("eth_chainId", json!([])),
        call("eth_getBlockByNumber", "0x1"),
    ] {
        let server = scripted(|count, request| {
            answering(request, |_| {
                if count == 0 {
                    json!({ "result": { "hash": "0x1" } })
                } else {
                    error(-32601, "no")
                }
            })
        })
        .await;
        let path = folder.path().join(&fact.method);
        record(&server, &path, RecordMode::Replace, &[fact])
            .await
            .finish()
            .unwrap();
        let error = Recorder::start(live(&server.uri()), &path, RecordMode::Append)
            .await
            .unwrap_err();
        assert!(
            matches!(error, CassetteError::Unconfirmed { .. }),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_file_that_is_no_cassette_is_not_replaced_but_a_damaged_one_is() {
    let server = scripted(|_, request| echo(request)).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, is_replaced) in [
        ("contract Vault {}", false),
        (r#"{"format":"chaintape-cassette","ver"#, true),
        ("", true),
    ] {
        fs::write(&file, text).unwrap();
        assert_eq!(
            Recorder::start(live(&server.uri()), &file, RecordMode::Replace)
                .await
                .is_ok(),
            is_replaced,
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_append_sends_effects_and_asks_again_for_what_was_not_there_yet() {
    let server = scripted(|count, request| {
        answering(
            request,
            |_| json!({ "result": (count > 0).then_some(count) }),
        )
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let calls = [
        call("eth_getTransactionReceipt", 1),
        call("evm_mine", 1),
        call("eth_getBalance", 1),
    ];
    for mode in [RecordMode::Replace, RecordMode::Append] {
        record(&server, &path, mode, &calls).await.finish().unwrap();
    }
    let answers: Vec<_> = Player::open(&path)
        .unwrap()
        .batch(&calls)
        .await
        .into_iter()
        .map(value)
        .collect();
    assert_eq!(answers, [3, 4, 5]);
}

#[tokio::test]
async fn an_appended_answer_comes_after_those_that_the_cassette_gave() {
    let server =
        scripted(|count, request| answering(request, |_| json!({ "result": count }))).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let balance = call("eth_getBalance", "0x1");
    record(
        &server,
        &path,
        RecordMode::Replace,
        std::slice::from_ref(&balance),
    )
    .await
    .finish()
    .unwrap();
    let story = [balance.clone(), call("eth_sendTransaction", 0), balance];
    record(&server, &path, RecordMode::Append, &story)
        .await
        .finish()
        .unwrap();
    let player = Player::open(&path).unwrap();
    for (expected, call) in story.into_iter().enumerate() {
        assert_eq!(value(player.call(call).await), expected);
    }
}

#[tokio::test]
async fn a_check_sends_only_reads_and_sees_another_reason_for_a_revert() {
    let answer = |reason: &'static str| {
        scripted(move |_, request| {
            answering(request, |_| {
                error(-32000, &format!("execution reverted: {reason}"))
            })
        })
    };
    let before = answer("paused").await;
    let after = answer("not owner").await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let methods = [
        "eth_call",
        "admin_addPeer",
        "debug_setHead",
        "wallet_sendCalls",
    ];
    let calls = methods.map(|method| RpcCall::new(method, json!([{}, "0x1"])));
    record(&before, &path, RecordMode::Replace, &calls)
        .await
        .finish()
        .unwrap();
    let report = chaintape_vcr::check(
        Player::open(&path).unwrap().cassette(),
        &*live(&after.uri()),
    )
    .await
    .unwrap();
    assert_eq!(
        (report.ignored, report.stale.len(), requests(&after).await),
        (3, 1, 1)
    );
}

#[tokio::test]
async fn a_call_with_an_effect_is_not_sent_again_after_a_timeout() {
    let server =
        scripted(|_, request| answering(request, |_| error(-32000, "request timed out"))).await;
    assert!(
        live(&server.uri())
            .call(call("eth_sendTransaction", 0))
            .await
            .is_err()
    );
    assert_eq!(requests(&server).await, 1);
}

#[tokio::test]
async fn two_paths_that_would_become_one_are_not_recorded() {
    let server = scripted(|_, request| echo(request)).await;
    let folder = tempfile::tempdir().unwrap();
    for (paths, is_written) in [
        (["/v2/1/rpc", "/v2/137/rpc"], true),
        (["/v2/linea/rpc", "/v2/celo/rpc"], false),
    ] {
        let calls = paths.map(|path| RpcCall {
            path: path.into(),
            ..call("echo", 1)
        });
        let written = record(
            &server,
            &folder.path().join("c.json"),
            RecordMode::Replace,
            &calls,
        )
        .await
        .finish();
        assert_eq!(written.ok(), is_written.then_some(2));
    }
}

#[tokio::test]
async fn what_says_nothing_of_the_chain_is_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    for (method, answer, is_kept) in [
        (
            "eth_call",
            error(-32000, "old data not available due to pruning"),
            false,
        ),
        ("eth_call", error(-32001, "block not found: 0x12"), false),
        (
            "eth_getBalance",
            error(-32000, "the gremlins got it"),
            false,
        ),
        ("eth_getStorageAt", json!({ "result": null }), false),
        ("eth_call", error(-32000, "stack underflow"), true),
        ("eth_getProof", error(-32601, "Method not found"), true),
    ] {
        let path = folder.path().join("c.json");
        let reply = answer.clone();
        let server = scripted(move |_, request| answering(request, |_| reply.clone())).await;
        record(&server, &path, RecordMode::Replace, &[call(method, 1)])
            .await
            .finish()
            .unwrap();
        assert_eq!(
            Player::open(&path)
                .unwrap()
                .call(call(method, 1))
                .await
                .is_ok(),
            is_kept,
            "{answer}"
        );
    }
}
