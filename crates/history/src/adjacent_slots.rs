//! The slots that are added to a bulk read on speculation, since they may save a round.

use alloy_primitives::{Address, U256};

use crate::StateKey;

const NEIGHBOURS: u64 = 2;
const FIRST_SLOTS: u64 = 16;

/// The slots that are often read after `slot`: the next fields of a struct, or the next items of an
/// array. If this `is_first` read of the contract, its lowest slots are included too.
pub fn adjacent_slots(
    address: Address,
    slot: U256,
    is_first: bool,
) -> impl Iterator<Item = StateKey> {
    let neighbours = (1..=NEIGHBOURS).map(move |step| slot.wrapping_add(U256::from(step)));
    let variables = (0..if is_first { FIRST_SLOTS } else { 0 }).map(U256::from);
    neighbours
        .chain(variables)
        .map(move |slot| StateKey::Slot(address, slot))
}
