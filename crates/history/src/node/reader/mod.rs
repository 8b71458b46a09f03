//! The bulk reader, which reads a whole round of state with one `eth_call` and state overrides.
//!
//! [`mod@plan`] packs the reads into requests, and [`program`] has the contracts that the node runs
//! for them. A reply counts only if it is complete and ends with the program's marker.
//!
//! When a request fails, an empty one is sent to tell two cases apart. If that works, the node
//! limits the size of calls, and gets the next smaller of [`SIZES`]. If it fails too, the node does
//! not run the reader, and the remaining reads go to the other methods.

mod assembler;
mod plan;
mod program;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use alloy_primitives::{Address, Bytes, U256, map::HashMap};
use chaintape_core::{ErrorClass, RawJson};

use self::{
    plan::{PlannedRequest, SIZES, Unsent, plan},
    program::{AccountReply, Reply, Request, may_override, may_read},
};
use super::{
    capability::Capability,
    round::{Pending, StateRpc},
};
use crate::{
    Account, BlockId, HistoryError, KnownCode, Need, StateKey, StateValue, replies::decode,
};

/// The limit of the search for a nonce that gives a `CREATE` address. The search takes about a
/// millisecond.
const MAX_NONCE: u64 = 4096;
/// The number of round trips after which a larger size is tried again, since a refusal may have
/// been transient.
const TRIPS_AT_ONE_SIZE: usize = 256;

#[derive(Debug)]
pub(super) struct BulkReader {
    capability: Capability,
    /// The index in [`SIZES`] of the size that the node is thought to accept.
    size: AtomicUsize,
    /// Whether a non-zero slot has shown that overriding an account's code keeps its storage. Until
    /// then, zeros prove nothing.
    keeps_accounts: AtomicBool,
    has_given_zeros: AtomicBool,
    trips: AtomicUsize,
}

impl Default for BulkReader {
    fn default() -> Self {
        Self {
            capability: Capability::new("eth_call with a reader over the accounts"),
            size: Default::default(),
            keeps_accounts: Default::default(),
            has_given_zeros: Default::default(),
            trips: Default::default(),
        }
    }
}

/// The reads of the state after one block.
#[derive(Default)]
struct BlockReads {
    /// The keys that are still to be requested.
    unanswered: BTreeSet<StateKey>,
    unsent: Unsent,
    /// The balances of the accounts whose code has not arrived yet.
    balances: HashMap<Address, U256>,
    values: HashMap<StateKey, StateValue>,
}

fn can_read(key: StateKey) -> bool {
    match key {
        StateKey::Account(address) => may_read(address),
        StateKey::Slot(address, _) | StateKey::Nonce(address) => may_override(address),
        StateKey::BlockHash(_) => false,
    }
}

fn reply_to(
    request: &Request,
    result: Result<RawJson, HistoryError>,
) -> Result<Reply, HistoryError> {
    let output: Bytes = decode("eth_call", &result?)?;
    let cause = || {
        "it is not the reader's whole answer, so the node ignores overrides or cuts replies".into()
    };
    request
        .reply(&output)
        .ok_or_else(|| HistoryError::Malformed {
            method: "eth_call".into(),
            cause: cause(),
        })
}

impl BlockReads {
    fn settle(&mut self, key: StateKey, value: Option<StateValue>) {
        self.unanswered.remove(&key);
        self.values.extend(value.map(|value| (key, value)));
    }

    /// Leaves all of a request's keys to the other read methods.
    fn give_up(&mut self, request: &Request) {
        self.unanswered.retain(|key| match key {
            StateKey::Account(address) => !request.accounts.contains(address),
            _ => key
                .address()
                .is_none_or(|address| !request.groups.contains_key(&address)),
        });
    }

