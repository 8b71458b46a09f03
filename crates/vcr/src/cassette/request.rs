//! A request as a cassette stores it, which is also the key that it is matched by.

use std::{fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use chaintape_core::{
    Headers, HttpRequest, REDACTED, RawJson, RpcCall, Secrets, is_clients_credential,
    is_credential, names_a_network, text::shorten,
};
use serde::{Deserialize, de::Error};
use serde_json::json;
use url::form_urlencoded;

use super::canonical::{canonical, fold_hex};

/// A request in canonical form, without its id, headers or API keys.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Request(Arc<str>);

/// A [`Request`], ready to be sent.
#[derive(Debug)]
pub(crate) enum Sendable {
    Rpc(RpcCall),
    Http(HttpRequest),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    method: Option<String>,
    params: Option<RawJson>,
    http: Option<String>,
    #[serde(default)]
    path: String,
    json: Option<RawJson>,
    text: Option<String>,
    base64: Option<String>,
    after: Option<String>,
}

const AFTER: &str = r#","after":""#;

impl Request {
    /// The canonical form of a JSON-RPC call.
    pub fn of_call(call: &RpcCall) -> serde_json::Result<Self> {
        let mut params = if call.params.is_null() {
            "[]".to_owned()
        } else {
            canonical(call.params.as_str())?
        };
        if call.method == "eth_getStorageAt" {
            params = with_whole_slot(&params).unwrap_or(params);
        }
        let path = match canonical_path(&call.path, true) {
            path if path.is_empty() => path,
            path => format!(r#","path":{}"#, json!(path)),
        };
        Ok(Self(
            format!(
                r#"{{"method":{},"params":{params}{path}}}"#,
                json!(call.method)
            )
            .into(),
        ))
    }

    /// The canonical form of an HTTP request that is not JSON-RPC.
    pub fn of_http(request: &HttpRequest) -> Self {
        let is_form = request
            .headers
            .get("content-type")
            .is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
        let body = match str::from_utf8(&request.body) {
            Ok("") => String::new(),
            Ok(text) => match canonical(text) {
                Ok(json) => format!(r#","json":{json}"#),
                Err(_) if is_form => format!(r#","text":{}"#, json!(canonical_query(text))),
                Err(_) => format!(r#","text":{}"#, json!(text)),
            },
            Err(_) => format!(r#","base64":"{}""#, BASE64.encode(&request.body)),
        };
        let method = json!(request.method.to_ascii_uppercase());
        let path = json!(canonical_path(&request.path, false));
        Self(format!(r#"{{"http":{method},"path":{path}{body}}}"#).into())
    }

    /// Rebuilds a request from the text of [`as_str`](Self::as_str).
    pub(super) fn of_canonical(text: &str) -> Self {
        Self(text.into())
    }

    /// Reads a stored request. It is canonicalised again, so an edited file still matches.
    pub(crate) fn parse(json: &str) -> serde_json::Result<Self> {
        let mut fields: Fields = serde_json::from_str(json)?;
        let state = fields.after.take().unwrap_or_default();
        if !state
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
        {
            return Err(Error::custom("`after` holds only letters, digits and dots"));
        }
        Ok(match fields.sendable()? {
            Sendable::Rpc(call) => Self::of_call(&call)?.after(&state),
            Sendable::Http(request) => Self::of_http(&request).after(&state),
        })
    }

    /// This request, tagged with the [name of a state](crate::lineage). The initial state's name is
    /// empty.
    pub(crate) fn after(&self, state: &str) -> Self {
        match self.0.strip_suffix('}').filter(|_| !state.is_empty()) {
            Some(open) => Self(format!(r#"{open}{AFTER}{state}"}}"#).into()),
            None => self.clone(),
        }
    }

    /// The name of the state that the request was sent in, unless that is the initial one.
    pub(crate) fn state(&self) -> Option<&str> {
        let open = self.0.strip_suffix(r#""}"#)?;
        let (before, state) = open.split_at(open.rfind('"')? + 1);
        before.ends_with(AFTER).then_some(state)
    }

    pub(crate) fn to_sendable(&self) -> serde_json::Result<Sendable> {
        serde_json::from_str::<Fields>(&self.0)?.sendable()
    }

    /// This request with the given secrets redacted.
    pub(crate) fn scrubbed(self, secrets: &Secrets) -> Self {
        match secrets.scrub_data(self.0.as_bytes()) {
            std::borrow::Cow::Owned(text) => Self(String::from_utf8_lossy(&text).into()),
            std::borrow::Cow::Borrowed(_) => self,
        }
    }

    /// The JSON-RPC method, or else the verb and the path without its query.
    pub fn kind(&self) -> String {
        match (self.rpc_method(), self.to_sendable()) {
            (None, Ok(Sendable::Http(request))) => {
                format!(
                    "{} /{}",
                    request.method,
                    request
                        .path
                        .split('?')
                        .next()
                        .unwrap_or_default()
                        .trim_start_matches('/')
                )
            }
            (method, _) => method.unwrap_or_default().to_owned(),
        }
    }

    /// The request's JSON, as a cassette holds it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The method, if the request is a JSON-RPC call.
    pub(crate) fn rpc_method(&self) -> Option<&str> {
        self.0.strip_prefix(r#"{"method":""#)?.split('"').next()
    }
}

impl Fields {
    fn sendable(self) -> serde_json::Result<Sendable> {
        match (self.method, self.http) {
            (Some(method), None) => {
                let call = RpcCall::new(method, self.params.unwrap_or_else(|| json!([]).into()));
                Ok(Sendable::Rpc(RpcCall {
                    path: self.path,
                    ..call
                }))
            }
            (None, Some(method)) => {
                let request = match (self.json, self.text, self.base64) {
                    (Some(json), ..) => HttpRequest::post_json(self.path, json.to_string()),
                    (_, text, base64) => HttpRequest {
                        body: decode_body(text, base64)?,
                        ..HttpRequest::get(self.path)
                    },
                };
                Ok(Sendable::Http(HttpRequest { method, ..request }))
            }
            _ => Err(Error::custom("a request needs either `method` or `http`")),
        }
    }
}

/// Splits a path into the name of its endpoint and the path below that. `/@base/x` is `/x` of the
/// endpoint `base`, and any other path belongs to the unnamed endpoint.
pub fn split_endpoint(path: &str) -> (&str, &str) {
    path.strip_prefix("/@").map_or(("", path), |named| {
        named.split_at(named.find(['/', '?']).unwrap_or(named.len()))
    })
}

pub(super) fn decode_body(
    text: Option<String>,
    base64: Option<String>,
) -> serde_json::Result<Bytes> {
    match base64 {
        Some(base64) => BASE64
            .decode(base64)
            .map(Bytes::from)
            .map_err(Error::custom),
        None => Ok(text.unwrap_or_default().into()),
    }
}

/// Pads the slot of `eth_getStorageAt` to 32 bytes, since clients write it both short and long.
fn with_whole_slot(params: &str) -> Option<String> {
    let (address, rest) = params.split_once(r#"","0x"#)?;
    let (slot, rest) = rest.split_once('"')?;
    let is_short = (1..64).contains(&slot.len()) && slot.bytes().all(|b| b.is_ascii_hexdigit());
    (is_short && !address.contains(',')).then(|| format!(r#"{address}","0x{slot:0>64}"{rest}"#))
}

/// Whether a segment of a JSON-RPC path looks like an API key. REST paths are not tested, since
/// their ids may look the same.
fn is_key_segment(previous: &str, segment: &str) -> bool {
    let is_chain_id = segment.len() <= 8 && segment.bytes().all(|b| b.is_ascii_digit());
    (segment.len() >= 16 || (matches!(previous, "v2" | "v3") && !segment.is_empty()))
        && !names_a_network(segment)
        && !is_chain_id
        && !segment.starts_with('@')
}

fn canonical_path(path: &str, is_rpc: bool) -> String {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    // Some clients end a URL with a slash.
    let path = path
        .strip_suffix('/')
        .filter(|_| split_endpoint(path).1 == "/")
        .unwrap_or(path);
    let segments = path
        .split('/')
        .zip([""].into_iter().chain(path.split('/')))
        .map(|(segment, previous)| {
            if is_rpc && is_key_segment(previous, segment) {
                REDACTED.to_owned()
            } else {
                fold_hex(segment.to_owned())
            }
        });
    let path = segments.collect::<Vec<_>>().join("/");
    match canonical_query(query) {
        query if query.is_empty() => path,
        query => format!("{path}?{query}"),
    }
}

fn canonical_query(query: &str) -> String {
    let mut pairs: Vec<_> = form_urlencoded::parse(query.as_bytes())
        .filter(|(name, value)| !is_clients_credential(name, value))
        .map(|(name, value)| (name, fold_hex(value.into_owned())))
        .collect();
    // The sort is stable and by name alone, since the order of a repeated parameter can matter.
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs)
        .finish()
}

/// The path as it is stored, and the parts that were removed only because they look like API keys.
/// Returns `None` if there are none.
pub(crate) fn possible_keys(path: &str, is_rpc: bool) -> Option<(String, Vec<String>)> {
    let (folders, query) = path.split_once('?').unwrap_or((path, ""));
    let segments = folders.split('/').zip(folders.split('/').skip(1));
    let segments =
        segments.filter(|(previous, segment)| is_rpc && is_key_segment(previous, segment));
    let pairs = form_urlencoded::parse(query.as_bytes());
    let values = pairs.filter(|(name, value)| {
        ["token", "key"].contains(&&**name) && is_clients_credential(name, value)
    });
    let lost: Vec<_> = segments
        .map(|(_, segment)| segment.into())
        .chain(values.map(|(_, value)| value.into()))
        .collect();
    (!lost.is_empty()).then(|| (canonical_path(path, is_rpc), lost))
}

/// The API keys that a client put in its own request.
pub(crate) fn request_secrets(path: &str, headers: &Headers) -> Secrets {
    let mut secrets = Secrets::default();
    let query = path.split_once('?').map_or("", |(_, query)| query);
    for (_, value) in form_urlencoded::parse(query.as_bytes())
        .filter(|(name, value)| is_clients_credential(name, value))
    {
        secrets.add(&value);
    }
    for (name, value) in headers
        .0
        .iter()
        .filter(|(name, value)| is_credential(name, value))
    {
        secrets.add_header(name, value);
    }
    secrets
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_sendable() {
            Ok(Sendable::Rpc(call)) if call.path.is_empty() => write!(f, "{call}"),
            Ok(Sendable::Rpc(call)) => write!(f, "{call} at {}", call.path),
            Ok(Sendable::Http(HttpRequest {
                method, path, body, ..
            })) => {
                let slash = if path.starts_with('/') { "" } else { "/" };
                let line = format!(
                    "{method} {slash}{path} {}",
                    shorten(&String::from_utf8_lossy(&body), 240)
                );
                f.write_str(line.trim_end())
            }
            Err(_) => f.write_str(&self.0),
        }?;
        self.state()
            .map_or(Ok(()), |state| write!(f, " in state {state}"))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
