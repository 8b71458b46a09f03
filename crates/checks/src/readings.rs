//! What checks read of the state, so that they run on any transaction that changes it.

use std::{collections::HashMap, sync::Arc};

use chaintape_evm::{Executed, Footprint, Recorder, Rules, State, StateError};
use parking_lot::Mutex;

use crate::{Census, Check, Value};

/// More than are ever in flight.
const MOST_BLOCKS_REMEMBERED: usize = 1024;

/// The values that each check reads of one state, whichever transaction has led to it.
#[derive(Debug)]
pub struct Readings {
    values: Vec<Vec<Option<Value>>>,
    /// What they come from.
    pub footprint: Footprint,
}

impl Readings {
    fn take(checks: &[Box<dyn Check>], rules: &Rules, state: &dyn State) -> Result<Arc<Self>, StateError> {
        let recorder = Recorder::new(state);
        let of = |check: &dyn Check| check.expression().map(|expression| expression.standing_values(rules, &recorder));
        let values = checks.iter().map(|check| of(&**check).unwrap_or_default()).collect();
        let (footprint, failure) = recorder.finish();
        failure.map_or_else(|| Ok(Arc::new(Self { values, footprint })), Err)
    }
}

/// The readings before a transaction and after it.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Around {
    pub before: Arc<Readings>,
    pub after: Arc<Readings>,
    /// The places of the checks whose flows, holders or other contracts' events it has.
    moved: Vec<usize>,
}

impl Around {
    /// Whether the transaction changes a value that the check at this place reads.
    pub fn changes(&self, check: usize) -> bool {
        self.before.values[check] != self.after.values[check] || self.moved.contains(&check)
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
        census: Option<&Census>,
        tx: &Executed<'_>,
    ) -> Result<Around, StateError> {
        let on = |state: &dyn State, known: Option<Arc<Readings>>| match known {
            Some(known) if known.footprint.holds_in(state)? => Ok(known),
            _ => Readings::take(checks, tx.rules, state),
        };
        let block = tx.rules.block.number.saturating_to();
        let known = self.0.lock().get(&block).cloned();
        let before = on(tx.before, known)?;
        let mut addresses = before.footprint.0.iter().filter_map(|(location, _)| location.key().address());
        let after = match addresses.any(|address| tx.execution.changes.contains_key(&address)) {
            true => tx.after(|state| on(state, Some(before.clone())))?,
            false => before.clone(),
        };
        let mut latest = self.0.lock();
        if latest.len() >= MOST_BLOCKS_REMEMBERED {
            latest.clear();
        }
        latest.insert(block, after.clone());
        drop(latest);
        let is_moved = |check: &dyn Check| {
            check
                .expression()
                .is_some_and(|own| own.is_moved_by(tx) || census.is_some_and(|census| census.is_changed(own, tx)))
        };
        Ok(Around { before, after, moved: (0..checks.len()).filter(|&place| is_moved(&*checks[place])).collect() })
    }
}
