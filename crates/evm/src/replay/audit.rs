//! Checking with the node the state that no receipt vouches for.
//!
//! What a finding rests on is confirmed once, where it was loaded. What was carried into a later block is asked for
//! again at that block: on a chain with a published schedule as far as findings rest on it, and on any other all of it,
//! since a dev node's state can be set by hand between blocks. For that reason stored values are asked for again there too.

use std::collections::BTreeMap;

use chaintape_history::{Claim, History, HistoryError, HistorySource, Need, StateKey};
use futures::future::join;

use super::{
    inspector::TxInspector,
    rounds::{Ready, Rounds},
};
use crate::{ForkChoice, Rules};

const DEV_CHAIN_IDS: [u64; 2] = [1337, 31_337];

pub(super) async fn is_dev_node(source: &dyn HistorySource, rules: &Rules) -> bool {
    DEV_CHAIN_IDS.contains(&rules.cfg.chain_id) || source.is_dev_node().await
}

/// No bulk read gives a precompile's account, and nobody sets it by hand.
fn is_precompile(key: &StateKey) -> bool {
    key.address()
        .is_some_and(|address| !address.is_zero() && address[..18] == [0; 18])
}

/// The keys of a block that the node must give as the block has them.
async fn to_ask_again(
    source: &dyn HistorySource,
    ready: &Ready,
    is_from_the_store: bool,
) -> Vec<StateKey> {
    let Ready {
        block,
        rules,
        witness,
        rests_on,
        ..
    } = ready;
    if block.transactions.is_empty()
        || (witness.carried.is_empty() && (!is_from_the_store || rests_on.is_empty()))
    {
        return Vec::new();
    }
    let is_unscheduled = rules.choice != ForkChoice::Scheduled;
    let is_dev = (is_from_the_store || !is_unscheduled) && is_dev_node(source, rules).await;
    let is_doubtful = |key: &StateKey| match (witness.carried.contains(key), rests_on.contains(key))
    {
        (true, false) => (is_dev || is_unscheduled) && !is_precompile(key),
        (is_carried, is_read) => is_read && (is_carried || (is_dev && is_from_the_store)),
    };
    witness.values.keys().copied().filter(is_doubtful).collect()
}

/// Whether the node gives the values that were carried or stored. The error is a value that it does not confirm.
pub(super) async fn audit<E: TxInspector>(
    history: &History,
    rounds: &mut Rounds<E>,
    is_from_the_store: bool,
) -> Result<bool, HistoryError> {
    let Some(source) = history.source() else {
        return Ok(true);
    };
    let mut asked = Vec::new();
    let mut doubts = BTreeMap::<_, Claim>::new();
    for (place, ready) in rounds.blocks.iter().enumerate() {
        let parent = ready.block.header.parent().number;
        let again = to_ask_again(source, ready, is_from_the_store).await;
        asked.extend(
            again
                .into_iter()
                .map(|key| (place, rounds.loaded.read(parent, key, Need::Needed))),
        );
        let unconfirmed = ready
            .rests_on
            .iter()
            .filter(|key| !ready.witness.confirmed.contains(key));
        let origins = unconfirmed.filter_map(|&key| rounds.loaded.origin(parent, key));
        doubts.extend(origins.map(|claim| ((claim.0.after, claim.0.key), claim)));
    }
    let (reads, doubts): (Vec<_>, Vec<_>) = (
        asked.iter().map(|(_, read)| *read).collect(),
        doubts.into_values().collect(),
    );
    let (values, confirmed) = join(history.read(&reads), history.confirm_values(&doubts)).await;
    confirmed?;
    for ((place, read), value) in asked.into_iter().zip(values) {
        let ready = &mut rounds.blocks[place];
        if ready.witness.values.get(&read.key) != value.as_ref().ok() {
            return Ok(false);
        }
        ready.has_news |= ready.witness.carried.remove(&read.key);
    }
    for Ready {
        witness,
        rests_on,
        has_news,
        ..
    } in &mut rounds.blocks
    {
        for key in rests_on
            .iter()
            .filter(|key| witness.values.contains_key(key))
        {
            *has_news |= witness.confirmed.insert(*key);
        }
    }
    Ok(true)
}
