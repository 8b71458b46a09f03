//! `credible.toml`: a project's adopters, and the assertions of each.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use alloy_primitives::Address;
use chaintape_core::{
    Diagnostic,
    fs::{folder_of, read_text},
    suggest,
};
use chaintape_evm::Artifact;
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
    address: Spanned<Address>,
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

/// Reads a `credible.toml`, and the compiled assertions that it names.
///
/// They are looked for in `artifacts`, or else in `out` beside the file and in the folder above it.
pub fn load_project(path: &Path, artifacts: Option<&Path>) -> Result<Vec<(Address, AssertionConfig)>, Diagnostic> {
    let text = read_text(path).map_err(|error| Diagnostic::new(path.display(), error.cause))?;
    let at = |span, message: String| Diagnostic::new(path.display(), message).at(&text, span);
    let project: Project = toml::from_str(&text).map_err(|error| {
        Diagnostic::from_serde(path.display(), error.message()).at(&text, error.span().unwrap_or_default())
    })?;
    let folders = match artifacts {
        Some(folder) => vec![folder.into()],
        None => {
            let own =
                chaintape_evm::FoundryProject::find(folder_of(path))?.map(|project| project.root.join(project.out));
            own.map_or_else(|| ["out", "../out"].map(|out| folder_of(path).join(out)).to_vec(), |folder| vec![folder])
        }
    };

    let mut assertions: Vec<(Address, AssertionConfig)> = Vec::new();
    for (key, Contract { address, name: adopter, assertions: entries }) in project.contracts {
        if assertions.iter().any(|(known, _)| known == address.get_ref()) {
            return Err(at(address.span(), "another contract has this address".into()));
        }
        for Entry { file, args, other } in entries {
            let mistake = |message| at(file.span(), message);
            // Other keys are allowed, but a misspelt `args` would be lost.
            if let Some(key) = other.keys().find(|key| suggest(key, ["args"]).contains("did you mean")) {
                return Err(mistake(format!("unknown key `{key}`; did you mean `args`?")));
            }
            let (name, artifact) = find_artifact(file.get_ref(), &folders).map_err(mistake)?;
            let arguments = match args {
                Some(Value::Array(values)) => values,
                value => Vec::from_iter(value),
            };
            let config =
                Artifact::load(&artifact).and_then(|artifact| AssertionConfig::new(&artifact, &literals(&arguments)));
            let label = Some(format!("{}: {name}", adopter.as_ref().unwrap_or(&key)));
            assertions.push((
                *address.get_ref(),
                AssertionConfig { label, ..config.map_err(|error| mistake(error.to_string()))? },
            ));
        }
    }
    if assertions.is_empty() { Err(Diagnostic::new(path.display(), "it lists no assertion")) } else { Ok(assertions) }
}

/// Constructor arguments from a configuration, as the Solidity literals that they stand for.
pub fn literals(values: &[Value]) -> Vec<String> {
    fn literal(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => format!("[{}]", literals(items).join(",")),
            other => other.to_string(),
        }
    }
    values.iter().map(literal).collect()
}

/// The contract's name and its artifact, for `src/Checks.a.sol:Name` or `src/Name.a.sol`.
fn find_artifact<'a>(file: &'a str, folders: &[PathBuf]) -> Result<(&'a str, PathBuf), String> {
    let (source, name) = file.rsplit_once(':').map_or((file, None), |(source, name)| (source, Some(name)));
    let source = source.rsplit(['/', '\\']).next().unwrap_or(source);
    let name = name.unwrap_or_else(|| source.trim_end_matches(".sol").trim_end_matches(".a"));
    let places: Vec<_> = folders.iter().map(|folder| folder.join(source).join(format!("{name}.json"))).collect();
    places.iter().find(|place| place.is_file()).map(|place| (name, place.clone())).ok_or_else(|| {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        format!("there is no {}; run `forge build`, or name the folder of the artifacts", places.join(" or "))
    })
}
