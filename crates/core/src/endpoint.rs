//! Service URLs that never print their API key.

use std::{fmt, str::FromStr};

use url::{Host, Url};

use crate::Secrets;

/// The URL of a service, with any headers that it needs. It prints only its scheme, host and port,
/// so no API key leaks.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    url: Url,
    headers: Vec<(String, String)>,
}

/// The reason why a text is not an [`Endpoint`]. It never repeats the text, which may contain an
/// API key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    /// The text does not parse as a URL.
    #[error("not a URL ({0}); write it as https://host/path")]
    Syntax(#[from] url::ParseError),
    /// The URL is for another protocol.
    #[error("the URL must start with http://, https://, ws:// or wss://")]
    Scheme,
    /// A header is not of the form `Name: value`.
    #[error("write a header as `Name: value`, in printable ASCII")]
    Header,
}

impl Endpoint {
    /// Adds a header, written as `Name: value`, to every request.
    pub fn with_header(mut self, header: &str) -> Result<Self, EndpointError> {
        let (name, value) = header.split_once(':').ok_or(EndpointError::Header)?;
        let name = name.trim();
        let value = value.trim();
        let name_is_token = !name.is_empty()
            && name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        if !name_is_token || !value.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            return Err(EndpointError::Header);
        }
        self.headers
            .push((name.to_ascii_lowercase(), value.to_owned()));
        Ok(self)
    }

    /// Adds a query parameter to every request.
    pub fn with_query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    /// Removes from the URL's path the first of these suffixes that matches.
    pub fn without_ending(mut self, endings: &[&str]) -> Self {
        let path = self.url.path().trim_end_matches('/').to_owned();
        self.url.set_path(
            endings
                .iter()
                .find_map(|ending| path.strip_suffix(ending))
                .unwrap_or(&path),
        );
        self
    }

    /// The full URL, including any API key. Use it only to send requests.
    pub fn expose_url(&self) -> &Url {
        &self.url
    }

    /// The headers, including any API keys. Use them only to send requests.
    pub fn expose_headers(&self) -> &[(String, String)] {
        &self.headers
    }

    /// Whether the endpoint has no path, query, user info or headers, so that its printed form is
    /// complete.
    pub fn is_bare(&self) -> bool {
        self.headers.is_empty() && self.url.as_str().trim_end_matches('/') == self.to_string()
    }

    /// Whether the URL has a WebSocket scheme.
    pub fn is_websocket(&self) -> bool {
        self.url.scheme().starts_with("ws")
    }

    /// Whether the service runs on this machine.
    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    /// Collects every part of the URL and the headers that may be an API key.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_url(&self.url);
        for (name, value) in &self.headers {
            secrets.add_header(name, value);
        }
        secrets
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text.trim())?;
        match url.scheme() {
            "http" | "https" | "ws" | "wss" => Ok(Self {
                url,
                headers: Vec::new(),
            }),
            _ => Err(EndpointError::Scheme),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}
