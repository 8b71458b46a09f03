//! Saves one transaction with the state that it reads, so that it can run again without a node.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alloy_primitives::{Address, B256, Bytes, Log, U256};
use chaintape_core::Span;
use chaintape_evm::{
    CallTree, Executed, Execution, Frame, FrameKind, Gap, Location, Recorder, ReplayOptions,
    Replayer, Rules, State, StateError, TxInspector, real_nonce,
};
use chaintape_history::{History, Transaction};
use futures::StreamExt;

use crate::{Overrides, UpgradeError, patch::StateDiff};

/// This many of a contract's first slots are saved even if unread, since a patch that is yet to be
/// written is likely to read some, such as the owner.
const FIRST_SLOTS: u64 = 32;

/// A transaction, with the state that it reads.
#[derive(Debug, Clone)]
pub struct Repro {
    /// The transaction.
    pub transaction: Transaction,
    /// The environment and the hardfork of its block.
    pub rules: Rules,
    /// The accounts as the top-level call finds them: with the gas paid for, and EIP-7702
    /// delegations set.
    pub accounts: BTreeMap<Address, SavedAccount>,
    /// The hashes of earlier blocks that it reads.
    pub block_hashes: BTreeMap<u64, B256>,
    /// The gas that the top-level call gets.
    pub gas: u64,
}

/// The parts of an account that a transaction reads.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct SavedAccount {
    pub balance: U256,
    /// The nonce, which is saved only if the account creates a contract.
    pub nonce: Option<u64>,
    pub code: Bytes,
    pub storage: BTreeMap<U256, U256>,
}

/// The reason why a transaction cannot be saved.
#[derive(Debug, thiserror::Error)]
pub enum ReproError {
    /// The transaction reverted on chain, so there is nothing for a patch to stop.
    #[error("the transaction has reverted on chain, so a test that it reverts would say nothing")]
    Reverted,
    /// The patch is for a contract that the transaction never runs.
    #[error("the transaction never runs the code at {0:#x}; for a proxy, name its implementation")]
    NotRun(Address),
    /// The transaction could not be replayed, or not with the patch.
    #[error("{0}")]
    Incomplete(String),
}

impl<E: Into<UpgradeError>> From<E> for ReproError {
    fn from(error: E) -> Self {
        Self::Incomplete(error.into().to_string())
    }
}

/// An inspector that runs a transaction with and without the patch, and saves what both runs read.
struct ReproInspector(Overrides);

