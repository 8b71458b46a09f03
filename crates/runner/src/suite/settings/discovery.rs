//! Finds the ABIs and standards of a run's contracts, so that users need name no ABI and no check.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use alloy_primitives::{Address, map::AddressMap};
use chaintape_backtest::{ContractInspector, InspectError, Inspected, ReplayOptions};
use chaintape_checks::{EvalContext, Expression, Value};
use chaintape_contracts::{Interface, artifacts_of};
use chaintape_core::{Span, Transport};
use chaintape_fetchers::Provider;
use chaintape_history::{History, UnresolvedRange};
use parking_lot::Mutex;

use crate::TestError;

/// Why a backtest or a suggestion cannot start.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// A setting, or a file that one names, is wrong.
    #[error("{0}")]
    Input(Box<dyn std::error::Error + Send + Sync>),
    /// A check uses a name that no ABI has, and looking the contract up failed.
    #[error("{0}\nThe contract could not be looked up either: {1}")]
    Unresolved(Box<dyn std::error::Error + Send + Sync>, Box<Self>),
    /// The range cannot be resolved to block numbers.
    #[error(transparent)]
    Range(#[from] UnresolvedRange),
    /// The node or the cassette did not answer what identifies a contract.
    #[error("cannot tell what the contract is: {0}")]
    Inspect(#[from] InspectError),
    /// The explorer has failed.
    #[error("cannot ask {0} about {1:#x}: {2}")]
    Explorer(Provider, Address, String),
    /// The target has no code.
    #[error(
        "nothing to check: {0:#x} has no code at the end of the range; check the address, the range and the chain"
    )]
    NoCode(Address),
    /// No standard check fits a contract.
    #[error(
        "nothing to check: {0:#x} is of no kind that has standard checks; give a check, or let `chaintape suggest` learn some from its history"
    )]
    NothingFits(Address),
}

impl SetupError {
    pub(super) fn input(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Input(error.into())
    }
}

/// Where contracts are looked up.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// The history of the chain.
    pub history: History,
    /// The explorer, if the user has named one.
    pub explorer: Option<AbiService>,
}

/// An explorer or Sourcify, which is asked about each contract once. Clones share the answers.
#[derive(Debug, Clone)]
pub struct AbiService {
    pub(crate) provider: Provider,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) answers: Arc<Mutex<AddressMap<Option<Interface>>>>,
}

impl AbiService {
    /// Fetches a contract's interface. A contract that is verified without a readable ABI counts as
    /// unknown.
    pub async fn interface(
        &self,
        chain_id: u64,
        address: Address,
    ) -> Result<Option<Interface>, SetupError> {
        if let Some(known) = self.answers.lock().get(&address) {
            return Ok(known.clone());
        }
        let text = self
            .provider
            .contract(self.transport.clone(), chain_id, address)
            .await;
        let text =
            text.map_err(|error| SetupError::Explorer(self.provider, address, error.to_string()))?;
        let interface = text.and_then(|text| Interface::parse(&text).ok());
        self.answers.lock().insert(address, interface.clone());
        Ok(interface)
    }
}

/// Everything that was found out about one contract.
#[derive(Debug)]
pub(super) struct KnownContract {
    pub(super) inspected: Inspected,
    /// The interface of each of its codes that an artifact or the explorer has.
    pub(super) published: Vec<Interface>,
}

/// The contracts that have been looked up. `None` for an address that has no code.
pub(super) type KnownContracts = BTreeMap<Address, Option<KnownContract>>;

impl KnownContract {
    /// Merges the published interfaces. If a code has none, what the bytecode shows fills the gaps.
    pub(super) fn interface(&self) -> Interface {
        let is_whole = self.published.len() == self.inspected.deployment.codes.len();
        let mut all = self
            .published
            .iter()
            .cloned()
            .fold(Interface::default(), |mut all, own| {
                all.extend(own);
                all
            });
        if !is_whole {
            all.fill_in((&self.inspected.code).into());
        }
        all
    }
}

