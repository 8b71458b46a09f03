//! One pace for all requests to a service: it falls on a refusal and creeps up again.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

const SECOND: Duration = Duration::from_secs(1);
const SLOWEST_RATE: f64 = 1.0;

pub(super) struct Limiter {
    slots: Semaphore,
    ceiling: f64,
    pace: Mutex<Pace>,
}

struct Pace {
    /// Requests per second; infinite until something limits it.
    rate: f64,
    next_start: Instant,
    slowed_at: Option<Instant>,
    accepted_lately: VecDeque<Instant>,
}

impl Limiter {
    pub(super) fn new(concurrency: usize, ceiling: Option<f64>) -> Self {
        let ceiling = ceiling.map_or(f64::INFINITY, |rate| rate.max(0.001));
        let pace = Pace {
            rate: ceiling,
            next_start: Instant::now(),
            slowed_at: None,
            accepted_lately: VecDeque::new(),
        };
        Self {
            slots: Semaphore::new(concurrency.clamp(1, 1024)),
            ceiling,
            pace: Mutex::new(pace),
        }
    }

    /// Waits until fewer requests than the limit are in flight.
    pub(super) async fn slot(&self) -> SemaphorePermit<'_> {
        self.slots
            .acquire()
            .await
            .expect("the semaphore is never closed")
    }

    /// Waits until the pace allows a request, and returns that moment.
    pub(super) async fn turn(&self) -> Instant {
        loop {
            let next_start = {
                let mut pace = self.pace.lock();
                let now = Instant::now();
                if pace.next_start <= now {
                    pace.next_start = now + Duration::from_secs_f64(1.0 / pace.rate);
                    return now;
                }
                pace.next_start
            };
            sleep_until(next_start).await;
        }
    }

    pub(super) fn accepted(&self) {
        let mut pace = self.pace.lock();
        let now = Instant::now();
        pace.accepted_lately.push_back(now);
        while pace
            .accepted_lately
            .front()
            .is_some_and(|&at| now - at > SECOND)
        {
            pace.accepted_lately.pop_front();
        }
        // Five percent a second near the limit, and faster once that limit seems to be gone.
        let step = if pace.slowed_at.is_some_and(|at| now - at < 10 * SECOND) {
            0.05
        } else {
            0.25
        };
        pace.rate = (pace.rate + step).min(self.ceiling);
    }

    /// Pauses everyone for `wait`, and slows down. Requests that were in flight together count as one refusal.
    pub(super) fn throttled(&self, started: Instant, wait: Duration) {
        let mut pace = self.pace.lock();
        let now = Instant::now();
        pace.next_start = pace.next_start.max(now + wait);
        if pace.slowed_at.is_none_or(|at| started > at) {
            let observed = (pace.accepted_lately.len() as f64).max(10.0);
            pace.rate = (pace.rate.min(observed) * 0.8)
                .max(SLOWEST_RATE)
                .min(self.ceiling);
            pace.slowed_at = Some(now);
            tracing::info!(
                "the service is throttling; slowing to {:.1} requests a second",
                pace.rate
            );
        }
    }
}
