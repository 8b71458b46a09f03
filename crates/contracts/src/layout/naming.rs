//! Maps a storage slot back to the variables in it.
//!
//! A mapping's slots cannot be inverted, so the keys are taken from the [`Preimages`] of the hashes
//! that the transaction computed. The search walks down from each state variable, through struct
//! members, array items and those keys, until it reaches the slot.

use std::collections::HashMap;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{B256, Bytes, U256, keccak256};

use super::{Compiler, Layout, MAX_NESTING, Position, StorageType};
use crate::format_value;

/// The furthest that a slot may lie from an array's start to count as an item. No array is this
/// long, and no two hashes are this close.
const MAX_SLOTS_OF_AN_ARRAY: u64 = 1 << 40;

/// The `KECCAK256` inputs of a transaction, indexed by the mapping slot that each may belong to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Preimages(HashMap<B256, Vec<(Compiler, Bytes, U256)>>);

impl Preimages {
    /// Records the input of one hash. solc puts the slot after the key, and Vyper before it.
    pub fn note(&mut self, input: &[u8]) {
        let of_solc = input
            .split_last_chunk::<32>()
            .map(|(key, slot)| (Compiler::Solc, key, slot));
        let of_vyper = input
            .split_first_chunk::<32>()
            .filter(|(_, key)| key.len() == 32)
            .map(|(slot, key)| (Compiler::Vyper, key, slot));
        for (compiler, key, slot) in of_solc
            .into_iter()
            .chain(of_vyper)
            .filter(|_| input.len() <= 1024)
        {
            let keys = self.0.entry(slot.into()).or_default();
            let entry = keccak256(input).into();
            if keys
                .iter()
                .all(|known| (known.0, known.2) != (compiler, entry))
                && keys.len() < 1000
            {
                keys.push((compiler, Bytes::copy_from_slice(key), entry));
            }
        }
    }

    /// The slots of the nested mappings that `slot` may be an entry of, innermost first.
    pub fn mappings_of(&self, slot: U256, compiler: Compiler) -> Vec<U256> {
        let mapping_of = |entry: &U256| {
            let has_it = |(_, keys): &(_, &Vec<(Compiler, Bytes, U256)>)| {
                keys.iter().any(|own| (own.0, own.2) == (compiler, *entry))
            };
            self.0
                .iter()
                .find(has_it)
                .map(|(mapping, _)| U256::from_be_bytes(mapping.0))
        };
        std::iter::successors(mapping_of(&slot), mapping_of)
            .take(MAX_NESTING)
            .collect()
    }
}

struct Search<'a> {
    slot: U256,
    words: [U256; 2],
    preimages: &'a Preimages,
    found: Vec<(String, [DynSolValue; 2])>,
}

impl Search<'_> {
    /// Records a value that lies wholly in the slot, if it changed.
    fn note(&mut self, name: String, kind: &StorageType, start: Position) {
        let read = |word| {
            kind.read(start, &|slot| {
                if slot == self.slot {
                    Ok(word)
                } else {
                    Err(String::new().into())
                }
            })
            .ok()
        };
        if let [Some(before), Some(after)] = self.words.map(read)
            && before != after
        {
            self.found.push((name, [before, after]));
        }
    }

    fn within(&mut self, name: &str, kind: &StorageType, start: Position, depth: usize) {
        match kind {
            _ if depth > MAX_NESTING => {}
            StorageType::Word { .. } | StorageType::Bytes { .. } if start.slot == self.slot => {
                self.note(name.into(), kind, start)
            }
            StorageType::Struct { members, .. } => {
                members.iter().for_each(|own| {
                    self.within(
                        &format!("{name}.{}", own.name),
                        &own.kind,
                        start.member(own),
                        depth + 1,
                    )
                });
            }
            StorageType::Mapping {
                key,
                value,
                compiler,
            } => {
                for (_, bytes, entry) in self
                    .preimages
                    .0
                    .get(&B256::from(start.slot))
                    .into_iter()
                    .flatten()
                    .filter(|own| own.0 == *compiler)
                {
                    let key = match key {
                        DynSolType::String if *compiler == Compiler::Solc => {
                            Some(String::from_utf8_lossy(bytes).into_owned().into())
                        }
                        key => key.abi_decode(bytes).ok().filter(|_| !key.is_dynamic()),
                    };
                    let key = key.map_or_else(|| bytes.to_string(), |key| format_value(&key));
                    self.within(
                        &format!("{name}[{key}]"),
                        value,
                        Position::at(*entry),
                        depth + 1,
                    );
                }
            }
            StorageType::Array { .. } if start.slot == self.slot => {
                self.note(
                    format!("{name}.length"),
                    &StorageType::Word {
                        kind: DynSolType::Uint(256),
                        bytes: 32,
                    },
                    start,
                );
            }
            StorageType::Array { item, .. } | StorageType::FixedArray { item, .. } => {
                let place = |index| kind.item(start, index, &|_| Ok(U256::MAX)).ok();
                let Some((first, size)) = place(U256::ZERO).zip(item.slots()) else {
                    return;
                };
                let distance = self.slot.wrapping_sub(first.slot);
                let in_a_slot = if let StorageType::Word { bytes, .. } = **item {
                    32 / bytes
                } else {
                    1
                };
                let index = distance
                    .checked_div(size)
                    .filter(|_| distance < U256::from(MAX_SLOTS_OF_AN_ARRAY));
                for index in index.into_iter().flat_map(|index| {
                    (0..in_a_slot).map(move |more| index * U256::from(in_a_slot) + U256::from(more))
                }) {
                    place(index).into_iter().for_each(|place| {
                        self.within(&format!("{name}[{index}]"), item, place, depth + 1)
                    });
                }
            }
            _ => {}
        }
    }
}

impl Layout {
    /// The variables that change when `slot` goes from the first word to the second, each with its
    /// old and new value.
    pub fn changes_in(
        &self,
        slot: U256,
        words: [U256; 2],
        preimages: &Preimages,
    ) -> Vec<(String, [DynSolValue; 2])> {
        let mut search = Search {
            slot,
            words,
            preimages,
            found: Vec::new(),
        };
        self.variables
            .iter()
            .for_each(|own| search.within(&own.name, &own.kind, own.position, 0));
        // A namespace's members are found twice, and only the short name is kept.
        let names: Vec<_> = search
            .found
            .iter()
            .map(|(name, _)| format!(".{name}"))
            .collect();
        search
            .found
            .retain(|(name, _)| !names.iter().any(|short| name.ends_with(short)));
        search.found
    }
}
