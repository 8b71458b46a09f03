//! Maintains aggregates over token holders incrementally, so that a transaction costs only as much
//! as it changes.
//!
//! An aggregate such as `sum(holders, balanceOf(holder))` has one *term* for each holder.
//! [`HolderTotals`] goes through a block range in order. It evaluates each term once, and records
//! which state locations the term read. After a transaction it re-evaluates only new holders, and
//! those whose terms read a location that changed. It keeps a checkpoint of the total after each
//! such transaction, so checks can afterwards run on transactions in any order.
//!
//! A term that uses `old` or the transaction is stored at its *baseline*: its value if nothing had
//! happened. The baseline is right for every holder that a transaction neither affects nor
//! mentions, provided that the term is *incremental*: all it asks about the transaction is whether
//! one of its addresses is the holder's. The check then evaluates the affected holders itself, and
//! corrects the total. A term that is not incremental, or that reads the block or an ether balance,
//! can change for any holder without a storage write, so the check evaluates every holder.

use std::{collections::BTreeSet, sync::Arc};

use alloy_primitives::{
    Address, Log, U256,
    map::{AddressMap, AddressSet},
};
use chaintape_evm::{
    Executed, Footprint, Location, Recorder, Rules, State, StateError, revm::JournalEntry,
};
use chaintape_history::Transfer;
use num_bigint::BigInt;

use super::{
    EvalContext, Expression,
    tree::{Aggregate, Fold, Kind, Node},
    value::Type,
};

/// The number of terms that are evaluated together, with their missing state fetched in one round.
const TERMS_AT_ONCE: usize = 500;

/// A transaction's block number and index. `None` stands for the start of the range.
type TxPosition = Option<(u64, usize)>;

/// Runs a closure on the real state. It may first run the closure on placeholders, to learn which
/// state to fetch.
pub type OnState<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&dyn State)) -> Result<(), StateError>;

/// The running totals of all aggregates over holders in a set of checks, with their values after
/// each transaction.
#[derive(Debug)]
pub struct HolderTotals(Vec<RunningTotal>);

/// The state of one aggregate. Holders are referred to by their index in `holders`.
#[derive(Debug)]
struct RunningTotal {
    aggregate: Arc<Aggregate>,
    token: Address,
    /// The holders, in the order in which the token's logs first mentioned them.
    holders: Vec<Address>,
    indexes: AddressMap<u32>,
    /// Each holder's term, or `None` if it could not be evaluated.
    terms: Vec<Option<BigInt>>,
    sum: BigInt,
    /// The holders whose terms could not be evaluated.
    faulty: BTreeSet<u32>,
    /// The holders with a non-zero term in a `count`, `all` or `any`. One serves as the example in
    /// a report.
    counted: BTreeSet<u32>,
    /// Each state location, paired with each holder whose term has ever read it.
    readers: BTreeSet<(Location, u32)>,
    /// The contracts whose storage a term reads.
    contracts: AddressSet,
    /// The accounts whose balance or nonce a term reads, or that it found without code.
    accounts: AddressSet,
    is_usable: bool,
    checkpoints: Vec<Checkpoint>,
}

/// An aggregate's total after one transaction.
#[derive(Debug)]
pub(super) struct Checkpoint {
    position: TxPosition,
    /// The number of holders so far.
    pub(super) holders: usize,
    pub(super) sum: BigInt,
    /// The number of holders whose terms could not be evaluated.
    pub(super) faults: i64,
    /// One such holder, for the error message.
    pub(super) faulty: Option<Address>,
    pub(super) example: Option<Address>,
}

/// One aggregate's checkpoints before and after one transaction.
pub(super) struct TotalsAround<'a> {
    running: &'a RunningTotal,
    checkpoints: [&'a Checkpoint; 2],
}

impl Node {
    /// Returns the operator, if this node compares the holder with an address of the transaction.
    /// `holder` is the index of the holder among the bound names.
    fn compares_holder(&self, holder: usize) -> Option<&str> {
        let Kind::Binary(operator, operands) = &self.kind else {
            return None;
        };
        let is_holder = |node: &Self| matches!(node.kind, Kind::Bound(index, _) if index == holder);
        let is_party = |node: &Self| {
            node.of == Type::Address && matches!(node.kind, Kind::Bound(..) | Kind::TxField(_))
        };
        let [left, right] = &**operands;
        (is_party(left) && is_party(right) && is_holder(left) != is_holder(right))
            .then_some(operator.sign)
    }

