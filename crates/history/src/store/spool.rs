//! An append-only log of records, for a recording in progress or for a file that has no index.
//!
//! After a heading line come the frames, each preceded by its length as a little-endian `u32`.
//! Several frames with one key are parts of one record. The index is kept in memory, and is rebuilt
//! by a scan when a recording is resumed.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use super::{
    packed::FrameLocation,
    record::{FORMAT_VERSION, Key, MAX_RECORD_BYTES, Record, unpack},
};

/// The size at which a spool without a path moves to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;

trait Backing: Read + Write + Seek + Send + std::fmt::Debug {}

impl<T: Read + Write + Seek + Send + std::fmt::Debug> Backing for T {}

/// A log of frames, with an index by key.
#[derive(Debug)]
pub(super) struct Spool {
    /// The file of a recording. It is created at the first record, so that a run which gets no
    /// answer leaves the previous run's file to be resumed.
    path: Option<PathBuf>,
    backing: Option<Box<dyn Backing>>,
    length: u64,
    index: BTreeMap<Key, Vec<FrameLocation>>,
}

fn heading() -> String {
    format!("chaintape-partial {FORMAT_VERSION}\n")
}

impl Spool {
    /// An empty spool, at `path` if it is to survive a kill.
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            backing: None,
            length: 0,
            index: BTreeMap::new(),
        }
    }

    /// Opens what an unfinished recording left at `path`. New frames go after the last complete
    /// one.
    pub(super) fn resume(path: &Path) -> io::Result<Self> {
        let mut spool = Self::new(Some(path.to_owned()));
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(spool),
            file => file?,
        };
        let mut reader = BufReader::new(&file);
        let mut start = vec![0; heading().len()];
        if reader.read_exact(&mut start).is_err() || start != heading().as_bytes() {
            return Ok(spool);
        }
        spool.length = start.len() as u64;
        while let Ok((key, length)) = next_frame(&mut reader) {
            spool.note(key, length);
        }
        file.set_len(spool.length)?;
        spool.backing = Some(Box::new(file));
        Ok(spool)
    }

    fn note(&mut self, key: Key, length: u32) {
        self.index.entry(key).or_default().push(FrameLocation {
            offset: self.length + 4,
            length,
        });
        self.length += 4 + u64::from(length);
    }

    pub(super) fn push(&mut self, key: Key, frame: &[u8]) -> io::Result<()> {
        let backing = match &mut self.backing {
            Some(backing) => backing,
            None => {
                let mut backing: Box<dyn Backing> = match &self.path {
                    Some(path) => Box::new(
                        File::options()
                            .read(true)
                            .write(true)
                            .create(true)
                            .truncate(true)
                            .open(path)?,
                    ),
                    None => Box::new(tempfile::spooled_tempfile(MAX_BYTES_IN_MEMORY)),
                };
                backing.write_all(heading().as_bytes())?;
                self.length = heading().len() as u64;
                self.backing.insert(backing)
            }
        };
        let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
        backing.seek(SeekFrom::Start(self.length))?;
        backing.write_all(&[&length.to_le_bytes(), frame].concat())?;
        self.note(key, length);
        Ok(())
    }

    pub(super) fn has(&self, key: Key) -> bool {
        self.index.contains_key(&key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.index.keys().copied()
    }

    pub(super) fn frames(&mut self, key: Key) -> io::Result<Vec<Vec<u8>>> {
        let Some((locations, backing)) = self.index.get(&key).zip(self.backing.as_mut()) else {
            return Ok(Vec::new());
        };
        locations
            .iter()
            .map(|location| location.read(backing))
            .collect()
    }

    /// Forgets every record. The next one starts the file afresh.
    pub(super) fn restart(&mut self) {
        *self = Self::new(self.path.take());
    }

    /// Forgets every record, and deletes the file.
    pub(super) fn discard(&mut self) -> io::Result<()> {
        let path = std::mem::replace(self, Self::new(None)).path;
        match path.map(fs::remove_file) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

fn next_frame(reader: &mut impl Read) -> io::Result<(Key, u32)> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    let mut frame = Vec::new();
    reader
        .take(u64::from(length).min(MAX_RECORD_BYTES as u64))
        .read_to_end(&mut frame)?;
    Ok((unpack::<Record>(&frame)?.key(), length))
}
