//! The quote stage: three quotes for each ordered pair of each component's tokens.

use alloy_primitives::{Address, U256};
use chaintape_contracts::{Artifact, Decoder};
use chaintape_core::text::suggest;

use super::{Run, dry_run::try_swap};
use crate::{
    Component, ExpectedComponent, Model, Outcome, Report, Route, Skip, Stage, Swap, SwapResult,
    Test,
    chain::ForkedChain,
    indexed::Indexed,
    quote::{Adapter, QuoteState, Simulation, Vault},
    report::StageError,
};

/// The sizes of the quotes, in thousandths of the limit.
const SIZES: [u64; 3] = [1, 10, 100];
/// Below this limit, the smallest quote would sell nothing.
const DUST: U256 = U256::from_limbs([1000, 0, 0, 0]);
const MAX_TOKENS: usize = 32;

/// The quotes that are to be executed.
#[derive(Default)]
pub(super) struct Quotes<'a> {
    pub(super) list: Vec<Quote<'a>>,
    pub(super) decoder: Decoder,
}

pub(super) struct Quote<'a> {
    pub(super) component: &'a Component,
    pub(super) swap: Swap,
    pub(super) bought: U256,
    pub(super) route: Route,
    /// The quote's index in the report's swaps.
    pub(super) row: usize,
}

