//! Finding and reading a package's test file, `integration_test.tycho.yaml`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use alloy_primitives::{Address, Bytes, U256, hex};
use chaintape_core::{fs::folder_of, text::split_list};
use chaintape_document::{Diagnostic, Node};
use walkdir::{DirEntry, WalkDir};

use crate::{Models, Substreams};

const FILE_NAME: &str = "integration_test.tycho.yaml";
const FILE_KEYS: [&str; 15] = [
    "substreams_yaml_path",
    "protocol_system",
    "protocol_type_names",
    "skip_balance_check",
    "module_name",
    "initialized_accounts",
    "adapter_contract",
    "adapter_build_signature",
    "adapter_build_args",
    "tests",
    "harness",
    "implementation_type",
    "logs_only",
    "tolerance",
    "network",
];
const TEST_KEYS: [&str; 8] = [
    "name",
    "start_block",
    "stop_block",
    "initialized_accounts",
    "expected_components",
    "excluded_components",
    "logs_only",
    "tolerance",
];
const COMPONENT_KEYS: [&str; 7] = [
    "id",
    "tokens",
    "creation_tx",
    "static_attributes",
    "skip_simulation",
    "skip_execution",
    "protocol_type_name",
];

/// The tests of one package.
#[derive(Debug, Clone)]
pub struct TestFile {
    /// The path of the test file.
    pub path: PathBuf,
    /// The path of the package's `substreams.yaml` or `.spkg`.
    pub package: PathBuf,
    /// The module whose output is indexed.
    pub module: String,
    /// Which of the manifest's `networks` applies.
    pub network: Option<String>,
    /// The protocol system, such as `uniswap_v2` or `vm:curve`.
    pub system: String,
    /// The protocol types that the package's components may have.
    pub type_names: Vec<String>,
    /// Why balances are not checked, if they are not.
    pub skip_balance_check: Option<String>,
    /// The adapter's contract name or artifact, and its constructor's arguments.
    pub adapter: Option<(String, Vec<String>)>,
    /// The file's tests, each over a range of blocks.
    pub tests: Vec<Test>,
    /// A warning for each unknown key in the file.
    pub warnings: Vec<Diagnostic>,
    shared: Test,
}

/// One run of the four stages.
#[derive(Debug, Clone, Default)]
pub struct Test {
    /// The test's name.
    pub name: String,
    /// The first block. The default is the block at which the package's modules begin.
    pub start_block: Option<u64>,
    /// The last block. The default is the chain's newest block.
    pub stop_block: Option<u64>,
    /// Contracts that are older than the first block, and that a quote may use.
    pub initialized_accounts: Vec<Address>,
    /// The components to compare, quote and execute. If this is empty, every component is quoted
    /// and executed.
    pub expected: Vec<ExpectedComponent>,
    /// The ids of components that are not quoted, executed or checked for balances.
    pub excluded: Vec<String>,
    /// Whether blocks are built from receipts alone, with no replay.
    pub logs_only: bool,
    /// How far a quote may be from its execution.
    pub tolerance: Tolerance,
    /// Whether this is a full test, which quotes and executes every component and compares none.
    /// `expected` then supplies only its skips.
    pub is_full: bool,
}

/// A component that the package must create. The `skip_` fields hold the reason for the skip.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the file")]
pub struct ExpectedComponent {
    pub id: String,
    pub tokens: Vec<Bytes>,
    pub creation_tx: Bytes,
    pub static_attributes: BTreeMap<String, Bytes>,
    pub protocol_type_name: Option<String>,
    pub skip_simulation: Option<String>,
    pub skip_execution: Option<String>,
}

/// How far a quote may be from its execution. The looser of the two bounds applies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tolerance {
    /// The bound in basis points of the executed amount.
    pub bps: u64,
    /// The bound in the bought token's smallest unit.
    pub wei: u64,
}

impl Tolerance {
    pub(crate) fn admits(self, quoted: U256, executed: U256) -> bool {
        let gap = quoted.abs_diff(executed);
        gap <= U256::from(self.wei)
            || gap
                <= executed
                    .checked_mul(U256::from(self.bps))
                    .unwrap_or_default()
                    / U256::from(10_000)
    }
}

/// Reads hex, with or without `0x`. An odd number of digits gets a zero in front.
fn bytes(node: &Node) -> Result<Bytes, Diagnostic> {
    let text = node.text()?.trim();
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2)))
        .map(Bytes::from)
        .map_err(|_| node.error("expected hex"))
}

fn accounts(map: &Node) -> Result<Vec<Address>, Diagnostic> {
    let address = |node| {
        Address::try_from(&bytes(node)?[..]).map_err(|_| node.error("an address has 40 digits"))
    };
    map.items_of("initialized_accounts")
        .iter()
        .map(address)
        .collect()
}