/// Looks up contracts on the chain, among the project's artifacts and at the explorer.
pub(super) struct Discovery<'a> {
    lookup: &'a Lookup,
    inspector: ContractInspector,
    folder: &'a Path,
    artifacts: Option<&'a Path>,
    pub(super) known: KnownContracts,
}

impl<'a> Discovery<'a> {
    pub(super) async fn start(
        lookup: &'a Lookup,
        (span, options): (&Span, &ReplayOptions),
        (folder, artifacts): (&'a Path, Option<&'a Path>),
    ) -> Result<Self, SetupError> {
        let inspector = ContractInspector::new(lookup.history.clone(), span, options).await?;
        Ok(Self {
            lookup,
            inspector,
            folder,
            artifacts,
            known: KnownContracts::new(),
        })
    }

    async fn published(
        &self,
        address: Address,
        artifact: Option<PathBuf>,
    ) -> Result<Option<Interface>, SetupError> {
        match (artifact, &self.lookup.explorer) {
            (None, Some(explorer)) => explorer.interface(self.inspector.chain_id, address).await,
            (artifact, _) => artifact
                .map(|path| Interface::load(&path))
                .transpose()
                .map_err(SetupError::input),
        }
    }

    /// Looks up a contract, and returns whether it is a new one.
    pub(super) async fn look_up(&mut self, address: Address) -> Result<bool, SetupError> {
        if self.known.contains_key(&address) {
            return Ok(false);
        }
        let mut known = self
            .inspector
            .inspect(address)
            .await?
            .map(|inspected| KnownContract {
                inspected,
                published: Vec::new(),
            });
        if let Some(KnownContract {
            inspected,
            published,
        }) = &mut known
        {
            let (addresses, codes): (Vec<_>, Vec<_>) =
                inspected.deployment.codes.iter().cloned().unzip();
            let artifacts =
                artifacts_of(&codes, self.folder, self.artifacts).map_err(SetupError::input)?;
            for (address, artifact) in addresses.into_iter().zip(artifacts) {
                published.extend(self.published(address, artifact).await?);
            }
        }
        Ok(self.known.entry(address).or_insert(known).is_some())
    }

    /// Looks up a contract at both ends of the range.
    pub(super) async fn look_up_at_both_ends(
        &mut self,
        address: Address,
    ) -> Result<(), SetupError> {
        self.look_up(address).await?;
        if let Some(Some(known)) = self.known.get_mut(&address) {
            known.inspected = self
                .inspector
                .with_its_start(known.inspected.clone())
                .await?;
        }
        Ok(())
    }

    /// Looks up the contract that an expression such as `oracle()` gives.
    pub(super) async fn look_up_expression(
        &mut self,
        contract: Expression,
        targets: &[Address],
    ) -> Result<bool, SetupError> {
        if let Some(address) = contract.address() {
            return self.look_up(address).await;
        }
        let Some(&first) = contract.meaning().2.first().or(targets.first()) else {
            return Ok(false);
        };
        let is_new = self.look_up(first).await?;
        let Some(Some(known)) = self.known.get(&first) else {
            return Ok(is_new);
        };
        match known
            .inspected
            .state_view
            .run(move |rules, state| contract.evaluate(&EvalContext::still(rules, state)))
            .await?
        {
            Ok(Value::Address(address)) => Ok(self.look_up(address).await? || is_new),
            _ => Ok(is_new),
        }
    }
}

impl From<SetupError> for TestError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::NoCode(_) | SetupError::NothingFits(_) => {
                Self::NothingChecked(error.to_string())
            }
            SetupError::Range(UnresolvedRange::History(_))
            | SetupError::Inspect(_)
            | SetupError::Explorer(..) => Self::incomplete(error),
            SetupError::Input(_) | SetupError::Unresolved(..) | SetupError::Range(_) => {
                Self::input(error)
            }
        }
    }
}
