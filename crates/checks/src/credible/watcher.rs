//! The triggers that watch a token's net flow in a sliding time window.

use alloy_primitives::{Address, U256};
use chaintape_evm::{Executed, State, token_balance};

use super::{
    arithmetic::{BPS, mul_div},
    interface::{FlowContext, FlowRateContext},
};
use crate::{
    Flows,
    flows::{BUCKET, Earlier, Flow},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    In,
    Out,
}

impl Direction {
    /// Splits a flow into the amount in this direction and the amount in the other.
    fn split(self, flow: Flow) -> (U256, U256) {
        if self == Self::In {
            (flow.inward, flow.outward)
        } else {
            (flow.outward, flow.inward)
        }
    }

    fn net(self, flow: Flow) -> U256 {
        let (along, against) = self.split(flow);
        along.saturating_sub(against)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Watcher {
    pub(super) direction: Direction,
    pub(super) token: Address,
    pub(super) threshold_bps: U256,
    pub(super) seconds: u64,
}

/// A window whose net flow is above the threshold.
#[derive(Clone, Copy)]
pub(super) struct ExceededWindow<'a> {
    pub(super) direction: Direction,
    token: Address,
    earlier: Earlier<'a>,
    own: Flow,
    base: U256,
    start: u64,
    now: u64,
}

impl Watcher {
    /// Returns the window that ends with this transaction, if its net flow exceeds the threshold.
    /// Fails if the flow or the starting balance cannot be determined.
    pub(super) fn exceeded<'a>(
        self,
        adopter: Address,
        tx: &Executed<'_>,
        flows: &'a Flows,
    ) -> Result<Option<ExceededWindow<'a>>, String> {
        let Self {
            direction, token, ..
        } = self;
        let own = Flow::in_logs(tx.execution.logs(), token, adopter);
        let changes = tx.execution.changes.get(&token);
        flows.doubt(token, adopter).cloned().map_or(Ok(()), Err)?;
        if own == Flow::default()
            && changes.is_none_or(|token| token.changed_storage_slots().next().is_none())
        {
            return Ok(None);
        }
        let balance_in = |state: &dyn State| {
            token_balance(tx.rules, state, token, adopter)
                .map_err(|cause| format!("the watched token: {cause}"))
        };
        let before = if changes.is_some_and(|token| token.is_created()) {
            U256::ZERO
        } else {
            balance_in(tx.before)?
        };
        let balance = tx.after(balance_in)?;
        if before.wrapping_add(own.inward).wrapping_sub(own.outward) != balance {
            return Err(format!(
                "the logs of {token:#x} do not explain the balance of {adopter:#x}, which goes \
                 from {before} to {balance}"
            ));
        }
        // A transaction that does not add to the net flow does not fire the trigger.
        if direction.net(own).is_zero() {
            return Ok(None);
        }
        let now: u64 = tx.rules.block.timestamp.saturating_to();
        let start = now.saturating_sub(self.seconds) / BUCKET * BUCKET;
        let earlier = flows.before(tx, token, adopter, start);
        let total = earlier.sum().plus(own);
        let base = balance
            .saturating_add(Direction::Out.net(total))
            .saturating_sub(Direction::In.net(total));

        let exceeded = ExceededWindow {
            direction,
            token,
            earlier,
            own,
            base,
            start,
            now,
        };
        Ok((exceeded.bps(total, 1) > self.threshold_bps).then_some(exceeded))
    }
}

impl ExceededWindow<'_> {
    /// The net flow in basis points of the starting balance, divided by `per_seconds`. It is zero
    /// if that balance is, so the first deposit into an empty contract fires nothing.
    fn bps(&self, flow: Flow, per_seconds: u64) -> U256 {
        let bps = mul_div(self.direction.net(flow), BPS, self.base, false).unwrap_or(U256::MAX);
        if self.base.is_zero() {
            U256::ZERO
        } else {
            bps / U256::from(per_seconds)
        }
    }

    pub(super) fn context(&self) -> FlowContext {
        let total = self.earlier.sum().plus(self.own);
        FlowContext {
            token: self.token,
            cumulative: self.direction.net(total),
            absolute: self.direction.split(total).0,
            currentBps: self.bps(total, 1),
            tvlSnapshot: self.base,
            windowStart: U256::from(self.start),
            windowEnd: U256::from(self.now),
        }
    }

    pub(super) fn rates(&self) -> FlowRateContext {
        let mut buckets = self.earlier.by_bucket();
        let newest = self.now / BUCKET;
        let last = *buckets
            .entry(newest)
            .and_modify(|flow| *flow = flow.plus(self.own))
            .or_insert(self.own);
        let oldest = buckets.keys().next().map_or(newest, |&oldest| oldest);
        FlowRateContext {
            token: self.token,
            peakRateBps: buckets
                .values()
                .map(|&flow| self.bps(flow, BUCKET))
                .max()
                .unwrap_or_default(),
            lastRateBps: self.bps(last, BUCKET),
            meanRateBps: self.bps(
                self.earlier.sum().plus(self.own),
                (newest - oldest + 1) * BUCKET,
            ),
            tvlSnapshot: self.base,
            windowStart: U256::from(self.start),
            windowEnd: U256::from(self.now),
        }
    }
}
