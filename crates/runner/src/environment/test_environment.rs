//! A chain for one test to talk to, in any mode.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use chaintape_core::{Chain, ForkError, LocalForkManager, Transport};
use chaintape_history::{Genesis, History};
use chaintape_vcr::{CassetteError, RecordMode, Recorder, VcrProxy};
use wiremock::MockServer;

use crate::{
    Completeness, Connection, ForkSettings, Mode, Nodes, Routes, Source, Stub, TestError, Upstream,
    Upstreams, client_environment,
    environment::{fork::connect_locally, mock::MockService},
};

pub(crate) const HOW_TO_RECORD: &str = "record it with `--mode record`";
/// The message for a run that sent no request through its proxy, and so cannot pass.
pub const BYPASSED: &str = "no request reached the proxy, so the client used no node, or a live one; it must take its URL from \
    RPC_URL, from another variable of the project, or from foundry.toml";

/// How to start a [`TestEnvironment`].
#[derive(Debug, Clone)]
pub struct Setup {
    /// The chain that the test talks to.
    pub chain: Chain,
    /// Where the answers come from.
    pub mode: Mode,
    /// The cassette to replay or record. In fork mode, the fork starts from it if it exists.
    pub cassette: Option<PathBuf>,
    /// Whether a recording adds to the cassette or replaces it.
    pub record_mode: RecordMode,
    /// Whether other tests record to the cassette too. A shared cassette is always appended to, and
    /// refuses calls that change state.
    pub shares_cassette: bool,
    /// The service to ask in record and live mode.
    pub upstream: Upstream,
    /// The genesis file of a chain whose rules are not built in.
    pub genesis: Option<PathBuf>,
    /// The endpoints of a command, which take the place of the upstream.
    pub routes: Option<Routes>,
    /// The answers in mock mode.
    pub stubs: Vec<Stub>,
    /// How to start the node in fork mode.
    pub fork: ForkSettings,
    /// Whether fork mode records the fork's requests to the cassette.
    pub records_fork: bool,
    /// The pool of live transports, which tests may share.
    pub upstreams: Upstreams,
}

impl Setup {
    /// Creates a setup in the mode that `CHAINTAPE_MODE` names, or else in fixture mode.
    pub fn new(chain: Chain) -> Result<Self, TestError> {
        Ok(Self::in_mode(
            chain,
            Mode::from_env()
                .map_err(TestError::input)?
                .unwrap_or(Mode::Fixture),
        ))
    }

    /// Creates a setup in this mode, whatever the environment says.
    pub fn in_mode(chain: Chain, mode: Mode) -> Self {
        Self {
            chain,
            mode,
            cassette: None,
            record_mode: RecordMode::default(),
            shares_cassette: false,
            upstream: Upstream::default(),
            genesis: None,
            routes: None,
            stubs: Vec::new(),
            fork: ForkSettings::default(),
            records_fork: false,
            upstreams: Upstreams::default(),
        }
    }

