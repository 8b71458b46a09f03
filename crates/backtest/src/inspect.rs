//! Finding out what the contracts of a range are, from the state at its end.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_checks::{Deployment, ProxyKind, Standard};
use chaintape_contracts::Bytecode;
use chaintape_core::Span;
use chaintape_evm::{
    ChainProfile, Fork, ReplayOptions, Replayer, Rules, State, StateError, revm::state::AccountInfo,
};
use chaintape_history::{BlockId, History, HistoryError, Missing, StateKey};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

/// A node that has only what its blocks read lacks a few values of any contract.
const MAX_ABSENT_VALUES: usize = 200;

/// Why a contract could not be looked at.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct InspectError {
    /// Whether a cassette lacks it, as opposed to a node.
    pub is_miss: bool,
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
    /// Its code and its names.
    pub deployment: Deployment,
    /// What that code tells.
    pub code: Bytecode,
    /// The state that it was seen in.
    pub viewpoint: StateView,
    /// The same contract at the start of the range, if it ran other code there.
    pub earlier: Option<Box<Self>>,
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
    /// The standard checks that fit it at either end, so that a takeover does not remove those that would catch it.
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

    /// What to say of it.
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

/// The state at one block's start or end, as seen for one contract.
#[derive(Debug, Clone)]
pub struct StateView {
    history: History,
    contract: Address,
    rules: Arc<Rules>,
    after: BlockId,
}

/// A state that no longer asks for what the node does not have.
struct Sparse<'a> {
    state: &'a dyn State,
    absent: &'a HashMap<StateKey, StateError>,
    /// Whether that counts as empty. This may decide which checks run, but never a verdict or a name.
    is_lenient: bool,
}

impl Sparse<'_> {
    fn read<T: Default>(
        &self,
        key: StateKey,
        read: impl FnOnce() -> Result<T, StateError>,
    ) -> Result<T, StateError> {
        match self.absent.get(&key) {
            None => read(),
            Some(_) if self.is_lenient => Ok(T::default()),
            Some(error) => Err(error.clone()),
        }
    }
}

impl State for Sparse<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.read(StateKey::Account(address), || self.state.account(address))
    }

    fn base_nonce(&self, _: Address) -> Result<u64, StateError> {
        Ok(0)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.read(StateKey::Slot(address, slot), || {
            self.state.storage(address, slot)
        })
    }

    fn block_hash(&self, _: u64) -> Result<B256, StateError> {
        Ok(B256::ZERO)
    }
}

/// A viewpoint's state, on a thread that may block.
struct Looker<'a>(&'a StateView, Fork, HashMap<StateKey, StateError>);

impl Looker<'_> {
    /// What `work` gives. It may first run on placeholders.
    fn run<T>(
        &mut self,
        is_lenient: bool,
        work: impl Fn(&Rules, &dyn State) -> T,
    ) -> Result<T, StateError> {
        let Self(viewpoint, fork, absent) = self;
        loop {
            match fork.run(|state| {
                work(
                    &viewpoint.rules,
                    &Sparse {
                        state,
                        absent,
                        is_lenient,
                    },
                )
            }) {
                Err(ref error @ StateError::Unavailable { key, ref cause })
                    if cause.is_absent_state()
                        && key != StateKey::Account(viewpoint.contract)
                        && absent.len() < MAX_ABSENT_VALUES
                        && absent.insert(key, error.clone()).is_none() => {}
                outcome => return outcome,
            }
        }
    }
}

impl StateView {
    async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Looker<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        let own = self.clone();
        let looking = move || {
            work(&mut Looker(
                &own,
                Fork::after(own.history.clone(), own.after),
                HashMap::new(),
            ))
        };
        spawn_blocking(looking)
            .await
            .unwrap_or(Err(StateError::Abandoned))
    }

    /// What `work` gives on this state. What the node does not have is an error to `work` alone.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Rules, &dyn State) -> T + Send + 'static,
    ) -> Result<T, InspectError> {
        self.look(|looker| looker.run(false, work))
            .await
            .map_err(InspectError::new)
    }

    /// It stops early if the contract has the `known` code.
    async fn inspect(self, known: Option<Inspected>) -> Result<Option<Inspected>, StateError> {
        let viewpoint = self.clone();
        let contract = self.contract;
        let work = move |looker: &mut Looker<'_>| {
            let locate =
                |rules: &Rules, state: &dyn State| Deployment::locate(rules, state, contract);
            let Some(located) = looker.run(true, locate)?? else {
                return Ok(None);
            };
            // An implementation that is only taken to be empty would leave the contract with too few checks.
            if let Some(absent) = looker.2.values().next().filter(|_| {
                located
                    .codes
                    .get(1)
                    .is_some_and(|(_, code)| code.is_empty())
            }) {
                return Err(absent.clone());
            }
            if let Some(known) = known.filter(|known| known.deployment.codes == located.codes) {
                return Ok(Some(known));
            }
            let code = located.bytecode();
            let token = looker.run(true, |rules, state| located.token_kind(&code, rules, state))?;
            let named = looker.run(false, |rules, state| {
                Deployment::named(rules, state, contract)
            })?;
            let deployment = Deployment {
                codes: located.codes,
                proxy: located.proxy,
                token,
                ..named
            };
            Ok(Some(Inspected {
                deployment,
                code,
                viewpoint,
                earlier: None,
            }))
        };
        self.look(work).await
    }
}

/// Looks at contracts as they are at the end of some blocks.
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

    /// The contract at this address, as the last block leaves it or else as that or the first finds it.
    pub async fn inspect(&self, contract: Address) -> Result<Option<Inspected>, InspectError> {
        let (first, last) = self.blocks.clone().into_inner();
        self.inspect_at(
            contract,
            vec![(last, true), (last, false), (first, false)],
            None,
        )
        .await
    }

    /// The same with what it was at the start.
    pub async fn with_its_start(&self, end: Inspected) -> Result<Inspected, InspectError> {
        let first = *self.blocks.start();
        let contract = end.deployment.address();
        let mut start = match self
            .inspect_at(contract, vec![(first, false), (first, true)], Some(&end))
            .await
        {
            // If only what each block reads is there, a contract is absent until it is used.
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

    /// The contract after or before the first of these blocks that shows it. A recording keeps which that was, so any
    /// part of its range can be replayed.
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
            match (StateView {
                history: self.history.clone(),
                contract,
                rules,
                after,
            })
            .inspect(end.cloned())
            .await
            {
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
