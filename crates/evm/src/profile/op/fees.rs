//! The OP stack's L1 data fee and operator fee, computed from the `L1Block` contract's storage.

use alloy_primitives::{Address, U256, address};
use chaintape_history::Transaction;
use revm::interpreter::Gas;

use super::{fastlz::compressed_size, schedule::Fork};
use crate::{Context, ExecError, Fees, State, fees::mint};

const L1_BLOCK: Address = address!("4200000000000000000000000000000000000015");
const BASE_FEE_VAULT: Address = address!("4200000000000000000000000000000000000019");
const L1_FEE_VAULT: Address = address!("420000000000000000000000000000000000001a");
const OPERATOR_FEE_VAULT: Address = address!("420000000000000000000000000000000000001b");
const MILLION: U256 = U256::from_limbs([1_000_000, 0, 0, 0]);

#[derive(Debug, Clone, Copy)]
pub(super) struct OpFees {
    pub(super) l1: U256,
    /// The operator fee per unit of gas, in millionths of a wei.
    operator_per_gas: U256,
    operator_constant: U256,
    gas_limit: u64,
}

fn bits(word: U256, lowest: usize, count: usize) -> U256 {
    (word >> lowest) & (U256::MAX >> (256 - count))
}

impl OpFees {
    pub(super) fn of(fork: Fork, tx: &Transaction, state: &dyn State) -> Result<Self, ExecError> {
        let slot = |number: u8| state.storage(L1_BLOCK, U256::from(number));
        let signed = tx.signed_bytes().ok_or_else(|| {
            ExecError::Unsupported("it lacks a field of its type, so its L1 fee is unknown".into())
        })?;
        let data_gas = U256::from(
            signed
                .iter()
                .map(|&byte| if byte == 0 { 4 } else { 16 })
                .sum::<u64>(),
        );
        let base_fee = slot(1)?;
        let (scalars, blob_fee) = if fork >= Fork::Ecotone {
            (bits(slot(3)?, 64, 64), slot(7)?)
        } else {
            Default::default()
        };
        let price = (base_fee.saturating_mul(bits(scalars, 32, 32) << 4))
            .saturating_add(blob_fee.saturating_mul(bits(scalars, 0, 32)));
        let l1 = if fork >= Fork::Fjord {
            let size = (836_500 * compressed_size(&signed) as u64)
                .saturating_sub(42_585_600)
                .max(100_000_000);
            price.saturating_mul(U256::from(size)) / MILLION / MILLION
        } else if scalars.is_zero() && blob_fee.is_zero() {
            // The first block of Ecotone takes this branch too, since it still sets only the older
            // values.
            data_gas
                .saturating_add(slot(5)?)
                .saturating_mul(base_fee)
                .saturating_mul(slot(6)?)
                / MILLION
        } else {
            price.saturating_mul(data_gas) / (MILLION << 4)
        };
        let operator = if fork >= Fork::Isthmus {
            slot(8)?
        } else {
            U256::ZERO
        };
        let scale = U256::from(if fork >= Fork::Jovian { 100_000_000 } else { 1 });
        Ok(Self {
            l1,
            operator_per_gas: bits(operator, 64, 32) * scale,
            operator_constant: bits(operator, 0, 64),
            gas_limit: tx.gas,
        })
    }

    fn operator(&self, gas: u64) -> U256 {
        self.operator_per_gas * U256::from(gas) / MILLION + self.operator_constant
    }
}

impl Fees for OpFees {
    fn upfront(&self) -> U256 {
        self.l1.saturating_add(self.operator(self.gas_limit))
    }

    fn settle(
        &self,
        context: &mut Context<'_>,
        gas: &Gas,
        has_succeeded: bool,
    ) -> Result<(), ExecError> {
        ().settle(context, gas, has_succeeded)?;
        let operator = self.operator(gas.used());
        mint(
            context,
            context.tx.caller,
            self.operator(self.gas_limit).saturating_sub(operator),
        )?;
        mint(
            context,
            BASE_FEE_VAULT,
            U256::from(context.block.basefee) * U256::from(gas.used()),
        )?;
        mint(context, L1_FEE_VAULT, self.l1)?;
        mint(context, OPERATOR_FEE_VAULT, operator)
    }
}
