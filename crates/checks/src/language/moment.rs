//! What an expression is evaluated on.

use alloy_primitives::{Address, Log};
use chaintape_evm::{Executed, Execution, Rules, State};
use chaintape_history::Transaction;

use super::Value;

/// The chain after something has happened, and before it.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Moment<'a> {
    /// The block.
    pub rules: &'a Rules,
    /// The state.
    pub state: &'a dyn State,
    /// The block and the state that `old` means.
    pub earlier: (&'a Rules, &'a dyn State),
    /// What was emitted between the two.
    pub logs: &'a [Log],
    /// What `tx` means, if anything.
    pub transaction: Option<(&'a Transaction, &'a Execution)>,
    /// The value of each of the scope's [`addresses`](super::Scope::addresses).
    pub addresses: &'a [Address],
    /// The value of each variable that the expression was parsed with.
    pub variables: &'a [Value],
}

impl<'a> Moment<'a> {
    /// A state in which nothing has happened.
    pub(super) fn still(rules: &'a Rules, state: &'a dyn State) -> Self {
        Self { rules, state, earlier: (rules, state), logs: &[], transaction: None, addresses: &[], variables: &[] }
    }

    pub(super) fn after<T>(tx: &Executed<'_>, work: impl FnOnce(&Moment<'_>) -> T) -> T {
        let (logs, transaction) = (tx.execution.logs(), Some((tx.transaction, tx.execution)));
        tx.after(|state| work(&Moment { state, logs, transaction, ..Moment::still(tx.rules, tx.before) }))
    }
}
