//! A backtest whose files are read and whose checks are parsed, ready to run on any span.

use alloy_primitives::Address;
use chaintape_backtest::BacktestConfig;
use chaintape_checks::Expression;
use chaintape_contracts::Interface;
use chaintape_core::Span;
use chaintape_history::{BlockRange, History, Resolved, UnresolvedRange};

use super::{BacktestSettings, patch::with_layouts};
use crate::suite::inputs::digest;

/// A backtest that lacks only the numbers of its blocks.
#[derive(Debug, Clone)]
pub struct LoadedBacktest {
    pub(super) config: BacktestConfig,
    /// The range, as it was written.
    pub range: BlockRange,
    /// The range in block numbers, if those were needed to find the checks.
    pub(super) resolved: Option<Resolved>,
    /// Every ABI that the backtest was given.
    pub abis: Vec<(Option<Address>, Interface)>,
}

impl LoadedBacktest {
    /// The first target.
    pub fn target(&self) -> Address {
        self.config.target
    }

    /// Returns the contracts that need not be known, but whose lookup improves the run: overridden
    /// ones for their old layout, and bound addresses that may have no code.
    pub(super) fn optional_lookups(&self, settings: &BacktestSettings) -> Vec<Address> {
        let bound = settings.bound_addresses();
        let may_be_actors = settings.target.is_empty() && bound.len() > 1;
        with_layouts(&self.config.overrides)
            .chain(bound.into_iter().filter(|_| may_be_actors))
            .collect()
    }

    /// Keeps the range that was resolved for `contracts`, unless the backtest has others, which may
    /// have been deployed earlier.
    pub(super) fn with_range(self, resolved: Resolved, contracts: &[Address]) -> Self {
        let is_its_own = self
            .config
            .contracts()
            .iter()
            .all(|own| contracts.contains(own));
        Self {
            resolved: is_its_own.then_some(resolved),
            ..self
        }
    }

    /// Returns the configuration for this span.
    pub fn over(&self, span: Span) -> BacktestConfig {
        BacktestConfig {
            span,
            ..self.config.clone()
        }
    }

    /// Resolves the range, and returns the configuration for it. A range that `is_split` over jobs
    /// must not move with the chain's head.
    pub async fn resolve(
        &self,
        history: &History,
        is_split: bool,
    ) -> Result<BacktestConfig, UnresolvedRange> {
        let resolved = match &self.resolved {
            Some(resolved) => resolved.clone(),
            None => {
                self.range
                    .resolve(
                        history,
                        &self.config.contracts(),
                        self.config.options.chain_id,
                    )
                    .await?
            }
        };
        match resolved.span {
            Span::Blocks(blocks) if is_split && resolved.is_moving => {
                Err(UnresolvedRange::Absent(format!(
                    "a range that moves with the chain cannot be split, as each job would see another; it is blocks {} to {} now, so give every job those numbers",
                    blocks.start(),
                    blocks.end()
                )))
            }
            span => Ok(self.over(span)),
        }
    }

    /// Returns a digest that is equal for two backtests that check the same things.
    pub fn digest(&self) -> String {
        let BacktestConfig {
            target,
            assertions,
            checks,
            watches,
            calls_only,
            allow_unexercised,
            options,
            ..
        } = &self.config;
        let assertions = assertions
            .iter()
            .map(|(adopter, own)| (adopter, &own.creation_code, &own.selector, own.gas_limit));
        let expressions = |all: &[Expression]| {
            Vec::from_iter(
                all.iter()
                    .map(|own| format!("{:?}", (own.name(), own.meaning()))),
            )
        };
        let flags = (
            calls_only,
            allow_unexercised,
            options.hardfork.map(|fork| fork.to_string()),
        );
        digest(format!(
            "{:?}",
            (
                target,
                Vec::from_iter(assertions),
                expressions(checks),
                expressions(watches),
                flags
            )
        ))
    }
}
