//! What the reply to a JSON-RPC request says about each of its calls.

use chaintape_core::{
    Endpoint, ErrorClass, RawJson, RpcError, RpcReply, Secrets, TransportError, text::shorten,
};
use serde::Deserialize;
use serde_json::Value;

use super::{retry::Fault, wire::Received};
use crate::cassette::present;

/// The fate of one call in one attempt.
#[derive(Clone)]
pub(super) enum Fate {
    Answered(RpcReply),
    /// The batch was too large. The message may name the limit.
    BatchRefused(String),
    Failed(Fault),
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    id: Value,
    #[serde(default, deserialize_with = "present")]
    result: Option<RawJson>,
    error: Option<RawJson>,
}

/// Reads the reply to calls whose ids are 0, 1, ... For each, `is_wide` says whether it spans blocks.
pub(super) fn fates(
    received: &Received,
    is_wide: &[bool],
    endpoint: &Endpoint,
    secrets: &Secrets,
) -> Vec<Fate> {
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
    let mut fates = vec![None; count];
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
            index.and_then(|index| fates.get_mut(index)),
            error,
            envelope.result,
        ) {
            (Some(fate), Some(error), _) => {
                general_error.get_or_insert_with(|| error.clone());
                *fate = Some(reader.fate_of(error, index.is_some_and(|index| is_wide[index])));
            }
            (Some(fate), None, Some(result)) if reader.is_success() => {
                *fate = Some(Fate::Answered(RpcReply::Result(result)));
            }
            (None, Some(error), _) => general_error = Some(error),
            _ => {}
        }
    }
    if fates.iter().all(Option::is_some) {
        return fates.into_iter().flatten().collect();
    }
    let rest = reader.fate_of_unanswered(general_error, !is_wide.contains(&false), secrets);
    fates
        .into_iter()
        .map(|fate| fate.unwrap_or_else(|| rest.clone()))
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

    fn fate_of(&self, error: RpcError, is_wide: bool) -> Fate {
        let message = error.message.clone();
        let retry_after = self.received.retry_after;
        Fate::Failed(match (error.class(), self.status()) {
            (ErrorClass::QuotaSpent, _) | (_, 402) => Fault::QuotaSpent(message),
            (ErrorClass::Throttled, _) | (_, 429) => Fault::Throttled {
                message,
                retry_after,
            },
            (ErrorClass::OverLimit, _) if !is_wide => Fault::Throttled {
                message,
                retry_after,
            },
            (ErrorClass::BatchRefused, _) | (_, 413) if self.count > 1 => {
                return Fate::BatchRefused(message);
            }
            (ErrorClass::Unauthorized, _) | (ErrorClass::Lasting, 401 | 403) => {
                Fault::Unauthorized(message)
            }
            (ErrorClass::Passing, _) | (ErrorClass::Lasting, 408 | 502..) | (_, 502 | 503) => {
                Fault::Passing(message)
            }
            (ErrorClass::Lasting, 500) if !message.contains("revert") => Fault::Passing(message),
            _ => return Fate::Answered(RpcReply::Error(error)),
        })
    }

    /// The fate of calls that the reply does not name.
    fn fate_of_unanswered(
        &self,
        general_error: Option<RpcError>,
        is_wide: bool,
        secrets: &Secrets,
    ) -> Fate {
        let status = self.status();
        let body = &self.received.response.body;
        let text = secrets.scrub_message(&String::from_utf8_lossy(&body[..body.len().min(4096)]));
        let text = format!("HTTP {status} {}", shorten(text.trim(), 200));
        let had_error = general_error.is_some();
        let error = general_error.unwrap_or_else(|| RpcError::new(0, &text));
        match (self.fate_of(error.clone(), is_wide), status) {
            (Fate::Failed(Fault::Passing(_)), _) if !had_error => Fate::Failed(Fault::Broken(text)),
            (Fate::Answered(_), 200..300 | 400)
                if had_error && self.count > 1 && self.names_no_call() =>
            {
                Fate::BatchRefused(error.message)
            }
            (Fate::Answered(_), 400) if self.count > 1 => Fate::BatchRefused(text),
            (Fate::Answered(_), 200..300 | 500..) => {
                Fate::Failed(Fault::Broken(format!("not an answer: {text}")))
            }
            (Fate::Answered(_), 413) => {
                Fate::Answered(RpcReply::Error(RpcError::new(-32005, "too many results")))
            }
            (Fate::Answered(reply), _) if error.class() != ErrorClass::Lasting => {
                Fate::Answered(reply)
            }
            (Fate::Answered(_), _) => Fate::Failed(Fault::Fatal(TransportError::NotJsonRpc {
                endpoint: self.endpoint.to_string(),
                cause: text,
            })),
            (fate, _) => fate,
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
