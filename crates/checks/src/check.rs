//! The one trait behind everything that judges a transaction.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::Address;
use chaintape_evm::Executed;

use crate::{Assertion, AssertionTrace, CheckKind, Expression, Flows, Run, Runs, Verdict};

/// Something that is put to each successful transaction which concerns one contract.
///
/// It may be shown a transaction several times, on placeholder state, so it must keep nothing from one run to the next.
pub trait Check: fmt::Debug + Send + Sync {
    /// The contract whose transactions it gets.
    fn contract(&self) -> Address;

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
#[derive(Debug)]
pub struct CheckContext<'a> {
    /// The transfers that [`token_windows`] asks for.
    pub flows: &'a Flows,
    /// Takes the calls of each assertion function, if they are wanted.
    pub traces: Option<&'a mut Vec<AssertionTrace>>,
    /// The value that a watch has noted.
    pub value: Option<String>,
    /// Whether the transaction only changes what the check reads, and does not concern its contract.
    pub is_indirect: bool,
    /// What has run.
    pub run: Run,
}

impl<'a> CheckContext<'a> {
    /// A context that keeps no traces.
    pub fn new(flows: &'a Flows) -> Self {
        Self { flows, traces: None, value: None, is_indirect: false, run: Run::default() }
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
        Runs::new(CheckKind::Assertion, format!("{} on {:#x}", self.1.name(), self.0), self.1.functions())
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

/// An expression that must be true after each transaction of a contract.
#[derive(Debug, Clone)]
pub struct Invariant(pub Address, pub Expression);

impl Check for Invariant {
    fn contract(&self) -> Address {
        self.0
    }

    fn runs(&self) -> Runs {
        Runs::new(CheckKind::Check, self.1.text().into(), Vec::new())
    }

    fn expression(&self) -> Option<&Expression> {
        Some(&self.1)
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        let verdict = self.1.judge(tx);
        context.run.has_failed = verdict.has_failed();
        if let Verdict::Error(reason) = verdict { self.1.without_value(reason, tx, context) } else { verdict }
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
        Runs::new(CheckKind::Watch, self.1.text().into(), Vec::new())
    }

    fn expression(&self) -> Option<&Expression> {
        Some(&self.1)
    }

    fn is_watch(&self) -> bool {
        true
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        match self.1.value(tx) {
            Ok(value) => (context.run.has_failed, context.value) = (value.is_some().then_some(false), value),
            Err(reason) => return self.1.without_value(reason, tx, context),
        }
        Verdict::NotTriggered
    }
}
