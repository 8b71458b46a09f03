//! Encoding a transaction's JSON as signed bytes, and verifying those against its hash.

use alloy_consensus::TxEnvelope;
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use chaintape_core::{Chain, FetchError, FetchedTransaction, Status};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::{invalid, number, prove};

const TYPE_NAMES: [&str; 5] = ["legacy", "eip2930", "eip1559", "eip4844", "eip7702"];

/// Encodes a transaction of one of Ethereum's five types from its JSON-RPC form, as EIP-2718 bytes.
pub fn raw_transaction(json: &Value) -> Result<Vec<u8>, FetchError> {
    TxEnvelope::deserialize(json)
        .map(|tx| tx.encoded_2718())
        .map_err(FetchError::malformed)
}

pub(super) fn parse_hash(text: &str) -> Result<B256, FetchError> {
    text.trim()
        .parse()
        .map_err(|_| invalid(text, "a transaction hash"))
}

pub(super) fn parse_address(text: &str) -> Result<Address, FetchError> {
    let address = text
        .trim()
        .parse()
        .map_err(|_| invalid(text, "an Ethereum address"))?;
    chaintape_core::parse_address(text)
        .and(Ok(address))
        .map_err(|_| invalid(text, "an address with the right checksum"))
}

/// Whether the transaction's type is not one of Ethereum's, so that only the node can give its
/// bytes.
pub(super) fn is_chain_specific(json: &Value) -> bool {
    number(&json["type"]).is_some_and(|id| id >= TYPE_NAMES.len() as u64)
}

/// Whether a development node impersonated the sender. Anvil then writes zero for `r`, and Hardhat
/// the sender's address.
fn is_impersonated(json: &Value) -> bool {
    !is_chain_specific(json) && U256::deserialize(&json["r"]).is_ok_and(|r| r.bit_len() <= 160)
}

/// Computes the hash that Anvil gives an impersonated transaction. It includes the sender, since no
/// signature names one.
fn anvils_hash(json: &Value) -> Option<B256> {
    let (tx, sender) = TxEnvelope::deserialize(json)
        .ok()
        .zip(Address::deserialize(&json["from"]).ok())?;
    let mut bytes = Vec::new();
    tx.network_encode(&mut bytes);
    Some(keccak256([&bytes[..], &sender[..]].concat()))
}

pub(super) fn status_of(receipt: &Value) -> Status {
    number(&receipt["status"]).map(|status| status == 1).into()
}

/// Builds the fetched transaction, if its bytes have this hash. `from_node` has the bytes of a
/// chain-specific type.
pub(super) fn proven(
    hash: B256,
    json: &Value,
    from_node: Option<Bytes>,
    time: Option<u64>,
    status: Status,
) -> Result<FetchedTransaction, FetchError> {
    if json.is_null() {
        return Err(FetchError::UnknownId(hash.to_string()));
    }
    let raw = from_node.map_or_else(|| raw_transaction(json), |raw| Ok(raw.to_vec()))?;
    let is_impersonated = is_impersonated(json);
    if !is_impersonated || anvils_hash(json) != Some(hash) {
        prove(&hash.to_string(), &keccak256(&raw).to_string())?;
    }
    let type_id = number(&json["type"]).unwrap_or(0);
    let selector = json["input"]
        .as_str()
        .and_then(|input| input.get(..10))
        .map(str::to_lowercase);
    let value = U256::deserialize(&json["value"])
        .ok()
        .map(|value| value.to_string());
    Ok(FetchedTransaction {
        chain: Chain::Ethereum,
        id: hash.to_string(),
        raw: raw.into(),
        block: number(&json["blockNumber"]),
        index: number(&json["transactionIndex"]),
        time: time.map(u64::cast_signed),
        status,
        version: TYPE_NAMES
            .get(type_id as usize)
            .map_or_else(|| format!("type {type_id:#x}"), ToString::to_string),
        calls: if json["to"].is_null() {
            vec!["create".into()]
        } else {
            selector.into_iter().collect()
        },
        details: [
            ("from".into(), json["from"].clone()),
            ("to".into(), json["to"].clone()),
            ("value".into(), json!(value)),
        ]
        .into_iter()
        .chain(is_impersonated.then(|| ("impersonated".into(), json!(true))))
        .collect(),
    })
}

/// The position and hash of a transaction that concerns an address. These sort in chain order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TxLocation {
    pub(super) block: u64,
    index: u64,
    pub(super) hash: B256,
}

impl TxLocation {
    /// Reads the location from a log, a trace, a transaction or an explorer's row.
    pub(super) fn of(row: &Value) -> Option<Self> {
        let either = |names: [&str; 2]| {
            names
                .into_iter()
                .map(|name| &row[name])
                .find(|value| !value.is_null())
        };
        Some(Self {
            block: number(&row["blockNumber"])?,
            index: number(either(["transactionIndex", "transactionPosition"])?)?,
            hash: either(["transactionHash", "hash"])?
                .as_str()?
                .parse()
                .ok()?,
        })
    }
}
