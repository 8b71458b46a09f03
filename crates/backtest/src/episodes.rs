//! Groups the consecutive failures of one check, so that they are reported once.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::B256;
use chaintape_core::text::count;
use serde::{Deserialize, Serialize};

use crate::Row;

/// The transactions on which one check has failed, with none between them on which it held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Episode {
    /// The check's name. This is untrusted text.
    pub check: String,
    /// The first transaction on which the check failed.
    pub first_hash: B256,
    /// The block of that first transaction.
    pub first_block: u64,
    /// The last transaction on which the check failed.
    pub last_hash: B256,
    /// The block of that last transaction.
    pub last_block: u64,
    /// The number of transactions on which the check failed.
    pub transactions: u64,
    /// The next transaction on which the check held, if there is one.
    pub restored: Option<Restored>,
}

/// A transaction on which a check holds again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Restored {
    pub hash: B256,
    pub block: u64,
}

/// Describes the episode without the check's name, which the caller must quote.
impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transactions = count(self.transactions, "transaction");
        write!(
            f,
            "broke in block {} by {}, false for {transactions}, ",
            self.first_block, self.first_hash
        )?;
        match self.restored {
            Some(Restored { hash, block }) => write!(f, "restored in block {block} by {hash}"),
            None => f.write_str("not restored"),
        }
    }
}

/// For each check whose first verdict in a range is a pass, the transaction of that pass. It ends
/// an episode that is open at the end of the previous range.
pub(crate) type FirstPasses = BTreeMap<String, Restored>;

/// The episodes of the rows so far.
pub(crate) struct Episodes {
    pub(crate) list: Vec<Episode>,
    pub(crate) first_passes: FirstPasses,
    /// For each check: its name, whether it has had a verdict, and the index of its open episode.
    checks: Vec<(String, bool, Option<usize>)>,
}

impl Episodes {
    pub(crate) fn new(names: &[String]) -> Self {
        let checks = names
            .iter()
            .map(|name| (name.clone(), false, None))
            .collect();
        Self {
            list: Vec::new(),
            first_passes: FirstPasses::new(),
            checks,
        }
    }

    /// Records the next row, given whether each check failed on it. Returns whether the row starts
    /// an episode.
    pub(crate) fn note(
        &mut self,
        &Row { hash, block, .. }: &Row,
        verdicts: &[Option<bool>],
    ) -> bool {
        let known = self.list.len();
        for ((name, has_run, open), verdict) in self.checks.iter_mut().zip(verdicts) {
            let Some(has_failed) = *verdict else { continue };
            let is_first = !std::mem::replace(has_run, true);
            match (has_failed, *open) {
                (true, Some(place)) => {
                    let episode = &mut self.list[place];
                    episode.last_hash = hash;
                    episode.last_block = block;
                    episode.transactions += 1;
                }
                (true, None) => {
                    *open = Some(self.list.len());
                    self.list.push(Episode {
                        check: name.clone(),
                        first_hash: hash,
                        first_block: block,
                        last_hash: hash,
                        last_block: block,
                        transactions: 1,
                        restored: None,
                    });
                }
                (false, Some(place)) => {
                    self.list[place].restored = Some(Restored { hash, block });
                    *open = None;
                }
                (false, None) => self
                    .first_passes
                    .extend(is_first.then(|| (name.clone(), Restored { hash, block }))),
            }
        }
        self.list.len() > known
    }
}

/// Adds the episodes of the next range, which may continue or end those that are open.
pub(crate) fn join(
    episodes: &mut Vec<Episode>,
    mut later: Vec<Episode>,
    first_passes: &FirstPasses,
) {
    for open in episodes
        .iter_mut()
        .filter(|episode| episode.restored.is_none())
    {
        open.restored = first_passes.get(&open.check).copied();
        if let Some(place) = later
            .iter()
            .position(|next| open.restored.is_none() && next.check == open.check)
        {
            let Episode {
                last_hash,
                last_block,
                transactions,
                restored,
                ..
            } = later.remove(place);
            open.last_hash = last_hash;
            open.last_block = last_block;
            open.restored = restored;
            open.transactions = open.transactions.saturating_add(transactions);
        }
    }
    episodes.extend(later);
}
