//! State that is carried from block to block, against a node whose state is worked out by hand.

use std::sync::{Arc, Mutex};

use alloy_primitives::{Address, B256, U64, U256};
use async_trait::async_trait;
use chaintape_history::{
    Block, Header, HistoryError, HistorySource, KnownCode, Read, StateKey, StateValue, Withdrawal,
};

use crate::chain::{
    CONTRACT, Chain, RETURN_GAS, SENDER, cancun_header, mainnet, outputs, replay, returning,
};

const PAID: Address = Address::with_last_byte(0x77);
const GAS: u64 = 21_000 + 3 + 2_600 + RETURN_GAS;

/// In each block the sender asks for a balance that grows by 10 at the block's end.
#[derive(Debug)]
struct Paying {
    first: Header,
    sender_reads: Mutex<u32>,
}

#[async_trait]
impl HistorySource for Paying {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        Ok(1)
    }

    async fn head(&self) -> Result<u64, HistoryError> {
        Ok(u64::MAX)
    }

    async fn header(&self, number: u64) -> Result<Header, HistoryError> {
        Ok(self.block(number).await?.header)
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        let hash = |number: u64| U256::from(number).into();
        let mut chain = Chain::new(Header {
            number,
            hash: hash(number),
            parent_hash: hash(number - 1),
            ..self.first.clone()
        });
        chain.call(CONTRACT, GAS).0.nonce = Some(U64::from(number - self.first.number));
        chain.block.header.gas_used = GAS;
        Ok(chain.block)
    }

    async fn locate(&self, hash: B256) -> Result<u64, HistoryError> {
        Err(HistoryError::NoSuchTransaction(hash))
    }

    async fn read(&self, reads: &[Read], _: &KnownCode) -> Vec<Result<StateValue, HistoryError>> {
        let value = |&Read { after, key, .. }: &Read| {
            let blocks = after.number + 1 - self.first.number;
            let (balance, nonce, code) = match key {
                StateKey::Account(PAID) => (10 * blocks, 0, Vec::new()),
                StateKey::Account(CONTRACT) => (0, 1, returning(&[0x60, 0x77, 0x31])),
                StateKey::Account(SENDER) => {
                    *self.sender_reads.lock().unwrap() += 1;
                    (1_000_000_000 - GAS * blocks, blocks, Vec::new())
                }
                StateKey::Account(Address::ZERO) => (GAS * blocks, 0, Vec::new()),
                _ => (0, 0, Vec::new()),
            };
            Ok(StateValue::account(U256::from(balance), nonce, code.into()))
        };
        reads.iter().map(value).collect()
    }
}

/// The balances that four blocks saw, and how often the sender was fetched, beside the one
/// comparison of balances.
async fn seen(first: Header) -> (Vec<U256>, u32) {
    let number = first.number;
    let history = Arc::new(Paying {
        first,
        sender_reads: Mutex::new(0),
    });
    let replays = replay(history.clone(), number..=number + 3, mainnet()).await;
    let balances = replays
        .into_iter()
        .flat_map(|replay| outputs(&replay.transactions))
        .collect();
    (balances, *history.sender_reads.lock().unwrap() - 1)
}

#[tokio::test]
async fn withdrawals_and_rewards_are_seen_and_the_rest_is_fetched_once() {
    let balances = [0, 10, 20, 30].map(U256::from).to_vec();
    let withdrawals = Some(vec![Withdrawal {
        address: PAID,
        ..Withdrawal::default()
    }]);
    assert_eq!(
        seen(Header {
            withdrawals,
            ..cancun_header()
        })
        .await,
        (balances.clone(), 1)
    );
    let mined = Header {
        number: 12_500_000,
        gas_limit: 15_000_000,
        difficulty: Some(U256::ONE),
        ..Header::default()
    };
    assert_eq!(seen(mined).await, (balances, 4));
}
