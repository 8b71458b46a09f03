//! A store module's keys and values, and their deltas within a block.
//!
//! A module's writes are applied after it returns, in the order of their ordinals. `values` always
//! has the latest state. A read at an earlier ordinal takes the old value of the key's first delta
//! after that ordinal.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use bigdecimal::{BigDecimal, RoundingMode};

use crate::{indexed::MAX_KEY_BYTES, pb::substreams::StoreDelta};

pub(super) const POLICIES: [(&str, i32); 7] = [
    ("set", 1),
    ("set_if_not_exists", 2),
    ("add", 3),
    ("min", 4),
    ("max", 5),
    ("append", 6),
    ("set_sum", 7),
];
const CREATE: i32 = 1;
const UPDATE: i32 = 2;
const DELETE: i32 = 3;
const MAX_VALUE_BYTES: usize = 8 << 20;
/// The most bytes in a store's values, and in one block's deltas.
const MAX_BYTES: usize = 1 << 30;
const MAX_DIGITS: usize = 10_000;
/// Substreams truncates decimals to this many places.
const DECIMALS: i64 = 34;

/// One call of a store function, such as `add_bigint`. A numeric value is decimal text.
pub(super) struct Write {
    pub(super) function: String,
    pub(super) ordinal: u64,
    pub(super) key: String,
    pub(super) value: Vec<u8>,
}

/// When in a block a value is read.
#[derive(Clone, Copy)]
pub(super) enum When {
    First,
    At(u64),
    Last,
}

#[derive(Default)]
pub(super) struct Store {
    policy: &'static str,
    values: BTreeMap<String, Vec<u8>>,
    bytes: usize,
    deltas: Vec<StoreDelta>,
    delta_bytes: usize,
    /// The indices of each key's deltas.
    history: HashMap<String, Vec<usize>>,
    unsaved: BTreeSet<String>,
}

fn decimal(text: &[u8]) -> Result<BigDecimal, String> {
    let number = str::from_utf8(text)
        .ok()
        .filter(|text| text.len() <= MAX_DIGITS)
        .and_then(|text| text.parse::<BigDecimal>().ok());
    let number =
        number.filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64);
    let number = number.ok_or_else(|| {
        format!("writes something that is no number of up to {MAX_DIGITS} digits")
    })?;
    Ok(number.with_scale_round(DECIMALS, RoundingMode::Down))
}

/// Combines two numbers of a kind by the policy: their sum, minimum or maximum.
fn combine(policy: &str, kind: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Vec<u8>, String> {
    fn pick<T: PartialOrd>(policy: &str, old: Option<T>, new: T, add: impl Fn(T, T) -> T) -> T {
        match (policy, old) {
            ("min", Some(old)) if old < new => old,
            ("max", Some(old)) if old > new => old,
            ("add" | "set_sum", Some(old)) => add(old, new),
            _ => new,
        }
    }
    fn parse<T: std::str::FromStr>(text: &[u8]) -> Result<T, String> {
        str::from_utf8(text)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| "writes something that is no number".into())
    }
    Ok(match kind {
        "int64" => pick(
            policy,
            old.map(parse).transpose()?,
            parse(new)?,
            i64::wrapping_add,
        )
        .to_string(),
        "float64" => pick(
            policy,
            old.map(parse).transpose()?,
            parse::<f64>(new)?,
            |a, b| a + b,
        )
        .to_string(),
        _ => pick(
            policy,
            old.map(decimal).transpose()?,
            decimal(new)?,
            |a, b| a + b,
        )
        .normalized()
        .to_plain_string(),
    }
    .into())
}

impl Store {
    pub(super) fn new(policy: i32) -> Self {
        Self {
            policy: POLICIES
                .iter()
                .find(|(_, number)| *number == policy)
                .map_or("none", |(name, _)| name),
            ..Self::default()
        }
    }

    pub(super) fn restore(&mut self, values: impl Iterator<Item = (String, Vec<u8>)>) {
        self.values = values.collect();
        self.bytes = self
            .values
            .iter()
            .map(|(key, value)| key.len() + value.len())
            .sum();
    }

