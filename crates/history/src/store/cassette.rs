//! A cassette, which holds one history in one file.
//!
//! A key is looked up in three layers, whose records are merged: the [packed] file, which is read
//! on demand; the records of a [JSON](json) or version 1 file, which are loaded into a [`Spool`];
//! and a second spool with what the current recording has added. Saving writes all three to a new
//! file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Read, Seek},
    path::{Path, PathBuf},
};

use alloy_primitives::B256;
use chaintape_core::{
    RawJson,
    fs::{FileError, write_atomically},
};
use parking_lot::Mutex;

use super::{
    error::CassetteError,
    json,
    packed::{self, Packed},
    record::{Key, Record, Stored, pack, unpack},
    spool::Spool,
};
use crate::{BlockId, Header, HistoryError};

/// Traffic is stored in parts of this many interactions.
const INTERACTIONS_IN_A_PART: usize = 64;
/// The number of leading bytes that are enough to tell a file's format.
const START_BYTES: u64 = 1024;

/// The history in a cassette file. While it is recorded to, the file changes only in
/// [`save`](Self::save).
#[derive(Debug)]
pub struct Cassette {
    path: PathBuf,
    packed: Option<Packed>,
    /// The records of a file that is not packed.
    loaded: Mutex<Spool>,
    /// The blocks of a JSON file that do not match their checksums. They are reported when they are
    /// read, since their proofs may say better what is wrong.
    altered: BTreeSet<u64>,
    /// The blocks of a version 1 file whose transactions and receipts do not fit together.
    pub(super) defects: BTreeMap<u64, HistoryError>,
    /// The records that this recording, and an unfinished one before it, have added.
    added: Mutex<Spool>,
    failure: Mutex<Option<io::Error>>,
}

/// The chain id and blocks that a node must have before its history is added to a cassette.
#[derive(Debug, Default)]
pub struct Anchors {
    /// The chain's id.
    pub chain_id: Option<u64>,
    /// The blocks that no other stored block names as its parent.
    pub blocks: BTreeSet<BlockId>,
}

impl Anchors {
    fn of(frames: impl Iterator<Item = io::Result<Vec<u8>>>) -> io::Result<Self> {
        let mut anchors = Self::default();
        let mut parents = BTreeSet::new();
        for frame in frames {
            let record = unpack(&frame?)?;
            let header = match &record {
                Record::Header(header) => header,
                Record::Block(block) => &block.header,
                Record::ChainId(id) => {
                    anchors.chain_id = Some(*id);
                    continue;
                }
                _ => continue,
            };
            anchors.blocks.insert(header.id());
            parents.insert(header.parent());
        }
        anchors.blocks.retain(|block| !parents.contains(block));
        Ok(anchors)
    }
}

fn ends_with(path: &Path, ending: &str) -> bool {
    path.as_os_str()
        .as_encoded_bytes()
        .to_ascii_lowercase()
        .ends_with(ending.as_bytes())
}

fn start_of(source: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    // An error is ignored here, since the full read that follows reports it.
    let _ = source.take(START_BYTES).read_to_end(&mut start);
    start
}

