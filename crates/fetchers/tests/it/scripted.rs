//! Paging and proofs, against scripted services.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use alloy_consensus::{SignableTransaction, TxEnvelope, TxLegacy};
use alloy_primitives::{Signature, U256, hex};
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use blake2::{Blake2b, Digest, digest::consts::U32};
use chaintape_core::{
    Fetcher, Headers, HttpRequest, HttpResponse, RpcCall, RpcReply, RpcResult, Transport,
    TransportError,
};
use chaintape_fetchers::{Explorer, SolanaFetcher, SuiFetcher, TronFetcher, latest_diverse};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

type Script = dyn Fn(&HashMap<String, String>, &Value) -> Value + Send + Sync;

/// Answers from the query's parameters and the body.
struct Service(Box<Script>, Mutex<Vec<String>>);

fn service(
    script: impl Fn(&HashMap<String, String>, &Value) -> Value + Send + Sync + 'static,
) -> Arc<Service> {
    Arc::new(Service(Box::new(script), Mutex::default()))
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Service")
    }
}

#[async_trait]
impl Transport for Service {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        calls
            .iter()
            .map(|call| {
                Ok(RpcReply::Result(
                    self.0(&HashMap::new(), &call.params.decode().unwrap()).into(),
                ))
            })
            .collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        self.1.lock().unwrap().push(request.path.clone());
        let query = url::form_urlencoded::parse(
            request
                .path
                .split_once('?')
                .unwrap_or_default()
                .1
                .as_bytes(),
        )
        .into_owned()
        .collect();
        let body = self.0(
            &query,
            &serde_json::from_slice(&request.body).unwrap_or_default(),
        )
        .to_string()
        .into();
        Ok(HttpResponse {
            status: 200,
            headers: Headers::default(),
            body,
        })
    }
}

const ADDRESS: &str = "0xa614f803b6fd780986a42c78ec9c7f77e6ded13c";

/// Transaction `number` is in block `number / 7`. Only number 3 has input.
fn legacy(number: u64) -> Value {
    let tx = TxLegacy {
        nonce: number,
        to: ADDRESS.parse::<alloy_primitives::Address>().unwrap().into(),
        input: vec![1; 4 * usize::from(number == 3)].into(),
        ..TxLegacy::default()
    };
    let mut json = json!(TxEnvelope::from(tx.into_signed(Signature::new(
        U256::from(1),
        U256::from(1),
        false
    ))));
    (json["blockNumber"], json["transactionIndex"]) = (
        json!((number / 7).to_string()),
        json!((number % 7).to_string()),
    );
    json
}

/// An explorer that has `count` transactions, all of them either sent to the address or in its logs.
fn explorer(count: u64, listed_by: &'static str) -> Explorer {
    let all: Vec<_> = (0..count).map(legacy).collect();
    let by_hash: HashMap<_, _> = all
        .iter()
        .map(|tx| (tx["hash"].as_str().unwrap().to_owned(), tx.clone()))
        .collect();
    let script = move |query: &HashMap<String, String>, _: &Value| {
        let number = |name: &str, default: usize| {
            query
                .get(name)
                .and_then(|text| text.parse().ok())
                .unwrap_or(default)
        };
        let up_to = |name: &str| (number(name, 1 << 30) * 7 + 7).min(all.len());
        let rows: Vec<_> = match query["action"].as_str() {
            "eth_getTransactionByHash" => return json!({ "result": by_hash[&query["txhash"]] }),
            "eth_blockNumber" => return json!({ "result": format!("{:#x}", count / 7 + 1000) }),
            action if action != listed_by => Vec::new(),
            "txlist" => all[..up_to("endblock")].iter().rev().collect(),
            _ => all[..up_to("toBlock")]
                .iter()
                .skip(number("fromBlock", 0) * 7)
                .collect(),
        };
        let page: Vec<_> = rows
            .into_iter()
            .skip((number("page", 1) - 1) * number("offset", 0))
            .take(number("offset", 0).min(1000))
            .collect();
        json!({ "status": if page.is_empty() { "0" } else { "1" }, "message": if page.is_empty() { "No records found" } else { "OK" }, "result": page })
    };
    Explorer::new(service(script), 1)
}

