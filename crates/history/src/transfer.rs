//! ERC-20 transfers, as decoded from logs.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, Log, U256, b256};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

/// One `Transfer` log of an ERC-20 token.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[allow(missing_docs, reason = "named as in the event")]
pub struct Transfer {
    pub token: Address,
    pub from: Address,
    pub to: Address,
    pub value: U256,
}

impl Transfer {
    /// The hash of `Transfer(address,address,uint256)`.
    pub const TOPIC: B256 =
        b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");

    /// The hashes of WETH's `Deposit(address,uint256)` and `Withdrawal(address,uint256)`.
    pub(crate) const WRAPPING: [B256; 2] = [
        b256!("e1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c"),
        b256!("7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65"),
    ];

    /// Whether a log looks like WETH's deposit or withdrawal.
    pub fn is_wrapping(log: &Log) -> bool {
        log.topics()
            .first()
            .is_some_and(|topic| Self::WRAPPING.contains(topic))
    }

    /// All token movements in one transaction's logs: its transfers, plus WETH's deposits and
    /// withdrawals as mints and burns.
    pub fn moves<'a>(logs: impl Iterator<Item = &'a Log> + Clone) -> Vec<Self> {
        let transfers = logs.clone().filter_map(Self::of);
        let wrapping = |log: &Log| {
            let [topic, party] = <[B256; 2]>::try_from(log.topics()).ok()?;
            let token = log.address;
            let sides = [
                (Address::ZERO, Address::from_word(party)),
                (Address::from_word(party), Address::ZERO),
            ];
            let (from, to) = sides[Self::WRAPPING.iter().position(|known| *known == topic)?];
            let value = B256::try_from(&log.data.data[..]).ok()?.into();
            // Many wrappers log a mint or a burn as well, which must not count twice.
            let is_logged = transfers
                .clone()
                .any(|other| (other.token, other.from, other.to) == (token, from, to));
            (!is_logged).then_some(Self {
                token,
                from,
                to,
                value,
            })
        };
        logs.filter_map(|log| Self::of(log).or_else(|| wrapping(log)))
            .collect()
    }

    /// The sender and the recipient in a `Transfer` log of an ERC-20 or an ERC-721 token. Early
    /// tokens index neither.
    pub fn parties(log: &Log) -> Option<[Address; 2]> {
        let (Self::TOPIC, indexed) = log
            .topics()
            .split_first()
            .map(|(first, rest)| (*first, rest))?
        else {
            return None;
        };
        let data = log.data.data.as_chunks::<32>().0.iter().map(B256::from);
        let mut words = indexed.iter().copied().chain(data).map(Address::from_word);
        Some([words.next()?, words.next()?])
    }

    /// Decodes an ERC-20 `Transfer` log. An ERC-721 log has no data, and gives `None`.
    pub fn of(log: &Log) -> Option<Self> {
        let [Self::TOPIC, from, to, ..] = *log.topics() else {
            return None;
        };
        let value = B256::try_from(&log.data.data[..]).ok()?.into();
        Some(Self {
            token: log.address,
            from: Address::from_word(from),
            to: Address::from_word(to),
            value,
        })
    }
}

/// A transfer and its position in history.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
pub struct PastTransfer {
    /// The number of the transfer's block.
    pub block: u64,
    /// The index of the transfer's transaction in the block.
    pub transaction: usize,
    /// The block's timestamp.
    pub timestamp: u64,
    /// The token, parties and amount.
    pub transfer: Transfer,
}

/// All transfers of one token from or to one holder, in a range of blocks.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
pub struct TransferList {
    /// The first block.
    pub from_block: u64,
    /// The last block.
    pub to_block: u64,
    /// The timestamp of the first block, if the list was extended back to cover a time window.
    pub from_time: Option<u64>,
    /// The number and timestamp of the block from which that window was counted back.
    pub window_end: Option<(u64, u64)>,
    /// The transfers, in chain order.
    pub transfers: Vec<PastTransfer>,
    /// The reason why the transfers may not account for every change of the holder's balance.
    pub doubt: Option<String>,
}

impl TransferList {
    /// Whether the list covers `blocks` and the `seconds` before the first of them. `time` is that
    /// block's timestamp, if it is known.
    pub(crate) fn covers(
        &self,
        blocks: &RangeInclusive<u64>,
        time: Option<u64>,
        seconds: u64,
    ) -> bool {
        // Counting back from an earlier block's time demands more than is needed, and so is safe.
        let earlier = self
            .window_end
            .filter(|(number, _)| number <= blocks.start())
            .map(|(_, time)| time);
        let reaches_back = self
            .from_time
            .zip(time.or(earlier))
            .is_some_and(|(from, time)| from < time.saturating_sub(seconds));
        self.from_block <= *blocks.start()
            && self.to_block >= *blocks.end()
            && (seconds == 0 || self.from_block == 0 || reaches_back)
    }
}
