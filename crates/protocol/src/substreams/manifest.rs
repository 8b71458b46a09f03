//! Reading `substreams.yaml` into the modules that `substreams pack` would produce.

use std::path::Path;

use chaintape_core::text::{choose, suggest};
use chaintape_document::{Diagnostic, Node};

use super::{read_bounded, store::POLICIES};
use crate::pb::substreams::{
    Binary, BlockFilter, Input, KindStore, Module, Modules, Named, StoreInput,
};

fn named(node: &Node) -> Result<Named, Diagnostic> {
    Ok(Named {
        value: node.text()?.into(),
    })
}

fn own_module(node: &Node) -> Result<Named, Diagnostic> {
    if node.text()?.contains(':') {
        return Err(node.error(
            "imported modules are not resolved here; run `substreams pack`, and name the .spkg",
        ));
    }
    named(node)
}

fn block_filter(node: &Node) -> Result<BlockFilter, Diagnostic> {
    let query = node.need("query")?.only(&["string", "params"])?;
    let is_from_params = query.get("params").map_or(Ok(false), Node::truth)?;
    Ok(BlockFilter {
        module: own_module(node.need("module")?)?.value,
        query_string: if is_from_params {
            String::new()
        } else {
            query.need("string")?.text()?.into()
        },
        query_from_params: is_from_params.then(Named::default),
    })
}

/// Returns the entry of `networks` that is asked for, or that the manifest names, or its only one.
fn network_of<'a>(root: &'a Node, wanted: Option<&'a str>) -> Result<Option<&'a Node>, Diagnostic> {
    let Some(networks) = root.get("networks") else {
        return Ok(None);
    };
    let entries = networks.entries()?;
    let own = root.get("network").map(Node::text).transpose()?;
    match (wanted.or(own).and_then(|name| networks.get(name)), entries) {
        (Some(network), _) => Ok(Some(network)),
        (None, [(_, only)]) if wanted.is_none() => Ok(Some(only)),
        _ => {
            let known = suggest(
                wanted.unwrap_or_default(),
                entries.iter().filter_map(|(name, _)| name.text().ok()),
            );
            Err(networks.error(format_args!(
                "say which of these applies, with `network` in the test file{known}"
            )))
        }
    }
}

pub(super) fn read(path: &Path, network: Option<&str>) -> Result<Modules, Diagnostic> {
    let root = Node::load(path)?;
    let network = network_of(&root, network)?;
    let declared = root.need("binaries")?.entries()?;
    let module = |node: &Node| {
        let name = node.need("name")?.text()?;
        let setting = |section| network.and_then(|network| network.get(section)?.get(name));
        let parameters = setting("params")
            .or(root.get("params").and_then(|all| all.get(name)))
            .map(named)
            .transpose()?;
        let input = |input: &Node| {
            let mode = input.get("mode").map_or(Ok(1), |mode| {
                choose("mode", mode.text()?, &[("get", 1), ("deltas", 2)])
                    .map_err(|cause| mode.error(cause))
            })?;
            Ok(Input {
                source: input.get("source").map(named).transpose()?,
                map: input.get("map").map(own_module).transpose()?,
                store: input
                    .get("store")
                    .map(own_module)
                    .transpose()?
                    .map(|store| StoreInput {
                        module_name: store.value,
                        mode,
                    }),
                params: input
                    .get("params")
                    .map(|_| parameters.clone().unwrap_or_default()),
            })
        };
        let policy = |policy: &Node| {
            choose("updatePolicy", policy.text()?, &POLICIES).map_err(|cause| policy.error(cause))
        };
        let kind = node.get("kind").map(Node::text).transpose()?;
        let is_store = kind.map_or(node.get("updatePolicy").is_some(), |kind| kind == "store");
        let binary = node.get("binary").map_or(Ok("default"), Node::text)?;
        let binary_index = declared
            .iter()
            .position(|(key, _)| key.text() == Ok(binary))
            .ok_or_else(|| node.error(format_args!("`binaries` has no `{binary}`")))?;
        Ok(Module {
            name: name.into(),
            kind_store: is_store
                .then(|| policy(node.need("updatePolicy")?))
                .transpose()?
                .map(|update_policy| KindStore { update_policy }),
            binary_index: binary_index as u32,
            binary_entrypoint: name.into(),
            inputs: node
                .items_of("inputs")
                .iter()
                .map(input)
                .collect::<Result<_, _>>()?,
            initial_block: setting("initialBlock")
                .or(node.get("initialBlock"))
                .map_or(Ok(0), Node::number)?,
            block_filter: node.get("blockFilter").map(block_filter).transpose()?,
            kind_block_index: (kind == Some("blockIndex")).then(Named::default),
        })
    };
    let binary = |(_, node): &(Node, Node)| {
        let file = node.need("file")?;
        let help = "build it with `cargo build --release --target wasm32-unknown-unknown`";
        Ok(Binary {
            content: read_bounded(&file.path()?)
                .map_err(|cause| file.error(format_args!("{cause}; {help}")))?,
        })
    };
    Ok(Modules {
        modules: root
            .need("modules")?
            .items()
            .iter()
            .map(module)
            .collect::<Result<_, Diagnostic>>()?,
        binaries: declared
            .iter()
            .map(binary)
            .collect::<Result<_, Diagnostic>>()?,
    })
}
