//! Reading the bindings' actions, each of which may use those above it.

use std::sync::Arc;

use alloy_dyn_abi::DynSolType;
use chaintape_checks::Type;
use chaintape_document::{Content, Diagnostic, Node};

use super::{
    includes::Includes,
    operands::{Reader, declarations, identifier},
};
use crate::{
    Handler,
    model::{Action, Bindings, Body, Operation, Parameter, Step},
};

const MAX_STEPS: usize = 10_000;
const MAX_DEPTH: usize = 16;

pub(super) fn add_all(
    bindings: &mut Bindings,
    entries: &[(Node, Node)],
    handlers: &[Handler],
) -> Result<(), Diagnostic> {
    for handler in handlers {
        bindings.actions.push(Arc::new(of_handler(handler)?));
    }
    for (key, node) in entries {
        if bindings
            .actions
            .iter()
            .any(|action| key.text() == Ok(&action.name))
        {
            return Err(key.error("a handler has this name already"));
        }
        let action = Reader::new(bindings).action(key, node)?;
        bindings.actions.push(Arc::new(action));
    }
    Ok(())
}

fn plain(name: String, kind: DynSolType) -> Parameter {
    Parameter {
        name,
        kind,
        default: None,
        min: None,
        max: None,
        choices: Vec::new(),
    }
}

fn of_handler(handler: &Handler) -> Result<Action, Diagnostic> {
    let parameters = handler.parameters.iter().map(|(name, kind)| {
        let unknown = |_| {
            Diagnostic::new(
                format_args!("the handler {}", handler.name),
                format_args!("`{kind}` is no ABI type"),
            )
        };
        Ok(plain(name.clone(), kind.parse().map_err(unknown)?))
    });
    Ok(Action {
        name: handler.name.clone(),
        caller: None,
        parameters: parameters.collect::<Result<_, Diagnostic>>()?,
        body: Body::Code(handler.clone()),
        returns: None,
        needs_caller: true,
        size: 1,
        depth: 1,
    })
}

impl Reader<'_> {
    fn action(mut self, key: &Node, node: &Node) -> Result<Action, Diagnostic> {
        node.only(&["description", "caller", "params", "steps", "call", "value"])?;
        let caller = self.optional(node, "caller", &Type::Address)?;
        self.variables.push(("caller".into(), Type::Address));
        let declared = declarations(node, "params")?;
        let parameters: Vec<_> = declared
            .iter()
            .map(|(name, node)| self.parameter(name, node))
            .collect::<Result<_, _>>()?;
        let mut defaults = parameters
            .iter()
            .filter_map(|parameter| parameter.default.as_ref());
        let defaults_need_caller =
            defaults.any(|default| default.expression.uses_variable(|index| index == 0));
        // An action that is one call needs no list.
        let call = node
            .entries()?
            .iter()
            .filter(|(key, _)| matches!(key.text(), Ok("call" | "value")))
            .cloned();
        let body = match (node.get("steps"), node.get("call"), node.get("value")) {
            (Some(steps), None, None) => steps.clone(),
            (None, Some(_), _) => node.with(Content::Map(call.collect())),
            _ => {
                return Err(key
                    .error("an action has either `steps`, or one `call` and perhaps its `value`"));
            }
        };
        let steps = self.steps(Some(&body), &mut Includes::default())?;
        let inner = || steps.iter().filter_map(Step::action);
        let size = steps
            .iter()
            .map(|step| step.rounds * (1 + step.action().map_or(0, |action| action.size)))
            .sum();
        let depth = 1 + inner().map(|action| action.depth).max().unwrap_or(0);
        if steps.is_empty() || size > MAX_STEPS || depth > MAX_DEPTH {
            return Err(key.error(format_args!(
                "an action has 1 to {MAX_STEPS} steps in all, through at most {MAX_DEPTH} levels of actions"
            )));
        }
        Ok(Action {
            name: key.text()?.into(),
            needs_caller: caller.is_none()
                && (defaults_need_caller || steps.iter().any(Step::lacks_caller)),
            returns: steps
                .iter()
                .rfind(|step| !matches!(step.operation, Operation::Nothing))
                .and_then(Step::returns)
                .cloned(),
            body: Body::Steps(steps),
            caller,
            parameters,
            size,
            depth,
        })
    }

    /// Reads a parameter. A bare name is a `uint256`; otherwise `node` is a type, or a map with the
    /// type, default and range.
    fn parameter(&mut self, key: &Node, node: &Node) -> Result<Parameter, Diagnostic> {
        let kind = match node.content {
            Content::Text(_) => Some(node),
            _ => node
                .only(&["type", "default", "min", "max", "oneOf"])?
                .get("type"),
        };
        let help =
            "a Solidity type, such as uint256 or address; a default is written `{ default: 5 }`";
        let kind = kind.map_or(Ok(DynSolType::Uint(256)), |kind| kind.parse(help))?;
        let of = Type::of(&kind, &[]);
        if let Some(bound) = node
            .get("min")
            .or(node.get("max"))
            .filter(|_| of != Type::Int)
        {
            return Err(
                bound.error("only a number has a `min` or a `max`; `oneOf` lists other values")
            );
        }
        let parameter = Parameter {
            default: self.optional(node, "default", &of)?,
            min: self.optional(node, "min", &of)?,
            max: self.optional(node, "max", &of)?,
            choices: node
                .items_of("oneOf")
                .iter()
                .map(|choice| self.typed(choice, &of))
                .collect::<Result<_, _>>()?,
            ..plain(identifier(key)?, kind)
        };
        self.variables.push((parameter.name.clone(), of));
        Ok(parameter)
    }
}
