use std::{
    fmt,
    path::{Path, PathBuf},
};

use chaintape_core::fs::FileError;

/// Why a cassette cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum CassetteError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is not a valid cassette: {cause}", path.display())]
    Invalid { path: PathBuf, cause: String },
}

impl CassetteError {
    /// Makes errors about the content of this file, for `map_err`.
    pub(super) fn invalid<E: fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Invalid {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
