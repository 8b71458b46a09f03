//! Reading contracts, deployments, upgrades, assertions and fork points.

use std::path::{Path, PathBuf};

use alloy_dyn_abi::Specifier;
use alloy_json_abi::JsonAbi;
use chaintape_checks::{DEFAULT_GAS_LIMIT, Type};
use chaintape_contracts::{Artifact, Interface, Link, locate_artifact};
use chaintape_core::text::count;
use chaintape_document::{Content, Diagnostic, Node};

use super::operands::Reader;
use crate::model::{AssertionBinding, Bindings, Contract, Creation, ForkPoint, Operand, Operation};

/// The highest gas limit. Nothing else bounds a call's time and memory.
const MAX_GAS: u64 = 10_000_000_000;

pub(super) fn gas(map: &Node, key: &str, default: u64) -> Result<u64, Diagnostic> {
    let Some(node) = map.get(key) else {
        return Ok(default);
    };
    Some(node.number()?)
        .filter(|&gas| gas <= MAX_GAS)
        .ok_or_else(|| node.error(format_args!("the most is {MAX_GAS}")))
}

pub(super) fn fork_point(node: &Node) -> Result<ForkPoint, Diagnostic> {
    match (
        node.only(&["block", "transaction"])?.get("block"),
        node.get("transaction"),
    ) {
        (Some(block), None) => block.number().map(ForkPoint::After),
        (None, Some(hash)) => hash.parse("a transaction's hash").map(ForkPoint::Before),
        _ => Err(node.error("a fork has either a `block` or a `transaction`")),
    }
}

/// Merges ABI files and Solidity signatures into one interface.
fn interface_of(nodes: &[Node]) -> Result<Interface, Diagnostic> {
    let mut whole = Interface::default();
    for node in nodes {
        let text = node.text()?;
        let has_keyword = ["function ", "event ", "error "]
            .iter()
            .any(|keyword| text.starts_with(keyword));
        let abi = match (text.contains('('), has_keyword) {
            (false, _) => Interface::load(&artifact_path(node)?).map_err(|error| error.to_string()),
            (true, true) => JsonAbi::parse([text])
                .map(Interface::from)
                .map_err(|_| "this is not a Solidity signature".into()),
            (true, false) => Err(
                "a signature starts with `function`, `event` or `error`, and goes in quotes".into(),
            ),
        };
        whole.extend(abi.map_err(|cause| node.error(cause))?);
    }
    Ok(whole)
}

/// Finds the file of an artifact that is given by its path, or by its contract's name.
fn artifact_path(node: &Node) -> Result<PathBuf, Diagnostic> {
    let path = node.path()?;
    if path.is_file() {
        return Ok(path);
    }
    let folder = node.source.path.parent().unwrap_or(Path::new(""));
    locate_artifact(node.text()?, folder, None).map_err(|error| node.error(error))
}

/// Adds a contract to the bindings. If they deploy it, `patch` is the artifact to deploy instead.
pub(super) fn add(
    bindings: &mut Bindings,
    key: &Node,
    node: &Node,
    patch: Option<&Path>,
) -> Result<(), Diagnostic> {
    let reader = Reader::new(bindings);
    let name = reader.new_name(key)?;
    let (abi, contract) = reader.contract(node, patch)?;
    bindings.scope.addresses.push((name, abi));
    bindings.contracts.push((key.clone(), contract));
    Ok(())
}

