//! Reading state with one or two standard calls for each value, which every node supports.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use chaintape_core::{ErrorClass, Intent, RawJson, RpcCall};
use serde::Deserialize;
use serde_json::json;

use super::{
    capability::Capability,
    client::{Client, header_call},
    pinning::{StateCall, hash_in},
    round::{Pending, StateRpc},
};
use crate::{
    BlockId, Header, HistoryError, Need, Read, StateKey, StateValue, UNSETTLED_BLOCKS,
    replies::{decode, hex_number},
};

fn intent_of(read: &Read) -> Intent {
    if read.need == Need::Needed {
        Intent::Needed
    } else {
        Intent::Guess
    }
}

pub(super) fn calls_for(read: &Read) -> Vec<StateCall> {
    let call = |method, params| StateCall {
        intent: intent_of(read),
        ..StateCall::new(read.after, method, params)
    };
    match read.key {
        StateKey::Account(address) => ["eth_getBalance", "eth_getCode"]
            .map(|method| call(method, vec![json!(address)]))
            .into(),
        StateKey::Nonce(address) => vec![call("eth_getTransactionCount", vec![json!(address)])],
        StateKey::Slot(address, slot) => {
            vec![call(
                "eth_getStorageAt",
                vec![json!(address), json!(B256::from(slot))],
            )]
        }
        StateKey::BlockHash(_) => Vec::new(),
    }
}

fn value_of(key: StateKey, results: &[RawJson]) -> Result<StateValue, HistoryError> {
    match (key, results) {
        (StateKey::Account(_), [balance, code]) => Ok(StateValue::account(
            hex_number("eth_getBalance", balance)?,
            0,
            decode("eth_getCode", code)?,
        )),
        (StateKey::Nonce(_), [nonce]) => {
            hex_number("eth_getTransactionCount", nonce).map(StateValue::Word)
        }
        (StateKey::Slot(..), [word]) => hex_number("eth_getStorageAt", word).map(StateValue::Word),
        _ => Err(HistoryError::Malformed {
            method: "a batch".into(),
            cause: "answers are missing".into(),
        }),
    }
}

async fn values(rpc: StateRpc<'_>, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>> {
    let calls: Vec<_> = reads.iter().map(calls_for).collect();
    let counts: Vec<_> = calls.iter().map(Vec::len).collect();
    let mut results = rpc
        .ask(&Vec::from_iter(calls.into_iter().flatten()))
        .await
        .into_iter();
    let value = |(read, count): (&Read, usize)| {
        let own: Vec<_> = results.by_ref().take(count).collect();
        value_of(read.key, &own.into_iter().collect::<Result<Vec<_>, _>>()?)
    };
    reads.iter().zip(counts).map(value).collect()
}

/// Answers each of these reads of accounts, nonces and slots.
pub(super) async fn read(rpc: StateRpc<'_>, mut pending: Vec<&mut Pending>) {
    let reads: Vec<_> = pending.iter().map(|pending| pending.read).collect();
    for (pending, value) in pending.iter_mut().zip(values(rpc, &reads).await) {
        pending.result = Some(value);
    }
    // Only its nonce tells whether an account with no balance and no code exists.
    let (empty, nonces): (Vec<_>, Vec<_>) = pending
        .into_iter()
        .filter_map(|pending| match (pending.read, &pending.result) {
            (
                read @ Read {
                    key: StateKey::Account(address),
                    ..
                },
                Some(Ok(StateValue::Account(None))),
            ) => Some((
                pending,
                Read {
                    key: StateKey::Nonce(address),
                    ..read
                },
            )),
            _ => None,
        })
        .unzip();
    for (pending, nonce) in empty.into_iter().zip(values(rpc, &nonces).await) {
        let is_used = nonce.map(|nonce| nonce != StateValue::Word(U256::ZERO));
        pending.result = Some(
            is_used.map(|is_used| StateValue::account(U256::ZERO, is_used.into(), Bytes::new())),
        );
    }
}

