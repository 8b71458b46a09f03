//! Checking with the node the state that no receipt verifies.
//!
//! A wrong value shows in a receipt only if it changes the status, the gas or a log. So before a
//! segment's blocks are given out, two more checks are made:
//!
//! - Each value that the inspector read is confirmed once, at the block where it was loaded.
//! - A value that was carried into a later block is fetched again at that block, and compared. On a
//!   chain with a published fork schedule, this covers the values that the inspector read. On any
//!   other it covers them all, since a dev node's state can be set by hand between blocks. For the
//!   same reason, a dev node is also asked again for stored values that the inspector read.

use std::collections::BTreeMap;

use chaintape_history::{Claim, History, HistoryError, HistorySource, Need, StateKey};
use futures::future::join;

use super::{
    inspector::TxInspector,
    rounds::{PreparedBlock, Rounds},
};
use crate::{ForkChoice, Rules};

const DEV_CHAIN_IDS: [u64; 2] = [1337, 31_337];

pub(super) async fn is_dev_node(source: &dyn HistorySource, rules: &Rules) -> bool {
    DEV_CHAIN_IDS.contains(&rules.cfg.chain_id) || source.is_dev_node().await
}

/// Whether the key belongs to a precompile. No bulk read returns those, and nobody sets them by
/// hand.
fn is_precompile(key: &StateKey) -> bool {
    key.address()
        .is_some_and(|address| !address.is_zero() && address[..18] == [0; 18])
}

/// The keys in a block's witness that are to be fetched again and compared.
async fn keys_to_recheck(
    source: &dyn HistorySource,
    prepared: &PreparedBlock,
    is_from_the_store: bool,
) -> Vec<StateKey> {
    let PreparedBlock {
        block,
        rules,
        witness,
        inspector_reads,
        ..
    } = prepared;
    if block.transactions.is_empty()
        || (witness.carried.is_empty() && (!is_from_the_store || inspector_reads.is_empty()))
    {
        return Vec::new();
    }
    let is_unscheduled = rules.choice != ForkChoice::Scheduled;
    let is_dev = (is_from_the_store || !is_unscheduled) && is_dev_node(source, rules).await;
    let needs_recheck =
        |key: &StateKey| match (witness.carried.contains(key), inspector_reads.contains(key)) {
            (true, false) => (is_dev || is_unscheduled) && !is_precompile(key),
            (is_carried, is_read) => is_read && (is_carried || (is_dev && is_from_the_store)),
        };
    witness
        .values
        .keys()
        .copied()
        .filter(needs_recheck)
        .collect()
}

/// Returns whether the node agrees with the carried and stored values. Fails if it does not confirm
/// a value that the inspector read.
pub(super) async fn audit<E: TxInspector>(
    history: &History,
    rounds: &mut Rounds<E>,
    is_from_the_store: bool,
) -> Result<bool, HistoryError> {
    let Some(source) = history.source() else {
        return Ok(true);
    };
    let mut asked = Vec::new();
    let mut claims = BTreeMap::<_, Claim>::new();
    for (block_index, prepared) in rounds.blocks.iter().enumerate() {
        let parent = prepared.block.header.parent().number;
        let again = keys_to_recheck(source, prepared, is_from_the_store).await;
        asked.extend(
            again
                .into_iter()
                .map(|key| (block_index, rounds.loaded.read(parent, key, Need::Needed))),
        );
        let unconfirmed = prepared
            .inspector_reads
            .iter()
            .filter(|key| !prepared.witness.confirmed.contains(key));
        let origins = unconfirmed.filter_map(|&key| rounds.loaded.origin(parent, key));
        claims.extend(origins.map(|claim| ((claim.0.after, claim.0.key), claim)));
    }
    let reads: Vec<_> = asked.iter().map(|(_, read)| *read).collect();
    let claims: Vec<_> = claims.into_values().collect();
    let (values, confirmed) = join(history.read(&reads), history.confirm_values(&claims)).await;
    confirmed?;
    for ((block_index, read), value) in asked.into_iter().zip(values) {
        let prepared = &mut rounds.blocks[block_index];
        if prepared.witness.values.get(&read.key) != value.as_ref().ok() {
            return Ok(false);
        }
        prepared.has_new_state |= prepared.witness.carried.remove(&read.key);
    }
    for PreparedBlock {
        witness,
        inspector_reads,
        has_new_state,
        ..
    } in &mut rounds.blocks
    {
        for key in inspector_reads
            .iter()
            .filter(|key| witness.values.contains_key(key))
        {
            *has_new_state |= witness.confirmed.insert(*key);
        }
    }
    Ok(true)
}
