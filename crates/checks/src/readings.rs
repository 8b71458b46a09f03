//! Tracks the state that checks read, so that a check also runs on a transaction that changes this
//! state without calling the check's contract.
//!
//! A *reading* holds the values of an expression's state reads, and the footprint of locations that
//! they came from. It stays valid in any state in which the footprint is unchanged, so most
//! transactions need no evaluation.

use std::{collections::HashMap, sync::Arc};

use alloy_primitives::{Address, U256};
use chaintape_evm::{Executed, Footprint, Location, Recorder, Rules, State, StateError};
use parking_lot::Mutex;

use crate::{Check, Expression, HolderTotals, Value};

/// The size limit of the cache, which is above the number of blocks that are ever in flight.
const MAX_BLOCKS_REMEMBERED: usize = 1024;

/// The values that one check reads from one state.
#[derive(Debug, Default)]
struct Reading {
    values: Vec<Option<Value>>,
    footprint: Footprint,
    /// The block number, if the values also depend on the block.
    block: Option<U256>,
}

impl Reading {
    fn take(expression: &Expression, rules: &Rules, state: &dyn State) -> Result<Self, StateError> {
        let recorder = Recorder::new(state);
        let values = expression.state_read_values(rules, &recorder);
        let block = (recorder.has_read_the_block() || expression.names_the_block())
            .then_some(rules.block.number);
        let (footprint, failure) = recorder.finish();
        failure.map_or(
            Ok(Self {
                values,
                footprint,
                block,
            }),
            Err,
        )
    }
}

/// Whether an expression reads no state other than code and a proxy's implementation address.
pub fn is_constant(expression: &Expression, rules: &Rules, state: &dyn State) -> bool {
    Reading::take(expression, rules, state).is_ok_and(
        |Reading {
             footprint: Footprint(read),
             ..
         }| {
            let is_run = |word: U256| {
                read.iter()
                    .any(|(at, _)| *at == Location::Code(Address::from_word(word.into())))
            };
            read.iter().all(|(at, word)| {
                matches!(at, Location::Code(_)) || (!word.is_zero() && is_run(*word))
            })
        },
    )
}

/// The values that each check reads from one state.
#[derive(Debug)]
pub struct Readings(Vec<Arc<Reading>>);

impl Readings {
    /// Takes each check's reading, and reuses those in `known` whose footprint is unchanged in this
    /// state.
    fn take(
        checks: &[Box<dyn Check>],
        rules: &Rules,
        state: &dyn State,
        known: Option<Arc<Self>>,
    ) -> Result<Arc<Self>, StateError> {
        let mut is_same = known.is_some();
        let mut of =
            |(place, check): (usize, &dyn Check)| match known.as_ref().map(|known| &known.0[place])
            {
                Some(own)
                    if own.block.is_none_or(|block| block == rules.block.number)
                        && own.footprint.holds_in(state)? =>
                {
                    Ok(own.clone())
                }
                _ => {
                    is_same = false;
                    check
                        .expression()
                        .map_or(Ok(Reading::default()), |own| {
                            Reading::take(own, rules, state)
                        })
                        .map(Arc::new)
                }
            };
        let readings = checks
            .iter()
            .map(|check| &**check)
            .enumerate()
            .map(&mut of)
            .collect::<Result<_, StateError>>()?;
        Ok(known
            .filter(|_| is_same)
            .unwrap_or_else(|| Arc::new(Self(readings))))
    }

    /// The state locations that the readings depend on, with their values.
    pub fn footprint(&self) -> impl Iterator<Item = &(Location, U256)> {
        self.0.iter().flat_map(|reading| &reading.footprint.0)
    }

    /// The first value that the check with this index reads, if any.
    pub fn value(&self, check: usize) -> Option<&Value> {
        self.0.get(check)?.values.first()?.as_ref()
    }
}

/// The readings before and after a transaction.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ReadingsAround {
    pub before: Arc<Readings>,
    pub after: Arc<Readings>,
    /// The indexes of the checks whose flows, holders or foreign events the transaction affects.
    moved: Vec<usize>,
}

impl ReadingsAround {
    /// Whether the transaction changes a value that the check with this index reads.
    pub fn changes(&self, check: usize) -> bool {
        self.before.0[check].values != self.after.0[check].values || self.moved.contains(&check)
    }
}

/// Takes the readings before and after transactions. It caches the latest of each block, since most
/// transactions leave them unchanged.
#[derive(Debug, Default)]
pub struct Tracker(Mutex<HashMap<u64, Arc<Readings>>>);

impl Tracker {
    /// Takes the readings before and after a transaction. `checks` must be the same in every call.
    pub fn around(
        &self,
        checks: &[Box<dyn Check>],
        holder_totals: Option<&HolderTotals>,
        tx: &Executed<'_>,
    ) -> Result<ReadingsAround, StateError> {
        let block = tx.rules.block.number.saturating_to::<u64>();
        let known = {
            let latest = self.0.lock();
            latest
                .get(&block)
                .or(latest.get(&block.wrapping_sub(1)))
                .cloned()
        };
        let before = Readings::take(checks, tx.rules, tx.before, known)?;
        let is_touched = |(at, _): &(Location, _)| {
            at.key()
                .address()
                .is_some_and(|address| tx.execution.changes.contains_key(&address))
        };
        let after = match before.footprint().any(is_touched) {
            true => {
                tx.after(|state| Readings::take(checks, tx.rules, state, Some(before.clone())))?
            }
            false => before.clone(),
        };
        let mut latest = self.0.lock();
        if latest.len() >= MAX_BLOCKS_REMEMBERED {
            latest.clear();
        }
        latest.insert(block, after.clone());
        drop(latest);
        let is_moved = |check: &dyn Check| {
            check.expression().is_some_and(|own| {
                own.is_moved_by(tx)
                    || holder_totals.is_some_and(|holder_totals| holder_totals.is_changed(own, tx))
            })
        };
        Ok(ReadingsAround {
            before,
            after,
            moved: (0..checks.len())
                .filter(|&place| is_moved(&*checks[place]))
                .collect(),
        })
    }
}
