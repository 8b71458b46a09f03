//! The math functions of the PhEvm precompile. Intermediate products cannot overflow, and an error
//! is the revert reason.

use alloy_primitives::{U256, U512, aliases::U1024, ruint::UintTryFrom};

pub(super) const BPS: U256 = U256::from_limbs([10_000, 0, 0, 0]);
const OVERFLOW: &str = "the result does not fit in 256 bits";

pub(super) fn mul_div(
    x: U256,
    y: U256,
    divisor: U256,
    rounds_up: bool,
) -> Result<U256, &'static str> {
    if divisor.is_zero() {
        return Err("division by zero");
    }
    let product = U512::from(x) * U512::from(y);
    let divisor = U512::from(divisor);
    U256::uint_try_from(if rounds_up {
        product.div_ceil(divisor)
    } else {
        product / divisor
    })
    .map_err(|_| OVERFLOW)
}

pub(super) fn normalize_decimals(amount: U256, from: u8, to: u8) -> Result<U256, &'static str> {
    let scale = U256::from(10).checked_pow(U256::from(from.abs_diff(to)));
    match scale {
        _ if from > to || amount.is_zero() => Ok(scale.map_or(U256::ZERO, |scale| amount / scale)),
        _ => scale
            .and_then(|scale| amount.checked_mul(scale))
            .ok_or(OVERFLOW),
    }
}

/// A numerator and a denominator.
pub(super) type Ratio = (U256, U256);

fn product(factors: [U256; 3]) -> U1024 {
    factors.into_iter().map(U1024::from).product()
}

/// Whether `first` is at least `second`, reduced by the tolerance.
pub(super) fn ratio_ge(first: Ratio, second: Ratio, tolerance_bps: U256) -> bool {
    product([first.0, second.1, BPS])
        >= product([second.0, first.1, BPS.saturating_sub(tolerance_bps)])
}

/// Whether `value` is within the tolerance of `baseline`, on either side.
pub(super) fn is_near(value: Ratio, baseline: Ratio, tolerance_bps: U256) -> bool {
    let gap = product([value.0, baseline.1, BPS]).abs_diff(product([baseline.0, value.1, BPS]));
    gap <= product([baseline.0, value.1, tolerance_bps])
}
