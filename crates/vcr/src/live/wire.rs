//! Sending one request over HTTP or a WebSocket. Only this module uses API keys, and it redacts
//! them from everything that it returns.

use std::{borrow::Cow, collections::HashMap, error::Error, time::Duration};

use bytes::Bytes;
use chaintape_core::{
    Endpoint, Headers, HttpRequest, HttpResponse, RpcCall, Secrets, TransportError, is_credential,
};
use futures::{future::join_all, lock::Mutex};
use jiff::Timestamp;
use reqwest::{
    Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url,
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::{
    retry::AttemptError,
    socket::{Listener, Socket},
};
use crate::cassette::{MAX_BODY_BYTES, request_secrets};

/// The response headers that are part of an answer. Others describe the connection, or vary, or
/// hold a session.
const CONTENT_HEADERS: [&str; 3] = ["content-type", "link", "location"];

pub(super) struct Wire {
    client: Client,
    endpoint: Endpoint,
    secrets: Secrets,
    timeout: Duration,
    /// The open WebSockets, by path.
    sockets: Mutex<HashMap<String, Socket>>,
}

pub(super) struct Received {
    pub(super) response: HttpResponse,
    pub(super) retry_after: Option<Duration>,
}

fn client_for(
    endpoint: &Endpoint,
    timeout: Duration,
    mut builder: ClientBuilder,
) -> Result<Client, TransportError> {
    builder = builder
        .user_agent(concat!("chaintape/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(timeout.min(Duration::from_secs(10)))
        .timeout(timeout);
    if endpoint.is_loopback() {
        builder = builder.no_proxy();
    }
    if ["http", "ws"].contains(&endpoint.expose_url().scheme()) {
        // Loading the system's certificates takes time, and fails where there are none.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        TransportError::Invalid(format!("cannot set up HTTP: {}", root_cause(&error)))
    })
}

impl Wire {
    pub(super) fn new(endpoint: Endpoint, timeout: Duration) -> Result<Self, TransportError> {
        let client = client_for(&endpoint, timeout, Client::builder())?;
        Ok(Self {
            client,
            secrets: endpoint.secrets(),
            endpoint,
            timeout,
            sockets: Mutex::default(),
        })
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The endpoint's secrets, and those that this request brings.
    pub(super) fn secrets_for(&self, path: &str, headers: &Headers) -> Cow<'_, Secrets> {
        if path.is_empty()
            && !headers
                .0
                .iter()
                .any(|(name, value)| is_credential(name, value))
        {
            return Cow::Borrowed(&self.secrets);
        }
        let mut secrets = request_secrets(path, headers);
        secrets.extend(&self.secrets);
        Cow::Owned(secrets)
    }

    fn prepare(
        &self,
        client: &Client,
        request: &HttpRequest,
    ) -> Result<RequestBuilder, AttemptError> {
        let invalid = |what: &str| {
            AttemptError::Fatal(TransportError::Invalid(format!(
                "the request has an invalid {what}"
            )))
        };
        let method =
            Method::from_bytes(request.method.as_bytes()).map_err(|_| invalid("method"))?;
        let mut url =
            join(self.endpoint.expose_url(), &request.path).ok_or_else(|| invalid("path"))?;
        url.set_scheme(&url.scheme().replace("ws", "http"))
            .map_err(|()| invalid("scheme"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in request
            .headers
            .0
            .iter()
            .chain(self.endpoint.expose_headers())
        {
            let mut value = HeaderValue::from_str(value).map_err(|_| invalid("header"))?;
            value.set_sensitive(true);
            headers.insert(
                HeaderName::from_bytes(name.as_bytes()).map_err(|_| invalid("header"))?,
                value,
            );
        }
        Ok(client
            .request(method, url)
            .headers(headers)
            .body(request.body.clone()))
    }

    fn fault(&self, error: reqwest::Error, secrets: &Secrets) -> AttemptError {
        let connecting = error.is_connect();
        let timed_out = error.is_timeout();
        let cause = secrets.scrub_message(&root_cause(&error.without_url()));
        match (connecting, timed_out) {
            (true, _) => AttemptError::Unreachable(cause),
            (_, true) => AttemptError::TimedOut(self.timeout),
            _ => AttemptError::Broken(cause),
        }
    }

    pub(super) async fn send(&self, request: &HttpRequest) -> Result<Received, AttemptError> {
        let secrets = self.secrets_for(&request.path, &request.headers);
        let response = self.prepare(&self.client, request)?.send().await;
        self.receive(
            response.map_err(|error| self.fault(error, &secrets))?,
            &secrets,
        )
        .await
    }

    /// Sends calls over the WebSocket of the first one's path. The replies are returned like those
    /// of a batch with the ids 0, 1, and so on.
    pub(super) async fn send_on_socket(
        &self,
        calls: &[&RpcCall],
        listener: Option<Listener>,
    ) -> Result<Received, AttemptError> {
        let RpcCall { path, headers, .. } = calls[0];
        let secrets = self.secrets_for(path, headers);
        let mut sockets = self.sockets.lock().await;
        let socket = match sockets.get(path).filter(|socket| !socket.is_lost()) {
            Some(socket) => socket.clone(),
            None => {
                let client =
                    client_for(&self.endpoint, self.timeout, Client::builder().http1_only())
                        .map_err(AttemptError::Fatal)?;
                let handshake = self
                    .prepare(
                        &client,
                        &HttpRequest {
                            headers: headers.clone(),
                            ..HttpRequest::get(path)
                        },
                    )?
                    .header("connection", "Upgrade")
                    .header("upgrade", "websocket")
                    .header("sec-websocket-version", "13")
                    .header("sec-websocket-key", generate_key());
                let response = handshake
                    .send()
                    .await
                    .map_err(|error| self.fault(error, &secrets))?;
                match response.status() {
                    StatusCode::SWITCHING_PROTOCOLS => {}
                    status if matches!(status.as_u16(), 401..=403 | 429 | 502..) => {
                        return self.receive(response, &secrets).await;
                    }
                    status => {
                        let cause = format!("it opens no WebSocket (HTTP {})", status.as_u16());
                        return Err(AttemptError::Fatal(TransportError::NotJsonRpc {
                            endpoint: self.endpoint.to_string(),
                            cause,
                        }));
                    }
                }
                let socket = Socket::over(
                    response
                        .upgrade()
                        .await
                        .map_err(|error| self.fault(error, &secrets))?,
                )
                .await;
                sockets
                    .entry(path.clone())
                    .insert_entry(socket)
                    .get()
                    .clone()
            }
        };
        drop(sockets);
        let asking = join_all(calls.iter().map(|call| socket.ask(call, listener.clone())));
        let replies = tokio::time::timeout(self.timeout, asking)
            .await
            .map_err(|_| AttemptError::TimedOut(self.timeout))?;
        let reply =
            |(id, member): (usize, Option<String>)| Some(format!(r#"{{"id":{id},{}}}"#, member?));
        let replies: Option<Vec<_>> = replies.into_iter().enumerate().map(reply).collect();
        let body = format!(
            "[{}]",
            replies
                .ok_or_else(|| AttemptError::Broken("the WebSocket was closed".into()))?
                .join(",")
        );
        let body = Bytes::from(secrets.scrub_data(body.as_bytes()).into_owned());
        Ok(Received {
            response: HttpResponse {
                status: 200,
                headers: Headers::default(),
                body,
            },
            retry_after: None,
        })
    }

    async fn receive(
        &self,
        mut response: Response,
        secrets: &Secrets,
    ) -> Result<Received, AttemptError> {
        let mut body = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| self.fault(error, secrets))?
        {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(AttemptError::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        let body = match (status.is_success(), str::from_utf8(&body)) {
            (false, Ok(message)) => secrets.scrub_message(message).into_bytes(),
            _ => match secrets.scrub_data(&body) {
                Cow::Owned(scrubbed) => scrubbed,
                Cow::Borrowed(_) => body,
            },
        };
        let header = |name: &str| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let kept = CONTENT_HEADERS
            .iter()
            .filter_map(|&name| Some((name.into(), secrets.scrub_message(header(name)?))));
        Ok(Received {
            retry_after: header(RETRY_AFTER.as_str()).and_then(parse_retry_after),
            response: HttpResponse {
                status: status.as_u16(),
                headers: Headers(kept.collect()),
                body: Bytes::from(body),
            },
        })
    }
}

/// The URL of `path` below `base`. Whatever the path says, the result stays on that host and below
/// that URL.
fn join(base: &Url, path: &str) -> Option<Url> {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let mut url = base.clone();
    if !path.is_empty() && path != "/" {
        let prefix = format!("{}/", base.path().trim_end_matches('/'));
        url.set_path(&format!(
            "{prefix}{}",
            path.strip_prefix('/').unwrap_or(path)
        ));
        if !url.path().starts_with(&prefix) {
            return None;
        }
    }
    if !query.is_empty() {
        // The endpoint's own parameters win, so a client may send a dummy key.
        let is_own = |pair: &&str| {
            base.query_pairs()
                .any(|(name, _)| Some(&*name) == pair.split('=').next())
        };
        let pairs: Vec<_> = query
            .split('&')
            .filter(|pair| !is_own(pair))
            .chain(base.query())
            .collect();
        url.set_query(Some(&pairs.join("&")));
    }
    Some(url)
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(value)
        .ok()?;
    date.duration_since(Timestamp::now()).try_into().ok()
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