    /// Sets the cassette.
    pub fn cassette(self, path: impl Into<PathBuf>) -> Self {
        Self {
            cassette: Some(path.into()),
            ..self
        }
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
    /// The chain that the test talks to.
    pub chain: Chain,
    /// Where the answers come from.
    pub mode: Mode,
    connection: Connection,
    /// The record mode that the test asked for, if it shares its cassette.
    sharing: Option<RecordMode>,
    proxy: Option<VcrProxy>,
    mock: Option<MockService>,
    fork: Option<(Box<dyn LocalForkManager>, Arc<dyn Transport>)>,
}

impl TestEnvironment {
    /// Opens the cassette, the service or the stubs, as the mode says.
    pub async fn start(setup: &Setup) -> Result<Self, TestError> {
        let genesis = setup
            .genesis
            .as_deref()
            .map(Genesis::load)
            .transpose()
            .map_err(TestError::input)?;
        let nodes = || match &setup.routes {
            Some(routes) => routes.nodes(&setup.upstreams),
            None => Ok(Nodes::of(&setup.upstreams.connect(&setup.upstream)?, &None)),
        };
        let record_mode = if setup.shares_cassette {
            RecordMode::Append
        } else {
            setup.record_mode
        };
        let mut mock = None;
        let opened = match (setup.mode, setup.cassette.clone()) {
            (Mode::Fork, Some(cassette)) if setup.records_fork => {
                Connection::record(nodes()?, &cassette, record_mode).await
            }
            (Mode::Fork, Some(cassette)) if cassette.exists() => {
                Source::Fixture { cassette }.open().await
            }
            (Mode::Fixture, Some(cassette)) => Source::Fixture { cassette }.open().await,
            (Mode::Fixture, None) => {
                return Err(TestError::Input(
                    "fixture mode needs a `cassette`; name one, or set `mode = \"live\"`".into(),
                ));
            }
            (Mode::Record, Some(cassette)) => {
                Connection::record(nodes()?, &cassette, record_mode).await
            }
            (Mode::Record | Mode::Live | Mode::Fork, _) => Ok(Connection::live(nodes()?)),
            (Mode::Mock, _) => {
                let url = mock
                    .insert(MockService::start(setup.stubs.clone()).await)
                    .server
                    .as_ref()
                    .map(MockServer::uri);
                Ok(Connection::live(Nodes::of(
                    &Upstreams::default().connect(&Upstream {
                        url,
                        ..Upstream::default()
                    })?,
                    &None,
                )))
            }
        };
        let connection = opened.map_err(|error| match error {
            CassetteError::Missing(_) => TestError::Incomplete(format!("{error}; {HOW_TO_RECORD}")),
            CassetteError::Unconfirmed { .. } => TestError::incomplete(error),
            error => TestError::Input(error.to_string()),
        })?;
        let connection = connection.with_genesis(genesis);
        let sharing = setup.shares_cassette.then_some(setup.record_mode);
        let mut environment = Self {
            chain: setup.chain,
            mode: setup.mode,
            connection,
            sharing,
            proxy: None,
            mock,
            fork: None,
        };
        if setup.mode == Mode::Fork
            && let Err(error) = environment.start_fork(&setup.fork).await
        {
            // A request that went unanswered explains the failure better than the node's exit does.
            return Err(environment.end(false).await.err().unwrap_or(error));
        }
        Ok(environment)
    }

    /// Starts a fork of the same upstream, in place of any that is running. A missing program skips the test.
    pub(crate) async fn start_fork(&mut self, settings: &ForkSettings) -> Result<(), TestError> {
        self.stop_fork().await;
        let manager = settings
            .start(self.chain, &self.rpc_url().await?)
            .await
            .map_err(|error| match error {
                ForkError::Missing { .. } => TestError::Skipped(error.to_string()),
                ForkError::Unsupported(_) => TestError::input(error),
                _ => TestError::incomplete(error),
            })?;
        let client = connect_locally(manager.rpc_url()).map_err(TestError::incomplete)?;
        self.fork = Some((manager, client));
        Ok(())
    }

    async fn stop_fork(&mut self) {
        if let Some((mut manager, _)) = self.fork.take() {
            manager.stop().await;
        }
    }

    /// Returns the running fork. In any other mode the error skips the test.
    pub fn fork_manager(&self) -> Result<&dyn LocalForkManager, TestError> {
        self.fork
            .as_ref()
            .map(|(manager, _)| &**manager)
            .ok_or_else(|| TestError::Skipped("it needs fork mode".into()))
    }

    /// Returns a transport to the fork if there is one, and else to the [upstream](Self::upstream).
    pub fn client(&self) -> Arc<dyn Transport> {
        self.fork
            .as_ref()
            .map_or_else(|| self.upstream(), |(_, client)| client.clone())
    }

    /// Returns a transport to the cassette, service or stubs. A request that they cannot answer
    /// makes [`finish`](Self::finish) fail.
    pub fn upstream(&self) -> Arc<dyn Transport> {
        Arc::new(self.connection.watched())
    }

