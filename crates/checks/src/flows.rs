//! A holder's token movements over time, for triggers that look beyond one transaction.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, Log, U256};
use chaintape_evm::Executed;
use chaintape_history::{PastTransfer, Transfer, TransferList};

/// Flows are summed in buckets of this many seconds, counted from the Unix epoch.
pub(crate) const BUCKET: u64 = 10;

/// What came in and what went out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub(crate) inward: U256,
    pub(crate) outward: U256,
}

impl Flow {
    fn of(transfer: &Transfer, holder: Address) -> Self {
        let value = |is_so: bool| {
            if is_so && transfer.from != transfer.to {
                transfer.value
            } else {
                U256::ZERO
            }
        };
        Self {
            inward: value(transfer.to == holder),
            outward: value(transfer.from == holder),
        }
    }

    pub(crate) fn of_all(
        transfers: impl Iterator<Item = Transfer>,
        token: Address,
        holder: Address,
    ) -> Self {
        let transfers = transfers.filter(|transfer| transfer.token == token);
        transfers.fold(Self::default(), |sum, transfer| {
            sum.plus(Self::of(&transfer, holder))
        })
    }

    /// What the logs of one transaction move.
    pub(crate) fn in_logs(logs: &[Log], token: Address, holder: Address) -> Self {
        Self::of_all(
            Transfer::moves(logs.iter().filter(|log| log.address == token)).into_iter(),
            token,
            holder,
        )
    }

    /// Totals wrap, so that the difference of two is exact whatever lies before them.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            inward: self.inward.wrapping_add(other.inward),
            outward: self.outward.wrapping_add(other.outward),
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            inward: self.inward.wrapping_sub(other.inward),
            outward: self.outward.wrapping_sub(other.outward),
        }
    }
}

/// The transfers of some tokens from and to some holders. A window is looked up here rather than carried along, so a
/// verdict does not depend on which transactions were judged before it.
#[derive(Debug, Clone, Default)]
pub struct Flows {
    entries: BTreeMap<(Address, Address), Vec<Entry>>,
    doubts: BTreeMap<(Address, Address), String>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    place: (u64, usize),
    timestamp: u64,
    flow: Flow,
    /// Up to and with this one.
    total: Flow,
}

impl Flows {
    /// Adds transfers of `token` from or to `holder`, which are in chain order.
    pub fn extend(&mut self, token: Address, holder: Address, transfers: &[PastTransfer]) {
        let entries = self.entries.entry((token, holder)).or_default();
        let mut total = entries.last().map(|last| last.total).unwrap_or_default();
        let entry = |past: &PastTransfer| {
            let flow = Flow::of(&past.transfer, holder);
            total = total.plus(flow);
            Entry {
                place: (past.block, past.transaction),
                timestamp: past.timestamp,
                flow,
                total,
            }
        };
        entries.extend(transfers.iter().map(entry));
    }

    /// Adds a list from a history, with any doubt that it is whole.
    pub fn add(&mut self, token: Address, holder: Address, list: TransferList) {
        self.extend(token, holder, &list.transfers);
        self.doubts
            .extend(list.doubt.map(|doubt| ((token, holder), doubt)));
    }

    pub(crate) fn doubt(&self, token: Address, holder: Address) -> Option<&String> {
        self.doubts.get(&(token, holder))
    }

    /// The blocks in which any of them moves.
    pub fn blocks(&self) -> BTreeSet<u64> {
        self.entries
            .values()
            .flatten()
            .map(|entry| entry.place.0)
            .collect()
    }

    /// The holders whose watched tokens these logs move.
    pub fn holders_moved(&self, logs: &[Log]) -> impl Iterator<Item = Address> {
        let moved = self
            .entries
            .keys()
            .filter(|(token, holder)| Flow::in_logs(logs, *token, *holder) != Flow::default());
        moved.map(|(_, holder)| *holder)
    }

    /// A token whose transfers in this transaction are not the ones given here.
    pub fn contradicted_by(&self, tx: &Executed<'_>) -> Option<Address> {
        let place = tx.position();
        let differs = |((token, holder), entries): &(&(Address, Address), &Vec<Entry>)| {
            let own = entries[entries.partition_point(|entry| entry.place < place)..].iter();
            let listed = own
                .take_while(|entry| entry.place == place)
                .fold(Flow::default(), |sum, entry| sum.plus(entry.flow));
            listed != Flow::in_logs(tx.execution.logs(), *token, *holder)
        };
        self.entries
            .iter()
            .find(differs)
            .map(|((token, _), _)| *token)
    }

    /// The transfers from `since` up to the transaction, without its own.
    pub(crate) fn before(
        &self,
        tx: &Executed<'_>,
        token: Address,
        holder: Address,
        since: u64,
    ) -> Earlier<'_> {
        let entries = self
            .entries
            .get(&(token, holder))
            .map_or(&[][..], Vec::as_slice);
        let entries = &entries[..entries.partition_point(|entry| entry.place < tx.position())];
        Earlier(&entries[entries.partition_point(|entry| entry.timestamp < since)..])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Earlier<'a>(&'a [Entry]);

impl Earlier<'_> {
    pub(crate) fn sum(self) -> Flow {
        let ends = self.0.first().zip(self.0.last());
        ends.map(|(first, last)| last.total.minus(first.total).plus(first.flow))
            .unwrap_or_default()
    }

    pub(crate) fn by_bucket(self) -> BTreeMap<u64, Flow> {
        let buckets = self
            .0
            .chunk_by(|a, b| a.timestamp / BUCKET == b.timestamp / BUCKET);
        buckets
            .map(|entries| (entries[0].timestamp / BUCKET, Earlier(entries).sum()))
            .collect()
    }
}
