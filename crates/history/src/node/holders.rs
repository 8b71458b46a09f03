//! A token's holders, from the node's logs.

use std::ops::RangeInclusive;

use alloy_primitives::{
    Address, U256,
    map::{AddressMap, AddressSet},
};
use chaintape_core::RangeQuery;
use serde_json::json;

use super::{
    balances::{Audit, HolderTransfers},
    client::Client,
    round::StateRpc,
    transfers::{logs, logs_of},
};
use crate::{
    HistoryError, HolderList, LoggedHolders, MAX_HOLDERS, PastTransfer, Transfer,
    replies::{LogRow, in_order},
};

/// The number of blocks in the first query. Later queries are sized to return about
/// [`LOGS_IN_A_WINDOW`] logs, which bounds the memory.
const FIRST_WINDOW: u64 = 10_000;
const LOGS_IN_A_WINDOW: usize = 50_000;

/// The transfer in an ERC-20 or ERC-721 log. An ERC-721 transfer has a value of one.
fn transfer_in(log: &alloy_primitives::Log) -> Option<Transfer> {
    let [from, to] = Transfer::parties(log)?;
    let value = log
        .data
        .data
        .last_chunk()
        .map_or(U256::ONE, |word| U256::from_be_bytes::<32>(*word));
    Some(Transfer {
        token: log.address,
        from,
        to,
        value,
    })
}

pub(super) async fn fetch(
    client: &Client,
    token: Address,
    blocks: RangeInclusive<u64>,
) -> Result<LoggedHolders, HistoryError> {
    let (from_block, end) = blocks.into_inner();
    let mut holders = Vec::new();
    let mut balances = Vec::<U256>::new();
    let mut indices = AddressMap::<usize>::default();
    let query = RangeQuery::default();
    let mut first = from_block;
    let mut width = FIRST_WINDOW;
    while first <= end {
        let last = end.min(first.saturating_add(width - 1));
        let rows = logs(
            client,
            &query,
            token,
            json!([Transfer::TOPIC]),
            first..=last,
        )
        .await?;
        width =
            (width as f64 * (LOGS_IN_A_WINDOW as f64 / rows.len() as f64).min(4.0)).max(1.0) as u64;
        for transfer in in_order(rows).filter_map(|(_, log)| transfer_in(&log)) {
            for (holder, change) in [
                (transfer.from, transfer.value.wrapping_neg()),
                (transfer.to, transfer.value),
            ] {
                let index = *indices.entry(holder).or_insert_with(|| {
                    holders.push(holder);
                    balances.push(U256::ZERO);
                    holders.len() - 1
                });
                balances[index] = balances[index].wrapping_add(change);
            }
        }
        if holders.len() > MAX_HOLDERS {
            return Err(HistoryError::TooManyHolders(token));
        }
        tracing::info!("{token:#x} has {} holders by block {last}", holders.len());
        first = last + 1;
    }
    Ok(LoggedHolders {
        list: HolderList {
            before_block: end + 1,
            holders,
        },
        from_block: Some(from_block),
        balances,
    })
}

/// Fails if the node's logs or receipts show a counterparty of `holder` that is not `known`.
pub(super) async fn audit(
    rpc: StateRpc<'_>,
    (token, holder): (Address, Address),
    blocks: RangeInclusive<u64>,
    known: &AddressSet,
) -> Result<(), HistoryError> {
    let rows: Vec<LogRow> = logs_of(rpc.client, token, holder, blocks.clone()).await?;
    let past = |((block, transaction), log): ((u64, usize), _)| {
        Some(PastTransfer {
            block,
            transaction,
            timestamp: 0,
            transfer: transfer_in(&log)?,
        })
    };
    let transfers: Vec<_> = in_order(rows).filter_map(past).collect();
    if let Some(past) = transfers
        .iter()
        .find(|past| !known.contains(&past.transfer.from) || !known.contains(&past.transfer.to))
    {
        let cause =
            format!("its eth_getLogs gives a transfer of {token:#x} that it left out before");
        return Err(HistoryError::Inconsistent {
            block: past.block,
            cause,
        });
    }
    let listed = HolderTransfers {
        token,
        holder,
        transfers: &transfers,
    };
    match rpc.audit(&listed, blocks.clone(), None).await? {
        // The zero address stands for the supply, and not every token has `totalSupply`.
        Audit::Unavailable if !holder.is_zero() => {
            let cause = format!(
                "the logs of {token:#x} do not explain the balance of {holder:#x}, and it has no older balance to show why"
            );
            Err(HistoryError::Inconsistent {
                block: *blocks.end(),
                cause,
            })
        }
        Audit::Unlogged(blocks) => {
            for number in blocks {
                let block = rpc.client.block(number).await?;
                let logs = block
                    .transactions
                    .iter()
                    .flat_map(|(_, receipt)| &receipt.logs)
                    .filter(|log| log.address == token);
                if let Some(missing) = logs
                    .filter_map(Transfer::parties)
                    .flatten()
                    .find(|party| !known.contains(party))
                {
                    let cause = format!(
                        "its eth_getLogs leaves out a transfer of {token:#x} that names {missing:#x}"
                    );
                    return Err(HistoryError::Inconsistent {
                        block: number,
                        cause,
                    });
                }
            }
            Ok(())
        }
        Audit::Explained | Audit::Unavailable => Ok(()),
    }
}
