//! The bytes of Arbitrum's own transaction types.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use chaintape_history::{Encoding, Transaction, envelope};
use serde::de::DeserializeOwned;

use super::ARBITRUM_ONE;
use crate::ExecError;

/// Ether from L1.
pub(super) const DEPOSIT: u8 = 0x64;
/// Sent on L1 by an account, or by a contract.
pub(super) const UNSIGNED: u8 = 0x65;
pub(super) const CONTRACT: u8 = 0x66;
/// A try at the call of a retryable ticket.
pub(super) const RETRY: u8 = 0x68;
pub(super) const SUBMIT_RETRYABLE: u8 = 0x69;
/// From ArbOS itself.
pub(super) const INTERNAL: u8 = 0x6a;

fn lacks(name: &str) -> ExecError {
    ExecError::Unsupported(format!(
        "the node sent the transaction without a valid `{name}`"
    ))
}

fn field<T: DeserializeOwned>(tx: &Transaction, name: &str) -> Result<T, ExecError> {
    tx.other.get(name).ok().flatten().ok_or_else(|| lacks(name))
}

fn fee_cap(tx: &Transaction) -> Result<U256, ExecError> {
    tx.max_fee_per_gas
        .or(tx.gas_price)
        .map(U256::from)
        .ok_or_else(|| lacks("maxFeePerGas"))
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
pub(super) struct Retry {
    pub(super) call: Call,
    pub(super) ticket: B256,
    /// How many tries came before.
    pub(super) nonce: u64,
    pub(super) gas: u64,
    pub(super) fee_cap: U256,
    pub(super) refund_to: Address,
    /// What is refunded beyond this goes to the call's sender.
    pub(super) max_refund: U256,
    pub(super) submission_fee: U256,
}

impl Retry {
    pub(super) fn of(tx: &Transaction) -> Result<Self, ExecError> {
        Ok(Self {
            call: Call {
                from: tx.from,
                to: tx.to,
                value: tx.value,
                data: tx.input.clone(),
            },
            ticket: field(tx, "ticketId")?,
            nonce: tx.nonce.ok_or_else(|| lacks("nonce"))?.to(),
            gas: tx.gas,
            fee_cap: fee_cap(tx)?,
            refund_to: field(tx, "refundTo")?,
            max_refund: field(tx, "maxRefund")?,
            submission_fee: field(tx, "submissionFeeRefund")?,
        })
    }

    fn encoded(&self) -> Vec<u8> {
        let Self {
            call:
                Call {
                    from,
                    to,
                    value,
                    data,
                },
            ticket,
            nonce,
            gas,
            fee_cap,
            refund_to,
            max_refund,
            submission_fee,
        } = self;
        let to = &recipient(to);
        envelope(
            RETRY,
            &[
                &ARBITRUM_ONE,
                nonce,
                from,
                fee_cap,
                gas,
                to,
                value,
                data,
                ticket,
                refund_to,
                max_refund,
                submission_fee,
            ],
        )
    }

    pub(super) fn hash(&self) -> B256 {
        keccak256(self.encoded())
    }
}

#[derive(Debug, Clone)]
pub(super) struct Submission {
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

impl Submission {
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
        let Self {
            call:
                Call {
                    from,
                    to,
                    value,
                    data,
                },
            request,
            l1_base_fee,
            deposit,
            gas,
            fee_cap,
            ..
        } = self;
        let to = &recipient(to);
        let Self {
            beneficiary,
            max_submission_fee,
            refund_to,
            ..
        } = self;
        envelope(
            SUBMIT_RETRYABLE,
            &[
                &ARBITRUM_ONE,
                request,
                from,
                l1_base_fee,
                deposit,
                fee_cap,
                gas,
                to,
                value,
                beneficiary,
                max_submission_fee,
                refund_to,
                data,
            ],
        )
    }

    /// The id of its ticket.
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
            RETRY => Retry::of(tx).ok()?.encoded(),
            SUBMIT_RETRYABLE => Submission::of(tx).ok()?.encoded(),
            INTERNAL => envelope(INTERNAL, &[chain, input]),
            _ => tx.signed_bytes()?,
        })
    }
}
