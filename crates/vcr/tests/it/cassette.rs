use std::{fs, path::Path};

use chaintape_core::{Headers, HttpRequest, HttpResponse, RawJson, RpcCall, RpcReply};
use chaintape_vcr::{Cassette, Request, Response};
use jiff::Timestamp;
use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn request(method: &str, params: &str) -> Request {
    Request::of_call(&RpcCall::new(method, params.parse::<RawJson>().unwrap())).unwrap()
}

fn result(json: &str) -> Response {
    Response::Rpc(RpcReply::Result(json.parse().unwrap()))
}

fn load_text(text: &str) -> Result<Cassette, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Cassette::load(&file).map_err(|error| error.to_string())
}

/// Written from `docs/cassettes.md`. Every release must read it.
const VERSION_1: &str = r#"{"format":"chaintape-cassette","version":1,"interactions":[
{"request":{"http":"GET","path":"/a?x=1"},"response":{"status":200,"headers":{},"base64":"/wA="},"recorded_at":"2026-01-01T00:00:00Z"},
{"request":{"method":"poll","params":[]},"response":{"result":null},"recorded_at":"2026-01-01T00:00:00Z"},
{"request":{"method":"poll","params":[]},"response":{"result":18446744073709551615},"label":"big","recorded_at":"2026-01-01T00:00:01Z"},
{"request":{"method":"same","params":["0xAB"]},"response":{"same_as":"big"},"recorded_at":"2026-01-01T00:00:01Z"}
]}
"#;

