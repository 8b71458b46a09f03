//! The fetchers on what was recorded from local nodes, as it is and with forged answers.

use std::{fs, sync::Arc};

use alloy_primitives::keccak256;
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chaintape_core::{
    Fetcher, HttpRequest, HttpResponse, RpcCall, RpcReply, RpcResult, Status, Transport,
    TransportError,
};
use chaintape_fetchers::{EvmFetcher, SolanaFetcher};
use serde_json::{Value, json};

const VAULT: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
const THEFT: &str = "0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091";
const PAYER: &str = "GyGKxMyg1p9SsHfm15MkNUu1u9TN2JtTspcdmrtGUdse";

/// A node that answers from the interactions of a cassette, and with `null` to anything else.
#[derive(Debug)]
struct Recorded(Vec<Value>);

impl Recorded {
    fn load(name: &str) -> Self {
        let path = format!("{}/fixtures/{name}.vcr.json", env!("CHAINTAPE_CHECKOUT"));
        let mut cassette: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        Self(serde_json::from_value(cassette["interactions"].take()).unwrap())
    }

    /// The same, with each result of this method changed.
    fn forging(mut self, method: &str, forge: impl Fn(&mut Value)) -> Self {
        for interaction in &mut self.0 {
            if interaction["request"]["method"] == method {
                forge(&mut interaction["response"]["result"]);
            }
        }
        self
    }
}

#[async_trait]
impl Transport for Recorded {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let answer = |call: &RpcCall| {
            let request = json!({ "method": call.method, "params": call.params });
            let found = self.0.iter().find(|own| own["request"] == request);
            let result = found.map_or(Value::Null, |own| own["response"]["result"].clone());
            Ok(RpcReply::Result(result.into()))
        };
        calls.iter().map(answer).collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        panic!("a node has no path {}", request.path)
    }
}

#[tokio::test]
async fn a_contracts_transactions_come_newest_first_with_those_through_other_contracts() {
    let node = EvmFetcher::new(Arc::new(Recorded::load("vault-transactions")));
    let found = node.latest(VAULT, 50).await.unwrap();
    // The vault is deployed in block 1. Blocks 5 and 8 reach it through a router.
    assert_eq!(
        Vec::from_iter(found.iter().map(|tx| tx.block.zip(tx.index).unwrap())),
        [
            (12, 0),
            (11, 1),
            (9, 2),
            (9, 1),
            (9, 0),
            (8, 0),
            (7, 1),
            (7, 0),
            (5, 1),
            (4, 1),
            (4, 0),
            (1, 0)
        ]
    );
    for tx in &found {
        assert_eq!(keccak256(&tx.raw).to_string(), tx.id);
        let overdraws = tx.block.zip(tx.index) == Some((7, 1));
        assert_eq!(tx.status, Status::from(Some(!overdraws)));
    }
    let theft = node.transaction(THEFT).await.unwrap();
    assert_eq!(theft, found[3]);
    assert_eq!(
        theft.calls,
        [&keccak256("steal(address)").to_string()[..10]]
    );
}

#[tokio::test]
async fn an_evm_transaction_that_is_forged_unknown_or_misspelt_is_an_error_of_its_own_kind() {
    let forged = Recorded::load("vault-transactions")
        .forging("eth_getTransactionByHash", |tx| tx["value"] = json!("0x1"));
    let node = EvmFetcher::new(Arc::new(forged));
    for (id, kind) in [
        (THEFT, "unproven"),
        (&format!("0x{:064}", 1), "unknownId"),
        (&THEFT[..65], "input"),
    ] {
        assert_eq!(node.transaction(id).await.unwrap_err().kind(), kind);
    }
    assert_eq!(node.latest(VAULT, 50).await.unwrap_err().kind(), "unproven");
}

#[tokio::test]
async fn a_node_of_another_chain_is_refused() {
    let on = |chain_id| {
        let mut node = Recorded::load("vault-transactions");
        node.0.push(json!({ "request": { "method": "eth_chainId", "params": [] }, "response": { "result": "0x7a69" } }));
        EvmFetcher::new(Arc::new(node)).on_chain(Some(chain_id))
    };
    assert_eq!(on(31337).transaction(THEFT).await.unwrap().id, THEFT);
    for error in [
        on(1).transaction(THEFT).await.unwrap_err(),
        on(1).latest(VAULT, 50).await.unwrap_err(),
    ] {
        assert!(
            error.to_string().contains("of chain 31337, not 1"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn solana_transfers_come_newest_first_in_either_wire_form() {
    let node = SolanaFetcher::new(Arc::new(Recorded::load("payments")));
    let found = node.latest(PAYER, 10).await.unwrap();
    // The system program's instruction ends with its lamports. A v0 message then counts its lookup tables.
    let sent = [
        ("legacy", 600_000_000_u64, &[][..]),
        ("v0", 500_000_000, &[0]),
        ("legacy", 400_000_000, &[]),
    ];
    assert_eq!(found.len(), sent.len());
    for (tx, (version, lamports, lookups)) in found.iter().zip(sent) {
        assert_eq!(tx.version, version);
        assert!(
            tx.raw
                .ends_with(&[&lamports.to_le_bytes(), lookups].concat())
        );
        assert_eq!(bs58::encode(&tx.raw[1..65]).into_string(), tx.id);
        assert_eq!(tx.details["feePayer"], PAYER);
    }
}

#[tokio::test]
async fn a_solana_transaction_with_another_amount_or_a_further_byte_is_unproven() {
    let forgeries: [fn(&mut Vec<u8>); 2] = [|raw| raw[210] ^= 1, |raw| raw.push(0)];
    for forge in forgeries {
        let node = Recorded::load("payments").forging("getTransaction", |confirmed| {
            let encoded = &mut confirmed["transaction"][0];
            let mut raw = BASE64.decode(encoded.as_str().unwrap()).unwrap();
            forge(&mut raw);
            *encoded = json!(BASE64.encode(raw));
        });
        let error = SolanaFetcher::new(Arc::new(node))
            .latest(PAYER, 10)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), "unproven");
    }
}