/// The source of one component's quotes.
enum Quoter<'a> {
    Native(&'a dyn Model),
    Adapter(Box<Simulation<'a>>),
    Vault(Vault<'a>),
}

impl Quoter<'_> {
    fn limit(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
    ) -> Result<U256, StageError> {
        match self {
            Self::Native(model) => model
                .limit(component, sell, buy)
                .map_err(StageError::failed),
            Self::Adapter(simulation) => simulation.limit(sell, buy),
            Self::Vault(vault) => vault.limit(sell),
        }
    }

    /// Whether the real chain agrees that there is nothing to trade.
    fn is_empty_on_chain(
        &self,
        component: &Component,
        sell: Address,
        buy: Address,
        last: &ForkedChain,
    ) -> Result<bool, StageError> {
        let model = match self {
            Self::Adapter(simulation) => {
                return Ok(simulation
                    .limit_on_chain(sell, buy)?
                    .is_some_and(|limit| limit < DUST));
            }
            Self::Vault(vault) => return vault.is_empty_on_chain(),
            Self::Native(model) => model,
        };
        if component.address().map_or(Ok(false), |pool| {
            last.code(pool).map(|code| code.is_empty())
        })? {
            return Err(StageError::failed("there is no contract at this address"));
        }
        let swap = Swap {
            sell,
            buy,
            amount: U256::from(10_u64.pow(18)),
        };
        let has_dust = || {
            component.address().map_or(Ok(false), |pool| {
                last.balance(sell, pool)
                    .map(|held| !held.is_zero() && held < DUST)
            })
        };
        Ok(try_swap(
            last,
            &swap,
            &model.route(component, &swap).map_err(StageError::failed)?,
        )?
        .is_none_or(|bought| bought < DUST)
            || has_dust()?)
    }

    fn quote(
        &self,
        component: &Component,
        swap: &Swap,
        limit: U256,
    ) -> Result<(U256, Route), StageError> {
        match self {
            _ if swap.amount.is_zero() => Err(StageError::failed(format!(
                "its limit is {limit}, which leaves nothing to sell"
            ))),
            Self::Native(model) => model
                .quote(component, swap)
                .and_then(|bought| Ok((bought, model.route(component, swap)?)))
                .map_err(StageError::failed),
            Self::Adapter(simulation) => {
                Ok((simulation.quote(swap, limit)?, simulation.route(swap)))
            }
            Self::Vault(vault) => vault.quote(swap),
        }
    }
}

pub(super) fn describe(component: &Component, swap: &Swap) -> String {
    format!(
        "{}: selling {} of {:#x} for {:#x}",
        component.id, swap.amount, swap.sell, swap.buy
    )
}

impl Run {
    /// Whether the file skips something of a component. If so, the report says why.
    fn skips(
        &self,
        component: &Component,
        what: &'static str,
        reason: fn(&ExpectedComponent) -> Option<&String>,
        report: &mut Report,
    ) -> bool {
        let reason = self
            .test
            .expected
            .iter()
            .filter(|expected| expected.id == component.id)
            .find_map(reason);
        report.skips.extend(reason.map(|reason| Skip {
            what: what.into(),
            component: Some(component.id.clone()),
            reason: reason.clone(),
        }));
        reason.is_some()
    }

    /// Returns the adapter's artifact with its constructor's arguments appended, if the test needs
    /// one. The error says why the quote stage cannot run.
    pub(super) fn adapter_artifact(&self) -> Result<Option<Artifact>, StageError> {
        let Test {
            expected, is_full, ..
        } = &self.test;
        let file = &self.file;
        let system = &self.file.system;
        let skips_all = !is_full
            && !expected.is_empty()
            && expected
                .iter()
                .all(|expected| expected.skip_simulation.is_some());
        if skips_all || !file.needs_adapter(&self.options.models) {
            return Ok(None);
        }
        let unknown = || {
            let similar = suggest(system, self.options.models.0.keys());
            StageError(
                Outcome::NothingChecked,
                format!("`{system}` has no `adapter_contract`, and no native model{similar}"),
            )
        };
        let (name, arguments) = file.adapter.as_ref().ok_or_else(unknown)?;
        let absent = || {
            StageError::invalid(format!(
                "there is no out/{name}.sol/{name}.json; run `forge build`, or give --artifacts DIR"
            ))
        };
        let path = file
            .adapter_artifact(name, self.options.artifacts.as_deref())
            .ok_or_else(absent)?;
        let artifact = Artifact::load(&path).map_err(StageError::invalid)?;
        let bytecode = artifact
            .creation_code(arguments)
            .map_err(|error| StageError::invalid(format!("adapter_build_args: {error}")))?;
        Ok(Some(Artifact {
            bytecode,
            ..artifact
        }))
    }

    pub(super) fn quote_all<'a>(
        &self,
        chosen: &[&'a Component],
        artifact: Option<Artifact>,
        indexed: &Indexed,
        first: &ForkedChain,
        last: &ForkedChain,
        report: &mut Report,
    ) -> Result<Quotes<'a>, StageError> {
        let mut chosen = chosen.to_vec();
        chosen.retain(|component| {
            !self.skips(
                component,
                "skip_simulation",
                |expected| expected.skip_simulation.as_ref(),
                report,
            )
        });
        let model = self.options.models.0.get(&self.file.system);
        let adapter = artifact
            .map(|artifact| Adapter::build(&artifact, &self.file.system, last))
            .transpose()?;
        let runs_contracts = adapter.is_some() || (model.is_none() && !chosen.is_empty());
        let quote_state = runs_contracts
            .then(|| QuoteState::new(indexed, first, last, &self.test.initialized_accounts))
            .transpose()?;
        for &listed in self
            .test
            .initialized_accounts
            .iter()
            .filter(|_| runs_contracts)
        {
            if indexed.code(listed).is_none()
                && first.code(listed)?.is_empty()
                && !last.code(listed)?.is_empty()
            {
                report.notes.push(format!(
                    "the initialized account {listed:#x} does not exist yet at the first block"
                ));
            }
        }
        let mut quotes = Quotes {
            decoder: adapter
                .as_ref()
                .map(|adapter| adapter.decoder.clone())
                .unwrap_or_default(),
            list: Vec::new(),
        };
        for component in chosen {
            self.check_cancelled()?;
            let quoter = match (&adapter, model, &quote_state) {
                _ if component.tokens.len() > MAX_TOKENS || component.pairs().next().is_none() => {
                    Err(StageError::failed(format!(
                        "it must have 2 to {MAX_TOKENS} different tokens"
                    )))
                }
                (Some(adapter), _, Some(quote_state)) => adapter
                    .simulate(component, quote_state)
                    .map(|simulation| Quoter::Adapter(Box::new(simulation))),
                (_, Some(model), _) => match model.unsupported(component) {
                    Some(reason) => {
                        report.cannot_run(Stage::Quote, format!("{}: {reason}", component.id));
                        continue;
                    }
                    None => Ok(Quoter::Native(&**model)),
                },
                (_, None, Some(quote_state)) => {
                    Vault::new(component, quote_state).map(Quoter::Vault)
                }
                (_, None, None) => Err(StageError::invalid("there is no model")),
            };
            let Some(quoter) = report.note(&component.id, quoter)? else {
                continue;
            };
            let own = component
                .pairs()
                .map(|pair| self.quote_pair(&quoter, component, pair, last, report))
                .collect::<Result<Vec<_>, _>>()?;
            if !self.skips(
                component,
                "skip_execution",
                |expected| expected.skip_execution.as_ref(),
                report,
            ) {
                quotes.list.extend(own.into_iter().flatten());
            }
        }
        if report.swaps.is_empty()
            && report.problems.is_empty()
            && report.skips.iter().any(|skip| skip.what == "empty")
        {
            return Err(StageError::failed(
                "nothing was quoted: every component is empty",
            ));
        }
        Ok(quotes)
    }

    fn quote_pair<'a>(
        &self,
        quoter: &Quoter<'_>,
        component: &'a Component,
        (sell, buy): (Address, Address),
        last: &ForkedChain,
        report: &mut Report,
    ) -> Result<Vec<Quote<'a>>, StageError> {
        let limit = quoter.limit(component, sell, buy);
        if let (Quoter::Adapter(simulation), true) =
            (quoter, self.options.simulation_traces && limit.is_err())
        {
            report.traces.extend(
                [format!("asking for the limits of {}", component.id)]
                    .into_iter()
                    .chain(simulation.trace.take()),
            );
        }
        let Some(limit) = report.note(&component.id, limit)? else {
            return Ok(Vec::new());
        };
        // A full test meets empty pools. One is skipped only if the chain confirms it, since a
        // faulty index looks empty too.
        if self.test.is_full
            && limit < DUST
            && report.note(
                &component.id,
                quoter.is_empty_on_chain(component, sell, buy, last),
            )? == Some(true)
        {
            let reason = format!("its limit for selling {sell:#x} is {limit}");
            report.skips.push(Skip {
                what: "empty".into(),
                component: Some(component.id.clone()),
                reason,
            });
            return Ok(Vec::new());
        }
        let mut quotes = Vec::new();
        for size in SIZES.map(U256::from) {
            let (thousandth, rest) = limit.div_rem(U256::from(1000));
            let swap = Swap {
                sell,
                buy,
                amount: thousandth * size + rest * size / U256::from(1000),
            };
            let quoted = quoter.quote(component, &swap, limit);
            if let (Quoter::Adapter(simulation), true) = (quoter, self.options.simulation_traces) {
                report.traces.extend(
                    [format!("quoting {}", describe(component, &swap))]
                        .into_iter()
                        .chain(simulation.trace.take()),
                );
            }
            let Some((bought, route)) = report.note(describe(component, &swap), quoted)? else {
                break;
            };
            if bought.is_zero() && size == U256::from(SIZES[2]) {
                report.problems.push(format!(
                    "{}: a tenth of its limit buys nothing",
                    describe(component, &swap)
                ));
            }
            quotes.push(Quote {
                component,
                swap,
                bought,
                route,
                row: report.swaps.len(),
            });
            let amount = swap.amount.to_string();
            let quoted = bought.to_string();
            report.swaps.push(SwapResult {
                component: component.id.clone(),
                sell,
                buy,
                amount,
                quoted,
                executed: None,
            });
        }
        Ok(quotes)
    }
}
