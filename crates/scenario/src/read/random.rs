//! Reading the settings of random sequences.

use alloy_dyn_abi::DynSolType;
use chaintape_core::text::suggest;
use chaintape_document::{Diagnostic, Node};

use super::operands::Reader;
use crate::model::{Parameter, Random};

fn can_be_drawn(parameter: &Parameter) -> bool {
    matches!(
        parameter.kind,
        DynSolType::Uint(_) | DynSolType::Int(_) | DynSolType::Address | DynSolType::Bool
    ) || parameter.default.is_some()
        || !parameter.choices.is_empty()
}

impl Reader<'_> {
    pub(super) fn random(&self, node: &Node) -> Result<Random, Diagnostic> {
        let bindings = self.bindings;
        node.only(&["seed", "runs", "steps", "actions", "callers"])?;
        let bounded = |key, default, most: u64| match node.get(key) {
            Some(given) if !(1..=most).contains(&given.number()?) => {
                Err(given.error(format_args!("expected 1 to {most}")))
            }
            given => given.map_or(Ok(default), Node::number),
        };
        let actions: Vec<_> = match node.get("actions") {
            Some(names) => names
                .items()
                .iter()
                .map(|name| self.action_named(name).cloned())
                .collect::<Result<_, _>>()?,
            None => bindings.actions.clone(),
        };
        if bindings.invariants.is_empty()
            && bindings.assertions.is_empty()
            && bindings.checks.is_empty()
            && !actions.iter().any(|action| action.expects())
        {
            return Err(node.error(
                "random steps would check nothing; give the bindings `invariants` or `assertions`",
            ));
        }
        for action in &actions {
            if let Some(parameter) = action
                .parameters
                .iter()
                .find(|parameter| !can_be_drawn(parameter))
            {
                let name = &parameter.name;
                let action = &action.name;
                return Err(node.error(format_args!(
                    "`{name}` of `{action}` cannot be made up; give it a `default` or `oneOf`"
                )));
            }
        }
        let actors = || {
            bindings.scope.addresses[..bindings.actors.len()]
                .iter()
                .map(|(name, _)| name)
        };
        let actor = |node: &Node| {
            let name = node.text()?;
            actors().position(|known| known == name).ok_or_else(|| {
                node.error(format_args!(
                    "unknown actor `{name}`{}",
                    suggest(name, actors())
                ))
            })
        };
        let callers: Vec<_> = match node.get("callers") {
            Some(names) => names.items().iter().map(actor).collect::<Result<_, _>>()?,
            None => (1..bindings.actors.len()).collect(),
        };
        if actions.is_empty() || callers.is_empty() {
            return Err(node.error("random steps need at least one action and one actor"));
        }
        let runs = bounded("runs", 100, 1_000_000)?;
        let steps = bounded("steps", 20, 1000)?;
        Ok(Random {
            node: node.clone(),
            seed: node.get("seed").map_or(Ok(1), Node::number)?,
            runs,
            steps,
            actions,
            callers,
        })
    }
}