impl Cassette {
    /// A cassette with no history yet, to be saved at `path`.
    pub fn empty(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            packed: None,
            loaded: Mutex::new(Spool::new(None)),
            altered: BTreeSet::new(),
            defects: BTreeMap::new(),
            added: Mutex::new(Spool::new(None)),
            failure: Mutex::default(),
        }
    }

    /// Opens the file at `path`. Returns `None` if there is no file, or it is not a cassette of
    /// history. A version 1 cassette holds requests, which `chaintape-vcr` reads and
    /// [`Version1`](crate::Version1) converts to history.
    pub fn open(path: impl AsRef<Path>) -> Result<Option<Self>, CassetteError> {
        let path = path.as_ref();
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(FileError::on("read", path))?,
        };
        Self::read(path, file).map_err(CassetteError::invalid(path))
    }

    fn read(path: &Path, file: File) -> io::Result<Option<Self>> {
        // A pipe can be read only once, and is left to the reader of version 1.
        if !file.metadata()?.is_file() {
            return Ok(None);
        }
        let mut cassette = Self::empty(path);
        let start = start_of(&file);
        if packed::is_packed(&start) {
            cassette.packed = Some(Packed::open(file, &start)?);
            return Ok(Some(cassette));
        }
        let text = || -> io::Result<Box<dyn Read>> {
            (&file).rewind()?;
            Ok(if ends_with(path, ".zst") {
                Box::new(zstd::Decoder::new(&file)?)
            } else {
                Box::new(&file)
            })
        };
        if !json::has_records(&start_of(text()?)) {
            return Ok(None);
        }
        json::read(&mut text()?, &mut |record, is_intact| {
            match record.key() {
                _ if is_intact => {}
                Key::Block(number) | Key::Header(number) => _ = cassette.altered.insert(number),
                _ => {
                    return Err(io::Error::other(format!(
                        "the record of {record} does not match its checksum"
                    )));
                }
            }
            cassette.load(&record)
        })?;
        Ok(Some(cassette))
    }

    pub(super) fn load(&mut self, record: &Record) -> io::Result<()> {
        self.loaded.get_mut().push(record.key(), &pack(record)?)
    }

    /// Starts a recording. New records go to `FILE.history.partial`, so that they survive a kill,
    /// and with `resume` the recording continues from that file. The caller must keep other
    /// recordings off the cassette.
    pub fn record(self, resume: bool) -> Result<Self, CassetteError> {
        self.check_checksums()?;
        let mut partial = fs::canonicalize(&self.path)
            .unwrap_or_else(|_| self.path.clone())
            .into_os_string();
        partial.push(".history.partial");
        let partial = PathBuf::from(partial);
        let added = if resume {
            Spool::resume(&partial).map_err(FileError::on("read", &partial))?
        } else {
            Spool::new(Some(partial))
        };
        Ok(Self {
            added: Mutex::new(added),
            ..self
        })
    }

    /// Verifies the checksums of the whole file. Otherwise a large file is checked only as far as
    /// it is read.
    pub fn check_checksums(&self) -> Result<(), CassetteError> {
        self.packed
            .iter()
            .try_for_each(Packed::check)
            .map_err(CassetteError::invalid(&self.path))?;
        let altered = self
            .altered
            .first()
            .map(|number| format!("block {number} does not match its checksum"));
        altered
            .map_or(Ok(()), Err)
            .map_err(CassetteError::invalid(&self.path))
    }

    /// The path of the cassette's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a recording has added anything.
    pub fn has_additions(&self) -> bool {
        self.added.lock().keys().next().is_some()
    }

    fn damaged(&self, cause: impl ToString) -> HistoryError {
        HistoryError::Damaged {
            cassette: self.path.clone(),
            cause: cause.to_string(),
        }
    }

    fn frames(&self, key: Key) -> io::Result<Vec<Vec<u8>>> {
        let mut frames = Vec::from_iter(
            self.packed
                .as_ref()
                .map_or(Ok(None), |packed| packed.frame(key))?,
        );
        for spool in [&self.loaded, &self.added] {
            frames.extend(spool.lock().frames(key)?);
        }
        Ok(frames)
    }

    fn merged(&self, key: Key) -> io::Result<Option<Record>> {
        let parts = self
            .frames(key)?
            .iter()
            .map(|frame| unpack(frame))
            .collect::<io::Result<Vec<Record>>>()?;
        if parts.iter().any(|part| part.key() != key) {
            return Err(io::Error::other("its index leads to the wrong record"));
        }
        Ok(parts.into_iter().reduce(Record::and))
    }

    pub(crate) fn get(&self, key: Key) -> Result<Option<Record>, HistoryError> {
        self.merged(key).map_err(|error| self.damaged(error))
    }

    pub(crate) fn has(&self, key: Key) -> bool {
        // An unreadable index counts as having the key, so that getting the record reports the
        // damage.
        self.packed
            .as_ref()
            .is_some_and(|packed| !matches!(packed.find(key), Ok(None)))
            || [&self.loaded, &self.added]
                .iter()
                .any(|spool| spool.lock().has(key))
    }

    /// Adds a record, unless it holds nothing new. A write error is reported by
    /// [`save`](Self::save).
    pub(crate) fn put(&self, record: &Record) {
        let key = record.key();
        let add = || {
            let is_known = match key {
                Key::Header(number) => self.has(key) || self.has(Key::Block(number)),
                Key::Idle(_)
                | Key::Steady(_)
                | Key::Holders(_)
                | Key::Landmark(_)
                | Key::Genesis => self
                    .merged(key)?
                    .is_some_and(|known| known.clone().and(record.clone()) == known),
                Key::State(_) | Key::Transfers(..) => false,
                _ => self.has(key),
            };
            if is_known {
                Ok(())
            } else {
                pack(record).and_then(|frame| self.added.lock().push(key, &frame))
            }
        };
        if let Err(error) = add() {
            self.failure.lock().get_or_insert(error);
        }
    }

    /// The result of a block's `proof`, unless the block does not match its checksum.
    pub(crate) fn check_unaltered(
        &self,
        number: u64,
        proof: Result<(), HistoryError>,
    ) -> Result<(), HistoryError> {
        match proof {
            _ if !self.altered.contains(&number) => proof,
            Ok(()) => Err(self.damaged(format!("block {number} does not match its checksum"))),
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    pub(crate) fn header(&self, number: u64) -> Result<Option<Header>, HistoryError> {
        if let Some(Record::Block(block)) = self.get(Key::Block(number))? {
            return Ok(Some(block.header.clone()));
        }
        Ok(
            if let Some(Record::Header(header)) = self.get(Key::Header(number))? {
                Some(*header)
            } else {
                None
            },
        )
    }

    pub(crate) fn stored(&self, number: u64) -> Result<Stored, HistoryError> {
        let mut stored = Stored::default();
        match (self.get(Key::Block(number))?, self.defects.get(&number)) {
            (Some(Record::Block(block)), _) => stored.block = Some(block),
            (_, Some(defect)) => return Err(defect.clone()),
            _ => {}
        }
        if let Some(Record::State { witness, .. }) =
            self.get(Key::State(number.saturating_sub(1)))?
        {
            stored.witness = witness;
        }
        Ok(stored)
    }

    pub(crate) fn locate(&self, hash: B256) -> Result<Option<u64>, HistoryError> {
        let packed = self
            .packed
            .as_ref()
            .map_or(Ok(Vec::new()), |packed| packed.blocks_like(hash));
        let mut keys: Vec<_> = packed
            .map_err(|error| self.damaged(error))?
            .into_iter()
            .map(Key::Block)
            .collect();
        for spool in [&self.loaded, &self.added] {
            keys.extend(
                spool
                    .lock()
                    .keys()
                    .filter(|key| matches!(key, Key::Block(_))),
            );
        }
        for key in keys {
            if let Some(Record::Block(block)) = self.get(key)?
                && block.transactions.iter().any(|(tx, _)| tx.hash == hash)
            {
                return Ok(Some(block.header.number));
            }
        }
        // The transaction may be in a block that could not be read, and that error says more than a
        // miss.
        self.defects.values().next().cloned().map_or(Ok(None), Err)
    }

    /// The keys of the history's records, in order. A header's key is left out if its whole block
    /// is stored.
    fn keys(&self) -> io::Result<Vec<Key>> {
        let mut keys =
            BTreeSet::from_iter(self.packed.as_ref().map_or(Ok(Vec::new()), Packed::keys)?);
        [&self.loaded, &self.added]
            .iter()
            .for_each(|spool| keys.extend(spool.lock().keys()));
        let is_wanted = |key: &Key| match *key {
            Key::Header(number) => !keys.contains(&Key::Block(number)),
            key => !matches!(key, Key::Traffic(_)),
        };
        Ok(keys.iter().copied().filter(is_wanted).collect())
    }

    /// Every record of the history, in file order.
    pub fn records(
        &self,
    ) -> Result<impl Iterator<Item = Result<Record, HistoryError>>, HistoryError> {
        Ok(self
            .keys()
            .map_err(|error| self.damaged(error))?
            .into_iter()
            .filter_map(|key| self.get(key).transpose()))
    }

    /// The recorded requests and responses that the cassette holds beside its history, in order.
    pub fn traffic(&self) -> impl Iterator<Item = Result<RawJson, HistoryError>> {
        (0..)
            .map_while(|part| self.get(Key::Traffic(part)).transpose())
            .flat_map(|part| match part {
                Ok(Record::Traffic { interactions, .. }) => {
                    interactions.into_iter().map(Ok).collect()
                }
                other => Vec::from_iter(other.err().map(Err)),
            })
    }

    /// The file's chain id and its newest block, whose hash commits to all earlier ones.
    pub fn anchors(&self) -> Result<Anchors, HistoryError> {
        let of_file = || {
            let mut keys = self.packed.as_ref().map_or(Ok(Vec::new()), Packed::keys)?;
            keys.extend(self.loaded.lock().keys());
            let height = |key: &Key| {
                if let Key::Header(number) | Key::Block(number) = *key {
                    Some(number)
                } else {
                    None
                }
            };
            let newest = keys
                .iter()
                .filter(|key| height(key).is_some())
                .max_by_key(|key| height(key));
            let mut frames = Vec::new();
            for &key in newest.into_iter().chain([&Key::ChainId]) {
                frames.extend(
                    self.packed
                        .as_ref()
                        .map_or(Ok(None), |packed| packed.frame(key))?,
                );
                frames.extend(self.loaded.lock().frames(key)?);
            }
            Anchors::of(frames.into_iter().map(Ok))
        };
        of_file().map_err(|error| self.damaged(error))
    }

    /// The anchors of what an unfinished recording has added. That run may have failed on a block
    /// from another fork, so every block is included that no other names as its parent.
    pub fn unfinished_anchors(&self) -> Result<Anchors, HistoryError> {
        let mut added = self.added.lock();
        let keys: Vec<_> = added
            .keys()
            .filter(|key| matches!(key, Key::ChainId | Key::Header(_) | Key::Block(_)))
            .collect();
        let frames = keys.into_iter().flat_map(|key| match added.frames(key) {
            Ok(frames) => frames.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Anchors::of(frames).map_err(|error| self.damaged(error))
    }

    /// Forgets what an unfinished recording has added, and goes on recording.
    pub fn restart(&self) {
        self.added.lock().restart();
    }

    /// Atomically replaces the file with all the history and this traffic. The file is JSON if its
    /// name ends in `.json` or `.json.zst`, and otherwise packed. Returns the number of blocks in
    /// it.
    pub fn save(
        &self,
        traffic: impl Iterator<Item = io::Result<RawJson>>,
    ) -> Result<usize, CassetteError> {
        let error = FileError::on("write", &self.path);
        if let Some(failure) = self.failure.lock().take() {
            return Err(error(failure).into());
        }
        let keys = self.keys().map_err(&error)?;
        let mut traffic = traffic.peekable();
        let mut parts = 0..;
        let traffic = std::iter::from_fn(move || {
            let part = traffic.peek().and(parts.next())?;
            let interactions = traffic
                .by_ref()
                .take(INTERACTIONS_IN_A_PART)
                .collect::<io::Result<_>>();
            Some(interactions.map(|interactions| Record::Traffic { part, interactions }))
        });
        let records = keys.iter().filter_map(|&key| self.merged(key).transpose());
        write_atomically(&self.path, |out| {
            if ends_with(&self.path, ".json") {
                json::write(out, records.chain(traffic))
            } else if ends_with(&self.path, ".json.zst") {
                let mut encoder = zstd::Encoder::new(out, 6)?;
                encoder.include_checksum(true)?;
                let mut buffered = BufWriter::with_capacity(1 << 16, encoder);
                json::write(&mut buffered, records.chain(traffic))?;
                buffered
                    .into_inner()
                    .map_err(io::IntoInnerError::into_error)?
                    .finish()
                    .map(drop)
            } else {
                let history = keys.iter().map(|&key| Ok((key, self.single_frame(key)?)));
                packed::write(
                    out,
                    history.chain(
                        traffic.map(|part| part.and_then(|part| Ok((part.key(), pack(&part)?)))),
                    ),
                )
            }
        })?;
        Ok(keys
            .iter()
            .filter(|key| matches!(key, Key::Block(_)))
            .count())
    }

    fn single_frame(&self, key: Key) -> io::Result<Vec<u8>> {
        match <[_; 1]>::try_from(self.frames(key)?) {
            Ok([frame]) => Ok(frame),
            Err(_) => pack(
                &self
                    .merged(key)?
                    .ok_or_else(|| io::Error::other("a record is gone"))?,
            ),
        }
    }

    /// Ends a recording, and deletes its partial file.
    pub fn discard(&self) -> Result<(), CassetteError> {
        Ok(self
            .added
            .lock()
            .discard()
            .map_err(FileError::on("write", &self.path))?)
    }
}
