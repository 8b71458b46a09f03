//! The PhEvm functions that expose the transaction's logs and token transfers.

use std::collections::HashMap;

use alloy_primitives::{Address, Log};
use alloy_sol_types::SolValue;
use chaintape_history::Transfer;

use super::{
    super::{
        environment::Answer,
        interface::{self, Erc20TransferData, LogQuery},
    },
    Answered, returning, words,
};

fn encodable(log: &Log) -> interface::Log {
    interface::Log {
        topics: log.topics().to_vec(),
        data: log.data.data.clone(),
        emitter: log.address,
    }
}

pub(super) fn all(logs: &[Log]) -> Answer {
    let size = logs
        .iter()
        .map(|log| 20 + 32 * log.topics().len() + log.data.data.len())
        .sum();
    let output = logs.iter().map(encodable).collect::<Vec<_>>().abi_encode();
    Answer::Return {
        gas: 30 + 8 * words(size) + 6 * words(output.len()),
        output,
    }
}

pub(super) fn query(logs: &[Log], query: &LogQuery) -> Answer {
    let matching = logs.iter().filter(|log| {
        (query.emitter.is_zero() || log.address == query.emitter)
            && (query.signature.is_zero() || log.topics().first() == Some(&query.signature))
    });
    returning(
        &matching.map(encodable).collect::<Vec<_>>(),
        logs.len() as u64,
    )
}

fn transfers_of(logs: &[Log], tokens: &[Address]) -> Vec<Erc20TransferData> {
    let transfers = logs
        .iter()
        .filter(|log| tokens.contains(&log.address))
        .filter_map(Transfer::of);
    transfers
        .map(
            |Transfer {
                 token,
                 from,
                 to,
                 value,
             }| Erc20TransferData {
                token,
                from,
                to,
                value,
            },
        )
        .collect()
}

/// Returns the transfers of `tokens`. Gas is charged for scanning the logs `passes` times.
pub(super) fn transfers(logs: &[Log], tokens: &[Address], passes: usize) -> Answer {
    let found = transfers_of(logs, tokens);
    returning(&found, (logs.len() * passes + 12 * found.len()) as u64)
}

/// Returns the sum of the transfers for each ordered pair of sender and recipient.
pub(super) fn summed_transfers(logs: &[Log], token: Address) -> Answered {
    let found = transfers_of(logs, &[token]);
    let gas = (logs.len() + 14 * found.len()) as u64;
    let mut sums = Vec::<Erc20TransferData>::new();
    let mut places = HashMap::new();
    for transfer in found {
        let place = *places
            .entry((transfer.from, transfer.to))
            .or_insert(sums.len());
        match sums.get_mut(place) {
            Some(sum) => {
                sum.value = sum
                    .value
                    .checked_add(transfer.value)
                    .ok_or("the sum of the transfers overflows")?
            }
            None => sums.push(transfer),
        }
    }
    Ok(returning(&sums, gas))
}
