//! Reading the bindings. Each part may name what is read before it: units and enums, actors,
//! contracts, state keys, actions, the set-up, and finally invariants, checks and assertions.

use std::sync::Arc;

use alloy_primitives::U256;
use chaintape_checks::Type;
use chaintape_contracts::Enum;
use chaintape_document::{Content, Diagnostic, Node};

use super::{
    accounts::{account_of, derived_address},
    actions, contracts,
    includes::Includes,
    operands::{Reader, declarations, identifier},
    overrides::Override,
};
use crate::{
    Handler,
    model::{Bindings, Style, Unit},
};

const KEYS: [&str; 17] = [
    "$schema",
    "version",
    "fork",
    "chainId",
    "hardfork",
    "time",
    "units",
    "enums",
    "actors",
    "contracts",
    "setup",
    "actions",
    "state",
    "actorState",
    "invariants",
    "checks",
    "assertions",
];
const DEPLOYER: &str = "deployer";
const MAX_NAMES: usize = 10_000;

pub(super) fn check_version(root: &Node) -> Result<(), Diagnostic> {
    match root.get("version") {
        Some(version) if version.number()? != 1 => {
            Err(version.error("this chaintape reads version 1; upgrade it"))
        }
        _ => Ok(()),
    }
}

pub(super) fn read(
    root: &Node,
    handlers: &[Handler],
    overrides: &[Override],
) -> Result<Bindings, Diagnostic> {
    check_version(root)?;
    if let Some((key, _)) = root
        .only(&KEYS)?
        .entries()?
        .iter()
        .find(|(_, part)| part.entries().map_or(part.items().len(), <[_]>::len) > MAX_NAMES)
    {
        return Err(key.error(format_args!("this has more than {MAX_NAMES} entries")));
    }
    let hardfork = |node: &Node| {
        node.text()?
            .parse()
            .map_err(|error: chaintape_core::ParseError| node.error(error))
    };
    let mut bindings = Bindings {
        fork: root.get("fork").map(contracts::fork_point).transpose()?,
        chain_id: root.get("chainId").map(Node::number).transpose()?,
        hardfork: root.get("hardfork").map(hardfork).transpose()?,
        time: root.get("time").map(Node::number).transpose()?,
        patched: overrides.iter().map(|own| own.target.clone()).collect(),
        ..Bindings::default()
    };
    for (name, decimals) in root.entries_of("units")? {
        let decimals = decimals.parse::<u8>("its decimals, such as 6 or 18")?;
        bindings.scope.units.push((identifier(name)?, decimals));
    }
    for (name, members) in root.entries_of("enums")? {
        let members = members
            .items()
            .iter()
            .enumerate()
            .map(|(number, member)| Ok((identifier(member)?, U256::from(number))));
        bindings.scope.enums.push(Enum {
            name: identifier(name)?,
            members: members.collect::<Result<_, Diagnostic>>()?,
        });
    }
    let actors = read_actors(root, &mut bindings)?;
    for (name, contract) in root.entries_of("contracts")? {
        let patch = overrides
            .iter()
            .find(|own| name.text() == Ok(&own.target) && own.replaces_an_artifact(root));
        contracts::add(&mut bindings, name, contract, patch.map(|own| &*own.path))?;
    }
    overrides
        .iter()
        .filter(|own| !own.replaces_an_artifact(root))
        .try_for_each(|own| own.add_to(&mut bindings))?;
    let abis: Vec<_> = bindings.scope.all_abis().cloned().collect();
    abis.iter()
        .rev()
        .for_each(|abi| bindings.decoder.add(None, abi));
    for (name, actor) in &actors {
        let funds = actor.entries()?.iter().filter(|(key, _)| {
            key.text() != Ok("address") && (key.text() != Ok("key") || has_token_called_key(root))
        });
        let deals = Reader::new(&bindings).deals_to(name, funds)?;
        deals.into_iter().for_each(|deal| {
            if deal.token.is_some() {
                &mut bindings.tokens
            } else {
                &mut bindings.ether
            }
            .push(deal)
        });
    }
    for (section, entries) in root.entries()? {
        if let kind @ ("state" | "actorState") = section.text()? {
            entries.entries()?.iter().try_for_each(|(name, key)| {
                add_state_key(&mut bindings, name, key, kind == "actorState")
            })?;
        }
    }
    actions::add_all(&mut bindings, root.entries_of("actions")?, handlers)?;
    let mut reader = Reader::new(&bindings);
    let setup = reader.steps(root.get("setup"), &mut Includes::default())?;
    let (invariants, mut checks) = reader.invariants(root.items_of("invariants"))?;
    for entry in root.items_of("checks") {
        checks.extend(reader.checks(entry)?);
    }
    let assertions = root
        .items_of("assertions")
        .iter()
        .map(|node| reader.assertion(node))
        .collect::<Result<_, _>>()?;
    let variables = reader.variables;
    Ok(Bindings {
        setup,
        variables,
        invariants,
        assertions,
        checks,
        ..bindings
    })
}

