//! Opens and saves a cassette file, which holds both the traffic of `chaintape-vcr` and the typed
//! history of `chaintape-history`.
//!
//! A file with traffic alone has version 1. A file with history has version 2, and keeps its
//! traffic among its records.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_core::fs::FileError;
use chaintape_history::{self as history, Anchors, HistoryError, HistorySource, Version1};
use chaintape_vcr::{Cassette, CassetteError, RecordMode};
use futures::future::join_all;

/// What a cassette file holds.
#[derive(Debug)]
pub struct CassetteFile {
    /// The recorded requests, with their responses.
    pub traffic: Cassette,
    /// Typed history, if the file is of version 2.
    pub history: Option<Arc<history::Cassette>>,
}

pub(crate) fn file_error(error: history::CassetteError) -> CassetteError {
    match error {
        history::CassetteError::File(error) => error.into(),
        history::CassetteError::Invalid { path, cause } => CassetteError::Invalid { path, cause },
    }
}

/// The history and the traffic of a file, if it is of version 2.
fn open_with_history(path: &Path) -> Result<Option<(history::Cassette, Cassette)>, CassetteError> {
    let Some(history) = history::Cassette::open(path).map_err(file_error)? else {
        return Ok(None);
    };
    let traffic = Cassette::from_interactions(path, history.traffic())?;
    Ok(Some((history, traffic)))
}

impl CassetteFile {
    /// Opens a file of either version.
    pub fn open(path: &Path) -> Result<Self, CassetteError> {
        Ok(match open_with_history(path)? {
            Some((history, traffic)) => Self {
                traffic,
                history: Some(Arc::new(history)),
            },
            None => Self {
                traffic: Cassette::load(path)?,
                history: None,
            },
        })
    }

    /// Opens a file as [`open`](Self::open) does, and verifies all of its checksums at once.
    pub fn open_checked(path: &Path) -> Result<Self, CassetteError> {
        let file = Self::open(path)?;
        file.history
            .iter()
            .try_for_each(|history| history.check_checksums())
            .map_err(file_error)?;
        Ok(file)
    }
}

/// Builds typed history from the JSON-RPC calls in a version 1 file.
pub(crate) fn history_in(
    path: &Path,
    traffic: &Cassette,
) -> Result<history::Cassette, CassetteError> {
    let mut reader = Version1::new(path);
    let unreadable = FileError::on("read", path);
    for call in traffic.calls().map_err(&unreadable)? {
        reader
            .add(&call.map_err(&unreadable)?, &|call| traffic.result_of(call))
            .map_err(file_error)?;
    }
    reader.finish().map_err(file_error)
}

/// Writes the traffic to `path`, with the history if there is any. Returns the number of blocks in the file.
pub(crate) fn save(
    path: &Path,
    traffic: &Cassette,
    history: Option<&history::Cassette>,
) -> Result<usize, CassetteError> {
    let Some(history) = history else {
        return traffic.save(path).map(|()| 0);
    };
    let interactions = traffic
        .interactions()
        .map_err(FileError::on("write", path))?;
    history
        .save(interactions.map(|line| line?.parse().map_err(io::Error::from)))
        .map_err(file_error)
}

/// The history side of a recording.
#[derive(Debug)]
pub(crate) struct HistoryRecording {
    pub(crate) cassette: Arc<history::Cassette>,
    /// Whether the file has history that must stay, even if this run adds none.
    keeps_history: bool,
}

impl HistoryRecording {
    /// Starts recording to `path`, which the caller has locked. Also returns the file's existing
    /// traffic.
    pub(crate) fn start(path: &Path, mode: RecordMode) -> Result<(Self, Cassette), CassetteError> {
        let appends = mode == RecordMode::Append;
        let (history, traffic) = match open_with_history(path) {
            Ok(Some((history, traffic))) => (Some(history), traffic),
            Err(error) if appends => return Err(error),
            Ok(None) | Err(_) => (None, mode.earlier(path)?),
        };
        let keeps_history = appends && history.is_some();
        let cassette = match history {
            _ if !appends => history::Cassette::empty(path),
            Some(history) => history,
            None => history_in(path, &traffic)?,
        };
        Ok((
            Self {
                cassette: Arc::new(cassette.record(appends).map_err(file_error)?),
                keeps_history,
            },
            traffic,
        ))
    }

    /// The history to write, unless the file is to hold traffic alone.
    pub(crate) fn to_save(&self) -> Option<&history::Cassette> {
        (self.keeps_history || self.cassette.has_additions()).then_some(&self.cassette)
    }

    /// Fails if the cassette's blocks are not on the node's chain. An unfinished recording of
    /// another chain is dropped instead.
    pub(crate) async fn check_node(&self, node: &dyn HistorySource) -> Result<(), CassetteError> {
        self.check(node, self.cassette.anchors()).await?;
        match self.check(node, self.cassette.unfinished_anchors()).await {
            Err(CassetteError::WrongChain { .. } | CassetteError::OtherHistory { .. }) => {
                tracing::warn!(
                    "the unfinished recording has blocks that the node does not, so it is not continued"
                );
                self.cassette.restart();
                Ok(())
            }
            checked => checked,
        }
    }

    async fn check(
        &self,
        node: &dyn HistorySource,
        anchors: Result<Anchors, HistoryError>,
    ) -> Result<(), CassetteError> {
        let path = || PathBuf::from(self.cassette.path());
        let unconfirmed = |error: HistoryError| CassetteError::Unconfirmed {
            path: path(),
            cause: error.to_string(),
        };
        let Anchors { chain_id, blocks } = anchors.map_err(|error| CassetteError::Invalid {
            path: path(),
            cause: error.to_string(),
        })?;
        if let Some(recorded) = chain_id
            && let live = node.chain_id().await.map_err(unconfirmed)?
            && live != recorded
        {
            return Err(CassetteError::WrongChain {
                path: path(),
                recorded: recorded.to_string(),
                live: live.to_string(),
            });
        }
        let headers = join_all(blocks.iter().map(|block| node.header(block.number))).await;
        blocks
            .iter()
            .zip(headers)
            .try_for_each(|(block, header)| match header {
                Ok(header) if header.hash == block.hash => Ok(()),
                Ok(_) | Err(HistoryError::NoSuchBlock(_)) => Err(CassetteError::OtherHistory {
                    path: path(),
                    block: block.number,
                }),
                Err(error) => Err(unconfirmed(error)),
            })
    }
}
