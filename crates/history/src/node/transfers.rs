//! The token transfers of one holder, from the node's logs.

use std::ops::RangeInclusive;

use alloy_primitives::{Address, B256, U64};
use chaintape_core::{RangeQuery, RpcCall};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    balances::HolderTransfers,
    client::{Client, quantity},
    round::StateRpc,
};
use crate::{
    HistoryError, Transfer, TransferList,
    replies::{LogRow, transfers_of},
};

pub(super) async fn fetch(
    rpc: StateRpc<'_>,
    token: Address,
    holder: Address,
    blocks: RangeInclusive<u64>,
    last_hash: Option<B256>,
    seconds_before: u64,
) -> Result<TransferList, HistoryError> {
    let client = rpc.client;
    let mut list = TransferList {
        from_block: *blocks.start(),
        to_block: *blocks.end(),
        ..TransferList::default()
    };
    if seconds_before > 0 {
        let time = client.header(list.from_block).await?.timestamp;
        list.window_end = Some((list.from_block, time));
        (list.from_block, list.from_time) =
            block_before(client, time.saturating_sub(seconds_before), list.from_block).await?;
    }
    let blocks = list.from_block..=list.to_block;
    let mut rows = logs_of(client, token, holder, blocks.clone()).await?;
    let undated = rows.chunk_by_mut(|a, b| a.block_number == b.block_number);
    let dating = undated
        .filter(|rows| rows.iter().any(|row| row.block_timestamp.is_none()))
        .map(|rows| date(client, rows));
    stream::iter(dating.collect::<Vec<_>>())
        .buffer_unordered(32)
        .try_collect::<()>()
        .await?;
    list.transfers = transfers_of(rows);
    list.doubt = rpc
        .discrepancy(
            &HolderTransfers {
                token,
                holder,
                transfers: &list.transfers,
            },
            blocks,
            last_hash,
        )
        .await?;
    Ok(list)
}

pub(super) async fn logs(
    client: &Client,
    query: &RangeQuery,
    token: Address,
    topics: Value,
    blocks: RangeInclusive<u64>,
) -> Result<Vec<LogRow>, HistoryError> {
    let call = |first, last| {
        let filter = json!({ "address": token, "topics": topics, "fromBlock": quantity(first), "toBlock": quantity(last) });
        RpcCall::new("eth_getLogs", json!([filter]))
    };
    let block_of: fn(&LogRow) -> u64 = |row| row.block_number.to();
    Ok(query
        .confirmed_rows(&*client.transport, blocks, call, Some(block_of))
        .await?)
}

/// The logs that move `token` from or to `holder`, by block.
pub(super) async fn logs_of(
    client: &Client,
    token: Address,
    holder: Address,
    blocks: RangeInclusive<u64>,
) -> Result<Vec<LogRow>, HistoryError> {
    let mut rows = Vec::new();
    let [deposit, withdrawal] = Transfer::WRAPPING;
    for topics in [
        json!([[Transfer::TOPIC, deposit, withdrawal], holder.into_word()]),
        json!([Transfer::TOPIC, null, holder.into_word()]),
    ] {
        rows.extend(
            logs(
                client,
                &RangeQuery::default(),
                token,
                topics,
                blocks.clone(),
            )
            .await?,
        );
    }
    rows.sort_by_key(|row| row.block_number);
    Ok(rows)
}

async fn date(client: &Client, rows: &mut [LogRow]) -> Result<(), HistoryError> {
    let time = client.header(rows[0].block_number.to()).await?.timestamp;
    rows.iter_mut()
        .for_each(|row| row.block_timestamp = Some(U64::from(time)));
    Ok(())
}

/// Finds a block that is older than `time`, by doubling the distance back from `later`. Returns its
/// number and timestamp, or block 0 if it finds none.
async fn block_before(
    client: &Client,
    time: u64,
    later: u64,
) -> Result<(u64, Option<u64>), HistoryError> {
    for number in (0..64)
        .map(|step| later.saturating_sub(1 << step))
        .take_while(|&number| number > 0)
    {
        let timestamp = client.header(number).await?.timestamp;
        if timestamp < time {
            return Ok((number, Some(timestamp)));
        }
    }
    Ok((0, None))
}