    /// Whether this node is such a comparison with the operator `sign`, alone or joined to other
    /// conditions by the operator `joint`.
    fn depends_on_holder_comparison(&self, holder: usize, [sign, joint]: [&str; 2]) -> bool {
        match &self.kind {
            _ if self.compares_holder(holder) == Some(sign) => true,
            Kind::Binary(operator, operands) if operator.sign == joint => operands
                .iter()
                .any(|own| own.depends_on_holder_comparison(holder, [sign, joint])),
            _ => false,
        }
    }

    /// Whether the node is incremental, as the module's documentation defines it.
    fn is_incremental(&self, holder: usize) -> bool {
        match &self.kind {
            _ if self.compares_holder(holder).is_some() => true,
            Kind::TxField(_)
            | Kind::BlockField(_)
            | Kind::Flow { .. }
            | Kind::Earlier(_)
            | Kind::Defined(..) => false,
            Kind::Bound(index, _) => *index == holder,
            Kind::Aggregate(events) => {
                let signs = if events.fold == Fold::All {
                    ["!=", "||"]
                } else {
                    ["==", "&&"]
                };
                events.contract.is_incremental(holder)
                    && events
                        .condition
                        .iter()
                        .any(|own| own.depends_on_holder_comparison(holder, signs))
            }
            _ => self
                .children()
                .iter()
                .all(|child| child.is_incremental(holder)),
        }
    }
}

fn position_of(tx: &Executed<'_>) -> TxPosition {
    Some((tx.rules.block.number.saturating_to(), tx.index))
}

impl HolderTotals {
    /// Creates empty totals for the aggregates over holders in these expressions.
    ///
    /// If the checks `see_new_code`, terms differ from those on chain, so only the lists of holders
    /// are used.
    pub fn of<'a>(expressions: impl Iterator<Item = &'a Expression>, see_new_code: bool) -> Self {
        Self(
            expressions
                .flat_map(Expression::roots)
                .flat_map(Node::over_holders)
                .filter_map(|aggregate| RunningTotal::new(aggregate, see_new_code))
                .collect(),
        )
    }

    /// The tokens whose holders are tracked.
    pub fn tokens(&self) -> BTreeSet<Address> {
        self.0.iter().map(|running| running.token).collect()
    }

    /// The contracts that a transaction must call in order to change a term. Returns `None` if a
    /// term can change without a call to any contract.
    pub fn contracts(&self) -> Option<BTreeSet<Address>> {
        let mut contracts = self.tokens();
        contracts.extend(self.0.iter().flat_map(|running| &running.contracts));
        self.0
            .iter()
            .flat_map(|running| &running.accounts)
            .all(|account| contracts.contains(account))
            .then_some(contracts)
    }

    /// The blocks in which a term may have changed.
    pub fn blocks(&self) -> impl Iterator<Item = u64> {
        self.0
            .iter()
            .flat_map(|running| &running.checkpoints)
            .filter_map(|checkpoint| Some(checkpoint.position?.0))
    }

    /// Adds the addresses that held `token` before the range, and evaluates their terms on the
    /// state at its start.
    pub fn begin(
        &mut self,
        token: Address,
        holders: &[Address],
        rules: &Rules,
        on_state: OnState<'_>,
    ) -> Result<(), StateError> {
        for running in self.0.iter_mut().filter(|running| running.token == token) {
            let due = holders
                .iter()
                .filter_map(|&holder| running.add_holder(holder))
                .collect();
            running.recount(None, due, rules, on_state)?;
        }
        Ok(())
    }

    /// Updates the totals for the next transaction, given the state after it.
    pub fn advance(
        &mut self,
        (rules, index): (&Rules, usize),
        logs: &[Log],
        changed: &[Location],
        on_state: OnState<'_>,
    ) -> Result<(), StateError> {
        for running in &mut self.0 {
            let mut due = running.readers_of(changed.iter().copied());
            let token = running.token;
            let named = logs
                .iter()
                .filter(|log| log.address == token)
                .filter_map(Transfer::parties);
            due.extend(
                named
                    .flatten()
                    .filter_map(|holder| running.add_holder(holder)),
            );
            if !due.is_empty() {
                running.recount(
                    Some((rules.block.number.saturating_to(), index)),
                    due,
                    rules,
                    on_state,
                )?;
            }
        }
        Ok(())
    }

    /// Drops all checkpoints but the latest. Call it once no earlier transaction will be checked.
    pub fn drop_history(&mut self) {
        for running in &mut self.0 {
            running.checkpoints =
                Vec::from_iter(running.checkpoints.pop().map(|last| Checkpoint {
                    position: None,
                    ..last
                }));
        }
    }

    /// Whether the transaction adds a holder, or changes state that one of the expression's terms
    /// reads.
    pub fn is_changed(&self, expression: &Expression, tx: &Executed<'_>) -> bool {
        let mut aggregates = expression
            .untriggered_root()
            .into_iter()
            .flat_map(Node::over_holders);
        aggregates.any(|aggregate| {
            self.around(aggregate, tx)
                .is_ok_and(|around| around.checkpoint(true).position == position_of(tx))
        })
    }

    /// Looks up an aggregate's checkpoints before and after a transaction.
    pub(super) fn around(
        &self,
        aggregate: &Arc<Aggregate>,
        tx: &Executed<'_>,
    ) -> Result<TotalsAround<'_>, &'static str> {
        let find = || {
            let running = self
                .0
                .iter()
                .find(|running| Arc::ptr_eq(&running.aggregate, aggregate))?;
            let next = running
                .checkpoints
                .partition_point(|checkpoint| checkpoint.position < position_of(tx));
            let before = running.checkpoints.get(next.checked_sub(1)?)?;
            let after = running
                .checkpoints
                .get(next)
                .filter(|checkpoint| checkpoint.position == position_of(tx))
                .unwrap_or(before);
            Some(TotalsAround {
                running,
                checkpoints: [before, after],
            })
        };
        find().ok_or("its holders were not counted")
    }
}

