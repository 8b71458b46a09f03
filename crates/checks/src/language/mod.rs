//! The check language: one line, in the manner of Solidity, about the state before and after a transaction or a call.

mod aggregates;
mod builtins;
mod census;
mod error;
mod evaluate;
mod invocation;
mod judging;
mod members;
mod moment;
mod numbers;
mod operators;
mod parser;
mod scope;
mod signatures;
mod tokens;
mod totals;
mod tree;
mod trigger;
mod value;
mod variables;

use alloy_primitives::{Address, U256};
use chaintape_document::Diagnostic;

use self::{
    evaluate::{Evaluator, Fault},
    parser::Parser,
    tokens::Mistake,
    tree::{Kind, Node},
    trigger::Trigger,
};

pub use self::{
    census::{HolderTotals, OnState},
    error::{EvalError, ExpressionError},
    invocation::Invocation,
    moment::{EvalContext, Holders},
    scope::Scope,
    signatures::Key,
    value::{Type, Value},
};

/// With the definitions that it uses written out.
const MAX_OPERATIONS: usize = 100_000;

/// An expression that is parsed and type-checked.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    root: Node,
    operations: usize,
    trigger: Trigger,
    /// What `this` is in it.
    this: Option<Node>,
    name: Option<String>,
    description: Option<String>,
    /// Whether it is no fault that it never runs.
    is_optional: bool,
    /// Where it has no value and this is true, it is skipped.
    excuse: Option<Box<Self>>,
    /// What it is judged with, where no [`EvalContext`] brings them.
    addresses: Vec<Address>,
    variables: Vec<Value>,
}

impl Expression {
    /// Parses an expression of any type. `origin` says in an error where the text is from.
    pub fn parse(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        Self::parse_with(text, scope, &[], None).map_err(|error| error.in_text(text, origin))
    }

    /// Parses an expression that may use these variables, of which a later one hides an earlier one of its name.
    pub fn parse_with(
        text: &str,
        scope: &Scope,
        variables: &[(String, Type)],
        wanted: Option<&Type>,
    ) -> Result<Self, ExpressionError> {
        let mut parser = Parser::new(text, scope, variables)?;
        Ok(Self {
            this: parser.this(0).ok(),
            ..Self::of(text, parser.whole(wanted)?)?
        })
    }

    /// Parses an expression that is true or false, and that may start with `on FUNCTION:` or `during:`.
    pub fn parse_check(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        Self::parse_check_with(text, scope, &[]).map_err(|error| error.in_text(text, origin))
    }

    /// The same with variables.
    pub fn parse_check_with(
        text: &str,
        scope: &Scope,
        variables: &[(String, Type)],
    ) -> Result<Self, ExpressionError> {
        let mut parser = Parser::new(text, scope, variables)?;
        let (trigger, root) = parser.check()?;
        Ok(Self {
            trigger,
            this: parser.this(0).ok(),
            ..Self::of(text, root)?
        })
    }

    fn new(text: String, root: Node) -> Self {
        let (this, name, description, is_optional, excuse, addresses, variables) =
            Default::default();
        let operations = root.operations();
        let trigger = Trigger::Transaction;
        Self {
            text,
            root,
            operations,
            trigger,
            this,
            name,
            description,
            is_optional,
            excuse,
            addresses,
            variables,
        }
    }

    fn of(text: &str, root: Node) -> Result<Self, Mistake> {
        match Self::new(text.into(), root) {
            own if own.operations <= MAX_OPERATIONS => Ok(own),
            own => Err((
                own.root.span,
                format!("with all that it names, this has more than {MAX_OPERATIONS} operations"),
            )),
        }
    }

    /// An expression that is just this value.
    pub fn constant(value: Value, of: Type) -> Self {
        let text = value.to_string();
        let root = Node {
            kind: Kind::Constant(value),
            of,
            span: 0..text.len(),
            height: 1,
        };
        Self::new(text, root)
    }

    /// The same under another name than its text.
    pub fn named(self, name: String) -> Self {
        Self {
            name: Some(name),
            ..self
        }
    }

