//! Getting a lasting answer to a request that is not JSON-RPC.

use chaintape_core::{ErrorClass, HttpRequest, HttpResponse, TransportError, text::shorten};
use serde_json::Value;

use super::{
    LiveTransport,
    retry::{Fault, Retry},
    wire::Received,
};
use crate::methods::request_only_reads;

/// No refusal is this long, so longer bodies are not searched for one.
const LONGEST_REFUSAL: usize = 8192;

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
            let started = self.limiter.turn().await;
            let outcome = self
                .wire
                .send(request)
                .await
                .and_then(|received| lasting(received, has_key));
            drop(slot);
            match outcome {
                Ok(response) => {
                    self.limiter.accepted();
                    self.health.answered();
                    return Ok(response);
                }
                Err(fault) => {
                    // A status says that the service did not do it, where a silence says nothing.
                    retry.may_repeat = request.method != "POST"
                        || request_only_reads(request)
                        || matches!(fault, Fault::Passing(_));
                    retry.after(fault, started).await?;
                }
            }
        }
    }
}

fn lasting(
    Received {
        response,
        retry_after,
    }: Received,
    has_key: bool,
) -> Result<HttpResponse, Fault> {
    let status = response.status;
    let start = &response.body[..response.body.len().min(LONGEST_REFUSAL)];
    let message = refusal(start)
        .or_else(|| (status >= 400).then(|| String::from_utf8_lossy(start).into_owned()));
    let class = message.as_deref().map(|message| ErrorClass::of(0, message));
    let message = format!(
        "HTTP {status} {}",
        shorten(message.as_deref().unwrap_or_default().trim(), 200)
    );
    match (class, status) {
        (Some(ErrorClass::QuotaSpent), _) | (_, 402) => Err(Fault::QuotaSpent(message)),
        (Some(ErrorClass::Throttled | ErrorClass::OverLimit), _) | (_, 429) => {
            Err(Fault::Throttled {
                message,
                retry_after,
            })
        }
        // TronGrid limits the rate with this status, in words that vary. With no key there is none to refuse.
        (class, 403)
            if class != Some(ErrorClass::Unauthorized)
                && (!has_key || speaks_of_a_limit(&message)) =>
        {
            Err(Fault::Throttled {
                message,
                retry_after,
            })
        }
        // A refusal inside a 200 that is not passing is the service's answer, for the caller to read.
        (_, 401 | 403) => Err(Fault::Unauthorized(message)),
        (Some(ErrorClass::Passing), _) | (_, 408 | 500 | 502..) => Err(Fault::Passing(message)),
        _ => Ok(response),
    }
}

fn speaks_of_a_limit(message: &str) -> bool {
    ["exceed", "frequency", "suspend", "limit"]
        .iter()
        .any(|word| message.to_lowercase().contains(word))
}

/// The words of a refusal, in the shapes that explorers, GraphQL servers and Tron use under any status.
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