    fn take_accounts(
        &mut self,
        addresses: &[Address],
        found: Vec<AccountReply>,
        known: &KnownCode,
    ) {
        for (&address, found) in addresses.iter().zip(found) {
            let key = StateKey::Account(address);
            match found {
                AccountReply::Absent => self.settle(key, Some(StateValue::Account(None))),
                AccountReply::Empty => self.settle(key, None),
                AccountReply::Present {
                    balance,
                    size,
                    hash,
                    code,
                } => {
                    code.into_iter().for_each(|code| known.insert(hash, code));
                    self.balances.insert(address, balance);
                    self.unsent.insert(address, (hash, size));
                }
            }
        }
        for (address, (code_hash, _)) in &self.unsent {
            let key = StateKey::Account(*address);
            if let Some(code) = self
                .unanswered
                .contains(&key)
                .then(|| known.get(code_hash))
                .flatten()
            {
                let account = Account {
                    balance: self.balances[address],
                    code_hash: *code_hash,
                    code,
                };
                self.unanswered.remove(&key);
                self.values.insert(key, StateValue::Account(Some(account)));
            }
        }
    }
}

impl BulkReader {
    pub(super) fn works(&self) -> bool {
        self.capability.works()
            && (self.keeps_accounts.load(Ordering::Relaxed)
                || !self.has_given_zeros.load(Ordering::Relaxed))
    }

    /// Answers as many of these reads as possible, and leaves the rest without a result.
    pub(super) async fn read(
        &self,
        rpc: StateRpc<'_>,
        reads: Vec<&mut Pending>,
        known: &KnownCode,
    ) {
        let mut jobs = BTreeMap::<BlockId, BlockReads>::new();
        let suited = || {
            reads
                .iter()
                .map(|pending| pending.read)
                .filter(|read| can_read(read.key))
        };
        for read in suited().filter(|read| read.need != Need::Opportunistic) {
            jobs.entry(read.after)
                .or_default()
                .unanswered
                .insert(read.key);
        }
        for read in suited().filter(|read| read.need == Need::Opportunistic) {
            jobs.get_mut(&read.after)
                .map(|job| job.unanswered.insert(read.key));
        }
        while jobs.values().any(|job| !job.unanswered.is_empty())
            && self.advance(rpc, &mut jobs, known).await
        {}
        for pending in reads {
            pending.result = jobs
                .get(&pending.read.after)
                .and_then(|job| job.values.get(&pending.read.key))
                .cloned()
                .map(Ok);
        }
    }

    /// Reads only the balances of accounts, in one call. `None` if the reader cannot, so that
    /// another method should be tried.
    pub(super) async fn balances(
        &self,
        rpc: StateRpc<'_>,
        after: BlockId,
        accounts: &[Address],
    ) -> Option<Result<Vec<U256>, HistoryError>> {
        if !self.works() || accounts.len() < 2 || !accounts.iter().copied().all(may_read) {
            return None;
        }
        let request = Request {
            accounts: accounts.to_vec(),
            ..Request::default()
        };
        let balance = |account: &AccountReply| match account {
            AccountReply::Absent | AccountReply::Empty => U256::ZERO,
            AccountReply::Present { balance, .. } => *balance,
        };
        match reply_to(&request, rpc.ask(&[request.call(after)]).await.pop()?) {
            Ok(reply) => Some(Ok(reply.accounts.iter().map(balance).collect())),
            Err(error) => error.is_block_error().then_some(Err(error)),
        }
    }