#[tokio::test]
async fn an_explorer_is_paged_to_the_newest_transactions_whether_sent_or_logged() {
    for (listed_by, limit, expected) in [
        ("txlist", 1100, 1100),
        ("txlist", 5000, 1200),
        ("getLogs", 10, 10),
        ("getLogs", 1100, 1100),
    ] {
        let found = explorer(1200, listed_by)
            .latest(ADDRESS, limit)
            .await
            .unwrap();
        let numbers = found
            .iter()
            .map(|tx| tx.block.unwrap() * 7 + tx.index.unwrap());
        assert!(
            numbers.eq((0..1200).rev().take(expected)),
            "{listed_by} {limit}"
        );
    }
}

#[tokio::test]
async fn diversity_reaches_back_for_what_is_different() {
    let found = latest_diverse(&explorer(14, "txlist"), ADDRESS, 2)
        .await
        .unwrap();
    assert_eq!(
        found
            .iter()
            .map(|tx| (tx.block, tx.index))
            .collect::<Vec<_>>(),
        [(Some(1), Some(6)), (Some(0), Some(3))]
    );
}

#[tokio::test]
async fn sui_is_paged_backwards() {
    let node = |number: u8| {
        let digest = Blake2b::<U32>::digest([b"TransactionData::", &[number][..]].concat());
        json!({ "digest": bs58::encode(digest).into_string(), "transactionBcs": BASE64.encode([number]) })
    };
    let sui = SuiFetcher::new(service(move |_, body| {
        let end = body["variables"]["before"]
            .as_str()
            .map_or(120, |cursor| cursor.parse().unwrap());
        let wanted = body["variables"]["n"].as_u64().unwrap();
        assert!(wanted <= 50 && body["variables"]["filter"]["function"] == "0x2::coin");
        let start = u8::saturating_sub(end, wanted as u8);
        let page_info = json!({ "hasPreviousPage": start > 0, "startCursor": start.to_string() });
        json!({ "data": { "transactions": { "pageInfo": page_info, "nodes": (start..end).map(node).collect::<Value>() } } })
    }));
    assert!(
        sui.latest("0x2::coin", 500)
            .await
            .unwrap()
            .iter()
            .map(|tx| tx.raw[0])
            .eq((0..120).rev())
    );
}

