//! Where a run's answers come from.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use chaintape_backtest::{Conclusion, Coverage, GapCause};
use chaintape_core::{EvmHistory, HttpRequest, HttpResponse, RpcCall, RpcResult, Transport, TransportError};
use chaintape_fetchers::RpcHistory;
use chaintape_vcr::{CassetteError, LiveTransport, Player, RecordMode, Recorder, Vcr};

/// Where a run's answers come from.
#[derive(Debug, Clone)]
pub enum Source {
    /// A cassette, with no connection.
    Fixture {
        /// The file.
        cassette: PathBuf,
    },
    /// A service, recorded to a cassette.
    Record {
        /// The service.
        upstream: Arc<LiveTransport>,
        /// Another service, for the requests that are not JSON-RPC.
        explorer: Option<Arc<LiveTransport>>,
        /// The file.
        cassette: PathBuf,
        /// Whether to add to it or replace it.
        mode: RecordMode,
    },
    /// A service.
    Live {
        /// The service.
        upstream: Arc<LiveTransport>,
        /// Another service, for the requests that are not JSON-RPC.
        explorer: Option<Arc<LiveTransport>>,
    },
}

/// An open [`Source`].
#[derive(Debug)]
pub struct Connection(Vcr);

/// What became of a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recording {
    /// The cassette was written.
    Written {
        /// The file.
        cassette: PathBuf,
        /// The requests in it.
        requests: usize,
    },
    /// The run failed, so the cassette is as it was. What was fetched can be continued.
    Abandoned {
        /// The file.
        cassette: PathBuf,
    },
}

impl Source {
    /// Loads or locks the cassette, if there is one.
    pub async fn open(&self) -> Result<Connection, CassetteError> {
        Ok(Connection(match self {
            Self::Fixture { cassette } => Player::open(cassette)?.into(),
            Self::Live { upstream, explorer } => Vcr::over(Arc::new(Services::of(upstream, explorer))),
            Self::Record { upstream, explorer, cassette, mode } => {
                let services = Services::of(upstream, explorer);
                let mut secrets = services.node.endpoint().secrets();
                secrets.extend(&services.rest.endpoint().secrets());
                Recorder::start_over(Arc::new(services), secrets, cassette, *mode).await?.into()
            }
        }))
    }
}

/// A node and an explorer as one transport, so that one cassette holds both.
#[derive(Debug)]
struct Services {
    node: Arc<LiveTransport>,
    rest: Arc<LiveTransport>,
}

impl Services {
    fn of(node: &Arc<LiveTransport>, explorer: &Option<Arc<LiveTransport>>) -> Self {
        Self { node: node.clone(), rest: explorer.as_ref().unwrap_or(node).clone() }
    }
}

#[async_trait]
impl Transport for Services {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        self.node.batch(calls).await
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        self.rest.http(request).await
    }
}

impl Connection {
    /// Whether closing it successfully would replace a file.
    pub fn would_replace(&self) -> bool {
        self.0.recorder().is_some_and(Recorder::would_replace)
    }

    /// The transport, for a caller that reports its own failures.
    pub fn transport(&self) -> Arc<dyn Transport> {
        self.0.transport()
    }

    /// The same, remembering what it could not answer.
    pub fn watched(&self) -> Vcr {
        self.0.clone()
    }

    /// The EVM history behind it.
    pub fn history(&self) -> Arc<dyn EvmHistory> {
        Arc::new(RpcHistory::new(self.transport()))
    }

    /// Ends a recording: the cassette is written only if the run succeeded.
    pub fn close(self, succeeded: bool) -> Result<Option<Recording>, CassetteError> {
        let Some(recorder) = self.0.recorder() else { return Ok(None) };
        let cassette = recorder.path().to_owned();
        if !succeeded {
            recorder.abandon();
            return Ok(Some(Recording::Abandoned { cassette }));
        }
        Ok(Some(Recording::Written { cassette, requests: recorder.finish()? }))
    }

    /// Ends the recording of a replay or backtest.
    ///
    /// One that checked nothing, or is incomplete although the node answered, is worth keeping to look into. But it
    /// never replaces a file.
    pub fn close_after(
        self,
        coverage: &Coverage,
        is_complete: bool,
        conclusion: Conclusion,
    ) -> Result<Option<Recording>, CassetteError> {
        let node_answered =
            coverage.gaps.iter().all(|gap| matches!(gap.cause, GapCause::Diverged | GapCause::Unsupported));
        let loses_nothing = !self.would_replace();
        self.close((is_complete && conclusion != Conclusion::NothingChecked) || (node_answered && loses_nothing))
    }
}

/// The variables that point a client at a proxy.
pub fn client_environment(url: &str) -> [(&'static str, &str); 3] {
    // What Foundry took from its own cache would be missing from the cassette.
    [("RPC_URL", url), ("ETH_RPC_URL", url), ("FOUNDRY_NO_STORAGE_CACHING", "true")]
}

/// What a client's command needs besides. What Anvil takes from its own cache would be missing from the cassette, and no
/// variable turns that off.
pub fn client_argument(command: &[impl AsRef<OsStr>]) -> Option<&'static str> {
    const NO_CACHE: &str = "--no-storage-caching";
    let (program, arguments) = command.split_first()?;
    let has = |flag: &str| arguments.iter().any(|argument| argument.as_ref().to_string_lossy().starts_with(flag));
    let forks = Path::new(program).ends_with("anvil") && ["--fork-url", "--rpc-url", "-f"].into_iter().any(has);
    (forks && !has(NO_CACHE)).then_some(NO_CACHE)
}
