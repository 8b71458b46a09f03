//! The fetchers on captured replies, and on a real node.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

use crate::{
    common::{Run, chaintape, column, line, run, word},
    shared,
};

fn captured(name: &str) -> Value {
    serde_json::from_slice(&fs::read(shared().path(&format!("data/{name}.json"))).unwrap()).unwrap()
}

/// Answers with the first reply whose marker is in the request's URL or body.
async fn serving(replies: &[(&str, Value)]) -> MockServer {
    let (server, replies): (_, Vec<_>) = (
        MockServer::builder().start().await,
        replies
            .iter()
            .map(|(marker, reply)| (marker.to_string(), reply.clone()))
            .collect(),
    );
    let respond = move |request: &Request| {
        let reply_to = |asked: String| {
            replies
                .iter()
                .find(|(marker, _)| asked.contains(marker))
                .map_or(json!({ "result": null }), |(_, reply)| reply.clone())
        };
        let with_id = |call: &Value| json!({ "id": call["id"], "result": reply_to(call.to_string())["result"] });
        ResponseTemplate::new(200)
            .insert_header("retry-after", "0")
            .set_body_json(match request.body_json().unwrap_or_default() {
                Value::Array(calls) => calls.iter().map(with_id).collect(),
                body => reply_to(format!("{} {body}", request.url)),
            })
    };
    Mock::given(any())
        .respond_with(respond)
        .mount(&server)
        .await;
    server
}

async fn fetch(arguments: &str, replies: &[(&str, Value)]) -> Run {
    let server = serving(replies).await;
    let keys = [
        "ETHERSCAN_API_KEY",
        "BLOCKSCOUT_API_KEY",
        "HELIUS_API_KEY",
        "TRONGRID_API_KEY",
    ]
    .map(|name| (name, "CANARY-key"));
    let run = run(line(&format!(
        "fetch {arguments} --json --api-url {}",
        server.uri()
    ))
    .envs(keys))
    .never_says("CANARY");
    let first = &server.received_requests().await.unwrap()[0];
    let has_key = first.url.as_str().contains("key=CANARY-key")
        || first.headers.contains_key("tron-pro-api-key");
    assert_eq!(
        has_key,
        arguments.contains("--provider") || arguments.starts_with("tron")
    );
    run
}

fn only(run: Run) -> Value {
    run.exits(0).json()["transactions"][0].take()
}

