//! Answers the state reads of a fork that is being recorded, with as few upstream calls as
//! possible.
//!
//! Anvil and Forge first ask for the fork's block, and then for its state, one value at a time.
//! Once the block's hash is known, each read takes the first of these ways:
//!
//! 1. The previous cassette, if it has a block with the same hash, or the history cache. A dev
//!    node's state can be changed under one hash, so there the recorded keys are read again, in
//!    bulk.
//! 2. For a slot, one bulk read that also covers the other waiting slots and their neighbours.
//! 3. For a balance, nonce or code, one `eth_getAccountInfo` that covers all three.
//!
//! A call that none of these answers is forwarded unchanged. After a call that changes state, every
//! call is.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use alloy_primitives::{Address, B256, U64, U256};
use async_trait::async_trait;
use chaintape_core::{
    HttpRequest, HttpResponse, Notifications, RawJson, RpcCall, RpcReply, RpcResult, Transport,
    TransportError,
};
use chaintape_history::{
    BlockId, History, HistorySource, Need, Node, Read, StateKey, StateValue, adjacent_slots,
};
use chaintape_vcr::{Cassette, derive_account, is_write};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use crate::CacheSettings;

/// The most concurrent bulk reads. Slots that are asked for meanwhile are merged into one.
const READS_IN_FLIGHT: usize = 4;
/// The most blocks that are remembered, since a client may fetch any number without forking.
const MAX_BLOCKS: usize = 256;
const BLOCK: &str = "eth_getBlockByNumber";
const INFO: &str = "eth_getAccountInfo";
const PARTS: [&str; 3] = ["eth_getBalance", "eth_getTransactionCount", "eth_getCode"];

/// A transport in front of one upstream, which answers state reads as the module describes.
pub(crate) struct ForkReads {
    live: Arc<dyn Transport>,
    node: Arc<Node>,
    history: History,
    /// The endpoint's path in a cassette.
    path: String,
    earlier: Arc<Cassette>,
    cache: Option<CacheSettings>,
    blocks: Mutex<Vec<Arc<Block>>>,
    /// The replies to calls that Foundry repeats for each fork.
    constants: Mutex<HashMap<String, RpcReply>>,
    read_permits: Semaphore,
    has_written: AtomicBool,
    lacks_bulk_reads: AtomicBool,
    lacks_account_info: AtomicBool,
}

/// A block that the client has asked for.
struct Block {
    id: BlockId,
    /// Whether the previous cassette has a block with the same hash.
    is_recorded: bool,
    /// Whether that cassette's answers can be used without asking the node.
    is_trusted: OnceCell<bool>,
    values: Mutex<HashMap<StateKey, StateValue>>,
    infos: Mutex<HashMap<Address, Arc<OnceCell<Option<RawJson>>>>>,
    contracts: Mutex<HashSet<Address>>,
    /// The slots that wait for the next bulk read, and the cell that is set when it is done.
    waiting: Mutex<(Vec<StateKey>, Arc<OnceCell<()>>)>,
}

/// Returns the state key that a call reads, and its block parameter.
fn state_read(call: &RpcCall) -> Option<(StateKey, Value)> {
    let is_of_account = call.method == INFO || PARTS.contains(&&*call.method);
    match &*call.method {
        "eth_getStorageAt" => call
            .params
            .decode()
            .ok()
            .map(|(address, slot, at)| (StateKey::Slot(address, slot), at)),
        _ if is_of_account => call
            .params
            .decode()
            .ok()
            .map(|(address, at)| (StateKey::Account(address), at)),
        _ => None,
    }
}

fn is_from_foundry(call: &RpcCall) -> bool {
    call.headers
        .get("user-agent")
        .is_some_and(|agent| agent.starts_with("foundry"))
}

fn id_in(block: &RawJson) -> Option<BlockId> {
    #[derive(serde::Deserialize)]
    struct Header {
        number: U64,
        hash: B256,
    }
    block.decode().ok().map(|Header { number, hash }| BlockId {
        number: number.to(),
        hash,
    })
}

impl Block {
    fn is_named_by(&self, at: &Value) -> bool {
        let name = at
            .get("blockHash")
            .or(at.get("blockNumber"))
            .unwrap_or(at)
            .as_str()
            .unwrap_or_default();
        name == format!("{:#x}", self.id.number) || name.parse() == Ok(self.id.hash)
    }

    fn word(&self, key: StateKey) -> Option<RawJson> {
        let StateValue::Word(word) = *self.values.lock().get(&key)? else {
            return None;
        };
        Some(json!(B256::from(word)).into())
    }
}