    pub(super) fn begin_block(&mut self) {
        self.deltas = Vec::new();
        self.history = HashMap::new();
        self.delta_bytes = 0;
    }

    pub(super) fn deltas(&self) -> &[StoreDelta] {
        &self.deltas
    }

    pub(super) fn take_unsaved(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        mem::take(&mut self.unsaved)
            .into_iter()
            .map(|key| (key.clone(), self.values.get(&key).cloned()))
            .collect()
    }

    pub(super) fn get(&self, when: When, key: &str) -> Option<&[u8]> {
        let places = self.history.get(key).map_or(&[][..], Vec::as_slice);
        let first_later = match when {
            When::First => places.first(),
            When::At(ordinal) => {
                places.get(places.partition_point(|&place| self.deltas[place].ordinal <= ordinal))
            }
            When::Last => None,
        };
        let value = match first_later.map(|&place| &self.deltas[place]) {
            Some(delta) => (delta.operation != CREATE).then_some(&delta.old_value),
            None => self.values.get(key),
        };
        value?.get(if self.policy == "set_sum" { 4.. } else { 0.. })
    }

    fn change(&mut self, ordinal: u64, key: String, new: Option<Vec<u8>>) -> Result<(), String> {
        let size =
            |value: &Option<Vec<u8>>| value.as_ref().map_or(0, |value| key.len() + value.len());
        let old = match &new {
            Some(value)
                if key.is_empty() || key.len() > MAX_KEY_BYTES || value.len() > MAX_VALUE_BYTES =>
            {
                return Err(format!(
                    "writes a key that is empty or has more than {MAX_KEY_BYTES} bytes, or a value of more than 8 MiB"
                ));
            }
            Some(value) => self.values.insert(key.clone(), value.clone()),
            None => self.values.remove(&key),
        };
        self.bytes = self.bytes + size(&new) - size(&old);
        self.delta_bytes = self.delta_bytes + size(&new) + size(&old);
        let operation = if old.is_none() {
            CREATE
        } else if new.is_none() {
            DELETE
        } else {
            UPDATE
        };
        self.history
            .entry(key.clone())
            .or_default()
            .push(self.deltas.len());
        self.unsaved.insert(key.clone());
        self.deltas.push(StoreDelta {
            operation,
            ordinal,
            key,
            old_value: old.unwrap_or_default(),
            new_value: new.unwrap_or_default(),
        });
        if self.bytes.max(self.delta_bytes) > MAX_BYTES {
            Err("holds, or changes in one block, more than 1 GiB".into())
        } else {
            Ok(())
        }
    }

