//! A [`Vcr`] behind an HTTP server on loopback.

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{FromRequestParts, Request, State, WebSocketUpgrade},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use chaintape_core::{Headers, HttpRequest, HttpResponse, Transport, TransportError};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{RwLock, oneshot},
};
use tower_http::decompression::RequestDecompressionLayer;

use crate::{Vcr, VcrError, cassette::MAX_BODY_BYTES, jsonrpc::Message, websocket};

/// Request headers that describe the hop to the proxy, or that would make the answer depend on the
/// client's cache.
const NOT_FORWARDED: [&str; 16] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "cookie",
    "expect",
    "host",
    "http2-settings",
    "if-modified-since",
    "if-none-match",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A server on loopback that records or replays whatever is sent to it: JSON-RPC over HTTP or a
/// WebSocket, REST or GraphQL.
///
/// End it with [`finish`](Self::finish). Dropping it discards a recording.
///
/// # Panics
///
/// If it is dropped unfinished after a request went unanswered, so that a test cannot pass over a
/// miss.
#[derive(Debug)]
pub struct VcrProxy {
    url: String,
    served: ProxyState,
    stop: Option<oneshot::Sender<()>>,
}

#[derive(Debug, Clone)]
struct ProxyState {
    vcr: Vcr,
    /// Whether the proxy has stopped. Each request holds the read lock, so that stopping waits for
    /// it.
    gate: Arc<RwLock<bool>>,
}

impl VcrProxy {
    /// Replays the cassette at `path`, on a free port.
    pub async fn replay(path: impl AsRef<Path>) -> Result<Self, VcrError> {
        Self::serve(Vcr::replay(path)?, 0).await
    }

    /// Records the service at the URL `upstream` to `path`, on a free port.
    pub async fn record(upstream: &str, path: impl AsRef<Path>) -> Result<Self, VcrError> {
        Self::serve(Vcr::record(upstream, path).await?, 0).await
    }

    /// Serves `vcr` on this port, or on a free one if it is 0.
    pub async fn serve(vcr: Vcr, port: u16) -> Result<Self, VcrError> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .map_err(|error| VcrError::Listen(port, error))?;
        let url = format!(
            "http://{}",
            listener
                .local_addr()
                .map_err(|error| VcrError::Listen(port, error))?
        );
        let served = ProxyState {
            vcr,
            gate: Arc::default(),
        };
        let router = Router::new()
            .fallback(handle)
            .layer(RequestDecompressionLayer::new())
            .with_state(served.clone());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(
            axum::serve(listener, router)
                .with_graceful_shutdown(async { drop(stopped.await) })
                .into_future(),
        );
        Ok(Self {
            url,
            served,
            stop: Some(stop),
        })
    }

    /// The proxy's URL, such as `http://127.0.0.1:41234`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Stops serving, waits for the requests under way, and hands back the recording or replay
    /// unfinished.
    pub async fn stop(mut self) -> Vcr {
        self.stop = None;
        *self.served.gate.write().await = true;
        self.served.vcr.clone()
    }

    /// Stops serving. Fails if any request went unanswered, and otherwise writes a recording.
    pub async fn finish(self) -> Result<(), VcrError> {
        self.stop().await.finish()
    }

    /// Stops serving at once, and leaves the cassette as it was.
    pub fn abandon(mut self) {
        self.stop = None;
        self.served.vcr.abandon();
    }
}

impl Drop for VcrProxy {
    fn drop(&mut self) {
        if self.stop.is_some() {
            self.served.vcr.abandon();
            let failed_requests = self.served.vcr.failed_requests();
            assert!(
                failed_requests.is_empty() || std::thread::panicking(),
                "{}",
                VcrError::Unanswered(failed_requests)
            );
        }
    }
}

fn refuse(status: StatusCode, reason: impl std::fmt::Display) -> Response {
    as_json(
        status,
        json!({ "error": format!("chaintape: {reason}") }).to_string(),
    )
}

