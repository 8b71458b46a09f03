//! What a Foundry or Hardhat project says about its artifacts and nodes.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf, absolute},
};

use chaintape_core::{Diagnostic, fs::read_text, suggest};
use serde::Deserialize;

use crate::ArtifactError;

/// The parts of a `foundry.toml` that chaintape uses. It has no `Debug` of its URLs, which may hold keys.
#[derive(Clone)]
pub struct FoundryProject {
    /// The folder of that file.
    pub root: PathBuf,
    /// The folder of the artifacts, relative to the root.
    pub out: PathBuf,
    /// Its `rpc_endpoints`, as they are written.
    pub endpoints: BTreeMap<String, String>,
}

impl std::fmt::Debug for FoundryProject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FoundryProject").field("root", &self.root).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    out: Option<PathBuf>,
    rpc_endpoints: BTreeMap<String, toml::Value>,
    profile: BTreeMap<String, Section>,
}

impl FoundryProject {
    /// Reads the nearest `foundry.toml` going up, with the profile that `FOUNDRY_PROFILE` names.
    pub fn find(folder: &Path) -> Result<Option<Self>, Diagnostic> {
        let folder = absolute(folder.join(".")).unwrap_or_else(|_| folder.into());
        let Some(root) = folder.ancestors().find(|folder| folder.join("foundry.toml").is_file()) else {
            return Ok(None);
        };
        let path = root.join("foundry.toml");
        let text = read_text(&path).map_err(|error| Diagnostic::new(path.display(), error.cause))?;
        let file: Section = toml::from_str(&text).map_err(|error| {
            // The line itself is not shown, as it may hold a key.
            let line = text.bytes().take(error.span().unwrap_or_default().start).filter(|&byte| byte == b'\n').count();
            Diagnostic::new(
                format!("{}:{}", path.display(), line + 1),
                "Foundry cannot read this; `forge config` says why",
            )
        })?;
        let profiles = ["default".into(), env::var("FOUNDRY_PROFILE").unwrap_or_default()];
        let sections = || [&file].into_iter().chain(profiles.iter().filter_map(|name| file.profile.get(name)));
        let url = |value: &toml::Value| {
            [Some(value), value.get("endpoint"), value.get("url")]
                .into_iter()
                .find_map(|value| value?.as_str())
                .map(String::from)
        };
        let endpoints = sections().flat_map(|section| &section.rpc_endpoints);
        let out = env::var_os("FOUNDRY_OUT")
            .map(PathBuf::from)
            .or(sections().filter_map(|section| section.out.clone()).next_back());
        Ok(Some(Self {
            root: root.into(),
            out: out.unwrap_or_else(|| "out".into()),
            endpoints: endpoints.filter_map(|(name, value)| Some((name.clone(), url(value)?))).collect(),
        }))
    }
}

/// The file that `source` means: a path relative to `folder`, or else a contract's `Name` or `File.sol:Name`.
///
/// A name is looked for in `artifacts`, or else in the Foundry project's folder of artifacts, or else in Hardhat's.
pub fn locate_artifact(source: &str, folder: &Path, artifacts: Option<&Path>) -> Result<PathBuf, ArtifactError> {
    let (file, name) =
        source.rsplit_once(':').map_or((None, source), |(file, name)| (Path::new(file).file_name(), name));
    if folder.join(source).is_file()
        || name.is_empty()
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
    {
        return Ok(folder.join(source));
    }
    let artifacts = match artifacts {
        Some(artifacts) => folder.join(artifacts),
        None => {
            FoundryProject::find(folder)?.map_or(folder.join("artifacts"), |project| project.root.join(project.out))
        }
    };
    let pattern = format!("{}/**/*.json", glob::Pattern::escape(&artifacts.to_string_lossy()));
    let is_artifact = |path: &PathBuf| {
        !path.to_string_lossy().ends_with(".dbg.json")
            && !path.parent().is_some_and(|folder| folder.ends_with("build-info"))
    };
    let all: Vec<_> = glob::glob(&pattern).into_iter().flatten().flatten().filter(is_artifact).collect();
    // With several compilers or profiles, Foundry writes `Name.0.8.28.json`.
    let contract_of = |path: &PathBuf| path.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
    let is_in_file = |path: &PathBuf| file.is_none() || path.parent().and_then(Path::file_name) == file;
    let found: Vec<_> = all.iter().filter(|path| contract_of(path) == name && is_in_file(path)).collect();
    match found[..] {
        [only] => Ok(only.clone()),
        [] => {
            let nearest = suggest(name, all.iter().map(contract_of));
            let hint = if nearest.contains("did you mean") { nearest } else { String::new() };
            Err(ArtifactError::Unknown { name: source.into(), folder: artifacts, hint })
        }
        [first, second, ..] => {
            Err(ArtifactError::Ambiguous { name: source.into(), first: first.clone(), second: second.clone() })
        }
    }
}
