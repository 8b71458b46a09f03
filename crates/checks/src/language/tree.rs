//! A parsed expression. Every node has its type, and its place in the text.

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
    /// The longest way down from here.
    pub(super) height: usize,
}

/// A function of its arguments alone. The error says why it has no value.
pub(super) type Pure = fn(&[Value]) -> Result<Value, String>;

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Constant(Value),
    Old(Box<Node>),
    /// At the end of the transaction.
    Final(Box<Node>),
    /// Summed over the earlier transactions of the same sender in the same block.
    Earlier(Box<Node>),
    /// Whether a call within it fails.
    Reverts(Box<Node>),
    Binary(&'static Operator, Box<[Node; 2]>),
    /// A condition and its two outcomes, of which only one is evaluated.
    Choice(Box<[Node; 3]>),
    Function(Pure, Vec<Node>),
    /// Two numbers and a tolerance, which is in parts of the second if there is a number of parts.
    Approx(Box<[Node; 3]>, Option<u32>),
    Item(Box<[Node; 2]>),
    /// The first node is the contract, and the rest are the arguments.
    Call(View, Vec<Node>),
    /// What such a call would send.
    Calldata(View, Vec<Node>),
    /// The signer and the hash.
    Sign(Arc<[Key]>, Box<[Node; 2]>),
    Account(AccountField, Box<Node>),
    /// The contract and the slot.
    Storage(Box<[Node; 2]>),
    /// A number that must fit an integer type, which then picks among overloads.
    Cast(DynSolType, Box<Node>),
    /// A field of the transaction.
    Fact(fn(&EvalContext<'_>) -> Option<Value>),
    /// A field of its block.
    BlockFact(fn(&EvalContext<'_>) -> Option<Value>),
    /// One of the scope's addresses.
    Named(usize),
    Variable(usize),
    /// One of the scope's definitions, with its `actor` if it has one.
    Defined(Arc<Expression>, Vec<Node>),
    /// Values in square brackets.
    List(Vec<Node>),
    Aggregate(Arc<Aggregate>),
    /// A field of the event at hand, the holder at hand, or an argument or the result of the call at hand.
    Bound(usize, DynSolType),
    /// A state variable, or a part of one. The first node is the contract, and the rest are the path's keys and indexes.
    Stored(Arc<Path>, Vec<Node>),
    /// What has moved to an account, or else from it. The node is its balance, which names the account and the token.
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

/// The way from a state variable to one of its parts.
#[derive(Debug)]
pub(super) struct Path {
    pub(super) variable: Variable,
    pub(super) steps: Vec<Step>,
    /// The type at its end.
    pub(super) kind: Arc<StorageType>,
    /// Whether the length of that is meant.
    pub(super) is_length: bool,
}

#[derive(Debug)]
pub(super) enum Step {
    Member(Variable),
    Key(DynSolType, Compiler),
    /// Into this array.
    Index(Arc<StorageType>),
}

#[derive(Debug, Clone)]
pub(super) struct View {
    pub(super) selector: Selector,
    pub(super) inputs: Vec<DynSolType>,
    pub(super) outputs: Vec<DynSolType>,
    /// Only its selector is known, so it is taken to return one word, of the type that it is used as.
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
        // It might have a sign, or be the offset of something longer.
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
    /// How many names are bound outside it.
    pub(super) outer: usize,
    /// Those that it binds itself.
    pub(super) names: Vec<String>,
    pub(super) condition: Option<Node>,
    pub(super) summed: Option<Node>,
}

#[derive(Debug)]
pub(super) enum Over {
    Events(Event),
    /// Of these functions, or with none, all that could change something.
    Calls(Vec<Selector>),
    Holders,
}

#[derive(Debug)]
pub(super) struct Event {
    pub(super) shape: DynSolEvent,
    /// For each field, whether it is a topic.
    pub(super) indexed: Vec<bool>,
    /// The topics of its overloads, which are only counted.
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
                | Self::BlockFact(_)
        )
    }

    pub(super) fn children(&self) -> Vec<&Node> {
        match self {
            Self::Constant(_)
            | Self::Fact(_)
            | Self::BlockFact(_)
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

    /// Whether this holds of it, or of any node below it.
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

    /// Whether it is a token's flow, or an aggregate of events that reads nothing but their fields.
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

    /// The same as a value of this type, if it is a call whose type is only guessed.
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

    /// The address that it is, if that is known before any run.
    pub(super) fn address(&self, addresses: &[Address]) -> Option<Address> {
        match self.kind {
            Kind::Constant(Value::Address(address)) => Some(address),
            Kind::Named(index) => addresses.get(index).copied(),
            _ => None,
        }
    }

    /// Whether its value comes straight from the chain.
    pub(super) fn is_reading(&self) -> bool {
        match &self.kind {
            Kind::Call(..)
            | Kind::Account(..)
            | Kind::Storage(_)
            | Kind::Fact(_)
            | Kind::BlockFact(_)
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

    /// Whether it is the balance of the zero address, whose flows are mints and burns.
    pub(super) fn is_about_nobody(&self) -> bool {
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
                Kind::Fact(_) | Kind::Aggregate(_) | Kind::Bound(..) | Kind::Flow { .. }
            )
        })
    }

    /// The largest parts that are read from the state, and mean the same whichever transaction has run.
    pub(super) fn standing_readings(&self) -> Vec<&Self> {
        match self.kind {
            Kind::BlockFact(_) => Vec::new(),
            Kind::Flow { ref balance, .. } if balance.is_about_nobody() => Vec::new(),
            _ if self.is_reading() && !self.needs_a_transaction() => vec![self],
            _ => self
                .children()
                .into_iter()
                .flat_map(Self::standing_readings)
                .collect(),
        }
    }

    /// Its flows, and its aggregates of other contracts' events. A transaction may change these without a call to the
    /// check's own contract, and leave the state as it was.
    pub(super) fn movements(&self, is_own: &impl Fn(&Self) -> bool) -> Vec<&Self> {
        match &self.kind {
            Kind::Aggregate(aggregate) if !aggregate.is_over_holders() => {
                Vec::from_iter((!is_own(&aggregate.contract)).then_some(self))
            }
            Kind::Flow { balance, .. } => Vec::from_iter(
                (!balance.has(&|kind| matches!(kind, Kind::Fact(_)))).then_some(self),
            ),
            _ => self
                .children()
                .into_iter()
                .flat_map(|child| child.movements(is_own))
                .collect(),
        }
    }

    /// The addresses that are written in it, or that its names stand for.
    pub(super) fn addresses(&self) -> Vec<Address> {
        self.address(&[])
            .into_iter()
            .chain(self.children().into_iter().flat_map(Self::addresses))
            .collect()
    }

    /// If it is an amount: the token that it is of, or `None` for ether.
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

    /// Its aggregates over holders.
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

    /// Its type in the ABI, if it has one of its own. A literal and a sum have none.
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
            Kind::Fact(_) | Kind::BlockFact(_) | Kind::Account(..) if self.of == Type::Int => {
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

    /// Whether it has a value only once the transaction has run.
    pub(super) fn is_of_the_transaction(&self) -> bool {
        matches!(
            self.kind,
            Kind::Fact(_)
                | Kind::BlockFact(_)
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
