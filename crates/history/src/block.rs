//! Blocks, with every field that their hashes and roots commit to.
//!
//! These types deserialise from a node's JSON, and are also what the store holds. Their fields and
//! field order are part of the packed format, so changing either needs a new format version.

use std::{collections::BTreeMap, fmt, io};

use alloy_eips::{eip2930::AccessList, eip4895::Withdrawal, eip7702::SignedAuthorization};
use alloy_primitives::{Address, B256, Bloom, Bytes, Log, U8, U64, U128, U256};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;
use serde_with::skip_serializing_none;

/// A block's number and hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId {
    /// The block's number.
    pub number: u64,
    /// The block's hash.
    pub hash: B256,
}

/// A block with its receipts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Block {
    /// The header.
    pub header: Header,
    /// Each transaction with its receipt, in chain order.
    pub transactions: Vec<(Transaction, Receipt)>,
}

/// A block header. A field that a later fork introduced is `None` before that fork.
#[skip_serializing_none]
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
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
    pub sha3_uncles: Option<B256>,
    pub state_root: Option<B256>,
    pub transactions_root: Option<B256>,
    pub receipts_root: Option<B256>,
    pub logs_bloom: Option<Bloom>,
    #[serde(with = "quantity")]
    pub gas_limit: u64,
    #[serde(with = "quantity")]
    pub gas_used: u64,
    pub difficulty: Option<U256>,
    pub extra_data: Option<Bytes>,
    pub mix_hash: Option<B256>,
    pub nonce: Option<U64>,
    pub base_fee_per_gas: Option<U64>,
    pub withdrawals_root: Option<B256>,
    pub blob_gas_used: Option<U64>,
    pub excess_blob_gas: Option<U64>,
    pub parent_beacon_block_root: Option<B256>,
    pub requests_hash: Option<B256>,
    pub block_access_list_hash: Option<B256>,
    pub slot_number: Option<U64>,
    /// The block's withdrawals. They belong to its body, but a node sends them with every header.
    pub withdrawals: Option<Vec<Withdrawal>>,
}

impl Header {
    /// This block's number and hash.
    pub fn id(&self) -> BlockId {
        BlockId {
            number: self.number,
            hash: self.hash,
        }
    }

    /// The number and hash of the parent, on whose state this block runs.
    pub fn parent(&self) -> BlockId {
        BlockId {
            number: self.number.saturating_sub(1),
            hash: self.parent_hash,
        }
    }
}

/// A mined transaction of any type. A field that its type lacks is `None`.
#[skip_serializing_none]
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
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
    pub v: Option<U256>,
    pub y_parity: Option<U256>,
    pub r: Option<U256>,
    pub s: Option<U256>,
    #[serde(flatten)]
    pub other: OtherFields,
}

impl Transaction {
    /// The EIP-2718 type; 0 for a legacy transaction.
    pub fn type_id(&self) -> u8 {
        self.tx_type.map_or(0, |id| id.to())
    }
}

/// A transaction's receipt.
#[skip_serializing_none]
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "named as in JSON-RPC")]
pub struct Receipt {
    #[serde(rename = "type")]
    pub tx_type: Option<U8>,
    /// The status, which is 1 for success. It is absent before Byzantium.
    pub status: Option<U8>,
    /// The state root after the transaction, which receipts held before Byzantium.
    pub root: Option<Bytes>,
    #[serde(with = "quantity")]
    pub gas_used: u64,
    pub cumulative_gas_used: Option<U64>,
    pub logs_bloom: Option<Bloom>,
    #[serde(deserialize_with = "logs::from_json")]
    #[borsh(serialize_with = "logs::pack", deserialize_with = "logs::unpack")]
    pub logs: Vec<Log>,
    #[serde(flatten)]
    pub other: OtherFields,
}

/// The fields of a transaction or receipt that are a chain's own, such as `mint` or `l1Fee`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct OtherFields(pub BTreeMap<String, Value>);

/// The fields that are dropped. They only repeat what the block says, and nodes differ in which
/// they send.
const DERIVED_FIELDS: [&str; 11] = [
    "blobGasPrice",
    "blockHash",
    "blockNumber",
    "blockTimestamp",
    "contractAddress",
    "effectiveGasPrice",
    "from",
    "publicKey",
    "to",
    "transactionHash",
    "transactionIndex",
];

impl OtherFields {
    /// The field with this name. It is an error if the field is present but is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<Option<T>> {
        self.0.get(name).map(T::deserialize).transpose()
    }
}

impl<'de> Deserialize<'de> for OtherFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = OtherFields;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<OtherFields, A::Error> {
                let mut fields = BTreeMap::new();
                while let Some(name) = map.next_key::<String>()? {
                    if DERIVED_FIELDS.contains(&name.as_str()) {
                        map.next_value::<IgnoredAny>()?;
                    } else if let Some(value) = map.next_value()? {
                        fields.insert(name, value);
                    }
                }
                Ok(OtherFields(fields))
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

impl BorshSerialize for OtherFields {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        let fields: Vec<_> = self
            .0
            .iter()
            .map(|(name, value)| (name, value.to_string()))
            .collect();
        BorshSerialize::serialize(&fields, writer)
    }
}

impl BorshDeserialize for OtherFields {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let fields = Vec::<(String, String)>::deserialize_reader(reader)?.into_iter();
        fields
            .map(|(name, json)| Ok((name, serde_json::from_str(&json)?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }
}

mod logs {
    use std::io;

    use alloy_primitives::{Address, B256, Bytes, Log};
    use borsh::{BorshDeserialize, BorshSerialize};
    use serde::{Deserialize, Deserializer};

    /// A log with its fields side by side. alloy's `Log` buffers every field while it deserialises,
    /// which takes twice as long.
    #[derive(Deserialize, BorshDeserialize)]
    struct Flat {
        address: Address,
        topics: Vec<B256>,
        data: Bytes,
    }

    fn nested(logs: Vec<Flat>) -> Vec<Log> {
        logs.into_iter()
            .map(|log| Log::new_unchecked(log.address, log.topics, log.data))
            .collect()
    }

    pub(super) fn from_json<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Log>, D::Error> {
        Deserialize::deserialize(deserializer).map(nested)
    }

    pub(super) fn unpack(reader: &mut impl io::Read) -> io::Result<Vec<Log>> {
        Vec::deserialize_reader(reader).map(nested)
    }

    pub(super) fn pack(logs: &[Log], writer: &mut impl io::Write) -> io::Result<()> {
        logs.iter()
            .map(|log| (log.address, log.topics(), &log.data.data))
            .collect::<Vec<_>>()
            .serialize(writer)
    }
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
