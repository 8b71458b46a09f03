//! What a transaction pays besides its gas, by the values in the `L1Block` contract.

use alloy_primitives::{Address, U256, address, keccak256};
use alloy_rlp::Encodable;
use chaintape_core::Transaction;
use serde::Deserialize;

use super::{fastlz::compressed_size, schedule::Fork};
use crate::{ExecError, State};

const L1_BLOCK: Address = address!("4200000000000000000000000000000000000015");
const MILLION: U256 = U256::from_limbs([1_000_000, 0, 0, 0]);

#[derive(Debug, Clone, Copy)]
pub(super) struct Fees {
    pub(super) l1: U256,
    /// In millionths of a wei.
    operator_per_gas: U256,
    operator_constant: U256,
}

fn bits(word: U256, lowest: usize, count: usize) -> U256 {
    (word >> lowest) & (U256::MAX >> (256 - count))
}

impl Fees {
    pub(super) fn of(fork: Fork, tx: &Transaction, state: &dyn State) -> Result<Self, ExecError> {
        let slot = |number: u8| state.storage(L1_BLOCK, U256::from(number));
        let signed = signed_bytes(tx).ok_or_else(|| {
            ExecError::Unsupported("its fields do not give its hash, so its L1 fee is unknown".into())
        })?;
        let data_gas = U256::from(signed.iter().map(|&byte| if byte == 0 { 4 } else { 16 }).sum::<u64>());
        let base_fee = slot(1)?;
        let (scalars, blob_fee) =
            if fork >= Fork::Ecotone { (bits(slot(3)?, 64, 64), slot(7)?) } else { Default::default() };
        let price = (base_fee.saturating_mul(bits(scalars, 32, 32) << 4))
            .saturating_add(blob_fee.saturating_mul(bits(scalars, 0, 32)));
        let l1 = if fork >= Fork::Fjord {
            let size = (836_500 * compressed_size(&signed) as u64).saturating_sub(42_585_600).max(100_000_000);
            price.saturating_mul(U256::from(size)) / MILLION / MILLION
        } else if scalars.is_zero() && blob_fee.is_zero() {
            // Also in the first block of Ecotone, which still sets only the older values.
            data_gas.saturating_add(slot(5)?).saturating_mul(base_fee).saturating_mul(slot(6)?) / MILLION
        } else {
            price.saturating_mul(data_gas) / (MILLION << 4)
        };
        let operator = if fork >= Fork::Isthmus { slot(8)? } else { U256::ZERO };
        let scale = U256::from(if fork >= Fork::Jovian { 100_000_000 } else { 1 });
        Ok(Self { l1, operator_per_gas: bits(operator, 64, 32) * scale, operator_constant: bits(operator, 0, 64) })
    }

    pub(super) fn operator(&self, gas: u64) -> U256 {
        self.operator_per_gas * U256::from(gas) / MILLION + self.operator_constant
    }
}

/// The transaction as it was sent, proven by its hash.
fn signed_bytes(tx: &Transaction) -> Option<Vec<u8>> {
    let part = |name: &str| U256::deserialize(tx.other.get(name)?).ok();
    let (kind, to) = (tx.type_id(), tx.to.as_ref().map_or(&[][..], |to| &to[..]));
    let mut fields = Vec::new();
    let mut put = |field: &dyn Encodable| field.encode(&mut fields);
    if kind > 0 {
        put(&tx.chain_id?);
    }
    put(&tx.nonce?);
    if kind < 2 {
        put(&tx.gas_price?);
    } else {
        put(&tx.max_priority_fee_per_gas?);
        put(&tx.max_fee_per_gas?);
    }
    [&tx.gas as &dyn Encodable, &to, &tx.value, &tx.input].into_iter().for_each(&mut put);
    if kind > 0 {
        put(&tx.access_list.clone().unwrap_or_default());
    }
    if kind == 4 {
        put(tx.authorization_list.as_ref()?);
    }
    let parity = part("yParity").filter(|_| kind > 0).or(part("v"))?;
    [parity, part("r")?, part("s")?].iter().for_each(|part| put(part));

    let mut bytes = Vec::from_iter((kind > 0).then_some(kind));
    alloy_rlp::Header { list: true, payload_length: fields.len() }.encode(&mut bytes);
    bytes.extend(fields);
    (keccak256(&bytes) == tx.hash).then_some(bytes)
}