impl ForkReads {
    pub(crate) fn new(
        name: &str,
        live: Arc<dyn Transport>,
        earlier: Arc<Cassette>,
        cache: Option<CacheSettings>,
    ) -> Self {
        let node = Arc::new(Node::new(live.clone()));
        Self {
            history: History::live(node.clone()),
            path: if name.is_empty() {
                String::new()
            } else {
                format!("/@{name}")
            },
            blocks: Mutex::default(),
            constants: Mutex::default(),
            read_permits: Semaphore::new(READS_IN_FLIGHT),
            has_written: AtomicBool::new(false),
            lacks_bulk_reads: AtomicBool::new(false),
            lacks_account_info: AtomicBool::new(false),
            live,
            node,
            earlier,
            cache,
        }
    }

    fn recorded(&self, call: &RpcCall) -> Option<RawJson> {
        let result = |call: &RpcCall| {
            self.earlier.result_of(&RpcCall {
                path: self.path.clone(),
                ..call.clone()
            })
        };
        result(call).or_else(|| derive_account(call, &result))
    }

    /// Remembers a block, or a reply that Foundry will ask for again.
    fn remember(&self, call: &RpcCall, reply: &RpcReply) {
        let RpcReply::Result(result) = reply else {
            return;
        };
        let id = (call.method == BLOCK && call.params.as_str().contains("\"0x"))
            .then(|| id_in(result))
            .flatten();
        if is_from_foundry(call) && (id.is_some() || call.method == "eth_chainId") {
            self.constants
                .lock()
                .insert(call.to_string(), reply.clone());
        }
        let mut blocks = self.blocks.lock();
        if let Some(id) = id.filter(|id| blocks.iter().all(|known| known.id != *id)) {
            let is_recorded = self.recorded(call).and_then(|block| id_in(&block)) == Some(id);
            blocks.retain(|known| known.id.number != id.number);
            if blocks.len() >= MAX_BLOCKS {
                blocks.remove(0);
            }
            blocks.push(Arc::new(Block {
                id,
                is_recorded,
                is_trusted: OnceCell::new(),
                values: Mutex::default(),
                infos: Mutex::default(),
                contracts: Mutex::default(),
                waiting: Mutex::default(),
            }));
        }
    }

    async fn fetch(&self, block: &Block, keys: impl Iterator<Item = (StateKey, Need)>) {
        let mut seen = HashSet::new();
        let new =
            keys.filter(|(key, _)| !block.values.lock().contains_key(key) && seen.insert(*key));
        let reads: Vec<_> = new
            .map(|(key, need)| Read {
                after: block.id,
                key,
                need,
            })
            .collect();
        let values = self.history.read(&reads).await;
        block.values.lock().extend(
            reads
                .iter()
                .zip(values)
                .filter_map(|(read, value)| Some((read.key, value.ok()?))),
        );
    }

