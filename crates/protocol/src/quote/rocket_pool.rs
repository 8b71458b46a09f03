//! Rocket Pool's deposits and burns.

use alloy_primitives::{Address, U256, address};
use alloy_sol_types::{SolCall, sol};
use num_bigint::BigInt;

use super::{Model, ModelError, Route, Swap, big, pool_of, word};
use crate::{Component, chain::is_native};

sol! {
    function stakeWithRocketPool(address registry, address token, uint256 amount);
    function burnWithRocketPool(address token, uint256 amount);
}

/// `RocketStorage` on mainnet, which names the current deposit pool.
const REGISTRY: Address = address!("1d8f8f00cfa6758d7bE78336684788Fb0ee0Fa46");

/// Ether for rETH and back, at the rate of `total_eth` to `reth_supply`, within what the deposit pool takes and holds.
#[derive(Debug, Clone, Copy)]
pub struct RocketPool;

/// Converts an amount of ether to rETH if `is_ether`, and else rETH to ether.
fn convert(component: &Component, amount: BigInt, is_ether: bool) -> Result<BigInt, ModelError> {
    let ether = component.unsigned("total_eth")?;
    let supply = component.unsigned("reth_supply")?;
    if supply == BigInt::ZERO {
        return Ok(amount);
    }
    let (to, from) = if is_ether {
        (supply, ether)
    } else {
        (ether, supply)
    };
    (amount * to)
        .checked_div(&from)
        .ok_or_else(|| "its rETH is backed by no ether".into())
}

impl Model for RocketPool {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        _buy: Address,
    ) -> Result<U256, ModelError> {
        let is_set = |name| component.unsigned(name).map(|flag| flag != BigInt::ZERO);
        let held = component.unsigned("deposit_contract_balance")?;
        let queued = component.unsigned("megapool_queue_requested_total")?;
        if !is_native(sell) {
            let collateral =
                component.unsigned("reth_contract_liquidity")? + (held - queued).max(BigInt::ZERO);
            return word(&convert(component, collateral, true)?);
        }
        let assignable = if is_set("deposit_assigning_enabled")? {
            queued
        } else {
            BigInt::ZERO
        };
        let room = component.unsigned("max_deposit_pool_size")? + assignable - held;
        if is_set("deposits_enabled")? {
            word(&room.max(BigInt::ZERO))
        } else {
            Ok(U256::ZERO)
        }
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        let amount = big(swap.amount);
        if !is_native(swap.sell) {
            return word(&convert(component, amount, false)?);
        }
        if amount < component.unsigned("min_deposit_amount")? {
            return Err("that is below its smallest deposit".into());
        }
        let fee = &amount * component.unsigned("deposit_fee")? / 10_u64.pow(18);
        word(&convert(component, amount - fee, true)?)
    }

    fn route(
        &self,
        component: &Component,
        &Swap { sell, amount, .. }: &Swap,
    ) -> Result<Route, ModelError> {
        let token = pool_of(component)?;
        Ok(Route::through_the_pool(if is_native(sell) {
            stakeWithRocketPoolCall {
                registry: REGISTRY,
                token,
                amount,
            }
            .abi_encode()
        } else {
            burnWithRocketPoolCall { token, amount }.abi_encode()
        }))
    }

    fn defers_to_adapter(&self) -> bool {
        true
    }
}