impl ReproInspector {
    fn save(&self, tx: &Executed<'_>) -> Result<Repro, ReproError> {
        let calls = &tx.execution.calls;
        let recorder = Recorder::new(tx.before);
        let (Some(first), Some(journal)) = (
            calls
                .frames()
                .first()
                .filter(|_| tx.execution.result.is_success()),
            &tx.execution.journal,
        ) else {
            return Err(ReproError::Reverted);
        };
        if let Some(idle) = self
            .0
            .addresses()
            .next()
            .filter(|_| !self.0.addresses().any(|address| calls.runs(address)))
        {
            return Err(ReproError::NotRun(idle));
        }
        let precompiles = tx
            .rules
            .extension
            .as_ref()
            .map(|chain| chain.warm_addresses())
            .unwrap_or_default();
        if let Some(Frame { to, .. }) = calls
            .frames()
            .iter()
            .find(|frame| precompiles.contains(&frame.to))
        {
            return Err(ReproError::Incomplete(format!(
                "it calls this chain's precompile {to:#x}, which Forge lacks"
            )));
        }
        // Both runs read through the recorder, which notes what they load.
        let creators = RefCell::new(BTreeSet::new());
        let note_creators = |run: &Execution| {
            let creations = run
                .calls
                .frames()
                .iter()
                .filter(|frame| frame.kind == FrameKind::Create);
            creators
                .borrow_mut()
                .extend(creations.map(|frame| frame.caller));
        };
        note_creators(&Execution::of(
            tx.profile,
            tx.rules,
            &recorder,
            tx.transaction,
            &|_| false,
        )?);
        self.0.apply(
            &StateDiff::default(),
            &Executed {
                before: &recorder,
                ..*tx
            },
            |patched, _| note_creators(patched.execution),
        )?;
        let is_patched = |frame: &&Frame| {
            self.0
                .addresses()
                .any(|own| own == frame.delegate.unwrap_or(frame.to))
        };
        let may_be = |frame: &&Frame| {
            self.0.is_empty() && frame.kind == FrameKind::Call && !frame.code.is_empty()
        };
        let patched = calls
            .frames()
            .iter()
            .filter(|frame| is_patched(frame) || may_be(frame));
        for account in BTreeSet::from_iter(patched.map(|frame| frame.storage_address)) {
            // A cassette may lack these slots, and then they are left out.
            (0..FIRST_SLOTS).for_each(|slot| drop(recorder.storage(account, U256::from(slot))));
        }
        let start = journal.snapshot(first.start.journal, tx.before);
        let mut accounts = BTreeMap::<_, SavedAccount>::new();
        let mut block_hashes = BTreeMap::new();
        for (location, word) in recorder.finish().0.0 {
            match location {
                Location::Slot(address, slot) => drop(
                    accounts
                        .entry(address)
                        .or_default()
                        .storage
                        .insert(slot, word),
                ),
                Location::BlockHash(number) => drop(block_hashes.insert(number, word.into())),
                Location::Balance(address) | Location::Code(address) | Location::Nonce(address) => {
                    _ = accounts.entry(address).or_default();
                }
            }
        }
        for (&address, saved) in &mut accounts {
            let account = start.account(address)?.unwrap_or_default();
            saved.balance = account.balance;
            saved.code = account.code.unwrap_or_default().original_bytes();
            saved.nonce = creators
                .borrow()
                .contains(&address)
                .then(|| nonce_of(tx, address))
                .transpose()?;
        }
        Ok(Repro {
            transaction: tx.transaction.clone(),
            rules: tx.rules.clone(),
            accounts,
            block_hashes,
            gas: first.gas,
        })
    }
}

/// The nonce of an account as the top-level call finds it.
fn nonce_of(tx: &Executed<'_>, address: Address) -> Result<u64, StateError> {
    match tx
        .transaction
        .nonce
        .filter(|_| address == tx.transaction.from)
    {
        Some(nonce) => Ok(nonce
            .to::<u64>()
            .saturating_add(tx.transaction.to.is_some().into())),
        None => real_nonce(
            tx.before,
            address,
            tx.before
                .account(address)?
                .map_or(0, |account| account.nonce),
        ),
    }
}

impl TxInspector for ReproInspector {
    type Finding = Result<Repro, ReproError>;

    fn wants_journal(&self, _: &CallTree, _: &[Log]) -> bool {
        true
    }

    fn inspect(&self, tx: &Executed<'_>) -> Self::Finding {
        self.save(tx)
    }
}

/// Verifies a transaction, and saves what it reads, both as it was and with the `overrides`.
pub async fn repro(
    history: History,
    hash: B256,
    overrides: Overrides,
    options: &ReplayOptions,
) -> Result<Repro, ReproError> {
    let incomplete = |gap: Gap| ReproError::Incomplete(gap.to_string());
    let replayer = Replayer::plan(history, &Span::Transaction(hash), options)
        .await
        .map_err(|coverage| incomplete(coverage.first_gap()))?;
    let mut saved = None;
    for result in replayer
        .stream(Arc::new(ReproInspector(overrides)))
        .collect::<Vec<_>>()
        .await
    {
        saved = result
            .map_err(|unverified| incomplete(unverified.gap))?
            .into_findings()
            .1
            .pop();
    }
    saved.unwrap_or_else(|| Err(ReproError::Incomplete("it was not replayed".into())))
}
