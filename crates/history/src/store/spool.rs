//! Records in the order that they came: those of a recording under way, or of a file that has no index of its own.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use super::{
    packed::Place,
    record::{FORMAT_VERSION, Key, MAX_RECORD_BYTES, Record, unpack},
};

/// A spool with no name moves to a temporary file at this size.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;

trait Medium: Read + Write + Seek + Send + std::fmt::Debug {}

impl<T: Read + Write + Seek + Send + std::fmt::Debug> Medium for T {}

/// After a heading, each frame follows its length. Several frames of one key are parts of one record.
#[derive(Debug)]
pub(super) struct Spool {
    /// The file of a recording. It is made at the first record, so that a run that gets no answer leaves the last
    /// run's to be continued.
    path: Option<PathBuf>,
    medium: Option<Box<dyn Medium>>,
    length: u64,
    index: BTreeMap<Key, Vec<Place>>,
}

fn heading() -> String {
    format!("chaintape-partial {FORMAT_VERSION}\n")
}

impl Spool {
    /// An empty spool, at `path` if it is to survive a kill.
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            medium: None,
            length: 0,
            index: BTreeMap::new(),
        }
    }

    /// What an unfinished recording left at `path`. New frames go after the last whole one.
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
        spool.medium = Some(Box::new(file));
        Ok(spool)
    }

    fn note(&mut self, key: Key, length: u32) {
        self.index.entry(key).or_default().push(Place {
            offset: self.length + 4,
            length,
        });
        self.length += 4 + u64::from(length);
    }

    pub(super) fn push(&mut self, key: Key, frame: &[u8]) -> io::Result<()> {
        let medium = match &mut self.medium {
            Some(medium) => medium,
            None => {
                let mut medium: Box<dyn Medium> = match &self.path {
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
                medium.write_all(heading().as_bytes())?;
                self.length = heading().len() as u64;
                self.medium.insert(medium)
            }
        };
        let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
        medium.seek(SeekFrom::Start(self.length))?;
        medium.write_all(&[&length.to_le_bytes(), frame].concat())?;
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
        let Some((places, medium)) = self.index.get(&key).zip(self.medium.as_mut()) else {
            return Ok(Vec::new());
        };
        places.iter().map(|place| place.read(medium)).collect()
    }

    /// Forgets every record. The next one starts the file afresh.
    pub(super) fn restart(&mut self) {
        *self = Self::new(self.path.take());
    }

    /// Forgets every record, and leaves nothing to continue.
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
