//! The gross liquidity of each tick, from the logs of Uniswap V3, V4 and their forks.
//!
//! Packages index only a tick's net liquidity, which is zero both where no position begins or ends and where two cancel
//! out. A pool stops, and so rounds, at the second kind only. The logs tell them apart.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::{SolEvent, sol};

use crate::pb::ethereum::{Block, Log};

sol! {
    event Mint(address sender, address indexed owner, int24 indexed lower, int24 indexed upper, uint128 amount, uint256 paid0, uint256 paid1);
    event Burn(address indexed owner, int24 indexed lower, int24 indexed upper, uint128 amount, uint256 owed0, uint256 owed1);
    event ModifyLiquidity(bytes32 indexed id, address indexed sender, int24 lower, int24 upper, int256 amount, bytes32 salt);
}

/// Liquidity that is added to a position or taken from it.
pub(crate) struct Change {
    /// The id that the pool has as a component.
    pub(crate) pool: String,
    ticks: [i32; 2],
    amount: U256,
    is_added: bool,
}

fn change_of(log: &Log) -> Option<Change> {
    let topics = || {
        log.topics
            .iter()
            .filter_map(|topic| B256::try_from(&topic[..]).ok())
    };
    let pool = || Some(format!("{:#x}", Address::try_from(&log.address[..]).ok()?));
    let (pool, ticks, amount, is_added) = match topics().next()? {
        Mint::SIGNATURE_HASH => {
            let event = Mint::decode_raw_log(topics(), &log.data).ok()?;
            (
                pool()?,
                [event.lower, event.upper],
                U256::from(event.amount),
                true,
            )
        }
        Burn::SIGNATURE_HASH => {
            let event = Burn::decode_raw_log(topics(), &log.data).ok()?;
            (
                pool()?,
                [event.lower, event.upper],
                U256::from(event.amount),
                false,
            )
        }
        ModifyLiquidity::SIGNATURE_HASH => {
            let event = ModifyLiquidity::decode_raw_log(topics(), &log.data).ok()?;
            (
                event.id.to_string(),
                [event.lower, event.upper],
                event.amount.unsigned_abs(),
                event.amount.is_positive(),
            )
        }
        _ => return None,
    };
    Some(Change {
        pool,
        ticks: [ticks[0].try_into().ok()?, ticks[1].try_into().ok()?],
        amount,
        is_added,
    })
}

pub(crate) fn changes_in(block: &Block) -> impl Iterator<Item = Change> {
    let receipts = block
        .transaction_traces
        .iter()
        .filter_map(|tx| tx.receipt.as_ref());
    receipts
        .flat_map(|receipt| &receipt.logs)
        .filter_map(change_of)
}

/// Gross liquidity by pool and tick.
#[derive(Debug, Default)]
pub(crate) struct Positions(BTreeMap<String, BTreeMap<i32, U256>>);

impl Positions {
    pub(crate) fn restore(&mut self, pool: &str, tick: i32, gross: U256) {
        self.0.entry(pool.into()).or_default().insert(tick, gross);
    }

    pub(crate) fn forget(&mut self, pool: &str) {
        self.0.remove(pool);
    }

    /// Applies a change, and returns the position's two ticks with their new gross liquidity.
    pub(crate) fn apply(&mut self, change: &Change) -> [(i32, U256); 2] {
        let ticks = self.0.entry(change.pool.clone()).or_default();
        change.ticks.map(|tick| {
            let gross = ticks.entry(tick).or_default();
            *gross = if change.is_added {
                gross.saturating_add(change.amount)
            } else {
                gross.saturating_sub(change.amount)
            };
            (tick, *gross)
        })
    }
}
