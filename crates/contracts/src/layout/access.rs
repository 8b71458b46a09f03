//! Slot arithmetic: locates the members, entries and items of a state variable, and decodes their
//! values.

use std::sync::Arc;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, I256, U256, keccak256};

use super::{Compiler, Position, StorageType, Variable};

/// The most parts or words that a value may have to be read whole.
const MAX_PARTS: usize = 10_000;

chaintape_core::message_error! {
    /// A value cannot be read from storage with its layout.
    LayoutError
}

/// A function that reads a storage slot.
type Slots<'a> = &'a dyn Fn(U256) -> Result<U256, LayoutError>;

impl Position {
    pub(super) fn at(slot: U256) -> Self {
        Self { slot, offset: 0 }
    }

    fn after(self, slots: U256) -> Self {
        Self::at(self.slot.wrapping_add(slots))
    }

    fn hashed(self) -> Self {
        Self::at(keccak256(B256::from(self.slot)).into())
    }

    /// The position of a member of the struct that starts here.
    pub fn member(self, member: &Variable) -> Self {
        Self {
            offset: member.position.offset,
            ..self.after(member.position.slot)
        }
    }

    /// The position of the value for `key` in the mapping that starts here.
    pub fn entry(self, key: &DynSolValue, compiler: Compiler) -> Self {
        let slot = B256::from(self.slot);
        let input = match (compiler, key.as_word()) {
            (Compiler::Solc, Some(word)) => [word, slot].concat(),
            (Compiler::Solc, None) => [&key.abi_encode_packed()[..], &slot[..]].concat(),
            (Compiler::Vyper, word) => [
                slot,
                word.unwrap_or_else(|| keccak256(key.abi_encode_packed())),
            ]
            .concat(),
        };
        Self::at(keccak256(input).into())
    }
}

fn spend(budget: &mut usize, parts: usize) -> Result<(), LayoutError> {
    let too_many = || format!("it has more than {MAX_PARTS} parts; pick one");
    *budget = budget.checked_sub(parts).ok_or_else(too_many)?;
    Ok(())
}

impl StorageType {
    /// Lays out a struct by solc's packing rules. They also work for Vyper, whose members each fill
    /// whole slots.
    pub(super) fn packed(members: Vec<(String, Arc<Self>)>) -> Self {
        let mut next = Position::default();
        let mut placed = Vec::new();
        for (name, kind) in members {
            let Some(slots) = kind.slots() else {
                return (*kind).clone();
            };
            let bytes = if let Self::Word { bytes, .. } = *kind {
                Some(bytes)
            } else {
                None
            };
            if next.offset > 0 && bytes.is_none_or(|bytes| next.offset + bytes > 32) {
                next = next.after(U256::ONE);
            }
            placed.push(Variable {
                name,
                position: next,
                kind,
            });
            next = bytes.map_or(next.after(slots), |bytes| Position {
                offset: next.offset + bytes,
                ..next
            });
        }
        Self::Struct {
            members: placed,
            slots: next.slot.wrapping_add(U256::from(next.offset.min(1))),
        }
    }

    /// The number of slots that the type occupies, if that is known.
    pub(super) fn slots(&self) -> Option<U256> {
        match self {
            Self::Word { .. } | Self::Mapping { .. } | Self::Array { capacity: None, .. } => {
                Some(U256::ONE)
            }
            Self::Bytes { slots, .. } | Self::Struct { slots, .. } => Some(*slots),
            Self::FixedArray { item, length } => item.slots_of(*length),
            Self::Array {
                item,
                capacity: Some(capacity),
            } => item.slots_of(*capacity)?.checked_add(U256::ONE),
            Self::Unknown(_) => None,
        }
    }

    pub(super) fn slots_of(&self, items: U256) -> Option<U256> {
        match self {
            Self::Word { bytes, .. } => Some(items.div_ceil(U256::from(32 / bytes))),
            _ => self.slots()?.checked_mul(items),
        }
    }

    /// The length of the array that starts at `start`.
    pub fn length(&self, start: Position, slots: Slots<'_>) -> Result<U256, LayoutError> {
        if let Self::FixedArray { length, .. } = self {
            Ok(*length)
        } else {
            slots(start.slot)
        }
    }

    /// The position of an item of the array that starts at `start`. An index out of bounds is an
    /// error.
    pub fn item(
        &self,
        start: Position,
        index: U256,
        slots: Slots<'_>,
    ) -> Result<Position, LayoutError> {
        let (item, first) = match self {
            Self::FixedArray { item, .. } => (item, start),
            Self::Array {
                item,
                capacity: None,
            } => (item, start.hashed()),
            Self::Array { item, .. } => (item, start.after(U256::ONE)),
            _ => return Err("it is no array".into()),
        };
        let length = self.length(start, slots)?;
        if index >= length {
            return Err(format!("there is no item {index}, as the length is {length}").into());
        }
        Ok(match **item {
            Self::Word { bytes, .. } => {
                let (slot, place) = index.div_rem(U256::from(32 / bytes));
                Position {
                    offset: place.to::<usize>() * bytes,
                    ..first.after(slot)
                }
            }
            _ => first
                .after(index.wrapping_mul(item.slots().ok_or("the size of its items is unknown")?)),
        })
    }

