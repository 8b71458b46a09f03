//! Which errors are retried, how often, and after how long.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use chaintape_core::{TransportError, text::shorten};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::LiveTransport;
use crate::cassette::MAX_BODY_BYTES;

const ATTEMPTS: u32 = 9;
const FEW_ATTEMPTS: u32 = 3;
const THROTTLED_ATTEMPTS: u32 = 12;
/// The longest `Retry-After` that is honoured. A service that asks for more has run out of quota.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// Why one attempt gave no final answer.
#[derive(Debug, Clone)]
pub(super) enum AttemptError {
    /// No connection was made, so the request did not arrive.
    Unreachable(String),
    TimedOut(Duration),
    /// The request may or may not have arrived.
    Broken(String),
    /// The service reported a transient error.
    Transient(String),
    Throttled {
        message: String,
        retry_after: Option<Duration>,
    },
    Unauthorized(String),
    QuotaSpent(String),
    TooLarge,
    Fatal(TransportError),
}

/// What earlier requests showed about the service.
#[derive(Default)]
pub(super) struct Health {
    last_answer: Mutex<Option<Instant>>,
    outage: Mutex<Option<(Instant, TransportError)>>,
}

impl Health {
    pub(super) fn answered(&self) {
        *self.last_answer.lock() = Some(Instant::now());
    }

    pub(super) fn answered_lately(&self) -> bool {
        self.last_answer
            .lock()
            .is_some_and(|at| at.elapsed() < Duration::from_secs(30))
    }
}

/// The retry state of one request.
pub(super) struct Retry<'a> {
    transport: &'a LiveTransport,
    began: Instant,
    delays: ExponentialBackoff,
    faults: u32,
    throttles: u32,
    /// Whether the caller can do without an answer, which earns fewer attempts.
    pub(super) is_guess: bool,
    /// Whether sending the request twice is harmless.
    pub(super) may_repeat: bool,
}

impl<'a> Retry<'a> {
    pub(super) fn new(transport: &'a LiveTransport) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(40))
            .with_max_delay(Duration::from_secs(4))
            .with_jitter()
            .without_max_times()
            .build();
        Self {
            transport,
            began: Instant::now(),
            delays,
            faults: 0,
            throttles: 0,
            is_guess: false,
            may_repeat: true,
        }
    }

    pub(super) fn faults(&self) -> u32 {
        self.faults
    }

    pub(super) fn throttles(&self) -> u32 {
        self.throttles
    }

    /// Fails if the service was found dead while this request waited, so that a long queue does not
    /// time out one by one.
    pub(super) fn check_outage(&self) -> Result<(), TransportError> {
        match &*self.transport.health.outage.lock() {
            Some((at, error)) if *at > self.began => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Waits before the next attempt, or gives up. The failed attempt began at `started`.
    pub(super) async fn after(
        &mut self,
        fault: AttemptError,
        started: Instant,
    ) -> Result<(), TransportError> {
        let health = &self.transport.health;
        let endpoint = self.transport.endpoint().to_string();
        let delay = self.delays.next().unwrap_or_default();
        let brief = |text: &str| shorten(text, 300).into_owned();
        tracing::debug!("{endpoint}: {fault:?}");
        let (attempts, cause) = match &fault {
            AttemptError::Fatal(error) => return Err(error.clone()),
            AttemptError::Unauthorized(text) => {
                return Err(TransportError::Unauthorized {
                    endpoint,
                    message: brief(text),
                });
            }
            AttemptError::QuotaSpent(text) => {
                return Err(TransportError::QuotaSpent {
                    endpoint,
                    message: brief(text),
                });
            }
            AttemptError::Throttled {
                message,
                retry_after: Some(pause),
            } if *pause > MAX_PAUSE => {
                let message = format!("{} (retry after {} s)", brief(message), pause.as_secs());
                return Err(TransportError::QuotaSpent { endpoint, message });
            }
            AttemptError::Throttled {
                message,
                retry_after,
            } => {
                self.throttles += 1;
                if self.throttles >= THROTTLED_ATTEMPTS {
                    return Err(TransportError::RateLimited {
                        endpoint,
                        message: brief(message),
                    });
                }
                self.transport
                    .limiter
                    .throttled(started, retry_after.unwrap_or(delay));
                return Ok(());
            }
            AttemptError::TooLarge => (
                1,
                format!("its answer is larger than {} MiB", MAX_BODY_BYTES >> 20),
            ),
            // A node that has never answered more likely has a wrong URL than a transient error.
            AttemptError::Unreachable(cause) if health.last_answer.lock().is_none() => {
                (FEW_ATTEMPTS, cause.clone())
            }
            AttemptError::TimedOut(limit) => {
                let attempts = if self.is_guess || !self.may_repeat {
                    1
                } else {
                    FEW_ATTEMPTS
                };
                (attempts, format!("no answer within {limit:?}"))
            }
            AttemptError::Broken(cause) | AttemptError::Transient(cause) if !self.may_repeat => (
                1,
                format!("{}; the call may have taken effect", brief(cause)),
            ),
            AttemptError::Unreachable(cause)
            | AttemptError::Broken(cause)
            | AttemptError::Transient(cause) => (
                if self.is_guess {
                    FEW_ATTEMPTS
                } else {
                    ATTEMPTS
                },
                brief(cause),
            ),
        };
        self.faults += 1;
        if self.faults < attempts {
            sleep(delay).await;
            return Ok(());
        }
        let error = match fault {
            AttemptError::Unreachable(_) => TransportError::Unreachable { endpoint, cause },
            _ => TransportError::Exhausted {
                endpoint,
                attempts: self.faults,
                cause,
            },
        };
        let silent_throughout = health.last_answer.lock().is_none_or(|at| at < self.began);
        if self.faults >= FEW_ATTEMPTS
            && silent_throughout
            && matches!(fault, AttemptError::TimedOut(_))
        {
            *health.outage.lock() = Some((Instant::now(), error.clone()));
        }
        Err(error)
    }
}
