//! The models whose contracts are not at hand in a test. Each expected figure is what the protocol's own source, compiled and
//! deployed on Anvil, gave for a swap in that state.

use alloy_primitives::{Address, U256};
use chaintape_protocol::{
    Component, ConcentratedLiquidity, Model, RocketPool, Slipstream, Solidly, Swap,
};
use num_bigint::BigInt;

const FIRST: Address = Address::with_last_byte(1);
const SECOND: Address = Address::with_last_byte(2);

fn component(attributes: &[(&str, i128)]) -> Component {
    let attribute = |&(name, value): &(&str, i128)| {
        (name.into(), BigInt::from(value).to_signed_bytes_be().into())
    };
    Component {
        attributes: attributes.iter().map(attribute).collect(),
        ..Component::default()
    }
}

fn quote(
    model: &dyn Model,
    component: &Component,
    [sell, buy]: [Address; 2],
    amount: u128,
) -> u128 {
    model
        .quote(
            component,
            &Swap {
                sell,
                buy,
                amount: U256::from(amount),
            },
        )
        .unwrap()
        .to()
}

#[test]
fn aerodrome_v1_pays_what_its_pools_pay() {
    let model = Solidly {
        volatile_fee_bps: 30,
        stable_fee_bps: 5,
    };
    #[rustfmt::skip]
    let pools = [
        (0, 0, 6, [0x135c5a5058f4149249a, 0x8fb8fd985eb], [(1235428571428571428573, 1751388477927), (2135308642215, 1013303333544272936047)]),
        (1, 0, 6, [0xf20268ec57eb01249249, 0xe8d4a51000], [(247085714285714285714285, 242911971220), (216200000000, 215924873714987687870715)]),
        (1, 17, 18, [0x183370e46f3119b6db6d, 0x152d02c7e14af6800000], [(24708571428571428571428, 24263025002623834091191), (21620000000000000000000, 21566670186340580843426)]),
        (1, 420, 6, [0x21e19e0c9bab2400000, 0x2a9322924], [(2162000000000000000000, 2160324433), (2470857142, 2430293433858196852337)]),
    ];
    for (is_stable, fee, decimals, reserves, swaps) in pools {
        let mut pool = component(&[
            ("is_stable", is_stable),
            ("fee", fee),
            ("reserve0", reserves[0]),
            ("reserve1", reserves[1]),
        ]);
        pool.decimals = [(FIRST, 18), (SECOND, decimals)].into();
        for (tokens, (sold, bought)) in [[FIRST, SECOND], [SECOND, FIRST]].into_iter().zip(swaps) {
            assert_eq!(quote(&model, &pool, tokens, sold), bought);
        }
    }
}

#[test]
fn slipstream_takes_the_fee_that_its_module_sets() {
    let position = 10_i128.pow(20);
    let mut pool = component(&[
        ("sqrt_price_x96", 0xfbd9266451c2d119304c395d),
        ("tick", -328),
        ("tick_spacing", 100),
        ("liquidity", position),
        ("ticks/-6000/net-liquidity", position),
        ("default_fee", 500),
        ("dfc_baseFee", 0),
        ("dfc_feeCap", 30_000),
        ("dfc_scalingFactor", 7_654_321),
        ("observationCardinality", 300),
        // What the pool's `fee()` answered.
        ("fee", 1969),
    ]);
    pool.timestamp = 1_798_843_186;
    let observations = [
        (0x6b382768, 0),
        (0x6b3828f8, 0),
        (0x6b382a25, -0x69d2),
        (0x6b382ad6, -0xd188),
        (0x6b382b11, -0x11636),
    ];
    for (index, (time, sum)) in observations.into_iter().enumerate() {
        let slot: BigInt =
            (BigInt::from(1) << 248) + (BigInt::from(sum & ((1_i64 << 56) - 1)) << 32) + time;
        pool.attributes.insert(
            format!("observations/{index}"),
            slot.to_signed_bytes_be().into(),
        );
    }
    let bought = |model: &dyn Model| quote(model, &pool, [FIRST, SECOND], 10_u128.pow(18));
    assert_eq!(bought(&Slipstream), bought(&ConcentratedLiquidity));
}

#[test]
fn rocket_pool_mints_and_burns_as_its_contracts_do() {
    let ether = 10_i128.pow(18);
    let pool = component(&[
        ("total_eth", 1123456789012345678901),
        ("reth_supply", 987654321098765432109),
        ("deposit_contract_balance", 0),
        ("reth_contract_liquidity", 100 * ether),
        ("megapool_queue_requested_total", 32 * ether),
        ("deposits_enabled", 1),
        ("deposit_assigning_enabled", 0),
        ("max_deposit_pool_size", 160 * ether),
        ("min_deposit_amount", ether / 100),
        ("deposit_fee", ether / 2000),
    ]);
    for (tokens, limit, bought) in [
        (
            [Address::ZERO, FIRST],
            160000000000000000000_u128,
            2928937732163986036,
        ),
        (
            [FIRST, Address::ZERO],
            87912088008924043095,
            3791666662490104166,
        ),
    ] {
        assert_eq!(
            RocketPool.limit(&pool, tokens[0], tokens[1]),
            Ok(U256::from(limit))
        );
        assert_eq!(
            quote(&RocketPool, &pool, tokens, 3333333333333333333),
            bought
        );
    }
}