/// Reads balances. The first is requested alone, so that a node which lacks the state costs only
/// one call.
pub(super) async fn read_balances(
    rpc: StateRpc<'_>,
    after: BlockId,
    accounts: &[Address],
) -> Result<Vec<U256>, HistoryError> {
    const METHOD: &str = "eth_getBalance";
    let call = |account| StateCall {
        intent: Intent::Guess,
        ..StateCall::new(after, METHOD, [json!(account)])
    };
    let (first, rest) = accounts.split_at(accounts.len().min(1));
    let mut balances = Vec::new();
    for accounts in [first, rest] {
        for reply in rpc.ask(&Vec::from_iter(accounts.iter().map(call))).await {
            balances.push(hex_number(METHOD, &reply?)?);
        }
    }
    Ok(balances)
}

/// Finds the hash of block `number` by following parent hashes back from `block`. Returns `None` if
/// that chain breaks off.
async fn ancestor(
    client: &Client,
    mut block: BlockId,
    number: u64,
) -> Result<Option<B256>, HistoryError> {
    while block.number > number {
        let header = client
            .ask::<Option<Header>>(RpcCall::new(
                "eth_getBlockByHash",
                json!([block.hash, false]),
            ))
            .await;
        match header {
            Ok(Some(header)) if header.hash == block.hash && !header.parent_hash.is_zero() => {
                block = header.parent()
            }
            Ok(Some(header)) if header.hash == block.hash => return Ok(None),
            Ok(_) => return Err(HistoryError::Replaced(block.number)),
            Err(error) if error.class() == Some(ErrorClass::MethodMissing) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    Ok(Some(block.hash))
}

/// Answers a read of a block hash.
pub(super) async fn read_hash(client: &Client, pending: &mut Pending) {
    let StateKey::BlockHash(number) = pending.read.key else {
        return;
    };
    let hash = async {
        // Only the last few heights can differ on a sibling fork, so older blocks are safe to
        // request by number.
        if pending
            .read
            .after
            .number
            .checked_sub(number)
            .is_some_and(|depth| depth < UNSETTLED_BLOCKS)
            && let Some(hash) = ancestor(client, pending.read.after, number).await?
        {
            return Ok(hash);
        }
        hash_in(
            number,
            &client
                .ask(header_call(number).with_intent(intent_of(&pending.read)))
                .await?,
        )
    };
    pending.result = Some(hash.await.map(|hash| StateValue::Word(hash.into())));
}

/// Reads accounts with one call each, where the node has `eth_getAccountInfo`.
pub(super) async fn read_account_infos(
    capability: &Capability,
    rpc: StateRpc<'_>,
    mut reads: Vec<&mut Pending>,
) {
    const METHOD: &str = "eth_getAccountInfo";
    #[derive(Deserialize)]
    struct Info {
        balance: U256,
        nonce: U64,
        code: Bytes,
    }
    while !reads.is_empty()
        && let Some(permit) = capability.permit().await
    {
        let mut asked: Vec<_> = reads
            .drain(..if permit.is_probe() { 1 } else { reads.len() })
            .collect();
        let call = |read: &Read| StateCall {
            intent: intent_of(read),
            ..StateCall::new(read.after, METHOD, [json!(read.key.address())])
        };
        let calls: Vec<_> = asked.iter().map(|pending| call(&pending.read)).collect();
        for (pending, reply) in asked.iter_mut().zip(rpc.ask(&calls).await) {
            match reply.and_then(|reply| decode::<Info>(METHOD, &reply)) {
                Ok(Info {
                    balance,
                    nonce,
                    code,
                }) => {
                    capability.note_success();
                    pending.result = Some(Ok(StateValue::account(balance, nonce.to(), code)));
                }
                Err(error) if error.is_block_error() && !permit.is_probe() => {
                    pending.result = Some(Err(error))
                }
                Err(error) => capability.note_failure(&error),
            }
        }
        if !capability.works() {
            return;
        }
    }
}
