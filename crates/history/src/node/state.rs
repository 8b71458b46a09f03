//! Choosing the cheapest method of reading state that the node supports.
//!
//! A provider bills a call that reads a thousand slots like one that reads a single slot. So each
//! round goes first to the [bulk reader](super::reader), then to `eth_getStorageValues` and
//! `eth_getAccountInfo`, and only the rest is read value by value. A method leaves a read
//! unanswered if it cannot validate the reply.

use alloy_primitives::map::HashMap;
use futures::future::{join, join_all};
use parking_lot::Mutex;

use super::{
    capability::Capability,
    client::Client,
    pinning::BlockPinning,
    proofs,
    reader::BulkReader,
    round::{Pending, StateRpc, unanswered},
    singles,
    storage_values::StorageValues,
};
use crate::{HistoryError, KnownCode, Need, Read, StateKey, StateValue};

/// The number of reads whose method is remembered. A value is confirmed soon after it is read, or
/// never.
const MAX_METHODS_REMEMBERED: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadMethod {
    BulkReader,
    StorageValues,
    Singles,
}

#[derive(Debug)]
pub(super) struct StateReader {
    pinning: BlockPinning,
    pub(super) reader: BulkReader,
    pub(super) storage_values: StorageValues,
    pub(super) proofs: Capability,
    account_info: Capability,
    singles: Capability,
    /// The method of each recent read that the bulk reader left unanswered, in two generations.
    read_methods: Mutex<[HashMap<(u64, StateKey), ReadMethod>; 2]>,
}

impl Default for StateReader {
    fn default() -> Self {
        Self {
            pinning: BlockPinning::default(),
            reader: BulkReader::default(),
            storage_values: StorageValues::default(),
            proofs: Capability::new(proofs::METHOD),
            read_methods: Mutex::default(),
            account_info: Capability::new("eth_getAccountInfo"),
            singles: Capability::new("single reads for what no bulk read gives"),
        }
    }
}

fn is_slot(read: &Read) -> bool {
    matches!(read.key, StateKey::Slot(..))
}

impl StateReader {
    pub(super) fn rpc<'a>(&'a self, client: &'a Client) -> StateRpc<'a> {
        StateRpc {
            client,
            pinning: &self.pinning,
        }
    }

    pub(super) fn reads_by_number(&self) -> bool {
        self.pinning.is_by_number()
    }

    pub(super) fn reads_in_bulk(&self) -> bool {
        self.reader.works() || self.storage_values.takes_guesses()
    }

    pub(super) async fn read(
        &self,
        client: &Client,
        reads: &[Read],
        known: &KnownCode,
    ) -> Vec<Result<StateValue, HistoryError>> {
        let rpc = self.rpc(client);
        let mut pending: Vec<_> = reads
            .iter()
            .map(|&read| Pending { read, result: None })
            .collect();
        let (hashes, state) = pending
            .iter_mut()
            .partition(|pending| matches!(pending.read.key, StateKey::BlockHash(_)));
        let hashes: Vec<_> = Vec::into_iter(hashes)
            .map(|pending| singles::read_hash(client, pending))
            .collect();
        join(join_all(hashes), self.read_state(rpc, state, known)).await;
        pending
            .into_iter()
            .map(|pending| pending.result.unwrap_or(Err(HistoryError::NotWorthACall)))
            .collect()
    }

    /// The method that returned a value, so that another one can confirm it.
    pub(super) fn method_of(&self, read: &Read) -> ReadMethod {
        let read_methods = self.read_methods.lock();
        read_methods
            .iter()
            .find_map(|read_methods| read_methods.get(&(read.after.number, read.key)).copied())
            .unwrap_or(ReadMethod::BulkReader)
    }

    fn note_methods(&self, reads: &[&mut Pending], method_of: impl Fn(&Pending) -> ReadMethod) {
        let [latest, earlier] = &mut *self.read_methods.lock();
        if latest.len() >= MAX_METHODS_REMEMBERED {
            *earlier = std::mem::take(latest);
        }
        latest.extend(reads.iter().map(|pending| {
            (
                (pending.read.after.number, pending.read.key),
                method_of(pending),
            )
        }));
    }

    async fn read_state(&self, rpc: StateRpc<'_>, mut reads: Vec<&mut Pending>, known: &KnownCode) {
        self.reader
            .read(rpc, unanswered(&mut reads, |_| true), known)
            .await;
        if reads
            .iter()
            .all(|pending| pending.result.is_some() || pending.read.need == Need::Opportunistic)
        {
            return;
        }
        let (mut slots, mut accounts): (Vec<_>, Vec<_>) = unanswered(&mut reads, |_| true)
            .into_iter()
            .partition(|pending| is_slot(&pending.read));
        join(
            self.storage_values
                .read(rpc, unanswered(&mut slots, |_| true)),
            singles::read_account_infos(
                &self.account_info,
                rpc,
                unanswered(&mut accounts, |read| {
                    matches!(read.key, StateKey::Account(_)) && read.need != Need::Opportunistic
                }),
            ),
        )
        .await;
        self.note_methods(&slots, |pending| {
            if pending.result.is_some() {
                ReadMethod::StorageValues
            } else {
                ReadMethod::Singles
            }
        });
        self.note_methods(&accounts, |_| ReadMethod::Singles);
        let rest = unanswered(&mut reads, |read| read.need != Need::Opportunistic);
        if !rest.is_empty() {
            self.singles.note_success();
            singles::read(rpc, rest).await;
        }
    }
}
