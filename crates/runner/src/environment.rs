//! A chain for one test to talk to, in any mode.

use std::{
    collections::{BTreeMap, HashMap},
    env, fmt,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
};

use chaintape_core::{Chain, Endpoint, EvmHistory, Secrets, Transport, choose};
use chaintape_fetchers::RpcHistory;
use chaintape_vcr::{CassetteError, LiveOptions, LiveTransport, RecordMode, VcrProxy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wiremock::MockServer;

use crate::{Connection, Source, Stub, TestError, config::expand, mock::MockService};

const HOW_TO_RECORD: &str = "record it with `--mode record`";

/// Where a test's answers come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Mode {
    /// Its cassette, with no connection.
    Fixture,
    /// The service, and the cassette is written.
    Record,
    /// The service.
    Live,
    /// Its stubs.
    Mock,
}

impl Mode {
    const NAMES: [(&str, Self); 4] =
        [("fixture", Self::Fixture), ("record", Self::Record), ("live", Self::Live), ("mock", Self::Mock)];

    /// The mode that `CHAINTAPE_MODE` names, if it is set.
    pub fn from_env() -> Result<Option<Self>, String> {
        let name = env::var("CHAINTAPE_MODE").ok().filter(|name| !name.is_empty());
        name.map(|name| name.parse().map_err(|error| format!("CHAINTAPE_MODE: {error}"))).transpose()
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        choose("mode", text, &Self::NAMES)
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A service as a configuration names it. Its `${VARIABLES}` are expanded only when it is connected to.
#[derive(Clone, Default, PartialEq)]
pub struct Upstream {
    /// Its URL. With none, `${RPC_URL}`.
    pub url: Option<String>,
    /// Headers for each request.
    pub headers: BTreeMap<String, String>,
    /// The most requests per second.
    pub requests_per_second: Option<f64>,
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream").finish_non_exhaustive()
    }
}

/// The live transports of a run: one for each service, so that its tests share one limiter. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Upstreams {
    options: LiveOptions,
    open: Arc<Mutex<HashMap<Endpoint, Arc<LiveTransport>>>>,
}

impl Upstreams {
    /// Transports with these options.
    pub fn new(options: LiveOptions) -> Self {
        Self { options, open: Arc::default() }
    }

    /// The transport to a service.
    pub fn connect(&self, upstream: &Upstream) -> Result<Arc<LiveTransport>, TestError> {
        let unset = |name| TestError::Input(format!("this mode needs the variable {name}, which is not set"));
        let invalid = |error| TestError::Input(format!("the upstream: {error}"));
        let mut endpoint: Endpoint =
            expand(upstream.url.as_deref().unwrap_or("${RPC_URL}")).map_err(unset)?.parse().map_err(invalid)?;
        for (name, value) in &upstream.headers {
            endpoint = endpoint.with_header(&format!("{name}: {}", expand(value).map_err(unset)?)).map_err(invalid)?;
        }
        let mut open = self.open.lock();
        if let Some(transport) = open.get(&endpoint) {
            return Ok(transport.clone());
        }
        let options = LiveOptions {
            requests_per_second: self.options.requests_per_second.or(upstream.requests_per_second),
            ..self.options.clone()
        };
        let transport = Arc::new(LiveTransport::new(endpoint.clone(), &options).map_err(TestError::incomplete)?);
        open.insert(endpoint, transport.clone());
        Ok(transport)
    }

    /// The keys of every service that has been connected to.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.open.lock().keys().for_each(|endpoint| secrets.extend(&endpoint.secrets()));
        secrets
    }
}

/// How to start a [`TestEnvironment`].
#[derive(Debug, Clone)]
pub struct Setup {
    /// The chain.
    pub chain: Chain,
    /// The mode.
    pub mode: Mode,
    /// For fixture and record mode.
    pub cassette: Option<PathBuf>,
    /// Whether a recording adds to the cassette or replaces it.
    pub record_mode: RecordMode,
    /// For record and live mode.
    pub upstream: Upstream,
    /// For mock mode.
    pub stubs: Vec<Stub>,
    /// The transports to share.
    pub upstreams: Upstreams,
}

impl Setup {
    /// In the mode that `CHAINTAPE_MODE` names, or else in fixture mode.
    pub fn new(chain: Chain) -> Result<Self, TestError> {
        Ok(Self::in_mode(chain, Mode::from_env().map_err(TestError::Input)?.unwrap_or(Mode::Fixture)))
    }

