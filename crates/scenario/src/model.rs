//! Bindings and scenarios once they are read: every name is resolved, and every expression has its type.

use std::{collections::HashMap, sync::Arc};

use alloy_dyn_abi::{DynSolEvent, DynSolType};
use alloy_json_abi::Error;
use alloy_primitives::{Address, B256, Bytes};
use chaintape_checks::{Expression, Invocation, NewCode, Scope, Type};
use chaintape_contracts::{Artifact, Decoder, Interface, Link};
use chaintape_document::Node;
use chaintape_evm::Hardfork;
use num_bigint::BigInt;

use crate::Handler;

/// The names and types of the local variables, in the order of their values at run time.
pub(crate) type Variables = Vec<(String, Type)>;

/// A parsed expression, with the place in a file where it was written.
#[derive(Debug, Clone)]
pub(crate) struct Operand {
    pub(crate) node: Node,
    pub(crate) expression: Expression,
}

/// A parsed bindings file: everything that scenarios can name, and the set-up that they share.
#[derive(Debug, Default)]
pub(crate) struct Bindings {
    /// The names that expressions may use. Its addresses list the actors first, then the contracts.
    pub(crate) scope: Scope,
    pub(crate) decoder: Decoder,
    pub(crate) fork: Option<ForkPoint>,
    pub(crate) chain_id: Option<u64>,
    pub(crate) hardfork: Option<Hardfork>,
    pub(crate) time: Option<u64>,
    /// The actors' addresses, of which the first is the deployer's.
    pub(crate) actors: Vec<Address>,
    pub(crate) ether: Vec<Deal>,
    pub(crate) contracts: Vec<(Node, Contract)>,
    /// The contracts that `--override` names.
    pub(crate) patched: Vec<String>,
    /// The code that `--override` puts in the place of contracts which are not deployed here.
    pub(crate) overrides: Vec<(Operand, NewCode)>,
    pub(crate) tokens: Vec<Deal>,
    pub(crate) setup: Vec<Step>,
    /// The variables that the set-up captures.
    pub(crate) variables: Variables,
    pub(crate) actions: Vec<Arc<Action>>,
    pub(crate) styles: HashMap<String, Style>,
    pub(crate) invariants: Vec<(String, Operand)>,
    pub(crate) assertions: Vec<AssertionBinding>,
    /// The checks that run on each transaction, as in a backtest.
    pub(crate) checks: Vec<Operand>,
}

/// Where a fork starts: after a block, or just before a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ForkPoint {
    After(u64),
    Before(B256),
}

/// A contract that exists at an address already, or that is to be deployed.
#[derive(Debug)]
pub(crate) enum Contract {
    At(Box<Operand>),
    Deployed {
        creation: Creation,
        from: Option<Box<Operand>>,
        value: Option<Box<Operand>>,
    },
}

/// An artifact with the libraries and constructor arguments that complete its creation code.
#[derive(Debug)]
pub(crate) struct Creation {
    pub(crate) artifact: Artifact,
    pub(crate) libraries: Vec<(Link, Operand)>,
    pub(crate) arguments: Vec<(Operand, DynSolType)>,
}

#[derive(Debug)]
pub(crate) struct AssertionBinding {
    pub(crate) node: Node,
    pub(crate) creation: Creation,
    pub(crate) adopter: Operand,
    pub(crate) gas_limit: u64,
}

/// How a state key is compared and shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Style {
    pub(crate) unit: Option<Unit>,
    pub(crate) tolerance: Option<Tolerance>,
}

#[derive(Debug, Clone)]
pub(crate) struct Unit {
    pub(crate) name: String,
    pub(crate) decimals: u8,
}

#[derive(Debug, Clone)]
pub(crate) enum Tolerance {
    Absolute(Box<Operand>),
    /// A fraction of the expected value, scaled by 10^18, with the text that it was written as.
    Relative(BigInt, String),
}

