//! Identifies the contracts of a backtest (code, proxy, token standard) from the state at the ends
//! of its range.

mod state_view;

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::Address;
use chaintape_checks::{Deployment, ProxyKind, Standard};
use chaintape_contracts::Bytecode;
use chaintape_core::Span;
use chaintape_evm::{ChainProfile, ReplayOptions, Replayer, StateError};
use chaintape_history::{BlockId, History, HistoryError, Missing};
use serde::{Deserialize, Serialize};

pub use self::state_view::StateView;

/// The reason why a contract could not be inspected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct InspectError {
    /// Whether the cause is a cassette miss, and not a failure of the node.
    pub is_miss: bool,
    /// Whether the node answered that it does not have the state.
    is_absent: bool,
    reason: String,
}

impl InspectError {
    fn new(reason: impl ToString) -> Self {
        Self {
            is_miss: false,
            is_absent: false,
            reason: reason.to_string(),
        }
    }
}

impl From<HistoryError> for InspectError {
    fn from(error: HistoryError) -> Self {
        Self {
            is_miss: error.is_miss(),
            is_absent: error.is_absent_state(),
            ..Self::new(error)
        }
    }
}

/// A contract as the chain shows it.
#[derive(Debug, Clone)]
pub struct Inspected {
    /// The contract's code, proxy, name and token standard.
    pub deployment: Deployment,
    /// The analysis of its bytecode.
    pub code: Bytecode,
    /// The state in which it was inspected.
    pub state_view: StateView,
    /// The same contract at the start of the range, if it ran other code there.
    pub earlier: Option<Box<Self>>,
}

/// The description, in a report, of a contract that was considered for the standard checks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Recognised {
    pub address: Address,
    pub name: Option<String>,
    pub symbol: Option<String>,
    pub decimals: Option<u8>,
    pub proxy: Option<ProxyKind>,
    /// The contracts whose code runs for it, if it is a proxy.
    pub implementations: Vec<Address>,
    /// The names of the standard sets of checks that fit it.
    pub standards: Vec<String>,
}

impl Inspected {
    /// The standard checks that fit the contract at either end of the range. Both ends count, so
    /// that a hostile upgrade cannot remove the checks that would catch it.
    pub fn standards(&self) -> Vec<&'static Standard> {
        let mut all = self
            .earlier
            .as_ref()
            .map(|earlier| earlier.standards())
            .unwrap_or_default();
        let token = self
            .earlier
            .as_ref()
            .and_then(|earlier| earlier.deployment.token)
            .or(self.deployment.token);
        all.extend(Standard::fitting(
            &Deployment {
                token,
                ..self.deployment.clone()
            },
            &self.code,
        ));
        Standard::ALL
            .iter()
            .filter(|standard| all.iter().any(|own| own.name == standard.name))
            .collect()
    }

    /// The contract's description for a report.
    pub fn recognised(&self) -> Recognised {
        let Deployment {
            codes,
            proxy,
            name,
            symbol,
            decimals,
            ..
        } = self.deployment.clone();
        let implementations = codes.iter().skip(1).map(|(address, _)| *address).collect();
        let standards = self
            .standards()
            .iter()
            .map(|standard| standard.name.into())
            .collect();
        Recognised {
            address: self.deployment.address(),
            name,
            symbol,
            decimals,
            proxy,
            implementations,
            standards,
        }
    }
}

/// Inspects contracts as they are at the end of a range of blocks.
#[derive(Debug)]
pub struct ContractInspector {
    history: History,
    profile: Arc<dyn ChainProfile>,
    blocks: RangeInclusive<u64>,
    /// The chain's id.
    pub chain_id: u64,
}

impl ContractInspector {
    /// An inspector for this span.
    pub async fn new(
        history: History,
        span: &Span,
        options: &ReplayOptions,
    ) -> Result<Self, InspectError> {
        let planned = Replayer::plan(history.clone(), span, options).await;
        let is_miss = history.source().is_none();
        let replayer = planned.map_err(|coverage| InspectError {
            is_miss,
            ..InspectError::new(coverage.first_gap())
        })?;
        Ok(Self {
            history,
            profile: replayer.profile().clone(),
            blocks: replayer.blocks.clone(),
            chain_id: replayer.chain_id,
        })
    }

