//! What an expression is evaluated on.

use alloy_primitives::{Address, Log};
use chaintape_evm::{Executed, Execution, Frame, Rules, State};
use chaintape_history::Transaction;

use super::{HolderTotals, Value};

/// The chain after something has happened, and before it.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct EvalContext<'a> {
    /// The block.
    pub rules: &'a Rules,
    /// The state.
    pub state: &'a dyn State,
    /// The block and the state that `old` means.
    pub earlier: (&'a Rules, &'a dyn State),
    /// What was emitted between the two.
    pub logs: &'a [Log],
    /// The calls between the two, by transaction.
    pub calls: &'a [&'a [Frame]],
    /// What `tx` means, if anything.
    pub transaction: Option<(&'a Transaction, &'a Execution)>,
    /// What `msg` means, if this is within a transaction.
    pub frame: Option<&'a Frame>,
    /// The mined transaction that it belongs to, and the state after that.
    pub whole: Option<(&'a Executed<'a>, &'a dyn State)>,
    /// Who has held a token.
    pub holders: Holders<'a>,
    /// What was emitted after those were listed, and before `old`.
    pub earlier_logs: &'a [Log],
    /// The value of each of the scope's [`addresses`](super::Scope::addresses).
    pub addresses: &'a [Address],
    /// The value of each variable that the expression was parsed with.
    pub variables: &'a [Value],
}

/// Where `holders` come from.
#[derive(Clone, Copy, Default)]
#[allow(missing_debug_implementations)]
pub enum Holders<'a> {
    /// Nowhere, so it has no value.
    #[default]
    Unknown,
    /// Everyone whom a token's logs have named, or why they are unknown. Each is evaluated each time.
    Listed(&'a dyn Fn(Address) -> Result<Vec<Address>, String>),
    /// A census that covers this transaction.
    Counted(&'a HolderTotals, &'a Executed<'a>),
}

impl<'a> EvalContext<'a> {
    /// A state in which nothing has happened.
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

    /// The same moment as it was at `old`.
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
