//! ERC-20 transfers, as logs tell them.

use alloy_primitives::{Address, B256, Log, U256, b256};

/// One `Transfer` log of an ERC-20 token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the event")]
pub struct Transfer {
    pub token: Address,
    pub from: Address,
    pub to: Address,
    pub value: U256,
}

impl Transfer {
    /// The hash of `Transfer(address,address,uint256)`.
    pub const TOPIC: B256 = b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");

    /// The transfer in a log. An ERC-721 one has no data, and is none.
    pub fn of(log: &Log) -> Option<Self> {
        let [Self::TOPIC, from, to, ..] = *log.topics() else { return None };
        let value = B256::try_from(&log.data.data[..]).ok()?.into();
        Some(Self { token: log.address, from: Address::from_word(from), to: Address::from_word(to), value })
    }
}

/// A transfer and its place in history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PastTransfer {
    /// Its block.
    pub block: u64,
    /// Its transaction's place in the block.
    pub transaction: usize,
    /// The block's time.
    pub timestamp: u64,
    /// What moved.
    pub transfer: Transfer,
}
