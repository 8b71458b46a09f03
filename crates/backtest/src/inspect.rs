//! Finding out what the contracts of a range are, from the state at its end.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_checks::{Deployment, ProxyKind, Standard};
use chaintape_contracts::Bytecode;
use chaintape_core::Span;
use chaintape_evm::{ChainProfile, Fork, ReplayOptions, Replayer, Rules, State, StateError, revm::state::AccountInfo};
use chaintape_history::{BlockId, History, HistoryError, Missing, StateKey};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

/// A node that has only what its blocks read lacks a few values of any contract.
const MOST_ABSENT_VALUES: usize = 200;

/// Why a contract could not be looked at.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct InspectError {
    /// Whether a cassette lacks it, as opposed to a node.
    pub is_miss: bool,
    reason: String,
}

impl InspectError {
    fn new(reason: impl ToString) -> Self {
        Self { is_miss: false, reason: reason.to_string() }
    }
}

impl From<HistoryError> for InspectError {
    fn from(error: HistoryError) -> Self {
        Self { is_miss: error.is_miss(), ..Self::new(error) }
    }
}

/// A contract as the chain shows it.
#[derive(Debug, Clone)]
pub struct Inspected {
    /// Its code and its names.
    pub deployment: Deployment,
    /// What that code tells.
    pub code: Bytecode,
    /// The state that it was seen in.
    pub viewpoint: Viewpoint,
}

/// What a report says of a contract that has got the standard checks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Recognised {
    pub address: Address,
    pub name: Option<String>,
    pub symbol: Option<String>,
    pub decimals: Option<u8>,
    pub proxy: Option<ProxyKind>,
    /// Whose code runs for it, if it is a proxy.
    pub implementations: Vec<Address>,
    /// The names of the standard files that fit it.
    pub standards: Vec<String>,
}

impl Inspected {
    /// The standard checks that fit it.
    pub fn standards(&self) -> Vec<&'static Standard> {
        Standard::fitting(&self.deployment, &self.code)
    }

    /// What to say of it.
    pub fn recognised(&self) -> Recognised {
        let Deployment { codes, proxy, name, symbol, decimals, .. } = self.deployment.clone();
        let implementations = codes.iter().skip(1).map(|(address, _)| *address).collect();
        let standards = self.standards().iter().map(|standard| standard.name.into()).collect();
        Recognised { address: self.deployment.address(), name, symbol, decimals, proxy, implementations, standards }
    }
}

/// The state at one block's start or end, as seen for one contract.
#[derive(Debug, Clone)]
pub struct Viewpoint {
    history: History,
    contract: Address,
    rules: Arc<Rules>,
    after: BlockId,
}

/// A state in which what the node does not have is empty. It decides which checks run, and never a verdict.
struct Sparse<'a>(&'a dyn State, &'a HashSet<StateKey>);

impl State for Sparse<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        if self.1.contains(&StateKey::Account(address)) { Ok(None) } else { self.0.account(address) }
    }

    fn base_nonce(&self, _: Address) -> Result<u64, StateError> {
        Ok(0)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        if self.1.contains(&StateKey::Slot(address, slot)) { Ok(U256::ZERO) } else { self.0.storage(address, slot) }
    }

    fn block_hash(&self, _: u64) -> Result<B256, StateError> {
        Ok(B256::ZERO)
    }
}

/// Runs a function on a viewpoint's state. The function may first run on placeholders.
pub(crate) struct Looker<'a>(&'a Viewpoint, Fork, HashSet<StateKey>);

