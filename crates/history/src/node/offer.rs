//! Finding out whether a node offers a way of reading.

use chaintape_core::ErrorClass;
use futures::lock::{Mutex as Gate, MutexGuard};
use parking_lot::Mutex;

use crate::HistoryError;

/// A way that has worked is set aside after this many failures in a row, and one that never has after the first.
const CREDIT: u8 = 3;
/// The failures may have been a bad moment. So it is tried again after this many rounds, then after twice as many.
const FIRST_PAUSE: u64 = 4;

/// One way of reading, and what the node has made of it so far.
#[derive(Debug)]
pub(super) struct Offer {
    name: &'static str,
    standing: Mutex<Standing>,
    probe: Gate<()>,
}

#[derive(Debug, Default)]
struct Standing {
    /// The failures that it can afford. With none it is on probation.
    credit: u8,
    /// The rounds for which it is set aside, and how many that was at first.
    rounds_to_wait: u64,
    pause: u64,
}

/// Leave to try a way. While it is on probation, only one caller has that at a time.
pub(super) struct Turn<'a>(Option<MutexGuard<'a, ()>>);

impl Turn<'_> {
    /// Whether the way may well fail, so that little should be staked on it.
    pub(super) fn is_probe(&self) -> bool {
        self.0.is_some()
    }
}

impl Offer {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            standing: Mutex::default(),
            probe: Gate::new(()),
        }
    }

    pub(super) fn works(&self) -> bool {
        self.standing.lock().credit > 0
    }

    /// `None` while the way is set aside.
    pub(super) async fn turn(&self) -> Option<Turn<'_>> {
        let probe = if self.works() {
            None
        } else {
            Some(self.probe.lock().await)
        };
        let mut standing = self.standing.lock();
        match standing.rounds_to_wait.checked_sub(1) {
            None => Some(Turn(probe.filter(|_| standing.credit == 0))),
            Some(left) => {
                standing.rounds_to_wait = left;
                None
            }
        }
    }

    pub(super) fn worked(&self) {
        let standing = Standing {
            credit: CREDIT,
            ..Standing::default()
        };
        if std::mem::replace(&mut *self.standing.lock(), standing).credit == 0 {
            tracing::info!("using {}", self.name);
        }
    }

    /// Counts a failure against the way, unless any other way would have failed too.
    pub(super) fn failed(&self, error: &HistoryError) {
        if !error.is_about_the_block() {
            self.gave_nothing(error);
        }
    }

    /// Counts a failure against the way, whatever its cause.
    pub(super) fn gave_nothing(&self, error: &HistoryError) {
        let mut standing = self.standing.lock();
        let is_missing = error.class() == Some(ErrorClass::MethodMissing);
        standing.credit = if is_missing {
            0
        } else {
            standing.credit.saturating_sub(1)
        };
        if standing.credit == 0 && standing.rounds_to_wait == 0 {
            if standing.pause == 0 {
                tracing::info!("doing without {}: {error}", self.name);
            }
            standing.pause = if is_missing {
                u64::MAX
            } else {
                standing.pause.saturating_mul(2).max(FIRST_PAUSE)
            };
            standing.rounds_to_wait = standing.pause;
        }
    }
}
