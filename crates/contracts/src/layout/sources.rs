//! Finds the syntax trees of a contract's sources: in solc's output, in Hardhat's build info, or in
//! Foundry's neighbouring artifacts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use chaintape_core::fs::{FileError, folder_of, note_read};
use serde_json::Value;

use super::{list, text};

/// Syntax trees, by the path of their source.
#[derive(Default)]
pub(super) struct Sources {
    units: BTreeMap<String, Value>,
    has_several_builds: bool,
}

pub(crate) fn read_json(path: &Path) -> Result<Value, String> {
    note_read(path);
    let file = File::open(path).map_err(|error| FileError::on("read", path)(error).to_string())?;
    serde_json::from_reader(BufReader::new(file))
        .map_err(|error| format!("{}: {error}", path.display()))
}

fn imports(unit: &Value) -> impl Iterator<Item = &str> {
    list(&unit["nodes"])
        .iter()
        .filter(|node| node["nodeType"] == "ImportDirective")
        .map(|node| text(&node["absolutePath"]))
}

/// Infers the folder of all artifacts from the path of one.
pub(crate) fn root_of(artifact: &Path) -> PathBuf {
    let root = artifact
        .ancestors()
        .find(|folder| folder.join("build-info").is_dir());
    root.map_or_else(|| folder_of(artifact).join(".."), |root| root.join("."))
}

/// The path of the build info file that a Hardhat artifact refers to.
pub(crate) fn build_info_of(artifact: &Value, path: &Path) -> Option<PathBuf> {
    let file = match artifact["buildInfoId"].as_str() {
        Some(id) => root_of(path).join(format!("build-info/{id}.output.json")),
        None => folder_of(path)
            .join(read_json(&path.with_extension("dbg.json")).ok()?["buildInfo"].as_str()?),
    };
    file.is_file().then_some(file)
}

impl Sources {
    /// Moves the syntax trees out of a compiler's full output.
    pub(super) fn take_from(&mut self, output: &mut Value) {
        for place in ["/sources", "/output/sources"] {
            for (path, source) in output
                .pointer_mut(place)
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten()
            {
                let trees = source
                    .as_object_mut()
                    .and_then(|source| source.remove("ast").or(source.remove("AST")));
                self.units.extend(trees.map(|tree| (path.clone(), tree)));
            }
        }
    }

    /// Loads the trees from the files around the artifact at `path`. For Hardhat, it also adds the
    /// `storageLayout` from the build info to `artifact`.
    pub(super) fn complete(
        &mut self,
        artifact: &mut Value,
        path: Option<&Path>,
    ) -> Result<(), String> {
        if let Some(file) = path
            .filter(|_| artifact["sourceName"].is_string())
            .and_then(|path| build_info_of(artifact, path))
        {
            let mut build = read_json(&file)?;
            self.take_from(&mut build);
            let source = artifact["inputSourceName"]
                .as_str()
                .unwrap_or(text(&artifact["sourceName"]));
            artifact["storageLayout"] = build["output"]["contracts"][source]
                [text(&artifact["contractName"])]["storageLayout"]
                .clone();
        } else if self.units.is_empty() && artifact["ast"].is_object() {
            self.has_several_builds = true;
            artifact["sourceName"] = artifact["ast"]["absolutePath"].clone();
            self.add_with_neighbours(artifact["ast"].take(), path)?;
        }
        Ok(())
    }

    fn add_with_neighbours(&mut self, tree: Value, path: Option<&Path>) -> Result<(), String> {
        let root = path.map(|path| glob::Pattern::escape(&root_of(path).to_string_lossy()));
        let files = root
            .iter()
            .flat_map(|root| glob::glob(&format!("{root}/**/*.sol/*.json")))
            .flatten();
        let files: Vec<_> = files.flatten().collect();
        let mut pending = vec![tree];
        let mut sought = BTreeSet::from([]);
        while let Some(tree) = pending.pop() {
            sought.insert(text(&tree["absolutePath"]).to_owned());
            for source in imports(&tree).filter(|&source| sought.insert(source.to_owned())) {
                for file in files
                    .iter()
                    .filter(|file| folder_of(file).file_name() == Path::new(source).file_name())
                {
                    let found = read_json(file)?.get_mut("ast").map(Value::take);
                    if let Some(found) = found.filter(|found| found["absolutePath"] == source) {
                        pending.push(found);
                        break;
                    }
                }
            }
            self.units.insert(text(&tree["absolutePath"]).into(), tree);
        }
        Ok(())
    }

    /// Whether all trees come from one build, so that their node ids agree.
    pub(super) fn is_of_one_build(&self) -> bool {
        !self.has_several_builds || self.units.len() == 1
    }

    /// The tree of the artifact's own source: the one that it names, or else the only one that
    /// `declares` the contract.
    pub(super) fn own(
        &self,
        artifact: &Value,
        declares: impl Fn(&Value) -> bool,
    ) -> Option<&Value> {
        let named = ["inputSourceName", "sourceName"]
            .iter()
            .find_map(|key| self.units.get(artifact[key].as_str()?));
        let mut declaring = self.units.values().filter(|unit| declares(unit));
        named.or(declaring.next().filter(|_| declaring.next().is_none()))
    }

    /// A tree, followed by the trees of everything that it imports.
    pub(super) fn with_imports<'a>(&'a self, tree: &'a Value) -> Vec<&'a Value> {
        let mut trees = vec![tree];
        let mut seen = BTreeSet::from([text(&tree["absolutePath"])]);
        let mut next = 0;
        while let Some(tree) = trees.get(next).copied() {
            trees.extend(
                imports(tree)
                    .filter(|&source| seen.insert(source))
                    .filter_map(|source| self.units.get(source)),
            );
            next += 1;
        }
        trees
    }
}
