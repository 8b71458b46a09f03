//! The context in which an expression is evaluated.

use alloy_primitives::{Address, Log};
use chaintape_evm::{Executed, Execution, Frame, Rules, State};
use chaintape_history::Transaction;

use super::{HolderTotals, Value};

/// The current state, the earlier state that `old` refers to, and what happened between them.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct EvalContext<'a> {
    /// The current block's rules and environment.
    pub rules: &'a Rules,
    /// The current state.
    pub state: &'a dyn State,
    /// The block and the state that `old` refers to.
    pub earlier: (&'a Rules, &'a dyn State),
    /// The logs emitted between the two states.
    pub logs: &'a [Log],
    /// The call frames between the two states, grouped by transaction.
    pub calls: &'a [&'a [Frame]],
    /// The transaction that `tx` refers to, if any.
    pub transaction: Option<(&'a Transaction, &'a Execution)>,
    /// The call that `msg` refers to, if the context is inside a transaction.
    pub frame: Option<&'a Frame>,
    /// The enclosing mined transaction and the state after it, for `final` and `earlier`.
    pub whole: Option<(&'a Executed<'a>, &'a dyn State)>,
    /// The source of a token's holders.
    pub holders: Holders<'a>,
    /// The logs emitted after the holders were listed and before the `old` state. They may add
    /// holders.
    pub earlier_logs: &'a [Log],
    /// The value of each of the scope's [`addresses`](super::Scope::addresses).
    pub addresses: &'a [Address],
    /// The value of each variable that the expression was parsed with.
    pub variables: &'a [Value],
}

/// The source of the addresses that `holders` iterates over.
#[derive(Clone, Copy, Default)]
#[allow(missing_debug_implementations)]
pub enum Holders<'a> {
    /// No holders are known, so an aggregate over them is an error.
    #[default]
    Unknown,
    /// A function that lists every address that a token's logs have mentioned. Every holder's term
    /// is evaluated each time.
    Listed(&'a dyn Fn(Address) -> Result<Vec<Address>, String>),
    /// Incremental totals that cover this transaction.
    Counted(&'a HolderTotals, &'a Executed<'a>),
}

impl<'a> EvalContext<'a> {
    /// Creates a context in which nothing has happened: `old` is the current state, and there is no
    /// transaction.
    pub fn still(rules: &'a Rules, state: &'a dyn State) -> Self {
        Self {
            rules,
            state,
            earlier: (rules, state),
            logs: &[],
            calls: &[],
            transaction: None,
            frame: None,
            whole: None,
            holders: Holders::Unknown,
            earlier_logs: &[],
            addresses: &[],
            variables: &[],
        }
    }

    /// Returns the context that `old` evaluates in.
    pub fn rewound(&self) -> Self {
        Self {
            rules: self.earlier.0,
            state: self.earlier.1,
            logs: &[],
            calls: &[],
            ..*self
        }
    }
}
