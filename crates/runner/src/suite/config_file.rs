//! A file that a user wrote, kept in memory so that errors can point into it.

use std::{
    fmt::Display,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_core::fs::read_text;
use chaintape_document::Diagnostic;
use serde::de::DeserializeOwned;
use toml::Spanned;

pub(crate) struct ConfigFile {
    /// The file's path, relative to the project's root.
    pub(crate) name: Arc<str>,
    text: String,
}

impl ConfigFile {
    pub(crate) fn read(root: &Path, path: &Path) -> Result<Self, Diagnostic> {
        let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
        let text = read_text(path).map_err(|error| {
            Diagnostic::new(&name, format_args!("cannot read it: {}", error.cause))
        })?;
        Ok(Self {
            name: name.into(),
            text,
        })
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        toml::from_str(&self.text).map_err(|error| {
            let diagnostic = Diagnostic::from_serde(&self.name, error.message());
            error
                .span()
                .map_or(diagnostic.clone(), |span| diagnostic.at(&self.text, span))
        })
    }

    pub(crate) fn parse_json<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        serde_json::from_str(&self.text)
            .map_err(|error| Diagnostic::from_json(&self.name, &self.text, &error))
    }

    pub(crate) fn error(&self, span: Range<usize>, message: impl Display) -> Diagnostic {
        Diagnostic::new(&self.name, message).at(&self.text, span)
    }

    /// Returns the files that match a glob in this file, in order. No match is an error.
    pub(crate) fn glob(
        &self,
        root: &Path,
        pattern: &Spanned<String>,
    ) -> Result<Vec<PathBuf>, Diagnostic> {
        let error = |message: &dyn Display| self.error(pattern.span(), message);
        let whole =
            Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern.get_ref());
        let paths = glob::glob(&whole.to_string_lossy()).map_err(|cause| error(&cause.msg))?;
        let paths = paths
            .collect::<Result<Vec<_>, _>>()
            .map_err(|cause| error(&cause))?;
        if paths.is_empty() {
            Err(error(&"no file matches this"))
        } else {
            Ok(paths)
        }
    }
}
