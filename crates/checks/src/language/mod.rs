//! The check language: Solidity-like expressions over the state before and after a transaction or a
//! call.
//!
//! [`tokens`] splits the text. [`parser`] builds a typed [`tree`] in one pass, and resolves names
//! against a [`Scope`]; the other parsing modules each add one construct to it. [`evaluate`]
//! computes a tree's value in an [`EvalContext`], and [`judging`] turns values into verdicts. A new
//! built-in function is a row in [`functions`].

mod abi;
mod aggregates;
mod builtins;
mod context;
mod error;
mod evaluate;
mod fields;
mod functions;
mod holder_totals;
mod invocation;
mod judging;
mod members;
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
use chaintape_contracts::StorageType;
use chaintape_document::Diagnostic;

use self::{
    evaluate::{Evaluator, Fault},
    parser::Parser,
    tokens::SpannedError,
    tree::{Kind, Node},
    trigger::Trigger,
};

pub use self::{
    context::{EvalContext, Holders},
    error::{EvalError, ExpressionError},
    holder_totals::{HolderTotals, OnState},
    invocation::Invocation,
    scope::Scope,
    signatures::Key,
    value::{Type, Value},
};

/// The size limit of an expression, with the definitions that it uses expanded.
const MAX_OPERATIONS: usize = 100_000;

/// A parsed and type-checked expression.
#[derive(Debug, Clone)]
pub struct Expression {
    text: String,
    root: Node,
    operations: usize,
    trigger: Trigger,
    /// The contract that `this` refers to.
    this: Option<Node>,
    name: Option<String>,
    description: Option<String>,
    /// Whether it is acceptable that the check never runs.
    is_optional: bool,
    /// The `skipWhen` condition: if it is true, an evaluation error skips the check.
    skip_when: Option<Box<Self>>,
    /// The values of the scope's addresses and of the variables, for judging transactions.
    addresses: Vec<Address>,
    variables: Vec<Value>,
}

impl Expression {
    /// Parses an expression of any type. `origin` names the text's source in an error.
    pub fn parse(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        Self::parse_with(text, scope, &[], None).map_err(|error| error.in_text(text, origin))
    }

    /// Parses an expression that may use `variables`, and that must have the type `wanted` if one
    /// is given. A later variable shadows an earlier one of the same name.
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

    /// Parses a boolean expression, which may start with the trigger `on FUNCTION:` or `during:`.
    pub fn parse_check(text: &str, origin: &str, scope: &Scope) -> Result<Self, Diagnostic> {
        Self::parse_check_with(text, scope, &[]).map_err(|error| error.in_text(text, origin))
    }

