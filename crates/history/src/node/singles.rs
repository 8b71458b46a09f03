//! Reading state with a call or two for each value, which every node offers.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use chaintape_core::{ErrorClass, Intent, RawJson, RpcCall};
use serde::Deserialize;
use serde_json::json;

use super::{
    anchor::{StateCall, hash_in},
    client::{Client, header_call},
    offer::Offer,
    round::{Line, Pending},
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

async fn values(line: Line<'_>, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>> {
    let calls: Vec<_> = reads.iter().map(calls_for).collect();
    let counts: Vec<_> = calls.iter().map(Vec::len).collect();
    let mut results = line
        .ask(&Vec::from_iter(calls.into_iter().flatten()))
        .await
        .into_iter();
    let value = |(read, count): (&Read, usize)| {
        let own: Vec<_> = results.by_ref().take(count).collect();
        value_of(read.key, &own.into_iter().collect::<Result<Vec<_>, _>>()?)
    };
    reads.iter().zip(counts).map(value).collect()
}

/// Gives a result to each of these reads of accounts, nonces and slots.
pub(super) async fn read(line: Line<'_>, mut pending: Vec<&mut Pending>) {
    let reads: Vec<_> = pending.iter().map(|pending| pending.read).collect();
    for (pending, value) in pending.iter_mut().zip(values(line, &reads).await) {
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
    for (pending, nonce) in empty.into_iter().zip(values(line, &nonces).await) {
        let is_used = nonce.map(|nonce| nonce != StateValue::Word(U256::ZERO));
        pending.result = Some(
            is_used.map(|is_used| StateValue::account(U256::ZERO, is_used.into(), Bytes::new())),
        );
    }
}

/// The first is asked for alone, so that a node which lacks the state costs one call.
pub(super) async fn read_balances(
    line: Line<'_>,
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
        for reply in line.ask(&Vec::from_iter(accounts.iter().map(call))).await {
            balances.push(hex_number(METHOD, &reply?)?);
        }
    }
    Ok(balances)
}

/// The hash of a block, by the chain of parents from a later one. `None` where that chain breaks off.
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

/// Gives a result to a read of a block's hash.
pub(super) async fn read_hash(client: &Client, pending: &mut Pending) {
    let StateKey::BlockHash(number) = pending.read.key else {
        return;
    };
    let hash = async {
        // A sibling fork has other blocks only at the last few heights.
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
    offer: &Offer,
    line: Line<'_>,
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
        && let Some(turn) = offer.turn().await
    {
        let mut asked: Vec<_> = reads
            .drain(..if turn.is_probe() { 1 } else { reads.len() })
            .collect();
        let call = |read: &Read| StateCall {
            intent: intent_of(read),
            ..StateCall::new(read.after, METHOD, [json!(read.key.address())])
        };
        let calls: Vec<_> = asked.iter().map(|pending| call(&pending.read)).collect();
        for (pending, reply) in asked.iter_mut().zip(line.ask(&calls).await) {
            match reply.and_then(|reply| decode::<Info>(METHOD, &reply)) {
                Ok(Info {
                    balance,
                    nonce,
                    code,
                }) => {
                    offer.worked();
                    pending.result = Some(Ok(StateValue::account(balance, nonce.to(), code)));
                }
                Err(error) if error.is_about_the_block() && !turn.is_probe() => {
                    pending.result = Some(Err(error))
                }
                Err(error) => offer.failed(&error),
            }
        }
        if !offer.works() {
            return;
        }
    }
}
