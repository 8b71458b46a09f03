//! Uniswap V4: the maths of V3, with a protocol fee, hooks and a pool manager.

use alloy_primitives::{
    Address, U256,
    aliases::{I24, U24},
};
use alloy_sol_types::{SolCall, sol};

use super::{
    Model, ModelError, Route, Swap, bounded_attribute,
    concentrated::{MILLION, Pool},
};
use crate::Component;

sol! {
    struct PoolKey { address currency0; address currency1; uint24 fee; int24 tickSpacing; address hooks; }
    function sellToManager(address manager, PoolKey key, bool zeroForOne, uint256 amount);
}

/// The fee in the key of a pool whose hook sets the real one.
const DYNAMIC_FEE: i32 = 0x80_0000;
/// The bits of a hook's address that let it change what a swap takes or gives.
const RETURNS_A_DELTA: u8 = 0b1100;

/// Uniswap V4, from what [V3](super::ConcentratedLiquidity) has, with `key_lp_fee`, `protocol_fees/*`, `hooks` and the
/// pool manager as its `balance_owner`.
#[derive(Debug, Clone, Copy)]
pub struct UniswapV4;

fn hooks_of(component: &Component) -> Result<Address, ModelError> {
    let hooks = component
        .attribute("hooks")
        .and_then(|bytes| bytes[..].try_into().ok());
    hooks.ok_or_else(|| "its state cannot be decoded: it has no address `hooks`".into())
}

fn pool(component: &Component, sell: Address, buy: Address) -> Result<Pool, ModelError> {
    let of_providers = bounded_attribute(component, "key_lp_fee", 0..=MILLION - 1)?;
    let name = if sell < buy {
        "protocol_fees/zero2one"
    } else {
        "protocol_fees/one2zero"
    };
    let of_protocol = bounded_attribute(component, name, 0..=1000)?;
    // The liquidity providers' fee applies to what is left after the protocol's.
    Pool::of(
        component,
        sell,
        buy,
        of_protocol + of_providers - of_protocol * of_providers / MILLION,
    )
}

impl Model for UniswapV4 {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, ModelError> {
        pool(component, sell, buy)?.limit()
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        pool(component, swap.sell, swap.buy)?.sell(swap.amount)
    }

    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError> {
        let key = PoolKey {
            currency0: swap.sell.min(swap.buy),
            currency1: swap.sell.max(swap.buy),
            fee: U24::from(bounded_attribute(component, "key_lp_fee", 0..=MILLION)?),
            tickSpacing: I24::unchecked_from(bounded_attribute(
                component,
                "tick_spacing",
                1..=i16::MAX.into(),
            )?),
            hooks: hooks_of(component)?,
        };
        let manager = component
            .balance_owner()
            .ok_or("it has no `balance_owner`, which must be the pool manager")?;
        let call = sellToManagerCall {
            manager,
            key,
            zeroForOne: swap.sell < swap.buy,
            amount: swap.amount,
        };
        Ok(Route::through_the_pool(call.abi_encode()))
    }

    fn unsupported(&self, component: &Component) -> Option<String> {
        let hooks = hooks_of(component).ok()?;
        let sets_the_fee = component
            .unsigned("key_lp_fee")
            .is_ok_and(|fee| fee == DYNAMIC_FEE.into());
        (sets_the_fee || hooks[19] & RETURNS_A_DELTA != 0).then(|| {
            format!("its hook {hooks:#x} sets the fee or the amounts of a swap, which only an adapter can quote")
        })
    }

    fn defers_to_adapter(&self) -> bool {
        true
    }
}
