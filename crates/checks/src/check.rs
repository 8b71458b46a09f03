//! The one trait behind everything that judges a transaction.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::Address;
use chaintape_evm::{Executed, Position};

use crate::{
    Assertion, AssertionTrace, CheckKind, Expression, Flows, HolderTotals, Holders, Memory, Run,
    Runs, Verdict,
};

/// Something that is put to each successful transaction which concerns one contract.
///
/// It may be shown a transaction several times, on placeholder state, so a run must keep nothing by itself.
pub trait Check: fmt::Debug + Send + Sync {
    /// The contract whose transactions it gets.
    fn contract(&self) -> Address;

    /// Whether it gets the transactions of this contract.
    fn is_about(&self, contract: Address) -> bool {
        self.contract() == contract
    }

    /// Whether a transaction changes something that it has read, as far as its expression does not say that.
    fn is_moved_by(&self, _tx: &Executed<'_>) -> bool {
        false
    }

    /// Takes what it is to remember of each transaction, in order, once that is final.
    fn settle(&self, _position: Position, _memory: Option<Memory>) {}

    /// What a report calls it, with nothing counted yet.
    fn runs(&self) -> Runs;

    /// Its expression, if it is one. It then also gets the transactions that change what that reads.
    fn expression(&self) -> Option<&Expression> {
        None
    }

    /// Whether it looks inside a transaction, and so needs its journal.
    fn needs_journal(&self) -> bool {
        false
    }

    /// Each token whose transfers from and to the contract it watches, and for how many seconds before a transaction.
    fn token_windows(&self) -> Vec<(Address, u64)> {
        Vec::new()
    }

    /// Whether it only notes a value, and so passes nothing.
    fn is_watch(&self) -> bool {
        false
    }

    /// Judges one transaction.
    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict;
}

/// What a check gets beside the transaction, and where it leaves what it has to show.
#[allow(missing_debug_implementations)]
pub struct CheckContext<'a> {
    /// The transfers that [`token_windows`] asks for.
    pub flows: &'a Flows,
    /// The totals over holders, if they were counted.
    pub census: Option<&'a HolderTotals>,
    /// Or else everyone who has held a token before the transaction.
    pub holders: Holders<'a>,
    /// Takes the calls of each assertion function, if they are wanted.
    pub traces: Option<&'a mut Vec<AssertionTrace>>,
    /// The value that a watch has noted.
    pub value: Option<String>,
    /// Whether the transaction only changes what the check reads, and does not concern its contract.
    pub is_indirect: bool,
    /// What the check is to remember, if this run turns out to be final.
    pub memory: Option<Memory>,
    /// What the run has shown to be wrong with the check itself.
    pub mistake: Option<String>,
    /// What has run.
    pub run: Run,
}

impl<'a> CheckContext<'a> {
    /// A context that keeps no traces.
    pub fn new(flows: &'a Flows) -> Self {
        let (census, holders, traces, value, is_indirect, memory, mistake, run) =
            Default::default();
        Self {
            flows,
            census,
            holders,
            traces,
            value,
            is_indirect,
            memory,
            mistake,
            run,
        }
    }

    pub(crate) fn holders<'b>(&self, tx: &'b Executed<'b>) -> Holders<'b>
    where
        'a: 'b,
    {
        self.census
            .map_or(self.holders, |census| Holders::Counted(census, tx))
    }
}

/// For each token and holder that these checks watch, the longest window in seconds.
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

/// A Credible Layer assertion on the contract that adopts it.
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

/// An expression that must be true after each transaction of a contract, or at the moments that it names.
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

/// An expression whose value is noted after each transaction of a contract.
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
                (context.run.has_failed, context.value) = (value.is_some().then_some(false), value)
            }
            Err(reason) => return self.1.without_value(reason, tx, context),
        }
        Verdict::NotTriggered
    }
}
