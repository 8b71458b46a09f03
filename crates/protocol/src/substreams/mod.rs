//! A Substreams package as an [`Indexer`]: its modules run in order on each block, each in a fresh instance.

mod filter;
mod host;
mod manifest;
mod store;

use std::{collections::HashMap, fmt, fs, mem, path::Path};

use alloy_primitives::{B256, Keccak256, hex};
use chaintape_core::text::suggest;
use chaintape_document::Diagnostic;
use prost::Message;

use self::{
    filter::Query,
    host::{Argument, Binary, Host},
    store::Store,
};
use crate::{
    EthCall, IndexChanges, IndexError, IndexKey, IndexValues, Indexer,
    pb::{
        ethereum::Block,
        substreams::{Clock, Input, Keys, Module, Modules, Package, StoreDeltas, Timestamp},
        tycho::BlockChanges,
    },
};

/// The fuel that one module may use on one block. A unit is about one wasm instruction.
pub const DEFAULT_FUEL: u64 = 5_000_000_000;
const MAX_PACKAGE_BYTES: u64 = 256 << 20;
const MAX_MODULES: usize = 1000;
const BLOCK: &str = "sf.ethereum.type.v2.Block";
const CLOCK: &str = "sf.substreams.v1.Clock";

/// A Substreams package, compiled as far as one output module needs.
pub struct Substreams {
    /// The modules, each after those that it reads. The output module is last.
    modules: Vec<Node>,
    /// One store for each module. That of a map module stays empty.
    stores: Vec<Store>,
    binaries: HashMap<u32, Binary>,
    fingerprint: B256,
    /// The fuel that each module may use on each block. The default is [`DEFAULT_FUEL`].
    pub fuel: u64,
}

struct Node {
    module: Module,
    inputs: Vec<Source>,
    /// The index of a block index module, and the query that its keys must match for this module to
    /// run.
    filter: Option<(usize, Query)>,
}

/// An input of a module. A number is the index of another module.
enum Source {
    Parameters(String),
    Block,
    Clock,
    Map(usize),
    Deltas(usize),
    Store(usize),
}

