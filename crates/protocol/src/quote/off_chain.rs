//! The state that a quote may see: what is indexed, what the test lists, and what entry points reach.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_evm::{
    EmptyState, Execution, LocalTransaction, State, StateError, account_info,
    revm::state::AccountInfo,
};

use crate::{chain::Chain, indexed::Indexed, report::Fault};

pub(crate) struct OffChain<'a> {
    pub(super) indexed: &'a Indexed,
    /// Listed accounts are as they were at the first block, with what was indexed since on top.
    first: &'a Chain,
    pub(super) last: &'a Chain,
    listed: &'a [Address],
    reached: BTreeSet<Address>,
}

impl<'a> OffChain<'a> {
    /// Traces the entry points at the last block.
    pub(crate) fn new(
        indexed: &'a Indexed,
        first: &'a Chain,
        last: &'a Chain,
        listed: &'a [Address],
    ) -> Result<Self, Fault> {
        let reached = last.settle(|state| {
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
    pub(super) fn refuse_strangers(
        &self,
        run: &Execution,
        placed: &BTreeSet<Address>,
    ) -> Result<(), Fault> {
        let is_precompile = |address: &Address| address[..18] == [0; 18] && address[18] < 2;
        let strangers = run.changes.iter().filter(|(address, account)| {
            !(account.is_created()
                || is_precompile(address)
                || placed.contains(*address)
                || self.knows(**address))
        });
        // Of several, the first that was called: the others may follow from its empty answer.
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
        if let Some(address) = strangers.map(|(address, _)| address).min_by_key(order) {
            return Err(Fault::failed(format!(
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

    /// What `work` gives on it. Accounts that it does not know read as absent.
    pub(super) fn settle<T>(&self, mut work: impl FnMut(&dyn State) -> T) -> Result<T, Fault> {
        self.first.settle(|first| {
            self.last.settle(|last| {
                work(&View {
                    off_chain: self,
                    first,
                    last,
                })
            })
        })?
    }
}

struct View<'a> {
    off_chain: &'a OffChain<'a>,
    first: &'a dyn State,
    last: &'a dyn State,
}

impl View<'_> {
    /// What the indexed changes of an account lie on, and whether they apply.
    fn below(&self, address: Address) -> (&dyn State, bool) {
        match self.off_chain {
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
        let indexed = self.off_chain.indexed;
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
        self.off_chain
            .indexed
            .slot(address, slot)
            .filter(|_| is_indexed)
            .map_or_else(|| below.storage(address, slot), Ok)
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.last.block_hash(number)
    }
}
