//! Retryable tickets: calls that are sent and paid for on L1, and that anyone may try again for a
//! week if they fail.
//!
//! A ticket's value waits in an escrow account. A queue of tickets by age lets each block remove
//! two that have expired.

use alloy_primitives::{Address, B256, U256, address, keccak256};
use alloy_sol_types::sol;

use super::{
    arbos::{
        ArbOs, NETWORK_FEE_ACCOUNT, READ_GAS, RETRYABLES, Slot, Subspace, WRITE_GAS, event_gas,
        word, words,
    },
    encoding::{Call, RetryTx, SubmitRetryableTx},
};
use crate::{
    ExecError,
    fees::{burn, mint},
    profile::unmodelled,
};

sol! {
    event TicketCreated(bytes32 indexed ticket);
    event LifetimeExtended(bytes32 indexed ticket, uint256 timeout);
    event RedeemScheduled(
        bytes32 indexed ticket, bytes32 indexed retry, uint64 indexed nonce,
        uint64 gas, address donor, uint256 max_refund, uint256 submission_fee
    );
}

pub(super) const ARB_RETRYABLE_TX: Address = address!("000000000000000000000000000000000000006e");
pub(super) const LIFETIME: u64 = 7 * 24 * 60 * 60;
const MIN_GAS: u64 = 21_000;
/// The gas that is charged in advance for removing a ticket from the queue.
const REAPING_GAS: u64 = 58_000;

/// The offsets within a ticket's subspace start here.
const TRIES: u64 = 0;
const FROM: u64 = 1;
const TO: u64 = 2;
const VALUE: u64 = 3;
const BENEFICIARY: u64 = 4;
const TIMEOUT: u64 = 5;
const EXTENSIONS: u64 = 6;
/// The value at [`TO`] of a ticket that creates a contract.
const NO_RECIPIENT: U256 = U256::ONE.wrapping_shl(255);

/// The offset of the timeout queue's back index. Its front index follows.
const QUEUE_BACK: u64 = 0;
const QUEUE_FRONT: u64 = 1;

fn queue(index: u64) -> Slot {
    Subspace::of(RETRYABLES).below(&[0]).at(index)
}

fn ticket(id: B256) -> Subspace {
    Subspace::of(RETRYABLES).below(&id[..])
}

/// The subspace of a ticket's calldata: the length, the whole words, and one word with the
/// remaining bytes at its low end.
fn calldata(id: B256) -> Subspace {
    ticket(id).below(&[1])
}

fn escrow(id: B256) -> Address {
    Address::from_word(keccak256([&b"retryable escrow"[..], &id[..]].concat()))
}

/// Takes up to `wanted` out of `funds`.
fn take(funds: &mut U256, wanted: U256) -> U256 {
    let taken = wanted.min(*funds);
    *funds -= taken;
    taken
}

impl RetryTx {
    fn event(&self) -> RedeemScheduled {
        let Self {
            ticket,
            nonce,
            gas,
            refund_to,
            max_refund,
            submission_fee,
            ..
        } = *self;
        RedeemScheduled {
            ticket,
            retry: self.hash(),
            nonce,
            gas,
            donor: refund_to,
            max_refund,
            submission_fee,
        }
    }
}

impl ArbOs<'_, '_> {
    pub(super) fn is_live(&mut self, id: B256) -> Result<bool, ExecError> {
        Ok(self.number(ticket(id).at(TIMEOUT))? >= self.now().max(1))
    }

    pub(super) fn timeout(&mut self, id: B256) -> Result<u64, ExecError> {
        let extended = self
            .number(ticket(id).at(EXTENSIONS))?
            .saturating_mul(LIFETIME);
        Ok(self
            .number(ticket(id).at(TIMEOUT))?
            .saturating_add(extended))
    }

    pub(super) fn beneficiary(&mut self, id: B256) -> Result<Address, ExecError> {
        self.address(ticket(id).at(BENEFICIARY))
    }

    /// The number of storage words that a ticket is charged for, or `None` unless it is live.
    pub(super) fn size(&mut self, id: B256) -> Result<Option<u64>, ExecError> {
        Ok(if self.is_live(id)? {
            Some(7 + self.number(calldata(id).at(0))?.div_ceil(32))
        } else {
            None
        })
    }

    fn enqueue(&mut self, id: B256) -> Result<(), ExecError> {
        let position = self.increment(queue(QUEUE_BACK))?;
        self.set(queue(position), id.into())
    }

    fn create(
        &mut self,
        id: B256,
        Call {
            from,
            to,
            value,
            data,
        }: &Call,
        beneficiary: Address,
    ) -> Result<(), ExecError> {
        let timeout = U256::from(self.now().saturating_add(LIFETIME));
        let fields = [
            (FROM, word(*from)),
            (TO, to.map_or(NO_RECIPIENT, word)),
            (VALUE, *value),
            (BENEFICIARY, word(beneficiary)),
            (TIMEOUT, timeout),
        ];
        for (index, value) in fields {
            self.set(ticket(id).at(index), value)?;
        }
        let chunks = data.chunks(32).map(U256::from_be_slice);
        for (index, value) in (0..).zip([U256::from(data.len())].into_iter().chain(chunks)) {
            self.set(calldata(id).at(index), value)?;
        }
        self.enqueue(id)
    }

