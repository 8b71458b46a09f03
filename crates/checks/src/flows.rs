//! Token transfers to and from a holder over time, for triggers that look further back than one
//! transaction.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, Log, U256};
use chaintape_evm::Executed;
use chaintape_history::{PastTransfer, Transfer, TransferList};

/// Flows are summed in buckets of this many seconds, counted from the Unix epoch.
pub(crate) const BUCKET: u64 = 10;

/// The amounts that came in and went out.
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

    /// Sums the transfers in one transaction's logs.
    pub(crate) fn in_logs(logs: &[Log], token: Address, holder: Address) -> Self {
        Self::of_all(
            Transfer::moves(logs.iter().filter(|log| log.address == token)).into_iter(),
            token,
            holder,
        )
    }

    /// Adds two flows. Sums wrap, so the difference of two running totals is exact even after an
    /// overflow.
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

/// The transfers of watched tokens to and from their holders. Windows are looked up by position, so
/// a verdict does not depend on the order in which transactions are judged.
#[derive(Debug, Clone, Default)]
pub struct Flows {
    entries: BTreeMap<(Address, Address), Vec<Entry>>,
    incomplete: BTreeMap<(Address, Address), String>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    place: (u64, usize),
    timestamp: u64,
    flow: Flow,
    /// The running total, including this transfer.
    total: Flow,
}

impl Flows {
    /// Appends transfers of `token` to or from `holder`. They must be in chain order.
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

    /// Appends a list fetched from history, and records any reason why it may be incomplete.
    pub fn add(&mut self, token: Address, holder: Address, list: TransferList) {
        self.extend(token, holder, &list.transfers);
        self.incomplete
            .extend(list.doubt.map(|doubt| ((token, holder), doubt)));
    }

    pub(crate) fn doubt(&self, token: Address, holder: Address) -> Option<&String> {
        self.incomplete.get(&(token, holder))
    }

    /// The blocks that contain any of the transfers.
    pub fn blocks(&self) -> BTreeSet<u64> {
        self.entries
            .values()
            .flatten()
            .map(|entry| entry.place.0)
            .collect()
    }

    /// The holders whose watched tokens are transferred in these logs.
    pub fn holders_moved(&self, logs: &[Log]) -> impl Iterator<Item = Address> {
        let moved = self
            .entries
            .keys()
            .filter(|(token, holder)| Flow::in_logs(logs, *token, *holder) != Flow::default());
        moved.map(|(_, holder)| *holder)
    }

    /// Finds a token whose transfers in this transaction differ from the stored ones.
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

    /// The transfers from the timestamp `since` up to, but not including, the transaction.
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
