use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use alloy_primitives::{Address, B256, Bytes, U8, U64, U128, U256};
use async_trait::async_trait;
use chaintape_core::{RpcError, Span};
use chaintape_evm::{
    BlockReplay, BlockResult, ChainProfile, Ethereum, Executed, ReplayOptions, Replayed, Replayer,
    TxInspector, VerifiedBlock,
};
use chaintape_history::{
    Block, Header, History, HistoryError, HistorySource, KnownCode, Read, Receipt, StateKey,
    StateValue, Transaction,
};
use futures::StreamExt;

pub(crate) const SENDER: Address = Address::repeat_byte(0xaa);
pub(crate) const CONTRACT: Address = Address::repeat_byte(0xcc);

/// One block, and a node that refuses all state but what is listed.
#[derive(Debug)]
pub(crate) struct Chain {
    pub(crate) block: Block,
    state: HashMap<StateKey, StateValue>,
    pub(crate) rounds: AtomicU32,
}

pub(crate) fn cancun_header() -> Header {
    Header {
        number: 20_000_000,
        timestamp: 1_717_281_407,
        gas_limit: 30_000_000,
        mix_hash: Some(B256::ZERO),
        base_fee_per_gas: Some(U64::ZERO),
        withdrawals_root: Some(B256::ZERO),
        excess_blob_gas: Some(U64::ZERO),
        parent_beacon_block_root: Some(B256::repeat_byte(0xbe)),
        ..Header::default()
    }
}

impl Chain {
    pub(crate) fn new(header: Header) -> Self {
        let mut chain = Self {
            block: Block {
                header,
                transactions: Vec::new(),
            },
            state: HashMap::new(),
            rounds: AtomicU32::new(0),
        };
        for address in [
            Address::ZERO,
            alloy_eips::eip4788::BEACON_ROOTS_ADDRESS,
            alloy_eips::eip2935::HISTORY_STORAGE_ADDRESS,
        ] {
            chain.account(address, 0, &[]);
        }
        chain.account(SENDER, 1_000_000_000, &[]);
        chain
    }

    pub(crate) fn account(&mut self, address: Address, balance: u64, code: &[u8]) {
        self.state.insert(
            StateKey::Account(address),
            StateValue::account(U256::from(balance), 0, Bytes::copy_from_slice(code)),
        );
    }

    /// Without this, the node refuses the account's nonce.
    pub(crate) fn nonce(&mut self, address: Address, nonce: u64) {
        self.state.insert(
            StateKey::Nonce(address),
            StateValue::Word(U256::from(nonce)),
        );
    }

    pub(crate) fn slot(&mut self, address: Address, slot: u64, value: u64) {
        self.state.insert(
            StateKey::Slot(address, U256::from(slot)),
            StateValue::Word(U256::from(value)),
        );
    }

    /// Adds a successful call of `to`, whose receipt shows this much gas.
    pub(crate) fn call(&mut self, to: Address, gas_used: u64) -> &mut (Transaction, Receipt) {
        let index = self.block.transactions.len();
        let tx = Transaction {
            hash: U256::from(index).into(),
            from: SENDER,
            to: Some(to),
            nonce: Some(U64::from(index)),
            gas: 200_000,
            gas_price: Some(U128::from(1)),
            ..Transaction::default()
        };
        self.block.transactions.push_mut((
            tx,
            Receipt {
                status: Some(U8::from(1)),
                gas_used,
                ..Receipt::default()
            },
        ))
    }

    pub(crate) async fn replay_as(
        self: Arc<Self>,
        profile: impl ChainProfile + 'static,
    ) -> BlockReplay<Bytes> {
        let number = self.block.header.number;
        replay(self, number..=number, profile).await.remove(0)
    }

    pub(crate) async fn replay(self) -> Vec<Replayed<Bytes>> {
        Arc::new(self).replay_as(mainnet()).await.transactions
    }
}

/// Blocks that are assembled by hand have no hashes to prove.
pub(crate) fn mainnet() -> Ethereum {
    Ethereum::new(1, None).without_proofs()
}

pub(crate) async fn replay(
    source: Arc<dyn HistorySource>,
    blocks: RangeInclusive<u64>,
    profile: impl ChainProfile + 'static,
) -> Vec<BlockReplay<Bytes>> {
    let options = ReplayOptions {
        profile: Some(Arc::new(profile)),
        ..ReplayOptions::default()
    };
    let replayer = Replayer::plan(History::live(source), &Span::Blocks(blocks), &options)
        .await
        .unwrap();
    let replay = |result: BlockResult<_>| {
        result.map_or_else(
            |failed| failed.replay.expect(&failed.gap.reason),
            VerifiedBlock::into_replay,
        )
    };
    replayer
        .stream(Arc::new(Output))
        .map(replay)
        .collect()
        .await
}

pub(crate) struct Output;

impl TxInspector for Output {
    type Finding = Bytes;

    fn inspect(&self, tx: &Executed<'_>) -> Bytes {
        tx.execution.result.output().cloned().unwrap_or_default()
    }
}

/// What each transaction returned, as a number. All must be verified.
pub(crate) fn outputs(transactions: &[Replayed<Bytes>]) -> Vec<U256> {
    let output = |replayed: &Replayed<Bytes>| match replayed {
        Replayed::Verified(Some(output)) => U256::from_be_slice(output),
        other => panic!("{other:?}"),
    };
    transactions.iter().map(output).collect()
}

/// `code`, then five opcodes that return the top of the stack, for `RETURN_GAS`.
pub(crate) fn returning(code: &[u8]) -> Vec<u8> {
    [code, &[0x60, 0, 0x52, 0x60, 32, 0x60, 0, 0xf3]].concat()
}

pub(crate) const RETURN_GAS: u64 = 15;

#[async_trait]
impl HistorySource for Chain {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        Ok(1)
    }

    async fn head(&self) -> Result<u64, HistoryError> {
        Ok(self.block.header.number)
    }

    async fn header(&self, _: u64) -> Result<Header, HistoryError> {
        Ok(self.block.header.clone())
    }

    async fn block(&self, _: u64) -> Result<Block, HistoryError> {
        let gas_used = self
            .block
            .transactions
            .iter()
            .map(|(_, receipt)| receipt.gas_used)
            .sum();
        Ok(Block {
            header: Header {
                gas_used,
                ..self.block.header.clone()
            },
            ..self.block.clone()
        })
    }

    async fn locate(&self, _: B256) -> Result<u64, HistoryError> {
        Ok(self.block.header.number)
    }

    async fn read(&self, reads: &[Read], _: &KnownCode) -> Vec<Result<StateValue, HistoryError>> {
        let pruned = || HistoryError::Refused {
            method: "a read".into(),
            error: RpcError::new(-32000, "missing trie node"),
        };
        if reads
            .iter()
            .all(|read| read.after == self.block.header.id())
        {
            return reads.iter().map(|_| Err(pruned())).collect();
        }
        assert!(
            reads
                .iter()
                .all(|read| read.after == self.block.header.parent())
        );
        self.rounds.fetch_add(1, Ordering::SeqCst);
        reads
            .iter()
            .map(|read| self.state.get(&read.key).cloned().ok_or_else(pruned))
            .collect()
    }
}
