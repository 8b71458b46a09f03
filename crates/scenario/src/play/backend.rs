//! The chain that a scenario starts from: an empty one, or a fork.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use alloy_primitives::{Address, B256, U64, U256, map::AddressMap};
use chaintape_evm::{
    ChainProfile, EmptyState, Fork, NextTransaction, ReplayOptions, Rules, State, StateError,
    revm::state::AccountInfo,
};
use chaintape_history::{Header, History, Receipt, Transaction, TransferList};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    Stop,
    model::{Bindings, ForkPoint},
};

const FRESH_CHAIN_ID: u64 = 31_337;
const FRESH_TIME: u64 = 1_750_000_000;
const BLOCK_SECONDS: u64 = 12;

/// The state below all of a scenario's changes, with the rules of its chain.
pub(crate) struct Backend {
    pub(crate) profile: Arc<dyn ChainProfile>,
    /// The rules of the block that the first step runs in.
    pub(crate) rules: Rules,
    fork: Option<Fork>,
    /// The transaction that the fork stops before.
    pub(crate) original: Option<(Transaction, Receipt)>,
    /// On a fork: the history, the block number and index of the first transaction that the fork
    /// leaves out, and that block's hash.
    start: Option<(History, (u64, usize), B256)>,
    past_holders: PastHolders,
    pub(super) cancel: CancellationToken,
}

/// A cache of who held each token before the fork, and the token that last missed it.
#[derive(Default)]
struct PastHolders {
    known: RefCell<AddressMap<Vec<Address>>>,
    wanted: Cell<Option<Address>>,
}

impl Backend {
    /// Creates a fork if there is a fork point, and else an empty chain. It blocks on the network.
    pub(crate) fn new(
        bindings: &Bindings,
        fork: Option<ForkPoint>,
        history: Option<History>,
        cancel: CancellationToken,
    ) -> Result<Self, Stop> {
        let Some(point) = fork else {
            return Self::fresh(bindings, cancel);
        };
        let history =
            history.ok_or_else(|| Stop::incomplete("a fork needs a node or a cassette"))?;
        let options = ReplayOptions {
            hardfork: bindings.hardfork,
            chain_id: bindings.chain_id,
            ..ReplayOptions::default()
        };
        match point {
            ForkPoint::After(number) => {
                let (profile, header) = Handle::current()
                    .block_on(Fork::point(&history, number, &options))
                    .map_err(Stop::incomplete)?;
                let fork = Some(Fork::after(history.clone(), header.id()));
                let timestamp = bindings
                    .time
                    .unwrap_or(header.timestamp.saturating_add(BLOCK_SECONDS));
                let rules = profile
                    .rules(&Header {
                        number: number.saturating_add(1),
                        timestamp,
                        ..header
                    })
                    .map_err(Stop::incomplete)?;
                Ok(Self {
                    profile,
                    rules,
                    fork,
                    original: None,
                    start: Some((history, (number, usize::MAX), header.hash)),
                    past_holders: PastHolders::default(),
                    cancel,
                })
            }
            ForkPoint::Before(hash) => {
                let forked =
                    Handle::current().block_on(Fork::before(history.clone(), hash, &options));
                let (
                    fork,
                    NextTransaction {
                        profile,
                        rules,
                        block,
                        index,
                    },
                ) = forked.map_err(|gap| {
                    Stop::incomplete(format!("the state before {hash} is unknown: {gap}"))
                })?;
                let original = block.transactions.get(index).cloned();
                let start = Some((history, (block.header.number, index), block.header.hash));
                Ok(Self {
                    profile,
                    rules,
                    fork: Some(fork),
                    original,
                    start,
                    past_holders: PastHolders::default(),
                    cancel,
                })
            }
        }
    }

    fn fresh(bindings: &Bindings, cancel: CancellationToken) -> Result<Self, Stop> {
        let header = Header {
            number: 1,
            timestamp: bindings.time.unwrap_or(FRESH_TIME),
            miner: Address::repeat_byte(0xcb),
            gas_limit: chaintape_evm::LOCAL_GAS,
            difficulty: Some(U256::ZERO),
            mix_hash: Some(B256::ZERO),
            base_fee_per_gas: Some(U64::ZERO),
            excess_blob_gas: Some(U64::ZERO),
            parent_beacon_block_root: Some(B256::ZERO),
            slot_number: Some(U64::ZERO),
            ..Header::default()
        };
        let hardfork = bindings.hardfork.or("osaka".parse().ok());
        let profile = Arc::new(chaintape_evm::Ethereum::new(
            bindings.chain_id.unwrap_or(FRESH_CHAIN_ID),
            hardfork,
        ));
        Ok(Self {
            rules: profile.rules(&header).map_err(Stop::incomplete)?,
            profile,
            fork: None,
            start: None,
            original: None,
            past_holders: PastHolders::default(),
            cancel,
        })
    }

    /// Returns the mined transfers of `token` from or to `holder` in the last `seconds` before the
    /// fork. They are renumbered to sort before the transfers of any step.
    pub(super) fn transfers(
        &self,
        token: Address,
        holder: Address,
        seconds: u64,
    ) -> Result<TransferList, Stop> {
        let Some((history, start, hash)) = self.start.as_ref().filter(|_| seconds > 0) else {
            return Ok(TransferList::default());
        };
        // A token that the bindings deploy has no past.
        if self
            .with_state(|state| state.account(token))??
            .is_none_or(|account| account.is_empty_code_hash())
        {
            return Ok(TransferList::default());
        }
        let fetch = history.transfers(token, holder, start.0..=start.0, Some(*hash), seconds);
        let mut list = Handle::current()
            .block_on(fetch)
            .map_err(Stop::incomplete)?;
        let now: u64 = self.rules.block.timestamp.saturating_to();
        list.transfers
            .retain(|past| (past.block, past.transaction) < *start && past.timestamp <= now);
        list.transfers
            .iter_mut()
            .for_each(|past| (past.block, past.transaction) = (0, 0));
        Ok(list)
    }

    /// Runs `work` on the backend's state. On a fork it may first run on placeholders, while
    /// missing state is fetched, so it must have no side effects.
    pub(crate) fn with_state<T>(
        &self,
        mut work: impl FnMut(&dyn State) -> T,
    ) -> Result<T, StateError> {
        let Some(fork) = &self.fork else {
            return Ok(work(&EmptyState));
        };
        loop {
            let outcome = fork.run(|past| {
                work(&Forked {
                    past,
                    first_block: self.rules.block.number.saturating_to(),
                })
            });
            let Some(token) = self.past_holders.wanted.take() else {
                return outcome;
            };
            self.past_holders
                .known
                .borrow_mut()
                .insert(token, fork.holders(&self.rules, token)?);
        }
    }

    /// Returns who has held `token` before the first step. If the holders are not cached yet this
    /// fails, and [`with_state`](Self::with_state) lists them and runs its work again.
    pub(super) fn holders(&self, token: Address) -> Result<Vec<Address>, String> {
        let known = self
            .past_holders
            .known
            .borrow()
            .get(&token)
            .cloned()
            .or(self.fork.is_none().then(Vec::new));
        known.ok_or_else(|| {
            self.past_holders.wanted.set(Some(token));
            "its holders are not listed yet".into()
        })
    }
}

/// A fork's state, which hides the hashes of the real chain's blocks after the fork point.
struct Forked<'a> {
    past: &'a dyn State,
    first_block: u64,
}

impl State for Forked<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.past.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        self.past.account(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        self.past.storage(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        if number < self.first_block {
            self.past.block_hash(number)
        } else {
            EmptyState.block_hash(number)
        }
    }
}
