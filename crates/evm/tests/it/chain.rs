use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use alloy_primitives::{Address, B256, Bytes, U8, U64, U128, U256};
use async_trait::async_trait;
use chaintape_core::{
    AccountState, Block, EvmHistory, Header, HistoryError, Need, Receipt, RpcError, StateAfter, StateKey, StateValue,
    Transaction,
};
use chaintape_evm::{BlockReplay, ChainProfile, Ethereum, Examiner, Executed, Replayed, Replayer};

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
            block: Block { header, transactions: Vec::new() },
            state: HashMap::new(),
            rounds: AtomicU32::new(0),
        };
        for address in
            [Address::ZERO, alloy_eips::eip4788::BEACON_ROOTS_ADDRESS, alloy_eips::eip2935::HISTORY_STORAGE_ADDRESS]
        {
            chain.account(address, 0, &[]);
        }
        chain.account(SENDER, 1_000_000_000, &[]);
        chain
    }

    pub(crate) fn account(&mut self, address: Address, balance: u64, code: &[u8]) {
        let account = AccountState { balance: U256::from(balance), nonce: 0, code: Bytes::copy_from_slice(code) };
        self.state.insert(StateKey::Account(address), StateValue::Account(account));
    }

    pub(crate) fn slot(&mut self, address: Address, slot: u64, value: u64) {
        self.state.insert(StateKey::Slot(address, U256::from(slot)), StateValue::Word(U256::from(value).into()));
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
        self.block.transactions.push_mut((tx, Receipt { status: Some(U8::from(1)), gas_used, ..Receipt::default() }))
    }

    pub(crate) async fn replay_as(self: Arc<Self>, profile: impl ChainProfile + 'static) -> BlockReplay<Bytes> {
        let number = self.block.header.number;
        Replayer::new(self, Arc::new(profile), 1).block(number, None, Arc::new(Output)).await.unwrap()
    }

    pub(crate) async fn replay(self) -> Vec<Replayed<Bytes>> {
        Arc::new(self).replay_as(Ethereum::new(1, None)).await.transactions
    }
}

pub(crate) struct Output;

impl Examiner for Output {
    type Finding = Bytes;

    fn examine(&self, tx: &Executed<'_>) -> Bytes {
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
impl EvmHistory for Chain {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        Ok(1)
    }

    async fn head(&self) -> Result<Option<u64>, HistoryError> {
        Ok(Some(self.block.header.number))
    }

    async fn current_hash(&self, _: u64) -> Result<Option<B256>, HistoryError> {
        Ok(Some(self.block.header.hash))
    }

    async fn block(&self, _: u64) -> Result<Block, HistoryError> {
        Ok(self.block.clone())
    }

    async fn transfers(
        &self,
        _: Address,
        _: Address,
        _: std::ops::RangeInclusive<u64>,
        _: u64,
    ) -> Result<Vec<chaintape_core::PastTransfer>, HistoryError> {
        Ok(Vec::new())
    }

    async fn locate(&self, _: B256) -> Result<u64, HistoryError> {
        Ok(self.block.header.number)
    }

    async fn read(&self, keys: &[(StateAfter, StateKey, Need)]) -> Vec<Result<StateValue, HistoryError>> {
        assert!(keys.iter().all(|(at, ..)| at.0 + 1 == self.block.header.number));
        self.rounds.fetch_add(1, Ordering::SeqCst);
        let pruned =
            || HistoryError::Refused { method: "a read".into(), error: RpcError::new(-32000, "missing trie node") };
        keys.iter().map(|(_, key, _)| self.state.get(key).cloned().ok_or_else(pruned)).collect()
    }
}
