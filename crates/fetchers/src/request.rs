//! Sending requests over a transport, and decoding and validating what fetchers are given.

use chaintape_core::{
    FetchError, HttpRequest, HttpResponse, RpcCall, RpcResult, Transport, text::shorten,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn decode<T: DeserializeOwned>(outcome: RpcResult) -> Result<T, FetchError> {
    outcome?
        .into_result()
        .map_err(|error| FetchError::Refused(error.to_string()))?
        .decode()
        .map_err(FetchError::malformed)
}

pub(crate) async fn call<T: DeserializeOwned>(
    transport: &dyn Transport,
    call: RpcCall,
) -> Result<T, FetchError> {
    decode(transport.call(call).await)
}

pub(crate) async fn batch<T: DeserializeOwned>(
    transport: &dyn Transport,
    calls: impl IntoIterator<Item = RpcCall>,
) -> Result<Vec<T>, FetchError> {
    let calls: Vec<_> = calls.into_iter().collect();
    transport
        .batch(&calls)
        .await
        .into_iter()
        .map(decode)
        .collect()
}

/// Sends a REST request and returns its JSON body. An error status or any other body is a refusal.
pub(crate) async fn json(
    transport: &dyn Transport,
    request: &HttpRequest,
) -> Result<Value, FetchError> {
    json_in(&transport.http(request).await?)
}

pub(crate) fn json_in(response: &HttpResponse) -> Result<Value, FetchError> {
    serde_json::from_slice(&response.body)
        .ok()
        .filter(|_| response.status < 300)
        .ok_or_else(|| {
            FetchError::Refused(format!(
                "HTTP {} {}",
                response.status,
                shorten(String::from_utf8_lossy(&response.body).trim(), 300)
            ))
        })
}

/// Reads a number in any form that services use: a JSON number, decimal text, or `0x` text.
pub(crate) fn number(value: &Value) -> Option<u64> {
    let parse = |text: &str| match text.strip_prefix("0x") {
        Some("") => Some(0),
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    };
    value.as_u64().or_else(|| parse(value.as_str()?))
}

pub(crate) fn invalid(text: &str, expected: &'static str) -> FetchError {
    FetchError::Input {
        text: shorten(text, 120).into_owned(),
        expected,
    }
}

/// Returns `text` trimmed, if it is the base58 of `length` bytes.
#[cfg(any(feature = "solana", feature = "sui"))]
pub(crate) fn base58<'a>(
    text: &'a str,
    length: usize,
    expected: &'static str,
) -> Result<&'a str, FetchError> {
    let text = text.trim();
    let is_valid = text.len() <= 2 * length
        && bs58::decode(text)
            .into_vec()
            .is_ok_and(|bytes| bytes.len() == length);
    is_valid
        .then_some(text)
        .ok_or_else(|| invalid(text, expected))
}

/// Fails unless the id that was computed from a transaction's bytes is the one that was asked for.
pub(crate) fn prove(id: &str, computed: &str) -> Result<(), FetchError> {
    if id == computed {
        Ok(())
    } else {
        Err(FetchError::Unproven {
            id: id.into(),
            cause: format!("they are those of {computed}"),
        })
    }
}

pub(crate) fn quantity(number: u64) -> String {
    format!("{number:#x}")
}