fn as_json(status: StatusCode, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Whether a web page may have sent the request. A page can reach loopback directly, which its
/// browser marks with headers, or by DNS rebinding, which shows in the host.
fn is_from_a_browser(headers: &HeaderMap) -> bool {
    let is_loopback = |host: &HeaderValue| {
        let authority = Authority::try_from(host.as_bytes());
        authority.is_ok_and(|authority| {
            ["127.0.0.1", "localhost", "[::1]"]
                .iter()
                .any(|name| authority.host().eq_ignore_ascii_case(name))
        })
    };
    headers.contains_key(header::ORIGIN)
        || headers.contains_key("sec-fetch-site")
        || !headers.get(header::HOST).is_none_or(is_loopback)
}

async fn handle(State(ProxyState { vcr, gate }): State<ProxyState>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    if is_from_a_browser(&parts.headers) {
        return refuse(
            StatusCode::FORBIDDEN,
            "the proxy serves programs on this machine, under its loopback address, and no web page",
        );
    }
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &())
        .await
        .ok();
    if parts.method == Method::CONNECT
        || parts
            .headers
            .get(header::UPGRADE)
            .is_some_and(|to| to != "h2c" && upgrade.is_none())
    {
        let reason = "only HTTP and WebSockets are recorded, not tunnels";
        let request = HttpRequest {
            method: "UPGRADE".into(),
            ..HttpRequest::get("")
        };
        vcr.note(
            || Some(crate::Request::of_http(&request)),
            Some(&TransportError::Invalid(reason.into())),
        );
        return refuse(StatusCode::NOT_IMPLEMENTED, reason);
    }
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else {
        return refuse(
            StatusCode::BAD_REQUEST,
            format_args!(
                "the body is damaged, or larger than {} MiB",
                MAX_BODY_BYTES >> 20
            ),
        );
    };
    let forwarded = parts.headers.iter().filter(|(name, _)| {
        !NOT_FORWARDED.contains(&name.as_str()) && !name.as_str().starts_with("sec-websocket")
    });
    let headers = Headers(
        forwarded
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
            .collect(),
    );
    let path = parts.uri.path_and_query().map_or("", |path| path.as_str());
    let request = HttpRequest {
        method: parts.method.to_string(),
        path: if path == "/" { "" } else { path }.into(),
        headers,
        body,
    };

    if let Some(upgrade) = upgrade {
        let upgrade = upgrade
            .max_message_size(MAX_BODY_BYTES)
            .max_frame_size(MAX_BODY_BYTES);
        return upgrade.on_upgrade(|socket| async move {
            websocket::serve(socket, &vcr, &gate, &request).await
        });
    }
    let open = gate.read_owned().await;
    if *open {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, "the proxy has stopped");
    }
    if vcr.player().is_some() {
        return answer(&vcr, request).await;
    }
    // The answer runs in its own task, so that a call is recorded even if its client hangs up.
    let answering = tokio::spawn(async move { (answer(&vcr, request).await, open).0 });
    answering
        .await
        .unwrap_or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
}

async fn answer(vcr: &Vcr, mut request: HttpRequest) -> Response {
    if let Some(message) = Message::parse(&request.body).filter(|_| request.method == "POST") {
        request.headers.0.retain(|(name, _)| name != "content-type");
        return as_json(
            StatusCode::OK,
            message.answer(vcr, &request.path, &request.headers).await,
        );
    }
    match vcr.http(&request).await {
        Ok(response) => as_recorded(response),
        // A client would take 404 for an answer, and would retry a 5xx.
        Err(error @ TransportError::Miss { .. }) => refuse(StatusCode::FAILED_DEPENDENCY, error),
        Err(error) => refuse(StatusCode::BAD_GATEWAY, error),
    }
}

fn as_recorded(
    HttpResponse {
        status,
        headers,
        body,
    }: HttpResponse,
) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let described = headers
        .0
        .iter()
        .filter(|(name, _)| !NOT_FORWARDED.contains(&name.as_str()));
    let parsed = described.filter_map(|(name, value)| {
        Some((
            HeaderName::try_from(name).ok()?,
            HeaderValue::try_from(value).ok()?,
        ))
    });
    response.headers_mut().extend(parsed);
    response
}