    /// Inspects the contract after the last block. If it is not there, the states before the last
    /// block and before the first are tried. `None` if it has no code in any of them.
    pub async fn inspect(&self, contract: Address) -> Result<Option<Inspected>, InspectError> {
        let (first, last) = self.blocks.clone().into_inner();
        self.inspect_at(
            contract,
            vec![(last, true), (last, false), (first, false)],
            None,
        )
        .await
    }

    /// Fills in [`Inspected::earlier`], if the contract ran other code at the start of the range.
    pub async fn with_its_start(&self, end: Inspected) -> Result<Inspected, InspectError> {
        let first = *self.blocks.start();
        let contract = end.deployment.address();
        let mut start = match self
            .inspect_at(contract, vec![(first, false), (first, true)], Some(&end))
            .await
        {
            // A node that has only the state that its blocks read lacks a contract until it is
            // used.
            Err(error) if error.is_absent => return Ok(end),
            start => start?,
        };
        if start.is_none() && self.history.source().is_some() {
            let deployed = self
                .history
                .deployment(contract, first..=*self.blocks.end())
                .await?;
            start = self
                .inspect_at(
                    contract,
                    Vec::from_iter(deployed.map(|block| (block, true))),
                    Some(&end),
                )
                .await?;
        }
        Ok(Inspected {
            earlier: start
                .filter(|start| start.deployment.codes != end.deployment.codes)
                .map(Box::new),
            ..end
        })
    }

    /// Inspects the contract at the first of `places` that has it. A place is a block, and whether
    /// to look after it or before. A recording keeps the place that was used, so that any part of
    /// its range can be replayed.
    async fn inspect_at(
        &self,
        contract: Address,
        mut places: Vec<(u64, bool)>,
        end: Option<&Inspected>,
    ) -> Result<Option<Inspected>, InspectError> {
        let time = if end.is_some() { "first" } else { "last" };
        let name = |is_after| {
            format!(
                "the block {} which {contract:#x} is {time} seen",
                if is_after { "after" } else { "before" }
            )
        };
        if self.history.source().is_none() {
            let recorded = |is_after| {
                let block = self
                    .history
                    .landmark(&name(is_after), Missing::Contract(contract))?;
                Ok::<_, HistoryError>(Vec::from_iter(block.map(|block| (block, is_after))))
            };
            places = recorded(true)
                .or_else(|_| recorded(false))
                .unwrap_or(places);
        }
        places.dedup();
        let mut outcomes = Vec::new();
        for (number, is_after) in places
            .into_iter()
            .filter(|&(number, is_after)| is_after || number > 0)
        {
            let header = match self.history.header(number, self.profile.encoding()).await {
                Err(error) if error.is_miss() => continue,
                header => header?,
            };
            let rules = Arc::new(self.profile.rules(&header).map_err(InspectError::new)?);
            let after = if is_after {
                BlockId {
                    number,
                    hash: header.hash,
                }
            } else {
                header.parent()
            };
            let view = StateView {
                history: self.history.clone(),
                contract,
                rules,
                after,
            };
            match view.inspect(end.cloned()).await {
                Ok(Some(inspected)) => {
                    self.history.keep_landmark(name(is_after), number);
                    return Ok(Some(inspected));
                }
                Err(StateError::Unavailable { cause, .. }) if cause.is_miss() => {}
                Err(StateError::Unavailable { key, cause }) if cause.is_absent_state() => {
                    outcomes.push(Err(InspectError {
                        is_absent: true,
                        ..InspectError::new(StateError::Unavailable { key, cause })
                    }));
                }
                outcome => outcomes.push(Ok(outcome.map_err(InspectError::new)?)),
            }
        }
        outcomes
            .into_iter()
            .reduce(|first, next| first.or(next))
            .unwrap_or_else(|| {
                Ok(self
                    .history
                    .landmark(&name(true), Missing::Contract(contract))
                    .map(|_| None)?)
            })
    }
}
