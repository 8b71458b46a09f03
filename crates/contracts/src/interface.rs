//! Everything that a contract's files say about it: ABI, storage layout, name and source map.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use alloy_json_abi::JsonAbi;
use alloy_primitives::Selector;
use chaintape_core::fs::read_text;
use serde_json::{Deserializer, Value};

use crate::{ArtifactError, Bytecode, Layout, SourceMap, abi::abi_in, layout::is_bare};

type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// A contract's ABI and storage layout. Either may be empty.
#[derive(Clone, Default)]
pub struct Interface {
    /// The contract's functions, events and errors.
    pub abi: JsonAbi,
    /// The selectors in the bytecode, if the contract is known only by that. They may include
    /// functions that `abi` lacks.
    pub selectors: BTreeSet<Selector>,
    /// The layout from each file. They are parsed lazily, because syntax trees run to many
    /// megabytes.
    layouts: Vec<Arc<Lazy<Result<Layout, String>>>>,
    /// The contract's name, if its file or an explorer gives it. It is untrusted text.
    pub name: Option<String>,
    /// The path of the contract's source, if its artifact gives it.
    pub source: Option<String>,
    source_map: Option<Arc<Lazy<Option<SourceMap>>>>,
}

impl From<JsonAbi> for Interface {
    fn from(abi: JsonAbi) -> Self {
        Self {
            abi,
            ..Self::default()
        }
    }
}

impl From<&Bytecode> for Interface {
    fn from(code: &Bytecode) -> Self {
        Self {
            abi: code.abi(),
            selectors: code.selectors().clone(),
            ..Self::default()
        }
    }
}

impl Interface {
    /// The layouts that could be read and that describe storage, for comparing with another version's.
    pub fn storage_layouts(&self) -> impl Iterator<Item = &Layout> {
        self.layouts().flatten().filter(|layout| layout.has_storage)
    }

    /// Reads an ABI, an artifact or a storage layout, or several JSON documents in a row, as Vyper
    /// prints them.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ArtifactError> {
        let path = path.as_ref();
        Self::read(&read_text(path)?, Some(path.into())).map_err(ArtifactError::in_file(path))
    }

    /// Like [`load`](Self::load), from text such as an explorer's response.
    pub fn parse(text: &str) -> Result<Self, ArtifactError> {
        Self::read(text, None)
    }

    fn read(text: &str, path: Option<PathBuf>) -> Result<Self, ArtifactError> {
        let documents: Vec<Value> = Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        let abi = match documents.iter().find(|document| !is_bare(document)) {
            None if !documents.is_empty() => JsonAbi::new(),
            Some(document) if documents.len() > 1 => {
                abi_in(&document.to_string(), path.as_deref())?
            }
            _ => abi_in(text, path.as_deref())?,
        };
        let named = documents.iter().find_map(|own| {
            own["contractName"]
                .as_str()
                .or(own["compilation"]["name"].as_str())
        });
        let name = named
            .or(path.as_ref().and_then(|path| path.file_prefix()?.to_str()))
            .map(String::from);
        let target = |own: &Value| {
            own["metadata"]["settings"]["compilationTarget"]
                .as_object()?
                .keys()
                .next()
                .cloned()
        };
        let source = documents
            .iter()
            .find_map(|own| own["sourceName"].as_str().map(String::from).or(target(own)));
        let source_map = path
            .clone()
            .map(|path| Arc::new(Lazy::new(Box::new(move || SourceMap::load(&path)))));
        let read = move || {
            let origin = path
                .as_ref()
                .map_or("the explorer".into(), |path| path.display().to_string());
            Layout::read(documents, path.as_deref())
                .map_err(|cause| format!("the storage layout of {origin} cannot be read: {cause}"))
        };
        Ok(Self {
            layouts: vec![Arc::new(LazyLock::new(Box::new(read)))],
            name,
            source,
            source_map,
            ..abi.into()
        })
    }

    /// Merges in another interface of the same contract.
    pub fn extend(&mut self, other: Self) {
        self.abi = std::mem::take(&mut self.abi)
            .into_items()
            .chain(other.abi.into_items())
            .collect();
        self.abi.dedup();
        self.selectors.extend(other.selectors);
        self.layouts.extend(other.layouts);
        self.name = self.name.take().or(other.name);
        self.source_map = self.source_map.take().or(other.source_map);
    }

    /// Merges in `other`, except for functions and events that exist already, even with other
    /// parameter names.
    pub fn fill_in(&mut self, mut other: Self) {
        for overloads in other.abi.functions.values_mut() {
            overloads.retain(|new| {
                self.abi
                    .functions()
                    .all(|own| own.selector() != new.selector())
            });
        }
        other
            .abi
            .events
            .retain(|name, _| !self.abi.events.contains_key(name));
        self.extend(other);
    }

    /// The source map, if the artifact has one and the sources are unchanged.
    pub fn source_map(&self) -> Option<&SourceMap> {
        self.source_map.as_deref()?.as_ref()
    }

    /// The storage layout from each of the interface's files, or the reason why it cannot be read.
    pub fn layouts(&self) -> impl Iterator<Item = Result<&Layout, &String>> {
        self.layouts.iter().map(|layout| layout.as_ref().as_ref())
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interface")
            .field("abi", &self.abi)
            .finish_non_exhaustive()
    }
}
