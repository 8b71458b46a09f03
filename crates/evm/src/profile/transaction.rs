//! Converting transactions to revm's `TxEnv`.

use alloy_primitives::TxKind;
use chaintape_history::Transaction;
use revm::{context::TxEnv, context_interface::either::Either};

use super::Ethereum;
use crate::ExecError;

impl Ethereum {
    /// Converts a transaction of one of Ethereum's five types, exactly as it was sent.
    pub fn tx_env(tx: &Transaction) -> Result<TxEnv, ExecError> {
        fn required<T: Clone>(field: &str, value: &Option<T>) -> Result<T, ExecError> {
            value.clone().ok_or_else(|| {
                ExecError::Unsupported(format!(
                    "the node sent the transaction without its `{field}`"
                ))
            })
        }
        let tx_type = tx.type_id();
        if tx_type > 4 {
            return Err(ExecError::Unsupported(format!(
                "transaction type {tx_type:#x} is not one of Ethereum's"
            )));
        }
        let mut env = TxEnv {
            tx_type,
            caller: tx.from,
            gas_limit: tx.gas,
            kind: tx.to.map_or(TxKind::Create, TxKind::Call),
            value: tx.value,
            data: tx.input.clone(),
            nonce: required("nonce", &tx.nonce)?.to(),
            // Some nodes write 0 for a transaction that is signed for no chain.
            chain_id: tx.chain_id.map(|id| id.to()).filter(|&id| id != 0),
            ..TxEnv::default()
        };
        if tx_type >= 1 {
            env.access_list = tx.access_list.clone().unwrap_or_default();
        }
        if tx_type >= 2 {
            env.gas_price = required("maxFeePerGas", &tx.max_fee_per_gas)?.to();
            env.gas_priority_fee =
                Some(required("maxPriorityFeePerGas", &tx.max_priority_fee_per_gas)?.to());
        } else {
            env.gas_price = required("gasPrice", &tx.gas_price)?.to();
        }
        if tx_type == 3 {
            env.max_fee_per_blob_gas = required("maxFeePerBlobGas", &tx.max_fee_per_blob_gas)?.to();
            env.blob_hashes = required("blobVersionedHashes", &tx.blob_versioned_hashes)?;
        }
        if tx_type == 4 {
            env.authorization_list = required("authorizationList", &tx.authorization_list)?
                .into_iter()
                .map(Either::Left)
                .collect();
        }
        Ok(env)
    }
}

/// Converts a rollup transaction that was sent on L1, and so has no gas price, nonce or chain id.
pub(super) fn l1_tx_env(tx: &Transaction) -> TxEnv {
    TxEnv {
        caller: tx.from,
        gas_limit: tx.gas,
        kind: tx.to.into(),
        value: tx.value,
        data: tx.input.clone(),
        chain_id: None,
        ..TxEnv::default()
    }
}
