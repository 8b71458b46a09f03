//! An adaptive rate limit that all requests to one service share.
//!
//! A semaphore bounds the requests in flight, and their starts are spaced evenly at the current
//! rate. The rate starts at the configured ceiling, or unlimited. When the service throttles, all
//! requests pause, and the rate drops to four fifths of what was accepted in the last second. Each
//! accepted request then raises it a little, up to the ceiling.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

const SECOND: Duration = Duration::from_secs(1);
const MIN_RATE: f64 = 1.0;

pub(super) struct Limiter {
    slots: Semaphore,
    ceiling: f64,
    state: Mutex<Rate>,
}

struct Rate {
    /// The current limit in requests per second. It is infinite until something limits it.
    rate: f64,
    next_start: Instant,
    slowed_at: Option<Instant>,
    accepted_lately: VecDeque<Instant>,
}

impl Limiter {
    pub(super) fn new(concurrency: usize, ceiling: Option<f64>) -> Self {
        let ceiling = ceiling.map_or(f64::INFINITY, |rate| rate.max(0.001));
        let state = Rate {
            rate: ceiling,
            next_start: Instant::now(),
            slowed_at: None,
            accepted_lately: VecDeque::new(),
        };
        Self {
            slots: Semaphore::new(concurrency.clamp(1, 1024)),
            ceiling,
            state: Mutex::new(state),
        }
    }

    /// Waits until fewer requests than the limit are in flight.
    pub(super) async fn slot(&self) -> SemaphorePermit<'_> {
        self.slots
            .acquire()
            .await
            .expect("the semaphore is never closed")
    }

    /// Waits until the rate allows another request, and returns that moment.
    pub(super) async fn wait_for_rate(&self) -> Instant {
        loop {
            let next_start = {
                let mut state = self.state.lock();
                let now = Instant::now();
                if state.next_start <= now {
                    state.next_start = now + Duration::from_secs_f64(1.0 / state.rate);
                    return now;
                }
                state.next_start
            };
            sleep_until(next_start).await;
        }
    }

    pub(super) fn accepted(&self) {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.accepted_lately.push_back(now);
        while state
            .accepted_lately
            .front()
            .is_some_and(|&at| now - at > SECOND)
        {
            state.accepted_lately.pop_front();
        }
        // The rate grows by 5% a second soon after a refusal, and faster once the limit seems to be
        // gone.
        let step = if state.slowed_at.is_some_and(|at| now - at < 10 * SECOND) {
            0.05
        } else {
            0.25
        };
        state.rate = (state.rate + step).min(self.ceiling);
    }

    /// Pauses all requests for `wait`, and lowers the rate. Requests that were in flight together
    /// count as one refusal.
    pub(super) fn throttled(&self, started: Instant, wait: Duration) {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.next_start = state.next_start.max(now + wait);
        if state.slowed_at.is_none_or(|at| started > at) {
            let observed = (state.accepted_lately.len() as f64).max(10.0);
            state.rate = (state.rate.min(observed) * 0.8)
                .max(MIN_RATE)
                .min(self.ceiling);
            state.slowed_at = Some(now);
            tracing::info!(
                "the service is throttling; slowing to {:.1} requests a second",
                state.rate
            );
        }
    }
}
