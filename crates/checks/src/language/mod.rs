//! The check language: one line, in the manner of Solidity, about the state before and after a transaction.

mod builtins;
mod evaluate;
mod invocation;
mod members;
mod moment;
mod numbers;
mod operators;
mod parser;
mod scope;
mod tokens;
mod tree;
mod value;

use alloy_primitives::Address;
use chaintape_core::text::{printable, shorten};
use chaintape_document::Diagnostic;
use chaintape_evm::{Executed, Recorder, Rules};

use self::{
    evaluate::{Evaluator, Fault},
    parser::Parser,
    tree::{Kind, Node},
};
use crate::{CheckContext, Failure, Part, Verdict};

pub use self::{
    invocation::Invocation,
    moment::Moment,
    scope::Scope,
    tokens::Mistake,
    value::{Type, Value},
};

/// With the definitions that it uses written out.
const MOST_OPERATIONS: usize = 100_000;

/// An expression that is parsed and type-checked.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    root: Node,
    operations: usize,
}

impl Expression {
    /// Parses an expression of any type. `origin` says in an error where the text is from.
    pub fn parse(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        Self::parse_with(text, scope, &[], None)
            .map_err(|(span, message)| Diagnostic::new(origin, message).at(text, span))
    }

    /// Parses an expression that may use these variables, of which a later one hides an earlier one of its name.
    pub fn parse_with(
        text: &str,
        scope: &Scope,
        variables: &[(String, Type)],
        wanted: Option<&Type>,
    ) -> Result<Self, Mistake> {
        Self::of(text, Parser::new(text, scope, variables)?.whole(wanted)?)
    }

    fn of(text: &str, root: Node) -> Result<Self, Mistake> {
        match root.operations() {
            operations @ ..=MOST_OPERATIONS => Ok(Self { text: text.into(), root, operations }),
            _ => Err((root.span, format!("with all that it names, this has more than {MOST_OPERATIONS} operations"))),
        }
    }

    /// An expression that is just this value.
    pub fn constant(value: Value, of: Type) -> Self {
        let text = value.to_string();
        Self { root: Node { kind: Kind::Constant(value), of, span: 0..text.len(), height: 1 }, text, operations: 1 }
    }

    /// The type of its value.
    pub fn of_type(&self) -> &Type {
        &self.root.of
    }

    /// Whether it names a variable at one of these places among the variables.
    pub fn uses_variable(&self, is_meant: impl Fn(usize) -> bool) -> bool {
        self.root.uses_variable(&is_meant)
    }

    /// Whether it has `old`, `count` or `sum`, itself or through a definition.
    pub fn looks_back(&self) -> bool {
        self.root.looks_back()
    }

    /// Its value at a moment. The error says which part has none, and why.
    pub fn evaluate(&self, moment: &Moment<'_>) -> Result<Value, String> {
        Evaluator::new(moment).value(&self.root).map_err(|fault| self.describe(&fault))
    }

    fn describe(&self, fault: &Fault) -> String {
        match fault {
            Fault::At(span, _) | Fault::NoCode(span, _) | Fault::Vacuous(span, _) => {
                format!("`{}`: {fault}", &self.text[span.clone()])
            }
            Fault::Unborn => fault.to_string(),
        }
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
        Moment::after(tx, |moment| match Evaluator::new(moment).value(&self.root) {
            Ok(Value::Text(text)) => Ok(Some(printable(&text).into_owned())),
            Ok(value) => Ok(Some(value.to_string())),
            Err(Fault::Unborn) => Ok(None),
            Err(fault) => Err(self.describe(&fault)),
        })
    }

    /// Whether it is true after the transaction. A failure has the value of each part, before and after.
    pub fn judge(&self, tx: &Executed<'_>) -> Verdict {
        match self.value(tx) {
            Ok(Some(value)) if value == "true" => Verdict::Passed,
            Ok(Some(_)) => {
                let parts = Moment::after(tx, |moment| self.parts(moment));
                let (function, reason) = (self.text.clone(), "is false".into());
                Failure { function, reason, console: Vec::new(), parts }.into()
            }
            Ok(None) => Verdict::NotTriggered,
            Err(reason) => Verdict::Error(reason),
        }
    }

    /// The verdict of a run that had no value, with what that means to the run as a whole.
    pub(crate) fn without_value(&self, reason: String, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        let [before, after] = Moment::after(tx, |moment| {
            [Evaluator::new(moment).before(), Evaluator::new(moment)].map(|evaluator| evaluator.value(&self.root).err())
        });
        let is_absent =
            |fault: &Option<Fault>| matches!(fault, Some(Fault::NoCode(..) | Fault::Vacuous(..) | Fault::Unborn));
        // Others may change what it reads before all its contracts are deployed.
        if context.is_indirect && is_absent(&before) && is_absent(&after) {
            return Verdict::NotTriggered;
        } else if let Some(Fault::Vacuous(..)) = after {
            context.run.refusals.push(reason.clone());
        }
        Verdict::Error(reason)
    }

    /// Whether it reads something of the state that does not depend on the transaction.
    pub fn has_standing_readings(&self) -> bool {
        !self.root.standing_readings().is_empty()
    }

    /// Whether it counts or sums the events of another contract than this one.
    pub fn reads_events_beyond(&self, contract: Address) -> bool {
        !self.root.events_beyond(contract).is_empty()
    }

    /// Whether the transaction has such events, or it cannot be told.
    pub(crate) fn has_events_beyond(&self, contract: Address, tx: &Executed<'_>) -> bool {
        self.root.events_beyond(contract).into_iter().any(|(node, topic)| {
            let is_none = |moment: &Moment<'_>| Evaluator::new(moment).value(node).ok() == Some(Value::Int(0.into()));
            tx.execution.logs().iter().any(|log| log.topics().first() == topic.as_ref()) && !Moment::after(tx, is_none)
        })
    }

    /// The value of each of its standing readings, if it has one.
    pub(crate) fn standing_values(&self, rules: &Rules, state: &Recorder<'_>) -> Vec<Option<Value>> {
        let mut readings = self.root.standing_readings();
        readings.sort_by_key(|node| &self.text[node.span.clone()]);
        readings.dedup_by_key(|node| &self.text[node.span.clone()]);
        let evaluator = Evaluator::new(&Moment::still(rules, state)).recording(state);
        readings.into_iter().map(|node| evaluator.value(node).ok()).collect()
    }

    /// The values that it is made of, each before and after.
    pub fn parts(&self, moment: &Moment<'_>) -> Vec<Part> {
        let after = Evaluator::new(moment);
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
