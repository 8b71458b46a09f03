//! Reading state with `eth_getProof`, and verifying it against the state root of a proven header.

use alloy_consensus::TrieAccount;
use alloy_primitives::{Address, B256, Bytes, U64, U256, keccak256};
use alloy_trie::{Nibbles, proof::verify_proof};
use chaintape_core::{Intent, RpcCall};
use futures::{
    TryFutureExt,
    future::{try_join, try_join_all},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    capability::Capability,
    client::{Client, quantity},
    pinning::StateCall,
    round::{Pending, StateRpc},
};
use crate::{Account, EthereumEncoding, HistoryError, StateKey, StateValue, replies::decode};

pub(super) const METHOD: &str = "eth_getProof";
/// The most accounts to prove at one block. Each is a call, and each slot a few kilobytes, so
/// larger sets are confirmed by a second bulk read.
const MAX_ACCOUNTS: usize = 32;
const MAX_KEYS: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    nonce: U64,
    balance: U256,
    storage_hash: B256,
    code_hash: B256,
    account_proof: Vec<Bytes>,
    storage_proof: Vec<SlotProof>,
}

#[derive(Deserialize)]
struct SlotProof {
    value: U256,
    proof: Vec<Bytes>,
}

fn proves(root: B256, key: &[u8], value: Option<Vec<u8>>, proof: &[Bytes]) -> bool {
    verify_proof(root, Nibbles::unpack(keccak256(key)), value, proof).is_ok()
}

impl Proof {
    fn account(&self) -> TrieAccount {
        TrieAccount {
            nonce: self.nonce.to(),
            balance: self.balance,
            storage_root: self.storage_hash,
            code_hash: self.code_hash,
        }
    }

    /// The values of these keys of one account, if the proof verifies for them all.
    fn values(
        &self,
        root: B256,
        address: Address,
        keys: impl Iterator<Item = StateKey>,
    ) -> Option<Vec<StateValue>> {
        let account @ TrieAccount {
            balance,
            code_hash,
            storage_root,
            ..
        } = self.account();
        let exists = proves(
            root,
            &address[..],
            Some(alloy_rlp::encode(account)),
            &self.account_proof,
        );
        if !exists && !proves(root, &address[..], None, &self.account_proof) {
            return None;
        }
        let mut slots = self.storage_proof.iter();
        let value = |key| match key {
            StateKey::Account(_) => Some(StateValue::Account(exists.then(|| Account {
                balance,
                code_hash,
                code: Bytes::new(),
            }))),
            _ if !exists => Some(StateValue::Word(U256::ZERO)),
            StateKey::Slot(_, slot) => {
                let SlotProof { value, proof } = slots.next()?;
                let leaf = (!value.is_zero()).then(|| alloy_rlp::encode(value));
                proves(storage_root, &slot.to_be_bytes::<32>(), leaf, proof)
                    .then_some(StateValue::Word(*value))
            }
            _ => Some(StateValue::Word(U256::from(self.nonce))),
        };
        keys.map(value).collect()
    }
}

fn unproven(cause: &str) -> HistoryError {
    HistoryError::Malformed {
        method: METHOD.into(),
        cause: cause.into(),
    }
}

async fn of_account(client: &Client, address: Address, after: u64) -> Result<Proof, HistoryError> {
    client
        .ask(RpcCall::new(METHOD, json!([address, [], quantity(after)])).with_intent(Intent::Guess))
        .await
}

/// The account, with its storage root, after each of these blocks. They are requested by number.
pub(super) async fn accounts(
    client: &Client,
    address: Address,
    blocks: Vec<u64>,
) -> Result<Vec<TrieAccount>, HistoryError> {
    try_join_all(
        blocks
            .into_iter()
            .map(|after| of_account(client, address, after).map_ok(|proof| proof.account())),
    )
    .await
}

/// Fails unless the node proves the account as it was after this block, and not as it is now.
pub(super) async fn check_past(
    client: &Client,
    address: Address,
    after: u64,
) -> Result<(), HistoryError> {
    let (proof, header) =
        try_join(of_account(client, address, after), client.header(after)).await?;
    let values = proof.values(
        header.state_root.unwrap_or_default(),
        address,
        std::iter::empty(),
    );
    values
        .map(drop)
        .ok_or(unproven("it does not lead to the state root"))
}

/// Whether the node is a dev node's fork. Such a node passes on its upstream's proofs, which ignore
/// state that was set by hand.
async fn is_fork(client: &Client) -> bool {
    let call = RpcCall::new("hardhat_metadata", json!([])).with_intent(Intent::Guess);
    client
        .ask::<Value>(call)
        .await
        .is_ok_and(|metadata| metadata["forkedNetwork"].is_object())
}

/// Answers these reads of one block's state, if the node returns valid proofs. Accounts come
/// without their code.
pub(super) async fn read(capability: &Capability, rpc: StateRpc<'_>, reads: &mut [&mut Pending]) {
    let after = reads[0].read.after;
    let keys = reads.len();
    reads.sort_unstable_by_key(|pending| (pending.read.key.address(), pending.read.key));
    let accounts: Vec<_> = reads
        .chunk_by_mut(|a, b| a.read.key.address() == b.read.key.address())
        .collect();
    if accounts.len() > MAX_ACCOUNTS || keys > MAX_KEYS {
        return;
    }
    let Some(permit) = capability.permit().await else {
        return;
    };
    let prove = async {
        let header = rpc.client.header(after.number).await?;
        let root = header
            .state_root
            .filter(|root| !root.is_zero() && header.hash == after.hash);
        let root = root
            .filter(|_| header.prove(&EthereumEncoding).is_ok())
            .ok_or(unproven("there is no state root"))?;
        if permit.is_probe() && is_fork(rpc.client).await {
            return Err(unproven("the node is a fork"));
        }
        let call = |reads: &&mut [&mut Pending]| {
            let slot = |key| {
                if let StateKey::Slot(_, slot) = key {
                    Some(B256::from(slot))
                } else {
                    None
                }
            };
            let slots: Vec<_> = reads
                .iter()
                .filter_map(|pending| slot(pending.read.key))
                .collect();
            StateCall::new(
                after,
                METHOD,
                [json!(reads[0].read.key.address()), json!(slots)],
            )
        };
        let replies = rpc
            .ask(&accounts.iter().map(call).collect::<Vec<_>>())
            .await;
        for (reads, reply) in accounts.into_iter().zip(replies) {
            let address = reads[0].read.key.address();
            let keys = reads.iter().map(|pending| pending.read.key);
            let values =
                decode::<Proof>(METHOD, &reply?)?.values(root, address.unwrap_or_default(), keys);
            let values = values.ok_or(unproven("it does not lead to the state root"))?;
            reads
                .iter_mut()
                .zip(values)
                .for_each(|(pending, value)| pending.result = Some(Ok(value)));
        }
        Ok(())
    };
    match prove.await {
        Ok(()) => capability.note_success(),
        Err(error) => capability.note_any_failure(&error),
    }
}