    /// Returns the upstream's EVM history. Its failures go to its caller, not to
    /// [`finish`](Self::finish).
    pub fn history(&self) -> History {
        self.connection.history()
    }

    /// Whether the cassette has lacked a part of history that was needed.
    pub(crate) fn has_missed_history(&self) -> bool {
        self.connection.miss().is_some()
    }

    /// Returns a loopback URL that serves the [client](Self::client), for another library or
    /// program. The URL holds no API key.
    pub async fn rpc_url(&mut self) -> Result<String, TestError> {
        if let Some((manager, _)) = &self.fork {
            return Ok(manager.rpc_url().into());
        }
        // Not through the proxy, which would retry a stubbed fault.
        if let Some(server) = self.mock_server() {
            return Ok(server.uri());
        }
        let proxy = match self.proxy.take() {
            Some(proxy) => proxy,
            None => VcrProxy::serve(self.connection.watched(), 0)
                .await
                .map_err(TestError::incomplete)?,
        };
        Ok(self.proxy.insert(proxy).url().to_owned())
    }

    /// Returns the variables that point a command with these routes at the client.
    pub(crate) async fn variables(
        &mut self,
        routes: &Routes,
    ) -> Result<BTreeMap<String, String>, TestError> {
        let url = self.rpc_url().await?;
        Ok(match self.mode {
            Mode::Fork | Mode::Mock => client_environment(&url)
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            _ => routes.environment(&self.connection.watched(), &url),
        })
    }

    /// Returns the server of mock mode, on which more mocks can be mounted.
    pub fn mock_server(&self) -> Option<&MockServer> {
        self.mock.as_ref()?.server.as_ref()
    }

    /// Ends a test that passed. It fails if a request went unanswered, and otherwise writes a recording.
    pub async fn finish(self) -> Result<(), TestError> {
        self.end(true).await
    }

    pub(crate) async fn end(mut self, has_passed: bool) -> Result<(), TestError> {
        self.stop_fork().await;
        let vcr = self.connection.watched();
        let is_bypassed = self.proxy.is_some()
            && self.mode != Mode::Fork
            && (vcr.player().is_some() || self.connection.has_recorded_nothing())
            && !vcr.was_asked();
        let shared = vcr.recorder().filter(|_| self.sharing.is_some());
        let clash = shared.is_some_and(Recorder::has_changed_state).then(|| {
            "it sends a call with an effect, so its answers would replace another test's; give it a cassette of its own".into()
        });
        // Otherwise the next recording would continue from these answers, and fail again.
        if shared.is_some()
            && (clash.is_some() || (!has_passed && self.sharing == Some(RecordMode::Replace)))
        {
            self.connection.discard().map_err(TestError::incomplete)?;
        }
        match self.proxy.take() {
            Some(proxy) if has_passed => drop(proxy.stop().await),
            Some(proxy) => proxy.abandon(),
            None => {}
        }
        let hint = match (self.connection.watched().player(), self.mode) {
            (None, _) => String::new(),
            (_, Mode::Fork) => "\nrecord it with `--mode fork --record-forks`".into(),
            _ => format!("\n{HOW_TO_RECORD}"),
        };
        let unanswered = self
            .connection
            .watched()
            .check()
            .err()
            .map(|error| format!("{error}{hint}"));
        let unstubbed = self
            .mock
            .as_ref()
            .and_then(MockService::first_unstubbed)
            .map(|request| format!("no stub answers {request}"));
        let problem = unanswered
            .or(unstubbed)
            .or(clash)
            .map(TestError::Incomplete);
        let problem = problem
            .or((is_bypassed && has_passed).then(|| TestError::NothingChecked(BYPASSED.into())));
        self.connection
            .close(Completeness::whole_if(has_passed && problem.is_none()))
            .map_err(TestError::incomplete)?;
        problem.map_or(Ok(()), Err)
    }
}