    /// Loads what is known of a block's state. Returns whether the previous cassette's answers can
    /// be used without asking the node.
    async fn prepare(&self, block: &Block) -> bool {
        let cached = match &self.cache {
            Some(cache) => {
                cache
                    .history(self.node.clone())
                    .await
                    .cached_slots(block.id)
                    .await
            }
            None => Vec::new(),
        };
        if (!block.is_recorded && cached.is_empty()) || !self.node.is_dev_node().await {
            block.values.lock().extend(cached);
            return block.is_recorded;
        }
        let calls = self
            .earlier
            .calls()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|call| call.path == self.path);
        let reads = calls
            .filter_map(|call| state_read(&call))
            .filter(|(_, at)| block.is_named_by(at));
        let keys: Vec<_> = reads.map(|(key, _)| (key, Need::Guess)).collect();
        self.fetch(block, keys.into_iter()).await;
        false
    }

    async fn slot(&self, block: &Block, key: StateKey) -> Option<RawJson> {
        if block.word(key).is_none() && !self.lacks_bulk_reads.load(Relaxed) {
            let done = {
                let (keys, done) = &mut *block.waiting.lock();
                keys.push(key);
                done.clone()
            };
            let read = async || {
                tokio::task::yield_now().await;
                let _permit = self.read_permits.acquire().await;
                let (keys, _) = std::mem::take(&mut *block.waiting.lock());
                let mut reads: Vec<_> = keys.iter().map(|&key| (key, Need::Guess)).collect();
                for key in keys {
                    let StateKey::Slot(address, slot) = key else {
                        continue;
                    };
                    let spares =
                        adjacent_slots(address, slot, block.contracts.lock().insert(address));
                    reads.extend(spares.map(|key| (key, Need::Opportunistic)));
                }
                self.fetch(block, reads.into_iter()).await;
                self.lacks_bulk_reads
                    .store(!self.node.reads_in_bulk(), Relaxed);
            };
            done.get_or_init(read).await;
        }
        block.word(key)
    }

    /// An account as `eth_getAccountInfo` gives it.
    async fn account(&self, block: &Block, address: Address, call: RpcCall) -> Option<RawJson> {
        let read_again = block
            .values
            .lock()
            .get(&StateKey::Account(address))
            .cloned()
            .filter(|_| block.is_recorded);
        if let (Some(StateValue::Account(now)), Some(recorded)) = (read_again, self.recorded(&call))
        {
            let (balance, code) = now
                .map(|account| (account.balance, account.code))
                .unwrap_or((U256::ZERO, Default::default()));
            let fields: Value = recorded.decode().ok()?;
            if (&fields["balance"], &fields["code"]) == (&json!(balance), &json!(code)) {
                return Some(recorded);
            }
        }
        let ask = async || {
            let reply = self.live.call(call).await.ok()?.into_result();
            reply
                .inspect_err(|_| self.lacks_account_info.store(true, Relaxed))
                .ok()
        };
        let info = block.infos.lock().entry(address).or_default().clone();
        if self.lacks_account_info.load(Relaxed) {
            None
        } else {
            info.get_or_init(ask).await.clone()
        }
    }

    /// Returns the gas price of the previous recording, if that was of a fork at a fixed block. The
    /// current price fits that block no better, and would change the cassette each time.
    fn pinned_gas_price(&self, call: &RpcCall) -> Option<RpcReply> {
        let calls = || {
            self.earlier
                .calls()
                .into_iter()
                .flatten()
                .flatten()
                .filter(|call| call.path == self.path)
        };
        let moves = |call: RpcCall| {
            call.method == "eth_blockNumber"
                || ["latest", "pending"]
                    .iter()
                    .any(|tag| call.params.as_str().contains(tag))
        };
        let is_pinned = |_: &RawJson| {
            is_from_foundry(call) && calls().any(|call| call.method == BLOCK) && !calls().any(moves)
        };
        self.recorded(call).filter(is_pinned).map(RpcReply::Result)
    }

    /// Returns the reply to a call, or `None` if the call must be forwarded.
    async fn answer(&self, call: &RpcCall) -> Option<RpcReply> {
        if call.method == "eth_gasPrice" {
            return self.pinned_gas_price(call);
        }
        let Some((key, at)) = state_read(call) else {
            return self.constants.lock().get(&call.to_string()).cloned();
        };
        let block = self
            .blocks
            .lock()
            .iter()
            .rfind(|block| block.is_named_by(&at))?
            .clone();
        let is_trusted = *block.is_trusted.get_or_init(|| self.prepare(&block)).await;
        let result = match (is_trusted.then(|| self.recorded(call)).flatten(), key) {
            (Some(recorded), _) => recorded,
            (None, StateKey::Account(address)) => {
                let info = self
                    .account(
                        &block,
                        address,
                        RpcCall {
                            method: INFO.into(),
                            ..call.clone()
                        },
                    )
                    .await?;
                if call.method == INFO {
                    info
                } else {
                    derive_account(call, &|_| Some(info.clone()))?
                }
            }
            (None, key) => self.slot(&block, key).await?,
        };
        Some(RpcReply::Result(result))
    }
}

#[async_trait]
impl Transport for ForkReads {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        self.has_written
            .fetch_or(calls.iter().any(|call| is_write(&call.method)), Relaxed);
        if self.has_written.load(Relaxed)
            || calls.iter().any(|call| !["", "/"].contains(&&*call.path))
        {
            return self.live.batch(calls).await;
        }
        let answers = join_all(
            calls
                .iter()
                .map(|call| self.answer(call))
                .collect::<Vec<_>>(),
        )
        .await;
        let open = calls
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.is_none());
        let open: Vec<_> = open.map(|(call, _)| call.clone()).collect();
        let results = self.live.batch(&open).await;
        open.iter()
            .zip(&results)
            .for_each(|(call, result)| result.iter().for_each(|reply| self.remember(call, reply)));
        let mut results = results.into_iter();
        answers
            .into_iter()
            .filter_map(|answer| answer.map(Ok).or_else(|| results.next()))
            .collect()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        self.live.http(request).await
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        self.live.subscribe(call).await
    }
}

impl fmt::Debug for ForkReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.live.fmt(f)
    }
}