fn read_bounded(path: &Path) -> Result<Vec<u8>, String> {
    let read = || match fs::metadata(path)?.len() {
        ..=MAX_PACKAGE_BYTES => fs::read(path).inspect(|_| chaintape_core::fs::note_read(path)),
        _ => Err(std::io::Error::other("it is larger than 256 MiB")),
    };
    read().map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Appends a module to `ordered` after all that it needs, and returns its index. `open` is the path
/// so far, which detects cycles.
fn order(
    name: &str,
    all: &[Module],
    ordered: &mut Vec<Node>,
    open: &mut Vec<String>,
) -> Result<usize, String> {
    if let Some(place) = ordered.iter().position(|node| node.module.name == name) {
        return Ok(place);
    }
    let unknown = || {
        format!(
            "it has no module `{name}`{}",
            suggest(name, all.iter().map(|module| &module.name))
        )
    };
    let module = all
        .iter()
        .find(|module| module.name == name)
        .ok_or_else(unknown)?;
    if open.iter().any(|outer| outer == name) || all.len() > MAX_MODULES {
        return Err(format!(
            "`{name}` is among its own inputs, or there are more than {MAX_MODULES} modules"
        ));
    }
    open.push(name.into());
    let mut of_kind = |name: &str, is_store: bool| {
        let place = order(name, all, ordered, open)?;
        let misfit = || {
            format!(
                "`{}` reads `{name}` as a {}",
                module.name,
                if is_store {
                    "store, but it is a map"
                } else {
                    "map, but it is a store"
                }
            )
        };
        (ordered[place].module.kind_store.is_some() == is_store)
            .then_some(place)
            .ok_or_else(misfit)
    };
    let inputs = module.inputs.iter().map(|input| match input {
        Input {
            params: Some(given),
            ..
        } => Ok(Source::Parameters(given.value.clone())),
        Input {
            source: Some(source),
            ..
        } if source.value == BLOCK => Ok(Source::Block),
        Input {
            source: Some(source),
            ..
        } if source.value == CLOCK => Ok(Source::Clock),
        Input { map: Some(map), .. } => of_kind(&map.value, false).map(Source::Map),
        Input {
            store: Some(store), ..
        } => of_kind(&store.module_name, true).map(if store.mode == 2 {
            Source::Deltas
        } else {
            Source::Store
        }),
        _ => Err(format!(
            "`{name}` has an input that is not supported; a source is {BLOCK} or {CLOCK}"
        )),
    });
    let inputs = inputs.collect::<Result<_, _>>()?;
    let mut filter = None;
    if let Some(own) = &module.block_filter {
        let about = |cause: String| format!("the blockFilter of `{name}`: {cause}");
        let place = order(&own.module, all, ordered, open)?;
        if ordered[place].module.kind_block_index.is_none() {
            return Err(about(format!(
                "`{}` is not of the kind blockIndex",
                own.module
            )));
        }
        let parameters = own
            .query_from_params
            .as_ref()
            .and(module.inputs.iter().find_map(|input| input.params.as_ref()));
        let text = parameters.map_or(&own.query_string, |parameters| &parameters.value);
        filter = Some((place, Query::parse(text).map_err(about)?));
    }
    open.pop();
    ordered.push(Node {
        module: module.clone(),
        inputs,
        filter,
    });
    Ok(ordered.len() - 1)
}

/// Returns a packed package's modules, with the settings of the network that is asked for, or else
/// of its default one.
fn on_network(
    Package {
        modules,
        network,
        networks,
    }: Package,
    wanted: Option<&str>,
) -> Result<Modules, String> {
    let mut modules = modules.unwrap_or_default();
    let Some(settings) = networks.get(wanted.unwrap_or(&network)) else {
        return match wanted.filter(|wanted| *wanted != network && !networks.is_empty()) {
            Some(wanted) => Err(format!(
                "it has no network `{wanted}`{}",
                chaintape_core::text::suggest(wanted, networks.keys())
            )),
            None => Ok(modules),
        };
    };
    for module in &mut modules.modules {
        module.initial_block = settings
            .initial_blocks
            .get(&module.name)
            .copied()
            .unwrap_or(module.initial_block);
        for (own, given) in module
            .inputs
            .iter_mut()
            .filter_map(|input| input.params.as_mut().zip(settings.params.get(&module.name)))
        {
            own.value.clone_from(given);
        }
    }
    Ok(modules)
}

impl Substreams {
    /// Reads a manifest or an `.spkg`, and compiles what the module `output` needs.
    pub fn load(path: &Path, output: &str, network: Option<&str>) -> Result<Self, Diagnostic> {
        let error = |cause: String| Diagnostic::new(path.display(), cause);
        let package = if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("spkg"))
        {
            let package = Package::decode(&read_bounded(path).map_err(error)?[..]);
            let package = package.map_err(|cause| error(format!("it is no package: {cause}")))?;
            on_network(package, network).map_err(error)?
        } else {
            manifest::read(path, network)?
        };
        let mut modules = Vec::new();
        let mut binaries = HashMap::new();
        let mut hasher = Keccak256::new();
        order(output, &package.modules, &mut modules, &mut Vec::new()).map_err(error)?;
        for Node { module, .. } in &modules {
            hasher.update(module.encode_length_delimited_to_vec());
            if let std::collections::hash_map::Entry::Vacant(place) =
                binaries.entry(module.binary_index)
            {
                let wasm = package
                    .binaries
                    .get(module.binary_index as usize)
                    .ok_or_else(|| error(format!("`{}` has no binary", module.name)))?;
                hasher.update(&wasm.content);
                place.insert(
                    Binary::compile(&wasm.content)
                        .map_err(|cause| error(format!("its wasm cannot be used: {cause}")))?,
                );
            }
        }
        let stores = modules
            .iter()
            .map(|node| {
                Store::new(
                    node.module
                        .kind_store
                        .as_ref()
                        .map_or(0, |kind| kind.update_policy),
                )
            })
            .collect();
        Ok(Self {
            modules,
            stores,
            binaries,
            fingerprint: hasher.finalize(),
            fuel: DEFAULT_FUEL,
        })
    }

    /// Runs one module on a block. Returns its output, which for a store is its deltas, or `None`
    /// if it is skipped.
    fn run(
        &mut self,
        place: usize,
        sources: [&[u8]; 2],
        outputs: &[Option<Vec<u8>>],
        eth_call: &EthCall,
    ) -> Result<Option<Vec<u8>>, IndexError> {
        let Node {
            module,
            inputs,
            filter,
        } = &self.modules[place];
        let mut readable = Vec::new();
        if let Some((index, query)) = filter {
            let keys = Keys::decode(outputs[*index].as_deref().unwrap_or_default());
            let keys = keys.map_err(|cause| {
                IndexError::Failed(format!("has an index that gives no keys ({cause})"))
            })?;
            if !query.matches(&keys.keys.into_iter().collect()) {
                return Ok(None);
            }
        }
        let data = |input: &Source| {
            if let Source::Map(from) | Source::Deltas(from) = input {
                Some(outputs[*from].as_deref())
            } else {
                None
            }
        };
        let has_data = inputs
            .iter()
            .any(|input| matches!(input, Source::Block) || data(input).flatten().is_some());
        let runs_on_any_block = matches!(inputs[..], [Source::Parameters(_)])
            || (inputs.iter().any(|input| matches!(input, Source::Clock))
                && inputs.iter().all(|input| data(input).is_none()));
        if !has_data && !runs_on_any_block {
            return Ok(None);
        }
        let arguments = inputs.iter().map(|input| match input {
            Source::Parameters(text) => Argument::Bytes(text.as_bytes()),
            Source::Block => Argument::Bytes(sources[0]),
            Source::Clock => Argument::Bytes(sources[1]),
            Source::Map(_) | Source::Deltas(_) => {
                Argument::Bytes(data(input).flatten().unwrap_or_default())
            }
            Source::Store(from) => {
                readable.push(*from);
                Argument::Store(readable.len() - 1)
            }
        });
        let arguments: Vec<_> = arguments.collect();
        let host = Host::new(mem::take(&mut self.stores), readable, eth_call.clone());
        let (host, outcome) = self.binaries[&module.binary_index].call(
            &module.binary_entrypoint,
            &arguments,
            host,
            self.fuel,
        );
        self.stores = host.stores;
        outcome?;
        if module.kind_store.is_none() {
            return Ok(
                Some(host.output).filter(|output| !(output.is_empty() && host.skips_empty_output))
            );
        }
        self.stores[place]
            .apply(host.writes)
            .map_err(IndexError::Failed)?;
        Ok(Some(
            StoreDeltas {
                store_deltas: self.stores[place].deltas().to_vec(),
            }
            .encode_to_vec(),
        ))
    }
}

