//! What a transaction did to one contract: which calls entered it, and which assets moved in and
//! out.
//!
//! Both evaluating checks and suggesting them use these definitions, so a suggested check means
//! what it was inferred from.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, I256, Log, U256, U512};
use chaintape_evm::{Frame, FrameKind};
use chaintape_history::Transfer;

/// The indexes of the frames that enter `contract`, in call order.
///
/// A proxy's `DELEGATECALL` to its implementation belongs to the same entry. Any other
/// `DELEGATECALL` on the contract's storage is a new entry, as in a `multicall`. Calls made by a
/// reverted frame are left out, because the state inside it is unknown.
pub fn entries(frames: &[Frame], contract: Address) -> Vec<usize> {
    let mut open = Vec::<&Frame>::new();
    let top = frames.first().map_or(0, |first| first.depth);
    let mut enters = |frame| {
        let frame: &Frame = frame;
        open.truncate(frame.depth.saturating_sub(top));
        let is_same_call = |caller: &&Frame| {
            caller.kind.is_call()
                && caller.selector() == frame.selector()
                && frame.input.starts_with(&caller.input)
        };
        let is_forwarded = matches!(frame.kind, FrameKind::DelegateCall | FrameKind::CallCode)
            && open.last().is_some_and(is_same_call);
        let is_known = open.last().is_none_or(|caller| caller.survived);
        open.push(frame);
        frame.kind.is_call() && frame.storage_address == contract && !is_forwarded && is_known
    };
    (0..frames.len())
        .filter(|&place| enters(&frames[place]))
        .collect()
}

/// Whether an entry calls the contract itself, rather than a library that runs in the middle of the
/// contract's work.
pub fn is_from_outside(entry: &Frame) -> bool {
    entry.to == entry.storage_address
}

/// Whether an entry is a successful call from outside that can change state.
pub fn is_action(entry: &Frame) -> bool {
    entry.survived && entry.kind != FrameKind::StaticCall && is_from_outside(entry)
}

/// Whether another contract makes the call at index `place` while an outer call to the same
/// contract is still running.
pub fn is_reentrant(frames: &[Frame], place: usize) -> bool {
    let frame = &frames[place];
    let mut depth = frames[place].depth;
    let mut callers = frames[..place]
        .iter()
        .rev()
        .filter(|outer| outer.depth < depth && std::mem::replace(&mut depth, outer.depth) > 0);
    frame.from() != frame.storage_address
        && callers
            .any(|outer| outer.kind.is_call() && outer.storage_address == frame.storage_address)
}

/// The frame at index `place`, followed by all its descendants.
pub fn subtree(frames: &[Frame], place: usize) -> &[Frame] {
    let below = frames[place + 1..]
        .iter()
        .take_while(|inner| inner.depth > frames[place].depth)
        .count();
    &frames[place..=place + below]
}

/// The total outflow and inflow of `account`, in that order. A token's are taken from its logs.
/// With no token, those of ether are taken from the calls.
pub fn flow<'a>(
    token: Option<Address>,
    account: Address,
    logs: &[Log],
    frames: impl Iterator<Item = &'a Frame> + Clone,
) -> [U512; 2] {
    let mut totals = [U512::ZERO; 2];
    each_move(token, logs, frames, |parties, amount| {
        let sides = totals
            .iter_mut()
            .zip(parties)
            .filter(|(_, party)| *party == account && parties[0] != parties[1]);
        sides.for_each(|(total, _)| *total += U512::from(amount));
    });
    totals
}

/// Calls `add` with the sender, the recipient and the amount of each transfer of a token, or of
/// ether if there is no token.
fn each_move<'a>(
    token: Option<Address>,
    logs: &[Log],
    frames: impl Iterator<Item = &'a Frame> + Clone,
    mut add: impl FnMut([Address; 2], U256),
) {
    if let Some(token) = token {
        // Some tokens emit WETH's `Deposit` and `Withdrawal` without moving anything, so a matching
        // ether payment is required.
        let is_paid = |log: &Log| {
            let pays = |frame: &Frame| {
                [frame.caller, frame.storage_address].contains(&token)
                    && log.data.data == frame.value.to_be_bytes_vec()
            };
            frames.clone().next().is_none() || frames.clone().any(pays)
        };
        let logs = logs
            .iter()
            .filter(|log| log.address == token && (!Transfer::is_wrapping(log) || is_paid(log)));
        logs.clone()
            .filter(|log| log.data.data.is_empty())
            .filter_map(Transfer::parties)
            .for_each(|parties| add(parties, U256::ONE));
        Transfer::moves(logs)
            .into_iter()
            .for_each(|own| add([own.from, own.to], own.value));
    } else {
        let paying = frames.filter(|frame| frame.survived && frame.kind != FrameKind::DelegateCall);
        paying.for_each(|frame| add([frame.caller, frame.storage_address], frame.value));
    }
}

/// Each account's net gain or loss of each token, by its logs, and of ether, by the calls. Gas fees
/// are not included.
pub fn gains(logs: &[Log], frames: &[Frame]) -> BTreeMap<(Option<Address>, Address), I256> {
    let mut gains = BTreeMap::<_, I256>::new();
    let tokens = BTreeSet::from_iter(logs.iter().map(|log| log.address))
        .into_iter()
        .map(Some);
    for token in tokens.chain([None]) {
        each_move(token, logs, frames.iter(), |parties, amount| {
            for (party, amount) in parties.into_iter().zip([amount.wrapping_neg(), amount]) {
                let total = gains.entry((token, party)).or_default();
                *total = total.wrapping_add(I256::from_raw(amount));
            }
        });
    }
    gains.retain(|(token, party), total| !total.is_zero() && (token.is_none() || !party.is_zero()));
    gains
}
