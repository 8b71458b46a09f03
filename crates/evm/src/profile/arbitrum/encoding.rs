//! The RLP encoding of Arbitrum's own transaction types.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use chaintape_history::{Encoding, Transaction, envelope};
use serde::de::DeserializeOwned;

use super::ARBITRUM_ONE;
use crate::ExecError;

/// The type of an ether deposit from L1.
pub(super) const DEPOSIT: u8 = 0x64;
/// The type of a transaction that an account sent on L1. [`CONTRACT`] is the same for a contract.
pub(super) const UNSIGNED: u8 = 0x65;
pub(super) const CONTRACT: u8 = 0x66;
/// The type of an attempt to redeem a retryable ticket.
pub(super) const RETRY: u8 = 0x68;
pub(super) const SUBMIT_RETRYABLE: u8 = 0x69;
/// The type of a transaction that ArbOS itself sends.
pub(super) const INTERNAL: u8 = 0x6a;

fn missing_field(name: &str) -> ExecError {
    ExecError::Unsupported(format!(
        "the node sent the transaction without a valid `{name}`"
    ))
}

fn field<T: DeserializeOwned>(tx: &Transaction, name: &str) -> Result<T, ExecError> {
    tx.other
        .get(name)
        .ok()
        .flatten()
        .ok_or_else(|| missing_field(name))
}

fn fee_cap(tx: &Transaction) -> Result<U256, ExecError> {
    tx.max_fee_per_gas
        .or(tx.gas_price)
        .map(U256::from)
        .ok_or_else(|| missing_field("maxFeePerGas"))
}

fn recipient(to: &Option<Address>) -> &[u8] {
    to.as_ref().map_or(&[], |to| &to[..])
}

/// The call that a retryable ticket holds.
#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) from: Address,
    pub(super) to: Option<Address>,
    pub(super) value: U256,
    pub(super) data: Bytes,
}

#[derive(Debug, Clone)]
pub(super) struct RetryTx {
    pub(super) call: Call,
    pub(super) ticket: B256,
    /// The number of earlier attempts to redeem the ticket.
    pub(super) nonce: u64,
    pub(super) gas: u64,
    pub(super) fee_cap: U256,
    pub(super) refund_to: Address,
    /// The most wei that `refund_to` gets back. Any further refund goes to the call's sender.
    pub(super) max_refund: U256,
    pub(super) submission_fee: U256,
}

impl RetryTx {
    pub(super) fn of(tx: &Transaction) -> Result<Self, ExecError> {
        Ok(Self {
            call: Call {
                from: tx.from,
                to: tx.to,
                value: tx.value,
                data: tx.input.clone(),
            },
            ticket: field(tx, "ticketId")?,
            nonce: tx.nonce.ok_or_else(|| missing_field("nonce"))?.to(),
            gas: tx.gas,
            fee_cap: fee_cap(tx)?,
            refund_to: field(tx, "refundTo")?,
            max_refund: field(tx, "maxRefund")?,
            submission_fee: field(tx, "submissionFeeRefund")?,
        })
    }

    fn encoded(&self) -> Vec<u8> {
        let call = &self.call;
        envelope(
            RETRY,
            &[
                &ARBITRUM_ONE,
                &self.nonce,
                &call.from,
                &self.fee_cap,
                &self.gas,
                &recipient(&call.to),
                &call.value,
                &call.data,
                &self.ticket,
                &self.refund_to,
                &self.max_refund,
                &self.submission_fee,
            ],
        )
    }

    pub(super) fn hash(&self) -> B256 {
        keccak256(self.encoded())
    }
}

#[derive(Debug, Clone)]
pub(super) struct SubmitRetryableTx {
    pub(super) call: Call,
    request: B256,
    pub(super) l1_base_fee: U256,
    pub(super) deposit: U256,
    pub(super) gas: u64,
    pub(super) fee_cap: U256,
    pub(super) beneficiary: Address,
    pub(super) max_submission_fee: U256,
    pub(super) refund_to: Address,
}

impl SubmitRetryableTx {
    pub(super) fn of(tx: &Transaction) -> Result<Self, ExecError> {
        let to = field(tx, "retryTo").ok();
        let data = field(tx, "retryData").unwrap_or_default();
        Ok(Self {
            call: Call {
                from: tx.from,
                to,
                value: field(tx, "retryValue")?,
                data,
            },
            request: field(tx, "requestId")?,
            l1_base_fee: field(tx, "l1BaseFee")?,
            deposit: field(tx, "depositValue")?,
            gas: tx.gas,
            fee_cap: fee_cap(tx)?,
            beneficiary: field(tx, "beneficiary")?,
            max_submission_fee: field(tx, "maxSubmissionFee")?,
            refund_to: field(tx, "refundTo")?,
        })
    }

    fn encoded(&self) -> Vec<u8> {
        let call = &self.call;
        envelope(
            SUBMIT_RETRYABLE,
            &[
                &ARBITRUM_ONE,
                &self.request,
                &call.from,
                &self.l1_base_fee,
                &self.deposit,
                &self.fee_cap,
                &self.gas,
                &recipient(&call.to),
                &call.value,
                &self.beneficiary,
                &self.max_submission_fee,
                &self.refund_to,
                &call.data,
            ],
        )
    }

    /// The transaction's hash, which is also its ticket's id.
    pub(super) fn hash(&self) -> B256 {
        keccak256(self.encoded())
    }
}

pub(super) struct ArbitrumEncoding;

impl Encoding for ArbitrumEncoding {
    fn transaction(&self, tx: &Transaction) -> Option<Vec<u8>> {
        let chain = &ARBITRUM_ONE;
        let to = &recipient(&tx.to);
        let request = || field::<B256>(tx, "requestId").ok();
        let Transaction {
            from,
            gas,
            value,
            input,
            ..
        } = tx;
        Some(match tx.type_id() {
            DEPOSIT => envelope(DEPOSIT, &[chain, &request()?, from, to, value]),
            UNSIGNED => envelope(
                UNSIGNED,
                &[
                    chain,
                    from,
                    &tx.nonce?,
                    &fee_cap(tx).ok()?,
                    gas,
                    to,
                    value,
                    input,
                ],
            ),
            CONTRACT => envelope(
                CONTRACT,
                &[
                    chain,
                    &request()?,
                    from,
                    &fee_cap(tx).ok()?,
                    gas,
                    to,
                    value,
                    input,
                ],
            ),
            RETRY => RetryTx::of(tx).ok()?.encoded(),
            SUBMIT_RETRYABLE => SubmitRetryableTx::of(tx).ok()?.encoded(),
            INTERNAL => envelope(INTERNAL, &[chain, input]),
            _ => tx.signed_bytes()?,
        })
    }
}
