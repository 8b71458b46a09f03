//! Reads text files with helpful errors, and writes files atomically.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

/// The size limit of a file that is read into memory.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// A failed file operation.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    /// The operation, as a verb such as `read`.
    pub action: &'static str,
    /// The file's path.
    pub path: PathBuf,
    /// The underlying I/O error.
    pub cause: io::Error,
}

impl FileError {
    /// Returns a function that wraps an I/O error with this action and path, for `map_err`.
    pub fn on(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |cause| {
            let advice = match cause.kind() {
                io::ErrorKind::NotFound => "there is no such file; check its path",
                io::ErrorKind::PermissionDenied => {
                    "that is not permitted; change its permissions, or give another path"
                }
                _ => {
                    return Self {
                        action,
                        path: path.clone(),
                        cause,
                    };
                }
            };
            Self {
                action,
                path: path.clone(),
                cause: io::Error::new(cause.kind(), advice),
            }
        }
    }
}

thread_local! {
    static READ: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// Runs `work`, and returns its result with the files that it read on this thread.
pub fn files_read_by<T>(work: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
    let outer = READ.replace(Some(Vec::new()));
    (work(), READ.replace(outer).unwrap_or_default())
}

/// Records a file for [`files_read_by`].
pub fn note_read(path: &Path) {
    READ.with_borrow_mut(|read| read.iter_mut().for_each(|read| read.push(path.into())));
}

/// Reads a UTF-8 file. Any byte order mark is removed, and `\r\n` becomes `\n`.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    note_read(path);
    let read = || {
        let mut text = String::new();
        File::open(path)?
            .take(MAX_TEXT_BYTES + 1)
            .read_to_string(&mut text)
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => io::Error::new(
                    error.kind(),
                    "it is not UTF-8; save it as UTF-8, or as \"CSV UTF-8\"",
                ),
                _ => error,
            })?;
        if text.len() as u64 > MAX_TEXT_BYTES {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB",
                MAX_TEXT_BYTES >> 20
            )));
        }
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    };
    read().map_err(FileError::on("read", path))
}

/// The folder that contains `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Replaces the file with the output of `write`, or leaves it unchanged on an error. Missing
/// folders are created.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let save = || {
        // A device or a pipe, such as /dev/stdout, must not be replaced by a regular file.
        if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
            let mut writer = BufWriter::new(File::options().write(true).open(path)?);
            return write(&mut writer).and_then(|()| writer.flush());
        }
        // The target of a symbolic link is replaced, and the link stays.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = folder_of(&path);
        fs::create_dir_all(folder)?;
        let temporary = tempfile::Builder::new()
            .prefix(".chaintape-")
            .make_in(folder, |path| File::create_new(path))?;
        if let Ok(old) = fs::metadata(&path) {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        temporary.persist(&path)?;
        if cfg!(unix) {
            File::open(folder)?.sync_all()
        } else {
            Ok(())
        }
    };
    save().map_err(FileError::on("write", path))
}
