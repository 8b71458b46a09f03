//! The project's own contracts, and their committed artifacts.

use std::{
    collections::BTreeMap,
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{root, tools};

const WITH_LAYOUT: [&str; 5] = [
    "AuditedVault",
    "Dollar",
    "HastyDollar",
    "PatchedDollar",
    "Shapes",
];

/// The committed artifact of a contract.
pub fn artifact(name: &str) -> PathBuf {
    // The product itself runs these two.
    let folder = if ["MockToken", "PoolSwapper"].contains(&name) {
        "crates/protocol/contracts"
    } else {
        "fixtures/artifacts"
    };
    root().join(format!("{folder}/{name}.json"))
}

/// A contract's creation code, in hex.
pub fn creation_code(name: &str) -> Result<String> {
    let artifact: Value = serde_json::from_slice(&fs::read(artifact(name))?)?;
    Ok(artifact["bytecode"]["object"]
        .as_str()
        .context("no bytecode")?
        .into())
}

/// Compiles `fixtures/contracts`, and returns the text of each deployable contract's artifact, by name.
pub fn compile() -> Result<BTreeMap<String, String>> {
    compile_folder(&root().join("fixtures/contracts"))
}

/// The same for any folder. Its files may import the pinned npm packages.
pub fn compile_folder(folder: &Path) -> Result<BTreeMap<String, String>> {
    let mut sources = BTreeMap::new();
    collect(folder, folder, &mut sources)?;
    let settings = json!({
        "optimizer": { "enabled": true },
        "evmVersion": "cancun",
        // Or editing a comment would change every recorded hash.
        "metadata": { "appendCBOR": false },
        "outputSelection": { "*": { "*": ["abi", "evm.bytecode.object", "evm.bytecode.linkReferences", "evm.deployedBytecode.object", "storageLayout"] } },
    });
    // Files, since solc-js cuts pipes short.
    let mut input = tempfile::tempfile()?;
    let mut output = tempfile::tempfile()?;
    write!(
        input,
        "{}",
        json!({ "language": "Solidity", "sources": sources, "settings": settings })
    )?;
    input.rewind()?;
    crate::run(
        Command::new(tools::npm_bin("solcjs"))
            .args(["--standard-json", "--base-path"])
            .arg(tools::folder().join("node_modules"))
            .stdin(input)
            .stdout(output.try_clone()?),
    )?;
    output.rewind()?;
    let output = std::io::read_to_string(output)?;
    let output: Value =
        serde_json::from_str(&output[output.find('{').context("solc printed no JSON")?..])?;

    let messages = output["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|error| error["severity"] == "error");
    let messages: String = messages
        .filter_map(|error| error["formattedMessage"].as_str())
        .collect();
    if !messages.is_empty() {
        bail!("{messages}");
    }
    let files = output["contracts"]
        .as_object()
        .context("solc gave no contracts")?
        .values();
    let artifacts = files.filter_map(Value::as_object).flatten().filter_map(|(name, contract)| {
        let code = |kind: &str| contract["evm"][kind]["object"].as_str().filter(|code| !code.is_empty());
        let object = |code: &str| json!({ "object": format!("0x{code}") });
        let mut artifact = json!({ "abi": contract["abi"], "bytecode": object(code("bytecode")?), "deployedBytecode": object(code("deployedBytecode")?) });
        let links = &contract["evm"]["bytecode"]["linkReferences"];
        if *links != json!({}) {
            artifact["bytecode"]["linkReferences"] = links.clone();
        }
        // Its ids change with any source before it, so only the contracts whose tests need it have one.
        if WITH_LAYOUT.contains(&name.as_str()) {
            artifact["storageLayout"] = contract["storageLayout"].clone();
        }
        Some((name.clone(), format!("{artifact}\n")))
    });
    Ok(artifacts.collect())
}

fn collect(base: &Path, folder: &Path, sources: &mut BTreeMap<String, Value>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(base, &path, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "sol") {
            sources.insert(
                path.strip_prefix(base)?.display().to_string(),
                json!({ "content": fs::read_to_string(&path)? }),
            );
        }
    }
    Ok(())
}
