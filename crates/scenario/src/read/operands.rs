//! Reading expressions, with the names that are in scope where they are written.

use std::{borrow::Cow, cell::Cell};

use chaintape_checks::{Expression, ExpressionError, Scope, Type, Value};
use chaintape_document::{Content, Diagnostic, Node};

use crate::model::{Bindings, Operand, Variables};

const RESERVED: [&str; 10] = [
    "caller", "result", "actor", "ether", "this", "tx", "block", "msg", "true", "false",
];

/// A parser for one place in a file, which knows the names that are in scope there.
pub(super) struct Reader<'a> {
    pub(super) bindings: &'a Bindings,
    /// The bindings' scope, with the contracts that steps have deployed so far.
    pub(super) scope: Cow<'a, Scope>,
    /// Whether steps may deploy contracts. Only a scenario's own steps may, as they run once and in
    /// order.
    pub(super) may_deploy: bool,
    pub(super) variables: Variables,
    /// Whether an expression has used `caller` since the flag was last reset.
    pub(super) saw_caller: Cell<bool>,
}

/// Returns a node as the text of an expression, with a list in square brackets and a map in curly
/// ones.
fn text_of(node: &Node) -> Result<String, Diagnostic> {
    match &node.content {
        Content::List(items) => Ok(format!(
            "[{}]",
            items
                .iter()
                .map(text_of)
                .collect::<Result<Vec<_>, _>>()?
                .join(", ")
        )),
        Content::Map(entries) => {
            let field =
                |(name, value): &(Node, Node)| Ok(format!("{}: {}", name.text()?, text_of(value)?));
            Ok(format!(
                "{{{}}}",
                entries
                    .iter()
                    .map(field)
                    .collect::<Result<Vec<_>, Diagnostic>>()?
                    .join(", ")
            ))
        }
        _ => node.text().map(String::from),
    }
}

/// The names declared under `key`, each with its description. A plain list of names has none.
pub(super) fn declarations(map: &Node, key: &str) -> Result<Vec<(Node, Node)>, Diagnostic> {
    Ok(match map.get(key).map(|node| &node.content) {
        Some(Content::List(names)) => names
            .iter()
            .map(|name| (name.clone(), name.with(Content::Null)))
            .collect(),
        _ => map.entries_of(key)?.to_vec(),
    })
}

/// Returns the name in `key`, if it is an identifier and not reserved.
pub(super) fn identifier(key: &Node) -> Result<String, Diagnostic> {
    let name = key.text()?;
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || !name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Err(key.error(
            "a name has only the letters A to Z, digits and `_`, and starts with no digit",
        ));
    }
    if RESERVED.contains(&name) {
        Err(key.error(format_args!(
            "`{name}` has a meaning already; pick another name"
        )))
    } else {
        Ok(name.into())
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(bindings: &'a Bindings) -> Self {
        Self {
            bindings,
            scope: Cow::Borrowed(&bindings.scope),
            may_deploy: false,
            variables: Variables::new(),
            saw_caller: Cell::new(false),
        }
    }

    /// Returns the name in `key`, if no actor, contract or state key has it.
    pub(super) fn new_name(&self, key: &Node) -> Result<String, Diagnostic> {
        let name = identifier(key)?;
        let scope = &self.scope;
        let mut taken = scope
            .names()
            .chain(scope.properties.iter().map(|(name, _)| name));
        if taken.any(|known| *known == name) {
            return Err(key.error(format_args!(
                "`{name}` is an actor, a contract or a state key already; pick another name"
            )));
        }
        Ok(name)
    }

    /// Parses `text`, which is all or part of the text of `node`. Where a string is wanted, text
    /// that does not parse is taken literally.
    pub(super) fn expression(
        &self,
        node: &Node,
        text: &str,
        wanted: Option<&Type>,
    ) -> Result<Operand, Diagnostic> {
        // Spreadsheets write `TRUE`, and YAML allows `True`.
        let text = ["true", "false"]
            .into_iter()
            .find(|word| wanted != Some(&Type::Text) && text.eq_ignore_ascii_case(word))
            .unwrap_or(text);
        if wanted == Some(&Type::Text)
            && self.bindings.styles.contains_key(text)
            && node.text() == Ok(text)
        {
            return Err(node.error(format_args!(
                "`{text}` may be a word or the state key; write `'\"{text}\"'` for the word, `({text})` for the key"
            )));
        }
        let expression = match Expression::parse_with(text, &self.scope, &self.variables, wanted) {
            Ok(expression) => expression,
            Err(_) if wanted == Some(&Type::Text) => {
                Expression::constant(Value::Text(text.into()), Type::Text)
            }
            Err(ExpressionError { span, message }) => {
                let start = node.text().ok().and_then(|whole| whole.find(text));
                return Err(match start {
                    Some(start) => node.error_within(start + span.start..start + span.end, message),
                    None => node.error(message),
                });
            }
        };
        self.saw_caller.update(|seen| {
            seen || expression.uses_variable(|index| self.variables[index].0 == "caller")
        });
        Ok(Operand {
            node: node.clone(),
            expression,
        })
    }

    pub(super) fn any(&self, node: &Node) -> Result<Operand, Diagnostic> {
        self.expression(node, &text_of(node)?, None)
    }

    pub(super) fn typed(&self, node: &Node, wanted: &Type) -> Result<Operand, Diagnostic> {
        self.expression(node, &text_of(node)?, Some(wanted))
    }

    /// Parses the value under `key`, if the map has one.
    pub(super) fn optional(
        &self,
        map: &Node,
        key: &str,
        wanted: &Type,
    ) -> Result<Option<Operand>, Diagnostic> {
        map.get(key)
            .map(|node| self.typed(node, wanted))
            .transpose()
    }
}