    /// In this mode.
    pub fn in_mode(chain: Chain, mode: Mode) -> Self {
        let (record_mode, upstream, stubs, upstreams) = Default::default();
        Self { chain, mode, cassette: None, record_mode, upstream, stubs, upstreams }
    }

    /// Sets the cassette.
    pub fn cassette(self, path: impl Into<PathBuf>) -> Self {
        Self { cassette: Some(path.into()), ..self }
    }

    /// Sets the service's URL, which may hold `${VARIABLES}`.
    pub fn upstream(mut self, url: impl Into<String>) -> Self {
        self.upstream.url = Some(url.into());
        self
    }

    /// Adds a stub.
    pub fn stub(mut self, stub: Stub) -> Self {
        self.stubs.push(stub);
        self
    }
}

/// A chain for one test to talk to. End it with [`finish`](Self::finish), or nothing is recorded.
#[derive(Debug)]
pub struct TestEnvironment {
    /// The chain.
    pub chain: Chain,
    /// The mode.
    pub mode: Mode,
    connection: Connection,
    proxy: Option<VcrProxy>,
    mock: Option<MockService>,
}

impl TestEnvironment {
    /// Opens the cassette, the service or the stubs, as the mode says.
    pub async fn start(setup: &Setup) -> Result<Self, TestError> {
        let (upstreams, mut mock) = (&setup.upstreams, None);
        let source = match (setup.mode, setup.cassette.clone()) {
            (Mode::Fixture, Some(cassette)) => Source::Fixture { cassette },
            (Mode::Fixture, None) => {
                return Err(TestError::Input(
                    "fixture mode needs a `cassette`; name one, or set `mode = \"live\"`".into(),
                ));
            }
            (Mode::Record, Some(cassette)) => {
                Source::Record { upstream: upstreams.connect(&setup.upstream)?, cassette, mode: setup.record_mode }
            }
            (Mode::Record | Mode::Live, _) => Source::Live { upstream: upstreams.connect(&setup.upstream)? },
            (Mode::Mock, _) => {
                let url = Some(mock.insert(MockService::start(setup.stubs.clone()).await).server.uri());
                Source::Live { upstream: Upstreams::default().connect(&Upstream { url, ..Upstream::default() })? }
            }
        };
        let connection = source.open().await.map_err(|error| match error {
            CassetteError::Missing(_) => TestError::Incomplete(format!("{error}; {HOW_TO_RECORD}")),
            error => TestError::Input(error.to_string()),
        })?;
        Ok(Self { chain: setup.chain, mode: setup.mode, connection, proxy: None, mock })
    }

    /// The client. A request that it cannot answer makes [`finish`](Self::finish) fail.
    pub fn client(&self) -> Arc<dyn Transport> {
        Arc::new(self.connection.watched())
    }

    /// The EVM history behind the client. It reports its own failures.
    pub fn history(&self) -> Arc<dyn EvmHistory> {
        Arc::new(RpcHistory::new(self.connection.transport()))
    }

    /// A URL on loopback that leads to the client, for another library or program. It holds no key.
    pub async fn rpc_url(&mut self) -> Result<String, TestError> {
        let proxy = match self.proxy.take() {
            Some(proxy) => proxy,
            None => VcrProxy::serve(self.connection.watched(), 0).await.map_err(TestError::incomplete)?,
        };
        Ok(self.proxy.insert(proxy).url().to_owned())
    }

    /// In mock mode, the server, on which more mocks can be mounted.
    pub fn mock_server(&self) -> Option<&MockServer> {
        self.mock.as_ref().map(|mock| &mock.server)
    }

    /// Ends a test that passed. It fails if a request went unanswered, and otherwise writes a recording.
    pub async fn finish(self) -> Result<(), TestError> {
        self.end(true).await
    }

    pub(crate) async fn end(mut self, has_passed: bool) -> Result<(), TestError> {
        match self.proxy.take() {
            Some(proxy) if has_passed => drop(proxy.stop().await),
            Some(proxy) => proxy.abandon(),
            None => {}
        }
        let hint = if self.mode == Mode::Fixture { format!("\n{HOW_TO_RECORD}") } else { String::new() };
        let unanswered = self.connection.watched().check().err().map(|error| format!("{error}{hint}"));
        let unstubbed = self
            .mock
            .as_ref()
            .and_then(MockService::first_unstubbed)
            .map(|request| format!("no stub answers {request}"));
        let problem = unanswered.or(unstubbed);
        self.connection.close(has_passed && problem.is_none()).map_err(TestError::incomplete)?;
        problem.map_or(Ok(()), |problem| Err(TestError::Incomplete(problem)))
    }
}
