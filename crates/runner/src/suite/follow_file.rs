//! The state file of `backtest --follow`, from which the same command resumes after it is killed.

use std::{
    collections::VecDeque,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use chaintape_backtest::FollowState;
use chaintape_core::fs::{FileError, folder_of, read_text, write_atomically};
use chaintape_history::{History, HistoryError};
use serde::{Deserialize, Serialize};

use crate::{LoadedBacktest, suite::inputs::digest};

const FORMAT: &str = "chaintape-follow";
const VERSION: u32 = 1;

/// The state of a follower that must survive a restart.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Following {
    /// The blocks that it has checked, and the findings that it has reported.
    pub state: FollowState,
    /// The alerts that are not delivered yet, oldest first.
    pub alerts: VecDeque<String>,
}

#[derive(Serialize, Deserialize)]
struct Content<T> {
    format: String,
    version: u32,
    identity: String,
    following: T,
}

/// A follower's state file, which is locked for as long as this value lives.
#[derive(Debug)]
pub struct FollowFile {
    path: PathBuf,
    identity: String,
    _lock: File,
}

impl FollowFile {
    /// Returns an id that is equal for the same checks, range and chain.
    ///
    /// Its first half covers only the target and the chain. Dev chains often share a chain id, so
    /// the hash of the first block is included.
    pub async fn identity(
        backtest: &LoadedBacktest,
        history: &History,
    ) -> Result<String, HistoryError> {
        let first = match history.header(0, None).await {
            Err(HistoryError::NoSuchBlock(_)) => None,
            header => Some(header?.hash),
        };
        let subject = digest(format!(
            "{} {} {first:?}",
            backtest.target(),
            history.chain_id().await?
        ));
        Ok(format!(
            "{subject}-{}",
            digest(format!("{} {}", backtest.digest(), backtest.range))
        ))
    }

    /// Returns the most advanced state among the stopped followers of the same target and chain,
    /// whose files are in the same folder.
    pub fn predecessor(&self) -> Option<FollowState> {
        let start = format!("follow-{}-", self.identity.split('-').next()?);
        let read = |path: PathBuf| {
            path.file_name()?.to_str()?.strip_prefix(&start)?;
            File::open(path.with_added_extension("lock"))
                .ok()?
                .try_lock()
                .ok()?;
            Some(
                serde_json::from_str::<Content<Following>>(&read_text(&path).ok()?)
                    .ok()?
                    .following
                    .state,
            )
        };
        let files = fs::read_dir(folder_of(&self.path)).ok()?.flatten();
        files
            .filter_map(|file| read(file.path()))
            .filter(FollowState::is_live)
            .max_by_key(FollowState::next_block)
    }

    /// Locks the file at `path`, or else one in the `.chaintape` folder of `root`, and reads it if
    /// it exists.
    pub fn open(
        path: Option<&Path>,
        root: &Path,
        identity: String,
    ) -> Result<(Self, Option<Following>), FileError> {
        let own_folder = root.join(".chaintape");
        let file = path.map_or_else(
            || own_folder.join(format!("follow-{identity}.json")),
            Path::to_owned,
        );
        let error = FileError::on("use", &file);
        let refuse = io::Error::other;
        fs::create_dir_all(folder_of(&file)).map_err(&error)?;
        if path.is_none() {
            fs::write(own_folder.join(".gitignore"), "*\n").map_err(&error)?;
        }
        let lock = File::options()
            .append(true)
            .create(true)
            .open(file.with_added_extension("lock"))
            .map_err(&error)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => error(refuse("another chaintape is following with it")),
            TryLockError::Error(cause) => error(cause),
        })?;
        let read = |text: String| match serde_json::from_str::<Content<serde_json::Value>>(&text) {
            Ok(content) if content.format != FORMAT => {
                Err("it is a file of another kind; give a new name")
            }
            Ok(content) if content.version != VERSION => {
                Err("it is of a later version; upgrade chaintape")
            }
            Ok(content) if content.identity != identity => Err(
                "it is of other checks, another range or another chain; give a new name, and a --from-block that skips nothing",
            ),
            Ok(content) => Following::deserialize(content.following)
                .map_err(|_| "it is damaged; delete it to start again"),
            Err(_) => Err(
                "it is damaged, or a file of another kind; give a new name, or delete it to start again",
            ),
        };
        let saved = file
            .exists()
            .then(|| read(read_text(&file)?).map_err(|cause| error(refuse(cause))))
            .transpose()?;
        Ok((
            Self {
                path: file,
                identity,
                _lock: lock,
            },
            saved,
        ))
    }

    /// The path of the file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the file, atomically.
    pub fn save(&self, following: &Following) -> Result<(), FileError> {
        let content = Content {
            format: FORMAT.into(),
            version: VERSION,
            identity: self.identity.clone(),
            following,
        };
        write_atomically(&self.path, |out| Ok(serde_json::to_writer(out, &content)?))
    }
}
