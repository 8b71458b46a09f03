//! A parsed expression. Every node has its type, and its place in the text.

use std::{ops::Range, sync::Arc};

use alloy_dyn_abi::{DynSolEvent, DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Selector};

use super::{
    Expression, Moment,
    operators::Operator,
    value::{Type, Value, is_in_range},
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
    Binary(&'static Operator, Box<[Node; 2]>),
    /// A condition and its two outcomes, of which only one is evaluated.
    Choice(Box<[Node; 3]>),
    Function(Pure, Vec<Node>),
    /// Two numbers and a tolerance, which is in parts of the second if there is a number of parts.
    Approx(Box<[Node; 3]>, Option<u32>),
    Item(Box<[Node; 2]>),
    /// The first node is the contract, and the rest are the arguments.
    Call(View, Vec<Node>),
    Account(AccountField, Box<Node>),
    /// The contract and the slot.
    Storage(Box<[Node; 2]>),
    /// A number that must fit an integer type, which then picks among overloads.
    Cast(DynSolType, Box<Node>),
    /// A field of the transaction.
    Fact(fn(&Moment<'_>) -> Option<Value>),
    /// A field of its block.
    BlockFact(fn(&Moment<'_>) -> Option<Value>),
    /// One of the scope's addresses.
    Named(usize),
    Variable(usize),
    /// One of the scope's definitions, with its `actor` if it has one.
    Defined(Arc<Expression>, Vec<Node>),
    /// Values in square brackets.
    List(Vec<Node>),
    Events(Box<Events>),
    /// A field of the event that a filter is looking at.
    EventField(usize),
}

#[derive(Debug, Clone)]
pub(super) struct View {
    pub(super) selector: Selector,
    pub(super) inputs: Vec<DynSolType>,
    pub(super) outputs: Vec<DynSolType>,
}

impl View {
    pub(super) fn decode(&self, output: &[u8]) -> Result<Value, String> {
        match DynSolType::Tuple(self.outputs.clone()).abi_decode_params(output).ok().filter(is_in_range) {
            Some(DynSolValue::Tuple(values)) if values.len() == 1 => Ok((&values[0]).into()),
            Some(values) => Ok((&values).into()),
            None => Err(format!("its answer of {} bytes does not fit the declared types", output.len())),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum AccountField {
    Balance,
    Nonce,
    CodeHash,
}

/// The count of some events, or the sum of one of their fields.
#[derive(Debug, Clone)]
pub(super) struct Events {
    pub(super) emitter: Node,
    pub(super) event: DynSolEvent,
    /// For each field, whether it is a topic.
    pub(super) indexed: Vec<bool>,
    pub(super) summed: Option<usize>,
    pub(super) filter: Option<Node>,
}

impl Kind {
    pub(super) fn children(&self) -> Vec<&Node> {
        match self {
            Self::Constant(_)
            | Self::Fact(_)
            | Self::BlockFact(_)
            | Self::EventField(_)
            | Self::Named(_)
            | Self::Variable(_) => Vec::new(),
            Self::Old(node) | Self::Account(_, node) | Self::Cast(_, node) => vec![node],
            Self::Binary(_, nodes) | Self::Item(nodes) | Self::Storage(nodes) => nodes.iter().collect(),
            Self::Choice(nodes) | Self::Approx(nodes, _) => nodes.iter().collect(),
            Self::Function(_, nodes) | Self::Call(_, nodes) | Self::Defined(_, nodes) | Self::List(nodes) => {
                nodes.iter().collect()
            }
            Self::Events(events) => [&events.emitter].into_iter().chain(&events.filter).collect(),
        }
    }
}

impl Node {
    pub(super) fn children(&self) -> Vec<&Self> {
        self.kind.children()
    }

    pub(super) fn operations(&self) -> usize {
        let own = if let Kind::Defined(definition, _) = &self.kind { definition.operations } else { 1 };
        self.children().into_iter().map(Self::operations).fold(own, usize::saturating_add)
    }

    pub(super) fn uses_variable(&self, is_meant: &impl Fn(usize) -> bool) -> bool {
        matches!(self.kind, Kind::Variable(index) if is_meant(index))
            || self.children().iter().any(|child| child.uses_variable(is_meant))
    }

    pub(super) fn looks_back(&self) -> bool {
        matches!(self.kind, Kind::Old(_) | Kind::Events(_))
            || matches!(&self.kind, Kind::Defined(definition, _) if definition.looks_back())
            || self.children().into_iter().any(Self::looks_back)
    }

    /// Whether its value comes straight from the chain.
    pub(super) fn is_reading(&self) -> bool {
        match &self.kind {
            Kind::Call(..)
            | Kind::Account(..)
            | Kind::Storage(_)
            | Kind::Fact(_)
            | Kind::BlockFact(_)
            | Kind::Events(_)
            | Kind::Defined(..) => true,
            Kind::Item(nodes) => nodes[0].is_reading(),
            _ => false,
        }
    }

    fn needs_a_transaction(&self) -> bool {
        matches!(self.kind, Kind::Fact(_) | Kind::Events(_) | Kind::EventField(_))
            || self.children().into_iter().any(Self::needs_a_transaction)
    }

    /// The largest parts that are read from the state, and mean the same whichever transaction has run.
    pub(super) fn standing_readings(&self) -> Vec<&Self> {
        match self.kind {
            Kind::BlockFact(_) => Vec::new(),
            _ if self.is_reading() && !self.needs_a_transaction() => vec![self],
            _ => self.children().into_iter().flat_map(Self::standing_readings).collect(),
        }
    }

    /// Each count or sum of another contract's events, with their first topic.
    pub(super) fn events_beyond(&self, contract: Address) -> Vec<(&Self, Option<B256>)> {
        match &self.kind {
            Kind::Events(events) if !matches!(events.emitter.kind, Kind::Constant(Value::Address(own)) if own == contract) =>
            {
                vec![(self, events.event.topic_0())]
            }
            _ => self.children().into_iter().flat_map(|child| child.events_beyond(contract)).collect(),
        }
    }

    /// Its type in the ABI, if it has one of its own. A literal and a sum have none.
    pub(super) fn declared_type(&self) -> Option<DynSolType> {
        match &self.kind {
            Kind::Cast(kind, _) => Some(kind.clone()),
            Kind::Old(inner) => inner.declared_type(),
            Kind::Call(View { outputs, .. }, _) => match &outputs[..] {
                [only] => Some(only.clone()),
                several => Some(DynSolType::Tuple(several.into())),
            },
            Kind::Item(nodes) => match (nodes[0].declared_type()?, &nodes[1].kind) {
                (DynSolType::Array(item) | DynSolType::FixedArray(item, _), _) => Some(*item),
                (kind, Kind::Constant(index)) => kind.as_tuple()?.get(usize::try_from(index.number()).ok()?).cloned(),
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
        matches!(self.kind, Kind::Fact(_) | Kind::BlockFact(_) | Kind::Events(_) | Kind::Old(_))
            || self.children().iter().any(|child| child.is_of_the_transaction() && !self.is_reading())
    }
}
