//! Where a run's answers come from, and what becomes of its recording.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use alloy_primitives::map::AddressMap;
#[cfg(feature = "suite")]
use chaintape_backtest::{Conclusion, Coverage, GapCause};
use chaintape_contracts::Interface;
use chaintape_core::{Outcome, Transport};
use chaintape_history::{self as history, Genesis, History, HistoryError, Node};
use chaintape_vcr::{
    CassetteError, CassetteLock, LiveTransport, Player, RecordMode, Recorder, Vcr,
};
use parking_lot::Mutex;

use crate::{
    CacheSettings, CassetteFile, Nodes,
    environment::cassette::{HistoryRecording, file_error, history_in, save},
};

/// Where a run's answers come from.
#[derive(Debug, Clone)]
pub enum Source {
    /// A cassette answers, and no connection is opened.
    Fixture {
        /// The cassette to replay.
        cassette: PathBuf,
    },
    /// A service answers, and is recorded to a cassette.
    Record {
        /// The service to ask.
        upstream: Arc<LiveTransport>,
        /// Another service, for the requests that are not JSON-RPC.
        explorer: Option<Arc<LiveTransport>>,
        /// The cassette to write.
        cassette: PathBuf,
        /// Whether to add to the cassette or replace it.
        mode: RecordMode,
    },
    /// A service answers.
    Live {
        /// The service to ask.
        upstream: Arc<LiveTransport>,
        /// Another service, for the requests that are not JSON-RPC.
        explorer: Option<Arc<LiveTransport>>,
        /// The cache that keeps history from one run to the next.
        cache: Option<CacheSettings>,
    },
}

/// An open [`Source`]: one transport for traffic, and one history.
#[derive(Debug)]
pub struct Connection {
    abis: Arc<Mutex<AddressMap<Option<Interface>>>>,
    vcr: Vcr,
    /// The history. A version 1 cassette is converted only when a run asks for it.
    history: OnceLock<History>,
    cassette: Option<PathBuf>,
    /// The history of a file that is replayed.
    stored: Option<Arc<history::Cassette>>,
    recording: Option<HistoryRecording>,
}

/// Whether a run got all the answers that it needs. This decides what becomes of its recording.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    /// The run got every answer, so the cassette is written, even if a check failed.
    Whole,
    /// The service answered, but the run stopped early or checked nothing. The cassette helps to
    /// find out why, so it is written unless it would replace a file.
    Partial,
    /// An answer is missing, so the cassette stays as it was.
    Broken,
}

impl Completeness {
    /// Returns `Whole` for a run that succeeded, and `Broken` for any other.
    pub fn whole_if(has_succeeded: bool) -> Self {
        if has_succeeded {
            Self::Whole
        } else {
            Self::Broken
        }
    }

    /// Returns the completeness of a replay or a backtest.
    #[cfg(feature = "suite")]
    pub fn of_replay(coverage: &Coverage, is_complete: bool, conclusion: Conclusion) -> Self {
        if is_complete && conclusion != Conclusion::NothingChecked {
            Self::Whole
        } else if coverage
            .gaps
            .iter()
            .all(|gap| matches!(gap.cause, GapCause::Diverged | GapCause::Unsupported))
        {
            Self::Partial
        } else {
            Self::Broken
        }
    }

    /// Returns the completeness of scenarios or protocol tests, each of which stops at its first
    /// failure.
    pub fn of_outcomes(outcomes: impl IntoIterator<Item = Outcome>) -> Self {
        let of = |outcome| match outcome {
            Outcome::Passed | Outcome::Flaky => Self::Whole,
            Outcome::Error | Outcome::ReplayFailed => Self::Broken,
            Outcome::Skipped
            | Outcome::NothingChecked
            | Outcome::Invalid
            | Outcome::Failed
            | Outcome::Broken => Self::Partial,
        };
        outcomes.into_iter().map(of).max().unwrap_or(Self::Partial)
    }
}

/// What became of a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recording {
    /// The cassette was written.
    Written {
        /// The path of the cassette.
        cassette: PathBuf,
        /// The number of blocks in it.
        blocks: usize,
        /// The number of requests in it.
        requests: usize,
    },
    /// The cassette is as it was. What was fetched can be continued.
    Abandoned {
        /// The path of the cassette.
        cassette: PathBuf,
    },
}

impl Source {
    /// Loads or locks the cassette, if there is one, and opens the cache.
    pub async fn open(&self) -> Result<Connection, CassetteError> {
        match self {
            Self::Fixture { cassette } => {
                let CassetteFile { traffic, history } = CassetteFile::open(cassette)?;
                let connection = Connection::new(
                    Player::new(cassette, traffic).into(),
                    history.clone().map(History::offline),
                );
                Ok(Connection {
                    cassette: Some(cassette.clone()),
                    stored: history,
                    ..connection
                })
            }
            Self::Live {
                upstream,
                explorer,
                cache,
            } => {
                let node = Arc::new(Node::new(upstream.clone()));
                let history = match cache {
                    None => History::live(node),
                    Some(cache) => cache.history(node).await,
                };
                Ok(Connection::new(
                    Vcr::over(Arc::new(Nodes::of(upstream, explorer))),
                    Some(history),
                ))
            }
            Self::Record {
                upstream,
                explorer,
                cassette,
                mode,
            } => Connection::record(Nodes::of(upstream, explorer), cassette, *mode).await,
        }
    }
}