#[tokio::test]
async fn tron_is_paged_by_fingerprint_with_either_form_of_address() {
    let grid = service(|query, _| {
        let page: u8 = query.get("fingerprint").map_or(0, |fingerprint| {
            fingerprint.strip_prefix("a+&").unwrap().parse().unwrap()
        });
        let row = json!({ "txID": hex::encode(sha2::Sha256::digest([page])), "raw_data_hex": hex::encode([page]), "blockNumber": "5" });
        json!({ "data": [{ "internal_tx_id": "1" }, row], "meta": { "fingerprint": format!("a+&{}", page + 1), "links": { "next": "https://elsewhere.example" } } })
    });
    for address in [
        "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t",
        "41a614f803b6fd780986a42c78ec9c7f77e6ded13c",
        ADDRESS,
    ] {
        assert!(
            TronFetcher::new(grid.clone())
                .latest(address, 3)
                .await
                .unwrap()
                .iter()
                .map(|tx| tx.raw[0])
                .eq(0..3)
        );
    }
    assert!(grid.1.lock().unwrap().iter().all(|path| {
        path.starts_with("/v1/accounts/TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t/transactions?")
    }));
    assert_eq!(
        TronFetcher::new(grid)
            .latest("TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6u", 1)
            .await
            .unwrap_err()
            .kind(),
        "input"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn made_up_bytes_are_never_taken_for_a_solana_transaction(first in prop_oneof![Just(1u8), Just(0x81), any::<u8>()], rest in prop::collection::vec(0..3u8, 0..200)) {
        let raw = [&[first][..], &[9; 64], &rest].concat();
        let solana = SolanaFetcher::new(service(move |_, _| json!({ "slot": 1, "transaction": [BASE64.encode(&raw), "base64"] })));
        let outcome = futures::FutureExt::now_or_never(solana.transaction(&bs58::encode([9; 64]).into_string())).unwrap();
        prop_assert_eq!(outcome.unwrap_err().kind(), "unproven");
    }
}

#[tokio::test]
async fn a_block_of_many_logs_is_paged_and_one_that_times_out_is_no_empty_one() {
    let busy = |times_out: bool| {
        let script = move |query: &HashMap<String, String>, _: &Value| match query["action"]
            .as_str()
        {
            "eth_blockNumber" => json!({ "result": "0x0" }),
            "eth_getTransactionByHash" => {
                json!({ "result": (0..3).map(legacy).find(|tx| tx["hash"] == query["txhash"]) })
            }
            "txlist" => json!({ "status": "0", "message": "No transactions found", "result": [] }),
            _ if times_out => {
                json!({ "status": "0", "message": "NOTOK", "result": "Query Timeout occured" })
            }
            _ => {
                let logs = (0..3).map(legacy).flat_map(|tx| vec![tx; 600]);
                let page: Value = logs
                    .skip((query["page"].parse::<usize>().unwrap() - 1) * 1000)
                    .take(1000)
                    .collect();
                json!({ "status": "1", "result": page })
            }
        };
        Explorer::new(service(script), 1)
    };
    assert_eq!(
        busy(false).latest(ADDRESS, 1).await.unwrap()[0].index,
        Some(2)
    );
    assert_eq!(
        busy(true).latest(ADDRESS, 1).await.unwrap_err().kind(),
        "refused"
    );
}

#[tokio::test]
async fn an_incomplete_list_is_no_list() {
    for reply in [
        json!({ "status": "2", "message": "not yet processed", "result": [] }),
        json!({ "status": "1", "result": null }),
    ] {
        assert!(
            Explorer::new(service(move |_, _| reply.clone()), 1)
                .latest(ADDRESS, 1)
                .await
                .is_err()
        );
    }
    let pages = std::sync::atomic::AtomicUsize::new(0);
    let grid = service(
        move |_, _| match pages.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            0 => json!({ "data": [] }),
            1 => json!({ "data": [], "meta": { "fingerprint": "next" } }),
            _ => json!({ "error": "bad fingerprint" }),
        },
    );
    assert_eq!(
        TronFetcher::new(grid)
            .latest(ADDRESS, 1)
            .await
            .unwrap_err()
            .kind(),
        "refused"
    );
}

/// Blockscout as its documents describe it: it has no `proxy` module, and only one of its two sets of paths.
#[derive(Debug)]
struct Blockscout([&'static str; 2]);

#[async_trait]
impl Transport for Blockscout {
    async fn batch(&self, _: &[RpcCall]) -> Vec<RpcResult> {
        Vec::new()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        let Self([lists, rpc]) = self;
        let path = &request.path;
        let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let (status, result) = match call["method"].as_str() {
            Some("eth_getTransactionByHash")
                if path == rpc && call["params"][0] == legacy(3)["hash"] =>
            {
                (200, legacy(3))
            }
            None if path.starts_with(lists) && path.contains("action=txlist") => {
                (200, json!([legacy(3)]))
            }
            None if path.starts_with(lists) && path.contains("action=getLogs") => (200, json!([])),
            _ => (404, Value::Null),
        };
        Ok(HttpResponse {
            status,
            headers: Headers::default(),
            body: json!({ "result": result }).to_string().into(),
        })
    }
}

#[tokio::test]
async fn blockscout_gives_transactions_hosted_and_as_one_chains_explorer() {
    for paths in [
        ["/v2/api?chain_id=10&", "/10/json-rpc"],
        ["/api?", "/api/eth-rpc"],
    ] {
        let found = Explorer::blockscout(Arc::new(Blockscout(paths)), 10)
            .latest(ADDRESS, 5)
            .await
            .unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|tx| json!(tx.id))),
            [legacy(3)["hash"].clone()]
        );
    }
}
