use alloy_primitives::{B256, U8, U64, U128, U256};
use chaintape_history::{Block, EthereumEncoding, Withdrawal};

use crate::vault_blocks;

#[test]
fn every_change_to_a_block_is_named() {
    let blocks = vault_blocks();
    assert_eq!(blocks.len(), 9);
    blocks
        .iter()
        .for_each(|block| block.prove(Some(&EthereumEncoding)).unwrap());
    type Change = fn(&mut Block);
    let cases: [(Change, &str); 14] = [
        (|block| block.header.timestamp += 1, "header's fields"),
        (
            |block| block.header.mix_hash = Some(B256::ZERO),
            "header's fields",
        ),
        (|block| block.header.requests_hash = None, "header's fields"),
        (|block| block.transactions.swap(0, 2), "transactionsRoot"),
        (|block| drop(block.transactions.pop()), "transactionsRoot"),
        (
            |block| block.transactions[1].0.value += U256::ONE,
            "fields of transaction 1",
        ),
        (
            |block| block.transactions[1].0.max_fee_per_gas = Some(U128::ONE),
            "fields of transaction 1",
        ),
        // A signature that looks impersonated excuses the hash, but not the root.
        (
            |block| block.transactions[1].0.r = Some(U256::ZERO),
            "transactionsRoot",
        ),
        (
            |block| block.transactions[0].1.status = Some(U8::ZERO),
            "receiptsRoot",
        ),
        (
            |block| block.transactions[0].1.gas_used += 1,
            "do not add up",
        ),
        (
            |block| block.transactions[2].1.cumulative_gas_used = Some(U64::ONE),
            "do not add up",
        ),
        (
            |block| block.transactions[0].1.logs[0].data.data = vec![1].into(),
            "receiptsRoot",
        ),
        (|block| block.transactions[0].1.logs.clear(), "receiptsRoot"),
        (
            |block| block.header.withdrawals = Some(vec![Withdrawal::default()]),
            "withdrawalsRoot",
        ),
    ];
    for (change, cause) in cases {
        let mut block = Block::clone(&blocks[5]);
        change(&mut block);
        let error = block
            .prove(Some(&EthereumEncoding))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("block 9 fails its proof") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn without_an_encoding_a_missing_transaction_still_shows_in_the_gas() {
    let mut block = Block::clone(&vault_blocks()[5]);
    block.prove(None).unwrap();
    block.transactions.pop();
    assert!(
        block
            .prove(None)
            .unwrap_err()
            .to_string()
            .contains("left something out")
    );
}
