//! Detecting whether a node supports an optional method, with a circuit breaker.
//!
//! A method starts on probation: one caller at a time may try it, with a small request. After a
//! success it is open to all. It is suspended after its first failure on probation, or after
//! [`MAX_FAILURES`] in a row otherwise, and each suspension is twice as long as the last. A method
//! that the node says it lacks is never tried again.

use chaintape_core::ErrorClass;
use futures::lock::{Mutex as Gate, MutexGuard};
use parking_lot::Mutex;

use crate::HistoryError;

/// The number of consecutive failures after which a method that has worked is suspended.
const MAX_FAILURES: u8 = 3;
/// The length of the first suspension, in rounds.
const FIRST_PAUSE: u64 = 4;

/// One optional method of reading, and how it has fared on this node.
#[derive(Debug)]
pub(super) struct Capability {
    name: &'static str,
    health: Mutex<Health>,
    probe: Gate<()>,
}

#[derive(Debug, Default)]
struct Health {
    /// The failures left before a suspension. At zero the method is on probation.
    failures_left: u8,
    /// The rounds left of the current suspension. `pause` is its full length.
    rounds_to_wait: u64,
    pause: u64,
}

/// Permission to use a method. During probation, only one caller holds it at a time.
pub(super) struct Permit<'a>(Option<MutexGuard<'a, ()>>);

impl Permit<'_> {
    /// Whether the method is on probation, so that the request should be small.
    pub(super) fn is_probe(&self) -> bool {
        self.0.is_some()
    }
}

impl Capability {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            health: Mutex::default(),
            probe: Gate::new(()),
        }
    }

    pub(super) fn works(&self) -> bool {
        self.health.lock().failures_left > 0
    }

    /// Waits for permission to use the method. Returns `None` while it is suspended.
    pub(super) async fn permit(&self) -> Option<Permit<'_>> {
        let probe = if self.works() {
            None
        } else {
            Some(self.probe.lock().await)
        };
        let mut health = self.health.lock();
        match health.rounds_to_wait.checked_sub(1) {
            None => Some(Permit(probe.filter(|_| health.failures_left == 0))),
            Some(left) => {
                health.rounds_to_wait = left;
                None
            }
        }
    }

    pub(super) fn note_success(&self) {
        let health = Health {
            failures_left: MAX_FAILURES,
            ..Health::default()
        };
        if std::mem::replace(&mut *self.health.lock(), health).failures_left == 0 {
            tracing::info!("using {}", self.name);
        }
    }

    /// Counts a failure against the method, unless any other method would have failed too.
    pub(super) fn note_failure(&self, error: &HistoryError) {
        if !error.is_block_error() {
            self.note_any_failure(error);
        }
    }

    /// Counts a failure against the method, whatever its cause.
    pub(super) fn note_any_failure(&self, error: &HistoryError) {
        let mut health = self.health.lock();
        let is_missing = error.class() == Some(ErrorClass::MethodMissing);
        health.failures_left = if is_missing {
            0
        } else {
            health.failures_left.saturating_sub(1)
        };
        if health.failures_left == 0 && health.rounds_to_wait == 0 {
            if health.pause == 0 {
                tracing::info!("doing without {}: {error}", self.name);
            }
            health.pause = if is_missing {
                u64::MAX
            } else {
                health.pause.saturating_mul(2).max(FIRST_PAUSE)
            };
            health.rounds_to_wait = health.pause;
        }
    }
}
