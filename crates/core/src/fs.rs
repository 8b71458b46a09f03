//! Reading what users typed, and writing without ever leaving half a file.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

/// The largest file that is read whole.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// A failed file operation.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    /// What was tried, as a verb.
    pub action: &'static str,
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

impl FileError {
    /// Makes errors of this action on this file, for `map_err`.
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

/// What `work` gives, and the files that it has read on this thread.
pub fn files_read_by<T>(work: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
    let outer = READ.replace(Some(Vec::new()));
    (work(), READ.replace(outer).unwrap_or_default())
}

/// Counts a file among those of [`files_read_by`].
pub fn note_read(path: &Path) {
    READ.with_borrow_mut(|read| read.iter_mut().for_each(|read| read.push(path.into())));
}

/// A UTF-8 file's text, without any byte order mark, and with `\n` between lines.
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

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Replaces the file with what `write` writes, or leaves it as it was. Missing folders are made.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let save = || {
        // A device or a pipe, such as /dev/stdout, must stay what it is.
        if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
            let mut writer = BufWriter::new(File::options().write(true).open(path)?);
            return write(&mut writer).and_then(|()| writer.flush());
        }
        // Through a symbolic link, not over it.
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
