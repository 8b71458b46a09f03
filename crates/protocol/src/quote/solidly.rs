//! Pools that are either volatile, with `xy = k`, or stable, with `x³y + xy³ = k`.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use num_bigint::BigInt;

use super::{
    ConstantProduct, Model, ModelError, Route, Swap, big, constant_product::reserves, custom_fee,
    pool_of, word,
};
use crate::Component;

sol!(function sellToSolidly(address pool, address token, uint256 amount););

/// A stable pool counts every token with 18 decimals.
const ONE: u64 = 10_u64.pow(18);
const MAX_ITERATIONS: usize = 255;

/// Aerodrome's V1 pools, from `reserve0`, `reserve1`, `is_stable` and a custom `fee`.
#[derive(Debug, Clone, Copy)]
pub struct Solidly {
    /// The factory's fee for a volatile pool that has none of its own.
    pub volatile_fee_bps: u16,
    /// The factory's fee for a stable pool that has none of its own.
    pub stable_fee_bps: u16,
}

fn invariant(x: &BigInt, y: &BigInt) -> BigInt {
    x * y / ONE * (x * x / ONE + y * y / ONE) / ONE
}

/// Finds the `y` at which the invariant of `x` and `y` is `wanted`, by Newton's method with the
/// pool's rounding. Where a step rounds to zero, `is_above` says whether one more unit passes the
/// curve.
fn solve(
    x: &BigInt,
    mut y: BigInt,
    wanted: &BigInt,
    is_above: impl Fn(&BigInt) -> bool,
) -> Option<BigInt> {
    for _ in 0..MAX_ITERATIONS {
        let excess = invariant(x, &y) - wanted;
        let slope: BigInt = x * 3 * (&y * &y / ONE) / ONE + x * x / ONE * x / ONE;
        let step = (&excess * ONE).checked_div(&slope)?;
        if step != BigInt::ZERO {
            y -= step;
        } else if excess < BigInt::ZERO {
            y += 1;
            if is_above(&y) {
                return Some(y);
            }
        } else if excess == BigInt::ZERO || invariant(x, &(&y - 1)) < *wanted {
            return Some(y);
        } else {
            y -= 1;
        }
    }
    None
}

impl Model for Solidly {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, ModelError> {
        ConstantProduct { fee_bps: 0 }.limit(component, sell, buy)
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        let is_stable = component.unsigned("is_stable")? != BigInt::ZERO;
        let default = if is_stable {
            self.stable_fee_bps
        } else {
            self.volatile_fee_bps
        };
        let fee = custom_fee(component, "fee", 10_000)?.unwrap_or(default.into());
        let paid: BigInt = big(swap.amount) - big(swap.amount) * fee / 10_000;
        let (sold, bought) = reserves(component, swap.sell, swap.buy)?;
        if !is_stable {
            return word(
                &(&paid * bought)
                    .checked_div(&(sold + paid))
                    .ok_or("it is empty")?,
            );
        }
        let unit = |token: Address| {
            let decimals = component
                .decimals
                .get(&token)
                .ok_or_else(|| format!("{token:#x} has no decimals"))?;
            Ok::<_, String>(BigInt::from(10).pow((*decimals).into()))
        };
        let sold_unit = unit(swap.sell)?;
        let bought_unit = unit(swap.buy)?;
        let x = sold * ONE / &sold_unit;
        let y = bought * ONE / &bought_unit;
        let wanted = invariant(&x, &y);
        let x = x + paid * ONE / &sold_unit;
        // The pool makes this test on amounts that it scales a second time, and in the order of its tokens.
        let first = unit(swap.sell.min(swap.buy))?;
        let second = unit(swap.sell.max(swap.buy))?;
        let is_above = |y: &BigInt| invariant(&(&x * ONE / &first), &(y * ONE / &second)) > wanted;
        let left = solve(&x, y.clone(), &wanted, is_above)
            .ok_or("its curve has no solution for this amount")?;
        word(&((y - left) * bought_unit / ONE))
    }

    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError> {
        let call = sellToSolidlyCall {
            pool: pool_of(component)?,
            token: swap.sell,
            amount: swap.amount,
        };
        Ok(Route::through_the_pool(call.abi_encode()))
    }

    fn needs_decimals(&self) -> bool {
        true
    }

    fn defers_to_adapter(&self) -> bool {
        true
    }
}
