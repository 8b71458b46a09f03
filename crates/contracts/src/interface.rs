//! What one file tells of a contract: its ABI, and its storage layout.

use std::{
    fmt,
    path::Path,
    sync::{Arc, LazyLock},
};

use alloy_json_abi::JsonAbi;
use chaintape_core::fs::read_text;
use serde_json::{Deserializer, Value};

use crate::{ArtifactError, Layout, abi::abi_in, layout::is_bare};

type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// A contract's ABI and layout. Either may be empty.
#[derive(Clone, Default)]
pub struct Interface {
    /// Its functions, events and errors.
    pub abi: JsonAbi,
    /// Each is read when it is first asked for, since syntax trees run to many megabytes.
    layouts: Vec<Arc<Lazy<Result<Layout, String>>>>,
}

impl From<JsonAbi> for Interface {
    fn from(abi: JsonAbi) -> Self {
        Self { abi, layouts: Vec::new() }
    }
}

impl Interface {
    /// Reads an ABI, an artifact or a storage layout, or several of them in a row, as Vyper prints them.
    pub fn load(path: &Path) -> Result<Self, ArtifactError> {
        let text = read_text(path)?;
        let documents: Vec<Value> =
            Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>().unwrap_or_default();
        let abi = match documents.iter().find(|document| !is_bare(document)) {
            None if !documents.is_empty() => Ok(JsonAbi::new()),
            Some(document) if documents.len() > 1 => abi_in(&document.to_string(), Some(path)),
            _ => abi_in(&text, Some(path)),
        };
        let (abi, path) = (abi.map_err(ArtifactError::in_file(path))?, path.to_owned());
        let read = move || {
            let invalid = |cause| format!("the storage layout of {} cannot be read: {cause}", path.display());
            Layout::read(documents, Some(&path)).map_err(invalid)
        };
        Ok(Self { abi, layouts: vec![Arc::new(LazyLock::new(Box::new(read)))] })
    }

    /// Adds what another file tells of the same contract.
    pub fn extend(&mut self, other: Self) {
        self.abi = std::mem::take(&mut self.abi).into_items().chain(other.abi.into_items()).collect();
        self.layouts.extend(other.layouts);
    }

    /// The layout from each of its files, or why that cannot be read.
    pub fn layouts(&self) -> impl Iterator<Item = Result<&Layout, &String>> {
        self.layouts.iter().map(|layout| layout.as_ref().as_ref())
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interface").field("abi", &self.abi).finish_non_exhaustive()
    }
}
