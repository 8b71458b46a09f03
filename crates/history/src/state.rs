//! The values that execution reads, and those of them that one block read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256, keccak256};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::BlockId;

/// Something that execution can read.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, BorshSerialize, BorshDeserialize,
)]
pub enum StateKey {
    /// An account's balance and code.
    Account(Address),
    /// An account's nonce. It has a key of its own, since no opcode reads it and it costs a call to
    /// fetch.
    Nonce(Address),
    /// One storage slot.
    Slot(Address, U256),
    /// The hash of an earlier block.
    BlockHash(u64),
}

impl StateKey {
    /// The account that the key belongs to. A block hash has none.
    pub fn address(self) -> Option<Address> {
        match self {
            Self::Account(address) | Self::Nonce(address) | Self::Slot(address, _) => Some(address),
            Self::BlockHash(_) => None,
        }
    }
}

impl fmt::Display for StateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(address) => write!(f, "account {address:#x}"),
            Self::Nonce(address) => write!(f, "the nonce of {address:#x}"),
            Self::Slot(address, slot) => write!(f, "slot {slot:#x} of {address:#x}"),
            Self::BlockHash(number) => write!(f, "the hash of block {number}"),
        }
    }
}

impl Serialize for StateKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Account(address) => serializer.collect_str(&format_args!("{address:#x}")),
            Self::Nonce(address) => serializer.collect_str(&format_args!("{address:#x}/nonce")),
            Self::Slot(address, slot) => {
                serializer.collect_str(&format_args!("{address:#x}/{slot:#x}"))
            }
            Self::BlockHash(number) => serializer.collect_str(&format_args!("blockhash/{number}")),
        }
    }
}

impl<'de> Deserialize<'de> for StateKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <String as Deserialize<'_>>::deserialize(deserializer)?;
        let key = match text.split_once('/') {
            None => text.parse().ok().map(Self::Account),
            Some(("blockhash", number)) => number.parse().ok().map(Self::BlockHash),
            Some((address, "nonce")) => address.parse().ok().map(Self::Nonce),
            Some((address, slot)) => address
                .parse()
                .ok()
                .zip(slot.parse().ok())
                .map(|(address, slot)| Self::Slot(address, slot)),
        };
        key.ok_or_else(|| {
            Error::custom("expected ADDRESS, ADDRESS/nonce, ADDRESS/SLOT or blockhash/NUMBER")
        })
    }
}

/// The value of a [`StateKey`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(untagged)]
pub enum StateValue {
    /// A slot's value, a nonce or a block's hash.
    Word(U256),
    /// An account, or `None` for one with no balance, code or nonce.
    Account(Option<Account>),
}

impl StateValue {
    /// The balance if this is an account, and otherwise zero.
    pub fn balance(&self) -> U256 {
        if let Self::Account(Some(account)) = self {
            account.balance
        } else {
            U256::ZERO
        }
    }

    /// Builds an account from what JSON-RPC returns. One with no balance, nonce or code does not
    /// exist.
    pub fn account(balance: U256, nonce: u64, code: Bytes) -> Self {
        let exists = !balance.is_zero() || nonce != 0 || !code.is_empty();
        Self::Account(exists.then(|| Account {
            balance,
            code_hash: keccak256(&code),
            code,
        }))
    }

    /// The account, if this is one with code.
    pub(crate) fn contract(&self) -> Option<&Account> {
        match self {
            Self::Account(Some(account)) if account.code_hash != KECCAK256_EMPTY => Some(account),
            _ => None,
        }
    }
}

/// An account without its nonce and storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    /// The balance in wei.
    pub balance: U256,
    /// The hash of `code`.
    pub code_hash: B256,
    /// The code, or an EIP-7702 delegation. The store keeps it once, under its hash.
    #[serde(skip)]
    #[borsh(skip)]
    pub code: Bytes,
}

/// Whether a result depends on a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Execution cannot go on without the value.
    Needed,
    /// The read is speculative. It may be unnecessary or fail, and changes no result.
    Guess,
    /// The read is a guess that is made only where it costs no extra call.
    Opportunistic,
}

/// One value to fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Read {
    /// The block at whose end the value is read. With a zero hash the block is requested by number,
    /// which is safe only past the reach of a reorg.
    pub after: BlockId,
    /// The key to read.
    pub key: StateKey,
    /// Whether a result depends on the value.
    pub need: Need,
}

/// A read with the value that it returned, to be confirmed before a verdict depends on it.
pub type Claim = (Read, StateValue);

/// The state at the end of a block, as far as the next block and its checks have read it. It is
/// enough to replay that block by itself.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
pub struct Witness {
    /// Whether the witness holds everything that the next block's transactions read.
    pub is_whole: bool,
    /// Whether some value was asked for by the block's number, and so is not tied to its hash.
    pub by_number: bool,
    /// The keys whose values come from replaying earlier blocks, and were not confirmed by the
    /// node.
    pub carried: BTreeSet<StateKey>,
    /// The keys whose values a proof or a second read has confirmed, because a verdict depends on
    /// them.
    pub confirmed: BTreeSet<StateKey>,
    /// The value of each key.
    pub values: BTreeMap<StateKey, StateValue>,
}

impl Witness {
    /// Adds what a later run has read. A value that the node gave outranks a carried one.
    pub(crate) fn extend(&mut self, later: Self) {
        self.is_whole |= later.is_whole;
        self.by_number |= later.by_number;
        for (key, value) in later.values {
            if !later.carried.contains(&key) {
                self.carried.remove(&key);
            } else if self.values.contains_key(&key) {
                continue;
            } else {
                self.carried.insert(key);
            }
            if self.values.get(&key) != Some(&value) {
                self.confirmed.remove(&key);
            }
            self.values.insert(key, value);
        }
        self.confirmed.extend(later.confirmed);
    }

    /// Drops the values that were carried from earlier blocks and not returned by the node.
    pub fn drop_carried(&mut self) {
        for key in std::mem::take(&mut self.carried) {
            self.values.remove(&key);
            self.confirmed.remove(&key);
        }
    }
}