fn kind(run: Run, code: i32) -> Value {
    run.exits(code).json()["error"]["kind"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn solana_replies_give_proven_transactions_of_every_version() {
    let mut failed = captured("solana/block_entry_v0_jupiter_failed");
    failed["slot"] = json!(361_774_429);
    let failed_id = bs58::encode(
        &BASE64
            .decode(failed["transaction"][0].as_str().unwrap())
            .unwrap()[1..65],
    )
    .into_string();
    let jupiter =
        "494hTE5gUFKQ3tLkn8nwCNv8zyj7kSshU4FcEhta3916ShJNkvn7mkD8PD2pCtbMhzBfxkokpaNJLKs8g8L2PLMu";
    for (reply, id, version, status) in [
        (
            captured("solana/tx_legacy_base64"),
            "4Dj8Xbs7L6z7pbNp5eGZXLmYZLwePPRVTfunjx2EWDc4nwtVYRq4YqduiFKXR23cGqmbF6LHoubGnKa7gCozstGF",
            "legacy",
            "success",
        ),
        (
            captured("solana/tx_v0_jupiter_base64"),
            jupiter,
            "v0",
            "success",
        ),
        (
            captured("solana/tx_v1_base64"),
            "3t48h6LEnU4hnJ7onjhRGmLyE3BPLqEXpv917qFZo9EPRsVBioxH7gxdnC6sqvJVCpzBpkbaJvxdLiPH7e2wptFY",
            "v1",
            "success",
        ),
        (json!({ "result": failed }), &failed_id, "v0", "failed"),
    ] {
        let result = &reply["result"];
        let arguments = format!("solana --provider helius --tx {id}");
        let tx = only(fetch(&arguments, &[("", reply.clone())]).await);
        assert_eq!(
            json!([tx["raw"], tx["block"], tx["version"], tx["status"]]),
            json!([result["transaction"][0], result["slot"], version, status])
        );
        assert!(
            version != "v0"
                || tx["details"]["loadedAddresses"] == result["meta"]["loadedAddresses"]
        );

        let mut forged = reply.clone();
        let mut raw = BASE64.decode(tx["raw"].as_str().unwrap()).unwrap();
        raw[100] ^= 1;
        forged["result"]["transaction"][0] = json!(BASE64.encode(raw));
        assert_eq!(
            kind(fetch(&arguments, &[("", forged)]).await, 4),
            "unproven"
        );
    }
    let by_id = format!("solana --tx {jupiter}");
    assert_eq!(
        kind(
            fetch(&by_id, &[("", captured("solana/tx_not_found"))]).await,
            2
        ),
        "unknownId"
    );
    assert_eq!(
        kind(
            fetch(
                &by_id,
                &[("", captured("solana/error_unsupported_version"))]
            )
            .await,
            4
        ),
        "refused"
    );
    // The listed transactions were not captured, so another stands in, and is seen not to be the first of them.
    for page in ["solana/signatures_page", "solana/signatures_jupiter_failed"].map(captured) {
        let first = page["result"][0]["signature"].as_str().unwrap().to_owned();
        let replies = [
            ("getSignaturesForAddress", page),
            ("getTransaction", captured("solana/tx_v0_jupiter_base64")),
        ];
        fetch(
            "solana --address JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4",
            &replies,
        )
        .await
        .exits(4)
        .says(&format!("gave for {first} are not"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sui_replies_give_proven_transactions() {
    let mut samples = Vec::new();
    for (name, digest, length) in [
        (
            "swap_a2b",
            "3E19UPqePyyZJzqUqqooLxWmgQ24GyQihaZfphe7z7Fb",
            576,
        ),
        (
            "swap_b2a",
            "9dHrd7wpBDR9HqqLARwrQMtAKdeRGDt7sbideqc9qzUp",
            517,
        ),
        (
            "collect_fee",
            "C9tNb8xdaYdmuK7eURLGrMxPCqp9yUsABDV2GwNJ46o1",
            2142,
        ),
    ] {
        let signed = BASE64
            .decode(
                fs::read_to_string(shared().path(&format!("data/sui/mainnet_cetus_{name}.b64")))
                    .unwrap()
                    .trim(),
            )
            .unwrap();
        samples.push(json!({ "digest": digest, "transactionBcs": BASE64.encode(&signed[4..4 + length]), "effects": { "status": "SUCCESS" } }));
    }
    let multi = &captured("sui/graphql_multiget_bcs")["data"];
    samples.extend((0..2).map(|at| json!({ "digest": multi["multiGetTransactionEffects"][at]["digest"], "transactionBcs": multi["multiGetTransactions"][at]["transactionBcs"] })));
    let page_info =
        &captured("sui/graphql_transactions_by_function")["data"]["package_P1"]["pageInfo"];
    let page = json!({ "data": { "transactions": { "pageInfo": page_info, "nodes": samples } } });
    let found = fetch("sui --address 0x2", &[("", page)])
        .await
        .exits(0)
        .says("::swap_a2b")
        .json()["transactions"]
        .take();
    assert!(
        column(&found, "raw")
            .iter()
            .rev()
            .eq(samples.iter().map(|sample| &sample["transactionBcs"]))
    );

    let by_id = format!("sui --tx {}", samples[0]["digest"]);
    assert_eq!(
        kind(
            fetch(
                &by_id,
                &[("", json!({ "data": { "transaction": samples[1] } }))]
            )
            .await,
            4
        ),
        "unproven"
    );
    assert_eq!(
        kind(
            fetch(&by_id, &[("", captured("sui/graphql_not_found"))]).await,
            2
        ),
        "unknownId"
    );
    fetch(
        "sui --address 0x2",
        &[("", captured("sui/graphql_error_filter"))],
    )
    .await
    .exits(4)
    .says("At most one of");
    fetch(&by_id, &[("", captured("sui/jsonrpc_error_retired"))])
        .await
        .exits(4)
        .says("give the URL of Sui's GraphQL");
}

#[tokio::test(flavor = "multi_thread")]
async fn tron_replies_give_proven_transactions() {
    for name in [
        "tx_trc20_usdt_transfer",
        "tx_trx_transfer",
        "tx_freeze_energy",
    ] {
        let reply = captured(&format!("tron/{name}"));
        let replies = [
            ("gettransactionbyid", reply.clone()),
            ("infobyid", captured("tron/txinfo_trx_transfer")),
        ];
        let tx = only(fetch(&format!("tron --tx {}", reply["txID"]), &replies).await);
        assert_eq!(
            json!([tx["raw"], tx["block"], tx["time"], tx["status"]]),
            json!([reply["raw_data_hex"], 75_772_270, 1_757_976_723, "success"])
        );
    }
    let first = captured("tron/account_transactions_page");
    let rest = ["tron/account_row_trc10", "tron/account_row_no_timestamp"].map(captured);
    let replies = [
        (
            "fingerprint=4CwRecxbH99",
            json!({ "data": rest, "meta": {} }),
        ),
        ("", first.clone()),
    ];
    let found = fetch(
        "tron --address TM1zzNDZD2DPASbKcgdVoTYhfmYgtfwx9R --limit 30",
        &replies,
    )
    .await
    .exits(0)
    .json();
    assert_eq!(
        column(&found["transactions"], "id"),
        [column(&first["data"], "txID"), column(&json!(rest), "txID")].concat()
    );
    // A row of 2019 has no block number.
    let mut old = first["data"][0].clone();
    old.as_object_mut().unwrap().remove("blockNumber");
    let server = serving(&[("", json!({ "data": [old] }))]).await;
    let words = format!(
        "fetch tron --address TM1zzNDZD2DPASbKcgdVoTYhfmYgtfwx9R --api-url {}",
        server.uri()
    );
    run(&mut line(&words))
        .exits(0)
        .says("confirmed, 2020-")
        .never_says("pending");
    assert_eq!(
        kind(
            fetch(&format!("tron --tx {:064}", 1), &[("", json!({}))]).await,
            2
        ),
        "unknownId"
    );
    assert_eq!(
        kind(
            fetch(
                &format!("tron --tx {:064}", 1),
                &[("", captured("tron/tx_trx_transfer"))]
            )
            .await,
            4
        ),
        "unproven"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn explorer_replies_give_proven_transactions_and_four_different_kinds_of_nothing() {
    let explorer = |name: &str| captured(&format!("etherscan/{name}"));
    for (name, version) in [
        ("eip1559", "eip1559"),
        ("legacy_pre155", "legacy"),
        ("eip7702", "eip7702"),
    ] {
        let reply = explorer(&format!("proxy_tx_{name}"));
        let tx = only(
            fetch(
                &format!(
                    "ethereum --provider etherscan --tx {}",
                    reply["result"]["hash"]
                ),
                &[("ByHash", reply.clone())],
            )
            .await,
        );
        assert_eq!(
            json!([tx["id"], tx["version"]]),
            json!([reply["result"]["hash"], version])
        );
    }
    let list = "ethereum --address 0x6e15887E2CEC81434C16D587709f64603b39b545 --provider";
    // Only the second row's transaction was captured.
    let mut rows = explorer("txlist_3_rows");
    rows["result"].as_array_mut().unwrap().truncate(2);
    let replies = [
        ("txlist", rows),
        ("ByHash", explorer("proxy_tx_eip1559")),
        ("", explorer("txlist_empty")),
    ];
    let tx = only(fetch(&format!("{list} etherscan --limit 1"), &replies).await);
    assert_eq!(
        json!([
            tx["block"],
            tx["index"],
            tx["time"],
            tx["status"],
            tx["calls"]
        ]),
        json!([14_051_483, 125, 1_642_802_735, "success", ["0xa9059cbb"]])
    );
    fetch(
        &format!("{list} blockscout"),
        &[("txlist", explorer("blockscout_txlist"))],
    )
    .await
    .says("knows no transaction 0xfaa51ffecb");

    let list = format!("{list} etherscan");
    assert_eq!(
        kind(fetch(&list, &[("", explorer("txlist_empty"))]).await, 3),
        Value::Null
    );
    assert_eq!(
        kind(
            fetch(
                &format!("ethereum --provider etherscan --tx 0x{:064}", 1),
                &[]
            )
            .await,
            2
        ),
        "unknownId"
    );
    assert_eq!(
        kind(fetch(&list, &[("", explorer("error_rate_limit"))]).await, 4),
        "rateLimited"
    );
    assert_eq!(
        kind(fetch(&list, &[("", explorer("error_paid_chain"))]).await, 4),
        "refused"
    );
    assert_eq!(
        kind(fetch(&list, &[("", explorer("error_overloaded"))]).await, 4),
        "unavailable"
    );

    let abi_of =
        "ethereum --provider etherscan --abi-of 0x5a464C28D19848f44199D003BeF5ecc87d090F87";
    let abi: Value = serde_json::from_str(explorer("getabi")["result"].as_str().unwrap()).unwrap();
    assert_eq!(
        fetch(abi_of, &[("", explorer("getabi"))])
            .await
            .exits(0)
            .json(),
        abi
    );
    fetch(abi_of, &[("", explorer("getabi_unverified"))])
        .await
        .exits(3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_explorers_abi_decodes_a_trace_and_is_recorded_with_it() {
    let anvil = xtask::Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let vault = anvil.deploy("Vault").unwrap();
    anvil
        .mine(&[xtask::Tx::call(0, &vault, "withdraw(uint256)", &["5"]).unwrap()])
        .unwrap();
    let artifact: Value =
        serde_json::from_slice(&fs::read(xtask::solidity::artifact("Vault")).unwrap()).unwrap();
    let explorer = serving(&[(
        "chainid=31337",
        json!({ "status": "1", "result": artifact["abi"].to_string() }),
    )])
    .await;
    let replay = format!(
        "replay --from-block 2 --to-block 2 --trace --explorer etherscan --cassette {}",
        word(folder.path().join("c.json"))
    );
    let live = chaintape(&format!(
        "{replay} --mode record --rpc-url {} --api-url {}",
        anvil.url,
        explorer.uri()
    ))
    .exits(0)
    .says("withdraw(5)");
    drop((anvil, explorer));
    assert_eq!(
        chaintape(&replay).exits(0).says("balance too low").stdout,
        live.stdout
    );
}

#[test]
fn a_pool_behind_routers_is_found_on_a_node_with_or_without_traces() {
    let chain = shared().dex_chain(10).unwrap();
    let newest = |url: &str| {
        let found = chaintape(&format!(
            "fetch ethereum --address {} --limit 40 --json --rpc-url {url}",
            chain.manifest["target"]
        ))
        .exits(0)
        .json();
        column(&found["transactions"], "id")
    };
    let expected = |is_seen: fn(&&Value) -> bool| {
        let touching = chain.manifest["touching"].as_array().unwrap().iter().rev();
        touching
            .filter(is_seen)
            .take(40)
            .map(|tx| tx["hash"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(newest(&chain.node.url), expected(|_| true));
    let provider = shared()
        .provider(
            &chain.node.url,
            &["--deny", "trace_", "--max-log-range", "2"],
        )
        .unwrap();
    assert_eq!(
        newest(&provider.url),
        expected(|tx| tx["targetEmitsLog"] == true || tx["direct"] == true)
    );
}
