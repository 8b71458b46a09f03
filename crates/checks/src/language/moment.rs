//! What an expression is evaluated on.

use alloy_primitives::{Address, Log};
use chaintape_evm::{Executed, Execution, Overlay, Rules, State};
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

impl Moment<'_> {
    pub(super) fn after<T>(tx: &Executed<'_>, work: impl FnOnce(&Moment<'_>) -> T) -> T {
        let mut changes = Overlay::default();
        changes.commit(&tx.execution.changes, tx.rules.spec());
        work(&Moment {
            rules: tx.rules,
            state: &changes.over(tx.before),
            earlier: (tx.rules, tx.before),
            logs: tx.execution.logs(),
            transaction: Some((tx.transaction, tx.execution)),
            addresses: &[],
            variables: &[],
        })
    }
}