/// Reads a `skip_` key as the reason for the skip. For `true`, that is the YAML comment beside it.
fn skip(map: &Node, key: &str) -> Result<Option<String>, Diagnostic> {
    let Some(node) = map.get(key) else {
        return Ok(None);
    };
    let text = node.text()?;
    Ok(match node.truth() {
        Ok(true) => Some(
            node.comment()
                .unwrap_or_else(|| "no reason is given".into()),
        ),
        Ok(false) => None,
        // A single word is more likely a misspelt `false` than a reason.
        Err(_) if !text.trim().contains(' ') => {
            return Err(node.error("expected `true`, `false`, or a reason of several words"));
        }
        Err(_) => Some(text.into()),
    })
}

fn text(map: &Node, key: &str) -> Result<Option<String>, Diagnostic> {
    map.get(key)
        .map(|node| node.text().map(String::from))
        .transpose()
}

fn texts(nodes: &[Node]) -> Result<Vec<String>, Diagnostic> {
    nodes
        .iter()
        .map(|node| node.text().map(String::from))
        .collect()
}

/// Reads the settings that a test inherits from the file, `outer`, and may have of its own.
fn settings(node: &Node, outer: &Test) -> Result<Test, Diagnostic> {
    let tolerance = |node: &Node| {
        let [bps, wei] = ["bps", "wei"].map(|key| node.get(key).map_or(Ok(0), Node::number));
        node.only(&["bps", "wei"]).and_then(|_| {
            Ok(Tolerance {
                bps: bps?,
                wei: wei?,
            })
        })
    };
    Ok(Test {
        initialized_accounts: [&outer.initialized_accounts[..], &accounts(node)?].concat(),
        logs_only: node
            .get("logs_only")
            .map_or(Ok(outer.logs_only), Node::truth)?,
        tolerance: node
            .get("tolerance")
            .map_or(Ok(outer.tolerance), tolerance)?,
        ..Test::default()
    })
}

fn component(node: &Node) -> Result<ExpectedComponent, Diagnostic> {
    // A key that is misspelt or misplaced here would leave something uncompared.
    let attributes = node
        .only(&COMPONENT_KEYS)?
        .entries_of("static_attributes")?
        .iter()
        .map(|(name, value)| Ok((name.text()?.into(), bytes(value)?)));
    Ok(ExpectedComponent {
        id: node.need("id")?.text()?.to_lowercase(),
        tokens: node
            .need("tokens")?
            .items()
            .iter()
            .map(bytes)
            .collect::<Result<_, _>>()?,
        creation_tx: bytes(node.need("creation_tx")?)?,
        static_attributes: attributes.collect::<Result<_, Diagnostic>>()?,
        protocol_type_name: text(node, "protocol_type_name")?,
        skip_simulation: skip(node, "skip_simulation")?,
        skip_execution: skip(node, "skip_execution")?,
    })
}

fn test(node: &Node, shared: &Test) -> Result<Test, Diagnostic> {
    let start = node.need("start_block")?.number()?;
    let stop = node.need("stop_block")?;
    if stop.number()? < start {
        return Err(stop.error("this is before `start_block`"));
    }
    if let Some(stray) = COMPONENT_KEYS.into_iter().find_map(|key| node.entry(key)) {
        return Err(
            stray.error("this belongs to one of the `expected_components`; check its indentation")
        );
    }
    // The list may be empty, but the key is required, because a misspelt one would compare nothing.
    let expected = node
        .entry("expected_components")
        .ok_or_else(|| node.error("`expected_components` is missing here"))?;
    Ok(Test {
        name: node.need("name")?.text()?.into(),
        start_block: Some(start),
        stop_block: Some(stop.number()?),
        expected: expected
            .items()
            .iter()
            .map(component)
            .collect::<Result<_, _>>()?,
        excluded: texts(node.items_of("excluded_components"))?
            .iter()
            .map(|id| id.to_lowercase())
            .collect(),
        ..settings(node, shared)?
    })
}

