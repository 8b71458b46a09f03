//! Which faults are tried again, how often, and after how long.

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
/// A service that asks for a longer pause has run out of quota.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Why one attempt gave no lasting answer.
#[derive(Debug, Clone)]
pub(super) enum Fault {
    /// No connection, so the request did not arrive.
    Unreachable(String),
    TimedOut(Duration),
    /// The request may or may not have arrived.
    Broken(String),
    /// The service said that it could not answer just now.
    Passing(String),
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

/// The attempts of one request.
pub(super) struct Retry<'a> {
    transport: &'a LiveTransport,
    began: Instant,
    delays: ExponentialBackoff,
    faults: u32,
    throttles: u32,
    /// The caller can do without an answer.
    pub(super) is_guess: bool,
    /// Sending it twice does no harm.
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

    /// Fails if the service was found dead while this request waited, so that a long queue does not time out one by
    /// one.
    pub(super) fn check_outage(&self) -> Result<(), TransportError> {
        match &*self.transport.health.outage.lock() {
            Some((at, error)) if *at > self.began => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Waits before the next attempt, or gives up. The failed attempt began at `started`.
    pub(super) async fn after(
        &mut self,
        fault: Fault,
        started: Instant,
    ) -> Result<(), TransportError> {
        let health = &self.transport.health;
        let endpoint = self.transport.endpoint().to_string();
        let delay = self.delays.next().unwrap_or_default();
        let brief = |text: &str| shorten(text, 300).into_owned();
        tracing::debug!("{endpoint}: {fault:?}");
        let (attempts, cause) = match &fault {
            Fault::Fatal(error) => return Err(error.clone()),
            Fault::Unauthorized(text) => {
                return Err(TransportError::Unauthorized {
                    endpoint,
                    message: brief(text),
                });
            }
            Fault::QuotaSpent(text) => {
                return Err(TransportError::QuotaSpent {
                    endpoint,
                    message: brief(text),
                });
            }
            Fault::Throttled {
                message,
                retry_after: Some(pause),
            } if *pause > LONGEST_PAUSE => {
                let message = format!("{} (retry after {} s)", brief(message), pause.as_secs());
                return Err(TransportError::QuotaSpent { endpoint, message });
            }
            Fault::Throttled {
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
            Fault::TooLarge => (
                1,
                format!("its answer is larger than {} MiB", MAX_BODY_BYTES >> 20),
            ),
            // A node that never answered is more likely a wrong URL than a bad moment.
            Fault::Unreachable(cause) if health.last_answer.lock().is_none() => {
                (FEW_ATTEMPTS, cause.clone())
            }
            Fault::TimedOut(limit) => {
                let attempts = if self.is_guess || !self.may_repeat {
                    1
                } else {
                    FEW_ATTEMPTS
                };
                (attempts, format!("no answer within {limit:?}"))
            }
            Fault::Broken(cause) | Fault::Passing(cause) if !self.may_repeat => (
                1,
                format!("{}; the call may have taken effect", brief(cause)),
            ),
            Fault::Unreachable(cause) | Fault::Broken(cause) | Fault::Passing(cause) => (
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
            Fault::Unreachable(_) => TransportError::Unreachable { endpoint, cause },
            _ => TransportError::Exhausted {
                endpoint,
                attempts: self.faults,
                cause,
            },
        };
        let silent_throughout = health.last_answer.lock().is_none_or(|at| at < self.began);
        if self.faults >= FEW_ATTEMPTS && silent_throughout && matches!(fault, Fault::TimedOut(_)) {
            *health.outage.lock() = Some((Instant::now(), error.clone()));
        }
        Err(error)
    }
}
