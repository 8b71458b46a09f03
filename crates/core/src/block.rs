//! Blocks as JSON-RPC gives them, with the fields that execution reads.

use std::collections::BTreeMap;

use alloy_eips::{eip2930::AccessList, eip7702::SignedAuthorization};
use alloy_primitives::{Address, B256, Bytes, Log, U8, U64, U128, U256};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A block with its receipts.
#[derive(Debug, Clone)]
pub struct Block {
    /// The header.
    pub header: Header,
    /// Each transaction with its receipt, in chain order.
    pub transactions: Vec<(Transaction, Receipt)>,
}

/// A block header. A field that a later fork introduced is `None` before that fork.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as in JSON-RPC")]
pub struct Header {
    pub hash: B256,
    pub parent_hash: B256,
    #[serde(with = "quantity")]
    pub number: u64,
    #[serde(with = "quantity")]
    pub timestamp: u64,
    pub miner: Address,
    pub state_root: Option<B256>,
    #[serde(with = "quantity")]
    pub gas_limit: u64,
    #[serde(with = "quantity")]
    pub gas_used: u64,
    pub difficulty: Option<U256>,
    pub mix_hash: Option<B256>,
    pub base_fee_per_gas: Option<U64>,
    pub withdrawals_root: Option<B256>,
    pub excess_blob_gas: Option<U64>,
    pub parent_beacon_block_root: Option<B256>,
    pub requests_hash: Option<B256>,
    pub slot_number: Option<U64>,
    /// From the block's body.
    pub withdrawals: Option<Vec<Withdrawal>>,
}

/// Ether from the consensus layer, which arrives after a block's transactions.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Withdrawal {
    /// Who gets it.
    pub address: Address,
}

/// A mined transaction of any type. A field that its type lacks is `None`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as in JSON-RPC")]
pub struct Transaction {
    pub hash: B256,
    #[serde(rename = "type")]
    pub tx_type: Option<U8>,
    pub from: Address,
    pub to: Option<Address>,
    pub nonce: Option<U64>,
    #[serde(with = "quantity")]
    pub gas: u64,
    pub value: U256,
    pub input: Bytes,
    pub chain_id: Option<U64>,
    pub gas_price: Option<U128>,
    pub max_fee_per_gas: Option<U128>,
    pub max_priority_fee_per_gas: Option<U128>,
    pub access_list: Option<AccessList>,
    pub max_fee_per_blob_gas: Option<U128>,
    pub blob_versioned_hashes: Option<Vec<B256>>,
    pub authorization_list: Option<Vec<SignedAuthorization>>,
    /// The remaining fields, for chains with transaction types of their own.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

impl Transaction {
    /// The EIP-2718 type; 0 for a legacy transaction.
    pub fn type_id(&self) -> u8 {
        self.tx_type.map_or(0, |id| id.to())
    }
}

/// What the chain says that a transaction did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as in JSON-RPC")]
pub struct Receipt {
    pub transaction_hash: B256,
    pub block_hash: B256,
    /// Absent before Byzantium.
    pub status: Option<U8>,
    #[serde(with = "quantity")]
    pub gas_used: u64,
    pub logs: Vec<Log>,
    /// On the OP stack.
    pub l1_fee: Option<U256>,
}

mod quantity {
    use alloy_primitives::U64;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        U64::deserialize(deserializer).map(|value| value.to())
    }

    pub(super) fn serialize<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        U64::from(*value).serialize(serializer)
    }
}
