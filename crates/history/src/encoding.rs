//! The RLP encodings of headers, transactions and receipts, which a block's hash commits to.

use alloy_primitives::{
    B256, Bloom, Log, U256, keccak256,
    map::{AddressMap, B256Map},
};
use alloy_rlp::Encodable;

use crate::{Header, Receipt, Transaction};

/// How a chain turns the parts of a block into the bytes that its header commits to. The defaults
/// are Ethereum's.
pub trait Encoding: Send + Sync {
    /// Computes the block hash from the header's fields.
    fn header_hash(&self, header: &Header) -> B256 {
        let small = |value: Option<alloy_primitives::U64>| value.map(|value| value.to::<u64>());
        alloy_consensus::Header {
            parent_hash: header.parent_hash,
            ommers_hash: header.sha3_uncles.unwrap_or_default(),
            beneficiary: header.miner,
            state_root: header.state_root.unwrap_or_default(),
            transactions_root: header.transactions_root.unwrap_or_default(),
            receipts_root: header.receipts_root.unwrap_or_default(),
            logs_bloom: header.logs_bloom.unwrap_or_default(),
            difficulty: header.difficulty.unwrap_or_default(),
            number: header.number,
            gas_limit: header.gas_limit,
            gas_used: header.gas_used,
            timestamp: header.timestamp,
            extra_data: header.extra_data.clone().unwrap_or_default(),
            mix_hash: header.mix_hash.unwrap_or_default(),
            nonce: small(header.nonce).unwrap_or_default().into(),
            base_fee_per_gas: small(header.base_fee_per_gas),
            withdrawals_root: header.withdrawals_root,
            blob_gas_used: small(header.blob_gas_used),
            excess_blob_gas: small(header.excess_blob_gas),
            parent_beacon_block_root: header.parent_beacon_block_root,
            requests_hash: header.requests_hash,
            block_access_list_hash: header.block_access_list_hash,
            slot_number: small(header.slot_number),
        }
        .hash_slow()
    }

    /// The transaction's EIP-2718 encoding, or `None` if its type is unknown or it lacks a field of
    /// that type.
    fn transaction(&self, tx: &Transaction) -> Option<Vec<u8>> {
        tx.signed_bytes()
    }

    /// The RLP of any receipt fields that follow Ethereum's four.
    fn receipt_suffix(&self, _header: &Header, _receipt: &Receipt) -> Vec<u8> {
        Vec::new()
    }

    /// Whether `withdrawalsRoot` commits to the block's withdrawals.
    fn has_withdrawals(&self) -> bool {
        true
    }
}

/// The encoding of Ethereum, and of every chain that follows it.
#[derive(Debug, Clone, Copy)]
pub struct EthereumEncoding;

impl Encoding for EthereumEncoding {}

/// Encodes `fields` as an RLP list in an EIP-2718 envelope of this type.
pub fn envelope(type_id: u8, fields: &[&dyn Encodable]) -> Vec<u8> {
    let mut encoded = Vec::new();
    fields.iter().for_each(|field| field.encode(&mut encoded));
    envelope_around(type_id, &encoded)
}

fn envelope_around(type_id: u8, fields: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(fields.len() + 10);
    bytes.extend((type_id > 0).then_some(type_id));
    alloy_rlp::Header {
        list: true,
        payload_length: fields.len(),
    }
    .encode(&mut bytes);
    bytes.extend_from_slice(fields);
    bytes
}

impl Transaction {
    /// The fields that the sender signed, if this is one of Ethereum's five types and has them all.
    fn unsigned_fields(&self) -> Option<Vec<u8>> {
        let type_id = Some(self.type_id()).filter(|&id| id <= 4)?;
        let mut fields = Vec::with_capacity(self.input.len() + 192);
        let mut put = |field: &dyn Encodable| field.encode(&mut fields);
        if type_id > 0 {
            put(&self.chain_id?);
        }
        put(&self.nonce?);
        if type_id < 2 {
            put(&self.gas_price?);
        } else {
            put(&self.max_priority_fee_per_gas?);
            put(&self.max_fee_per_gas?);
        }
        let to = self.to.as_ref().map_or(&[][..], |to| &to[..]);
        [&self.gas as &dyn Encodable, &to, &self.value, &self.input]
            .into_iter()
            .for_each(&mut put);
        if type_id > 0 {
            put(self.access_list.as_ref().unwrap_or(&Default::default()));
        }
        if type_id == 3 {
            put(&self.max_fee_per_blob_gas?);
            put(self.blob_versioned_hashes.as_ref()?);
        }
        if type_id == 4 {
            put(self.authorization_list.as_ref()?);
        }
        Some(fields)
    }

