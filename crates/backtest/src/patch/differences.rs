//! Compares a transaction's patched run with its real one.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, I256, U256};
use chaintape_checks::activity::gains;
use chaintape_core::text::shorten;
use chaintape_evm::{Divergence, Executed, Execution, StateError, StorageChange};
use serde::{Deserialize, Serialize};

/// One way in which a transaction goes differently with the new code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// The thing that differs: `status`, a balance of ether or a token, `returnData`, a part of the
    /// logs, a slot, deployed code, or `gasUsed`.
    pub field: String,
    /// Its value on chain.
    pub original: String,
    /// Its value with the new code.
    pub changed: String,
}

impl Difference {
    /// Whether this is more than a difference in gas, which nearly any new code causes.
    pub fn is_behaviour(&self) -> bool {
        self.field != "gasUsed"
    }
}

/// Tells whether a storage change is to a variable that only the patch has.
type IsNew<'a> = &'a dyn Fn(&StorageChange) -> Result<bool, StateError>;

/// Lists the differences, the most important first. `patched` is the patched run, or the reason why
/// the transaction would be invalid.
pub(super) fn differences(
    tx: &Executed<'_>,
    patched: Result<&Execution, &str>,
    is_new: IsNew<'_>,
    describe: &dyn Fn(&[u8]) -> String,
) -> Result<Vec<Difference>, StateError> {
    let original = tx.execution;
    let mut found = Vec::new();
    let status = |run: Result<&Execution, &str>| match run
        .map_or_else(|refusal| Some(refusal.into()), |run| run.failure(describe))
    {
        None => "success".into(),
        Some(reason) => format!("failure ({})", shorten(&reason, 200)),
    };
    let has_succeeded = patched.is_ok_and(|run| run.result.is_success());
    if original.result.is_success() != has_succeeded {
        found.extend(Divergence::of(
            "status",
            status(Ok(original)),
            status(patched),
        ));
    }
    // A broken transaction loses all of its effects, so they are not listed one by one.
    if let Some(patched) = patched
        .ok()
        .filter(|_| has_succeeded || !original.result.is_success())
    {
        let output = |run: &Execution| run.result.output().cloned().unwrap_or_default();
        found.extend(payments(original, patched));
        // Reverting for another reason is no change of behaviour.
        found.extend(
            Divergence::of("returnData", output(original), output(patched))
                .filter(|_| has_succeeded && original.result.is_success()),
        );
        found.extend(Divergence::of(
            "logs.length",
            original.logs().len(),
            patched.logs().len(),
        ));
        found.extend(
            original
                .logs()
                .iter()
                .zip(patched.logs())
                .enumerate()
                .filter_map(Divergence::between_logs),
        );
        found.extend(writes(tx, patched, is_new)?);
        let [was, is] = [original, patched].map(|run| {
            let created = run
                .changes
                .iter()
                .filter(|(_, account)| account.is_created() && !account.is_selfdestructed());
            created
                .map(|(&address, account)| (address, account.info.code_hash.to_string()))
                .collect()
        });
        found.extend(between_maps(&was, &is, |address| {
            format!("code hash of {address:#x}")
        }));
        found.extend(Divergence::of(
            "gasUsed",
            original.gas_used(),
            patched.gas_used(),
        ));
    }
    Ok(found
        .into_iter()
        .map(|own| Difference {
            field: own.field,
            original: own.expected,
            changed: own.actual,
        })
        .collect())
}

fn between_maps<K: Ord>(
    was: &BTreeMap<K, String>,
    is: &BTreeMap<K, String>,
    field: impl Fn(&K) -> String,
) -> Vec<Divergence> {
    let value = |map: &BTreeMap<K, String>, key| {
        map.get(key).cloned().unwrap_or_else(|| "unchanged".into())
    };
    let keys = BTreeSet::from_iter(was.keys().chain(is.keys()));
    keys.into_iter()
        .filter_map(|key| Divergence::of(&field(key), value(was, key), value(is, key)))
        .collect()
}

/// The balances of ether and tokens that change differently in the two runs.
fn payments(original: &Execution, patched: &Execution) -> Vec<Divergence> {
    let amount = |((token, account), gain): ((Option<Address>, Address), I256)| {
        (
            (token, account),
            format!("{gain:+}{}", if token.is_none() { " wei" } else { "" }),
        )
    };
    let [was, is] = [original, patched].map(|run| {
        gains(run.logs(), run.calls.frames())
            .into_iter()
            .map(amount)
            .collect()
    });
    between_maps(&was, &is, |(token, account)| match token {
        Some(token) => format!("balance of {account:#x} in the token {token:#x}"),
        None => format!("balance of {account:#x}"),
    })
}

/// The slots that the two runs write differently. A slot that differed already counts only if it
/// changes by another amount.
fn writes(
    tx: &Executed<'_>,
    patched: &Execution,
    is_new: IsNew<'_>,
) -> Result<Vec<Divergence>, StateError> {
    let [was, is] = [tx.execution, patched].map(|run| {
        BTreeMap::from_iter(
            run.storage_changes()
                .into_iter()
                .map(|own| ((own.address, own.slot), [own.before, own.after])),
        )
    });
    let mut found = Vec::new();
    for place @ &(address, slot) in BTreeSet::from_iter(was.keys().chain(is.keys())) {
        let step = |[before, after]: [U256; 2]| after.wrapping_sub(before);
        let is_alike = match (was.get(place), is.get(place)) {
            (Some(&was), Some(&is)) => was[1] == is[1] || step(was) == step(is),
            (Some(&[_, after]), None) => patched
                .changes
                .get(&address)
                .and_then(|own| own.storage.get(&slot))
                .is_some_and(|own| own.present_value == after),
            (None, Some(&[before, after])) => {
                tx.before.storage(address, slot)? == after
                    || is_new(&StorageChange {
                        address,
                        slot,
                        before,
                        after,
                    })?
            }
            (None, None) => true,
        };
        let value = |own: Option<&[U256; 2]>| {
            own.map_or("unchanged".into(), |[_, after]| format!("{after:#x}"))
        };
        let field = format!("slot {slot:#x} of {address:#x}");
        found.extend(
            Divergence::of(&field, value(was.get(place)), value(is.get(place)))
                .filter(|_| !is_alike),
        );
    }
    Ok(found)
}

/// A reason to doubt that a knock-on effect is an intended result of stopping a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Suspicion {
    /// A patched contract pays out less than it really did.
    PaysLess,
    /// The transaction reverted on chain, but with the patch it makes a patched contract pay out
    /// without changing its storage.
    PaysUnrecorded,
}

/// Looks for a [`Suspicion`] in a knock-on effect. `payers` are the accounts on whose storage new
/// code has run.
pub(super) fn suspicion(
    original: &Execution,
    patched: &Execution,
    payers: &BTreeSet<Address>,
) -> Option<Suspicion> {
    let [was, is] = [original, patched].map(|run| gains(run.logs(), run.calls.frames()));
    let is_payment = |((_, account), gain): &(&(_, Address), &I256)| {
        payers.contains(account) && gain.is_negative()
    };
    let is_recorded = patched
        .storage_changes()
        .iter()
        .any(|change| payers.contains(&change.address));
    if was
        .iter()
        .filter(is_payment)
        .any(|(key, paid)| is.get(key).is_none_or(|now| now > paid))
    {
        Some(Suspicion::PaysLess)
    } else {
        let is_revived = !original.result.is_success() && is.iter().any(|own| is_payment(&own));
        (is_revived && !is_recorded).then_some(Suspicion::PaysUnrecorded)
    }
}
