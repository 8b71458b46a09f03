//! The journal, `FILE.partial`, to which a recording appends each answer as it arrives.
//!
//! It lets a recording be resumed after a failure or a kill. An advisory lock on it keeps other
//! recordings off the cassette.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use chaintape_core::fs::{FileError, folder_of};
use jiff::Timestamp;
use same_file::Handle;

use crate::cassette::{Cassette, CassetteError, LineReader, LineWriter, Request};

#[derive(Debug)]
pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    lines: LineWriter,
    pending: Vec<u8>,
    /// Whether the file still has an earlier recording's lines. They are dropped when the first new
    /// one is added.
    is_stale: bool,
}

const HEADING: &str = "{\"format\":\"chaintape-partial\",\"version\":1}\n";

/// Keeps every other recording off a cassette until it is dropped.
#[derive(Debug)]
pub struct CassetteLock {
    pub(crate) journal: Journal,
    pub(crate) cassette: PathBuf,
}

impl CassetteLock {
    /// Takes the lock on the cassette at `path`, which need not exist yet.
    pub fn take(path: &Path) -> Result<Self, CassetteError> {
        Ok(Self {
            journal: Journal::lock(path)?,
            cassette: path.to_owned(),
        })
    }
}

impl Journal {
    /// Takes the lock on `cassette`. The system frees it if the process dies.
    pub(crate) fn lock(cassette: &Path) -> Result<Self, CassetteError> {
        let mut path = fs::canonicalize(cassette)
            .unwrap_or_else(|_| cassette.to_owned())
            .into_os_string();
        path.push(".partial");
        let path = PathBuf::from(path);
        let error = FileError::on("write", &path);
        fs::create_dir_all(folder_of(&path)).map_err(&error)?;
        loop {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)
                .map_err(&error)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    return Err(CassetteError::Locked(cassette.to_owned()));
                }
                Err(TryLockError::Error(cause)) => return Err(error(cause).into()),
            }
            // The previous holder may have removed the file between the open and the lock.
            let locked = file
                .try_clone()
                .and_then(Handle::from_file)
                .map_err(&error)?;
            if Handle::from_path(&path).is_ok_and(|named| named == locked) {
                return Ok(Self {
                    path,
                    file,
                    lines: LineWriter::default(),
                    pending: Vec::new(),
                    is_stale: false,
                });
            }
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Reads what an unfinished recording left. New lines go after the last complete one.
    pub(crate) fn resume(&mut self) -> io::Result<Cassette> {
        let mut lines = LineReader::default();
        let mut line = Vec::new();
        let mut whole = 0;
        let mut reader = BufReader::new(&self.file);
        while reader.read_until(b'\n', &mut line)? > 0 {
            let is_good = if whole == 0 {
                line == HEADING.as_bytes()
            } else {
                line.ends_with(b"\n") && lines.read(&line).is_ok()
            };
            if !is_good {
                break;
            }
            whole += line.len() as u64;
            line.clear();
        }
        self.cut(whole)?;
        Ok(lines.cassette)
    }

    /// Starts afresh. A recording that gets no answer at all leaves the earlier one to be
    /// continued.
    pub(crate) fn restart(&mut self) {
        self.is_stale = true;
    }

    /// Drops everything after the first `length` bytes.
    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.file.seek(SeekFrom::End(0))?;
        if length == 0 {
            self.pending = HEADING.into();
        }
        Ok(())
    }

    pub(crate) fn add(
        &mut self,
        request: &Request,
        response: &str,
        recorded_at: Timestamp,
    ) -> io::Result<()> {
        if std::mem::take(&mut self.is_stale) {
            self.cut(0)?;
        }
        self.lines
            .write(&mut self.pending, request, response, recorded_at)?;
        self.pending.push(b'\n');
        if self.pending.len() > 1 << 16 {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        if self.pending.len() > HEADING.len() {
            self.file.write_all(&std::mem::take(&mut self.pending))?;
        }
        Ok(())
    }

    /// Ends the recording, and leaves nothing to resume.
    pub(crate) fn discard(mut self) -> io::Result<()> {
        self.pending.clear();
        self.file.set_len(0)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.flush();
        if self
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}