/// A named, parameterised sequence of steps, or a handler.
#[derive(Debug)]
pub(crate) struct Action {
    pub(crate) name: String,
    pub(crate) caller: Option<Operand>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Body,
    pub(crate) returns: Option<Type>,
    pub(crate) needs_caller: bool,
    /// The number of steps that it takes, including those of nested actions.
    pub(crate) size: usize,
    pub(crate) depth: usize,
}

#[derive(Debug)]
pub(crate) enum Body {
    Steps(Vec<Step>),
    Code(Handler),
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) kind: DynSolType,
    pub(crate) default: Option<Operand>,
    pub(crate) min: Option<Operand>,
    pub(crate) max: Option<Operand>,
    pub(crate) choices: Vec<Operand>,
}

/// One step of a scenario or an action: changes to the chain, at most one operation, and
/// expectations.
#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) node: Node,
    pub(crate) caller: Option<Operand>,
    /// Whether one of its expressions uses `caller` to mean the caller of the enclosing action.
    pub(crate) names_outer_caller: bool,
    /// The `repeat` count: how often the clock changes, deals, stores and operation are carried
    /// out.
    pub(crate) rounds: usize,
    pub(crate) clock: Vec<(Clock, Operand)>,
    pub(crate) deals: Vec<Deal>,
    /// Each slot or state variable, with its new value.
    pub(crate) stores: Vec<(Operand, Operand)>,
    pub(crate) operation: Operation,
    pub(crate) revert: Option<ExpectedRevert>,
    pub(crate) events: Vec<ExpectedEvent>,
    pub(crate) expectations: Vec<Expectation>,
    pub(crate) checks: Vec<Operand>,
    pub(crate) captures: Vec<Operand>,
}

impl Step {
    pub(crate) fn new(node: Node, caller: Option<Operand>, operation: Operation) -> Self {
        Self {
            node,
            caller,
            names_outer_caller: false,
            rounds: 1,
            clock: Vec::new(),
            deals: Vec::new(),
            stores: Vec::new(),
            operation,
            revert: None,
            events: Vec::new(),
            expectations: Vec::new(),
            checks: Vec::new(),
            captures: Vec::new(),
        }
    }

    /// The type of the step's `result` variable, if it has one.
    pub(crate) fn returns(&self) -> Option<&Type> {
        match &self.operation {
            _ if self.revert.is_some() => None,
            Operation::Action(action, _) => action.returns.as_ref(),
            Operation::Send(Payload::Call(_, invocation), _) => invocation.returns(),
            _ => None,
        }
    }

    pub(crate) fn action(&self) -> Option<&Action> {
        if let Operation::Action(action, _) = &self.operation {
            Some(action)
        } else {
            None
        }
    }

    /// Whether the step needs a caller from the enclosing action.
    pub(crate) fn lacks_caller(&self) -> bool {
        let acts = matches!(self.operation, Operation::Send(..))
            || self.action().is_some_and(|action| action.needs_caller);
        self.names_outer_caller || (acts && self.caller.is_none())
    }

    fn expects(&self) -> bool {
        !(self.expectations.is_empty()
            && self.checks.is_empty()
            && self.events.is_empty()
            && self.revert.is_none())
            || self.action().is_some_and(Action::expects)
    }
}

impl Action {
    /// Whether any of its steps has an expectation of its own.
    pub(crate) fn expects(&self) -> bool {
        matches!(&self.body, Body::Steps(steps) if steps.iter().any(Step::expects))
    }
}

/// A change of the block: set its timestamp, add to its timestamp, or add to its number.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Clock {
    Time,
    Wait,
    Mine,
}

/// Ether or tokens that an account is given, as by Foundry's `deal`.
#[derive(Debug)]
pub(crate) struct Deal {
    pub(crate) holder: Operand,
    /// The token, or `None` for ether.
    pub(crate) token: Option<Operand>,
    pub(crate) amount: Operand,
}