    /// Makes one round trip, and returns whether another would get further.
    async fn advance(
        &self,
        rpc: StateRpc<'_>,
        jobs: &mut BTreeMap<BlockId, BlockReads>,
        known: &KnownCode,
    ) -> bool {
        let Some(permit) = self.capability.permit().await else {
            return false;
        };
        if self.trips.fetch_add(1, Ordering::Relaxed) % TRIPS_AT_ONE_SIZE == TRIPS_AT_ONE_SIZE - 1 {
            self.size.store(
                self.size.load(Ordering::Relaxed).saturating_sub(1),
                Ordering::Relaxed,
            );
        }
        let progress = |jobs: &BTreeMap<BlockId, BlockReads>| {
            Vec::from_iter(
                jobs.values()
                    .map(|job| (job.unanswered.len(), job.unsent.len())),
            )
        };
        let size = self.size.load(Ordering::Relaxed);
        let before = progress(jobs);
        let plans = jobs.iter().flat_map(|(&after, job)| {
            plan(&job.unanswered, SIZES[size], known, &job.unsent)
                .into_iter()
                .map(move |planned| (after, planned))
        });
        let asked: Vec<(BlockId, PlannedRequest)> = plans
            .take(if permit.is_probe() { 2 } else { usize::MAX })
            .collect();
        let calls: Vec<_> = asked
            .iter()
            .map(|(after, planned)| planned.request.call(*after))
            .collect();
        let replies: Vec<_> = asked
            .iter()
            .zip(rpc.ask(&calls).await)
            .map(|((_, planned), result)| reply_to(&planned.request, result))
            .collect();
        let mut values = replies
            .iter()
            .flatten()
            .flat_map(|reply| reply.groups.iter().flatten())
            .flat_map(|storage| &storage.values);
        self.keeps_accounts
            .fetch_or(values.any(|value| !value.is_zero()), Ordering::Relaxed);

        let mut failures = Vec::new();
        for ((after, planned), reply) in asked.into_iter().zip(replies) {
            let Some(job) = jobs.get_mut(&after) else {
                continue;
            };
            match reply.map(|reply| self.take(job, &planned.request, reply, known)) {
                Ok(true) => {}
                Ok(false) => failures.push((after, planned, None)),
                Err(error) => failures.push((after, planned, Some(error))),
            }
        }
        let mut is_too_large = None;
        for (after, planned, error) in failures {
            let may_be_too_large = SIZES
                .get(size + 1)
                .is_some_and(|smaller| !planned.is_within(*smaller));
            let goes_again = match &error {
                None => may_be_too_large,
                Some(error) if error.is_block_error() => false,
                Some(error)
                    if error.class() == Some(ErrorClass::MethodMissing) || !may_be_too_large =>
                {
                    self.capability.note_failure(error);
                    false
                }
                Some(_) => match is_too_large {
                    Some(is_too_large) => is_too_large,
                    None => *is_too_large.insert(self.runs_at_all(rpc, after).await),
                },
            };
            if !goes_again {
                jobs.entry(after).or_default().give_up(&planned.request);
            } else if self.size.fetch_max(size + 1, Ordering::Relaxed) == size {
                tracing::info!(
                    "the node limits eth_call, so each one now reads at most {} bytes",
                    SIZES[size + 1].bytes
                );
            }
        }
        progress(jobs) != before || self.size.load(Ordering::Relaxed) != size
    }

    async fn runs_at_all(&self, rpc: StateRpc<'_>, after: BlockId) -> bool {
        let empty = Request::default();
        let result = rpc.ask(&[empty.call(after)]).await.pop();
        result.is_some_and(|result| {
            reply_to(&empty, result)
                .inspect_err(|error| self.capability.note_failure(error))
                .is_ok()
        })
    }

    /// Takes the values of a reply, and returns whether it had any. Slots whose storage reader did
    /// not finish stay open, to be requested again.
    fn take(
        &self,
        job: &mut BlockReads,
        request: &Request,
        Reply { accounts, groups }: Reply,
        known: &KnownCode,
    ) -> bool {
        self.capability.note_success();
        job.take_accounts(&request.accounts, accounts, known);
        let is_trusted = self.keeps_accounts.load(Ordering::Relaxed);
        self.has_given_zeros.fetch_or(
            groups
                .iter()
                .flatten()
                .any(|storage| !storage.values.is_empty()),
            Ordering::Relaxed,
        );
        let has_values = !request.accounts.is_empty() || groups.iter().any(Option::is_some);
        for ((&address, group), storage) in request.groups.iter().zip(groups) {
            let Some(storage) = storage else { continue };
            for (&slot, value) in group.slots.iter().zip(storage.values) {
                job.settle(
                    StateKey::Slot(address, slot),
                    is_trusted.then_some(StateValue::Word(value)),
                );
            }
            if group.wants_nonce {
                let nonce = (0..MAX_NONCE)
                    .find(|&nonce| is_trusted && address.create(nonce) == storage.created);
                job.settle(
                    StateKey::Nonce(address),
                    nonce.map(|nonce| StateValue::Word(U256::from(nonce))),
                );
            }
        }
        has_values
    }
}
