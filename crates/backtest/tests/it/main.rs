//! Tests of backtests on the demo vault, behind a node that misbehaves in chosen ways.
//!
//! The expected outcomes follow from the script in `xtask/src/vault.rs`.

mod errors;
mod json;
mod node;

use chaintape_backtest::{Conclusion, GapCause, Outcome, Outcome::*};
use chaintape_core::{RpcError, Span};
use serde_json::{Value, json};

use crate::node::{Node, block_of, outcomes};

const ALL: [(u64, usize, Outcome); 11] = [
    (4, 0, Passed),
    (4, 1, Passed),
    (5, 1, Passed),
    (7, 0, Passed),
    (7, 1, Skipped),
    (8, 0, Skipped),
    (9, 0, Passed),
    (9, 1, Failed),
    (9, 2, Passed),
    (11, 1, Passed),
    (12, 0, Passed),
];

fn refusal(code: i64, message: &str) -> Option<Result<Value, RpcError>> {
    Some(Err(RpcError::new(code, message)))
}

#[tokio::test]
async fn a_node_without_tracing_gives_every_transaction_in_chain_order() {
    let report = Node::new(|_, _, _| None)
        .backtest(Span::Blocks(4..=12))
        .await;
    assert_eq!(outcomes(&report), ALL);
    assert_eq!(
        report.transactions[4].reason.as_deref(),
        Some("reverted on chain")
    );
    assert_eq!(
        report.transactions[5].reason.as_deref(),
        Some("no trigger fired")
    );
    assert_eq!(report.conclusion(), Conclusion::Failed);
    assert!(report.is_complete());
}

#[tokio::test]
async fn a_node_without_block_receipts_is_asked_for_each() {
    let node = Node::new(|node, method, params| match method {
        "eth_getBlockReceipts" => refusal(-32601, "method not found"),
        "eth_getTransactionReceipt" => node
            .receipts()
            .into_iter()
            .find(|receipt| receipt["transactionHash"] == params[0])
            .map(Ok),
        _ => None,
    });
    assert_eq!(outcomes(&node.backtest(Span::Blocks(4..=12)).await), ALL);
}

/// A node whose traces of the vault leave out these transactions, and that takes only three blocks
/// at a time.
fn tracing_node(hidden: &'static [(u64, usize)]) -> Node {
    Node::new(move |node, method, params| {
        if method == "eth_blockNumber" {
            return Some(Ok(json!("0x64")));
        }
        let blocks = block_of(&params[0]["fromBlock"])?..=block_of(&params[0]["toBlock"])?;
        if blocks.clone().count() > 3 {
            return refusal(-32005, "block range is too wide");
        }
        let receipts = node
            .receipts()
            .into_iter()
            .filter(|receipt| blocks.contains(&block_of(&receipt["blockNumber"]).unwrap()));
        let is_traced = |receipt: &Value| {
            let place = (
                block_of(&receipt["blockNumber"]).unwrap(),
                block_of(&receipt["transactionIndex"]).unwrap() as usize,
            );
            ALL.iter().any(|&(block, index, _)| (block, index) == place) && !hidden.contains(&place)
        };
        Some(Ok(match method {
            "trace_filter" => receipts.filter(is_traced).collect(),
            _ => receipts
                .flat_map(|receipt| receipt["logs"].as_array().unwrap().clone())
                .collect(),
        }))
    })
}

#[tokio::test]
async fn traces_spare_the_blocks_that_never_call_the_target() {
    let node = tracing_node(&[]);
    assert_eq!(outcomes(&node.backtest(Span::Blocks(4..=12)).await), ALL);
    assert_eq!(node.blocks_fetched(), [4, 5, 7, 8, 9, 11, 12]);
}

#[tokio::test]
async fn traces_that_leave_something_out_are_not_believed() {
    // Cut short, which the logs show; and without the silent calls, which a replayed block shows.
    for hidden in [&[(11, 1), (12, 0)], &[(8, 0), (9, 1)]] {
        assert_eq!(
            outcomes(&tracing_node(hidden).backtest(Span::Blocks(4..=12)).await),
            ALL
        );
    }
    // An index of traces and logs that does not reach back this far.
    let unindexed = Node::new(|_, method, _| {
        matches!(method, "trace_filter" | "eth_getLogs").then(|| Ok(json!([])))
    });
    assert_eq!(
        outcomes(&unindexed.backtest(Span::Blocks(4..=12)).await),
        ALL
    );
}