    fn call_of(&mut self, id: B256) -> Result<Call, ExecError> {
        let from = self.address(ticket(id).at(FROM))?;
        let to = self.get(ticket(id).at(TO))?;
        let value = self.get(ticket(id).at(VALUE))?;
        let length = self.number(calldata(id).at(0))?;
        let mut data = Vec::new();
        for index in 0..=length / 32 {
            let bytes = self.get(calldata(id).at(index + 1))?.to_be_bytes::<32>();
            data.extend_from_slice(&bytes[32 - (length - 32 * index).min(32) as usize..]);
        }
        Ok(Call {
            from,
            to: (to != NO_RECIPIENT).then(|| Address::from_word(to.into())),
            value,
            data: data.into(),
        })
    }

    /// Removes a ticket, and gives its beneficiary what is in escrow.
    fn delete(&mut self, id: B256) -> Result<(), ExecError> {
        let beneficiary = self.beneficiary(id)?;
        let wei = self.balance(escrow(id))?;
        self.transfer(escrow(id), beneficiary, wei)?;
        let length = self.number(calldata(id).at(0))?;
        (TRIES..=EXTENSIONS).try_for_each(|index| self.set(ticket(id).at(index), U256::ZERO))?;
        (0..=length.div_ceil(32)).try_for_each(|index| self.set(calldata(id).at(index), U256::ZERO))
    }

    /// Takes the oldest entry off the queue, if its ticket is gone or its time is up.
    pub(super) fn reap(&mut self) -> Result<(), ExecError> {
        let front = self.number(queue(QUEUE_FRONT))?;
        if front == self.number(queue(QUEUE_BACK))? {
            return Ok(());
        }
        let id = self.get(queue(front))?.into();
        let timeout = self.number(ticket(id).at(TIMEOUT))?;
        if timeout >= self.now() {
            return Ok(());
        }
        self.increment(queue(QUEUE_FRONT))?;
        self.set(queue(front), U256::ZERO)?;
        if timeout == 0 {
            return Ok(());
        }
        match self.number(ticket(id).at(EXTENSIONS))?.checked_sub(1) {
            None => self.delete(id),
            Some(left) => {
                self.set_number(ticket(id).at(EXTENSIONS), left)?;
                self.set_number(ticket(id).at(TIMEOUT), timeout + LIFETIME)
            }
        }
    }

    /// Adds a week to a live ticket, and returns its new timeout unless it has more than a week
    /// left.
    pub(super) fn keep_alive(&mut self, id: B256, size: u64) -> Result<Option<u64>, ExecError> {
        self.charge(
            size.saturating_mul(WRITE_GAS / 100)
                .saturating_add(READ_GAS),
        );
        let timeout = self.timeout(id)?;
        if timeout > self.now().saturating_add(LIFETIME) {
            return Ok(None);
        }
        self.enqueue(id)?;
        self.increment(ticket(id).at(EXTENSIONS))?;
        self.charge(REAPING_GAS);
        let timeout = timeout.saturating_add(LIFETIME);
        self.emit(
            ARB_RETRYABLE_TX,
            &LifetimeExtended {
                ticket: id,
                timeout: U256::from(timeout),
            },
        );
        Ok(Some(timeout))
    }

    /// Schedules a retry of a live ticket with the rest of the call's gas. Returns the retry's
    /// hash, or `None` if too little gas is left.
    pub(super) fn redeem(
        &mut self,
        id: B256,
        donor: Address,
        gas_limit: u64,
    ) -> Result<Option<B256>, ExecError> {
        if self.version >= 50 {
            return Err(unmodelled("a ticket's redemption by hand from ArbOS 50 on"));
        }
        let nonce = self.increment(ticket(id).at(TRIES))?;
        let call = self.call_of(id)?;
        let fee_cap = self.base_fee();
        let max_refund = U256::MAX;
        let submission_fee = U256::ZERO;
        let mut retry = RetryTx {
            call,
            ticket: id,
            nonce,
            gas: 0,
            fee_cap,
            refund_to: donor,
            max_refund,
            submission_fee,
        };
        let still_to_pay = event_gas(&retry.event()) + READ_GAS + WRITE_GAS + 3 * words(32);
        let Some(gas) = gas_limit.checked_sub(self.gas_used.saturating_add(still_to_pay)) else {
            self.charge(still_to_pay);
            return Ok(None);
        };
        if gas < MIN_GAS {
            return Ok(None);
        }
        retry.gas = gas;
        self.emit(ARB_RETRYABLE_TX, &retry.event());
        self.charge(gas);
        // The donated gas leaves the backlog, since the retry adds what it really uses.
        self.change_backlogs(|backlog| backlog.saturating_sub(gas))?;
        Ok(Some(retry.hash()))
    }

