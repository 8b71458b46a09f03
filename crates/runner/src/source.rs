//! Where a run's answers come from.

use std::{path::PathBuf, sync::Arc};

use chaintape_backtest::{Conclusion, Coverage, GapCause};
use chaintape_core::{EvmHistory, Transport};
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
        /// The file.
        cassette: PathBuf,
        /// Whether to add to it or replace it.
        mode: RecordMode,
    },
    /// A service.
    Live {
        /// The service.
        upstream: Arc<LiveTransport>,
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
            Self::Live { upstream } => Vcr::over(upstream.clone()),
            Self::Record { upstream, cassette, mode } => {
                Recorder::start(upstream.clone(), cassette, *mode).await?.into()
            }
        }))
    }
}

impl Connection {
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
        let loses_nothing = self.0.recorder().is_some_and(|recorder| !recorder.would_replace());
        self.close((is_complete && conclusion != Conclusion::NothingChecked) || (node_answered && loses_nothing))
    }
}

/// The variables that point a client at a proxy.
pub fn client_environment(url: &str) -> [(&'static str, &str); 3] {
    // What Foundry took from its own cache would be missing from the cassette.
    [("RPC_URL", url), ("ETH_RPC_URL", url), ("FOUNDRY_NO_STORAGE_CACHING", "true")]
}
