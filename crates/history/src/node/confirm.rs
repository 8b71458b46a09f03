//! Confirming values before a verdict depends on them.
//!
//! A receipt reveals a wrong value only if it changes the status, the gas or a log. So what a check
//! reads is proven against the state root with `eth_getProof`, or else read again with another
//! method than the first time.

use alloy_primitives::{Bytes, KECCAK256_EMPTY, U256, keccak256};
use futures::future::join_all;
use serde_json::json;

use super::{
    client::Client,
    pinning::StateCall,
    proofs,
    round::{Pending, StateRpc, unanswered},
    singles,
    state::{ReadMethod, StateReader},
};
use crate::{
    Account, Claim, HistoryError, KnownCode, Read, StateKey, StateValue,
    replies::{decode, hex_number},
};

/// Whether two values are the same to a check, which cannot tell an empty account from none.
fn agree(claimed: &StateValue, found: &StateValue) -> bool {
    let parts = |account: &Option<Account>| {
        account
            .as_ref()
            .map_or((U256::ZERO, KECCAK256_EMPTY), |account| {
                (account.balance, account.code_hash)
            })
    };
    match (claimed, found) {
        (StateValue::Account(claimed), StateValue::Account(found)) => {
            parts(claimed) == parts(found)
        }
        _ => claimed == found,
    }
}

fn describe(value: &StateValue) -> String {
    match value {
        StateValue::Word(word) => format!("{word:#x}"),
        StateValue::Account(None) => "no account".into(),
        StateValue::Account(Some(account)) => {
            format!("{} wei and the code {}", account.balance, account.code_hash)
        }
    }
}

/// Reads each value with its own plain calls. Code that was found is not requested again, since no
/// node errs by making code up.
async fn read_singly(rpc: StateRpc<'_>, mut unanswered: Vec<(&mut Pending, &StateValue)>) {
    let calls_for = |(pending, claimed): &(&mut Pending, &StateValue)| match pending.read.key {
        StateKey::Account(address) if claimed.contract().is_some() => {
            vec![StateCall::new(
                pending.read.after,
                "eth_getBalance",
                [json!(address)],
            )]
        }
        _ => singles::calls_for(&pending.read),
    };
    let calls: Vec<_> = unanswered.iter().map(calls_for).collect();
    let methods: Vec<Vec<_>> = calls
        .iter()
        .map(|calls| calls.iter().map(|call| call.method).collect())
        .collect();
    let mut replies = rpc
        .ask(&Vec::from_iter(calls.into_iter().flatten()))
        .await
        .into_iter();
    for ((pending, claimed), methods) in unanswered.iter_mut().zip(methods) {
        let own: Vec<_> = replies.by_ref().take(methods.len()).collect();
        let value = own
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .and_then(|own| {
                let number = own.first().filter(|number| number.as_str() != r#""0x""#);
                let empty = HistoryError::Malformed {
                    method: methods[0].into(),
                    cause: "it is empty, and not a zero".into(),
                };
                let number = hex_number(methods[0], number.ok_or(empty)?)?;
                let code_hash = match (pending.read.key, own.get(1)) {
                    (_, Some(code)) => keccak256(decode::<Bytes>("eth_getCode", code)?),
                    (StateKey::Account(_), _) => claimed
                        .contract()
                        .map_or(KECCAK256_EMPTY, |account| account.code_hash),
                    _ => return Ok(StateValue::Word(number)),
                };
                Ok(StateValue::Account(Some(Account {
                    balance: number,
                    code_hash,
                    code: Bytes::new(),
                })))
            });
        pending.result = Some(value);
    }
}

impl StateReader {
    pub(super) async fn confirm(
        &self,
        client: &Client,
        claims: &[Claim],
        known: &KnownCode,
    ) -> Result<(), HistoryError> {
        let rpc = self.rpc(client);
        let claims: Vec<_> = claims
            .iter()
            .filter(|(read, _)| read.key.address().is_some())
            .collect();
        let mut pending: Vec<_> = claims
            .iter()
            .map(|&&(read, _)| Pending { read, result: None })
            .collect();
        let mut reads: Vec<_> = pending.iter_mut().collect();
        reads.sort_by_key(|pending| pending.read.after);
        let blocks = reads.chunk_by_mut(|a, b| a.read.after == b.read.after);
        join_all(
            blocks
                .map(|reads| proofs::read(&self.proofs, rpc, reads))
                .collect::<Vec<_>>(),
        )
        .await;

        let is_slot = |read: &Read| matches!(read.key, StateKey::Slot(..));
        let others = unanswered(&mut reads, |read| {
            is_slot(read) && self.method_of(read) != ReadMethod::StorageValues
        });
        self.storage_values.read(rpc, others).await;
        self.reader
            .read(
                rpc,
                unanswered(&mut reads, |read| {
                    self.method_of(read) != ReadMethod::BulkReader
                }),
                known,
            )
            .await;
        let rest = pending
            .iter_mut()
            .zip(&claims)
            .filter(|(pending, _)| pending.result.is_none());
        read_singly(
            rpc,
            rest.map(|(pending, (_, claimed))| (pending, claimed))
                .collect(),
        )
        .await;

        for (Pending { read, result }, (_, claimed)) in pending.into_iter().zip(claims) {
            let cause = match result.unwrap_or(Err(HistoryError::NotWorthACall)) {
                Ok(found) if agree(claimed, &found) => continue,
                Ok(found) => format!(
                    "the node gave {}, and then {}",
                    describe(claimed),
                    describe(&found)
                ),
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => error.to_string(),
            };
            return Err(HistoryError::Unconfirmed {
                key: read.key,
                after: read.after.number,
                cause,
            });
        }
        Ok(())
    }
}
