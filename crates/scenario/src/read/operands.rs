//! Values as users write them, and the names that they may use.

use std::{borrow::Cow, cell::Cell};

use chaintape_checks::ExpressionError;
use chaintape_checks::{Expression, Scope, Type, Value};
use chaintape_document::{Content, Diagnostic, Node};

use crate::model::{Bindings, Operand, Variables};

const RESERVED: [&str; 10] = [
    "caller", "result", "actor", "ether", "this", "tx", "block", "msg", "true", "false",
];

/// Reads with the names that are known at one place.
pub(super) struct Reader<'a> {
    pub(super) bindings: &'a Bindings,
    /// The bindings', with the contracts that steps have deployed so far.
    pub(super) scope: Cow<'a, Scope>,
    /// Whether its steps run once and in order, as those of an action do not.
    pub(super) may_deploy: bool,
    pub(super) variables: Variables,
    /// Whether an expression has said `caller` since this was last taken.
    pub(super) saw_caller: Cell<bool>,
}

/// A list is written in square brackets, and a struct in curly ones.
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

/// The name in `key`, if an expression can use it.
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

    /// The name in `key`, if nothing else has it.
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

    /// `text`, which is what `node` says or a part of it.
    pub(super) fn expression(
        &self,
        node: &Node,
        text: &str,
        wanted: Option<&Type>,
    ) -> Result<Operand, Diagnostic> {
        // Spreadsheets and YAML have their own spellings of these.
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

    /// The value under a key, if there is one.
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