impl Connection {
    /// Starts recording these services to a cassette. History comes from the service with the empty
    /// name.
    pub async fn record(
        nodes: Nodes,
        cassette: &Path,
        mode: RecordMode,
    ) -> Result<Self, CassetteError> {
        let lock = CassetteLock::take(cassette)?;
        let (recording, traffic) = HistoryRecording::start(cassette, mode)?;
        let traffic = Arc::new(traffic);
        let live = Arc::new(nodes.for_forks(&traffic));
        let recorder =
            Recorder::start_with(live, nodes.secrets.clone(), lock, traffic, mode).await?;
        let node = Arc::new(Node::new(Arc::new(nodes)));
        recording.check_node(&*node).await?;
        let connection = Self::new(
            recorder.into(),
            Some(History::recording(node, recording.cassette.clone())),
        );
        Ok(Self {
            cassette: Some(cassette.into()),
            recording: Some(recording),
            ..connection
        })
    }

    /// Connects to these services, with no cassette.
    pub(crate) fn live(nodes: Nodes) -> Self {
        let nodes = Arc::new(nodes);
        Self::new(
            Vcr::over(nodes.clone()),
            Some(History::live(Arc::new(Node::new(nodes)))),
        )
    }

    fn new(vcr: Vcr, history: Option<History>) -> Self {
        Self {
            abis: Arc::default(),
            vcr,
            history: history.map(OnceLock::from).unwrap_or_default(),
            cassette: None,
            stored: None,
            recording: None,
        }
    }

    /// Sets the chain's rules. They override those in a cassette, and a recording keeps them.
    pub fn with_genesis(self, genesis: Option<Genesis>) -> Self {
        if genesis.is_some() {
            self.history().with_genesis(genesis);
        }
        self
    }

    /// The transport, for a caller that reports its own failures.
    pub fn transport(&self) -> Arc<dyn Transport> {
        self.vcr.transport()
    }

    /// Returns the connection's explorer as a source of ABIs.
    #[cfg(feature = "suite")]
    pub fn abi_service(&self, provider: chaintape_fetchers::Provider) -> crate::AbiService {
        crate::AbiService {
            provider,
            transport: self.transport(),
            answers: self.abis.clone(),
        }
    }

    /// Returns the transport in a form that remembers the requests that it could not answer.
    pub fn watched(&self) -> Vcr {
        self.vcr.clone()
    }

    /// Returns the connection's EVM history.
    pub fn history(&self) -> History {
        let from_traffic = || {
            let path = self.cassette.as_deref().unwrap_or(Path::new(""));
            let cassette = self
                .vcr
                .player()
                .map(|player| history_in(path, player.cassette()));
            let cassette =
                cassette.and_then(|read| read.inspect_err(|error| tracing::error!("{error}")).ok());
            History::offline(Arc::new(
                cassette.unwrap_or_else(|| history::Cassette::empty(path)),
            ))
        };
        self.history.get_or_init(from_traffic).clone()
    }

    /// The first part of history that was needed and that the cassette lacked.
    pub fn miss(&self) -> Option<&HistoryError> {
        self.history.get()?.first_miss()
    }

    /// Whether this is a recording to which nothing has been added.
    pub fn has_recorded_nothing(&self) -> bool {
        self.vcr.recorder().is_some_and(Recorder::is_empty)
            && self
                .recording
                .as_ref()
                .is_some_and(|history| !history.cassette.has_additions())
    }

    /// Rewrites a replayed cassette with its history, and with only the requests that were used.
    /// The caller must have locked the file before it was opened.
    pub fn prune(&self, _lock: CassetteLock) -> Result<(), CassetteError> {
        let Some((player, path)) = self.vcr.player().zip(self.cassette.as_ref()) else {
            return Ok(());
        };
        self.stored
            .iter()
            .try_for_each(|history| history.check_checksums())
            .map_err(file_error)?;
        save(path, &player.pruned()?, self.stored.as_deref()).map(drop)
    }

    /// Ends a recording, and leaves nothing of it to continue.
    pub(crate) fn discard(&self) -> Result<(), CassetteError> {
        self.recording
            .iter()
            .try_for_each(|history| history.cassette.discard())
            .map_err(file_error)?;
        self.vcr.recorder().map_or(Ok(()), Recorder::discard)
    }

    /// Ends a recording, if this is one.
    pub fn close(self, completeness: Completeness) -> Result<Option<Recording>, CassetteError> {
        let Some((recorder, history)) = self.vcr.recorder().zip(self.recording) else {
            return Ok(None);
        };
        let cassette = recorder.path().to_owned();
        if completeness == Completeness::Broken
            || (completeness == Completeness::Partial && recorder.would_replace())
        {
            recorder.abandon();
            return Ok(Some(Recording::Abandoned { cassette }));
        }
        let mut blocks = 0;
        let requests = recorder.finish_with(|traffic| {
            blocks = save(&cassette, traffic, history.to_save())?;
            history.cassette.discard().map_err(file_error)
        })?;
        Ok(Some(Recording::Written {
            cassette,
            blocks,
            requests,
        }))
    }
}