impl Indexer for Substreams {
    fn fingerprint(&self) -> B256 {
        self.fingerprint
    }

    fn initial_block(&self) -> u64 {
        // A module with no initial block has zero here, and begins with its inputs.
        self.modules
            .iter()
            .map(|node| node.module.initial_block)
            .filter(|&block| block > 0)
            .min()
            .unwrap_or(0)
    }

    fn begin(&mut self, start_block: Option<u64>, saved: &IndexValues) {
        for (Node { module, .. }, store) in self.modules.iter_mut().zip(&mut self.stores) {
            module.initial_block = start_block.unwrap_or(module.initial_block);
            let own = saved
                .iter()
                .filter(|(key, _)| key.kind == "store" && key.owner == module.name);
            store.restore(
                own.map(|(key, value)| (String::from_utf8_lossy(&key.name).into(), value.clone())),
            );
        }
    }

    fn index(&mut self, block: &Block, eth_call: EthCall) -> Result<BlockChanges, IndexError> {
        let clock = Clock {
            id: hex::encode(&block.hash),
            number: block.number,
            timestamp: block.header.as_ref().and_then(|header| {
                Some(Timestamp {
                    seconds: header.timestamp?.seconds,
                })
            }),
        };
        let encoded = block.encode_to_vec();
        let clock = clock.encode_to_vec();
        let mut outputs = Vec::new();
        self.stores.iter_mut().for_each(Store::begin_block);
        for place in 0..self.modules.len() {
            let has_begun = self.modules[place].module.initial_block <= block.number;
            let output = if has_begun {
                self.run(place, [&encoded, &clock], &outputs, &eth_call)
            } else {
                Ok(None)
            };
            outputs.push(output.map_err(|error| match error {
                IndexError::Failed(cause) => IndexError::Failed(format!(
                    "the module `{}` {cause}",
                    self.modules[place].module.name
                )),
                other => other,
            })?);
        }
        BlockChanges::decode(&outputs.pop().flatten().unwrap_or_default()[..]).map_err(|cause| {
            IndexError::Failed(format!(
                "the output is not tycho.evm.v1.BlockChanges; check `module_name` ({cause})"
            ))
        })
    }

    fn take_memory(&mut self) -> IndexChanges {
        let stores = self.modules.iter().zip(&mut self.stores);
        let of = |node: &Node, key: String| IndexKey {
            kind: "store".into(),
            owner: node.module.name.clone(),
            name: key.into(),
        };
        stores
            .flat_map(|(node, store)| {
                store
                    .take_unsaved()
                    .into_iter()
                    .map(move |(key, value)| (of(node, key), value))
            })
            .collect()
    }
}

impl fmt::Debug for Substreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Substreams({})", self.fingerprint)
    }
}
