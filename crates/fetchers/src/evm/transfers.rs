//! The token transfers of one holder, from the node's logs.

use std::{collections::BTreeMap, ops::RangeInclusive};

use alloy_primitives::{Address, B256, Bytes, Log, U64};
use chaintape_core::{Header, HistoryError, PastTransfer, RawJson, RpcCall, Transfer};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RpcHistory, balances::Listed, decode, facts, ranges::RangeQuery};

/// A log as a cassette holds it: always with its block's time.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    block_number: U64,
    block_timestamp: Option<U64>,
    transaction_index: U64,
    log_index: U64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bounds {
    from_block: U64,
    to_block: U64,
}

fn logs(token: Address, topics: &Value, first: u64, last: u64) -> RpcCall {
    let (first, last) = (facts::quantity(first), facts::quantity(last));
    facts::call("eth_getLogs", json!([{ "address": token, "topics": topics, "fromBlock": first, "toBlock": last }]))
}

impl RpcHistory {
    pub(super) async fn fetch_transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<Vec<PastTransfer>, HistoryError> {
        let (first, last) = blocks.into_inner();
        let sides = [json!([Transfer::TOPIC, holder.into_word()]), json!([Transfer::TOPIC, null, holder.into_word()])];
        let since = if seconds_before == 0 {
            None
        } else {
            Some(self.time_in_range(first).await?.saturating_sub(seconds_before))
        };
        let recorded = self.recorded_range(token, &sides[0], first..=last, since).await;
        let block_of = recorded.is_none().then_some::<fn(&Row) -> u64>(|row| row.block_number.to());
        let (first, last) = match (recorded, since) {
            (Some(recorded), _) => recorded,
            (None, Some(since)) => (self.block_before(since, first).await?, last),
            (None, None) => (first, last),
        };
        let (mut rows, mut answers) = (BTreeMap::new(), Vec::new());
        for topics in &sides {
            let query = |first, last| logs(token, topics, first, last);
            let mut side =
                RangeQuery::default().confirmed_rows(&*self.transport, first..=last, query, block_of).await?;
            let undated = side.chunk_by_mut(|a, b| a.block_number == b.block_number);
            let dating = undated.filter(|rows| rows[0].block_timestamp.is_none()).map(|rows| self.date(rows));
            stream::iter(dating.collect::<Vec<_>>()).buffer_unordered(32).try_collect::<()>().await?;
            answers.extend(RawJson::encode(&side).ok().map(|answer| (query(first, last), answer)));
            // A transfer to oneself is on both sides.
            rows.extend(side.into_iter().map(|row| ((row.block_number, row.transaction_index, row.log_index), row)));
        }
        let transfer = |row: Row| {
            Some(PastTransfer {
                block: row.block_number.to(),
                transaction: row.transaction_index.to(),
                timestamp: row.block_timestamp?.to(),
                transfer: Transfer::of(&Log::new(row.address, row.topics, row.data)?)?,
            })
        };
        let transfers: Vec<_> = rows.into_values().filter_map(transfer).collect();
        if recorded.is_none() {
            self.audit(&Listed { token, holder, transfers: &transfers }, first..=last).await?;
        }
        answers.iter().for_each(|(call, answer)| self.keep(call, answer));
        Ok(transfers)
    }

    /// The time of a block that the run covers.
    async fn time_in_range(&self, number: u64) -> Result<u64, HistoryError> {
        Ok(self.fetch_block(number).await?.header.timestamp)
    }

    async fn time_of(&self, number: u64) -> Result<(u64, RawJson), HistoryError> {
        let call = facts::header(number);
        let header = self.ask(&call).await?;
        Ok((decode::<Option<Header>>(&call, &header)?.ok_or(HistoryError::NoSuchBlock(number))?.timestamp, header))
    }

    async fn date(&self, rows: &mut [Row]) -> Result<(), HistoryError> {
        let (time, _) = self.time_of(rows[0].block_number.to()).await?;
        rows.iter_mut().for_each(|row| row.block_timestamp = Some(U64::from(time)));
        Ok(())
    }

    /// A block that is older than `time`, at most twice as far back from `later` as the newest such.
    async fn block_before(&self, time: u64, later: u64) -> Result<u64, HistoryError> {
        for number in (0..64).map(|step| later.saturating_sub(1 << step)).take_while(|&number| number > 0) {
            let (timestamp, header) = self.time_of(number).await?;
            if timestamp < time {
                self.keep(&facts::header(number), &header);
                return Ok(number);
            }
        }
        Ok(0)
    }

    /// A recorded query that holds all that is wanted, so that a part of a recorded range replays too.
    async fn recorded_range(
        &self,
        token: Address,
        topics: &Value,
        blocks: RangeInclusive<u64>,
        since: Option<u64>,
    ) -> Option<(u64, u64)> {
        let source = self.transport.fact_source()?;
        for call in source.calls_of("eth_getLogs") {
            let Ok([Bounds { from_block, to_block }]) = call.params.decode::<[Bounds; 1]>() else { continue };
            let (first, last): (u64, u64) = (from_block.to(), to_block.to());
            let is_wide_enough = first <= *blocks.start() && last >= *blocks.end();
            if is_wide_enough && source.recall(&logs(token, topics, first, last)).is_ok() {
                match since.filter(|_| first > 0) {
                    Some(since) if !self.time_of(first).await.is_ok_and(|(time, _)| time < since) => {}
                    _ => return Some((first, last)),
                }
            }
        }
        None
    }
}
