//! Loading, confirming and storing accounts, storage and code.

use std::{collections::BTreeSet, sync::atomic::Ordering};

use alloy_primitives::{B256, KECCAK256_EMPTY, map::B256Map};
use rayon::prelude::*;

use super::History;
use crate::{
    BlockId, Claim, HistoryError, HistorySource, Missing, Need, Read, StateKey, StateValue,
    Witness,
    store::{Key, Record},
};

const CODES_WORTH_A_THREAD: usize = 16;

impl History {
    /// What a cassette has of the state at the end of a block.
    pub async fn witness(&self, after: u64) -> Result<Witness, HistoryError> {
        let Some(Record::State { mut witness, .. }) = self.stored_record(Key::State(after))? else {
            return Ok(Witness::default());
        };
        self.fill_in_code(vec![&mut witness]).await?;
        Ok(witness)
    }

    /// The cached slots at the end of a block, as far as the node returned them for that block's
    /// hash.
    pub async fn cached_slots(&self, after: BlockId) -> Vec<(StateKey, StateValue)> {
        let Some(cache) = &self.0.cache else {
            return Vec::new();
        };
        let mut witness = cache.state_after(after).await;
        witness.drop_carried();
        witness
            .values
            .into_iter()
            .filter(|(key, _)| matches!(key, StateKey::Slot(..)) && !witness.by_number)
            .collect()
    }

    /// Attaches its code to each account. An account whose code has been evicted from the cache is
    /// dropped.
    pub(super) async fn fill_in_code(
        &self,
        mut witnesses: Vec<&mut Witness>,
    ) -> Result<(), HistoryError> {
        let contracts = witnesses
            .iter()
            .flat_map(|witness| witness.values.values())
            .filter_map(StateValue::contract);
        let codes = self
            .codes(contracts.map(|account| account.code_hash).collect())
            .await?;
        for witness in &mut witnesses {
            witness.values.retain(|_, value| {
                let is_contract = value.contract().is_some();
                match value {
                    StateValue::Account(Some(account)) if is_contract => codes
                        .get(&account.code_hash)
                        .map(|code| account.code = code.clone())
                        .is_some(),
                    _ => true,
                }
            });
        }
        Ok(())
    }

    /// Looks up code by hash, in memory and then in the store. Unknown hashes are left out.
    async fn codes(
        &self,
        mut hashes: BTreeSet<B256>,
    ) -> Result<B256Map<alloy_primitives::Bytes>, HistoryError> {
        let mut found = B256Map::default();
        hashes.retain(|hash| {
            self.0
                .codes
                .get(hash)
                .map(|code| found.insert(*hash, code))
                .is_none()
        });
        let stored = match &self.0.cache {
            Some(cache) => cache.codes(&hashes).await,
            None => {
                let hashes = Vec::from_iter(hashes)
                    .into_par_iter()
                    .with_min_len(CODES_WORTH_A_THREAD);
                hashes
                    .filter_map(|hash| self.stored_record(Key::Code(hash)).transpose())
                    .collect::<Result<_, _>>()?
            }
        };
        for record in stored {
            if let Record::Code { hash, code } = record {
                self.0.codes.insert(hash, code.clone());
                found.insert(hash, code);
            }
        }
        Ok(found)
    }

    /// Fetches the values in one round. There is one result for each, in order.
    pub async fn read(&self, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>> {
        if let Some(source) = self.source().filter(|_| !reads.is_empty()) {
            return self.read_from(source, reads).await;
        }
        let stored_record = |read: &Read| {
            let missing = Missing::State {
                after: read.after.number,
                key: read.key,
            };
            if let (StateKey::BlockHash(number), Some(cassette)) = (read.key, &self.0.cassette)
                && let Some(header) = cassette.header(number)?
            {
                cassette.check_unaltered(number, Ok(()))?;
                return Ok(StateValue::Word(header.hash.into()));
            }
            if read.need == Need::Needed {
                self.source_for(missing)?;
            }
            Err(self.miss(missing))
        };
        reads.iter().map(stored_record).collect()
    }

    async fn read_from(
        &self,
        source: &dyn HistorySource,
        reads: &[Read],
    ) -> Vec<Result<StateValue, HistoryError>> {
        let known = &self.0.codes;
        if let Some(cache) = &self.0.cache {
            let accounts = reads
                .iter()
                .filter(|read| matches!(read.key, StateKey::Account(_)));
            let unseen = accounts
                .filter_map(|read| read.key.address())
                .filter(|address| known.last_seen(address).is_none());
            let seen = cache.code_hashes(unseen.collect()).await;
            seen.iter()
                .for_each(|&(address, hash)| known.note(address, hash));
            // Only a cassette can fail here, and this history has the cache instead.
            drop(
                self.codes(seen.into_iter().map(|(_, hash)| hash).collect())
                    .await,
            );
        }
        let values = source.read(reads, known).await;
        for (read, value) in reads.iter().zip(&values) {
            self.0.failed_reads.fetch_add(
                (read.need == Need::Needed && value.is_err()).into(),
                Ordering::Relaxed,
            );
            if let (StateKey::Account(address), Ok(value)) = (read.key, value) {
                known.note(
                    address,
                    value
                        .contract()
                        .map_or(KECCAK256_EMPTY, |account| account.code_hash),
                );
                value
                    .contract()
                    .into_iter()
                    .for_each(|account| known.insert(account.code_hash, account.code.clone()));
            }
        }
        values
    }

    /// Confirms with the node, if there is one, values that a verdict depends on.
    pub async fn confirm_values(&self, claims: &[Claim]) -> Result<(), HistoryError> {
        match self.source() {
            Some(source) if !claims.is_empty() => source.confirm(claims, &self.0.codes).await,
            _ => Ok(()),
        }
    }

    /// Records values of the state at the end of a block.
    pub fn keep_state(&self, after: u64, witness: Witness) {
        if self.keeps() && !witness.values.is_empty() {
            for account in witness.values.values().filter_map(StateValue::contract) {
                self.record(|| Record::Code {
                    hash: account.code_hash,
                    code: account.code.clone(),
                });
            }
            self.record(|| Record::State { after, witness });
        }
    }
}
