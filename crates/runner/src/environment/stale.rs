//! Finds the stale answers in a cassette, by asking a live service again.

use std::sync::Arc;

use chaintape_core::{Transport, TransportError};
use chaintape_history::{
    BlockId, Cassette, History, HistoryError, HistorySource, KnownCode, Need, Node, Read, Record,
};
use chaintape_vcr::{CheckReport, Difference, Stale, Unanswered, check};
use futures::{StreamExt, stream};
use serde::Serialize;

use crate::CassetteFile;

const RECORDS_IN_FLIGHT: usize = 16;

impl CassetteFile {
    /// Compares the cassette's answers, block hashes and state with what `live` gives now.
    ///
    /// It fails if the service can answer nothing, or is on another chain.
    pub async fn check(&self, live: Arc<dyn Transport>) -> Result<CheckReport, HistoryError> {
        let mut report = check(&self.traffic, &*live).await?;
        let Some(cassette) = &self.history else {
            return Ok(report);
        };
        let node = Node::new(live);
        let mut comparisons = stream::iter(cassette.records()?)
            .map(|record| compare(record, cassette, &node))
            .buffered(RECORDS_IN_FLIGHT);
        while let Some(comparisons) = comparisons.next().await {
            let comparisons = comparisons?;
            report.ignored += usize::from(comparisons.is_empty());
            for (request, comparison) in comparisons {
                match comparison {
                    Ok(None) => report.fresh += 1,
                    Ok(Some(difference)) => report.stale.push(Stale {
                        request,
                        difference,
                    }),
                    Err(error) if error.is_fatal() => return Err(error),
                    Err(error) => report.unanswered.push(Unanswered {
                        request,
                        reason: error.to_string(),
                    }),
                }
            }
        }
        Ok(report)
    }
}

/// What was asked about, and how the node's answer differs.
type Comparison = (String, Result<Option<Difference>, HistoryError>);

fn difference<T: PartialEq + Serialize>(place: &str, recorded: &T, now: &T) -> Option<Difference> {
    let text = |value| serde_json::to_string(value).unwrap_or_default();
    (recorded != now).then(|| Difference {
        place: place.into(),
        recorded: text(recorded),
        now: text(now),
    })
}

async fn compare(
    record: Result<Record, HistoryError>,
    cassette: &Arc<Cassette>,
    node: &Node,
) -> Result<Vec<Comparison>, HistoryError> {
    let block = match record? {
        Record::ChainId(recorded) => {
            let now = node.chain_id().await?;
            let other =
                format!("the cassette is of chain {recorded}, but the upstream is on chain {now}");
            return if now == recorded {
                Ok(vec![("the chain's id".into(), Ok(None))])
            } else {
                Err(TransportError::Invalid(other).into())
            };
        }
        Record::Header(header) => header.id(),
        Record::Block(block) => block.header.id(),
        Record::State { after, .. } => return compare_state(after, cassette, node).await,
        _ => return Ok(Vec::new()),
    };
    let now = node.header(block.number).await;
    Ok(vec![(
        format!("block {}", block.number),
        now.map(|now| difference("hash", &block.hash, &now.hash)),
    )])
}

async fn compare_state(
    number: u64,
    cassette: &Arc<Cassette>,
    node: &Node,
) -> Result<Vec<Comparison>, HistoryError> {
    let values = History::offline(cassette.clone())
        .witness(number)
        .await?
        .values;
    let after = match node.header(number).await {
        Ok(header) => BlockId {
            number,
            hash: header.hash,
        },
        Err(error) => {
            return Ok(vec![(
                format!("the state after block {number}"),
                Err(error),
            )]);
        }
    };
    let reads: Vec<_> = values
        .keys()
        .map(|&key| Read {
            after,
            key,
            need: Need::Needed,
        })
        .collect();
    let compare = |((key, recorded), now): ((_, _), Result<_, _>)| {
        (
            format!("{key} after block {number}"),
            now.map(|now| difference("value", &recorded, &now)),
        )
    };
    Ok(values
        .into_iter()
        .zip(node.read(&reads, &KnownCode::default()).await)
        .map(compare)
        .collect())
}
