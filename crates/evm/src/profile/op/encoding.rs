//! The RLP encoding of deposit transactions and their receipts.

use alloy_primitives::{B256, U64, U256};
use chaintape_history::{Encoding, Header, Receipt, Transaction, envelope};

pub(super) const DEPOSIT: u8 = 0x7e;
/// The type of Lagoon's post-execution transaction, which lists a block's gas refunds.
pub(super) const POST_EXECUTION: u8 = 0x7d;

pub(super) struct OpEncoding;

impl Encoding for OpEncoding {
    fn transaction(&self, tx: &Transaction) -> Option<Vec<u8>> {
        match tx.type_id() {
            DEPOSIT => {}
            POST_EXECUTION => return Some([&[POST_EXECUTION], &tx.input[..]].concat()),
            _ => return tx.signed_bytes(),
        }
        let source: B256 = tx.other.get("sourceHash").ok()??;
        let to = tx.to.as_ref().map_or(&[][..], |to| &to[..]);
        let mint: U256 = tx.other.get("mint").ok()?.unwrap_or_default();
        let is_system: bool = tx.other.get("isSystemTx").ok()?.unwrap_or_default();
        Some(envelope(
            DEPOSIT,
            &[
                &source, &tx.from, &to, &mint, &tx.value, &tx.gas, &is_system, &tx.input,
            ],
        ))
    }

    /// Before Canyon a receipt has no version, and the root leaves out its nonce.
    fn receipt_suffix(&self, _: &Header, receipt: &Receipt) -> Vec<u8> {
        let number = |name| receipt.other.get::<U64>(name).ok().flatten();
        let fields = number("depositNonce").zip(number("depositReceiptVersion"));
        fields
            .map(|(nonce, version)| [alloy_rlp::encode(nonce), alloy_rlp::encode(version)].concat())
            .unwrap_or_default()
    }

    /// From Isthmus on, `withdrawalsRoot` holds the storage root of the message passer.
    fn has_withdrawals(&self) -> bool {
        false
    }
}
