//! The settings of a backtest.

use alloy_primitives::Address;
use chaintape_checks::{AssertionConfig, Expression, HolderTotals, PropertiesConfig, Scope};
use chaintape_contracts::Interface;
use chaintape_core::Span;
use chaintape_document::Diagnostic;
use chaintape_evm::ReplayOptions;

use crate::{NewCode, Overrides, Recognised};

/// The contracts, blocks, checks and patch of a backtest.
#[derive(Debug, Clone)]
pub struct BacktestConfig {
    /// The main contract. A check or a watch runs on the transactions of its own `this`, or else on
    /// those of this contract.
    pub target: Address,
    /// The blocks, or the single transaction, to backtest.
    pub span: Span,
    /// The Solidity assertions, each with the contract that adopts it and whose transactions it
    /// runs on.
    pub assertions: Vec<(Address, AssertionConfig)>,
    /// The suites of Solidity properties. Each names the contracts whose transactions it runs on.
    pub properties: Vec<PropertiesConfig>,
    /// The expressions that must be true after each transaction.
    pub checks: Vec<Expression>,
    /// The contracts whose standard checks are in `checks`, as the report will describe them.
    pub recognised: Vec<Recognised>,
    /// The expressions whose values are recorded after each transaction.
    pub watches: Vec<Expression>,
    /// The patch to run each transaction with once it is verified. Assertions, checks and watches
    /// see the patched run.
    pub overrides: Overrides,
    /// Whether to keep the call trace of every transaction, and of its assertions.
    pub trace: bool,
    /// Whether, without `trace`, to keep the traces of the transactions that fail or change, up to
    /// 200,000 calls in all.
    pub trace_findings: bool,
    /// Whether to replay every block, even those that the node's traces rule out.
    pub exhaustive: bool,
    /// Whether to run checks and watches only on transactions that call the target, and to trust
    /// the node's traces alone.
    pub calls_only: bool,
    /// Whether to accept a check, assertion or override that ran on no transaction, provided that
    /// others held.
    pub allow_unexercised: bool,
    /// The options of the replay, such as the hardfork.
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
        Self {
            target,
            span,
            assertions: Vec::new(),
            checks: Vec::new(),
            properties: Vec::new(),
            recognised: Vec::new(),
            watches: Vec::new(),
            overrides: Overrides::default(),
            trace: false,
            trace_findings: false,
            exhaustive: false,
            calls_only: false,
            allow_unexercised: false,
            options: ReplayOptions::default(),
        }
    }

    /// Adds a check of the target, such as `this.balance >= totalDeposits()`. `interface` gives its
    /// names their types.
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

    /// Runs history with `new` as the code at `address`. If both artifacts have a storage layout, one that collides with
    /// that of `old` fails the backtest.
    pub fn with_override(mut self, address: Address, new: NewCode, old: &Interface) -> Self {
        self.overrides.insert(address, new);
        self.overrides
            .compare_layouts(address, |_| old.storage_layouts().collect());
        self
    }

    /// Whether a transaction's verdict depends on earlier ones, so that blocks must run in order.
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
                    .any(Expression::reads_state))
    }

    /// Whether checks and watches also run on the transactions in which other contracts emit the
    /// events that they read.
    pub(crate) fn follows_events(&self) -> bool {
        !self.calls_only
            && self
                .checks
                .iter()
                .chain(&self.watches)
                .any(Expression::reads_foreign_events)
    }

    /// The contract whose transactions a check or a watch runs on.
    pub(crate) fn contract_of(&self, expression: &Expression) -> Address {
        expression.contract().unwrap_or(self.target)
    }

    /// Empty totals for each sum over `holders` in the checks and watches.
    pub(crate) fn holder_totals(&self) -> HolderTotals {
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