impl RunningTotal {
    /// Returns `None` if the token's address is not a constant.
    fn new(aggregate: &Arc<Aggregate>, see_new_code: bool) -> Option<Self> {
        Some(Self {
            aggregate: aggregate.clone(),
            token: aggregate.contract.address(&[])?,
            holders: Vec::new(),
            indexes: AddressMap::default(),
            terms: Vec::new(),
            sum: BigInt::ZERO,
            faulty: BTreeSet::new(),
            counted: BTreeSet::new(),
            readers: BTreeSet::new(),
            contracts: AddressSet::default(),
            accounts: AddressSet::default(),
            is_usable: !see_new_code
                && aggregate
                    .terms()
                    .all(|term| term.is_incremental(aggregate.outer)),
            checkpoints: Vec::new(),
        })
    }

    /// Adds a holder and returns its index, or `None` if it is known already.
    fn add_holder(&mut self, holder: Address) -> Option<u32> {
        let index = u32::try_from(self.holders.len()).ok()?;
        (*self.indexes.entry(holder).or_insert(index) == index).then(|| {
            self.holders.push(holder);
            self.terms.push(Some(BigInt::ZERO));
            index
        })
    }

    /// The holders whose terms have read any of these locations.
    fn readers_of(&self, changed: impl Iterator<Item = Location>) -> BTreeSet<u32> {
        let mut readers = BTreeSet::new();
        for location in changed {
            readers.extend(
                self.readers
                    .range((location, 0)..=(location, u32::MAX))
                    .map(|(_, holder)| holder),
            );
            // A deployment replaces the account's storage along with its code.
            if let Location::Code(contract) = location {
                let slots = (Location::Slot(contract, U256::ZERO), 0)
                    ..=(Location::Slot(contract, U256::MAX), u32::MAX);
                readers.extend(self.readers.range(slots).map(|(_, holder)| holder));
            }
        }
        readers
    }

    /// Re-evaluates the terms of the `due` holders, and adds a checkpoint.
    fn recount(
        &mut self,
        position: TxPosition,
        due: BTreeSet<u32>,
        rules: &Rules,
        on_state: OnState<'_>,
    ) -> Result<(), StateError> {
        for indexes in Vec::from_iter(due).chunks(TERMS_AT_ONCE) {
            let mut results = Vec::new();
            on_state(&mut |state| {
                let evaluate = |&index: &u32| {
                    let recorder = Recorder::new(state);
                    let holder = self.holders[index as usize];
                    let term = self.aggregate.baseline_term(
                        holder,
                        &EvalContext::still(rules, &recorder),
                        Some(&recorder),
                    );
                    (
                        term.ok(),
                        recorder.has_read_the_block(),
                        recorder.finish().0,
                    )
                };
                results = indexes.iter().map(evaluate).collect();
            })?;
            for (&index, (term, has_read_the_block, footprint)) in indexes.iter().zip(results) {
                self.is_usable &= !has_read_the_block;
                self.note_reads(index, footprint);
                self.set_term(index, term);
            }
        }
        let holder = |index: Option<&u32>| index.map(|&index| self.holders[index as usize]);
        self.checkpoints.push(Checkpoint {
            position,
            holders: self.holders.len(),
            sum: self.sum.clone(),
            faults: self.faulty.len() as i64,
            faulty: holder(self.faulty.first()),
            example: holder(self.counted.first()),
        });
        Ok(())
    }

