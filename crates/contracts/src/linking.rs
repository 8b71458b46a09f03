//! Links libraries into bytecode.

use std::{collections::BTreeMap, path::Path, str::FromStr};

use alloy_primitives::{Address, hex, keccak256};
use chaintape_core::{ParseError, fs::read_text, parse_address};
use serde::Deserialize;
use serde_json::Value;

use crate::{Artifact, ArtifactError};

/// A deployed library. It parses from `FILE:NAME:ADDRESS`, as Forge writes it, or from
/// `NAME:ADDRESS`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Library {
    file: Option<String>,
    name: String,
    address: Address,
}

impl FromStr for Library {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (rest, address) = text
            .rsplit_once([':', '='])
            .ok_or_else(|| format!("a library is FILE:NAME:ADDRESS, not `{text}`"))?;
        let (file, name) = rest
            .trim()
            .rsplit_once(':')
            .map_or((None, rest.trim()), |(file, name)| (Some(file), name));
        let address =
            parse_address(address).map_err(|cause| format!("the library {name}: {cause}"))?;
        Ok(Self {
            file: file.map(String::from),
            name: name.into(),
            address,
        })
    }
}

/// Collects the source files under which an artifact's link references list a library of this name.
fn files_of<'a>(json: &'a Value, name: &str, found: &mut Vec<&'a str>) {
    for (key, value) in json.as_object().into_iter().flatten() {
        match value.as_object() {
            Some(files) if key.ends_with("inkReferences") => found.extend(
                files
                    .iter()
                    .filter(|(_, names)| names.get(name).is_some())
                    .map(|(file, _)| file.as_str()),
            ),
            _ => files_of(value, name, found),
        }
    }
}

/// Replaces each library's placeholders in the text of an artifact with its address.
pub(crate) fn link(mut text: String, libraries: &[Library]) -> String {
    let json = libraries
        .first()
        .and_then(|_| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    for Library {
        file,
        name,
        address,
    } in libraries
    {
        let mut files = Vec::new();
        files_of(&json, name, &mut files);
        files.retain(|own| {
            file.as_ref()
                .is_none_or(|file| Path::new(own).ends_with(file) || Path::new(file).ends_with(own))
        });
        let names = files
            .into_iter()
            .chain(file.as_deref())
            .map(|file| format!("{file}:{name}"))
            .chain([name.clone()]);
        for name in names {
            // Before 0.5, solc's placeholder held the name instead of its hash.
            for placeholder in [
                format!("__${}$__", &hex::encode(keccak256(&name))[..34]),
                format!("__{name:_<36.36}__"),
            ] {
                text = text.replace(&placeholder, &hex::encode(address));
            }
        }
    }
    text
}

/// The places in creation code where one library's address belongs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// The library's source file.
    pub file: String,
    /// The library's name.
    pub library: String,
    offsets: Vec<usize>,
}

#[derive(Deserialize)]
struct Gap {
    start: usize,
}

impl Link {
    /// Writes the library's address into the creation code that was loaded with this link.
    pub fn fill(&self, code: &mut [u8], address: Address) {
        for &offset in &self.offsets {
            code.iter_mut()
                .skip(offset)
                .zip(address)
                .for_each(|(byte, value)| *byte = value);
        }
    }
}

impl Artifact {
    /// Reads an artifact with zeros in place of its libraries' addresses. Each link must be filled
    /// before the code runs.
    pub fn load_unlinked(path: &Path) -> Result<(Self, Vec<Link>), ArtifactError> {
        let text = read_text(path)?;
        let loaded = match Self::read(&text, Some(path)) {
            Err(ArtifactError::Unlinked) => unlinked(&text),
            linked => linked.map(|artifact| (artifact, Vec::new())),
        };
        loaded.map_err(ArtifactError::in_file(path))
    }
}

fn unlinked(text: &str) -> Result<(Artifact, Vec<Link>), ArtifactError> {
    let mut json: Value = serde_json::from_str(text).map_err(|_| ArtifactError::Unlinked)?;
    // These are the locations for Foundry, Hardhat and solc.
    let (holder, key) = [
        ("/bytecode", "object"),
        ("", "bytecode"),
        ("/evm/bytecode", "object"),
    ]
    .into_iter()
    .find(|(holder, _)| json.pointer(&format!("{holder}/linkReferences")).is_some())
    .ok_or(ArtifactError::Unlinked)?;
    let holder = json.pointer_mut(holder).ok_or(ArtifactError::Unlinked)?;
    let files =
        BTreeMap::<String, BTreeMap<String, Vec<Gap>>>::deserialize(&holder["linkReferences"])?;
    let mut digits = holder[key]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("0x")
        .as_bytes()
        .to_vec();
    let mut links = Vec::new();
    for (file, libraries) in files {
        for (library, gaps) in libraries {
            let offsets: Vec<_> = gaps.iter().map(|gap| gap.start).collect();
            for offset in &offsets {
                let gap = digits
                    .get_mut(offset.saturating_mul(2)..)
                    .and_then(|rest| rest.get_mut(..40));
                gap.filter(|gap| gap.starts_with(b"__"))
                    .ok_or(ArtifactError::Unlinked)?
                    .fill(b'0');
            }
            links.push(Link {
                file: file.clone(),
                library,
                offsets,
            });
        }
    }
    holder[key] = String::from_utf8_lossy(&digits).into();
    Ok((Artifact::parse(&json.to_string())?, links))
}