#[test]
fn version_1_reads_the_same_however_it_was_saved() {
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(VERSION_1).unwrap()).unwrap();
    for text in [
        VERSION_1,
        &format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
    ] {
        let cassette = load_text(text).unwrap();
        let answer =
            |request: &Request, earlier| cassette.answer(request, earlier).unwrap().unwrap();
        let polls: Vec<_> = (0..3)
            .map(|earlier| answer(&request("poll", "[]"), earlier))
            .collect();
        assert_eq!(
            polls,
            ["null", "18446744073709551615", "18446744073709551615"].map(result)
        );
        assert_eq!(
            answer(&request("same", r#"["0xab"]"#), 0),
            result("18446744073709551615")
        );
        let Response::Http(binary) = answer(&Request::of_http(&HttpRequest::get("/a?x=1")), 0)
        else {
            panic!()
        };
        assert_eq!(binary.body, &[0xff, 0][..]);
    }
}

#[test]
fn a_damaged_file_is_refused_with_its_place_and_cause() {
    for end in 0..VERSION_1.len() - 1 {
        assert!(load_text(&VERSION_1[..end]).is_err(), "cut at {end}");
    }
    for (from, to, expected) in [
        (
            r#""version":1"#,
            r#""version":4"#,
            "upgrade it to read version 4",
        ),
        (r#""version":1,"#, "", "missing field `version`"),
        (
            r#""same_as":"big""#,
            r#""same_as":"x""#,
            "no earlier response has the label x at line",
        ),
        (
            r#""result":null"#,
            r#""resutl":null"#,
            "unknown field `resutl`",
        ),
        (
            r#"["0xAB"]"#,
            &format!("{}{}", "[".repeat(50_000), "]".repeat(50_000)),
            "nested more than 64 deep",
        ),
    ] {
        let message = load_text(&VERSION_1.replace(from, to)).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn requests_match_by_meaning() {
    assert_eq!(
        request("m", r#"[{"b":"0xAB","a":1}]"#),
        request("m", r#" [ {"a":1, "b":"0xab"} ]"#)
    );
    assert_eq!(request("m", "null"), request("m", "[]"));
    let whole_slot = format!(r#"["0x01","0x{:064x}","0x5"]"#, 8);
    assert_eq!(
        request("eth_getStorageAt", r#"["0x01","0x8","0x5"]"#),
        request("eth_getStorageAt", &whole_slot)
    );
    assert_ne!(request("m", r#"["JUP6Lk"]"#), request("m", r#"["jup6lk"]"#));
    assert_ne!(
        request("m", "[100000000000000000001]"),
        request("m", "[100000000000000000002]")
    );

    let get = |path| Request::of_http(&HttpRequest::get(path));
    assert_eq!(get("/api?b=0xAB&apikey=K&a=1"), get("/api?a=1&b=0xab"));
    assert_ne!(
        get("/price?token=wstETH"),
        get("/price?token=wrapped-bitcoin")
    );
    assert_eq!(get("/price?token=Zq81x0Lm"), get("/price"));
    let at = |path: &str| {
        Request::of_call(&RpcCall {
            path: path.into(),
            ..RpcCall::new("eth_chainId", json!([]))
        })
        .unwrap()
    };
    assert_ne!(at("/ethereum-mainnet"), at("/arbitrum-mainnet"));
    assert_eq!(at("/v2/first"), at("/v2/second"));
    assert_ne!(
        get("/api?token=0x1111111111"),
        get("/api?token=0x2222222222")
    );
}

#[test]
fn a_large_answer_is_written_once() {
    let mut cassette = Cassette::default();
    let code = format!("\"0x{}\"", "60".repeat(5000));
    for block in 0..50 {
        cassette
            .push(
                request("eth_getCode", &format!("[{block}]")),
                &result(&code),
                Timestamp::UNIX_EPOCH,
            )
            .unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    cassette.save(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap().matches(&code).count(), 1);
    assert_eq!(
        Cassette::load(path)
            .unwrap()
            .answer(&request("eth_getCode", "[49]"), 0)
            .unwrap(),
        Some(result(&code))
    );
}

#[test]
fn answers_beyond_the_memory_budget_come_back_from_disk() {
    let answer = |index: usize| result(&format!("\"{index}{}\"", "x".repeat(12 << 20)));
    let mut cassette = Cassette::default();
    for index in 0..4 {
        cassette
            .push(request("big", "[]"), &answer(index), Timestamp::UNIX_EPOCH)
            .unwrap();
    }
    for index in [3, 2, 0] {
        assert!(cassette.answer(&request("big", "[]"), index).unwrap() == Some(answer(index)));
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = prop_oneof![".{0,12}", r#"[ "\\]{0,6}"#, "0x[0-9a-fA-F]{300}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<u64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            collection::btree_map(".{0,4}", inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

fn any_interaction() -> impl Strategy<Value = (Request, Response)> {
    let body = || {
        prop_oneof![
            any::<Vec<u8>>(),
            ".*".prop_map(String::into_bytes),
            any_json().prop_map(|json| format!("{json:#}").into_bytes())
        ]
    };
    let rpc = ("[a-z_]{1,8}", any_json(), any_json()).prop_map(|(method, params, answer)| {
        (
            request(&method, &json!([params]).to_string()),
            result(&answer.to_string()),
        )
    });
    let http =
        ("/[a-z/]{0,8}(\\?[a-z%+=&]{0,12})?", body(), body()).prop_map(|(path, sent, body)| {
            let response = HttpResponse {
                status: 200,
                headers: Headers::default(),
                body: body.into(),
            };
            (
                Request::of_http(&HttpRequest::post_json(path, sent)),
                Response::Http(response),
            )
        });
    prop_oneof![rpc, http]
}

fn save(interactions: impl Iterator<Item = (Request, Response)>, path: &Path) -> Vec<u8> {
    let mut cassette = Cassette::default();
    interactions.for_each(|(request, response)| {
        cassette
            .push(request, &response, Timestamp::UNIX_EPOCH)
            .unwrap()
    });
    cassette.save(path).unwrap();
    fs::read(path).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn anything_comes_back_and_the_order_of_recording_does_not_show(
        interactions in collection::vec(any_interaction(), 0..6),
        name in prop_oneof![Just("c.json"), Just("c.json.zst")],
    ) {
        let interactions: std::collections::BTreeMap<_, _> = interactions.into_iter().collect();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        prop_assert_eq!(save(interactions.clone().into_iter(), &path), save(interactions.clone().into_iter().rev(), &path));
        let loaded = Cassette::load(&path).unwrap();
        for (request, response) in interactions {
            prop_assert_eq!(loaded.answer(&request, 0).unwrap(), Some(response));
        }
    }

    #[test]
    fn no_edit_makes_loading_panic(at in 0..VERSION_1.len(), length in 0..8usize, text in r#"[\[\]{}",:\\a0 ]{0,4}"#) {
        let edited = format!("{}{text}{}", &VERSION_1[..at], &VERSION_1[(at + length).min(VERSION_1.len())..]);
        if let Ok(cassette) = load_text(&edited) {
            prop_assert!(cassette.requests().unwrap().all(|request| cassette.answer(&request.unwrap(), 0).is_ok()));
        }
    }
}