    fn note_reads(&mut self, index: u32, footprint: Footprint) {
        for (location, word) in footprint.0 {
            match location {
                Location::Slot(contract, _) => _ = self.contracts.insert(contract),
                Location::Code(account) => self.accounts.extend(word.is_zero().then_some(account)),
                // Balances also change outside transactions, as by withdrawals.
                Location::Balance(account) | Location::Nonce(account) => {
                    self.accounts.insert(account);
                    self.is_usable = false;
                }
                Location::BlockHash(_) => self.is_usable = false,
            }
            self.readers.insert((location, index));
        }
    }

    fn set_term(&mut self, index: u32, term: Option<BigInt>) {
        let is_counted = self.aggregate.fold != Fold::Sum
            && term.as_ref().is_some_and(|term| *term != BigInt::ZERO);
        for (set, is_in) in [
            (&mut self.faulty, term.is_none()),
            (&mut self.counted, is_counted),
        ] {
            if is_in {
                set.insert(index)
            } else {
                set.remove(&index)
            };
        }
        self.sum += term.clone().unwrap_or_default();
        self.sum -= std::mem::replace(&mut self.terms[index as usize], term).unwrap_or_default();
    }
}

impl TotalsAround<'_> {
    pub(super) fn checkpoint(&self, is_after: bool) -> &Checkpoint {
        self.checkpoints[usize::from(is_after)]
    }

    /// The holders that were known before the transaction.
    pub(super) fn holders(&self) -> &[Address] {
        &self.running.holders[..self.checkpoints[0].holders]
    }

    /// Whether the stored terms are valid for every holder that a transaction does not affect.
    pub(super) fn is_usable(&self) -> bool {
        self.running.is_usable
    }

    /// Whether the terms depend on state alone, so that the stored total needs no correction.
    pub(super) fn is_of_the_state_alone(&self) -> bool {
        let aggregate = &self.running.aggregate;
        let is_more = |kind: &Kind| match kind {
            Kind::Bound(index, _) => *index != aggregate.outer,
            _ => matches!(
                kind,
                Kind::Old(_) | Kind::Final(_) | Kind::TxField(_) | Kind::Aggregate(_)
            ),
        };
        !aggregate.terms().any(|term| term.has(&is_more))
    }

    /// The known holders whose address occurs anywhere in the transaction, or whose terms read
    /// state that it writes, even temporarily.
    pub(super) fn affected(&self, tx: &Executed<'_>) -> Vec<Address> {
        let RunningTotal {
            holders, indexes, ..
        } = self.running;
        let written = tx
            .execution
            .journal
            .iter()
            .flat_map(|journal| journal.entries())
            .filter_map(|entry| match *entry {
                JournalEntry::StorageChanged { address, key, .. } => {
                    Some(Location::Slot(address, key))
                }
                _ => None,
            });
        let mut affected = self
            .running
            .readers_of(tx.execution.changed_locations().into_iter().chain(written));
        let frames = tx.execution.calls.frames();
        let logs = tx.execution.logs();
        let data = frames
            .iter()
            .flat_map(|frame| [frame.input.get(4..).unwrap_or_default(), &frame.output]);
        let words = data
            .chain(logs.iter().map(|log| &log.data.data[..]))
            .flat_map(|data| data.as_chunks::<32>().0);
        let words = words.chain(
            logs.iter()
                .flat_map(|log| log.topics())
                .map(|topic| &topic.0),
        );
        let parties = frames
            .iter()
            .flat_map(|frame| [frame.caller, frame.to])
            .chain([tx.transaction.from, tx.transaction.to.unwrap_or_default()]);
        let named = words
            .map(|word| Address::from_word(word.into()))
            .chain(parties);
        affected.extend(named.filter_map(|address| indexes.get(&address)));
        affected
            .range(..self.checkpoints[0].holders as u32)
            .map(|&index| holders[index as usize])
            .collect()
    }
}
