//! Uniswap V2's swap maths, `xy = k`.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use num_bigint::BigInt;

use super::{Model, ModelError, Route, Swap, big, pool_of, word};
use crate::Component;

sol!(function sellToPair(address pair, address token, uint256 amount, uint256 feeBps););

/// Uniswap V2 and its forks, from the attributes `reserve0` and `reserve1`.
#[derive(Debug, Clone, Copy)]
pub struct ConstantProduct {
    /// The pair's fee on each sale, in basis points.
    pub fee_bps: u16,
}

/// Returns the reserves of the sold token and of the bought one.
pub(super) fn reserves(
    component: &Component,
    sell: Address,
    buy: Address,
) -> Result<(BigInt, BigInt), ModelError> {
    let first = component.unsigned("reserve0")?;
    let second = component.unsigned("reserve1")?;
    Ok(if sell < buy {
        (first, second)
    } else {
        (second, first)
    })
}

impl Model for ConstantProduct {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, ModelError> {
        // Selling sqrt(10) - 1 = 2.162 times the reserve brings the price down to a tenth.
        let (sold, bought) = reserves(component, sell, buy)?;
        if bought == BigInt::ZERO {
            Ok(U256::ZERO)
        } else {
            word(&(sold * 2162 / 1000))
        }
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        let (sold, bought) = reserves(component, swap.sell, swap.buy)?;
        let counted = big(swap.amount) * 10_000_u16.saturating_sub(self.fee_bps);
        word(
            &(&counted * bought)
                .checked_div(&(sold * 10_000 + &counted))
                .ok_or("it is empty")?,
        )
    }

    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError> {
        let call = sellToPairCall {
            pair: pool_of(component)?,
            token: swap.sell,
            amount: swap.amount,
            feeBps: U256::from(self.fee_bps),
        };
        Ok(Route::through_the_pool(call.abi_encode()))
    }
}
