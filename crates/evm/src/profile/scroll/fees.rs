//! Scroll's L1 data fee, computed from its gas oracle's storage. One vault receives it and all gas
//! fees.
//!
//! A node that serves only the state which the EVM reads, as from a block's witness, has neither
//! the oracle nor the vault. The fee in the receipt is then charged, and the vault is not touched.

use std::io::{self, Write};

use alloy_primitives::{Address, U256, address};
use chaintape_history::Transaction;
use revm::interpreter::Gas;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::Fork;
use crate::{
    Context, ExecError, Fees, Rules, State,
    fees::{gas_price, mint},
};

pub(super) const FEE_VAULT: Address = address!("5300000000000000000000000000000000000005");
const ORACLE: Address = address!("5300000000000000000000000000000000000002");
const PRECISION: U256 = U256::from_limbs([1_000_000_000, 0, 0, 0]);

/// The gas oracle's storage slots start here.
const L1_BASE_FEE: u8 = 1;
const OVERHEAD: u8 = 2;
const SCALAR: u8 = 3;
const L1_BLOB_BASE_FEE: u8 = 5;
const COMMIT_SCALAR: u8 = 6;
const BLOB_SCALAR: u8 = 7;
const PENALTY_THRESHOLD: u8 = 9;
const PENALTY_FACTOR: u8 = 10;

pub(super) struct L1Fee(pub(super) U256);

/// The size of `bytes` as Scroll's batches compress them, capped at the uncompressed size.
fn compressed_size(bytes: &[u8]) -> io::Result<usize> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
    encoder.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Disable))?;
    encoder.set_parameter(CParameter::TargetCBlockSize(124 << 10))?;
    encoder.window_log(22)?;
    encoder.include_magicbytes(false)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?.len().min(bytes.len()))
}

impl L1Fee {
    pub(super) fn of(
        fork: Fork,
        rules: &Rules,
        tx: &Transaction,
        state: &dyn State,
    ) -> Result<Self, ExecError> {
        let stated = rules
            .extension
            .as_ref()
            .and_then(|chain| chain.stated_fee(tx.hash));
        match (Self::computed(fork, tx, state), stated) {
            (Err(ExecError::State(error)), Some(fee)) if error.is_absent() => Ok(Self(fee)),
            (Ok(_), Some(fee)) if state.storage(ORACLE, U256::from(L1_BASE_FEE))?.is_zero() => {
                Ok(Self(fee))
            }
            (computed, _) => computed,
        }
    }

    fn computed(fork: Fork, tx: &Transaction, state: &dyn State) -> Result<Self, ExecError> {
        let unknown = |cause: &dyn ToString| {
            ExecError::Unsupported(format!("its L1 fee is unknown: {}", cause.to_string()))
        };
        let signed = tx
            .signed_bytes()
            .ok_or_else(|| unknown(&"it lacks a field of its type"))?;
        let compressed = |bytes| {
            compressed_size(bytes)
                .map(U256::from)
                .map_err(|error| unknown(&error))
        };
        let slot = |number: u8| state.storage(ORACLE, U256::from(number));
        let product = |a, b| Ok::<_, ExecError>(slot(a)?.saturating_mul(slot(b)?));
        let prices = || {
            Ok::<_, ExecError>((
                product(COMMIT_SCALAR, L1_BASE_FEE)?,
                product(BLOB_SCALAR, L1_BLOB_BASE_FEE)?,
            ))
        };
        let size = U256::from(signed.len());
        let scaled = match fork {
            Fork::Archimedes | Fork::Bernoulli => {
                // Four more bytes give the transaction's length in its batch.
                let gas = signed
                    .iter()
                    .chain(&[1; 4])
                    .map(|&byte| if byte == 0 { 4 } else { 16 })
                    .sum::<u64>();
                U256::from(gas)
                    .saturating_add(slot(OVERHEAD)?)
                    .saturating_mul(product(SCALAR, L1_BASE_FEE)?)
            }
            Fork::Curie | Fork::EuclidV2 => {
                let (commit, per_byte) = prices()?;
                commit.saturating_add(per_byte.saturating_mul(size))
            }
            Fork::Feynman => {
                let (commit, blob) = prices()?;
                let is_penalised = !tx.input.is_empty()
                    && U256::from(tx.input.len()) * PRECISION / compressed(&tx.input)?
                        < slot(PENALTY_THRESHOLD)?;
                let penalty = if is_penalised {
                    slot(PENALTY_FACTOR)?
                } else {
                    PRECISION
                };
                commit
                    .saturating_add(blob)
                    .saturating_mul(size)
                    .saturating_mul(penalty)
                    / PRECISION
            }
            Fork::Galileo | Fork::GalileoV2 => {
                let (commit, blob) = prices()?;
                let size = compressed(&signed)?;
                let base = commit.saturating_add(blob).saturating_mul(size);
                base.saturating_add(
                    base.saturating_mul(size) / slot(PENALTY_FACTOR)?.max(U256::ONE),
                )
            }
        };
        Ok(Self((scaled / PRECISION).min(U256::from(u64::MAX))))
    }
}

impl Fees for L1Fee {
    fn upfront(&self) -> U256 {
        self.0
    }

    fn settle(&self, context: &mut Context<'_>, gas: &Gas, _: bool) -> Result<(), ExecError> {
        match context.journaled_state.database.state.account(FEE_VAULT) {
            Err(error) if error.is_absent() => Ok(()),
            _ => mint(
                context,
                FEE_VAULT,
                gas_price(context) * U256::from(gas.used()) + self.0,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::hex;

    /// Scroll's nodes give this token transfer (0x7b681ce9…3179) a ratio of 1.387755102, which is
    /// 68 bytes to 49.
    #[test]
    fn a_real_transfer_compresses_as_on_scroll() {
        let to = "687b50a70d33d71f9a82dd330b8c091e4d772508";
        let amount = "ac96dda943e512bb9";
        let calldata = hex::decode(format!("a9059cbb{to:0>64}{amount:0>64}")).unwrap();
        assert_eq!(super::compressed_size(&calldata).unwrap(), 49);
    }
}
