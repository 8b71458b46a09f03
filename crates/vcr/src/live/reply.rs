//! What the reply to a JSON-RPC request says about each of its calls.

use chaintape_core::{
    Endpoint, ErrorClass, RawJson, RpcError, RpcReply, Secrets, TransportError, text::shorten,
};
use serde::Deserialize;
use serde_json::Value;

use super::{retry::AttemptError, wire::Received};
use crate::cassette::present;

/// The outcome of one call in one attempt.
#[derive(Clone)]
pub(super) enum Outcome {
    Answered(RpcReply),
    /// The batch was too large. The message may name the limit.
    BatchRefused(String),
    Failed(AttemptError),
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    id: Value,
    #[serde(default, deserialize_with = "present")]
    result: Option<RawJson>,
    error: Option<RawJson>,
}

/// Classifies the reply to calls with the ids 0, 1, and so on. For each call, `is_wide` says
/// whether it queries a range of blocks.
pub(super) fn outcomes(
    received: &Received,
    is_wide: &[bool],
    endpoint: &Endpoint,
    secrets: &Secrets,
) -> Vec<Outcome> {
    let count = is_wide.len();
    let body = received.response.body.trim_ascii();
    let envelopes = match body.first() {
        Some(b'[') => serde_json::from_slice::<Vec<Envelope>>(body),
        _ => serde_json::from_slice(body).map(|one| vec![one]),
    };
    let reader = Reader {
        received,
        count,
        endpoint,
    };
    let mut outcomes = vec![None; count];
    let mut general_error = None;
    for envelope in envelopes.unwrap_or_default() {
        let id = envelope
            .id
            .as_u64()
            .or_else(|| envelope.id.as_str()?.parse().ok());
        let index = if count == 1 {
            Some(0)
        } else {
            id.and_then(|id| usize::try_from(id).ok())
        };
        let error = envelope.error.map(|raw| scrubbed_error(raw, secrets));
        match (
            index.and_then(|index| outcomes.get_mut(index)),
            error,
            envelope.result,
        ) {
            (Some(outcome), Some(error), _) => {
                general_error.get_or_insert_with(|| error.clone());
                *outcome =
                    Some(reader.outcome_of(error, index.is_some_and(|index| is_wide[index])));
            }
            (Some(outcome), None, Some(result)) if reader.is_success() => {
                *outcome = Some(Outcome::Answered(RpcReply::Result(result)));
            }
            (None, Some(error), _) => general_error = Some(error),
            _ => {}
        }
    }
    if outcomes.iter().all(Option::is_some) {
        return outcomes.into_iter().flatten().collect();
    }
    let rest = reader.outcome_of_unanswered(general_error, !is_wide.contains(&false), secrets);
    outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap_or_else(|| rest.clone()))
        .collect()
}

fn scrubbed_error(raw: RawJson, secrets: &Secrets) -> RpcError {
    let error = RpcError::from(raw);
    let message = secrets.scrub_message(&error.message);
    let whole = secrets.scrub_message(error.raw.as_str());
    if message == error.message && whole == error.raw.as_str() {
        return error;
    }
    let scrubbed = whole.parse::<RawJson>();
    scrubbed.map_or_else(|_| RpcError::new(error.code, message), RpcError::from)
}

struct Reader<'a> {
    received: &'a Received,
    count: usize,
    endpoint: &'a Endpoint,
}

impl Reader<'_> {
    fn status(&self) -> u16 {
        self.received.response.status
    }

    fn is_success(&self) -> bool {
        (200..300).contains(&self.status())
    }

    fn outcome_of(&self, error: RpcError, is_wide: bool) -> Outcome {
        let message = error.message.clone();
        let retry_after = self.received.retry_after;
        Outcome::Failed(match (error.class(), self.status()) {
            (ErrorClass::QuotaSpent, _) | (_, 402) => AttemptError::QuotaSpent(message),
            (ErrorClass::Throttled, _) | (_, 429) => AttemptError::Throttled {
                message,
                retry_after,
            },
            (ErrorClass::OverLimit, _) if !is_wide => AttemptError::Throttled {
                message,
                retry_after,
            },
            (ErrorClass::BatchRefused, _) | (_, 413) if self.count > 1 => {
                return Outcome::BatchRefused(message);
            }
            (ErrorClass::Unauthorized, _) | (ErrorClass::Permanent, 401 | 403) => {
                AttemptError::Unauthorized(message)
            }
            (ErrorClass::Transient, _) | (ErrorClass::Permanent, 408 | 502..) | (_, 502 | 503) => {
                AttemptError::Transient(message)
            }
            (ErrorClass::Permanent, 500) if !message.contains("revert") => {
                AttemptError::Transient(message)
            }
            _ => return Outcome::Answered(RpcReply::Error(error)),
        })
    }

    /// The outcome of the calls whose ids the reply does not have.
    fn outcome_of_unanswered(
        &self,
        general_error: Option<RpcError>,
        is_wide: bool,
        secrets: &Secrets,
    ) -> Outcome {
        let status = self.status();
        let body = &self.received.response.body;
        let text = secrets.scrub_message(&String::from_utf8_lossy(&body[..body.len().min(4096)]));
        let text = format!("HTTP {status} {}", shorten(text.trim(), 200));
        let had_error = general_error.is_some();
        let error = general_error.unwrap_or_else(|| RpcError::new(0, &text));
        match (self.outcome_of(error.clone(), is_wide), status) {
            (Outcome::Failed(AttemptError::Transient(_)), _) if !had_error => {
                Outcome::Failed(AttemptError::Broken(text))
            }
            (Outcome::Answered(_), 200..300 | 400)
                if had_error && self.count > 1 && self.names_no_call() =>
            {
                Outcome::BatchRefused(error.message)
            }
            (Outcome::Answered(_), 400) if self.count > 1 => Outcome::BatchRefused(text),
            (Outcome::Answered(_), 200..300 | 500..) => {
                Outcome::Failed(AttemptError::Broken(format!("not an answer: {text}")))
            }
            (Outcome::Answered(_), 413) => {
                Outcome::Answered(RpcReply::Error(RpcError::new(-32005, "too many results")))
            }
            (Outcome::Answered(reply), _) if error.class() != ErrorClass::Permanent => {
                Outcome::Answered(reply)
            }
            (Outcome::Answered(_), _) => {
                Outcome::Failed(AttemptError::Fatal(TransportError::NotJsonRpc {
                    endpoint: self.endpoint.to_string(),
                    cause: text,
                }))
            }
            (outcome, _) => outcome,
        }
    }

    /// Whether a batch got one error in place of its answers.
    fn names_no_call(&self) -> bool {
        let list = serde_json::from_slice::<Vec<Envelope>>(&self.received.response.body);
        list.map_or(true, |list| {
            list.iter().all(|envelope| envelope.id.is_null())
        })
    }
}
