use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use chaintape_backtest::{BacktestConfig, BacktestReport, Outcome, backtest};
use chaintape_checks::AssertionConfig;
use chaintape_contracts::Artifact;
use chaintape_core::{
    FactSource, HttpRequest, HttpResponse, RpcCall, RpcError, RpcReply, RpcResult, Span, Transport, TransportError,
};
use chaintape_fetchers::RpcHistory;
use chaintape_vcr::Player;
use serde_json::{Value, json};

type Quirk = dyn Fn(&Node, &str, &Value) -> Option<Result<Value, RpcError>> + Send + Sync;

/// The demo cassette, posing as a live node. Its quirk answers first.
#[derive(Clone)]
pub(crate) struct Node {
    player: Arc<Player>,
    quirk: Arc<Quirk>,
    fetched: Arc<Mutex<Vec<u64>>>,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CHAINTAPE_CHECKOUT")).join("fixtures").join(name)
}

pub(crate) fn block_of(quantity: &Value) -> Option<u64> {
    u64::from_str_radix(quantity.as_str()?.strip_prefix("0x")?, 16).ok()
}

pub(crate) fn outcomes(report: &BacktestReport) -> Vec<(u64, usize, Outcome)> {
    report.transactions.iter().map(|row| (row.block, row.index, row.outcome)).collect()
}

impl Node {
    pub(crate) fn new(
        quirk: impl Fn(&Node, &str, &Value) -> Option<Result<Value, RpcError>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            player: Arc::new(Player::open(fixture("vault.vcr.json")).unwrap()),
            quirk: Arc::new(quirk),
            fetched: Arc::default(),
        }
    }

    pub(crate) fn recorded(&self, method: &str, params: &Value) -> Option<Value> {
        self.player.recall(&RpcCall::new(method, params.clone())).ok()?.into_result().ok()?.decode().ok()
    }

    pub(crate) fn receipts(&self) -> Vec<Value> {
        let of_block = |block: u64| self.recorded("eth_getBlockReceipts", &json!([format!("{block:#x}")])).unwrap();
        (4..=12).flat_map(|block| serde_json::from_value::<Vec<Value>>(of_block(block)).unwrap()).collect()
    }

    pub(crate) fn blocks_fetched(&self) -> Vec<u64> {
        let mut blocks = self.fetched.lock().unwrap().clone();
        blocks.sort_unstable();
        // This node has only each block's own state, so carrying it fails and a block is fetched again.
        blocks.dedup();
        blocks
    }

    pub(crate) async fn backtest(&self, span: Span) -> BacktestReport {
        let assertion =
            AssertionConfig::new(&Artifact::load(&fixture("artifacts/VaultSolvency.json")).unwrap(), &[]).unwrap();
        let config =
            BacktestConfig::new("0x5fbdb2315678afecb367f032d93f642f64180aa3".parse().unwrap(), span, assertion);
        backtest(Arc::new(RpcHistory::new(Arc::new(self.clone()))), &config, &|_| {}).await.unwrap()
    }

    fn answer(&self, method: &str, params: &Value) -> Result<Value, RpcError> {
        if method == "eth_getBlockByNumber" && params[1] == true {
            self.fetched.lock().unwrap().extend(block_of(&params[0]));
        }
        (self.quirk)(self, method, params).unwrap_or_else(|| match method {
            "eth_blockNumber" => Ok(json!("0xc")),
            "eth_getBlockByNumber" => Ok(self.recorded(method, &json!([params[0], true])).into()),
            "trace_filter" => Err(RpcError::new(-32601, "method not found")),
            _ => self.recorded(method, params).ok_or_else(|| RpcError::new(-32000, "missing trie node")),
        })
    }
}

#[async_trait]
impl Transport for Node {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let reply = |call: &RpcCall| self.answer(&call.method, &call.params.decode().unwrap());
        calls
            .iter()
            .map(|call| Ok(reply(call).map_or_else(RpcReply::Error, |result| RpcReply::Result(result.into()))))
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