impl TestFile {
    /// Finds the test file that `place` is or contains. With `package`, it looks for a folder of
    /// that name, or a file named after it.
    pub fn locate(place: &Path, package: Option<&str>) -> Option<PathBuf> {
        let Some(package) = package else {
            return Some(if place.is_dir() {
                place.join(FILE_NAME)
            } else {
                place.into()
            });
        };
        let of_fork = format!("integration_test_{}.tycho.yaml", package.replace('-', "_"));
        ["", "substreams", "protocols/substreams", "../substreams"]
            .into_iter()
            .find_map(|below| {
                let folder = place.join(below);
                let forks = folder
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path().join(&of_fork));
                [folder.join(package).join(FILE_NAME), folder.join(&of_fork)]
                    .into_iter()
                    .chain(forks)
                    .find(|path| path.is_file())
            })
    }

    /// Lists every test file in a folder and below it, except in hidden and build folders, sorted
    /// by path.
    pub fn find_all(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
        let is_source = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0
                || !(name.starts_with('.') || name == "target" || name == "node_modules")
        };
        let mut found = Vec::new();
        for entry in WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_source)
        {
            let entry = entry.map_err(|error| Diagnostic::new(folder.display(), error))?;
            let name = entry.file_name().to_string_lossy();
            if name.starts_with("integration_test") && name.ends_with(".tycho.yaml") {
                found.push(entry.into_path());
            }
        }
        Ok(found)
    }

    /// Reads the file, but neither its package nor its adapter.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let root = Node::load(path)?;
        let mut warnings: Vec<_> = root.unknown_keys(&FILE_KEYS)?.collect();
        for test in root.items_of("tests") {
            warnings.extend(test.unknown_keys(&TEST_KEYS)?);
        }
        match (
            text(&root, "harness")?
                .map(|harness| harness.to_lowercase())
                .as_deref(),
            warnings.first(),
        ) {
            (Some("strict"), Some(error)) => return Err(error.clone()),
            (None | Some("strict" | "legacy"), _) => {}
            _ => return Err(root.need("harness")?.error("expected `legacy` or `strict`")),
        }
        let shared = settings(&root, &Test::default())?;
        let arguments = text(&root, "adapter_build_args")?;
        let arguments = arguments.filter(|list| {
            root.get("adapter_build_signature").is_some() && !list.trim().is_empty()
        });
        Ok(Self {
            path: path.into(),
            package: root.need("substreams_yaml_path")?.path()?,
            module: text(&root, "module_name")?.unwrap_or_else(|| "map_protocol_changes".into()),
            network: text(&root, "network")?,
            system: root.need("protocol_system")?.text()?.into(),
            type_names: texts(root.need("protocol_type_names")?.items())?,
            skip_balance_check: skip(&root, "skip_balance_check")?,
            adapter: text(&root, "adapter_contract")?.map(|name| {
                (
                    name,
                    arguments
                        .iter()
                        .flat_map(|list| split_list(list))
                        .map(String::from)
                        .collect(),
                )
            }),
            tests: root
                .items_of("tests")
                .iter()
                .map(|node| test(node, &shared))
                .collect::<Result<_, _>>()?,
            warnings,
            shared,
        })
    }

    /// Returns the full test, which indexes a range of blocks and then quotes and executes every
    /// component.
    pub fn full(&self, start_block: Option<u64>, stop_block: Option<u64>) -> Test {
        let expected = self
            .tests
            .iter()
            .flat_map(|test| test.expected.clone())
            .collect();
        Test {
            name: "full".into(),
            start_block,
            stop_block,
            expected,
            is_full: true,
            ..self.shared.clone()
        }
    }

    /// Whether the package's quotes need an adapter. An adapter that the file names is preferred to
    /// a model that [defers](crate::Model::defers_to_adapter).
    pub fn needs_adapter(&self, models: &Models) -> bool {
        let defers = models
            .0
            .get(&self.system)
            .is_none_or(|model| model.defers_to_adapter());
        !models.has(&self.system) || (self.adapter.is_some() && defers)
    }

    /// Loads and compiles the file's package.
    pub fn indexer(&self) -> Result<Substreams, Diagnostic> {
        Substreams::load(&self.package, &self.module, self.network.as_deref())
    }

    /// Finds the adapter's artifact in `artifacts`, or else in a Foundry output folder beside the
    /// file or above it.
    pub(crate) fn adapter_artifact(&self, name: &str, artifacts: Option<&Path>) -> Option<PathBuf> {
        let folder = folder_of(&self.path);
        if name.ends_with(".json") {
            return Some(folder.join(name));
        }
        let whole = folder.canonicalize().ok()?;
        let usual = whole.ancestors().flat_map(|above| {
            ["out", "evm/out", "adapter-integration/evm/out", "artifacts"]
                .map(|out| above.join(out))
        });
        let folders: Vec<_> = artifacts.map_or_else(|| usual.collect(), |given| vec![given.into()]);
        folders
            .iter()
            .flat_map(|out| {
                [
                    out.join(format!("{name}.sol/{name}.json")),
                    out.join(format!("{name}.json")),
                ]
            })
            .find(|path| path.is_file())
    }
}
