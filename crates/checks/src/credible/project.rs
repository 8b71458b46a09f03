//! Reads `credible.toml`, which lists a project's adopters and the assertions of each.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use alloy_primitives::Address;
use chaintape_contracts::{Artifact, ArtifactError, FoundryProject, locate_artifact};
use chaintape_core::{
    TypedAddress,
    fs::{folder_of, read_text},
    text::suggest,
};
use chaintape_document::Diagnostic;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::AssertionConfig;

#[derive(Deserialize)]
struct Project {
    contracts: BTreeMap<String, Contract>,
}

#[derive(Deserialize)]
struct Contract {
    address: Spanned<TypedAddress>,
    name: Option<String>,
    assertions: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    file: Spanned<String>,
    args: Option<Value>,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

/// Reads a `credible.toml`, and loads the compiled assertions that it names.
///
/// They are looked up in `artifacts` if that is given. Otherwise they are looked up in Foundry's
/// output folder, and in `out` next to the file and one level up.
pub fn load_project(
    path: &Path,
    artifacts: Option<&Path>,
) -> Result<Vec<(Address, AssertionConfig)>, Diagnostic> {
    let text = read_text(path).map_err(|error| Diagnostic::new(path.display(), error.cause))?;
    let at = |span, message: String| Diagnostic::new(path.display(), message).at(&text, span);
    let project: Project = toml::from_str(&text).map_err(|error| {
        Diagnostic::from_serde(path.display(), error.message())
            .at(&text, error.span().unwrap_or_default())
    })?;
    let folders = match artifacts {
        Some(folder) => vec![folder.into()],
        None => {
            let own = FoundryProject::find(folder_of(path))?
                .map(|project| project.root.join(project.out));
            own.into_iter()
                .chain(["out", "../out"].map(|out| folder_of(path).join(out)))
                .collect()
        }
    };

    let mut assertions: Vec<(Address, AssertionConfig)> = Vec::new();
    let adopters: Vec<_> = project
        .contracts
        .values()
        .map(|contract| contract.address.get_ref().0)
        .collect();
    for (
        key,
        Contract {
            address,
            name: adopter,
            assertions: entries,
        },
    ) in project.contracts
    {
        if assertions
            .iter()
            .any(|(known, _)| *known == address.get_ref().0)
        {
            return Err(at(
                address.span(),
                "another contract has this address".into(),
            ));
        }
        for Entry { file, args, other } in entries {
            let error_here = |message| at(file.span(), message);
            // Unknown keys are allowed, but a misspelt `args` would be silently ignored.
            if let Some(key) = other
                .keys()
                .find(|key| suggest(key, ["args"]).contains("did you mean"))
            {
                return Err(error_here(format!(
                    "unknown key `{key}`; did you mean `args`?"
                )));
            }
            let (name, artifact) = find_artifact(file.get_ref(), &folders).map_err(error_here)?;
            let arguments = match args {
                Some(Value::Array(values)) => values,
                value => Vec::from_iter(value),
            };
            let config = Artifact::load(&artifact)
                .and_then(|artifact| AssertionConfig::new(&artifact, &literals(&arguments)));
            let label = Some(format!("{}: {name}", adopter.as_ref().unwrap_or(&key)));
            assertions.push((
                address.get_ref().0,
                AssertionConfig {
                    label,
                    adopters: adopters.clone(),
                    ..config.map_err(|error| error_here(error.to_string()))?
                },
            ));
        }
    }
    if assertions.is_empty() {
        Err(Diagnostic::new(path.display(), "it lists no assertion"))
    } else {
        Ok(assertions)
    }
}

/// Converts constructor arguments from a configuration file to Solidity literals.
pub fn literals(values: &[Value]) -> Vec<String> {
    fn item(value: &Value) -> String {
        match value.as_str() {
            // Without quotes, such a string would be split. One that starts with a bracket is a
            // tuple or an array literal.
            Some(text)
                if (text.is_empty() || text.contains([',', ']']))
                    && !text.starts_with(['(', '[']) =>
            {
                if text.contains('"') {
                    format!("'{text}'")
                } else {
                    format!("\"{text}\"")
                }
            }
            _ => literal(value),
        }
    }
    fn literal(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(","))
            }
            other => other.to_string(),
        }
    }
    values.iter().map(literal).collect()
}

/// Finds the contract's name and artifact for `src/Checks.a.sol:Name` or `src/Name.a.sol`.
fn find_artifact<'a>(file: &'a str, folders: &[PathBuf]) -> Result<(&'a str, PathBuf), String> {
    let (source, name) = file
        .rsplit_once(':')
        .map_or((file, None), |(source, name)| (source, Some(name)));
    let stem = source
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(source)
        .trim_end_matches(".sol")
        .trim_end_matches(".a");
    let name = name.unwrap_or(stem);
    let wanted = format!("{}:{name}", source.replace('\\', "/"));
    for folder in folders {
        match locate_artifact(&wanted, Path::new(""), Some(folder)) {
            Err(ArtifactError::Unknown { .. }) => {}
            found => {
                return found
                    .map(|path| (name, path))
                    .map_err(|error| error.to_string());
            }
        }
    }
    let places: Vec<_> = folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect();
    Err(format!(
        "{wanted} has no artifact in {}; run `forge build`, or name the folder of the artifacts",
        places.join(" or ")
    ))
}
