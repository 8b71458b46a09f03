//! Prices and amounts between ticks, rounded as the pool rounds them. A price is its square root times 2^96.

use num_bigint::BigInt;

pub(super) const MAX_TICK: i32 = 887_272;

/// 2^128 / sqrt(1.0001)^(2^i), to the nearest integer.
const FACTORS: [u128; 20] = [
    0xfffcb933bd6fad37aa2d162d1a594001,
    0xfff97272373d413259a46990580e213a,
    0xfff2e50f5f656932ef12357cf3c7fdcc,
    0xffe5caca7e10e4e61c3624eaa0941cd0,
    0xffcb9843d60f6159c9db58835c926644,
    0xff973b41fa98c081472e6896dfb254c0,
    0xff2ea16466c96a3843ec78b326b52861,
    0xfe5dee046a99a2a811c461f1969c3053,
    0xfcbe86c7900a88aedcffc83b479aa3a4,
    0xf987a7253ac413176f2b074cf7815e54,
    0xf3392b0822b70005940c7a398e4b70f3,
    0xe7159475a2c29b7443b29c7fa6e889d9,
    0xd097f3bdfd2022b8845ad8f792aa5825,
    0xa9f746462d870fdf8a65dc1f90e061e5,
    0x70d869a156d2a1b890bb3df62baf32f7,
    0x31be135f97d08fd981231505542fcfa6,
    0x9aa508b5b7a84e1c677de54f3e99bc9,
    0x5d6af8dedb81196699c329225ee604,
    0x2216e584f5fa1ea926041bedfe98,
    0x48a170391f7dc42444e8fa2,
];

pub(super) fn divide(numerator: BigInt, denominator: &BigInt, rounds_up: bool) -> BigInt {
    (numerator
        + if rounds_up {
            denominator - 1
        } else {
            BigInt::ZERO
        })
        / denominator
}

pub(super) fn price_at(tick: i32) -> BigInt {
    let set = FACTORS
        .iter()
        .enumerate()
        .filter(|(bit, _)| tick.unsigned_abs() >> bit & 1 == 1);
    let ratio: BigInt = set.fold(BigInt::from(1) << 128, |ratio, (_, factor)| {
        (ratio * factor) >> 128
    });
    let ratio = if tick > 0 {
        ((BigInt::from(1) << 256) - 1) / ratio
    } else {
        ratio
    };
    divide(ratio, &(1_u64 << 32).into(), true)
}

/// Returns how much of the first or the second token lies between two prices.
pub(super) fn amount(
    of_first: bool,
    prices: [&BigInt; 2],
    liquidity: &BigInt,
    rounds_up: bool,
) -> BigInt {
    let low = prices[0].min(prices[1]);
    let high = prices[0].max(prices[1]);
    let product = liquidity * (high - low);
    if of_first {
        divide(divide(product << 96, high, rounds_up), low, rounds_up)
    } else {
        divide(product, &(BigInt::from(1) << 96), rounds_up)
    }
}

/// Returns the price after `paid` has been sold to the pool. The liquidity must not be zero.
pub(super) fn price_after(
    of_first: bool,
    price: &BigInt,
    liquidity: &BigInt,
    paid: &BigInt,
) -> BigInt {
    if !of_first {
        return price + (paid << 96) / liquidity;
    }
    let scaled: BigInt = liquidity << 96;
    match &scaled + paid * price {
        denominator if denominator.bits() <= 256 => divide(scaled * price, &denominator, true),
        // Where 256 bits would overflow, the pool uses this less exact formula.
        _ => divide(scaled.clone(), &(scaled / price + paid), true),
    }
}

#[test]
fn the_ends_of_the_range_have_the_published_prices() {
    let prices = [-MAX_TICK, 0, MAX_TICK].map(|tick| price_at(tick).to_string());
    assert_eq!(
        prices,
        [
            "4295128739",
            "79228162514264337593543950336",
            "1461446703485210103287273052203988822378723970342"
        ]
    );
}