    /// A legacy transaction's `v`, or another's parity. Some nodes write the parity as 27 or 28.
    fn encoded_v(&self) -> Option<U256> {
        if self.type_id() == 0 {
            return self.v;
        }
        let parity = self.y_parity.or(self.v)?;
        Some(
            parity
                .checked_sub(U256::from(27))
                .filter(|parity| *parity <= U256::ONE)
                .unwrap_or(parity),
        )
    }

    /// The transaction as it was sent, if it is one of Ethereum's five types and has all the fields
    /// of its type.
    pub fn signed_bytes(&self) -> Option<Vec<u8>> {
        let mut fields = self.unsigned_fields()?;
        [self.encoded_v()?, self.r?, self.s?]
            .iter()
            .for_each(|part| part.encode(&mut fields));
        Some(envelope_around(self.type_id(), &fields))
    }

    /// The hash that the sender signed, and the parity of the signature.
    pub fn signing_hash(&self) -> Option<(B256, bool)> {
        let mut fields = self.unsigned_fields()?;
        let v = self.encoded_v()?;
        if self.type_id() == 0
            && let Some(twice_the_chain) = v.checked_sub(U256::from(35))
        {
            [twice_the_chain >> 1, U256::ZERO, U256::ZERO]
                .iter()
                .for_each(|part: &U256| part.encode(&mut fields));
        }
        Some((
            keccak256(envelope_around(self.type_id(), &fields)),
            v.bit(0) != (self.type_id() == 0),
        ))
    }

    /// Whether a dev node sent the transaction from an impersonated account. Anvil then writes zero
    /// for `r`, and Hardhat the sender's address.
    pub fn is_impersonated(&self) -> bool {
        self.r.is_some_and(|r| r.bit_len() <= 160)
    }
}

impl Receipt {
    /// Encodes the receipt as a leaf of the receipts trie.
    pub(crate) fn encoded(
        &self,
        type_id: u8,
        cumulative_gas: u64,
        suffix: &[u8],
        blooms: &mut Blooms,
    ) -> Vec<u8> {
        let mut fields = Vec::with_capacity(280 + self.logs.length());
        match self
            .root
            .as_ref()
            .filter(|root| root.len() == 32 && root.iter().any(|&byte| byte != 0))
        {
            Some(root) => root.encode(&mut fields),
            None => self.status.unwrap_or_default().encode(&mut fields),
        }
        cumulative_gas.encode(&mut fields);
        self.logs_bloom
            .unwrap_or_else(|| blooms.of(&self.logs))
            .encode(&mut fields);
        self.logs.encode(&mut fields);
        fields.extend_from_slice(suffix);
        envelope_around(type_id, &fields)
    }
}

/// Computes log blooms. It caches the hash of each address and topic, since a block's logs repeat
/// them.
#[derive(Default)]
pub(crate) struct Blooms {
    addresses: AddressMap<B256>,
    topics: B256Map<B256>,
}

impl Blooms {
    fn of(&mut self, logs: &[Log]) -> Bloom {
        let mut bloom = Bloom::ZERO;
        for log in logs {
            bloom.m3_2048_hashed(
                self.addresses
                    .entry(log.address)
                    .or_insert_with(|| keccak256(log.address)),
            );
            for topic in log.topics() {
                bloom.m3_2048_hashed(
                    self.topics
                        .entry(*topic)
                        .or_insert_with(|| keccak256(topic)),
                );
            }
        }
        bloom
    }
}
