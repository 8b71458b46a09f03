//! ERC-20 transfers, as logs tell them.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, Log, U256, b256};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

/// One `Transfer` log of an ERC-20 token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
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

/// All transfers of one token from or to one holder, in a range of blocks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransferList {
    /// The first block.
    pub from_block: u64,
    /// The last block.
    pub to_block: u64,
    /// The time of the first block, if a window was to reach back to it.
    pub from_time: Option<u64>,
    /// The number and time of the block that the window was counted back from.
    pub window_end: Option<(u64, u64)>,
    /// The transfers, in chain order.
    pub transfers: Vec<PastTransfer>,
}

impl TransferList {
    /// Whether it has the transfers of `blocks`, and of the `seconds` before the first of them, whose time may be known.
    pub(crate) fn covers(&self, blocks: &RangeInclusive<u64>, time: Option<u64>, seconds: u64) -> bool {
        // An earlier block's time asks for more than is needed, and so is safe.
        let earlier = self.window_end.filter(|(number, _)| number <= blocks.start()).map(|(_, time)| time);
        let reaches_back =
            self.from_time.zip(time.or(earlier)).is_some_and(|(from, time)| from < time.saturating_sub(seconds));
        self.from_block <= *blocks.start()
            && self.to_block >= *blocks.end()
            && (seconds == 0 || self.from_block == 0 || reaches_back)
    }
}
