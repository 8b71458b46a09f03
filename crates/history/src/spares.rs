//! The slots that ride along with a read in bulk, as they may save a round.

use alloy_primitives::{Address, U256};

use crate::StateKey;

const NEIGHBOURS: u64 = 2;
const FIRST_SLOTS: u64 = 16;

/// The slots that are often read after this one: the other fields of a struct and the next items of an array. With the
/// first read of a contract come those of its first variables.
pub fn spare_slots(address: Address, slot: U256, is_first: bool) -> impl Iterator<Item = StateKey> {
    let neighbours = (1..=NEIGHBOURS).map(move |step| slot.wrapping_add(U256::from(step)));
    let variables = (0..if is_first { FIRST_SLOTS } else { 0 }).map(U256::from);
    neighbours
        .chain(variables)
        .map(move |slot| StateKey::Slot(address, slot))
}
