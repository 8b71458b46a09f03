//! Finds artifacts in a Foundry or Hardhat project, by name or by deployed code.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use alloy_primitives::{Address, Bytes, hex};
use chaintape_core::{fs::read_text, parse_address, text::suggest};

use crate::{ArtifactError, FoundryProject, Interface, bytecode::compare, output::contract_in};

/// Whether an artifact was compiled from this source. If the artifact does not say, the name of its
/// folder decides.
fn is_compiled_from(artifact: &Path, source: &Path) -> bool {
    let json: serde_json::Value = read_text(artifact)
        .ok()
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let by_foundry = json["metadata"]["settings"]["compilationTarget"]
        .as_object()
        .and_then(|target| target.keys().next());
    match by_foundry
        .map(String::as_str)
        .or(json["sourceName"].as_str())
    {
        Some(own) => {
            // Either path may have more leading components than the other.
            let source: PathBuf = source
                .components()
                .filter(|part| matches!(part, Component::Normal(_)))
                .collect();
            Path::new(own).ends_with(&source) || source.ends_with(own)
        }
        None => artifact.parent().and_then(Path::file_name) == source.file_name(),
    }
}

/// The folder of the artifacts, and the path of every artifact in it.
fn all_artifacts(
    folder: &Path,
    artifacts: Option<&Path>,
) -> Result<(PathBuf, Vec<PathBuf>), ArtifactError> {
    let artifacts = match artifacts {
        Some(artifacts) => folder.join(artifacts),
        None => FoundryProject::find(folder)?.map_or(folder.join("artifacts"), |project| {
            project.root.join(project.out)
        }),
    };
    let pattern = format!(
        "{}/**/*.json",
        glob::Pattern::escape(&artifacts.to_string_lossy())
    );
    let is_artifact = |path: &PathBuf| {
        !path.to_string_lossy().ends_with(".dbg.json")
            && !path
                .parent()
                .is_some_and(|folder| folder.ends_with("build-info"))
    };
    let all: Vec<_> = glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_artifact)
        .collect();
    Ok((artifacts, all))
}

/// Finds the artifact that each deployed code was compiled as, if the project has it.
///
/// It searches the same folder as [`locate_artifact`], and prefers an artifact whose metadata
/// matches too.
pub fn artifacts_of(
    codes: &[Bytes],
    folder: &Path,
    artifacts: Option<&Path>,
) -> Result<Vec<Option<PathBuf>>, ArtifactError> {
    // Parsing dominates the cost, so a file is skipped unless it contains a piece of the
    // dispatcher. The first 21 bytes may be a library's own address.
    let starts: Vec<_> = codes
        .iter()
        .map(|code| hex::encode(code.get(21..code.len().min(53)).unwrap_or(code)))
        .collect();
    let mut found = vec![None::<(PathBuf, bool)>; codes.len()];
    for path in all_artifacts(folder, artifacts)?.1 {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let candidates: Vec<_> = (0..codes.len())
            .filter(|&place| text.contains(&starts[place]))
            .collect();
        let json = if candidates.is_empty() {
            None
        } else {
            serde_json::from_str(&text).ok()
        };
        let Some(contract) = json.and_then(|json| contract_in(json, Some(&path)).ok()) else {
            continue;
        };
        let is_vyper = contract
            .creation_code()
            .is_some_and(|code| code.contains(&hex::encode("\x65vyper")));
        for place in candidates {
            if let Some(is_exact) = contract
                .runtime_code()
                .and_then(|runtime| compare(&codes[place], runtime, is_vyper))
                && found[place]
                    .as_ref()
                    .is_none_or(|(_, was_exact)| is_exact && !was_exact)
            {
                found[place] = Some((path.clone(), is_exact));
            }
        }
    }
    Ok(found.into_iter().map(|found| Some(found?.0)).collect())
}

/// Resolves `source` to a file. It is a path relative to `folder`, or a contract's `Name` or
/// `File.sol:Name`.
///
/// A name is looked up in `artifacts` if that is given, and otherwise in Foundry's output folder or
/// Hardhat's.
pub fn locate_artifact(
    source: &str,
    folder: &Path,
    artifacts: Option<&Path>,
) -> Result<PathBuf, ArtifactError> {
    let (file, name) = source
        .rsplit_once(':')
        .map_or((None, source), |(file, name)| (Some(Path::new(file)), name));
    if source.ends_with(".sol") {
        return Err(ArtifactError::Source(source.into()));
    } else if folder.join(source).is_file()
        || name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
    {
        return Ok(folder.join(source));
    }
    let (artifacts, all) = all_artifacts(folder, artifacts)?;
    // With several compilers or profiles, Foundry writes `Name.0.8.28.json`.
    let contract_of = |path: &PathBuf| {
        path.file_prefix()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let is_in_file = |path: &PathBuf| file.is_none_or(|file| is_compiled_from(path, file));
    let found: Vec<_> = all
        .iter()
        .filter(|path| contract_of(path) == name && is_in_file(path))
        .collect();
    match found[..] {
        [only] => Ok(only.clone()),
        [] => {
            let nearest = suggest(name, all.iter().map(contract_of));
            let hint = if nearest.contains("did you mean")
                && all.iter().all(|path| contract_of(path) != name)
            {
                nearest
            } else {
                String::new()
            };
            Err(ArtifactError::Unknown {
                name: source.into(),
                folder: artifacts,
                hint,
            })
        }
        [first, second, ..] => Err(ArtifactError::Ambiguous {
            name: source.into(),
            first: first.clone(),
            second: second.clone(),
        }),
    }
}

/// Splits `ADDRESS=REST`. Returns `None` if the text does not have that form.
pub fn split_address(text: &str) -> Result<Option<(Address, &str)>, ArtifactError> {
    let sides = text
        .split_once('=')
        .filter(|(address, _)| address.trim().parse::<Address>().is_ok());
    sides
        .map(|(address, rest)| {
            Ok((
                parse_address(address).map_err(ArtifactError::Address)?,
                rest.trim(),
            ))
        })
        .transpose()
}

/// Loads each `ARTIFACT` or `ADDRESS=ARTIFACT`, where [`locate_artifact`] resolves the artifact.
pub fn load_abis(
    names: &[String],
    folder: &Path,
    artifacts: Option<&Path>,
) -> Result<Vec<(Option<Address>, Interface)>, ArtifactError> {
    let load = |text: &String| {
        let (address, path) = split_address(text)?
            .map_or((None, text.as_str()), |(address, path)| {
                (Some(address), path)
            });
        Ok((
            address,
            Interface::load(&locate_artifact(path, folder, artifacts)?)?,
        ))
    };
    names.iter().map(load).collect()
}
