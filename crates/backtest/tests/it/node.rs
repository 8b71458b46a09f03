//! A scripted node, and the settings that the tests share.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use chaintape_backtest::{
    Address, BacktestConfig, BacktestError, BacktestReport, Outcome, address, backtest,
};
use chaintape_checks::AssertionConfig;
use chaintape_contracts::Artifact;
use chaintape_core::{
    HttpRequest, HttpResponse, RpcCall, RpcError, RpcReply, RpcResult, Span, Transport,
    TransportError,
};
use chaintape_history::History;
use chaintape_vcr::Cassette;
use serde_json::{Value, json};

type Quirk = dyn Fn(&Node, &str, &Value) -> Option<Result<Value, RpcError>> + Send + Sync;

/// The demo cassette, posing as a live node. Its `quirk` may answer a call in the cassette's place.
#[derive(Clone)]
pub(crate) struct Node {
    cassette: Arc<Cassette>,
    quirk: Arc<Quirk>,
    fetched: Arc<Mutex<Vec<u64>>>,
}

pub(crate) const VAULT: Address = address!("0x5fbdb2315678afecb367f032d93f642f64180aa3");

/// A backtest of the vault with the assertion that the theft in block 9 breaks.
pub(crate) fn solvency(span: Span) -> BacktestConfig {
    let artifact = Artifact::load(fixture("artifacts/VaultSolvency.json")).unwrap();
    BacktestConfig::new(VAULT, span, AssertionConfig::new(&artifact, &[]).unwrap())
}

pub(crate) fn live(transport: impl Transport + 'static) -> History {
    History::live(Arc::new(chaintape_history::Node::new(Arc::new(transport))))
}

/// The vault's cassette, which ends with block 12.
pub(crate) fn vault_history() -> History {
    History::from_cassette(fixture("vault.tape")).unwrap()
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CHAINTAPE_CHECKOUT"))
        .join("fixtures")
        .join(name)
}

pub(crate) fn block_of(quantity: &Value) -> Option<u64> {
    u64::from_str_radix(quantity.as_str()?.strip_prefix("0x")?, 16).ok()
}

pub(crate) fn outcomes(report: &BacktestReport) -> Vec<(u64, usize, Outcome)> {
    report
        .transactions
        .iter()
        .map(|row| (row.block, row.index, row.outcome))
        .collect()
}

impl Node {
    pub(crate) fn new(
        quirk: impl Fn(&Node, &str, &Value) -> Option<Result<Value, RpcError>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            cassette: Arc::new(Cassette::load(fixture("vault.vcr.json")).unwrap()),
            quirk: Arc::new(quirk),
            fetched: Arc::default(),
        }
    }

    pub(crate) fn recorded(&self, method: &str, params: &Value) -> Option<Value> {
        self.cassette
            .result_of(&RpcCall::new(method, params.clone()))?
            .decode()
            .ok()
    }

    pub(crate) fn receipts(&self) -> Vec<Value> {
        let of_block = |block: u64| {
            self.recorded("eth_getBlockReceipts", &json!([format!("{block:#x}")]))
                .unwrap()
        };
        (4..=12)
            .flat_map(|block| serde_json::from_value::<Vec<Value>>(of_block(block)).unwrap())
            .collect()
    }

    pub(crate) fn blocks_fetched(&self) -> Vec<u64> {
        let mut blocks = self.fetched.lock().unwrap().clone();
        blocks.sort_unstable();
        blocks
    }

    /// The report, whether or not it is complete.
    pub(crate) async fn backtest(&self, span: Span) -> BacktestReport {
        match self.try_backtest(span).await {
            Ok(report) => {
                assert!(report.is_complete());
                report
            }
            Err(BacktestError::Incomplete(report) | BacktestError::NothingChecked(report)) => {
                *report
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) async fn try_backtest(&self, span: Span) -> Result<BacktestReport, BacktestError> {
        backtest(live(self.clone()), &solvency(span), &|_| {}).await
    }

    fn answer(&self, method: &str, params: &Value) -> Result<Value, RpcError> {
        if method == "eth_getBlockByNumber" && params[1] == true {
            self.fetched.lock().unwrap().extend(block_of(&params[0]));
        }
        // The cassette knows blocks by their numbers.
        let mut params = params.clone();
        if let Some(block) = params
            .as_array_mut()
            .and_then(|params| params.last_mut())
            .filter(|block| block["blockHash"].is_string())
        {
            let is_child = |number: &u64| {
                self.recorded(
                    "eth_getBlockByNumber",
                    &json!([format!("{number:#x}"), true]),
                )
                .unwrap()["parentHash"]
                    == block["blockHash"]
            };
            *block = json!(format!("{:#x}", (4..=12).find(is_child).unwrap() - 1));
        }
        let params = &params;
        (self.quirk)(self, method, params).unwrap_or_else(|| match method {
            "eth_blockNumber" => Ok(json!("0xc")),
            "eth_getBlockByNumber" => Ok(self.recorded(method, &json!([params[0], true])).into()),
            "trace_filter" => Err(RpcError::new(-32601, "method not found")),
            _ => self
                .recorded(method, params)
                .ok_or_else(|| RpcError::new(-32000, "missing trie node")),
        })
    }
}

#[async_trait]
impl Transport for Node {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let reply = |call: &RpcCall| self.answer(&call.method, &call.params.decode().unwrap());
        calls
            .iter()
            .map(|call| {
                Ok(reply(call)
                    .map_or_else(RpcReply::Error, |result| RpcReply::Result(result.into())))
            })
            .collect()
    }

    async fn http(&self, _: &HttpRequest) -> Result<HttpResponse, TransportError> {
        Err(TransportError::Invalid("it speaks only JSON-RPC".into()))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Node")
    }
}
