//! Taking the cheapest way to state that the node offers.
//!
//! A provider bills a call that reads a thousand slots as it does one that reads a single slot. So each round goes to
//! the ways that read in bulk, and only what they leave open is read singly. No way gives an answer that it cannot
//! check.

use futures::future::{join, join_all};

use super::{
    anchor::Anchor,
    client::Client,
    offer::Offer,
    reader::Reader,
    round::{Line, Pending, open},
    singles,
    storage_values::StorageValues,
};
use crate::{HistoryError, KnownCode, Need, Read, StateKey, StateValue};

#[derive(Debug)]
pub(super) struct StateReader {
    anchor: Anchor,
    reader: Reader,
    storage_values: StorageValues,
    account_info: Offer,
    singles: Offer,
}

impl Default for StateReader {
    fn default() -> Self {
        Self {
            anchor: Anchor::default(),
            reader: Reader::default(),
            storage_values: StorageValues::default(),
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
        Line { client, anchor: &self.anchor }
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
        let mut pending: Vec<_> = reads.iter().map(|&read| Pending { read, result: None }).collect();
        let (hashes, state) =
            pending.iter_mut().partition(|pending| matches!(pending.read.key, StateKey::BlockHash(_)));
        let hashes: Vec<_> = Vec::into_iter(hashes).map(|pending| singles::read_hash(client, pending)).collect();
        join(join_all(hashes), self.read_state(line, state, known)).await;
        pending.into_iter().map(|pending| pending.result.unwrap_or(Err(HistoryError::NotWorthACall))).collect()
    }

    async fn read_state(&self, line: Line<'_>, mut reads: Vec<&mut Pending>, known: &KnownCode) {
        // It is billed less than `eth_call`, but reads no account, and may refuse a whole call for one wrong guess.
        let suits_storage_values =
            reads.iter().all(|pending| is_slot(&pending.read) && pending.read.need == Need::Needed);
        if suits_storage_values {
            self.storage_values.read(line, open(&mut reads, is_slot)).await;
        }
        self.reader.read(line, open(&mut reads, |_| true), known).await;
        if reads.iter().all(|pending| pending.result.is_some() || pending.read.need == Need::Spare) {
            return;
        }
        let (mut slots, mut accounts): (Vec<_>, Vec<_>) =
            open(&mut reads, |_| true).into_iter().partition(|pending| is_slot(&pending.read));
        join(
            self.storage_values.read(line, open(&mut slots, |_| !suits_storage_values)),
            singles::read_account_infos(
                &self.account_info,
                line,
                open(&mut accounts, |read| matches!(read.key, StateKey::Account(_)) && read.need != Need::Spare),
            ),
        )
        .await;
        let rest = open(&mut reads, |read| read.need != Need::Spare);
        if !rest.is_empty() {
            self.singles.worked();
            singles::read(line, rest).await;
        }
    }
}
