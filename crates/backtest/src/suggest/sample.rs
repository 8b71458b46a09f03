//! The facts that the miner keeps about one transaction. They are computed by the functions that
//! checks use, so that a suggested check agrees with the samples.

use std::sync::Arc;

use alloy_primitives::{Address, Selector, U256};
use chaintape_checks::{
    Readings, ReadingsAround, Value,
    activity::{entries, flow, is_action, is_from_outside, is_reentrant, subtree},
};
use chaintape_evm::{Executed, Frame, balance_of};
use chaintape_history::Transfer;

/// An asset that can leave the contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asset {
    Ether,
    Token(Address),
    /// The contract's own token, which leaves by being minted.
    Minted(Address),
}

impl Asset {
    pub(super) fn token(self) -> Option<Address> {
        match self {
            Self::Ether => None,
            Self::Token(token) | Self::Minted(token) => Some(token),
        }
    }
}

/// One call into the contract from outside.
pub(super) struct Call {
    pub(super) selector: Selector,
    pub(super) sender: Address,
    /// Whether the call may change state, unlike that of a view.
    pub(super) is_action: bool,
    pub(super) is_reentrant: bool,
    /// The net outflow during this call, for each asset that has one.
    pub(super) losses: Box<[(Asset, f64)]>,
}

/// The movement of one asset in a transaction. Bounds get a margin, so amounts need not be exact.
pub(super) struct Flow {
    pub(super) asset: Asset,
    pub(super) goes_in: bool,
    pub(super) goes_out: bool,
    /// The outflow less the inflow, or zero if that is negative.
    pub(super) loss: f64,
    /// The contract's balance before the transaction, if there is a loss and the balance can be
    /// read.
    pub(super) balance: Option<f64>,
    /// Whether the same sender has paid some in earlier in the block.
    pub(super) has_entered: bool,
}

/// The value of each quantity. `None` where it cannot be read, or is negative.
pub(super) type Values = Arc<[Option<U256>]>;

/// One transaction, as the templates see it.
pub(crate) struct Sample {
    pub(super) place: (u64, usize),
    pub(super) origin: Address,
    pub(super) is_creation: bool,
    pub(super) calls: Box<[Call]>,
    pub(super) flows: Box<[Flow]>,
    pub(super) before: Values,
    pub(super) after: Values,
}

impl Sample {
    pub(super) fn actions(&self) -> impl Iterator<Item = &Call> + Clone {
        self.calls.iter().filter(|call| call.is_action)
    }

    pub(super) fn flow(&self, asset: Asset) -> Option<&Flow> {
        self.flows.iter().find(|flow| flow.asset == asset)
    }

    /// A quantity's value before and after. `None` if either is unknown, as when the transaction
    /// creates the contract.
    pub(super) fn values(&self, quantity: usize) -> Option<[U256; 2]> {
        Some([self.before[quantity]?, self.after[quantity]?])
    }

    /// Shares this sample's `before` with the previous one's `after` if they are equal, which
    /// halves the memory.
    pub(crate) fn following(mut self, last: Option<&Self>) -> Self {
        if let Some(last) = last.filter(|last| last.after == self.before) {
            self.before = last.after.clone();
        }
        self
    }
}

/// Takes the samples for one contract.
pub(crate) struct Sampler {
    pub(super) contract: Address,
    pub(super) quantities: usize,
    /// The assets whose balances are among the quantities, each with its index there.
    pub(super) balances: Vec<(Asset, usize)>,
}

impl Sampler {
    fn values(&self, readings: &Readings) -> Values {
        let word = |value: &Value| {
            value
                .word()
                .ok()
                .filter(|word| !word.bit(255) || value.number() >= 0.into())
        };
        (0..self.quantities)
            .map(|place| readings.value(place).and_then(word))
            .collect()
    }

