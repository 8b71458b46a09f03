//! Contracts, assertions and forks.

use alloy_dyn_abi::Specifier;
use alloy_json_abi::JsonAbi;
use chaintape_checks::{DEFAULT_GAS_LIMIT, Type};
use chaintape_contracts::{Artifact, Interface, Link};
use chaintape_core::text::count;
use chaintape_document::{Diagnostic, Node};

use super::operands::Reader;
use crate::model::{AssertionBinding, Bindings, Contract, Creation, ForkPoint, Operand};

/// Gas is all that bounds a call's time and memory.
const MOST_GAS: u64 = 10_000_000_000;

pub(super) fn gas(map: &Node, key: &str, default: u64) -> Result<u64, Diagnostic> {
    let Some(node) = map.get(key) else { return Ok(default) };
    Some(node.number()?)
        .filter(|&gas| gas <= MOST_GAS)
        .ok_or_else(|| node.error(format_args!("the most is {MOST_GAS}")))
}

pub(super) fn fork_point(node: &Node) -> Result<ForkPoint, Diagnostic> {
    match (node.only(&["block", "transaction"])?.get("block"), node.get("transaction")) {
        (Some(block), None) => block.number().map(ForkPoint::After),
        (None, Some(hash)) => hash.parse("a transaction's hash").map(ForkPoint::Before),
        _ => Err(node.error("a fork has either a `block` or a `transaction`")),
    }
}

/// Files and signatures, as one interface.
fn interface_of(nodes: &[Node]) -> Result<Interface, Diagnostic> {
    let mut whole = Interface::default();
    for node in nodes {
        let text = node.text()?;
        let has_keyword = ["function ", "event ", "error "].iter().any(|keyword| text.starts_with(keyword));
        let abi = match (text.contains('('), has_keyword) {
            (false, _) => Interface::load(&node.path()?).map_err(|error| error.to_string()),
            (true, true) => {
                JsonAbi::parse([text]).map(Interface::from).map_err(|_| "this is not a Solidity signature".into())
            }
            (true, false) => Err("a signature starts with `function`, `event` or `error`, and goes in quotes".into()),
        };
        whole.extend(abi.map_err(|cause| node.error(cause))?);
    }
    Ok(whole)
}

pub(super) fn add(bindings: &mut Bindings, key: &Node, node: &Node) -> Result<(), Diagnostic> {
    let reader = Reader::new(bindings);
    let (name, mut abi) = (reader.new_name(key)?, node.get("abi").map(|abi| interface_of(abi.items())).transpose()?);
    let contract = if let Some(address) = node.get("address") {
        if let Some(artifact) = node.only(&["address", "abi", "artifact"])?.get("artifact") {
            abi = abi.or(Some(Interface::load(&artifact.path()?).map_err(|error| artifact.error(error))?));
        }
        Contract::At(Box::new(reader.typed(address, &Type::Address)?))
    } else {
        let path =
            node.only(&["artifact", "abi", "args", "libraries", "from", "value", "address"])?.need("artifact")?;
        let (artifact, links) = Artifact::load_unlinked(&path.path()?).map_err(|error| path.error(error))?;
        let creation = Creation { libraries: reader.libraries(node, links)?, ..reader.creation(node, artifact)? };
        if abi.is_none() && creation.artifact.abi.is_some() {
            abi = Some(Interface::load(&path.path()?).map_err(|error| path.error(error))?);
        }
        let (from, value) =
            (reader.optional(node, "from", &Type::Address)?, reader.optional(node, "value", &Type::Int)?);
        Contract::Deployed { creation, from: from.map(Box::new), value: value.map(Box::new) }
    };
    bindings.scope.addresses.push((name, abi));
    bindings.contracts.push((key.clone(), contract));
    Ok(())
}

impl Reader<'_> {
    /// The address for each link. A library goes by its name, or by `file:name` if another has the same.
    fn libraries(&self, node: &Node, links: Vec<Link>) -> Result<Vec<(Link, Operand)>, Diagnostic> {
        let name_of = |link: &Link| match links.iter().filter(|other| other.library == link.library).count() {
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
            let remedy = format!("list that among the contracts above, and add `libraries: {{ {name}: ITS_NAME }}`");
            let absent = || artifact.error(format_args!("it calls the library {name}; {remedy}"));
            Ok((link, self.typed(given.and_then(|given| given.get(name)).ok_or_else(absent)?, &Type::Address)?))
        };
        links.into_iter().zip(&names).map(address).collect()
    }

    fn creation(&self, node: &Node, artifact: Artifact) -> Result<Creation, Diagnostic> {
        let path = node.need("artifact")?;
        let constructor = artifact.abi.as_ref().and_then(|abi| abi.constructor.as_ref());
        let (inputs, given) = (constructor.map_or(&[][..], |constructor| &constructor.inputs), node.items_of("args"));
        if inputs.len() != given.len() {
            let listed: Vec<_> = inputs.iter().map(|input| format!("{} {}", input.ty, input.name)).collect();
            let takes = format!("constructor({}) takes {}", listed.join(", "), count(inputs.len(), "argument"));
            return Err(node
                .get("args")
                .unwrap_or(path)
                .error(format_args!("{takes}, but `args` has {}", given.len())));
        }
        let arguments = inputs.iter().zip(given).map(|(input, node)| {
            let kind = input.resolve().map_err(|error| path.error(error))?;
            Ok((self.typed(node, &Type::of(&kind, &input.components))?, kind))
        });
        Ok(Creation { arguments: arguments.collect::<Result<_, Diagnostic>>()?, libraries: Vec::new(), artifact })
    }

    pub(super) fn assertion(&self, node: &Node) -> Result<AssertionBinding, Diagnostic> {
        let path = node.only(&["artifact", "args", "adopter", "gasLimit"])?.need("artifact")?;
        Ok(AssertionBinding {
            creation: self.creation(node, Artifact::load(&path.path()?).map_err(|error| path.error(error))?)?,
            adopter: self.typed(node.need("adopter")?, &Type::Address)?,
            gas_limit: gas(node, "gasLimit", DEFAULT_GAS_LIMIT)?,
            node: node.clone(),
        })
    }
}