    /// Splits the cost of a ticket's gas between the infrastructure and network fee accounts.
    fn shares(&mut self, gas: u64, price: U256) -> Result<[(Address, U256); 2], ExecError> {
        let network = self.address(Subspace::ROOT.at(NETWORK_FEE_ACCOUNT))?;
        let total = price * U256::from(gas);
        let infrastructure = if self.version >= 11 {
            self.infrastructure_share(gas, total)?
        } else {
            (network, U256::ZERO)
        };
        Ok([infrastructure, (network, total - infrastructure.1)])
    }

    /// Creates a ticket and schedules its first retry. Returns the gas bought for that, or `None`
    /// if the submission fails.
    pub(super) fn submit(
        &mut self,
        submission: &SubmitRetryableTx,
    ) -> Result<Option<u64>, ExecError> {
        let SubmitRetryableTx {
            ref call,
            l1_base_fee,
            deposit,
            gas,
            fee_cap,
            max_submission_fee,
            refund_to,
            ..
        } = *submission;
        let id = submission.hash();
        let from = call.from;
        let base_fee = self.base_fee();
        let network = self.address(Subspace::ROOT.at(NETWORK_FEE_ACCOUNT))?;
        let fee = l1_base_fee.saturating_mul(U256::from(1400 + 6 * call.data.len()));
        mint(self.context, from, deposit)?;
        if self.balance(from)? < max_submission_fee || max_submission_fee < fee {
            return Ok(None);
        }
        // Only what was deposited may be refunded, and not what the sender had before.
        let mut refundable = deposit.saturating_sub(call.value);
        self.transfer(from, network, fee)?;
        let mut withheld = take(&mut refundable, fee);
        self.transfer(
            from,
            refund_to,
            take(&mut refundable, max_submission_fee - fee),
        )?;
        if !self.transfer(from, escrow(id), call.value)? {
            self.transfer(network, from, fee)?;
            return self.transfer(from, refund_to, withheld).map(|_| None);
        }
        self.create(id, call, submission.beneficiary)?;
        self.emit(ARB_RETRYABLE_TX, &TicketCreated { ticket: id });

        let max_gas_cost = fee_cap.saturating_mul(U256::from(gas));
        if self.balance(from)? < max_gas_cost || gas < MIN_GAS || fee_cap < base_fee {
            return self
                .transfer(from, refund_to, take(&mut refundable, max_gas_cost))
                .map(|_| Some(0));
        }
        for (account, share) in self.shares(gas, base_fee)? {
            self.transfer(from, account, share)?;
        }
        let cost = base_fee * U256::from(gas);
        withheld += take(&mut refundable, cost);
        self.transfer(from, refund_to, take(&mut refundable, max_gas_cost - cost))?;
        let nonce = self.increment(ticket(id).at(TRIES))?;
        let max_refund = refundable + withheld;
        let retry = RetryTx {
            call: call.clone(),
            ticket: id,
            nonce,
            gas,
            fee_cap: base_fee,
            refund_to,
            max_refund,
            submission_fee: fee,
        };
        self.emit(ARB_RETRYABLE_TX, &retry.event());
        Ok(Some(gas))
    }

    /// Before a retry, credits the sender with the escrowed value and the cost of the prepaid gas.
    pub(super) fn begin_retry(
        &mut self,
        RetryTx {
            call, ticket, gas, ..
        }: &RetryTx,
        price: U256,
    ) -> Result<(), ExecError> {
        if !self.is_live(*ticket)? || !self.transfer(escrow(*ticket), call.from, call.value)? {
            return Err(unmodelled("a try at a ticket that is gone"));
        }
        mint(self.context, call.from, price * U256::from(*gas))
    }

    /// After a retry, refunds unused gas from the fee accounts, and deletes the ticket if its call
    /// succeeded.
    pub(super) fn end_retry(
        &mut self,
        retry: &RetryTx,
        price: U256,
        used: u64,
        has_succeeded: bool,
    ) -> Result<(), ExecError> {
        let RetryTx {
            ref call,
            ticket,
            gas,
            refund_to,
            mut max_refund,
            submission_fee,
            ..
        } = *retry;
        let unused = gas.saturating_sub(used);
        burn(self.context, call.from, price * U256::from(unused))?;
        let [infrastructure, network] = self.shares(unused, price)?;
        let mut refunds = Vec::new();
        let to_donor = take(&mut max_refund, submission_fee);
        refunds.extend(has_succeeded.then_some((network.0, submission_fee, to_donor)));
        take(&mut max_refund, price * U256::from(used));
        refunds.extend(
            [infrastructure, network].map(|(payer, wei)| (payer, wei, take(&mut max_refund, wei))),
        );
        for (payer, wei, to_donor) in refunds {
            // A fee account with too little ether refunds nothing.
            self.transfer(payer, refund_to, to_donor)?;
            self.transfer(payer, call.from, wei - to_donor)?;
        }
        if has_succeeded {
            self.delete(ticket)
        } else {
            self.transfer(call.from, escrow(ticket), call.value)
                .map(drop)
        }
    }
}