    fn account_of(&self, asset: Asset) -> Address {
        if matches!(asset, Asset::Minted(_)) {
            Address::ZERO
        } else {
            self.contract
        }
    }

    fn assets_in(&self, tx: &Executed<'_>) -> Vec<Asset> {
        let mut assets = vec![Asset::Ether];
        for log in tx.execution.logs() {
            let parties = Transfer::parties(log).filter(|_| !Transfer::is_wrapping(log));
            let is_ours = parties.map_or(Transfer::is_wrapping(log), |parties| {
                parties.contains(&self.contract)
            });
            assets.extend(is_ours.then_some(Asset::Token(log.address)));
            assets.extend((log.address == self.contract).then_some(Asset::Minted(log.address)));
        }
        assets.sort_unstable();
        assets.dedup();
        assets
    }

    /// Samples a transaction. `None` before the contract exists. The sample of a reverted
    /// transaction has no calls, as checks do not see those.
    pub(crate) fn take(&self, tx: &Executed<'_>, readings: &ReadingsAround) -> Option<Sample> {
        let is_creation = tx
            .execution
            .changes
            .get(&self.contract)
            .is_some_and(|account| account.is_created());
        if !is_creation
            && tx
                .before
                .account(self.contract)
                .ok()?
                .is_none_or(|account| account.is_empty_code_hash())
        {
            return None;
        }
        let frames = tx.execution.calls.frames();
        let logs = tx.execution.logs();
        let before = self.values(&readings.before);
        let is_same = Arc::ptr_eq(&readings.before, &readings.after);
        let after = if is_same {
            before.clone()
        } else {
            self.values(&readings.after)
        };
        let moved = |asset: Asset, logs, frames: &[Frame]| {
            flow(asset.token(), self.account_of(asset), logs, frames.iter())
        };
        let flow_of = |asset: Asset| {
            let [outward, inward] = moved(asset, logs, frames);
            let balance = || match (
                self.balances.iter().find(|(known, _)| *known == asset),
                asset,
            ) {
                (Some(&(_, place)), _) => before[place],
                (None, Asset::Token(token)) => {
                    balance_of(tx.rules, tx.before, token, self.contract).ok()?
                }
                _ => None,
            };
            let mut earlier = tx
                .earlier
                .iter()
                .filter(|(own, _)| own.from == tx.transaction.from);
            (!outward.is_zero() || !inward.is_zero()).then(|| Flow {
                asset,
                goes_in: !inward.is_zero(),
                goes_out: !outward.is_zero(),
                loss: outward.saturating_sub(inward).into(),
                balance: (outward > inward).then(balance).flatten().map(f64::from),
                has_entered: !outward.is_zero()
                    && earlier.any(|(_, receipt)| !moved(asset, &receipt.logs, &[])[1].is_zero()),
            })
        };
        let flows: Box<[_]> = self.assets_in(tx).into_iter().filter_map(flow_of).collect();
        let call = |place: usize| {
            let frame = &frames[place];
            let loss = |flow: &Flow| {
                let own_logs = logs
                    .get(frame.start.logs..frame.end.logs)
                    .unwrap_or_default();
                let [outward, inward] = moved(flow.asset, own_logs, subtree(frames, place));
                (outward > inward).then(|| (flow.asset, (outward - inward).into()))
            };
            Call {
                selector: frame.selector().into(),
                sender: frame.caller,
                is_action: is_action(frame),
                is_reentrant: is_reentrant(frames, place),
                losses: flows
                    .iter()
                    .filter(|flow| flow.goes_out && is_action(frame))
                    .filter_map(loss)
                    .collect(),
            }
        };
        let places = entries(frames, self.contract).into_iter();
        let places = places
            .filter(|&place| tx.execution.result.is_success() && is_from_outside(&frames[place]));
        Some(Sample {
            place: tx.position(),
            origin: tx.transaction.from,
            is_creation,
            calls: places.map(call).collect(),
            flows,
            before,
            after,
        })
    }
}
