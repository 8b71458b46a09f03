//! Reading a contract at one block, from a node that may have only part of the state.

use std::{collections::HashMap, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_checks::Deployment;
use chaintape_evm::{Fork, Rules, State, StateError, revm::state::AccountInfo};
use chaintape_history::{BlockId, History, StateKey};
use tokio::task::spawn_blocking;

use super::{InspectError, Inspected};

/// The most values that may be missing. A node that has only the state that its blocks read lacks a
/// few of any contract.
const MAX_ABSENT_VALUES: usize = 200;

/// The state at the start or the end of one block, in which a contract was inspected.
#[derive(Debug, Clone)]
pub struct StateView {
    pub(super) history: History,
    pub(super) contract: Address,
    pub(super) rules: Arc<Rules>,
    pub(super) after: BlockId,
}

/// A state that does not ask again for values that the node is known to lack.
struct PartialState<'a> {
    state: &'a dyn State,
    absent: &'a HashMap<StateKey, StateError>,
    /// Whether a missing value reads as empty instead of failing. That may decide which checks run,
    /// but never a verdict or a name.
    is_lenient: bool,
}

impl PartialState<'_> {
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

impl State for PartialState<'_> {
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

/// Reads the state of a [`StateView`], on a thread that may block.
struct StateReader<'a> {
    view: &'a StateView,
    fork: Fork,
    /// The values that the node has said it lacks.
    absent: HashMap<StateKey, StateError>,
}

impl StateReader<'_> {
    /// Runs `work`, again each time that the node turns out to lack a value. `work` may first run
    /// on placeholders, so it must have no side effects.
    fn run<T>(
        &mut self,
        is_lenient: bool,
        work: impl Fn(&Rules, &dyn State) -> T,
    ) -> Result<T, StateError> {
        let Self { view, fork, absent } = self;
        loop {
            match fork.run(|state| {
                work(
                    &view.rules,
                    &PartialState {
                        state,
                        absent,
                        is_lenient,
                    },
                )
            }) {
                Err(ref error @ StateError::Unavailable { key, ref cause })
                    if cause.is_absent_state()
                        && key != StateKey::Account(view.contract)
                        && absent.len() < MAX_ABSENT_VALUES
                        && absent.insert(key, error.clone()).is_none() => {}
                outcome => return outcome,
            }
        }
    }
}

impl StateView {
    async fn with_reader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut StateReader<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        let view = self.clone();
        let reading = move || {
            work(&mut StateReader {
                view: &view,
                fork: Fork::after(view.history.clone(), view.after),
                absent: HashMap::new(),
            })
        };
        spawn_blocking(reading)
            .await
            .unwrap_or(Err(StateError::Abandoned))
    }

    /// Runs `work` on this state. A value that the node lacks is an error to `work`, and does not
    /// fail this call.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Rules, &dyn State) -> T + Send + 'static,
    ) -> Result<T, InspectError> {
        self.with_reader(|reader| reader.run(false, work))
            .await
            .map_err(InspectError::new)
    }

    /// Inspects the contract. `None` if it has no code here. If its code is that of `known`, the
    /// rest is skipped and `known` is returned.
    pub(super) async fn inspect(
        self,
        known: Option<Inspected>,
    ) -> Result<Option<Inspected>, StateError> {
        let view = self.clone();
        let contract = self.contract;
        let work = move |reader: &mut StateReader<'_>| {
            let locate =
                |rules: &Rules, state: &dyn State| Deployment::locate(rules, state, contract);
            let Some(located) = reader.run(true, locate)?? else {
                return Ok(None);
            };
            // If an implementation's code were taken to be empty only because the node lacks it,
            // the contract would get too few checks.
            if let Some(absent) = reader.absent.values().next().filter(|_| {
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
            let token = reader.run(true, |rules, state| located.token_kind(&code, rules, state))?;
            let named = reader.run(false, |rules, state| {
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
                state_view: view,
                earlier: None,
            }))
        };
        self.with_reader(work).await
    }
}