    /// The same with what a file says of it.
    pub(crate) fn described(
        self,
        description: Option<String>,
        is_optional: bool,
        excuse: Option<Self>,
    ) -> Self {
        Self {
            description,
            is_optional,
            excuse: excuse.map(Box::new),
            ..self
        }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// The same with the values of its scope's addresses and of its variables, for judging transactions.
    pub fn given(self, addresses: Vec<Address>, variables: Vec<Value>) -> Self {
        let excuse = self
            .excuse
            .map(|excuse| Box::new(excuse.given(addresses.clone(), variables.clone())));
        Self {
            addresses,
            variables,
            excuse,
            ..self
        }
    }

    /// The expression as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What a report calls it.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.text)
    }

    /// The contract that `this` means in it, if its address is known.
    pub fn contract(&self) -> Option<Address> {
        self.this.as_ref()?.address(&self.addresses)
    }

    /// The address that it is, if that takes no state to tell.
    pub fn address(&self) -> Option<Address> {
        self.root.address(&self.addresses)
    }

    /// What it asks, which its text alone does not tell: that, its contract, and the addresses that it names.
    pub fn meaning(&self) -> (String, Option<Address>, Vec<Address>) {
        (self.text.clone(), self.contract(), self.root.addresses())
    }

    /// Whether it has a `this`.
    pub fn has_contract(&self) -> bool {
        self.this.is_some()
    }

    /// Whether it starts with `on` or `during`.
    pub fn looks_inside(&self) -> bool {
        !matches!(self.trigger, Trigger::Transaction)
    }

    /// Whether it goes over `holders`.
    pub fn counts_holders(&self) -> bool {
        !self.root.over_holders().is_empty()
    }

    /// The type of its value.
    pub fn of_type(&self) -> &Type {
        &self.root.of
    }

    /// Whether it names a variable at one of these places among the variables.
    pub fn uses_variable(&self, is_meant: impl Fn(usize) -> bool) -> bool {
        self.root
            .has(&|kind| matches!(kind, Kind::Variable(index) if is_meant(*index)))
    }

    /// Whether it has `old`, events or a flow, itself or through a definition.
    pub fn looks_back(&self) -> bool {
        self.root.looks_back()
    }

    /// Its value at a moment. The error says which part has none, and why.
    pub fn evaluate(&self, moment: &EvalContext<'_>) -> Result<Value, EvalError> {
        Evaluator::new(moment)
            .value(&self.root)
            .map_err(|fault| self.describe(&fault))
            .map_err(Into::into)
    }

    /// Whether it is a slot, or a state variable of at most one word, so that it can be [assigned](Self::assign).
    pub fn is_assignable(&self) -> bool {
        match &self.root.kind {
            Kind::Stored(path, _) => {
                !path.is_length
                    && matches!(*path.kind, chaintape_contracts::StorageType::Word { .. })
            }
            kind => matches!(kind, Kind::Storage(_)),
        }
    }

    /// The contract, the slot and the word there that give it this value. What shares its slot stays as it is.
    pub fn assign(
        &self,
        moment: &EvalContext<'_>,
        value: &Value,
    ) -> Result<(Address, U256, U256), EvalError> {
        Evaluator::new(moment)
            .assign(&self.root, value)
            .map_err(|fault| self.describe(&fault).into())
    }

    fn describe(&self, fault: &Fault) -> String {
        match fault {
            Fault::At(span, _)
            | Fault::Refused(span, _)
            | Fault::NoCode(span, _)
            | Fault::Vacuous(span, _) => {
                format!("`{}`: {fault}", &self.text[span.clone()])
            }
            Fault::Unborn => fault.to_string(),
        }
    }

    /// Its tree, once for each function if it is about calls.
    fn roots(&self) -> Vec<&Node> {
        match &self.trigger {
            Trigger::Calls(clauses) => clauses.iter().map(|clause| &clause.root).collect(),
            _ => vec![&self.root],
        }
    }

    /// Its tree, if it is about the state between transactions.
    fn standing_root(&self) -> Option<&Node> {
        (!self.looks_inside()).then_some(&self.root)
    }
}
