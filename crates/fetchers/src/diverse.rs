//! Choosing a varied sample of an address's recent transactions.
//!
//! Each candidate has a set of traits: what it calls, its version, its status, and its combination
//! of version and calls. The choice is a greedy set cover: it keeps taking the candidate with the
//! most traits that no chosen one has.

use std::collections::HashSet;

use chaintape_core::{FetchError, FetchedTransaction, Fetcher};

/// How many candidates are fetched for each transaction that is wanted.
const CANDIDATES_EACH: usize = 10;
/// The most candidates that are fetched beyond the number that is wanted.
const MAX_EXTRA_CANDIDATES: usize = 500;

/// Fetches up to `limit` recent transactions that differ as much as possible in what they call,
/// their version and their status. They come newest first.
pub async fn latest_diverse(
    fetcher: &dyn Fetcher,
    address: &str,
    limit: usize,
) -> Result<Vec<FetchedTransaction>, FetchError> {
    let candidates = limit
        .saturating_mul(CANDIDATES_EACH)
        .min(limit.saturating_add(MAX_EXTRA_CANDIDATES));
    let candidates = fetcher.latest(address, candidates).await?;
    let traits = |tx: &FetchedTransaction| {
        let whole = [
            format!("version {}", tx.version),
            format!("{:?}", tx.status),
            format!("{} {:?}", tx.version, tx.calls),
        ];
        tx.calls
            .iter()
            .cloned()
            .chain(whole)
            .collect::<HashSet<_>>()
    };
    let mut left: Vec<_> = candidates.iter().map(traits).enumerate().collect();
    let mut chosen = HashSet::new();
    while chosen.len() < limit {
        // `max_by_key` takes the last of equals, so going backwards prefers the newest.
        let Some(best) = (0..left.len())
            .rev()
            .max_by_key(|&place| left[place].1.len())
        else {
            break;
        };
        let (index, seen) = left.remove(best);
        left.iter_mut()
            .for_each(|(_, unseen)| unseen.retain(|name| !seen.contains(name)));
        chosen.insert(index);
    }
    Ok(candidates
        .into_iter()
        .enumerate()
        .filter(|(index, _)| chosen.contains(index))
        .map(|(_, tx)| tx)
        .collect())
}