    /// Applies a block's writes in the order of their ordinals. The error is worded to follow the
    /// module's name.
    pub(super) fn apply(&mut self, mut writes: Vec<Write>) -> Result<(), String> {
        writes.sort_by_key(|write| write.ordinal);
        for Write {
            function,
            ordinal,
            key,
            value,
        } in writes
        {
            let numeric = function.rsplit_once('_').filter(|(_, kind)| {
                ["int64", "float64", "bigint", "bigdecimal", "bigfloat"].contains(kind)
            });
            let (policy, kind) = numeric.unwrap_or((&function, ""));
            let policy = if ["set_min", "set_max"].contains(&policy) {
                &policy[4..]
            } else {
                policy
            };
            let old = self.values.get(&key);
            let new = match policy {
                "delete_prefix" => {
                    let matching: Vec<_> = self
                        .values
                        .range(key.clone()..)
                        .map(|(key, _)| key)
                        .take_while(|known| known.starts_with(&key))
                        .cloned()
                        .collect();
                    matching
                        .into_iter()
                        .try_for_each(|key| self.change(ordinal, key, None))?;
                    continue;
                }
                _ if policy != self.policy => {
                    return Err(format!(
                        "calls `{function}`, but its updatePolicy is `{}`",
                        self.policy
                    ));
                }
                "set_if_not_exists" if old.is_some() => continue,
                "set" | "set_if_not_exists" => value,
                "append" => [old.map_or(&[][..], Vec::as_slice), &value].concat(),
                // The stored prefix is kept, because it says whether the sum began at zero or at a
                // set value.
                "set_sum" => match (
                    value.split_at_checked(4),
                    old.and_then(|old| old.split_at_checked(4)),
                ) {
                    (Some((b"sum:", number)), Some((prefix, old))) => {
                        [prefix, &combine(policy, kind, Some(old), number)?].concat()
                    }
                    (Some((b"sum:" | b"set:", _)), _) => value,
                    _ => {
                        return Err(
                            "writes a value that starts with neither `set:` nor `sum:`".into()
                        );
                    }
                },
                _ => combine(policy, kind, old.map(Vec::as_slice), &value)?,
            };
            self.change(ordinal, key, Some(new))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn after(policy: i32, writes: &[(&str, u64, &str, &str)]) -> Result<Store, String> {
        let mut store = Store::new(policy);
        let write = |&(function, ordinal, key, value): &(&str, u64, &str, &str)| Write {
            function: function.into(),
            ordinal,
            key: key.into(),
            value: value.into(),
        };
        store
            .apply(writes.iter().map(write).collect())
            .map(|()| store)
    }

    #[test]
    fn each_policy_combines_its_writes_in_the_order_of_their_ordinals() {
        for (policy, function, [first, second], expected) in [
            (1, "set", ["a", "b"], "b"),
            (2, "set_if_not_exists", ["a", "b"], "a"),
            (
                3,
                "add_bigint",
                ["99999999999999999999", "1"],
                "100000000000000000000",
            ),
            (3, "add_bigdecimal", ["0.1", "2e-1"], "0.3"),
            (3, "add_float64", ["0.5", "0.25"], "0.75"),
            (4, "set_min_int64", ["-3", "2"], "-3"),
            (5, "set_max_bigint", ["10", "9"], "10"),
            (6, "append", ["a;", "b;"], "a;b;"),
            (7, "set_sum_int64", ["set:5", "sum:2"], "7"),
            (7, "set_sum_bigint", ["sum:5", "set:2"], "2"),
        ] {
            let store = after(
                policy,
                &[(function, 9, "k", second), (function, 3, "k", first)],
            )
            .unwrap();
            assert_eq!(
                store.get(When::Last, "k"),
                Some(expected.as_bytes()),
                "{function}"
            );
        }
        assert!(
            after(1, &[("append", 1, "k", "")])
                .is_err_and(|error| error.contains("updatePolicy is `set`"))
        );
        assert!(after(3, &[("add_bigdecimal", 1, "k", "1e999999999")]).is_err());
    }

    #[test]
    fn a_deleted_prefix_shows_in_the_deltas_and_not_before_its_ordinal() {
        let store = after(
            1,
            &[
                ("set", 1, "ab", "1"),
                ("set", 1, "b", "2"),
                ("delete_prefix", 5, "a", ""),
            ],
        )
        .unwrap();
        assert_eq!(
            [When::First, When::At(4), When::At(5)].map(|when| store.get(when, "ab")),
            [None, Some(&b"1"[..]), None]
        );
        assert_eq!(
            store
                .deltas()
                .iter()
                .map(|delta| (delta.operation, &*delta.key))
                .collect::<Vec<_>>(),
            [(CREATE, "ab"), (CREATE, "b"), (DELETE, "ab")]
        );
    }

    #[test]
    fn a_sum_at_an_ordinal_is_that_of_the_writes_up_to_it() {
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        proptest!(config, |(adds in prop::collection::vec((0..9u64, any::<i64>()), 0..9), at in 0..9u64)| {
            let texts: Vec<_> = adds.iter().map(|(_, amount)| amount.to_string()).collect();
            let writes: Vec<_> = adds.iter().zip(&texts).map(|((ordinal, _), text)| ("add_bigint", *ordinal, "k", &**text)).collect();
            let sum = adds.iter().filter(|(ordinal, _)| *ordinal <= at).map(|(_, amount)| i128::from(*amount)).reduce(|a, b| a + b);
            prop_assert_eq!(after(3, &writes).unwrap().get(When::At(at), "k").map(<[u8]>::to_vec), sum.map(|sum| sum.to_string().into_bytes()));
        });
    }
}