#[derive(Debug)]
pub(crate) enum Operation {
    Nothing,
    /// A use of an action. An argument that is `None` takes the parameter's default.
    Action(Arc<Action>, Vec<Option<Operand>>),
    Send(Payload, Box<Payment>),
    /// The transaction that the fork stops before, exactly as it was sent.
    Original,
    /// Contracts to deploy, each with the name that later steps know it by.
    Deploy(Vec<(Node, Option<Interface>, Contract)>),
    /// Contracts to upgrade, each with the creation that gives its new code.
    Upgrade(Vec<(Operand, Option<Interface>, Creation)>),
}

#[derive(Debug)]
pub(crate) enum Payload {
    Call(Node, Box<Invocation>),
    /// A recipient and calldata. With no recipient, the transaction creates a contract.
    Raw(Option<Box<Operand>>, Data),
}

#[derive(Debug)]
pub(crate) enum Data {
    Hex(Bytes),
    Computed(Box<Operand>),
}

#[derive(Debug)]
pub(crate) struct Payment {
    pub(crate) value: Option<Operand>,
    pub(crate) gas: u64,
}

#[derive(Debug)]
pub(crate) struct ExpectedRevert {
    pub(crate) node: Node,
    /// The expected message or error, or `None` if any revert will do.
    pub(crate) reason: Option<String>,
    /// The custom errors that the reason names, each with what is expected of its arguments.
    pub(crate) errors: Vec<(Error, Vec<Field>)>,
    /// Whether the step may also succeed.
    pub(crate) is_optional: bool,
}

/// What is expected of one value in an event or an error.
#[derive(Debug)]
pub(crate) struct Field {
    pub(crate) name: String,
    /// The value's index among the arguments, and then within each nested struct.
    pub(crate) path: Vec<usize>,
    pub(crate) comparison: Comparison,
}

#[derive(Debug)]
pub(crate) struct ExpectedEvent {
    pub(crate) node: Node,
    pub(crate) emitter: Option<Operand>,
    /// The events of this name. Contracts may declare different ones, and any of them will do.
    pub(crate) shapes: Vec<EventShape>,
}

#[derive(Debug)]
pub(crate) struct EventShape {
    pub(crate) event: DynSolEvent,
    /// The expected fields. Their paths count the indexed arguments first, and then the others.
    pub(crate) fields: Vec<Field>,
}

#[derive(Debug)]
pub(crate) struct Expectation {
    pub(crate) subject: Operand,
    pub(crate) is_change: bool,
    pub(crate) comparison: Comparison,
}

#[derive(Debug)]
pub(crate) struct Comparison {
    pub(crate) relation: &'static Relation,
    pub(crate) expected: Operand,
    pub(crate) style: Style,
}

/// A comparison operator, with the words that a mismatch shows before the expected value.
#[derive(Debug)]
pub(crate) struct Relation {
    pub(crate) sign: &'static str,
    pub(crate) words: &'static str,
    pub(crate) holds: fn(std::cmp::Ordering) -> bool,
}

/// The settings of a scenario's random sequences.
#[derive(Debug)]
pub(crate) struct Random {
    pub(crate) node: Node,
    pub(crate) seed: u64,
    pub(crate) runs: u64,
    pub(crate) steps: u64,
    pub(crate) actions: Vec<Arc<Action>>,
    /// The actors that may be callers, as indices into the bindings' actors.
    pub(crate) callers: Vec<usize>,
}

/// A parsed scenario file, which all rows of its matrix share.
#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) root: Node,
    pub(crate) bindings: Arc<Bindings>,
    pub(crate) fork: Option<ForkPoint>,
    pub(crate) steps: Vec<Step>,
    pub(crate) ending: Option<Step>,
    pub(crate) random: Option<Random>,
}

/// One test: a scenario file, with one row of its matrix if it has one.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) script: Arc<Script>,
    pub(crate) case: Vec<(Node, Operand)>,
    pub(crate) name: String,
}

impl Scenario {
    /// The scenario's description, or else its file's name, followed by its matrix row.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it runs on a fork, and so needs a history.
    pub fn is_forked(&self) -> bool {
        self.script.fork.is_some()
    }
}
