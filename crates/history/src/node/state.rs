//! Taking the cheapest way to state that the node offers.
//!
//! A provider bills a call that reads a thousand slots as it does one that reads a single slot. So each round goes to
//! the ways that read in bulk, and only what they leave open is read singly. No way gives an answer that it cannot
//! check.

use alloy_primitives::map::HashMap;
use futures::future::{join, join_all};
use parking_lot::Mutex;

use super::{
    anchor::Anchor,
    client::Client,
    offer::Offer,
    proofs,
    reader::Reader,
    round::{Line, Pending, open},
    singles,
    storage_values::StorageValues,
};
use crate::{HistoryError, KnownCode, Need, Read, StateKey, StateValue};

/// A value is confirmed soon after it is read, or never.
const MAX_WAYS_REMEMBERED: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Reader,
    StorageValues,
    Singles,
}

#[derive(Debug)]
pub(super) struct StateReader {
    anchor: Anchor,
    pub(super) reader: Reader,
    pub(super) storage_values: StorageValues,
    pub(super) proofs: Offer,
    account_info: Offer,
    singles: Offer,
    /// How the latest values were read that the reader left open, and those before them.
    ways: Mutex<[HashMap<(u64, StateKey), Way>; 2]>,
}

impl Default for StateReader {
    fn default() -> Self {
        Self {
            anchor: Anchor::default(),
            reader: Reader::default(),
            storage_values: StorageValues::default(),
            proofs: Offer::new(proofs::METHOD),
            ways: Mutex::default(),
            account_info: Offer::new("eth_getAccountInfo"),
            singles: Offer::new("single reads for what no bulk read gives"),
        }
    }
}

fn is_slot(read: &Read) -> bool {
    matches!(read.key, StateKey::Slot(..))
}

impl StateReader {
    pub(super) fn line<'a>(&'a self, client: &'a Client) -> Line<'a> {
        Line {
            client,
            anchor: &self.anchor,
        }
    }

    pub(super) fn reads_by_number(&self) -> bool {
        self.anchor.is_by_number()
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
        let line = self.line(client);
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
        join(join_all(hashes), self.read_state(line, state, known)).await;
        pending
            .into_iter()
            .map(|pending| pending.result.unwrap_or(Err(HistoryError::NotWorthACall)))
            .collect()
    }

    /// The way that gave a value.
    pub(super) fn way_of(&self, read: &Read) -> Way {
        let ways = self.ways.lock();
        ways.iter()
            .find_map(|ways| ways.get(&(read.after.number, read.key)).copied())
            .unwrap_or(Way::Reader)
    }

    fn note_ways(&self, reads: &[&mut Pending], way_of: impl Fn(&Pending) -> Way) {
        let [latest, earlier] = &mut *self.ways.lock();
        if latest.len() >= MAX_WAYS_REMEMBERED {
            *earlier = std::mem::take(latest);
        }
        latest.extend(reads.iter().map(|pending| {
            (
                (pending.read.after.number, pending.read.key),
                way_of(pending),
            )
        }));
    }

    async fn read_state(&self, line: Line<'_>, mut reads: Vec<&mut Pending>, known: &KnownCode) {
        self.reader
            .read(line, open(&mut reads, |_| true), known)
            .await;
        if reads
            .iter()
            .all(|pending| pending.result.is_some() || pending.read.need == Need::Spare)
        {
            return;
        }
        let (mut slots, mut accounts): (Vec<_>, Vec<_>) = open(&mut reads, |_| true)
            .into_iter()
            .partition(|pending| is_slot(&pending.read));
        join(
            self.storage_values.read(line, open(&mut slots, |_| true)),
            singles::read_account_infos(
                &self.account_info,
                line,
                open(&mut accounts, |read| {
                    matches!(read.key, StateKey::Account(_)) && read.need != Need::Spare
                }),
            ),
        )
        .await;
        self.note_ways(&slots, |pending| {
            if pending.result.is_some() {
                Way::StorageValues
            } else {
                Way::Singles
            }
        });
        self.note_ways(&accounts, |_| Way::Singles);
        let rest = open(&mut reads, |read| read.need != Need::Spare);
        if !rest.is_empty() {
            self.singles.worked();
            singles::read(line, rest).await;
        }
    }
}
