//! Reading slots with `eth_getStorageValues`, a thousand to a call.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use alloy_primitives::{Address, B256, U256};
use chaintape_core::RawJson;
use serde_json::json;

use super::{
    capability::Capability,
    pinning::StateCall,
    round::{Pending, StateRpc},
};
use crate::{HistoryError, Need, StateKey, StateValue, replies::decode};

const METHOD: &str = "eth_getStorageValues";
/// The limit in the method's specification.
const MAX_SLOTS: usize = 1024;

#[derive(Debug)]
pub(super) struct StorageValues {
    capability: Capability,
    /// Whether the node has refused a call for missing state. One with partial state refuses a
    /// whole call for a single slot, so it gets no speculative ones.
    refuses_guesses: AtomicBool,
}

impl Default for StorageValues {
    fn default() -> Self {
        Self {
            capability: Capability::new(METHOD),
            refuses_guesses: AtomicBool::new(false),
        }
    }
}

fn slots_of(part: &[&mut Pending]) -> BTreeMap<Address, Vec<B256>> {
    let mut slots = BTreeMap::<_, Vec<_>>::new();
    for pending in part {
        if let StateKey::Slot(address, slot) = pending.read.key {
            slots.entry(address).or_default().push(slot.into());
        }
    }
    slots
}

/// Decodes a reply into values, by address and then in the order of the request.
fn values_in(part: &[&mut Pending], reply: &RawJson) -> Result<Vec<U256>, HistoryError> {
    let values: BTreeMap<Address, Vec<B256>> = decode(METHOD, reply)?;
    let shape = |slots: &BTreeMap<Address, Vec<B256>>| {
        Vec::from_iter(slots.iter().map(|(&address, slots)| (address, slots.len())))
    };
    if shape(&values) != shape(&slots_of(part)) {
        return Err(HistoryError::Malformed {
            method: METHOD.into(),
            cause: "it lacks a value for some slot".into(),
        });
    }
    Ok(values.into_values().flatten().map(Into::into).collect())
}

impl StorageValues {
    /// Whether speculative slots can be added to a call at no cost.
    pub(super) fn takes_guesses(&self) -> bool {
        self.capability.works() && !self.refuses_guesses.load(Ordering::Relaxed)
    }

    /// Answers as many of these reads of slots as possible.
    pub(super) async fn read(&self, rpc: StateRpc<'_>, mut reads: Vec<&mut Pending>) {
        reads.retain(|pending| pending.read.need != Need::Opportunistic || self.takes_guesses());
        reads.sort_unstable_by_key(|pending| (pending.read.after, pending.read.key));
        let of_one_block = reads.chunk_by_mut(|a, b| a.read.after == b.read.after);
        let mut parts: Vec<_> = of_one_block
            .flat_map(|reads| reads.chunks_mut(MAX_SLOTS))
            .collect();
        while !parts.is_empty()
            && let Some(permit) = self.capability.permit().await
        {
            let asked: Vec<_> = parts
                .drain(..if permit.is_probe() { 1 } else { parts.len() })
                .collect();
            let calls: Vec<_> = asked
                .iter()
                .map(|part| StateCall::new(part[0].read.after, METHOD, [json!(slots_of(part))]))
                .collect();
            for (part, reply) in asked.into_iter().zip(rpc.ask(&calls).await) {
                match reply.and_then(|reply| values_in(part, &reply)) {
                    Ok(values) => {
                        self.capability.note_success();
                        part.iter_mut().zip(values).for_each(|(pending, value)| {
                            pending.result = Some(Ok(StateValue::Word(value)))
                        });
                    }
                    Err(error) => {
                        self.refuses_guesses
                            .fetch_or(error.is_block_error(), Ordering::Relaxed);
                        self.capability.note_failure(&error);
                    }
                }
            }
        }
    }
}
