//! The balance audit: comparing the balances after a replayed block with the node's.
//!
//! No receipt shows where fees go, so a chain with unknown fee rules could match every receipt and
//! still leave wrong state. The audit therefore reads from the node the balances of the fee
//! recipient, of the accounts whose balance the last transaction changed, and of the senders. The
//! profile decides whether withdrawals or rewards explain a difference.
//!
//! On a chain with built-in rules, and on a dev node, a few accounts of one block are compared per
//! run. On any other chain every block is. A dev node's senders are often funded by hand between
//! blocks, so there only a difference for the fee recipient counts.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use alloy_primitives::{Address, U256, map::AddressMap};
use chaintape_history::{Need, Read, SegmentBlock, StateKey, StateValue};
use revm::state::EvmState;

use super::{
    audit::is_dev_node,
    block::{BlockReplay, ReplayError},
    inspector::Replayed,
    segment::Engine,
};
use crate::{Provenance, Rules};

/// The most accounts that are compared when only one block is. Without bulk reads, each costs a call.
const MAX_ACCOUNTS: usize = 4;

/// The balances after a block's transactions.
#[derive(Debug, Clone, Default)]
pub(super) struct Balances {
    left: AddressMap<U256>,
    senders: Vec<Address>,
    /// The accounts whose balance the last transaction changed. They include whoever receives the
    /// chain's fees.
    last_paid: Vec<Address>,
}

/// Why a replay's fee accounting cannot be trusted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum BalanceError {
    #[error(
        "block {block} matches its receipts, but leaves {account:#x} with {left} wei where the node has {end}; so this \
         chain has fees or rewards that are not modelled, or the node is wrong, and no replay can be trusted"
    )]
    Differs {
        block: u64,
        account: Address,
        left: U256,
        end: U256,
    },
    #[error(
        "this chain's rules are not known, and the balances that its blocks leave cannot be compared with the node's: \
         {0}; give --genesis FILE"
    )]
    Unknown(String),
}

impl Balances {
    /// Adds the next transaction's changes.
    pub(super) fn note(&mut self, sender: Address, changes: &EvmState) {
        self.senders.push(sender);
        self.last_paid.clear();
        for (&address, account) in changes.iter().filter(|(_, account)| account.is_touched()) {
            self.left.insert(
                address,
                if account.is_selfdestructed() {
                    U256::ZERO
                } else {
                    account.info.balance
                },
            );
            self.last_paid.extend(
                (account.info.balance != account.original_info().balance).then_some(address),
            );
        }
    }

    /// The balances to compare: the fee recipient's first, then those of others who pay or receive
    /// fees.
    fn fee_related(mut self, rules: &Rules) -> impl Iterator<Item = (Address, U256)> + use<> {
        self.last_paid.sort_unstable();
        let accounts = [rules.block.beneficiary]
            .into_iter()
            .chain(self.last_paid)
            .chain(self.senders);
        accounts.filter_map(move |account| self.left.remove_entry(&account))
    }
}

fn is_whole<F>(replay: &BlockReplay<F>) -> bool {
    replay.transactions.len() == replay.block.transactions.len()
}

impl Engine {
    /// The balances after the whole block. If the replay left out its last transactions, the block
    /// is run again in full.
    async fn balances_after<F>(&self, replay: &BlockReplay<F>) -> Result<Balances, String> {
        if is_whole(replay) {
            return Ok(replay.balances.clone());
        }
        let block = SegmentBlock {
            block: replay.block.clone(),
            witness: replay.witness.clone(),
            is_new: false,
        };
        let mut prepared = self.prepare(block).map_err(|error| error.to_string())?;
        prepared.inspected = 0..prepared.block.transactions.len();
        let mut rounds = self.driver.execute(vec![prepared], &Arc::new(())).await;
        match rounds.results[0]
            .iter()
            .take_while(|replayed| matches!(replayed, Replayed::Verified(_)))
            .count()
        {
            all if all == replay.block.transactions.len() => Ok(rounds.blocks.remove(0).balances),
            index => Err(format!(
                "transaction {index} of block {} does not verify",
                replay.block.header.number
            )),
        }
    }

