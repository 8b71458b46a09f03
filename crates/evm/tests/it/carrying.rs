//! State that is carried from block to block, against a node whose state is worked out by hand.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex},
};

use alloy_primitives::{Address, B256, U64, U256};
use async_trait::async_trait;
use chaintape_core::{
    AccountState, Block, EvmHistory, Header, HistoryError, Need, PastTransfer, StateAfter, StateKey, StateValue,
    Withdrawal,
};
use chaintape_evm::{Ethereum, Replayer};

use crate::chain::{CONTRACT, Chain, Output, RETURN_GAS, SENDER, cancun_header, outputs, returning};

const PAID: Address = Address::with_last_byte(0x77);
const GAS: u64 = 21_000 + 3 + 2_600 + RETURN_GAS;

/// In each block the sender asks for a balance that grows by 10 at the block's end.
#[derive(Debug)]
struct Paying {
    first: Header,
    sender_reads: Mutex<u32>,
}

#[async_trait]
impl EvmHistory for Paying {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        Ok(1)
    }

    async fn head(&self) -> Result<Option<u64>, HistoryError> {
        Ok(None)
    }

    async fn current_hash(&self, _: u64) -> Result<Option<B256>, HistoryError> {
        Ok(None)
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        let hash = |number: u64| U256::from(number).into();
        let mut chain =
            Chain::new(Header { number, hash: hash(number), parent_hash: hash(number - 1), ..self.first.clone() });
        chain.call(CONTRACT, GAS).0.nonce = Some(U64::from(number - self.first.number));
        chain.block.header.gas_used = GAS;
        Ok(chain.block)
    }

    async fn locate(&self, hash: B256) -> Result<u64, HistoryError> {
        Err(HistoryError::NoSuchTransaction(hash))
    }

    async fn transfers(
        &self,
        _: Address,
        _: Address,
        _: RangeInclusive<u64>,
        _: u64,
    ) -> Result<Vec<PastTransfer>, HistoryError> {
        Ok(Vec::new())
    }

    async fn read(&self, keys: &[(StateAfter, StateKey, Need)]) -> Vec<Result<StateValue, HistoryError>> {
        let value = |&(at, key, _): &(StateAfter, StateKey, Need)| {
            let blocks = at.0 + 1 - self.first.number;
            let (balance, nonce, code) = match key {
                StateKey::Account(PAID) => (10 * blocks, 0, Vec::new()),
                StateKey::Account(CONTRACT) => (0, 1, returning(&[0x60, 0x77, 0x31])),
                StateKey::Account(SENDER) => {
                    *self.sender_reads.lock().unwrap() += 1;
                    (1_000_000_000 - GAS * blocks, blocks, Vec::new())
                }
                _ => (0, 0, Vec::new()),
            };
            Ok(StateValue::Account(AccountState { balance: U256::from(balance), nonce, code: code.into() }))
        };
        keys.iter().map(value).collect()
    }

    fn allows_carrying(&self) -> bool {
        true
    }
}

/// The balances that four blocks saw, and how often the sender was fetched.
async fn seen(first: Header) -> (Vec<U256>, u32) {
    let (number, history) = (first.number, Arc::new(Paying { first, sender_reads: Mutex::new(0) }));
    let replayer = Replayer::new(history.clone(), Arc::new(Ethereum::new(1, None)), 1);
    let replays = replayer.blocks((number..number + 4).collect(), Arc::new(Output)).await;
    let balances = replays.into_iter().flat_map(|replay| outputs(&replay.unwrap().transactions)).collect();
    (balances, *history.sender_reads.lock().unwrap())
}

#[tokio::test]
async fn withdrawals_and_rewards_are_seen_and_the_rest_is_fetched_once() {
    let balances = [0, 10, 20, 30].map(U256::from).to_vec();
    let withdrawals = Some(vec![Withdrawal { address: PAID }]);
    assert_eq!(seen(Header { withdrawals, ..cancun_header() }).await, (balances.clone(), 1));
    let mined = Header { number: 12_500_000, gas_limit: 15_000_000, difficulty: Some(U256::ONE), ..Header::default() };
    assert_eq!(seen(mined).await, (balances, 4));
}
