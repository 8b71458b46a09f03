//! The syntax tree of an expression, and queries on it. Every node has a type, and a span in the
//! text.

use std::{ops::Range, sync::Arc};

use alloy_dyn_abi::{DynSolEvent, DynSolType};
use alloy_primitives::{Address, B256, Selector, U256};
use chaintape_contracts::{Compiler, StorageType, Variable};

use super::{
    EvalContext, Expression, Key,
    operators::Operator,
    scope::ERC20,
    value::{Type, Value},
};

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) of: Type,
    pub(super) span: Range<usize>,
    /// The height of the subtree, which is bounded so that recursion cannot overflow the stack.
    pub(super) height: usize,
}

/// A function of its arguments alone. An error is the message for the user.
pub(super) type Pure = fn(&[Value]) -> Result<Value, String>;

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Constant(Value),
    Old(Box<Node>),
    /// `final(..)`: the value at the end of the transaction.
    Final(Box<Node>),
    /// `earlier(..)`: the sum over the same sender's earlier transactions in the block.
    Earlier(Box<Node>),
    /// `reverts(..)`: whether a call inside the node fails.
    Reverts(Box<Node>),
    Binary(&'static Operator, Box<[Node; 2]>),
    /// `a ? b : c`. Only the chosen branch is evaluated.
    Choice(Box<[Node; 3]>),
    Function(Pure, Vec<Node>),
    /// `approx(value, expected, tolerance)`. With a denominator, the tolerance is that fraction of
    /// the expected value.
    Approx(Box<[Node; 3]>, Option<u32>),
    Item(Box<[Node; 2]>),
    /// A view call. The first node is the contract, and the rest are the arguments.
    Call(View, Vec<Node>),
    /// `abi.encodeCall`: the calldata that a `Call` with these nodes would send.
    Calldata(View, Vec<Node>),
    /// `sign(signer, hash)`.
    Sign(Arc<[Key]>, Box<[Node; 2]>),
    Account(AccountField, Box<Node>),
    /// `storage(contract, slot)`.
    Storage(Box<[Node; 2]>),
    /// A conversion to an integer type, which the value must fit. The type also selects among
    /// overloads.
    Cast(DynSolType, Box<Node>),
    /// A field of `tx` or `msg`.
    TxField(fn(&EvalContext<'_>) -> Option<Value>),
    /// A field of `block`.
    BlockField(fn(&EvalContext<'_>) -> Option<Value>),
    /// The address with this index in the scope's `addresses`.
    Named(usize),
    Variable(usize),
    /// A named expression from the scope, with the address that it is a property of, if any.
    Defined(Arc<Expression>, Vec<Node>),
    /// A list or struct literal.
    List(Vec<Node>),
    Aggregate(Arc<Aggregate>),
    /// A name bound by an aggregate or a trigger: an event's field, the holder, or a call's
    /// argument or result.
    Bound(usize, DynSolType),
    /// A state variable, or a part of one. The first node is the contract, and the rest are the
    /// path's keys and indexes.
    Stored(Arc<Path>, Vec<Node>),
    /// `inflow` or `outflow`. `balance` is the node for the account's balance, and identifies both
    /// account and token.
    Flow {
        is_inward: bool,
        balance: Box<Node>,
    },
    /// `abi.encode`, or `abi.encodePacked`.
    Encode {
        is_packed: bool,
        values: Vec<Node>,
    },
}

/// The path from a state variable to one of its members, entries or items.
#[derive(Debug)]
pub(super) struct Path {
    pub(super) variable: Variable,
    pub(super) steps: Vec<Step>,
    /// The type at the end of the path.
    pub(super) kind: Arc<StorageType>,
    /// Whether the path ends in `.length`.
    pub(super) is_length: bool,
}

#[derive(Debug)]
pub(super) enum Step {
    Member(Variable),
    Key(DynSolType, Compiler),
    /// An index into an array of this type.
    Index(Arc<StorageType>),
}

#[derive(Debug, Clone)]
pub(super) struct View {
    pub(super) selector: Selector,
    pub(super) inputs: Vec<DynSolType>,
    pub(super) outputs: Vec<DynSolType>,
    /// Whether only the selector is known. The function is then assumed to return one word, of the
    /// type that its context wants.
    pub(super) is_guessed: bool,
}

impl View {
    pub(super) fn guessed(selector: Selector, inputs: Vec<DynSolType>) -> Self {
        Self {
            selector,
            inputs,
            outputs: vec![DynSolType::Uint(256)],
            is_guessed: true,
        }
    }

    pub(super) fn decode(&self, output: &[u8]) -> Result<Value, String> {
        // A longer result is not one word, and a word with its top bit set may be a negative
        // number.
        if self.is_guessed
            && (output.len() != 32
                || (self.outputs == [DynSolType::Uint(256)] && output[0] >= 0x80))
        {
            return Err("its answer is no plain number; give the contract's ABI".into());
        }
        let misfit = || {
            format!(
                "its answer of {} bytes does not fit the declared types",
                output.len()
            )
        };
        Value::decode(&self.outputs, output)
            .map(Value::one_or_all)
            .ok_or_else(misfit)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum AccountField {
    Balance,
    Nonce,
    CodeHash,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fold {
    Count,
    Sum,
    All,
    Any,
}

/// `count`, `sum`, `all` or `any`, over a contract's events, calls or holders.
#[derive(Debug)]
pub(super) struct Aggregate {
    pub(super) fold: Fold,
    pub(super) contract: Node,
    pub(super) over: Over,
    /// The number of names that are bound outside the aggregate.
    pub(super) outer: usize,
    /// The names that the aggregate itself binds.
    pub(super) names: Vec<String>,
    pub(super) condition: Option<Node>,
    pub(super) summed: Option<Node>,
}

#[derive(Debug)]
pub(super) enum Over {
    Events(Event),
    /// Calls of the functions with these selectors. An empty list matches every call that can
    /// change state.
    Calls(Vec<Selector>),
    Holders,
}

#[derive(Debug)]
pub(super) struct Event {
    pub(super) shape: DynSolEvent,
    /// Whether each field is indexed.
    pub(super) indexed: Vec<bool>,
    /// The first topics of the event's overloads, whose logs are counted but never decoded.
    pub(super) overloads: Vec<B256>,
}

impl Aggregate {
    pub(super) fn is_over_holders(&self) -> bool {
        matches!(self.over, Over::Holders)
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = &Node> {
        self.condition.iter().chain(&self.summed)
    }
}

impl Kind {
    pub(super) fn may_read_state(&self) -> bool {
        matches!(
            self,
            Self::Call(..)
                | Self::Stored(..)
                | Self::Storage(_)
                | Self::Account(..)
                | Self::Flow { .. }
                | Self::Defined(..)
                | Self::BlockField(_)
        )
    }

    pub(super) fn children(&self) -> Vec<&Node> {
        match self {
            Self::Constant(_)
            | Self::TxField(_)
            | Self::BlockField(_)
            | Self::Bound(..)
            | Self::Named(_)
            | Self::Variable(_) => Vec::new(),
            Self::Old(node)
            | Self::Final(node)
            | Self::Earlier(node)
            | Self::Reverts(node)
            | Self::Account(_, node)
            | Self::Cast(_, node)
            | Self::Flow { balance: node, .. } => {
                vec![node]
            }
            Self::Binary(_, nodes)
            | Self::Item(nodes)
            | Self::Storage(nodes)
            | Self::Sign(_, nodes) => nodes.iter().collect(),
            Self::Choice(nodes) | Self::Approx(nodes, _) => nodes.iter().collect(),
            Self::Function(_, nodes)
            | Self::Call(_, nodes)
            | Self::Calldata(_, nodes)
            | Self::Defined(_, nodes)
            | Self::List(nodes)
            | Self::Stored(_, nodes)
            | Self::Encode { values: nodes, .. } => nodes.iter().collect(),
            Self::Aggregate(aggregate) => [&aggregate.contract]
                .into_iter()
                .chain(aggregate.terms())
                .collect(),
        }
    }
}

impl Node {
    pub(super) fn children(&self) -> Vec<&Self> {
        self.kind.children()
    }

    pub(super) fn operations(&self) -> usize {
        let own = if let Kind::Defined(definition, _) = &self.kind {
            definition.operations
        } else {
            1
        };
        self.children()
            .into_iter()
            .map(Self::operations)
            .fold(own, usize::saturating_add)
    }

    /// Whether the predicate holds for this node or any of its descendants.
    pub(super) fn has(&self, is_meant: &impl Fn(&Kind) -> bool) -> bool {
        is_meant(&self.kind) || self.children().iter().any(|child| child.has(is_meant))
    }

    pub(super) fn looks_back(&self) -> bool {
        self.has(&|kind| match kind {
            Kind::Old(_) | Kind::Earlier(_) | Kind::Flow { .. } => true,
            Kind::Aggregate(aggregate) => !aggregate.is_over_holders(),
            Kind::Defined(definition, _) => definition.looks_back(),
            _ => false,
        })
    }

    /// Whether the node can be evaluated from logs alone: a token's flow, or an aggregate of events
    /// that reads no state.
    pub(super) fn is_of_logs(&self) -> bool {
        match &self.kind {
            Kind::Flow { balance, .. } => matches!(balance.kind, Kind::Call(..)),
            Kind::Aggregate(aggregate) => {
                matches!(aggregate.over, Over::Events(_))
                    && !aggregate
                        .terms()
                        .any(|term| term.has(&Kind::may_read_state))
            }
            _ => false,
        }
    }

    /// Retypes the node as `wanted`, if it is a call whose return type is only guessed.
    pub(super) fn guessed_as(&self, wanted: &Type) -> Option<Self> {
        let output = match wanted {
            Type::Address => DynSolType::Address,
            Type::Bool => DynSolType::Bool,
            Type::FixedBytes(32) => DynSolType::FixedBytes(32),
            _ => return None,
        };
        let kind = match &self.kind {
            Kind::Call(view, nodes) if view.is_guessed => Kind::Call(
                View {
                    outputs: vec![output],
                    ..view.clone()
                },
                nodes.clone(),
            ),
            Kind::Old(inner) => Kind::Old(Box::new(inner.guessed_as(wanted)?)),
            _ => return None,
        };
        Some(Self {
            kind,
            of: wanted.clone(),
            span: self.span.clone(),
            height: self.height,
        })
    }

    /// The node's value, if it is an address that is known without evaluation.
    pub(super) fn address(&self, addresses: &[Address]) -> Option<Address> {
        match self.kind {
            Kind::Constant(Value::Address(address)) => Some(address),
            Kind::Named(index) => addresses.get(index).copied(),
            _ => None,
        }
    }

    /// Whether the node's value is read from the chain, rather than computed.
    pub(super) fn is_reading(&self) -> bool {
        match &self.kind {
            Kind::Call(..)
            | Kind::Account(..)
            | Kind::Storage(_)
            | Kind::TxField(_)
            | Kind::BlockField(_)
            | Kind::Aggregate(_)
            | Kind::Stored(..)
            | Kind::Earlier(_)
            | Kind::Flow { .. }
            | Kind::Bound(..)
            | Kind::Defined(..) => true,
            Kind::Item(nodes) => nodes[0].is_reading(),
            _ => false,
        }
    }

    /// Whether the node is the balance of the zero address, whose flows are mints and burns.
    pub(super) fn is_of_zero_address(&self) -> bool {
        self.children().last().is_some_and(|account| {
            !account.has(&|kind| match kind {
                Kind::Constant(value) => value.word() != Ok(U256::ZERO),
                other => !matches!(other, Kind::Function(..)),
            })
        })
    }

    fn needs_a_transaction(&self) -> bool {
        self.has(&|kind| {
            matches!(
                kind,
                Kind::TxField(_) | Kind::Aggregate(_) | Kind::Bound(..) | Kind::Flow { .. }
            )
        })
    }

    /// The largest subtrees that read state, and whose value does not depend on which transaction
    /// ran.
    pub(super) fn state_reads(&self) -> Vec<&Self> {
        match self.kind {
            Kind::BlockField(_) => Vec::new(),
            Kind::Flow { ref balance, .. } if balance.is_of_zero_address() => Vec::new(),
            _ if self.is_reading() && !self.needs_a_transaction() => vec![self],
            _ => self
                .children()
                .into_iter()
                .flat_map(Self::state_reads)
                .collect(),
        }
    }

    /// The node's flows, and its aggregates over other contracts' events and calls. A transaction
    /// can affect these without calling the check's own contract, and without changing state.
    pub(super) fn foreign_activity(&self, is_own: &impl Fn(&Self) -> bool) -> Vec<&Self> {
        match &self.kind {
            Kind::Aggregate(aggregate) if !aggregate.is_over_holders() => {
                Vec::from_iter((!is_own(&aggregate.contract)).then_some(self))
            }
            Kind::Flow { balance, .. } => Vec::from_iter(
                (!balance.has(&|kind| matches!(kind, Kind::TxField(_)))).then_some(self),
            ),
            _ => self
                .children()
                .into_iter()
                .flat_map(|child| child.foreign_activity(is_own))
                .collect(),
        }
    }

    /// The constant addresses in the subtree, whether written out or named.
    pub(super) fn addresses(&self) -> Vec<Address> {
        self.address(&[])
            .into_iter()
            .chain(self.children().into_iter().flat_map(Self::addresses))
            .collect()
    }

    /// If the node is an amount, the token that it is an amount of, with `None` for ether.
    pub(super) fn asset(&self) -> Option<Option<&Self>> {
        let is_an_amount = |view: &View| {
            ["balanceOf", "totalSupply", "allowance"]
                .iter()
                .any(|name| {
                    ERC20
                        .function(name)
                        .is_some_and(|own| own[0].selector() == view.selector)
                })
        };
        match &self.kind {
            Kind::Account(AccountField::Balance, _) => Some(None),
            Kind::Call(view, nodes) if is_an_amount(view) => Some(nodes.first()),
            Kind::Old(inner) | Kind::Flow { balance: inner, .. } => inner.asset(),
            Kind::Binary(operator, operands) if ["+", "-"].contains(&operator.sign) => {
                operands.iter().find_map(Self::asset)
            }
            _ => None,
        }
    }

    /// The aggregates over holders in the subtree.
    pub(super) fn over_holders(&self) -> Vec<&Arc<Aggregate>> {
        match &self.kind {
            Kind::Aggregate(aggregate) if aggregate.is_over_holders() => vec![aggregate],
            _ => self
                .children()
                .into_iter()
                .flat_map(Self::over_holders)
                .collect(),
        }
    }

    /// The node's ABI type, if it has one. Literals and results of arithmetic have none.
    pub(super) fn declared_type(&self) -> Option<DynSolType> {
        match &self.kind {
            Kind::Cast(kind, _) | Kind::Bound(_, kind) => Some(kind.clone()),
            Kind::Stored(path, _) if path.is_length => Some(DynSolType::Uint(256)),
            Kind::Stored(path, _) => path.kind.abi_type().ok(),
            Kind::Old(inner) | Kind::Final(inner) => inner.declared_type(),
            Kind::Call(View { outputs, .. }, _) => match &outputs[..] {
                [only] => Some(only.clone()),
                several => Some(DynSolType::Tuple(several.into())),
            },
            Kind::Item(nodes) => match (nodes[0].declared_type()?, &nodes[1].kind) {
                (DynSolType::Array(item) | DynSolType::FixedArray(item, _), _) => Some(*item),
                (kind, Kind::Constant(index)) => kind
                    .as_tuple()?
                    .get(usize::try_from(index.number()).ok()?)
                    .cloned(),
                _ => None,
            },
            Kind::TxField(_) | Kind::BlockField(_) | Kind::Account(..) if self.of == Type::Int => {
                Some(DynSolType::Uint(256))
            }
            _ => None,
        }
    }

    pub(super) fn is_comparison(&self) -> bool {
        match &self.kind {
            Kind::Binary(_, operands) => self.of == Type::Bool && operands[0].of != Type::Bool,
            kind => matches!(kind, Kind::Approx(..)),
        }
    }

    /// Whether the node has a value only after the transaction has run.
    pub(super) fn is_of_the_transaction(&self) -> bool {
        matches!(
            self.kind,
            Kind::TxField(_)
                | Kind::BlockField(_)
                | Kind::Old(_)
                | Kind::Final(_)
                | Kind::Earlier(_)
                | Kind::Bound(..)
                | Kind::Flow { .. }
        ) || matches!(&self.kind, Kind::Aggregate(_) if self.looks_back())
            || self
                .children()
                .iter()
                .any(|child| child.is_of_the_transaction() && !self.is_reading())
    }
}
