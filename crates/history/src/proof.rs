//! Proving a block against its own hash.
//!
//! The hash commits to the header, and the header's roots to every transaction, receipt and log. So
//! a block that passes is the block with that hash, whoever served it. The caller must still show
//! that the hash belongs to the right history, by the chain of parent hashes.

use alloy_consensus::proofs::{calculate_withdrawals_root, ordered_trie_root_with_encoder};
use alloy_primitives::{B256, KECCAK256_EMPTY, keccak256};

use crate::{Block, Encoding, Header, HistoryError, encoding::Blooms};

const TRANSACTIONS_WORTH_A_THREAD: usize = 64;

fn root_of(items: &[Vec<u8>]) -> B256 {
    ordered_trie_root_with_encoder(items, |item, buffer| buffer.extend_from_slice(item))
}

impl Header {
    /// Checks that the header's fields hash to its `hash`.
    pub fn prove(&self, encoding: &dyn Encoding) -> Result<(), HistoryError> {
        match encoding.header_hash(self) {
            hash if hash == self.hash => Ok(()),
            _ => Err(self
                .unproven("its header's fields do not give its hash, so one of them was changed")),
        }
    }

    /// Whether this is a placeholder for a block of which the node knows only the number and hash.
    /// It has no state root and used no gas, so there is nothing to replay.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.state_root.is_none_or(|root| root.is_zero())
            && self.gas_used == 0
            && self.parent_hash.is_zero()
    }

    fn unproven(&self, cause: impl Into<String>) -> HistoryError {
        HistoryError::Unproven {
            block: self.number,
            cause: cause.into(),
        }
    }
}

impl Block {
    /// Computes the transactions root. Fails on a transaction that cannot be encoded, or whose
    /// fields do not give its hash.
    pub fn transactions_root(&self, encoding: &dyn Encoding) -> Result<B256, HistoryError> {
        let mut encoded = Vec::with_capacity(self.transactions.len());
        for (index, (tx, _)) in self.transactions.iter().enumerate() {
            let unknown = HistoryError::UnknownTransaction {
                block: self.header.number,
                index,
                type_id: tx.type_id(),
            };
            let bytes = encoded.push_mut(encoding.transaction(tx).ok_or(unknown)?);
            // Anvil mixes the sender into the hash of an impersonated transaction, so its fields
            // cannot give that.
            if keccak256(bytes) != tx.hash && !tx.is_impersonated() {
                let cause = format!(
                    "the fields of transaction {index} ({}) do not give its hash, so one of them was changed",
                    tx.hash
                );
                return Err(self.header.unproven(cause));
            }
        }
        Ok(root_of(&encoded))
    }

    /// Computes the receipts root. Fails on a receipt whose gas does not fit the cumulative total.
    pub fn receipts_root(&self, encoding: &dyn Encoding) -> Result<B256, HistoryError> {
        let mut encoded = Vec::with_capacity(self.transactions.len());
        let mut gas = 0_u64;
        let mut blooms = Blooms::default();
        for (index, (tx, receipt)) in self.transactions.iter().enumerate() {
            gas = gas.saturating_add(receipt.gas_used);
            if receipt
                .cumulative_gas_used
                .is_some_and(|stated| stated.to::<u64>() != gas)
            {
                let cause = format!(
                    "the gasUsed and cumulativeGasUsed of receipt {index} do not add up, so a receipt was changed"
                );
                return Err(self.header.unproven(cause));
            }
            let type_id = receipt.tx_type.map_or(tx.type_id(), |id| id.to());
            encoded.push(receipt.encoded(
                type_id,
                gas,
                &encoding.receipt_suffix(&self.header, receipt),
                &mut blooms,
            ));
        }
        Ok(root_of(&encoded))
    }

    /// Checks the header against the block hash, and the transactions, receipts and withdrawals
    /// against the header's roots. Without an `encoding`, it only checks that the receipts add up
    /// to the header's gas.
    pub fn prove(&self, encoding: Option<&dyn Encoding>) -> Result<(), HistoryError> {
        let header = &self.header;
        let Some(encoding) = encoding else {
            return self.check_gas();
        };
        header.prove(encoding)?;
        let (transactions_root, receipts_root) = match self.transactions.len() {
            ..TRANSACTIONS_WORTH_A_THREAD => (
                self.transactions_root(encoding),
                self.receipts_root(encoding),
            ),
            _ => rayon::join(
                || self.transactions_root(encoding),
                || self.receipts_root(encoding),
            ),
        };
        // For the empty blocks that it mines in bulk, Hardhat gives the hash of no bytes as the
        // transactions root.
        let is_said_to_be_empty =
            self.transactions.is_empty() && header.transactions_root == Some(KECCAK256_EMPTY);
        if Some(transactions_root?) != header.transactions_root && !is_said_to_be_empty {
            return Err(header.unproven("its transactions do not give its transactionsRoot, so the node left something out, or changed their order or content"));
        }
        if Some(receipts_root?) != header.receipts_root {
            return Err(header
                .unproven("its receipts do not give its receiptsRoot, so a receipt or a log was changed or left out"));
        }
        match header
            .withdrawals
            .as_deref()
            .zip(header.withdrawals_root)
            .filter(|_| encoding.has_withdrawals())
        {
            Some((withdrawals, root)) if calculate_withdrawals_root(withdrawals) != root => {
                Err(header.unproven("its withdrawals do not give its withdrawalsRoot"))
            }
            _ => Ok(()),
        }
    }

    fn check_gas(&self) -> Result<(), HistoryError> {
        let listed = self.transactions.iter().fold(0_u64, |sum, (_, receipt)| {
            sum.saturating_add(receipt.gas_used)
        });
        let stated = self.header.gas_used;
        // From Amsterdam on, the header's gas is not the sum of the receipts'.
        if listed == stated || self.header.slot_number.is_some() {
            return Ok(());
        }
        let cause = format!(
            "its transactions used {listed} gas, but its header says {stated}; the node left something out"
        );
        Err(self.header.unproven(cause))
    }
}
