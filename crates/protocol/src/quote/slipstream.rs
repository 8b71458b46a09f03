//! Concentrated liquidity whose fee rises with the distance of the tick from its ten-minute average.

use alloy_primitives::{Address, U256};
use num_bigint::BigInt;

use super::{
    ConcentratedLiquidity, Model, ModelError, Route, Swap, bounded_attribute,
    concentrated::{MILLION, Pool},
    custom_fee,
    tick_math::MAX_TICK,
    word,
};
use crate::Component;

/// No package indexes these three settings of the fee module. They are those of Aerodrome's on Base.
const WINDOW_SECONDS: i64 = 600;
const MIN_OBSERVATIONS: i32 = 300;
const DEFAULT_CAP: i32 = 10_000;

/// Aerodrome's and Velodrome's Slipstream, from what [V3](ConcentratedLiquidity) has, with `default_fee` and either
/// `custom_fee` or the dynamic fee's `dfc_*` and `observations/N`.
#[derive(Debug, Clone, Copy)]
pub struct Slipstream;

/// Returns the oracle's observations, each as timestamp and cumulative tick, oldest first.
fn observations(component: &Component) -> Result<Vec<(i64, i64)>, ModelError> {
    let mut all = Vec::new();
    for name in component
        .attributes
        .keys()
        .filter(|name| name.starts_with("observations/"))
    {
        let slot = word(&component.unsigned(name)?)?;
        // From the low end, a slot packs a 32-bit timestamp and a signed 56-bit cumulative tick.
        // Its top byte says whether it is initialized.
        if slot.byte(31) != 0 {
            all.push((
                slot.wrapping_to::<u32>().into(),
                (slot >> 24_u8).wrapping_to::<u64>().cast_signed() >> 8,
            ));
        }
    }
    all.sort_unstable();
    Ok(all)
}

/// Returns the time-weighted average tick over the window, or `None` if the oracle does not reach
/// back that far.
fn average_tick(observations: &[(i64, i64)], tick: i64, now: i64) -> Option<i64> {
    let sum_at = |time: i64| {
        let place = observations.partition_point(|(own, _)| *own <= time);
        let (since, sum) = observations[..place].last()?;
        let rate = observations
            .get(place)
            .map_or(tick, |(until, later)| (later - sum) / (until - since));
        sum.checked_add(rate.checked_mul(time - since)?)
    };
    Some(sum_at(now)?.checked_sub(sum_at(now - WINDOW_SECONDS)?)? / WINDOW_SECONDS)
}

fn fee(component: &Component) -> Result<i32, ModelError> {
    let custom = |name| custom_fee(component, name, MILLION - 1);
    let default = || bounded_attribute(component, "default_fee", 0..=MILLION - 1);
    if component.attribute("dfc_baseFee").is_none() {
        return custom("custom_fee")?.map_or_else(default, Ok);
    }
    let base = match custom("dfc_baseFee")? {
        Some(0) => return Ok(0),
        base => base.map_or_else(default, Ok)?,
    };
    let factor = component.unsigned("dfc_scalingFactor")?;
    if factor == BigInt::ZERO {
        return Ok(base.min(DEFAULT_CAP));
    }
    let tick = bounded_attribute(component, "tick", -MAX_TICK..=MAX_TICK)?.into();
    let has_history = bounded_attribute(component, "observationCardinality", 0..=u16::MAX.into())?
        >= MIN_OBSERVATIONS;
    let now = (component.timestamp as u32).into();
    let average = average_tick(&observations(component)?, tick, now)
        .filter(|_| has_history)
        .unwrap_or(tick);
    let total: BigInt = factor * tick.abs_diff(average) / MILLION + base;
    let cap = bounded_attribute(component, "dfc_feeCap", 0..=MILLION - 1)?;
    Ok(i32::try_from(total).map_or(cap, |total| total.min(cap)))
}

impl Model for Slipstream {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, ModelError> {
        Pool::of(component, sell, buy, 0)?.limit()
    }

    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError> {
        Pool::of(component, swap.sell, swap.buy, fee(component)?)?.sell(swap.amount)
    }

    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError> {
        ConcentratedLiquidity.route(component, swap)
    }

    fn defers_to_adapter(&self) -> bool {
        true
    }
}
