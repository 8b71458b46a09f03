//! Maps an offset in runtime code to a source line, with solc's source map.

use std::{collections::HashMap, fs, path::Path};

use alloy_primitives::{hex, keccak256};
use serde_json::Value;

use crate::{
    instructions,
    layout::sources::{build_info_of, read_json, root_of},
    output::runtime_code_in,
};

/// The path and the text of each source, by its id.
type Sources = HashMap<i64, (String, String)>;

/// The source location of each instruction of a contract.
#[derive(Debug)]
pub struct SourceMap {
    /// The source id and the byte offset in that source, by the instruction's offset.
    places: HashMap<usize, (i64, usize)>,
    /// The opcodes that the map covers, for matching it with deployed code.
    opcodes: Vec<u8>,
    sources: Sources,
}

/// Loads the map and the sources from Hardhat's build info.
fn of_hardhat(artifact: &Value, path: &Path) -> Option<(String, Sources)> {
    let build = read_json(&build_info_of(artifact, path)?).ok()?;
    let contract = &build["output"]["contracts"][artifact["sourceName"].as_str()?]
        [artifact["contractName"].as_str()?];
    let source = |(file, own): (&String, &Value)| {
        Some((
            own["id"].as_i64()?,
            (
                file.clone(),
                build["input"]["sources"][file]["content"].as_str()?.into(),
            ),
        ))
    };
    let sources = build["output"]["sources"]
        .as_object()?
        .iter()
        .filter_map(source)
        .collect();
    Some((
        contract["evm"]["deployedBytecode"]["sourceMap"]
            .as_str()?
            .into(),
        sources,
    ))
}

/// Loads the map and the sources for a Foundry artifact. The build info maps ids to paths, and the
/// artifact's hashes show that the files are unchanged.
fn of_foundry(artifact: &Value, path: &Path) -> Option<(String, Sources)> {
    let metadata = &artifact["metadata"];
    let out = root_of(path);
    let own = metadata["settings"]["compilationTarget"]
        .as_object()?
        .keys()
        .next()?;
    let own_id = artifact["id"].as_i64()?.to_string();
    let builds = fs::read_dir(out.join("build-info"))
        .into_iter()
        .flatten()
        .flatten();
    let builds =
        builds.filter_map(|file| Some(read_json(&file.path()).ok()?["source_id_to_path"].take()));
    let has_all = |ids: &Value| {
        metadata["sources"]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(file, _)| {
                ids.as_object()
                    .is_some_and(|ids| ids.values().any(|own| own == file))
            })
    };
    let fitting: Vec<_> = builds
        .filter(|ids| ids[&own_id] == **own && has_all(ids))
        .collect();
    // An id is used only if all candidate builds agree on it, since any of them may have produced
    // the artifact.
    let agreed = fitting
        .first()
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter(|(id, file)| fitting.iter().all(|ids| ids[id] == **file));
    let source = |(id, file): (&str, &str)| {
        let is_unchanged = |text: &String| {
            metadata["sources"][file]["keccak256"]
                == keccak256(text.replace("\r\n", "\n")).to_string()
        };
        let text = std::path::absolute(&out)
            .ok()?
            .ancestors()
            .find_map(|root| {
                fs::read_to_string(root.join(file))
                    .ok()
                    .filter(is_unchanged)
            })?;
        Some((
            id.parse().ok()?,
            (file.to_owned(), text.replace("\r\n", "\n")),
        ))
    };
    let files = agreed
        .filter_map(|(id, file)| Some((&**id, file.as_str()?)))
        .chain([(&*own_id, &**own)]);
    Some((
        artifact["deployedBytecode"]["sourceMap"].as_str()?.into(),
        files.filter_map(source).collect(),
    ))
}

impl SourceMap {
    pub(crate) fn load(path: &Path) -> Option<Self> {
        let artifact = read_json(path).ok()?;
        let (map, sources) = of_foundry(&artifact, path).or_else(|| of_hardhat(&artifact, path))?;
        // A library's placeholder is as long as its address.
        let digits = runtime_code_in(&artifact)?
            .trim_start_matches("0x")
            .replace(['_', '$'], "0");
        let code = hex::decode(digits).ok()?;
        let mut offset = 0;
        let mut place = (-1, 0);
        let places = instructions(&code)
            .zip(map.split(';'))
            .map(|((_, pushed), entry)| {
                // An omitted field repeats the value of the previous entry.
                let field = |index| {
                    entry
                        .split(':')
                        .nth(index)
                        .and_then(|text: &str| text.parse::<i64>().ok())
                };
                place = (
                    field(2).unwrap_or(place.0),
                    field(0)
                        .and_then(|start| start.try_into().ok())
                        .unwrap_or(place.1),
                );
                offset += 1 + pushed.len();
                (offset - 1 - pushed.len(), place)
            });
        let opcodes = instructions(&code)
            .zip(map.split(';'))
            .map(|((opcode, _), _)| opcode)
            .collect();
        Some(Self {
            places: places.collect(),
            opcodes,
            sources,
        })
    }

    /// Whether the map belongs to this code.
    pub fn fits(&self, code: &[u8]) -> bool {
        instructions(code)
            .map(|(opcode, _)| opcode)
            .take(self.opcodes.len())
            .eq(self.opcodes.iter().copied())
    }

    /// The file, line number and line for the instruction at this offset. Returns `None` for
    /// compiler-generated code.
    pub fn line_at(&self, offset: usize) -> Option<(&str, usize, &str)> {
        let (id, start) = self.places.get(&offset)?;
        let (file, text) = self.sources.get(id)?;
        let number = text.get(..*start)?.matches('\n').count();
        Some((file, number + 1, text.lines().nth(number)?.trim()))
    }
}
