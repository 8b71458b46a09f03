//! Uniswap V3's swap maths.
//!
//! A sale moves the price from tick to tick. Between two ticks the liquidity is constant, and
//! crossing one adds or removes its net liquidity. The pool rounds at every stop, so an exact quote
//! must stop wherever the pool does: at each initialized tick, and at the end of each word of the
//! tick bitmap.

use std::collections::BTreeMap;

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use num_bigint::BigInt;

use super::{
    Model, ModelError, Route, Swap, big, bounded_attribute, pool_of,
    tick_math::{MAX_TICK, amount, divide, price_after, price_at},
    word,
};
use crate::Component;

sol!(function sellToPool(address pool, address token, uint256 amount););

/// The most ticks that a limit counts. A swap that crosses more would not fit in a block.
const MAX_CROSSINGS: usize = 692;
pub(super) const MILLION: i32 = 1_000_000;

/// Uniswap V3 and its forks, from `fee`, `tick_spacing`, `sqrt_price_x96`, `tick`, `liquidity` and `ticks/N/net-liquidity`.
#[derive(Debug, Clone, Copy)]
pub struct ConcentratedLiquidity;

/// A pool that is being sold one of its tokens.
pub(super) struct Pool {
    sells_first: bool,
    fee: i32,
    spacing: i32,
    tick: i32,
    price: BigInt,
    liquidity: BigInt,
    /// What crossing each tick upwards adds to the liquidity.
    ticks: BTreeMap<i32, BigInt>,
}

impl Pool {
    /// Decodes a pool from its component, for a sale of `sell`. `fee` is in millionths.
    pub(super) fn of(
        component: &Component,
        sell: Address,
        buy: Address,
        fee: i32,
    ) -> Result<Self, ModelError> {
        let mut ticks = BTreeMap::new();
        for (name, index) in component.attributes.keys().filter_map(|name| {
            Some((
                name,
                name.strip_prefix("ticks/")?
                    .strip_suffix("/net-liquidity")?,
            ))
        }) {
            let index = index
                .parse()
                .ok()
                .filter(|index| (-MAX_TICK..=MAX_TICK).contains(index));
            ticks.insert(
                index.ok_or_else(|| {
                    format!("its state cannot be decoded: `{name}` names no tick")
                })?,
                component.signed(name)?,
            );
        }
        ticks.retain(|_, net| *net != BigInt::ZERO);
        let spacing = bounded_attribute(component, "tick_spacing", 1..=i16::MAX.into())?;
        // A pool with no ticks may have no price or liquidity attribute yet.
        let or_zero = |name| {
            if ticks.is_empty() && component.attribute(name).is_none() {
                Ok(BigInt::ZERO)
            } else {
                component.unsigned(name)
            }
        };
        let price = or_zero("sqrt_price_x96")?;
        let liquidity = or_zero("liquidity")?;
        let tick = if price == BigInt::ZERO {
            0
        } else {
            bounded_attribute(component, "tick", -MAX_TICK..=MAX_TICK)?
        };
        for &tick in component.initialized_ticks.range(-MAX_TICK..=MAX_TICK) {
            ticks.entry(tick).or_default();
        }
        Ok(Self {
            sells_first: sell < buy,
            fee,
            spacing,
            tick,
            price,
            liquidity,
            ticks,
        })
    }

    fn next_with_liquidity(&self) -> Option<i32> {
        let next = if self.sells_first {
            self.ticks.range(..=self.tick).next_back()
        } else {
            self.ticks.range(self.tick + 1..).next()
        };
        next.map(|(tick, _)| *tick)
            .filter(|_| self.price != BigInt::ZERO)
    }

    /// Returns the next tick at which the pool stops and rounds: an initialized one, or the end of
    /// a word of its bitmap.
    fn next_stop(&self) -> Option<i32> {
        let next = self.next_with_liquidity()?;
        let place = self.tick.div_euclid(self.spacing);
        Some(if self.sells_first {
            next.max((place & !255) * self.spacing)
        } else {
            next.min(((place + 1) | 255) * self.spacing)
        })
    }

    fn cross(&mut self, tick: i32, price: BigInt) -> Result<(), ModelError> {
        let net = self.ticks.get(&tick).cloned().unwrap_or_default();
        self.liquidity += if self.sells_first { -net } else { net };
        self.price = price;
        self.tick = tick - i32::from(self.sells_first);
        if self.liquidity < BigInt::ZERO {
            Err(format!("its liquidity falls below zero at tick {tick}").into())
        } else {
            Ok(())
        }
    }

    pub(super) fn limit(mut self) -> Result<U256, ModelError> {
        let mut total = BigInt::ZERO;
        self.ticks.retain(|_, net| *net != BigInt::ZERO);
        for _ in 0..MAX_CROSSINGS {
            let Some(tick) = self.next_with_liquidity() else {
                break;
            };
            total += amount(
                self.sells_first,
                [&self.price, &price_at(tick)],
                &self.liquidity,
                true,
            );
            self.cross(tick, price_at(tick))?;
        }
        word(&total)
    }

    pub(super) fn sell(mut self, sold: U256) -> Result<U256, ModelError> {
        let mut left = big(sold);
        let mut bought = BigInt::ZERO;
        while left > BigInt::ZERO {
            let tick = self.next_stop().ok_or("it has too little liquidity")?;
            let target = price_at(tick);
            let usable = &left * (MILLION - self.fee) / MILLION;
            let needed = amount(
                self.sells_first,
                [&self.price, &target],
                &self.liquidity,
                true,
            );
            let price = if usable >= needed {
                target.clone()
            } else {
                price_after(self.sells_first, &self.price, &self.liquidity, &usable)
            };
            bought += amount(
                !self.sells_first,
                [&self.price, &price],
                &self.liquidity,
                false,
            );
            if price != target {
                break;
            }
            left -= divide(&needed * self.fee, &(MILLION - self.fee).into(), true) + needed;
            self.cross(tick, target)?;
        }
        word(&bought)
    }
}

fn fee_of(component: &Component) -> Result<i32, ModelError> {
    bounded_attribute(component, "fee", 0..=MILLION - 1)
}

impl Model for ConcentratedLiquidity {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, ModelError> {
        Pool::of(component, sell, buy, fee_of(component)?)?.limit()
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        Pool::of(component, swap.sell, swap.buy, fee_of(component)?)?.sell(swap.amount)
    }

    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError> {
        Ok(Route::through_the_pool(
            sellToPoolCall {
                pool: pool_of(component)?,
                token: swap.sell,
                amount: swap.amount,
            }
            .abi_encode(),
        ))
    }
}
