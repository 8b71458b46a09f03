//! What to backtest.

use alloy_primitives::Address;
use chaintape_checks::Scope;
use chaintape_checks::{AssertionConfig, Expression, HolderTotals, PropertiesConfig};
use chaintape_contracts::Interface;
use chaintape_core::Span;
use chaintape_document::Diagnostic;
use chaintape_evm::ReplayOptions;

use crate::{Overrides, Recognised};

/// What to backtest.
#[derive(Debug, Clone)]
pub struct BacktestConfig {
    /// The first contract. A check or a watch gets the transactions of its own `this`, or else this one's.
    pub target: Address,
    /// Where to look for transactions.
    pub span: Span,
    /// Each assertion with its adopter, whose transactions it gets.
    pub assertions: Vec<(Address, AssertionConfig)>,
    /// Each suite of Solidity properties, with the contracts whose transactions it gets.
    pub properties: Vec<PropertiesConfig>,
    /// What must be true after each transaction.
    pub checks: Vec<Expression>,
    /// What its report says of the contracts whose standard checks are among those.
    pub recognised: Vec<Recognised>,
    /// What to note after each transaction.
    pub watches: Vec<Expression>,
    /// Code to run each transaction on once it is verified. Assertions, checks and watches see that run.
    pub overrides: Overrides,
    /// Keep each transaction's calls, and those of its assertions.
    pub trace: bool,
    /// Without `trace`, keep the calls of the transactions that fail or change, up to 200,000 calls in all.
    pub trace_findings: bool,
    /// Replay every block, even where the node's traces say that none calls the target.
    pub exhaustive: bool,
    /// Run checks and watches only on transactions that call the target, and go by the node's traces alone.
    pub calls_only: bool,
    /// Accept a check, assertion or override that ran on nothing, beside others that held.
    pub allow_unexercised: bool,
    /// How to execute.
    pub options: ReplayOptions,
}

impl BacktestConfig {
    /// A backtest of one assertion, with the default options.
    pub fn new(target: Address, span: Span, assertion: AssertionConfig) -> Self {
        Self {
            assertions: vec![(target, assertion)],
            ..Self::empty(target, span)
        }
    }

    /// A backtest with nothing to check yet.
    pub fn empty(target: Address, span: Span) -> Self {
        let (assertions, checks, watches, overrides, options) = Default::default();
        Self {
            target,
            span,
            assertions,
            checks,
            properties: Vec::new(),
            recognised: Vec::new(),
            watches,
            overrides,
            trace: false,
            trace_findings: false,
            exhaustive: false,
            calls_only: false,
            allow_unexercised: false,
            options,
        }
    }

    /// Adds a check of the target, such as `this.balance >= totalDeposits()`. `interface` gives its names their types.
    pub fn with_check(mut self, check: &str, interface: &Interface) -> Result<Self, Diagnostic> {
        let scope = Scope {
            target: Some(self.target),
            abis: vec![(None, interface.clone())],
            ..Scope::default()
        };
        self.checks
            .push(Expression::parse_check(check, "the check", &scope)?);
        Ok(self)
    }

    /// Whether a transaction's verdict depends on the ones before it.
    pub fn is_ordered(&self) -> bool {
        self.overrides.is_carried() || !self.properties.is_empty()
    }

    /// Whether checks and watches also run on the transactions that change what they read.
    pub(crate) fn follows_readings(&self) -> bool {
        self.follows_events()
            || (!self.calls_only
                && self
                    .checks
                    .iter()
                    .chain(&self.watches)
                    .any(Expression::has_standing_readings))
    }

    /// Whether they also run on those in which other contracts emit the events that they read.
    pub(crate) fn follows_events(&self) -> bool {
        !self.calls_only
            && self
                .checks
                .iter()
                .chain(&self.watches)
                .any(Expression::reads_foreign_events)
    }

    pub(crate) fn contract_of(&self, expression: &Expression) -> Address {
        expression.contract().unwrap_or(self.target)
    }

    /// A census of what the checks and watches ask about holders, with nobody counted yet.
    pub(crate) fn census(&self) -> HolderTotals {
        HolderTotals::of(
            self.checks.iter().chain(&self.watches),
            self.overrides.addresses().next().is_some(),
        )
    }

    /// The target, then the other contracts that are checked, watched or overridden.
    pub fn contracts(&self) -> Vec<Address> {
        let checked = self
            .checks
            .iter()
            .chain(&self.watches)
            .map(|own| self.contract_of(own));
        let adopters = self.assertions.iter().map(|(adopter, _)| *adopter).chain(
            self.properties
                .iter()
                .flat_map(|suite| suite.targets.clone()),
        );
        let mut others: Vec<_> = checked
            .chain(adopters)
            .chain(self.overrides.addresses())
            .collect();
        others.sort_unstable();
        others.dedup();
        others.retain(|other| *other != self.target);
        [vec![self.target], others].concat()
    }
}