impl Looker<'_> {
    pub(crate) fn run<T>(&mut self, work: impl Fn(&Rules, &dyn State) -> T) -> Result<T, StateError> {
        let Self(viewpoint, fork, absent) = self;
        loop {
            match fork.run(|state| work(&viewpoint.rules, &Sparse(state, absent))) {
                Err(StateError::Unavailable { key, cause })
                    if cause.is_absent_state()
                        && key != StateKey::Account(viewpoint.contract)
                        && absent.len() < MOST_ABSENT_VALUES
                        && absent.insert(key) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Viewpoint {
    pub(crate) async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Looker<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        let own = self.clone();
        let looking = move || work(&mut Looker(&own, Fork::after(own.history.clone(), own.after), HashSet::new()));
        spawn_blocking(looking).await.unwrap_or(Err(StateError::Abandoned))
    }

    /// What `work` gives on this state.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Rules, &dyn State) -> T + Send + 'static,
    ) -> Result<T, InspectError> {
        self.look(|looker| looker.run(work)).await.map_err(InspectError::new)
    }

    async fn inspect(self) -> Result<Option<Inspected>, StateError> {
        let viewpoint = self.clone();
        let work = move |looker: &mut Looker<'_>| {
            let locate = |rules: &Rules, state: &dyn State| Deployment::locate(rules, state, viewpoint.contract);
            let Some(located) = looker.run(locate)?? else { return Ok(None) };
            // An implementation that is only taken to be empty would leave the contract with too few checks.
            if located.codes.iter().any(|(_, code)| code.is_empty()) {
                looker.1.run(|state| locate(&viewpoint.rules, state))??;
            }
            let code = located.bytecode();
            let deployment = looker.run(|rules, state| located.examined(&code, rules, state))?;
            Ok(Some(Inspected { deployment, code, viewpoint }))
        };
        self.look(work).await
    }
}

/// Looks at contracts as they are at the end of some blocks.
#[derive(Debug)]
pub struct Inspector {
    history: History,
    profile: Arc<dyn ChainProfile>,
    blocks: RangeInclusive<u64>,
    /// The chain's id.
    pub chain_id: u64,
}

impl Inspector {
    /// An inspector for this span.
    pub async fn new(history: History, span: &Span, options: &ReplayOptions) -> Result<Self, InspectError> {
        let planned = Replayer::plan(history.clone(), span, options).await;
        let is_miss = history.source().is_none();
        let replayer =
            planned.map_err(|coverage| InspectError { is_miss, ..InspectError::new(coverage.first_gap()) })?;
        Ok(Self {
            history,
            profile: replayer.profile().clone(),
            blocks: replayer.blocks.clone(),
            chain_id: replayer.chain_id,
        })
    }

    /// The contract at this address. `None` if there is none.
    ///
    /// If the state after the last block lacks it, that before the last and before the first are tried. A recording keeps
    /// which it was, so any part of its range can be replayed.
    pub async fn inspect(&self, contract: Address) -> Result<Option<Inspected>, InspectError> {
        let (first, last) = self.blocks.clone().into_inner();
        let name =
            |is_after| format!("the block {} which {contract:#x} is seen", if is_after { "after" } else { "before" });
        let mut places = vec![(last, true), (last, false), (first, false)];
        if self.history.source().is_none() {
            let recorded = |is_after| {
                let block = self.history.landmark(&name(is_after), Missing::Contract(contract))?;
                Ok::<_, HistoryError>(Vec::from_iter(block.map(|block| (block, is_after))))
            };
            places = recorded(true).or_else(|_| recorded(false)).unwrap_or(places);
        }
        places.dedup();
        let mut outcomes = Vec::new();
        for (number, is_after) in places.into_iter().filter(|&(number, is_after)| is_after || number > 0) {
            let header = match self.history.header(number, self.profile.encoding()).await {
                Err(error) if error.is_miss() => continue,
                header => header?,
            };
            let rules = Arc::new(self.profile.rules(&header).map_err(InspectError::new)?);
            let after = if is_after { BlockId { number, hash: header.hash } } else { header.parent() };
            match (Viewpoint { history: self.history.clone(), contract, rules, after }).inspect().await {
                Ok(Some(inspected)) => {
                    self.history.keep_landmark(name(is_after), number);
                    return Ok(Some(inspected));
                }
                Err(StateError::Unavailable { cause, .. }) if cause.is_miss() => {}
                Err(StateError::Unavailable { key, cause }) if cause.is_absent_state() => {
                    outcomes.push(Err(InspectError::new(StateError::Unavailable { key, cause })));
                }
                outcome => outcomes.push(Ok(outcome.map_err(InspectError::new)?)),
            }
        }
        outcomes
            .into_iter()
            .reduce(|first, next| first.or(next))
            .unwrap_or_else(|| Ok(self.history.landmark(&name(true), Missing::Contract(contract)).map(|_| None)?))
    }
}