#[tokio::test]
async fn nothing_after_a_divergence_gets_a_verdict() {
    let node = Node::new(|_, method, params| {
        (method == "eth_getStorageAt" && params[2] == "0x8").then(|| Ok(json!("0x0")))
    });
    let report = node.backtest(Span::Blocks(8..=11)).await;
    assert_eq!(
        outcomes(&report),
        [
            (8, 0, Skipped),
            (9, 0, ReplayFailed),
            (9, 2, ReplayFailed),
            (11, 1, Passed)
        ]
    );
    let [gap] = &report.coverage.gaps[..] else {
        panic!()
    };
    assert_eq!(
        (gap.from_block, gap.to_block, gap.cause),
        (Some(9), Some(9), GapCause::Diverged)
    );
    assert_eq!(report.conclusion(), Conclusion::Incomplete);
}

#[tokio::test]
async fn the_part_that_could_not_be_searched_is_named() {
    let pruned = Node::new(|_, method, params| {
        let is_old = method == "eth_getCode" && block_of(&params[1]) < Some(6);
        refusal(-32000, "missing trie node").filter(|_| is_old)
    });
    let report = pruned.backtest(Span::Blocks(4..=20)).await;
    let gaps: Vec<_> = report
        .coverage
        .gaps
        .iter()
        .map(ToString::to_string)
        .collect();
    assert!(
        gaps[0].starts_with("blocks 4 to 6: ") && gaps[0].contains("archive node"),
        "{gaps:?}"
    );
    assert!(
        gaps[1].starts_with("blocks 13 to 20: the node's newest block is 12"),
        "{gaps:?}"
    );
    assert_eq!(outcomes(&report), ALL[3..]);
}

#[tokio::test]
async fn a_block_with_a_transaction_left_out_is_incomplete() {
    let node = Node::new(|node, method, params| {
        let mut reply = node
            .recorded(method, params)
            .filter(|_| params[0] == "0x9")?;
        let list = if reply.is_array() {
            &mut reply
        } else {
            &mut reply["transactions"]
        };
        list.as_array_mut()?.truncate(1);
        Some(Ok(reply))
    });
    let report = node.backtest(Span::Blocks(9..=9)).await;
    assert!(
        report.coverage.gaps[0]
            .reason
            .contains("left something out")
    );
}

#[tokio::test]
async fn receipts_are_joined_by_hash_and_one_too_few_or_too_many_is_named() {
    let with_receipts = |change: fn(&mut Vec<Value>)| {
        Node::new(move |node, method, params| {
            let mut receipts = node
                .recorded(method, params)
                .filter(|_| method == "eth_getBlockReceipts")?;
            change(receipts.as_array_mut()?);
            Some(Ok(receipts))
        })
    };
    assert_eq!(
        outcomes(
            &with_receipts(|receipts| receipts.reverse())
                .backtest(Span::Blocks(4..=12))
                .await
        ),
        ALL
    );
    let short = with_receipts(|receipts| drop(receipts.remove(1)))
        .backtest(Span::Blocks(9..=9))
        .await;
    assert!(
        short.coverage.gaps[0]
            .reason
            .contains("b446c091 has no receipt")
    );
    let long = with_receipts(|receipts| {
        receipts.push(receipts[0].clone());
        receipts[3]["transactionHash"] = format!("0x{:064x}", 0xabc).into();
    });
    assert!(
        long.backtest(Span::Blocks(9..=9)).await.coverage.gaps[0]
            .reason
            .contains("abc, which is not in the block")
    );
}

#[tokio::test]
async fn a_reorg_during_the_run_is_noticed() {
    let node = Node::new(|node, method, params| {
        let is_late = method == "eth_getBlockByNumber"
            && params[1] == false
            && !node.blocks_fetched().is_empty();
        let mut header = node
            .recorded(method, &json!([params[0], true]))
            .filter(|_| is_late)?;
        header["hash"] = json!(format!("0x{:064x}", 1));
        Some(Ok(header))
    });
    let report = node.backtest(Span::Blocks(11..=12)).await;
    assert!(report.coverage.gaps[0].reason.contains("reorg"));
    assert_eq!(report.conclusion(), Conclusion::Incomplete);
}

#[tokio::test]
async fn a_run_that_cannot_rule_out_a_reorg_is_incomplete() {
    let node = Node::new(|node, method, params| {
        let is_first_look = method == "eth_getBlockByNumber"
            && params[1] == false
            && node.blocks_fetched().is_empty();
        is_first_look.then(|| Err(RpcError::new(-32000, "busy")))
    });
    let report = node.backtest(Span::Blocks(11..=12)).await;
    assert!(
        report.coverage.gaps[0]
            .reason
            .contains("cannot confirm that block 12")
    );
    assert_eq!(report.conclusion(), Conclusion::Incomplete);
}

#[tokio::test]
async fn nothing_checked_is_not_a_pass() {
    for blocks in [6..=6, 8..=8] {
        assert_eq!(
            Node::new(|_, _, _| None)
                .backtest(Span::Blocks(blocks))
                .await
                .conclusion(),
            Conclusion::NothingChecked
        );
    }
}