    /// The ABI type of the whole value. Fails if the value cannot be read whole, as for a mapping.
    pub fn abi_type(&self) -> Result<DynSolType, LayoutError> {
        self.abi_type_within(&mut { MAX_PARTS })
    }

    fn abi_type_within(&self, budget: &mut usize) -> Result<DynSolType, LayoutError> {
        spend(budget, 1)?;
        Ok(match self {
            Self::Word { kind, .. } | Self::Bytes { kind, .. } => kind.clone(),
            Self::FixedArray { item, length } => DynSolType::FixedArray(
                Box::new(item.abi_type_within(budget)?),
                length.saturating_to(),
            ),
            Self::Array { item, .. } => DynSolType::Array(Box::new(item.abi_type_within(budget)?)),
            Self::Struct { members, .. } => DynSolType::Tuple(
                members
                    .iter()
                    .map(|member| member.kind.abi_type_within(budget))
                    .collect::<Result<_, _>>()?,
            ),
            Self::Mapping { .. } => {
                return Err(
                    "a mapping has no value as a whole; give it a key, as in `[tx.from]`".into(),
                );
            }
            Self::Unknown(reason) => return Err(reason.clone().into()),
        })
    }

    /// Reads the value that starts at `start`.
    pub fn read(&self, start: Position, slots: Slots<'_>) -> Result<DynSolValue, LayoutError> {
        self.read_within(start, slots, &mut { MAX_PARTS })
    }

    fn read_within(
        &self,
        start: Position,
        slots: Slots<'_>,
        budget: &mut usize,
    ) -> Result<DynSolValue, LayoutError> {
        spend(budget, 1)?;
        Ok(match self {
            Self::Word { kind, bytes } => {
                word_of(kind, slots(start.slot)? >> (8 * start.offset), *bytes)
            }
            Self::Bytes { kind, compiler, .. } => {
                match bytes_at(start, *compiler, slots, budget)? {
                    bytes if *kind == DynSolType::String => {
                        DynSolValue::String(String::from_utf8_lossy(&bytes).into())
                    }
                    bytes => DynSolValue::Bytes(bytes),
                }
            }
            Self::FixedArray { item, .. } | Self::Array { item, .. } => {
                let length: usize = self.length(start, slots)?.saturating_to();
                spend(&mut { *budget }, length)?;
                let read = |index| {
                    item.read_within(self.item(start, U256::from(index), slots)?, slots, budget)
                };
                DynSolValue::Array((0..length).map(read).collect::<Result<_, _>>()?)
            }
            Self::Struct { members, .. } => {
                let read = |member: &Variable| {
                    member.kind.read_within(start.member(member), slots, budget)
                };
                DynSolValue::Tuple(members.iter().map(read).collect::<Result<_, _>>()?)
            }
            Self::Mapping { .. } | Self::Unknown(_) => {
                self.abi_type()?;
                return Err("it cannot be read whole".into());
            }
        })
    }
}

/// Decodes the value in the lowest `bytes` bytes of a word.
fn word_of(kind: &DynSolType, word: U256, bytes: usize) -> DynSolValue {
    let spare = 256 - 8 * bytes;
    let high = word << spare;
    let low = (word << spare) >> spare;
    match *kind {
        DynSolType::Bool => DynSolValue::Bool(!low.is_zero()),
        DynSolType::Address => DynSolValue::Address(Address::from_word(low.into())),
        DynSolType::Int(bits) => DynSolValue::Int(I256::from_raw(high).asr(spare), bits),
        DynSolType::FixedBytes(size) => DynSolValue::FixedBytes(high.into(), size),
        DynSolType::Uint(bits) => DynSolValue::Uint(low, bits),
        _ => DynSolValue::Uint(low, 256),
    }
}

fn bytes_at(
    start: Position,
    compiler: Compiler,
    slots: Slots<'_>,
    budget: &mut usize,
) -> Result<Vec<u8>, LayoutError> {
    let head = slots(start.slot)?;
    let (length, first) = match compiler {
        Compiler::Vyper => (head.saturating_to::<usize>(), start.after(U256::ONE)),
        // solc keeps up to 31 bytes in the slot itself, with twice their number in its last byte.
        Compiler::Solc if !head.bit(0) => (usize::from(head.byte(0) / 2).min(31), start),
        Compiler::Solc => ((head >> 1_usize).saturating_to(), start.hashed()),
    };
    spend(budget, length / 32)?;
    let words = (0..length.div_ceil(32))
        .map(|place| slots(first.after(U256::from(place)).slot).map(B256::from));
    let mut bytes = words.collect::<Result<Vec<_>, _>>()?.concat();
    bytes.truncate(length);
    Ok(bytes)
}
