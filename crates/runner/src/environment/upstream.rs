//! Services as a configuration names them, and the transports to them.

use std::{
    collections::{BTreeMap, HashMap},
    env, fmt,
    sync::Arc,
};

use chaintape_core::{Chain, Endpoint, Secrets};
use chaintape_fetchers::Provider;
use chaintape_vcr::{LiveOptions, LiveTransport};
use parking_lot::Mutex;

use crate::{TestError, variables::expand};

/// A service. Its `${VARIABLES}` are expanded only when it is connected to.
#[derive(Clone, Default, PartialEq)]
pub struct Upstream {
    /// The URL. `None` is the provider's public one, or else `${RPC_URL}`.
    pub url: Option<String>,
    /// The provider and chain, if the service takes its API key in a way of its own.
    pub provider: Option<(Provider, Chain)>,
    /// The API key. `None` takes it from the provider's usual variable.
    pub key: Option<String>,
    /// Headers for each request.
    pub headers: BTreeMap<String, String>,
    /// The most requests per second.
    pub requests_per_second: Option<f64>,
}

impl Upstream {
    /// Returns the service at this URL, with no headers and no API key of its own.
    pub fn at(url: impl Into<String>) -> Self {
        Self {
            url: Some(url.into()),
            ..Self::default()
        }
    }

    /// Expands the variables, and returns the URL with its API key and headers.
    pub fn endpoint(&self) -> Result<Endpoint, TestError> {
        let unset = |name| {
            TestError::Input(format!(
                "this mode needs the variable {name}, which is not set; export it, or put it in .env"
            ))
        };
        let invalid = |error| TestError::Input(format!("the upstream: {error}"));
        let public = self
            .provider
            .and_then(|(provider, chain)| provider.default_url(chain));
        let mut endpoint: Endpoint = expand(self.url.as_deref().or(public).unwrap_or("${RPC_URL}"))
            .map_err(unset)?
            .parse()
            .map_err(invalid)?;
        if let Some((provider, _)) = self.provider {
            endpoint = provider.root_of(endpoint);
        }
        if let Some((provider, variable)) = self
            .provider
            .and_then(|(provider, chain)| Some((provider, provider.key_variable(chain)?)))
        {
            let key = self
                .key
                .as_deref()
                .map(expand)
                .transpose()
                .map_err(unset)?
                .or(env::var(variable).ok())
                .filter(|key| !key.is_empty());
            match key {
                Some(key) => endpoint = provider.with_key(endpoint, key.trim()).map_err(invalid)?,
                None if self.url.is_none() && provider != Provider::Rpc => {
                    return Err(unset(variable.into()));
                }
                None => {}
            }
        }
        for (name, value) in &self.headers {
            endpoint = endpoint
                .with_header(&format!("{name}: {}", expand(value).map_err(unset)?))
                .map_err(invalid)?;
        }
        Ok(endpoint)
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream")
            .field("provider", &self.provider)
            .finish_non_exhaustive()
    }
}

/// The live transports of a run: one for each service, so that its tests share one limiter. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Upstreams {
    options: LiveOptions,
    open: Arc<Mutex<HashMap<Endpoint, Arc<LiveTransport>>>>,
}

impl Upstreams {
    /// Creates a pool whose transports have these options.
    pub fn new(options: LiveOptions) -> Self {
        Self {
            options,
            open: Arc::default(),
        }
    }

    /// Returns the transport to a service, and opens it on first use.
    pub fn connect(&self, upstream: &Upstream) -> Result<Arc<LiveTransport>, TestError> {
        let endpoint = upstream.endpoint()?;
        let mut open = self.open.lock();
        if let Some(transport) = open.get(&endpoint) {
            return Ok(transport.clone());
        }
        let options = LiveOptions {
            requests_per_second: self
                .options
                .requests_per_second
                .or(upstream.requests_per_second),
            ..self.options.clone()
        };
        let transport = Arc::new(
            LiveTransport::new(endpoint.clone(), &options).map_err(TestError::incomplete)?,
        );
        open.insert(endpoint, transport.clone());
        Ok(transport)
    }

    /// Returns the secrets of every service that has been connected to.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.open
            .lock()
            .keys()
            .for_each(|endpoint| secrets.extend(&endpoint.secrets()));
        secrets
    }
}
