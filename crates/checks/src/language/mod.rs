//! The check language: one line, in the manner of Solidity, about the state before and after a transaction.

mod builtins;
mod evaluate;
mod members;
mod operators;
mod parser;
mod scope;
mod tokens;
mod tree;
mod value;

use chaintape_core::{Diagnostic, text::shorten};
use chaintape_evm::{Executed, Overlay};

pub use self::scope::Scope;
use self::{
    evaluate::{Evaluator, Fault},
    parser::Parser,
    tree::{Kind, Node},
    value::{Type, Value},
};
use crate::{Failure, Part, Verdict};

const MOST_BYTES: usize = 10_000;

/// An expression that is parsed and type-checked.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    root: Node,
}

impl Expression {
    /// Parses an expression of any type. `origin` says in an error where the text is from.
    pub fn parse(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        if text.len() > MOST_BYTES {
            return Err(Diagnostic::new(origin, format!("an expression has at most {MOST_BYTES} bytes")));
        }
        let root =
            Parser::whole(text, scope).map_err(|(span, message)| Diagnostic::new(origin, message).at(text, span))?;
        Ok(Self { text: text.into(), root })
    }

    /// Parses an expression that is true or false.
    pub fn parse_check(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        let check = Self::parse(text, origin, scope)?;
        let message = format!("a check is true or false, but this is {}; compare it with something", check.root.of);
        if check.root.of == Type::Bool {
            Ok(check)
        } else {
            Err(Diagnostic::new(origin, message).at(text, check.root.span))
        }
    }

    /// The expression as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its value after the transaction, as text. `None` if it asks a contract that this transaction creates about
    /// the time before.
    pub fn value(&self, tx: &Executed<'_>) -> Result<Option<String>, String> {
        with_evaluator(tx, |evaluator| match evaluator.value(&self.root) {
            Ok(Value::Text(text)) => Ok(Some(text)),
            Ok(value) => Ok(Some(value.to_string())),
            Err(Fault::Unborn) => Ok(None),
            Err(Fault::At(span, cause)) => Err(format!("`{}`: {cause}", &self.text[span])),
        })
    }

    /// Whether it is true after the transaction. A failure has the value of each part, before and after.
    pub fn judge(&self, tx: &Executed<'_>) -> Verdict {
        match self.value(tx) {
            Ok(Some(value)) if value == "true" => Verdict::Passed,
            Ok(Some(_)) => {
                let parts = with_evaluator(tx, |evaluator| self.parts(evaluator));
                let (function, reason) = (self.text.clone(), "is false".into());
                Verdict::Failed(vec![Failure { function, reason, console: Vec::new(), parts }])
            }
            Ok(None) => Verdict::NotTriggered,
            Err(reason) => Verdict::Error(reason),
        }
    }

    fn parts(&self, after: Evaluator<'_>) -> Vec<Part> {
        let (mut parts, mut pending) = (Vec::<Part>::new(), vec![(&self.root, false)]);
        while let Some((node, is_compared)) = pending.pop() {
            let expression = &self.text[node.span.clone()];
            let is_shown = match node.kind {
                Kind::Constant(_) | Kind::Old(_) => false,
                _ => is_compared || node.is_reading(),
            };
            if is_shown && parts.iter().all(|part| part.expression != expression) {
                let show = |evaluator: Evaluator<'_>| match evaluator.value(node) {
                    Ok(value) => shorten(&value.to_string(), 500).into_owned(),
                    Err(fault) => format!("({fault})"),
                };
                let before = (!node.is_of_the_transaction()).then(|| show(after.before()));
                parts.push(Part { expression: expression.into(), before, after: show(after) });
            }
            let compares = node.is_comparison() || (is_compared && matches!(node.kind, Kind::Old(_)));
            if !node.is_reading() {
                pending.extend(node.children().into_iter().rev().map(|child| (child, compares)));
            }
        }
        parts
    }
}

fn with_evaluator<T>(tx: &Executed<'_>, work: impl FnOnce(Evaluator<'_>) -> T) -> T {
    let mut changes = Overlay::default();
    changes.commit(&tx.execution.changes, tx.rules.spec());
    work(Evaluator::new(tx, &changes.over(tx.before)))
}
