//! The blocks that a package gets, held against the node that they were built from.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use alloy_primitives::{B256, U256, hex};
use chaintape_protocol::{
    EthCall, IndexError, Indexer, Options, Stage, TestFile,
    pb::{
        ethereum::{BigInt, Block},
        tycho::BlockChanges,
    },
};
use chaintape_runner::{Source, StoredComponents, Upstream, Upstreams};
use chaintape_store::Store;
use serde_json::json;

use crate::shared;

struct Keeper(Arc<Mutex<Block>>);

impl Indexer for Keeper {
    fn fingerprint(&self) -> B256 {
        B256::ZERO
    }

    fn initial_block(&self) -> u64 {
        0
    }

    fn index(&mut self, block: &Block, _: EthCall) -> Result<BlockChanges, IndexError> {
        *self.0.lock().unwrap() = block.clone();
        Ok(BlockChanges::default())
    }
}

/// What the block's changes leave in each slot, and with no slot in each balance. Each must begin where the last ended.
async fn final_values(url: &str, number: u64) -> HashMap<(String, Option<String>), U256> {
    let upstream = Upstreams::default()
        .connect(&Upstream {
            url: Some(url.into()),
            ..Upstream::default()
        })
        .unwrap();
    let history = Source::Live {
        upstream,
        explorer: None,
        cache: None,
    }
    .open()
    .await
    .unwrap()
    .history();
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new(
        history,
        Arc::new(StoredComponents(
            Store::open(folder.path().join("db").to_str().unwrap())
                .await
                .unwrap(),
        )),
    );
    let file = TestFile::load(
        &xtask::root().join("fixtures/protocol/integration_test_adapter.tycho.yaml"),
    )
    .unwrap();
    let kept = Arc::default();
    let report = chaintape_protocol::run(
        &file,
        &file.full(Some(number), Some(number)),
        Box::new(Keeper(Arc::clone(&kept))),
        &options,
    )
    .await;
    assert_eq!(report.stage, Stage::Compare, "{report}");
    let mut changes = Vec::new();
    let amount =
        |number: &Option<BigInt>| U256::from_be_slice(&number.clone().unwrap_or_default().bytes);
    for tx in &kept.lock().unwrap().transaction_traces {
        let mut logs = Vec::new();
        // Fees are with the first call, and stand even if that fails.
        for (call, has_survived) in tx.calls.iter().map(|call| (call, !call.state_reverted)) {
            logs.extend(call.logs.iter().filter(|_| has_survived).cloned());
            changes.extend(
                call.storage_changes
                    .iter()
                    .filter(|_| has_survived)
                    .map(|change| {
                        let [old, new] = [&change.old_value, &change.new_value]
                            .map(|word| U256::from_be_slice(word));
                        (
                            change.ordinal,
                            (
                                hex::encode_prefixed(&change.address),
                                Some(hex::encode_prefixed(&change.key)),
                            ),
                            old,
                            new,
                        )
                    }),
            );
            let balances = call
                .balance_changes
                .iter()
                .filter(|change| has_survived || change.reason != 5);
            changes.extend(balances.map(|change| {
                (
                    change.ordinal,
                    (hex::encode_prefixed(&change.address), None),
                    amount(&change.old_value),
                    amount(&change.new_value),
                )
            }));
        }
        logs.sort_by_key(|log| log.ordinal);
        assert_eq!(logs, tx.receipt.as_ref().unwrap().logs);
    }
    changes.sort();
    let mut values = HashMap::new();
    for (_, key, old, new) in changes {
        assert_eq!(
            values.insert(key.clone(), new).unwrap_or(old),
            old,
            "{key:?}"
        );
    }
    values
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_add_up_to_the_nodes_state() {
    let chain = shared().dex_chain(10).unwrap();
    for number in [12, 27] {
        let values = final_values(&chain.node.url, number).await;
        let block = format!("{number:#x}");
        assert!(values.len() > 50);
        for ((address, slot), value) in values {
            let asked = match &slot {
                Some(slot) => chain
                    .node
                    .rpc("eth_getStorageAt", json!([address, slot, block])),
                None => chain.node.rpc("eth_getBalance", json!([address, block])),
            };
            assert_eq!(
                asked.unwrap().as_str().unwrap().parse(),
                Ok(value),
                "{address} {slot:?}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_changes_of_a_busy_mainnet_block_follow_one_another() {
    let node = shared()
        .archive_node(
            &shared().path("data/ethereum/blocks/mainnet-19932148.json.gz"),
            &[],
        )
        .unwrap();
    assert!(final_values(&node.url, 19_932_148).await.len() > 500);
}
