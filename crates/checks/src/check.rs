//! The [`Check`] trait, and its implementations for assertions, invariants and watches.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::Address;
use chaintape_evm::{Executed, Position};

use crate::{
    Assertion, AssertionTrace, CheckKind, Expression, Flows, HolderTotals, Holders, Memory, Run,
    Runs, Verdict,
};

/// A check that runs on each successful transaction that involves one contract.
///
/// It may run several times on one transaction, at first on placeholder state, so `run` must have
/// no side effects.
pub trait Check: fmt::Debug + Send + Sync {
    /// The contract whose transactions the check runs on.
    fn contract(&self) -> Address;

    /// Whether the check runs on this contract's transactions.
    fn is_about(&self, contract: Address) -> bool {
        self.contract() == contract
    }

    /// Whether the transaction changes state that the check has read. Only a check without an
    /// [`expression`](Self::expression) needs to implement it.
    fn is_moved_by(&self, _tx: &Executed<'_>) -> bool {
        false
    }

    /// Commits the [`Memory`] that a run left, once its transaction is final. It is called in chain
    /// order.
    fn settle(&self, _position: Position, _memory: Option<Memory>) {}

    /// The check's name and kind for a report, with all counts at zero.
    fn runs(&self) -> Runs;

    /// The check's expression, if it has one. The check then also runs on transactions that change
    /// what the expression reads.
    fn expression(&self) -> Option<&Expression> {
        None
    }

    /// Whether the check looks at state inside a transaction, and so needs the journal.
    fn needs_journal(&self) -> bool {
        false
    }

    /// The tokens whose transfers to and from the contract the check watches, each with the seconds
    /// that it looks back.
    fn token_windows(&self) -> Vec<(Address, u64)> {
        Vec::new()
    }

    /// Whether the check only records a value, and so never passes or fails.
    fn is_watch(&self) -> bool {
        false
    }

    /// Judges one transaction.
    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict;
}

/// The inputs of a check besides the transaction, and its outputs besides the verdict.
#[allow(missing_debug_implementations)]
pub struct CheckContext<'a> {
    /// The transfers that [`token_windows`] asks for.
    pub flows: &'a Flows,
    /// The incremental totals over holders, if they were computed.
    pub holder_totals: Option<&'a HolderTotals>,
    /// The source of holders if there are no such totals.
    pub holders: Holders<'a>,
    /// Collects the call trace of each assertion function, if traces are wanted.
    pub traces: Option<&'a mut Vec<AssertionTrace>>,
    /// The value that a watch recorded.
    pub value: Option<String>,
    /// Whether the transaction does not involve the check's contract, and only changes state that
    /// the check reads.
    pub is_indirect: bool,
    /// The state that the check keeps, if this run turns out to be final.
    pub memory: Option<Memory>,
    /// An error in the check itself that the run revealed.
    pub mistake: Option<String>,
    /// The results that this run adds to the check's counts.
    pub run: Run,
}

impl<'a> CheckContext<'a> {
    /// Creates a context that collects no traces.
    pub fn new(flows: &'a Flows) -> Self {
        Self {
            flows,
            holder_totals: None,
            holders: Holders::Unknown,
            traces: None,
            value: None,
            is_indirect: false,
            memory: None,
            mistake: None,
            run: Run::default(),
        }
    }

    pub(crate) fn holders<'b>(&self, tx: &'b Executed<'b>) -> Holders<'b>
    where
        'a: 'b,
    {
        self.holder_totals
            .map_or(self.holders, |totals| Holders::Counted(totals, tx))
    }
}

/// The longest window in seconds that any of these checks watches, for each token and holder.
pub fn token_windows(checks: &[Box<dyn Check>]) -> BTreeMap<(Address, Address), u64> {
    let mut longest = BTreeMap::<_, u64>::new();
    for check in checks {
        for (token, seconds) in check.token_windows() {
            let known = longest.entry((token, check.contract())).or_default();
            *known = seconds.max(*known);
        }
    }
    longest
}

/// A Credible Layer assertion, with the address of the contract that adopts it.
#[derive(Debug, Clone)]
pub struct Adopted(pub Address, pub Assertion);

impl Check for Adopted {
    fn contract(&self) -> Address {
        self.0
    }

    fn runs(&self) -> Runs {
        Runs::new(
            CheckKind::Assertion,
            self.1.name_on(self.0),
            self.1.functions(),
        )
    }

    fn needs_journal(&self) -> bool {
        true
    }

    fn token_windows(&self) -> Vec<(Address, u64)> {
        self.1.tokens().collect()
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        self.1.judge(self.0, tx, context)
    }
}

/// An expression that must be true after each transaction of a contract, or at each call that its
/// trigger matches.
#[derive(Debug, Clone)]
pub struct Invariant(pub Address, pub Expression);

impl Check for Invariant {
    fn contract(&self) -> Address {
        self.0
    }

    fn runs(&self) -> Runs {
        Runs {
            is_optional: self.1.is_optional(),
            ..Runs::new(CheckKind::Check, self.1.name().into(), Vec::new())
        }
    }

    fn expression(&self) -> Option<&Expression> {
        Some(&self.1)
    }

    fn needs_journal(&self) -> bool {
        self.1.looks_inside()
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        self.1.run(tx, context)
    }
}

/// An expression whose value is recorded after each transaction of a contract.
#[derive(Debug, Clone)]
pub struct Watch(pub Address, pub Expression);

impl Check for Watch {
    fn contract(&self) -> Address {
        self.0
    }

    fn runs(&self) -> Runs {
        Runs::new(CheckKind::Watch, self.1.name().into(), Vec::new())
    }

    fn expression(&self) -> Option<&Expression> {
        Some(&self.1)
    }

    fn is_watch(&self) -> bool {
        true
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        match self.1.value_with(tx, context.holders(tx)) {
            Ok(value) => {
                context.run.has_failed = value.is_some().then_some(false);
                context.value = value;
            }
            Err(reason) => return self.1.without_value(reason, tx, context),
        }
        Verdict::NotTriggered
    }
}
