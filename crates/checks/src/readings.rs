//! What checks read of the state, so that they run on any transaction that changes it.

use std::{collections::HashMap, sync::Arc};

use alloy_primitives::{Address, U256};
use chaintape_evm::{Executed, Footprint, Location, Recorder, Rules, State, StateError};
use parking_lot::Mutex;

use crate::{Check, Expression, HolderTotals, Value};

/// More than are ever in flight.
const MAX_BLOCKS_REMEMBERED: usize = 1024;

/// The values that one check reads of one state, whichever transaction has led to it.
#[derive(Debug, Default)]
struct Reading {
    values: Vec<Option<Value>>,
    footprint: Footprint,
    /// The block that they are of, if they depend on that too.
    block: Option<U256>,
}

impl Reading {
    fn take(expression: &Expression, rules: &Rules, state: &dyn State) -> Result<Self, StateError> {
        let recorder = Recorder::new(state);
        let values = expression.standing_values(rules, &recorder);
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

/// Whether an expression reads nothing here but code and the address of a proxy's code.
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

/// Those of each check.
#[derive(Debug)]
pub struct Readings(Vec<Arc<Reading>>);

impl Readings {
    /// Takes again those of the `known` ones whose footprints do not hold in this state.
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

    /// The words of state that they come from.
    pub fn footprint(&self) -> impl Iterator<Item = &(Location, U256)> {
        self.0.iter().flat_map(|reading| &reading.footprint.0)
    }

    /// The first value that the check at this place reads, if it has one.
    pub fn value(&self, check: usize) -> Option<&Value> {
        self.0.get(check)?.values.first()?.as_ref()
    }
}

/// The readings before a transaction and after it.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ReadingsAround {
    pub before: Arc<Readings>,
    pub after: Arc<Readings>,
    /// The places of the checks whose flows, holders or other contracts' events it has.
    moved: Vec<usize>,
}

impl ReadingsAround {
    /// Whether the transaction changes a value that the check at this place reads.
    pub fn changes(&self, check: usize) -> bool {
        self.before.0[check].values != self.after.0[check].values || self.moved.contains(&check)
    }
}

/// Takes the readings around transactions. Most change nothing of them, so the latest of each block are used again while
/// their footprint holds.
#[derive(Debug, Default)]
pub struct Tracker(Mutex<HashMap<u64, Arc<Readings>>>);

impl Tracker {
    /// The readings of `checks`, which are the same each time, around a transaction.
    pub fn around(
        &self,
        checks: &[Box<dyn Check>],
        census: Option<&HolderTotals>,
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
                own.is_moved_by(tx) || census.is_some_and(|census| census.is_changed(own, tx))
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
