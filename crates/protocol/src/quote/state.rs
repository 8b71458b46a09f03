//! The state that a quote may see: what is indexed, what the test lists, and what entry points
//! reach.
//!
//! An indexed contract has only its indexed code and storage. An account in `initialized_accounts`
//! has its real state at the first block, with the indexed changes on top. A contract that an entry
//! point reaches has its real state at the last block. Touching any other account fails the quote,
//! since it would fail in production too.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_evm::{
    EmptyState, Execution, LocalTransaction, State, StateError, account_info,
    revm::state::AccountInfo,
};

use crate::{chain::ForkedChain, indexed::Indexed, report::StageError};

pub(crate) struct QuoteState<'a> {
    pub(super) indexed: &'a Indexed,
    /// The chain at the first block, which listed accounts are read from.
    first: &'a ForkedChain,
    pub(super) last: &'a ForkedChain,
    listed: &'a [Address],
    reached: BTreeSet<Address>,
}

impl<'a> QuoteState<'a> {
    /// Builds the state, running the entry points at the last block to learn which contracts they
    /// reach.
    pub(crate) fn new(
        indexed: &'a Indexed,
        first: &'a ForkedChain,
        last: &'a ForkedChain,
        listed: &'a [Address],
    ) -> Result<Self, StageError> {
        let reached = last.with_state(|state| {
            let runs = indexed.entry_points().filter_map(|(from, to, data)| {
                LocalTransaction::call(from, to, data)
                    .run(&last.rules, state, false)
                    .ok()
            });
            runs.flat_map(|run| run.changes)
                .filter(|(_, account)| !account.info.is_empty_code_hash())
                .map(|(address, _)| address)
                .collect()
        })?;
        Ok(Self {
            indexed,
            first,
            last,
            listed,
            reached,
        })
    }

    /// Fails if a call has touched an account that is neither known nor `placed` there for the quote.
    pub(super) fn refuse_unknown_accounts(
        &self,
        run: &Execution,
        placed: &BTreeSet<Address>,
    ) -> Result<(), StageError> {
        let is_precompile = |address: &Address| address[..18] == [0; 18] && address[18] < 2;
        let unknown = run.changes.iter().filter(|(address, account)| {
            !(account.is_created()
                || is_precompile(address)
                || placed.contains(*address)
                || self.knows(**address))
        });
        // The account that was called first is reported, as the others may follow from its empty
        // answer.
        let order = |address: &&Address| {
            (
                run.calls
                    .frames()
                    .iter()
                    .position(|frame| frame.to == **address)
                    .unwrap_or(usize::MAX),
                **address,
            )
        };
        if let Some(address) = unknown.map(|(address, _)| address).min_by_key(order) {
            return Err(StageError::failed(format!(
                "account not initialised: {address:#x}. Either the package must index this contract, or, if it was \
                 created before the first block, add it to `initialized_accounts`"
            )));
        }
        Ok(())
    }

    fn knows(&self, address: Address) -> bool {
        self.listed.contains(&address)
            || self.indexed.code(address).is_some()
            || self.reached.contains(&address)
    }

    /// Runs `work` on this state, in which unknown accounts read as absent. `work` must have no
    /// side effects.
    pub(super) fn with_state<T>(
        &self,
        mut work: impl FnMut(&dyn State) -> T,
    ) -> Result<T, StageError> {
        self.first.with_state(|first| {
            self.last.with_state(|last| {
                work(&View {
                    quote_state: self,
                    first,
                    last,
                })
            })
        })?
    }
}

struct View<'a> {
    quote_state: &'a QuoteState<'a>,
    first: &'a dyn State,
    last: &'a dyn State,
}

impl View<'_> {
    /// Returns the state that an account is read from, and whether indexed changes apply on top of
    /// it.
    fn below(&self, address: Address) -> (&dyn State, bool) {
        match self.quote_state {
            // An account that an entry point reaches is kept up to date, listed or not.
            own if own.listed.contains(&address) => (
                if own.reached.contains(&address) {
                    self.last
                } else {
                    self.first
                },
                true,
            ),
            own if own.indexed.code(address).is_some() => (&EmptyState, true),
            own if own.reached.contains(&address) => (self.last, false),
            _ => (&EmptyState, false),
        }
    }
}

impl State for View<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.below(address).0.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let (below, is_indexed) = self.below(address);
        let indexed = self.quote_state.indexed;
        let account = below.account(address)?;
        if !is_indexed {
            return Ok(account);
        }
        let AccountInfo {
            balance,
            nonce,
            code,
            ..
        } = account.unwrap_or_default();
        let code = indexed
            .code(address)
            .map(Bytes::copy_from_slice)
            .or(code.map(|code| code.original_bytes()))
            .unwrap_or_default();
        Ok(account_info(
            indexed.ether(address).unwrap_or(balance),
            nonce,
            code,
        ))
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        let (below, is_indexed) = self.below(address);
        self.quote_state
            .indexed
            .slot(address, slot)
            .filter(|_| is_indexed)
            .map_or_else(|| below.storage(address, slot), Ok)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.last.block_hash(number)
    }
}