impl Reader<'_> {
    fn contract(
        &self,
        node: &Node,
        patch: Option<&Path>,
    ) -> Result<(Option<Interface>, Contract), Diagnostic> {
        let mut abi = node
            .get("abi")
            .map(|abi| interface_of(abi.items()))
            .transpose()?;
        if let Some(address) = node.get("address") {
            if let Some(artifact) = node.only(&["address", "abi", "artifact"])?.get("artifact") {
                abi = abi.or(Some(
                    Interface::load(&artifact_path(artifact)?)
                        .map_err(|error| artifact.error(error))?,
                ));
            }
            return Ok((
                abi,
                Contract::At(Box::new(self.typed(address, &Type::Address)?)),
            ));
        }
        let (own, creation) = self.compiled(
            node.only(&[
                "artifact",
                "abi",
                "args",
                "libraries",
                "from",
                "value",
                "address",
            ])?,
            patch,
        )?;
        let from = self.optional(node, "from", &Type::Address)?;
        let value = self.optional(node, "value", &Type::Int)?;
        Ok((
            abi.or(own),
            Contract::Deployed {
                creation,
                from: from.map(Box::new),
                value: value.map(Box::new),
            },
        ))
    }

    fn compiled(
        &self,
        node: &Node,
        patch: Option<&Path>,
    ) -> Result<(Option<Interface>, Creation), Diagnostic> {
        let written = node.need("artifact")?;
        let path = patch.map_or_else(|| artifact_path(written), |patch| Ok(patch.into()))?;
        let (artifact, links) =
            Artifact::load_unlinked(&path).map_err(|error| written.error(error))?;
        let abi = artifact
            .abi
            .as_ref()
            .map(|_| Interface::load(&path))
            .transpose()
            .map_err(|error| written.error(error))?;
        Ok((
            abi,
            Creation {
                libraries: self.libraries(node, links)?,
                ..self.creation(node, artifact)?
            },
        ))
    }

    /// Reads a step's `deploy`, whose contracts are written like those of the bindings.
    pub(super) fn deployment(&mut self, contracts: &Node) -> Result<Operation, Diagnostic> {
        if !self.may_deploy {
            return Err(contracts
                .error("only a scenario's own steps deploy; here, list it under `contracts`"));
        }
        let mut all = Vec::new();
        for (key, node) in contracts.entries()? {
            let name = self.new_name(key)?;
            let (abi, contract) = self.contract(node, None)?;
            if self.variables.iter().any(|(known, _)| *known == name) {
                return Err(key.error(format_args!(
                    "`{name}` is a variable already; pick another name"
                )));
            }
            self.scope.to_mut().addresses.push((name, abi.clone()));
            all.push((key.clone(), abi, contract));
        }
        Ok(Operation::Deploy(all))
    }

    /// Reads a step's `upgrade`: each contract with an artifact, or with a map of `artifact`,
    /// `args` and `libraries`.
    pub(super) fn upgrade(&mut self, contracts: &Node) -> Result<Operation, Diagnostic> {
        let mut all = Vec::new();
        for (key, node) in contracts.entries()? {
            let whole = match node.content {
                Content::Text(_) => node.with(Content::map(vec![(
                    node.with(Content::Text("artifact".into())),
                    node.clone(),
                )])?),
                _ => node.only(&["artifact", "args", "libraries"])?.clone(),
            };
            let target = self.typed(key, &Type::Address)?;
            let (abi, creation) = self.compiled(&whole, None)?;
            if let Some((_, known)) = self
                .scope
                .to_mut()
                .addresses
                .iter_mut()
                .find(|(name, _)| key.text() == Ok(name))
            {
                *known = abi.clone().or(known.take());
            }
            all.push((target, abi, creation));
        }
        Ok(Operation::Upgrade(all))
    }

    /// Reads the address for each link reference. A library goes by its name, or by `file:name` if
    /// two share a name.
    fn libraries(&self, node: &Node, links: Vec<Link>) -> Result<Vec<(Link, Operand)>, Diagnostic> {
        let name_of = |link: &Link| match links
            .iter()
            .filter(|other| other.library == link.library)
            .count()
        {
            1 => link.library.clone(),
            _ => format!("{}:{}", link.file, link.library),
        };
        let names: Vec<_> = links.iter().map(name_of).collect();
        let given = node.get("libraries");
        if let Some(given) = given {
            if names.is_empty() {
                return Err(given.error("its artifact has no library left to link"));
            }
            given.only(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        let artifact = node.need("artifact")?;
        let address = |(link, name): (Link, &String)| {
            let remedy = format!(
                "list that among the contracts above, and add `libraries: {{ {name}: ITS_NAME }}`"
            );
            let absent = || artifact.error(format_args!("it calls the library {name}; {remedy}"));
            Ok((
                link,
                self.typed(
                    given.and_then(|given| given.get(name)).ok_or_else(absent)?,
                    &Type::Address,
                )?,
            ))
        };
        links.into_iter().zip(&names).map(address).collect()
    }

    fn creation(&self, node: &Node, artifact: Artifact) -> Result<Creation, Diagnostic> {
        let path = node.need("artifact")?;
        let constructor = artifact
            .abi
            .as_ref()
            .and_then(|abi| abi.constructor.as_ref());
        let inputs = constructor.map_or(&[][..], |constructor| &constructor.inputs);
        let given = node.items_of("args");
        if inputs.len() != given.len() {
            let listed: Vec<_> = inputs
                .iter()
                .map(|input| format!("{} {}", input.ty, input.name))
                .collect();
            let takes = format!(
                "constructor({}) takes {}",
                listed.join(", "),
                count(inputs.len(), "argument")
            );
            return Err(node
                .get("args")
                .unwrap_or(path)
                .error(format_args!("{takes}, but `args` has {}", given.len())));
        }
        let arguments = inputs.iter().zip(given).map(|(input, node)| {
            let kind = input.resolve().map_err(|error| path.error(error))?;
            Ok((self.typed(node, &Type::of(&kind, &input.components))?, kind))
        });
        Ok(Creation {
            arguments: arguments.collect::<Result<_, Diagnostic>>()?,
            libraries: Vec::new(),
            artifact,
        })
    }

    pub(super) fn assertion(&self, node: &Node) -> Result<AssertionBinding, Diagnostic> {
        let path = node
            .only(&["artifact", "args", "adopter", "gasLimit"])?
            .need("artifact")?;
        Ok(AssertionBinding {
            creation: self.creation(
                node,
                Artifact::load(&artifact_path(path)?).map_err(|error| path.error(error))?,
            )?,
            adopter: self.typed(node.need("adopter")?, &Type::Address)?,
            gas_limit: gas(node, "gasLimit", DEFAULT_GAS_LIMIT)?,
            node: node.clone(),
        })
    }
}
