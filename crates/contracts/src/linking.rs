//! Creation code that still needs the addresses of libraries.

use std::{collections::BTreeMap, path::Path};

use alloy_primitives::Address;
use chaintape_core::fs::read_text;
use serde::Deserialize;
use serde_json::Value;

use crate::{Artifact, ArtifactError};

/// Where one library's address belongs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// Its source file.
    pub file: String,
    /// Its name.
    pub library: String,
    offsets: Vec<usize>,
}

#[derive(Deserialize)]
struct Gap {
    start: usize,
}

impl Link {
    /// Writes the address into the creation code that this link came with.
    pub fn fill(&self, code: &mut [u8], address: Address) {
        for &offset in &self.offsets {
            code.iter_mut().skip(offset).zip(address).for_each(|(byte, value)| *byte = value);
        }
    }
}

impl Artifact {
    /// Reads an artifact with zeros for its libraries. It must not run before each link is filled.
    pub fn load_unlinked(path: &Path) -> Result<(Self, Vec<Link>), ArtifactError> {
        let text = read_text(path)?;
        let loaded = match Self::parse(&text) {
            Err(ArtifactError::Unlinked) => unlinked(&text),
            linked => linked.map(|artifact| (artifact, Vec::new())),
        };
        loaded.map_err(|cause| ArtifactError::InFile { path: path.to_owned(), cause: Box::new(cause) })
    }
}

fn unlinked(text: &str) -> Result<(Artifact, Vec<Link>), ArtifactError> {
    let mut json: Value = serde_json::from_str(text).map_err(|_| ArtifactError::Unlinked)?;
    // As Foundry, Hardhat and solc write them.
    let (holder, key) = [("/bytecode", "object"), ("", "bytecode"), ("/evm/bytecode", "object")]
        .into_iter()
        .find(|(holder, _)| json.pointer(&format!("{holder}/linkReferences")).is_some())
        .ok_or(ArtifactError::Unlinked)?;
    let holder = json.pointer_mut(holder).ok_or(ArtifactError::Unlinked)?;
    let files = BTreeMap::<String, BTreeMap<String, Vec<Gap>>>::deserialize(&holder["linkReferences"])?;
    let mut digits = holder[key].as_str().unwrap_or_default().trim_start_matches("0x").as_bytes().to_vec();
    let mut links = Vec::new();
    for (file, libraries) in files {
        for (library, gaps) in libraries {
            let offsets: Vec<_> = gaps.iter().map(|gap| gap.start).collect();
            for offset in &offsets {
                let gap = digits.get_mut(offset.saturating_mul(2)..).and_then(|rest| rest.get_mut(..40));
                gap.filter(|gap| gap.starts_with(b"__$")).ok_or(ArtifactError::Unlinked)?.fill(b'0');
            }
            links.push(Link { file: file.clone(), library, offsets });
        }
    }
    holder[key] = String::from_utf8_lossy(&digits).into();
    Ok((Artifact::parse(&json.to_string())?, links))
}
