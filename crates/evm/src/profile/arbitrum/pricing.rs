//! The prices of gas and of L1 data.
//!
//! Used gas adds to a backlog that time pays off, and the base fee grows exponentially with that
//! backlog. From ArbOS 50 on there may be several backlogs, each with a target of its own. L1 data
//! is counted in units of compressed size.

use alloy_primitives::{Address, U256, address};
use brotli::enc::{
    StandardAlloc,
    encode::{BrotliEncoderMaxCompressedSize, BrotliEncoderOperation, BrotliEncoderStateStruct},
};

use super::arbos::{
    ArbOs, BROTLI_LEVEL, INFRA_FEE_ACCOUNT, L1_PRICING, L2_PRICING, Slot, Subspace,
};
use crate::{ExecError, fees::mint};

/// The offsets within the L2 pricing subspace start here.
pub(super) const SPEED_LIMIT: u64 = 0;
pub(super) const BLOCK_GAS_LIMIT: u64 = 1;
const BASE_FEE: u64 = 2;
pub(super) const MIN_BASE_FEE: u64 = 3;
pub(super) const BACKLOG: u64 = 4;
pub(super) const INERTIA: u64 = 5;
pub(super) const TOLERANCE: u64 = 6;
pub(super) const TRANSACTION_GAS_LIMIT: u64 = 7;

/// The offsets within a gas constraint, which is a backlog with its own target, start here.
const CONSTRAINT_TARGET: u64 = 0;
const CONSTRAINT_WINDOW: u64 = 1;
const CONSTRAINT_BACKLOG: u64 = 2;
const MAX_CONSTRAINTS: u64 = 64;

/// The offsets within the L1 pricing subspace start here.
const UNITS_SINCE_UPDATE: u64 = 6;
pub(super) const PRICE_PER_UNIT: u64 = 7;
pub(super) const L1_FEES_AVAILABLE: u64 = 11;

pub(super) const UNITS_PER_BYTE: u64 = 16;
const L1_FEE_POOL: Address = address!("a4b00000000000000000000000000000000000f6");
const BASIS_POINTS: u128 = 10_000;

pub(super) fn l1(index: u64) -> Slot {
    Subspace::of(L1_PRICING).at(index)
}

pub(super) fn l2(index: u64) -> Slot {
    Subspace::of(L2_PRICING).at(index)
}

/// The Brotli-compressed size of `bytes`. They go to the encoder in one piece, since its fast
/// levels compress each piece separately.
fn compressed_size(bytes: &[u8], level: u64) -> usize {
    let mut encoder = BrotliEncoderStateStruct::new(StandardAlloc::default());
    encoder.params.quality = level.min(11) as i32;
    encoder.params.lgwin = 22;
    let mut output = vec![0; BrotliEncoderMaxCompressedSize(bytes.len()) + 64];
    let mut unread = bytes.len();
    let mut read = 0;
    let mut room = output.len();
    let mut written = 0;
    let finish = BrotliEncoderOperation::BROTLI_OPERATION_FINISH;
    let mut total = None;
    encoder.compress_stream(
        finish,
        &mut unread,
        bytes,
        &mut read,
        &mut room,
        &mut output,
        &mut written,
        &mut total,
        &mut |_, _, _, _| (),
    );
    written
}

/// The first five terms of e^x, all in basis points.
fn exponential(x: u128) -> u128 {
    (1..=4).rev().fold(BASIS_POINTS, |sum, term| {
        BASIS_POINTS + sum.saturating_mul(x) / (term * BASIS_POINTS)
    })
}

impl ArbOs<'_, '_> {
    fn constraints(&mut self) -> Result<Vec<Subspace>, ExecError> {
        let list = Subspace::of(L2_PRICING).below(&[0]);
        let count = if self.version >= 50 {
            self.number(list.at(0))?.min(MAX_CONSTRAINTS)
        } else {
            0
        };
        Ok((0..count)
            .map(|index| list.below(&index.to_be_bytes()))
            .collect())
    }

    /// Applies `change` to each gas backlog.
    pub(super) fn change_backlogs(&mut self, change: impl Fn(u64) -> u64) -> Result<(), ExecError> {
        let mut slots = Vec::from_iter(
            self.constraints()?
                .iter()
                .map(|constraint| constraint.at(CONSTRAINT_BACKLOG)),
        );
        slots.extend(slots.is_empty().then(|| l2(BACKLOG)));
        for slot in slots {
            let backlog = self.number(slot)?;
            self.set_number(slot, change(backlog))?;
        }
        Ok(())
    }

    fn pay_off(&mut self, backlog: Slot, gas: u64) -> Result<u128, ExecError> {
        let left = self.number(backlog)?.saturating_sub(gas);
        self.set_number(backlog, left).map(|()| left.into())
    }

    /// Pays off the backlogs for the time that has passed, and sets the next block's base fee.
    pub(super) fn update_base_fee(&mut self, seconds: u64) -> Result<(), ExecError> {
        let constraints = self.constraints()?;
        let mut exponent = 0;
        for constraint in &constraints {
            let target = self.number(constraint.at(CONSTRAINT_TARGET))?;
            let backlog = self.pay_off(
                constraint.at(CONSTRAINT_BACKLOG),
                target.saturating_mul(seconds),
            )?;
            if backlog > 0 {
                let window = self.number(constraint.at(CONSTRAINT_WINDOW))?;
                exponent +=
                    backlog * BASIS_POINTS / u128::from(target.saturating_mul(window).max(1));
            }
        }
        if constraints.is_empty() {
            let speed = self.number(l2(SPEED_LIMIT))?;
            let backlog = self.pay_off(l2(BACKLOG), speed.saturating_mul(seconds))?;
            let excess =
                backlog.saturating_sub(self.number(l2(TOLERANCE))?.saturating_mul(speed).into());
            exponent = excess * BASIS_POINTS
                / u128::from(self.number(l2(INERTIA))?.saturating_mul(speed).max(1));
        }
        let min_base_fee = self.get(l2(MIN_BASE_FEE))?;
        self.set(
            l2(BASE_FEE),
            min_base_fee.saturating_mul(U256::from(exponential(exponent)))
                / U256::from(BASIS_POINTS),
        )
    }

    /// Counts a transaction's data, and returns what it costs to post on L1.
    pub(super) fn post(&mut self, signed: &[u8]) -> Result<U256, ExecError> {
        let level = self.number(Subspace::ROOT.at(BROTLI_LEVEL))?;
        let units = U256::from(compressed_size(signed, level) as u64 * UNITS_PER_BYTE);
        self.add(l1(UNITS_SINCE_UPDATE), units)?;
        Ok(self.get(l1(PRICE_PER_UNIT))?.saturating_mul(units))
    }

    pub(super) fn collect_l1_fee(&mut self, fee: U256) -> Result<(), ExecError> {
        if !fee.is_zero() {
            mint(self.context, L1_FEE_POOL, fee)?;
            self.add(l1(L1_FEES_AVAILABLE), fee)?;
        }
        Ok(())
    }

    /// The infrastructure fee account, and its share of `total`, which is the minimum base fee for
    /// this much gas.
    pub(super) fn infrastructure_share(
        &mut self,
        gas: u64,
        total: U256,
    ) -> Result<(Address, U256), ExecError> {
        let account = self.address(Subspace::ROOT.at(INFRA_FEE_ACCOUNT))?;
        let price = if account.is_zero() {
            U256::ZERO
        } else {
            self.get(l2(MIN_BASE_FEE))?.min(self.base_fee())
        };
        Ok((account, total.min(price * U256::from(gas))))
    }
}
