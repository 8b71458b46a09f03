//! Sending a request that is not JSON-RPC, until it has a final answer.

use chaintape_core::{ErrorClass, HttpRequest, HttpResponse, TransportError, text::shorten};
use serde_json::Value;

use super::{
    LiveTransport,
    retry::{AttemptError, Retry},
    wire::Received,
};
use crate::methods::request_only_reads;

/// The number of leading bytes of a body that are searched for an error message.
const MAX_REFUSAL_BYTES: usize = 8192;

impl LiveTransport {
    pub(super) async fn send_rest(
        &self,
        request: &HttpRequest,
    ) -> Result<HttpResponse, TransportError> {
        let mut retry = Retry::new(self);
        let has_key = !self
            .wire
            .secrets_for(&request.path, &request.headers)
            .is_empty();
        loop {
            let slot = self.limiter.slot().await;
            retry.check_outage()?;
            let started = self.limiter.wait_for_rate().await;
            let outcome = self
                .wire
                .send(request)
                .await
                .and_then(|received| classify(received, has_key));
            drop(slot);
            match outcome {
                Ok(response) => {
                    self.limiter.accepted();
                    self.health.answered();
                    return Ok(response);
                }
                Err(fault) => {
                    // An error status says that the request was not carried out, while a timeout or
                    // a broken connection says nothing.
                    retry.may_repeat = request.method != "POST"
                        || request_only_reads(request)
                        || matches!(fault, AttemptError::Transient(_));
                    retry.after(fault, started).await?;
                }
            }
        }
    }
}

fn classify(
    Received {
        response,
        retry_after,
    }: Received,
    has_key: bool,
) -> Result<HttpResponse, AttemptError> {
    let status = response.status;
    let start = &response.body[..response.body.len().min(MAX_REFUSAL_BYTES)];
    let message = refusal(start)
        .or_else(|| (status >= 400).then(|| String::from_utf8_lossy(start).into_owned()));
    let class = message.as_deref().map(|message| ErrorClass::of(0, message));
    let message = format!(
        "HTTP {status} {}",
        shorten(message.as_deref().unwrap_or_default().trim(), 200)
    );
    match (class, status) {
        (Some(ErrorClass::QuotaSpent), _) | (_, 402) => Err(AttemptError::QuotaSpent(message)),
        (Some(ErrorClass::Throttled | ErrorClass::OverLimit), _) | (_, 429) => {
            Err(AttemptError::Throttled {
                message,
                retry_after,
            })
        }
        // TronGrid rate-limits with 403, in varying words. And a request without an API key cannot
        // have been refused for its key.
        (class, 403)
            if class != Some(ErrorClass::Unauthorized)
                && (!has_key || speaks_of_a_limit(&message)) =>
        {
            Err(AttemptError::Throttled {
                message,
                retry_after,
            })
        }
        // An error inside a 200 response falls through as the service's answer, unless it is
        // transient.
        (_, 401 | 403) => Err(AttemptError::Unauthorized(message)),
        (Some(ErrorClass::Transient), _) | (_, 408 | 500 | 502..) => {
            Err(AttemptError::Transient(message))
        }
        _ => Ok(response),
    }
}

fn speaks_of_a_limit(message: &str) -> bool {
    ["exceed", "frequency", "suspend", "limit"]
        .iter()
        .any(|word| message.to_lowercase().contains(word))
}

/// Extracts an error message, in the shapes that explorers, GraphQL servers and Tron use under any
/// status.
fn refusal(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let parts = match body["status"].as_str() {
        Some("0") => vec![&body["message"], &body["result"]],
        _ => vec![
            &body["Error"],
            &body["error"],
            &body["error"]["message"],
            &body["errors"][0]["message"],
        ],
    };
    let words: Vec<_> = parts.into_iter().filter_map(Value::as_str).collect();
    (!words.is_empty()).then(|| words.join(": "))
}