    /// Like [`parse_check`](Self::parse_check), for a check that may use `variables`.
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
        Self {
            text,
            operations: root.operations(),
            root,
            trigger: Trigger::Transaction,
            this: None,
            name: None,
            description: None,
            is_optional: false,
            skip_when: None,
            addresses: Vec::new(),
            variables: Vec::new(),
        }
    }

    fn of(text: &str, root: Node) -> Result<Self, SpannedError> {
        match Self::new(text.into(), root) {
            own if own.operations <= MAX_OPERATIONS => Ok(own),
            own => Err((
                own.root.span,
                format!("with all that it names, this has more than {MAX_OPERATIONS} operations"),
            )),
        }
    }

    /// Creates an expression that always has this value.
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

    /// Sets the name that reports show in place of the expression's text.
    pub fn named(self, name: String) -> Self {
        Self {
            name: Some(name),
            ..self
        }
    }

    /// Sets the description and the options that a checks file gives.
    pub(crate) fn described(
        self,
        description: Option<String>,
        is_optional: bool,
        skip_when: Option<Self>,
    ) -> Self {
        Self {
            description,
            is_optional,
            skip_when: skip_when.map(Box::new),
            ..self
        }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Supplies the values of the scope's addresses and of the variables, for judging transactions.
    pub fn given(self, addresses: Vec<Address>, variables: Vec<Value>) -> Self {
        let skip_when = self
            .skip_when
            .map(|skip_when| Box::new(skip_when.given(addresses.clone(), variables.clone())));
        Self {
            addresses,
            variables,
            skip_when,
            ..self
        }
    }

    /// The expression as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The expression's name in reports. It defaults to the text.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.text)
    }

    /// The contract that `this` refers to, if its address is known.
    pub fn contract(&self) -> Option<Address> {
        self.this.as_ref()?.address(&self.addresses)
    }

    /// The expression's value, if it is an address that is known without reading state.
    pub fn address(&self) -> Option<Address> {
        self.root.address(&self.addresses)
    }

    /// Identifies what the expression checks: its text, its contract, and the addresses that its
    /// names resolve to.
    pub fn meaning(&self) -> (String, Option<Address>, Vec<Address>) {
        (self.text.clone(), self.contract(), self.root.addresses())
    }

    /// Whether `this` refers to a contract.
    pub fn has_contract(&self) -> bool {
        self.this.is_some()
    }

    /// Whether the expression starts with `on` or `during`, and so is evaluated inside a
    /// transaction.
    pub fn looks_inside(&self) -> bool {
        !matches!(self.trigger, Trigger::Transaction)
    }

    /// Whether the expression has an aggregate over `holders`.
    pub fn counts_holders(&self) -> bool {
        !self.root.over_holders().is_empty()
    }

    /// The type of the expression's value.
    pub fn of_type(&self) -> &Type {
        &self.root.of
    }

    /// Whether the expression uses a variable whose index satisfies the predicate.
    pub fn uses_variable(&self, is_meant: impl Fn(usize) -> bool) -> bool {
        self.root
            .has(&|kind| matches!(kind, Kind::Variable(index) if is_meant(*index)))
    }

    /// Whether the expression uses `old`, events or a flow, directly or through a definition.
    pub fn looks_back(&self) -> bool {
        self.root.looks_back()
    }

    /// Evaluates the expression. An error names the subexpression that failed, and why.
    pub fn evaluate(&self, context: &EvalContext<'_>) -> Result<Value, EvalError> {
        Evaluator::new(context)
            .value(&self.root)
            .map_err(|fault| self.describe(&fault).into())
    }

    /// Whether the expression is a storage slot, or a state variable of at most one word, so that
    /// it can be [assigned](Self::assign).
    pub fn is_assignable(&self) -> bool {
        match &self.root.kind {
            Kind::Stored(path, _) => {
                !path.is_length && matches!(*path.kind, StorageType::Word { .. })
            }
            kind => matches!(kind, Kind::Storage(_)),
        }
    }

    /// Computes the storage write that gives the expression this value: the contract, the slot and
    /// the new word. Other variables packed in the slot keep their values.
    pub fn assign(
        &self,
        context: &EvalContext<'_>,
        value: &Value,
    ) -> Result<(Address, U256, U256), EvalError> {
        Evaluator::new(context)
            .assign(&self.root, value)
            .map_err(|fault| self.describe(&fault).into())
    }

    fn describe(&self, fault: &Fault) -> String {
        match fault {
            Fault::Other(span, _)
            | Fault::CallFailed(span, _)
            | Fault::NoCode(span, _)
            | Fault::NotAContract(span, _) => {
                format!("`{}`: {fault}", &self.text[span.clone()])
            }
            Fault::NotYetDeployed => fault.to_string(),
        }
    }

    /// The expression's trees: one for each function that an `on` trigger names, and otherwise just
    /// one.
    fn roots(&self) -> Vec<&Node> {
        match &self.trigger {
            Trigger::Calls(clauses) => clauses.iter().map(|clause| &clause.root).collect(),
            _ => vec![&self.root],
        }
    }

    /// The expression's tree, if it has no trigger and so is about the state between transactions.
    fn untriggered_root(&self) -> Option<&Node> {
        (!self.looks_inside()).then_some(&self.root)
    }
}
