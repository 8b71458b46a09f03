//! `sf.ethereum.type.v2`.

use std::collections::BTreeMap;

/// The `detail_level` of a block that has receipts, but no calls.
pub const BASE: i32 = 2;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Block {
    #[prost(int32, tag = "1")]
    pub ver: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub hash: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(message, optional, tag = "5")]
    pub header: Option<BlockHeader>,
    #[prost(message, repeated, tag = "10")]
    pub transaction_traces: Vec<TransactionTrace>,
    #[prost(int32, tag = "12")]
    pub detail_level: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct BlockHeader {
    #[prost(bytes = "vec", tag = "1")]
    pub parent_hash: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub coinbase: Vec<u8>,
    #[prost(uint64, tag = "9")]
    pub number: u64,
    #[prost(uint64, tag = "10")]
    pub gas_limit: u64,
    #[prost(uint64, tag = "11")]
    pub gas_used: u64,
    #[prost(message, optional, tag = "12")]
    pub timestamp: Option<Timestamp>,
    #[prost(bytes = "vec", tag = "16")]
    pub hash: Vec<u8>,
    #[prost(message, optional, tag = "18")]
    pub base_fee_per_gas: Option<BigInt>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

/// Big-endian.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BigInt {
    #[prost(bytes = "vec", tag = "1")]
    pub bytes: Vec<u8>,
}

/// Its `status` is 1 for success, 2 for failure and 3 for a revert.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TransactionTrace {
    #[prost(bytes = "vec", tag = "1")]
    pub to: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub nonce: u64,
    #[prost(message, optional, tag = "3")]
    pub gas_price: Option<BigInt>,
    #[prost(uint64, tag = "4")]
    pub gas_limit: u64,
    #[prost(message, optional, tag = "5")]
    pub value: Option<BigInt>,
    #[prost(bytes = "vec", tag = "6")]
    pub input: Vec<u8>,
    #[prost(uint64, tag = "10")]
    pub gas_used: u64,
    #[prost(int32, tag = "12")]
    pub r#type: i32,
    #[prost(uint32, tag = "20")]
    pub index: u32,
    #[prost(bytes = "vec", tag = "21")]
    pub hash: Vec<u8>,
    #[prost(bytes = "vec", tag = "22")]
    pub from: Vec<u8>,
    #[prost(bytes = "vec", tag = "23")]
    pub return_data: Vec<u8>,
    #[prost(uint64, tag = "25")]
    pub begin_ordinal: u64,
    #[prost(uint64, tag = "26")]
    pub end_ordinal: u64,
    #[prost(int32, tag = "30")]
    pub status: i32,
    #[prost(message, optional, tag = "31")]
    pub receipt: Option<TransactionReceipt>,
    #[prost(message, repeated, tag = "32")]
    pub calls: Vec<Call>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TransactionReceipt {
    #[prost(uint64, tag = "2")]
    pub cumulative_gas_used: u64,
    #[prost(message, repeated, tag = "4")]
    pub logs: Vec<Log>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Log {
    #[prost(bytes = "vec", tag = "1")]
    pub address: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub topics: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "3")]
    pub data: Vec<u8>,
    #[prost(uint32, tag = "4")]
    pub index: u32,
    #[prost(uint32, tag = "6")]
    pub block_index: u32,
    #[prost(uint64, tag = "7")]
    pub ordinal: u64,
}

/// Its `call_type` counts from 1: call, call code, delegate, static, create.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Call {
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(uint32, tag = "2")]
    pub parent_index: u32,
    #[prost(uint32, tag = "3")]
    pub depth: u32,
    #[prost(int32, tag = "4")]
    pub call_type: i32,
    #[prost(bytes = "vec", tag = "5")]
    pub caller: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub address: Vec<u8>,
    #[prost(message, optional, tag = "7")]
    pub value: Option<BigInt>,
    #[prost(uint64, tag = "8")]
    pub gas_limit: u64,
    #[prost(uint64, tag = "9")]
    pub gas_consumed: u64,
    #[prost(bool, tag = "10")]
    pub status_failed: bool,
    #[prost(string, tag = "11")]
    pub failure_reason: String,
    #[prost(bool, tag = "12")]
    pub status_reverted: bool,
    #[prost(bytes = "vec", tag = "13")]
    pub return_data: Vec<u8>,
    #[prost(bytes = "vec", tag = "14")]
    pub input: Vec<u8>,
    #[prost(bool, tag = "16")]
    pub suicide: bool,
    #[prost(btree_map = "string, string", tag = "20")]
    pub keccak_preimages: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "21")]
    pub storage_changes: Vec<StorageChange>,
    #[prost(message, repeated, tag = "22")]
    pub balance_changes: Vec<BalanceChange>,
    #[prost(message, repeated, tag = "25")]
    pub logs: Vec<Log>,
    #[prost(message, repeated, tag = "26")]
    pub code_changes: Vec<CodeChange>,
    #[prost(bool, tag = "30")]
    pub state_reverted: bool,
    #[prost(uint64, tag = "31")]
    pub begin_ordinal: u64,
    #[prost(uint64, tag = "32")]
    pub end_ordinal: u64,
    #[prost(message, repeated, tag = "33")]
    pub account_creations: Vec<AccountCreation>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StorageChange {
    #[prost(bytes = "vec", tag = "1")]
    pub address: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub old_value: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub new_value: Vec<u8>,
    #[prost(uint64, tag = "5")]
    pub ordinal: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct BalanceChange {
    #[prost(bytes = "vec", tag = "1")]
    pub address: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    pub old_value: Option<BigInt>,
    #[prost(message, optional, tag = "3")]
    pub new_value: Option<BigInt>,
    #[prost(int32, tag = "4")]
    pub reason: i32,
    #[prost(uint64, tag = "5")]
    pub ordinal: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct CodeChange {
    #[prost(bytes = "vec", tag = "1")]
    pub address: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub old_hash: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub old_code: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub new_hash: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub new_code: Vec<u8>,
    #[prost(uint64, tag = "6")]
    pub ordinal: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AccountCreation {
    #[prost(bytes = "vec", tag = "1")]
    pub account: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub ordinal: u64,
}
