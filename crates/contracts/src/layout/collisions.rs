//! Detects storage collisions between the layouts before and after an upgrade.
//!
//! Both layouts are flattened into their non-struct members. An old member collides if its name
//! moves to another position, or if a new member overlaps it with another position or an
//! incompatible type. Renaming in place is allowed.

use alloy_dyn_abi::DynSolType;
use alloy_primitives::U256;

use super::{Layout, MAX_NESTING, Position, StorageType, Variable};

/// A variable or member that is not a struct: its dotted name, its position and its type.
type Leaf<'a> = (String, Position, &'a StorageType);

fn leaves<'a>(
    variables: &'a [Variable],
    (prefix, start): (&str, Position),
    depth: usize,
) -> Vec<Leaf<'a>> {
    let of = |own: &'a Variable| match (&*own.kind, format!("{prefix}{}", own.name)) {
        (StorageType::Struct { members, .. }, name) if depth < MAX_NESTING => {
            leaves(members, (&format!("{name}."), start.member(own)), depth + 1)
        }
        (kind, name) => vec![(name, start.member(own), kind)],
    };
    // By convention a `__gap` is empty, and reserved for new variables.
    variables
        .iter()
        .filter(|own| !own.name.contains("_gap"))
        .flat_map(of)
        .collect()
}

fn overlap((_, first, kind): &Leaf<'_>, (_, second, other): &Leaf<'_>) -> bool {
    let end = |start: &Position, kind: &StorageType| match kind {
        StorageType::Word { bytes, .. } => (start.slot, start.offset + bytes),
        kind => (
            start
                .slot
                .saturating_add(kind.slots().unwrap_or(U256::ONE))
                .saturating_sub(U256::ONE),
            32,
        ),
    };
    (first.slot, first.offset) < end(second, other)
        && (second.slot, second.offset) < end(first, kind)
}

/// Whether a value stored as the old type reads the same as the new type.
fn fits(old: &StorageType, new: &StorageType, depth: usize) -> bool {
    match (old, new) {
        (StorageType::Unknown(_), _) | (_, StorageType::Unknown(_)) => true,
        _ if depth > MAX_NESTING => true,
        (
            StorageType::Word {
                kind: DynSolType::Uint(old),
                ..
            },
            StorageType::Word {
                kind: DynSolType::Uint(new),
                ..
            },
        ) => old <= new,
        (StorageType::Word { kind: old, .. }, StorageType::Word { kind: new, .. }) => old == new,
        (StorageType::Bytes { .. }, StorageType::Bytes { .. }) => true,
        (
            StorageType::Mapping { key, value, .. },
            StorageType::Mapping {
                key: new_key,
                value: new,
                ..
            },
        ) => key == new_key && fits(value, new, depth + 1),
        (StorageType::Array { item, .. }, StorageType::Array { item: new, .. })
        | (StorageType::FixedArray { item, .. }, StorageType::FixedArray { item: new, .. }) => {
            item.slots_of(U256::from(32)) == new.slots_of(U256::from(32))
                && fits(item, new, depth + 1)
        }
        (StorageType::Struct { members, .. }, StorageType::Struct { members: new, .. }) => {
            collisions(members, new, depth + 1).is_empty()
        }
        _ => false,
    }
}

fn collisions(old: &[Variable], new: &[Variable], depth: usize) -> Vec<String> {
    let [old, new] =
        [old, new].map(|variables| leaves(variables, ("", Position::default()), depth));
    let place = |at: &Position| {
        format!(
            "slot {:#x}{}",
            at.slot,
            if at.offset > 0 {
                format!(" at byte {}", at.offset)
            } else {
                String::new()
            }
        )
    };
    let collision = |own @ (name, position, kind): &Leaf<'_>| {
        let namesakes = || new.iter().filter(|other| other.0 == *name);
        if let Some((_, moved, _)) = namesakes()
            .next()
            .filter(|_| namesakes().all(|other| other.1 != *position))
        {
            return Some(format!(
                "`{name}` moves from {} to {}",
                place(position),
                place(moved)
            ));
        }
        let (other, ..) = new.iter().find(|other| {
            overlap(own, other) && (other.1 != *position || !fits(kind, other.2, depth))
        })?;
        Some(match other == name {
            true => format!(
                "`{name}` in {} gets a type that reads its value otherwise",
                place(position)
            ),
            false => format!(
                "`{other}` takes the place of `{name}` in {}",
                place(position)
            ),
        })
    };
    old.iter().filter_map(collision).collect()
}

impl Layout {
    /// Describes each way in which code with the `new` layout would misread state stored with this
    /// one.
    pub fn collisions_with(&self, new: &Self) -> Vec<String> {
        let renumbered = self.enums.iter().filter_map(|old| {
            let members = &new
                .enums
                .iter()
                .find(|own| own.name.rsplit('.').next() == old.name.rsplit('.').next())?
                .members;
            let (name, _) = old.members.iter().find(|(name, number)| {
                members.iter().any(|own| own.0 == *name && own.1 != *number)
            })?;
            Some(format!("`{}.{name}` gets another number", old.name))
        });
        collisions(&self.variables, &new.variables, 0)
            .into_iter()
            .chain(renumbered)
            .collect()
    }
}
