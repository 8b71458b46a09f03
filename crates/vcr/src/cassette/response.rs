//! A response as a cassette stores it.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chaintape_core::{Headers, HttpResponse, REDACTED, RawJson, RpcReply, Secrets};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::json;

use super::{canonical::minified, request::decode_body};

/// A final answer to a request, as opposed to a transient error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// The reply to a JSON-RPC call.
    Rpc(RpcReply),
    /// The response to any other HTTP request.
    Http(HttpResponse),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    #[serde(default, deserialize_with = "present")]
    result: Option<RawJson>,
    error: Option<RawJson>,
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "present")]
    json: Option<RawJson>,
    text: Option<String>,
    base64: Option<String>,
}

impl Response {
    /// This response with the given secrets redacted.
    pub(crate) fn scrubbed(&self, secrets: &Secrets) -> Cow<'_, Self> {
        let data = match self {
            Self::Rpc(RpcReply::Result(result)) => result.as_str().as_bytes(),
            Self::Rpc(RpcReply::Error(error)) => error.raw.as_str().as_bytes(),
            Self::Http(response) => &response.body,
        };
        let Cow::Owned(clean) = secrets.scrub_data(data) else {
            return Cow::Borrowed(self);
        };
        let json =
            || serde_json::from_slice(&clean).unwrap_or_else(|_| RawJson::from(json!(REDACTED)));
        Cow::Owned(match self {
            Self::Rpc(RpcReply::Result(_)) => Self::Rpc(RpcReply::Result(json())),
            Self::Rpc(RpcReply::Error(_)) => Self::Rpc(RpcReply::Error(json().into())),
            Self::Http(response) => Self::Http(HttpResponse {
                body: clean.into(),
                ..response.clone()
            }),
        })
    }

    /// The response's JSON as a cassette holds it, on one line.
    pub fn to_json(&self) -> String {
        match self {
            Self::Rpc(RpcReply::Result(result)) => {
                format!(r#"{{"result":{}}}"#, minified(result.as_str()))
            }
            Self::Rpc(RpcReply::Error(error)) => {
                format!(r#"{{"error":{}}}"#, minified(error.raw.as_str()))
            }
            Self::Http(HttpResponse {
                status,
                headers,
                body,
            }) => {
                let body = match str::from_utf8(body) {
                    // The body is embedded as JSON only if that preserves every byte.
                    Ok(text) if text.parse::<RawJson>().is_ok() && minified(text) == text => {
                        format!(r#""json":{text}"#)
                    }
                    Ok(text) => format!(r#""text":{}"#, json!(text)),
                    Err(_) => format!(r#""base64":"{}""#, BASE64.encode(body)),
                };
                let headers: BTreeMap<_, _> = headers.0.iter().cloned().collect();
                format!(
                    r#"{{"status":{status},"headers":{},{body}}}"#,
                    json!(headers)
                )
            }
        }
    }

    pub(super) fn parse(json: &str) -> serde_json::Result<Self> {
        let fields: Fields = serde_json::from_str(json)?;
        match (fields.result, fields.error, fields.status) {
            (Some(result), None, None) => Ok(Self::Rpc(RpcReply::Result(result))),
            (None, Some(error), None) => Ok(Self::Rpc(RpcReply::Error(error.into()))),
            (None, None, Some(status @ 200..600)) => {
                let body = match fields.json {
                    Some(json) => json.to_string().into(),
                    None => decode_body(fields.text, fields.base64)?,
                };
                Ok(Self::Http(HttpResponse {
                    status,
                    headers: Headers(fields.headers.into_iter().collect()),
                    body,
                }))
            }
            _ => Err(Error::custom(
                "a response needs one of `result`, `error` and an HTTP `status`",
            )),
        }
    }
}

/// Deserialises a present field as `Some`, even if it is `null`, to tell `"result": null` from no
/// result.
pub(crate) fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<RawJson>, D::Error> {
    RawJson::deserialize(deserializer).map(Some)
}