    /// Fails if the node has other balances after these blocks, or if the chain's rules are only
    /// assumed and no block could be compared.
    pub(super) async fn compare_balances<F>(
        &self,
        replays: Vec<&BlockReplay<F>>,
    ) -> Result<(), ReplayError> {
        let is_comparable = |replay: &&BlockReplay<F>| {
            !replay.block.transactions.is_empty() && replay.matches_receipts()
        };
        let mut replays: Vec<_> = replays
            .into_iter()
            .filter(is_comparable)
            .filter_map(|replay| Some((replay, replay.rules.as_ref()?)))
            .collect();
        let Some((source, (_, rules))) = self.history.source().zip(replays.first()) else {
            return Ok(());
        };
        let is_once =
            self.profile.provenance() == Provenance::Known || is_dev_node(source, rules).await;
        let max_accounts = if is_once { MAX_ACCOUNTS } else { usize::MAX };
        if is_once {
            let has_paid = |replay: &BlockReplay<F>| {
                let value = |vault| replay.witness.values.get(&StateKey::Account(vault));
                let is_deployed = |vault| matches!(value(vault), Some(StateValue::Account(Some(own))) if !own.code.is_empty());
                self.profile.fee_vault().is_none_or(is_deployed)
            };
            replays = Vec::from_iter(
                replays
                    .into_iter()
                    .find(|(replay, _)| is_whole(replay) && has_paid(replay)),
            );
            if replays.is_empty() || self.has_compared_balances.swap(true, Ordering::Relaxed) {
                return Ok(());
            }
        }
        let mut claims = Vec::new();
        let mut reads = Vec::new();
        let mut last_error = None;
        for (replay, rules) in replays {
            let balances = self
                .balances_after(replay)
                .await
                .map_err(|cause| last_error = Some(cause));
            for (account, left) in balances
                .into_iter()
                .flat_map(|balances| balances.fee_related(rules))
                .take(max_accounts)
            {
                reads.push(Read {
                    after: replay.block.header.id(),
                    key: StateKey::Account(account),
                    need: Need::Needed,
                });
                claims.push((&replay.block, rules, account, left));
            }
        }
        let values = match reads.first().filter(|_| is_once) {
            Some(first) => {
                match source
                    .spot_balances(
                        first.after,
                        &Vec::from_iter(claims.iter().map(|claim| claim.2)),
                    )
                    .await
                {
                    Ok(balances) => balances.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                }
            }
            None => Vec::from_iter(
                self.history
                    .read(&reads)
                    .await
                    .into_iter()
                    .map(|value| Ok(value?.balance())),
            ),
        };
        let mut is_compared = BTreeMap::new();
        for ((block, rules, account, left), value) in claims.into_iter().zip(values) {
            *is_compared.entry(block.header.number).or_insert(true) &= value.is_ok();
            let end = match value {
                Ok(balance) => balance,
                Err(error) if is_once || error.is_absent_state() => {
                    last_error = Some(error.to_string());
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if !self
                .profile
                .may_end_with(block, rules, account, [left, end])
                && (account == rules.block.beneficiary || !is_dev_node(source, rules).await)
            {
                return Err(BalanceError::Differs {
                    block: block.header.number,
                    account,
                    left,
                    end,
                }
                .into());
            }
        }
        match last_error.filter(|_| !is_compared.into_values().any(|is_whole| is_whole)) {
            Some(_) if is_once => self.has_compared_balances.store(false, Ordering::Relaxed),
            Some(cause) if self.profile.provenance() == Provenance::Assumed => {
                Err(BalanceError::Unknown(cause))?
            }
            _ => {}
        }
        Ok(())
    }
}