fn has_token_called_key(root: &Node) -> bool {
    root.get("contracts")
        .is_some_and(|contracts| contracts.get("key").is_some())
}

/// Adds the actors to the bindings, and returns each one's name and description.
fn read_actors(root: &Node, bindings: &mut Bindings) -> Result<Vec<(Node, Node)>, Diagnostic> {
    let actors = declarations(root, "actors")?;
    bindings.scope.addresses.push((DEPLOYER.into(), None));
    bindings.actors.push(derived_address(DEPLOYER));
    for (key, actor) in &actors {
        let (address, own_key) = account_of(
            key.text()?,
            actor,
            actor.get("key").filter(|_| !has_token_called_key(root)),
        )?;
        bindings.scope.keys.extend(own_key);
        if key.text()? == DEPLOYER {
            bindings.actors[0] = address;
        } else {
            let name = Reader::new(bindings).new_name(key)?;
            bindings.scope.addresses.push((name, None));
            bindings.actors.push(address);
        }
    }
    Ok(actors)
}

fn add_state_key(
    bindings: &mut Bindings,
    key: &Node,
    node: &Node,
    is_per_actor: bool,
) -> Result<(), Diagnostic> {
    let mut reader = Reader::new(bindings);
    let name = reader.new_name(key)?;
    if is_per_actor && ["balance", "nonce", "codehash"].contains(&name.as_str()) {
        return Err(key.error(format_args!(
            "every account has its own `{name}` already; pick another name"
        )));
    }
    let unit = |node: &Node| {
        let name = node.text()?.to_owned();
        let scope = &bindings.scope;
        let known = scope
            .units
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(["wei", "gwei", "ether"]);
        let unknown = || {
            node.error(format_args!(
                "unknown unit `{name}`{}",
                chaintape_core::text::suggest(&name, known)
            ))
        };
        Ok::<_, Diagnostic>(Unit {
            decimals: scope.decimals_of(&name).ok_or_else(unknown)?,
            name,
        })
    };
    let unit = node.get("unit").map(unit).transpose()?;
    let tolerance = node
        .get("tolerance")
        .map(|node| reader.tolerance(node, node.text()?, unit.as_ref()))
        .transpose()?;
    let style = Style { unit, tolerance };
    let value = if let Content::Map(_) = node.content {
        node.only(&["value", "unit", "tolerance"])?.need("value")?
    } else {
        node
    };
    reader
        .variables
        .extend(is_per_actor.then(|| ("actor".into(), Type::Address)));
    let definition = (name.clone(), Arc::new(reader.any(value)?.expression));
    if is_per_actor {
        &mut bindings.scope.properties
    } else {
        &mut bindings.scope.definitions
    }
    .push(definition);
    bindings.styles.insert(name, style);
    Ok(())
}
